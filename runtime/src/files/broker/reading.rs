//! The requests that change nothing. A worker is sent bytes and never a descriptor, so nothing outlives the call.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use paperclip_guardrails::{Access, Verdict};
use rustix::buffer::spare_capacity;
use serde_bytes::ByteBuf;

use super::{Broker, Purpose, Refusal};
use crate::files::disk::{Stamp, not_a_file};
use crate::files::hard_links::{RestrictedFiles, has_several_names};
use crate::files::layer::Location;
use crate::files::resolve::{LastLink, Place};
use crate::files::tree::Opened;
use crate::judgement::accessing_target;
use crate::sandbox::protocol::{Entry, Kind, Metadata};

/// Bytes of the files that travel with a call. Past this, a round trip costs little beside the copying.
const MOST_SENT_AHEAD: u64 = 64 << 10;

impl<'g> Broker<'g> {
    /// The whole contents of those of `paths` that are small files.
    pub(crate) fn read_ahead(&mut self, paths: &[String]) -> Vec<(String, ByteBuf)> {
        let _step = tracing::trace_span!("files").entered();
        let mut room = MOST_SENT_AHEAD;
        paths
            .iter()
            .filter_map(|path| Some((path.to_owned(), self.read(path, 0, u64::MAX, &mut room).ok()?)))
            .collect()
    }

    pub(super) fn roots(&self) -> Vec<String> {
        let grants = self.project.policy.grants_of(&self.grants.rules).into_iter();
        let mut folders: Vec<_> = grants.map(|grant| grant.folder).collect();
        folders.retain(|folder| self.project.disk.root_of(Path::new(folder)).is_some());
        let all = folders.clone();
        folders.retain(|folder| {
            !all.iter().any(|other| other != folder && Path::new(folder).starts_with(other))
        });
        folders.sort_by_key(|folder| {
            (!Path::new(folder).starts_with(&self.project.names.workspace), folder.clone())
        });
        folders.dedup();
        folders
    }

    pub(super) fn real_path(&mut self, given: &str) -> Result<String, Refusal> {
        Ok(self.look_at(given, LastLink::Follow)?.real.to_string_lossy().into_owned())
    }

    pub(super) fn stat(&mut self, given: &str) -> Result<Metadata, Refusal> {
        let place = self.look_at(given, LastLink::Follow)?;
        self.metadata(&place)
    }

    pub(super) fn metadata(&self, place: &Place) -> Result<Metadata, Refusal> {
        let nanoseconds = |time: io::Result<SystemTime>| {
            let since = time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            since.and_then(|since| since.as_nanos().try_into().ok()).unwrap_or_default()
        };
        let entry = self.staging.view().entry(&place.real)?.ok_or(io::ErrorKind::NotFound)?;
        let (kind, size) = (entry.kind(), entry.size());
        let Some(found) = entry.on_disk() else {
            let usual = if kind == Kind::Folder { 0o755 } else { 0o644 };
            let mode = entry.permissions().map_or(usual, |kept| kept.mode);
            let now = nanoseconds(Ok(SystemTime::now()));
            return Ok(Metadata { kind, size, mode, created: now, modified: now, accessed: now });
        };
        Ok(Metadata {
            kind,
            size,
            mode: found.mode() & 0o7777,
            created: nanoseconds(found.created()),
            modified: nanoseconds(found.modified()),
            accessed: nanoseconds(found.accessed()),
        })
    }

    /// Leaves out what the call may not read, and names that are not UTF-8.
    pub(super) fn list(&mut self, given: &str) -> Result<Vec<Entry>, Refusal> {
        let place = self.admit(given, Access::List, LastLink::Follow, Purpose::Use)?;
        if place.kind != Some(Kind::Folder) {
            // The error would tell a file from nothing, which being above a grant does not entitle the call to.
            self.admit(given, Access::Read, LastLink::Follow, Purpose::Use)?;
        }
        let named = self.project.names.absolute(given)?;
        let mut entries = Vec::new();
        for (name, kind) in self.staging.view().list(&place.real)? {
            let access = if kind == Kind::Folder { Access::List } else { Access::Read };
            let readable = |path: &Path| {
                self.project.judge_name(&self.grants.rules, path, access).effect <= self.grants.readable
            };
            let real = place.real.join(&name);
            let visible = readable(&real)
                && (named == place.real || readable(&named.join(&name)))
                && self.origin_if_moved(&real).is_none_or(|origin| readable(&origin));
            if visible && let Ok(name) = name.into_string() {
                entries.push(Entry { name, kind });
            }
        }
        let shown = self.project.names.display(&place.real);
        self.touched.folders.insert(shown.clone());
        self.touched.opened.insert(shown);
        Ok(entries)
    }

