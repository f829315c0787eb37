//! Rules on what a tool returns. Every secret here is put together at run time, and is nobody's.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::*;

const SECRETS: &str = "id: s, effect: redact, result: { secrets: true }";
const HIDDEN: &str = "[redacted by rule s]";

/// The result as the planner gets it, or the verdict that blocks it.
fn screened(rules: &[&str], mut result: Value) -> Value {
    let policy = policy(rules);
    match policy.screen(&rules_for(&policy, "tool", &json!({}), &[]), &mut result) {
        Ok(_) => result,
        Err(verdict) => brief(verdict).into(),
    }
}

fn without_secrets(text: &str) -> String {
    screened(&[SECRETS], text.into()).as_str().unwrap().into()
}

fn run(length: usize) -> String {
    "A7".chars().cycle().take(length).collect()
}

fn marker(end: &str, kind: &str) -> String {
    format!("{0}{end} {1}{0}", "-".repeat(5), kind.replace('_', "PRIVATE KEY"))
}

#[test]
fn tokens_are_redacted_whole() {
    let shapes = [
        ("AK|IA", 16),
        ("AI|za", 35),
        ("ya|29.", 60),
        ("abc8|Q~", 34),
        ("gh|p_", 36),
        ("github|_pat_", 82),
        ("gl|pat-", 20),
        ("np|m_", 36),
        ("xo|xb-1234-5678-", 24),
        ("hooks.slack|.com/services/T0/B0/", 24),
        ("123456789:|AA", 33),
        ("sk|_live_", 24),
        ("sk|-ant-api03-", 95),
        ("sk|-proj-", 120),
        ("sk|-", 48),
        ("h|f_", 34),
        ("gs|k_", 52),
        ("ey|JhbGciOiJ9.ey|JzdWIiOjF9.", 43),
    ];
    for (prefix, length) in shapes {
        let token = prefix.replace('|', "") + &run(length);
        assert_eq!(without_secrets(&format!("KEY=\"{token}\" é")), format!("KEY=\"{HIDDEN}\" é"), "{prefix}");
        assert!(!without_secrets(&format!(r"a\n{token}")).contains("A7"), "{prefix}");
    }
    let named = format!("aws_secret_access_key = {}", run(40));
    assert_eq!(without_secrets(&named), format!("aws_secret_access_key = {HIDDEN}"));
    let url = |password: &str| format!("see db://me:{password}@db.test/a@b and kv://:{password}@kv.test");
    assert_eq!(without_secrets(&url("p@ss:w#rd")), url(HIDDEN));
}

#[test]
fn ordinary_text_is_left_alone() {
    let text = format!(
        "task-{0} https://a.test:8080/x@y git@a.test:b/c.git ssh://git@a.test\n{1}\n{2}\n{3}",
        "0123456789abcdef".repeat(4),
        marker("BEGIN", "PUBLIC KEY"),
        run(64),
        marker("END", "PUBLIC KEY"),
    );
    assert_eq!(without_secrets(&text), text);
}

#[test]
fn a_private_key_goes_whole_however_it_is_cut_or_prefixed() {
    let filler = ["keep me"; 8].map(String::from);
    for kind in ["_", "RSA _", "OPENSSH _", "PGP _ BLOCK"] {
        let headers =
            [marker("BEGIN", kind), "Proc-Type: 4,ENCRYPTED".into(), "DEK-Info: x".into(), String::new()];
        let key = [&headers[..], &[run(64), run(64), run(64), run(8), "=A7A7".into(), marker("END", kind)]]
            .concat();
        let cuts = (1..=key.len()).flat_map(|kept| [&key[..kept], &key[key.len() - kept..]]);
        for part in cuts {
            for (prefix, end) in [("", "\n"), ("", "\r\n"), ("keys/a b.txt:#:", "\n"), ("  #\t", "\n")] {
                let lines = filler.iter().chain(part).chain(&filler).enumerate();
                let text: String =
                    lines.map(|(at, line)| prefix.replace('#', &at.to_string()) + line + end).collect();
                let shown = without_secrets(&text);
                assert!(!shown.contains("A7") && shown.matches("keep me").count() >= 14, "{text}\n{shown}");
            }
            assert!(!without_secrets(&part.join(r"\n")).contains("A7"));
        }
    }
}

