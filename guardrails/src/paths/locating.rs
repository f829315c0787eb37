//! Finding which entry of a rule's `read` or `write` has some property.

use std::collections::HashMap;
use std::sync::Arc;

use serde_saphyr::Location;

use super::{PathGlob, PathSet, Subject};
use crate::error::Fault;
use crate::glob::Part;

/// One question's answer for each named set, so that many rules do not each go through a long one.
pub(crate) type Answers<T> = HashMap<*const PathSet, Option<T>>;

impl PathSet {
    /// The first answer that `ask` gives for a folder below which a glob goes on with any name.
    pub fn find_open_folder<T: Copy>(
        &self,
        known: &mut Answers<T>,
        ask: impl Fn(&str) -> Option<T>,
    ) -> Option<(T, Location)> {
        let is_open = |glob: &PathGlob| glob.parts.first().map_or(glob.with_contents, Part::is_any_name);
        let on_glob = |glob: &PathGlob| is_open(glob).then(|| ask(&glob.base))?;
        let on_set =
            |set| *known.entry(Arc::as_ptr(set)).or_insert_with(|| set.included.iter().find_map(on_glob));
        let answers = self.included.iter().map(on_glob).chain(self.included_sets.iter().map(on_set));
        answers.zip(&self.locations).find_map(|(answer, location)| Some((answer?, *location)))
    }

    /// The entry that covers `path`, if the set does.
    pub fn find_covering(&self, known: &mut Answers<()>, path: &Subject) -> Option<Location> {
        let mut first = |globs: &[PathGlob], sets: &[Arc<PathSet>]| {
            let on_set = |set| {
                known.entry(Arc::as_ptr(set)).or_insert_with(|| set.covers(path).then_some(())).is_some()
            };
            globs
                .iter()
                .map(|glob| glob.covers(path))
                .chain(sets.iter().map(on_set))
                .position(|covers| covers)
        };
        let entry = first(&self.included, &self.included_sets)?;
        self.locations.get(entry).copied().filter(|_| first(&self.excluded, &self.excluded_sets).is_none())
    }

    /// A fault in the whole set, which points at its first glob.
    pub fn fault(&self, message: String) -> Fault {
        Fault { location: self.locations.first().copied().unwrap_or(Location::UNKNOWN), message }
    }
}
