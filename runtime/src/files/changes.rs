//! Turns what a call staged into a list of changes, and judges each path that they touch by itself.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use paperclip_audit::SessionKeys;
use paperclip_guardrails::{Access, Effect, Verdict, Written};

use super::broker::Broker;
use super::diff::{self, Differ};
use super::disk::Stamp;
use super::protected::NestedProjects;
use super::scope::{Grants, Project, built_in_block};
use super::staging::{Node, StagedFile, Staging};
use crate::error::{Problem, quoted};
use crate::judgement::{Judgement, accessing};
use crate::report::{Change, Operation};

/// Bytes of deleted files that one call's diffs show. The rest are listed with their hashes alone.
const MOST_DELETED_SHOWN: u64 = 16 << 20;
/// Hashing takes about a second a gigabyte, which a move or a delete otherwise would not.
const LARGEST_HASHED: u64 = 1 << 30;
const MOST_PATHS: usize = 1_000_000;
pub(crate) const NOTHING_WRITTEN: Written = Written { before: &[], after: &[], moved_from: None };

/// All that a call would do to the disk. Only [`judge`] makes one.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) listed: Vec<Listed>,
    /// What leaves its place, to be moved, replaced or deleted.
    pub(super) takes: BTreeSet<PathBuf>,
    /// A folder comes before what goes into it.
    pub(super) puts: Vec<Put>,
    /// The state that each path must still be in.
    pub(super) expected: Vec<(PathBuf, Option<Stamp>)>,
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.takes.is_empty() && self.puts.is_empty()
    }
}

/// A change, with the keyed hashes of the contents for the log.
pub(crate) struct Listed {
    pub(crate) change: Change,
    pub(crate) before: Option<String>,
    pub(crate) after: Option<String>,
}

pub(super) struct Put {
    pub(super) path: PathBuf,
    /// The nearest folder above that exists and stays where it is.
    pub(super) anchor: PathBuf,
    pub(super) source: Source,
    /// Whether a file that is to be discarded is at this very path now.
    pub(super) replaces_file: bool,
}

pub(super) enum Source {
    File(StagedFile),
    Folder,
    Moved(PathBuf),
}

/// Ends the call's use of the broker. The verdicts go into the broker's judgement.
pub(crate) fn judge(broker: Broker, keys: &SessionKeys) -> Result<Changes, Problem> {
    let _step = tracing::trace_span!("judge").entered();
    let Broker { project, grants, limits, mut staging, judgement, touched, .. } = broker;
    if staging.is_empty() {
        return Ok(Changes::default());
    }
    let mut review = Review {
        project,
        grants,
        keys,
        judgement,
        denied: &mut touched.denied,
        largest_loaded: limits.bytes_written,
        deleted_shown: 0,
        differ: Differ::new(),
        nested: NestedProjects::default(),
        first_seen: std::mem::take(&mut staging.first_seen),
        changes: Changes::default(),
    };
    review.all(staging)?;
    Ok(review.changes)
}

struct Review<'a> {
    project: &'a Project,
    grants: Grants,
    keys: &'a SessionKeys,
    judgement: &'a mut Judgement,
    denied: &'a mut BTreeSet<String>,
    largest_loaded: u64,
    deleted_shown: u64,
    differ: Differ,
    nested: NestedProjects,
    first_seen: HashMap<PathBuf, Option<Stamp>>,
    changes: Changes,
}

/// A path on the disk, and what is there.
struct Found {
    path: PathBuf,
    metadata: Metadata,
}

