//! `parse`, `check` and `run`: the commands that take what a model said.

use std::fs::File;
use std::io::{self, IsTerminal, Read};

use paperclip_runtime::{CallReport, Effect, Error, MAX_INPUT, State, Status, Validator};
use serde_json::Value;

use crate::args::{Caller, Input, Run};
use crate::blocks::{count, has_sent};
use crate::exit::{Exit, Failure};
use crate::output::{BOLD, DIM, Output, note};
use crate::project::{Project, open_gate};
use crate::visible::Line;

const NO_CALLS: &str = "No calls: the input is a plain answer.";

/// `paperclip parse`.
pub fn parse(input: &Input, out: &mut Output) -> Result<Exit, Failure> {
    let input = read(input)?;
    let plan = Validator::new()?.parse(input).map_err(Error::Refused)?;
    out.result(&plan, |out| {
        for call in plan.calls() {
            writeln!(out, "{BOLD}{}{BOLD:#} {DIM}{}{DIM:#}", Line(&call.tool), Line(&call.id));
            out.arguments(&call.args);
            writeln!(out);
        }
        match plan.calls().len() {
            0 => writeln!(out, "{NO_CALLS}"),
            calls => writeln!(out, "{} in the {} format.", count(calls, "call"), plan.format()),
        }
    });
    Ok(Exit::Done)
}

/// `paperclip check`.
pub fn check(project: &Project, input: &Input, caller: Caller, out: &mut Output) -> Result<Exit, Failure> {
    let (config, input) = (project.config()?, read(input)?);
    let gate = open_gate(config)?;
    let verdicts = caller.enter(&gate)?.check(input)?;
    out.result(&verdicts, |out| {
        for call in &verdicts.calls {
            out.heading(call.verdict.as_str(), &call.tool, &call.id);
            out.arguments(&call.args);
            out.fields("rule", &call.rule);
            out.field("reason", &call.reason);
            out.requests(&call.requests);
            writeln!(out);
        }
        let tally = tally(verdicts.calls.iter().map(|call| call.verdict.as_str()));
        writeln!(out, "{tally} This was only a check, and nothing was applied.");
    });
    out.flush();
    let any_blocked = verdicts.calls.iter().any(|call| call.verdict == Effect::Block);
    Ok(if any_blocked { Exit::Blocked } else { Exit::Done })
}

/// `paperclip run`.
pub fn run(project: &Project, run: Run, out: &mut Output) -> Result<Exit, Failure> {
    let (config, input) = (project.config()?, read(&run.input)?);
    let gate = open_gate(config)?;
    let session = run.caller.enter(&gate)?;
    let report = if run.dry_run { session.dry_run(input) } else { session.run(input) }?;
    if run.reply {
        out.exact(&report.reply());
    } else {
        out.result(&report, |out| {
            show_all(&report.calls, project, gate.state(), out);
            if run.dry_run {
                writeln!(out, "This was only a dry run, and nothing was applied.");
            }
        });
    }
    out.flush();
    Ok(exit_of(&report.calls))
}

/// What became of each call, and a tally.
pub fn show_all(calls: &[CallReport], project: &Project, state: &State, out: &mut Output) {
    for call in calls {
        show(call, out);
        if let Some(id) = &call.approval {
            out.field("approval", id);
            out.field("next", project.next_command(state, &format!("approvals show {id}")));
        }
        match (call.status, has_sent(&call.requests)) {
            (Status::Done, _) => {}
            (_, false) if call.may_have_taken_effect() => {
                writeln!(
                    out,
                    "  {BOLD}What this tool does cannot be staged, so it may have taken effect.{BOLD:#}"
                )
            }
            (_, has_sent) => out.nothing_applied(has_sent),
        }
        writeln!(out);
    }
    writeln!(out, "{}", tally(calls.iter().map(|call| call.status.as_str())));
}

/// The highest of the calls' exit codes.
pub fn exit_of(calls: &[CallReport]) -> Exit {
    let exit = |call: &CallReport| match call.status {
        Status::Done | Status::Previewed => Exit::Done,
        Status::Failed => Exit::Failed,
        Status::Pending => Exit::Pending,
        _ => Exit::Blocked,
    };
    calls.iter().map(exit).max().unwrap_or(Exit::Done)
}

/// Stops one byte past the limit, which is enough for the validator to refuse it.
pub fn read(Input { file }: &Input) -> Result<Vec<u8>, Failure> {
    let source: io::Result<Box<dyn Read>> = if file.as_os_str() == "-" {
        if io::stdin().is_terminal() {
            note("reading the plan from the terminal. Paste it and press Ctrl-D, or name a file instead");
        }
        Ok(Box::new(io::stdin()))
    } else {
        File::open(file).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(MAX_INPUT as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(Failure::io("read the plan", file))
}

fn show(call: &CallReport, out: &mut Output) {
    out.heading(call.status.as_str(), &call.tool, &call.id);
    out.arguments(&call.args);
    out.verdict(call.verdict.as_str(), call.rule.as_deref());
    out.field("reason", &call.reason);
    if let Some(error) = call.error.as_ref().filter(|error| error.message != call.reason) {
        let told = format!("{} ({})", error.message, error.code);
        if told.contains('\n') { out.quotation("error", &told) } else { out.field("error", told) }
    }
    out.requests(&call.requests);
    out.changes(&call.changes);
    match &call.output {
        Some(Value::Object(fields))
            if fields.len() == 1
                && let Some(Value::String(text)) = fields.get("content") =>
        {
            out.quotation("output", text);
        }
        // An MCP server's blocks, whose text would otherwise be one escaped line.
        Some(output) if call.status == Status::Done && output.get("isError").is_some() => {
            out.quotation("output", &call.text_for_planner());
        }
        Some(output) => out.quotation("output", &format!("{output:#}")),
        None => {}
    }
    out.fields("redacted", call.redacted.iter().map(|rule| format!("by rule {rule}")));
    out.field("record", call.receipt.index);
}

/// Such as "3 calls: 2 done, 1 blocked."
pub fn tally(words: impl Iterator<Item = &'static str>) -> String {
    let (words, mut parts) = (words.collect::<Vec<_>>(), Vec::new());
    for word in &words {
        let part = format!("{} {word}", words.iter().filter(|other| *other == word).count());
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    if words.is_empty() {
        NO_CALLS.into()
    } else {
        format!("{}: {}.", count(words.len(), "call"), parts.join(", "))
    }
}
