//! `paperclip undo`.

use paperclip_runtime::{State, Status, Undoable, Undone};
use paperclip_server::reading::lookup::look_up;
use serde_json::json;

use crate::args::UndoArgs;
use crate::audit::{self, Source};
use crate::blocks::count;
use crate::exit::{Exit, Failure};
use crate::output::{DIM, Output};
use crate::project::Project;
use crate::visible::Line;

const LIMITS: &str =
    "Older calls may be past `undo.keep_for` or `undo.keep_at_most`, and then cannot be undone";

/// Reverts the calls that are chosen. If none is, it only lists.
pub fn dispatch(undo: &UndoArgs, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    let state = project.state()?;
    let mut calls = state.undoable()?;
    let if_none = match undo {
        UndoArgs { call: None, session: None, last: false, .. } => return list(&calls, project, &state, out),
        _ if calls.is_empty() => format!("there is nothing to undo. {}", project.looked_in(&state)),
        UndoArgs { call: Some(which), .. } => {
            let id = call_id(which, &calls, &state)?;
            calls.retain(|kept| kept.call == id);
            format!("nothing is kept of call {id}: it applied no change, or has been undone")
        }
        UndoArgs { session: Some(named), .. } => {
            let id = named.clone().map_or_else(|| state.own_session(), Ok)?;
            calls.retain(|kept| kept.session == id);
            format!("session `{id}` has nothing to undo. `paperclip undo --list` shows the sessions that do")
        }
        _ => {
            calls.truncate(1);
            String::new()
        }
    };
    if calls.is_empty() {
        return Err(Failure::NotFound(format!("{if_none}. {LIMITS}")));
    }

    let undone = if undo.dry_run { state.preview_undo(&calls) } else { state.undo(&calls) }?;
    let not_tried: Vec<_> = calls.iter().skip(undone.len()).map(|kept| &kept.call).collect();
    let stopped = undone.iter().find(|undone| undone.status == Status::Failed);
    out.result(&json!({"undone": undone, "not_tried": not_tried}), |out| {
        undone.iter().for_each(|undone| show(undone, out));
        let reverted = count(undone.len() - usize::from(stopped.is_some()), "call");
        if undo.dry_run {
            writeln!(out, "{reverted} would be reverted. This was only a dry run, and nothing was changed.");
        } else {
            writeln!(out, "{reverted} reverted.");
        }
        if let Some(stopped) = stopped {
            let earlier = count(not_tried.len(), "earlier call");
            writeln!(out, "Stopped at call {}, with {earlier} not tried.", Line(&stopped.call));
        }
        if undo.session.is_some() {
            writeln!(out, "{LIMITS}.");
        }
    });
    Ok(if stopped.is_some() { Exit::Failed } else { Exit::Done })
}

/// The log is read only if `which` is not a kept call's id already.
fn call_id(which: &str, kept: &[Undoable], state: &State) -> Result<String, Failure> {
    if kept.iter().any(|kept| kept.call == which) {
        return Ok(which.to_owned());
    }
    let story = look_up(&state.audit_folder(), which)?.story;
    let no_call =
        || Failure::NotFound(format!("record {which} belongs to no call. See `paperclip undo --list`"));
    story.id().map(str::to_owned).ok_or_else(no_call)
}

fn list(calls: &[Undoable], project: &Project, state: &State, out: &mut Output) -> Result<Exit, Failure> {
    if out.wants_json() {
        out.json(&json!({ "calls": calls }));
    } else if calls.is_empty() {
        writeln!(out, "There is nothing to undo. {LIMITS}.\n{}.", Line(project.looked_in(state)));
    } else {
        let ids: Vec<_> = calls.iter().rev().map(|kept| kept.call.as_str()).collect();
        let described = audit::describe_calls(&Source::of_state(state)?, &ids)?;
        for Undoable { call, session, applied, .. } in calls {
            let what = Line(described.get(call.as_str()).map_or("", String::as_str));
            writeln!(out, "{}  {DIM}{applied:.0}  session {}{DIM:#}  {what}", Line(call), Line(session));
        }
        let (kept, next) = (count(calls.len(), "call"), Line(project.next_command(state, "undo CALL")));
        writeln!(out, "\n{kept} kept, newest first. Nothing was changed. To revert one: {next}\n{LIMITS}.");
    }
    Ok(Exit::Done)
}

fn show(undone: &Undone, out: &mut Output) {
    let word = if undone.status == Status::Done { "reverted" } else { undone.status.as_str() };
    out.heading(word, &undone.tool, &undone.call);
    out.changes(&undone.changes);
    out.fields("error", undone.error.iter().map(|error| format!("{} ({})", error.message, error.code)));
    out.field("record", undone.receipt.index);
    writeln!(out);
}
