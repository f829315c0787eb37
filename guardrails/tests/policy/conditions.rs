//! `when`.

use crate::*;

/// What a condition does in an `allow` and in a `block`, as `true`, `false`, `doubt` or why it failed.
fn outcome(condition: &str, request: &Request) -> String {
    let [allowing, blocking] = ["allow", "block"].map(|effect| {
        let rule = format!("id: it, effect: {effect}, tools: '*', when: {}", json!(condition));
        let text = format!("{}lists: {{ money: [EUR, USD], sizes: [1, 2.5] }}", file(&[&rule]));
        let policy = load_file(&text, &anchors()).unwrap();
        let rules = policy.select(request, &History::default());
        let verdict = policy.judge_call(&rules);
        match rules.failure() {
            Some(failure) if brief(verdict) == "block it" => Err(failure.to_owned()),
            Some(_) => panic!("{condition} failed, and gave {verdict:?}"),
            None => Ok(verdict.rule.is_some()),
        }
    });
    match (allowing, blocking) {
        (Ok(false), Ok(true)) => "doubt".into(),
        (allowing, blocking) if allowing != blocking => panic!("{condition}: {allowing:?}, but {blocking:?}"),
        (Ok(answer), _) => answer.to_string(),
        (Err(failure), _) => failure,
    }
}

