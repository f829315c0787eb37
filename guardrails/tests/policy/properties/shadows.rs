//! The linter never says of a rule that still decides something that it does not.

use std::cell::RefCell;

use paperclip_guardrails::Effect::{Allow, Ask, Block, DryRun};
use paperclip_guardrails::{Code, Finding, ToolShape};
use proptest::option::weighted;
use proptest::test_runner::TestRunner;

use super::random::{Matcher, Rule, TOOLS, entries, globs, matcher};
use super::*;

const VERDICTS_A_CALL: usize = 1 + REQUESTS.len() + 6 * PATHS.len();

#[test]
fn no_claim_about_random_rules_is_false() {
    let claims = RefCell::new(Vec::new());
    let checked = TestRunner::new(config(1000)).run(&(relatives(), calls()), |(rules, calls)| {
        claims.borrow_mut().extend(checked_claims(&rules, &calls));
        Ok(())
    });
    checked.unwrap();
    for code in [Code::Shadowed, Code::Duplicate, Code::Redundant] {
        assert!(claims.borrow().iter().filter(|claim| **claim == code).count() > 50, "{code}");
    }
}

#[test]
fn no_claim_about_a_pair_of_awkward_globs_or_matchers_is_false() {
    let lists = [
        "a",
        "A",
        "a/**",
        "a*",
        "*/b",
        "/tmp/*",
        "**",
        "**/b",
        "**/ws",
        "**/ws/a",
        "**/tmp/**",
        "./**/a/b",
        "/**/b",
        "** !a",
        "** !**/b",
        "a/** !**/ws",
        "** !$s",
        "$s",
    ];
    let values = [json!([0]), json!([0, 2]), json!([0, "two"]), json!(["two"])];
    let plain = values.map(|values| Matcher::OneOf(values.as_array().unwrap().clone()));
    let plain =
        [&plain[..], &[Matcher::Bound("min", 2), Matcher::Bound("above", 2), Matcher::Bound("min", 0)]]
            .concat();
    let matchers = plain.iter().flat_map(|matcher| [matcher.clone(), Matcher::Not(matcher.clone().into())]);
    let blank = Rule {
        id: "a".into(),
        effect: Allow,
        tools: &["one"],
        read: Vec::new(),
        write: Vec::new(),
        http: Vec::new(),
        matcher: None,
        when: None,
        extra: None,
        file: 0,
    };
    let call = |n| Call {
        tool: "one",
        args: json!({ "n": n }),
        path: "/",
        writes: false,
        sends: None,
        succeeds: true,
    };
    let calls = [json!(0), json!(2), json!("two"), json!("other")].map(call);
    let on_globs =
        lists.map(|list| Rule { read: list.split(' ').map(String::from).collect(), ..blank.clone() });
    let on_args: Vec<_> = matchers.map(|matcher| Rule { matcher: Some(matcher), ..blank.clone() }).collect();
    for (rules, calls) in [(&on_globs[..], &calls[..1]), (&on_args, &calls)] {
        let mut claims = 0;
        for (one, other) in rules.iter().flat_map(|one| rules.iter().map(move |other| (one, other))) {
            for [lenient, strict] in
                [[Allow, Allow], [Allow, Ask], [Allow, Block], [Ask, Block], [Block, Block]]
            {
                let other = Rule { id: "b".into(), effect: strict, ..other.clone() };
                claims += checked_claims(&[Rule { effect: lenient, ..one.clone() }, other], calls).len();
            }
        }
        assert!(claims > 100, "{claims}");
    }
}

/// The codes of the linter's claims about one rule and another, each of which has been tried on the calls.
fn checked_claims(rules: &[Rule], calls: &[Call]) -> Vec<Code> {
    let (policy, input_schema) = (load(rules, FILES), &json!({}));
    let tools = TOOLS.map(|name| ToolShape {
        name,
        input_schema,
        read_only: false,
        path_access: None,
        path_args: Vec::new(),
    });
    let (mut claims, mut spare) = (Vec::new(), Vec::new());
    for finding in policy.lint(&tools) {
        let rule = || rules.iter().find(|rule| finding.rule.as_ref() == Some(&rule.id)).unwrap();
        match finding.code {
            Code::Shadowed => assert_never_decides(&policy, rule(), &finding, calls),
            Code::Duplicate | Code::Redundant => spare.push(&rule().id),
            _ => continue,
        }
        claims.push(finding.code);
    }
    assert_all_can_go(&policy, rules, &spare, calls);
    claims
}

