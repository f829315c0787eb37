//! What a power cut may do to the part of a segment that was synced only in the write-ahead file.

use std::fs;

use paperclip_audit::{FaultKind, verify};

use crate::sample::{ONE_SEGMENT, Sample, open, overwrite, record, signer};

/// A log of `commits` records. It gives the segment's bytes, and the offset at which each commit ends.
fn busy_log(commits: usize) -> (Sample, Vec<u8>, Vec<usize>) {
    let sample = Sample::empty();
    let log = open(&sample.folder(), ONE_SEGMENT);
    let segment = sample.last_segment();
    let commit = |number| {
        record(&log, &format!("r{number}")).unwrap();
        fs::metadata(&segment).unwrap().len() as usize
    };
    let ends = (0..commits).map(commit).collect();
    let bytes = fs::read(&segment).unwrap();
    (sample, bytes, ends)
}

fn assert_restored(sample: &Sample, commits: usize, whole: &[u8]) {
    assert!(sample.verify().is_err());
    drop(sample.open().unwrap());
    assert!(fs::read(sample.last_segment()).unwrap().starts_with(whole));
    assert_eq!(sample.verify().unwrap().records, commits as u64 + 1);
    assert_eq!(sample.records().pop().unwrap().fields.get("action").unwrap(), "commits-restored");
}

#[test]
fn commits_that_the_segment_lost_come_back_and_that_is_recorded() {
    // The larger log has gone round the write-ahead file, which then also holds stale commits.
    for commits in [40, 1000] {
        let (sample, whole, ends) = busy_log(commits);
        let synced = ends[commits - 20];
        for kept in [synced, synced + 1, synced + 100, ends[commits - 2], whole.len() - 1] {
            overwrite(&sample.last_segment(), &whole[..kept]);
            assert_restored(&sample, commits, &whole);
        }
    }
}

#[test]
fn a_hole_among_the_last_commits_is_filled() {
    let (sample, whole, ends) = busy_log(60);
    let mut holed = whole.clone();
    holed[ends[30] + 7..ends[45]].fill(0);
    overwrite(&sample.last_segment(), &holed);
    assert_restored(&sample, 60, &whole);
}

#[test]
fn verification_notices_a_segment_that_is_behind() {
    let (sample, whole, ends) = busy_log(40);
    overwrite(&sample.last_segment(), &whole[..ends[30]]);
    assert_eq!(sample.verify().unwrap_err().kind, FaultKind::NotWrittenBack);
}

#[test]
fn a_changed_byte_is_not_mended() {
    let (sample, mut bytes, ends) = busy_log(40);
    bytes[ends[38] + 10] ^= 1;
    overwrite(&sample.last_segment(), &bytes);
    assert!(sample.open().is_err());
    assert_eq!(fs::read(sample.last_segment()).unwrap(), bytes);
}

#[test]
fn nothing_unsigned_comes_out_of_the_write_ahead_file() {
    let (sample, whole, ends) = busy_log(40);
    let path = sample.folder().join("ahead");
    let mut ahead = fs::read(&path).unwrap();
    ahead[ends[34] + 10] ^= 1;
    overwrite(&path, &ahead);
    overwrite(&sample.last_segment(), &whole[..ends[30]]);
    drop(sample.open().unwrap());
    assert_eq!(sample.codes()[34..], ["r34", "recovery"]);
    assert!(sample.verify().is_ok());
}

#[test]
fn a_commit_after_another_writers_syncs_the_segment_itself() {
    let sample = Sample::empty();
    let [busy, other] = [(); 2].map(|()| open(&sample.folder(), ONE_SEGMENT));
    (0..20).for_each(|_| drop(record(&busy, "warm").unwrap()));
    record(&other, "other").unwrap();
    record(&busy, "follows-other").unwrap();
    let last = record(&busy, "follows-own").unwrap();

    let ahead = String::from_utf8(fs::read(sample.folder().join("ahead")).unwrap()).unwrap();
    assert!(ahead.contains("follows-own") && !ahead.contains("follows-other"));
    verify(&sample.folder(), &signer().verifier_key(), std::slice::from_ref(&last.checkpoint)).unwrap();
}
