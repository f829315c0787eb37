//! Findings for people, each with its line of the policy.

use std::collections::HashMap;

use miette::{
    Diagnostic, GraphicalReportHandler, GraphicalTheme, MietteError, MietteSpanContents, SourceCode,
    SourceSpan, SpanContents,
};
use paperclip_guardrails::{Finding, Place, Severity, Source};

use crate::output::{GREEN, Output, RED, YELLOW};
use crate::visible::Line;

/// How many characters are shown on each side of a place, since a whole policy may be on one line.
const MARGIN: usize = 120;

pub fn print(findings: &[Finding], sources: &[Source], (errors, warnings): (usize, usize), out: &mut Output) {
    let lines: HashMap<_, _> = sources.iter().map(|source| (&source.name, lines(source))).collect();
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode()).with_wrap_lines(false);
    for finding in findings {
        let line = |place: &Place| lines.get(&place.file)?.get(place.line - 1);
        let excerpt = finding.place.as_ref().and_then(|place| Excerpt::new(place, line(place)?));
        let mut text = String::new();
        // Writing to a `String` cannot fail, and an excerpt holds its own span.
        let _ = handler.render_report(&mut text, &Shown { finding, excerpt });
        writeln!(out, "{}\n", text.trim_end());
    }
    let count = |number, noun| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
    let style = if errors > 0 {
        RED
    } else if warnings > 0 {
        YELLOW
    } else {
        GREEN
    };
    writeln!(out, "{style}{}, {}{style:#}", count(errors, "error"), count(warnings, "warning"));
}

fn lines(source: &Source) -> Vec<Vec<char>> {
    source.text.trim_start_matches('\u{feff}').lines().map(|line| line.chars().collect()).collect()
}

#[derive(Debug, thiserror::Error)]
#[error("{}", Line(&finding.message))]
struct Shown<'a> {
    finding: &'a Finding,
    excerpt: Option<Excerpt<'a>>,
}

impl Diagnostic for Shown<'_> {
    fn code(&self) -> Option<Box<dyn std::fmt::Display + '_>> {
        let Finding { severity, code, place, .. } = self.finding;
        let unshown = place.as_ref().filter(|_| self.excerpt.is_none());
        let place = unshown.map(|place| format!(" at {}", Line(place))).unwrap_or_default();
        Some(Box::new(format!("{severity}[{code}]{place}")))
    }

    fn severity(&self) -> Option<miette::Severity> {
        (self.finding.severity == Severity::Warning).then_some(miette::Severity::Warning)
    }

    fn help(&self) -> Option<Box<dyn std::fmt::Display + '_>> {
        Some(Box::new(Line(&self.finding.remedy)))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self.excerpt.as_ref()?)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = miette::LabeledSpan> + '_>> {
        Some(Box::new(std::iter::once(miette::LabeledSpan::underline(self.excerpt.as_ref()?.span))))
    }
}

/// The text around one place. Given the whole file, miette would read it from the top for each finding.
#[derive(Debug)]
struct Excerpt<'a> {
    place: &'a Place,
    text: String,
    span: SourceSpan,
}

impl<'a> Excerpt<'a> {
    fn new(place: &'a Place, line: &[char]) -> Option<Self> {
        let (before, rest) = line.split_at_checked(place.column - 1)?;
        let (marked, after) = rest.split_at(rest.len().min(place.length));
        let [before, marked, after] =
            [before.rchunks(MARGIN).next(), marked.chunks(MARGIN).next(), after.chunks(MARGIN).next()]
                .map(|shown| Line(String::from_iter(shown.unwrap_or_default())).to_string());
        Some(Self {
            place,
            span: (before.len(), marked.len()).into(),
            text: [before, marked, after].concat(),
        })
    }
}

impl SourceCode for Excerpt<'_> {
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let Place { file, line, column, .. } = self.place;
        let (name, whole) = (Line(file).to_string(), (0, self.text.len()).into());
        Ok(Box::new(MietteSpanContents::new_named(
            name,
            self.text.as_bytes(),
            whole,
            line - 1,
            column - 1,
            1,
        )))
    }
}
