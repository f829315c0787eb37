//! Answers one system call. The kernel is left to make only those that are harmless with any arguments.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::process::{Pid, getpid};

use super::caller::Caller;
use super::open_files::{OpenFile, Use};
use super::places::Place;
use super::status::Status;
use super::syscall::{At, Syscall};
use super::{Monitor, Outcome, errno, group, open_files};
use crate::files::resolve::LastLink;
use crate::native::view::Zone;
use crate::trusted_code::Listener;

/// Without these rights, a temporary folder could not be emptied.
const OWNERS_FOLDER: u32 = 0o700;

enum Reply {
    Value(usize),
    Descriptor {
        file: OwnedFd,
        close_on_exec: bool,
    },
    /// The kernel makes the call, under Landlock.
    Proceed,
}

impl Monitor {
    pub(super) fn answer_one(&mut self, listener: &Listener) {
        let Ok(call) = listener.receive() else { return };
        let decoded =
            Pid::from_raw(call.pid.cast_signed()).zip(Syscall::decode(call.data.nr.into(), call.data.args));
        let reply = decoded.ok_or(Errno::NOSYS).and_then(|(caller, call)| self.reply(Caller(caller), call));
        let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match reply {
            Ok(Reply::Value(value)) => answer.val = value as i64,
            Ok(Reply::Proceed) => answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(Reply::Descriptor { file, close_on_exec }) => {
                let Err(error) = listener.answer_with(call.id, file.as_fd(), close_on_exec) else { return };
                answer.error = -error.raw_os_error();
            }
            Err(error) => answer.error = -error.raw_os_error(),
        }
        // It fails only if the caller has been killed.
        let _ = listener.answer(answer);
    }

