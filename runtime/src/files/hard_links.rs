//! Finds the blocked files that also have another name.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use paperclip_guardrails::Verdict;

use super::scope::{Grants, Project};
use crate::sandbox::protocol::Kind;

/// The verdicts on files that the call may not read, by device and inode.
pub(crate) struct RestrictedFiles<'p>(HashMap<(u64, u64), Verdict<'p>>);

impl<'p> RestrictedFiles<'p> {
    /// Walks the granted folders, so it is done only once a call meets a file with several names.
    pub(crate) fn find(project: &'p Project, grants: &Grants, deadline: Instant) -> io::Result<Self> {
        let (disk, mut found) = (&project.disk, HashMap::new());
        let mut folders: Vec<_> = disk.roots.iter().map(|root| root.path.clone()).collect();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        while let Some(folder) = folders.pop() {
            if Instant::now() > deadline {
                return Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    "the search for its other names took too long",
                ));
            }
            let entries = match disk.list(&folder) {
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound) =>
                {
                    continue;
                }
                entries => entries?,
            };
            for (name, kind) in entries {
                let path = folder.join(name);
                if kind == Kind::Folder {
                    folders.push(path);
                    continue;
                }
                if let Some(verdict) = project.restriction(grants, &path, false)
                    && let Some(file) = disk.metadata(&path)?.filter(has_several_names)
                {
                    found.insert((file.dev(), file.ino()), verdict);
                }
            }
        }
        Ok(Self(found))
    }

    pub(crate) fn verdict(&self, file: &Metadata) -> Option<Verdict<'p>> {
        self.0.get(&(file.dev(), file.ino())).copied()
    }
}

pub(crate) fn has_several_names(file: &Metadata) -> bool {
    file.is_file() && file.nlink() > 1
}
