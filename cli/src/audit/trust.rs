//! What an auditor brings from elsewhere: the log's key, earlier checkpoints, and witnesses' keys.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::Args;
use paperclip_audit::{Checkpoint, Error};
pub use paperclip_server::reading::verification::{KeySource, Trust};

use crate::exit::Failure;
use crate::visible::Line;

/// Years of published checkpoints, a few minutes apart.
const LARGEST_FILE: u64 = 256 << 20;

/// The options of every command that verifies.
#[derive(Args, Default)]
pub struct TrustArgs {
    /// What `audit key` printed at any time in the log's life, or a file that holds it
    #[arg(long)]
    key: Option<String>,
    /// A file of one or more checkpoints that was kept elsewhere, which the log must extend
    #[arg(long = "checkpoint", value_name = "CHECKPOINT_FILE")]
    checkpoints: Vec<PathBuf>,
    /// A witness's key, or a file that holds it. That witness must have cosigned a checkpoint
    #[arg(long = "witness", value_name = "KEY")]
    witnesses: Vec<String>,
}

impl TrustArgs {
    /// Reads the files.
    pub fn read(&self) -> Result<Trust, Failure> {
        let files =
            self.checkpoints.iter().map(|file| checkpoints_in(file)).collect::<Result<Vec<_>, _>>()?;
        Ok(Trust {
            key: self.key.as_deref().map(|key| key_or_file("--key", key)).transpose()?,
            checkpoints: files.concat(),
            witnesses: self
                .witnesses
                .iter()
                .map(|key| key_or_file("--witness", key))
                .collect::<Result<_, _>>()?,
        })
    }

    /// How far a given key can be told apart from the log in `folder`.
    pub fn key_source(&self, folder: &Path) -> KeySource {
        if self.key.iter().any(|key| is_inside(key.as_ref(), folder)) {
            KeySource::Beside
        } else {
            KeySource::Given
        }
    }

    /// Whether every checkpoint came in the log's own folder, where whoever rewrites the one can rewrite the other.
    pub fn checkpoints_are_beside(&self, folder: &Path) -> bool {
        !self.checkpoints.is_empty() && self.checkpoints.iter().all(|file| is_inside(file, folder))
    }
}

fn is_inside(file: &Path, folder: &Path) -> bool {
    file.canonicalize().is_ok_and(|file| folder.canonicalize().is_ok_and(|folder| file.starts_with(folder)))
}

/// The checkpoints of a file, smallest first.
pub fn checkpoints_in(file: &Path) -> Result<Vec<Checkpoint>, Failure> {
    let mut all = read("read the checkpoint", file, Checkpoint::parse_all)?;
    all.sort_by_key(Checkpoint::size);
    Ok(all)
}

/// What `parse` makes of a text file.
pub fn read<T>(
    action: &'static str,
    file: &Path,
    parse: impl FnOnce(&str) -> Result<T, Error>,
) -> Result<T, Failure> {
    let text = File::open(file).and_then(|file| io::read_to_string(file.take(LARGEST_FILE + 1)));
    let text = text.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => io::Error::other(
            "it is not UTF-8 text; unpack an archive, and save UTF-16, as PowerShell's `>` writes, as UTF-8",
        ),
        _ => error,
    });
    let parsed = text.and_then(|text| match text.len() as u64 {
        ..=LARGEST_FILE => parse(&text).map_err(io::Error::other),
        _ => Err(io::Error::other("it is over 256 MiB; split it")),
    });
    parsed.map_err(Failure::io(action, file))
}

fn key_or_file<T: FromStr<Err = Error>>(option: &str, given: &str) -> Result<T, Failure> {
    match given.parse() {
        Ok(key) => Ok(key),
        Err(_) if Path::new(given).exists() => read("read the key", Path::new(given), str::parse),
        Err(error) => Err(Failure::Usage(format!("{option} {} is no file, and {error}", Line(given)))),
    }
}
