//! Per-session keys, which seal payloads and key the hashes of paths and contents.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use parking_lot::RwLock;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Error;
use crate::tree::for_each_chunk;

pub(crate) const KEY_FILE_VERSION: u64 = 1;

/// A session's path key and content key. A reader may hold only one, or only some days; a writer needs both whole.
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
        let fresh = || Secret::derive(random()?).map(|secret| Arc::new(PayloadKey::Whole(secret.into())));
        Ok(Self { version: KEY_FILE_VERSION, paths: Some(fresh()?), contents: Some(fresh()?) })
    }

    /// The keys for someone who may see paths but not contents.
    pub fn without_contents(&self) -> Self {
        Self { contents: None, ..self.clone() }
    }

    /// The keys for someone who may see only the records of these days, in UTC. They make no keyed hashes.
    pub fn for_days(&self, first: Date, last: Date) -> Self {
        let narrow = |key: &Arc<PayloadKey>| {
            let days = first.series(1.day()).take_while(|day| *day <= last);
            Arc::new(PayloadKey::Days(days.filter_map(|day| Some((day, Hex(key.of_day(day)?)))).collect()))
        };
        Self { paths: self.paths.as_ref().map(narrow), contents: self.contents.as_ref().map(narrow), ..*self }
    }

    /// These keys to contents, with the other's to paths.
    pub fn with_paths_of(self, other: &Self) -> Self {
        Self { paths: other.paths.clone(), ..self }
    }

    /// Fails unless both keys are present, as [`Log::append`](crate::Log::append) requires.
    pub fn check_complete(&self) -> Result<(), Error> {
        self.secret(Payload::Paths).and(self.secret(Payload::Contents)).map(drop)
    }

    /// A path's keyed hash, in hexadecimal. It is empty without the path key.
    pub fn hash_path(&self, path: &str) -> String {
        self.secret(Payload::Paths).map(|key| key.hash(path.as_bytes())).unwrap_or_default()
    }

    /// Some content's keyed hash, in hexadecimal. It is empty without the content key.
    pub fn hash_content(&self, content: &[u8]) -> String {
        self.secret(Payload::Contents).map(|key| key.hash(content)).unwrap_or_default()
    }

    /// [`hash_content`](Self::hash_content) of a stream. It fails without the content key.
    pub fn hash_content_from(&self, source: impl io::Read) -> io::Result<String> {
        let key = self.secret(Payload::Contents).map_err(io::Error::other)?;
        let mut context = hmac::Context::with_key(&key.hashing);
        for_each_chunk(source, |chunk| context.update(chunk))?;
        Ok(hex::encode(context.sign()))
    }

    /// Seals a value that is kept outside the log under the content key, so that it is erased with that key.
    /// It opens only under the same `name`.
    pub fn seal_aside(&self, name: &str, plain: &[u8]) -> Result<Vec<u8>, Error> {
        seal(&self.secret(Payload::Contents)?.aside, &format!("aside {name}"), plain, Nonces::new()?.next())
    }

    /// Opens what [`seal_aside`](Self::seal_aside) gave.
    pub fn unseal_aside(&self, name: &str, sealed: Vec<u8>) -> Result<Vec<u8>, Error> {
        let key = &self.secret(Payload::Contents)?.aside;
        unseal(key, &format!("aside {name}"), sealed).ok_or(Error::Unseal(Payload::Contents.name()))
    }

    pub(crate) fn seal(
        &self,
        kind: Payload,
        time: Timestamp,
        plain: &[u8],
        nonces: &Nonces,
    ) -> Result<Vec<u8>, Error> {
        self.with_cipher(kind, time, |cipher| seal(cipher, kind.name(), plain, nonces.next()))?
    }

    pub(crate) fn unseal(&self, kind: Payload, time: Timestamp, sealed: Vec<u8>) -> Result<Vec<u8>, Error> {
        self.with_cipher(kind, time, |cipher| unseal(cipher, kind.name(), sealed))?
            .ok_or(Error::Unseal(kind.name()))
    }

    /// Gives `work` the cipher for a record of this time.
    fn with_cipher<T>(
        &self,
        kind: Payload,
        time: Timestamp,
        work: impl FnOnce(&LessSafeKey) -> T,
    ) -> Result<T, Error> {
        let (key, day) = (self.key(kind)?, Offset::UTC.to_datetime(time).date());
        let latest = if let PayloadKey::Whole(secret) = key { Some(&secret.latest) } else { None };
        if let Some(latest) = latest
            && let Some((_, cipher)) = latest.read().as_ref().filter(|(of, _)| *of == day)
        {
            return Ok(work(cipher));
        }
        let cipher = cipher(&key.of_day(day).ok_or(Error::MissingKey(kind.name()))?)?;
        let result = work(&cipher);
        if let Some(mut latest) = latest.and_then(RwLock::try_write) {
            *latest = Some((day, cipher));
        }
        Ok(result)
    }

    fn secret(&self, kind: Payload) -> Result<&Secret, Error> {
        match self.key(kind)? {
            PayloadKey::Whole(secret) => Ok(secret),
            PayloadKey::Days(_) => Err(Error::MissingKey(kind.name())),
        }
    }

    fn key(&self, kind: Payload) -> Result<&PayloadKey, Error> {
        let key = match kind {
            Payload::Paths => &self.paths,
            Payload::Contents => &self.contents,
        };
        key.as_deref().ok_or(Error::MissingKey(kind.name()))
    }
}

