//! `paperclip audit`. These commands need no policy, and those that read the log write nothing.

mod export;
mod log;
mod policy;
mod privacy;
mod prove;
mod prune;
mod publish;
mod reader;
mod report;
mod requests;
mod show;
mod source;
mod trust;
mod verify;

use std::path::PathBuf;

use paperclip_audit::{VerifierKey, latest_checkpoint, stated_key};
use paperclip_runtime::State;
use paperclip_server::reading::lookup::LookUpError;
use paperclip_server::reading::{calls, filter, summary, unseal};
use serde_json::json;

pub use self::export::Export;
pub use self::log::Log;
pub use self::policy::Policy;
pub use self::privacy::{Erase, Grant};
pub use self::prove::Prove;
pub use self::prune::Prune;
pub use self::publish::tell_of_upkeep;
pub use self::report::Report;
pub use self::show::{Show, describe_calls};
pub use self::source::Source;
use self::source::SourceArgs;
pub use self::verify::Verify;
use crate::args::AuditCommand;
use crate::exit::{Exit, Failure};
use crate::output::{Output, note};
use crate::project::Project;

/// Runs one of the `audit` commands.
pub fn dispatch(command: AuditCommand, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    match command {
        AuditCommand::Key { log } => {
            let key = key(project, log)?.to_string();
            out.result(&json!({ "key": key }), |out| out.exact(&key));
            Ok(Exit::Done)
        }
        AuditCommand::Checkpoint { log } => {
            let checkpoint = latest_checkpoint(SourceArgs { log, keys: Vec::new() }.open(project)?.folder())?;
            let value = json!({"checkpoint": checkpoint, "size": checkpoint.size()});
            out.result(&value, |out| out.exact(checkpoint.to_string().trim_end()));
            Ok(Exit::Done)
        }
        AuditCommand::Verify(verify) => verify.run(project, out),
        AuditCommand::Prove(prove) => prove.run(project, out),
        AuditCommand::Grant(grant) => grant.run(project, out),
        AuditCommand::Erase(erase) => erase.run(project, out),
        AuditCommand::Publish => publish::publish(project, out),
        AuditCommand::Prune(prune) => prune.run(project, out),
        AuditCommand::Log(log) => log.run(project, out),
        AuditCommand::Show(show) => show.run(project, out),
        AuditCommand::Policy(policy) => policy.run(project, out),
        AuditCommand::Export(export) => export.run(project, out),
        AuditCommand::Report(report) => report.run(project, out),
    }
}

/// Keys are made only for a project, or an auditor could take a new key for the log's.
fn key(project: &Project, log: Option<PathBuf>) -> Result<VerifierKey, Failure> {
    if log.is_some() {
        let key = stated_key(SourceArgs { log, keys: Vec::new() }.open(project)?.folder())?;
        note(
            "this is only the key which the log states, and whoever can replace the log can replace it. Ask the operator for theirs",
        );
        return Ok(key);
    }
    if project.file().is_none() && !project.state()?.folder().exists() {
        let remedy = "Run this in the project's folder, or run `paperclip init` first. For the key that a copy of a log states, give --log DIR";
        return Err(Failure::Usage(format!("there is no project here, and so no key. {remedy}")));
    }
    Ok(project.state_with_keys()?.verifier_key()?)
}

impl From<LookUpError> for Failure {
    fn from(error: LookUpError) -> Self {
        match error {
            LookUpError::NotFound(message) => Self::NotFound(message),
            LookUpError::Log(error) => error.into(),
        }
    }
}

/// The state, if it has a log.
fn logged(state: State, is_of_project: bool) -> Result<State, Failure> {
    state.check_has_log(is_of_project)?;
    Ok(state)
}
