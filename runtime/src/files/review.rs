//! Turns what a call staged into a list of changes, and judges each path that they touch by itself.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use paperclip_audit::SessionKeys;
use paperclip_guardrails::{Access, Effect, Verdict, Written};

use super::changes::{Changes, Listed, Put, Source};
use super::diff::{self, Differ};
use super::disk::Stamp;
use super::layer::{Layer, Node, Staged};
use super::protected::NestedProjects;
use super::scope::{Grants, Project, built_in_block, writes};
use super::staging::Staging;
use super::touched::Touched;
use super::tree::{Entry, Tree};
use crate::error::{Problem, quoted};
use crate::judgement::{Judgement, accessing};
use crate::report::{Change, Operation};
use crate::sandbox::protocol::Kind;

/// Bytes of deleted files that one call's diffs show. The rest are listed with their hashes alone.
const MOST_DELETED_SHOWN: u64 = 16 << 20;
/// Hashing takes about a second a gigabyte, which a move or a delete otherwise would not.
const LARGEST_HASHED: u64 = 1 << 30;
const MOST_PATHS: usize = 1_000_000;
pub(crate) const NOTHING_WRITTEN: Written = Written { before: &[], after: &[], moved_from: None };

/// What changes are judged by, and where the verdicts go.
pub(crate) struct Review<'a> {
    pub(crate) project: &'a Project,
    pub(crate) grants: Grants,
    pub(crate) keys: &'a SessionKeys,
    pub(crate) judgement: &'a mut Judgement,
    pub(crate) touched: &'a mut Touched,
    pub(crate) largest_loaded: u64,
}

/// A review that is under way.
struct Walk<'a, 't> {
    by: Review<'a>,
    tree: Tree<'t>,
    deleted_shown: u64,
    differ: Differ,
    nested: NestedProjects,
    first_seen: HashMap<PathBuf, Option<Stamp>>,
    changes: Changes,
    rules: DecidingRules<'a>,
}

/// The rules behind the change that is listed next: for each of its paths, that of the strictest verdict.
#[derive(Default)]
struct DecidingRules<'a> {
    of_earlier_paths: Vec<String>,
    on_this_path: Option<Verdict<'a>>,
}

/// A path below the call's changes, and what is there.
#[derive(Clone)]
struct Found<'t> {
    path: PathBuf,
    entry: Entry<'t>,
}

impl Review<'_> {
    pub(crate) fn judge(self, staging: Staging) -> Result<Changes, Problem> {
        let _step = tracing::trace_span!("judge").entered();
        let Staging { below: tree, layer, first_seen, .. } = staging;
        if layer.is_empty() {
            return Ok(Changes::default());
        }
        let (differ, nested, changes) = (Differ::new(), NestedProjects::default(), Changes::default());
        let rules = DecidingRules::default();
        let mut walk = Walk { by: self, tree, deleted_shown: 0, differ, nested, first_seen, changes, rules };
        walk.all(&layer)?;
        Ok(Changes { layer, ..walk.changes })
    }
}

impl Found<'_> {
    fn is(&self, kind: Kind) -> bool {
        self.entry.kind() == kind
    }
}

impl<'a> DecidingRules<'a> {
    /// Of equal verdicts the later counts, since a permit to write is provisional until the contents are judged.
    fn meet(&mut self, verdict: Verdict<'a>) {
        self.on_this_path = self.on_this_path.filter(|met| met.effect > verdict.effect).or(Some(verdict));
    }

    fn end_path(&mut self) {
        let rule = self.on_this_path.take().and_then(|verdict| verdict.rule);
        let new = rule.filter(|rule| !self.of_earlier_paths.iter().any(|known| known == rule));
        self.of_earlier_paths.extend(new.map(str::to_owned));
    }

    fn take(&mut self) -> Vec<String> {
        self.end_path();
        std::mem::take(&mut self.of_earlier_paths)
    }
}

