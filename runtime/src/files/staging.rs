//! A call's changes, held in memory over the disk. The call sees both together, and nobody else sees the changes.
//!
//! Every path here has been resolved and judged already.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::disk::{Disk, Stamp, kind_of, present};
use super::resolve::UnicodeNames;
use crate::sandbox::protocol::Kind;

pub(crate) struct Staging<'d> {
    pub(super) disk: &'d Disk,
    /// In this order a folder is followed directly by all that is inside it.
    pub(super) nodes: BTreeMap<PathBuf, Node>,
    /// The state of each path on the disk when the call first depended on it.
    pub(super) first_seen: HashMap<PathBuf, Option<Stamp>>,
    pub(super) unicode_names: RefCell<UnicodeNames>,
}

/// Takes the place of whatever is at its path, and of everything inside that.
pub(super) enum Node {
    File(StagedFile),
    Folder,
    /// What is at this path on the disk.
    Moved(PathBuf),
    Gone,
}

pub(super) struct StagedFile {
    pub(super) bytes: Vec<u8>,
    /// Those of the file that it replaces.
    pub(super) permissions: Option<Permissions>,
}

#[derive(Clone, Copy)]
pub(super) struct Permissions {
    pub(super) mode: u32,
    pub(super) user: u32,
    pub(super) group: u32,
}

