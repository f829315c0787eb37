//! Paperclip's own files, which no policy can open up to a tool.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::names::normalised;
use super::resolve::MOST_LINKS;
use crate::config::{CONFIG_FILE, Config};

/// Starts the name of each temporary file of an apply.
pub(super) const SLOT_PREFIX: &str = ".paperclip-apply-";
/// Starts the name of a native program's own temporary folder.
pub(crate) const SCRATCH_PREFIX: &str = ".paperclip-scratch-";

#[derive(Clone, Default)]
pub(crate) struct Protected {
    unreachable: Vec<PathBuf>,
    unchangeable: Vec<PathBuf>,
    /// The links on the way to those. Replacing one would put another file in their place.
    links: Vec<PathBuf>,
}

impl Protected {
    /// No tool may read or change this file or folder.
    pub(crate) fn hide(&mut self, path: &Path) {
        let real = self.follow(path);
        self.unreachable.push(real);
    }

    /// No tool may change this file or folder, or add to it.
    pub(crate) fn freeze(&mut self, path: &Path) {
        let real = self.follow(path);
        self.unchangeable.push(real);
    }

    /// The same for many, whose folders are each followed once.
    pub(crate) fn freeze_all(&mut self, paths: &[impl AsRef<Path>]) {
        let (mut folders, mut seen) = (HashMap::new(), HashSet::new());
        for path in paths.iter().map(AsRef::as_ref).filter(|path| seen.insert(path.as_os_str())) {
            let real =
                match path.parent().filter(|folder| !folder.as_os_str().is_empty()).zip(path.file_name()) {
                    Some((folder, name)) => {
                        let folder = folders.entry(folder.as_os_str()).or_insert_with(|| self.follow(folder));
                        self.follow_from(folder.clone(), name.into())
                    }
                    None => self.follow(path),
                };
            self.unchangeable.push(real);
        }
    }

    /// Why a tool may not read `path`.
    pub(crate) fn against_reading(&self, path: &Path) -> Option<&'static str> {
        let text = path.as_os_str().as_bytes();
        let hidden = self.unreachable.iter().any(|folder| is_within(path, folder))
            || [SLOT_PREFIX, SCRATCH_PREFIX]
                .iter()
                .any(|prefix| memchr::memmem::find(text, prefix.as_bytes()).is_some());
        hidden.then_some("It belongs to Paperclip, and is out of every tool's reach.")
    }

    /// Why a tool may not create or change `path`.
    pub(crate) fn against_writing(&self, path: &Path) -> Option<&'static str> {
        let frozen = path.iter().any(|name| name.eq_ignore_ascii_case(CONFIG_FILE))
            || self.unchangeable.iter().any(|frozen| is_within(path, frozen));
        let why = "It is part of Paperclip's configuration, which only a person can change.";
        self.against_reading(path).or(frozen.then_some(why))
    }

    /// Why a tool may not move or delete `path`, or put something else there, even where it may write inside it.
    pub(super) fn against_displacing(&self, path: &Path) -> Option<&'static str> {
        let mut all = self.unreachable.iter().chain(&self.unchangeable).chain(&self.links);
        all.any(|protected| is_within(protected, path)).then_some("Paperclip's own files are in it.")
    }

    /// Where `path` leads, whether or not anything is there yet.
    fn follow(&mut self, path: &Path) -> PathBuf {
        self.follow_from(PathBuf::new(), std::path::absolute(path).unwrap_or_else(|_| path.to_owned()))
    }

    fn follow_from(&mut self, mut real: PathBuf, mut rest: PathBuf) -> PathBuf {
        let mut links = 0;
        while let Some(first) = rest.components().next() {
            let after: PathBuf = rest.components().skip(1).collect();
            real = normalised(&real, first.as_ref());
            rest = match fs::read_link(&real) {
                Ok(target) if matches!(first, Component::Normal(_)) && links < MOST_LINKS => {
                    links += 1;
                    self.links.push(real.clone());
                    real.pop();
                    target.join(after)
                }
                _ => after,
            };
        }
        real
    }
}

/// The files of other projects that a call has come across, by each one's folder.
#[derive(Default)]
pub(super) struct NestedProjects(HashMap<PathBuf, Protected>);

impl NestedProjects {
    /// Why a tool may not change `path`, given the projects between it and `root`.
    pub(super) fn against_writing(&mut self, root: &Path, path: &Path) -> Option<&'static str> {
        let load = |folder: &PathBuf| {
            let mut protected = Protected::default();
            Config::protect_project_in(folder, &mut protected);
            protected
        };
        let mut folders =
            path.ancestors().skip(1).take_while(|folder| folder.starts_with(root) && *folder != root);
        folders
            .find_map(|folder| self.0.entry(folder.to_owned()).or_insert_with_key(load).against_writing(path))
    }
}

/// Ignores case, as the file system might.
fn is_within(path: &Path, folder: &Path) -> bool {
    let (path, folder) = (path.as_os_str().as_bytes(), folder.as_os_str().as_bytes());
    let folder = folder.strip_suffix(b"/").unwrap_or(folder);
    path.split_at_checked(folder.len())
        .is_some_and(|(start, rest)| matches!(rest, [] | [b'/', ..]) && start.eq_ignore_ascii_case(folder))
}
