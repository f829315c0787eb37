//! The tools that make one change each.

use paperclip_tool::{Result, files};
use serde::Deserialize;

/// The arguments of `write_file`.
#[derive(Deserialize)]
pub struct WriteArgs {
    path: String,
    content: String,
}

/// Creates or replaces a file.
pub fn write_file(WriteArgs { path, content }: WriteArgs) -> Result<String> {
    files::write(&path, content.as_bytes())?;
    Ok(format!("Successfully wrote to {path}"))
}

/// Creates a folder, unless it exists.
pub fn create_directory(path: &str) -> Result<String> {
    files::create_folder(path)?;
    Ok(format!("Successfully created directory {path}"))
}

/// The arguments of `move_file`.
#[derive(Deserialize)]
pub struct MoveArgs {
    source: String,
    destination: String,
}

/// Moves a file or a folder to a name that is free.
pub fn move_file(MoveArgs { source, destination }: MoveArgs) -> Result<String> {
    files::rename(&source, &destination, false)?;
    Ok(format!("Successfully moved {source} to {destination}"))
}

/// The arguments of `delete`.
#[derive(Deserialize)]
pub struct DeleteArgs {
    path: String,
    recursive: bool,
}

/// Deletes a file, a link or a folder.
pub fn delete(DeleteArgs { path, recursive }: DeleteArgs) -> Result<String> {
    files::remove(&path, recursive)?;
    Ok(format!("Successfully deleted {path}"))
}