pub(super) enum Location<'a> {
    Disk(Cow<'a, Path>),
    File(&'a StagedFile),
    Folder,
    Missing,
}

impl<'d> Staging<'d> {
    pub(crate) fn new(disk: &'d Disk) -> Self {
        Self { disk, nodes: BTreeMap::new(), first_seen: HashMap::new(), unicode_names: RefCell::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(super) fn locate<'a>(&'a self, path: &'a Path) -> Location<'a> {
        match self.nodes.get(path) {
            Some(Node::File(file)) => Location::File(file),
            Some(Node::Folder) => Location::Folder,
            Some(Node::Moved(origin)) => Location::Disk(origin.into()),
            Some(Node::Gone) => Location::Missing,
            None => self.underneath(path).map_or(Location::Missing, Location::Disk),
        }
    }

    /// The path on the disk that a node at `path` hides, if any could be hidden.
    pub(super) fn underneath<'a>(&self, path: &'a Path) -> Option<Cow<'a, Path>> {
        if self.is_empty() {
            return Some(path.into());
        }
        match path.ancestors().skip(1).find_map(|above| self.nodes.get_key_value(above)) {
            None => Some(path.into()),
            Some((above, Node::Moved(origin))) => Some(origin.join(path.strip_prefix(above).ok()?).into()),
            Some(_) => None,
        }
    }

    /// A link may lead through any folder, so this and `read_link` go by name rather than through a handle.
    pub(super) fn kind(&self, path: &Path) -> io::Result<Option<Kind>> {
        Ok(match self.locate(path) {
            Location::Disk(path) => {
                present(fs::symlink_metadata(path))?.map(|found| kind_of(found.file_type()))
            }
            Location::File(_) => Some(Kind::File),
            Location::Folder => Some(Kind::Folder),
            Location::Missing => None,
        })
    }

    pub(super) fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        match self.locate(path) {
            Location::Disk(path) => fs::read_link(path),
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    /// Everything in a folder, hidden from the call or not, sorted by name.
    pub(super) fn list(&self, folder: &Path) -> io::Result<BTreeMap<OsString, Kind>> {
        let mut entries: BTreeMap<_, _> = match self.locate(folder) {
            Location::Disk(path) => self.disk.list(&path)?.into_iter().collect(),
            Location::Folder => BTreeMap::new(),
            Location::File(_) => return Err(io::ErrorKind::NotADirectory.into()),
            Location::Missing => return Err(io::ErrorKind::NotFound.into()),
        };
        for path in self.staged_inside(folder).filter(|path| path.parent() == Some(folder)) {
            let name = path.file_name().unwrap_or_default();
            match self.kind(path)? {
                Some(kind) => entries.insert(name.to_owned(), kind),
                None => entries.remove(name),
            };
        }
        Ok(entries)
    }

    pub(super) fn staged_inside<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let after = self.nodes.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after.map(|(path, _)| path).take_while(move |path| path.starts_with(folder))
    }

    /// Notes that the call depends on this state of a path on the disk.
    pub(super) fn depend_on(&mut self, on_disk: &Path, state: Option<&Metadata>) {
        self.first_seen.entry(on_disk.to_owned()).or_insert(state.map(Stamp::of));
    }

    /// Notes that nothing was found at `path`, so that what appears there later is a conflict and is not displaced.
    pub(super) fn depend_on_absence(&mut self, path: &Path) {
        if let Location::Disk(on_disk) = self.locate(path) {
            let on_disk = on_disk.into_owned();
            self.depend_on(&on_disk, None);
        }
    }

    pub(super) fn write(&mut self, path: &Path, bytes: Vec<u8>) -> io::Result<()> {
        let permissions = self.permissions(path)?;
        self.place(path, Node::File(StagedFile { bytes, permissions }))
    }

    pub(super) fn staged_bytes(&mut self, path: &Path) -> Option<&mut Vec<u8>> {
        match self.nodes.get_mut(path)? {
            Node::File(file) => Some(&mut file.bytes),
            _ => None,
        }
    }

    pub(super) fn create_folder(&mut self, path: &Path) -> io::Result<()> {
        self.depend_on_absence(path);
        self.place(path, Node::Folder)
    }

    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.take_inside(path);
        self.place(path, Node::Gone)
    }

    /// Whatever is at `to` is replaced.
    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let (inside, replaced) = (self.take_inside(from), self.permissions(to)?);
        let node = match self.nodes.remove(from) {
            Some(Node::File(file)) => {
                Node::File(StagedFile { permissions: file.permissions.or(replaced), ..file })
            }
            Some(node) => node,
            None => Node::Moved(self.underneath(from).ok_or(io::ErrorKind::NotFound)?.into_owned()),
        };
        self.place(from, Node::Gone)?;
        self.take_inside(to);
        self.place(to, node)?;
        let renamed = |(path, node): (PathBuf, Node)| Some((to.join(path.strip_prefix(from).ok()?), node));
        self.nodes.extend(inside.into_iter().filter_map(renamed));
        Ok(())
    }

    fn place(&mut self, path: &Path, node: Node) -> io::Result<()> {
        let hidden = self.underneath(path);
        let prior = hidden.as_deref().map(|hidden| self.disk.metadata(hidden)).transpose()?.flatten();
        if let Some(hidden) = &hidden {
            self.depend_on(hidden, prior.as_ref());
        }
        let changes_nothing = match &node {
            Node::Gone => prior.is_none(),
            Node::Moved(origin) => hidden.as_deref() == Some(origin),
            Node::File(_) | Node::Folder => false,
        };
        if changes_nothing {
            self.nodes.remove(path);
        } else {
            self.nodes.insert(path.to_owned(), node);
        }
        Ok(())
    }

    fn take_inside(&mut self, folder: &Path) -> Vec<(PathBuf, Node)> {
        let paths: Vec<_> = self.staged_inside(folder).cloned().collect();
        paths.iter().filter_map(|path| self.nodes.remove_entry(path)).collect()
    }

    fn permissions(&self, path: &Path) -> io::Result<Option<Permissions>> {
        // As when a file is written in place, the set-id bits do not survive.
        let of =
            |file: Metadata| Permissions { mode: file.mode() & 0o777, user: file.uid(), group: file.gid() };
        Ok(match self.locate(path) {
            Location::Disk(path) => self.disk.metadata(&path)?.filter(Metadata::is_file).map(of),
            Location::File(file) => file.permissions,
            Location::Folder | Location::Missing => None,
        })
    }
}
