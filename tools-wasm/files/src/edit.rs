//! Replaces passages in a text file.

use crate::diff::{self, Line};
use crate::lines::with_lf;
use paperclip_tool::{Error, Result, files};
use serde::Deserialize;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The arguments of `edit_file`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EditArgs {
    path: String,
    edits: Vec<Edit>,
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Edit {
    old_text: String,
    new_text: String,
}

/// Applies the edits in order, all or none, and returns the diff in a Markdown fence.
pub fn edit_file(EditArgs { path, edits, dry_run }: EditArgs) -> Result<String> {
    let (edited, hunks) = edit(&path, files::read_all(&path)?, &edits)?;
    if !dry_run && !hunks.is_empty() {
        files::write(&path, edited.as_bytes())?;
    }
    Ok(fenced(&files::resolve(&path)?, &hunks))
}

/// The file's new contents, and the hunks of the diff.
fn edit(path: &str, contents: Vec<u8>, edits: &[Edit]) -> Result<(String, String)> {
    let original = String::from_utf8(contents).map_err(|_| {
        Error(format!("{path} is not UTF-8 text, so an edit would corrupt it. Convert it first."))
    })?;
    let before = with_lf(&original);
    let after = edits.iter().try_fold(before.clone(), |text, edit| apply(&text, edit))?;
    let lines = diff::compare(&before, &after);
    Ok((restore_line_endings(&original, &lines), diff::hunks(&lines)))
}

fn apply(text: &str, edit: &Edit) -> Result<String> {
    let (old, new) = (with_lf(&edit.old_text), with_lf(&edit.new_text));
    if old.is_empty() && !text.is_empty() {
        return Err("oldText is empty. Quote the text next to the place, and repeat it in newText.".into());
    }
    match text.split_once(&old) {
        Some((before, after)) => Ok([before, &new, after].concat()),
        None => replace_lines(text, &old, &new)
            .ok_or_else(|| Error(format!("Could not find exact match for edit:\n{}", edit.old_text))),
    }
}

/// Replaces the first run of lines that equals `old` but for the white space around each line.
fn replace_lines(text: &str, old: &str, new: &str) -> Option<String> {
    let first = trim_lines(text).split_once(&trim_lines(old))?.0.matches('\n').count();
    let lines: Vec<&str> = text.split('\n').collect();
    let old_indents: Vec<&str> = old.split('\n').map(|line| split_indent(line).0).collect();
    let (margin, _) = split_indent(lines.get(first)?);
    let replacement = new.split('\n').enumerate().map(|(index, line)| {
        let (indent, body) = split_indent(line);
        match old_indents.get(index) {
            _ if index == 0 => [margin, body].concat(),
            Some(old_indent) if !old_indent.is_empty() && !indent.is_empty() => {
                let deeper = indent.chars().count().saturating_sub(old_indent.chars().count());
                [margin.trim_start_matches(BYTE_ORDER_MARK), &" ".repeat(deeper), body].concat()
            }
            _ => line.to_owned(),
        }
    });
    let replacement = replacement.collect::<Vec<_>>().join("\n");
    Some([lines.get(..first)?, &[&replacement], lines.get(first + old_indents.len()..)?].concat().join("\n"))
}

/// Each line trimmed and set between newlines, so that a substring search finds whole lines.
fn trim_lines(text: &str) -> String {
    text.split('\n').fold(String::from("\n"), |all, line| all + line.trim_matches(is_space) + "\n")
}

fn split_indent(line: &str) -> (&str, &str) {
    line.split_at(line.len() - line.trim_start_matches(is_space).len())
}

/// White space as JavaScript defines it.
fn is_space(character: char) -> bool {
    character == BYTE_ORDER_MARK || (character.is_whitespace() && character != '\u{85}')
}

/// Kept lines end as they did, and new ones as most of the file's lines do.
fn restore_line_endings(original: &str, lines: &[Line]) -> String {
    let mut originals = original.split_inclusive('\n');
    let mostly_crlf = 2 * original.matches("\r\n").count() > original.matches('\n').count();
    let mut text = String::with_capacity(original.len());
    for line in lines {
        match line {
            Line::Kept(_) => text.extend(originals.next()),
            Line::Removed(_) => _ = originals.next(),
            Line::Added(line) if mostly_crlf => text += &line.replace('\n', "\r\n"),
            Line::Added(line) => text += line,
        }
    }
    text
}

fn fenced(path: &str, hunks: &str) -> String {
    let patch = format!("Index: {path}\n{:=<67}\n--- {path}\toriginal\n+++ {path}\tmodified\n{hunks}", "");
    let longest_run = patch.as_bytes().split(|&byte| byte != b'`').map(<[u8]>::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}diff\n{patch}{fence}\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(contents: impl Into<Vec<u8>>, edits: &[(&str, &str)]) -> Result<String> {
        let edits: Vec<_> =
            edits.iter().map(|&(old, new)| Edit { old_text: old.into(), new_text: new.into() }).collect();
        edit("f", contents.into(), &edits).map(|(text, _)| text)
    }

    #[test]
    fn edits_apply_in_order_to_the_first_match() {
        assert_eq!(edited("a a\n", &[("a", "b"), ("b a", "$& $1 $$")]).unwrap(), "$& $1 $$\n");
        let missing = edited("a\n", &[("a", "b"), ("a", "c")]);
        assert_eq!(missing, Err("Could not find exact match for edit:\na".into()));
    }

    #[test]
    fn lines_match_whatever_their_indentation() {
        let text = "x\n    if a {\n        b\n    }\n";
        let result = edited(text, &[("if a {\n  b\n}", "if c {\n      d\n}\n  e")]);
        assert_eq!(result.unwrap(), "x\n    if c {\n        d\n}\n  e\n");
        assert!(edited("  ab\n  c\n", &[("b\nc", "")]).is_err());
        assert_eq!(edited("\u{feff}a\n b", &[(" a\n\tb", "c\n  d")]).unwrap(), "\u{feff}c\n d");
    }

    #[test]
    fn line_endings_are_kept() {
        assert_eq!(edited("a\r\nb\r\nc", &[("a\nb", "a\nx\r\ny")]).unwrap(), "a\r\nx\r\ny\r\nc");
        assert_eq!(edited("a\nb\r\nc\nd\n", &[("c", "x\r\ny")]).unwrap(), "a\nb\r\nx\ny\nd\n");
    }

    #[test]
    fn edits_that_would_damage_the_file_are_refused() {
        assert!(edited(b"caf\xe9 a", &[("a", "b")]).unwrap_err().0.contains("not UTF-8"));
        assert!(edited("a", &[("", "b")]).unwrap_err().0.contains("oldText is empty"));
        assert_eq!(edited("", &[("", "b")]).unwrap(), "b");
    }

    #[test]
    fn the_fence_is_longer_than_any_inside_it() {
        let header = format!("Index: /f\n{}\n--- /f\toriginal\n+++ /f\tmodified\n", "=".repeat(67));
        assert_eq!(fenced("/f", ""), format!("```diff\n{header}```\n\n"));
        assert_eq!(fenced("/f", "+````\n"), format!("`````diff\n{header}+````\n`````\n\n"));
    }
}
