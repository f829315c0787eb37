//! The requests that stage a change. What is inside a moved or deleted folder is judged when the call ends.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Instant;

use paperclip_guardrails::Access;

use super::{Broker, Purpose, Refusal, for_tool};
use crate::files::disk::not_a_file;
use crate::files::resolve::{LastLink, Place};
use crate::files::scope::built_in_block;
use crate::files::staging::write_into;
use crate::judgement::accessing;
use crate::limits::Overrun;
use crate::sandbox::protocol::{FileChange, FileResult, Kind, Piece};

/// What each path that is staged counts towards the quota, so that empty files cannot fill the memory or the disk.
const COST_OF_A_PATH: u64 = 1 << 10;

impl Broker<'_> {
    pub(super) fn change(&mut self, change: FileChange) -> FileResult<()> {
        match change {
            FileChange::Replace { path, contents } => {
                for_tool(&path, self.replace(&path, contents.into_vec()))
            }
            FileChange::Resize { path, size } => for_tool(&path, self.resize(&path, size)),
            FileChange::SetMode { path, mode } => for_tool(&path, self.set_mode(&path, mode)),
            FileChange::CreateFolder(path) => for_tool(&path, self.create_folder(&path)),
            FileChange::Remove { path, recursive } => for_tool(&path, self.remove(&path, recursive)),
            FileChange::Rename { from, to, replace } => {
                let source = for_tool(&from, self.source_of_move(&from))?;
                for_tool(&to, self.rename(&source, &to, replace))
            }
        }
    }

    pub(super) fn write(&mut self, pieces: &[Piece]) -> FileResult<()> {
        pieces.iter().try_for_each(|piece| for_tool(&piece.path, self.write_piece(piece)))
    }

    fn replace(&mut self, given: &str, contents: Vec<u8>) -> Result<(), Refusal> {
        let place = self.admit(given, Access::Write, LastLink::Follow, Purpose::Use)?;
        if let Some(other) = place.kind.filter(|kind| *kind != Kind::File) {
            return Err(not_a_file(other).into());
        }
        self.charge_for_path(&place.real)?;
        self.charge(contents.len() as u64)?;
        self.make_way_to(&place)?;
        Ok(self.staging.write(&place.real, contents)?)
    }

    fn write_piece(&mut self, Piece { path, offset, bytes }: &Piece) -> Result<(), Refusal> {
        if Instant::now() > self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let (place, size) = self.stage_for_editing(path, u64::MAX)?;
        // The gap before a write past the end is filled with zeros, which count too.
        self.charge(offset.unwrap_or(size).saturating_sub(size).saturating_add(bytes.len() as u64))?;
        let staged = self.staging.staged_bytes(&place.real).ok_or(io::ErrorKind::NotFound)?;
        Ok(write_into(staged, *offset, bytes)?)
    }

    fn resize(&mut self, given: &str, new_size: u64) -> Result<(), Refusal> {
        let (place, size) = self.stage_for_editing(given, new_size)?;
        self.charge(new_size.saturating_sub(size))?;
        let staged = self.staging.staged_bytes(&place.real).ok_or(io::ErrorKind::NotFound)?;
        staged.resize(usize::try_from(new_size).map_err(io::Error::other)?, 0);
        Ok(())
    }

    /// Files are replaced and never written through, so a partial write starts from a copy of up to `kept`
    /// bytes. Gives its size.
    fn stage_for_editing(&mut self, given: &str, kept: u64) -> Result<(Place, u64), Refusal> {
        let place = self.admit(given, Access::Write, LastLink::Follow, Purpose::Use)?;
        if let Some(staged) = self.staging.staged_bytes(&place.real) {
            return Ok((place, staged.len() as u64));
        }
        let contents = self.read(given, 0, kept, &mut { self.limits.bytes_written })?.into_vec();
        let size = contents.len() as u64;
        self.replace(given, contents)?;
        Ok((place, size))
    }

    /// It is a write like any other, and the diff shows it.
    fn set_mode(&mut self, given: &str, mode: u32) -> Result<(), Refusal> {
        let place = self.look_at(given, LastLink::Follow)?;
        let entry = self.staging.view().entry(&place.real)?.ok_or(io::ErrorKind::NotFound)?;
        if entry.permissions().is_some_and(|now| now.mode & 0o777 == mode) {
            let has_set_id = entry.on_disk().is_some_and(|it| it.is_file() && it.mode() & 0o6000 != 0);
            return if has_set_id { Err(io::ErrorKind::Unsupported.into()) } else { Ok(()) };
        } else if place.kind == Some(Kind::File) {
            self.stage_for_editing(given, u64::MAX)?;
        }
        Ok(self.staging.set_mode(&place.real, mode)?)
    }

    fn create_folder(&mut self, given: &str) -> Result<(), Refusal> {
        let place = self.admit(given, Access::CreateFolder, LastLink::Follow, Purpose::Use)?;
        match place.kind {
            Some(Kind::Folder) => Ok(()),
            Some(_) => Err(io::ErrorKind::AlreadyExists.into()),
            None => {
                self.make_way_to(&place)?;
                self.charge_for_path(&place.real)?;
                Ok(self.staging.create_folder(&place.real)?)
            }
        }
    }

    fn remove(&mut self, given: &str, recursive: bool) -> Result<(), Refusal> {
        let place = self.admit_to_displace(given)?;
        let kind = place.kind.ok_or(io::ErrorKind::NotFound)?;
        if kind == Kind::Folder && !recursive && !self.staging.view().list(&place.real)?.is_empty() {
            return Err(io::ErrorKind::DirectoryNotEmpty.into());
        }
        self.charge_for_path(&place.real)?;
        Ok(self.staging.remove(&place.real)?)
    }

    fn source_of_move(&mut self, given: &str) -> Result<Place, Refusal> {
        let place = self.admit_to_displace(given)?;
        // At a new name it would put its target's files there, without their having been judged under that name.
        if place.kind.ok_or(io::ErrorKind::NotFound)? == Kind::Link {
            let block = built_in_block("Moving a link would make a new one, which tools cannot do.");
            self.enforce(block, Access::Write, Purpose::Use, &place.real, accessing)?;
        }
        Ok(place)
    }

    fn rename(&mut self, source: &Place, to: &str, replace: bool) -> Result<(), Refusal> {
        let target = self.admit_to_displace(to)?;
        let moves_folder = source.kind == Some(Kind::Folder);
        match target.kind {
            Some(_) if !replace => return Err(io::ErrorKind::AlreadyExists.into()),
            Some(_) if target.real == source.real => return Ok(()),
            _ if target.real.starts_with(&source.real) => {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidFilename,
                    "it is inside what is being moved",
                )
                .into());
            }
            Some(Kind::Folder) if !moves_folder => return Err(io::ErrorKind::IsADirectory.into()),
            Some(Kind::Folder) if !self.staging.view().list(&target.real)?.is_empty() => {
                return Err(io::ErrorKind::DirectoryNotEmpty.into());
            }
            Some(Kind::File | Kind::Link | Kind::Other) if moves_folder => {
                return Err(io::ErrorKind::NotADirectory.into());
            }
            _ => {}
        }
        self.make_way_to(&target)?;
        let moved_along = self.staging.layer.inside(&source.real).count() as u64;
        self.charge(moved_along.saturating_mul(target.real.as_os_str().len() as u64))?;
        self.charge_for_path(&target.real)?;
        Ok(self.staging.rename(&source.real, &target.real)?)
    }

    fn admit_to_displace(&mut self, given: &str) -> Result<Place, Refusal> {
        let place = self.admit(given, Access::Write, LastLink::Keep, Purpose::Use)?;
        if let Some(block) = self.project.against_displacing(&place.real) {
            self.enforce(block, Access::Write, Purpose::Use, &place.real, accessing)?;
        }
        Ok(place)
    }

    /// Creates the folders above a target, which must stay free if it was found free.
    fn make_way_to(&mut self, target: &Place) -> Result<(), Refusal> {
        if target.kind.is_none() {
            self.staging.depend_on_absence(&target.real);
        }
        let mut missing = Vec::new();
        for folder in target.real.ancestors().skip(1) {
            match self.staging.view().kind(folder)? {
                None => missing.push(folder),
                Some(Kind::Folder) => break,
                Some(_) => return Err(io::ErrorKind::NotADirectory.into()),
            }
        }
        for folder in missing.into_iter().rev() {
            self.charge_for_path(folder)?;
            self.staging.create_folder(folder)?;
        }
        Ok(())
    }

    fn charge_for_path(&mut self, path: &Path) -> Result<(), Refusal> {
        self.charge(COST_OF_A_PATH.max(path.as_os_str().len() as u64))
    }

    fn charge(&mut self, bytes: u64) -> Result<(), Refusal> {
        self.bytes_written = self.bytes_written.saturating_add(bytes);
        if self.bytes_written > self.limits.bytes_written {
            self.overrun = Some(Overrun::BytesWritten);
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        Ok(())
    }
}