    fn reply(&mut self, caller: Caller, call: Syscall) -> Outcome<Reply> {
        let give = |address, bytes: &[u8]| caller.write(address, bytes).map(|()| Reply::Value(bytes.len()));
        match call {
            Syscall::Open { at, flags, mode } => {
                let file = self.open(caller, at, flags, mode)?;
                return Ok(Reply::Descriptor { file, close_on_exec: flags.contains(OFlags::CLOEXEC) });
            }
            Syscall::Stat { at, into } => caller.write(into, &self.status(caller, at)?.as_stat())?,
            Syscall::Statx { at, into } => caller.write(into, &self.status(caller, at)?.as_statx())?,
            Syscall::Access { at, wanted } => self.access(caller, at, wanted)?,
            Syscall::ReadLink { at, into } => {
                let target = match self.locate(caller, at)? {
                    Place::Direct(real, _) => {
                        let target = fs::read_link(real).map_err(errno)?;
                        open_files::id_in(&target).map_or(Ok(target), |id| self.path_of(Place::Open(id)))?
                    }
                    place => self.path_of(place).and_then(|path| self.read_brokered_link(&path))?,
                };
                let text = target.as_os_str().as_bytes();
                return give(into.address, text.get(..into.size).unwrap_or(text));
            }
            Syscall::List { folder, into } => {
                let Place::Open(id) = self.behind(caller, folder)? else { return Ok(Reply::Proceed) };
                return give(into.address, &self.list(id, into.size)?);
            }
            Syscall::Rewind(number) => {
                if let Ok(Place::Open(id)) = self.behind(caller, number)
                    && let Ok(OpenFile { kind: Use::Listing(left), .. }) = self.open_files.get(id)
                {
                    *left = None;
                }
                return Ok(Reply::Proceed);
            }
            Syscall::MakeFolder { at, mode } => match (self.locate_name(caller, at)?.0, caller.masked(mode)?)
            {
                (Place::Brokered(path), mode) => self.make_brokered_folder(&path, mode)?,
                (Place::Direct(real, _), _) if real.symlink_metadata().is_ok() => return Err(Errno::EXIST),
                (place, mode) => {
                    rustix::fs::mkdir(self.changeable(place)?, Mode::from_raw_mode(mode | OWNERS_FOLDER))?
                }
            },
            Syscall::Remove(at) => match (self.locate_name(caller, at)?, at.flags & AtFlags::REMOVEDIR) {
                ((_, true), as_folder) if as_folder.is_empty() => return Err(Errno::NOTDIR),
                ((Place::Brokered(path), _), as_folder) => {
                    self.remove_brokered(&path, !as_folder.is_empty())?
                }
                ((place, _), as_folder) => rustix::fs::unlinkat(CWD, self.changeable(place)?, as_folder)?,
            },
            Syscall::Rename { from, to, flags } => self.rename(caller, from, to, flags)?,
            Syscall::Link { from, to } => match (self.locate(caller, from)?, self.locate(caller, to)?) {
                (Place::Direct(from, Zone::Scratch), Place::Direct(to, Zone::Scratch)) => {
                    rustix::fs::link(from, to)?
                }
                _ => return Err(Errno::PERM),
            },
            Syscall::Symlink { target, at } => match self.locate(caller, at)? {
                Place::Direct(link, Zone::Scratch) => rustix::fs::symlink(caller.path(target)?, link)?,
                _ => return Err(Errno::PERM),
            },
            Syscall::Truncate { at, size } => {
                rustix::fs::ftruncate(self.open(caller, at, OFlags::WRONLY, 0)?, size)?
            }
            Syscall::SetMode { at, mode } => match self.locate(caller, at)? {
                Place::Nameless(_) => {}
                place @ Place::Direct(..) => set_mode(&self.changeable(place)?, mode & 0o777)?,
                place => self.path_of(place).and_then(|path| self.set_brokered_mode(&path, mode & 0o777))?,
            },
            Syscall::Enter(at) => return self.enter(caller, at),
            Syscall::CurrentFolder(into) => {
                let text = [self.current_folders.of(caller)?.as_os_str().as_bytes(), &[0]].concat();
                return if text.len() > into.size { Err(Errno::RANGE) } else { give(into.address, &text) };
            }
            Syscall::Execute(at) => {
                match self.locate(caller, at)? {
                    Place::Direct(real, zone) => self.check_not_blocked(&real, zone)?,
                    Place::Brokered(path) => {
                        return self.look(&path, LastLink::Follow).and(Err(Errno::ACCESS));
                    }
                    Place::Open(_) | Place::Nameless(_) => {}
                }
                return Ok(Reply::Proceed);
            }
            Syscall::Signal { target, signal } => match Pid::from_raw(target.saturating_abs()) {
                Some(process) if target > 0 && group::is_member(process) => return Ok(Reply::Proceed),
                Some(_) if target >= -1 => return Err(Errno::SRCH),
                leader => {
                    group::signal_family(leader.filter(|it| *it != getpid()).unwrap_or(caller.0), signal)?
                }
            },
            // Another process passes for the leader of a group, so that a signal to that reaches only its family.
            Syscall::GroupOf(0) => return Ok(Reply::Proceed),
            Syscall::GroupOf(other) => {
                let member = Pid::from_raw(other.max(0)).filter(|it| group::is_member(*it));
                return member.map(|_| Reply::Value(other as usize)).ok_or(Errno::SRCH);
            }
            Syscall::HandleChildren(action) => {
                let _ = restart_after_signal(caller, action);
                return Ok(Reply::Proceed);
            }
            Syscall::Socket { family, kind, protocol } => {
                let file = self.proxy.socket(family, kind, protocol)?;
                return Ok(Reply::Descriptor { file, close_on_exec: kind & libc::SOCK_CLOEXEC != 0 });
            }
            Syscall::Connect { socket, to } => self.proxy.connect(caller, socket, to)?,
        }
        Ok(Reply::Value(0))
    }

