//! The line that closes a segment, and the hand-over to a new key that it may carry.

use serde::{Deserialize, Serialize};

use crate::note::{self, Note};
use crate::{Error, Signer, VerifierKey, record};

/// Only its checkpoint follows a line that starts so.
pub(crate) const LINE_START: &[u8] = br#"{"type":"segment-end""#;

/// No log's name has a space, so a hand-over cannot pass for a checkpoint.
const TITLE: &str = "paperclip hand-over v1\n";

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "segment-end")]
struct Closing {
    #[serde(skip_serializing_if = "Option::is_none")]
    handover: Option<String>,
}

pub(crate) fn line(signer: &Signer, next: Option<&VerifierKey>) -> Result<Vec<u8>, Error> {
    let handover = next.map(|next| note::sign(format!("{TITLE}{next}\n"), signer)).transpose()?;
    record::to_json(&Closing { handover })
}

/// The key of the segment after the one that `key` closed with this line.
pub(crate) fn next_key(line: &[u8], key: &VerifierKey) -> Option<VerifierKey> {
    let json = str::from_utf8(line).ok().filter(|_| line.starts_with(LINE_START))?;
    let Some(handover) = serde_json::from_str::<Closing>(json).ok()?.handover else {
        return Some(key.clone());
    };
    let note = Note::parse(&handover).filter(|note| note.is_signed_by(key))?;
    let next = VerifierKey::parse(note.text.strip_prefix(TITLE)?.strip_suffix('\n')?)?;
    (next.name() == key.name()).then_some(next)
}
