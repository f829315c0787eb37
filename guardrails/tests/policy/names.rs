//! Named lists and path sets, and several files as one policy.

use paperclip_guardrails::Access::{List, Read, Write};
use paperclip_guardrails::ToolShape;

use crate::*;

/// The names are defined in a second file.
fn load_with(names: &str, rules: &[&str]) -> Result<Policy, LoadError> {
    let files = [("p.yaml", file(rules)), ("names.yaml", format!("version: 1\n{names}"))];
    Policy::load(&files.map(|(name, text)| Source { name: name.into(), text }), &anchors())
}

fn call(policy: &Policy, tool: &str, args: Value) -> String {
    brief(policy.judge(&request(tool, &args), &History::default()).0)
}

#[test]
fn lists_of_tools() {
    let rules = [
        "id: a, effect: allow, tools: [$editors, grep, $readers]",
        "id: b, effect: ask, tools: $editors",
        "id: c, effect: dry-run, tools: ['x*', '!$exempt']",
    ];
    let names = "lists: { editors: [write, read_mail], readers: ['read_*', '!read_mail', '!read_key'], exempt: [xb] }";
    let policy = load_with(names, &rules).unwrap();
    let verdicts = ["write", "grep", "read_file", "read_mail", "read_key", "xa", "xb"];
    assert_eq!(
        verdicts.map(|tool| call(&policy, tool, json!({}))),
        ["ask b", "allow a", "allow a", "ask b", "block -", "dry-run c", "block -"]
    );
}

#[test]
fn lists_of_values() {
    for (matcher, passing) in [
        ("$money", "EUR no"),
        ("{ in: $money }", "EUR no"),
        ("{ one_of: [$money, GBP] }", "EUR no GBP"),
        ("{ not: $money }", "GBP $money $5"),
        ("[$$money, $5]", "$money $5"),
    ] {
        let rule = format!("id: a, effect: allow, tools: pay, args: {{ to: {matcher} }}");
        let policy = load_with("lists: { money: [EUR, no] }", &[&rule]).unwrap();
        let values = ["EUR", "no", "GBP", "$money", "$5"].into_iter();
        let passed: Vec<_> =
            values.filter(|to| call(&policy, "pay", json!({ "to": to })) == "allow a").collect();
        assert_eq!(passed.join(" "), passing, "{matcher}");
    }
}

#[test]
fn a_sets_exclusion_takes_only_from_that_set() {
    let rules = [
        "id: a, effect: allow, tools: '*', write: [$sources, 'src/generated/keep/**', '!**/*.lock']",
        "id: b, effect: block, write: $hooks",
    ];
    let policy =
        load_with("paths: { sources: ['src/**', '!src/generated/**'], hooks: src/hooks }", &rules).unwrap();
    let table = [
        (Write, "src/a", "allow a"),
        (Write, "src/generated/a", "block -"),
        (Write, "src/generated/keep/a", "allow a"),
        (Write, "src/a.lock", "block -"),
        (Write, "src/HOOKS/a", "block b"),
        (List, "/tmp/ws", "allow a"),
    ];
    assert_paths(&policy, &table);
    let folders: Vec<_> = policy.grants().into_iter().map(|grant| grant.folder).collect();
    assert_eq!(folders, ["/tmp/ws/src", "/tmp/ws/src/generated/keep"]);
}

#[test]
fn a_whole_set_can_be_excluded() {
    let names = "paths: { public: ['docs/**', '!docs/drafts'], private: [hr] }";
    let blocking = load_with(names, &[ALLOW_ALL, "id: b, effect: block, read: ['**', '!$public']"]).unwrap();
    let table =
        [(Read, "docs/a", "allow all"), (Read, "DOCS/a", "block b"), (Read, "docs/Drafts/a", "block b")];
    assert_paths(&blocking, &table);
    let allowing =
        load_with(names, &["id: a, effect: allow, tools: '*', read: ['**', '!$private']"]).unwrap();
    assert_paths(&allowing, &[(Read, "a", "allow a"), (Read, "hr/a", "block -"), (List, "hr", "block -")]);
}

#[test]
fn a_second_file_cannot_redefine_a_name() {
    for section in ["lists", "paths"] {
        let source =
            |name: &str| Source { name: name.into(), text: format!("version: 1\n{section}:\n  a: [b]") };
        let error = Policy::load(&[source("org.yaml"), source("project.yaml")], &anchors()).unwrap_err();
        assert!(
            error.to_string().starts_with("project.yaml:3:3: `a` is already defined at org.yaml:3"),
            "{error}"
        );
    }
}

#[test]
fn a_version_without_quotes_never_passes_for_another() {
    let rules = [ALLOW_ALL, "id: b, effect: block, args: { v: [1.10, 2.0.1] }"];
    assert_eq!(call(&policy(&rules), "tool", json!({ "v": "1.10" })), "block b");
    assert_eq!(call(&policy(&rules), "tool", json!({ "v": "1.2" })), "allow all");
    for field in ["args: { v: $good }", "when: args.v in lists.good"] {
        let policy =
            load_with("lists: { good: [1.10] }", &[&format!("id: a, effect: allow, tools: t, {field}")])
                .unwrap();
        assert!(call(&policy, "t", json!({ "v": "1.1" })).starts_with("block"));
    }
}

/// If each rule had its own copy, this would take gigabytes.
#[test]
fn many_rules_share_large_names() {
    let items: Vec<_> = (0..5000).map(|n| format!("n{n}")).collect();
    let names = format!("lists: {{ l: [{0}] }}\npaths: {{ p: [{0}] }}", items.join(", "));
    let fields = "effect: allow, tools: [$l, other], args: { a: $l }, write: $p";
    let rules: Vec<_> = (0..10_000).map(|n| format!("id: r{n}, {fields}")).collect();
    let policy = load_with(&names, &rules.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
    let input_schema = &json!({ "properties": { "a": { "type": "string" } } });
    policy
        .check_against(&[ToolShape {
            name: "other",
            input_schema,
            read_only: false,
            path_access: None,
            path_args: Vec::new(),
        }])
        .unwrap();
    assert_eq!(policy.grants().len(), 1);
    assert_eq!(call(&policy, "n4999", json!({ "a": "n0" })), "allow r0");
}
