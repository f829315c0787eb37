//! `wasi:filesystem` on top of the broker. A descriptor is only a path, which the broker judges at every use.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Component, Path};

use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode as Code;
use wasmtime_wasi::p2::bindings::sync::filesystem::types::{
    self, Advice, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry, DirectoryEntryStream,
    MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};

use super::bindings::paperclip::tool::files::Host as _;
use super::instance::Guest;
use super::wasi_streams::{FileReader, FileWriter, LARGEST_TRANSFER, wasi_code};
use crate::limits::Overrun;
use crate::sandbox::protocol::{Entry, FileChange, FileResult, Kind, Metadata};

/// The bindings name wasmtime-wasi's own type for the handle, but the table holds an [`Open`] under it.
type Handle = Resource<types::Descriptor>;
type Listing = std::vec::IntoIter<Entry>;

#[derive(Clone)]
struct Open {
    path: String,
    kind: Kind,
    flags: DescriptorFlags,
}

/// Puts these interfaces in the place of wasmtime-wasi's.
pub(super) fn replace_in(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker.allow_shadowing(true);
    types::add_to_linker::<_, HasSelf<Guest>>(linker, |guest| guest)?;
    preopens::add_to_linker::<_, HasSelf<Guest>>(linker, |guest| guest)
}

fn answer<T>(answer: wasmtime::Result<FileResult<T>>) -> FsResult<T> {
    answer.map_err(FsError::trap)?.map_err(|error| wasi_code(&error).into())
}

impl Guest {
    fn open(&self, handle: &Handle) -> FsResult<&Open> {
        Ok(self.table.get(&Resource::new_borrow(handle.rep()))?)
    }

    fn new_handle(&mut self, open: Open) -> wasmtime::Result<Handle> {
        self.files_left = self.files_left.checked_sub(1).ok_or(Overrun::OpenFiles)?;
        Ok(Resource::new_own(self.table.push(open)?.rep()))
    }

    /// The path of a file that was opened with `needed`.
    fn file(&self, handle: &Handle, needed: DescriptorFlags) -> FsResult<String> {
        match self.open(handle)? {
            open if open.kind == Kind::Folder => Err(Code::IsDirectory.into()),
            open if !open.flags.contains(needed) => Err(Code::BadDescriptor.into()),
            open => Ok(open.path.clone()),
        }
    }

    /// WASI keeps a path beneath its folder. This is for programs that expect that; the broker does not rely on it.
    fn path_in(&self, folder: &Handle, path: &str) -> FsResult<String> {
        let folder = self.open(folder)?;
        if folder.kind != Kind::Folder {
            return Err(Code::NotDirectory.into());
        }
        let depth = Path::new(path).components().try_fold(0_usize, |depth, part| match part {
            Component::Normal(_) => Some(depth + 1),
            Component::CurDir => Some(depth),
            Component::ParentDir => depth.checked_sub(1),
            Component::RootDir | Component::Prefix(_) => None,
        });
        depth.map(|_| format!("{}/{path}", folder.path)).ok_or_else(|| Code::NotPermitted.into())
    }

    fn kind_of(&mut self, path: &str) -> FsResult<Option<Kind>> {
        match answer(self.files.stat(path.to_owned())) {
            Err(error) if error.downcast_ref() == Some(&Code::NoEntry) => Ok(None),
            result => Ok(Some(result?.kind)),
        }
    }

    fn writer(&mut self, handle: &Handle, offset: Option<u64>) -> FsResult<Resource<DynOutputStream>> {
        let path = self.file(handle, DescriptorFlags::WRITE)?;
        let writer: DynOutputStream = Box::new(FileWriter { files: self.files.clone(), path, offset });
        Ok(self.table.push(writer)?)
    }

    fn identity(&mut self, path: String) -> FsResult<MetadataHashValue> {
        let mut hasher = DefaultHasher::new();
        answer(self.files.resolve(path))?.hash(&mut hasher);
        Ok(MetadataHashValue { lower: hasher.finish(), upper: 0 })
    }
}

