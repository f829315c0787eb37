//! Matchers on arguments.

use paperclip_guardrails::PathArg;
use serde_json::Value;

use crate::*;

/// Which kinds of rule match.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Matched {
    Both,
    OnlyBlock,
    Neither,
}
use Matched::{Both, Neither, OnlyBlock};

fn matched(matchers: &str, args: &Value, paths: &[PathArg]) -> Matched {
    let matches = |effect| {
        let policy = policy(&[&format!("id: it, effect: {effect}, tools: tool, args: {{{matchers}}}")]);
        policy.judge_call(&rules_for(&policy, "tool", args, paths)).rule.is_some()
    };
    match (matches("allow"), matches("block")) {
        (true, true) => Both,
        (false, true) => OnlyBlock,
        (false, false) => Neither,
        (true, false) => panic!("{matchers} on {args} permits what it would not block"),
    }
}

#[track_caller]
fn assert_values(table: &[(&str, Value, Matched)]) {
    for (matcher, value, expected) in table {
        assert_eq!(
            matched(&format!("x: {matcher}"), &json!({ "x": value }), &[]),
            *expected,
            "{matcher} on {value}"
        );
    }
}

#[test]
fn each_test() {
    assert_values(&[
        ("true", json!(true), Both),
        ("true", json!(false), Neither),
        ("no", json!("no"), Both),
        ("1", json!(1.0), Both),
        ("{equals: 1.0}", json!(1), Both),
        ("9007199254740993", json!(9007199254740992.0), Neither),
        ("[a, b]", json!("b"), Both),
        ("{one_of: [a, b]}", json!("B"), Neither),
        ("{matches: '^a+$'}", json!("aa"), Both),
        ("{matches: '^a+$'}", json!("a\nb"), Neither),
        ("{glob: 'https://*.a.com/**'}", json!("https://x.a.com/b/c"), Both),
        ("{glob: 'https://*.a.com/**'}", json!("https://b.com/.a.com/"), OnlyBlock),
        ("{glob: ['rm *', 'mv *']}", json!("rm -r /"), OnlyBlock),
        ("{glob: 'rm *'}", json!("ls"), Neither),
        ("{min: 1, max: 5}", json!(5), Both),
        ("{min: 1, max: 5}", json!(5.5), Neither),
        ("{min: 1}", json!(-1), Neither),
        ("{above: 1}", json!(1), Neither),
        ("{below: 1}", json!(0.5), Both),
        ("{not: [a, b]}", json!("c"), Both),
        ("{not: {min: 1, max: 5}}", json!(3), Neither),
    ]);
}

#[test]
fn a_value_of_another_type_dodges_no_block_and_gains_no_permit() {
    assert_values(&[
        ("{min: 100}", json!("500"), OnlyBlock),
        ("{not: {max: 100}}", json!("500"), OnlyBlock),
        ("true", json!("true"), OnlyBlock),
        ("true", json!(null), OnlyBlock),
        ("{not: a}", json!({ "a": 1 }), OnlyBlock),
        ("{matches: '5'}", json!(5), OnlyBlock),
        ("{glob: '5'}", json!(5), OnlyBlock),
    ]);
}

#[test]
fn on_a_list_a_block_needs_any_and_an_allow_needs_all() {
    assert_values(&[
        ("a", json!(["a", "a"]), Both),
        ("a", json!(["b", ["a"]]), OnlyBlock),
        ("{not: a}", json!(["a", "b"]), OnlyBlock),
        ("a", json!([]), Neither),
    ]);
}

#[test]
fn names_reach_nested_arguments_and_an_absent_one_does_not_match() {
    for (matchers, args, expected) in [
        ("x: {not: a}", json!({}), Neither),
        ("x: 1, y: 2", json!({ "x": 1, "y": 3 }), Neither),
        ("x.y: 1", json!({ "x": { "y": 1 } }), Both),
        ("x.y: 1", json!({ "x.y": 1 }), Both),
        ("x.y: 1", json!({ "x.y": 2, "x": { "y": 1 } }), OnlyBlock),
        ("x.y: 1", json!({ "x": [{ "y": 1 }, {}] }), OnlyBlock),
        ("x.y: 1", json!({ "x": "y=1" }), OnlyBlock),
    ] {
        assert_eq!(matched(matchers, &args, &[]), expected, "{matchers} on {args}");
    }
}

#[test]
fn path_arguments_are_seen_normalised_in_either_spelling() {
    let table: &[(&str, &[&str], Matched)] = &[
        ("a/b", &["a/b"], Both),
        ("./a/b/", &["a/b"], Both),
        ("/tmp/ws/a/b", &["a/b"], Both),
        (".", &["/tmp/ws"], Both),
        ("~/a", &["/home/me/a"], Both),
        ("a/b", &["A/B"], OnlyBlock),
        ("a/b", &["link", "a/b"], OnlyBlock),
        ("raw", &["other"], Neither),
        ("{not: a/b}", &["a/b"], Neither),
        ("{glob: 'a/**'}", &["a/b"], Both),
        ("{glob: '/tmp/ws/a/*'}", &["a/b"], Both),
        ("{glob: 'café/*'}", &["CAFE\u{301}/b"], OnlyBlock),
        ("{not: {glob: 'a/**'}}", &["a/b"], Neither),
        ("{not: {glob: 'a/**'}}", &["A/b"], Both),
        ("{matches: '^a/'}", &["a/b"], Both),
        ("{matches: '^/tmp/ws/a/'}", &["a/b"], Both),
        ("{matches: '^É'}", &["e\u{301}"], OnlyBlock),
        ("{matches: tmp}", &["a/b"], OnlyBlock),
        ("{matches: '^b'}", &["a/b"], Neither),
    ];
    for (matcher, paths, expected) in table {
        let paths: Vec<_> = paths.iter().map(|path| absolute(path)).collect();
        let arg = PathArg { name: "x", paths: paths.iter().map(String::as_str).collect() };
        assert_eq!(
            matched(&format!("x: {matcher}"), &json!({ "x": "raw" }), &[arg]),
            *expected,
            "{matcher} {paths:?}"
        );
    }
}
