//! What the linter finds, and what it leaves alone.

use paperclip_guardrails::Access::{Read, Write};
use paperclip_guardrails::{Code, Finding, INIT_POLICY, ToolShape};

use crate::*;

fn lint(sources: &[(&str, &str)]) -> Vec<Finding> {
    let text = json!({ "type": "string" });
    let tools = [
        ("read", json!({ "path": text }), Some(Read)),
        (
            "grep",
            json!({ "path": text, "pattern": text, "skip": { "type": "array", "items": text } }),
            Some(Read),
        ),
        ("delete", json!({ "path": text, "recursive": { "type": "boolean" } }), Some(Write)),
        ("write", json!({ "path": text, "content": text }), Some(Write)),
        ("move", json!({ "source": text, "destination": text }), Some(Write)),
        (
            "pay",
            json!({ "amount": { "type": "number" }, "to": text, "kind": { "enum": ["card", "wire"] } }),
            None,
        ),
        ("fetch", json!({ "url": text }), None),
        ("quote", json!({ "amount": text }), None),
    ]
    .map(|(name, properties, access)| (name, json!({ "type": "object", "properties": properties }), access));
    let shapes = tools.each_ref().map(|&(name, ref input_schema, path_access)| ToolShape {
        name,
        input_schema,
        read_only: path_access == Some(Read),
        path_access,
        path_args: path_access.map_or(Vec::new(), |_| vec!["path", "source", "destination"]),
    });
    let sources: Vec<_> =
        sources.iter().map(|&(name, text)| Source { name: name.into(), text: text.into() }).collect();
    Policy::load(&sources, &anchors()).unwrap().lint(&shapes)
}

fn in_brief(findings: &[Finding]) -> String {
    let brief = |found: &Finding| {
        format!("{} {} {}", found.rule.as_deref().unwrap_or("-"), found.severity, found.code)
    };
    findings.iter().map(brief).collect::<Vec<_>>().join(", ")
}

/// Each row has rules, separated by ` | ` and called `a`, `b` and `c`, and what is found in them.
#[track_caller]
fn assert_findings(table: &[(&str, &str)]) {
    for (rules, expected) in table {
        let rules: Vec<_> =
            rules.split(" | ").zip('a'..).map(|(rule, id)| format!("id: {id}, effect: {rule}")).collect();
        let findings = lint(&[("p.yaml", &file(&rules.iter().map(String::as_str).collect::<Vec<_>>()))]);
        assert_eq!(in_brief(&findings), *expected, "{rules:?}: {findings:#?}");
    }
}

#[test]
fn the_init_policy_has_no_findings() {
    assert_eq!(lint(&[("init", INIT_POLICY)]), []);
}

#[test]
fn every_name_and_type_is_checked_against_each_tool() {
    assert_findings(&[
        ("block, tools: [delte, mvoe]", "a error unknown-tool, a error unknown-tool"),
        ("allow, tools: [pay, not_installed]", "a warning unknown-tool"),
        ("block, tools: pay, args: {amuont: 1, to: 5}", "a error unknown-argument, a error type-mismatch"),
        ("block, tools: [delete, move], args: {path: x}", "a warning unknown-argument"),
        ("block, args: {recursive: true}", ""),
        ("block, tools: [pay, quote], args: {amount: {min: 5}}", "a warning type-mismatch"),
        ("block, tools: [pay, move], budget: {sum: {amount: 5}}", "a warning unknown-argument"),
        (
            "block, tools: pay, after: {tools: [delete, move], args: {path: x}}",
            "a warning never-matches, a warning unknown-argument",
        ),
    ]);
}

