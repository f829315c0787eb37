//! The system calls that the monitor answers, in one form whichever of their variants was made.

use rustix::fs::{AtFlags, OFlags, RenameFlags};

/// The `libc` crate does not name this one, nor some others, on every machine.
const RENAME_AT: libc::c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// A file, as a system call names it.
#[derive(Clone, Copy)]
pub(super) struct At {
    /// A descriptor, or `AT_FDCWD`.
    pub(super) folder: i32,
    /// The address of the path, or 0.
    pub(super) path: u64,
    pub(super) flags: AtFlags,
}

/// Somewhere in the caller's memory.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub(super) address: u64,
    pub(super) size: usize,
}

#[rustfmt::skip]
pub(super) enum Syscall {
    Open { at: At, flags: OFlags, mode: u32 },
    Stat { at: At, into: u64 },
    Statx { at: At, into: u64 },
    Access { at: At, wanted: u32 },
    ReadLink { at: At, into: Buffer },
    List { folder: i32, into: Buffer },
    /// `lseek` to the start.
    Rewind(i32),
    MakeFolder { at: At, mode: u32 },
    Remove(At),
    Rename { from: At, to: At, flags: RenameFlags },
    Link { from: At, to: At },
    Symlink { target: u64, at: At },
    Truncate { at: At, size: u64 },
    SetMode { at: At, mode: u32 },
    Enter(At),
    CurrentFolder(Buffer),
    Execute(At),
    Signal { target: i32, signal: i32 },
    GroupOf(i32),
    /// `sigaction` for `SIGCHLD`, with the address of the new action.
    HandleChildren(u64),
    Socket { family: i32, kind: i32, protocol: i32 },
    Connect { socket: i32, to: Buffer },
}

impl Syscall {
    pub(super) fn decode(number: libc::c_long, [a, b, c, d, e, _]: [u64; 6]) -> Option<Self> {
        const KEEP: u64 = libc::AT_SYMLINK_NOFOLLOW as u64;
        const HERE: u64 = libc::AT_FDCWD as u64;
        // The kernel reads only the low half of an `int`.
        let at = |folder: u64, path, flags: u64| At {
            folder: folder as i32,
            path,
            flags: AtFlags::from_bits_retain(flags as u32),
        };
        let descriptor = |number| at(number, 0, libc::AT_EMPTY_PATH as u64);
        let buffer = |address, size: u64| Buffer { address, size: size as u32 as usize };
        let open = |folder, path, flags: u64, mode: u64| {
            let flags = OFlags::from_bits_retain(flags as u32);
            let keeps_link =
                flags.contains(OFlags::NOFOLLOW) || flags.contains(OFlags::CREATE | OFlags::EXCL);
            Self::Open { at: at(folder, path, if keeps_link { KEEP } else { 0 }), flags, mode: mode as u32 }
        };
        let rename = |from: (u64, u64), to: (u64, u64), flags: u64| Self::Rename {
            from: at(from.0, from.1, KEEP),
            to: at(to.0, to.1, KEEP),
            flags: RenameFlags::from_bits_retain(flags as u32),
        };
        Some(match number {
            libc::SYS_openat => open(a, b, c, d),
            libc::SYS_newfstatat => Self::Stat { at: at(a, b, d), into: c },
            libc::SYS_fstat => Self::Stat { at: descriptor(a), into: b },
            libc::SYS_statx => Self::Statx { at: at(a, b, c), into: e },
            libc::SYS_faccessat => Self::Access { at: at(a, b, 0), wanted: c as u32 },
            libc::SYS_faccessat2 => Self::Access { at: at(a, b, d), wanted: c as u32 },
            libc::SYS_readlinkat => Self::ReadLink { at: at(a, b, KEEP), into: buffer(c, d) },
            libc::SYS_getdents64 => Self::List { folder: a as i32, into: buffer(b, c) },
            libc::SYS_mkdirat => Self::MakeFolder { at: at(a, b, KEEP), mode: c as u32 },
            libc::SYS_unlinkat => Self::Remove(at(a, b, c | KEEP)),
            RENAME_AT => rename((a, b), (c, d), 0),
            libc::SYS_renameat2 => rename((a, b), (c, d), e),
            libc::SYS_linkat => Self::Link { from: at(a, b, KEEP), to: at(c, d, KEEP) },
            libc::SYS_symlinkat => Self::Symlink { target: a, at: at(b, c, KEEP) },
            libc::SYS_truncate => Self::Truncate { at: at(HERE, a, 0), size: b },
            libc::SYS_fchmodat => Self::SetMode { at: at(a, b, 0), mode: c as u32 },
            libc::SYS_fchmod => Self::SetMode { at: descriptor(a), mode: b as u32 },
            libc::SYS_lseek => Self::Rewind(a as i32),
            libc::SYS_chdir => Self::Enter(at(HERE, a, 0)),
            libc::SYS_fchdir => Self::Enter(descriptor(a)),
            libc::SYS_getcwd => Self::CurrentFolder(buffer(a, b)),
            libc::SYS_execve => Self::Execute(at(HERE, a, 0)),
            libc::SYS_kill | libc::SYS_tkill => Self::Signal { target: a as i32, signal: b as i32 },
            libc::SYS_tgkill => Self::Signal { target: a as i32, signal: c as i32 },
            libc::SYS_getpgid => Self::GroupOf(a as i32),
            libc::SYS_rt_sigaction => Self::HandleChildren(b),
            libc::SYS_socket => Self::Socket { family: a as i32, kind: b as i32, protocol: c as i32 },
            libc::SYS_connect => Self::Connect { socket: a as i32, to: buffer(b, c) },
            #[cfg(target_arch = "x86_64")]
            _ => match number {
                libc::SYS_open => open(HERE, a, b, c),
                libc::SYS_creat => open(HERE, a, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64, b),
                libc::SYS_stat => Self::Stat { at: at(HERE, a, 0), into: b },
                libc::SYS_lstat => Self::Stat { at: at(HERE, a, KEEP), into: b },
                libc::SYS_access => Self::Access { at: at(HERE, a, 0), wanted: b as u32 },
                libc::SYS_readlink => Self::ReadLink { at: at(HERE, a, KEEP), into: buffer(b, c) },
                libc::SYS_mkdir => Self::MakeFolder { at: at(HERE, a, KEEP), mode: b as u32 },
                libc::SYS_unlink => Self::Remove(at(HERE, a, KEEP)),
                libc::SYS_rmdir => Self::Remove(at(HERE, a, KEEP | libc::AT_REMOVEDIR as u64)),
                libc::SYS_rename => rename((HERE, a), (HERE, b), 0),
                libc::SYS_link => Self::Link { from: at(HERE, a, KEEP), to: at(HERE, b, KEEP) },
                libc::SYS_symlink => Self::Symlink { target: a, at: at(HERE, b, KEEP) },
                libc::SYS_chmod => Self::SetMode { at: at(HERE, a, 0), mode: b as u32 },
                _ => return None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        })
    }

    /// The number of each call that [`decode`](Self::decode) knows.
    pub(super) fn numbers() -> impl Iterator<Item = libc::c_long> {
        (0..512).filter(|&number| Self::decode(number, [0; 6]).is_some())
    }
}
