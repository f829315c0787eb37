//! The interfaces of `wasi:filesystem`, on top of the instance's [`OpenFiles`](super::open_files::OpenFiles).

use std::sync::Arc;
use std::time::Duration;

use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode as Code;
use wasmtime_wasi::p2::bindings::sync::filesystem::types::{
    self, Advice, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry, DirectoryEntryStream,
    MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};

use super::identities::Identity;
use super::instance::Guest;
use super::open_files::{Open, Status, Target, now};
use super::wasi_streams::{FileStream, LARGEST_TRANSFER};
use crate::files::resolve::LastLink;
use crate::limits::Overrun;
use crate::sandbox::protocol::{Entry, Kind};

/// The bindings name wasmtime-wasi's own type for the handle, but the table holds a [`Descriptor`] under it.
type Handle = Resource<types::Descriptor>;
type Listing = std::vec::IntoIter<Entry>;

struct Descriptor {
    open: Open,
    flags: DescriptorFlags,
}

/// Puts these interfaces in the place of wasmtime-wasi's.
pub(super) fn replace_in(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker.allow_shadowing(true);
    types::add_to_linker::<_, HasSelf<Guest>>(linker, |guest| guest)?;
    preopens::add_to_linker::<_, HasSelf<Guest>>(linker, |guest| guest)
}

impl Guest {
    fn descriptor(&self, handle: &Handle) -> FsResult<&Descriptor> {
        Ok(self.table.get(&Resource::new_borrow(handle.rep()))?)
    }

    fn new_handle(&mut self, open: Open, mut flags: DescriptorFlags) -> wasmtime::Result<Handle> {
        self.files_left = self.files_left.checked_sub(1).ok_or(Overrun::OpenFiles)?;
        // The policy says what may change in a folder. Preview 1 programs have no way to ask for the flag.
        if open.kind == Kind::Folder {
            flags |= DescriptorFlags::MUTATE_DIRECTORY;
        }
        if !flags.contains(DescriptorFlags::WRITE) {
            flags |= DescriptorFlags::READ;
        }
        Ok(Resource::new_own(self.table.push(Descriptor { open, flags })?.rep()))
    }

    /// A file that was opened with `needed`.
    fn file(&self, handle: &Handle, needed: DescriptorFlags) -> FsResult<&Open> {
        match self.descriptor(handle)? {
            Descriptor { open, .. } if open.kind == Kind::Folder => Err(Code::IsDirectory.into()),
            Descriptor { flags, .. } if !flags.contains(needed) => Err(Code::BadDescriptor.into()),
            Descriptor { open, .. } => Ok(open),
        }
    }

    fn stream(
        &self,
        file: &Handle,
        needed: DescriptorFlags,
        offset: Option<u64>,
    ) -> FsResult<Box<FileStream>> {
        let file = self.file(file, needed)?.clone();
        Ok(Box::new(FileStream { open_files: Arc::clone(&self.open_files), file, offset }))
    }

    fn target(&self, folder: &Handle, path: &str) -> FsResult<Target> {
        self.open_files.lock().target(&self.descriptor(folder)?.open, path)
    }

    fn status_at(&self, folder: &Handle, how: PathFlags, path: &str) -> FsResult<Status> {
        let target = self.target(folder, path)?;
        self.open_files.lock().stat_at(&target, last_link(how))
    }
}

impl preopens::Host for Guest {
    /// The workspace as `.`, each folder by its absolute path, and the workspace again as `/`. That is the working
    /// folder of a C library, which cannot tell it from `.` and takes the last of the two.
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Handle, String)>> {
        let folders = Arc::clone(&self.folders);
        let workspace = |name| folders.first().map(|path| (path, name));
        let absolute = folders.iter().map(|path| (path, path.as_str()));
        let preopen = |(path, name): (&String, &str)| {
            let folder = self.open_files.lock().preopen(path);
            Ok((self.new_handle(folder, DescriptorFlags::READ)?, name.to_owned()))
        };
        workspace(".").into_iter().chain(absolute).chain(workspace("/")).map(preopen).collect()
    }
}

impl types::Host for Guest {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<types::ErrorCode> {
        Ok(error.downcast()?.into())
    }

    fn filesystem_error_code(
        &mut self,
        error: Resource<wasmtime::Error>,
    ) -> wasmtime::Result<Option<types::ErrorCode>> {
        Ok(self.table.get(&error)?.downcast_ref::<Code>().map(|&code| code.into()))
    }
}

