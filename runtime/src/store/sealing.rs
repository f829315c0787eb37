//! Values on their way into and out of a store, under their session's content key.

use paperclip_audit::SessionKeys;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Sealed;
use crate::error::Error;

/// Where one value is stored. What was sealed for one slot opens in no other.
pub(crate) struct Slot<'a> {
    keys: &'a SessionKeys,
    name: String,
}

impl<'a> Slot<'a> {
    pub(crate) fn new(keys: &'a SessionKeys, kind: &str, id: &str) -> Self {
        Self { keys, name: format!("{kind} {id}") }
    }

    pub(crate) fn seal(&self, value: &impl Serialize) -> Result<Sealed, Error> {
        self.seal_bytes(&serde_json::to_vec(value).map_err(|why| self.failed(why))?)
    }

    pub(crate) fn open<T: DeserializeOwned>(&self, sealed: Sealed) -> Result<T, Error> {
        serde_json::from_slice(&self.open_bytes(sealed)?).map_err(|why| self.failed(why))
    }

    /// For a value that holds files, which JSON would swell.
    pub(crate) fn seal_packed(&self, value: &impl Serialize) -> Result<Sealed, Error> {
        self.seal_bytes(&self.pack(value)?)
    }

    pub(crate) fn pack(&self, value: &impl Serialize) -> Result<Vec<u8>, Error> {
        postcard::to_stdvec(value).map_err(|why| self.failed(why))
    }

    pub(crate) fn open_packed<T: DeserializeOwned>(&self, sealed: Sealed) -> Result<T, Error> {
        postcard::from_bytes(&self.open_bytes(sealed)?).map_err(|why| self.failed(why))
    }

    pub(crate) fn seal_bytes(&self, plain: &[u8]) -> Result<Sealed, Error> {
        self.keys.seal_aside(&self.name, plain).map_err(|why| self.failed(why))
    }

    fn open_bytes(&self, sealed: Sealed) -> Result<Vec<u8>, Error> {
        self.keys.unseal_aside(&self.name, sealed).map_err(|why| self.failed(why))
    }

    fn failed(&self, why: impl std::fmt::Display) -> Error {
        Error::Store(format!("cannot use the stored {}: {why}", self.name))
    }
}
