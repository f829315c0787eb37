//! Turns an entry into a line of bounded length.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::Serialize;

use crate::blobs::{self, Blobs};
use crate::lines::MAX_LINE;
use crate::sealing::{Nonces, Payload};
use crate::{Entry, Error, SessionKeys};

/// The blob that holds a whole record whose clear fields are too large for a line.
pub(crate) const WHOLE_RECORD: &str = "record";

/// Two sealed payloads of this size still leave a third of a line for the clear fields.
const MAX_INLINE_PAYLOAD: usize = 16 * 1024;

/// Ids up to this long stay in the line of a record that moves to a blob.
const MAX_INLINE_ID: usize = 1024;

#[derive(Serialize)]
struct Record<'a, E> {
    #[serde(skip_serializing_if = "Blobs::is_empty")]
    blobs: Blobs,
    #[serde(flatten)]
    event: E,
    time: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    caller: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    call: Option<&'a str>,
}

/// Seals and serialises an entry. Any blob that the line names is durable on return.
pub(crate) fn encode(
    log: &Path,
    entry: &Entry,
    keys: Option<&SessionKeys>,
    nonces: &Nonces,
) -> Result<Vec<u8>, Error> {
    keys.map(SessionKeys::check_complete).transpose()?;
    let (mut blobs, time) = (Blobs::new(), Timestamp::now());
    let mut inline = Vec::new();
    for (kind, plain) in [(Payload::Paths, entry.paths), (Payload::Contents, entry.contents)] {
        let Some(plain) = plain else { continue };
        let sealed = keys.ok_or(Error::MissingKey(kind.name()))?.seal(kind, time, plain, nonces)?;
        if sealed.len() <= MAX_INLINE_PAYLOAD {
            inline.push((kind, sealed));
        } else {
            blobs.insert(kind.name().to_owned(), blobs::store(log, &sealed)?);
        }
    }
    let Entry { caller, session, call, ref event, .. } = *entry;
    fit(log, Record { blobs, event, time: &stamp(time), caller, session, call }, &inline)
}

/// Serialises a record of the log's own.
pub(crate) fn encode_own(log: &Path, event: impl Serialize) -> Result<Vec<u8>, Error> {
    fit(log, Record::bare(event, &stamp(Timestamp::now())), &[])
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut json = Vec::with_capacity(1024);
    serde_json::to_writer(&mut json, value).map_err(|_| Error::Internal("encode a record"))?;
    Ok(json)
}

/// The record's line, or else a short one that names a blob holding it.
fn fit(log: &Path, record: Record<impl Serialize>, sealed: &[(Payload, Vec<u8>)]) -> Result<Vec<u8>, Error> {
    // Base64 needs no escapes, so it goes straight into the line.
    let mut line = String::from_utf8(to_json(&record)?).map_err(|_| Error::Internal("encode a record"))?;
    for (kind, bytes) in sealed {
        line.pop();
        line.extend([",\"", kind.name(), "\":\""]);
        BASE64_STANDARD.encode_string(bytes, &mut line);
        line.push_str("\"}");
    }
    let line = line.into_bytes();
    if line.len() <= MAX_LINE {
        return Ok(line);
    }
    let Record { mut blobs, event, time, caller, session, call } = record;
    blobs.insert(WHOLE_RECORD.to_owned(), blobs::store(log, &line)?);
    let event = serde_json::to_value(event).map_err(|_| Error::Internal("encode a record"))?;
    let kind = serde_json::json!({ "type": event.get("type") });
    let [caller, session, call] = [caller, session, call].map(|id| id.filter(|id| id.len() <= MAX_INLINE_ID));
    to_json(&Record { blobs, caller, session, call, ..Record::bare(kind, time) })
}

impl<'a, E> Record<'a, E> {
    fn bare(event: E, time: &'a str) -> Self {
        Self { blobs: Blobs::new(), event, time, caller: None, session: None, call: None }
    }
}

fn stamp(time: Timestamp) -> String {
    let mut text = String::with_capacity(32);
    // Writing to a string cannot fail.
    let _ = DateTimePrinter::new().precision(Some(6)).print_timestamp(&time, &mut text);
    text
}