#[test]
fn text_that_is_all_near_misses_takes_one_pass() {
    let token = format!("AK{}{}", "IA", run(16));
    let pieces = [format!("eyJ-{token}-"), "a://b:".into(), marker("BEGIN", "_"), marker("END", "_") + "\n"];
    for piece in pieces {
        assert!(!without_secrets(&piece.repeat((1 << 20) / piece.len())).contains(&token));
    }
}

#[test]
fn overlapping_matches_leave_nothing_in_any_order() {
    let mut rules = [
        "id: b, effect: redact, result: { matches: abcd }",
        "id: a, effect: redact, result: { matches: cdef }",
        "id: c, effect: redact, result: { matches: 'b|fg|redacted|rule|z' }",
    ];
    for _ in 0..3 {
        rules.rotate_left(1);
        assert_eq!(screened(&rules, json!("-abcdefg-z")), "-[redacted by rule a]-[redacted by rule c]");
    }
    let policy = policy(&rules);
    let selected = rules_for(&policy, "tool", &json!({}), &[]);
    assert_eq!(policy.screen(&selected, &mut json!(["z", "cdef", "z"])), Ok(vec!["a", "c"]));
}

#[test]
fn a_block_sees_the_text_before_it_is_redacted() {
    let rules = [
        "id: a, effect: redact, result: { matches: '[0-9]+' }",
        "id: c, effect: block, result: { matches: '12' }",
        "id: b, effect: block, result: { matches: '^34|redacted' }",
    ];
    assert_eq!(screened(&rules, json!(["12", "x\n34"])), "block b");
    assert_eq!(screened(&rules, json!("56")), "[redacted by rule a]");
}

#[test]
fn keys_and_numbers_are_screened_too() {
    let result = json!({ "1234": [1234, 12, true, null], "5678": { "a": "é1234é" } });
    let expected =
        json!({ HIDDEN: [HIDDEN, 12, true, null], format!("{HIDDEN} (2)"): { "a": format!("é{HIDDEN}é") } });
    assert_eq!(screened(&[r"id: s, effect: redact, result: { matches: '\d{4}' }"], result), expected);
}

#[test]
fn a_file_in_base64_is_screened_as_the_file() {
    let token = format!("AK{}{}", "IA", run(16));
    let media = |text: &str| {
        let encoded = STANDARD.encode([b"\xff\0 ", text.as_bytes()].concat());
        json!({ "content": [
            { "type": "image", "mimeType": "image/svg+xml", "data": encoded },
            { "type": "resource", "resource": { "mimeType": "application/octet-stream", "blob": encoded } },
        ]})
    };
    assert_eq!(screened(&[SECRETS], media(&token)), media(HIDDEN));
    assert_eq!(screened(&["id: b, effect: block, result: { secrets: true }"], media(&token)), "block b");
    assert_eq!(screened(&[SECRETS], media("plain")), media("plain"));
    // A token can itself be valid base64.
    assert_eq!(screened(&[SECRETS], json!({ "data": token })), json!({ "data": HIDDEN }));
}

#[test]
fn a_rule_on_results_is_no_verdict_on_the_call() {
    let narrow = "id: b, effect: block, tools: grep, args: { n: 1 }, result: { matches: x }";
    let (alone, with_allow) = (policy(&[SECRETS]), policy(&[narrow, ALLOW_ALL]));
    assert_eq!(brief(alone.judge_call(&rules_for(&alone, "grep", &json!({}), &[]))), "block -");
    assert!(!alone.could_permit("grep") && policy(&[SECRETS, ALLOW_ALL]).could_permit("grep"));
    for (tool, n, screens) in [
        ("grep", json!(1), true),
        ("grep", json!("?"), true),
        ("grep", json!(2), false),
        ("ls", json!(1), false),
    ] {
        let rules = rules_for(&with_allow, tool, &json!({ "n": n }), &[]);
        assert_eq!(
            (brief(with_allow.judge_call(&rules)), with_allow.screens(&rules)),
            ("allow all".into(), screens)
        );
    }
}
