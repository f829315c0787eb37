//! `paperclip policy lint`.

mod sarif;
mod text;

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use paperclip_guardrails::{Code, Finding, Place, Severity, Source};
use paperclip_runtime::{Error, read_source};
use serde_json::json;

use super::ToolsFile;
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::project::Project;

#[derive(Args)]
pub struct Lint {
    /// The files or folders of one policy, in place of the project's
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Exit with 2 on warnings too
    #[arg(long)]
    strict: bool,
    /// Leave out the warnings with this code
    #[arg(long, value_name = "CODE")]
    ignore: Vec<Code>,
    /// How to print the findings
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    tools: ToolsFile,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
}

impl Lint {
    pub fn run(&self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let (sources, mut findings) = self.examine(project)?;
        findings.retain(|found| found.severity == Severity::Error || !self.ignore.contains(&found.code));
        let errors = findings.iter().filter(|found| found.severity == Severity::Error).count();
        let warnings = findings.len() - errors;
        match self.format {
            Format::Sarif => out.json(&sarif::log(&findings)),
            Format::Text if !out.wants_json() => text::print(&findings, &sources, (errors, warnings), out),
            _ => out.json(&json!({"findings": findings, "errors": errors, "warnings": warnings})),
        }
        Ok(if errors > 0 || (self.strict && warnings > 0) { Exit::Invalid } else { Exit::Done })
    }

    fn examine(&self, project: &Project) -> Result<(Vec<Source>, Vec<Finding>), Failure> {
        let inspection = match super::inspect(project, &self.files, &self.tools) {
            Err(Failure::Runtime(Error::Load(error))) => {
                return Ok((Vec::new(), vec![Finding::from(&error)]));
            }
            inspection => inspection?,
        };
        let sources = match inspection.sources() {
            Ok(sources) => sources,
            Err(error) => {
                let files = super::config(project, &self.files)?.policy_files().unwrap_or_default();
                let place = files.iter().find(|file| read_source(file, "read").is_err()).map(|file| {
                    let file = file.strip_prefix(".").unwrap_or(file).display().to_string();
                    Place { file, line: 1, column: 1, length: 0 }
                });
                return Ok((Vec::new(), vec![Finding { place, ..Finding::unreadable(&error.to_string()) }]));
            }
        };
        let findings = match inspection.load(&sources) {
            Ok(policy) => policy.lint(&inspection.shapes()),
            Err(error) => vec![Finding::from(&error)],
        };
        Ok((sources, findings))
    }
}