impl types::HostDescriptor for Guest {
    fn open_at(
        &mut self,
        folder: Handle,
        links: PathFlags,
        path: String,
        how: OpenFlags,
        flags: DescriptorFlags,
    ) -> FsResult<Handle> {
        let (target, to_write) = (self.target(&folder, &path)?, flags.contains(DescriptorFlags::WRITE));
        let open = self.open_files.lock().open(&target, last_link(links), how, to_write)?;
        self.new_handle(open, flags).map_err(FsError::trap)
    }

    fn drop(&mut self, handle: Handle) -> wasmtime::Result<()> {
        self.table.delete(Resource::<Descriptor>::new_own(handle.rep()))?;
        self.files_left += 1;
        Ok(())
    }

    fn read(&mut self, file: Handle, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        let length = length.min(LARGEST_TRANSFER as u64);
        let bytes = self.open_files.lock().read(self.file(&file, DescriptorFlags::READ)?, offset, length)?;
        let at_end = (bytes.len() as u64) < length;
        Ok((bytes, at_end))
    }

    fn write(&mut self, file: Handle, bytes: Vec<u8>, offset: u64) -> FsResult<u64> {
        let length = bytes.len() as u64;
        self.open_files.lock().write(self.file(&file, DescriptorFlags::WRITE)?, Some(offset), bytes)?;
        Ok(length)
    }

    fn read_via_stream(&mut self, file: Handle, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let stream: DynInputStream = self.stream(&file, DescriptorFlags::READ, Some(offset))?;
        Ok(self.table.push(stream)?)
    }

    fn write_via_stream(&mut self, file: Handle, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        let stream: DynOutputStream = self.stream(&file, DescriptorFlags::WRITE, Some(offset))?;
        Ok(self.table.push(stream)?)
    }

    fn append_via_stream(&mut self, file: Handle) -> FsResult<Resource<DynOutputStream>> {
        let stream: DynOutputStream = self.stream(&file, DescriptorFlags::WRITE, None)?;
        Ok(self.table.push(stream)?)
    }

    fn set_size(&mut self, file: Handle, size: u64) -> FsResult<()> {
        self.open_files.lock().resize(self.file(&file, DescriptorFlags::WRITE)?, size)
    }

    fn read_directory(&mut self, folder: Handle) -> FsResult<Resource<DirectoryEntryStream>> {
        let listing: Listing = self.open_files.lock().list(&self.descriptor(&folder)?.open)?.into_iter();
        self.files_left = self.files_left.checked_sub(1).ok_or(FsError::trap(Overrun::OpenFiles))?;
        Ok(Resource::new_own(self.table.push(listing)?.rep()))
    }

    fn create_directory_at(&mut self, folder: Handle, path: String) -> FsResult<()> {
        let target = self.target(&folder, &path)?;
        self.open_files.lock().create_folder(&target)
    }

    fn remove_directory_at(&mut self, folder: Handle, path: String) -> FsResult<()> {
        let target = self.target(&folder, &path)?;
        self.open_files.lock().remove(&target, true)
    }

    fn unlink_file_at(&mut self, folder: Handle, path: String) -> FsResult<()> {
        let target = self.target(&folder, &path)?;
        self.open_files.lock().remove(&target, false)
    }

    fn rename_at(&mut self, folder: Handle, from: String, to_folder: Handle, to: String) -> FsResult<()> {
        let (source, target) = (self.target(&folder, &from)?, self.target(&to_folder, &to)?);
        self.open_files.lock().rename(&source, &target)
    }

    fn readlink_at(&mut self, folder: Handle, path: String) -> FsResult<String> {
        let target = self.target(&folder, &path)?;
        self.open_files.lock().read_link(&target)
    }

    fn stat(&mut self, handle: Handle) -> FsResult<DescriptorStat> {
        self.open_files.lock().stat(&self.descriptor(&handle)?.open).map(wasi_stat)
    }

    fn stat_at(&mut self, folder: Handle, how: PathFlags, path: String) -> FsResult<DescriptorStat> {
        self.status_at(&folder, how, &path).map(wasi_stat)
    }

    fn get_flags(&mut self, handle: Handle) -> FsResult<DescriptorFlags> {
        Ok(self.descriptor(&handle)?.flags)
    }

    fn get_type(&mut self, handle: Handle) -> FsResult<DescriptorType> {
        Ok(wasi_type(self.descriptor(&handle)?.open.kind))
    }

    fn metadata_hash(&mut self, handle: Handle) -> FsResult<MetadataHashValue> {
        Ok(wasi_hash(self.descriptor(&handle)?.open.identity))
    }

