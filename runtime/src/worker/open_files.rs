//! The files that an instance has open through WASI. They follow renames and outlive their names, as in POSIX.
//!
//! Nothing here is trusted. The broker knows only paths, and judges them again in each request.

mod contents;
mod paths;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode as Code;
use wasmtime_wasi::p2::{FsError, FsResult};

use self::contents::{Known, Unlinked};
pub(super) use self::paths::Target;
use super::files::Files;
use super::identities::{Identities, Identity};
use crate::sandbox::protocol::{ErrorCode, FileResult, Kind, Metadata};

/// What an instance's descriptors and streams share.
pub(super) struct OpenFiles {
    files: Files,
    identities: Identities,
    open: Vec<Weak<Mutex<Location>>>,
    /// Spares round trips. It holds only while the count of changes is `known_at`.
    known: BTreeMap<Identity, Known>,
    known_at: u64,
    unlinked: BTreeMap<Identity, Unlinked>,
    /// Bytes that unlinked files may still take up.
    room: u64,
    /// Of all that the call has made or written, for which the broker has no times.
    times: BTreeMap<Identity, Times>,
}

/// An open file or folder.
#[derive(Clone)]
pub(super) struct Open {
    pub(super) identity: Identity,
    pub(super) kind: Kind,
    location: Arc<Mutex<Location>>,
}

#[derive(Clone)]
struct Location {
    /// What requests use, so that the broker judges the name that the program gave as well.
    named: PathBuf,
    real: PathBuf,
}

/// In nanoseconds since 1970.
#[derive(Clone, Copy)]
struct Times {
    accessed: i64,
    modified: i64,
}

/// What `stat` tells.
pub(super) struct Status {
    pub(super) identity: Identity,
    pub(super) metadata: Metadata,
    pub(super) linked: bool,
}

impl OpenFiles {
    /// `room` bounds the bytes of files that are unlinked while they are open, which this process has to hold.
    pub(super) fn new(files: Files, room: u64) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            files,
            identities: Identities::default(),
            open: Vec::new(),
            known: BTreeMap::new(),
            known_at: 0,
            unlinked: BTreeMap::new(),
            room,
            times: BTreeMap::new(),
        }))
    }

    /// Asks nothing of the broker, as a program may look for its folders before the call starts.
    pub(super) fn preopen(&mut self, folder: &str) -> Open {
        self.track(Location { named: folder.into(), real: folder.into() }, Kind::Folder)
    }

    /// Only for what the call has made or written, and only for the call to see: a tool cannot backdate a change.
    pub(super) fn set_times(
        &mut self,
        identity: Identity,
        accessed: Option<i64>,
        modified: Option<i64>,
    ) -> FsResult<()> {
        let times = self.times.get_mut(&identity).ok_or(Code::NotPermitted)?;
        times.accessed = accessed.unwrap_or(times.accessed);
        times.modified = modified.unwrap_or(times.modified);
        Ok(())
    }

    fn track(&mut self, location: Location, kind: Kind) -> Open {
        let identity = self.identities.of(&location.real);
        let location = Arc::new(Mutex::new(location));
        self.open.retain(|other| other.strong_count() > 0);
        self.open.push(Arc::downgrade(&location));
        Open { identity, kind, location }
    }

    fn note_modified(&mut self, identity: Identity) {
        let now = now();
        self.times.entry(identity).or_insert(Times { accessed: now, modified: now }).modified = now;
    }

    fn status(&self, identity: Identity, mut metadata: Metadata) -> Status {
        if let Some(times) = self.times.get(&identity) {
            (metadata.accessed, metadata.modified) = (times.accessed, times.modified);
        }
        Status { identity, metadata, linked: !self.unlinked.contains_key(&identity) }
    }
}

impl Open {
    fn path(&self) -> String {
        self.location.lock().path()
    }
}

impl Location {
    fn path(&self) -> String {
        self.named.to_string_lossy().into_owned()
    }
}

/// Nanoseconds since 1970.
pub(super) fn now() -> i64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// The broker's answer, in WASI's terms.
fn answer<T>(answer: wasmtime::Result<FileResult<T>>) -> FsResult<T> {
    answer.map_err(FsError::trap)?.map_err(|error| {
        FsError::from(match error.code {
            ErrorCode::Denied => Code::Access,
            ErrorCode::NotFound => Code::NoEntry,
            ErrorCode::Exists => Code::Exist,
            ErrorCode::NotAFolder => Code::NotDirectory,
            ErrorCode::IsAFolder => Code::IsDirectory,
            ErrorCode::NotEmpty => Code::NotEmpty,
            ErrorCode::Unsupported => Code::Unsupported,
            ErrorCode::Limit => Code::Quota,
            ErrorCode::Io => Code::Io,
        })
    })
}
