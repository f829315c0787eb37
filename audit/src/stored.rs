//! One record as it was read, and the opening of its sealed parts.

use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::blobs::{self, Blobs};
use crate::sealing::Payload;
use crate::skim::puts_policy_in_force;
use crate::tree::Hash;
use crate::{Breach, Error, Event, Fault, FaultKind, SessionKeys, segment};

/// A record as read from a log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stored {
    /// Its index in the log. Headers and checkpoints have indexes too, so records' are not consecutive.
    pub index: u64,
    /// The RFC 6962 leaf hash of its line.
    pub leaf_hash: [u8; 32],
    /// When it was appended, by the writer's clock.
    pub time: Timestamp,
    /// Every clear field, known to this release or not, in stored order.
    pub fields: Map<String, Value>,
    line: Box<[u8]>,
    sealed_paths: Option<Value>,
    sealed_contents: Option<Value>,
    blobs: Blobs,
    /// The log's folder and the record's segment. A record from a proof has neither, and so no blobs.
    place: Option<(Arc<Path>, u64)>,
}

/// One file of a policy, as it was in force.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyFile {
    /// What it was called. The digest does not cover this.
    pub name: String,
    /// Its rules.
    pub text: String,
}

/// The digest by which records name the policy whose files have these texts.
pub fn policy_digest<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    sha256_of_all(texts.into_iter().map(str::as_bytes))
}

/// One digest for several texts, in hexadecimal, which differs if a byte moves from one to the next.
pub fn sha256_of_all<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    hex::encode(context.finish())
}

impl Stored {
    /// The record's `type`, such as `verdict`.
    pub fn kind(&self) -> &str {
        self.text("type").unwrap_or_default()
    }

    /// Who was calling.
    pub fn caller(&self) -> Option<&str> {
        self.text("caller")
    }

    /// The session, whose keys unseal the payloads.
    pub fn session(&self) -> Option<&str> {
        self.text("session")
    }

    /// The id that ties one call's records together.
    pub fn call(&self) -> Option<&str> {
        self.text("call")
    }

    /// What happened, if this release knows the type.
    pub fn event(&self) -> Option<Event<'static>> {
        Event::deserialize(&self.fields).ok()
    }

    /// The stored bytes, without the newline, which are what the leaf hash is of.
    pub fn line(&self) -> &[u8] {
        &self.line
    }

    /// Unseals the JSON text that was given as the entry's paths, if any.
    pub fn paths(&self, keys: &SessionKeys) -> Result<Option<Vec<u8>>, Error> {
        self.unseal(Payload::Paths, self.sealed_paths.as_ref(), keys)
    }

    /// Unseals the JSON text that was given as the entry's contents, if any.
    pub fn contents(&self, keys: &SessionKeys) -> Result<Option<Vec<u8>>, Error> {
        self.unseal(Payload::Contents, self.sealed_contents.as_ref(), keys)
    }

    /// The policy that this record put in force, if any. It fails unless that has the digest which the record states.
    pub fn policy(&self, keys: &SessionKeys) -> Result<Option<Vec<PolicyFile>>, Error> {
        #[derive(Deserialize)]
        struct Sealed {
            policy: Vec<PolicyFile>,
        }
        let is_loaded = self.fields.get("loaded") == Some(&Value::Bool(true));
        let Some(digest) = self.text("policy").filter(|_| puts_policy_in_force(self.kind(), is_loaded))
        else {
            return Ok(None);
        };
        let files = self.paths(keys)?.and_then(|json| serde_json::from_slice::<Sealed>(&json).ok());
        let is_stated =
            |files: &Vec<PolicyFile>| policy_digest(files.iter().map(|file| &*file.text)) == digest;
        let files = files.map(|sealed| sealed.policy).filter(is_stated);
        Ok(Some(files.ok_or_else(|| self.fault(FaultKind::Story(Breach::OtherPolicy)))?))
    }

    pub(crate) fn parse(place: Option<(Arc<Path>, u64)>, index: u64, line: &[u8]) -> Result<Self, FaultKind> {
        let blobs = blobs::named_in(line)?;
        let whole = place.as_ref().map_or(Ok(None), |(log, _)| blobs::whole_record(log, &blobs))?;
        let mut fields: Map<String, Value> =
            serde_json::from_slice(whole.as_deref().unwrap_or(line)).map_err(|_| FaultKind::Malformed)?;
        let time =
            fields.get("time").and_then(|time| time.as_str()?.parse().ok()).ok_or(FaultKind::Malformed)?;
        let [sealed_paths, sealed_contents, _] =
            ["paths", "contents", "blobs"].map(|name| fields.shift_remove(name));
        let (leaf_hash, line) = (Hash::leaf(line).0, line.into());
        Ok(Self { index, leaf_hash, time, fields, line, sealed_paths, sealed_contents, blobs, place })
    }

    fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    fn unseal(
        &self,
        kind: Payload,
        inline: Option<&Value>,
        keys: &SessionKeys,
    ) -> Result<Option<Vec<u8>>, Error> {
        let sealed = match (inline, self.blobs.get(kind.name()), &self.place) {
            (Some(value), ..) => {
                value.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok()).ok_or(FaultKind::Malformed)
            }
            (None, Some(hash), Some((log, _))) => blobs::load(log, *hash),
            (None, Some(_), None) => return Err(Error::Unseal(kind.name())),
            (None, None, _) => return Ok(None),
        };
        keys.unseal(kind, self.time, sealed.map_err(|kind| self.fault(kind))?).map(Some)
    }

    fn fault(&self, kind: FaultKind) -> Fault {
        match &self.place {
            Some((_, segment)) => segment::fault_at(*segment, self.index, kind),
            None => kind.into(),
        }
    }
}
