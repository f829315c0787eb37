//! What a monitor needs: seccomp's user notifications, through which it answers system calls, and two plain requests.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp};
use rustix::io::Errno;
use rustix::process::Pid;
use seccompiler::sock_filter;

pub(crate) struct Listener(OwnedFd);

impl Listener {
    /// Puts this thread, and all that it starts, under the filter.
    pub(crate) fn install(filter: &[sock_filter]) -> io::Result<Self> {
        let len = filter.len().try_into().map_err(io::Error::other)?;
        let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut().cast() };
        // Without the second, a signal could have a call made twice.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the kernel copies `len` instructions, whose layout is its own, and keeps no pointer.
        let made =
            unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
        let descriptor = checked(made.try_into().map_err(io::Error::other)?)?;
        // SAFETY: the descriptor is new.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor) }))
    }

    /// Fails if the caller has been killed meanwhile.
    pub(crate) fn receive(&self) -> Result<seccomp_notif, Errno> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the request writes one `seccomp_notif`.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) })?;
        Ok(call)
    }

    pub(crate) fn answer(&self, mut answer: seccomp_notif_resp) -> Result<(), Errno> {
        // SAFETY: the request reads one `seccomp_notif_resp`.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) })
            .map(drop)
    }

    /// Has the call return a copy of `file`.
    pub(crate) fn answer_with(&self, id: u64, file: BorrowedFd, close_on_exec: bool) -> Result<(), Errno> {
        let handed = seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: the request reads one `seccomp_notif_addfd`.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &handed) })
            .map(drop)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A process's soft `RLIMIT_LOCKS`. The safe wrappers can only read a limit by setting it.
pub(crate) fn limit_on_locks(process: Pid) -> Result<u64, Errno> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: nothing is set, and one `rlimit64` is written.
    checked(unsafe {
        libc::prlimit64(process.as_raw_pid(), libc::RLIMIT_LOCKS, std::ptr::null(), &mut limit)
    })?;
    Ok(limit.rlim_cur)
}

/// Whether a file has another description that is open or mapped, which keeps the kernel from granting a lease.
pub(crate) fn is_open_elsewhere(file: &std::fs::File) -> bool {
    // SAFETY: both requests take a number.
    let lease = |kind: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) };
    lease(libc::F_WRLCK) < 0 || lease(libc::F_UNLCK) < 0
}

fn checked(result: libc::c_int) -> Result<libc::c_int, Errno> {
    if result < 0 { Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())) } else { Ok(result) }
}