/// Variations on one rule, since unrelated rules seldom cover each other.
fn relatives() -> impl Strategy<Value = Vec<Rule>> {
    const EFFECTS: &[Effect] = &[Allow, Ask, DryRun, Block];
    let variation = (rule(EFFECTS), 0..10, (globs(), entries()), weighted(0.8, matcher()));
    (rule(EFFECTS), vec(variation, 1..5)).prop_map(|(first, variations)| {
        let vary = |(id, (other, what, (globs, entries), matcher)): (usize, (Rule, i32, (_, _), _))| {
            let mut rule = Rule { id: format!("r{id}"), ..first.clone() };
            match what {
                0 => rule.effect = other.effect,
                1 => (rule.effect, rule.read) = (other.effect, globs),
                2 => (rule.effect, rule.write) = (other.effect, globs),
                3 => (rule.effect, rule.matcher) = (other.effect, matcher),
                4 => (rule.read, rule.write) = (other.read, other.write),
                5 => (rule.matcher, rule.when) = (matcher, other.when),
                6 => (rule.tools, rule.extra) = (other.tools, other.extra),
                7 | 8 => (rule.effect, rule.http) = (other.effect, entries),
                _ => rule = Rule { id: rule.id, ..other },
            }
            rule.made_valid()
        };
        variations.into_iter().enumerate().map(vary).chain([first.clone()]).collect()
    })
}

fn assert_never_decides(policy: &Policy, rule: &Rule, finding: &Finding, calls: &[Call]) {
    let is_on = |part: &str| [part, "this rule"].iter().any(|part| finding.message.contains(part));
    let [reads, writes] = ["this `read`", "this `write`"].map(is_on);
    let mut named = rule.clone();
    named.http.retain(|entry| entry.excludes || is_on(&format!("that `{}` does", entry.written())));
    play(policy, calls, |_, request, history| {
        if policy.select(request, history).failure().is_some() {
            return;
        }
        let assert_outranked = |touches: &[Touch]| {
            let (verdict, _) = policy.judge(&Request { touches, requests: &[], ..*request }, history);
            assert_ne!(verdict.rule, Some(rule.id.as_str()), "{rule:?}: {finding} {touches:?}");
        };
        if !naive::has_access(rule) {
            assert_outranked(&[]);
        }
        for sent in REQUESTS.into_iter().filter(|sent| naive::sends(&named, *sent)) {
            let requests = &[HttpRequest { method: sent[0], url: &url(sent) }];
            let (verdict, _) = policy.judge(&Request { touches: &[], requests, ..*request }, history);
            assert_ne!(verdict.rule, Some(rule.id.as_str()), "{rule:?}: {finding} {sent:?}");
        }
        for path in &PATHS.map(absolute) {
            // A `write` grants reading too, and that would go with it.
            let loses_reading = writes && finding.remedy.contains("remove") && naive::writes(rule, path);
            if loses_reading || (reads && naive::reads(rule, path)) {
                assert_outranked(&[Touch { path, access: Read, written: None }]);
            }
            if writes && naive::writes(rule, path) {
                assert_outranked(&[Touch { path, access: Write, written: Some(writing("x")) }]);
            }
        }
    });
}

fn assert_all_can_go(policy: &Policy, rules: &[Rule], spare: &[&String], calls: &[Call]) {
    if spare.is_empty() {
        return;
    }
    let kept: Vec<_> = rules.iter().filter(|rule| !spare.contains(&&rule.id)).cloned().collect();
    let mut failures = Vec::new();
    play(policy, calls, |_, request, history| {
        failures.push(policy.select(request, history).failure().is_some())
    });
    let [before, after] = [policy, &load(&kept, FILES)].map(|policy| verdicts(policy, calls));
    // A condition that fails blocks the call, even in a rule that is otherwise spare.
    for (index, (before, after)) in before.iter().zip(&after).enumerate() {
        assert!(
            before.0 == after.0 || failures[index / VERDICTS_A_CALL],
            "{spare:?} of {rules:?}: {before:?}, then {after:?}"
        );
    }
}
