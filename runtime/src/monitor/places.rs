//! From the path in a system call to where it leads, and to who decides about it there.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::caller::Caller;
use super::syscall::At;
use super::{Monitor, Outcome, group, open_files};
use crate::files::names::normalised;
use crate::native::view::Zone;
use crate::trusted_code::limit_on_locks;

/// What a process may read of itself and of the others in its tree.
const IN_PROC: &[&str] = &[
    "auxv", "cgroup", "cmdline", "comm", "cwd", "exe", "fd", "limits", "maps", "stat", "statm", "status",
    "task",
];
const MOST_FOLDERS_ENTERED: usize = 100_000;

pub(super) enum Place {
    /// Where the monitor acts on the disk itself. The path has no link before its last name.
    Direct(PathBuf, Zone),
    /// Anywhere else: the broker decides.
    Brokered(PathBuf),
    /// A file of the broker's that the caller has open.
    Open(u64),
    /// A pipe, a socket or a nameless file that the caller has open, by its link in `/proc`.
    Nameless(PathBuf),
}

/// The folders that processes have entered, which may be only staged, so that the kernel cannot keep track of them.
///
/// Each process has its index here as its `RLIMIT_LOCKS`, which Linux ignores and children inherit.
pub(super) struct CurrentFolders(pub(super) indexmap::IndexMap<PathBuf, PathBuf>);

impl CurrentFolders {
    pub(super) fn new(first: &Path) -> Outcome<Self> {
        set_index(None, 0)?;
        Ok(Self([(first.into(), first.into())].into()))
    }

    pub(super) fn of(&self, caller: Caller) -> Outcome<&Path> {
        let index = if self.0.len() == 1 { 0 } else { limit_on_locks(caller.0)? };
        Ok(self.0.get_index(index as usize).ok_or(Errno::NOENT)?.1)
    }

    pub(super) fn enter(&mut self, caller: Caller, folder: PathBuf) -> Outcome<()> {
        if self.0.len() >= MOST_FOLDERS_ENTERED {
            return Err(Errno::NOMEM);
        }
        set_index(Some(caller.0), self.0.insert_full(folder.clone(), folder).0)
    }
}

fn set_index(process: Option<Pid>, index: usize) -> Outcome<()> {
    let limit = Rlimit { current: Some(index as u64), ..getrlimit(Resource::Locks) };
    prlimit(process, Resource::Locks, limit).map(drop)
}

impl Monitor {
    pub(super) fn locate(&self, caller: Caller, at: At) -> Outcome<Place> {
        let given = caller.path(at.path)?;
        let is_empty = given.as_os_str().is_empty();
        if is_empty && !at.flags.contains(AtFlags::EMPTY_PATH) {
            return Err(Errno::NOENT);
        }
        let path = if given.is_absolute() {
            given
        } else if at.folder == libc::AT_FDCWD {
            self.current_folders.of(caller)?.join(given)
        } else {
            match self.behind(caller, at.folder)? {
                held if is_empty => return Ok(held),
                held => self.path_of(held)?.join(given),
            }
        };
        let names_a_folder = matches!(path.as_os_str().as_bytes(), [.., b'/'] | [.., b'/', b'.']);
        let follow = names_a_folder || !at.flags.contains(AtFlags::SYMLINK_NOFOLLOW);
        match own_descriptor(&path) {
            Some(number) if follow => self.behind(caller, number),
            Some(number) => Ok(Place::Direct(caller.descriptor(number), Zone::Readable)),
            None => self.place(as_meant_by(caller, path), follow),
        }
    }

    /// What one of the caller's descriptors holds.
    pub(super) fn behind(&self, caller: Caller, number: i32) -> Outcome<Place> {
        let link = caller.descriptor(number);
        let target = fs::read_link(&link).map_err(|_| Errno::BADF)?;
        Ok(match (open_files::id_in(&target), self.zone(&target)) {
            (Some(id), _) => Place::Open(id),
            (None, Some(zone)) if !target.as_os_str().as_bytes().ends_with(b" (deleted)") => {
                Place::Direct(target, zone)
            }
            (None, _) => Place::Nameless(link),
        })
    }

    pub(super) fn path_of(&self, place: Place) -> Outcome<PathBuf> {
        match place {
            Place::Direct(path, _) | Place::Brokered(path) => Ok(path),
            Place::Open(id) => self.open_files.get(id)?.path.clone().ok_or(Errno::NOENT),
            Place::Nameless(_) => Err(Errno::NOTDIR),
        }
    }

    /// A link in a direct zone gains nothing: where it leads is placed afresh.
    fn place(&self, path: PathBuf, follow: bool) -> Outcome<Place> {
        let named = normalised(Path::new("/"), &path);
        if self.zone(&named).is_none() {
            return Ok(Place::Brokered(named));
        }
        let in_real_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let real = if follow || path.file_name().is_none() { path.canonicalize().ok() } else { None };
        let real = real.or_else(in_real_parent).ok_or(Errno::NOENT)?;
        Ok(match self.zone(&real) {
            Some(zone) => Place::Direct(real, zone),
            None => Place::Brokered(real),
        })
    }

    fn zone(&self, path: &Path) -> Option<Zone> {
        let in_the_tree = || {
            let mut names = path.strip_prefix("/proc").ok()?.iter();
            let process = Pid::from_raw(names.next()?.to_str()?.parse().ok().filter(|id| *id > 0)?)?;
            let is_listed = names.next().is_none_or(|name| IN_PROC.iter().any(|listed| name == *listed));
            (is_listed && names.next().is_none() && group::is_member(process)).then_some(Zone::Readable)
        };
        self.view.zone(path).or_else(in_the_tree)
    }
}

/// The number in a path such as `/dev/stdin` or `/proc/self/fd/3`.
fn own_descriptor(path: &Path) -> Option<i32> {
    let text = path.to_str()?;
    let standard = (0..).zip(["/dev/stdin", "/dev/stdout", "/dev/stderr"]).find(|(_, name)| *name == text);
    let numbered = || text.strip_prefix("/dev/fd/").or(text.strip_prefix("/proc/self/fd/"))?.parse().ok();
    standard.map(|(number, _)| number).or_else(numbered)
}

/// To the monitor, `/proc/self` would be the monitor.
fn as_meant_by(caller: Caller, path: PathBuf) -> PathBuf {
    let rest = ["/proc/self", "/proc/thread-self"].into_iter().find_map(|own| path.strip_prefix(own).ok());
    rest.map(|rest| caller.in_proc().join(rest)).unwrap_or(path)
}
