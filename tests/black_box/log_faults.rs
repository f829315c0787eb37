//! A full or failing disk at each step of the log's own upkeep: rotation, hand-over, pruning and indexing.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs, mem, thread};

use jiff::Timestamp;
use nix::errno::Errno;
use paperclip_audit::{Entry, Error, Log, SessionKeys, Settings, record_at, records_of_call, verify};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde::{Deserialize, Serialize};

use crate::sample::{Sample, code, record, refusal, signer, signer_of};
use crate::tracer::{Action, Kind, trace};

const WORK_IN: &str = "PAPERCLIP_TEST_WORK_IN";
const STEPS: usize = 19;
const HAND_OVER: usize = 6;
const PRUNE: usize = 9;

/// What came of each step. A record's is its index and its checkpoint.
#[derive(Debug, Serialize, Deserialize)]
struct Results(Vec<Result<Option<(u64, String)>, String>>);

#[test]
fn no_space_at_each_write() {
    fail_each(Kind::Write, Errno::ENOSPC);
}

#[test]
fn an_error_at_each_sync() {
    fail_each(Kind::Sync, Errno::EIO);
}

/// The tracer fails only calls on descriptors. A filter holds for the thread that sets it, and its children.
#[test]
fn no_space_for_a_new_file_or_for_a_new_name_from_each_step_on() {
    let creates = libc::O_CREAT as u64;
    let creates = SeccompCondition::new(2, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(creates), creates);
    let creating = vec![(libc::SYS_openat, vec![SeccompRule::new(vec![creates.unwrap()]).unwrap()])];
    #[cfg(target_arch = "x86_64")]
    let naming = [libc::SYS_rename, libc::SYS_renameat, libc::SYS_renameat2, libc::SYS_mkdir];
    #[cfg(target_arch = "aarch64")]
    let naming = [libc::SYS_renameat, libc::SYS_renameat2, libc::SYS_mkdirat];
    for rules in [creating, naming.map(|call| (call, Vec::new())).to_vec()] {
        let (full, machine) =
            (SeccompAction::Errno(libc::ENOSPC as u32), env::consts::ARCH.try_into().unwrap());
        let filter = SeccompFilter::new(rules.into_iter().collect(), SeccompAction::Allow, full, machine);
        let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
        for first in 0..=PRUNE {
            let sample = Sample::empty();
            let fill_disk = |step| assert!(step != first || seccompiler::apply_filter(&filter).is_ok());
            let results =
                thread::scope(|scope| scope.spawn(|| work(&sample.folder(), fill_disk).0).join().unwrap());
            assert!(results.0.iter().any(Result::is_err), "from step {first}: {results:?}");
            assert_stopped_and_nothing_lost(&sample, &results, Errno::ENOSPC);
        }
    }
}

/// Fails each such call in turn: that one alone, and then all from it on. The test runs itself as the writer.
fn fail_each(kind: Kind, errno: Errno) {
    if let Some(folder) = env::var_os(WORK_IN) {
        let (results, _log) = work(folder.as_ref(), |_| ());
        return eprintln!("{}", serde_json::to_string(&results).unwrap());
    }
    // The indexer has a thread of its own, so its calls fall anywhere among the writer's, and are counted apart.
    let mut places = BTreeSet::new();
    for (of_the_indexer, for_good) in [(false, false), (false, true), (true, false), (true, true)] {
        places
            .extend((0..).map_while(|first| fail(Failure { kind, errno, of_the_indexer, first, for_good })));
    }
    assert!(places.is_superset(&["ahead", "blobs", "index", "next-segment", "pruned", "segment"].into()));
}

#[derive(Clone, Copy, Debug)]
struct Failure {
    kind: Kind,
    errno: Errno,
    of_the_indexer: bool,
    first: usize,
    for_good: bool,
}

