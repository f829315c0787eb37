//! `paperclip policy replay`.

use std::path::PathBuf;

use clap::Args;
use jiff::Timestamp;
use paperclip_runtime::{Compared, Decided, Direction, Error, Gate, Inspection, LeftOut, LogFilter};
use paperclip_server::reading::filter::since;
use serde_json::json;

use super::ToolsFile;
use crate::blocks::{count, decided};
use crate::exit::{Exit, Failure};
use crate::output::{BOLD, DIM, Output, RED, YELLOW};
use crate::project::Project;
use crate::visible::Line;

#[derive(Args)]
pub struct Replay {
    /// The files or folders of one policy, in place of the project's
    #[arg(value_name = "CANDIDATE")]
    files: Vec<PathBuf>,
    /// List the disagreements that `shadow_policy` logged
    #[arg(long, conflicts_with = "files")]
    shadow: bool,
    /// Only this session's calls
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only the calls since a time, or in the last 30min, 24h or 7d
    #[arg(long, value_name = "TIME", value_parser = since)]
    since: Option<Timestamp>,
    /// Exit with 1 if any verdict is stricter, is looser or may be looser
    #[arg(long)]
    fail_on_change: bool,
    #[command(flatten)]
    tools: ToolsFile,
}

impl Replay {
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let (inspection, filter) =
            (logged(project, &self.tools)?, LogFilter { session: self.session, since: self.since });
        let replay = match self.files.as_slice() {
            [] if self.shadow => inspection.shadow_disagreements(&filter),
            [] => inspection.replay(&inspection.sources()?, &filter),
            files => inspection.replay(&super::config(project, files)?.policy_sources()?, &filter),
        };
        let replay = replay.map_err(unreadable)?;
        let [looser, stricter, unknown] =
            [Direction::Looser, Direction::Stricter, Direction::Unknown].map(|change| replay.count(change));
        if out.wants_json() {
            let summary =
                json!({"judged": replay.judged, "looser": looser, "stricter": stricter, "unknown": unknown});
            out.json(&json!({"summary": summary, "calls": replay.calls, "lost": replay.lost, "left_out": replay.left_out}));
        } else {
            replay.calls.iter().for_each(|call| show(call, out));
            for (rule, loss) in &replay.lost {
                writeln!(
                    out,
                    "{YELLOW}{loss}{YELLOW:#} {}, which restricted or redacted when calls were logged",
                    Line(rule)
                );
            }
            let style = if looser > 0 { RED } else { anstyle::Style::new() };
            let judged = count(replay.judged, "call");
            writeln!(
                out,
                "{judged}: {style}{looser} looser{style:#}, {stricter} stricter, {unknown} unknown."
            );
            passed_over(&replay.left_out).iter().for_each(|line| writeln!(out, "{line}"));
        }
        let has_changed = stricter > 0 || replay.calls.iter().any(|call| call.may_be_looser);
        Ok(if self.fail_on_change && has_changed { Exit::Failed } else { Exit::Done })
    }
}

/// The project whose log is read. A folder with no configuration has one too, if `mcp` has served it.
pub fn logged(project: &Project, tools: &ToolsFile) -> Result<Inspection, Failure> {
    Ok(tools.add_to(Gate::builder(super::config_or_folder(project)?))?.inspect()?)
}

/// To the runtime, an error of the log's is one in writing it.
pub fn unreadable(error: Error) -> Failure {
    match error {
        Error::Log(error) => Failure::Reading(error),
        other => other.into(),
    }
}

/// A sentence on the calls that were left out, if any were.
pub fn passed_over(left_out: &LeftOut) -> Option<String> {
    let causes = [
        (left_out.checks, "only checked or previewed"),
        (left_out.built_in, "blocked under any policy"),
        (left_out.sealed, "sealed with keys that are not here"),
        (left_out.other_projects, "in other projects"),
        (left_out.unfinished, "unfinished"),
    ];
    let parts: Vec<_> = causes
        .iter()
        .filter(|(calls, _)| *calls > 0)
        .map(|(calls, cause)| format!("{calls} {cause}"))
        .collect();
    (!parts.is_empty()).then(|| format!("Left out: {}.", parts.join(", ")))
}

fn show(call: &Compared, out: &mut Output) {
    let (style, word) = match call.change {
        Direction::Looser => (RED, "LOOSER"),
        Direction::Stricter => (YELLOW, "stricter"),
        Direction::Unknown if call.may_be_looser => (RED, "unknown, may be LOOSER:"),
        Direction::Unknown => (DIM, "unknown"),
    };
    let (tool, session) = (Line(&call.tool), Line(&call.session));
    writeln!(
        out,
        "{style}{word}{style:#} {BOLD}{tool}{BOLD:#} {DIM}record {}, {:.0}, session {session}{DIM:#}",
        call.record, call.time
    );
    out.arguments(&call.args);
    let by = |Decided { verdict, rule, .. }: &Decided| decided(verdict.as_str(), rule.as_deref());
    out.field("was", by(&call.was));
    out.field(if call.change == Direction::Unknown { "perhaps" } else { "now" }, by(&call.now));
    out.fields("path", &call.path);
    out.fields("request", &call.request);
    out.fields("doubt", &call.doubts);
    writeln!(out);
}