fn cipher(key: &[u8]) -> Result<LessSafeKey, Error> {
    UnboundKey::new(&AES_256_GCM_SIV, key)
        .map(LessSafeKey::new)
        .map_err(|_| Error::Internal("load a session key"))
}

/// Returns the nonce, the ciphertext and the tag.
fn seal(key: &LessSafeKey, name: &str, plain: &[u8], nonce: Nonce) -> Result<Vec<u8>, Error> {
    let mut sealed = Vec::with_capacity(NONCE_LEN + plain.len() + MAX_TAG_LEN);
    sealed.extend_from_slice(nonce.as_ref());
    sealed.extend_from_slice(plain);
    let (_, text) = sealed.split_at_mut(NONCE_LEN);
    let tag = key.seal_in_place_separate_tag(nonce, Aad::from(name), text);
    sealed.extend_from_slice(tag.map_err(|_| Error::Internal("seal a payload"))?.as_ref());
    Ok(sealed)
}

fn unseal(key: &LessSafeKey, name: &str, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
    let nonce = Nonce::assume_unique_for_key(*sealed.first_chunk()?);
    let length = key.open_within(nonce, Aad::from(name), &mut sealed, NONCE_LEN..).ok()?.len();
    sealed.truncate(length);
    Some(sealed)
}

impl Default for SessionKeys {
    /// Keys that open nothing.
    fn default() -> Self {
        Self { version: KEY_FILE_VERSION, paths: None, contents: None }
    }
}

impl fmt::Debug for SessionKeys {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("SessionKeys").finish_non_exhaustive()
    }
}

pub(crate) fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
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

/// A writer's secret, or the keys that follow from it for some days.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected 64 hexadecimal digits, or those for each day")]
enum PayloadKey {
    Whole(Box<Secret>),
    Days(BTreeMap<Date, Hex>),
}

#[derive(Serialize, Deserialize)]
struct Hex(#[serde(with = "hex")] [u8; 32]);

impl PayloadKey {
    fn of_day(&self, day: Date) -> Option<[u8; 32]> {
        match self {
            Self::Whole(secret) => {
                derive(&secret.bytes, &format!("paperclip seal {day}")).as_ref().try_into().ok()
            }
            Self::Days(days) => days.get(&day).map(|Hex(key)| *key),
        }
    }
}

struct Secret {
    bytes: [u8; 32],
    aside: LessSafeKey,
    hashing: hmac::Key,
    /// The cipher of the day that was last asked for.
    latest: RwLock<Option<(Date, LessSafeKey)>>,
}

impl Secret {
    fn derive(bytes: [u8; 32]) -> Result<Self, Error> {
        let aside = cipher(derive(&bytes, "paperclip seal").as_ref())?;
        let hashing = hmac::Key::new(HMAC_SHA256, derive(&bytes, "paperclip hash").as_ref());
        Ok(Self { bytes, aside, hashing, latest: RwLock::default() })
    }

    fn hash(&self, bytes: &[u8]) -> String {
        hex::encode(hmac::sign(&self.hashing, bytes))
    }
}

fn derive(secret: &[u8; 32], purpose: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(HMAC_SHA256, secret), purpose.as_bytes())
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        hex::serialize(self.bytes, serializer)
    }
}

impl<'de> Deserialize<'de> for Secret {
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
        let sealed = keys.seal(Payload::Paths, Timestamp::MIN, b"[]", &Nonces::new().unwrap()).unwrap();
        assert_eq!(keys.unseal(Payload::Paths, Timestamp::MIN, sealed.clone()).unwrap(), b"[]");
        assert!(matches!(
            keys.unseal(Payload::Contents, Timestamp::MIN, sealed),
            Err(Error::Unseal("contents"))
        ));
        assert!(keys.unseal(Payload::Paths, Timestamp::MIN, vec![0; NONCE_LEN]).is_err());
    }

    #[test]
    fn the_keys_of_some_days_open_those_days_and_no_more() {
        let keys = SessionKeys::generate().unwrap();
        let granted = keys.for_days("2027-03-02".parse().unwrap(), "2027-03-03".parse().unwrap());
        let granted: SessionKeys = serde_json::from_value(serde_json::to_value(granted).unwrap()).unwrap();
        let opens = |time: &str| {
            let time = format!("2027-03-{time}Z").parse().unwrap();
            let sealed = keys.seal(Payload::Contents, time, b"1", &Nonces::new().unwrap()).unwrap();
            let in_period = "2027-03-02T12:00:00Z".parse().unwrap();
            [time, in_period]
                .iter()
                .any(|time| granted.unseal(Payload::Contents, *time, sealed.clone()).is_ok())
        };
        let times = ["01T23:59:59.999999", "02T00:00:00", "03T23:59:59.999999", "04T00:00:00"];
        assert_eq!(times.map(opens), [false, true, true, false]);
        assert!(granted.check_complete().is_err() && granted.hash_path("a").is_empty());
        assert!(granted.unseal_aside("undo", keys.seal_aside("undo", b"1").unwrap()).is_err());
    }

    #[test]
    fn nonces_differ_within_a_writer_and_between_writers() {
        let (one, other) = (Nonces::new().unwrap(), Nonces::new().unwrap());
        let nonces = [one.next(), one.next(), other.next(), other.next()].map(|nonce| *nonce.as_ref());
        assert_eq!(std::collections::BTreeSet::from(nonces).len(), 4);
    }
}
