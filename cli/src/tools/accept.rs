//! `paperclip tool accept`.

use std::io::{self, IsTerminal};

use paperclip_runtime::{Gate, Review};
use serde_json::json;

use crate::blocks::count;
use crate::exit::{Exit, Failure};
use crate::output::{BOLD, GREEN, Output};
use crate::project::Project;
use crate::visible::Line;

#[derive(clap::Args)]
pub struct Accept {
    /// The server's entry in the configuration
    name: String,
    /// Show the difference, and pin nothing
    #[arg(long)]
    dry_run: bool,
}

impl Accept {
    /// At a terminal it asks, between showing and pinning.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let review = Gate::builder(project.config()?).examiner()?.review(&self.name)?;
        if !out.wants_json() {
            show(&review, out);
        }
        let is_same = review.changes.is_empty();
        let is_asked = !is_same && !out.wants_json() && io::stdin().is_terminal();
        let accepted = !self.dry_run && (!is_asked || agrees(out));
        if accepted {
            review.accept()?;
        }
        out.result(
            &json!({"server": review.server, "changes": review.changes, "accepted": accepted}),
            |out| match accepted {
                _ if is_same => {
                    writeln!(out, "The tools of {} are as they were pinned.", Line(&review.server))
                }
                true => writeln!(out, "\n{GREEN}Pinned{GREEN:#}. Restart any Paperclip that is running."),
                false => writeln!(out, "\n{BOLD}Nothing was pinned.{BOLD:#}"),
            },
        );
        Ok(if accepted || self.dry_run { Exit::Done } else { Exit::Blocked })
    }
}

fn show(Review { server, changes, .. }: &Review, out: &mut Output) {
    if !changes.is_empty() {
        writeln!(
            out,
            "{BOLD}{}{BOLD:#} differs from its pins in {}:",
            Line(server),
            count(changes.len(), "tool")
        );
    }
    changes.iter().for_each(|it| out.change(it.op.as_str(), &it.tool, None, Some(&it.diff)));
}

fn agrees(out: &mut Output) -> bool {
    write!(out, "\nPlanners will read this text. Pin it? [y/N] ");
    out.flush();
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).is_ok()
        && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}