/// Gives the place of the first call that failed, unless there were too few.
fn fail(failure @ Failure { kind, errno, of_the_indexer, first, for_good }: Failure) -> Option<&'static str> {
    let (sample, mut command) = (Sample::empty(), Command::new(env::current_exe().unwrap()));
    // Or the indexer would make it, and sync the log's folder as the writer does.
    fs::create_dir_all(sample.folder().join("index")).unwrap();
    let folder = sample.folder().canonicalize().unwrap();
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]).env(WORK_IN, &folder);
    let (mut calls, mut previous, mut failed, mut has_reported) = (0, "", None, false);
    let output = trace(command, "", |call| {
        let path = call.target.strip_prefix(&folder).ok();
        has_reported |= path.is_none() && call.kind == Kind::Write && !call.is_stdout;
        let Some(place) = path.filter(|_| call.kind == kind).map(place) else { return Action::Proceed };
        if failed.is_some() || (place == "index") != of_the_indexer {
            return if failed.is_some() && for_good { Action::Fail(errno) } else { Action::Proceed };
        }
        // Setting up the write-ahead file takes many writes, of which one stands for all, and a sync of the folder.
        let sets_up = mem::replace(&mut previous, place) == "ahead" && ["ahead", "folder"].contains(&place);
        calls += usize::from(!sets_up || kind == Kind::Sync);
        if calls <= first {
            return Action::Proceed;
        }
        failed = Some(if has_reported {
            "on closing"
        } else if sets_up {
            "ahead"
        } else {
            place
        });
        Action::Fail(errno)
    });
    let place = failed?;
    println!("{place}: {failure:?}");
    assert_eq!(output.code, 0, "{output:?}");
    let results: Results = serde_json::from_str(&output.stderr).unwrap();
    let is_noticed = results.0.iter().any(Result::is_err);
    // The log can do without the first two, and without a write-ahead file that it could not set up.
    match place {
        "index" | "hint" => assert!(!is_noticed || for_good, "{results:?}"),
        "ahead" | "on closing" => {}
        _ => assert!(is_noticed, "{results:?}"),
    }
    assert_stopped_and_nothing_lost(&sample, &results, errno);
    Some(place)
}

fn place(path: &Path) -> &'static str {
    let path = path.to_str().unwrap();
    let named =
        ["ahead", "blobs", "hint", "index", "next-segment"].into_iter().find(|it| path.starts_with(it));
    match path {
        "" => "folder",
        _ if path.starts_with(".draft-") => "pruned",
        _ => named.unwrap_or("segment"),
    }
}

fn open(folder: &Path) -> Result<Log, Error> {
    let other_signers = Box::new(|| Ok(vec![signer_of(8)]));
    Log::open_with(folder, signer(), Settings { segment_bytes: 2048, other_signers })
}

/// Enough to rotate before and after the hand-over, prune a blob, and take up the write-ahead file.
fn work(folder: &Path, before: impl Fn(usize)) -> (Results, Option<Log>) {
    let log = match open(folder) {
        Ok(log) => log,
        Err(error) => return (Results(vec![Err(error.to_string())]), None),
    };
    let (keys, large) = (SessionKeys::generate().unwrap(), format!("{:?}", "large ".repeat(3000)));
    let step = |step: usize| {
        before(step);
        let id = step.to_string();
        let entry =
            Entry { call: Some(&id), contents: (step == 1).then_some(large.as_bytes()), ..refusal(&id) };
        match step {
            HAND_OVER => log.hand_over(signer_of(8), None).map(|_| None),
            PRUNE => log.prune(Timestamp::MAX, None, &|_, _| ()).map(|_| None),
            _ => log
                .commit(log.append(&entry, Some(&keys))?)
                .map(|it| Some((it.index, it.checkpoint.to_string()))),
        }
    };
    (Results((0..STEPS).map(|number| step(number).map_err(|error| error.to_string())).collect()), Some(log))
}

fn assert_stopped_and_nothing_lost(sample: &Sample, Results(results): &Results, errno: Errno) {
    // A pruning that fails leaves the log in order, so only that may be followed by more records.
    let mut commits = results.iter().enumerate().filter(|(step, _)| *step != PRUNE).map(|(_, result)| result);
    if let Some(error) = commits.find_map(|result| result.as_ref().err()) {
        assert!(error.contains(&format!("(os error {})", errno as i32)), "{error}");
        assert!(commits.all(Result::is_err), "{results:?}");
    }

    let (folder, mut since) = (sample.folder(), Vec::new());
    let log = open(&folder).unwrap();
    record(&log, "later").unwrap();
    for (step, result) in results.iter().enumerate() {
        let Ok(Some((index, checkpoint))) = result else { continue };
        since.push(checkpoint.parse().unwrap());
        match record_at(&folder, *index) {
            Err(Error::Pruned(_)) => assert!(step < PRUNE),
            stored => {
                assert_eq!(code(&stored.unwrap()), step.to_string());
                assert_eq!(records_of_call(&folder, &step.to_string()).unwrap()[0].index, *index);
            }
        }
    }
    let verified = verify(&folder, &signer().verifier_key(), &since).unwrap();
    assert!(verified.keys.len() == 2 || !matches!(results.get(HAND_OVER), Some(Ok(_))));

    log.prune(Timestamp::MAX, None, &|_, _| ()).unwrap();
    assert_eq!(sample.segments().len(), 1, "a second pruning finishes the first");
    verify(&folder, &signer().verifier_key(), &since).unwrap();
}
