//! `paperclip policy`: the commands for policy authors.

mod explain;
mod lint;
mod replay;
mod schema;
mod suggest;
mod test;
mod tools_file;

use std::path::PathBuf;

use clap::Subcommand;
use paperclip_runtime::{Config, Gate, Inspection};
pub use schema::FileKind;
use tools_file::ToolsFile;

use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::project::Project;

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Find rules that are wrong, never decide anything, or grant too much
    #[command(after_help = "Examples:\n  paperclip policy lint\n  paperclip policy lint --strict draft.yaml")]
    Lint(lint::Lint),
    /// Run the tests in NAME.test.yaml, beside the policy
    #[command(
        after_help = "Examples:\n  paperclip policy test\n  paperclip policy test --coverage draft.test.yaml"
    )]
    Test(test::Test),
    /// Print the JSON Schema of a policy, a configuration or a test file
    #[command(after_help = "Example:\n  paperclip policy schema policy > policy.schema.json")]
    Schema { kind: FileKind },
    /// Show which rules match a call, or nearly do, and why
    #[command(after_help = explain::EXAMPLES)]
    Explain(explain::Explain),
    /// Judge the logged calls under a policy, and list the verdicts that change
    #[command(after_help = "Example:\n  paperclip policy replay draft.yaml --since 7d")]
    Replay(replay::Replay),
    /// Print the narrowest rules that cover a session, or the calls that keep being approved
    #[command(
        after_help = "Examples:\n  paperclip policy suggest > draft.yaml\n  paperclip policy suggest --approvals"
    )]
    Suggest(suggest::Suggest),
}

/// Runs one of the `policy` commands.
pub fn dispatch(command: PolicyCommand, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    match command {
        PolicyCommand::Lint(lint) => lint.run(project, out),
        PolicyCommand::Test(test) => test.run(project, out),
        PolicyCommand::Schema { kind } => Ok(kind.print_schema(out)),
        PolicyCommand::Explain(explain) => explain.run(project, out),
        PolicyCommand::Replay(replay) => replay.run(project, out),
        PolicyCommand::Suggest(suggest) => suggest.run(project, out),
    }
}

/// The project's configuration, with any `files` in place of its policy. Given files, it needs no project.
fn config(project: &Project, files: &[PathBuf]) -> Result<Config, Failure> {
    if files.is_empty() {
        return Ok(project.config()?);
    }
    Ok(config_or_folder(project)?.with_policy_paths(files.to_vec()))
}

/// The project's configuration, or with none the current folder as `mcp` would serve it.
fn config_or_folder(project: &Project) -> Result<Config, Failure> {
    Ok(if project.file().is_some() { project.config()? } else { Config::folders(["."])? })
}

/// Loads the tools for [`config`], and touches no keys or log.
fn inspect(project: &Project, files: &[PathBuf], tools: &ToolsFile) -> Result<Inspection, Failure> {
    let inspection = tools.add_to(Gate::builder(config(project, files)?))?.inspect()?;
    crate::project::announce_servers(inspection.server_notices());
    Ok(inspection)
}
