//! Regular expressions that are checked at load, and compiled when first used.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind, Look};
use serde_saphyr::Spanned;
use unicode_normalization::UnicodeNormalization;

use crate::error::Fault;

/// An expression no heavier than this is far below the compiler's size limit, so compiling it can wait.
const SURELY_COMPILES: usize = 2000;

#[derive(Debug)]
pub(crate) struct Regexp {
    pattern: String,
    is_anchored: bool,
    compiled: OnceLock<Option<Regex>>,
}

impl PartialEq for Regexp {
    fn eq(&self, other: &Regexp) -> bool {
        self.pattern == other.pattern
    }
}

impl Regexp {
    /// For an argument, where `^` and `$` are the ends of the whole text.
    pub fn for_text(written: &Spanned<String>) -> Result<Regexp, Fault> {
        Regexp::check(written.value.clone(), written).map(|(regexp, _)| regexp)
    }

    /// As [`Regexp::for_text`], ignoring letter case and Unicode form.
    pub fn for_folded_text(written: &Spanned<String>) -> Result<Regexp, Fault> {
        Regexp::check(format!("(?i){}", written.value.nfc()), written).map(|(regexp, _)| regexp)
    }

    /// For a file or a result, where `^` and `$` are the ends of a line.
    pub fn for_content(written: &Spanned<String>) -> Result<Regexp, Fault> {
        let (regexp, syntax) = Regexp::check(format!("(?mR){}", written.value), written)?;
        if syntax.properties().minimum_len() == Some(0) {
            return Err(Fault::at(
                written,
                "this can match empty text; make it need a character, as `+` does",
            ));
        }
        Ok(regexp)
    }

    /// The expression, less the flags of [`Regexp::for_content`].
    pub fn written(&self) -> &str {
        self.pattern.strip_prefix("(?mR)").unwrap_or(&self.pattern)
    }

    /// Whether every match is the whole text.
    pub fn is_anchored(&self) -> bool {
        self.is_anchored
    }

    /// Whether it starts at the root folder, and so is meant for absolute paths.
    pub fn is_absolute(&self) -> bool {
        self.pattern.contains("^/")
    }

    /// `None` if it could not be compiled after all.
    pub fn is_match(&self, text: &str) -> Option<bool> {
        Some(self.compiled()?.is_match(text.as_bytes()))
    }

    /// Where it matches. `None` as for `is_match`.
    pub fn find_all(&self, text: &[u8]) -> Option<impl Iterator<Item = Range<usize>>> {
        Some(self.compiled()?.find_iter(text).map(|found| found.range()))
    }

    /// Whether some match occurs more often in `after` than in `before`. `None` as for `is_match`.
    pub fn is_brought_in(&self, before: &[u8], after: &[u8]) -> Option<bool> {
        let regex = self.compiled()?;
        if !regex.is_match(after) {
            return Some(false);
        }
        let mut spare = HashMap::<&[u8], usize>::new();
        for found in regex.find_iter(before) {
            *spare.entry(found.as_bytes()).or_default() += 1;
        }
        Some(regex.find_iter(after).any(|found| match spare.get_mut(found.as_bytes()) {
            None | Some(0) => true,
            Some(count) => {
                *count -= 1;
                false
            }
        }))
    }

    fn check(pattern: String, written: &Spanned<String>) -> Result<(Regexp, Hir), Fault> {
        let invalid = |problem: &dyn std::fmt::Display| {
            Fault::at(written, format!("invalid regular expression `{}`: {problem}", written.value))
        };
        // In double quotes, YAML has already turned `\b` into a backspace.
        if written.value.contains('\u{8}') {
            return Err(invalid(&"it holds a backspace; put it in single quotes, to keep its backslashes"));
        }
        let parsed = regex_syntax::ParserBuilder::new().utf8(false).build().parse(&pattern);
        let syntax = parsed.map_err(|error| match &error {
            regex_syntax::Error::Parse(error) => invalid(error.kind()),
            regex_syntax::Error::Translate(error) => invalid(error.kind()),
            other => invalid(other),
        })?;
        let (start, end) = (syntax.properties().look_set_prefix(), syntax.properties().look_set_suffix());
        let is_anchored = start.contains(Look::Start) && end.contains(Look::End);
        let regexp = Regexp { pattern, is_anchored, compiled: OnceLock::new() };
        if weight(&syntax) > SURELY_COMPILES && regexp.compiled().is_none() {
            return Err(invalid(&"it is too large; repeat less, or write `[a-z0-9_]` for `\\w`"));
        }
        Ok((regexp, syntax))
    }

    fn compiled(&self) -> Option<&Regex> {
        self.compiled.get_or_init(|| RegexBuilder::new(&self.pattern).build().ok()).as_ref()
    }
}

/// Roughly how many states an expression compiles to.
fn weight(syntax: &Hir) -> usize {
    let inner = syntax.kind().subs().iter().map(weight).fold(1, usize::saturating_add);
    match syntax.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Unicode(class)) => class.ranges().len(),
        HirKind::Class(Class::Bytes(class)) => class.ranges().len(),
        HirKind::Repetition(repeat) => inner.saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize),
        _ => inner,
    }
}
