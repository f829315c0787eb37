//! The thread whose system call is being answered. It waits meanwhile, but its other threads may not.

use std::ffi::OsString;
use std::io::{IoSlice, IoSliceMut};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use rustix::io::Errno;
use rustix::process::Pid;

use super::Outcome;

const PAGE: u64 = 4096;

#[derive(Clone, Copy)]
pub(super) struct Caller(pub(super) Pid);

impl Caller {
    pub(super) fn read(self, address: u64, bytes: &mut [u8]) -> Outcome<()> {
        let (process, there) = self.memory(address, bytes.len());
        whole(process_vm_readv(process, &mut [IoSliceMut::new(bytes)], &[there]), there)
    }

    pub(super) fn write(self, address: u64, bytes: &[u8]) -> Outcome<()> {
        let (process, there) = self.memory(address, bytes.len());
        whole(process_vm_writev(process, &[IoSlice::new(bytes)], &[there]), there)
    }

    /// A copy, which the caller cannot change after it has been judged. It is empty for a null pointer.
    pub(super) fn path(self, address: u64) -> Outcome<PathBuf> {
        if address == 0 {
            return Ok(PathBuf::new());
        }
        let mut text = Vec::new();
        loop {
            // The next page may not be mapped.
            let (start, next) = (text.len(), address.wrapping_add(text.len() as u64));
            text.resize(start + (PAGE - next % PAGE) as usize, 0);
            self.read(next, text.get_mut(start..).unwrap_or_default())?;
            if let Some(end) = memchr::memchr(0, &text) {
                text.truncate(end);
                break;
            } else if text.len() >= libc::PATH_MAX as usize {
                return Err(Errno::NAMETOOLONG);
            }
        }
        Ok(OsString::from_vec(text).into())
    }

    pub(super) fn in_proc(self) -> PathBuf {
        format!("/proc/{}", self.0.as_raw_pid()).into()
    }

    /// The link to what one of its descriptors holds.
    pub(super) fn descriptor(self, number: i32) -> PathBuf {
        format!("/proc/{}/fd/{number}", self.0.as_raw_pid()).into()
    }

    /// The permissions that it gives a new file.
    pub(super) fn masked(self, mode: u32) -> Outcome<u32> {
        let status = std::fs::read_to_string(self.in_proc().join("status")).map_err(super::errno)?;
        let mask =
            status.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:\t")?, 8).ok());
        Ok(mode & 0o777 & !mask.ok_or(Errno::IO)?)
    }

    fn memory(self, address: u64, len: usize) -> (nix::unistd::Pid, RemoteIoVec) {
        (nix::unistd::Pid::from_raw(self.0.as_raw_pid()), RemoteIoVec { base: address as usize, len })
    }
}

fn whole(copied: nix::Result<usize>, there: RemoteIoVec) -> Outcome<()> {
    match copied {
        Ok(copied) if copied == there.len => Ok(()),
        Ok(_) => Err(Errno::FAULT),
        Err(error) => Err(Errno::from_raw_os_error(error as i32)),
    }
}