    /// `room` is how many bytes may still go into this answer.
    pub(super) fn read(
        &mut self,
        given: &str,
        offset: u64,
        length: u64,
        room: &mut u64,
    ) -> Result<ByteBuf, Refusal> {
        let place = self.admit(given, Access::Read, LastLink::Follow, Purpose::Use)?;
        match place.kind.ok_or(io::ErrorKind::NotFound)? {
            Kind::File => {}
            other => return Err(not_a_file(other).into()),
        }
        let mut claim = |size: u64| {
            let wanted = size.saturating_sub(offset).min(length);
            let too_large =
                || io::Error::new(io::ErrorKind::QuotaExceeded, "it is too large to read at once");
            *room = room.checked_sub(wanted).ok_or_else(too_large)?;
            usize::try_from(wanted).map_err(|_| too_large())
        };
        let below = match self.staging.layer.locate(place.real.as_path().into()) {
            Location::Below(path) => Some(path),
            Location::Staged(_) | Location::Missing => None,
        };
        let bytes = match self.staging.view().open(&place.real)? {
            Opened::Staged(bytes) => {
                let rest = usize::try_from(offset).ok().and_then(|offset| bytes.get(offset..));
                let wanted = claim(bytes.len() as u64)?;
                rest.and_then(|rest| rest.get(..wanted)).unwrap_or_default().to_vec()
            }
            Opened::Disk(file, metadata) => {
                if has_several_names(&metadata) {
                    self.judge_other_names(&place.real, &metadata)?;
                }
                if let Some(below) = below.as_ref().filter(|_| self.grants.writes) {
                    self.staging.depend_on(below, Some(Stamp::of(&metadata)));
                }
                read_at(&file, offset, claim(metadata.size())?)?
            }
        };
        if let Some(below) = below {
            self.read_named_file |= self.grants.name(&place.real);
            self.touched.opened.insert(self.project.names.display(&below));
        }
        Ok(bytes.into())
    }

    fn judge_other_names(&mut self, real: &Path, file: &std::fs::Metadata) -> Result<(), Refusal> {
        let Some((verdict, name)) = self.restriction_by_other_names(file)? else { return Ok(()) };
        // A search of a named folder could not have known from the listing, so it only loses this file.
        let searching = self.grants.paths.is_some() && !self.grants.name(real);
        let is_lost = searching && verdict.effect > self.grants.readable;
        let purpose = if is_lost { Purpose::Look } else { Purpose::Use };
        self.enforce(verdict, Access::Read, purpose, real, accessing_target)?;
        // An approval is for the files that were read, under the names that made a rule ask.
        self.touched.opened.insert(self.project.names.display(&name));
        Ok(())
    }

    pub(super) fn restriction_by_other_names(
        &mut self,
        file: &std::fs::Metadata,
    ) -> io::Result<Option<(Verdict<'g>, PathBuf)>> {
        if self.restricted_files.is_none() {
            self.restricted_files = Some(RestrictedFiles::find(self.project, &self.grants, self.deadline)?);
        }
        Ok(self.restricted_files.as_ref().and_then(|files| files.verdict(file)))
    }

    /// Only a folder can be seen for being above a grant.
    pub(super) fn look_at(&mut self, given: &str, last_link: LastLink) -> Result<Place, Refusal> {
        self.admit(given, Access::Read, last_link, Purpose::Look).or_else(|refusal| {
            let folder = self.admit(given, Access::List, last_link, Purpose::Look);
            folder.ok().filter(|place| place.kind == Some(Kind::Folder)).ok_or(refusal)
        })
    }
}

fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let position = offset + bytes.len() as u64;
        if rustix::io::retry_on_intr(|| rustix::io::pread(file, spare_capacity(&mut bytes), position))? == 0 {
            break;
        }
    }
    bytes.truncate(length);
    Ok(bytes)
}
