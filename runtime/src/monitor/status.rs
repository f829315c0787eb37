//! What `stat` and `getdents` say of a file, laid out as the kernel would.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::offset_of;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{FileType, major, minor};

use crate::sandbox::protocol::{Kind, Metadata};

const SECOND: i64 = 1_000_000_000;
const BLOCK: u64 = 4096;

#[derive(Clone, Copy)]
pub(super) struct Status {
    device: u64,
    inode: u64,
    /// With the file's type.
    pub(super) mode: u32,
    pub(super) size: u64,
    owner: (u32, u32),
    /// Accessed, changed and modified, in nanoseconds.
    times: [i64; 3],
}

impl Status {
    pub(super) fn on_disk(file: &std::fs::Metadata) -> Self {
        let time = |seconds: i64, rest| seconds.saturating_mul(SECOND).saturating_add(rest);
        let (accessed, changed) =
            (time(file.atime(), file.atime_nsec()), time(file.ctime(), file.ctime_nsec()));
        Self {
            device: file.dev(),
            inode: file.ino(),
            mode: file.mode(),
            size: file.size(),
            owner: (file.uid(), file.gid()),
            times: [accessed, changed, time(file.mtime(), file.mtime_nsec())],
        }
    }

    /// The broker tells no inode or owner, so a file is known by its path, and is the user's own.
    pub(super) fn brokered(real: &Path, file: &Metadata) -> Self {
        Self {
            device: 0,
            inode: inode_of(real),
            mode: file_type(file.kind).as_raw_mode()
                | if file.kind == Kind::Link { 0o777 } else { file.mode },
            size: file.size,
            owner: (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()),
            times: [file.accessed, file.modified, file.modified],
        }
    }

    pub(super) fn as_brokered(self, real: &Path) -> Self {
        Self { device: 0, inode: inode_of(real), ..self }
    }

    pub(super) fn with_contents_of(self, Self { size, times, .. }: Self) -> Self {
        Self { size, times, ..self }
    }

    pub(super) fn has_contents_of(self, other: Self) -> bool {
        (self.size, self.times.last()) == (other.size, other.times.last())
    }

    pub(super) fn is_write_protected(&self) -> bool {
        self.mode & 0o222 == 0 && self.owner.0 != 0
    }

    pub(super) fn is(&self, kind: FileType) -> bool {
        FileType::from_raw_mode(self.mode) == kind
    }

    pub(super) fn as_stat(&self) -> Vec<u8> {
        use libc::stat as S;
        let mut out = Fields(vec![0; size_of::<S>()]);
        out.put(offset_of!(S, st_dev), self.device.to_ne_bytes());
        out.put(offset_of!(S, st_ino), self.inode.to_ne_bytes());
        out.put(offset_of!(S, st_nlink), libc::nlink_t::to_ne_bytes(1));
        out.put(offset_of!(S, st_mode), self.mode.to_ne_bytes());
        out.put(offset_of!(S, st_uid), self.owner.0.to_ne_bytes());
        out.put(offset_of!(S, st_gid), self.owner.1.to_ne_bytes());
        out.put(offset_of!(S, st_size), self.size.to_ne_bytes());
        out.put(offset_of!(S, st_blksize), (BLOCK as libc::blksize_t).to_ne_bytes());
        out.put(offset_of!(S, st_blocks), self.size.div_ceil(512).to_ne_bytes());
        out.put_times(
            [offset_of!(S, st_atime), offset_of!(S, st_ctime), offset_of!(S, st_mtime)],
            self.times,
        );
        out.0
    }

    pub(super) fn as_statx(&self) -> Vec<u8> {
        use rustix::fs::{Statx as S, StatxFlags};
        let mut out = Fields(vec![0; size_of::<S>()]);
        out.put(offset_of!(S, stx_mask), StatxFlags::BASIC_STATS.bits().to_ne_bytes());
        out.put(offset_of!(S, stx_dev_major), major(self.device).to_ne_bytes());
        out.put(offset_of!(S, stx_dev_minor), minor(self.device).to_ne_bytes());
        out.put(offset_of!(S, stx_ino), self.inode.to_ne_bytes());
        out.put(offset_of!(S, stx_nlink), 1u32.to_ne_bytes());
        out.put(offset_of!(S, stx_mode), (self.mode as u16).to_ne_bytes());
        out.put(offset_of!(S, stx_uid), self.owner.0.to_ne_bytes());
        out.put(offset_of!(S, stx_gid), self.owner.1.to_ne_bytes());
        out.put(offset_of!(S, stx_size), self.size.to_ne_bytes());
        out.put(offset_of!(S, stx_blksize), (BLOCK as u32).to_ne_bytes());
        out.put(offset_of!(S, stx_blocks), self.size.div_ceil(512).to_ne_bytes());
        out.put_times(
            [offset_of!(S, stx_atime), offset_of!(S, stx_ctime), offset_of!(S, stx_mtime)],
            self.times,
        );
        out.0
    }
}

/// One entry of a folder.
pub(super) fn dirent(folder: &Path, name: &str, kind: Kind) -> Vec<u8> {
    use libc::dirent64 as D;
    let length = (offset_of!(D, d_name) + name.len() + 1).next_multiple_of(align_of::<D>());
    let mut out = Fields(vec![0; length]);
    out.put(offset_of!(D, d_ino), inode_of(&folder.join(name)).to_ne_bytes());
    out.put(offset_of!(D, d_reclen), (length as u16).to_ne_bytes());
    out.put(offset_of!(D, d_type), [(file_type(kind).as_raw_mode() >> 12) as u8]);
    out.put(offset_of!(D, d_name), name);
    out.0
}

struct Fields(Vec<u8>);

impl Fields {
    fn put(&mut self, offset: usize, value: impl AsRef<[u8]>) {
        self.0.iter_mut().skip(offset).zip(value.as_ref()).for_each(|(slot, byte)| *slot = *byte);
    }

    /// In both layouts a time is its seconds, and then its nanoseconds.
    fn put_times(&mut self, offsets: [usize; 3], times: [i64; 3]) {
        for (offset, time) in offsets.into_iter().zip(times) {
            self.put(offset, time.div_euclid(SECOND).to_ne_bytes());
            self.put(offset + size_of::<i64>(), (time.rem_euclid(SECOND) as u32).to_le_bytes());
        }
    }
}

/// Within what JavaScript's numbers hold exactly, and never 0, which stands for a deleted entry.
fn inode_of(real: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    real.hash(&mut hasher);
    (hasher.finish() >> 11) | 1
}

fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::File => FileType::RegularFile,
        Kind::Folder => FileType::Directory,
        Kind::Link => FileType::Symlink,
        Kind::Other => FileType::Fifo,
    }
}
