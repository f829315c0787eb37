//! What each part of the policy language adds to a call, and what approvals, previews and undo cost.

use std::fs;
use std::time::{Duration, Instant};

use paperclip_runtime::{Approver, CallReport, Config, Gate, INIT_POLICY, Session, Status};
use serde_json::{Value, json};

use crate::{Places, Result, median, micros, print_heading, print_row, text};

const ROUNDS: usize = 5;
/// Each with the number of calls in a round.
const SIZES: [(&str, usize, usize); 3] =
    [("1 KB", 1000, 200), ("1 MB", 1_000_000, 8), ("10 MB", 10_000_000, 2)];

/// Does one thing to `a.txt`, given new contents for it, and gives the time of the part that counts.
type Act = fn(&Gate, &Session, &str) -> Result<Duration>;

/// Each with a rule to add to the `init` policy, and settings for `paperclip.yaml`.
const FEATURES: [(&str, &str, &str, Act); 13] = [
    ("Read", "", "", read),
    (
        "Read, with a `when`",
        "effect: block, tools: '*', when: 'caller.subject == \"guest\" && now.getHours() < 6'",
        "",
        read,
    ),
    ("Read, with a rate", "effect: block, budget: { calls: 1000000, per: 1m }", "", read),
    ("Read, with `repeats`", "effect: block, repeats: 1000000", "", read),
    ("Read, with `secrets` redacted", "effect: redact, result: { secrets: true }", "", read),
    ("Read, with a shadow policy", "", "shadow_policy: policy.yaml", read),
    ("Write", "", "", write),
    ("Write, with undo off", "", "undo: { keep_at_most: 0 }", write),
    ("Write, with a budget", "effect: block, budget: { bytes_written: 100GB }", "", write),
    ("Write and read back, as a dry run", "", "", preview),
    ("Write, held", "effect: ask, tools: write_file", "", |gate, session, new| {
        Ok(held(gate, session, new)?.0)
    }),
    ("Its approval", "effect: ask, tools: write_file", "", |gate, session, new| {
        Ok(held(gate, session, new)?.1)
    }),
    ("Undo of a write", "", "", undo),
];

pub fn run(places: &Places) -> Result<()> {
    let mut columns = Vec::new();
    for (_, bytes, calls) in SIZES {
        let (folder, contents) = (tempfile::tempdir_in(&places.disk)?, text(bytes));
        let mut rows = Vec::new();
        for (number, (_, rule, settings, act)) in FEATURES.into_iter().enumerate() {
            let workspace = folder.path().join(number.to_string());
            let rule = if rule.is_empty() { String::new() } else { format!("  - {{ id: timed, {rule} }}\n") };
            fs::create_dir(&workspace)?;
            fs::write(workspace.join("a.txt"), &contents)?;
            fs::write(workspace.join("policy.yaml"), format!("{INIT_POLICY}{rule}"))?;
            fs::write(workspace.join("paperclip.yaml"), format!("version: 1\n{settings}"))?;
            let config = Config::load(workspace.join("paperclip.yaml"))?;
            let gate = Gate::open(config.with_state_folder(workspace.with_extension("state")))?;
            rows.push((gate.session()?, gate, act, Vec::new()));
        }
        for round in 0..ROUNDS {
            for (session, gate, act, times) in &mut rows {
                for call in 0..calls {
                    times.push(micros(act(gate, session, &format!("{round} {call}\n{contents}"))?));
                }
            }
        }
        columns.push(rows.into_iter().map(|(.., times)| median(times)).collect::<Vec<_>>().into_iter());
    }
    print_heading("Median µs", SIZES.iter().map(|(name, ..)| *name));
    for (name, ..) in FEATURES {
        print_row(name, columns.iter_mut().filter_map(Iterator::next));
    }
    Ok(())
}

fn read(_: &Gate, session: &Session, _: &str) -> Result<Duration> {
    let plan = reading().to_string();
    Ok(timed(Status::Done, || Ok(session.run(plan)?.calls))?.0)
}

fn write(_: &Gate, session: &Session, new: &str) -> Result<Duration> {
    let plan = writing(new).to_string();
    Ok(timed(Status::Done, || Ok(session.run(plan)?.calls))?.0)
}

fn preview(_: &Gate, session: &Session, new: &str) -> Result<Duration> {
    let plan = json!([writing(new), reading()]).to_string();
    Ok(timed(Status::Previewed, || Ok(session.dry_run(plan)?.calls))?.0)
}

fn held(gate: &Gate, session: &Session, new: &str) -> Result<(Duration, Duration)> {
    let (plan, approver) = (writing(new).to_string(), Approver::this_user());
    let (holding, pending) = timed(Status::Pending, || Ok(session.run(plan)?.calls))?;
    Ok((holding, timed(Status::Done, || Ok(vec![gate.approve(&pending.log_id, &approver)?]))?.0))
}

fn undo(gate: &Gate, session: &Session, new: &str) -> Result<Duration> {
    write(gate, session, new)?;
    let started = Instant::now();
    let undone = gate.state().undo(&gate.state().undoable()?)?;
    if undone.iter().map(|undone| undone.status).ne([Status::Done]) {
        return Err(format!("the undo was not done: {undone:?}").into());
    }
    Ok(started.elapsed())
}

fn timed(expected: Status, work: impl FnOnce() -> Result<Vec<CallReport>>) -> Result<(Duration, CallReport)> {
    let started = Instant::now();
    let last = work()?.pop().ok_or("there was no call")?;
    if last.status != expected {
        return Err(format!("the call was not {}: {}", expected.as_str(), last.text_for_planner()).into());
    }
    Ok((started.elapsed(), last))
}

fn reading() -> Value {
    json!({"tool": "read_text_file", "args": {"path": "a.txt"}})
}

fn writing(content: &str) -> Value {
    json!({"tool": "write_file", "args": {"path": "a.txt", "content": content}})
}
