//! What a call's records say when they are taken together.

use jiff::Timestamp;
use paperclip_audit::Stored;
use paperclip_runtime::WAIT_TOOL;
use serde_json::Value;

use super::unseal::{Keyring, Part, SEALED, clear};
use crate::visible::route;

/// Far more than Paperclip writes for one call, which can have a hundred requests.
const MOST_RECORDS_OF_A_CALL: usize = 256;

/// One run of a call or an undo so far, or a record that stands alone.
///
/// A run ends where the verifier ends it. Later records under its id are another run, except that a recovery is a note
/// on this one, and changes nothing that it says.
pub struct Story {
    earlier: Vec<Stored>,
    last: Stored,
    /// The index of the record that ended it.
    end: Option<u64>,
}

/// A verdict, and the rule that gave it.
#[derive(Clone, Copy)]
pub struct Decision<'a> {
    /// Such as `allow`.
    pub effect: &'a str,
    /// None if no rule decided.
    pub rule: Option<&'a str>,
}

/// A person's answer to a held call.
pub struct Approval<'a> {
    /// Whether it was a yes.
    pub approved: bool,
    /// The approver's name.
    pub by: &'a str,
    /// How that name is known, such as `user` or `token`.
    pub via: &'a str,
    /// It has the time, the approver's token and the sealed note.
    pub record: &'a Stored,
}

/// One change to the files. What is sealed is `None`.
#[derive(PartialEq)]
pub struct Change<'a> {
    /// `create`, `modify`, `delete` or `move`.
    pub op: &'a str,
    /// What it changes.
    pub path: Option<String>,
    /// Where a move leads.
    pub to: Option<String>,
    /// Empty if there is none to show, as for a move.
    pub diff: Option<String>,
    /// Those that decided its paths.
    pub rules: Vec<&'a str>,
}

impl Story {
    /// A story that begins with this record.
    pub fn new(first: Stored) -> Self {
        let mut story = Self { earlier: Vec::new(), last: first, end: None };
        story.end_if_over();
        story
    }

    /// The runs that the records under one id make up, oldest first. Any that is part of no run stands alone.
    pub fn runs(records: impl IntoIterator<Item = Stored>) -> Vec<Self> {
        let (mut runs, mut latest) = (Vec::<Self>::new(), 0);
        for record in records {
            match runs.get_mut(latest).filter(|run| run.takes(&record)) {
                Some(run) => run.push(record),
                None => {
                    latest = if is_step(&record) { runs.len() } else { latest };
                    runs.push(Self::new(record));
                }
            }
        }
        runs
    }

    /// Whether this record, the next under its id, is part of it. No padding keeps a step from its run.
    pub fn takes(&self, record: &Stored) -> bool {
        let has_room = self.earlier.len() < MOST_RECORDS_OF_A_CALL;
        match self.end {
            None => has_room || is_step(record),
            Some(_) => has_room && record.kind() == "recovery" && self.is_run(),
        }
    }

