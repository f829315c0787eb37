//! The compile cache. Its files are native code, so only the supervisor writes it and no tool can reach it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::private_folder;

/// Makes the folder of compiled components, or checks that it is this user's alone, and gives its path.
pub fn cache_folder() -> Result<PathBuf, Error> {
    private_folder::open(&Cache::default_folder()?, "PAPERCLIP_CACHE")
}

/// A folder of compiled components, named by digest and by the engine settings that they need.
pub(crate) struct Cache {
    folder: PathBuf,
    engine: u64,
}

impl Cache {
    /// `$PAPERCLIP_CACHE`, or else `paperclip` in the XDG cache folder.
    pub(crate) fn default_folder() -> Result<PathBuf, Error> {
        let folder = private_folder::from_variable("PAPERCLIP_CACHE").or_else(Self::usual_folder);
        folder.ok_or_else(|| Error::Config("there is no home folder; set PAPERCLIP_CACHE".into()))
    }

    pub(crate) fn usual_folder() -> Option<PathBuf> {
        Some(private_folder::xdg("XDG_CACHE_HOME", ".cache")?.join("paperclip"))
    }

    pub(crate) fn open(folder: &Path, engine: &wasmtime::Engine) -> Result<Self, Error> {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Ok(Self { folder: private_folder::open(folder, "PAPERCLIP_CACHE")?, engine: hasher.finish() })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn file(&self, digest: &str, extension: &str) -> PathBuf {
        self.folder.join(format!("{digest}-{:016x}.{extension}", self.engine))
    }

    /// A cache that cannot be written costs time and nothing else, so a failure here is not an error.
    pub(crate) fn store(&self, digest: &str, extension: &str, bytes: &[u8]) {
        let _ = private_folder::replace(&self.file(digest, extension), bytes);
    }
}
