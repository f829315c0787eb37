//! The operations that take a path, with the errors that Linux would give.

use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode as Code;
use wasmtime_wasi::p2::bindings::sync::filesystem::types::OpenFlags;

use super::contents::Known;
use super::{Location, Open, OpenFiles, Status, answer};
use crate::files::names::normalised;
use crate::files::resolve::LastLink;
use crate::sandbox::protocol::{FileChange, Found, Intent, Kind, Metadata};
use crate::worker::bindings::paperclip::tool::files::Host as _;

const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 4095;

/// A path that a program gave, beneath the folder that it gave it for.
pub(crate) struct Target {
    named: PathBuf,
    /// It ended in `/` or `.`.
    must_be_folder: bool,
    /// It ended in `.` or `..`.
    nameless: bool,
}

impl OpenFiles {
    /// WASI keeps a path beneath its folder. This is for programs that expect that; the broker does not rely on it.
    pub(crate) fn target(&self, folder: &Open, path: &str) -> FsResult<Target> {
        let depth = Path::new(path).components().try_fold(0_usize, |depth, part| match part {
            Component::Normal(_) => Some(depth + 1),
            Component::CurDir => Some(depth),
            Component::ParentDir => depth.checked_sub(1),
            Component::RootDir | Component::Prefix(_) => None,
        });
        let named = normalised(&folder.location.lock().named, Path::new(path));
        let too_long =
            named.as_os_str().len() > LONGEST_PATH || path.split('/').any(|name| name.len() > LONGEST_NAME);
        refuse([
            (folder.kind != Kind::Folder, Code::NotDirectory),
            (path.contains('\0'), Code::Invalid),
            (depth.is_none(), Code::NotPermitted),
            (too_long, Code::NameTooLong),
            (path.is_empty() || self.unlinked.contains_key(&folder.identity), Code::NoEntry),
        ])?;
        let nameless = matches!(path.trim_end_matches('/').rsplit('/').next(), Some("." | ".."));
        Ok(Target { named, must_be_folder: nameless || path.ends_with('/'), nameless })
    }

    pub(crate) fn open(
        &mut self,
        target: &Target,
        last_link: LastLink,
        how: OpenFlags,
        to_write: bool,
    ) -> FsResult<Open> {
        let [create, truncate, folder] =
            [OpenFlags::CREATE, OpenFlags::TRUNCATE, OpenFlags::DIRECTORY].map(|flag| how.contains(flag));
        refuse([(folder && (create || truncate), Code::Invalid)])?;
        let (changes, exclusive) = (to_write || truncate, create && how.contains(OpenFlags::EXCLUSIVE));
        let last_link = if exclusive { LastLink::Keep } else { target.or_follow(last_link) };
        let (location, found) =
            self.find(target, last_link, if changes { Intent::Write } else { Intent::Read })?;
        let kind = found.map_or(Kind::File, |metadata| metadata.kind);
        refuse([
            (found.is_none() && !create, Code::NoEntry),
            (found.is_none() && target.must_be_folder, Code::IsDirectory),
            (found.is_some() && exclusive, Code::Exist),
            (kind == Kind::Link, Code::Loop),
            (kind == Kind::Folder && (changes || create), Code::IsDirectory),
            (kind != Kind::Folder && folder, Code::NotDirectory),
            (kind == Kind::Other, Code::Unsupported),
        ])?;
        let open = self.track(location, kind);
        if found.is_none() || truncate {
            answer(self.files.write(open.path(), Vec::new()))?;
            self.note_modified(open.identity);
        } else {
            *self.known(open.identity) = Known::default();
            self.known(open.identity).metadata = found;
        }
        Ok(open)
    }

    pub(crate) fn stat_at(&mut self, target: &Target, last_link: LastLink) -> FsResult<Status> {
        let (location, found) = self.find(target, target.or_follow(last_link), Intent::Look)?;
        Ok(self.status(self.identities.of(&location.real), found.ok_or(Code::NoEntry)?))
    }

    /// Gives where the link leads in the end, from its folder, if the call may see that.
    pub(crate) fn read_link(&mut self, target: &Target) -> FsResult<String> {
        let (link, found) = self.find(target, target.or_follow(LastLink::Keep), Intent::Look)?;
        refuse([(found.ok_or(Code::NoEntry)?.kind != Kind::Link, Code::Invalid)])?;
        let real = PathBuf::from(answer(self.files.resolve(link.path()))?);
        let mut folders = link.real.ancestors().skip(1).enumerate();
        let shared = folders.find_map(|(up, folder)| Some((up, real.strip_prefix(folder).ok()?)));
        let (up, rest) = shared.ok_or(Code::Invalid)?;
        let way: PathBuf = std::iter::repeat_n(Component::ParentDir, up).chain(rest.components()).collect();
        Ok(if way.as_os_str().is_empty() { ".".into() } else { way.to_string_lossy().into_owned() })
    }

