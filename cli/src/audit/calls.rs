//! What a call's records say when they are taken together. [`Reader`](super::reader::Reader) gathers them from a log.

use jiff::Timestamp;
use paperclip_audit::Stored;
use serde_json::Value;

use super::unseal::{Keyring, Part, clear};

/// The records of one call or undo so far, or a record that stands alone.
pub struct Story {
    earlier: Vec<Stored>,
    last: Stored,
}

/// A person's answer to a held call.
pub struct Approval<'a> {
    pub approved: bool,
    pub by: &'a str,
    /// How that name is known, such as `user` or `token`.
    pub via: &'a str,
    /// It has the time, the approver's token and the sealed note.
    pub record: &'a Stored,
}

/// One change to the files. What is sealed is `None`.
pub struct Change<'a> {
    /// `create`, `modify`, `delete` or `move`.
    pub op: &'a str,
    pub path: Option<String>,
    /// Where a move leads.
    pub to: Option<String>,
    /// Empty if there is none to show, as for a move.
    pub diff: Option<String>,
}

impl Story {
    /// A story that begins with this record.
    pub fn new(first: Stored) -> Self {
        Self { earlier: Vec::new(), last: first }
    }

    /// A story of these records, if there are any.
    pub fn of(records: impl IntoIterator<Item = Stored>) -> Option<Self> {
        let mut earlier = Vec::from_iter(records);
        Some(Self { last: earlier.pop()?, earlier })
    }

    /// Adds the call's next record.
    pub fn push(&mut self, record: Stored) {
        self.earlier.push(std::mem::replace(&mut self.last, record));
    }

    /// The records, oldest first.
    pub fn records(&self) -> impl DoubleEndedIterator<Item = &Stored> {
        self.earlier.iter().chain([&self.last])
    }

    /// The first record, which is the only one if it belongs to no call.
    pub fn first(&self) -> &Stored {
        self.earlier.first().unwrap_or(&self.last)
    }

    /// The latest record.
    pub fn last(&self) -> &Stored {
        &self.last
    }

    /// The call's id. A record that stands alone has none.
    pub fn id(&self) -> Option<&str> {
        self.last.call()
    }

    /// The tool's name, or `undo`.
    pub fn tool(&self) -> Option<&str> {
        self.undoes().map(|_| "undo").or_else(|| clear(self.latest("verdict")?, "tool"))
    }

    /// The id of the call that this undo is of.
    pub fn undoes(&self) -> Option<&str> {
        Some(self.first()).filter(|first| first.kind() == "undo").and_then(|undo| clear(undo, "of"))
    }

    /// Who called.
    pub fn caller(&self) -> Option<&str> {
        self.first().caller()
    }

    /// In which session.
    pub fn session(&self) -> Option<&str> {
        self.first().session()
    }

    /// The time of the first record.
    pub fn began(&self) -> Timestamp {
        self.first().time
    }

    /// The time of the latest record.
    pub fn ended(&self) -> Timestamp {
        self.last.time
    }

    /// The final verdict. No rule judges an undo.
    pub fn verdict(&self) -> Option<&str> {
        clear(self.decisive()?, "effect")
    }

    /// The rule that gave the final verdict.
    pub fn rule(&self) -> Option<&str> {
        clear(self.decisive()?, "rule")
    }

    /// The rules that redacted some of the result.
    pub fn redacted_by(&self) -> impl Iterator<Item = &str> {
        let rules = self.latest("outcome").and_then(|outcome| outcome.fields.get("redacted")?.as_array());
        rules.into_iter().flatten().filter_map(Value::as_str)
    }

    /// The digest of the policy that judged the call last.
    pub fn policy(&self) -> Option<&str> {
        clear(self.latest("verdict")?, "policy")
    }

    /// How the call stands: its outcome's status, or `unfinished`. For a record that stands alone, its type.
    pub fn status(&self) -> &str {
        match (self.last.kind(), clear(&self.last, "action")) {
            ("outcome", _) => status_of(&self.last),
            (kind, _) if self.id().is_none() => kind,
            ("recovery", Some("completed")) => "done",
            ("recovery", Some("rolled-back")) => "failed",
            _ => "unfinished",
        }
    }

