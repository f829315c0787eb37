//! Splits a vendor's response into events. A whole response is a single event.

pub(crate) mod event_stream;
pub(crate) mod sse;

use crate::json::{Document, skip_space};
use crate::refusal::{Result, place};
use crate::wire::Turn;
use crate::{Limits, Plan};

/// Reads a whole response, a JSON list of events, or events one after another as in NDJSON.
pub(crate) fn read_json(text: &str, first: &Document, limits: Limits) -> Result<Plan> {
    let mut turn = Turn::new(limits);
    turn.is_stream = first.root().is_array() || first.end() < text.len();
    turn.read(first.root())?;
    read_events(text, first.end(), &mut turn)?;
    turn.finish()
}

fn read_events(text: &str, start: usize, turn: &mut Turn) -> Result {
    let mut at = skip_space(text, start);
    while at < text.len() {
        let event = Document::parse(text, at, turn.limits).map_err(|fault| fault.refusal(text))?;
        // An event that starts its text has been placed by the caller.
        turn.read(event.root()).map_err(|it| if at == 0 { it } else { it.within(&place(text, at)) })?;
        at = skip_space(text, event.end());
    }
    Ok(())
}
