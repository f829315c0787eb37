//! What a call may do with each path: the policy's verdict, within the limits that no policy can lift.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use paperclip_guardrails::{Access, Effect, Policy, Selection, Verdict};
use serde::{Deserialize, Serialize};

use super::disk::Disk;
use super::names::Names;
use super::protected::Protected;

/// The files of one project, and the rules over them.
pub(crate) struct Project {
    pub(crate) policy: Policy,
    pub(crate) names: Names,
    pub(crate) disk: Disk,
    pub(crate) protected: Protected,
    /// An untrusted configuration's grants end at its folder.
    pub(crate) trusted: bool,
}

/// All that one call holds. It reaches the broker inside the call token.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grants {
    /// The rules that match the tool and its arguments.
    pub(crate) rules: Selection,
    /// The paths that the arguments name, or `None` for a tool that declares none and so is not narrowed.
    pub(crate) paths: Option<NamedPaths>,
    /// The verdict before the run. Stricter paths cannot be read.
    pub(crate) readable: Effect,
    pub(crate) writes: bool,
}

/// Where each path leads, and whether it may be changed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct NamedPaths(BTreeMap<PathBuf, bool>);

pub(crate) fn built_in_block(reason: &str) -> Verdict<'_> {
    Verdict { effect: Effect::Block, rule: None, reason: Some(reason) }
}

pub(crate) fn writes(access: Access) -> bool {
    matches!(access, Access::Write | Access::CreateFolder)
}

impl Project {
    /// Judges a path as it is spelt.
    pub(crate) fn judge_name(&self, rules: &Selection, path: &Path, access: Access) -> Verdict<'_> {
        let protected = if writes(access) {
            self.protected.against_writing(path)
        } else {
            self.protected.against_reading(path)
        };
        protected
            .map_or_else(|| self.policy.judge_path(rules, &path.to_string_lossy(), access), built_in_block)
    }

    /// Judges a path that goes through no link.
    pub(crate) fn judge_real(&self, rules: &Selection, path: &Path, access: Access) -> Verdict<'_> {
        let verdict = self.judge_name(rules, path, access);
        if verdict.effect == Effect::Block || self.disk.root_of(path).is_some() {
            verdict
        } else if self.trusted {
            built_in_block("It is outside the folders that the policy grants.")
        } else {
            built_in_block("It is outside the project, which needs the user to run `paperclip trust`.")
        }
    }

    /// The verdict that restricts a path, if it is more than the lack of a grant.
    pub(crate) fn restriction(&self, grants: &Grants, path: &Path, to_write: bool) -> Option<Verdict<'_>> {
        if to_write && !grants.writes {
            return Some(built_in_block("The tool is declared to only read."));
        }
        let verdict =
            self.judge_name(&grants.rules, path, if to_write { Access::Write } else { Access::Read });
        Some(verdict).filter(|it| it.effect > Effect::Allow && it.rule.or(it.reason).is_some())
    }

    /// The block, if any, on moving or deleting `path` or on moving something there.
    pub(crate) fn against_displacing(&self, path: &Path) -> Option<Verdict<'static>> {
        let is_root = self.disk.root_of(path).is_some_and(|(root, _)| root.path == path);
        let root = is_root.then_some("It is a top folder of the workspace.");
        self.protected.against_displacing(path).or(root).map(built_in_block)
    }
}

impl Grants {
    /// Whether the call's arguments and its tool's manifest leave it this access.
    pub(super) fn hold(&self, real: &Path, access: Access) -> bool {
        let enough = |writable: &bool| *writable || !writes(access);
        let holds = |NamedPaths(paths): &NamedPaths| {
            real.ancestors().any(|above| paths.get(above).is_some_and(enough))
                || (access == Access::CreateFolder && self.named_within(real).any(enough))
        };
        enough(&self.writes) && self.paths.as_ref().is_none_or(holds)
    }

    /// Whether it is not held itself, but shares its folder with a path that is named to be changed.
    pub(super) fn write_beside(&self, real: &Path) -> bool {
        let mut named = self.paths.iter().flat_map(|paths| &paths.0);
        self.writes
            && !self.hold(real, Access::Write)
            && named.any(|(path, writable)| *writable && path.parent() == real.parent())
    }

    pub(super) fn name(&self, real: &Path) -> bool {
        self.paths.as_ref().is_some_and(|paths| paths.0.contains_key(real))
    }

    pub(super) fn lead_through(&self, folder: &Path) -> bool {
        self.named_within(folder).next().is_some()
    }

    fn named_within<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a bool> {
        let from_folder = move |paths: &'a NamedPaths| {
            paths.0.range::<Path, _>((Bound::Included(folder), Bound::Unbounded))
        };
        let within =
            self.paths.iter().flat_map(from_folder).take_while(move |(path, _)| path.starts_with(folder));
        within.map(|(_, writable)| writable)
    }
}

impl FromIterator<(PathBuf, bool)> for NamedPaths {
    /// A path that is named twice has the greater access.
    fn from_iter<I: IntoIterator<Item = (PathBuf, bool)>>(named: I) -> Self {
        let mut paths = BTreeMap::new();
        named.into_iter().for_each(|(path, writable)| *paths.entry(path).or_default() |= writable);
        Self(paths)
    }
}
