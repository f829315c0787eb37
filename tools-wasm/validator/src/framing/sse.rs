//! Server-sent events.

use std::borrow::Cow;

use super::read_events;
use crate::refusal::{Code, Result, quote};
use crate::wire::{Turn, vendor_error};
use crate::{Limits, Plan};

const OTHER_FIELDS: [&str; 4] = [":", "event:", "id:", "retry:"];

/// Prose can start with a colon or with `data:` too, so this looks for the first event's JSON.
pub(crate) fn recognise(text: &str) -> bool {
    let text = text.trim_ascii_start();
    match text.split('\n').map(str::trim_ascii).find(|line| !line.is_empty() && !is_other_field(line)) {
        Some(line) => match line.strip_prefix("data:") {
            Some(data) => matches!(data.trim_ascii_start().bytes().next(), None | Some(b'{' | b'[')),
            None => "data:".starts_with(line) && line != text,
        },
        None => text.starts_with("event:") || text.starts_with(": "),
    }
}

pub(crate) fn read(text: &str, limits: Limits) -> Result<Plan> {
    let mut turn = Turn::new(limits);
    let mut event = Event::default();
    // The blank line that ends the last event went with the surrounding white space.
    for (index, line) in text.split('\n').chain([""]).enumerate() {
        let first_line = *event.first_line.get_or_insert(index + 1);
        let read = event.read_line(line.trim_ascii(), &mut turn);
        read.map_err(|refusal| refusal.within(&format!("the event on line {first_line}")))?;
    }
    turn.finish()
}

#[derive(Default)]
struct Event<'a> {
    first_line: Option<usize>,
    is_error: bool,
    data: Cow<'a, str>,
}

impl<'a> Event<'a> {
    fn read_line(&mut self, line: &'a str, turn: &mut Turn) -> Result {
        match line.strip_prefix("data:").map(str::trim_ascii_start) {
            Some("[DONE]") => self.dispatch(turn).map(|()| turn.mark_done())?,
            Some(data) if self.data.is_empty() => self.data = data.into(),
            Some(data) => self.data.to_mut().extend(["\n", data]),
            None if line.is_empty() => self.dispatch(turn)?,
            None if line.starts_with("error:") => return vendor_error(line),
            None if is_other_field(line) => {
                self.is_error |= line.strip_prefix("event:").is_some_and(|name| name.trim_ascii() == "error");
            }
            None => {
                let code = if "data:".starts_with(line) || "event:".starts_with(line) {
                    Code::CutOff
                } else {
                    Code::Malformed
                };
                return code
                    .refuse(format!("{} is not a line of an event; send the whole stream", quote(line)));
            }
        }
        Ok(())
    }

    fn dispatch(&mut self, turn: &mut Turn) -> Result {
        let Self { is_error, data, .. } = std::mem::take(self);
        let read = read_events(&data, 0, turn);
        if is_error && !read.as_ref().is_err_and(|refusal| refusal.code == "vendor_error") {
            return vendor_error(&data);
        }
        read
    }
}

fn is_other_field(line: &str) -> bool {
    OTHER_FIELDS.iter().any(|field| line.starts_with(field))
}
