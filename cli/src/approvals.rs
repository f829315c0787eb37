//! `paperclip approvals`: the calls that wait for a person.

use paperclip_runtime::{Approval, ApprovalState, Approver, Error, HeldCall, RequestReport, State};
use serde_json::json;

use crate::args::{Answer, ApprovalsCommand};
use crate::blocks::{count, has_sent};
use crate::exit::{Exit, Failure};
use crate::output::{BOLD, DIM, Output};
use crate::plan;
use crate::project::{Project, open_gate};
use crate::visible::{Line, route};

/// Runs one of the `approvals` commands.
pub fn dispatch(command: ApprovalsCommand, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    let state = project.state_to_read()?;
    let find = |id: &str| {
        state.approval(id).map_err(|error| match error {
            Error::NotFound(_) => {
                Failure::NotFound(format!("there is no approval `{id}` here. {}", project.looked_in(&state)))
            }
            error => error.into(),
        })
    };
    // The configuration may name the keys. An embedder's cannot be opened here, but its calls can be denied.
    let signing = |id: &str| -> Result<State, Failure> {
        Ok(find(id)?.config().map_or_else(|_| project.state(), |config| config.state())?)
    };
    match command {
        ApprovalsCommand::List => {
            let approvals = state.approvals()?;
            let listed = json!({"project": project.folder().to_string_lossy(), "approvals": approvals});
            out.result(&listed, |out| list(&approvals, project, &state, out));
        }
        ApprovalsCommand::Show { id } => {
            let approval = find(&id)?;
            out.result(&approval, |out| show(&approval, project, &state, out));
        }
        ApprovalsCommand::Approve { answer } if find(&answer.id)?.call.caller_runs => {
            // No gate is opened, since the policy may name functions that only the caller has declared.
            let signing = signing(&answer.id)?;
            let call = signing.approve_for_caller(&answer.id, &approver(&answer, &signing)?)?;
            out.result(&json!({ "calls": [&call] }), |out| {
                out.heading("approved", &call.tool, &call.log_id);
                out.field("next", &call.reason);
            });
        }
        ApprovalsCommand::Approve { answer } => {
            // A folder that `mcp` serves has no configuration, or has one that the server does not use.
            let gate = open_gate(find(&answer.id)?.config()?)?;
            let calls = [gate.approve(&answer.id, &approver(&answer, gate.state())?)?];
            out.result(&json!({ "calls": calls }), |out| plan::show_all(&calls, project, &state, out));
            out.flush();
            return Ok(plan::exit_of(&calls));
        }
        ApprovalsCommand::Deny { answer, reason } => {
            let signing = signing(&answer.id)?;
            let denied = signing.deny(&answer.id, &approver(&answer, &signing)?, reason.as_deref())?;
            out.result(&denied, |out| {
                out.heading(denied.state.as_str(), &denied.call.tool, &denied.call.id);
                show_answer(&denied, out);
                out.nothing_applied(has_sent(&denied.call.requests));
            });
        }
    }
    Ok(Exit::Done)
}

fn approver(answer: &Answer, state: &State) -> Result<Approver, Error> {
    answer
        .token
        .as_ref()
        .map_or_else(|| Ok(Approver::this_user()), |token| Approver::with_token(state, token))
}

fn list(approvals: &[Approval], project: &Project, state: &State, out: &mut Output) {
    if approvals.is_empty() {
        return writeln!(out, "No call is waiting for approval.\n{}.", Line(project.looked_in(state)));
    }
    for Approval { call, .. } in approvals {
        let (id, caller, tool) = (Line(&call.id), Line(&call.caller), Line(&call.tool));
        let (created, gist) = (call.created, Line(gist(call)));
        writeln!(out, "{id}  {DIM}{created:.0}{DIM:#}  {caller:<8} {BOLD}{tool}{BOLD:#}  {gist}");
    }
    let (calls, next) = (count(approvals.len(), "call"), project.next_command(state, "approvals show ID"));
    writeln!(out, "\n{calls} waiting. To review one: {}", Line(next));
}

/// Such as "delete old, and 3 more".
fn gist(call: &HeldCall) -> String {
    if let Some(request) = call.held_request() {
        return format!("{} {}", request.method, request.url);
    }
    let (first, all) = match (call.changes.first(), call.opened.first()) {
        (Some(first), _) => {
            (format!("{} {}", first.op.as_str(), route(&first.path, first.to.as_deref())), call.changes.len())
        }
        (None, Some(first)) => (format!("read {}", route(first, None)), call.opened.len()),
        (None, None) => return String::new(),
    };
    if all > 1 { format!("{first}, and {} more", all - 1) } else { first }
}

fn show(approval: &Approval, project: &Project, state: &State, out: &mut Output) {
    let call = &approval.call;
    out.heading(approval.state.as_str(), &call.tool, &call.id);
    out.field("caller", &call.caller);
    out.field("session", &call.session);
    out.field("held", format_args!("from {:.0} until {:.0}", call.created, call.expires));
    out.fields("rule", &call.rule);
    out.field("reason", &call.reason);
    // None is cut, since nobody may approve what they were not shown.
    let args = call.args.as_object().into_iter().flatten();
    out.quotation(
        "args",
        &args.map(|(name, value)| format!("{}: {value}\n", Line(name))).collect::<String>(),
    );
    out.fields("read", call.opened.iter().map(|path| route(path, None)));
    out.requests(&call.requests);
    out.changes(&call.changes);
    if !call.moved_in.is_empty() {
        out.field("moved in", "The move brings these files with it.");
        out.changes(&call.moved_in);
    }
    out.fields("failed", call.failure.iter().map(|failure| &failure.message));
    show_answer(approval, out);
    if approval.state != ApprovalState::Pending {
        return;
    }
    // The planner's text can be long enough to scroll the start away, so the end says what there was.
    let effect = match call.changes.len() {
        _ if let Some(RequestReport { method, url, .. }) = call.held_request() => {
            format!("runs the tool again, and sends the held request once: {method} {}", Line(url))
        }
        _ if call.caller_runs => {
            "lets the caller run its own function, whose effects cannot be shown".to_owned()
        }
        _ if !call.has_run => "calls a function, whose effects cannot be shown beforehand".to_owned(),
        _ if call.failure.is_some() => "changes no file, and tells the planner of that failure".to_owned(),
        0 => "changes no file, and gives the planner the result".to_owned(),
        changes => {
            format!("applies the {} above, and gives the planner the result", count(changes, "change"))
        }
    };
    writeln!(out, "\n{} Approving {effect}.", call.so_far());
    for verb in ["approve", "deny"] {
        writeln!(out, "  {}", Line(project.next_command(state, &format!("approvals {verb} {}", call.id))));
    }
}

fn show_answer(approval: &Approval, out: &mut Output) {
    if let Some(answer) = &approval.answer {
        out.field("answered", format_args!("by {} ({}), at {:.0}", answer.by, answer.via, answer.time));
        out.fields("note", &answer.note);
        out.fields("outcome", approval.status.filter(|_| answer.approved).map(|status| status.as_str()));
    }
}
