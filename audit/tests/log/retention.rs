//! Pruning old segments.

use std::fs;

use jiff::Timestamp;
use paperclip_audit::{
    Error, FaultKind, Log, Pruned, SessionKeys, prove, prove_consistency, prunable, verify,
    verify_with_progress,
};
use serde_json::json;

use crate::sample::*;
use crate::story::{step, tell};

fn prune(log: &Log, older_than: Timestamp) -> Result<Pruned, Error> {
    log.prune(older_than, Some("operator"), &|_, _| ())
}

/// Closes the segment, and gives a time that is later than all of its records and no later than any to come.
fn cut(log: &Log) -> Timestamp {
    assert!(log.close_segment(Timestamp::MAX).unwrap());
    let time = Timestamp::from_microsecond(Timestamp::now().as_microsecond() + 1).unwrap();
    while Timestamp::now() < time {}
    time
}

#[test]
fn old_records_go_and_old_checkpoints_keys_and_policies_stay() {
    let (sample, key, keys) = (Sample::empty(), signer().verifier_key(), SessionKeys::generate().unwrap());
    let (log, idle) = (sample.open().unwrap(), open_to_follow(&sample));
    tell(&log, "start; start; token");
    let large = json!({"type": "refusal", "code": "secret", "contents": "x".repeat(20_000)});
    let old = log.commit(append(&log, &large, &keys)).unwrap();
    log.hand_over(signer_of(8), None).unwrap();
    tell(&log, "verdict a effect=ask; held a");
    let time = cut(&log);
    let kept = tell(&log, "approval a; verdict a; intent a; outcome a; verdict b; outcome b");
    assert!(!log.close_segment(time).unwrap());

    let foreseen = prunable(&sample.folder(), time, &|_, _| ()).unwrap();
    assert_eq!((prune(&log, time).unwrap(), foreseen.segments, foreseen.records), (foreseen, 2, 7));
    assert_eq!(prune(&log, time).unwrap(), Pruned::default());
    assert!(sample.files("blobs").is_empty() && sample.segments().len() == 1);
    let latest = record(&idle, "later").unwrap().checkpoint;
    assert_eq!(sample.codes()[..2], ["start", "approval"]);

    let verified = verify(&sample.folder(), &key, std::slice::from_ref(&old.checkpoint)).unwrap();
    assert_eq!((verified.story.policies.len(), verified.story.resting_on_pruned), (1, 5));
    assert_eq!(verified.story.unchecked_intents.len(), 1);
    assert!(prove(&sample.folder(), kept, None).unwrap().verify(&key).is_ok());
    assert!(matches!(prove(&sample.folder(), old.index, None), Err(Error::Pruned(_))));
    let proof = prove_consistency(&sample.folder(), old.checkpoint.size(), &latest).unwrap();
    assert_eq!(proof.verify(&key, &old.checkpoint), Ok(()));
}

fn open_to_follow(sample: &Sample) -> Log {
    let other_signers = Box::new(|| Ok(vec![signer_of(8)]));
    Log::open_with(
        &sample.folder(),
        signer(),
        paperclip_audit::Settings { other_signers, ..Default::default() },
    )
    .unwrap()
}

#[test]
fn pruning_does_not_hide_a_rewrite() {
    let (honest, rewritten) = (Sample::empty(), Sample::with(ONE_SEGMENT, &["other"]));
    let published = record(&honest.open().unwrap(), "a").unwrap().checkpoint;
    let log = rewritten.open().unwrap();
    prune(&log, cut(&log)).unwrap();
    let fault = verify(&rewritten.folder(), &signer().verifier_key(), &[published]).unwrap_err();
    assert_eq!(fault.kind, FaultKind::Rewritten(3));
}

#[test]
fn a_pruned_segment_needs_its_record_and_every_byte() {
    let sample = Sample::with(ONE_SEGMENT, &["a", "b"]);
    let log = sample.open().unwrap();
    let time = cut(&log);
    record(&log, "c").unwrap();
    let before_the_record = fs::read(sample.last_segment()).unwrap();
    prune(&log, time).unwrap();

    let path = sample.folder().join("00000000000000000000.pruned");
    let mut bytes = fs::read(&path).unwrap();
    for at in 0..bytes.len() {
        bytes[at] ^= 1;
        overwrite(&path, &bytes);
        assert!(sample.verify().is_err(), "byte {at}");
        bytes[at] ^= 1;
    }
    overwrite(&path, &bytes);
    sample.verify().unwrap();
    overwrite(&sample.last_segment(), &before_the_record);
    assert_eq!(sample.verify().unwrap_err().kind, FaultKind::UnrecordedPruning);
    fs::remove_file(path).unwrap();
    assert_eq!(sample.verify().unwrap_err().kind, FaultKind::MissingSegment);
}

