//! Explanations of why rules match, or nearly do.

use paperclip_guardrails::{HttpRequest, Stage, Touch, Written};

use super::*;

/// Each field of each rule as `ID+ FIELD- why`, where `+` is a match.
fn lines(policy: &Policy, request: &Request, history: &History) -> Vec<String> {
    let sign = |matched| if matched { '+' } else { '-' };
    let explanations = policy.explain(request, history);
    let fields = explanations.iter().flat_map(|rule| rule.fields.iter().map(move |field| (rule, field)));
    fields
        .map(|(rule, field)| {
            format!(
                "{}{} {}{} {}",
                rule.rule.id,
                sign(rule.matched),
                field.field,
                sign(field.matched),
                field.why
            )
        })
        .collect()
}

#[track_caller]
fn assert_says(lines: &[String], expected: &[&str]) {
    for line in expected {
        assert!(lines.iter().any(|said| said == line), "no `{line}` in {lines:#?}");
    }
}

fn writing(policy: &Policy, path: &str, text: &str) -> Vec<String> {
    let written = Some(Written { before: b"", after: text.as_bytes(), moved_from: None });
    let touches = &[Touch { path: &absolute(path), access: Access::Write, written }];
    lines(policy, &Request { touches, ..request("save", &json!({})) }, &History::default())
}

#[test]
fn rules_are_listed_with_their_places() {
    let policy = policy(&["id: b, effect: block", "id: a, effect: block"]);
    let places: Vec<_> = policy.rule_ids().iter().map(|rule| (rule.id, rule.file, rule.line)).collect();
    assert_eq!(places, [("a", "p.yaml", 4), ("b", "p.yaml", 3)]);
}

#[test]
fn a_request_is_told_against_the_entry_that_settles_it() {
    let policy = policy(&[
        "id: a, effect: allow, tools: fetch, http: [b.test, 'GET a.test', 'a.test/docs/**']",
        "id: b, effect: block, read: x, http: a.test/admin",
        "id: c, effect: ask, tools: fetch, http: {method: [PUT, POST]}",
        "id: d, effect: allow, tools: fetch, http: ['*', '!a.test']",
        "id: e, effect: allow, tools: fetch, read: x",
    ]);
    let (method, url) = &crate::http::split("POST https://a.test/Admin?key=1");
    let (args, requests) = (json!({}), &[HttpRequest { method, url }]);
    assert_says(
        &lines(&policy, &Request { requests, ..request("fetch", &args) }, &History::default()),
        &[
            "a- http- `POST https://a.test/Admin` misses `a.test/docs/**` in its path, `GET a.test` in its method, \
             `b.test` in its host",
            "b+ read/http+ `POST https://a.test/Admin` matches `a.test/admin`, as a restriction reads it",
            "c+ http+ `POST https://a.test/Admin` is restricted by `{ method: PUT or POST }`, which does not grant it",
            "d- http- `POST https://a.test/Admin` matches `*` but is taken out by the exclusion of `a.test`",
            "e- read- the call touches no file",
        ],
    );
    assert_says(&writing(&policy, "a", ""), &["b- read/http- writing `a` misses `x`"]);
}

#[test]
fn a_path_is_told_against_the_glob_that_settles_it() {
    let rules = file(&[
        "id: a, effect: allow, tools: save, write: ['docs/**', 'src/**', '!src/gen']",
        "id: b, effect: ask, tools: save, write: $code",
        "id: c, effect: allow, tools: save, read: '**'",
        "id: d, effect: block, content: { matches: 'KEY\\d' }",
        "id: e, effect: allow, tools: other, write: 'src/**'",
        "id: far, effect: allow, tools: other, write: 'lib/**'",
    ]);
    let policy = load_file(&format!("{rules}paths: {{ code: ['src/**', '!**/*.md'] }}"), &anchors()).unwrap();
    let said = writing(&policy, "src/gen/a.md", "KEY1");
    assert_says(
        &said,
        &[
            "a- write- writing `src/gen/a.md` matches `src/**` but is taken out by `!src/gen`",
            "b- write- writing `src/gen/a.md` misses `$code` (it matches `src/**` but is taken out by `!**/*.md`)",
            "c- read- writing `src/gen/a.md` matches `**` of `read`, which grants no writing",
            "d+ content+ writing `src/gen/a.md` brings in a match of `KEY\\d`",
            "e- tools- `save` is not among `other`",
        ],
    );
    assert!(!said.iter().any(|line| line.starts_with("far")));
    assert_says(
        &writing(&policy, "srx/a", ""),
        &[
            "a- write- writing `srx/a` misses `src/**`, `docs/**`",
            "d- content- writing `srx/a` brings in no match of `KEY\\d`",
        ],
    );
}

