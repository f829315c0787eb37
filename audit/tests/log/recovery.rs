//! Opening after a crash, after damage, and with the hint lost or wrong.

use std::fs;

use paperclip_audit::{Entry, Error, FaultKind, SessionKeys};

use crate::sample::*;

#[test]
fn a_commit_torn_at_any_byte_is_set_aside_and_recorded() {
    let sample = Sample::with(ONE_SEGMENT, &["kept"]);
    let committed = fs::read(sample.last_segment()).unwrap().len();
    record(&sample.open().unwrap(), "looks signed\n\n— ").unwrap();
    let whole = fs::read(sample.last_segment()).unwrap();
    for cut in committed + 1..whole.len() {
        overwrite(&sample.last_segment(), &whole[..cut]);
        assert_eq!(sample.verify().unwrap_err().kind, FaultKind::UnsignedTail);
        assert_eq!(sample.codes(), ["kept"]);
        sample.open().unwrap();
        assert_eq!(sample.verify().unwrap().tails_set_aside, 1);
        assert_eq!(sample.codes(), ["kept", "recovery"]);
        let copy = sample.files("set-aside").remove(0);
        assert_eq!(fs::read(&copy).unwrap(), whole[committed..cut]);
        fs::remove_file(copy).unwrap();
    }
}

#[test]
fn an_open_log_never_signs_what_someone_else_appended() {
    let sample = Sample::with(ONE_SEGMENT, &["a"]);
    let log = sample.open().unwrap();
    sample.add_tail(b"{\"type\":\"refusal\",\"code\":\"forged\",\"time\":\"2027-01-01T00:00:00Z\"}\n");
    sample.add_tail(&[0; 200_000]);
    record(&log, "b").unwrap();
    assert_eq!(sample.codes(), ["a", "recovery", "b"]);
    assert_eq!(sample.verify().unwrap().tails_set_aside, 1);
}

#[test]
fn an_interrupted_recovery_is_finished_and_names_both_tails() {
    let sample = Sample::with(ONE_SEGMENT, &["a"]);
    let committed = fs::read(sample.last_segment()).unwrap();
    sample.add_tail(b"torn");
    sample.open().unwrap();
    overwrite(&sample.last_segment(), &[&committed[..], b"t"].concat());
    sample.open().unwrap();
    assert_eq!(sample.records()[1].fields["files"].as_array().unwrap().len(), 2);
    sample.verify().unwrap();
}

#[test]
fn damage_to_any_committed_byte_is_not_mistaken_for_a_torn_write() {
    let sample = Sample::with(ONE_SEGMENT, &["a", "b"]);
    let original = fs::read(sample.last_segment()).unwrap();
    for (at, &byte) in original.iter().enumerate() {
        for other in [byte ^ 1, b'\n', b'"', 0].into_iter().filter(|&other| other != byte) {
            let mut damaged = original.clone();
            damaged[at] = other;
            overwrite(&sample.last_segment(), &damaged);
            assert!(matches!(sample.open(), Err(Error::Fault(_))), "byte {at} as {other}");
            assert_eq!(fs::read(sample.last_segment()).unwrap(), damaged);
        }
    }
}

#[test]
fn an_interrupted_rotation_is_finished_but_a_deleted_segment_is_not_replaced() {
    let sample = Sample::with(1, &["a", "b"]);
    fs::remove_file(sample.last_segment()).unwrap();
    assert!(matches!(sample.open(), Err(Error::Fault(fault)) if fault.kind == FaultKind::MissingSegment));
    fs::write(sample.folder().join("next-segment"), [b'x'; 5000]).unwrap();
    assert_eq!(sample.verify().unwrap_err().kind, FaultKind::UnfinishedRotation);
    record(&sample.open().unwrap(), "c").unwrap();
    assert_eq!(sample.verify().unwrap().segments, 2);
}

#[test]
fn the_hint_spares_old_lines_and_counts_only_if_it_is_right() {
    let long = "x".repeat(20_000);
    let sample = Sample::with(ONE_SEGMENT, &["old", &long, &long, &long, &long, "new"]);
    let (segment, hint_path) = (sample.last_segment(), sample.folder().join("hint"));
    let (original, hint) = (fs::read_to_string(&segment).unwrap(), fs::read_to_string(&hint_path).unwrap());

    overwrite(&segment, original.replace("\"new\"", "\"NEW\"").as_bytes());
    assert!(sample.open().is_err());
    overwrite(&segment, original.replace("\"old\"", "\"OLD\"").as_bytes());
    record(&sample.open().unwrap(), "unaware").unwrap();
    assert_eq!(sample.verify().unwrap_err().index, Some(2));

    for at in 0..hint.trim_end().len() {
        let mut wrong = hint.clone().into_bytes();
        wrong[at] ^= 1;
        overwrite(&segment, original.as_bytes());
        overwrite(&hint_path, &wrong);
        record(&sample.open().unwrap(), "next").unwrap();
        assert_eq!(sample.verify().unwrap().records, 7);
    }
    fs::remove_file(&hint_path).unwrap();
    record(&sample.open().unwrap(), "last").unwrap();
    assert_eq!(sample.verify().unwrap().records, 8);
}

#[test]
fn a_segment_cut_or_deleted_under_a_writer_stops_it() {
    for damage in [|path| fs::write(path, "").unwrap(), |path| fs::remove_file(path).unwrap()] {
        let sample = Sample::with(ONE_SEGMENT, &["a"]);
        let log = sample.open().unwrap();
        damage(sample.last_segment());
        assert!(matches!(record(&log, "b"), Err(Error::Fault(fault)) if fault.kind == FaultKind::Shortened));
        assert!(matches!(log.check_healthy(), Err(Error::Poisoned(_))));
    }
}

#[test]
fn a_blob_that_cannot_be_written_stops_the_log_until_it_is_opened_again() {
    let (sample, keys) = (Sample::with(ONE_SEGMENT, &["a"]), SessionKeys::generate().unwrap());
    let (log, entry) = (sample.open().unwrap(), Entry { paths: Some(&[b'1'; 20_000]), ..refusal("b") });
    fs::remove_dir(sample.folder().join("blobs")).unwrap();
    assert!(matches!(log.append(&entry, Some(&keys)), Err(Error::Write { .. })));
    assert!(matches!(record(&log, "c"), Err(Error::Poisoned(_))));
    sample.open().unwrap().append(&entry, Some(&keys)).unwrap();
    assert_eq!(sample.codes(), ["a", "b"]);
}
