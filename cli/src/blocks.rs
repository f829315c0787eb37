//! How a call looks to people: a heading, and labelled lines below it. All that comes in here is made visible.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use serde_json::Value;

use crate::output::{BOLD, DIM, GREEN, Output, RED, YELLOW};
use crate::visible::{Line, Text};

const LONGEST_ARGUMENT: usize = 160;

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
        match rule {
            Some(rule) => self.field("verdict", format_args!("{effect}, by rule {rule}")),
            None => self.field("verdict", format_args!("{effect}, by no rule")),
        }
    }

    /// One change to the files, with its diff.
    pub fn change(&mut self, op: &str, path: &str, to: Option<&str>, diff: Option<&str>) {
        self.field(op, to.map_or_else(|| path.to_owned(), |to| format!("{path} → {to}")));
        let diff = diff.unwrap_or_default();
        // The line above names the file already.
        let header = if diff.starts_with("--- ") { 2 } else { 0 };
        for line in diff.split_terminator('\n').skip(header) {
            let colour = match line.chars().next() {
                Some('+') => Some(AnsiColor::Green.into()),
                Some('-') => Some(AnsiColor::Red.into()),
                Some('@') => Some(AnsiColor::Cyan.into()),
                _ => None,
            };
            self.quoted_line(line, Style::new().fg_color(colour));
        }
    }

    /// A tool's own text.
    pub fn quotation(&mut self, label: &str, text: &str) {
        writeln!(self, "  {DIM}{label}{DIM:#}{}", if text.is_empty() { "    (empty)" } else { "" });
        text.split_terminator('\n').for_each(|line| self.quoted_line(line, Style::new()));
    }

    /// Says that a call left the files as they were.
    pub fn nothing_applied(&mut self) {
        writeln!(self, "  {BOLD}Nothing was applied.{BOLD:#}");
    }

    /// The bar keeps the line from passing for one of ours.
    fn quoted_line(&mut self, line: &str, style: Style) {
        writeln!(self, "    {DIM}│{DIM:#} {style}{}{style:#}", Text(line));
    }
}

/// The colour of a status or an effect.
pub fn style_of(word: &str) -> Style {
    match word {
        "done" | "allow" => GREEN,
        "previewed" | "dry-run" | "skipped" | "unfinished" => YELLOW,
        "blocked" | "block" | "failed" | "refusal" => RED,
        _ => DIM,
    }
}

/// Such as "1 call" or "2 calls".
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}
