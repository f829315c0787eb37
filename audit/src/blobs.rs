//! Parts of records that are too large for a line, in files named by their hash.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::record::WHOLE_RECORD;
use crate::tree::Hash;
use crate::{Error, FaultKind, folder};

pub(crate) const FOLDER: &str = "blobs";

const LARGEST_UNCHECKED: u64 = 16 << 20;

/// A record's blobs come first in its line, so that a verifier need parse no other line.
const LINE_START: &[u8] = br#"{"blobs":"#;

/// A record's blobs, by the part of it that each one holds.
pub(crate) type Blobs = BTreeMap<String, Hash>;

/// Returns once the blob is durable.
pub(crate) fn store(log: &Path, bytes: &[u8]) -> Result<Hash, Error> {
    let hash = Hash::of(bytes);
    folder::store(&log.join(FOLDER), &hash.to_hex(), bytes)?;
    Ok(hash)
}

pub(crate) fn has_any(line: &[u8]) -> bool {
    line.starts_with(LINE_START)
}

pub(crate) fn named_in(line: &[u8]) -> Result<Blobs, FaultKind> {
    let Some(rest) = line.strip_prefix(LINE_START) else { return Ok(Blobs::new()) };
    Blobs::deserialize(&mut serde_json::Deserializer::from_slice(rest)).map_err(|_| FaultKind::Malformed)
}

/// The JSON of a record that is too long for its line.
pub(crate) fn whole_record(log: &Path, blobs: &Blobs) -> Result<Option<Vec<u8>>, FaultKind> {
    blobs.get(WHOLE_RECORD).map(|hash| load(log, *hash)).transpose()
}

/// Checks a blob against its name, in constant memory.
pub(crate) fn check(log: &Path, hash: Hash) -> Result<(), FaultKind> {
    match open(log, hash).and_then(Hash::of_stream) {
        Ok(found) if found == hash => Ok(()),
        _ => Err(FaultKind::BadBlob(hash.to_hex())),
    }
}

pub(crate) fn load(log: &Path, hash: Hash) -> Result<Vec<u8>, FaultKind> {
    // Or anyone could have a reader fill its memory with a file of that name.
    if path(log, hash).metadata().is_ok_and(|file| file.len() > LARGEST_UNCHECKED) {
        check(log, hash)?;
    }
    let mut bytes = Vec::new();
    match open(log, hash).and_then(|mut file| file.read_to_end(&mut bytes)) {
        Ok(_) if Hash::of(&bytes) == hash => Ok(bytes),
        _ => Err(FaultKind::BadBlob(hash.to_hex())),
    }
}

pub(crate) fn path(log: &Path, hash: Hash) -> PathBuf {
    log.join(FOLDER).join(hash.to_hex())
}

fn open(log: &Path, hash: Hash) -> std::io::Result<std::fs::File> {
    folder::open_regular(&path(log, hash))
}
