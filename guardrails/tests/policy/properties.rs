//! Laws that hold for every policy, tried on seeded random ones.

mod naive;
mod random;
mod shadows;

use naive::Decision;
use paperclip_guardrails::Access::{CreateFolder, List, Read, Write};
use paperclip_guardrails::{Effect, HttpRequest, Stage, Touch, Written};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use random::{Call, INTERVAL, REQUESTS, Sent, calls, load, rule, rules};

use crate::*;

const FILES: [usize; 4] = [0, 1, 2, 3];
const PATHS: [&str; 13] =
    ["/tmp", "/tmp/ws", "/a/b", "/tmp/b", "a", "A", "ab", "b", "ws", "a/b", "a/a", "A/B/a", "b/a/b"];

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Shows each call to `look`, and then notes it as run whatever its verdict, so that all policies see one past.
fn play(policy: &Policy, calls: &[Call], mut look: impl FnMut(usize, &Request, &History)) {
    let mut history = History::default();
    for (index, call) in calls.iter().enumerate() {
        let touches =
            [Touch { path: call.path, access: if call.writes { Write } else { Read }, written: None }];
        let now = jiff::Timestamp::from_second((index * INTERVAL) as i64).unwrap();
        let sent = call.sends.map(|sent| (sent[0], url(sent)));
        let requests: Vec<_> = sent.iter().map(|(method, url)| HttpRequest { method, url }).collect();
        let touches = &touches[requests.len()..];
        let request = Request { now, touches, requests: &requests, ..request(call.tool, &call.args) };
        policy.note(Stage::Seen, &request, &mut history);
        look(index, &request, &history);
        policy.note(Stage::Running, &request, &mut history);
        if call.succeeds {
            policy.note(Stage::Done, &request, &mut history);
        }
    }
}

fn url([_, scheme, host, port, path]: Sent) -> url::Url {
    format!("{scheme}://{host}:{port}{path}").parse().unwrap()
}

fn decision(verdict: Verdict) -> Decision {
    (verdict.effect, verdict.rule.map(str::to_owned))
}

fn writing(text: &str) -> Written<'_> {
    Written { before: b"", after: text.as_bytes(), moved_from: None }
}

