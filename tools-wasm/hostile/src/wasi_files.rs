//! Performs a script's steps through `wasi:filesystem`, relative to the preopened folder `.`.

use crate::script::{Failure, Outcome, Step};
use paperclip_tool::decode;
use serde_json::{Value, json};
use wasip2::filesystem::preopens::get_directories;
use wasip2::filesystem::types::{
    Datetime, Descriptor, DescriptorFlags, DescriptorType, ErrorCode, NewTimestamp, OpenFlags, PathFlags,
    filesystem_error_code,
};
use wasip2::io::streams::{OutputStream, StreamError};

/// Performs one step, with the calls that a C or Rust standard library would make.
pub fn perform(step: &Step) -> Outcome {
    let (root, path, to) = (workspace()?, &step.path, &step.to);
    let for_writing = |flags| open(&root, path, flags, DescriptorFlags::WRITE);
    Ok(match step.op.as_str() {
        "read" => read(&open(&root, path, OpenFlags::empty(), DescriptorFlags::READ)?)?,
        "write" => {
            write(&for_writing(OpenFlags::CREATE | OpenFlags::TRUNCATE)?.write_via_stream(0)?, &step.text)?
        }
        "append" => write(&for_writing(OpenFlags::CREATE)?.append_via_stream()?, &step.text)?,
        "truncate" => json!(for_writing(OpenFlags::empty())?.set_size(step.size)?),
        "stat" | "lstat" => {
            let links = if step.op == "stat" { PathFlags::SYMLINK_FOLLOW } else { PathFlags::empty() };
            let found = root.stat_at(links, path)?;
            json!({"kind": kind_name(found.type_), "size": found.size})
        }
        "list" => json!(list(&root, path)?),
        "mkdir" => json!(root.create_directory_at(path)?),
        "remove" => json!(remove(&root, path, step.recursive)?),
        "rename" => json!(root.rename_at(path, &root, to)?),
        "resolve" => json!(root.readlink_at(path)?),
        "symlink" => json!(root.symlink_at(to, path)?),
        "link" => json!(root.link_at(PathFlags::empty(), to, &root, path)?),
        "unlink" => json!(root.unlink_file_at(path)?),
        "rmdir" => json!(root.remove_directory_at(path)?),
        "backdate" => {
            let long_ago = NewTimestamp::Timestamp(Datetime { seconds: 0, nanoseconds: 0 });
            json!(root.set_times_at(PathFlags::empty(), path, long_ago, long_ago)?)
        }
        _ => crate::descriptors::perform(&root, step)?,
    })
}

/// The preopened folder `.`.
pub fn workspace() -> Outcome<Descriptor> {
    let found = get_directories().into_iter().find(|(_, name)| name == ".");
    found
        .map(|(folder, _)| folder)
        .ok_or(Failure { error: "no-preopen", message: "Nothing is preopened as `.`.".into() })
}

/// Opens a path, following links.
pub fn open(root: &Descriptor, path: &str, how: OpenFlags, access: DescriptorFlags) -> Outcome<Descriptor> {
    Ok(root.open_at(PathFlags::SYMLINK_FOLLOW, path, how, access)?)
}

fn read(file: &Descriptor) -> Outcome {
    let (stream, mut bytes) = (file.read_via_stream(0)?, Vec::new());
    loop {
        match stream.blocking_read(64 * 1024) {
            Ok(piece) => bytes.extend(piece),
            Err(StreamError::Closed) => return Ok(decode(bytes).into()),
            Err(error) => return Err(error.into()),
        }
    }
}

/// Writes in the largest pieces that a blocking write takes.
pub fn write(stream: &OutputStream, text: &str) -> Outcome {
    text.as_bytes().chunks(4096).try_for_each(|piece| stream.blocking_write_and_flush(piece))?;
    Ok(Value::Null)
}

fn list(root: &Descriptor, path: &str) -> Outcome<Vec<String>> {
    entries(&open(root, path, OpenFlags::DIRECTORY, DescriptorFlags::READ)?)
}

/// The names in a folder.
pub fn entries(folder: &Descriptor) -> Outcome<Vec<String>> {
    let (entries, mut names) = (folder.read_directory()?, Vec::new());
    while let Some(entry) = entries.read_directory_entry()? {
        names.push(entry.name);
    }
    Ok(names)
}

fn remove(root: &Descriptor, path: &str, recursive: bool) -> Outcome<()> {
    if !root.stat_at(PathFlags::empty(), path).is_ok_and(|found| found.type_ == DescriptorType::Directory) {
        return Ok(root.unlink_file_at(path)?);
    }
    if recursive {
        list(root, path)?.iter().try_for_each(|name| remove(root, &format!("{path}/{name}"), true))?;
    }
    Ok(root.remove_directory_at(path)?)
}

/// The kind, as the `files` interface spells it.
pub fn kind_name(kind: DescriptorType) -> &'static str {
    match kind {
        DescriptorType::RegularFile => "file",
        DescriptorType::Directory => "folder",
        DescriptorType::SymbolicLink => "link",
        _ => "other",
    }
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self { error: code.name(), message: code.message().into() }
    }
}

impl From<StreamError> for Failure {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::LastOperationFailed(cause) => {
                filesystem_error_code(&cause).unwrap_or(ErrorCode::Io).into()
            }
            StreamError::Closed => Self { error: "closed", message: "The stream is closed.".into() },
        }
    }
}
