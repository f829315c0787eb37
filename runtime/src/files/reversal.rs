//! What it takes to revert one call's changes, and staging that.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use paperclip_audit::SessionKeys;
use serde::{Deserialize, Serialize};

use super::changes::{Changes, Source};
use super::disk::Stamp;
use super::layer::{Node, Staged};
use super::protected::SLOT_PREFIX;
use super::staging::Staging;
use super::steps::{Obstacle, at};
use super::tree::{Opened, Tree};
use crate::sandbox::protocol::Kind;

/// Hashing takes about a second a gigabyte, which a move otherwise would not.
const MOST_BYTES_COMPARED: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
pub(crate) struct Reversal {
    made: BTreeMap<PathBuf, Made>,
    displaced: BTreeMap<PathBuf, Displaced>,
}

/// What the call put at a path.
#[derive(Serialize, Deserialize)]
enum Made {
    /// With the keyed hash of its contents.
    File(String),
    Folder,
    /// With a digest of all that it was.
    Moved(String),
}

/// What had been at a path.
#[derive(Serialize, Deserialize)]
enum Displaced {
    Saved(Staged),
    MovedTo(PathBuf),
}

impl Reversal {
    /// Reads all that the changes would destroy, unless that is more than `room` bytes.
    pub(crate) fn of(changes: &Changes, tree: Tree, keys: &SessionKeys, mut room: u64) -> io::Result<Self> {
        let (mut made, mut displaced) = (BTreeMap::new(), BTreeMap::new());
        for put in &changes.puts {
            if let Source::Moved(origin) = &put.source {
                displaced.insert(origin.clone(), Displaced::MovedTo(put.path.clone()));
            }
            let what = match (&put.source, &put.hash) {
                (Source::Moved(origin), _) => Made::Moved(digest(tree, origin, &changes.takes, keys)?),
                (_, Some(hash)) => Made::File(hash.clone()),
                (_, None) => Made::Folder,
            };
            made.insert(put.path.clone(), what);
        }
        for path in &changes.destroyed {
            let entry = tree.entry(path)?.ok_or(io::ErrorKind::NotFound)?;
            let saved = match entry.kind() {
                Kind::File => {
                    room = room.checked_sub(entry.size()).ok_or(io::ErrorKind::FileTooLarge)?;
                    Staged::file(tree.read(path, entry.size())?, entry.permissions())
                }
                Kind::Folder => Staged::Folder(entry.permissions()),
                Kind::Link => Staged::Link(tree.read_link(path)?),
                // A socket or a FIFO holds nothing.
                Kind::Other => continue,
            };
            displaced.insert(path.clone(), Displaced::Saved(saved));
        }
        Ok(Self { made, displaced })
    }

    /// The call's steps backwards: what it made is taken out, deepest first, and then the old is put back.
    pub(crate) fn stage<'t>(self, tree: Tree<'t>, keys: &SessionKeys) -> Result<Staging<'t>, Obstacle> {
        let mut staging = Staging::new(tree);
        for (path, made) in self.made.iter().rev() {
            take_out(&mut staging, path, made, self.displaced.contains_key(path), keys).map_err(at(path))?;
        }
        for (path, displaced) in self.displaced {
            let replaces_file = matches!(self.made.get(&path), Some(Made::File(_)));
            put_back(&mut staging, &path, displaced, replaces_file).map_err(at(&path))?;
        }
        Ok(staging)
    }
}

/// [`at`] makes this a conflict.
const EDITED: io::ErrorKind = io::ErrorKind::AlreadyExists;