    fn metadata_hash_at(
        &mut self,
        folder: Handle,
        how: PathFlags,
        path: String,
    ) -> FsResult<MetadataHashValue> {
        Ok(wasi_hash(self.status_at(&folder, how, &path)?.identity))
    }

    fn is_same_object(&mut self, one: Handle, other: Handle) -> wasmtime::Result<bool> {
        Ok(self.descriptor(&one)?.open.identity == self.descriptor(&other)?.open.identity)
    }

    fn set_times(&mut self, handle: Handle, accessed: NewTimestamp, modified: NewTimestamp) -> FsResult<()> {
        let identity = self.descriptor(&handle)?.open.identity;
        self.open_files.lock().set_times(identity, nanoseconds(accessed)?, nanoseconds(modified)?)
    }

    fn set_times_at(
        &mut self,
        folder: Handle,
        how: PathFlags,
        path: String,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        let identity = self.status_at(&folder, how, &path)?.identity;
        self.open_files.lock().set_times(identity, nanoseconds(accessed)?, nanoseconds(modified)?)
    }

    fn advise(&mut self, file: Handle, _: u64, _: u64, _: Advice) -> FsResult<()> {
        self.file(&file, DescriptorFlags::empty()).map(|_| ())
    }

    // Changes are synced when they are applied, so there is nothing to do for these two.
    fn sync(&mut self, _: Handle) -> FsResult<()> {
        Ok(())
    }

    fn sync_data(&mut self, _: Handle) -> FsResult<()> {
        Ok(())
    }

    // Tools make no links.
    fn link_at(&mut self, _: Handle, _: PathFlags, _: String, _: Handle, _: String) -> FsResult<()> {
        Err(Code::NotPermitted.into())
    }

    fn symlink_at(&mut self, _: Handle, _: String, _: String) -> FsResult<()> {
        Err(Code::NotPermitted.into())
    }
}

impl types::HostDirectoryEntryStream for Guest {
    fn read_directory_entry(
        &mut self,
        stream: Resource<DirectoryEntryStream>,
    ) -> FsResult<Option<DirectoryEntry>> {
        let next = self.table.get_mut(&Resource::<Listing>::new_borrow(stream.rep()))?.next();
        Ok(next.map(|entry| DirectoryEntry { type_: wasi_type(entry.kind), name: entry.name }))
    }

    fn drop(&mut self, stream: Resource<DirectoryEntryStream>) -> wasmtime::Result<()> {
        self.table.delete(Resource::<Listing>::new_own(stream.rep()))?;
        self.files_left += 1;
        Ok(())
    }
}

fn last_link(how: PathFlags) -> LastLink {
    if how.contains(PathFlags::SYMLINK_FOLLOW) { LastLink::Follow } else { LastLink::Keep }
}

fn nanoseconds(time: NewTimestamp) -> FsResult<Option<i64>> {
    Ok(match time {
        NewTimestamp::NoChange => None,
        NewTimestamp::Now => Some(now()),
        NewTimestamp::Timestamp(Datetime { seconds, nanoseconds }) => Some(
            i64::try_from(Duration::from_secs(seconds).as_nanos() + u128::from(nanoseconds))
                .map_err(|_| Code::Overflow)?,
        ),
    })
}

/// C libraries use it as the inode's number, so it must not change with the contents.
fn wasi_hash(identity: Identity) -> MetadataHashValue {
    MetadataHashValue { lower: identity, upper: 0 }
}

fn wasi_type(kind: Kind) -> DescriptorType {
    match kind {
        Kind::File => DescriptorType::RegularFile,
        Kind::Folder => DescriptorType::Directory,
        Kind::Link => DescriptorType::SymbolicLink,
        Kind::Other => DescriptorType::Unknown,
    }
}

fn wasi_stat(Status { metadata, linked, .. }: Status) -> DescriptorStat {
    let time = |nanoseconds: i64| {
        let time = Duration::from_nanos(nanoseconds.try_into().ok()?);
        Some(Datetime { seconds: time.as_secs(), nanoseconds: time.subsec_nanos() })
    };
    DescriptorStat {
        type_: wasi_type(metadata.kind),
        link_count: linked.into(),
        size: if metadata.kind == Kind::File { metadata.size } else { 0 },
        data_access_timestamp: time(metadata.accessed),
        data_modification_timestamp: time(metadata.modified),
        status_change_timestamp: time(metadata.modified),
    }
}
