//! Follows links by name, to find out what a path really leads to. It opens no file.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::layer::Location;
use super::staging::Staging;
use crate::sandbox::protocol::Kind;

pub(crate) const MOST_LINKS: usize = 40;

/// For each folder below that has been searched, the one entry that has each composed name, or `None` if several do.
pub(super) type UnicodeNames = HashMap<PathBuf, HashMap<String, Option<OsString>>>;

/// Where a path leads.
pub(crate) struct Place {
    /// Absolute, and through no link.
    pub(crate) real: PathBuf,
    /// None if nothing is there.
    pub(crate) kind: Option<Kind>,
}

/// What to do when the last name in a path is a link.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum LastLink {
    Follow,
    /// As a move or a delete does.
    Keep,
}

/// `named` is absolute and normalised. A link that dangles leads to where its target would be.
pub(crate) fn resolve(staging: &Staging, named: &Path, last_link: LastLink) -> io::Result<Place> {
    let view = staging.view();
    let (mut real, rest) = match view.disk.root_of(named) {
        Some((root, rest)) => (root.path.clone(), rest),
        None => (PathBuf::new(), named),
    };
    let mut pending = last_first(rest);
    let (mut kind, mut links) = (Some(Kind::Folder), 0);
    while let Some(name) = pending.pop() {
        let in_folder = kind == Some(Kind::Folder);
        if name == ".." {
            real.pop();
        } else {
            real.push(&name);
        }
        kind = view.kind(&real)?;
        if kind.is_none()
            && in_folder
            && !staging.takes_names_exactly
            && let Some((other_form, its_kind)) = in_another_unicode_form(staging, &real)
        {
            real.set_file_name(other_form);
            kind = Some(its_kind);
        }
        if kind == Some(Kind::Link) && (last_link == LastLink::Follow || !pending.is_empty()) {
            links += 1;
            if links > MOST_LINKS {
                return Err(rustix::io::Errno::LOOP.into());
            }
            pending.extend(last_first(&view.read_link(&real)?));
            real.pop();
            kind = Some(Kind::Folder);
        }
    }
    if real.to_str().is_none() {
        return Err(io::Error::new(io::ErrorKind::InvalidFilename, "it leads to a name that is not UTF-8"));
    }
    Ok(Place { real, kind })
}

pub(crate) fn last_first(path: &Path) -> Vec<OsString> {
    path.components()
        .rev()
        .filter(|part| *part != Component::CurDir)
        .map(|part| part.as_os_str().into())
        .collect()
}

/// Models write "é" as one character, whichever way the file's name has it.
fn in_another_unicode_form(staging: &Staging, missing: &Path) -> Option<(OsString, Kind)> {
    let composed =
        |name: &OsStr| name.to_str().filter(|name| !name.is_ascii()).map(|name| name.nfc().collect());
    let wanted: String = composed(missing.file_name()?)?;
    // What is below does not change during the call, so it is listed once.
    let Location::Below(folder) = staging.layer.locate(missing.parent()?.into()) else { return None };
    let by_composed_name = |folder: &PathBuf| {
        let mut names = HashMap::new();
        for name in staging.below.list(folder).unwrap_or_default().into_keys() {
            if let Some(key) = composed(&name) {
                names.entry(key).and_modify(|only| *only = None).or_insert(Some(name));
            }
        }
        names
    };
    let mut folders = staging.unicode_names.borrow_mut();
    let name = folders.entry(folder.into()).or_insert_with_key(by_composed_name).get(&wanted)?.clone()?;
    let kind = staging.view().kind(&missing.with_file_name(&name)).ok()??;
    Some((name, kind))
}
