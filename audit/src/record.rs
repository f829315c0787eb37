//! Turns an entry into a line of bounded length.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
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
    #[serde(skip_serializing_if = "Option::is_none")]
    paths: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    contents: Option<String>,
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
    let mut seal = |kind: Payload, plain: Option<&[u8]>| -> Result<Option<String>, Error> {
        let Some(plain) = plain else { return Ok(None) };
        let sealed = keys.ok_or(Error::MissingKey(kind.name()))?.seal(kind, time, plain, nonces)?;
        if sealed.len() <= MAX_INLINE_PAYLOAD {
            return Ok(Some(BASE64_STANDARD.encode(sealed)));
        }
        blobs.insert(kind.name().to_owned(), blobs::store(log, &sealed)?);
        Ok(None)
    };
    let (paths, contents) = (seal(Payload::Paths, entry.paths)?, seal(Payload::Contents, entry.contents)?);
    let Entry { caller, session, call, ref event, .. } = *entry;
    fit(log, Record { blobs, event, time: &stamp(time), caller, session, call, paths, contents })
}

/// Serialises a record of the log's own.
pub(crate) fn encode_own(log: &Path, event: impl Serialize) -> Result<Vec<u8>, Error> {
    fit(log, Record::bare(event, &stamp(Timestamp::now())))
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut json = Vec::with_capacity(1024);
    serde_json::to_writer(&mut json, value).map_err(|_| Error::Internal("encode a record"))?;
    Ok(json)
}

/// The record's line, or else a short one that names a blob holding it.
fn fit(log: &Path, record: Record<impl Serialize>) -> Result<Vec<u8>, Error> {
    let line = to_json(&record)?;
    if line.len() <= MAX_LINE {
        return Ok(line);
    }
    let Record { mut blobs, event, time, caller, session, call, .. } = record;
    blobs.insert(WHOLE_RECORD.to_owned(), blobs::store(log, &line)?);
    let event = serde_json::to_value(event).map_err(|_| Error::Internal("encode a record"))?;
    let kind = serde_json::json!({ "type": event.get("type") });
    let [caller, session, call] = [caller, session, call].map(|id| id.filter(|id| id.len() <= MAX_INLINE_ID));
    to_json(&Record { blobs, caller, session, call, ..Record::bare(kind, time) })
}

impl<'a, E> Record<'a, E> {
    fn bare(event: E, time: &'a str) -> Self {
        Self {
            blobs: Blobs::new(),
            event,
            time,
            caller: None,
            session: None,
            call: None,
            paths: None,
            contents: None,
        }
    }
}

fn stamp(time: Timestamp) -> String {
    format!("{time:.6}")
}
