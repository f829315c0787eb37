//! The parts of the disk that a native program reaches without a grant.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::names::inside;

/// Programs, libraries and their data. Nothing here tells of the machine's users or its network.
#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store",
    "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec", "/usr/include", "/usr/share",
    "/usr/local/bin", "/usr/local/lib", "/usr/local/lib64", "/usr/local/libexec", "/usr/local/include",
    "/usr/local/share",
    "/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/timezone", "/etc/locale.alias",
    "/etc/mime.types", "/etc/os-release", "/etc/fonts", "/etc/ssl/openssl.cnf",
    "/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu",
];
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Zone {
    Readable,
    /// It can be opened to write, but not changed.
    Device,
    /// The operator's `unsafe_direct_writes`.
    Writable,
    /// The program's home and temporary folders, which end with it.
    Scratch,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct View {
    /// A workspace is here with no zone, so that it stays the broker's even inside a system folder.
    zones: Vec<(PathBuf, Option<Zone>)>,
    /// Folders that the operator has named. The program may know that they exist.
    landmarks: Vec<PathBuf>,
    pub(crate) scratch: PathBuf,
}

impl View {
    pub(super) fn new(workspaces: impl Iterator<Item = PathBuf>, scratch: PathBuf) -> Self {
        let fixed = |paths: &'static [&str], zone| paths.iter().map(move |path| (path.into(), Some(zone)));
        let zones = fixed(SYSTEM, Zone::Readable).chain(fixed(DEVICES, Zone::Device));
        let zones =
            workspaces.map(|path| (path, None)).chain(zones).chain([(scratch.clone(), Some(Zone::Scratch))]);
        Self { zones: zones.collect(), landmarks: Vec::new(), scratch }
    }

    /// As it is named, and as it resolves.
    pub(super) fn add(&mut self, path: &Path, zone: Zone) {
        self.zones.extend(both_forms(path).map(|path| (path, Some(zone))));
    }

    pub(super) fn add_landmark(&mut self, folder: &Path) {
        self.landmarks.extend(both_forms(folder));
    }

    /// That of the innermost folder that holds `path`.
    pub(crate) fn zone(&self, path: &Path) -> Option<Zone> {
        let holding = self.zones.iter().filter(|(top, _)| inside(path, top).is_some());
        holding.max_by_key(|(top, _)| top.as_os_str().len())?.1
    }

    pub(crate) fn direct(&self) -> impl Iterator<Item = (&Path, Zone)> {
        self.zones.iter().filter_map(|(path, zone)| Some((path.as_path(), (*zone)?)))
    }

    /// Where to start following a path from, and the rest of it. The way to a workspace has no link.
    pub(crate) fn split_at_workspace<'p>(&self, path: &'p Path) -> (PathBuf, &'p Path) {
        let mut workspaces = self.zones.iter().filter(|(_, zone)| zone.is_none());
        let split = workspaces.find_map(|(top, _)| Some((top.clone(), path.strip_prefix(top).ok()?)));
        split.unwrap_or((PathBuf::new(), path))
    }

    /// Whether it is below the top of a workspace.
    pub(crate) fn is_in_workspace(&self, path: &Path) -> bool {
        self.zones.iter().any(|(top, zone)| zone.is_none() && path != top && inside(path, top).is_some())
    }

    /// Whether it is a workspace, a landmark, or a folder above one of those or above a zone.
    pub(crate) fn is_on_the_way(&self, path: &Path) -> bool {
        self.known().any(|known| inside(known, path).is_some())
    }

    /// The names in `folder` that are on the way.
    pub(crate) fn ways_from(&self, folder: &Path) -> BTreeSet<&OsStr> {
        self.known().filter_map(|known| inside(known, folder)?.iter().next()).collect()
    }

    fn known(&self) -> impl Iterator<Item = &PathBuf> {
        self.zones.iter().map(|(top, _)| top).chain(&self.landmarks)
    }

    /// The proxy's, which the program is to trust.
    pub(crate) fn certificate(&self) -> PathBuf {
        self.scratch.join("proxy.pem")
    }
}

fn both_forms(path: &Path) -> impl Iterator<Item = PathBuf> {
    let named = crate::files::names::normalised(Path::new("/"), path);
    path.canonicalize().ok().filter(|real| *real != named).into_iter().chain([named])
}
