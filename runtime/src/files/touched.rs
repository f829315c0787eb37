//! What a call did with files and the network: for the log, and for the rules that judge a call as a whole.

use std::collections::BTreeSet;
use std::path::Path;

use paperclip_guardrails::{Access, Touch, Written};

use crate::report::RequestReport;

/// Bytes of old and of moved files that are kept for one call. Past this they count as empty.
const MOST_CONTENTS_KEPT: usize = 128 << 20;

/// The paths in it are as they are shown, unless they are said to be absolute.
#[derive(Default)]
pub(crate) struct Touched {
    pub(crate) opened: BTreeSet<String>,
    /// Those of the paths that it read or tried to read that were folders.
    pub(crate) folders: BTreeSet<String>,
    pub(crate) denied: BTreeSet<String>,
    /// The last access that made the verdict stricter, and whether it was a write.
    pub(crate) decisive: Option<(String, bool)>,
    /// Each access that judging the changes involved. It is `None`, and stays so, unless something will need it.
    pub(crate) changes: Option<Vec<Accessed>>,
    /// In order, with those that were sent before the call was held.
    pub(crate) requests: Vec<RequestReport>,
    contents_kept: usize,
}

/// A [`Touch`] that owns its parts.
#[derive(Clone)]
pub(crate) struct Accessed {
    /// Absolute.
    path: String,
    access: Access,
    written: Option<Contents>,
}

#[derive(Clone)]
struct Contents {
    before: Vec<u8>,
    after: Vec<u8>,
    moved_from: Option<String>,
}

impl Touched {
    pub(crate) fn new(keeps_changes: bool) -> Self {
        Self { changes: keeps_changes.then(Vec::new), ..Self::default() }
    }

    /// What reading this path was. A folder can be seen for lying above a grant, and a file cannot.
    pub(crate) fn reading(&self, shown: &str) -> Access {
        if self.folders.contains(shown) { Access::List } else { Access::Read }
    }

    pub(crate) fn keep(&mut self, path: &Path, access: Access, written: Option<&Written>) {
        let Some(changes) = &mut self.changes else { return };
        let mut bounded = |bytes: &[u8]| {
            self.contents_kept = self.contents_kept.saturating_add(bytes.len());
            if self.contents_kept <= MOST_CONTENTS_KEPT { bytes.to_vec() } else { Vec::new() }
        };
        let written = written.map(|Written { before, after, moved_from }| Contents {
            before: bounded(before),
            after: if moved_from.is_some() { bounded(after) } else { after.to_vec() },
            moved_from: moved_from.map(str::to_owned),
        });
        changes.push(Accessed { written, ..Accessed::new(path, access) });
    }
}

impl Accessed {
    pub(crate) fn new(path: &Path, access: Access) -> Self {
        Self { path: path.to_string_lossy().into_owned(), access, written: None }
    }

    pub(crate) fn as_touch(&self) -> Touch<'_> {
        let written = self.written.as_ref().map(|Contents { before, after, moved_from }| Written {
            before,
            after,
            moved_from: moved_from.as_deref(),
        });
        Touch { path: &self.path, access: self.access, written }
    }
}
