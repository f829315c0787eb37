//! Per-session keys, which seal payloads and key the hashes of paths and contents.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Error;
use crate::tree::for_each_chunk;

const KEY_FILE_VERSION: u64 = 1;

/// A session's path key and content key. A reader may hold only one; a writer needs both.
///
/// The serialised form is secret, and belongs outside the log's folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct SessionKeys {
    #[serde(deserialize_with = "known_version")]
    version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    paths: Option<Arc<PayloadKey>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    contents: Option<Arc<PayloadKey>>,
}

impl SessionKeys {
    /// Makes both keys from the system's randomness.
    pub fn generate() -> Result<Self, Error> {
        let fresh = || PayloadKey::derive(random()?).map(Arc::new);
        Ok(Self { version: KEY_FILE_VERSION, paths: Some(fresh()?), contents: Some(fresh()?) })
    }

    /// The keys for someone who may see paths but not contents.
    pub fn without_contents(&self) -> Self {
        Self { contents: None, ..self.clone() }
    }

    /// Fails unless both keys are present, as [`Log::append`](crate::Log::append) requires.
    pub fn check_complete(&self) -> Result<(), Error> {
        self.key(Payload::Paths).and(self.key(Payload::Contents)).map(drop)
    }

    /// A path's keyed hash, in hexadecimal. It is empty without the path key.
    pub fn hash_path(&self, path: &str) -> String {
        self.paths.as_ref().map(|key| key.hash(path.as_bytes())).unwrap_or_default()
    }

    /// Some content's keyed hash, in hexadecimal. It is empty without the content key.
    pub fn hash_content(&self, content: &[u8]) -> String {
        self.contents.as_ref().map(|key| key.hash(content)).unwrap_or_default()
    }

    /// [`hash_content`](Self::hash_content) of a stream. It fails without the content key.
    pub fn hash_content_from(&self, source: impl io::Read) -> io::Result<String> {
        let key = self.key(Payload::Contents).map_err(io::Error::other)?;
        let mut context = hmac::Context::with_key(&key.hashing);
        for_each_chunk(source, |chunk| context.update(chunk))?;
        Ok(hex::encode(context.sign()))
    }

    /// Seals a value that is kept outside the log under the content key, so that it is erased with that key.
    /// It opens only under the same `name`.
    pub fn seal_aside(&self, name: &str, plain: &[u8]) -> Result<Vec<u8>, Error> {
        self.seal_as(Payload::Contents, &format!("aside {name}"), plain, Nonces::new()?.next())
    }

    /// Opens what [`seal_aside`](Self::seal_aside) gave.
    pub fn unseal_aside(&self, name: &str, sealed: Vec<u8>) -> Result<Vec<u8>, Error> {
        self.unseal_as(Payload::Contents, &format!("aside {name}"), sealed)
    }

    pub(crate) fn seal(&self, kind: Payload, plain: &[u8], nonces: &Nonces) -> Result<Vec<u8>, Error> {
        self.seal_as(kind, kind.name(), plain, nonces.next())
    }

    pub(crate) fn unseal(&self, kind: Payload, sealed: Vec<u8>) -> Result<Vec<u8>, Error> {
        self.unseal_as(kind, kind.name(), sealed)
    }

    /// Returns the nonce, the ciphertext and the tag.
    fn seal_as(&self, kind: Payload, name: &str, plain: &[u8], nonce: Nonce) -> Result<Vec<u8>, Error> {
        let mut sealed = Vec::with_capacity(NONCE_LEN + plain.len() + MAX_TAG_LEN);
        sealed.extend_from_slice(nonce.as_ref());
        sealed.extend_from_slice(plain);
        let (_, text) = sealed.split_at_mut(NONCE_LEN);
        let tag = self.key(kind)?.sealing.seal_in_place_separate_tag(nonce, Aad::from(name), text);
        sealed.extend_from_slice(tag.map_err(|_| Error::Internal("seal a payload"))?.as_ref());
        Ok(sealed)
    }

