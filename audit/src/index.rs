//! Files that follow from the segments, and keep finding a call or proving a record quick at any size.
//!
//! A reader that lacks one works it out from the segment, so failing to write one costs only time.

pub(crate) mod calls;
pub(crate) mod marks;

use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use crate::{Error, folder};

const FOLDER: &str = "index";

/// Indexes closed segments on a thread of its own, so that no call waits for it. Dropping it does.
#[derive(Default)]
pub(crate) struct Indexer(Option<JoinHandle<()>>);

impl Indexer {
    pub fn catch_up(&mut self, log: &Path) {
        let (log, earlier) = (log.to_owned(), Self(self.0.take()));
        let work = move || {
            drop(earlier);
            let _ = calls::write_missing(&log);
        };
        self.0 = thread::Builder::new().name("paperclip-index".into()).spawn(work).ok();
    }
}

impl Drop for Indexer {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

/// Removes the files of the segment that starts at `first`.
pub(crate) fn remove(log: &Path, first: u64) -> Result<(), Error> {
    [calls::name(first), marks::name(first)].iter().try_for_each(|name| folder::remove(&path(log, name)))
}

fn path(log: &Path, name: &str) -> PathBuf {
    log.join(FOLDER).join(name)
}
