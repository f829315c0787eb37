//! Budgets, repeats and order.

use jiff::Timestamp;
use paperclip_guardrails::Access::{List, Read, Write};
use paperclip_guardrails::{Effect, Noted, Stage, Touch, Written, parse_duration};

use crate::*;

/// Takes calls through the steps that the gate does, and stores the history as JSON in between.
struct Session {
    policy: Policy,
    history: History,
    second: i64,
    /// Whether a person approves what is held.
    approves: bool,
    succeeds: bool,
}

impl Session {
    fn new(rules: &[&str]) -> Session {
        let policy = policy(&[rules, &[ALLOW_ALL]].concat());
        Session { policy, history: History::default(), second: 0, approves: false, succeeds: true }
    }

    fn touching(&mut self, tool: &str, args: Value, touches: &[Touch]) -> String {
        let now = Timestamp::from_second(self.second).unwrap();
        let request = Request { now, touches, ..request(tool, &args) };
        let note = |stage, history: &mut History| {
            let before = history.clone();
            let noted = self.policy.note(stage, &request, history);
            assert_eq!(noted == Noted::Nothing, *history == before, "{stage:?}");
            assert!(noted == Noted::Nothing || self.policy.uses_history(tool));
        };
        note(Stage::Seen, &mut self.history);
        let (verdict, _) = self.policy.judge(&request, &self.history);
        if verdict.effect == Effect::Allow || (verdict.effect == Effect::Ask && self.approves) {
            note(Stage::Running, &mut self.history);
            if self.succeeds {
                note(Stage::Done, &mut self.history);
            }
        }
        self.history = serde_json::from_value(json!(self.history)).unwrap();
        brief(verdict)
    }

    fn call(&mut self, tool: &str) -> String {
        self.touching(tool, json!({}), &[])
    }

    /// The first letter of each call's effect, with `?` for `ask`.
    fn calls(&mut self, tools: &str) -> String {
        tools.split(' ').map(|tool| initial(&self.call(tool))).collect()
    }

    fn pay(&mut self, amounts: Value) -> String {
        let pay = |amount| initial(&self.touching("pay", json!({ "amount": amount }), &[]));
        amounts.as_array().unwrap().iter().map(pay).collect()
    }

    fn access(&mut self, access: Access, path: &str) -> String {
        self.touching("file", json!({}), &[Touch { path: &absolute(path), access, written: None }])
    }

    fn write(&mut self, path: &str, bytes: usize, moved_from: Option<&str>) -> String {
        let written = Some(Written { before: b"", after: &vec![0; bytes], moved_from });
        self.touching("file", json!({}), &[Touch { path: &absolute(path), access: Write, written }])
    }
}

fn initial(verdict: &str) -> char {
    if verdict.starts_with("ask") { '?' } else { verdict.chars().next().unwrap() }
}

#[test]
fn a_budget_of_calls_is_shared_by_its_tools_and_charged_once() {
    let mut session = Session::new(&["id: few, effect: block, tools: [a, a, b], budget: { calls: 3 }"]);
    assert_eq!(session.calls("a c b c a a b c"), "aaaaabba");
    session.second = 1 << 32;
    assert_eq!(session.call("a"), "block few");
}

#[test]
fn only_calls_that_run_and_match_the_rest_of_the_rule_are_charged() {
    let mut session = Session::new(&[
        "id: few, effect: block, write: 'src/**', budget: { calls: 1 }",
        "id: preview, effect: dry-run, tools: file, write: src/b",
        "id: large, effect: block, args: { amount: { min: 10 } }, when: args.amount < 100, budget: { calls: 1 }",
    ]);
    let accesses = [(Read, "src/a"), (Write, "docs/a"), (Write, "src/b"), (Write, "src/a"), (Write, "src/a")];
    assert_eq!(
        accesses.map(|(access, path)| initial(&session.access(access, path))),
        ['a', 'a', 'd', 'a', 'b']
    );
    assert_eq!(session.access(Write, "docs/a"), "allow all");
    assert_eq!(session.pay(json!([1, 100, 10, 10, 1])), "aaaba");
}

