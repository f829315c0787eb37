//! `paperclip audit verify`: checks a log or a proof, and says what that does and does not prove.

mod claims;
mod proof;

use std::path::{Path, PathBuf};

use clap::Args;
use paperclip_audit::{Checkpoint, Error, Fault, FaultKind, Verified, VerifierKey, WitnessKey};
use paperclip_audit::{record_at, stated_key, verify_with_progress, witnessed};
use serde::Serialize;
use serde_json::json;

pub use self::claims::Claims;
use self::claims::Cosigned;
use super::source::{Source, SourceArgs};
use super::trust::{KeySource, Trust, TrustArgs};
use super::unseal::wants_other_keys;
use crate::blocks::count;
use crate::exit::{Exit, Failure};
use crate::output::{GREEN, Output, RED};
use crate::progress::Progress;
use crate::project::Project;

/// The arguments of `paperclip audit verify`.
#[derive(Args)]
#[command(
    mut_arg("checkpoints", |option| option.long("since").alias("checkpoint")),
    after_help = "Examples:\n  paperclip audit verify copy/ --key log.key --since monday.checkpoint\n  \
        paperclip audit verify 12.tlog-proof --key log.key"
)]
pub struct Verify {
    /// A log's folder, the state folder that holds it, a project's folder, or a file from `audit prove`
    #[arg(value_name = "DIR|FILE")]
    what: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustArgs,
    /// A file from `audit grant`, to check the policies' text or open a proved record
    #[arg(long, value_name = "FILE")]
    keys: Vec<PathBuf>,
}

/// How a verification came out.
pub type Assessment = Result<Passed, Failed>;

/// A log that verifies.
#[derive(Serialize)]
pub struct Passed {
    ok: bool,
    folder: String,
    #[serde(flatten)]
    pub verified: Verified,
    pub key: VerifierKey,
    pub key_source: KeySource,
    #[serde(flatten)]
    pub claims: Claims,
}

/// Why a log or a proof does not verify.
#[derive(Debug, thiserror::Error)]
pub enum Failed {
    #[error(transparent)]
    Log(#[from] Error),
    #[error(
        "witness {0} has cosigned none of the checkpoints at hand; get its latest from the witness, and give that too"
    )]
    Unwitnessed(String),
    #[error("the policy in record {0} does not open: the keys are another log's, or the record is false")]
    SealedPolicy(u64),
}

impl Verify {
    /// Exits with 1 on a fault.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let Self { what, trust, keys } = self;
        if let Some(file) = what.as_ref().filter(|what| what.exists() && !what.is_dir()) {
            return proof::verify(project, file, &trust, keys, out);
        }
        let args = SourceArgs { log: what, keys };
        let source = args.open(project)?;
        match assess(project, &args, &source, &trust)? {
            Ok(passed) => {
                out.result(&passed, |out| passed.show(out));
                Ok(Exit::Done)
            }
            Err(failed) => Ok(failed.show("log", ("folder", &source.folder().display().to_string()), out)),
        }
    }
}

/// Verifies the log that `args` led to. The outer error is one of usage.
pub fn assess(
    project: &Project,
    args: &SourceArgs,
    source: &Source,
    trust: &TrustArgs,
) -> Result<Assessment, Failure> {
    let given = trust.read()?;
    let (folder, named) = (source.folder(), args.log.as_deref().unwrap_or(source.folder()));
    let own_key = || project.state().ok()?.verifier_key().ok().filter(|_| args.log.is_none());
    let key = match given.key.clone() {
        Some(key) => Ok((key, trust.key_source(named))),
        None if let Some(key) = own_key() => Ok((key, KeySource::Project)),
        None => stated_key(folder).map(|key| (key, KeySource::Log)),
    };
    let has_keys = source.keyring().are_meant_for_policies_of(folder);
    let check = |(key, key_source)| {
        let (verified, cosigned) = check_log(folder, &key, &given)?;
        let mut claims = Claims::of_log(
            &verified,
            key_source,
            &given.checkpoints,
            &cosigned,
            check_policies(source, &verified, has_keys)?,
        );
        if trust.checkpoints_are_beside(named) {
            claims.doubt_the_checkpoints();
        }
        Ok(Passed { ok: true, folder: folder.display().to_string(), verified, key, key_source, claims })
    };
    Ok(key.map_err(Failed::from).and_then(check))
}

