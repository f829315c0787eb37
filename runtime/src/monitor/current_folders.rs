//! Each process's current folder. It may be only staged, so the kernel cannot keep track of it.
//!
//! A process has its index in the list as its `RLIMIT_LOCKS`, which Linux ignores and children inherit.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::Outcome;
use super::caller::Caller;
use super::open_files::move_along;
use crate::trusted_code::limit_on_locks;

const MOST_ENTERED: usize = 100_000;

pub(super) struct CurrentFolders {
    entered: Vec<PathBuf>,
    indices: HashMap<PathBuf, usize>,
}

impl CurrentFolders {
    pub(super) fn new(first: &Path) -> Outcome<Self> {
        set_index(None, 0)?;
        Ok(Self { entered: vec![first.into()], indices: [(first.into(), 0)].into() })
    }

    pub(super) fn of(&self, caller: Caller) -> Outcome<&Path> {
        let index = if self.entered.len() == 1 { 0 } else { limit_on_locks(caller.0)? };
        Ok(self.entered.get(index as usize).ok_or(Errno::NOENT)?)
    }

    pub(super) fn enter(&mut self, caller: Caller, folder: PathBuf) -> Outcome<()> {
        let has_not_moved = |index: &usize| self.entered.get(*index) == Some(&folder);
        let index = self.indices.get(&folder).copied().filter(has_not_moved).unwrap_or(self.entered.len());
        if index >= MOST_ENTERED {
            return Err(Errno::NOMEM);
        } else if index == self.entered.len() {
            self.entered.push(folder.clone());
            self.indices.insert(folder, index);
        }
        set_index(Some(caller.0), index)
    }

    pub(super) fn note_move(&mut self, from: &Path, to: &Path) {
        self.entered.iter_mut().for_each(|folder| move_along(folder, from, to));
    }
}

fn set_index(process: Option<Pid>, index: usize) -> Outcome<()> {
    let limit = Rlimit { current: Some(index as u64), ..getrlimit(Resource::Locks) };
    prlimit(process, Resource::Locks, limit).map(drop)
}
