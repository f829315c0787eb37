//! The tools that read text.

use crate::lines;
use paperclip_tool::{Result, decode, files};
use serde::Deserialize;

/// The arguments of `read_text_file`.
#[derive(Deserialize)]
pub struct ReadArgs {
    path: String,
    /// Zero stands for no limit, as it does in `tail`.
    #[serde(default)]
    head: f64,
    #[serde(default)]
    tail: f64,
}

/// Reads a file, or its first or last lines.
pub fn read_text_file(ReadArgs { path, head, tail }: ReadArgs) -> Result<String> {
    let read = |offset, length| Ok(files::read(&path, offset, length)?);
    match (head != 0.0, tail != 0.0) {
        (false, false) => Ok(files::read_text(&path)?),
        (true, false) => lines::head(head.ceil() as usize, read),
        (false, true) => lines::tail(tail as usize, files::stat(&path)?.size, read),
        (true, true) => Err("Cannot specify both head and tail parameters simultaneously".into()),
    }
}

/// The arguments of `read_multiple_files`.
#[derive(Deserialize)]
pub struct ReadManyArgs {
    paths: Vec<String>,
}

/// Reads several files. One that fails has its error in place of its text.
pub fn read_multiple_files(ReadManyArgs { paths }: ReadManyArgs) -> Result<String> {
    let sections = paths.iter().zip(files::read_starts(&paths)).map(|(path, start)| {
        let whole = match start {
            Ok(bytes) if bytes.len() == files::START_BYTES => files::read_all(path),
            other => other,
        };
        match whole {
            Ok(bytes) => format!("{path}:\n{}\n", decode(bytes)),
            Err(error) => format!("{path}: Error - {}", error.message),
        }
    });
    Ok(sections.collect::<Vec<_>>().join("\n---\n"))
}
