//! `paperclip policy suggest`.

use clap::Args;
use paperclip_runtime::Cover;

use super::ToolsFile;
use super::replay::{logged, passed_over, unreadable};
use crate::exit::{Exit, Failure};
use crate::output::{Output, note};
use crate::project::Project;

#[derive(Args)]
pub struct Suggest {
    /// Cover this session's calls [default: your own session]
    #[arg(long, value_name = "ID", conflicts_with = "approvals")]
    session: Option<String>,
    /// Let a wildcard stand for five or more paths in one folder
    #[arg(long, conflicts_with = "approvals")]
    widen: bool,
    /// Cover the calls that were approved repeatedly, and never denied
    #[arg(long)]
    approvals: bool,
    /// How many approvals that takes
    #[arg(long, value_name = "N", requires = "approvals", default_value_t = 3)]
    min: usize,
    /// Also allow what was blocked, previewed or denied
    #[arg(long)]
    include_blocked: bool,
    #[command(flatten)]
    tools: ToolsFile,
}

impl Suggest {
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let cover = if self.approvals {
            Cover::Approvals(self.min)
        } else {
            Cover::Session { id: self.session, widens: self.widen }
        };
        let suggestion =
            logged(project, &self.tools)?.suggest(&cover, self.include_blocked).map_err(unreadable)?;
        out.result(&suggestion, |out| {
            out.exact(suggestion.policy.trim_end());
            passed_over(&suggestion.left_out).iter().for_each(note);
        });
        Ok(Exit::Done)
    }
}
