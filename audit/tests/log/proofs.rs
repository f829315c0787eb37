//! Proofs of a record and between checkpoints, which are checked without the log.

use std::fs;

use paperclip_audit::{
    Checkpoint, Consistency, Error, FaultKind, Inclusion, Proof, prove, prove_consistency,
};

use crate::sample::*;

pub fn inclusion(text: &str) -> Option<Inclusion> {
    if let Ok(Proof::Inclusion(proof)) = text.parse() { Some(proof) } else { None }
}

pub fn consistency(text: &str) -> Option<Consistency> {
    if let Ok(Proof::Consistency(proof)) = text.parse() { Some(proof) } else { None }
}

/// A log of several segments, and the checkpoint of each commit.
fn grown(commits: usize) -> (Sample, Vec<Checkpoint>) {
    let sample = Sample::empty();
    let log = open(&sample.folder(), 2000);
    let commit = |number: usize| {
        (0..number % 3).for_each(|_| drop(log.append(&refusal("more"), None).unwrap()));
        record(&log, &number.to_string()).unwrap().checkpoint
    };
    let checkpoints = (0..commits).map(commit).collect();
    (sample, checkpoints)
}

#[test]
fn every_record_proves_to_every_later_checkpoint_and_each_of_those_to_the_next() {
    let ((sample, checkpoints), key) = (grown(14), signer().verifier_key());
    for (number, new) in checkpoints.iter().enumerate() {
        for record in sample.records() {
            match prove(&sample.folder(), record.index, Some(new)) {
                Ok(proof) => assert_eq!(
                    inclusion(&proof.to_string()).unwrap().verify(&key).unwrap().line(),
                    record.line()
                ),
                Err(error) => assert!(matches!(error, Error::NotCovered(..)) && record.index >= new.size()),
            }
        }
        for old in &checkpoints[..=number] {
            let proof = prove_consistency(&sample.folder(), old.size(), new).unwrap();
            assert_eq!(consistency(&proof.to_string()).unwrap().verify(&key, old), Ok(()));
        }
        let first_request = prove_consistency(&sample.folder(), 0, new).unwrap().witness_request();
        assert_eq!(first_request, format!("old 0\n\n{new}"));
    }
    assert!(sample.segments().len() > 3);
    assert!(matches!(prove(&sample.folder(), 1, None), Err(Error::NoRecord(1))));
}

#[test]
fn a_proof_with_any_character_changed_or_any_line_removed_fails() {
    let ((sample, checkpoints), key) = (grown(6), signer().verifier_key());
    let (old, new) = (&checkpoints[1], &checkpoints[5]);
    let passes = |text: &str| {
        inclusion(text).is_some_and(|proof| proof.verify(&key).is_ok())
            || consistency(text).is_some_and(|proof| proof.verify(&key, old).is_ok())
    };
    let of_record = prove(&sample.folder(), 2, None).unwrap().to_string();
    for text in [of_record, prove_consistency(&sample.folder(), old.size(), new).unwrap().to_string()] {
        assert!(passes(&text) && passes(&format!("\u{feff}{}", text.trim_end().replace('\n', " \r\n"))));
        for (at, character) in text.char_indices() {
            let other = if character == '1' { "2" } else { "1" };
            assert!(!passes(&[&text[..at], other, &text[at + character.len_utf8()..]].concat()), "{at}");
        }
        for line in text.split_inclusive('\n') {
            assert!(!passes(&text.replacen(line, "", 1)), "{line}");
        }
    }
}

#[test]
fn another_key_or_another_history_fails() {
    let ((sample, checkpoints), (_, others)) = (grown(4), grown(4));
    let (key, stranger) = (signer().verifier_key(), signer_of(8).verifier_key());
    let proof = prove_consistency(&sample.folder(), checkpoints[1].size(), &checkpoints[3]).unwrap();
    assert_eq!(proof.verify(&key, &others[1]).unwrap_err().kind, FaultKind::BadProof);
    assert_eq!(proof.verify(&key, &checkpoints[0]).unwrap_err().kind, FaultKind::BadProof);
    assert_eq!(proof.verify(&stranger, &checkpoints[1]).unwrap_err().kind, FaultKind::ForeignCheckpoint);
    assert!(prove(&sample.folder(), 2, None).unwrap().verify(&stranger).is_err());

    let rewritten = FaultKind::Rewritten(others[3].size());
    assert!(
        matches!(prove(&sample.folder(), 2, Some(&others[3])), Err(Error::Fault(fault)) if fault.kind == rewritten)
    );
}

#[test]
fn marks_spare_the_lines_far_from_a_proof_and_false_ones_change_nothing() {
    let sample = Sample::empty();
    let (log, filler) = (sample.open().unwrap(), "x".repeat(20_000));
    let indexes: Vec<_> = (0..200).map(|_| record(&log, &filler).unwrap().index).collect();
    let proof = || prove(&sample.folder(), indexes[199], None).map(|proof| proof.to_string()).ok();
    let (true_proof, marks) = (proof(), sample.files("index").remove(0));
    let (true_marks, true_lines) =
        (fs::read_to_string(&marks).unwrap(), fs::read(sample.last_segment()).unwrap());

    for false_marks in [true_marks.replace('\n', ""), true_marks.replace('a', "b")] {
        overwrite(&marks, false_marks.as_bytes());
        assert_eq!(proof(), true_proof);
    }

    let mut damaged = true_lines;
    damaged[30_000] = b'y';
    overwrite(&sample.last_segment(), &damaged);
    assert_eq!(proof(), None);
    overwrite(&marks, true_marks.as_bytes());
    assert!(proof().is_some() && proof() == true_proof);
}
