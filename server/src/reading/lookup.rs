//! Finds one call's story, by its id or by the index of any of its records.

use std::path::Path;

use paperclip_audit::{Error, Stored, record_at, records_of_call};
use serde_json::{Value, json};

use super::calls::Story;
use super::unseal::Keyring;

const CALL_ID_LENGTH: usize = 16;

/// A story, and what else the log has under its id.
pub struct Found {
    /// The run that has the index, or the first that has the id.
    pub story: Story,
    /// Only for a story that was asked for by its id.
    pub later_runs: Vec<Story>,
    /// Each attempt to undo it.
    pub undos: Vec<Story>,
}

/// Why there is no story.
#[derive(Debug, thiserror::Error)]
pub enum LookUpError {
    /// The log does not have it, or no longer does.
    #[error("{0}")]
    NotFound(String),
    /// The log cannot be read.
    #[error(transparent)]
    Log(#[from] Error),
}

/// `which` is an index or a call's id. A record that belongs to no call is a story by itself.
pub fn look_up(folder: &Path, which: &str) -> Result<Found, LookUpError> {
    let (story, later_runs, undos) = match index_in(which) {
        Some(index) => {
            let (story, undos) = run_with(folder, record(folder, index)?)?;
            (story, Vec::new(), undos)
        }
        None => {
            let (runs, undos) = runs_of(folder, which)?;
            let mut runs = runs.into_iter();
            (runs.next().ok_or_else(|| no_call(which))?, runs.collect(), undos)
        }
    };
    let undos = undos.into_iter().map(|undo| Ok(run_with(folder, undo)?.0)).collect::<Result<_, Error>>()?;
    Ok(Found { story, later_runs, undos })
}

/// A call's id may happen to be all digits, but no index is that long.
pub fn index_in(which: &str) -> Option<u64> {
    which.parse().ok().filter(|_| which.len() < CALL_ID_LENGTH)
}

/// The runs under an id, and the records that began to undo them.
pub fn runs_of(folder: &Path, id: &str) -> Result<(Vec<Story>, Vec<Stored>), Error> {
    let records = records_of_call(folder, id)?;
    let (own, undos): (Vec<_>, _) = records.into_iter().partition(|record| record.call() == Some(id));
    Ok((Story::runs(own), undos))
}

impl Found {
    /// As `audit show --json` gives it.
    pub fn json(&self, keyring: &Keyring) -> Value {
        let Self { story, later_runs, undos } = self;
        let records = |run: &Story| Value::from_iter(run.records().map(|it| keyring.json(it)));
        let later: Value =
            later_runs.iter().map(|it| json!({"status": it.status(), "records": records(it)})).collect();
        let undos: Value = undos.iter().map(|it| json!({"call": it.id(), "status": it.status()})).collect();
        json!({"call": story.id(), "status": story.status(), "records": records(story), "undos": undos, "later_runs": later})
    }
}

/// The whole run that a record is part of, and the records that began to undo it.
pub(super) fn run_with(folder: &Path, record: Stored) -> Result<(Story, Vec<Stored>), Error> {
    let (runs, undos) = record.call().map(|id| runs_of(folder, id)).transpose()?.unwrap_or_default();
    let run = runs.into_iter().find(|run| run.records().any(|it| it.index == record.index));
    Ok((run.unwrap_or_else(|| Story::new(record)), undos))
}

fn record(folder: &Path, index: u64) -> Result<Stored, LookUpError> {
    record_at(folder, index).map_err(|error| match error {
        Error::NoRecord(_) | Error::Pruned(_) => LookUpError::NotFound(error.to_string()),
        error => error.into(),
    })
}

fn no_call(id: &str) -> LookUpError {
    let remedy =
        "`paperclip audit log` lists the indexes; a call whose records were pruned is gone from there too";
    LookUpError::NotFound(format!("the log has no call `{id}`. {remedy}"))
}
