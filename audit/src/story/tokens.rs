//! The session tokens that a log has recorded so far, in eight bytes each: one-shot commands make one for each call.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::RandomState;

use crate::skim::{Field, Skimmed};

const MOST_RECENT: usize = 50_000;

#[derive(Default)]
pub(super) struct Tokens {
    /// Seeded afresh for each run, so that no log can be made to collide.
    hasher: RandomState,
    recent: HashSet<u64>,
    sorted_runs: Vec<Vec<u64>>,
}

impl Tokens {
    pub fn add(&mut self, id: Field, record: &Skimmed) {
        self.recent.extend(self.fingerprint(id, record));
        if self.recent.len() >= MOST_RECENT {
            let run = self.sorted_runs.push_mut(self.recent.drain().collect());
            run.sort_unstable();
        }
    }

    /// Whether the token with this id was recorded, for the same caller and session as `record`.
    pub fn has(&self, id: Field, record: &Skimmed) -> bool {
        self.fingerprint(id, record).is_some_and(|token| {
            self.recent.contains(&token)
                || self.sorted_runs.iter().rev().any(|run| run.binary_search(&token).is_ok())
        })
    }

    /// Fingerprints of a record's session, and of that with its caller.
    pub fn session_and_author(&self, record: &Skimmed) -> [u64; 2] {
        let session = self.hasher.hash_one(record.session.text());
        [session, self.hasher.hash_one((session, record.caller.text()))]
    }

    fn fingerprint(&self, id: Field, record: &Skimmed) -> Option<u64> {
        Some(self.hasher.hash_one((id.text()?, record.caller.text(), record.session.text())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_remembered_however_many_follow_it() {
        let mut tokens = Tokens::default();
        let line = |number| format!(r#"{{"id":"{number}","caller":"a"}}"#);
        for line in (0..MOST_RECENT + 10).map(line) {
            let record: Skimmed = serde_json::from_str(&line).unwrap();
            tokens.add(record.id, &record);
        }
        let has =
            |line: String| serde_json::from_str(&line).map(|it: Skimmed| tokens.has(it.id, &it)).unwrap();
        assert_eq!([0, MOST_RECENT + 9, MOST_RECENT + 10].map(line).map(has), [true, true, false]);
    }
}
