//! Errors in files that people edit: the place, the problem and the remedy.

use std::fmt::{self, Display};

use miette::{Diagnostic, LabeledSpan, NamedSource, SourceCode};
use serde_saphyr::{Location, Spanned};

use crate::Source;

/// A fault in a YAML file. It displays as one line: `FILE:LINE:COLUMN: problem; remedy`.
pub struct LoadError(Box<Details>);

struct Details {
    line: String,
    fault: Fault,
    file: NamedSource<String>,
    label: LabeledSpan,
}

impl LoadError {
    /// An error that points at `value`. What follows the last `; ` of `message` is also shown as help.
    pub fn at<T>(source: &Source, value: &Spanned<T>, message: String) -> LoadError {
        Fault::at(value, message).within(source)
    }

    /// The file's name, and what is wrong there.
    pub(crate) fn parts(&self) -> (&str, &Fault) {
        (self.0.file.name(), &self.0.fault)
    }
}

impl Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.line)
    }
}

impl fmt::Debug for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for LoadError {}

impl Diagnostic for LoadError {
    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(&self.0.file)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        Some(Box::new(std::iter::once(self.0.label.clone())))
    }

    fn help(&self) -> Option<Box<dyn Display + '_>> {
        let (_, remedy) = self.0.line.rsplit_once("; ")?;
        Some(Box::new(remedy))
    }
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let length = word.chars().count();
    let score = |candidate: &'a str| {
        let other = candidate.chars().count();
        let tolerance = (length.max(other) / 3).clamp(1, 3);
        let distance = (length.abs_diff(other) <= tolerance)
            .then(|| strsim::osa_distance(&word, &candidate.to_lowercase()))?;
        (distance <= tolerance).then_some((distance, candidate))
    };
    candidates.into_iter().filter_map(score).min().map(|(_, candidate)| candidate)
}

/// The remedy for an unknown word: the nearest valid one, or else a list of them.
pub(crate) fn suggest(word: &str, candidates: &[&str]) -> String {
    const MOST_LISTED: usize = 20;
    if let Some(near) = nearest(word, candidates.iter().copied()) {
        return format!("did you mean `{near}`?");
    }
    let listed: Vec<_> = candidates.iter().take(MOST_LISTED).map(|word| format!("`{word}`")).collect();
    match candidates.len() {
        0 => "remove it".into(),
        1..=MOST_LISTED => format!("expected one of {}", listed.join(", ")),
        _ => format!("expected one of {} and more", listed.join(", ")),
    }
}

/// A [`LoadError`] that has yet to be told its file.
pub(crate) struct Fault {
    pub location: Location,
    pub message: String,
}

impl Fault {
    pub fn at<T>(value: &Spanned<T>, message: impl Into<String>) -> Fault {
        Fault { location: value.referenced, message: message.into() }
    }

    pub fn within(self, source: &Source) -> LoadError {
        let text: String =
            source.body().chars().map(|c| if "\n\r\t".contains(c) { c } else { inert(c) }).collect();
        let byte = |chars: u64| text.char_indices().nth(chars as usize).map_or(text.len(), |(at, _)| at);
        let span = self.location.span();
        let label = LabeledSpan::underline(byte(span.offset())..byte(span.offset() + span.len()));
        let (row, column) = (self.location.line().max(1), self.location.column().max(1));
        let line = format!("{}:{row}:{column}: {}", source.name, self.message).chars().map(inert).collect();
        let name: String = source.name.chars().map(inert).collect();
        LoadError(Box::new(Details { line, fault: self, file: NamedSource::new(name, text), label }))
    }
}

/// Replaces the characters that would steer a terminal.
fn inert(c: char) -> char {
    let steers = c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if steers { char::REPLACEMENT_CHARACTER } else { c }
}
