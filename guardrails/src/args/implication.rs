//! Whether one matcher surely passes all that another does.

use std::cmp::Ordering;
use std::mem::discriminant;

use super::{ArgMatcher, Choice, Test, compare};

impl ArgMatcher {
    /// Whether `wider`, in a rule that is at least as strict, matches whenever this does.
    pub fn implies(&self, wider: &ArgMatcher) -> bool {
        self.name.value == wider.name.value && all_implied(&self.tests, &wider.tests)
    }
}

fn all_implied(narrower: &[Test], wider: &[Test]) -> bool {
    wider.iter().all(|wide| narrower.iter().any(|narrow| narrow.implies(wide)))
}

impl Test {
    /// How many values and tests it holds.
    pub fn size(&self) -> usize {
        match self {
            Test::OneOf(choices) => {
                choices.own.len() + choices.lists.iter().map(|(_, list)| list.len()).sum::<usize>()
            }
            Test::Not(inner) => inner.iter().map(Test::size).sum(),
            Test::Glob(globs) => globs.text.len(),
            Test::Matches { .. } | Test::Bound(..) => 1,
        }
    }

    /// Whether the answer of `wider` is never lower than its own, doubt included.
    fn implies(&self, wider: &Test) -> bool {
        match (self, wider) {
            (Test::OneOf(few), Test::OneOf(many)) => {
                // A choice of another type would turn doubt about that type into a no.
                let kind = |choice: &Choice| discriminant(&choice.written.value);
                few.iter().all(|one| many.iter().any(|other| one.written.value == other.written.value))
                    && many.iter().all(|other| few.iter().any(|one| kind(one) == kind(other)))
            }
            (Test::Bound(limit, passing), Test::Bound(wide_limit, wide_passing)) => {
                let side = passing.first();
                side == wide_passing.first()
                    && match compare(limit, wide_limit) {
                        Some(Ordering::Equal) => passing.iter().all(|order| wide_passing.contains(order)),
                        order => order.as_ref() == side,
                    }
            }
            (Test::Matches { exact, .. }, Test::Matches { exact: wide, .. }) => exact == wide,
            (Test::Glob(few), Test::Glob(many)) => few.text == many.text,
            (Test::Not(inner), Test::Not(wide_inner)) => all_implied(wide_inner, inner),
            _ => false,
        }
    }
}
