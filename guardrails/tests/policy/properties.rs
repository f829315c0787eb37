//! Laws that hold for every policy, tried on seeded random ones.

use paperclip_guardrails::Access::{CreateFolder, List, Read, Write};
use paperclip_guardrails::{Effect, Written};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::*;

/// A rule without its id.
fn rule(effects: &'static [&'static str]) -> impl Strategy<Value = String> {
    let globs = || {
        select(
            &["'**'", "a", "'a/**'", "'**/b'", "'*/b/*'", "['**', '!a/b']", "['a/**', '!**/c']", "'/**'"][..],
        )
    };
    let files = prop_oneof![
        Just(String::new()),
        globs().prop_map(|read| format!(", read: {read}")),
        globs().prop_map(|write| format!(", write: {write}")),
        (globs(), globs()).prop_map(|(read, write)| format!(", read: {read}, write: {write}")),
        globs().prop_map(|write| format!(", write: {write}, content: {{matches: x}}")),
    ];
    let tools = select(&["'*'", "one", "[one, two]", "['*', '!one']"][..]);
    let args = select(&["", "", ", args: {n: {min: 1}}", ", args: {n: {not: 2}}"][..]);
    (select(effects), tools, files, args)
        .prop_map(|(effect, tools, files, args)| format!("effect: {effect}, tools: {tools}{files}{args}"))
}

fn rules() -> impl Strategy<Value = Vec<String>> {
    vec(rule(&["allow", "allow", "dry-run", "block"]), 0..8)
        .prop_map(|rules| rules.iter().enumerate().map(|(id, rule)| format!("id: r{id}, {rule}")).collect())
}

/// The verdicts on a spread of calls, paths and writes.
fn verdicts(rules: &[String]) -> Vec<(Effect, Option<String>)> {
    let policy = policy(&rules.iter().map(String::as_str).collect::<Vec<_>>());
    let mut verdicts = Vec::new();
    for (tool, n) in [("one", json!(0)), ("one", json!([0, 2])), ("two", json!(2)), ("three", json!("2"))] {
        let rules = rules_for(&policy, tool, &json!({ "n": n }), &[]);
        verdicts.push(policy.judge_call(&rules));
        for path in ["/tmp", "/tmp/ws", "/etc/b", "a", "A", "a/b", "a/b/c", "c/b"].map(absolute) {
            verdicts.extend(
                [Read, Write, List, CreateFolder].map(|access| policy.judge_path(&rules, &path, access)),
            );
            for (after, moved_from) in [(b"x", None), (b"y", None), (b"x", Some("/tmp/ws/a/c"))] {
                verdicts.push(policy.judge_write(&rules, &path, &Written { before: b"", after, moved_from }));
            }
        }
    }
    verdicts.iter().map(|verdict| (verdict.effect, verdict.rule.map(str::to_owned))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn order_never_matters((written, shuffled) in rules().prop_flat_map(|r| (Just(r.clone()), Just(r).prop_shuffle()))) {
        prop_assert_eq!(verdicts(&written), verdicts(&shuffled));
    }

    #[test]
    fn a_new_block_never_permits_anything(mut rules in rules(), block in rule(&["block"])) {
        let before = verdicts(&rules);
        rules.push(format!("id: new, {block}"));
        for ((before, _), (after, _)) in before.into_iter().zip(verdicts(&rules)) {
            prop_assert!(after == before || after == Effect::Block);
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
