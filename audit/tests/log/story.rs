//! Logs that the key's holder signed, and that no working gate would have written.

use paperclip_audit::{Breach, Error, Fault, FaultKind, Log, SessionKeys, Story, policy_digest};
use serde_json::{Value, json};

use crate::sample::*;

const POLICY: &str = "version: 1\nrules: []\n";

/// A record from a few words: its type, the id of its call, and then `name=value` for what is not as usual.
pub fn step(words: &str) -> Value {
    let (mut words, policy) = (words.split(' '), policy_digest([POLICY]));
    let (kind, change) = (words.next().unwrap(), json!([{"op": "create", "path": "p", "after": "a"}]));
    let mut record = match kind {
        "start" => {
            let paths = json!({"workspace": "/w", "policy": [{"name": "policy.yaml", "text": POLICY}]});
            json!({"version": "0.1.0", "confinement": "none", "policy": policy, "tools": {}, "paths": paths})
        }
        "token" => json!({"id": "t", "scopes": ["tool:*"], "expires": 0, "issued": true}),
        "verdict" => json!({"tool": "write_file", "tool_digest": "d", "policy": policy, "effect": "allow",
            "session_token": "t", "call_token": "c"}),
        "intent" => json!({"effect": "allow", "changes": change}),
        "outcome" => json!({"status": "done", "effect": "allow"}),
        "held" => json!({"type": "outcome", "status": "pending", "effect": "ask", "changes": change}),
        "approval" => json!({"approved": true, "by": "approver", "via": "user"}),
        "undo" => json!({"of": "a"}),
        _ => json!({"action": "completed"}),
    };
    for (name, usual) in [("type", kind), ("caller", "agent"), ("session", "s")] {
        record.as_object_mut().unwrap().entry(name).or_insert(usual.into());
    }
    for word in words {
        let (name, value) = word.split_once('=').unwrap_or(("call", word));
        record[name] = serde_json::from_str(value).unwrap_or(value.into());
    }
    record.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    record
}

/// Commits each of the steps, which semicolons separate, and gives the last one's index.
pub fn tell(log: &Log, steps: &str) -> u64 {
    let keys = SessionKeys::generate().unwrap();
    steps.split("; ").fold(0, |_, words| log.commit(append(log, &step(words), &keys)).unwrap().index)
}

fn verified(steps: &str) -> (Result<Story, Fault>, u64) {
    let sample = Sample::empty();
    let last = tell(&sample.open().unwrap(), &format!("start; token; {steps}"));
    (sample.verify().map(|verified| verified.story), last)
}

const ASKED: &str = "verdict a effect=ask; held a";

#[test]
fn what_a_gate_writes_passes() {
    for steps in [
        "verdict a; outcome a",
        "verdict a; verdict b; intent b; outcome a; outcome b",
        "verdict a effect=block call_token=null; outcome a status=blocked effect=block",
        "verdict a tool_digest=null call_token=null; outcome a",
        "verdict a; intent a; recovery a; verdict b; intent b; outcome b; recovery b; recovery c",
        "undo u; intent u; outcome u",
        ASKED,
        &format!(
            "{ASKED}; approval a; verdict a effect=ask call_token=null; intent a effect=ask; outcome a effect=ask"
        ),
        &format!("{ASKED}; approval a approved=false; outcome a status=blocked"),
        &format!(
            r#"{ASKED}; approval a; verdict a; intent a changes=[{{"op":"create","path":"p","after":"a","rules":["new"]}}]; outcome a"#
        ),
        "verdict w tool=wait_for_outcome tool_digest=null effect=ask; outcome w effect=ask",
    ] {
        let story = verified(steps).0.unwrap_or_else(|fault| panic!("{steps}: {fault}"));
        assert_eq!((story.unfinished, story.applying.len()), (0, 0), "{steps}");
    }
}

#[test]
fn each_breach_is_named_at_its_record() {
    let other_change = r#"changes=[{"op":"delete","path":"p"}]"#;
    for (steps, breach) in [
        ("verdict a policy=other", Breach::NoPolicy),
        ("start policy=other paths=null; verdict a policy=other", Breach::NoPolicy),
        ("verdict a session_token=other", Breach::NoToken),
        ("verdict a caller=other", Breach::NoToken),
        ("verdict a session=other", Breach::NoToken),
        ("verdict a call_token=null; intent a", Breach::NoToken),
        ("verdict a call_token=null; outcome a", Breach::NoToken),
        ("intent a", Breach::NoVerdict),
        ("outcome a", Breach::NoVerdict),
        ("approval a", Breach::NoVerdict),
        ("verdict a; outcome a; intent a", Breach::NoVerdict),
        ("verdict a effect=block; intent a", Breach::NotPermitted),
        ("verdict a effect=dry-run; outcome a", Breach::NotPermitted),
        ("verdict a; intent a effect=dry-run", Breach::NotPermitted),
        ("verdict a effect=ask; intent a", Breach::NoApproval),
        ("verdict a; outcome a effect=ask", Breach::NoApproval),
        ("verdict a tool=wait_for_outcome effect=ask; outcome a", Breach::NoApproval),
        (&format!("{ASKED}; intent a"), Breach::NoApproval),
        (&format!("{ASKED}; verdict a"), Breach::NoApproval),
        (&format!("{ASKED}; approval a approved=false; verdict a"), Breach::NoApproval),
        (&format!("{ASKED}; approval a approved=false; outcome a"), Breach::NoApproval),
        (&format!("{ASKED}; approval a; verdict a; intent a {other_change}"), Breach::OtherChanges),
        (&format!("{ASKED}; approval a; intent a"), Breach::OutOfOrder),
        (&format!("{ASKED}; approval a approved=false; approval a"), Breach::OutOfOrder),
        ("verdict a; intent a; intent a", Breach::OutOfOrder),
        ("verdict a; approval a", Breach::OutOfOrder),
        ("verdict a; intent a caller=other", Breach::OutOfOrder),
        ("verdict a; intent a; recovery a session=other", Breach::OutOfOrder),
        ("verdict w tool=wait_for_outcome tool_digest=null; intent w", Breach::OutOfOrder),
    ] {
        let (story, last) = verified(steps);
        let fault = story.err().map(|fault| (fault.index, fault.kind));
        assert_eq!(fault, Some((Some(last), FaultKind::Story(breach))), "{steps}");
    }
}

#[test]
fn an_intent_may_lack_its_outcome_only_until_its_session_changes_files_again() {
    let (story, intent) = verified("verdict b; verdict a; intent a");
    assert_eq!(story.map(|story| (story.applying, story.unfinished)), Ok((vec![intent], 1)));

    let fault = verified("verdict b; verdict a; intent a; intent b; outcome b").0.unwrap_err();
    assert_eq!((fault.index, fault.kind), (Some(intent), FaultKind::Story(Breach::NoOutcome)));
}

#[test]
fn a_policy_is_shown_only_if_it_has_its_digest() {
    let (sample, keys) = (Sample::empty(), SessionKeys::generate().unwrap());
    let log = sample.open().unwrap();
    for words in ["start", "start policy=other", "token"] {
        log.commit(append(&log, &step(words), &keys)).unwrap();
    }
    let [true_one, false_one, token] = sample.records().try_into().unwrap();
    assert_eq!(true_one.policy(&keys.without_contents()).unwrap().unwrap()[0].text, POLICY);
    let breach = FaultKind::Story(Breach::OtherPolicy);
    assert!(matches!(false_one.policy(&keys), Err(Error::Fault(fault)) if fault.kind == breach));
    assert_eq!(token.policy(&keys).unwrap(), None);
}
