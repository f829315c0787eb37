//! What follows Mistral's `[TOOL_CALLS]`: a JSON list, or from tokenizer 11 on, `name[CALL_ID]id[ARGS]{...}`.

use super::cursor::Cursor;
use super::tags::read_json;
use crate::calls::Calls;
use crate::refusal::Result;

pub(super) fn read(cursor: &mut Cursor, calls: &mut Calls) -> Result {
    let tool = cursor.take_name();
    if tool.is_empty() {
        return read_json(cursor, calls);
    }
    let id = cursor.token("[CALL_ID]").then(|| cursor.take_name().into());
    // Servers that drop control tokens leave `name{...}`.
    if !cursor.starts_with("{") {
        cursor.expect("[ARGS]")?;
    }
    calls.add(id, tool, cursor.take_json(calls.limits)?.root())
}
