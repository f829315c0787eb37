//! A Paperclip tool. Build it with `cargo build --release`.

use paperclip_tool::{ReadPath, Result, WritePath, export_tools, files, tool};

#[derive(serde::Serialize, schemars::JsonSchema)]
struct Summary {
    lines: usize,
}

/// Copies a text file in capital letters.
#[tool(name = "TOOL_NAME")]
fn copy_in_capitals(
    /// The file to read.
    source: ReadPath,
    /// The file to create or replace.
    target: WritePath,
) -> Result<Summary> {
    let text = files::read_text(&source)?;
    files::write(&target, text.to_uppercase().as_bytes())?;
    Ok(Summary { lines: text.lines().count() })
}

export_tools!(copy_in_capitals);
