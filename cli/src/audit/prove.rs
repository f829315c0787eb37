//! `paperclip audit prove`: a proof that someone without the log can check.

use std::path::{Path, PathBuf};

use clap::Args;
use paperclip_audit::{Checkpoint, Error, Fault, FaultKind, latest_checkpoint, prove, prove_consistency};
use serde_json::json;

use super::source::SourceArgs;
use super::trust::checkpoints_in;
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::project::Project;

/// The arguments of `paperclip audit prove`.
#[derive(Args)]
#[command(after_help = "Examples:\n  paperclip audit prove 12 > 12.tlog-proof\n  \
    paperclip audit prove --since monday.checkpoint --checkpoint friday.checkpoint")]
pub struct Prove {
    /// A record's index, as in a receipt or `audit log`
    #[arg(required_unless_present = "since", conflicts_with = "since")]
    index: Option<u64>,
    /// Prove instead that the log extends this checkpoint
    #[arg(long, value_name = "CHECKPOINT_FILE")]
    since: Option<PathBuf>,
    /// Prove to this checkpoint, such as one that a witness cosigned [default: the log's latest]
    #[arg(long, value_name = "CHECKPOINT_FILE")]
    checkpoint: Option<PathBuf>,
    /// A copy of the log, the state folder that holds it, or a project's folder [default: this project]
    #[arg(long, value_name = "DIR")]
    log: Option<PathBuf>,
}

impl Prove {
    /// Prints the proof. Of a file of several checkpoints it takes the latest.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let (old, new) = (latest_in(self.since.as_deref())?, latest_in(self.checkpoint.as_deref())?);
        let source = SourceArgs { log: self.log, keys: Vec::new() }.open(project)?;
        let proof = match old {
            Some(old) => between(source.folder(), &old, new)?,
            None => prove(source.folder(), self.index.unwrap_or_default(), new.as_ref())?.to_string(),
        };
        out.result(&json!({ "proof": proof }), |out| out.exact(proof.trim_end()));
        Ok(Exit::Done)
    }
}

fn between(folder: &Path, old: &Checkpoint, new: Option<Checkpoint>) -> Result<String, Error> {
    let fault = |kind: FaultKind| Err(Fault::from(kind).into());
    let new = match new {
        Some(given) => given,
        None => match latest_checkpoint(folder)? {
            latest if latest.size() < old.size() => return fault(FaultKind::RolledBack(old.size())),
            latest => latest,
        },
    };
    let proof = prove_consistency(folder, old.size(), &new)?;
    match proof.starts_from(old) {
        _ if old.origin() != new.origin() => fault(FaultKind::ForeignCheckpoint),
        true => Ok(proof.to_string()),
        false => fault(FaultKind::Rewritten(old.size())),
    }
}

fn latest_in(file: Option<&Path>) -> Result<Option<Checkpoint>, Failure> {
    Ok(file.map(checkpoints_in).transpose()?.and_then(|mut all| all.pop()))
}
