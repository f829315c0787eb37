//! Opens the sealed parts of records, where the keys are here.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;

use paperclip_audit::{Error, Grant, PolicyFile, SessionKeys, Stored};
use paperclip_runtime::State;
use serde_json::{Map, Value, json};

use crate::visible::route;

/// What people see in place of a part that did not open.
pub const SEALED: &str = "(sealed)";
const MOST_SESSIONS_AT_HAND: usize = 1024;
const MOST_FAULTS: usize = 100;

/// The keys of some grants, and those of a state folder.
pub struct Keyring {
    /// Each with whether it has opened anything.
    grants: Vec<(Grant, Cell<bool>)>,
    state: Option<State>,
    from_state: RefCell<HashMap<String, Option<SessionKeys>>>,
    /// Keys that open nothing still tell a sealed part from an absent one.
    stand_in: SessionKeys,
    /// What could not be read, here or by whoever uses these keys.
    pub faults: Faults,
}

/// What could not be read. Each is told once, however often it is met.
pub struct Faults {
    known: RefCell<Vec<String>>,
    tell: fn(&str),
}

/// One sealed part of a record.
pub enum Part {
    /// The record has none.
    Absent,
    /// No key at hand opens it.
    Sealed,
    /// What it says.
    Open(Value),
}

impl Keyring {
    /// Each grant is tried in turn, and then the state folder. `tell` is given each fault as it is met.
    pub fn new(grants: Vec<Grant>, state: Option<State>, tell: fn(&str)) -> Result<Self, Error> {
        let stand_in = SessionKeys::generate()?.without_contents();
        let grants = grants.into_iter().map(|grant| (grant, Cell::new(false))).collect();
        let faults = Faults { known: RefCell::default(), tell };
        Ok(Self { grants, state, from_state: RefCell::default(), stand_in, faults })
    }

    /// The paths that a record is about.
    pub fn paths(&self, record: &Stored) -> Part {
        self.part(self.open(record, Stored::paths))
    }

    /// A record's arguments, diffs or messages.
    pub fn contents(&self, record: &Stored) -> Part {
        self.part(self.open(record, Stored::contents))
    }

    /// The files of the policy that a `start` or a `reload` brought in, checked against its digest.
    pub fn policy(&self, record: &Stored) -> Result<Option<Vec<PolicyFile>>, Error> {
        self.open(record, Stored::policy)
    }

    /// The clear fields, the parts that opened, and under `sealed` the names of those that did not.
    pub fn json(&self, record: &Stored) -> Map<String, Value> {
        let (mut fields, mut sealed) = (Map::with_capacity(record.fields.len() + 6), Vec::new());
        fields.insert("index".into(), Value::Null);
        fields.extend(record.fields.iter().map(|(name, value)| (name.clone(), value.clone())));
        for (name, part) in [("paths", self.paths(record)), ("contents", self.contents(record))] {
            match part {
                Part::Open(value) => drop(fields.insert(name.into(), value)),
                Part::Sealed => sealed.push(name),
                Part::Absent => {}
            }
        }
        // These come last, so that no stored field of the same name can stand in for them.
        fields.insert("index".into(), record.index.into());
        fields.insert("leaf_hash".into(), hex::encode(record.leaf_hash).into());
        fields.insert("sealed".into(), json!(sealed));
        fields
    }

    /// Whether these are the operator's own keys to the log in this folder, so that what stays sealed has been erased.
    pub fn are_own_keys_of(&self, folder: &Path) -> bool {
        let has_keys = |state: &State| state.session_keys("operator").is_ok_and(|keys| keys.is_some());
        self.state.as_ref().is_some_and(|state| state.audit_folder() == folder && has_keys(state))
    }

    /// The grants that have opened nothing so far, each with its place among all of them.
    pub fn unused_grants(&self) -> impl Iterator<Item = (usize, &Grant)> {
        let unused = self.grants.iter().enumerate().filter(|(_, (_, has_opened))| !has_opened.get());
        unused.map(|(place, (grant, _))| (place, grant))
    }

    /// Whether these keys should open the policies of the log in this folder.
    pub fn are_meant_for_policies_of(&self, folder: &Path) -> bool {
        self.are_own_keys_of(folder)
            || self.grants.iter().any(|(grant, _)| grant.sessions.contains_key("operator"))
    }

    fn open<T>(
        &self,
        record: &Stored,
        unseal: impl Fn(&Stored, &SessionKeys) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        let session = record.session().unwrap_or_default();
        for (grant, has_opened) in &self.grants {
            match grant.sessions.get(session).map(|keys| unseal(record, keys)) {
                None => {}
                Some(Err(error)) if wants_other_keys(&error) => {}
                Some(opened) => {
                    has_opened.set(has_opened.get() || matches!(opened, Ok(Some(_))));
                    return opened;
                }
            }
        }
        let mut from_state = self.from_state.borrow_mut();
        if let Some(state) = self.state.as_ref().filter(|_| !from_state.contains_key(session)) {
            if from_state.len() == MOST_SESSIONS_AT_HAND {
                from_state.clear();
            }
            let keys = state.session_keys(session).map_err(|error| self.faults.add(error));
            from_state.insert(session.to_owned(), keys.ok().flatten());
        }
        unseal(record, from_state.get(session).and_then(Option::as_ref).unwrap_or(&self.stand_in))
    }

    fn part(&self, unsealed: Result<Option<Vec<u8>>, Error>) -> Part {
        match unsealed {
            Ok(Some(text)) => serde_json::from_slice(&text).map_or(Part::Sealed, Part::Open),
            Ok(None) => Part::Absent,
            Err(error) if wants_other_keys(&error) => Part::Sealed,
            Err(error) => {
                self.faults.add(error);
                Part::Sealed
            }
        }
    }
}

impl Faults {
    /// Tells of a fault, unless it is known or there have been too many.
    pub fn add(&self, fault: impl Display) {
        let mut known = self.known.borrow_mut();
        let fault = (known.len() < MOST_FAULTS).then(|| fault.to_string());
        let Some(fault) = fault.filter(|fault| !known.contains(fault)) else { return };
        (self.tell)(&fault);
        known.push(fault);
        if known.len() == MOST_FAULTS {
            (self.tell)("further faults are not listed. Run `paperclip audit verify`");
        }
    }

    /// Those so far, up to a hundred.
    pub fn all(&self) -> Vec<String> {
        self.known.borrow().clone()
    }
}

impl Part {
    /// Whether there is a part, and it did not open.
    pub fn is_sealed(&self) -> bool {
        matches!(self, Self::Sealed)
    }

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

    /// The items of the list at a JSON pointer.
    pub fn items(&self, pointer: &str) -> &[Value] {
        self.at(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// The paths in the list at a JSON pointer as people see them, or the mark of a sealed part.
    pub fn names(&self, pointer: &str) -> Vec<String> {
        match self {
            Self::Sealed => vec![SEALED.into()],
            _ => self.items(pointer).iter().filter_map(Value::as_str).map(|path| route(path, None)).collect(),
        }
    }
}

/// Whether a part is whole, and only sealed against the keys that were tried.
pub fn wants_other_keys(error: &Error) -> bool {
    matches!(error, Error::MissingKey(_) | Error::Unseal(_))
}

/// A clear field of a record, if it is text.
pub fn clear<'a>(record: &'a Stored, field: &str) -> Option<&'a str> {
    record.fields.get(field)?.as_str()
}
