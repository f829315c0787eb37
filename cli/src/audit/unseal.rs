//! Reads the log's records, and opens their sealed parts where the keys are here.

use std::collections::HashMap;

use paperclip_audit::{Error, SessionKeys, Stored};
use paperclip_runtime::State;
use serde_json::{Value, json};

use crate::exit::{Exit, Failure};
use crate::output::warn;

/// What people see in place of a part that did not open.
pub const SEALED: &str = "(sealed)";

/// The records that can be read. Each one that cannot is a warning, and sets `exit`.
pub fn records<'a>(
    state: &State,
    exit: &'a mut Exit,
) -> Result<impl Iterator<Item = Stored> + use<'a>, Failure> {
    Ok(paperclip_audit::read(&state.audit_folder())?.filter_map(|record| {
        record.inspect_err(|error| warn(error)).inspect_err(|_| *exit = Exit::Failed).ok()
    }))
}

/// The sessions' keys, each read once.
pub struct Keyring<'a> {
    state: &'a State,
    sessions: HashMap<String, Option<SessionKeys>>,
    /// Keys that open nothing still tell a sealed part from an absent one.
    stand_in: SessionKeys,
}

/// One sealed part of a record.
#[derive(Default)]
pub enum Part {
    #[default]
    Absent,
    Sealed,
    Open(Value),
}

impl<'a> Keyring<'a> {
    /// Takes the keys from this state folder.
    pub fn new(state: &'a State) -> Result<Self, Failure> {
        Ok(Self { state, sessions: HashMap::new(), stand_in: SessionKeys::generate()? })
    }

    /// The paths that a record is about.
    pub fn paths(&mut self, record: &Stored) -> Part {
        Part::from(record.paths(self.keys_of(record)))
    }

    /// A record's arguments, diffs or messages.
    pub fn contents(&mut self, record: &Stored) -> Part {
        Part::from(record.contents(self.keys_of(record)))
    }

    /// The clear fields, the parts that opened, and under `sealed` the names of those that did not.
    pub fn json(&mut self, record: &Stored) -> Value {
        let (mut fields, mut sealed) = (record.fields.clone(), Vec::new());
        for (name, part) in [("paths", self.paths(record)), ("contents", self.contents(record))] {
            match part {
                Part::Open(value) => drop(fields.insert(name.into(), value)),
                Part::Sealed => sealed.push(name),
                Part::Absent => {}
            }
        }
        fields.shift_insert(0, "index".into(), record.index.into());
        fields.insert("leaf_hash".into(), hex::encode(record.leaf_hash).into());
        fields.insert("sealed".into(), json!(sealed));
        fields.into()
    }

    fn keys_of(&mut self, record: &Stored) -> &SessionKeys {
        let read = |id: &String| self.state.session_keys(id).inspect_err(|error| warn(error)).ok().flatten();
        let keys = self.sessions.entry(record.session().unwrap_or_default().into()).or_insert_with_key(read);
        keys.as_ref().unwrap_or(&self.stand_in)
    }
}

impl Part {
    /// The value at a JSON pointer.
    pub fn at(&self, pointer: &str) -> Option<&Value> {
        match self {
            Self::Open(value) => value.pointer(pointer),
            Self::Absent | Self::Sealed => None,
        }
    }

    /// The text at a JSON pointer.
    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.at(pointer)?.as_str()
    }

    /// The texts in the list at a JSON pointer, or the mark of a sealed part.
    pub fn list(&self, pointer: &str) -> Vec<&str> {
        match self {
            Self::Sealed => vec![SEALED],
            _ => self
                .at(pointer)
                .and_then(Value::as_array)
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .collect(),
        }
    }
}

impl From<Result<Option<Vec<u8>>, Error>> for Part {
    fn from(unsealed: Result<Option<Vec<u8>>, Error>) -> Self {
        match unsealed {
            Ok(Some(text)) => serde_json::from_slice(&text).map_or(Self::Sealed, Self::Open),
            Ok(None) => Self::Absent,
            Err(Error::Fault(fault)) => {
                warn(fault);
                Self::Sealed
            }
            Err(_) => Self::Sealed,
        }
    }
}

/// A clear field of a record, if it is text.
pub fn clear<'a>(record: &'a Stored, field: &str) -> Option<&'a str> {
    record.fields.get(field)?.as_str()
}

/// How a call ended, given its last record.
pub fn status(last: &Stored) -> &str {
    match last.kind() {
        "outcome" => clear(last, "status").unwrap_or_default(),
        "verdict" | "intent" | "undo" => "unfinished",
        kind => kind,
    }
}
