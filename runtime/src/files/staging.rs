//! A call's changes, held in memory over the disk. The call sees both together, and nobody else sees the changes.
//!
//! Every path here has been resolved and judged already.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::Stamp;
use super::layer::{Layer, Location, Node, Permissions, Staged};
use super::resolve::UnicodeNames;
use super::tree::{Entry, Tree};
use crate::sandbox::protocol::Kind;

/// To `chown`, this id means no change.
const OWN: u32 = u32::MAX;

pub(crate) struct Staging<'t> {
    pub(super) below: Tree<'t>,
    pub(super) layer: Layer,
    /// The state of each path below when the call first depended on it.
    pub(super) first_seen: HashMap<PathBuf, Option<Stamp>>,
    pub(super) unicode_names: RefCell<UnicodeNames>,
    /// A program, unlike a model, means the very bytes of a name.
    pub(super) takes_names_exactly: bool,
}

impl<'t> Staging<'t> {
    pub(crate) fn new(below: Tree<'t>) -> Self {
        Self {
            below,
            layer: Layer::default(),
            first_seen: HashMap::new(),
            unicode_names: RefCell::default(),
            takes_names_exactly: false,
        }
    }

    pub(super) fn view(&self) -> Tree<'_> {
        self.below.under(&self.layer)
    }

    /// Notes that the call depends on this state of a path below.
    pub(super) fn depend_on(&mut self, below: &Path, state: Option<Stamp>) {
        self.first_seen.entry(below.to_owned()).or_insert(state);
    }

    /// Notes that nothing was found at `path`, so that what appears there later is a conflict and is not displaced.
    pub(super) fn depend_on_absence(&mut self, path: &Path) {
        if let Location::Below(below) = self.layer.locate(path.into()) {
            self.depend_on(&below, None);
        }
    }

    pub(super) fn write(&mut self, path: &Path, bytes: Vec<u8>) -> io::Result<()> {
        self.place(path, Node::New(Staged::file(bytes, self.permissions(path)?)))
    }

    pub(super) fn staged_bytes(&mut self, path: &Path) -> Option<&mut Vec<u8>> {
        match self.layer.0.get_mut(path)? {
            Node::New(Staged::File(bytes, _)) => Some(&mut **Arc::make_mut(bytes)),
            _ => None,
        }
    }

    /// For a file or a folder that is staged. Nothing is ever made writable by everyone.
    pub(super) fn set_mode(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        let (kept, mode) = match self.layer.0.get_mut(path) {
            Some(Node::New(Staged::File(_, kept))) => (kept, mode),
            Some(Node::New(Staged::Folder(kept))) => (kept, mode | 0o700),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        *kept = Some(Permissions {
            mode: mode & 0o775,
            ..kept.unwrap_or(Permissions { mode, user: OWN, group: OWN })
        });
        Ok(())
    }

    pub(super) fn create_folder(&mut self, path: &Path) -> io::Result<()> {
        self.depend_on_absence(path);
        self.place(path, Node::New(Staged::Folder(None)))
    }

    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.layer.take_inside(path);
        self.place(path, Node::Gone)
    }

    /// Whatever is at `to` is replaced.
    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let (inside, replaced) = (self.layer.take_inside(from), self.permissions(to)?);
        let node = match self.layer.0.remove(from) {
            // A new file that takes another's place is that one's owner's, as programs mean it to be.
            Some(Node::New(Staged::File(bytes, Some(own @ Permissions { user: OWN, mode, .. })))) => {
                Node::New(Staged::File(bytes, Some(Permissions { mode, ..replaced.unwrap_or(own) })))
            }
            Some(Node::New(Staged::File(bytes, kept))) => Node::New(Staged::File(bytes, kept.or(replaced))),
            Some(node) => node,
            None => Node::Moved(self.layer.underneath(from.into()).ok_or(io::ErrorKind::NotFound)?.into()),
        };
        self.place(from, Node::Gone)?;
        self.layer.take_inside(to);
        self.place(to, node)?;
        let renamed = |(path, node): (PathBuf, Node)| Some((to.join(path.strip_prefix(from).ok()?), node));
        self.layer.0.extend(inside.into_iter().filter_map(renamed));
        Ok(())
    }

    pub(super) fn place(&mut self, path: &Path, node: Node) -> io::Result<()> {
        let hidden = self.layer.underneath(path.into());
        let prior = hidden.as_deref().map(|hidden| self.below.entry(hidden)).transpose()?.flatten();
        if let Some(hidden) = &hidden {
            self.depend_on(hidden, prior.as_ref().map(Entry::stamp));
        }
        let changes_nothing = match &node {
            Node::Gone => prior.is_none(),
            Node::Moved(origin) => hidden.as_deref() == Some(origin),
            Node::New(_) => false,
        };
        if changes_nothing {
            self.layer.0.remove(path);
        } else {
            self.layer.0.insert(path.to_owned(), node);
        }
        Ok(())
    }

    /// Those of the file at `path`, for the one that replaces it.
    pub(super) fn permissions(&self, path: &Path) -> io::Result<Option<Permissions>> {
        Ok(self.view().entry(path)?.filter(|old| old.kind() == Kind::File).and_then(|old| old.permissions()))
    }
}

/// Appends if there is no offset, and fills any gap with zeros. The caller has bounded the growth.
pub(crate) fn write_into(contents: &mut Vec<u8>, offset: Option<u64>, bytes: &[u8]) -> io::Result<()> {
    let mut file = io::Cursor::new(contents);
    file.set_position(offset.unwrap_or(file.get_ref().len() as u64));
    file.write_all(bytes)
}
