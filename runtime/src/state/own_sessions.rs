//! The sessions that a caller starts for itself. They are numbered, so finding one caller's reads nobody else's.

use std::path::PathBuf;

use jiff::Timestamp;

use super::{SessionInfo, State, versioned};
use crate::error::{Error, Problem};
use crate::{digest, private_folder};

const MOST_OF_A_CALLER: usize = 100_000;

impl State {
    pub(crate) fn start_session_of(&self, owner: &str) -> Result<SessionInfo, Error> {
        // Of two that race for a number, one takes the next.
        for number in self.count_sessions_of(owner)..MOST_OF_A_CALLER {
            let ((id, path), owner) = (self.numbered(owner, number), Some(owner.to_owned()));
            let session = SessionInfo { id, created: Timestamp::now(), caller: None, owner, erased: false };
            if private_folder::write_once(&path, &versioned(&session)).map_err(Error::io("write", &path))? {
                return Ok(session);
            }
        }
        let why =
            format!("A caller can start {MOST_OF_A_CALLER} sessions. Use one of those, or another subject.");
        Err(Error::Refused(Problem::new("too_many_sessions", why)))
    }

    /// Newest first.
    pub(crate) fn sessions_of(
        &self,
        owner: &str,
        skip: usize,
        most: usize,
    ) -> Result<Vec<SessionInfo>, Error> {
        let numbers = (0..self.count_sessions_of(owner)).rev().skip(skip).take(most);
        numbers.filter_map(|number| self.read_session(&self.numbered(owner, number).1).transpose()).collect()
    }

    pub(crate) fn is_session_of(&self, owner: &str, id: &str) -> Result<bool, Error> {
        let stored = self.session_file("sessions", id).map(|path| self.read_session(&path)).transpose()?;
        Ok(stored.flatten().is_some_and(|session| session.owner.as_deref() == Some(owner)))
    }

    /// A session's file is never removed, so the numbers have no gaps.
    fn count_sessions_of(&self, owner: &str) -> usize {
        let (mut least, mut most) = (0, MOST_OF_A_CALLER);
        while least < most {
            let middle = least.midpoint(most);
            if self.numbered(owner, middle).1.exists() { least = middle + 1 } else { most = middle }
        }
        least
    }

    fn numbered(&self, owner: &str, number: usize) -> (String, PathBuf) {
        let id = digest::short_name([self.project.as_str(), owner, &number.to_string()].map(str::as_bytes));
        let path = self.session_file("sessions", &id).unwrap_or_default();
        (id, path)
    }
}
