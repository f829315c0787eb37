//! Real processes that share a log, are killed, and run out of room.
//!
//! Each test starts itself again, as the writer.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use paperclip_audit::Error;

use crate::sample::*;

const WRITE_TO: &str = "PAPERCLIP_TEST_WRITE_TO";

#[test]
fn killed_writers_lose_no_acknowledged_record_and_never_fork_the_log() {
    if let Some(folder) = env::var_os(WRITE_TO) {
        return write_until_stopped(folder.as_ref(), 2048);
    }
    let sample = Sample::empty();
    let mut acknowledged = String::new();
    for round in 0..12 {
        let writers = [(); 3].map(|()| start_writer(&sample, ""));
        for mut writer in writers {
            let mut output = BufReader::new(writer.stderr.take().unwrap());
            for _ in 0..=round {
                assert_ne!(output.read_line(&mut acknowledged).unwrap(), 0);
            }
            writer.kill().unwrap();
            assert_eq!(writer.wait().unwrap().code(), None);
            output.read_to_string(&mut acknowledged).unwrap();
        }
        assert_all_kept(&sample, &acknowledged);
    }
    assert!(sample.segments().len() > 3);
}

#[test]
fn a_full_disk_stops_every_thread_and_loses_nothing_acknowledged() {
    if let Some(folder) = env::var_os(WRITE_TO) {
        return write_until_stopped(folder.as_ref(), ONE_SEGMENT);
    }
    let sample = Sample::empty();
    let output = start_writer(&sample, "trap '' XFSZ; ulimit -f 16;").wait_with_output().unwrap();
    assert!(output.status.success() && !output.stderr.is_empty());
    assert_all_kept(&sample, &String::from_utf8(output.stderr).unwrap());
}

fn start_writer(sample: &Sample, limits: &str) -> Child {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{limits} exec \"$0\" \"$@\"")]).arg(env::current_exe().unwrap());
    command
        .args(["--exact", "--nocapture", thread::current().name().unwrap()])
        .env(WRITE_TO, sample.folder());
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Prints the index and code of each record once it is acknowledged.
fn write_until_stopped(folder: &Path, segment_bytes: u64) {
    let log = &open(folder, segment_bytes);
    thread::scope(|scope| {
        for thread in 0..3 {
            scope.spawn(move || {
                for code in (0..u64::MAX).map(|count| format!("{}-{thread}-{count}", std::process::id())) {
                    let Ok(receipt) = record(log, &code) else { return };
                    // Formatted first, so that it is one write and a kill cannot cut it.
                    let line = format!("{} {code}\n", receipt.index);
                    eprint!("{line}");
                }
            });
        }
    });
    assert!(matches!(log.checkpoint(), Err(Error::Poisoned(cause)) if cause.contains("cannot write")));
}

fn assert_all_kept(sample: &Sample, acknowledged: &str) {
    sample.open().unwrap();
    sample.verify().unwrap();
    let stored: BTreeMap<_, _> = sample.records().iter().map(|record| (record.index, code(record))).collect();
    for line in acknowledged.lines() {
        let (index, code) = line.split_once(' ').unwrap();
        assert_eq!(stored.get(&index.parse().unwrap()).map(String::as_str), Some(code));
    }
}