    fn unseal_as(&self, kind: Payload, name: &str, mut sealed: Vec<u8>) -> Result<Vec<u8>, Error> {
        let key = &self.key(kind)?.sealing;
        let nonce = Nonce::assume_unique_for_key(*sealed.first_chunk().ok_or(Error::Unseal(kind.name()))?);
        let plain = key.open_within(nonce, Aad::from(name), &mut sealed, NONCE_LEN..);
        let length = plain.map_err(|_| Error::Unseal(kind.name()))?.len();
        sealed.truncate(length);
        Ok(sealed)
    }

    fn key(&self, kind: Payload) -> Result<&PayloadKey, Error> {
        let key = match kind {
            Payload::Paths => &self.paths,
            Payload::Contents => &self.contents,
        };
        key.as_deref().ok_or(Error::MissingKey(kind.name()))
    }
}

impl fmt::Debug for SessionKeys {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("SessionKeys").finish_non_exhaustive()
    }
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    match u64::deserialize(deserializer)? {
        KEY_FILE_VERSION => Ok(KEY_FILE_VERSION),
        other => Err(de::Error::custom(format!("session keys of version {other} need a later Paperclip"))),
    }
}

/// The two kinds of sealed payload.
#[derive(Clone, Copy)]
pub(crate) enum Payload {
    Paths,
    Contents,
}

impl Payload {
    /// The record's field, and the associated data of the seal.
    pub fn name(self) -> &'static str {
        match self {
            Self::Paths => "paths",
            Self::Contents => "contents",
        }
    }
}

/// Counts up from a random 96-bit start, so that sealing makes no system call. Should two processes'
/// ranges ever meet, AES-GCM-SIV reveals only whether the two payloads are equal.
pub(crate) struct Nonces {
    start: u128,
    used: AtomicU64,
}

impl Nonces {
    pub fn new() -> Result<Self, Error> {
        Ok(Self { start: u128::from_le_bytes(random()?), used: AtomicU64::new(0) })
    }

    fn next(&self) -> Nonce {
        let count = self.used.fetch_add(1, Ordering::Relaxed);
        let [nonce @ .., _, _, _, _] = self.start.wrapping_add(count.into()).to_le_bytes();
        Nonce::assume_unique_for_key(nonce)
    }
}

struct PayloadKey {
    secret: [u8; 32],
    sealing: LessSafeKey,
    hashing: hmac::Key,
}

impl PayloadKey {
    fn derive(secret: [u8; 32]) -> Result<Self, Error> {
        let master = hmac::Key::new(HMAC_SHA256, &secret);
        let sealing = UnboundKey::new(&AES_256_GCM_SIV, hmac::sign(&master, b"paperclip seal").as_ref());
        let sealing = LessSafeKey::new(sealing.map_err(|_| Error::Internal("load a session key"))?);
        let hashing = hmac::Key::new(HMAC_SHA256, hmac::sign(&master, b"paperclip hash").as_ref());
        Ok(Self { secret, sealing, hashing })
    }

    fn hash(&self, bytes: &[u8]) -> String {
        hex::encode(hmac::sign(&self.hashing, bytes))
    }
}

impl Serialize for PayloadKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        hex::serialize(self.secret, serializer)
    }
}

impl<'de> Deserialize<'de> for PayloadKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::derive(hex::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// From the system, because aws-lc's own generator takes tens of milliseconds to seed.
fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|_| Error::Internal("get random bytes"))?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_opens_only_as_its_own_kind_even_under_one_key() {
        let mut keys = SessionKeys::generate().unwrap();
        keys.contents = keys.paths.clone();
        let sealed = keys.seal(Payload::Paths, b"[]", &Nonces::new().unwrap()).unwrap();
        assert_eq!(keys.unseal(Payload::Paths, sealed.clone()).unwrap(), b"[]");
        assert!(matches!(keys.unseal(Payload::Contents, sealed), Err(Error::Unseal("contents"))));
        assert!(keys.unseal(Payload::Paths, vec![0; NONCE_LEN]).is_err());
    }

    #[test]
    fn nonces_differ_within_a_writer_and_between_writers() {
        let (one, other) = (Nonces::new().unwrap(), Nonces::new().unwrap());
        let nonces = [one.next(), one.next(), other.next(), other.next()].map(|nonce| *nonce.as_ref());
        assert_eq!(std::collections::BTreeSet::from(nonces).len(), 4);
    }
}