    /// Adds a record that it [`takes`](Self::takes).
    pub fn push(&mut self, record: Stored) {
        self.earlier.push(std::mem::replace(&mut self.last, record));
        self.end_if_over();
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

    /// Whether it is a call or an undo, and not a record that stands alone.
    pub fn is_run(&self) -> bool {
        is_step(self.first()) && self.first().kind() != "recovery"
    }

    /// Whether this record of it is a recovery that came after its end.
    pub fn is_note(&self, record: &Stored) -> bool {
        self.end.is_some_and(|end| end < record.index)
    }

    /// The latest record that moved the call on.
    pub fn last_step(&self) -> &Stored {
        self.steps().next_back().unwrap_or(&self.last)
    }

    /// The call's id. A record that belongs to no call has none.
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

    /// The time of the latest step.
    pub fn ended(&self) -> Timestamp {
        self.last_step().time
    }

    /// What one of its records decided. No rule judges an undo, though its records state an effect.
    pub fn decision<'a>(&self, record: &'a Stored) -> Option<Decision<'a>> {
        Decision::stated_in(record).filter(|_| self.undoes().is_none())
    }

    /// The final verdict.
    pub fn verdict(&self) -> Option<&str> {
        Some(self.final_decision()?.effect)
    }

    /// The rule that gave the final verdict.
    pub fn rule(&self) -> Option<&str> {
        self.final_decision()?.rule
    }

    /// The rules that decided each path that it changed, or else would have. Some may repeat.
    pub fn rules_of_changes(&self) -> impl Iterator<Item = &str> {
        let listing = self.latest("intent").or_else(|| self.steps().rfind(|it| !operations(it).is_empty()));
        listing.into_iter().flat_map(operations).flat_map(|change| texts(change.get("rules")))
    }

    /// The rules that redacted some of the result.
    pub fn redacted_by(&self) -> impl Iterator<Item = &str> {
        texts(self.latest("outcome").and_then(|outcome| outcome.fields.get("redacted")))
    }

    /// The digest of the policy that judged the call last.
    pub fn policy(&self) -> Option<&str> {
        clear(self.latest("verdict")?, "policy")
    }

    /// How the call stands: its outcome's status, or `unfinished`. For a record that stands alone, its type.
    pub fn status(&self) -> &str {
        let step = self.last_step();
        match (step.kind(), clear(step, "action")) {
            (kind, _) if !self.is_run() => kind,
            ("outcome", _) => status_of(step),
            ("recovery", Some("completed")) if self.latest("intent").is_some() => "done",
            ("recovery", Some("rolled-back")) => "failed",
            _ => "unfinished",
        }
    }

    /// Whether no more records are to come. Only a note can still follow.
    pub fn has_ended(&self) -> bool {
        self.end.is_some()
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

    /// The intent, if it was applied or may have been. It alone says what was changed, whatever an outcome lists.
    pub fn change_of_files(&self) -> Option<&Stored> {
        self.latest("intent").filter(|_| self.applied() != Some(false))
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
        format!("{} {}", self.tool().unwrap_or_default(), self.object(keyring)).trim_end().to_owned()
    }

    /// The same, less the tool.
    pub fn object(&self, keyring: &Keyring) -> String {
        match (self.undoes(), self.latest("verdict")) {
            (Some(of), _) => format!("of call {of}"),
            (None, Some(verdict)) => {
                let (tool, paths) = (self.tool().unwrap_or_default(), keyring.paths(verdict));
                match (tool, paths.items("")) {
                    // Paths are logged in the order of their arguments' names, and `destination` comes first.
                    ("move_file", [Value::String(to), Value::String(from)]) => route(from, Some(to)),
                    _ => paths.names("").join(", "),
                }
            }
            (None, None) => String::new(),
        }
    }

    fn steps(&self) -> impl DoubleEndedIterator<Item = &Stored> {
        self.records().filter(|record| is_step(record) && !self.is_note(record))
    }

    fn latest(&self, kind: &str) -> Option<&Stored> {
        self.steps().rfind(|record| record.kind() == kind)
    }

    fn final_decision(&self) -> Option<Decision<'_>> {
        let judges = |record: &&Stored| matches!(record.kind(), "verdict" | "intent" | "outcome");
        self.decision(self.steps().rfind(judges)?)
    }

    /// Follows the table under "The story" in `docs/audit-format.md`.
    fn end_if_over(&mut self) {
        let only_waits = |verdict: &Stored| {
            clear(verdict, "tool") == Some(WAIT_TOOL) && !verdict.fields.contains_key("tool_digest")
        };
        let can_be_held = |step: &Stored| match step.kind() {
            "verdict" => !only_waits(step),
            kind => matches!(kind, "request" | "outcome"),
        };
        let is_over = match self.last.kind() {
            "outcome" => status_of(&self.last) != "pending" || !self.steps().all(can_be_held),
            kind => kind == "recovery",
        };
        if is_over || !self.is_run() || self.steps().count() > MOST_RECORDS_OF_A_CALL {
            self.end.get_or_insert(self.last.index);
        }
    }
}

impl<'a> Decision<'a> {
    /// What a record says by itself. [`Story::decision`] knows better.
    pub fn stated_in(record: &'a Stored) -> Option<Self> {
        Some(Self { effect: clear(record, "effect")?, rule: clear(record, "rule") })
    }
}

impl Change<'_> {
    /// Its path and where a move leads, as people see them.
    pub fn route(&self) -> String {
        self.path.as_deref().map_or_else(|| SEALED.into(), |path| route(path, self.to.as_deref()))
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
            rules: texts(change.get("rules")).collect(),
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
            // A request's method and URL.
            Value::Object(fields) if fields.contains_key("method") && fields.contains_key("url") => {}
            Value::Object(fields) => pending.extend(fields.values().rev()),
            _ => {}
        }
    }
    found
}

/// The texts in a list.
pub fn texts(list: Option<&Value>) -> impl Iterator<Item = &str> {
    list.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

/// Whether a run can start with this record. An approved call has a second verdict, after the answer.
pub fn begins_a_call(record: &Stored) -> bool {
    matches!(record.kind(), "verdict" | "undo")
}

/// Whether the verifier takes a record for a step of its call. It checks nothing of any other, such as a `shadow`.
pub(super) fn is_step(record: &Stored) -> bool {
    matches!(record.kind(), "verdict" | "undo" | "approval" | "request" | "intent" | "outcome" | "recovery")
        && record.call().is_some()
}

fn operations(record: &Stored) -> &[Value] {
    record.fields.get("changes").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}
