//! How rules combine.

use paperclip_guardrails::Access::{CreateFolder, List, Read, Write};
use paperclip_guardrails::{Grant, LoadError, Policy, Selection, Source};
use serde_json::json;

use crate::*;

fn call(policy: &Policy, tool: &str) -> String {
    brief(policy.judge_call(&rules_for(policy, tool, &json!({}), &[])))
}

#[test]
fn an_empty_policy_blocks_everything() {
    for text in [
        "",
        "\u{feff}",
        "# nothing\n",
        "---\n",
        "version: 1",
        "version: 1\nrules:\n",
        "version: 1\nrules: []",
    ] {
        let policy = load_file(text, &anchors()).unwrap();
        assert_eq!(call(&policy, "tool"), "block -", "{text:?}");
        assert_eq!(judge(&policy, "a", Read), "block -");
        assert!(!policy.could_permit("tool"));
    }
    assert_eq!(call(&Policy::load(&[], &anchors()).unwrap(), "tool"), "block -");
}

#[test]
fn calls_are_judged_by_rules_that_need_no_access() {
    let policy = policy(&[
        "id: z, effect: allow, tools: [a, b, c, d]",
        "id: y, effect: allow, tools: a, read: x",
        "id: paths, effect: dry-run, tools: [a, e], write: x",
        "id: whole, effect: dry-run, tools: [b, c]",
        "id: never, effect: block, tools: c",
        "id: hidden, effect: block, read: '**'",
    ]);
    let verdicts = ["a", "b", "c", "d", "e", "f"].map(|tool| call(&policy, tool));
    assert_eq!(verdicts, ["allow y", "dry-run whole", "block never", "allow z", "dry-run paths", "block -"]);
    assert_eq!(["a", "c", "e", "f"].map(|tool| policy.could_permit(tool)), [true, false, true, false]);
}

#[test]
fn tools_take_globs_and_exclusions() {
    let policy = policy(&["id: a, effect: allow, tools: ['read_*', '{get,put}_?', '!read_mail']"]);
    let listed = ["read_file", "put_x", "read_mail", "put_xy"].map(|tool| policy.could_permit(tool));
    assert_eq!(listed, [true, true, false, false]);
}

#[test]
fn a_rule_without_paths_grants_no_files() {
    let policy = policy(&["id: a, effect: allow, tools: '*'"]);
    assert_paths(&policy, &[(Read, "a", "block -"), (Write, "a", "block -"), (List, "/tmp/ws", "block -")]);
    assert_eq!(policy.grants(), []);
}

#[test]
fn write_grants_read_but_never_tightens_it() {
    let policy = policy(&[
        "id: read, effect: allow, tools: '*', read: 'src/**'",
        "id: preview, effect: dry-run, tools: '*', write: ['src/**', 'out/**', 'lab/**']",
        "id: write, effect: allow, tools: '*', write: 'out/**'",
        "id: frozen, effect: block, write: ['out/old', 'other/**']",
        "id: hidden, effect: block, read: 'out/secret'",
    ]);
    assert_paths(
        &policy,
        &[
            (Read, "src/a", "allow read"),
            (Write, "src/a", "dry-run preview"),
            (Read, "out/a", "allow write"),
            (Write, "out/a", "dry-run preview"),
            (Read, "lab/a", "dry-run preview"),
            (Read, "out/old", "allow write"),
            (Write, "out/old", "block frozen"),
            (Read, "other/a", "block -"),
            (Read, "out/secret", "block hidden"),
            (Write, "out/secret", "block hidden"),
        ],
    );
}

#[test]
fn folders_above_a_grant_can_be_listed_and_created() {
    let policy = policy(&[
        "id: read, effect: allow, tools: '*', read: ['docs/api/*.md', 'x/**/*.md', '!x/private/**']",
        "id: preview, effect: dry-run, tools: '*', write: ['a/b/**', 'lab/one/**']",
        "id: write, effect: allow, tools: '*', write: ['a/c/file', 'hidden/x/**', 'frozen/x/**']",
        "id: hidden, effect: block, read: hidden",
        "id: frozen, effect: block, write: frozen",
    ]);
    assert_paths(
        &policy,
        &[
            (List, "/", "allow read"),
            (List, "docs/api", "allow read"),
            (Read, "docs", "block -"),
            (List, "doc", "block -"),
            (List, "docs/api/deeper", "block -"),
            (List, "x/any/depth", "allow read"),
            (List, "x/private", "block -"),
            (List, "hidden", "block hidden"),
            (List, "frozen", "allow write"),
            (CreateFolder, "docs", "block -"),
            (CreateFolder, "a", "allow write"),
            (Write, "a", "block -"),
            (CreateFolder, "a/b", "dry-run preview"),
            (CreateFolder, "lab", "dry-run preview"),
            (CreateFolder, "hidden", "block hidden"),
            (CreateFolder, "frozen", "block frozen"),
        ],
    );
}

