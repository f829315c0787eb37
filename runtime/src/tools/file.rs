//! A tool's bytes and their digest. A file is read only when it is new, or has to be compiled.

use std::borrow::Cow;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::files::disk::Stamp;
use crate::{config, digest};

const LARGEST_COMPONENT: u64 = 64 << 20;
/// A file that changed more recently could change again with the same time, where times are coarse.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Wasm {
    pub(crate) digest: String,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    BuiltIn(&'static [u8]),
    File { path: PathBuf, stamp: Option<Settled> },
}

/// A file's device and [`Stamp`], once any further change is sure to alter that.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Settled(u64, Stamp);

impl Wasm {
    pub(super) fn built_in(bytes: &'static [u8], digest: &str) -> Self {
        Self { digest: digest.into(), origin: Origin::BuiltIn(bytes) }
    }

    pub(super) fn open(given: &Path) -> Result<Self, Error> {
        Self::with_stamp(given, Settled::of(given), None)
    }

    /// Reads the file, unless the digest that goes with its stamp is known.
    pub(super) fn with_stamp(
        given: &Path,
        stamp: Option<Settled>,
        digest: Option<String>,
    ) -> Result<Self, Error> {
        let path = std::path::absolute(given).map_err(Error::io("read", given))?;
        let digest = digest.map_or_else(|| read(given).map(|bytes| digest::sha256(&bytes)), Ok)?;
        Ok(Self { digest, origin: Origin::File { path, stamp } })
    }

    /// Exactly those of the digest.
    pub(crate) fn bytes(&self) -> Result<Cow<'static, [u8]>, Error> {
        let path = match &self.origin {
            Origin::BuiltIn(bytes) => return Ok(Cow::Borrowed(bytes)),
            Origin::File { path, .. } => path,
        };
        let bytes = read(path)?;
        if digest::sha256(&bytes) != self.digest {
            return Err(Error::Config(format!(
                "{} has changed since Paperclip started; run `paperclip tool add` on it, and start Paperclip again",
                path.display()
            )));
        }
        Ok(bytes.into())
    }

    pub(crate) fn check_unchanged(&self) -> Result<(), Error> {
        match &self.origin {
            Origin::File { path, stamp: then } if then.is_none() || *then != Settled::of(path) => {
                self.bytes().map(drop)
            }
            _ => Ok(()),
        }
    }
}

impl Settled {
    pub(super) fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        let stamp = Stamp::of(&file);
        let is_settled = stamp.changed()? + SETTLED_AFTER < SystemTime::UNIX_EPOCH.elapsed().ok()?;
        is_settled.then_some(Self(file.dev(), stamp))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    config::read_file(path, LARGEST_COMPONENT).map_err(Error::io("read", path))
}