/// The final verdicts on each call, were it to touch nothing, or any one of a spread of paths and URLs in any way.
fn verdicts(policy: &Policy, calls: &[Call]) -> Vec<Decision> {
    let mut verdicts = Vec::new();
    play(policy, calls, |_, request, history| {
        let rules = policy.select(request, history);
        let on_call = policy.judge_call(&rules);
        verdicts.push(decision(on_call));
        let last = |on_access: Verdict| {
            decision(if on_access.effect >= on_call.effect { on_access } else { on_call })
        };
        for sent in REQUESTS {
            verdicts
                .push(last(policy.judge_request(&rules, &HttpRequest { method: sent[0], url: &url(sent) })));
        }
        for path in PATHS.map(absolute) {
            let accesses = [Read, List, CreateFolder].map(|access| policy.judge_path(&rules, &path, access));
            let moved = Written { moved_from: Some("/tmp/ws/a/a"), ..writing("x") };
            let writes =
                [writing("x"), writing("y"), moved].map(|file| policy.judge_write(&rules, &path, &file));
            verdicts.extend(accesses.into_iter().chain(writes).map(last));
        }
    });
    verdicts
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn the_order_of_rules_and_files_never_matters(
        (written, mut shuffled) in rules().prop_flat_map(|r| (Just(r.clone()), Just(r).prop_shuffle())),
        (order, moves) in (Just(FILES).prop_shuffle(), vec(0..3usize, 9)),
        calls in calls(),
    ) {
        shuffled.iter_mut().zip(moves).for_each(|(rule, file)| rule.file = file);
        prop_assert_eq!(verdicts(&load(&written, FILES), &calls), verdicts(&load(&shuffled, order), &calls));
    }

    #[test]
    fn a_new_block_never_permits_anything(mut rules in rules(), block in rule(&[Effect::Block]), calls in calls()) {
        let before = verdicts(&load(&rules, FILES), &calls);
        rules.push(block);
        for ((before, _), (after, _)) in before.into_iter().zip(verdicts(&load(&rules, FILES), &calls)) {
            prop_assert!(after == before || after == Effect::Block);
        }
    }

    #[test]
    fn the_engine_agrees_with_a_naive_one(rules in rules(), calls in calls()) {
        let policy = load(&rules, FILES);
        play(&policy, &calls, |index, request, history| {
            let selected = policy.select(request, history);
            let on_call = policy.judge_call(&selected);
            let matching = match naive::select(&rules, &calls[..index], &calls[index]) {
                Ok(matching) => matching,
                Err(failed) => return assert!(on_call.effect == Effect::Block && failed.contains(&on_call.rule.unwrap())),
            };
            assert_eq!(decision(on_call), naive::on_call(&matching), "call {index}");
            for sent in REQUESTS {
                let verdict = policy.judge_request(&selected, &HttpRequest { method: sent[0], url: &url(sent) });
                assert_eq!(decision(verdict), naive::on_request(&matching, sent), "call {index} sends {sent:?}");
            }
            for path in &PATHS.map(absolute) {
                let read = policy.judge_path(&selected, path, Read);
                assert_eq!(decision(read), naive::on_read(&matching, path), "call {index} reads {path}");
                for text in ["x", "y"] {
                    let write = policy.judge_write(&selected, path, &writing(text));
                    assert_eq!(decision(write), naive::on_write(&matching, path, text), "call {index} writes {path}");
                }
            }
        });
    }

    #[test]
    fn the_strictest_rule_that_is_explained_as_matching_gives_the_verdict(rules in rules(), calls in calls()) {
        let policy = load(&rules, FILES);
        play(&policy, &calls, |index, request, history| {
            for written in [None, Some(writing("x"))] {
                let filled = |touch: &Touch<'_>| written.filter(|_| touch.access == Write);
                let touches: &Vec<_> = &request.touches.iter().map(|touch| Touch { written: filled(touch), ..*touch }).collect();
                let request = &Request { touches, ..*request };
                let (verdict, mut matched) = (policy.judge(request, history).0, policy.explain(request, history));
                matched.retain(|rule| rule.matched && rule.fields.iter().all(|field| field.field != "result"));
                let Some(id) = verdict.rule else { continue };
                assert!(matched.iter().any(|rule| rule.rule.id == id), "call {index}: {verdict:?} {matched:#?}");
                let order = |effect| ["allow", "ask", "dry-run", "block"].iter().position(|it| *it == effect);
                assert!(order(matched[0].effect) <= order(verdict.effect.as_str()), "call {index}: {verdict:?} {matched:#?}");
            }
        });
    }

    #[test]
    fn a_block_covers_all_that_the_same_entry_grants(
        glob in vec(select(&["a", "É", "*", "/", "/**/", "%2F", ";", ".", "%20"][..]), 1..4),
        paths in vec(vec(select(&["a", "É", "E%CC%81", "/", "%2f", ";", ".", "%20", "%3f", "%2e"][..]), 1..5), 100),
    ) {
        let load = |effect| load_file(&file(&[&format!("id: it, effect: {effect}, tools: '*', http: 'a.test/{}'", glob.concat())]), &anchors());
        let (allow, block) = (load("allow"), load("block"));
        prop_assume!(allow.is_ok());
        let (allow, block) = (allow.unwrap(), block.unwrap());
        let urls = paths.iter().chain([&glob]).map(|pieces| format!("https://a.test/{}", pieces.concat()));
        for url in urls.filter(|url| http::judge(&allow, url) == "allow it") {
            prop_assert_eq!(http::judge(&block, &url), "block it", "{}", url);
            prop_assert_eq!(http::judge(&block, &format!("{url}/inside")), "block it", "{}", url);
        }
    }

    #[test]
    fn a_block_covers_all_that_the_same_glob_grants(
        glob in vec(select(&["a", "É", "ß", "*", "?", "[!a]", "/", "/**/", "abc", "{a,abc}"][..]), 1..6),
        paths in vec(vec(select(&["a", "A", "É", "ß", "abc", "abcabc", "abc\u{323}"][..]), 1..4), 20),
    ) {
        let load = |effect| {
            let rule = format!("id: it, effect: {effect}, tools: '*', read: './{}'", glob.concat());
            load_file(&file(&[&rule]), &anchors())
        };
        let (allow, block) = (load("allow"), load("block"));
        prop_assume!(allow.is_ok());
        let (allow, block) = (allow.unwrap(), block.unwrap());
        for path in paths.iter().map(|names| names.join("/")).filter(|path| judge(&allow, path, Read) == "allow it") {
            prop_assert_eq!(judge(&block, &path, Read), "block it");
            prop_assert_eq!(judge(&block, &format!("{path}/inside"), Write), "block it");
        }
    }
}
