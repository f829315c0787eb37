//! Which file a path stands for, so that a file keeps its identity when it is renamed or written.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::Bound;
use std::path::{Path, PathBuf};

/// Stands in for an inode's number, which a staged file does not have.
pub(super) type Identity = u64;

/// A path's identity follows from its folder's and its name, unless the call has moved or removed something there.
#[derive(Default)]
pub(super) struct Identities {
    assigned: BTreeMap<PathBuf, Identity>,
    vacated: u64,
}

impl Identities {
    pub(super) fn of(&self, real: &Path) -> Identity {
        let assigned = |above| Some((*self.assigned.get(above)?, real.strip_prefix(above).ok()?));
        let (start, rest) = real.ancestors().find_map(assigned).unwrap_or((0, real));
        rest.iter().fold(start, |folder, name| hash((folder, name)))
    }

    /// Whatever comes to be at `real` later is something else.
    pub(super) fn remove(&mut self, real: &Path) {
        self.vacated += 1;
        self.assigned.insert(real.to_owned(), hash(self.vacated));
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) {
        let moved = self.of(from);
        self.take_inside(to);
        for (rest, identity) in self.take_inside(from) {
            self.assigned.insert(to.join(rest), identity);
        }
        self.assigned.insert(to.to_owned(), moved);
        self.remove(from);
    }

    /// Gives the paths relative to `folder`.
    fn take_inside(&mut self, folder: &Path) -> Vec<(PathBuf, Identity)> {
        let after = self.assigned.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        let relative =
            |(path, id): (&PathBuf, &Identity)| Some((path.strip_prefix(folder).ok()?.into(), *id));
        let inside: Vec<(PathBuf, Identity)> = after.map_while(relative).collect();
        for (rest, _) in &inside {
            self.assigned.remove(&folder.join(rest));
        }
        inside
    }
}

fn hash(value: impl Hash) -> Identity {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
