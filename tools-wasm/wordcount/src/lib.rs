//! The example in `docs/tools.md`.

use paperclip_tool::{Output, Result, files, parse_args};

paperclip_tool::export!(include_str!("../manifest.json"), call);

#[derive(serde::Deserialize)]
struct Args {
    path: String,
}

fn call(_name: &str, args: &str) -> Result<Output> {
    let Args { path } = parse_args(args)?;
    let words = files::read_text(&path)?.split_whitespace().count();
    Ok(Output::Text(words.to_string()))
}
