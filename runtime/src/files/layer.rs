//! The changes of one call, as a layer over whatever lies below it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// In this order a folder is followed directly by all that is inside it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Layer(pub(super) BTreeMap<PathBuf, Node>);

/// Takes the place of whatever is at its path, and of everything inside that.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Node {
    New(Staged),
    /// What is at this path below.
    Moved(PathBuf),
    Gone,
}

/// Something that is not on the disk. It has permissions if it stands for something that had them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Staged {
    File(Arc<ByteBuf>, Option<Permissions>),
    Folder(Option<Permissions>),
    /// Only an undo makes one.
    Link(PathBuf),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Permissions {
    pub(super) mode: u32,
    pub(super) user: u32,
    pub(super) group: u32,
}

pub(super) enum Location<'a, 'p> {
    Below(Cow<'p, Path>),
    Staged(&'a Staged),
    Missing,
}

impl Layer {
    /// An empty folder at `root`, with only these files in it.
    pub(crate) fn replacing(root: &Path, files: impl Iterator<Item = (PathBuf, Vec<u8>)>) -> Self {
        let folder = Node::New(Staged::Folder(None));
        let mut nodes = BTreeMap::from([(root.to_owned(), folder.clone())]);
        for (path, bytes) in files {
            let above = path.ancestors().skip(1).take_while(|above| above.starts_with(root));
            nodes.extend(above.map(|above| (above.to_owned(), folder.clone())));
            nodes.insert(path, Node::New(Staged::file(bytes, None)));
        }
        Self(nodes)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Becomes the one layer that shows what `upper` over this one did.
    pub(crate) fn absorb(&mut self, upper: Layer) {
        // A move takes along what this layer has staged at its origin, so that is read before anything is replaced.
        let resolved = |(path, node): (PathBuf, Node)| {
            let Node::Moved(origin) = &node else { return (path, node, Vec::new()) };
            let moved_along = |inside: &PathBuf| {
                Some((path.join(inside.strip_prefix(origin).ok()?), self.0.get(inside)?.clone()))
            };
            let inside: Vec<_> = self.inside(origin).filter_map(moved_along).collect();
            let node = match self.locate(origin.into()) {
                Location::Below(below) => Node::Moved(below.into()),
                Location::Staged(staged) => Node::New(staged.clone()),
                Location::Missing => Node::Gone,
            };
            (path, node, inside)
        };
        for (path, node, inside) in upper.0.into_iter().map(resolved).collect::<Vec<_>>() {
            self.take_inside(&path);
            self.0.insert(path, node);
            self.0.extend(inside);
        }
    }

    /// The bytes of the files in it.
    pub(crate) fn size(&self) -> u64 {
        self.0.values().map(|node| if let Node::New(staged) = node { staged.size() } else { 0 }).sum()
    }

    pub(super) fn locate<'a, 'p>(&'a self, path: Cow<'p, Path>) -> Location<'a, 'p> {
        match self.0.get(&*path) {
            Some(Node::New(staged)) => Location::Staged(staged),
            Some(Node::Moved(origin)) => Location::Below(origin.clone().into()),
            Some(Node::Gone) => Location::Missing,
            None => self.underneath(path).map_or(Location::Missing, Location::Below),
        }
    }

    /// The path below that a node at `path` hides, if any could be hidden.
    pub(super) fn underneath<'a>(&self, path: Cow<'a, Path>) -> Option<Cow<'a, Path>> {
        if self.is_empty() {
            return Some(path);
        }
        match path.ancestors().skip(1).find_map(|above| self.0.get_key_value(above)) {
            None => Some(path),
            Some((above, Node::Moved(origin))) => Some(origin.join(path.strip_prefix(above).ok()?).into()),
            Some(_) => None,
        }
    }

    pub(super) fn inside<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let after = self.0.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after.map(|(path, _)| path).take_while(move |path| path.starts_with(folder))
    }

    pub(super) fn take_inside(&mut self, folder: &Path) -> Vec<(PathBuf, Node)> {
        let paths: Vec<_> = self.inside(folder).cloned().collect();
        paths.iter().filter_map(|path| self.0.remove_entry(path)).collect()
    }
}

impl Staged {
    pub(super) fn file(bytes: Vec<u8>, permissions: Option<Permissions>) -> Self {
        Self::File(Arc::new(bytes.into()), permissions)
    }

    pub(super) fn size(&self) -> u64 {
        if let Self::File(bytes, _) = self { bytes.len() as u64 } else { 0 }
    }
}
