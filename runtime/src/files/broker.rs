//! The file broker: it serves one call's requests, judges each path in them, and distrusts all that it is sent.

mod finding;
mod reading;
mod writing;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use paperclip_audit::SessionKeys;
use paperclip_guardrails::{Access, Effect, Verdict};

use super::changes::Changes;
use super::hard_links::{RestrictedFiles, has_several_names};
use super::layer::Location;
use super::resolve::{LastLink, Place, resolve};
use super::review::Review;
use super::scope::{Grants, Project, built_in_block, writes};
use super::staging::Staging;
use super::touched::Touched;
use super::tree::Tree;
use crate::error::{Problem, quoted};
use crate::judgement::{Judgement, accessing, accessing_target};
use crate::limits::{Limits, Overrun};
use crate::sandbox::channel::Channel;
use crate::sandbox::protocol::{ErrorCode, FileError, FileRequest, FileResult};
use crate::tokens::call::Redeemed;

/// Enough to show what a tool was after, without letting it flood the log.
const MOST_DENIALS_KEPT: usize = 32;
const NOT_NAMED: &str = "The call's arguments do not name it.";

/// The handles of one call. They end with it.
pub(crate) struct Broker<'g> {
    pub(super) project: &'g Project,
    pub(crate) grants: Grants,
    pub(crate) limits: Limits,
    pub(super) staging: Staging<'g>,
    pub(crate) deadline: Instant,
    pub(crate) judgement: &'g mut Judgement,
    pub(crate) touched: &'g mut Touched,
    /// Set when the call must be stopped.
    pub(crate) overrun: Option<Overrun>,
    /// Whether the tool has read a file that its arguments name.
    pub(crate) read_named_file: bool,
    is_for_native_code: bool,
    /// New files beside one that the arguments name, which must be gone by the end.
    temporary: BTreeSet<PathBuf>,
    bytes_written: u64,
    restricted_files: Option<RestrictedFiles<'g>>,
}

/// Why a request was not served.
enum Refusal {
    /// With the sentence for it.
    Denied(String),
    Io(io::Error),
}

impl<E: Into<io::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Io(error.into())
    }
}

/// A request for a path is either an attempt to use it, which counts towards the verdict, or only a look.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Use,
    Look,
}

impl<'g> Broker<'g> {
    /// What the call may touch comes from its verified token alone.
    pub(crate) fn new(
        project: &'g Project,
        tree: Tree<'g>,
        token: Redeemed,
        limits: Limits,
        judgement: &'g mut Judgement,
        touched: &'g mut Touched,
    ) -> Self {
        let (grants, deadline) = token.into_parts();
        Self {
            project,
            grants,
            limits,
            staging: Staging::new(tree),
            deadline,
            judgement,
            touched,
            overrun: None,
            read_named_file: false,
            is_for_native_code: false,
            temporary: BTreeSet::new(),
            bytes_written: 0,
            restricted_files: None,
        }
    }

    /// Programs try many files that they do not need, so a forbidden read no longer blocks the call. They also
    /// replace a file by way of a temporary one beside it.
    pub(crate) fn serve_native_code(&mut self) {
        (self.is_for_native_code, self.staging.takes_names_exactly) = (true, true);
    }

    /// Ends the call's use of the broker, and judges what it staged.
    pub(crate) fn finish(mut self, keys: &SessionKeys) -> Result<Changes, Problem> {
        let left = std::mem::take(&mut self.temporary)
            .into_iter()
            .find(|path| self.staging.layer.0.contains_key(path));
        if let Some(path) = left {
            let _ = self.enforce(built_in_block(NOT_NAMED), Access::Write, Purpose::Use, &path, accessing);
        }
        let Self { project, grants, limits, staging, judgement, touched, .. } = self;
        let largest_loaded = limits.bytes_written;
        Review { project, grants, keys, judgement, touched, largest_loaded }.judge(staging)
    }

    pub(crate) fn has_staged(&self) -> bool {
        !self.staging.layer.is_empty()
    }

    /// Sends the answer to one request.
    pub(crate) fn serve(&mut self, request: FileRequest, channel: &mut Channel) -> io::Result<()> {
        let _step = tracing::trace_span!("files").entered();
        match request {
            FileRequest::Roots => channel.send(&self.roots()),
            FileRequest::Resolve(path) => channel.send(&for_tool(&path, self.real_path(&path))),
            FileRequest::List(path) => channel.send(&for_tool(&path, self.list(&path))),
            FileRequest::Find { path, last_link, intent } => {
                channel.send(&for_tool(&path, self.find(&path, last_link, intent)))
            }
            FileRequest::Write(pieces) => channel.send(&self.write(&pieces)),
            FileRequest::Change(change) => channel.send(&self.change(change)),
            FileRequest::Unblocked { path, to_write } => {
                channel.send(&for_tool(&path, self.unblocked(path.as_ref(), to_write)))
            }
            FileRequest::Stat(paths) => channel.send(&self.each(&paths, Self::stat)?),
            FileRequest::Read { paths, offset, length } => {
                let mut room = self.limits.memory / 2;
                channel.send(&self.each(&paths, |broker, path| broker.read(path, offset, length, &mut room))?)
            }
        }
    }

