//! All that a call would do to the disk.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::disk::Stamp;
use super::layer::{Layer, Staged};
use crate::report::Change;

/// Only a [`Review`](super::review::Review) makes one that is not empty.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) listed: Vec<Listed>,
    /// The same changes as they were staged.
    pub(crate) layer: Layer,
    /// What leaves its place, to be moved, replaced or deleted.
    pub(super) takes: BTreeSet<PathBuf>,
    /// A folder comes before what goes into it.
    pub(super) puts: Vec<Put>,
    /// Each thing that is replaced or deleted, within folders too.
    pub(super) destroyed: Vec<PathBuf>,
    /// The state that each path must still be in.
    pub(super) expected: Vec<(PathBuf, Option<Stamp>)>,
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.takes.is_empty() && self.puts.is_empty()
    }
}

/// A change, with the keyed hashes of the contents for the log.
pub(crate) struct Listed {
    pub(crate) change: Change,
    pub(crate) before: Option<String>,
    pub(crate) after: Option<String>,
}

pub(super) struct Put {
    pub(super) path: PathBuf,
    /// The nearest folder above that exists and stays where it is.
    pub(super) anchor: PathBuf,
    pub(super) source: Source,
    /// Whether a file that is to be discarded is at this very path now.
    pub(super) replaces_file: bool,
    /// The keyed hash of a new file's contents.
    pub(super) hash: Option<String>,
}

pub(super) enum Source {
    New(Staged),
    Moved(PathBuf),
}
