//! Finishes or undoes an apply that a crash interrupted, and records which.

use std::sync::Arc;

use paperclip_audit::Log;

use super::Core;
use super::record;
use crate::error::Error;
use crate::files::journal::Locked;
use crate::state::State;

pub(super) fn before_a_call(core: &Arc<Core>) -> Result<(), Error> {
    core.log.check_healthy()?;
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
        core.unconfined(|core| settle(&mut core.journal.lock()?, &core.log, &core.state))?;
    }
}

pub(crate) fn settle(journal: &mut Locked, log: &Log, state: &State) -> Result<(), Error> {
    let Some((origin, committed)) = journal.unfinished() else { return Ok(()) };
    let recovered = journal.recover();
    let action = match (&recovered, committed) {
        (Ok(()), true) => "completed",
        (Ok(()), false) => "rolled-back",
        (Err(Error::Conflict(_)), _) => "conflict",
        (Err(_), _) => return recovered,
    };
    record::recovery(log, &origin, action)?;
    recovered?;
    if !committed && let Some(store) = state.existing_store()? {
        store.drop_undo(&origin.call)?;
    }
    journal.finish()
}
