//! Sessions, and the keys that seal each one's part of the log.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use paperclip_audit::SessionKeys;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{State, read_json, read_versioned, versioned};
use crate::error::{Error, Problem, quoted};
use crate::files::disk::present;
use crate::tokens::session::this_user;
use crate::{digest, private_folder};

/// Records that belong to no caller's session, such as a start-up, are sealed under this one's keys.
pub(crate) const OPERATOR_SESSION: &str = "operator";

/// A session: the history that a caller's calls add to. It outlives tokens, connections and processes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SessionInfo {
    /// What `--session` takes.
    pub id: String,
    /// When it began.
    pub created: Timestamp,
    /// The caller whose default session it is. One from [`State::new_session`] has none.
    pub caller: Option<String>,
    /// The caller that started it with the `session` scope, and that can pick it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Whether [`State::erase`] has ended it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub erased: bool,
}

impl State {
    /// Starts a session with no history.
    pub fn new_session(&self) -> Result<SessionInfo, Error> {
        self.secure()?;
        self.store_session(digest::random_name()?, None)
    }

    /// All the sessions, oldest first.
    pub fn sessions(&self) -> Result<Vec<SessionInfo>, Error> {
        let mut sessions = self.read_sessions(self.session_files()?)?;
        sessions.sort_by_key(|session| session.created);
        Ok(sessions)
    }

    /// Some of them, newest first, and how many are older. Only the files of those are read.
    pub fn newest_sessions(&self, skip: usize, most: usize) -> Result<(Vec<SessionInfo>, usize), Error> {
        let mut files = self.session_files()?;
        files.sort_by_cached_key(|file| Reverse(file.metadata().and_then(|it| it.modified()).ok()));
        let older = files.len().saturating_sub(skip.saturating_add(most));
        Ok((self.read_sessions(files.into_iter().skip(skip).take(most))?, older))
    }

    /// The session with this id, if there is one.
    pub fn session(&self, id: &str) -> Result<Option<SessionInfo>, Error> {
        self.session_file("sessions", id).map_or(Ok(None), |path| self.read_session(&path))
    }

    /// The keys that unseal a session's paths and contents in the log, if they are here.
    pub fn session_keys(&self, id: &str) -> Result<Option<SessionKeys>, Error> {
        self.session_file("keys/sessions", id).map_or(Ok(None), |path| read_json(&path))
    }

    /// The id of the default session of the user that this process runs as.
    pub fn own_session(&self) -> Result<String, Error> {
        self.secure()?;
        self.default_session(&this_user())
    }

    /// The caller plus the project, so that a planner cannot shed its history by reconnecting.
    pub(crate) fn default_session(&self, caller: &str) -> Result<String, Error> {
        let id = self.default_session_id(caller);
        match self.check_session(&id) {
            Ok(()) => Ok(id),
            Err(_) => Ok(self.store_session(id, Some(caller.to_owned()))?.id),
        }
    }

    pub(crate) fn default_session_id(&self, caller: &str) -> String {
        self.default_session_ids(caller).last().unwrap_or_default()
    }

    /// Each that a caller has had, since an erased one gives way to another.
    pub(crate) fn default_session_ids(&self, caller: &str) -> impl Iterator<Item = String> {
        let first = digest::short_name([self.project.as_bytes(), caller.as_bytes()]);
        let after = |id: &String| self.end_mark(id).exists().then(|| digest::short_name([id.as_bytes()]));
        std::iter::successors(Some(first), after)
    }

    /// The file whose presence says that a session was erased. A running gate looks for it before each plan.
    pub(crate) fn end_mark(&self, id: &str) -> PathBuf {
        self.session_file("sessions", id).unwrap_or_default().with_extension("erased")
    }

    pub(crate) fn end_session(&self, id: &str) -> Result<(), Error> {
        let path = self.end_mark(id);
        private_folder::replace(&path, b"").map_err(Error::io("write", &path))
    }

    /// Overwrites the old file's bytes too, which is as far as a program can go on a file system.
    pub(crate) fn replace_session_keys(&self, id: &str, keys: &SessionKeys) -> Result<(), Error> {
        let path = self.session_file("keys/sessions", id).unwrap_or_default();
        let replaced = present(File::options().write(true).open(&path)).and_then(|old| {
            private_folder::replace(&path, &serde_json::to_vec(keys)?)?;
            let Some(mut old) = old else { return Ok(()) };
            io::copy(&mut io::repeat(0).take(old.metadata()?.len()), &mut old)?;
            old.sync_data()
        });
        replaced.map_err(Error::io("write", &path))
    }

    pub(crate) fn check_session(&self, id: &str) -> Result<(), Error> {
        match self.session_file("sessions", id) {
            Some(path) if path.exists() => Ok(()),
            _ => Err(Error::Config(format!(
                "there is no session {}. See `paperclip session list`",
                quoted(id)
            ))),
        }
    }

    /// Makes them on first use.
    pub(crate) fn sealing_keys(&self, id: &str) -> Result<SessionKeys, Error> {
        let path = self.session_file("keys/sessions", id).unwrap_or_default();
        if self.end_mark(id).exists() {
            return Err(Error::Refused(erased(id)));
        }
        loop {
            if let Some(keys) = self.session_keys(id)? {
                keys.check_complete()?;
                return Ok(keys);
            }
            let fresh = serde_json::to_vec(&SessionKeys::generate()?).map_err(Error::io("write", &path))?;
            if !private_folder::write_once(&path, &fresh).map_err(Error::io("write", &path))?
                && !path.exists()
            {
                return Err(Error::io("read", &path)(io::ErrorKind::NotFound));
            }
        }
    }

    fn session_files(&self) -> Result<Vec<PathBuf>, Error> {
        let folder = self.folder.join("sessions");
        let entries = present(std::fs::read_dir(&folder)).map_err(Error::io("list", &folder))?;
        let paths =
            entries.into_iter().flatten().map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
        let mut paths = paths.map_err(Error::io("list", &folder))?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
        Ok(paths)
    }

    fn read_sessions(&self, files: impl IntoIterator<Item = PathBuf>) -> Result<Vec<SessionInfo>, Error> {
        files.into_iter().filter_map(|file| self.read_session(&file).transpose()).collect()
    }

    pub(super) fn read_session(&self, path: &Path) -> Result<Option<SessionInfo>, Error> {
        let stored = read_versioned::<SessionInfo>(path)?;
        Ok(stored.map(|it| SessionInfo { erased: self.end_mark(&it.id).exists(), ..it }))
    }

    fn store_session(&self, id: String, caller: Option<String>) -> Result<SessionInfo, Error> {
        let path = self.session_file("sessions", &id).unwrap_or_default();
        let session = SessionInfo { id, created: Timestamp::now(), caller, owner: None, erased: false };
        private_folder::write_once(&path, &versioned(&session)).map_err(Error::io("write", &path))?;
        Ok(session)
    }

    /// An id may come from a token or a copied log, so it is checked before it becomes a path.
    pub(super) fn session_file(&self, folder: &str, id: &str) -> Option<PathBuf> {
        let is_plain = (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        is_plain.then(|| self.folder.join(folder).join(format!("{id}.json")))
    }
}

pub(crate) fn erased(id: &str) -> Problem {
    let remedy = "Ask the user to restart this connection, or to choose another session.";
    Problem::new("session_erased", format!("Session {id} was erased by the operator. {remedy}"))
}
