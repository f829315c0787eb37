//! Expands `{a,b}` and `{1..9}` into separate patterns.

use crate::{Error, Result};

const MAX_ALTERNATIVES: usize = 1024;

/// Every pattern that the braces in `pattern` stand for.
pub fn expand(pattern: &str) -> Result<Vec<String>> {
    let (mut pending, mut expanded) = (vec![pattern.to_owned()], Vec::new());
    while let Some(pattern) = pending.pop() {
        match first_group(&pattern) {
            Some((before, choices, after)) => {
                pending.extend(choices.iter().map(|choice| [before, choice, after].concat()));
            }
            None => expanded.push(pattern),
        }
        if pending.len() + expanded.len() > MAX_ALTERNATIVES {
            return Err(Error(format!("A glob's braces can stand for at most {MAX_ALTERNATIVES} patterns.")));
        }
    }
    Ok(expanded)
}

/// Splits a pattern around its first group that offers a choice.
fn first_group(pattern: &str) -> Option<(&str, Vec<String>, &str)> {
    // For each open brace, where each of its choices starts.
    let mut open: Vec<Vec<usize>> = Vec::new();
    let mut found: Option<(usize, Vec<String>, usize)> = None;
    let mut bytes = pattern.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, open.last_mut()) {
            (b'\\', _) => _ = bytes.next(),
            (b'{', _) => open.push(vec![at + 1]),
            (b',', Some(starts)) => starts.push(at + 1),
            (b'}', Some(_)) => {
                let starts = open.pop()?;
                let start = *starts.first()?;
                // An enclosing group goes first, or its other choices would be repeated for each inner one.
                if found.as_ref().is_none_or(|(earlier, ..)| start < *earlier)
                    && let Some(choices) = choices(pattern.get(..at)?, &starts)
                {
                    found = Some((start, choices, at));
                }
            }
            _ => {}
        }
    }
    let (start, choices, end) = found?;
    Some((pattern.get(..start - 1)?, choices, pattern.get(end + 1..)?))
}

/// The choices of the group that ends where `text` does.
fn choices(text: &str, starts: &[usize]) -> Option<Vec<String>> {
    if let [only] = starts {
        return sequence(text.get(*only..)?);
    }
    let ends = starts.iter().skip(1).map(|start| start - 1).chain([text.len()]);
    starts.iter().zip(ends).map(|(&start, end)| text.get(start..end).map(str::to_owned)).collect()
}

/// The members of `1..9`, `01..10` or `a..f`, cut off just past the limit.
fn sequence(text: &str) -> Option<Vec<String>> {
    let (first, last) = text.split_once("..")?;
    if let (&[a], &[b]) = (first.as_bytes(), last.as_bytes())
        && a.is_ascii_alphabetic()
        && b.is_ascii_alphabetic()
    {
        return Some((a.min(b)..=a.max(b)).map(|letter| char::from(letter).into()).collect());
    }
    let (a, b): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
    let padded = [first, last].iter().any(|bound| bound.len() > 1 && bound.starts_with('0'));
    let width = if padded { first.len().max(last.len()) } else { 0 };
    Some((a.min(b)..=a.max(b)).take(MAX_ALTERNATIVES + 1).map(|number| format!("{number:0width$}")).collect())
}