#[test]
fn a_damaged_segment_is_kept_as_evidence() {
    let sample = Sample::with(1, &["first", "b"]);
    let path = sample.segments().remove(0);
    overwrite(&path, fs::read_to_string(&path).unwrap().replace("first", "other").as_bytes());
    let result = prune(&sample.open().unwrap(), Timestamp::MAX);
    assert!(matches!(result, Err(Error::Fault(fault)) if fault.kind == FaultKind::Changed) && path.exists());
}

#[test]
fn a_broken_story_or_blob_is_kept_too_and_no_pruning_is_recorded() {
    let (untold, blobless) = (Sample::empty(), Sample::empty());
    tell(&untold.open().unwrap(), "intent a");
    tell(&blobless.open().unwrap(), &format!("token contents={}", "x".repeat(20_000)));
    fs::remove_file(blobless.files("blobs").remove(0)).unwrap();
    for sample in [untold, blobless] {
        assert!(matches!(prune(&sample.open().unwrap(), Timestamp::MAX), Err(Error::Fault(_))));
        assert_eq!((sample.segments().len(), sample.codes().len()), (2, 1));
    }
}

#[test]
fn an_intent_whose_recovery_comes_after_the_cut_does_not_stop_the_pruning() {
    let sample = Sample::empty();
    let log = sample.open().unwrap();
    tell(&log, "undo a; intent a; undo b; intent b; outcome b");
    let time = cut(&log);
    tell(&log, "recovery a");
    assert_eq!(prune(&log, time).unwrap().segments, 1);
    sample.verify().unwrap();
}

#[test]
fn a_segment_cannot_escape_the_story_by_passing_for_pruned() {
    let sample = Sample::empty();
    let log = sample.open().unwrap();
    tell(&log, "intent a");
    cut(&log);
    tell(&log, "retention before=1000");
    let path = sample.segments().remove(0);
    fs::rename(&path, path.with_extension("pruned")).unwrap();
    assert_eq!(
        sample.verify().map(drop).map_err(|fault| (fault.index, fault.kind)),
        Err((Some(2), FaultKind::Malformed))
    );
}

#[test]
fn nothing_of_a_pruned_record_is_left_in_the_folder() {
    let sample = Sample::with(ONE_SEGMENT, &["private"; 40]);
    sample.add_tail(br#"{"code":"private"#);
    let log = sample.open().unwrap();
    prune(&log, cut(&log)).unwrap();
    for file in [sample.files(""), sample.files("set-aside")].concat().into_iter().filter(|it| it.is_file()) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("private"), "{file:?}");
    }
}

#[test]
fn pruning_waits_for_a_verification() {
    let sample = Sample::with(1, &["a", "b"]);
    let is_free = || fs::File::open(sample.folder().join("pruning")).unwrap().try_lock().is_ok();
    verify_with_progress(&sample.folder(), &signer().verifier_key(), &[], &|_, _| assert!(!is_free()))
        .unwrap();
    assert!(is_free());
}

#[test]
fn an_interrupted_pruning_verifies_and_is_finished_and_an_archived_segment_can_come_back() {
    let (sample, keys) = (Sample::empty(), SessionKeys::generate().unwrap());
    let log = sample.open().unwrap();
    log.commit(append(&log, &step("token a"), &keys)).unwrap();
    let (time, path) = (cut(&log), sample.segments().remove(0));
    let archived = fs::read(&path).unwrap();
    prune(&log, time).unwrap();

    fs::write(&path, &archived).unwrap();
    assert_eq!(sample.verify().unwrap().records, 1);
    let left = [".draft-a", "set-aside/00000000000000000002-a"].map(|name| sample.folder().join(name));
    left.iter().for_each(|file| fs::write(file, "").unwrap());
    prune(&log, time).unwrap();
    assert!(!path.exists() && !left.iter().any(|file| file.exists()));

    // The next closing has every segment indexed that lacks it.
    cut(&log);
    drop(log);
    fs::write(&path, &archived).unwrap();
    fs::remove_file(path.with_extension("pruned")).unwrap();
    assert_eq!(
        (sample.verify().unwrap().pruned_lines, sample.codes()),
        (0, vec!["token".into(), "retention".into()])
    );
}