fn check_log(folder: &Path, key: &VerifierKey, trust: &Trust) -> Result<(Verified, Vec<Cosigned>), Failed> {
    let Trust { checkpoints: given, witnesses, .. } = trust;
    let mut kept = if witnesses.is_empty() { Vec::new() } else { witnessed(folder)? };
    kept.retain(|checkpoint| witnesses.iter().any(|witness| checkpoint.cosigned_by(witness).is_some()));
    let (progress, since) = (Progress::new("Verifying"), [&given[..], &kept].concat());
    let verified = verify_with_progress(folder, key, &since, &|done, of| progress.set(done, of))?;
    Ok((verified, witnesses.iter().map(|witness| cosigned(witness, given, &kept)).collect::<Result<_, _>>()?))
}

/// Holds each policy's text to its digest, and says whether they all opened, as with `has_keys` they must.
fn check_policies(source: &Source, verified: &Verified, has_keys: bool) -> Result<bool, Failed> {
    let mut all_opened = true;
    for index in verified.story.policies.values() {
        match source.keyring().policy(&record_at(source.folder(), *index)?) {
            Ok(Some(_)) => {}
            Err(error) if !wants_other_keys(&error) => return Err(error.into()),
            _ if has_keys => return Err(Failed::SealedPolicy(*index)),
            _ => all_opened = false,
        }
    }
    Ok(all_opened)
}

/// The largest checkpoint that a witness has cosigned, of those that were given and those that came with the log.
fn cosigned(witness: &WitnessKey, given: &[Checkpoint], kept: &[Checkpoint]) -> Result<Cosigned, Failed> {
    let mut all: Vec<_> =
        kept.iter().map(|it| (it, false)).chain(given.iter().map(|it| (it, true))).collect();
    all.sort_by_key(|(checkpoint, _)| checkpoint.size());
    let latest = all.iter().rev().find_map(|(checkpoint, was_given)| {
        let (name, lines, time) =
            (witness.name().to_owned(), checkpoint.size(), checkpoint.cosigned_by(witness)?);
        Some(Cosigned { name, lines, time, was_given: *was_given })
    });
    latest.ok_or_else(|| Failed::Unwitnessed(witness.name().into()))
}

impl Passed {
    fn show(&self, out: &mut Output) {
        let Verified { records, segments, blobs, tails_set_aside, ref keys, ref story, .. } = self.verified;
        let sizes = [count(records, "record"), count(segments, "segment"), count(blobs, "blob")];
        writeln!(out, "{GREEN}The log verifies:{GREEN:#} {}", sizes.join(", "));
        out.field("folder", &self.folder);
        out.field("key", &self.key);
        out.fields("also", keys.iter().filter(|key| **key != self.key));
        out.field("period", format_args!("{} to {}", story.first_time, story.last_time));
        if tails_set_aside > 0 {
            let tails = count(tails_set_aside, "unsigned tail");
            out.field(
                "set aside",
                format_args!("{tails}, each from a crash or from an edit of the log's end"),
            );
        }
        out.fields("erasures", Some(story.erasures).filter(|erasures| *erasures > 0));
        self.claims.show(out);
    }
}

impl Failed {
    /// The place and the kind, where the fault is in the log.
    pub fn fault(&self) -> Option<&Fault> {
        if let Self::Log(Error::Fault(fault)) = self { Some(fault) } else { None }
    }

    /// `place` is the label and the name of what was checked.
    fn show(&self, what: &str, (label, name): (&str, &str), out: &mut Output) -> Exit {
        let problem = json!({"code": "verification_failed", "message": self.to_string()});
        out.result(&json!({"ok": false, label: name, "error": problem, "fault": self.fault()}), |out| {
            writeln!(out, "{RED}The {what} does not verify.{RED:#}");
            out.field(label, name);
            out.field("fault", self);
            if self.fault().is_some_and(|fault| fault.kind == FaultKind::UnsignedTail) {
                out.field(
                    "remedy",
                    "Run `paperclip doctor` in the project, and verify that log or a new copy of it.",
                );
            }
        });
        Exit::Failed
    }
}

impl From<Fault> for Failed {
    fn from(fault: Fault) -> Self {
        Self::Log(fault.into())
    }
}
