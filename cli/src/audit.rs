//! `paperclip audit`. These commands need no policy, and those that read the log write nothing.

mod calls;
mod export;
mod filter;
mod log;
mod policy;
mod privacy;
mod prove;
mod prune;
mod publish;
mod reader;
mod report;
mod show;
mod source;
mod summary;
mod trust;
mod unseal;
mod verify;

use paperclip_audit::latest_checkpoint;
use paperclip_runtime::State;
use serde_json::json;

pub use self::export::Export;
pub use self::log::Log;
pub use self::policy::Policy;
pub use self::privacy::{Erase, Grant};
pub use self::prove::Prove;
pub use self::prune::Prune;
pub use self::publish::tell_of_upkeep;
pub use self::report::Report;
pub use self::show::{Show, describe_calls, find};
pub use self::source::Source;
use self::source::SourceArgs;
pub use self::verify::Verify;
use crate::args::AuditCommand;
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::project::Project;

/// Runs one of the `audit` commands.
pub fn dispatch(command: AuditCommand, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    match command {
        AuditCommand::Key => {
            let key = project.state_with_keys()?.verifier_key()?.to_string();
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

/// The project's state, if it has a log.
fn logged(project: &Project) -> Result<State, Failure> {
    let state = project.state_to_read()?;
    if state.audit_folder().try_exists().is_ok_and(|exists| !exists) {
        let remedy = "Run this in the project's folder, or set PAPERCLIP_STATE";
        return Err(Failure::NotFound(format!("there is no log in {}. {remedy}", state.folder().display())));
    }
    Ok(state)
}