#[test]
fn requests_that_reach_too_far_or_not_far_enough_are_found() {
    assert_findings(&[
        ("allow, tools: fetch, http: ['GET *.python.org', 'http://localhost:80/**', 'http://[::1]']", ""),
        (
            "allow, tools: fetch, http: ['GET *', '*.com', 'localhost:*']",
            &["a warning wide-grant"; 3].join(", "),
        ),
        ("allow, tools: fetch, http: {host: wiki.corp, addresses: 0.0.0.0/0}", "a warning wide-grant"),
        ("allow, tools: fetch, http: {host: '*.corp', addresses: 10.0.0.0/8}", ""),
        ("ask, tools: fetch, http: '*'", ""),
        ("ask, tools: fetch, http: 'http://{a,b}.test'", "a warning plain-http"),
        ("block, http: 'http://*'", ""),
        ("allow, tools: fetch", "a warning no-network"),
        ("allow, tools: fetch | ask, tools: '*', http: a.test", ""),
        ("allow, tools: fetch, http: a.test/docs/", "a warning misleading"),
        (
            "allow, tools: fetch, http: 'http://localhost' | block, http: 'https://localhost/a'",
            "b warning misleading",
        ),
        ("allow, tools: fetch, http: 'http://localhost' | block, http: ['https://*', 'https://a.test']", ""),
        ("allow, tools: fetch, http: [www.a.test/b, '!a.test']", "a warning never-matches"),
        ("block, http: [a.test/b, '!a.test']", "a error never-matches"),
        ("block, http: [a.test, '!GET a.test']", ""),
        ("block, http: a.test, budget: {bytes_written: 1}", "a error never-matches"),
    ]);
}

#[test]
fn requests_are_compared_between_rules() {
    assert_findings(&[
        ("allow, tools: fetch, http: 'GET api.a.test/b' | block, http: a.test", "a warning shadowed"),
        ("allow, tools: fetch, http: [a.test/b/c, b.test] | block, http: a.test/b", "a warning shadowed"),
        ("allow, tools: fetch, http: a.test | block, http: 'POST a.test'", ""),
        ("allow, tools: fetch, http: a.test | block, http: ['*', '!a.test']", ""),
        ("allow, tools: fetch, http: a.test | ask, tools: '*', http: '*'", "a warning shadowed"),
        ("allow, tools: fetch, http: localhost | ask, tools: '*', http: '*'", ""),
        (
            "allow, tools: fetch, http: '*.a.test' | allow, tools: fetch, http: 'GET b.a.test'",
            "b warning redundant",
        ),
        ("block, http: A.test | block, http: {host: a.test}", "b warning duplicate"),
        ("block, http: a.test | block, read: a", ""),
    ]);
}

