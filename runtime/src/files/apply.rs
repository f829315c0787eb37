//! Applies a call's changes: all of them or none, and never over someone else's edit.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use cap_std::fs::{OpenOptions, OpenOptionsExt};

use super::changes::{Changes, Put, Source};
use super::disk::{Disk, Stamp};
use super::journal::{Line, Locked, Origin};
use super::layer::{self, Staged};
use super::protected::SLOT_PREFIX;
use super::scope::Project;
use super::steps::{Obstacle, Place, Placed, Take, at};
use crate::error::{Error, Problem, quoted};
use crate::gate::record::Recorded;

/// With more new files than this, one sync of the file system is quicker than one of each file.
const MOST_SYNCED_SINGLY: usize = 64;

/// Changes that have been checked against the disk and entered in the journal. Nothing else has been touched.
#[must_use]
pub(crate) struct Apply<'a, 'j> {
    project: &'a Project,
    journal: &'a mut Locked<'j>,
    origin: Origin,
    /// The deepest first.
    takes: Vec<Take>,
    /// Each with its slot.
    puts: Vec<(Put, PathBuf)>,
    expected: HashMap<PathBuf, Option<Stamp>>,
}

impl<'a, 'j> Apply<'a, 'j> {
    pub(crate) fn begin(
        project: &'a Project,
        journal: &'a mut Locked<'j>,
        origin: Origin,
        changes: Changes,
    ) -> Result<Self, Problem> {
        let mut count = 0;
        let mut new_slot = |folder: &Path| {
            count += 1;
            folder.join(format!("{SLOT_PREFIX}{}-{count}", origin.call))
        };
        let take = |path: &PathBuf| {
            let topmost = path.ancestors().filter(|above| changes.takes.contains(*above)).last();
            Take { path: path.clone(), slot: new_slot(topmost.and_then(Path::parent).unwrap_or(path)) }
        };
        let takes: Vec<_> = changes.takes.iter().rev().map(take).collect();
        let taken: HashMap<_, _> = takes.iter().map(|take| (&take.path, &take.slot)).collect();
        let with_slot = |put: Put| {
            let moved = if let Source::Moved(from) = &put.source { taken.get(from) } else { None };
            let slot = moved.map_or_else(|| new_slot(&put.anchor), |&slot| slot.clone());
            (put, slot)
        };
        let puts = changes.puts.into_iter().map(with_slot).collect();

        let mut apply = Self { project, journal, origin, takes, puts, expected: HashMap::new() };
        let begun = apply.check(changes.expected).and_then(|()| apply.enter_in_journal());
        begun.map_err(|obstacle| explain(project, obstacle))?;
        Ok(apply)
    }

    /// The inner error means that nothing was changed. The outer one means that recovery is needed.
    pub(crate) fn run(mut self, _intent: Recorded, planners_id: &str) -> Result<Result<(), Problem>, Error> {
        let mut result = self.attempt(true);
        if matches!(result, Err(Obstacle::NoExchange)) {
            self.settle()?;
            result = self.enter_in_journal().and_then(|()| self.attempt(false));
        }
        match result {
            // Only the journal's last sync failed. A power cut might lose the commit, so the old files must stay.
            Err(obstacle) if self.journal.unfinished().is_some_and(|(_, committed)| committed) => {
                Err(self.journal.stuck(obstacle).after([planners_id.to_owned()]))
            }
            result => self.settle().map(|()| result.map_err(|obstacle| explain(self.project, obstacle))),
        }
    }

    fn check(&mut self, expected: Vec<(PathBuf, Option<Stamp>)>) -> Result<(), Obstacle> {
        let disk = &self.project.disk;
        let is_folder = |(put, _): &&(Put, PathBuf)| matches!(put.source, Source::New(Staged::Folder(_)));
        let new_folders: HashSet<_> = self.puts.iter().filter(is_folder).map(|(put, _)| &put.path).collect();
        let mut made_meanwhile = HashSet::new();
        for (path, state) in &expected {
            let now = disk.metadata(path).map_err(at(path))?;
            // Two calls that each create a file in the same new folder are not in conflict.
            if state.is_none() && new_folders.contains(path) && now.as_ref().is_some_and(|now| now.is_dir()) {
                made_meanwhile.insert(path.clone());
            } else if now.as_ref().map(Stamp::of) != *state {
                return Err(Obstacle::Conflict(path.clone()));
            }
        }
        for (put, _) in self.puts.iter().filter(is_folder) {
            let in_one = put.path.parent().is_some_and(|parent| made_meanwhile.contains(parent));
            if in_one && disk.metadata(&put.path).map_err(at(&put.path))?.is_some_and(|now| now.is_dir()) {
                made_meanwhile.insert(put.path.clone());
            }
        }
        self.puts.retain(|(put, _)| !made_meanwhile.contains(&put.path));
        self.expected = expected.into_iter().collect();
        Ok(())
    }

    fn enter_in_journal(&mut self) -> Result<(), Obstacle> {
        let slots = self.takes.iter().map(|take| &take.slot).chain(self.puts.iter().map(|(_, slot)| slot));
        self.journal.begin(self.origin.clone(), slots.cloned().collect())
    }

