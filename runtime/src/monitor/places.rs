//! From the path in a system call to where it leads, and to who decides about it there.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::Caller;
use super::syscall::At;
use super::{Monitor, Outcome, group, open_files};
use crate::files::resolve::{LastLink, MOST_LINKS, last_first};
use crate::native::view::Zone;

/// What a process may read of itself and of the others in its tree.
#[rustfmt::skip]
const IN_PROC: &[&str] =
    &["auxv", "cgroup", "cmdline", "comm", "cwd", "exe", "fd", "limits", "maps", "stat", "statm", "status", "task"];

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

impl Monitor {
    /// For a call that follows a link if its path ends in `/`.
    pub(super) fn locate(&mut self, caller: Caller, at: At) -> Outcome<Place> {
        let (place, must_be_folder) = self.parse(caller, at, true)?;
        match (place, must_be_folder) {
            (Place::Brokered(path), true) => self.folder_at(&path).map(Place::Brokered),
            (Place::Direct(real, _), true) if real.is_file() => Err(Errno::NOTDIR),
            (place, _) => Ok(place),
        }
    }

    /// For a call on the name itself, such as a move. Also says whether its path ends in `/`.
    pub(super) fn locate_name(&mut self, caller: Caller, at: At) -> Outcome<(Place, bool)> {
        self.parse(caller, at, false)
    }

    /// What one of the caller's descriptors holds.
    pub(super) fn behind(&self, caller: Caller, number: i32) -> Outcome<Place> {
        let link = caller.descriptor(number);
        let target = fs::read_link(&link).map_err(|_| Errno::BADF)?;
        if let Some(id) = open_files::id_in(&target) {
            return Ok(Place::Open(id));
        }
        let zone = self.zone(&target).filter(|_| !target.as_os_str().as_bytes().ends_with(b" (deleted)"));
        Ok(zone.map_or(Place::Nameless(link), |zone| Place::Direct(target, zone)))
    }

    pub(super) fn path_of(&mut self, place: Place) -> Outcome<PathBuf> {
        match place {
            Place::Direct(path, _) | Place::Brokered(path) => Ok(path),
            Place::Open(id) => self.open_files.get(id)?.path.clone().ok_or(Errno::NOENT),
            Place::Nameless(_) => Err(Errno::NOTDIR),
        }
    }

    /// Where the broker says that a folder is.
    pub(super) fn folder_at(&mut self, path: &Path) -> Outcome<PathBuf> {
        let (real, status) = self.look(path, LastLink::Follow)?;
        if status.is(FileType::Directory) { Ok(real) } else { Err(Errno::NOTDIR) }
    }

    fn parse(&mut self, caller: Caller, at: At, slash_follows: bool) -> Outcome<(Place, bool)> {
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
                held if is_empty => return Ok((held, false)),
                held => self.path_of(held)?.join(given),
            }
        };
        let must_be_folder = matches!(path.as_os_str().as_bytes(), [.., b'/'] | [.., b'/', b'.']);
        let follow = (must_be_folder && slash_follows) || !at.flags.contains(AtFlags::SYMLINK_NOFOLLOW);
        let place = match own_descriptor(&path) {
            Some(number) if follow => self.behind(caller, number)?,
            Some(number) => Place::Direct(caller.descriptor(number), Zone::Readable),
            None if path == Path::new("/dev/tty") => return Err(Errno::NXIO),
            None => {
                let real = self.walk(&self.as_meant_by(caller, path), follow)?;
                self.zone(&real)
                    .map_or_else(|| Place::Brokered(real.clone()), |zone| Place::Direct(real.clone(), zone))
            }
        };
        Ok((place, must_be_folder))
    }

    /// Follows the links that the program may know of, and leaves the rest to the broker. It looks at nothing hidden.
    fn walk(&mut self, path: &Path, follow: bool) -> Outcome<PathBuf> {
        let (mut real, rest) = self.view.split_at_workspace(path);
        let (mut pending, mut links): (Vec<OsString>, _) = (last_first(rest), 0);
        while let Some(name) = pending.pop() {
            if name == ".." {
                if self.zone(&real).is_none() {
                    real = self.folder_at(&real)?;
                }
                real.pop();
                continue;
            }
            real.push(name);
            if (follow || !pending.is_empty())
                && (self.zone(&real).is_some() || self.view.is_on_the_way(&real))
                && let Ok(target) = fs::read_link(&real)
            {
                links += 1;
                if links > MOST_LINKS {
                    return Err(Errno::LOOP);
                }
                real.pop();
                pending.extend(last_first(&target));
            }
        }
        Ok(real)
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

    /// To the monitor, `/proc/self` would be the monitor. Shared memory and semaphores are the tree's own.
    fn as_meant_by(&self, caller: Caller, path: PathBuf) -> PathBuf {
        let in_proc =
            ["/proc/self", "/proc/thread-self"].into_iter().find_map(|own| path.strip_prefix(own).ok());
        match (in_proc, path.file_name()) {
            (Some(rest), _) => caller.in_proc().join(rest),
            (None, Some(name))
                if path.parent() == Some("/dev/shm".as_ref()) && !self.view.is_on_the_way(&path) =>
            {
                self.view.scratch.join("tmp").join(name)
            }
            _ => path,
        }
    }
}

/// The number in a path such as `/dev/stdin` or `/proc/self/fd/3`.
fn own_descriptor(path: &Path) -> Option<i32> {
    let text = path.to_str()?;
    let standard = (0..).zip(["/dev/stdin", "/dev/stdout", "/dev/stderr"]).find(|(_, name)| *name == text);
    let numbered = || text.strip_prefix("/dev/fd/").or(text.strip_prefix("/proc/self/fd/"))?.parse().ok();
    standard.map(|(number, _)| number).or_else(numbered)
}
