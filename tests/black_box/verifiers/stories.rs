//! Both verifiers give the same answer on real calls that were shuffled, falsified, and signed again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;
use paperclip_audit::{Breach, FaultKind};
use serde_json::{Value, json};

use super::forged::{Forger, SEGMENT_END, retention};
use super::logs::{Files, OF_THE_BINARY};
use super::python::Both;

#[test]
fn signed_stories_get_the_same_answer() {
    let (mut both, mut answers) = (Both::start(), BTreeMap::<_, u32>::new());
    let calls = real_calls();
    for seed in 0..800 {
        let rng = &mut Rng::with_seed(seed);
        let picked: Vec<_> = (0..rng.usize(1..4)).map(|_| calls[rng.usize(..calls.len())]).collect();
        let (mut records, falsehoods) = (true_story(&picked, rng), [0, 1, 1, 1, 1, 2, 3][rng.usize(..7)]);
        (0..falsehoods).for_each(|_| falsify(&mut records, rng));
        let case = format!("seed {seed}: {}", json!(records));
        let (log, is_whole) = sign(&records, rng);
        let answer = both.verify(&case, &log, &Forger::first_key(), &[]);
        assert!(answer.is_ok() || falsehoods > 0 || !is_whole, "{case}\n{answer:?}");
        let answer = match answer.map_err(|fault| fault.kind) {
            Ok(verified) if verified.story.resting_on_pruned > 0 => "passes in part".into(),
            Ok(verified) if !verified.story.applying.is_empty() => "passes, applying".into(),
            Ok(_) => "passes".into(),
            Err(FaultKind::Story(breach)) => format!("{breach:?}"),
            Err(kind) => format!("{kind:?}"),
        };
        *answers.entry(answer).or_default() += 1;
    }
    println!("{answers:?}");
    let expected = "Malformed; NoApproval; NoOutcome; NoPolicy; NoToken; NoVerdict; NotPermitted; OtherChanges; \
                    OtherRequest; OutOfOrder; UnrecordedPruning; passes; passes in part; passes, applying";
    assert!(expected.split("; ").all(|answer| answers.contains_key(answer)));
}

#[test]
fn every_single_lie_about_every_kind_of_call_gets_the_same_answer() {
    let (mut both, mut passed, mut failed) = (Both::start(), 0, 0);
    for call in real_calls() {
        let story = true_story(&[call], &mut Rng::with_seed(0));
        for (at, lie) in (2..story.len()).flat_map(|at| lies(&story[at]).map(move |lie| (at, lie))) {
            let (mut records, mut log) = (story.clone(), Forger::new());
            records[at] = with(story[at].clone(), lie);
            records.iter().fold(&mut log, |log, it| log.line(&it.to_string())).checkpoint(|line| line);
            match both.verify(&json!(records).to_string(), &log.files, &Forger::first_key(), &[]) {
                Ok(_) => passed += 1,
                Err(_) => failed += 1,
            }
        }
    }
    assert!(passed > 100 && failed > 100, "{passed} and {failed}");
}

#[test]
fn any_stretch_of_a_call_that_is_repeated_or_pruned_gets_the_same_answer() {
    let mut both = Both::start();
    for call in real_calls() {
        let story: Vec<_> =
            true_story(&[call], &mut Rng::with_seed(0)).iter().map(Value::to_string).collect();
        for (from, to) in (1..=story.len()).flat_map(|to| (0..to).map(move |from| (from, to))) {
            let (case, [mut repeated, mut pruned]) =
                (format!("{from}..{to} of {story:?}"), [(); 2].map(|()| Forger::new()));
            story[..to].iter().chain(&story[from..]).fold(&mut repeated, |log, line| log.commit(line));
            let _ = both.verify(&case, &repeated.files, &Forger::first_key(), &[]);

            story[..from]
                .iter()
                .fold(&mut pruned, |log, line| log.commit(line))
                .commit(SEGMENT_END)
                .begin_segment(1, 1);
            let before = story[from..to]
                .iter()
                .fold(&mut pruned, |log, line| log.commit(line))
                .commit(SEGMENT_END)
                .prune()
                .size();
            story[to..]
                .iter()
                .fold(pruned.begin_segment(1, 1), |log, line| log.commit(line))
                .commit(&retention(before));
            let answer = both.verify(&case, &pruned.files, &Forger::first_key(), &[]);
            assert!(answer.is_ok() || from > 1, "retention, which begins with the oldest, broke {case}");
        }
    }
}

#[test]
fn a_request_needs_its_verdict_its_token_and_the_approval_of_that_very_request() {
    let story = true_story(&real_calls()[real_calls().len() - 1..], &mut Rng::with_seed(0));
    let kinds: Vec<_> = story.iter().skip(2).map(|record| record["type"].as_str().unwrap()).collect();
    assert_eq!(kinds.join(" "), "verdict request outcome approval verdict request intent outcome");
    let lying = |at: usize, lie| [&story[..at], &[with(story[at].clone(), lie)], &story[at + 1..]].concat();
    let mut both = Both::start();
    for (records, breach) in [
        (lying(2, json!({"effect": "block"})), Breach::NotPermitted),
        (lying(3, json!({"effect": "ask"})), Breach::NoApproval),
        (lying(5, json!({"approved": false})), Breach::NoApproval),
        (lying(6, json!({"call_token": null})), Breach::NoToken),
        (lying(7, json!({"digest": "other"})), Breach::OtherRequest),
        ([&story[..8], &story[7..]].concat(), Breach::OtherRequest),
        (lying(8, json!({"effect": "ask"})), Breach::OtherChanges),
    ] {
        let mut log = Forger::new();
        records.iter().fold(&mut log, |log, it| log.line(&it.to_string())).checkpoint(|line| line);
        let fault =
            both.verify(&json!(records).to_string(), &log.files, &Forger::first_key(), &[]).unwrap_err();
        assert!(matches!(fault.kind, FaultKind::Story(found) if found == breach), "{breach:?}: {fault:?}");
    }
}

