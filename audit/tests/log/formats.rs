//! The texts and files that users keep.

use std::fs;
use std::path::Path;
use std::process::Command;

use paperclip_audit::{
    Checkpoint, Error, FaultKind, Log, SessionKeys, VerifierKey, latest_checkpoint, verify,
};

use crate::proofs::{consistency, inclusion};
use crate::sample::*;

const SESSION_KEYS: &str = include_str!("../version-1/session-keys.json");

/// `version-1` was written once and is never regenerated: every release must read it.
#[test]
fn a_version_1_log_verifies_unseals_and_continues() {
    let (sample, keys) = (Sample::empty(), serde_json::from_str::<SessionKeys>(SESSION_KEYS).unwrap());
    let vectors = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-1");
    assert!(
        Command::new("cp")
            .arg("-R")
            .arg(vectors.join("audit"))
            .arg(sample.folder())
            .status()
            .unwrap()
            .success()
    );
    let text = |name| fs::read_to_string(vectors.join(name)).unwrap();
    let (key, first) = (text("first.key").parse().unwrap(), text("first.checkpoint").parse().unwrap());
    assert_eq!(consistency(&text("consistency.proof")).unwrap().verify(&key, &first), Ok(()));
    assert_eq!(inclusion(&text("record.tlog-proof")).unwrap().verify(&key).unwrap().kind(), "outcome");
    let verified = verify(&sample.folder(), &key, &[first]).unwrap();
    assert_eq!(
        (verified.records, verified.blobs, verified.keys.len(), verified.story.answers),
        (13, 1, 2, 1)
    );

    let records = sample.records();
    assert!(records.iter().all(|record| record.event().is_some() && record.contents(&keys).is_ok()));
    assert_eq!(records[0].policy(&keys).unwrap().unwrap()[0].name, "policy.yaml");
    assert_eq!(records[2].paths(&keys).unwrap().unwrap(), br#"["a.txt"]"#);
    assert_eq!(records[3].fields["output"], keys.hash_content(b"hello"));
    record(&Log::open(&sample.folder(), signer_of(8)).unwrap(), "later").unwrap();
    assert_eq!(sample.verify().unwrap().records, 14);
}

#[test]
fn unknown_types_and_fields_are_kept_and_an_unknown_version_is_refused() {
    let sample = Sample::with(ONE_SEGMENT, &["a"]);
    let original = fs::read_to_string(sample.last_segment()).unwrap();
    overwrite(&sample.last_segment(), original.replace("\"refusal\"", "\"approval\",\"by\":[1]").as_bytes());
    let stored = sample.records().remove(0);
    assert_eq!(
        (stored.kind(), stored.event(), &stored.fields["by"]),
        ("approval", None, &serde_json::json!([1]))
    );

    overwrite(&sample.last_segment(), original.replace("\"version\":1", "\"version\":2").as_bytes());
    assert_eq!(sample.verify().unwrap_err().kind, FaultKind::UnknownVersion(2));
    assert!(matches!(sample.open(), Err(Error::Fault(fault)) if fault.kind == FaultKind::UnknownVersion(2)));
}

#[test]
fn keys_and_checkpoints_survive_editors_and_shells() {
    let key = signer().verifier_key();
    assert_eq!(format!("\u{feff} {key}\r\n").parse::<VerifierKey>().unwrap(), key);
    for text in ["", "a+b+c", &key.to_string().replace("paperclip", "other")] {
        assert!(matches!(text.parse::<VerifierKey>(), Err(Error::InvalidKey)));
    }

    let checkpoint = latest_checkpoint(&Sample::with(ONE_SEGMENT, &["a"]).folder()).unwrap();
    let note = checkpoint.to_string();
    for text in [note.trim_end(), &format!("\u{feff}{}", note.replace('\n', "\r\n"))] {
        assert_eq!(text.parse::<Checkpoint>().unwrap(), checkpoint);
    }
    assert!(format!("{note}— witness AAAAAAAA\n").parse::<Checkpoint>().unwrap().is_signed_by(&key));
    assert!(!note.replace("\n3\n", "\n4\n").parse::<Checkpoint>().unwrap().is_signed_by(&key));
    for text in ["", note.split_once('—').unwrap().0, &format!("\u{1b}{note}")] {
        assert!(matches!(text.parse::<Checkpoint>(), Err(Error::InvalidCheckpoint)));
    }
    assert_eq!(serde_json::to_value(&checkpoint).unwrap(), note);
}

#[test]
fn session_keys_are_versioned_separable_and_key_their_hashes() {
    let keys: SessionKeys = serde_json::from_str(SESSION_KEYS).unwrap();
    assert_eq!(serde_json::to_string(&keys).unwrap(), SESSION_KEYS.trim());
    assert!(serde_json::from_str::<SessionKeys>(&SESSION_KEYS.replace(":1,", ":2,")).is_err());

    let reader = serde_json::to_string(&keys.without_contents()).unwrap();
    let reader: SessionKeys = serde_json::from_str(&reader).unwrap();
    assert_eq!(reader.hash_path("a"), keys.hash_path("a"));
    assert!(reader.hash_content_from(&b"a"[..]).is_err());

    let content = vec![b'a'; 100_000];
    assert_eq!(keys.hash_content_from(content.as_slice()).unwrap(), keys.hash_content(&content));
    assert_ne!(keys.hash_content(b"a"), keys.hash_path("a"));
    assert_ne!(keys.hash_path("a"), SessionKeys::generate().unwrap().hash_path("a"));
}

#[test]
fn a_copy_in_text_mode_is_named_as_that() {
    let sample = Sample::with(ONE_SEGMENT, &["a"]);
    let original = fs::read_to_string(sample.last_segment()).unwrap();
    for copy in [original.replace('\n', "\r\n"), format!("\u{feff}{original}")] {
        overwrite(&sample.last_segment(), copy.as_bytes());
        assert_eq!(sample.verify().unwrap_err().kind, FaultKind::CopiedAsText);
    }
}
