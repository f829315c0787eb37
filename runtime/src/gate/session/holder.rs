//! What a door may know of the token that a session calls under.

use super::Session;
use crate::error::Error;

impl Session {
    /// The caller's name in the log.
    pub fn subject(&self) -> String {
        self.0.identity.lock().subject().to_owned()
    }

    /// The token's scopes.
    pub fn scopes(&self) -> Vec<String> {
        self.0.identity.lock().scopes().map(str::to_owned).collect()
    }

    /// Fails as a call would if the token is no longer good, but logs nothing and never waits.
    pub fn check_token(&self) -> Result<(), Error> {
        self.0.identity.lock().check_current().map_err(Error::Refused)
    }
}