#[track_caller]
fn assert_outcomes(request: &Request, table: &[(&str, &str)]) {
    let outcomes =
        table.iter().map(|(condition, expected)| (condition, expected, outcome(condition, request)));
    let wrong = outcomes.filter(|(_, expected, outcome)| !outcome.contains(**expected));
    let wrong: Vec<_> =
        wrong.map(|(condition, _, outcome)| format!("{condition:.200} gave {outcome}")).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_condition_sees_the_call_the_caller_the_time_and_the_lists() {
    let args = json!({ "amount": 5, "rate": 0.5, "to": { "x-y": ["a", "b"] }, "in": "EUR", "none": null, "big": u64::MAX });
    let claims = json!({ "team": "billing", "level": 3 }).as_object().unwrap().clone();
    let caller = Caller { subject: "agent".into(), scopes: vec!["tool:*".into()], claims };
    let now = "2026-03-02T08:30:00Z".parse().unwrap();
    let holding = [
        "tool == 'pay' && session.id == 's' && session.calls == 0 && session.tools.pay == 0",
        "args.amount + 1 == 6 && args.amount == 5.0 && args.amount > 4.5 && args.rate < 1 && args.big > 0",
        "args.to['x-y'][1] == 'b' && args.to['x-y'].all(x, x.matches('^[ab]$')) && matches(tool, 'ay')",
        "args.to['x-y'].map(x, x + '!').filter(x, x != 'a!') == ['b!'] && [1, 2].exists_one(n, n > 1)",
        "has(args.amount) && !has(args.other) && 'rate' in args && !('other' in args) && args.none == null",
        "size(args) == 6 && args.exists(key, key == 'rate') && args[tool == 'pay' ? 'amount' : 'rate'] == 5",
        "caller.subject == 'agent' && 'tool:*' in caller.scopes && caller['claims'].team == 'billing'",
        "has(caller.claims.level) && !has(caller.claims.admin) && size(caller.claims) == 2 && has(caller.subject)",
        "args['in'] in lists.money && !('GBP' in lists.money) && 1.0 in lists.sizes && !(1 in [])",
        "now.getHours() == 8 && now.getHours('Europe/Paris') == 9 && now.getDayOfWeek() == 1",
        "now - duration('1h') < timestamp('2026-03-02T08:00:00Z') && type(args.amount) == int",
        r#"!!true && !!!false && --1 == 1 && -(-args.amount) == 5 && 'a\'"' == "a'\"" && r'\d' == '\\d'"#,
        "[now.getFullYear(), now.getMonth(), now.getDate(), now.getDayOfMonth(), now.getDayOfYear()] == [2026, 2, 2, 1, 60]",
        "[now.getMinutes('+05:45'), now.getSeconds(), (now + duration('1.5s')).getMilliseconds()] == [15, 0, 500]",
        "(now + duration('2400h')).getHours('Europe/Paris') == 10 && now.getDayOfWeek('-09:00') == 0",
        "now - timestamp('2026-03-02T08:00:00+01:00') == duration('1h30m') && duration('-90m').getHours() == -1",
        "timestamp(int(now)) == now && string(now) == '2026-03-02T08:30:00Z' && string(duration('1m')) == '60s'",
        "duration('1h') + now > now && duration('1h') - duration('1m') + duration('1s') < duration('1h')",
        "{'a': args.amount}.a == 5 && string(args.amount).startsWith('5') // a comment",
    ];
    let request = Request { caller: &caller, now, ..request("pay", &args) };
    assert_outcomes(&request, &holding.map(|condition| (condition, "true")));
    assert_outcomes(&request, &[("args.amount > 5", "false"), ("tool.matches('^ay')", "false")]);
}

#[test]
fn an_error_blocks_and_names_the_rule_unless_the_answer_is_the_same_either_way() {
    let args = json!({ "n": 5, "text": "5", "list": [1, "x"], "least": i64::MIN });
    let table = [
        ("args.absent > 1", "Its condition failed, because `absent` is absent."),
        ("args.n", "needs a value of type bool"),
        ("args.text > 1", "wrong type"),
        ("args.text == 5", "needs a value of type int"),
        ("args.n != '5'", "needs a value of type string"),
        ("args.text in lists.sizes", "needs a value of type int"),
        ("args.n.matches('5')", "needs a value of type string"),
        ("args.list[2] == 1", "absent"),
        ("args.list.all(x, x > 0)", "wrong type"),
        ("1 / (args.n - 5) == 1", "divides by zero"),
        ("args.absent > 1 || true", "true"),
        ("args.absent > 1 && false", "false"),
        ("args.absent > 1 || false", "is absent"),
        ("args.absent > 1 && true", "is absent"),
        ("!(args.absent > 1)", "is absent"),
        // Each of these would overflow, and so abort, if it were not checked.
        ("-args.least > 0", "out of range"),
        ("args.least / -1 > 0", "out of range"),
        ("args.least % -1 > 0", "out of range"),
        ("now + duration('87000000h') > now", "out of range"),
        ("now - duration('-1e99h') > now", "`duration` cannot take"),
        ("duration('--infh') > duration('0s')", "`duration` cannot take"),
        ("timestamp(args.least) < now", "`timestamp` cannot take"),
        ("duration('1h30') > duration('0s')", "`duration` cannot take"),
        ("now.getHours('Europe/Pariss') > 0", "`getHours` cannot take"),
        ("now == duration('1h')", "needs a value of type duration"),
        ("now + now > now", "needs a value of type duration"),
        ("now > 1", "failed"),
        ("now", "failed"),
        ("now - duration('-9223372036854775808s') > now", "out of range"),
        ("timestamp('0001-01-01T00:00:00Z').getDayOfYear('-23:59') > 0", "true"),
        ("now.getHours('99:99') > 0", "cannot take"),
        ("int(1e300) > 0", "failed"),
    ];
    assert_outcomes(&request("tool", &args), &table);
    for now in [jiff::Timestamp::MIN, jiff::Timestamp::MAX] {
        let table = [("now.getDayOfYear('Asia/Tokyo') >= 0 && string(now) != ''", "true")];
        assert_outcomes(&Request { now, ..request("tool", &args) }, &table);
    }
}

#[test]
fn a_failure_blocks_every_path_and_survives_the_journey_in_a_token() {
    let policy = policy(&[ALLOW_ALL, "id: broken, effect: ask, tools: tool, read: a, when: args.n > 1"]);
    let rules = rules_for(&policy, "tool", &json!({}), &[]);
    assert_eq!(brief(policy.judge_call(&rules)), "block broken");
    let carried: Selection = serde_json::from_value(json!(rules)).unwrap();
    assert_eq!(brief(policy.judge_call(&carried)), "block -");
    assert_eq!(brief(policy.judge_path(&carried, "/b", Access::Read)), "block -");
    assert_eq!(brief(policy.judge_call(&rules_for(&policy, "other", &json!({}), &[]))), "allow all");
}

#[test]
fn a_failure_quotes_no_claim() {
    let claims = json!({ "pin": "hunter" }).as_object().unwrap().clone();
    let (caller, args) = (Caller { claims, ..Caller::default() }, json!({}));
    let request = Request { caller: &caller, ..request("tool", &args) };
    for condition in
        ["args[caller.claims.pin]", "caller.claims.pin - 1 > 0", "now.getHours(caller.claims.pin) > 0"]
    {
        let failure = outcome(condition, &request);
        assert!(failure.contains("failed") && !failure.contains("hunter"), "{failure}");
    }
}

#[test]
fn paths_are_normalised_and_a_link_is_judged_under_both_names() {
    let args = json!({ "path": "./a/../.env", "link": "docs/l", "outside": "/etc//x", "root": "", "all": ["docs/a", "docs/l"] });
    let arg = |name, paths: &[&'static str]| PathArg { name, paths: paths.to_vec() };
    let paths = [
        arg("path", &["/tmp/ws/.env"]),
        arg("link", &["/tmp/ws/docs/l", "/tmp/ws/hr/pay"]),
        arg("outside", &["/etc/x"]),
        arg("root", &["/tmp/ws"]),
        arg("all", &["/tmp/ws/docs/a", "/tmp/ws/docs/l", "/tmp/ws/hr/pay"]),
    ];
    let table = [
        ("args.path == '.env' && args.outside == '/etc/x' && args.root == '.'", "true"),
        ("args.exists(key, key == 'path' && args[key] == '.env')", "true"),
        ("args.link.startsWith('docs/')", "doubt"),
        ("args.link.startsWith('hr/')", "doubt"),
        ("args.link.contains('/')", "true"),
        ("args.link.startsWith('src/')", "false"),
        ("args.all.all(path, path.startsWith('docs/'))", "doubt"),
        ("args.all.all(path, path.startsWith('hr/'))", "doubt"),
        ("args.all.exists(path, path.startsWith('hr/'))", "doubt"),
        ("args.all.exists(path, path.startsWith('src/'))", "false"),
    ];
    assert_outcomes(&Request { paths: &paths, ..request("tool", &args) }, &table);
    let plain = [arg("all", &["/tmp/ws/docs/a", "/tmp/ws/docs/l"])];
    assert_outcomes(
        &Request { paths: &plain, ..request("tool", &args) },
        &[("args.all[1] == 'docs/l'", "true")],
    );
}

#[test]
fn large_arguments_can_be_searched_but_not_multiplied() {
    let args = json!({ "text": "a".repeat(16 << 20), "few": vec![0; 400], "many": vec![0; 50_000], "n": 1 });
    let doubling = format!("size(['ab']{}) > 0", ".map(x, x + x + x + x + x + x + x + x)".repeat(12));
    let table = [
        ("args.text.contains('b') || args.text.endsWith('b') || size(args.text) < 5", "false"),
        (&format!("size({}) > 0", ["args.text"; 20].join(" + ")), "too much data"),
        (&format!("size(args.text{}) > 0", " + 'a'".repeat(20)), "too much data"),
        ("size(args.few.map(x, args.text)) > 0", "too much data"),
        ("args.few.exists(x, args.text.endsWith('b')) || true", "too much data"),
        (&doubling, "too much data"),
        (&format!("size(args.many.map(x, '{}')) > 0", "a".repeat(4000)), "too m"),
        ("args.few.all(x, args.few.all(y, true)) || true", "too many steps"),
    ];
    assert_outcomes(&request("tool", &args), &table);
}

#[test]
fn an_argument_that_a_condition_does_not_name_costs_nothing() {
    let args = json!({ "huge": vec![0; 2_200_000], "n": 1 });
    assert_outcomes(
        &request("tool", &args),
        &[("args.n == 1", "true"), ("size(args) == 2", "too much data")],
    );
}

/// Half the stack that a thread gets by default is enough, even in an unoptimised build.
#[test]
fn no_condition_overflows_the_stack() {
    let shapes = [
        ("(", "true", ")"),
        ("[", "1", "]"),
        ("{1:", "1", "}"),
        ("dyn(", "true", ")"),
        ("!", "true", ""),
        ("-", "1", ""),
        ("", "1", "+1"),
        ("", "true", "==true"),
        ("", "true", "&&true"),
        ("", "args", ".a"),
        ("", "args", "[0]"),
        ("", "tool", ".size()"),
        ("true?true:", "true", ""),
        ("[1].all(x,", "true", ")"),
        ("(", "", ""),
    ];
    let try_all = move || {
        let mut loaded = 0;
        for (before, inner, after) in shapes {
            for times in [8, 15, 30, 60, 4080 / (before.len() + after.len())] {
                let condition = format!("{}{inner}{}", before.repeat(times), after.repeat(times));
                let text = file(&[&format!("id: a, effect: block, when: {}", json!(condition))]);
                if let Ok(policy) = load_file(&text, &anchors()) {
                    rules_for(&policy, "tool", &json!({}), &[]);
                    loaded += 1;
                }
            }
        }
        loaded
    };
    assert!(std::thread::Builder::new().stack_size(1 << 20).spawn(try_all).unwrap().join().unwrap() >= 25);
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        cases: 1500,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_jumble_is_refused_or_judged(pieces in proptest::collection::vec(proptest::sample::select(&[
        "args", ".a", ".", "tool", "session.tools", "caller", "has(", ".all(", ".map(", "x", ",", "(", ")", "[", "]",
        "{", "}", ":", "?", "'", "\"", "'''", "b'", "r'", "\\", "\\u12", "\\U00110000", "\\777", "`", "é", "\n", "0x",
        "1", "1e999", "99999999999999999999", "u", "-", "!", "&&", "==", " in ", "+", "null", "true", "//",
    ][..]), 1..7)) {
        let text = file(&[ALLOW_ALL, &format!("id: it, effect: block, when: {}", json!(pieces.concat()))]);
        match load_file(&text, &anchors()) {
            Ok(policy) => {
                let verdict = brief(policy.judge(&request("tool", &json!({ "a": [1] })), &History::default()).0);
                assert!(verdict == "allow all" || verdict == "block it");
            }
            Err(error) => assert!(error.to_string().starts_with("p.yaml:4:"), "{error}"),
        }
    }
}
