//! Every change to a stored log fails verification, with its place and kind.

use std::fs;

use paperclip_audit::{Entry, Error, FaultKind, Log, SessionKeys, Signer, verify};

use crate::sample::*;

#[test]
fn any_changed_added_or_removed_byte_of_a_segment_fails() {
    let sample = Sample::with(1, &["a", "b"]);
    for path in sample.segments() {
        let original = fs::read(&path).unwrap();
        for (at, &byte) in original.iter().enumerate() {
            let (before, after) = (&original[..at], &original[at + 1..]);
            // The next letter differs only in base64's slack bits, and the other case spells the same hexadecimal.
            let others = [byte ^ 1, byte.wrapping_add(1), byte ^ 0x20, byte ^ 0x80, b' ', b'\n'];
            let changed = others.into_iter().filter(|&other| other != byte).map(|other| vec![other]);
            for middle in changed.chain([vec![], vec![b' ', byte]]) {
                overwrite(&path, &[before, &middle, after].concat());
                assert!(sample.verify().is_err(), "{path:?}, byte {at} as {middle:?}");
            }
        }
        overwrite(&path, &original);
    }
    assert_eq!(sample.verify().unwrap().segments, 2);
}

#[test]
fn another_spelling_of_the_last_checkpoint_fails() {
    let sample = Sample::with(ONE_SEGMENT, &["a"]);
    let original = fs::read_to_string(sample.last_segment()).unwrap();
    let end = "\\n\",";
    for (old, new) in
        [("—", r"\u2014"), ("/", r"\/"), (r"\n", r"\u000a"), (end, "\\n— w AAAAAAAA\\n\","), ("\n", "\r\n")]
    {
        let (before, after) = original.rsplit_once(old).unwrap();
        overwrite(&sample.last_segment(), [before, new, after].concat().as_bytes());
        assert_eq!(sample.verify().unwrap_err().kind, FaultKind::BadCheckpoint, "{new}");
    }
}

#[test]
fn a_changed_or_missing_blob_fails() {
    let (sample, keys) = (Sample::empty(), SessionKeys::generate().unwrap());
    let entry = Entry { contents: Some(&[b'1'; 16_400]), ..refusal("a") };
    sample.open().unwrap().append(&entry, Some(&keys)).unwrap();
    let blob = sample.files("blobs").remove(0);
    let expected = FaultKind::BadBlob(blob.file_name().unwrap().to_str().unwrap().to_owned());
    let mut bytes = fs::read(&blob).unwrap();
    for at in 0..bytes.len() {
        bytes[at] ^= 1;
        overwrite(&blob, &bytes);
        assert_eq!(sample.verify().unwrap_err().kind, expected);
        bytes[at] ^= 1;
    }
    assert!(matches!(sample.records()[0].contents(&keys), Err(Error::Fault(_))));
    fs::remove_file(&blob).unwrap();
    assert_eq!(
        sample.verify().map(drop).map_err(|fault| (fault.index, fault.kind)),
        Err((Some(2), expected))
    );
}

#[test]
fn a_fault_names_the_first_bad_line_and_what_befell_it() {
    let sample = Sample::empty();
    let log = sample.open().unwrap();
    for commit in ["abc", "def", "ghi"] {
        commit.chars().for_each(|code| drop(log.append(&refusal(&code.to_string()), None).unwrap()));
        log.checkpoint().unwrap();
    }
    let original = fs::read_to_string(sample.last_segment()).unwrap();
    let fault_after = |edit: fn(&mut Vec<String>)| {
        let mut lines = original.split_inclusive('\n').map(str::to_owned).collect();
        edit(&mut lines);
        overwrite(&sample.last_segment(), lines.concat().as_bytes());
        sample.verify().map(drop).map_err(|fault| (fault.index.unwrap(), fault.kind)).unwrap_err()
    };
    // The middle commit is lines 6 to 8, and its checkpoint is line 9.
    assert_eq!(fault_after(|lines| lines[7] = lines[7].replace("\"e\"", "\"x\"")), (7, FaultKind::Changed));
    assert_eq!(fault_after(|lines| drop(lines.remove(7))), (7, FaultKind::Removed));
    assert_eq!(fault_after(|lines| drop(lines.remove(9))), (9, FaultKind::Removed));
    assert_eq!(fault_after(|lines| drop(lines.drain(6..10))), (6, FaultKind::Removed));
    assert_eq!(fault_after(|lines| lines.insert(8, lines[2].clone())), (8, FaultKind::Added));
    assert_eq!(fault_after(|lines| lines.swap(7, 8)), (7, FaultKind::Moved));
    assert_eq!(fault_after(|lines| lines.swap(7, 11)), (7, FaultKind::Changed));
    assert_eq!(fault_after(|lines| lines[9] = lines[9].replace("note", "nope")), (9, FaultKind::Changed));
    assert_eq!(
        fault_after(|lines| lines[9] = lines[9].replace("\"}", "0\"}")),
        (9, FaultKind::BadCheckpoint)
    );
}

#[test]
fn a_fault_says_where_it_is_and_what_to_do() {
    let sample = Sample::with(ONE_SEGMENT, &["one", "two", "three"]);
    let original = fs::read_to_string(sample.last_segment()).unwrap();
    overwrite(&sample.last_segment(), original.replace("\"two\"", "\"2\"").as_bytes());
    assert_eq!(
        sample.verify().unwrap_err().to_string(),
        "audit log, 00000000000000000000.jsonl, line 5 (index 4): the line was changed or replaced; \
         restore the segment from a copy"
    );
}