    fn attempt(&mut self, exchange: bool) -> Result<(), Obstacle> {
        let disk = &self.project.disk;
        let places = self.prepare(exchange)?;
        let replaced: HashSet<_> = places
            .iter()
            .filter(|place| matches!(place.what, Placed::Replacement(_)))
            .map(|place| &place.path)
            .collect();
        let takes: Vec<_> =
            self.takes.iter().filter(|take| !replaced.contains(&take.path)).cloned().collect();

        let prepared = Line::Prepared { takes: takes.clone(), places: places.clone() };
        if takes.is_empty() {
            self.journal.advance(disk, [prepared, Line::Placing])?;
        } else {
            self.journal.advance(disk, [prepared])?;
            for take in &takes {
                take.run(disk)?;
                self.confirm(&take.path, &take.slot)?;
            }
            self.journal.advance(disk, [Line::Placing])?;
        }
        for place in &places {
            place.run(disk)?;
            if replaced.contains(&place.path) {
                self.confirm(&place.path, &place.slot)?;
            }
        }
        self.journal.advance(disk, [Line::Committed])
    }

    /// Writes the new files and folders to their slots.
    fn prepare(&self, exchange: bool) -> Result<Vec<Place>, Obstacle> {
        let disk = &self.project.disk;
        let singly = self.puts.len() <= MOST_SYNCED_SINGLY;
        let mut one_file_on_each_device = HashMap::new();
        let mut prepare = |(put, slot): &(Put, PathBuf)| -> io::Result<Place> {
            let what = match &put.source {
                Source::Moved(_) => Placed::Moved,
                Source::New(Staged::Folder(kept)) => {
                    let (folder, name) = disk.parent(slot)?;
                    folder.create_dir(name)?;
                    if let Some(kept) = kept {
                        // What was in it has yet to go back in.
                        let kept = layer::Permissions { mode: kept.mode | 0o700, ..*kept };
                        restore(&disk.open_folder(slot)?, kept)?;
                    }
                    Placed::NewFolder
                }
                Source::New(Staged::Link(target)) => {
                    let (folder, name) = disk.parent(slot)?;
                    rustix::fs::symlinkat(target, folder, name)?;
                    Placed::NewFile(disk.stamp(slot)?.ok_or(io::ErrorKind::NotFound)?)
                }
                Source::New(Staged::File(bytes, kept)) => {
                    let file = write_new(disk, slot, bytes, *kept)?;
                    let metadata = file.metadata()?;
                    if singly {
                        file.sync_all()?;
                    } else {
                        one_file_on_each_device.insert(std::os::unix::fs::MetadataExt::dev(&metadata), file);
                    }
                    let replaces = exchange && put.replaces_file && put.path.parent() == Some(&put.anchor);
                    (if replaces { Placed::Replacement } else { Placed::NewFile })(Stamp::of(&metadata))
                }
            };
            Ok(Place { slot: slot.clone(), path: put.path.clone(), what })
        };
        let places =
            self.puts.iter().map(|put| prepare(put).map_err(at(&put.0.path))).collect::<Result<_, _>>()?;
        let synced = one_file_on_each_device.values().try_for_each(rustix::fs::syncfs);
        synced.map_err(|cause| Obstacle::Io(self.project.names.workspace.clone(), cause.into()))?;
        Ok(places)
    }

    /// The lock does not stop other programs, so all that has just left its place is checked once more.
    fn confirm(&self, top: &Path, slot: &Path) -> Result<(), Obstacle> {
        let (disk, mut pending) = (&self.project.disk, vec![(top.to_owned(), slot.to_owned())]);
        while let Some((was_at, is_at)) = pending.pop() {
            let before = self.expected.get(&was_at).copied().flatten();
            match disk.metadata(&is_at).map_err(at(top))?.zip(before) {
                // Taking something out of a folder changes its times, so it is checked by what is in it.
                Some((now, before)) if now.is_dir() && Stamp::of(&now).inode == before.inode => {
                    let inside = disk.list(&is_at).map_err(at(top))?;
                    pending.extend(inside.iter().map(|(name, _)| (was_at.join(name), is_at.join(name))));
                }
                Some((now, before)) if Stamp::of(&now).is_renamed(before) => {}
                _ => return Err(Obstacle::Conflict(top.to_owned())),
            }
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<(), Error> {
        self.journal.settle(&self.project.disk).map_err(|obstacle| self.journal.stuck(obstacle))
    }
}

fn write_new(disk: &Disk, slot: &Path, bytes: &[u8], kept: Option<layer::Permissions>) -> io::Result<File> {
    let (folder, name) = disk.parent(slot)?;
    // A private file's new contents are never readable by others, even for a moment.
    let mode = if kept.is_some() { 0o600 } else { 0o666 };
    let mut file =
        folder.open_with(name, OpenOptions::new().write(true).create_new(true).mode(mode))?.into_std();
    file.write_all(bytes)?;
    kept.map_or(Ok(()), |kept| restore(&file, kept))?;
    Ok(file)
}

fn restore(file: &File, kept: layer::Permissions) -> io::Result<()> {
    // Only root can give a file away. If even the group cannot be kept, its rights must not go to another.
    let group_kept = fchown(file, Some(kept.user), Some(kept.group))
        .or_else(|_| fchown(file, None, Some(kept.group)))
        .is_ok();
    let as_others = (kept.mode & !0o070) | ((kept.mode & 0o007) << 3);
    file.set_permissions(Permissions::from_mode(if group_kept { kept.mode } else { as_others }))
}

pub(crate) fn explain(project: &Project, obstacle: Obstacle) -> Problem {
    let name = |path: &Path| quoted(&project.names.display(path));
    match obstacle {
        Obstacle::Conflict(path) => Problem::new(
            "conflict",
            format!(
                "Someone else changed {} during the call. Look at it again before you retry.",
                name(&path)
            ),
        ),
        Obstacle::Io(path, cause) => {
            let full = matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
            Problem::new(
                if full { "disk_full" } else { "io" },
                format!("Cannot write {}: {cause}.", name(&path)),
            )
        }
        Obstacle::NoExchange => Problem::new("io", "The file system cannot exchange two files."),
    }
}
