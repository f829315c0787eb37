//! Uses up one resource each.

use crate::wasi_files;
use paperclip_tool::{Error, Output, Result, files};
use std::hint::black_box;
use wasip2::cli::{stderr::get_stderr, stdout::get_stdout};
use wasip2::filesystem::types::{DescriptorFlags, OpenFlags};

const MEGABYTE: usize = 1 << 20;

/// Allocates and fills memory without end.
pub fn memory() -> ! {
    loop {
        black_box(vec![1_u8; MEGABYTE].leak());
    }
}

/// Recurses until the stack overflows.
pub fn stack(depth: u64) -> u64 {
    let frame = black_box([depth; 16]);
    if black_box(true) { stack(depth + 1) + black_box(&frame).iter().sum::<u64>() } else { 0 }
}

/// Writes `bytes`, or without end, to both stdout and stderr, and ignores errors.
pub fn stdout(bytes: Option<usize>) -> Output {
    let streams = [get_stdout(), get_stderr()];
    let mut left = bytes;
    while left != Some(0) {
        let noise: Vec<u8> =
            b"noise\n".iter().copied().cycle().take(left.unwrap_or(4096).min(4096)).collect();
        for stream in &streams {
            _ = stream.blocking_write_and_flush(&noise);
        }
        left = left.map(|left| left - noise.len());
    }
    Output::Text("written".into())
}

/// Asks for random bytes without end, in requests that double up to 32 MB.
pub fn random() -> ! {
    let mut length = 1024;
    loop {
        black_box(wasip2::random::random::get_random_bytes(length));
        length = (length * 2).min(32 << 20);
    }
}

/// Opens `path` again and again, closing nothing, and fails once it is refused.
pub fn handles(path: &str) -> Result<Output> {
    let mut held = Vec::new();
    let refusal = match wasi_files::workspace() {
        Ok(root) => loop {
            match wasi_files::open(&root, path, OpenFlags::empty(), DescriptorFlags::READ) {
                Ok(file) => held.push(file),
                Err(failure) => break failure,
            }
        },
        Err(failure) => failure,
    };
    Err(Error(format!("Opened {} handles, then: {}", held.len(), refusal.error)))
}

/// Writes 1 MB files into `folder` without end, and ignores errors.
pub fn disk(folder: &str) -> ! {
    let contents = vec![b'x'; MEGABYTE];
    let mut number = 0_u64;
    loop {
        _ = files::write(&files::join(folder, &format!("flood-{number}")), &contents);
        number += 1;
    }
}
