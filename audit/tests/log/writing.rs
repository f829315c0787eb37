//! What is appended is read back, whatever its size and however many threads write.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use paperclip_audit::{ChangeRecord, Entry, Error, Event, SessionKeys, latest_checkpoint, stated_key};

use crate::sample::*;

#[test]
fn a_record_reads_back_and_its_payloads_need_their_own_keys() {
    let (sample, keys) = (Sample::empty(), SessionKeys::generate().unwrap());
    let log = sample.open().unwrap();
    let entry = Entry {
        caller: Some("a\n\u{1b}\"b"),
        session: Some("s"),
        call: Some("c"),
        paths: Some(br#"["plans.txt"]"#),
        contents: Some(br#""launch codes""#),
        ..refusal("input")
    };
    let receipt = log.commit(log.append(&entry, Some(&keys)).unwrap()).unwrap();

    let stored = sample.records().remove(0);
    assert_eq!((stored.index, stored.event()), (receipt.index, Some(entry.event.clone())));
    assert_eq!((stored.caller(), stored.session(), stored.call()), (entry.caller, entry.session, entry.call));
    assert_eq!(stored.contents(&keys).unwrap().as_deref(), entry.contents);
    assert_eq!(stored.paths(&keys.without_contents()).unwrap().as_deref(), entry.paths);
    assert!(matches!(stored.contents(&keys.without_contents()), Err(Error::MissingKey("contents"))));
    assert!(matches!(stored.paths(&SessionKeys::generate().unwrap()), Err(Error::Unseal("paths"))));

    let text = fs::read_to_string(sample.last_segment()).unwrap();
    assert!(!text.contains("plans.txt") && !text.contains("launch codes"));
    assert_eq!(latest_checkpoint(&sample.folder()).unwrap(), receipt.checkpoint);
    assert_eq!(stated_key(&sample.folder()).unwrap(), signer().verifier_key());
}

#[test]
fn a_payload_without_both_keys_is_refused_and_the_log_goes_on() {
    let sample = Sample::empty();
    let log = sample.open().unwrap();
    let partial = SessionKeys::generate().unwrap().without_contents();
    let entry = Entry { paths: Some(b"[]"), ..refusal("a") };
    assert!(matches!(log.append(&entry, None), Err(Error::MissingKey(_))));
    assert!(matches!(log.append(&entry, Some(&partial)), Err(Error::MissingKey(_))));
    record(&log, "b").unwrap();
    assert_eq!(sample.codes(), ["b"]);
}

#[test]
fn huge_entries_keep_short_lines_and_private_files() {
    let (sample, keys) = (Sample::empty(), SessionKeys::generate().unwrap());
    let hash = keys.hash_path("a");
    let change = ChangeRecord {
        op: "create".into(),
        path: hash.clone(),
        to: None,
        before: None,
        after: Some(hash),
        rules: Vec::new(),
    };
    let (arguments, caller) = (vec![b'1'; 16 << 20], "\0".repeat(70_000));
    let entry = Entry {
        caller: Some(&caller),
        call: Some("c"),
        paths: Some(b"[]"),
        contents: Some(&arguments),
        ..Entry::new(Event::Intent { effect: "allow".into(), rule: None, changes: vec![change; 10_000] })
    };
    let log = sample.open().unwrap();
    log.append(
        &Entry { caller: entry.caller, call: entry.call, ..Entry::new(Event::Undo { of: "b".into() }) },
        None,
    )
    .unwrap();
    log.commit(log.append(&entry, Some(&keys)).unwrap()).unwrap();

    let stored = sample.records().remove(1);
    assert!(stored.event() == Some(entry.event.clone()) && stored.caller() == entry.caller);
    assert!(stored.contents(&keys).unwrap().as_deref() == entry.contents);
    assert_eq!(stored.paths(&keys).unwrap().as_deref(), entry.paths);
    assert_eq!(sample.verify().unwrap().blobs, 3);
    assert!(fs::metadata(sample.last_segment()).unwrap().len() < 2000);
    for path in [vec![sample.folder()], sample.files(""), sample.files("blobs")].concat() {
        let mode = fs::metadata(&path).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    }
}

#[test]
fn records_on_both_sides_of_the_line_limit_are_valid_json_lines() {
    let codes: Vec<_> = (65_460..65_480).map(|length| "x".repeat(length)).collect();
    let sample = Sample::with(ONE_SEGMENT, &codes.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(sample.codes() == codes);
    assert!((1..20).contains(&sample.verify().unwrap().blobs));
    for line in fs::read_to_string(sample.last_segment()).unwrap().split_inclusive('\n') {
        assert!(line.len() < 65_535 && serde_json::from_str::<serde_json::Value>(line).is_ok());
    }
}

#[test]
fn one_commit_covers_earlier_tickets_and_dropping_commits_the_rest() {
    let sample = Sample::empty();
    let log = sample.open().unwrap();
    assert_eq!(log.checkpoint().unwrap(), None);
    let early = log.append(&refusal("a"), None).unwrap();
    assert!(sample.codes().is_empty());
    let late = record(&log, "b").unwrap();
    let early = log.commit(early).unwrap();
    assert_eq!((early.index + 1, &early.checkpoint), (late.index, &late.checkpoint));
    assert_eq!(log.checkpoint().unwrap(), Some(late.checkpoint));

    let foreign = log.append(&refusal("c"), None).unwrap();
    assert!(matches!(Sample::empty().open().unwrap().commit(foreign), Err(Error::ForeignTicket)));
    drop(log);
    assert_eq!(sample.codes(), ["a", "b", "c"]);
}

#[test]
fn records_that_nobody_commits_do_not_pile_up_in_memory() {
    let sample = Sample::empty();
    let log = sample.open().unwrap();
    (0..1000).for_each(|_| drop(log.append(&refusal(&"x".repeat(1000)), None).unwrap()));
    assert!(sample.verify().unwrap().records > 700);
}

#[test]
fn threads_get_the_indexes_of_their_own_records_while_the_log_rotates_and_verifies() {
    let sample = Sample::with(ONE_SEGMENT, &["first"]);
    let logs = [open(&sample.folder(), 4096), open(&sample.folder(), 4096)];
    let mut receipts = BTreeMap::from([(2, "first".to_owned())]);
    std::thread::scope(|scope| {
        let write = |(thread, log)| {
            scope.spawn(move || {
                let codes = (0..40).map(|count| format!("{thread}-{count}"));
                codes.map(|code| (record(log, &code).unwrap(), code)).collect::<Vec<_>>()
            })
        };
        let threads: Vec<_> = logs.iter().cycle().take(8).enumerate().map(write).collect();
        while !threads.iter().all(|thread| thread.is_finished()) {
            sample.verify().unwrap();
        }
        for (receipt, code) in threads.into_iter().flat_map(|thread| thread.join().unwrap()) {
            assert!(receipt.index < receipt.checkpoint.size());
            receipts.insert(receipt.index, code);
        }
    });
    assert_eq!(receipts.len(), 321);
    assert_eq!(receipts, sample.records().iter().map(|record| (record.index, code(record))).collect());
    assert!(sample.verify().unwrap().segments > 5);
}

#[test]
fn a_reader_waits_for_a_commit_in_progress() {
    let sample = Sample::with(ONE_SEGMENT, &["a"]);
    let whole = fs::read(sample.last_segment()).unwrap();
    let (written, rest) = whole.split_at(whole.len() - 10);
    let lock = fs::File::open(sample.folder().join("lock")).unwrap();
    lock.lock().unwrap();
    overwrite(&sample.last_segment(), written);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| sample.verify());
        // Work that gives a reader that does not wait the chance to fail.
        Sample::with(1, &["a"; 8]).verify().unwrap();
        sample.add_tail(rest);
        lock.unlock().unwrap();
        assert_eq!(reader.join().unwrap().unwrap().records, 1);
    });
}