#[test]
fn a_removed_or_swapped_line_fails() {
    let sample = Sample::with(ONE_SEGMENT, &["a", "b", "c"]);
    let original = fs::read_to_string(sample.last_segment()).unwrap();
    let lines: Vec<_> = original.split_inclusive('\n').collect();
    for at in 0..lines.len() {
        let (mut removed, mut swapped) = (lines.clone(), lines.clone());
        removed.remove(at);
        swapped.swap(at, (at + 2) % lines.len());
        for changed in [removed, swapped] {
            overwrite(&sample.last_segment(), changed.concat().as_bytes());
            assert!(sample.verify().is_err(), "line {at}");
        }
    }
}

#[test]
fn any_missing_segment_is_named() {
    for which in 0..3 {
        let sample = Sample::with(1, &["a", "b", "c"]);
        let gone = sample.segments().remove(which);
        fs::remove_file(&gone).unwrap();
        let fault = sample.verify().unwrap_err();
        assert_eq!(
            (fault.kind, fault.segment.as_deref()),
            (FaultKind::MissingSegment, gone.file_name().unwrap().to_str())
        );
    }
}

#[test]
fn a_segment_cut_back_to_a_checkpoint_fails_if_another_follows() {
    let sample = Sample::with(1, &["a", "b", "c"]);
    let middle = sample.segments().remove(1);
    let opening: String = fs::read_to_string(&middle).unwrap().split_inclusive('\n').take(2).collect();
    overwrite(&middle, opening.as_bytes());
    let fault = sample.verify().unwrap_err();
    assert_eq!((fault.kind, fault.line, fault.index), (FaultKind::Shortened, Some(3), Some(8)));
}

#[test]
fn a_cut_inside_a_commit_does_not_pass_for_a_crash_if_more_is_known() {
    let sample = Sample::with(1, &["a"]);
    let kept = record(&open(&sample.folder(), 1), "b").unwrap().checkpoint;
    let fault = |since: &[_]| verify(&sample.folder(), &signer().verifier_key(), since).unwrap_err().kind;
    let cut = |path: &std::path::Path| {
        overwrite(
            path,
            fs::read_to_string(path).unwrap().split_inclusive('\n').take(3).collect::<String>().as_bytes(),
        )
    };
    cut(&sample.last_segment());
    assert_eq!([fault(&[]), fault(&[kept])], [FaultKind::UnsignedTail, FaultKind::Shortened]);
    cut(&sample.segments()[0]);
    assert_eq!(fault(&[]), FaultKind::Shortened);
}

#[test]
fn a_segment_from_another_log_or_a_stray_file_fails() {
    let (sample, other) = (Sample::with(1, &["a", "b"]), Sample::with(1, &["c", "d"]));
    fs::copy(other.last_segment(), sample.last_segment()).unwrap();
    assert_eq!(sample.verify().unwrap_err().kind, FaultKind::StraySegment);

    fs::write(other.folder().join("\u{1b}[2J.jsonl"), "{}\n").unwrap();
    let fault = other.verify().unwrap_err();
    assert!(fault.kind == FaultKind::StraySegment && !fault.to_string().contains('\u{1b}'));
}

#[test]
fn a_missing_or_empty_log_fails() {
    let sample = Sample::empty();
    assert!(matches!(sample.verify().unwrap_err().kind, FaultKind::Unreadable(_)));
    fs::create_dir(sample.folder()).unwrap();
    assert_eq!(sample.verify().unwrap_err().kind, FaultKind::Empty);
    sample.open().unwrap();
    assert_eq!(sample.verify().unwrap_err().kind, FaultKind::Empty);
    overwrite(&sample.last_segment(), b"");
    assert!(sample.verify().is_err() && sample.open().is_err());
}

#[test]
fn another_key_neither_verifies_nor_writes() {
    let (sample, other) = (Sample::with(ONE_SEGMENT, &["a"]), Signer::from_seed(&[8; 32]).unwrap());
    let (key, elsewhere) = (other.verifier_key(), Sample::empty());
    let checkpoint = record(&Log::open(&elsewhere.folder(), other.clone()).unwrap(), "a").unwrap().checkpoint;
    assert_eq!(verify(&sample.folder(), &key, &[]).unwrap_err().kind, FaultKind::WrongKey);
    assert_eq!(
        verify(&sample.folder(), &signer().verifier_key(), &[checkpoint]).unwrap_err().kind,
        FaultKind::ForeignCheckpoint
    );
    assert!(
        matches!(Log::open(&sample.folder(), other), Err(Error::Fault(fault)) if fault.kind == FaultKind::WrongKey)
    );
}

#[test]
fn an_earlier_checkpoint_reveals_rollback_and_rewriting() {
    let sample = Sample::with(ONE_SEGMENT, &["a"]);
    let backup = fs::read(sample.last_segment()).unwrap();
    let kept = record(&sample.open().unwrap(), "b").unwrap().checkpoint;
    let since = || {
        verify(&sample.folder(), &signer().verifier_key(), std::slice::from_ref(&kept))
            .map(drop)
            .map_err(|fault| fault.kind)
    };
    assert_eq!(since(), Ok(()));
    record(&open(&sample.folder(), 1), "c").unwrap();
    assert_eq!(since(), Ok(()));

    fs::remove_file(sample.last_segment()).unwrap();
    overwrite(&sample.last_segment(), &backup);
    assert_eq!(since(), Err(FaultKind::RolledBack(kept.size())));
    record(&sample.open().unwrap(), "not b").unwrap();
    assert_eq!(since(), Err(FaultKind::Rewritten(kept.size())));
}
