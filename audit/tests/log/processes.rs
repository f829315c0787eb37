//! Real processes that share a log, are killed, and run out of room.
//!
//! Each test starts itself again, as the writer.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use jiff::Timestamp;
use paperclip_audit::{
    Checkpoint, Entry, Error, Log, Receipt, SessionKeys, Settings, Verified, read_from, verify,
};
use serde::{Deserialize, Serialize};

use crate::sample::*;

const JOB: &str = "PAPERCLIP_TEST_JOB";
const WRITE_TO: &str = "PAPERCLIP_TEST_WRITE_TO";
const KEYS: std::ops::Range<u8> = 7..11;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Job {
    segment_bytes: u64,
    threads: u8,
    chore: Option<Chore>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Chore {
    HandOver(u8),
    Prune(Timestamp),
}

/// One line of a writer's output.
#[derive(Serialize, Deserialize)]
enum Said {
    Acknowledged { index: u64, code: String, checkpoint: String },
    Began(Chore),
    PrunedOne,
    Finished,
}

#[test]
fn a_thousand_kills_lose_no_acknowledged_record_and_never_fork_the_log() {
    const ROUNDS: u64 = 10;
    const WRITERS: u64 = 4;
    const KILLS_OF_EACH: u64 = 25;
    if let Some((log, job)) = as_the_writer() {
        return work(&log, job);
    }
    let (sample, test) = (Sample::empty(), thread::current());
    let (mut lives, mut since, mut last) = (Vec::new(), Vec::new(), None);
    for round in 0..ROUNDS {
        // Only the larger segments fill the write-ahead file. Pruning spares the records that are yet to be checked.
        let (segment_bytes, began) = ([16 << 10, 400 << 10][round as usize % 2], Timestamp::now());
        let keep_killing = |writer| {
            let mut rng = Rng::with_seed(round * WRITERS + writer);
            let life = |_| {
                let chores = [Chore::HandOver(rng.u8(KEYS)), Chore::Prune(began)];
                let chore = chores.get(rng.usize(..10)).copied().filter(|_| round % 2 == 0);
                let job = Job { segment_bytes, threads: rng.u8(1..4), chore };
                kill(start_writer(&sample, &test, job, ""), job, &mut rng)
            };
            (0..KILLS_OF_EACH).map(life).collect::<Vec<_>>()
        };
        let ended: Vec<_> = thread::scope(|scope| {
            let writers: Vec<_> =
                (0..WRITERS).map(|writer| scope.spawn(move || keep_killing(writer))).collect();
            writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
        });
        let verified = assert_all_kept(&sample, ended.iter().flatten(), &since);
        since.push(verified.checkpoint.clone());
        last = Some(verified);
        lives.extend(ended);
    }

    let cut_short =
        |life: &Vec<Said>| match life.iter().rfind(|it| matches!(it, Said::Began(_) | Said::Finished)) {
            Some(Said::Began(chore)) => Some(*chore),
            _ => None,
        };
    let (handovers, prunings): (Vec<_>, Vec<_>) =
        lives.iter().filter_map(cut_short).partition(|chore| matches!(chore, Chore::HandOver(_)));
    let (verified, ahead) = (last.unwrap(), std::fs::read(sample.folder().join("ahead")).unwrap());
    let said: usize = lives.iter().map(Vec::len).sum();
    println!("{said} lines; {} hand-overs and {} prunings cut short", handovers.len(), prunings.len());
    assert_eq!(lives.len(), 1000);
    assert!(!handovers.is_empty() && !prunings.is_empty() && ahead.contains(&b'\n'));
    assert!(verified.segments > 20 && verified.keys.len() > 1 && verified.pruned_lines > 0, "{verified:?}");
}

#[test]
fn a_full_disk_stops_every_thread_and_loses_nothing_acknowledged() {
    if let Some((log, job)) = as_the_writer() {
        work(&log, job);
        return assert!(
            matches!(log.checkpoint(), Err(Error::Poisoned(cause)) if cause.contains("cannot write"))
        );
    }
    let (sample, job) = (Sample::empty(), Job { segment_bytes: ONE_SEGMENT, threads: 3, chore: None });
    let writer = start_writer(&sample, &thread::current(), job, "trap '' XFSZ; ulimit -f 16;");
    let output = writer.wait_with_output().unwrap();
    assert!(output.status.success() && !output.stderr.is_empty());
    assert_all_kept(&sample, parse(&String::from_utf8(output.stderr).unwrap()).iter(), &[]);
}

fn start_writer(sample: &Sample, test: &thread::Thread, job: Job, limits: &str) -> Child {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{limits} exec \"$0\" \"$@\"")]).arg(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", test.name().unwrap()]);
    command.env(WRITE_TO, sample.folder()).env(JOB, serde_json::to_string(&job).unwrap());
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Kills it as it starts, soon after, once it is using the write-ahead file, or during its chore.
fn kill(mut writer: Child, job: Job, rng: &mut Rng) -> Vec<Said> {
    let (mut output, mut said) = (BufReader::new(writer.stderr.take().unwrap()), String::new());
    let lines =
        [0, rng.usize(1..4), rng.usize(1..4), rng.usize(17..24) * usize::from(job.threads)][rng.usize(..4)];
    let cues = if rng.bool() { &["Began"][..] } else { &["PrunedOne", "HandOver", "Finished"] };
    let is_due = |said: &str| match job.chore {
        Some(_) => cues.iter().any(|cue| said.lines().last().is_some_and(|line| line.contains(cue))),
        None => said.lines().count() >= lines,
    };
    while !is_due(&said) {
        assert_ne!(output.read_line(&mut said).unwrap(), 0, "{said}");
    }
    let longest = 16 << rng.u8(..11);
    thread::sleep(Duration::from_micros(rng.u64(..longest)));
    writer.kill().unwrap();
    output.read_to_string(&mut said).unwrap();
    assert_eq!(writer.wait().unwrap().signal(), Some(9), "{said}");
    parse(&said)
}

fn parse(output: &str) -> Vec<Said> {
    output.lines().map(|line| serde_json::from_str(line).map_err(|_| output).unwrap()).collect()
}

fn as_the_writer() -> Option<(Log, Job)> {
    let job: Job = serde_json::from_str(&env::var(JOB).ok()?).unwrap();
    Some((open_with_every_key(env::var_os(WRITE_TO)?.as_ref(), job.segment_bytes), job))
}

fn open_with_every_key(folder: &Path, segment_bytes: u64) -> Log {
    let other_signers = Box::new(|| Ok(KEYS.map(signer_of).collect()));
    Log::open_with(folder, signer(), Settings { segment_bytes, other_signers }).unwrap()
}

/// Returns only when the log has stopped.
fn work(log: &Log, job: Job) {
    let (keys, blob) = (&SessionKeys::generate().unwrap(), &"1".repeat(17_000));
    thread::scope(|scope| {
        for thread in 0..job.threads {
            scope.spawn(move || {
                for count in 0..u64::MAX {
                    let code = format!("{}-{thread}-{count}", std::process::id());
                    let contents = (job.chore.is_some() && count == 1).then_some(blob.as_bytes());
                    let ticket = log.append(&Entry { contents, ..refusal(&code) }, Some(keys));
                    let Ok(Receipt { index, checkpoint }) = ticket.and_then(|it| log.commit(it)) else {
                        return;
                    };
                    say(&Said::Acknowledged { index, code, checkpoint: checkpoint.to_string() });
                }
            });
        }
        let Some(chore) = job.chore else { return };
        say(&Said::Began(chore));
        match chore {
            Chore::HandOver(seed) => match log.hand_over(signer_of(seed), None) {
                Err(Error::SameKey) => {}
                other => drop(other.unwrap()),
            },
            Chore::Prune(older_than) => {
                // The first two thirds of its work only read.
                let progress = |done, of| {
                    if 3 * done > 2 * of {
                        say(&Said::PrunedOne)
                    }
                };
                log.prune(older_than, None, &progress).unwrap();
            }
        }
        say(&Said::Finished);
    });
}

fn say(said: &Said) {
    // Formatted first, so that it is one write and a kill cannot cut it.
    let line = serde_json::to_string(said).unwrap() + "\n";
    eprint!("{line}");
}

/// Each acknowledged record is at its index, and the log extends its receipt's checkpoint and all in `since`.
fn assert_all_kept<'a>(
    sample: &Sample,
    said: impl Iterator<Item = &'a Said>,
    since: &[Checkpoint],
) -> Verified {
    drop(open_with_every_key(&sample.folder(), ONE_SEGMENT));
    let records = read_from(&sample.folder(), since.last().map_or(0, Checkpoint::size)).unwrap();
    let stored: BTreeMap<_, _> = records.map(Result::unwrap).map(|it| (it.index, code(&it))).collect();
    let mut since = since.to_vec();
    for said in said {
        if let Said::Acknowledged { index, code, checkpoint } = said {
            assert_eq!(stored.get(index), Some(code));
            since.push(checkpoint.parse().unwrap());
        }
    }
    verify(&sample.folder(), &signer().verifier_key(), &since).unwrap()
}
