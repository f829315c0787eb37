//! Verifies a whole log, and says what that does and does not prove.

use std::path::Path;

use paperclip_audit::{Checkpoint, Error, Fault, Progress, Verified, VerifierKey, WitnessKey};
use paperclip_audit::{record_at, verify_with_progress, witnessed};
use serde::Serialize;
use serde_json::{Value, json};

use super::claims::{Claims, Cosigned};
use super::unseal::{Keyring, wants_other_keys};

/// How a verification came out.
pub type Assessment = Result<Passed, Failed>;

/// What an auditor brings from elsewhere.
#[derive(Default)]
pub struct Trust {
    /// The log's key.
    pub key: Option<VerifierKey>,
    /// Those that the log must extend.
    pub checkpoints: Vec<Checkpoint>,
    /// Those who must have cosigned a checkpoint.
    pub witnesses: Vec<WitnessKey>,
}

/// Where the key came from, which decides how much a pass is worth.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum KeySource {
    /// From the auditor.
    Given,
    /// Given, but in a file that is inside what was checked.
    Beside,
    /// From the project's own files.
    Project,
    /// As the log states it.
    Log,
}

/// A log that verifies.
#[derive(Serialize)]
pub struct Passed {
    ok: bool,
    /// Where it is.
    pub folder: String,
    /// What it holds.
    #[serde(flatten)]
    pub verified: Verified,
    /// The key that it was held to.
    pub key: VerifierKey,
    /// Where that came from.
    pub key_source: KeySource,
    /// What that is worth.
    #[serde(flatten)]
    pub claims: Claims,
}

/// Why a log or a proof does not verify.
#[derive(Debug, thiserror::Error)]
pub enum Failed {
    /// It has a fault, or cannot be read.
    #[error(transparent)]
    Log(#[from] Error),
    /// The witness with this name has not vouched for it.
    #[error(
        "witness {0} has cosigned none of the checkpoints at hand; get its latest from the witness, and give that too"
    )]
    Unwitnessed(String),
    /// The policy in this record should open, and does not.
    #[error("the policy in record {0} does not open: the keys are another log's, or the record is false")]
    SealedPolicy(u64),
}

/// Checks every byte of the log in `folder`, its story and its policies.
pub fn verify(
    folder: &Path,
    keyring: &Keyring,
    key: VerifierKey,
    key_source: KeySource,
    Trust { checkpoints: given, witnesses, .. }: &Trust,
    progress: Progress,
) -> Assessment {
    let mut kept = if witnesses.is_empty() { Vec::new() } else { witnessed(folder)? };
    kept.retain(|checkpoint| witnesses.iter().any(|witness| checkpoint.cosigned_by(witness).is_some()));
    let verified = verify_with_progress(folder, &key, &[&given[..], &kept].concat(), progress)?;
    let cosigned: Vec<_> =
        witnesses.iter().map(|witness| cosigned(witness, given, &kept)).collect::<Result<_, _>>()?;
    let policies_opened = check_policies(folder, keyring, &verified)?;
    let claims = Claims::of_log(&verified, key_source, given, &cosigned, policies_opened);
    Ok(Passed { ok: true, folder: folder.display().to_string(), verified, key, key_source, claims })
}

/// Holds each policy's text to its digest, and says whether they all opened, as with the right keys they must.
fn check_policies(folder: &Path, keyring: &Keyring, verified: &Verified) -> Result<bool, Failed> {
    let (has_keys, mut all_opened) = (keyring.are_meant_for_policies_of(folder), true);
    for index in verified.story.policies.values() {
        match keyring.policy(&record_at(folder, *index)?) {
            Ok(Some(_)) => {}
            Err(error) if !wants_other_keys(&error) => return Err(error.into()),
            _ if has_keys => return Err(Failed::SealedPolicy(*index)),
            _ => all_opened = false,
        }
    }
    Ok(all_opened)
}

/// The largest checkpoint that a witness has cosigned, of those that were given and those that came with the log.
pub fn cosigned(witness: &WitnessKey, given: &[Checkpoint], kept: &[Checkpoint]) -> Result<Cosigned, Failed> {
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

impl Failed {
    /// The place and the kind, where the fault is in the log.
    pub fn fault(&self) -> Option<&Fault> {
        if let Self::Log(Error::Fault(fault)) = self { Some(fault) } else { None }
    }

    /// As `--json` gives it, with the name of what was checked under `label`.
    pub fn json(&self, label: &str, name: &str) -> Value {
        let problem = json!({"code": "verification_failed", "message": self.to_string()});
        json!({"ok": false, label: name, "error": problem, "fault": self.fault()})
    }
}

impl From<Fault> for Failed {
    fn from(fault: Fault) -> Self {
        Self::Log(fault.into())
    }
}
