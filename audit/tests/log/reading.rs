//! Finding a record or a call without reading the whole log.

use std::fs;

use paperclip_audit::{Error, FaultKind, SessionKeys, read_from, record_at, records_of_call};

use crate::sample::*;
use crate::story::{step, tell};

#[test]
fn reading_from_any_index_gives_what_reading_from_the_start_does() {
    let sample = Sample::empty();
    let log = open(&sample.folder(), 150_000);
    for number in 0..120_usize {
        log.append(&refusal(&"x".repeat(number * number % 9000)), None).unwrap();
        (number % 7 < 4).then(|| log.checkpoint().unwrap());
    }
    let (end, all) = (log.checkpoint().unwrap().unwrap().size() + 1, sample.records());
    for index in 0..end + 2 {
        let mut found = read_from(&sample.folder(), index).unwrap();
        let expected = all.iter().find(|record| record.index >= index);
        assert_eq!(
            found.next().map(|record| record.unwrap().leaf_hash),
            expected.map(|record| record.leaf_hash)
        );
        assert_eq!(found.end(), end);
        match record_at(&sample.folder(), index) {
            Ok(record) => assert_eq!(Some(record.leaf_hash), expected.map(|record| record.leaf_hash)),
            Err(error) => {
                assert!(matches!(error, Error::NoRecord(_)) && expected.is_none_or(|it| it.index > index))
            }
        }
    }
}

#[test]
fn a_call_is_found_across_segments_with_or_without_the_index_and_a_false_index_fails() {
    let (sample, keys) = (Sample::empty(), SessionKeys::generate().unwrap());
    let log = open(&sample.folder(), 1500);
    let (id, alike) = ("0123456789abcdef-a", "0123456789abcdef-b");
    tell(
        &log,
        &format!("start; token; verdict {id} effect=ask; held {id}; verdict {alike}; outcome {alike}"),
    );
    let mut too_long_for_a_line = step(&format!("approval {id}"));
    too_long_for_a_line["by"] = "x".repeat(70_000).into();
    log.commit(append(&log, &too_long_for_a_line, &keys)).unwrap();
    tell(&log, &format!("verdict {id}; intent {id}; outcome {id}; undo u of={id}; outcome u"));
    drop(log);

    let kinds =
        || records_of_call(&sample.folder(), id).unwrap().iter().map(code).collect::<Vec<_>>().join(" ");
    let whole_story = "verdict outcome approval verdict intent outcome undo";
    assert_eq!((kinds().as_str(), sample.files("index").len()), (whole_story, sample.segments().len() - 1));
    sample.verify().unwrap();

    sample.files("index").iter().for_each(|table| overwrite(table, b""));
    assert!(kinds() != whole_story && matches!(sample.verify().unwrap_err().kind, FaultKind::BadIndex(_)));
    fs::remove_dir_all(sample.folder().join("index")).unwrap();
    assert!(kinds() == whole_story && sample.verify().is_ok());
}

#[test]
fn a_missing_or_stray_segment_is_not_passed_over_in_silence() {
    for which in 0..2 {
        let sample = Sample::with(1, &["a", "b", "c"]);
        let (gone, index) = (sample.segments().remove(which), sample.records()[which].index);
        fs::remove_file(&gone).unwrap();
        fs::write(sample.folder().join("._copy.jsonl"), "").unwrap();
        fs::write(sample.folder().join("copy.jsonl"), "").unwrap();
        let (read, errors): (Vec<_>, Vec<_>) =
            read_from(&sample.folder(), 0).unwrap().partition(Result::is_ok);
        let mut faults: Vec<_> = errors.into_iter().map(|error| error.unwrap_err().to_string()).collect();
        faults.sort();
        let is_named = |fault: &str| {
            fault.contains(gone.file_name().unwrap().to_str().unwrap()) && fault.contains("missing")
        };
        assert!(read.len() == 2 && faults.len() == 2 && is_named(&faults[0]), "{faults:?}");
        assert!(is_named(&record_at(&sample.folder(), index).unwrap_err().to_string()));
    }
}

#[test]
fn a_pruned_segments_table_is_not_looked_at() {
    let sample = Sample::empty();
    let log = sample.open().unwrap();
    tell(&log, "token");
    log.prune(jiff::Timestamp::MAX, None, &|_, _| ()).unwrap();
    tell(&log, "undo u; outcome u");
    drop(log);
    let row = [&b"u"[..], &[0; 22], &[2]].concat();
    fs::write(sample.folder().join("index/00000000000000000000.calls.v1"), row).unwrap();
    assert_eq!(records_of_call(&sample.folder(), "u").unwrap().len(), 2);
}
