//! Finishes or undoes an apply that a crash interrupted, and records which.

use std::sync::Arc;

use super::Core;
use super::record;
use crate::error::Error;
use crate::files::journal::Locked;

pub(super) fn if_interrupted(core: &Arc<Core>) -> Result<(), Error> {
    if core.journal.is_abandoned()? { lock(core).map(drop) } else { Ok(()) }
}

/// Locks the workspace, with nothing left over from an earlier apply.
pub(super) fn lock(core: &Arc<Core>) -> Result<Locked<'_>, Error> {
    loop {
        let journal = core.journal.lock()?;
        if journal.unfinished().is_none() {
            return Ok(journal);
        }
        drop(journal);
        // The interrupted call may have had grants that this policy's ceiling does not cover.
        let shared = Arc::clone(core);
        core.sandbox.launcher.keeper.unconfined(move || recover(&shared))??;
    }
}

fn recover(core: &Core) -> Result<(), Error> {
    let mut journal = core.journal.lock()?;
    let Some((origin, committed)) = journal.unfinished() else { return Ok(()) };
    let recovered = journal.recover();
    let action = match (&recovered, committed) {
        (Ok(()), true) => "completed",
        (Ok(()), false) => "rolled-back",
        (Err(Error::Conflict(_)), _) => "conflict",
        (Err(_), _) => return recovered,
    };
    record::recovery(&core.log, &origin, action)?;
    recovered.and_then(|()| journal.finish())
}