#[test]
fn an_argument_is_told_against_the_test_that_settles_it() {
    let policy = policy(&[
        "id: a, effect: allow, tools: pay, args: { n: { above: 0, max: 100 }, to.mail: { matches: '@a$' }, x: 1 }",
        "id: b, effect: block, args: { unit: { min: 1 } }",
    ]);
    let args = json!({ "n": 150, "to": [{ "mail": "x@a" }, { "mail": "x@b" }], "unit": "EUR" });
    assert_says(
        &lines(&policy, &request("pay", &args), &History::default()),
        &[
            "a- args.n- 150 fails `max: 100`",
            "a- args.to.mail- \"x@b\" fails `matches: @a$`",
            "a- args.x- it is absent or empty, which never matches",
            "b+ args.unit+ \"EUR\" is doubtful under `min: 1`, and doubt restricts",
        ],
    );
}

#[test]
fn a_condition_is_told_by_its_false_or_failing_part() {
    let policy = policy(&[
        r#"id: a, effect: allow, tools: pay, when: '(tool != "a&&b" && true) && args.n < 100 && tool == "pay"'"#,
        "id: b, effect: allow, tools: pay, when: 'args.n < 1 && true || false'",
        "id: c, effect: allow, tools: pay, when: 'true && args.force'",
    ]);
    assert_says(
        &lines(&policy, &request("pay", &json!({ "n": 150 })), &History::default()),
        &[
            "a- when- `args.n < 100` is false (args.n is 150)",
            "b- when- `args.n < 1 && true || false` is false (args.n is 150)",
            "c+ when- `args.force` fails because `force` is absent, which blocks the call (args.force is absent)",
        ],
    );
}

#[test]
fn session_fields_tell_what_is_used_and_what_has_run() {
    let policy = policy(&[
        "id: a, effect: block, budget: { sum: { n: 100 }, per: 1h }",
        "id: b, effect: block, after: { tools: pay }, until: { tools: test }, repeats: 3",
    ]);
    let (args, mut history) = (json!({ "n": 60.5 }), History::default());
    policy.note(Stage::Running, &request("pay", &args), &mut history);
    assert_says(
        &lines(&policy, &request("pay", &args), &history),
        &[
            "a+ budget+ over 100 in `n` per 1h (sum.n: 60.5 used, and this call adds 60.5)",
            "b- after+ a call of `pay` has run",
            "b- until+ a call of `test` has not succeeded",
            "b- repeats- this call has not been made more than 3 times in a row",
        ],
    );
}

#[test]
fn among_ten_thousand_rules_the_nearest_comes_first() {
    let rules: Vec<_> = (0..10_000)
        .map(|n| format!("id: r{n}, effect: allow, tools: save, write: 'team{n}/out/**'"))
        .collect();
    let said = writing(&policy(&rules.iter().map(String::as_str).collect::<Vec<_>>()), "team7351/src/a", "");
    assert_eq!(said[1], "r7351- write- writing `team7351/src/a` misses `team7351/out/**`");
    assert_eq!(said.len(), 20);
}

#[test]
fn a_call_that_follows_itself_is_explained_as_it_is_judged() {
    let policy = policy(&[ALLOW_ALL, "id: leak, effect: block, write: pub, after: {read: hr}"]);
    let touch = |path, access| Touch { path, access, written: None };
    let touches = &[touch("/tmp/ws/hr/a", Access::Read), touch("/tmp/ws/pub/a", Access::Write)];
    let (args, history) = (json!({}), History::default());
    let request = Request { touches, ..request("move", &args) };
    assert!(
        lines(&policy, &request, &history)
            .iter()
            .any(|line| line.starts_with("leak+ after+ this call itself"))
    );
    assert_eq!(policy.matching(&request, &history), ["all", "leak"]);
}
