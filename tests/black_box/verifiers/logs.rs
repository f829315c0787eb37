//! Logs that the binary and the library wrote, and copies of them to tamper with.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use jiff::Timestamp;
use paperclip_audit::{Checkpoint, SessionKeys, VerifierKey, stated_key};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::Project;
use crate::network::server::Server;
use crate::sample::{self, Sample};

const POLICY: &str = r#"
version: 1
rules:
  - { id: all, effect: allow, tools: ["*"], read: ["**"], write: ["**"] }
  - { id: ask, effect: ask, tools: write_file, write: ["asked/**"] }
  - { id: doubt, effect: ask, tools: write_file, content: { matches: doubt } }
  - { id: preview, effect: dry-run, tools: write_file, write: ["previewed/**"] }
  - { id: send, effect: ask, tools: script, http: { method: POST } }
  - { id: block, effect: block, read: ["blocked/**"] }
"#;

/// A log of the binary's with a call of every kind, its key, and its records.
pub static OF_THE_BINARY: LazyLock<(Files, VerifierKey, Vec<Value>)> = LazyLock::new(|| {
    let server = Server::start();
    let web = format!("  - {{ id: web, effect: allow, tools: '*', http: '{}' }}", server.origin);
    let project = Project::new(&format!("{POLICY}{web}")).with_hostile(&[("script", "")]);
    let succeed = |args: &[&str]| assert_eq!(project.cli(args, "").code, 0, "{args:?}");
    let write = |path, content: &str| project.call("write_file", json!({"path": path, "content": content}));
    project.call("read_text_file", json!({"path": "policy.yaml"}));
    write("large.txt", &"large ".repeat(3000));
    succeed(&["undo", project.records("intent")[0]["call"].as_str().unwrap()]);
    for path in ["previewed/a", "blocked/a"] {
        write(path, "a");
    }
    for (answer, path, content) in [("approve", "asked/a", "a"), ("deny", "a", "doubt")] {
        let id = write(path, content)["approval"].take();
        project.cli(&["approvals", answer, id.as_str().unwrap()], "");
        project.call("wait_for_outcome", json!({"approval": id}));
    }
    succeed(&["trust"]);
    let request = |method| json!({"op": "http", "method": method, "path": server.url("/a")});
    let steps = json!([request("GET"), request("POST"), {"op": "write", "path": "sent"}]);
    let id = project.call("script", json!({ "steps": steps }))["approval"].take();
    succeed(&["approvals", "approve", id.as_str().unwrap()]);
    assert_eq!((project.records("approval").len(), project.records("request").len()), (3, 2));

    let folder = project.state.join("audit");
    let files = Files::read(&folder);
    let lines = files.segments.values().flatten().map(|line| serde_json::from_slice::<Value>(line).unwrap());
    let records = lines.filter(|line| line.get("time").is_some()).collect();
    (files, stated_key(&folder).unwrap(), records)
});

/// The binary's records again, in four segments. The first is pruned, and the third ends with a hand-over.
pub struct Eventful {
    pub log: Sample,
    pub files: Files,
    pub keys: [VerifierKey; 2],
    pub checkpoints: Vec<Checkpoint>,
}

impl Eventful {
    /// Any two have the same shape. The seed is that of the first key.
    pub fn write(seed: u8) -> Self {
        let (sample, secrets) = (Sample::empty(), SessionKeys::generate().unwrap());
        let log = paperclip_audit::Log::open(&sample.folder(), sample::signer_of(seed)).unwrap();
        let (mut checkpoints, mut first_closed) = (Vec::new(), None);
        for (number, record) in OF_THE_BINARY.2.iter().enumerate() {
            let mut record = record.clone();
            if record.get("blobs").is_some() || number % 16 == 15 {
                record["contents"] = "large ".repeat(3000).into();
            }
            let ticket = sample::append(&log, &record, &secrets);
            if number % 7 % 4 == 0 {
                checkpoints.push(log.commit(ticket).unwrap().checkpoint);
            }
            if [7, 21].contains(&number) {
                assert!(log.close_segment(Timestamp::MAX).unwrap());
                first_closed.get_or_insert_with(Timestamp::now);
            } else if number == 35 {
                log.hand_over(sample::signer_of(seed + 1), None).unwrap();
            }
        }
        assert_eq!(log.prune(first_closed.unwrap(), None, &|_, _| ()).unwrap().segments, 1);
        checkpoints.extend(log.checkpoint().unwrap());
        drop(log);
        let keys = [sample::signer_of(seed).verifier_key(), stated_key(&sample.folder()).unwrap()];
        Self { files: Files::read(&sample.folder()), log: sample, keys, checkpoints }
    }
}

/// What an auditor is given, by file name. Lines have their newlines.
#[derive(Clone, Default, PartialEq)]
pub struct Files {
    pub segments: BTreeMap<String, Vec<Vec<u8>>>,
    pub blobs: BTreeMap<String, Vec<u8>>,
}

impl Files {
    pub fn read(folder: &Path) -> Self {
        let files = |folder: &Path| {
            let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
            entries.filter_map(|it| Some((it.file_name().into_string().ok()?, fs::read(it.path()).ok()?)))
        };
        let lines = |bytes: Vec<u8>| bytes.split_inclusive(|byte| *byte == b'\n').map(Vec::from).collect();
        let segments = files(folder).filter(|(name, _)| name.starts_with('0'));
        Self {
            segments: segments.map(|(name, bytes)| (name, lines(bytes))).collect(),
            blobs: files(&folder.join("blobs")).collect(),
        }
    }

    pub fn write(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("blobs")).unwrap();
        for (name, lines) in &self.segments {
            fs::write(folder.path().join(name), lines.concat()).unwrap();
        }
        for (name, bytes) in &self.blobs {
            fs::write(folder.path().join("blobs").join(name), bytes).unwrap();
        }
        folder
    }

    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut copy = self.clone();
        change(&mut copy);
        copy
    }

    pub fn with_lines(&self, segment: &str, change: impl FnOnce(&mut Vec<Vec<u8>>)) -> Self {
        self.with(|files| change(files.segments.get_mut(segment).unwrap()))
    }

    /// Each line's index, segment, place in that, and bytes.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &str, usize, &[u8])> {
        let placed = self.segments.iter().flat_map(|(name, lines)| {
            lines.iter().enumerate().map(move |(place, line)| (name.as_str(), place, line.as_slice()))
        });
        (0..).zip(placed).map(|(index, (name, place, line))| (index, name, place, line))
    }
}

pub fn is_checkpoint(line: &[u8]) -> bool {
    line.starts_with(br#"{"type":"checkpoint""#)
}