impl<'a, 't> Walk<'a, 't> {
    fn all(&mut self, layer: &Layer) -> Result<(), Problem> {
        let origin = |node: &Node| if let Node::Moved(origin) = node { Some(origin.clone()) } else { None };
        let moved: HashSet<_> = layer.0.values().filter_map(origin).collect();
        self.changes.takes.extend(moved.iter().cloned());

        // What each node displaces for good.
        let mut all_displaced = Vec::new();
        for path in layer.0.keys() {
            let hidden = layer.underneath(path.into()).filter(|hidden| !moved.contains(&**hidden));
            let displaced = hidden.map(|hidden| self.find(&hidden)).transpose();
            let displaced = displaced.map_err(|cause| self.failed(path, &cause))?.flatten();
            self.changes.takes.extend(displaced.as_ref().map(|found| found.path.clone()));
            all_displaced.push(displaced);
        }

        for ((path, node), displaced) in layer.0.iter().zip(all_displaced) {
            let replaces_file = displaced.as_ref().is_some_and(|old| old.is(Kind::File) && old.path == *path);
            let topmost = path.ancestors().filter(|above| layer.0.contains_key(*above)).last();
            let anchor = topmost.and_then(Path::parent).unwrap_or(path).to_owned();
            match self.one(path, node, displaced, layer.inside(path).next().is_some()) {
                _ if self.by.judgement.effect == Effect::Block => break,
                Ok(None) => {}
                Ok(Some((source, hash))) => {
                    self.changes.puts.push(Put { path: path.clone(), anchor, source, replaces_file, hash });
                }
                Err(cause) => return Err(self.failed(path, &cause)),
            }
        }
        Ok(())
    }