fn real_calls() -> Vec<&'static str> {
    let mut ids: Vec<_> = OF_THE_BINARY.2.iter().filter_map(|record| record["call"].as_str()).collect();
    let mut seen = BTreeSet::new();
    ids.retain(|id| seen.insert(*id));
    ids
}

/// A start, a token, and these calls of the binary's, interleaved.
fn true_story(calls: &[&str], rng: &mut Rng) -> Vec<Value> {
    let real = &OF_THE_BINARY.2;
    let mut story =
        ["start", "token"].map(|kind| real.iter().find(|it| it["type"] == kind).unwrap().clone()).to_vec();
    let renamed = |(id, call): (usize, &&str)| {
        let records = real.iter().filter(|record| record["call"] == *call).cloned();
        records.map(|record| with(record, json!({"call": id.to_string(), "blobs": null}))).collect()
    };
    let mut calls: Vec<VecDeque<_>> = calls.iter().enumerate().map(renamed).collect();
    while !calls.is_empty() {
        let next = rng.usize(..calls.len());
        story.extend(calls[next].pop_front());
        calls.retain(|call| !call.is_empty());
    }
    let token = story[1]["id"].clone();
    story.iter_mut().filter_map(|record| record.get_mut("session_token")).for_each(|id| *id = token.clone());
    story
}

fn falsify(records: &mut Vec<Value>, rng: &mut Rng) {
    let (at, other) = (rng.usize(..records.len()), rng.usize(..records.len()));
    match rng.u8(..10) {
        0..3 if records.len() > 1 => drop(records.remove(at)),
        3 => records.swap(at, other),
        4 => records.insert(other, records[at].clone()),
        _ => records[at] = with(records[at].clone(), rng.choice(Vec::from_iter(lies(&records[at]))).unwrap()),
    }
}

/// Changes to the fields that a record has.
fn lies(record: &Value) -> impl Iterator<Item = Value> {
    let values = json!({
        "type": ["verdict", "request", "intent", "outcome", "approval", "undo", "recovery"],
        "effect": ["allow", "ask", "block", {}], "status": ["done", "pending", "failed", {"$serde_json::private::RawValue": "\"done\""}],
        "approved": [true, false, "true"], "call": ["1"], "tool": ["wait_for_outcome"], "tool_digest": [1],
        "call_token": [], "session_token": ["other"], "id": ["other"], "policy": ["other"], "paths": [],
        "caller": ["other"], "session": ["other"], "time": [], "digest": ["other", 0], "awaits": ["other", 0],
        "changes": [[], {}, [{"op": "delete", "path": "p"}], [{"op": "delete"}]],
    });
    let mut lies = vec![
        json!({"tool_digest": null, "call_token": null}),
        json!({"tool_digest": null, "tool": "wait_for_outcome"}),
        json!({"status": "done", "effect": "allow"}),
        json!({"type": "outcome", "status": "pending", "effect": "ask"}),
        json!({"type": "reload", "loaded": true}),
        json!({"type": "reload", "loaded": false}),
    ];
    for (name, values) in values.as_object().unwrap().iter().filter(|(name, _)| record.get(name).is_some()) {
        lies.extend(
            values.as_array().unwrap().iter().chain([&Value::Null]).map(|value| json!({name: value})),
        );
    }
    lies.into_iter()
}

/// Also says whether the log kept every segment whole.
fn sign(records: &[Value], rng: &mut Rng) -> (Files, bool) {
    let (mut log, mut pruned_before, prunes) = (Forger::new(), 0, rng.u8(..3) == 0);
    for record in records {
        let line = match (rng.u8(..16), record["paths"].as_str()) {
            (0, _) => {
                log.blob("record", &record.to_string()) + &json!({"type": record["type"]}).to_string()[1..]
            }
            (1, Some(paths)) => {
                log.blob("paths", paths) + &with(record.clone(), json!({"paths": null})).to_string()[1..]
            }
            _ => record.to_string(),
        };
        log.line(&line);
        if rng.u8(..8) == 0 {
            log.checkpoint(|line| line).commit(SEGMENT_END);
            if prunes && rng.bool() {
                pruned_before = log.prune().size();
            }
            log.begin_segment(1, 1);
        }
    }
    log.commit(&retention(pruned_before.saturating_sub((rng.u8(..10) == 0).into())));
    (log.files, pruned_before == 0)
}

/// A null removes the field.
fn with(mut record: Value, changes: Value) -> Value {
    let fields = record.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    record
}