impl Review<'_> {
    fn all(&mut self, staging: Staging) -> Result<(), Problem> {
        let origin = |node: &Node| if let Node::Moved(origin) = node { Some(origin.clone()) } else { None };
        let moved: HashSet<_> = staging.nodes.values().filter_map(origin).collect();
        self.changes.takes.extend(moved.iter().cloned());

        // For each node: what it displaces for good, its anchor, and whether anything is staged inside it.
        let mut surroundings = Vec::new();
        for path in staging.nodes.keys() {
            let hidden = staging.underneath(path).filter(|hidden| !moved.contains(&**hidden));
            let displaced = hidden.map(|hidden| self.find(&hidden)).transpose();
            let displaced = displaced.map_err(|cause| self.failed(path, &cause))?.flatten();
            self.changes.takes.extend(displaced.as_ref().map(|found| found.path.clone()));
            let topmost = path.ancestors().filter(|above| staging.nodes.contains_key(*above)).last();
            let anchor = topmost.and_then(Path::parent).unwrap_or(path).to_owned();
            surroundings.push((displaced, anchor, staging.staged_inside(path).next().is_some()));
        }

        for ((path, node), (displaced, anchor, holds_changes)) in staging.nodes.into_iter().zip(surroundings)
        {
            let replaces_file =
                displaced.as_ref().is_some_and(|old| old.metadata.is_file() && old.path == path);
            match self.one(&path, node, displaced, holds_changes) {
                _ if self.judgement.effect == Effect::Block => break,
                Ok(source) => {
                    self.changes.puts.extend(source.map(|source| Put { path, anchor, source, replaces_file }))
                }
                Err(cause) => return Err(self.failed(&path, &cause)),
            }
        }
        Ok(())
    }

    /// What is on the disk at `path`, which must be as the call first saw it.
    fn find(&mut self, path: &Path) -> io::Result<Option<Found>> {
        let metadata = self.project.disk.metadata(path)?;
        let state = self.first_seen.get(path).copied().unwrap_or(metadata.as_ref().map(Stamp::of));
        self.changes.expected.push((path.to_owned(), state));
        Ok(metadata.filter(|_| state.is_some()).map(|metadata| Found { path: path.to_owned(), metadata }))
    }

    fn one(
        &mut self,
        path: &Path,
        node: Node,
        displaced: Option<Found>,
        holds_changes: bool,
    ) -> io::Result<Option<Source>> {
        let is_modified = |old: &Found| matches!(node, Node::File(_)) && old.metadata.is_file();
        if let Some(old) = displaced.as_ref().filter(|old| !is_modified(old)) {
            self.delete(old)?;
        }
        let displaced = displaced.filter(is_modified);
        Ok(match node {
            Node::Gone => None,
            Node::File(file) => {
                self.write(path, &file.bytes, displaced.as_ref())?.then_some(Source::File(file))
            }
            Node::Folder => {
                self.judge_path(path, Access::CreateFolder, path);
                if !holds_changes {
                    self.list(Operation::Create, path, path);
                }
                Some(Source::Folder)
            }
            Node::Moved(origin) => {
                self.relocate(&origin, path)?;
                Some(Source::Moved(origin))
            }
        })
    }

    /// Says whether the file changes at all.
    fn write(&mut self, path: &Path, after: &[u8], old: Option<&Found>) -> io::Result<bool> {
        let before = old.map(|old| self.load(old, self.largest_loaded)).transpose()?.flatten();
        // A file that is written at a new name brings in all that it holds.
        let kept = before.as_deref().filter(|_| old.is_some_and(|old| old.path == path));
        self.judge_write(path, &Written { before: kept.unwrap_or_default(), after, moved_from: None }, path);
        // Someone else's edit is a conflict even if it has the same result, or one of the two would be lost.
        if kept == Some(after) && self.is_as_first_seen(path)? {
            self.changes.takes.remove(path);
            return Ok(false);
        }
        let old_hash = old.map(|old| self.hash(old, before.as_deref())).transpose()?.flatten();
        let new_hash = self.keys.hash_content(after);
        let diff = match (old, &before) {
            (Some(old), None) => diff::left_out(old.metadata.size(), after.len()),
            _ => self.differ.unified(&self.project.names.display(path), before.as_deref(), Some(after)),
        };
        let listed = self.list(if old.is_some() { Operation::Modify } else { Operation::Create }, path, path);
        (listed.before, listed.after, listed.change.diff) = (old_hash, Some(new_hash), Some(diff));
        Ok(true)
    }

    fn is_as_first_seen(&self, path: &Path) -> io::Result<bool> {
        let now = self.project.disk.stamp(path)?;
        Ok(self.first_seen.get(path).is_none_or(|first| *first == now))
    }

    fn delete(&mut self, top: &Found) -> io::Result<()> {
        for found in self.everything_in(top)? {
            self.judge_write(&found.path, &NOTHING_WRITTEN, &top.path);
            if self.judgement.effect == Effect::Block {
                break;
            }
            if found.metadata.is_dir() && !self.project.disk.list(&found.path)?.is_empty() {
                // Otherwise the folder would be taken away, and then turn out to be impossible to empty.
                rustix::fs::access(&found.path, rustix::fs::Access::WRITE_OK)?;
            }
            let before = self.load(&found, MOST_DELETED_SHOWN.saturating_sub(self.deleted_shown))?;
            self.deleted_shown += before.as_ref().map_or(0, Vec::len) as u64;
            let hash = self.hash(&found, before.as_deref())?;
            let diff = found.metadata.is_file().then(|| match &before {
                Some(before) => {
                    self.differ.unified(&self.project.names.display(&found.path), Some(before), None)
                }
                None => diff::left_out(found.metadata.size(), 0),
            });
            let listed = self.list(Operation::Delete, &found.path, &top.path);
            (listed.before, listed.change.diff) = (hash, diff);
        }
        Ok(())
    }

    fn relocate(&mut self, origin: &Path, to: &Path) -> io::Result<()> {
        let metadata = self.project.disk.metadata(origin)?.ok_or(io::ErrorKind::NotFound)?;
        let top = Found { path: origin.to_owned(), metadata };
        self.changes.expected.push((top.path.clone(), Some(Stamp::of(&top.metadata))));
        for found in self.everything_in(&top)? {
            let new_path =
                super::names::normalised(to, found.path.strip_prefix(origin).map_err(io::Error::other)?);
            self.judge_path(&found.path, Access::Read, origin);
            self.judge_write(&found.path, &NOTHING_WRITTEN, origin);
            let policy = &self.project.policy;
            if found.metadata.is_file()
                && policy.reads_content(&self.grants.rules, &new_path.to_string_lossy())
            {
                self.judge_moved_contents(&found, &new_path, to)?;
            } else {
                self.judge_write(&new_path, &NOTHING_WRITTEN, to);
            }
            if self.judgement.effect == Effect::Block {
                return Ok(());
            }
        }
        let (hash, to) = (self.hash(&top, None)?, self.project.names.display(to));
        let listed = self.list(Operation::Move, origin, origin);
        (listed.change.to, listed.before, listed.after) = (Some(to), hash.clone(), hash);
        Ok(())
    }

    fn judge_moved_contents(&mut self, file: &Found, new_path: &Path, top: &Path) -> io::Result<()> {
        let from = file.path.to_string_lossy();
        match self.load(file, self.largest_loaded)? {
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
    fn everything_in(&mut self, top: &Found) -> io::Result<Vec<Found>> {
        let mut all = vec![Found { path: top.path.clone(), metadata: top.metadata.clone() }];
        let mut folders = Vec::from_iter(top.metadata.is_dir().then(|| top.path.clone()));
        while let Some(folder) = folders.pop() {
            for (name, _) in self.project.disk.list(&folder)? {
                let path = folder.join(name);
                if self.changes.takes.contains(&path) {
                    continue;
                }
                let metadata = self.project.disk.metadata(&path)?.ok_or(io::ErrorKind::NotFound)?;
                if metadata.is_dir() && metadata.dev() != top.metadata.dev() {
                    return Err(io::Error::other("another file system is mounted inside it"));
                }
                if self.changes.expected.len() >= MOST_PATHS {
                    return Err(io::Error::other(format!("one call can touch at most {MOST_PATHS} paths")));
                }
                folders.extend(metadata.is_dir().then(|| path.clone()));
                self.changes.expected.push((path.clone(), Some(Stamp::of(&metadata))));
                all.push(Found { path, metadata });
            }
        }
        all.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(all)
    }

    fn judge_path(&mut self, path: &Path, access: Access, top: &Path) {
        self.tighten(self.project.judge_real(&self.grants.rules, path, access), access, path, top);
    }

    fn judge_write(&mut self, path: &Path, written: &Written, top: &Path) {
        self.judge_path(path, Access::Write, top);
        let root = self.project.disk.root_of(path).map(|(root, _)| &root.path);
        if let Some(why) = root.and_then(|root| self.nested.against_writing(root, path)) {
            self.tighten(built_in_block(why), Access::Write, path, top);
        }
        let verdict = self.project.policy.judge_write(&self.grants.rules, &path.to_string_lossy(), written);
        self.tighten(verdict, Access::Write, path, top);
    }

    /// The planner is told of `top`, the path that the tool named, and never of a name inside it.
    fn tighten(&mut self, verdict: Verdict, access: Access, path: &Path, top: &Path) {
        let names = &self.project.names;
        if verdict.effect == Effect::Block {
            self.denied.insert(names.display(path));
        }
        self.judgement.tighten(verdict, || match accessing(access, &names.display(top)) {
            subject if path == top => subject,
            subject => format!("{subject}, given what is in it"),
        });
    }

    fn list(&mut self, op: Operation, path: &Path, top: &Path) -> &mut Listed {
        let readable =
            || self.project.judge_real(&self.grants.rules, path, Access::Read).effect == Effect::Allow;
        let planner_may_know =
            path == top && (op == Operation::Create || self.grants.name(path) || readable());
        let change =
            Change { op, path: self.project.names.display(path), to: None, diff: None, planner_may_know };
        self.changes.listed.push_mut(Listed { change, before: None, after: None })
    }

    /// A regular file's contents, unless there are more than `most` bytes.
    fn load(&self, found: &Found, most: u64) -> io::Result<Option<Vec<u8>>> {
        if !found.metadata.is_file() || found.metadata.size() > most {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(usize::try_from(found.metadata.size()).unwrap_or_default());
        self.project.disk.open_file(&found.path)?.0.take(most).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    fn hash(&self, found: &Found, loaded: Option<&[u8]>) -> io::Result<Option<String>> {
        match loaded {
            Some(bytes) => Ok(Some(self.keys.hash_content(bytes))),
            None if !found.metadata.is_file() || found.metadata.size() > LARGEST_HASHED => Ok(None),
            None => self.keys.hash_content_from(self.project.disk.open_file(&found.path)?.0).map(Some),
        }
    }

    fn failed(&self, path: &Path, cause: &io::Error) -> Problem {
        Problem::new("io", format!("Cannot change {}: {cause}.", quoted(&self.project.names.display(path))))
    }
}