#[test]
fn grants_are_the_literal_folders() {
    let policy = policy(&[
        "id: a, effect: allow, tools: tool, read: ['**', 'src/*/x', '~/notes/a.md', '!no/**'], write: 'src/**'",
        "id: b, effect: dry-run, tools: other, write: '/file'",
        "id: c, effect: block, read: '/etc/**'",
    ]);
    let grant = |folder: &str, write| Grant { folder: folder.into(), write };
    let all = [
        grant("/", true),
        grant("/home/me/notes", false),
        grant("/tmp/ws", false),
        grant("/tmp/ws/src", true),
    ];
    assert_eq!(policy.grants(), all);
    assert_eq!(policy.grants_of(&rules_for(&policy, "tool", &json!({}), &[])), all[1..]);
}

#[test]
fn a_selection_travels_and_a_foreign_one_blocks() {
    let policy = policy(&[ALLOW_ALL]);
    let selection = rules_for(&policy, "tool", &json!({}), &[]);
    assert_eq!(serde_json::from_value::<Selection>(json!(selection)).unwrap(), selection);
    for foreign in [serde_json::from_value(json!({"rules": [0, 1]})).unwrap(), Selection::default()] {
        assert_eq!(brief(policy.judge_call(&foreign)), "block -");
        assert_eq!(brief(policy.judge_path(&foreign, "/a", Read)), "block -");
        assert_eq!(policy.grants_of(&foreign), []);
    }
}

#[test]
fn a_block_in_one_file_holds_against_another() {
    let source = |rule| Source { name: "p.yaml".into(), text: file(&[rule]) };
    let sources = [source("id: no, effect: block, read: a, reason: Ask first."), source(ALLOW_ALL)];
    let policy = Policy::load(&sources, &anchors()).unwrap();
    let verdict = policy.judge_path(&rules_for(&policy, "tool", &json!({}), &[]), "/tmp/ws/a", Read);
    assert_eq!((verdict.rule, verdict.reason), (Some("no"), Some("Ask first.")));
}

#[test]
fn policies_and_errors_cross_threads() {
    fn size_if_shared<T: Send + Sync>() -> usize {
        size_of::<T>()
    }
    size_if_shared::<Policy>();
    assert_eq!(size_if_shared::<LoadError>(), size_of::<usize>());
}

#[test]
fn ask_lies_between_allow_and_dry_run() {
    let rules = [
        ALLOW_ALL,
        "id: a, effect: ask, tools: '*', write: [a, b]",
        "id: d, effect: dry-run, tools: '*', write: b",
    ];
    assert_paths(
        &policy(&rules),
        &[(Write, "a", "ask a"), (Write, "b", "dry-run d"), (Read, "a", "allow all")],
    );
    assert_paths(&policy(&rules[1..]), &[(Read, "a", "ask a"), (Read, "c", "block -")]);
    assert!(policy(&rules).can_ask("t") && !policy(&[ALLOW_ALL]).can_ask("t"));
}

#[test]
fn the_strictest_touch_decides_the_call() {
    let policy = policy(&[
        ALLOW_ALL,
        "id: a, effect: ask, tools: '*', write: a",
        "id: b, effect: block, content: { matches: bad }",
        "id: c, effect: block, tools: never",
    ]);
    let touch = |path, after| {
        let written = Some(paperclip_guardrails::Written { before: b"", after, moved_from: None });
        paperclip_guardrails::Touch { path, access: Write, written }
    };
    let touches =
        [touch("/tmp/ws/b", b""), touch("/tmp/ws/a", b""), touch("/tmp/ws/a", b""), touch("/c", b"bad")];
    let judged = |tool, count| {
        let args = json!({});
        let request = Request { touches: &touches[..count], ..request(tool, &args) };
        let (verdict, deciding) = policy.judge(&request, &History::default());
        (brief(verdict), deciding)
    };
    assert_eq!(judged("tool", 0), ("allow all".into(), None));
    assert_eq!(judged("tool", 3), ("ask a".into(), Some(1)));
    assert_eq!(judged("tool", 4), ("block b".into(), Some(3)));
    assert_eq!(judged("never", 4), ("block c".into(), None));
}

#[test]
fn a_tool_is_listed_if_a_block_only_sometimes_matches() {
    for field in
        ["when: tool == 'a'", "budget: { calls: 1 }", "until: { tools: b }", "result: { secrets: true }"]
    {
        assert!(policy(&[ALLOW_ALL, &format!("id: b, effect: block, {field}")]).could_permit("a"), "{field}");
    }
}
