//! A log in a temporary folder.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use paperclip_audit::{
    Entry, Error, Event, Fault, Log, Receipt, SessionKeys, Settings, Signer, Stored, Ticket, Verified, read,
    verify,
};
use serde::Deserialize;
use serde_json::Value;

pub struct Sample(tempfile::TempDir);

impl Sample {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// One commit for each code. Segments of one byte hold one commit each.
    pub fn with(segment_bytes: u64, codes: &[&str]) -> Self {
        let sample = Self::empty();
        let log = open(&sample.folder(), segment_bytes);
        codes.iter().for_each(|code| drop(record(&log, code).unwrap()));
        sample
    }

    pub fn folder(&self) -> PathBuf {
        self.0.path().join("audit")
    }

    pub fn open(&self) -> Result<Log, Error> {
        Log::open(&self.folder(), signer())
    }

    pub fn verify(&self) -> Result<Verified, Fault> {
        verify(&self.folder(), &signer().verifier_key(), &[])
    }

    pub fn records(&self) -> Vec<Stored> {
        read(&self.folder()).unwrap().map(Result::unwrap).collect()
    }

    /// Each record's code, or its type if it has none.
    pub fn codes(&self) -> Vec<String> {
        self.records().iter().map(code).collect()
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        let mut files = self.files("");
        files.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        files
    }

    pub fn last_segment(&self) -> PathBuf {
        self.segments().pop().unwrap()
    }

    pub fn files(&self, under: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.folder().join(under)).unwrap();
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    pub fn add_tail(&self, bytes: &[u8]) {
        fs::File::options().append(true).open(self.last_segment()).unwrap().write_all(bytes).unwrap();
    }
}

pub const ONE_SEGMENT: u64 = u64::MAX;

pub fn signer() -> Signer {
    signer_of(7)
}

pub fn open(folder: &Path, segment_bytes: u64) -> Log {
    Log::open_with(folder, signer(), Settings { segment_bytes, ..Settings::default() }).unwrap()
}

pub fn refusal(code: &str) -> Entry<'_> {
    Entry::new(Event::Refusal { code: code.into() })
}

pub fn record(log: &Log, code: &str) -> Result<Receipt, Error> {
    log.commit(log.append(&refusal(code), None)?)
}

pub fn code(record: &Stored) -> String {
    record.fields.get("code").and_then(|code| code.as_str()).unwrap_or(record.kind()).to_owned()
}

/// Overwrites without truncating first, which some file systems answer with a flush.
pub fn overwrite(path: &Path, bytes: &[u8]) {
    let mut file = fs::File::options().write(true).open(path).unwrap();
    file.write_all(bytes).unwrap();
    file.set_len(bytes.len() as u64).unwrap();
}

/// Appends a record that is given as its clear fields, with any sealed parts as JSON beside them.
pub fn append(log: &Log, fields: &Value, keys: &SessionKeys) -> Ticket {
    let [paths, contents] = ["paths", "contents"].map(|part| fields.get(part).map(Value::to_string));
    let entry = Entry {
        caller: fields["caller"].as_str(),
        session: fields["session"].as_str(),
        call: fields["call"].as_str(),
        event: Event::deserialize(fields).unwrap(),
        paths: paths.as_deref().map(str::as_bytes),
        contents: contents.as_deref().map(str::as_bytes),
    };
    log.append(&entry, Some(keys)).unwrap()
}

pub fn signer_of(seed: u8) -> Signer {
    Signer::from_seed(&[seed; 32]).unwrap()
}
