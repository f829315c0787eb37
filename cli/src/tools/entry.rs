//! Writes an entry of `tools` into the text of a configuration, and leaves every other byte as it is.
//!
//! Each edit is tried in YAML's block style and in its flow style, and counts only if the text then means what it should.

use std::collections::BTreeMap;
use std::ops::Range;

use paperclip_guardrails::{Source, Spanned, parse_yaml};
use paperclip_runtime::Error;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A field that was set.
#[derive(Serialize)]
pub struct Edit {
    pub field: &'static str,
    pub from: Option<String>,
    pub to: String,
}

/// Where things are in the text.
#[derive(Deserialize)]
struct Layout {
    tools: Option<Spanned<BTreeMap<String, Spanned<Entry>>>>,
}

type Entry = BTreeMap<String, Spanned<IgnoredAny>>;
/// A part of the text, and what takes its place.
type Splice = (Range<usize>, String);

/// Sets these fields of the tool `name`, and gives those that were not so already.
pub fn set(source: &mut Source, name: &str, fields: &[(&'static str, Value)]) -> Result<Vec<Edit>, Error> {
    let mut edits = Vec::new();
    for &(field, ref value) in fields {
        let mut meaning: Map<String, Value> = parse_yaml(source)?;
        let from = match inside(&mut meaning, "tools").and_then(|tools| inside(tools, name)) {
            Some(entry) => entry.insert(field.into(), value.clone()),
            None => None,
        };
        if from.as_ref().is_some_and(|from| from == value) {
            continue;
        }
        let spliced = splices(source, name, field, &flow(value))?.into_iter().filter_map(|(range, new)| {
            let new = if source.text.contains("\r\n") { new.replace('\n', "\r\n") } else { new };
            let text = [source.text.get(..range.start)?, &new, source.text.get(range.end..)?].concat();
            Some(Source { name: source.name.clone(), text })
        });
        let right = { spliced }.find(|edited| parse_yaml::<Map<_, _>>(edited).is_ok_and(|it| it == meaning));
        *source = right.ok_or_else(|| {
            Error::Config(format!(
                "cannot edit {} safely, as it is laid out; set `tools.{name}.{field}` to {} by hand",
                source.name,
                flow(value)
            ))
        })?;
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        edits.push(Edit { field, from: from.as_ref().map(text), to: text(value) });
    }
    Ok(edits)
}

/// The value as YAML on one line.
pub fn flow(value: &Value) -> String {
    let pair = |(key, value): (&String, _)| format!("{}: {}", scalar(key), flow(value));
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => format!("{{ {} }}", fields.iter().map(pair).collect::<Vec<_>>().join(", ")),
        other => other.to_string(),
    }
}

/// The text as YAML, in quotes only if it needs them.
pub fn scalar(text: &str) -> String {
    let is_simple = text.chars().all(|it| it.is_ascii_alphanumeric() || "_-./".contains(it));
    let reads_back =
        || parse_yaml::<Value>(&Source { name: String::new(), text: text.into() }).is_ok_and(|it| it == text);
    if is_simple && reads_back() { text.into() } else { json!(text).to_string() }
}

fn inside<'a>(map: &'a mut Map<String, Value>, key: &str) -> Option<&'a mut Map<String, Value>> {
    map.entry(key).or_insert_with(|| json!({})).as_object_mut()
}

/// The edits that might do it.
fn splices(source: &Source, name: &str, field: &str, value: &str) -> Result<Vec<Splice>, Error> {
    let (text, key, pair) = (source.text.as_str(), scalar(name), format!("{field}: {value}"));
    let insert = |at: usize, new: String| (at..at, new);
    let Layout { tools: Some(tools) } = parse_yaml(source)? else {
        let newline = if text.ends_with('\n') { "" } else { "\n" };
        let brace = text.rfind('}').map_or(0, |at| text.get(..at).unwrap_or_default().trim_end().len());
        return Ok(vec![
            insert(text.len(), format!("{newline}tools:\n  {key}:\n    {pair}\n")),
            insert(brace, format!(", \"tools\": {{ {key}: {{ {pair} }} }}")),
        ]);
    };
    let Some(entry) = tools.value.get(name) else {
        let start = place(text, &tools).start;
        let (indent, end) = block_at(text, start);
        let comma = if tools.value.is_empty() { " " } else { "," };
        return Ok(vec![
            insert(end, format!("\n{indent}{key}:\n{indent}{indent}{pair}")),
            insert(start + 1, format!(" {key}: {{ {pair} }}{comma}")),
        ]);
    };
    if let Some(old) = entry.value.get(field) {
        return Ok(vec![(place(text, old), value.into())]);
    }
    let start = place(text, entry).start;
    let ((indent, end), file) = (block_at(text, start), entry.value.get("wasm"));
    Ok(vec![
        insert(end, format!("\n{indent}{pair}")),
        insert(file.map_or(start, |file| place(text, file).end), format!(", {pair}")),
        insert(start + 1, format!(" {pair},")),
    ])
}

/// The parser counts characters, from after any byte-order mark.
fn place<T>(text: &str, node: &Spanned<T>) -> Range<usize> {
    let (span, marks) = (node.referenced.span(), text.chars().take_while(|it| *it == '\u{feff}').count());
    let byte = |chars: u64| text.char_indices().nth(marks + chars as usize).map_or(text.len(), |(at, _)| at);
    byte(span.offset())..byte(span.offset() + span.len())
}

/// The indentation of the line that `start` is on, and the end of the last line that is indented as far.
fn block_at(text: &str, start: usize) -> (&str, usize) {
    let mut at = text.get(..start).and_then(|before| before.rfind('\n')).map_or(0, |newline| newline + 1);
    let rest = text.get(at..).unwrap_or_default();
    let (indent, mut end) = (rest.strip_suffix(rest.trim_start_matches(' ')).unwrap_or_default(), at);
    for line in rest.split_inclusive('\n') {
        let words = line.trim();
        if line.starts_with(indent) && !words.is_empty() {
            end = at + line.trim_end_matches(['\r', '\n']).len();
        } else if !words.is_empty() && !words.starts_with('#') {
            break;
        }
        at += line.len();
    }
    (indent, end)
}
