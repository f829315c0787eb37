//! What a door may know of the token that a session calls under, and what its other scopes let it do.

use super::Session;
use crate::approval::Approver;
use crate::error::{Error, Problem};
use crate::state::{SessionInfo, erased};

const MOST_SESSIONS_LISTED: usize = 1000;

impl Session {
    /// The caller's name in the log.
    pub fn subject(&self) -> String {
        self.0.identity.lock().subject().to_owned()
    }

    /// The token's scopes.
    pub fn scopes(&self) -> Vec<String> {
        self.0.identity.lock().scopes().map(str::to_owned).collect()
    }

    /// When the token expires, in seconds since 1970.
    pub fn expires(&self) -> u64 {
        self.0.identity.lock().expires()
    }

    /// Fails as a call would if the token has expired or been revoked, or the session erased. It logs nothing.
    pub fn check_token(&self) -> Result<(), Error> {
        let identity = self.0.identity.lock().clone();
        if self.0.end_mark.exists() {
            return Err(Error::Refused(erased(identity.session())));
        }
        if self.0.renews { identity.check_not_withdrawn() } else { identity.check_current() }
            .map_err(Error::Refused)
    }

    /// The token's subject as an approver, if it has the `approve` scope. They cannot answer their own calls.
    pub fn approver(&self) -> Result<Approver, Error> {
        Approver::holding(self.0.identity.lock().clone()).map_err(Error::Refused)
    }

    /// Starts a session with no history, which only this subject can pick. It needs the `session` scope.
    pub fn start_another(&self) -> Result<SessionInfo, Error> {
        let owner = self.as_owner()?;
        self.0.core.unconfined(move |core| core.state.start_session_of(&owner))
    }

    /// Up to 1,000 of the sessions that this subject has started, newest first, from `skip` on.
    pub fn started(&self, skip: usize) -> Result<Vec<SessionInfo>, Error> {
        let owner = self.as_owner()?;
        self.0.core.unconfined(move |core| core.state.sessions_of(&owner, skip, MOST_SESSIONS_LISTED))
    }

    fn as_owner(&self) -> Result<String, Error> {
        let identity = self.current_identity()?;
        if !identity.has_scope("session") {
            return Err(Error::Refused(Problem::new("out_of_scope", "The token has no `session` scope.")));
        }
        Ok(identity.subject().to_owned())
    }
}
