//! The log's Ed25519 keys, in the terms of C2SP signed-note.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};

use crate::tree::Hash;
use crate::{Error, note};

/// The byte by which signed-note names Ed25519.
const ALGORITHM: u8 = 1;

type SignElsewhere = dyn Fn(&[u8]) -> Result<Vec<u8>, String> + Send + Sync;

/// What signs a log's checkpoints.
#[derive(Clone)]
pub struct Signer {
    private: Private,
    pub(crate) key: VerifierKey,
}

#[derive(Clone)]
enum Private {
    Here(Arc<Ed25519KeyPair>),
    Elsewhere(Arc<SignElsewhere>),
}

impl Signer {
    /// Makes the signer for a secret seed.
    pub fn from_seed(seed: &[u8; 32]) -> Result<Self, Error> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).map_err(|_| Error::Internal("load its key"))?;
        let key = VerifierKey::of_new_log(pair.public_key().as_ref());
        Ok(Self { private: Private::Here(pair.into()), key })
    }

    /// A signer whose key is elsewhere, as in a KMS. `sign` gives a message's 64-byte Ed25519 signature.
    pub fn external(
        public: [u8; 32],
        sign: impl Fn(&[u8]) -> Result<Vec<u8>, String> + Send + Sync + 'static,
    ) -> Self {
        Self { private: Private::Elsewhere(Arc::new(sign)), key: VerifierKey::of_new_log(&public) }
    }

    /// The public key of a log that this signer begins. A log keeps that name under its later keys.
    pub fn verifier_key(&self) -> VerifierKey {
        self.key.clone()
    }

    /// Whether it can sign for `key`, whatever log that names.
    pub fn holds(&self, key: &VerifierKey) -> bool {
        self.key.0.public == key.0.public
    }

    pub(crate) fn named(self, name: &str) -> Self {
        Self { key: VerifierKey(NamedKey::new(name.to_owned(), ALGORITHM, &self.key.0.public)), ..self }
    }

    pub(crate) fn sign(&self, text: &str) -> Result<Vec<u8>, Error> {
        match &self.private {
            Private::Here(pair) => {
                Ok(pair.try_sign(text.as_bytes()).map_err(|_| Error::Internal("sign"))?.as_ref().to_vec())
            }
            Private::Elsewhere(sign) => Some(sign(text.as_bytes()).map_err(Error::Signing)?)
                .filter(|signature| self.key.signed(text, signature))
                .ok_or_else(|| Error::Signing("the signature does not match the public key".into())),
        }
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Signer({})", self.key)
    }
}

/// A log's public key. As text it is a signed-note verifier key, `NAME+ID+KEY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifierKey(NamedKey);

impl VerifierKey {
    /// The key's name, which is also the origin line of its checkpoints.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn id(&self) -> [u8; 4] {
        self.0.id
    }

    pub(crate) fn signed(&self, text: &str, signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0.public).verify(text.as_bytes(), signature).is_ok()
    }

    /// In its one spelling, as a log stores it.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        NamedKey::parse(text).filter(|key| key.algorithm == ALGORITHM && key.public.len() == 32).map(Self)
    }

    fn of_new_log(public: &[u8]) -> Self {
        Self(NamedKey::new(format!("paperclip/{:.16}", Hash::of(public).to_hex()), ALGORITHM, public))
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl FromStr for VerifierKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(note::tidy(text).trim_end()).ok_or(Error::InvalidKey)
    }
}

impl Serialize for VerifierKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A signed-note verifier key of any algorithm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NamedKey {
    pub name: String,
    pub id: [u8; 4],
    pub algorithm: u8,
    pub public: Vec<u8>,
}

impl NamedKey {
    pub fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.split_once('+')?;
        let (id, encoded) = rest.split_once('+')?;
        let decoded = BASE64_STANDARD.decode(encoded).ok()?;
        let (algorithm, public) = decoded.split_first()?;
        let key = Self::new(name.to_owned(), *algorithm, public);
        let name_is_plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
        (name_is_plain && hex::encode(key.id) == id).then_some(key)
    }

    fn new(name: String, algorithm: u8, public: &[u8]) -> Self {
        let Hash([a, b, c, d, ..]) = Hash::of(&[name.as_bytes(), &[b'\n', algorithm], public].concat());
        Self { name, id: [a, b, c, d], algorithm, public: public.to_vec() }
    }
}

impl fmt::Display for NamedKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encoded = BASE64_STANDARD.encode([&[self.algorithm], self.public.as_slice()].concat());
        write!(out, "{}+{}+{encoded}", self.name, hex::encode(self.id))
    }
}
