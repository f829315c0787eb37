//! Rules on what a change brings into a file.

use paperclip_guardrails::Access::{Read, Write};
use paperclip_guardrails::Written;

use crate::*;

pub fn write(policy: &Policy, path: &str, before: &str, after: &str, moved_from: Option<&str>) -> String {
    let written = Written { before: before.as_bytes(), after: after.as_bytes(), moved_from };
    brief(policy.judge_write(&rules_for(policy, "tool", &json!({}), &[]), &absolute(path), &written))
}

#[test]
fn only_a_match_that_the_change_brings_in_counts() {
    let policy = policy(&[ALLOW_ALL, "id: key, effect: block, content: {matches: '^KEY[0-9]$'}"]);
    for (before, after, expected) in [
        ("", "a\r\nKEY1\r\n", "block key"),
        ("KEY1", "text\nKEY1", "allow all"),
        ("KEY1", "KEY1\nKEY1", "block key"),
        ("KEY1", "KEY2", "block key"),
        ("KEY1", "", "allow all"),
    ] {
        assert_eq!(write(&policy, "a", before, after, None), expected, "{before:?} to {after:?}");
    }
    assert_paths(&policy, &[(Write, "a", "allow all")]);
    let binary = Written { before: b"", after: b"\xff\0\nKEY1", moved_from: None };
    assert_eq!(
        brief(policy.judge_write(&rules_for(&policy, "tool", &json!({}), &[]), "/a", &binary)),
        "block key"
    );
}

#[test]
fn a_move_brings_a_match_in_only_from_outside_the_rule() {
    let policy = policy(&[ALLOW_ALL, "id: key, effect: block, write: 'public/**', content: {matches: KEY}"]);
    assert_eq!(write(&policy, "public/a", "", "KEY", Some("/tmp/ws/private/a")), "block key");
    assert_eq!(write(&policy, "public/a", "", "KEY", Some("/tmp/ws/public/b")), "allow all");
    assert_eq!(write(&policy, "private/a", "", "KEY", None), "allow all");
    let rules = rules_for(&policy, "tool", &json!({}), &[]);
    assert_eq!(
        ["/tmp/ws/public/a", "/tmp/ws/a"].map(|path| policy.reads_content(&rules, path)),
        [true, false]
    );
}

#[test]
fn a_path_block_holds_for_any_contents() {
    let policy = policy(&[ALLOW_ALL, "id: hidden, effect: block, read: secrets"]);
    assert_eq!(write(&policy, "secrets/a", "", "x", Some("/tmp/ws/a")), "block hidden");
}

#[test]
fn a_permitting_content_rule_grants_provisionally() {
    let policy = policy(&[
        "id: signed, effect: allow, tools: '*', write: ['out/**', 'lab/**'], content: {matches: signed}",
        "id: lab, effect: dry-run, tools: '*', write: 'lab/**'",
    ]);
    assert_paths(&policy, &[(Write, "out/a", "allow signed"), (Write, "lab/a", "dry-run lab")]);
    assert_eq!(write(&policy, "out/a", "", "signed", None), "allow signed");
    assert_eq!(write(&policy, "out/a", "", "other", None), "block -");
    assert_eq!(write(&policy, "out/a", "signed", "", None), "block -");
}

#[test]
fn a_content_rule_without_paths_restricts_but_never_grants() {
    let policy = policy(&[
        "id: out, effect: allow, tools: '*', write: 'out/**'",
        "id: todo, effect: dry-run, tools: '*', content: {matches: TODO}",
    ]);
    assert_eq!(write(&policy, "out/a", "", "TODO", None), "dry-run todo");
    assert_eq!(write(&policy, "a", "", "TODO", None), "block -");
    assert_paths(&policy, &[(Write, "a", "block -"), (Read, "a", "block -")]);
}