fn take_out(
    staging: &mut Staging,
    path: &Path,
    made: &Made,
    refilled: bool,
    keys: &SessionKeys,
) -> io::Result<()> {
    match (made, staging.below.entry(path)?.map(|entry| entry.kind())) {
        (Made::File(hash), Some(Kind::File)) => {
            let file = staging.below.open(path)?;
            if let Opened::Disk(_, metadata) = &file {
                staging.depend_on(path, Some(Stamp::of(metadata)));
            }
            if keys.hash_content_from(file)? == *hash { staging.remove(path) } else { Err(EDITED.into()) }
        }
        (Made::Folder, Some(Kind::Folder)) => {
            // Taken before the listing, so that what arrives after it is a conflict.
            staging.depend_on(path, staging.below.entry(path)?.map(|entry| entry.stamp()));
            // A folder that holds someone's later work stays.
            if staging.view().list(path)?.is_empty() { staging.remove(path) } else { Ok(()) }
        }
        (Made::Moved(was), Some(_)) if digest(staging.view(), path, &BTreeSet::new(), keys)? == *was => {
            staging.rename(path, &aside(path))
        }
        (Made::File(_) | Made::Folder, None) if !refilled => Ok(()),
        _ => Err(EDITED.into()),
    }
}

fn put_back(staging: &mut Staging, path: &Path, displaced: Displaced, replaces_file: bool) -> io::Result<()> {
    let kind = |path: &Path| io::Result::Ok(staging.view().entry(path)?.map(|entry| entry.kind()));
    let above = path.parent().ok_or(io::ErrorKind::InvalidFilename)?;
    match (kind(above)?, kind(path)?, &displaced) {
        (Some(Kind::Folder), None, _) => staging.depend_on_absence(path),
        (_, Some(Kind::Folder), Displaced::Saved(Staged::Folder(_))) => return Ok(()),
        _ => return Err(EDITED.into()),
    }
    match displaced {
        Displaced::MovedTo(moved) => staging.rename(&aside(&moved), path),
        Displaced::Saved(Staged::File(bytes, _)) if replaces_file => {
            // A later `chmod` is an edit too.
            let now = staging.below.entry(path)?.and_then(|entry| entry.permissions());
            staging.place(path, Node::New(Staged::File(bytes, now)))
        }
        Displaced::Saved(saved) => staging.place(path, Node::New(saved)),
    }
}

/// Of the names and contents in `top`, less what is taken out of it. Moving an edit back could put it anywhere.
fn digest(tree: Tree, top: &Path, taken: &BTreeSet<PathBuf>, keys: &SessionKeys) -> io::Result<String> {
    let (mut pending, mut parts, mut room) = (vec![top.to_owned()], Vec::new(), MOST_BYTES_COMPARED);
    while let Some(path) = pending.pop() {
        let entry = tree.entry(&path)?.ok_or(io::ErrorKind::NotFound)?;
        room = room.checked_sub(entry.size()).ok_or_else(|| io::Error::other("it moved more than 1 GiB"))?;
        let contents = match entry.kind() {
            Kind::File => format!("file {}", keys.hash_content_from(tree.open(&path)?)?),
            Kind::Link => format!("link {}", tree.read_link(&path)?.display()),
            Kind::Other => continue,
            Kind::Folder => {
                let inside = tree.list(&path)?.into_keys().map(|name| path.join(name));
                pending.extend(inside.filter(|path| !taken.contains(path)));
                "folder".into()
            }
        };
        parts.extend([path.strip_prefix(top).map_err(io::Error::other)?.display().to_string(), contents]);
    }
    Ok(crate::digest::sha256_of_all(parts.iter().map(String::as_bytes)))
}

/// Where a moved thing waits, in the staging alone, as two may have changed places.
fn aside(path: &Path) -> PathBuf {
    format!("/{SLOT_PREFIX}{}", crate::digest::sha256(path.as_os_str().as_encoded_bytes())).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The encoding has no names, so a new order of fields or variants needs a new version of the store.
    #[test]
    fn version_1_is_encoded_as_it_always_was() {
        let paths = || ["a", "b", "c"].map(PathBuf::from).into_iter();
        let displaced = [Displaced::Saved(Staged::Link("l".into())), Displaced::MovedTo("c".into())];
        let reversal = Reversal {
            made: paths().zip([Made::File("h".into()), Made::Folder, Made::Moved("d".into())]).collect(),
            displaced: paths().zip(displaced).collect(),
        };
        assert_eq!(
            hex::encode(postcard::to_stdvec(&reversal).unwrap()),
            "0301610001680162010163020164020161000201\
            6c0162010163"
        );
    }
}
