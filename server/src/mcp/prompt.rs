//! The form that asks a person about a held call, and what its result means.

use paperclip_runtime::{HeldCall, Operation, RequestContents, RequestState};
use serde_json::{Value, json};

use crate::visible::{Line, MARKED_LINES, Quoted, route};

const MOST_BYTES: usize = 10_000;
const MOST_LINES: usize = 150;

/// The parameters of `elicitation/create`, unless the person could not be shown all that a yes would do.
pub(super) fn form(call: &HeldCall) -> Option<Value> {
    let Page { text, marked, .. } = describe(call)?;
    // All that is not ours is in a code block, which no run of backticks in it can close.
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let legend = if marked { format!("{MARKED_LINES}\n") } else { String::new() };
    let so_far = call.so_far();
    let message = format!(
        "Paperclip is holding this call for your approval. {so_far}\n\n\
         {fence}text\n{text}{legend}{fence}\n\n\
         To approve it, set Approve and accept. To deny it, decline. Anything else leaves it pending."
    );
    let approve = json!({"type": "boolean", "title": "Approve", "default": false});
    let schema = json!({"type": "object", "properties": {"approve": approve}, "required": ["approve"]});
    Some(json!({"message": message, "requestedSchema": schema}))
}

/// A yes or a no, if the person gave one. A form that comes back as it went out is neither.
pub(super) fn decision(result: &Value) -> Option<bool> {
    match result.get("action")?.as_str()? {
        "accept" => result.pointer("/content/approve")?.as_bool().filter(|yes| *yes),
        "decline" => Some(false),
        _ => None,
    }
}

#[derive(Default)]
struct Page {
    text: String,
    lines: usize,
    marked: bool,
}

fn describe(call: &HeldCall) -> Option<Page> {
    let mut page = Page::default();
    page.field("tool", &call.tool)?;
    page.field("approval", &call.id)?;
    page.field("reason", &call.reason)?;
    for (name, value) in call.args.as_object()? {
        page.field("argument", &format!("{name}: {value}"))?;
    }
    call.opened.iter().try_for_each(|path| page.field("read", &route(path, None)))?;
    call.failure.iter().try_for_each(|failure| page.field("failed", &failure.message))?;
    for request in &call.requests {
        let label = if request.state == RequestState::Held { "to send" } else { request.state.as_str() };
        page.field(label, &format!("{} {}", request.method, request.url))?;
        request.secrets.iter().try_for_each(|name| page.field("secret", name))?;
        let Some(RequestContents { headers, body, base64, .. }) = &request.contents else { continue };
        headers.iter().try_for_each(|(name, value)| page.field("header", &format!("{name}: {value}")))?;
        // Nobody could judge a binary body from here.
        (!base64).then_some(())?;
        body.split_terminator('\n').try_for_each(|line| page.quote(&Quoted::new(line)))?;
    }
    for change in call.changes.iter().chain(&call.moved_in) {
        page.field(change.op.as_str(), &route(&change.path, change.to.as_deref()))?;
        match Quoted::diff(change.diff.as_deref().unwrap_or_default()) {
            Ok(mut lines) => lines.try_for_each(|line| page.quote(&line))?,
            // Its name says all that a deletion does.
            Err(why) if change.op == Operation::Delete => page.field("not shown", why)?,
            Err(_) => return None,
        }
    }
    Some(page)
}

/// Each gives `None` once the page is full.
impl Page {
    fn field(&mut self, label: &str, value: &str) -> Option<()> {
        self.add(&format!("{label:<9} {}\n", Line(value)))
    }

    fn quote(&mut self, line: &Quoted) -> Option<()> {
        self.marked |= line.marked;
        self.add(&format!("  {} {}\n", line.gutter(), line.text))
    }

    fn add(&mut self, line: &str) -> Option<()> {
        self.lines += 1;
        (self.lines <= MOST_LINES && self.text.len() + line.len() <= MOST_BYTES).then(|| self.text += line)
    }
}
