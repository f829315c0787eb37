//! `paperclip policy lint`.

use std::path::PathBuf;

use clap::Args;
use paperclip_runtime::Error;
use serde_json::json;

use super::ToolsFile;
use crate::exit::{Exit, Failure};
use crate::output::{GREEN, Output};
use crate::project::Project;

#[derive(Args)]
pub struct Lint {
    /// The files or folders of one policy, in place of the project's
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    tools: ToolsFile,
}

impl Lint {
    pub fn run(&self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let inspection = super::inspect(project, &self.files, &self.tools)?;
        let policy = inspection.load(&inspection.sources()?).map_err(Error::Load)?;
        policy.check_against(&inspection.shapes()).map_err(Error::Load)?;
        out.result(&json!({"errors": 0}), |out| writeln!(out, "{GREEN}0 errors{GREEN:#}"));
        Ok(Exit::Done)
    }
}
