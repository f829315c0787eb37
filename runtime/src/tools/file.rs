//! A tool's bytes and their digest. A file is read only when it is new, or has to be compiled.

use std::borrow::Cow;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::Error;
use crate::files::disk::Stamp;
use crate::sandbox::cache::Cache;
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
    File { path: PathBuf, stamp: Option<String> },
}

impl Wasm {
    pub(super) fn built_in(bytes: &'static [u8], digest: &str) -> Self {
        Self { digest: digest.into(), origin: Origin::BuiltIn(bytes) }
    }

    /// The cache remembers the digest for as long as the file keeps its inode, size and times.
    ///
    /// That can only delay noticing a change: code is cached by digest, and [`bytes`](Self::bytes) checks it.
    pub(super) fn open(given: &Path, cache: &Cache) -> Result<Self, Error> {
        const EXTENSION: &str = "digest";
        let path = std::path::absolute(given).map_err(Error::io("read", given))?;
        let (stamp, key) = (settled_stamp(&path), digest::sha256(path.as_os_str().as_encoded_bytes()));
        let remembered = stamp.as_ref().and_then(|stamp| {
            let note = fs::read_to_string(cache.file(&key, EXTENSION)).ok()?;
            Some(note.strip_prefix(stamp)?.strip_suffix('\n')?.to_owned())
        });
        let digest = match remembered {
            Some(digest) => digest,
            None => {
                let digest = digest::sha256(&read(given)?);
                if let Some(stamp) = &stamp {
                    cache.store(&key, EXTENSION, format!("{stamp}{digest}\n").as_bytes());
                }
                digest
            }
        };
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
            Origin::File { path, stamp: then } if then.is_none() || *then != settled_stamp(path) => {
                self.bytes().map(drop)
            }
            _ => Ok(()),
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    config::read_file(path, LARGEST_COMPONENT).map_err(Error::io("read", path))
}

/// The file's device and [`Stamp`], once any further change is sure to alter that.
fn settled_stamp(path: &Path) -> Option<String> {
    let file = fs::metadata(path).ok()?;
    let stamp = Stamp::of(&file);
    let is_settled = stamp.changed()? + SETTLED_AFTER < SystemTime::UNIX_EPOCH.elapsed().ok()?;
    is_settled.then(|| format!("{} {stamp:?} ", file.dev()))
}