    /// What is at `path`, which must be as the call first saw it.
    fn find(&mut self, path: &Path) -> io::Result<Option<Found<'t>>> {
        let entry = self.tree.entry(path)?;
        let state = self.first_seen.get(path).copied().unwrap_or(entry.as_ref().map(Entry::stamp));
        self.changes.expected.push((path.to_owned(), state));
        Ok(entry.filter(|_| state.is_some()).map(|entry| Found { path: path.to_owned(), entry }))
    }

    /// Gives what is to be put at `path`, and its hash if it is a file.
    fn one(
        &mut self,
        path: &Path,
        node: &Node,
        displaced: Option<Found<'t>>,
        holds_changes: bool,
    ) -> io::Result<Option<(Source, Option<String>)>> {
        // What was judged and not listed, such as a write that changed nothing, decides no other change.
        self.rules = DecidingRules::default();
        let is_modified = |old: &Found| matches!(node, Node::New(Staged::File(..))) && old.is(Kind::File);
        if let Some(old) = displaced.as_ref().filter(|old| !is_modified(old)) {
            self.delete(old)?;
        }
        let displaced = displaced.filter(is_modified);
        Ok(match node {
            Node::Gone => None,
            Node::New(file @ Staged::File(bytes, kept)) => self
                .write(path, bytes, kept.map(|kept| kept.mode), displaced.as_ref())?
                .map(|hash| (Source::New(file.clone()), Some(hash))),
            Node::New(other) => {
                self.judge_path(path, Access::CreateFolder, path);
                if !holds_changes {
                    self.list(Operation::Create, path, path);
                }
                Some((Source::New(other.clone()), None))
            }
            Node::Moved(origin) => {
                self.relocate(origin, path)?;
                Some((Source::Moved(origin.clone()), None))
            }
        })
    }

    /// Gives the new hash, if the file changes at all.
    fn write(
        &mut self,
        path: &Path,
        after: &[u8],
        mode: Option<u32>,
        old: Option<&Found>,
    ) -> io::Result<Option<String>> {
        let before = old.map(|old| self.load(old, self.by.largest_loaded)).transpose()?.flatten();
        // A file that is written at a new name brings in all that it holds.
        let kept = before.as_deref().filter(|_| old.is_some_and(|old| old.path == path));
        self.judge_write(path, &Written { before: kept.unwrap_or_default(), after, moved_from: None }, path);
        let mode_note = diff::mode_note(old.and_then(|old| old.entry.permissions()).map(|it| it.mode), mode);
        // Someone else's edit is a conflict even if it has the same result, or one of the two would be lost.
        if kept == Some(after) && mode_note.is_empty() && self.is_as_first_seen(path)? {
            self.changes.takes.remove(path);
            return Ok(None);
        }
        self.changes.destroyed.extend(old.map(|old| old.path.clone()));
        let old_hash = old.map(|old| self.hash(old, before.as_deref())).transpose()?.flatten();
        let new_hash = self.by.keys.hash_content(after);
        let diff = match (old, &before) {
            (Some(old), None) => diff::left_out(old.entry.size(), after.len()),
            _ => self.differ.unified(&self.by.project.names.display(path), before.as_deref(), Some(after)),
        };
        let listed = self.list(if old.is_some() { Operation::Modify } else { Operation::Create }, path, path);
        (listed.before, listed.after, listed.change.diff) =
            (old_hash, Some(new_hash.clone()), Some(diff + &mode_note));
        Ok(Some(new_hash))
    }

    fn is_as_first_seen(&self, path: &Path) -> io::Result<bool> {
        let now = self.tree.entry(path)?.as_ref().map(Entry::stamp);
        Ok(self.first_seen.get(path).is_none_or(|first| *first == now))
    }

    fn delete(&mut self, top: &Found<'t>) -> io::Result<()> {
        for found in self.everything_in(top)? {
            self.judge_write(&found.path, &NOTHING_WRITTEN, &top.path);
            if self.by.judgement.effect == Effect::Block {
                break;
            }
            if found.is(Kind::Folder)
                && let Ok(on_disk) = self.tree.find(&found.path)
                && !self.tree.list(&found.path)?.is_empty()
            {
                // Otherwise the folder would be taken away, and then turn out to be impossible to empty.
                rustix::fs::access(&*on_disk, rustix::fs::Access::WRITE_OK)?;
            }
            let before = self.load(&found, MOST_DELETED_SHOWN.saturating_sub(self.deleted_shown))?;
            self.deleted_shown += before.as_ref().map_or(0, Vec::len) as u64;
            let hash = self.hash(&found, before.as_deref())?;
            let diff = found.is(Kind::File).then(|| match &before {
                Some(before) => {
                    self.differ.unified(&self.by.project.names.display(&found.path), Some(before), None)
                }
                None => diff::left_out(found.entry.size(), 0),
            });
            let listed = self.list(Operation::Delete, &found.path, &top.path);
            (listed.before, listed.change.diff) = (hash, diff);
            self.changes.destroyed.push(found.path);
        }
        Ok(())
    }

    fn relocate(&mut self, origin: &Path, to: &Path) -> io::Result<()> {
        let entry = self.tree.entry(origin)?.ok_or(io::ErrorKind::NotFound)?;
        let top = Found { path: origin.to_owned(), entry };
        self.changes.expected.push((top.path.clone(), Some(top.entry.stamp())));
        for found in self.everything_in(&top)? {
            let new_path =
                super::names::normalised(to, found.path.strip_prefix(origin).map_err(io::Error::other)?);
            self.judge_path(&found.path, Access::Read, origin);
            self.judge_write(&found.path, &NOTHING_WRITTEN, origin);
            let policy = &self.by.project.policy;
            if found.is(Kind::File)
                && policy.reads_content(&self.by.grants.rules, &new_path.to_string_lossy())
            {
                self.judge_moved_contents(&found, &new_path, to)?;
            } else {
                self.judge_write(&new_path, &NOTHING_WRITTEN, to);
            }
            if self.by.judgement.effect == Effect::Block {
                return Ok(());
            }
            let asks = |path| {
                self.by.project.judge_real(&self.by.grants.rules, path, Access::Write).effect == Effect::Ask
            };
            if self.by.judgement.effect == Effect::Ask
                && !found.is(Kind::Folder)
                && asks(&new_path)
                && !asks(&found.path)
            {
                self.changes.brought_in.push((found.path, new_path));
            }
        }
        let (hash, to) = (self.hash(&top, None)?, self.by.project.names.display(to));
        let listed = self.list(Operation::Move, origin, origin);
        (listed.change.to, listed.before, listed.after) = (Some(to), hash.clone(), hash);
        Ok(())
    }

    fn judge_moved_contents(&mut self, file: &Found, new_path: &Path, top: &Path) -> io::Result<()> {
        let from = file.path.to_string_lossy();
        match self.load(file, self.by.largest_loaded)? {
            Some(after) => {
                self.judge_write(
                    new_path,
                    &Written { before: &[], after: &after, moved_from: Some(&from) },
                    top,
                );
            }
            None => {
                let too_large =
                    built_in_block("It is too large to check against the policy's `content` rules.");
                self.tighten(too_large, Access::Write, new_path, top);
            }
        }
        Ok(())
    }

    /// `top` and all that is really in it, hidden or not, less what the call takes out by itself.
    fn everything_in(&mut self, top: &Found<'t>) -> io::Result<Vec<Found<'t>>> {
        let mut all = vec![top.clone()];
        let device = |found: &Found| found.entry.on_disk().map(MetadataExt::dev);
        let mut folders = Vec::from_iter(top.is(Kind::Folder).then(|| top.path.clone()));
        while let Some(folder) = folders.pop() {
            for name in self.tree.list(&folder)?.into_keys() {
                let path = folder.join(name);
                if self.changes.takes.contains(&path) {
                    continue;
                }
                let found = Found { entry: self.tree.entry(&path)?.ok_or(io::ErrorKind::NotFound)?, path };
                if found.is(Kind::Folder)
                    && device(&found).zip(device(top)).is_some_and(|(own, top)| own != top)
                {
                    return Err(io::Error::other("another file system is mounted inside it"));
                }
                if self.changes.expected.len() >= MOST_PATHS {
                    return Err(io::Error::other(format!("one call can touch at most {MOST_PATHS} paths")));
                }
                folders.extend(found.is(Kind::Folder).then(|| found.path.clone()));
                self.changes.expected.push((found.path.clone(), Some(found.entry.stamp())));
                all.push(found);
            }
        }
        all.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(all)
    }

    fn judge_path(&mut self, path: &Path, access: Access, top: &Path) {
        self.by.touched.keep(path, access, None);
        self.tighten(self.by.project.judge_real(&self.by.grants.rules, path, access), access, path, top);
    }

    fn judge_write(&mut self, path: &Path, written: &Written, top: &Path) {
        self.judge_path(path, Access::Write, top);
        self.by.touched.keep(path, Access::Write, Some(written));
        let root = self.by.project.disk.root_of(path).map(|(root, _)| &root.path);
        if let Some(why) = root.and_then(|root| self.nested.against_writing(root, path)) {
            self.tighten(built_in_block(why), Access::Write, path, top);
        }
        let verdict =
            self.by.project.policy.judge_write(&self.by.grants.rules, &path.to_string_lossy(), written);
        self.tighten(verdict, Access::Write, path, top);
        self.rules.end_path();
    }

    /// The planner is told of `top`, the path that the tool named, and never of a name inside it.
    fn tighten(&mut self, verdict: Verdict<'a>, access: Access, path: &Path, top: &Path) {
        self.rules.meet(verdict);
        let names = &self.by.project.names;
        if verdict.effect == Effect::Block {
            self.by.touched.denied.insert(names.display(path));
        }
        if verdict.effect > self.by.judgement.effect {
            self.by.touched.decisive = Some((names.display(path), writes(access)));
        }
        self.by.judgement.tighten(verdict, || match accessing(access, &names.display(top)) {
            subject if path == top => subject,
            subject => format!("{subject}, given what is in it"),
        });
    }

    fn list(&mut self, op: Operation, path: &Path, top: &Path) -> &mut Listed {
        let readable =
            || self.by.project.judge_real(&self.by.grants.rules, path, Access::Read).effect == Effect::Allow;
        let planner_may_know =
            path == top && (op == Operation::Create || self.by.grants.name(path) || readable());
        let change =
            Change { op, path: self.by.project.names.display(path), to: None, diff: None, planner_may_know };
        self.changes.listed.push_mut(Listed { change, before: None, after: None, rules: self.rules.take() })
    }

    /// A regular file's contents, unless there are more than `most` bytes.
    fn load(&self, found: &Found, most: u64) -> io::Result<Option<Vec<u8>>> {
        if !found.is(Kind::File) || found.entry.size() > most {
            return Ok(None);
        }
        self.tree.read(&found.path, found.entry.size()).map(Some)
    }

    fn hash(&self, found: &Found, loaded: Option<&[u8]>) -> io::Result<Option<String>> {
        match loaded {
            Some(bytes) => Ok(Some(self.by.keys.hash_content(bytes))),
            None if !found.is(Kind::File) || found.entry.size() > LARGEST_HASHED => Ok(None),
            None => self.by.keys.hash_content_from(self.tree.open(&found.path)?).map(Some),
        }
    }

    fn failed(&self, path: &Path, cause: &io::Error) -> Problem {
        Problem::new(
            "io",
            format!("Cannot change {}: {cause}.", quoted(&self.by.project.names.display(path))),
        )
    }
}
