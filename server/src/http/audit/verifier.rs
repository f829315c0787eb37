//! One verification of the log at a time, in the background, whose result every viewer shares.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use paperclip_audit::{Checkpoint, read_from};
use paperclip_runtime::{Problem, State};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::keyring;
use crate::reading::verification::{Assessment, KeySource, Trust, verify};

const FRESH_FOR: Duration = Duration::from_secs(5 * 60);
/// Mere viewers keep the verifier busy for at most one part in this many.
const REST_PER_WORK: u32 = 20;

#[derive(Clone, Default)]
pub(in crate::http) struct Verifier(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    is_running: bool,
    latest: Option<Finished>,
    /// Of the latest that passed. The log must go on extending it.
    checkpoint: Option<Checkpoint>,
}

struct Finished {
    as_of: Timestamp,
    /// How many lines it covers, if it passed.
    lines: Option<u64>,
    stale_at: Instant,
    result: Value,
}

/// How the latest verification came out.
#[derive(Serialize, JsonSchema)]
pub(super) struct Verification {
    /// Whether another is under way.
    running: bool,
    /// When it began. It says nothing of the log after that. Null until the first has ended.
    as_of: Option<Timestamp>,
    /// If it passed, how many lines have been logged that it does not cover.
    lines_since: Option<u64>,
    /// What `paperclip audit verify --json` prints.
    #[schemars(with = "Option<Map<String, Value>>")]
    result: Option<Value>,
}

impl Verifier {
    /// Begins a verification if the latest is old, if the log has become shorter since, or if asked to `again`.
    pub(super) fn state(&self, project: &State, again: bool) -> Verification {
        let mut known = self.0.lock();
        let end = || read_from(&project.audit_folder(), u64::MAX).ok().map(|records| records.end());
        let lines = known.latest.as_ref().and_then(|latest| latest.lines);
        let lines_since = lines.and_then(|lines| end()?.checked_sub(lines));
        let is_stale = known.latest.as_ref().is_none_or(|latest| latest.stale_at <= Instant::now());
        if !known.is_running && (again || is_stale || lines.is_some() != lines_since.is_some()) {
            let (verifier, project, since) = (self.clone(), project.clone(), known.checkpoint.clone());
            let thread = thread::Builder::new().name("paperclip-verify".into());
            known.is_running = thread.spawn(move || verifier.run(&project, since)).is_ok();
        }
        let (as_of, result) =
            known.latest.as_ref().map(|latest| (latest.as_of, latest.result.clone())).unzip();
        Verification { running: known.is_running, as_of, lines_since, result }
    }

    fn run(&self, project: &State, since: Option<Checkpoint>) {
        let (as_of, began) = (Timestamp::now(), Instant::now());
        let (result, checkpoint) = match assess(project, since) {
            Ok(Ok(passed)) => (json!(passed), Some(passed.verified.checkpoint)),
            Ok(Err(failed)) => (failed.json("folder", &project.audit_folder().to_string_lossy()), None),
            Err(problem) => (json!({"ok": false, "error": problem}), None),
        };
        let stale_at = Instant::now() + FRESH_FOR.max(began.elapsed() * REST_PER_WORK);
        // A checkpoint is a line too, and does not count itself.
        let lines = checkpoint.as_ref().map(|checkpoint| checkpoint.size() + 1);
        let mut known = self.0.lock();
        let (latest, checkpoint) =
            (Some(Finished { as_of, lines, stale_at, result }), checkpoint.or(known.checkpoint.take()));
        *known = Known { is_running: false, latest, checkpoint };
    }
}

fn assess(project: &State, since: Option<Checkpoint>) -> Result<Assessment, Problem> {
    let key = project
        .verifier_key()
        .map_err(|error| Problem { code: error.code().into(), message: error.to_string() })?;
    let keyring = keyring(project).map_err(|failure| failure.problem)?;
    let trust = Trust { checkpoints: Vec::from_iter(since), ..Trust::default() };
    Ok(verify(&project.audit_folder(), &keyring, key, KeySource::Project, &trust, &|_, _| ()))
}