impl preopens::Host for Guest {
    /// The workspace as `.`, and each folder by its absolute path.
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Handle, String)>> {
        let folders = std::sync::Arc::clone(&self.folders);
        let workspace = folders.first().map(|path| (path, "."));
        let named = workspace.into_iter().chain(folders.iter().map(|path| (path, path.as_str())));
        let flags = DescriptorFlags::READ | DescriptorFlags::MUTATE_DIRECTORY;
        let open = |path: &String| Open { path: path.clone(), kind: Kind::Folder, flags };
        named.map(|(path, name)| Ok((self.new_handle(open(path))?, name.to_owned()))).collect()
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
        _: PathFlags,
        path: String,
        how: OpenFlags,
        flags: DescriptorFlags,
    ) -> FsResult<Handle> {
        let path = self.path_in(&folder, &path)?;
        let empty = FileChange::Replace { path: path.clone(), contents: Vec::new().into() };
        let found = match self.kind_of(&path) {
            // A look at a forbidden path is only refused. An attempt to open it must block the call.
            Err(error) if error.downcast_ref() == Some(&Code::Access) => {
                if how.contains(OpenFlags::CREATE) {
                    answer(self.files.change(empty))?;
                } else {
                    answer(self.files.read(path, 0, 0))?;
                }
                return Err(error);
            }
            found => found?,
        };
        let changes = flags.contains(DescriptorFlags::WRITE) || how.contains(OpenFlags::TRUNCATE);
        let refusal = match found {
            Some(_) if how.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE) => Some(Code::Exist),
            Some(Kind::Folder) => changes.then_some(Code::IsDirectory),
            Some(_) if how.contains(OpenFlags::DIRECTORY) => Some(Code::NotDirectory),
            Some(Kind::File) => None,
            Some(Kind::Link | Kind::Other) => Some(Code::Unsupported),
            None => (!how.contains(OpenFlags::CREATE)).then_some(Code::NoEntry),
        };
        if let Some(code) = refusal {
            return Err(code.into());
        }
        if found.is_none() || how.contains(OpenFlags::TRUNCATE) {
            answer(self.files.change(empty))?;
        }
        self.new_handle(Open { path, kind: found.unwrap_or(Kind::File), flags }).map_err(FsError::trap)
    }

    fn drop(&mut self, handle: Handle) -> wasmtime::Result<()> {
        self.table.delete(Resource::<Open>::new_own(handle.rep()))?;
        self.files_left += 1;
        Ok(())
    }

    fn read(&mut self, file: Handle, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        let length = length.min(LARGEST_TRANSFER as u64);
        let bytes = answer(self.files.read(self.file(&file, DescriptorFlags::READ)?, offset, length))?;
        let at_end = (bytes.len() as u64) < length;
        Ok((bytes, at_end))
    }

    fn write(&mut self, file: Handle, bytes: Vec<u8>, offset: u64) -> FsResult<u64> {
        let (path, length) = (self.file(&file, DescriptorFlags::WRITE)?, bytes.len() as u64);
        answer(self.files.change(FileChange::WriteAt { path, offset: Some(offset), bytes: bytes.into() }))?;
        Ok(length)
    }

    fn read_via_stream(&mut self, file: Handle, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let path = self.file(&file, DescriptorFlags::READ)?;
        let reader: DynInputStream = Box::new(FileReader { files: self.files.clone(), path, offset });
        Ok(self.table.push(reader)?)
    }

    fn write_via_stream(&mut self, file: Handle, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        self.writer(&file, Some(offset))
    }

    fn append_via_stream(&mut self, file: Handle) -> FsResult<Resource<DynOutputStream>> {
        self.writer(&file, None)
    }

    fn set_size(&mut self, file: Handle, size: u64) -> FsResult<()> {
        answer(
            self.files.change(FileChange::Resize { path: self.file(&file, DescriptorFlags::WRITE)?, size }),
        )
    }

    fn read_directory(&mut self, folder: Handle) -> FsResult<Resource<DirectoryEntryStream>> {
        let listing: Listing = answer(self.files.list_folder(self.path_in(&folder, ".")?))?.into_iter();
        self.files_left = self.files_left.checked_sub(1).ok_or(FsError::trap(Overrun::OpenFiles))?;
        Ok(Resource::new_own(self.table.push(listing)?.rep()))
    }

    fn create_directory_at(&mut self, folder: Handle, path: String) -> FsResult<()> {
        let path = self.path_in(&folder, &path)?;
        if matches!(self.kind_of(&path), Ok(Some(_))) {
            return Err(Code::Exist.into());
        }
        answer(self.files.create_folder(path))
    }

    fn remove_directory_at(&mut self, folder: Handle, path: String) -> FsResult<()> {
        let path = self.path_in(&folder, &path)?;
        if matches!(self.kind_of(&path), Ok(Some(kind)) if kind != Kind::Folder) {
            return Err(Code::NotDirectory.into());
        }
        answer(self.files.remove(path, false))
    }

    fn unlink_file_at(&mut self, folder: Handle, path: String) -> FsResult<()> {
        let path = self.path_in(&folder, &path)?;
        if matches!(self.kind_of(&path), Ok(Some(Kind::Folder))) {
            return Err(Code::IsDirectory.into());
        }
        answer(self.files.remove(path, false))
    }

    fn rename_at(&mut self, folder: Handle, from: String, to_folder: Handle, to: String) -> FsResult<()> {
        answer(self.files.rename(self.path_in(&folder, &from)?, self.path_in(&to_folder, &to)?, true))
    }

    fn stat(&mut self, handle: Handle) -> FsResult<DescriptorStat> {
        answer(self.files.stat(self.open(&handle)?.path.clone())).map(wasi_stat)
    }

    fn stat_at(&mut self, folder: Handle, _: PathFlags, path: String) -> FsResult<DescriptorStat> {
        answer(self.files.stat(self.path_in(&folder, &path)?)).map(wasi_stat)
    }

    fn get_flags(&mut self, handle: Handle) -> FsResult<DescriptorFlags> {
        Ok(self.open(&handle)?.flags)
    }

    fn get_type(&mut self, handle: Handle) -> FsResult<DescriptorType> {
        Ok(wasi_type(self.open(&handle)?.kind))
    }

    fn metadata_hash(&mut self, handle: Handle) -> FsResult<MetadataHashValue> {
        self.identity(self.open(&handle)?.path.clone())
    }

    fn metadata_hash_at(
        &mut self,
        folder: Handle,
        _: PathFlags,
        path: String,
    ) -> FsResult<MetadataHashValue> {
        self.identity(self.path_in(&folder, &path)?)
    }

    fn is_same_object(&mut self, one: Handle, other: Handle) -> wasmtime::Result<bool> {
        let [one, other] = [one, other].map(|handle| self.metadata_hash(handle).ok().map(|hash| hash.lower));
        Ok(one.is_some() && one == other)
    }

    // Changes are synced when they are applied, so there is nothing to do for these three.
    fn advise(&mut self, _: Handle, _: u64, _: u64, _: Advice) -> FsResult<()> {
        Ok(())
    }

    fn sync(&mut self, _: Handle) -> FsResult<()> {
        Ok(())
    }

    fn sync_data(&mut self, _: Handle) -> FsResult<()> {
        Ok(())
    }

    // Tools make no links, see through those that exist, and cannot backdate a change.
    fn link_at(&mut self, _: Handle, _: PathFlags, _: String, _: Handle, _: String) -> FsResult<()> {
        Err(Code::NotPermitted.into())
    }

    fn symlink_at(&mut self, _: Handle, _: String, _: String) -> FsResult<()> {
        Err(Code::NotPermitted.into())
    }

    fn readlink_at(&mut self, _: Handle, _: String) -> FsResult<String> {
        Err(Code::Invalid.into())
    }

    fn set_times(&mut self, _: Handle, _: NewTimestamp, _: NewTimestamp) -> FsResult<()> {
        Err(Code::NotPermitted.into())
    }

    fn set_times_at(
        &mut self,
        _: Handle,
        _: PathFlags,
        _: String,
        _: NewTimestamp,
        _: NewTimestamp,
    ) -> FsResult<()> {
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

fn wasi_type(kind: Kind) -> DescriptorType {
    match kind {
        Kind::File => DescriptorType::RegularFile,
        Kind::Folder => DescriptorType::Directory,
        Kind::Link => DescriptorType::SymbolicLink,
        Kind::Other => DescriptorType::Unknown,
    }
}

fn wasi_stat(metadata: Metadata) -> DescriptorStat {
    let time = |nanoseconds: i64| {
        let time = std::time::Duration::from_nanos(nanoseconds.try_into().ok()?);
        Some(Datetime { seconds: time.as_secs(), nanoseconds: time.subsec_nanos() })
    };
    DescriptorStat {
        type_: wasi_type(metadata.kind),
        link_count: 1,
        size: metadata.size,
        data_access_timestamp: time(metadata.accessed),
        data_modification_timestamp: time(metadata.modified),
        status_change_timestamp: time(metadata.modified),
    }
}
