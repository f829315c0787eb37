//! CSV in which nothing from the log becomes a formula, a number or another row.

use std::borrow::Cow;

use csv::{QuoteStyle, WriterBuilder};
use paperclip_audit::Stored;
use serde_json::Value;

use crate::audit::calls::{Change, Story, changes_in, paths_in};
use crate::audit::requests::{Request, requests_in};
use crate::audit::summary::summary_in;
use crate::audit::unseal::{Keyring, SEALED, clear};
use crate::output::Output;
use crate::visible::{Line, route};

const COLUMNS: [&str; 17] = [
    "index",
    "leaf_hash",
    "time",
    "type",
    "caller",
    "session",
    "call",
    "tool",
    "verdict",
    "rule",
    "status",
    "approver",
    "summary",
    "paths",
    "changes",
    "contents",
    "requests",
];
/// Excel lets what passes 32,767 UTF-16 units spill into another row, where it could begin a formula.
const LONGEST_CELL: usize = 30_000;
const CUT: &str = "… (cut; --format jsonl has it all)";
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// The words that a spreadsheet takes for part of a number, a date or a time, cut to three letters.
const PARTS_OF_VALUES: [&str; 17] = [
    "e", "t", "z", "am", "pm", "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov",
    "dec",
];

/// The header waits for the first row, so that a log which cannot be read gives only an error.
#[derive(Default)]
pub struct Sheet {
    has_header: bool,
}

impl Sheet {
    /// Prints the names of the columns, unless it has.
    pub fn header_once(&mut self, out: &mut Output) {
        if !std::mem::replace(&mut self.has_header, true) {
            print(COLUMNS, out);
        }
    }

    /// Prints a record, with the tool of its call.
    pub fn row(&mut self, story: &Story, record: &Stored, keyring: &Keyring, out: &mut Output) {
        self.header_once(out);
        let (paths, contents) = (keyring.paths(record), keyring.contents(record));
        let mut named =
            paths.text("/workspace").map_or_else(|| paths_in(&paths), |workspace| vec![workspace]);
        named.retain(|_| record.kind() != "reload");
        named.sort_unstable();
        named.dedup();
        let named: Vec<_> = named.into_iter().map(|path| route(path, None)).collect();
        let change = |change: Change| match change.rules.as_slice() {
            [] => format!("{} {}", change.op, change.route()),
            rules => format!("{} {} [{}]", change.op, change.route(), rules.join(" ")),
        };
        let changes: Vec<_> = changes_in(record, &paths, &contents).into_iter().map(change).collect();
        let request = |request: &Request| format!("{} ({})", request.line(), request.fate());
        let requests: Vec<_> = requests_in(record, &paths).iter().map(request).collect();
        let field = |name| clear(record, name).unwrap_or_default();
        // A shadow policy decides nothing.
        let decision = story.decision(record).filter(|_| record.kind() != "shadow");
        let answer = story.approval().filter(|answer| answer.record.index <= record.index);
        let or_sealed = |is_sealed, text: String| if is_sealed { SEALED.into() } else { text };
        let texts: [Cow<str>; 14] = [
            record.kind().into(),
            field("caller").into(),
            field("session").into(),
            field("call").into(),
            story.tool().unwrap_or_default().into(),
            decision.map(|it| it.effect).unwrap_or_default().into(),
            decision.and_then(|it| it.rule).unwrap_or_default().into(),
            field("status").into(),
            answer.map(|it| it.by).unwrap_or_default().into(),
            summary_in(story, record).into(),
            or_sealed(paths.is_sealed(), named.join(", ")).into(),
            changes.join(", ").into(),
            or_sealed(contents.is_sealed(), contents.at("").map(Value::to_string).unwrap_or_default()).into(),
            requests.join(", ").into(),
        ];
        let own =
            [record.index.to_string(), cell(&hex::encode(record.leaf_hash)), format!("{:.6}", record.time)];
        print(own.into_iter().chain(texts.iter().map(|text| cell(text))), out);
    }
}

fn print(cells: impl IntoIterator<Item = impl AsRef<[u8]>>, out: &mut Output) {
    let mut row = WriterBuilder::new().quote_style(QuoteStyle::Always).from_writer(Vec::new());
    // A write to memory cannot fail.
    let _ = row.write_record(cells);
    out.exact(String::from_utf8_lossy(&row.into_inner().unwrap_or_default()).trim_end());
}

/// Hidden characters become escapes, and an apostrophe goes before whatever would not be taken for text.
fn cell(text: &str) -> String {
    let visible = Line(text).to_string();
    let mut cell = String::with_capacity(visible.len() + 1);
    if looks_like_a_value(&visible) || visible.starts_with('\'') {
        cell.push('\'');
    }
    // Where lists are separated by semicolons, a spreadsheet starts a cell after each one, whatever our quotes.
    for piece in visible.split_inclusive(';') {
        if cell != "'" && piece.trim_start_matches([' ', '"']).starts_with(FORMULA_STARTS) {
            cell.push('\'');
        }
        cell.push_str(piece);
    }
    if cell.len() > LONGEST_CELL {
        cell.truncate(cell.floor_char_boundary(LONGEST_CELL));
        cell.push_str(CUT);
    }
    cell
}

/// Such as the id `1234567890123e45`, which would lose digits, or the file `1-2`, which would become a date.
fn looks_like_a_value(text: &str) -> bool {
    let mut words = text.split(|it: char| !it.is_alphabetic()).filter(|word| !word.is_empty());
    let is_part =
        |word: &str| PARTS_OF_VALUES.iter().any(|it| it.eq_ignore_ascii_case(word.get(..3).unwrap_or(word)));
    (words.all(is_part) && text.contains(char::is_numeric))
        || ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
        || text.starts_with('#')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_stays_text() {
        for (text, expected) in [
            ("=1+1", "'=1+1"),
            ("  @SUM(A1)", "'  @SUM(A1)"),
            ("＝A1", "'＝A1"),
            ("-2+cmd", "'-2+cmd"),
            ("\t=A1", r"\t=A1"),
            ("\r=A1", r"\r=A1"),
            ("a\n=A1", r"a\n=A1"),
            ("\u{3000}\u{202e}=A1", r"\u{3000}\u{202e}=A1"),
            ("a;=A1; \"+A1;b", "a;'=A1;' \"+A1;b"),
            ("'quoted", "''quoted"),
            ("1234567890123e45", "'1234567890123e45"),
            ("0012", "'0012"),
            ("1 March", "'1 March"),
            ("TRUE", "'TRUE"),
            ("#N/A", "'#N/A"),
            ("1234567890123a45", "1234567890123a45"),
            ("a=b, march", "a=b, march"),
            ("", ""),
        ] {
            assert_eq!(cell(text), expected);
        }
        let long = cell(&"é=".repeat(40_000));
        assert!(long.ends_with(CUT) && long.encode_utf16().count() < 32_767);
    }
}
