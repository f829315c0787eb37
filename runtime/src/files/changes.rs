//! All that a call would do to the disk.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use super::diff::{self, Differ};
use super::disk::Stamp;
use super::layer::{Layer, Staged};
use super::scope::Project;
use super::tree::Tree;
use crate::report::{Change, Operation};
use crate::sandbox::protocol::Kind;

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
    /// Each file or link that a move brings from a path that needs no approval to one that does: from, and to.
    pub(super) brought_in: Vec<(PathBuf, PathBuf)>,
    /// The state that each path must still be in.
    pub(super) expected: Vec<(PathBuf, Option<Stamp>)>,
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.takes.is_empty() && self.puts.is_empty()
    }

    /// What an approver would not see in a move's two names.
    pub(crate) fn moved_in(&self, project: &Project) -> io::Result<Vec<Change>> {
        let (tree, mut differ) = (Tree::new(&project.disk, None), Differ::new());
        let created = |(from, to): &(PathBuf, PathBuf)| {
            let (entry, path) =
                (tree.entry(from)?.ok_or(io::ErrorKind::NotFound)?, project.names.display(to));
            let diff = match (entry.kind(), entry.size()) {
                (Kind::File, size) if differ.has_room_for(size) => {
                    Some(differ.unified(&path, None, Some(&tree.read(from, size)?)))
                }
                (Kind::File, size) => Some(diff::left_out(0, size as usize)),
                _ => None,
            };
            Ok(Change { op: Operation::Create, path, to: None, diff, planner_may_know: false })
        };
        self.brought_in.iter().map(created).collect()
    }
}

/// A change, with the keyed hashes of the contents and the deciding rules for the log.
pub(crate) struct Listed {
    pub(crate) change: Change,
    pub(crate) before: Option<String>,
    pub(crate) after: Option<String>,
    pub(crate) rules: Vec<String>,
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