    fn open(&mut self, caller: Caller, at: At, flags: OFlags, mode: u32) -> Outcome<OwnedFd> {
        match self.locate(caller, at)? {
            Place::Direct(real, zone)
                if flags.intersects(OFlags::RWMODE | OFlags::CREATE | OFlags::TRUNC) =>
            {
                if zone == Zone::Writable {
                    self.changeable(Place::Direct(real.clone(), zone))?;
                }
                self.open_direct(&real, zone, flags, caller.masked(mode)?)
            }
            Place::Direct(real, zone) => self.open_direct(&real, zone, flags, 0),
            // The link may lead elsewhere by now, so what counts is what it is found to hold.
            Place::Nameless(link) => {
                let held = File::from(rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
                if !held.metadata().is_ok_and(|held| held.file_type().is_fifo()) {
                    return Err(Errno::NXIO);
                }
                let pipe = super::reopen(&held, (flags & OFlags::RWMODE) | OFlags::NONBLOCK)?;
                rustix::io::ioctl_fionbio(&pipe, flags.contains(OFlags::NONBLOCK)).map(|()| pipe)
            }
            place => self.path_of(place).and_then(|path| self.open_brokered(caller, &path, flags, mode)),
        }
    }

    fn rename(&mut self, caller: Caller, from: At, to: At, flags: RenameFlags) -> Outcome<()> {
        let ((source, as_folder), (target, to_folder)) =
            (self.locate_name(caller, from)?, self.locate_name(caller, to)?);
        let is_folder = match &source {
            Place::Brokered(path) if as_folder || to_folder => {
                self.look(path, LastLink::Keep)?.1.is(FileType::Directory)
            }
            Place::Direct(real, _) => real.symlink_metadata().map_err(errno)?.is_dir(),
            _ => false,
        };
        match (&source, &target) {
            _ if (as_folder || to_folder) && !is_folder => return Err(Errno::NOTDIR),
            (Place::Brokered(from), Place::Brokered(to)) => return self.rename_brokered(from, to, flags),
            (Place::Direct(_, Zone::Scratch), Place::Direct(_, Zone::Scratch)) => {}
            // Moving a folder would take what is blocked in it to a name that is not.
            (Place::Direct(_, Zone::Writable), Place::Direct(_, Zone::Writable))
                if !is_folder && RenameFlags::NOREPLACE.contains(flags) => {}
            // The program then copies, and the copy is judged.
            _ => return Err(Errno::XDEV),
        }
        let (from, to) = (self.changeable(source)?, self.changeable(target)?);
        rustix::fs::renameat_with(CWD, &from, CWD, &to, flags)?;
        if is_folder {
            self.current_folders.note_move(&from, &to);
        }
        Ok(())
    }

    fn status(&mut self, caller: Caller, at: At) -> Outcome<Status> {
        let on_disk = |found: std::io::Result<fs::Metadata>| Ok(Status::on_disk(&found.map_err(errno)?));
        match self.locate(caller, at)? {
            Place::Direct(real, zone) => {
                let status = on_disk(real.symlink_metadata())?;
                self.check_not_blocked(&real, zone).map(|()| status).map_err(|_| Errno::NOENT)
            }
            Place::Nameless(link) => on_disk(link.metadata()),
            Place::Open(id) => Ok(self.open_files.get(id)?.status()),
            Place::Brokered(path) if at.flags.contains(AtFlags::SYMLINK_NOFOLLOW) => {
                Ok(self.look(&path, LastLink::Keep)?.1)
            }
            Place::Brokered(path) => Ok(self.look(&path, LastLink::Follow)?.1),
        }
    }

    /// Whether a file may be written is known only once the program tries.
    fn access(&mut self, caller: Caller, at: At, wanted: u32) -> Outcome<()> {
        let lacks_execution = self.status(caller, at)?.mode & 0o111 == 0;
        let asks = |right: i32| wanted & right.cast_unsigned() != 0;
        if asks(libc::W_OK) && matches!(self.locate(caller, at)?, Place::Direct(_, Zone::Readable)) {
            return Err(Errno::ROFS);
        }
        if asks(libc::X_OK) && lacks_execution { Err(Errno::ACCESS) } else { Ok(()) }
    }

    /// The kernel follows along where it can, since it resolves a relative path to a program by itself.
    fn enter(&mut self, caller: Caller, at: At) -> Outcome<Reply> {
        let (folder, is_direct) = match self.locate(caller, at)? {
            Place::Direct(real, _) if real.metadata().map_err(errno)?.is_dir() => (real, true),
            Place::Direct(..) => return Err(Errno::NOTDIR),
            place => (self.path_of(place).and_then(|path| self.folder_at(&path))?, false),
        };
        let is_on_disk = match at.path {
            0 => is_direct,
            path => caller.in_proc().join("cwd").join(caller.path(path)?).is_dir(),
        };
        self.current_folders.enter(caller, folder)?;
        Ok(if is_on_disk { Reply::Proceed } else { Reply::Value(0) })
    }
}

/// Landlock does not cover this call, so it must follow no link.
fn set_mode(real: &Path, mode: u32) -> Outcome<()> {
    let file = File::from(openat2(
        CWD,
        real,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?);
    let kept = if file.metadata().map_err(errno)?.is_dir() { OWNERS_FOLDER } else { 0 };
    rustix::fs::chmod(super::link_to(&file), Mode::from_raw_mode(mode | kept))
}

/// A signal can interrupt the wait for the monitor. A shell would then take a child's end for a failed `stat`.
fn restart_after_signal(caller: Caller, action: u64) -> Outcome<()> {
    let (after_handler, mut flags) = (action.wrapping_add(size_of::<usize>() as u64), [0; size_of::<u64>()]);
    caller.read(after_handler, &mut flags)?;
    caller.write(after_handler, &(u64::from_ne_bytes(flags) | libc::SA_RESTART as u64).to_ne_bytes())
}
