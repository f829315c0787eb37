//! Which files are gone after a list of changes.

use std::collections::BTreeMap;

use super::markup::clipped;
use crate::audit::calls::Change;
use crate::audit::filter::with_folders;

/// Where a change took something away, or put something.
pub struct Ends {
    pub path: String,
    /// Where a move leads.
    pub to: Option<String>,
    is_deletion: bool,
    intent: u64,
}

/// The changes at each path, in order.
pub struct Fates<'a>(BTreeMap<(&'a str, Moment), &'a Ends>);

/// An intent's index, and whether something arrives. One call takes everything away before it puts anything.
type Moment = (u64, bool);

impl Ends {
    /// Those of a change in the intent with this index, unless they are sealed.
    pub fn of(change: &Change, intent: u64) -> Option<Self> {
        let (path, to) = (clipped(change.path.as_deref()?), change.to.as_deref().map(clipped));
        Some(Self { path, to, is_deletion: change.op == "delete", intent })
    }
}

impl<'a> Fates<'a> {
    /// Takes the changes in any order.
    pub fn of(changes: impl Iterator<Item = &'a Ends>) -> Self {
        let mut by_place = BTreeMap::new();
        for change in changes {
            let Ends { path, to, is_deletion, intent } = change;
            by_place.insert((path.as_str(), (*intent, !is_deletion && to.is_none())), change);
            by_place.extend(to.as_deref().map(|to| ((to, (*intent, true)), change)));
        }
        Self(by_place)
    }

    /// How a path came to be empty, if it is. What came with a folder is followed back to where that folder was.
    pub fn if_gone(&self, path: &str) -> Option<&'static str> {
        let (mut path, mut before) = (path.to_owned(), (u64::MAX, true));
        loop {
            let (moment @ (intent, arrives), place, change) = self.latest(&path, before)?;
            let inside = path.strip_prefix(place)?;
            match (arrives, &change.to) {
                (false, None) => return Some("deleted"),
                (false, Some(_)) => return Some("moved away"),
                (true, _) if inside.is_empty() => return None,
                (true, None) => before = moment,
                (true, Some(_)) => {
                    (path, before) = (clipped(&format!("{}{inside}", change.path)), (intent, false))
                }
            }
        }
    }

    /// The last change before this moment, at the path or at a folder above it.
    fn latest<'p>(&'p self, path: &'p str, before: Moment) -> Option<(Moment, &'p str, &'p Ends)> {
        let by_place: &BTreeMap<(&str, Moment), &Ends> = &self.0;
        let last_at = |place| by_place.range((place, (0, false))..(place, before)).next_back();
        let last = with_folders(path)
            .filter_map(last_at)
            .map(|((place, moment), change)| (*moment, *place, *change));
        last.max_by_key(|(moment, place, _)| (*moment, place.len()))
    }
}
