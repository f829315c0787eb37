//! How a call looks to people: a heading, and labelled lines below it. All that comes in here is made visible.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use bytesize::ByteSize;
use paperclip_runtime::{Change, RequestContents, RequestReport, RequestState};
pub use paperclip_server::reading::count;
use serde_json::Value;
use unicode_width::UnicodeWidthChar;

use crate::output::{BOLD, DIM, GREEN, Output, RED, YELLOW};
use crate::visible::{Line, MARKED_LINES, Quoted, route};

const LONGEST_ARGUMENT: usize = 160;
/// The columns before a quoted line.
const GUTTER: usize = 6;

impl Output {
    /// Starts a call's block with its status or verdict.
    pub fn heading(&mut self, word: &str, tool: &str, id: &str) {
        let style = style_of(word);
        writeln!(
            self,
            "{style}{}{style:#} {BOLD}{}{BOLD:#} {DIM}{}{DIM:#}",
            Line(word),
            Line(tool),
            Line(id)
        );
    }

    /// One labelled line.
    pub fn field(&mut self, label: &str, value: impl Display) {
        writeln!(self, "  {DIM}{:<9}{DIM:#} {}", Line(label), Line(value));
    }

    /// Several lines under one label, or nothing if there are none.
    pub fn fields(&mut self, mut label: &str, values: impl IntoIterator<Item = impl Display>) {
        for value in values {
            self.field(std::mem::take(&mut label), value);
        }
    }

    /// A line for each argument. A long one is cut, and says so.
    pub fn arguments(&mut self, args: &Value) {
        let line = |(name, value)| {
            let line = format!("{name}: {value}");
            match line.chars().count().saturating_sub(LONGEST_ARGUMENT) {
                0 => line,
                more => format!("{line:.LONGEST_ARGUMENT$}… ({} with --json)", count(more, "more character")),
            }
        };
        self.fields("args", args.as_object().into_iter().flatten().map(line));
    }

    /// The effect, and the rule that decided it.
    pub fn verdict(&mut self, effect: &str, rule: Option<&str>) {
        self.field("verdict", decided(effect, rule));
    }

    /// Changes to the files, with their diffs.
    pub fn changes(&mut self, changes: &[Change]) {
        for change in changes {
            self.change(change.op.as_str(), &change.path, change.to.as_deref(), change.diff.as_deref());
        }
    }

    /// One change to the files, with its diff.
    pub fn change(&mut self, op: &str, path: &str, to: Option<&str>, diff: Option<&str>) {
        self.field(op, route(path, to));
        let colour = |line: &str| match line.chars().next() {
            Some('+') => Some(AnsiColor::Green.into()),
            Some('-') => Some(AnsiColor::Red.into()),
            Some('@') => Some(AnsiColor::Cyan.into()),
            _ => None,
        };
        match Quoted::diff(diff.unwrap_or_default()) {
            Ok(lines) => self.quoted_lines(lines, |line| Style::new().fg_color(colour(line))),
            Err(why) => writeln!(self, "    {YELLOW}The contents are not shown{YELLOW:#}: {}", Line(why)),
        }
    }

    /// HTTP requests, with all that is in one which was held or previewed.
    pub fn requests(&mut self, requests: &[RequestReport]) {
        for request in requests {
            let error = request.error.as_ref().map(|error| error.code.as_str());
            let fate = fate(request.state.as_str(), request.status, request.response_bytes, error);
            self.field("request", format_args!("{} {}", request.method, request.url));
            self.field(
                "",
                format_args!("{fate} [{}]", decided(request.verdict.as_str(), request.rule.as_deref())),
            );
            self.fields("secret", &request.secrets);
            let Some(RequestContents { headers, body, base64, .. }) = &request.contents else { continue };
            self.fields("header", headers.iter().map(|(name, value)| format!("{name}: {value}")));
            if !body.is_empty() {
                self.quotation(if *base64 { "body, in base64" } else { "body" }, body);
            }
        }
    }

    /// A tool's own text.
    pub fn quotation(&mut self, label: &str, text: &str) {
        writeln!(self, "  {DIM}{label}{DIM:#}{}", if text.is_empty() { "    (empty)" } else { "" });
        self.quoted_lines(text.split_terminator('\n').map(Quoted::new), |_| Style::new());
    }

    /// Says that a call left the files as they were, and whether it `has_sent` requests all the same.
    pub fn nothing_applied(&mut self, has_sent: bool) {
        let words =
            if has_sent { "No file was changed, but requests were sent." } else { "Nothing was applied." };
        writeln!(self, "  {BOLD}{words}{BOLD:#}");
    }

    /// A terminal would wrap a long line to the margin, where the rest could pass for another line, or for ours.
    fn quoted_lines(&mut self, lines: impl Iterator<Item = Quoted>, style_of: impl Fn(&str) -> Style) {
        let (room, mut marked) = (self.columns().map(|columns| columns.saturating_sub(GUTTER)), false);
        for line in lines {
            let (style, mut gutter) = (style_of(&line.text), line.gutter());
            for piece in room.map_or_else(|| vec![line.text.as_str()], |room| folded(&line.text, room)) {
                let gutter = std::mem::replace(&mut gutter, '…');
                writeln!(self, "    {DIM}{gutter}{DIM:#} {style}{piece}{style:#}");
            }
            marked |= line.marked;
        }
        if marked {
            writeln!(self, "    {YELLOW}{MARKED_LINES}{YELLOW:#}");
        }
    }
}

/// Pieces of at most `room` columns. A tab counts as the most that it can take.
fn folded(line: &str, room: usize) -> Vec<&str> {
    let (mut pieces, mut rest, mut used) = (Vec::new(), line, 0);
    for (at, character) in line.char_indices() {
        let width = character.width().unwrap_or(8);
        if used > 0 && used + width > room {
            let (piece, after) = rest.split_at(rest.len() - (line.len() - at));
            pieces.push(piece);
            (rest, used) = (after, 0);
        }
        used += width;
    }
    pieces.push(rest);
    pieces
}

/// The colour of a status or an effect.
pub fn style_of(word: &str) -> Style {
    match word {
        "done" | "allow" | "approved" | "reverted" => GREEN,
        "pending" | "ask" | "expired" | "previewed" | "dry-run" | "skipped" | "unfinished" => YELLOW,
        "blocked" | "block" | "denied" | "failed" | "refusal" => RED,
        _ => DIM,
    }
}

/// Such as "block, by rule hide-secrets".
pub fn decided(effect: &str, rule: Option<&str>) -> String {
    rule.map_or_else(|| format!("{effect}, by no rule"), |rule| format!("{effect}, by rule {rule}"))
}

/// What became of a request, such as "sent: 200, 1.2 KiB".
pub fn fate(state: &str, status: Option<u16>, bytes: Option<u64>, error: Option<&str>) -> String {
    match (state.replace('-', " "), status, error) {
        (state, Some(status), _) => format!("{state}: {status}, {}", ByteSize(bytes.unwrap_or_default())),
        (state, None, Some(error)) => format!("{state}: {error}"),
        (state, None, None) => state,
    }
}

/// Whether any of them reached a server, or may have.
pub fn has_sent(requests: &[RequestReport]) -> bool {
    requests.iter().any(|request| request.state == RequestState::Sent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_is_folded_by_its_width_and_loses_nothing() {
        assert_eq!(folded("+ab日本語\tc", 4), ["+ab", "日本", "語", "\t", "c"]);
        assert_eq!(folded("", 4), [""]);
    }
}