#[test]
fn comparisons_in_conditions_are_checked() {
    assert_findings(&[
        (r#"allow, tools: pay, when: 'args.amount == "5"'"#, "a error type-mismatch"),
        ("allow, tools: pay, when: 'true && 5 < args.to'", "a error type-mismatch"),
        (r#"allow, tools: pay, when: 'args.kind in ["card", "wires"]'"#, "a error type-mismatch"),
        (r#"allow, tools: pay, when: 'args.amount.startsWith("1")'"#, "a error type-mismatch"),
        (r#"allow, tools: pay, when: 'args.amount < 5.5 && args.to != null && args.kind == "card"'"#, ""),
        (r#"block, when: 'tool == "delete_file"'"#, "a error unknown-tool"),
        (r#"block, when: 'tool in ["delete", "writefile"]'"#, "a error unknown-tool"),
        (r#"block, tools: grep, when: 'args.path.startsWith("./src")'"#, "a error never-matches"),
        (r#"block, tools: grep, when: 'args.path.startsWith("src/") || args.pattern == "./*"'"#, ""),
        ("block, tools: read, when: args.path", "a error type-mismatch"),
        ("block, when: 1 + 1", "a error type-mismatch"),
        (r#"block, tools: delete, when: 'args.recursive.contains("x")'"#, "a error type-mismatch"),
        (r#"block, tools: grep, when: 'args.skip == "a"'"#, "a error type-mismatch"),
        (r#"block, tools: grep, when: 'args.skip.exists(it, it == "a") && size(args.skip) > 1'"#, ""),
        (r#"block, when: 'now.getHours() > "9"'"#, "a error type-mismatch"),
        ("block, when: 'args.recursive'", "a warning unknown-argument"),
        ("block, when: 'has(args.recursive) && args.recursive'", ""),
        (r#"block, when: 'tool == "delete" && args.recursive'"#, ""),
    ]);
}

#[test]
fn rules_that_can_never_match_are_found() {
    assert_findings(&[
        ("block, tools: [read, grep], write: a", "a error never-matches"),
        ("block, tools: read, content: {matches: x}", "a error never-matches"),
        ("block, tools: delete, content: {matches: x}", "a error never-matches"),
        ("block, tools: [delete, write], content: {matches: x}", ""),
        ("block, tools: read, budget: {bytes_written: 5}", "a error never-matches"),
        ("block, args: {path: 'src/**'}", "a error never-matches"),
        ("block, tools: grep, args: {path: {glob: 'src/**'}, pattern: 'a*'}", ""),
        ("allow, tools: delete | ask, tools: delete, write: a.md, repeats: 2", "a warning no-files"),
        ("block, tools: [read, delete], write: a", ""),
        ("block, tools: [pay, '!p*']", "a error never-matches"),
        ("allow, tools: read, read: ['!src/**', src/main.rs]", "a warning never-matches"),
        ("block, read: ['a/*.pem', '**/b', '!**']", "a error never-matches"),
        ("block, read: [a, b, '!a/**']", ""),
        ("block, when: 'false'", "a error never-matches"),
        ("allow, tools: pay | block, tools: pay, until: {tools: quote}", "b warning never-matches"),
        ("allow, tools: [pay, quote] | block, tools: pay, until: {tools: quote}", ""),
        ("allow, tools: [pay, quote] | block, until: {tools: quote}", "b warning never-matches"),
        ("allow, tools: read", "a warning no-files"),
        ("allow, tools: [read, delete], read: a", "a warning no-files"),
        ("allow, tools: delete | ask, tools: delete, write: a.md", ""),
    ]);
}

#[test]
fn globs_that_do_other_than_they_seem_to_are_found() {
    assert_findings(&[
        ("allow, tools: read, write: a", "a warning misleading"),
        ("ask, tools: read, write: a.md", "a warning misleading"),
        ("ask, tools: delete, write: x/pub", "a warning misleading"),
        ("dry-run, tools: read, read: '**/{a.md,pub}'", "a warning misleading"),
        ("ask, tools: delete, write: [x/pub, x/pub/**, y/, Makefile, LICENSE, a.md]", ""),
    ]);
}

#[test]
fn a_blocked_write_that_still_grants_reading_is_not_to_be_removed() {
    let rules =
        ["id: a, effect: allow, tools: [read, write], write: x/**", "id: b, effect: block, write: x/**"];
    let findings = lint(&[("p.yaml", &file(&rules))]);
    assert!(findings[0].message.ends_with("only grants reading") && !findings[0].remedy.contains("remove"));
}

#[test]
fn rules_under_a_stricter_one_are_found() {
    assert_findings(&[
        ("allow, tools: delete, write: 'a/b/*.md' | ask, tools: '*', write: 'a/**'", "a warning shadowed"),
        ("allow, tools: delete, write: 'a/**' | ask, tools: '*', write: 'a/b/**'", ""),
        (
            "allow, tools: delete, read: b, write: a | dry-run, tools: delete, write: '*'",
            "a warning shadowed",
        ),
        ("allow, tools: delete, write: 'Keys/*.pem' | block, read: keys", "a warning shadowed"),
        ("allow, tools: read, read: 'a/**/*.pem' | block, read: '**/*.pem'", "a warning shadowed"),
        ("allow, tools: read, read: .env | block, read: ['**/.env*', '!**/*.example']", "a warning shadowed"),
        ("allow, tools: read, read: .env.example | block, read: ['**/.env*', '!**/*.example']", ""),
        ("allow, tools: read, read: a | block, read: '**/tmp'", ""),
        ("allow, tools: read, read: a | block, tools: 'r*'", "a warning shadowed"),
        ("allow, tools: read, read: a | ask, tools: read", ""),
        ("allow, tools: pay, args: {amount: {max: 5}} | ask, tools: pay", "a warning shadowed"),
        (
            "allow, tools: pay, args: {amount: {min: 9}} | ask, tools: pay, args: {amount: {above: 5}}",
            "a warning shadowed",
        ),
        ("allow, tools: pay, args: {amount: {min: 5}} | ask, tools: pay, args: {amount: {above: 5}}", ""),
        ("allow, tools: pay | block, tools: pay, budget: {calls: 5}", ""),
    ]);
}

#[test]
fn rules_that_add_nothing_are_found_and_one_of_each_is_kept() {
    assert_findings(&[
        (
            "block, read: [a, b] | block, read: '{b,a}' | block, read: [./a, b]",
            "b warning duplicate, c warning duplicate",
        ),
        ("block, repeats: 5 | block, repeats: 5 | block, repeats: 6", "b warning duplicate"),
        ("allow, tools: pay, when: 'args.amount < 5' | allow, tools: [pay, quote]", "a warning redundant"),
        ("ask, tools: pay, args: {to: [x, y]} | ask, tools: pay, args: {to: x}", "b warning redundant"),
        ("block, read: a/b | block, read: a", "a warning redundant"),
        ("block, read: a/b, reason: Ask for a copy. | block, read: a", ""),
    ]);
    let [one, other] = ["a", "b"].map(|id| file(&[&format!("id: {id}, effect: block, read: x")]));
    assert_eq!(lint(&[("organisation.yaml", &one), ("project.yaml", &other)]), []);
}

#[test]
fn wide_grants_are_found() {
    assert_findings(&[
        ("allow, tools: read, read: '/**/*.md'", "a warning wide-grant"),
        ("allow, tools: read, read: '~/**'", "a warning wide-grant, a warning exposed-secret"),
        ("allow, tools: read, read: '../*/src/**'", "a warning wide-grant"),
        ("allow, tools: read, read: ['../assets/**', '~/notes/**', '~/*.md', /data/]", ""),
        ("allow, tools: delete, write: '**'", "a warning exposed-secret, a warning exposed-settings"),
        ("allow, tools: delete, write: ['**', '!.git'] | block, read: '**/.env'", ""),
        (
            "allow, tools: [delete, move], write: '.git/**' | block, tools: delete, write: .git",
            "a warning exposed-settings",
        ),
        ("allow, tools: delete, write: '.git/**' | ask, tools: delete", ""),
        ("allow, tools: delete, write: '/usr/**'", "a warning wide-grant"),
        ("allow, tools: delete, write: '~/.config/**'", "a warning wide-grant"),
        ("allow, tools: delete, read: '/usr/**', write: ['~/.cache/app/**', '/tmp/out/**']", ""),
        ("allow, tools: delete, write: ~/.ssh/authorized_keys", "a warning exposed-settings"),
        ("allow, tools: delete, write: '.git/hooks/**'", "a warning exposed-settings"),
        ("allow, tools: pay, args: {to: {matches: '^bob'}}", "a warning unanchored"),
        ("allow, tools: pay, args: {to: {matches: '^bob|eve$'}}", "a warning unanchored"),
        ("allow, tools: pay, args: {to: {matches: '^(bob|eve)$', not: {matches: x}}}", ""),
        ("block, tools: pay, args: {to: {matches: eve}}", ""),
    ]);
}

#[test]
fn a_wide_grant_is_shown_at_its_own_entry() {
    let rules = file(&["id: r, effect: allow, tools: read, read: [$all, '{a,b}', $none, '!$none']"]);
    let findings = lint(&[("p.yaml", &format!("{rules}paths: {{all: [a, '~/'], none: b}}"))]);
    let columns: Vec<_> =
        findings.iter().map(|found| (found.code, found.place.as_ref().unwrap().column)).collect();
    assert_eq!(columns, [(Code::WideGrant, 46), (Code::ExposedSecret, 46)]);
}

#[test]
fn a_name_is_unused_only_if_no_file_uses_it() {
    let names =
        "version: 1\nlists:\n  payers: [pay]\n  people: [bob]\n  spare: [1]\npaths:\n  a: a\n  b: b\n";
    let rules = file(&["id: r, effect: block, tools: $payers, read: $a, when: 'args.to in lists.people'"]);
    let findings = lint(&[("names.yaml", names), ("rules.yaml", &rules)]);
    let places: Vec<_> =
        findings.iter().map(|found| (found.code, found.place.as_ref().unwrap().to_string())).collect();
    assert_eq!(
        places,
        [(Code::UnusedName, "names.yaml:5:3".into()), (Code::UnusedName, "names.yaml:8:3".into())]
    );
}

#[test]
fn one_shadowed_rule_is_found_among_thousands_that_are_alike() {
    for (field, stricter) in
        [("write: 'd#/**'", "write: d2999"), ("args: {path: p#}", "args: {path: [q, p2999]}")]
    {
        let rule =
            |n| format!("id: r{n}, effect: ask, tools: delete, {}", field.replace('#', &format!("{n}")));
        let rules: Vec<_> =
            (0..3000).map(rule).chain([format!("id: z, effect: block, {stricter}")]).collect();
        let findings = lint(&[("p.yaml", &file(&rules.iter().map(String::as_str).collect::<Vec<_>>()))]);
        assert_eq!(in_brief(&findings), "r2999 warning shadowed");
    }
}

#[test]
fn the_manual_lists_every_code() {
    let page = include_str!("../../../docs/lint.md");
    let listed: Vec<_> =
        page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()?.parse().ok()).collect();
    assert_eq!(Code::ALL, listed as Vec<Code>);
}