    pub(crate) fn create_folder(&mut self, target: &Target) -> FsResult<()> {
        let name = Target { named: target.named.clone(), must_be_folder: false, ..*target };
        let location = match self.find(&name, LastLink::Keep, Intent::Look) {
            Ok((_, Some(_))) => return Err(Code::Exist.into()),
            Ok((location, None)) => location,
            // A folder above a grant can be made though it cannot be looked for. If not, the attempt must count.
            Err(error) if error.downcast_ref() == Some(&Code::Access) => {
                Location { named: name.named.clone(), real: name.named }
            }
            Err(error) => return Err(error),
        };
        answer(self.files.create_folder(location.path()))?;
        self.note_modified(self.identities.of(&location.real));
        Ok(())
    }

    pub(crate) fn remove(&mut self, target: &Target, folder: bool) -> FsResult<()> {
        let (location, found) = self.find(target, LastLink::Keep, Intent::Write)?;
        let is_folder = found.ok_or(Code::NoEntry)?.kind == Kind::Folder;
        refuse([
            (is_folder && !folder, Code::IsDirectory),
            (!is_folder && folder, Code::NotDirectory),
            (target.nameless, Code::Invalid),
        ])?;
        self.displace(&location, found, FileChange::Remove { path: location.path(), recursive: false })?;
        self.identities.remove(&location.real);
        Ok(())
    }

    pub(crate) fn rename(&mut self, source: &Target, target: &Target) -> FsResult<()> {
        let (from, moved) = self.find(source, LastLink::Keep, Intent::Write)?;
        let (to, replaced) = self.find(target, LastLink::Keep, Intent::Write)?;
        let is_folder = moved.ok_or(Code::NoEntry)?.kind == Kind::Folder;
        refuse([(source.nameless || target.nameless, Code::Busy)])?;
        if from.real == to.real {
            return Ok(());
        }
        refuse([
            (target.must_be_folder && !is_folder, Code::NotDirectory),
            (to.real.starts_with(&from.real), Code::Invalid),
            (from.real.starts_with(&to.real), Code::NotEmpty),
        ])?;
        self.displace(&to, replaced, FileChange::Rename { from: from.path(), to: to.path(), replace: true })?;
        self.identities.rename(&from.real, &to.real);
        for open in self.locations() {
            let mut open = open.lock();
            if let Ok(rest) = open.real.strip_prefix(&from.real) {
                *open = Location { named: normalised(&to.named, rest), real: normalised(&to.real, rest) };
            }
        }
        if is_folder {
            self.go_round_links();
        }
        Ok(())
    }

    /// Makes a change that takes away what is at `place`, which stays for those who have it open.
    fn displace(&mut self, place: &Location, found: Option<Metadata>, change: FileChange) -> FsResult<()> {
        let identity = self.identities.of(&place.real);
        let is_open = self.locations().any(|open| open.lock().real == place.real);
        let rescued = found.filter(|_| is_open).map(|found| self.rescue(place.path(), found)).transpose()?;
        answer(self.files.change(change))?;
        self.unlinked.extend(rescued.map(|unlinked| (identity, unlinked)));
        self.open.retain(|open| open.upgrade().is_some_and(|open| open.lock().real != place.real));
        if found.is_some_and(|found| found.kind == Kind::Link) {
            self.go_round_links();
        }
        Ok(())
    }

    /// A link has gone, or may have moved with its folder, and any name that a program gave may lead through it.
    fn go_round_links(&self) {
        for open in self.locations() {
            let Location { named, real } = &mut *open.lock();
            named.clone_from(real);
        }
    }

    /// Gives no metadata if the path is free, in a folder where it could be made.
    fn find(
        &mut self,
        target: &Target,
        last_link: LastLink,
        intent: Intent,
    ) -> FsResult<(Location, Option<Metadata>)> {
        let path = target.named.to_string_lossy().into_owned();
        let (real, found) = match answer(self.files.find(path, last_link, intent))? {
            Found::Present { metadata, .. } if target.must_be_folder && metadata.kind != Kind::Folder => {
                return Err(Code::NotDirectory.into());
            }
            Found::Present { real, metadata } => (real, Some(metadata)),
            Found::Free { real } => (real, None),
            Found::NoFolder => return Err(Code::NoEntry.into()),
            Found::InAFile => return Err(Code::NotDirectory.into()),
            Found::Loop => return Err(Code::Loop.into()),
        };
        Ok((Location { named: target.named.clone(), real }, found))
    }

    fn locations(&self) -> impl Iterator<Item = Arc<Mutex<Location>>> {
        self.open.iter().filter_map(Weak::upgrade)
    }
}

impl Target {
    /// A final slash means what a link leads to.
    fn or_follow(&self, last_link: LastLink) -> LastLink {
        if self.must_be_folder { LastLink::Follow } else { last_link }
    }
}

/// Fails with the first code whose condition holds.
fn refuse<const N: usize>(cases: [(bool, Code); N]) -> FsResult<()> {
    cases.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, code)| Err(code.into()))
}
