//! `paperclip audit grant` and `paperclip audit erase`: who can read what the log has sealed.

use clap::{ArgGroup, Args};
use jiff::civil::Date;
use paperclip_runtime::GrantRequest;

use crate::exit::{Exit, Failure};
use crate::output::{GREEN, Output};
use crate::project::Project;
use crate::visible::Line;

/// The arguments of `paperclip audit grant`.
#[derive(Args)]
#[command(
    group(ArgGroup::new("extent").required(true).multiple(true)),
    after_help = "Example:\n  paperclip audit grant --from 2027-01-01 --until 2027-03-31 > ~/first-quarter.keys\n\n\
        Keep the file out of the workspace, where a planner could read it."
)]
pub struct Grant {
    /// Only this session
    #[arg(long = "session", value_name = "ID", group = "extent")]
    sessions: Vec<String>,
    /// Only records from this day on, in UTC
    #[arg(long, visible_alias = "since", value_name = "DATE", group = "extent", value_parser = day)]
    from: Option<Date>,
    /// Only records up to the end of this day [default with --from: today]
    #[arg(long, value_name = "DATE", group = "extent", value_parser = day)]
    until: Option<Date>,
    /// Every session so far, with all that it goes on to record
    #[arg(long, group = "extent", conflicts_with_all = ["sessions", "from", "until"])]
    all: bool,
    /// Open arguments, diffs and messages too, and not only paths
    #[arg(long)]
    contents: bool,
}

/// The arguments of `paperclip audit erase`.
#[derive(Args)]
#[command(after_help = "Example:\n  paperclip audit erase 5f0c2a9e41d7b683")]
pub struct Erase {
    /// An id from `session list`
    session: String,
    /// Destroy the key to its paths too
    #[arg(long)]
    paths: bool,
}

impl Grant {
    /// The result is JSON with or without `--json`.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let Self { sessions, from, until, contents, .. } = self;
        if from.zip(until).is_some_and(|(from, until)| from > until) {
            return Err(Failure::Usage("--from is later than --until".into()));
        }
        out.json(&project.state()?.grant(&GrantRequest { sessions, from, until, contents })?);
        Ok(Exit::Done)
    }
}

impl Erase {
    /// Asks nothing, as the id cannot be given by accident.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let erased = project.state()?.erase(&self.session, self.paths)?;
        out.result(&erased, |out| {
            let what = if erased.paths { "paths and contents" } else { "contents" };
            writeln!(
                out,
                "{GREEN}Erased{GREEN:#} the {what} of session {}, with its approvals and undo data.",
                Line(&erased.session)
            );
            out.field("record", erased.receipt.index);
            writeln!(
                out,
                "\nThe session has ended. Keys that were granted or backed up before still open it."
            );
        });
        Ok(Exit::Done)
    }
}

/// A time would parse too, and lose its hours without a word.
fn day(text: &str) -> Result<Date, String> {
    let day = text.parse().ok().filter(|day: &Date| day.to_string() == text);
    day.ok_or_else(|| "keys are for whole days, in UTC; write one as 2027-01-31".into())
}
