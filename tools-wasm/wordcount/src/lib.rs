//! The example in `docs/writing-tools.md`.

use paperclip_tool::{ReadPath, Result, export_tools, files, tool};

/// Counts the words in a file.
#[tool]
fn wordcount(path: ReadPath) -> Result<String> {
    Ok(files::read_text(&path)?.split_whitespace().count().to_string())
}

export_tools!(wordcount);
