//! What can be told from globs alone, with no path in hand. A yes is sure, and a no is not.

use std::borrow::Cow;

use super::{Anchors, PathGlob, PathSet, Start, Subject, below, names};
use crate::glob::{Part, Walk, fold};

impl PathSet {
    /// Whether it covers every path that `inner` does.
    pub fn contains(&self, inner: &PathSet, anchors: &Anchors) -> bool {
        inner.with_named().all(|part| {
            let spared: Vec<_> = inner.exclusions_from(part).collect();
            part.included.iter().all(|glob| self.holds(glob, &spared, anchors))
        })
    }

    /// Whether its exclusions take away all its globs. Those of a block are left with other spellings only.
    pub fn is_all_excluded(&self, anchors: &Anchors) -> bool {
        self.bases().next().is_some()
            && self.with_named().all(|part| {
                let is_excluded = |glob| self.exclusions_from(part).any(|other| other.spells(glob, anchors));
                part.included.iter().all(is_excluded)
            })
    }

    /// The literal start of each glob, where the root is the empty text.
    pub fn bases(&self) -> impl Iterator<Item = &str> {
        self.with_named().flat_map(|part| &part.included).map(|glob| &*glob.base)
    }

    /// How many globs it has.
    pub fn size(&self) -> usize {
        let sets = self.with_named().chain(self.excluded_sets.iter().map(|set| &**set));
        sets.map(|set| set.included.len() + set.excluded.len()).sum()
    }

    fn with_named(&self) -> impl Iterator<Item = &PathSet> {
        std::iter::once(self).chain(self.included_sets.iter().map(|set| &**set))
    }

    /// Globs that are wholly taken away from `part`, which is this set or one that it names.
    fn exclusions_from<'s>(&'s self, part: &'s PathSet) -> impl Iterator<Item = &'s PathGlob> {
        let whole_sets = self.excluded_sets.iter().filter(|set| set.excluded.is_empty());
        self.excluded.iter().chain(&part.excluded).chain(whole_sets.flat_map(|set| &set.included))
    }

    /// Whether it covers all that is left of `glob` without the `spared` ones.
    fn holds(&self, glob: &PathGlob, spared: &[&PathGlob], anchors: &Anchors) -> bool {
        let is_harmless = |exclusion: &PathGlob| {
            exclusion.misses(glob, anchors) || spared.iter().any(|other| other.contains(exclusion, anchors))
        };
        (self.included.iter().any(|outer| outer.contains(glob, anchors))
            || self.included_sets.iter().any(|set| set.holds(glob, spared, anchors)))
            && self
                .excluded
                .iter()
                .chain(self.excluded_sets.iter().flat_map(|set| &set.included))
                .all(is_harmless)
    }
}

impl PathGlob {
    fn contains(&self, inner: &PathGlob, anchors: &Anchors) -> bool {
        (self.folded || !inner.folded)
            && (self.start, inner.start) != (Start::WorkspaceOrRoot, Start::Anywhere)
            && self.spells(inner, anchors)
    }

    /// As `contains`, leaving aside how much further a block reaches than it is spelt.
    fn spells(&self, inner: &PathGlob, anchors: &Anchors) -> bool {
        let spelt = |text| if self.folded == inner.folded { Cow::Borrowed(text) } else { fold(text) };
        let inner_base = spelt(&inner.base);
        let Some(rest) = below(&spelt(&self.base), &inner_base) else { return false };
        let Some((skipped, least_depth)) = self.depths(inner, anchors) else { return false };
        let literals: Vec<_> = names(rest).skip(skipped).map(|name| Part::Literal(name.into())).collect();
        let (mut walk, mut depth) = (Walk::new(&self.parts), 0);
        for part in literals.iter().chain(&inner.parts) {
            if self.with_contents && walk.is_complete() && depth >= least_depth {
                return true;
            }
            match part {
                Part::Literal(name) => walk.step(&spelt(name)),
                Part::AnyDepth => walk.step_where(|_| false),
                // Folding a whole name need not keep its start or its end.
                _ if self.folded && !inner.folded => walk.step_where(Part::is_any_name),
                _ => walk.step_where(|outer| outer.contains(part)),
            }
            depth += usize::from(*part != Part::AnyDepth);
        }
        walk.is_complete() && depth >= least_depth && (self.with_contents || !inner.with_contents)
    }

    /// How many names of `inner` this glob passes over, and how many it must have matched at least.
    fn depths(&self, inner: &PathGlob, anchors: &Anchors) -> Option<(usize, usize)> {
        Some(match (self.start, inner.start) {
            (Start::WorkspaceOrRoot, Start::Base) => {
                let within = anchors.below(&inner.base).map(|rest| names(rest).count()).max()?;
                (names(&inner.base).count() - within, 0)
            }
            (Start::Base | Start::WorkspaceOrRoot, _) => (0, 0),
            (Start::Anywhere, Start::Base) => (
                0,
                1 + anchors.workspaces.iter().map(|workspace| names(workspace).count()).max().unwrap_or(0),
            ),
            // Only where `inner` ends is it known to be below the workspace.
            (Start::Anywhere, _) => (0, inner.parts.iter().filter(|part| **part != Part::AnyDepth).count()),
        })
    }

    /// Whether no path is covered by both.
    fn misses(&self, other: &PathGlob, anchors: &Anchors) -> bool {
        if other.parts.is_empty() && !other.with_contents && !other.folded {
            return Subject::new(&other.base, anchors).is_some_and(|path| !self.covers(&path));
        }
        let (one, other) = (fold(&self.base), fold(&other.base));
        below(&one, &other).is_none() && below(&other, &one).is_none()
    }
}

impl Part {
    pub fn is_any_name(&self) -> bool {
        matches!(self, Part::AnyDepth) || matches!(self, Part::Prefix(prefix) if prefix.is_empty())
    }

    /// Whether it matches every name that the wildcard `inner` does.
    fn contains(&self, inner: &Part) -> bool {
        match (self, inner) {
            (Part::Prefix(outer), Part::Prefix(inner)) => inner.starts_with(&**outer),
            (Part::Suffix(outer), Part::Suffix(inner)) => inner.ends_with(&**outer),
            _ => self.is_any_name() || self == inner,
        }
    }
}