    /// Whether no more records are to come. Only a recovery can still follow.
    pub fn has_ended(&self) -> bool {
        !matches!(self.status(), "pending" | "unfinished")
    }

    /// The answer, if the call was held and has one.
    pub fn approval(&self) -> Option<Approval<'_>> {
        self.latest("approval").map(|record| Approval {
            approved: record.fields.get("approved") == Some(&Value::Bool(true)),
            by: clear(record, "by").unwrap_or_default(),
            via: clear(record, "via").unwrap_or_default(),
            record,
        })
    }

    /// What the call changed, or would have. [`applied`](Self::applied) says which.
    pub fn changes(&self, keyring: &Keyring) -> Vec<Change<'_>> {
        let record = self.records().rfind(|record| !operations(record).is_empty());
        record.map_or_else(Vec::new, |record| {
            changes_in(record, &keyring.paths(record), &keyring.contents(record))
        })
    }

    /// Whether files were changed, or `None` if the call set out to change them and the log does not say how that went.
    pub fn applied(&self) -> Option<bool> {
        match (self.latest("intent"), self.status()) {
            (Some(_), "unfinished") => None,
            (intent, status) => Some(intent.is_some() && status == "done"),
        }
    }

    /// The tool and the paths that it was given, or which call was undone.
    pub fn subject(&self, keyring: &Keyring) -> String {
        match (self.undoes(), self.latest("verdict")) {
            (Some(of), _) => format!("undo of call {of}"),
            (None, Some(verdict)) => {
                let (tool, paths) = (self.tool().unwrap_or_default(), keyring.paths(verdict));
                format!("{tool} {}", paths.list("").join(", ")).trim_end().to_owned()
            }
            (None, None) => String::new(),
        }
    }

    fn latest(&self, kind: &str) -> Option<&Stored> {
        self.records().rfind(|record| record.kind() == kind)
    }

    fn decisive(&self) -> Option<&Stored> {
        let judges = |record: &&Stored| matches!(record.kind(), "verdict" | "intent" | "outcome");
        self.records().rfind(judges).filter(|_| self.undoes().is_none())
    }
}

/// The word for one record: an outcome's status, or else its type.
pub fn status_of(record: &Stored) -> &str {
    clear(record, "status").filter(|_| record.kind() == "outcome").unwrap_or(record.kind())
}

/// The changes that one record lists, given its parts. Operations, paths and diffs are three lists in one order.
pub fn changes_in<'a>(record: &'a Stored, paths: &Part, contents: &Part) -> Vec<Change<'a>> {
    let (paths_at, diffs_at) = if record.kind() == "intent" { ("", "") } else { ("/changes", "/diffs") };
    let (places, diffs) = (paths.items(paths_at), contents.items(diffs_at));
    let change = |(number, change): (usize, &'a Value)| {
        let place = |end| Some(places.get(number)?.get(end)?.as_str()?.to_owned());
        let diff = diffs.get(number).and_then(Value::as_str).unwrap_or_default();
        Change {
            op: change.get("op").and_then(Value::as_str).unwrap_or_default(),
            path: place("path"),
            to: place("to"),
            diff: (!contents.is_sealed()).then(|| diff.to_owned()),
        }
    };
    operations(record).iter().enumerate().map(change).collect()
}

/// Every path that a call's record names, opened, was denied, reached through a link or changed. Some may repeat.
pub fn paths_in(paths: &Part) -> Vec<&str> {
    let (mut found, mut pending) = (Vec::new(), Vec::from_iter(paths.at("")));
    while let Some(value) = pending.pop() {
        match value {
            Value::String(path) => found.push(path.as_str()),
            Value::Array(items) => pending.extend(items.iter().rev()),
            Value::Object(fields) => pending.extend(fields.values().rev()),
            _ => {}
        }
    }
    found
}

fn operations(record: &Stored) -> &[Value] {
    record.fields.get("changes").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}