    fn each<T>(
        &mut self,
        paths: &[String],
        mut serve: impl FnMut(&mut Self, &str) -> Result<T, Refusal>,
    ) -> io::Result<Vec<FileResult<T>>> {
        let in_time = |path: &String| {
            if Instant::now() > self.deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            Ok(for_tool(path, serve(self, path)))
        };
        paths.iter().map(in_time).collect()
    }

    /// What native code does in its own folders cannot be held or previewed, so there any restriction is a block.
    fn unblocked(&mut self, real: &Path, to_write: bool) -> Result<(), Refusal> {
        let mut restriction = self.project.restriction(&self.grants, real, to_write);
        if restriction.is_none()
            && let Some(file) = real.symlink_metadata().ok().filter(has_several_names)
        {
            restriction = self.restriction_by_other_names(&file)?.map(|(verdict, _)| verdict);
        }
        restriction.map_or(Ok(()), |verdict| {
            let block = Verdict { effect: Effect::Block, ..verdict };
            self.enforce(block, Access::Read, Purpose::Look, real, accessing)
        })
    }

    /// Judges a path as it is named, as it resolves, and as it was before any staged move.
    fn admit(
        &mut self,
        given: &str,
        access: Access,
        last_link: LastLink,
        purpose: Purpose,
    ) -> Result<Place, Refusal> {
        let (project, rules) = (self.project, self.grants.rules.clone());
        let named = project.names.absolute(given)?;
        self.enforce(project.judge_name(&rules, &named, access), access, purpose, &named, accessing)?;

        let place = resolve(&self.staging, &named, last_link)?;
        if place.real != named || project.disk.root_of(&named).is_none() {
            let verdict = project.judge_real(&rules, &place.real, access);
            self.enforce(verdict, access, purpose, &named, accessing_target)?;
        }
        if let Some(origin) = self.origin_if_moved(&place.real) {
            let verdict = project.judge_real(&rules, &origin, access);
            self.enforce(verdict, access, purpose, &named, accessing_target)?;
        }

        if self.is_for_native_code
            && access == Access::Write
            && place.kind.is_none()
            && self.grants.write_beside(&place.real)
        {
            self.temporary.insert(place.real.clone());
        }
        if self.temporary.contains(&place.real)
            && (place.kind.is_none() || self.staging.layer.0.contains_key(&place.real))
        {
            return Ok(place);
        }
        let on_the_way = || self.grants.lead_through(&place.real) || self.grants.hold(&named, access);
        if !(self.grants.hold(&place.real, access) || (purpose == Purpose::Look && on_the_way())) {
            let why = if writes(access) && !self.grants.writes {
                "The tool is declared to only read."
            } else {
                NOT_NAMED
            };
            self.enforce(built_in_block(why), access, purpose, &named, accessing)?;
        }
        Ok(place)
    }

    /// A change that is only previewed is staged like any other. A read has no such second chance.
    fn enforce(
        &mut self,
        verdict: Verdict,
        access: Access,
        purpose: Purpose,
        path: &Path,
        subject: fn(Access, &str) -> String,
    ) -> Result<(), Refusal> {
        let names = &self.project.names;
        let subject = || subject(access, &names.display(path));
        let is_served = verdict.effect <= if writes(access) { Effect::DryRun } else { self.grants.readable };
        if purpose == Purpose::Use && (is_served || writes(access) || !self.is_for_native_code) {
            if verdict.effect > self.judgement.effect {
                self.touched.decisive = Some((names.display(path), writes(access)));
                self.touched.folders.extend((access == Access::List).then(|| names.display(path)));
            }
            self.judgement.tighten(verdict, subject);
        }
        if is_served {
            return Ok(());
        }
        if self.touched.denied.len() < MOST_DENIALS_KEPT {
            self.touched.denied.insert(names.display(path));
        }
        Err(Refusal::Denied(format!("Access denied: the policy does not allow {}", subject())))
    }

    fn origin_if_moved(&self, real: &Path) -> Option<PathBuf> {
        match self.staging.layer.locate(real.into()) {
            Location::Below(origin) if origin != real => Some(origin.into_owned()),
            _ => None,
        }
    }
}

fn for_tool<T>(path: &str, result: Result<T, Refusal>) -> FileResult<T> {
    use io::ErrorKind as Kind;
    result.map_err(|refusal| match refusal {
        Refusal::Denied(message) => FileError { code: ErrorCode::Denied, message },
        Refusal::Io(error) => {
            let (code, why) = match error.kind() {
                Kind::NotFound => (ErrorCode::NotFound, "no such file or folder".into()),
                Kind::AlreadyExists => (ErrorCode::Exists, "it already exists".into()),
                Kind::NotADirectory => (ErrorCode::NotAFolder, "a file is where a folder is needed".into()),
                Kind::IsADirectory => (ErrorCode::IsAFolder, "it is a folder".into()),
                Kind::DirectoryNotEmpty => (ErrorCode::NotEmpty, "the folder is not empty".into()),
                Kind::Unsupported | Kind::InvalidFilename => (ErrorCode::Unsupported, error.to_string()),
                Kind::QuotaExceeded => (ErrorCode::Limit, error.to_string()),
                _ => (ErrorCode::Io, error.to_string()),
            };
            FileError { code, message: format!("{}: {why}", quoted(path)) }
        }
    })
}