#[test]
fn sums_are_exact_and_doubtful_amounts_match() {
    let budget =
        |most| Session::new(&[&format!("id: it, effect: block, budget: {{ sum: {{ amount: {most} }} }}")]);
    assert_eq!(budget("0.3").pay(json!([0.1, 0.2, 0.000000000000000001, 1e-300, 0, -0.0])), "aabbaa");
    assert_eq!(budget("1").pay(json!(vec![0.01; 101])), "a".repeat(100) + "b");
    assert_eq!(
        budget("10").pay(json!([-1, "1", null, true, {}, 1e300, 11, [4, 7], [4, 6], 1])),
        "bbbbbbbbab"
    );
    assert_eq!(budget("9007199254740993").pay(json!([9007199254740992u64, 1, 1])), "aab");
    assert_eq!(budget("0").call("pay"), "allow all");

    let mut nested = Session::new(&["id: it, effect: block, budget: { sum: { amount.net: 5 }, calls: 3 }"]);
    assert_eq!(
        nested.pay(json!([[{ "net": 2 }, { "net": 2 }], { "net": 2 }, { "net": 1 }, {}, {}])),
        "abaab"
    );
}

#[test]
fn an_approved_call_is_charged_past_the_budget() {
    let mut session = Session::new(&["id: it, effect: ask, tools: pay, budget: { sum: { amount: 10 } }"]);
    assert_eq!(session.pay(json!([6, 6, 1])), "a?a");
    session.approves = true;
    assert_eq!(session.pay(json!([6, 1, 0])), "??a");
}

#[test]
fn bytes_written_counts_new_contents_under_the_rules_paths() {
    let mut session =
        Session::new(&["id: it, effect: block, write: 'out/**', budget: { bytes_written: 1KiB }"]);
    assert_eq!(session.write("out/a", 1000, None), "allow all");
    assert_eq!(session.write("b", 5000, None), "allow all");
    assert_eq!(session.write("out/c", 1000, Some("/tmp/ws/out/a")), "allow all");
    assert_eq!(session.write("out/d", 25, None), "block it");
    assert_eq!(session.write("out/d", 24, None), "allow all");
    assert_eq!(session.write("out/d", 0, None), "allow all");
}

#[test]
fn a_window_slides_and_a_clock_that_goes_back_frees_nothing() {
    let mut session = Session::new(&["id: it, effect: block, budget: { calls: 2, per: 1m }"]);
    let mut at = |second| {
        session.second = second;
        initial(&session.call("a"))
    };
    assert_eq!([0, 30, 59, 60, 61, 89, 90].map(&mut at), ['a', 'a', 'b', 'a', 'b', 'b', 'a']);
    assert_eq!([1000, 0, -5000, 1059, 1060].map(&mut at), ['a', 'a', 'b', 'b', 'a']);
}

#[test]
fn no_window_ever_holds_more_than_its_budget_and_history_stays_small() {
    let mut session = Session::new(&["id: it, effect: block, budget: { calls: 200, per: 1h }"]);
    let mut ran = Vec::new();
    for step in 0..2000 {
        session.second += step * 7 % 23;
        if session.call("a") == "allow all" {
            ran.push(session.second);
        }
    }
    assert!(ran.len() > 1100 && ran.windows(201).all(|calls| calls[200] - calls[0] >= 3600));
    assert!(json!(session.history).to_string().len() < 2500);
}

#[test]
fn repeats_are_identical_calls_in_a_row() {
    let mut session = Session::new(&["id: it, effect: block, tools: [a, pay], repeats: 2"]);
    assert_eq!(session.calls("a a a a b b b a a a"), "aabbaaaaab");
    assert_eq!(session.pay(json!([1, 1, 2, 1, 1])), "aaaaa");
    assert_eq!(session.pay(json!([{ "x": 1, "y": 2 }, { "y": 2, "x": 1 }, { "x": 1, "y": 2 }])), "aab");
}

#[test]
fn only_a_call_that_succeeded_unlocks() {
    for rules in [
        [ALLOW_ALL, "id: it, effect: block, tools: deploy, until: { tools: test }"],
        ["id: a, effect: allow, tools: test", "id: it, effect: allow, tools: deploy, after: { tools: test }"],
    ] {
        let mut session = Session { policy: policy(&rules), succeeds: false, ..Session::new(&[]) };
        assert_eq!(session.calls("deploy test deploy"), "bab");
        session.succeeds = true;
        assert_eq!(session.calls("test deploy deploy"), "aaa");
    }
}

#[test]
fn a_call_restricts_as_soon_as_it_runs() {
    for (access, path) in [(Read, "hr/pay"), (Read, "HR/pay"), (Write, "hr/pay"), (List, "hr")] {
        let mut session = Session::new(&["id: it, effect: ask, tools: mail, after: { read: 'hr/**' }"]);
        session.succeeds = false;
        session.access(Read, "docs/a");
        assert_eq!(session.call("mail"), "allow all");
        session.access(access, path);
        assert_eq!(session.call("mail"), "ask it", "{access:?} {path}");
    }
}

