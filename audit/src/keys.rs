//! The log's Ed25519 keys, in the terms of C2SP signed-note.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::Error;
use crate::tree::Hash;

/// The byte by which signed-note names Ed25519.
const ALGORITHM: u8 = 1;

/// The private key that signs a log's checkpoints.
pub struct Signer {
    pair: Ed25519KeyPair,
    pub(crate) key: VerifierKey,
}

impl Signer {
    /// Makes the signer for a secret seed. Its name, the log's origin, derives from the public key.
    pub fn from_seed(seed: &[u8; 32]) -> Result<Self, Error> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).map_err(|_| Error::Internal("load its key"))?;
        let public = pair.public_key().as_ref();
        let name = format!("paperclip/{:.16}", Hash::of(public).to_hex());
        let key = VerifierKey::new(name, public);
        Ok(Self { pair, key })
    }

    /// The public key that checks this signer's checkpoints.
    pub fn verifier_key(&self) -> VerifierKey {
        self.key.clone()
    }

    /// The key's id followed by its signature of `text`.
    pub(crate) fn sign(&self, text: &str) -> Result<Vec<u8>, Error> {
        let signature = self.pair.try_sign(text.as_bytes()).map_err(|_| Error::Internal("sign"))?;
        Ok([&self.key.id, signature.as_ref()].concat())
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Signer({})", self.key)
    }
}

/// A log's public key. As text it is a signed-note verifier key, `NAME+ID+KEY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifierKey {
    name: String,
    id: [u8; 4],
    public: Vec<u8>,
}

impl VerifierKey {
    /// The key's name, which is also the origin line of its checkpoints.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn new(name: String, public: &[u8]) -> Self {
        let Hash([a, b, c, d, ..]) = Hash::of(&[name.as_bytes(), &[b'\n', ALGORITHM], public].concat());
        Self { name, id: [a, b, c, d], public: public.to_vec() }
    }

    /// Checks what [`Signer::sign`] returns.
    pub(crate) fn signed(&self, text: &str, signature: &[u8]) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, &self.public);
        signature.strip_prefix(&self.id).is_some_and(|bare| key.verify(text.as_bytes(), bare).is_ok())
    }

    fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.split_once('+')?;
        let (id, encoded) = rest.split_once('+')?;
        let decoded = BASE64_STANDARD.decode(encoded).ok()?;
        let key = Self::new(name.to_owned(), decoded.strip_prefix(&[ALGORITHM])?);
        let name_is_plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
        (name_is_plain && key.public.len() == 32 && hex::encode(key.id) == id).then_some(key)
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encoded = BASE64_STANDARD.encode([&[ALGORITHM], self.public.as_slice()].concat());
        write!(out, "{}+{}+{encoded}", self.name, hex::encode(self.id))
    }
}

impl FromStr for VerifierKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text.trim_start_matches('\u{feff}').trim()).ok_or(Error::InvalidKey)
    }
}
