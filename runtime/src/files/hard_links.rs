//! Finds the restricted files that also have another name.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Instant;

use paperclip_guardrails::Verdict;

use super::scope::{Grants, Project};
use crate::sandbox::protocol::Kind;

/// The strictest verdict on each restricted file, and the name that has it, by device and inode.
pub(crate) struct RestrictedFiles<'p>(HashMap<(u64, u64), (Verdict<'p>, PathBuf)>);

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
                    let known = found.entry((file.dev(), file.ino())).or_insert((verdict, path.clone()));
                    if verdict.effect > known.0.effect {
                        *known = (verdict, path);
                    }
                }
            }
        }
        Ok(Self(found))
    }

    pub(crate) fn verdict(&self, file: &Metadata) -> Option<(Verdict<'p>, PathBuf)> {
        self.0.get(&(file.dev(), file.ino())).cloned()
    }
}

pub(crate) fn has_several_names(file: &Metadata) -> bool {
    file.is_file() && file.nlink() > 1
}