#[test]
fn doubt_restricts_and_never_unlocks() {
    for earlier in ["args: { amount: { min: 1 } }", "when: args.amount >= 1"] {
        let mut session = Session::new(&[
            &format!("id: a, effect: block, tools: a, after: {{ tools: pay, {earlier} }}"),
            &format!("id: b, effect: block, tools: b, until: {{ tools: pay, {earlier} }}"),
        ]);
        for (amount, expected) in [(json!(0), "ab"), (json!("1"), "bb"), (json!(1), "ba")] {
            session.pay(json!([amount]));
            assert_eq!(session.calls("a b"), expected, "{earlier} on {amount}");
        }
    }
}

#[test]
fn each_new_after_needs_a_new_until() {
    let mut session = Session::new(&[
        "id: it, effect: block, tools: deploy, after: { tools: edit }, until: { tools: test }",
    ]);
    assert_eq!(session.calls("deploy test edit deploy test deploy edit deploy"), "aaabaaab");
}

#[test]
fn a_rule_remembers_under_its_id_from_when_it_is_in_force() {
    let mut session = Session::new(&[]);
    session.calls("a a a");
    assert_eq!(session.history, History::default());
    let mut under = |rule: &str, tools| {
        session.policy = policy(&[rule, "id: base, effect: allow, tools: a"]);
        session.calls(tools)
    };
    assert_eq!(under("id: x, effect: block, budget: { calls: 1 }", "a a"), "ab");
    assert_eq!(under("id: x, effect: block, budget: { calls: 2 }", "a a"), "ab");
    assert_eq!(under("id: y, effect: block, tools: a, after: { tools: a }", "a a"), "ab");
    assert_eq!(under("id: x, effect: block, budget: { calls: 2 }", "a"), "b");
    // What restricted a rule does not unlock it once it has become a grant.
    assert_eq!(under("id: y, effect: allow, tools: b, after: { tools: a }", "b"), "b");
}

#[test]
fn a_condition_counts_the_calls_that_have_run() {
    let mut session = Session::new(&[
        "id: total, effect: block, when: 'session.calls >= 5'",
        "id: each, effect: block, when: 'session.tools[tool] >= 2'",
        "id: order, effect: block, tools: c, when: \"session.tools.b == 0 || !('a' in session.tools)\"",
    ]);
    assert_eq!(session.calls("c a a a b c d e"), "baabaaab");
}

#[test]
fn only_the_tools_that_a_rule_watches_use_the_history() {
    let watched = |rule: &str| {
        let policy = policy(&[ALLOW_ALL, &format!("id: it, effect: block, tools: a, {rule}")]);
        ["a", "b", "c"].map(|tool| policy.uses_history(tool))
    };
    assert_eq!(watched("when: session.id == ''"), [false; 3]);
    assert_eq!(watched("budget: { calls: 1 }"), [true, false, false]);
    assert_eq!(watched("until: { tools: b }"), [true, true, false]);
    for rule in ["repeats: 1", "when: session.calls > 1", "after: { read: a }"] {
        assert_eq!(watched(rule), [true; 3], "{rule}");
    }
}

#[test]
fn a_new_mark_is_told_from_a_count() {
    let policy = policy(&["id: it, effect: block, after: { tools: a }, budget: { calls: 9 }"]);
    let (mut history, args) = (History::default(), json!({}));
    let noted = ["b", "a", "a"].map(|tool| policy.note(Stage::Running, &request(tool, &args), &mut history));
    assert_eq!(noted, [Noted::Nothing, Noted::Marked, Noted::Counted]);
}

#[test]
fn a_session_rule_explains_itself_without_naming_paths() {
    let reason = |fields: &str| {
        let mut session = Session::new(&[&format!("id: it, effect: block, tools: a, {fields}")]);
        session.access(Read, "hr");
        session.calls("a a a");
        session.policy.judge(&request("a", &json!({})), &session.history).0.reason.unwrap().to_owned()
    };
    assert_eq!(reason("budget: { calls: 2, per: 1m }"), "Its budget of 2 calls per 1m is spent.");
    assert_eq!(reason("repeats: 2"), "The same call may be made only 2 times in a row.");
    assert_eq!(reason("until: { tools: test }"), "It applies until a call of `test` has succeeded.");
    assert_eq!(reason("after: { read: hr }"), "It applies after a certain other call.");
    assert_eq!(reason("repeats: 2, reason: Try something else."), "Try something else.");
}

#[test]
fn durations() {
    let seconds = |text| parse_duration(text).map(|duration| duration.as_secs());
    assert_eq!(["30s", "15m", "24h", "7d"].map(seconds), [30, 900, 86_400, 604_800].map(Some));
    assert_eq!(["", "s", "1", "-1s", "1M", "99999999999999999999d"].map(seconds), [None; 6]);
}
