//! Revoking tokens: recorded, then in force everywhere, and then the calls that were held under them are denied.

use std::time::Duration;

use jsonwebtoken::get_current_timestamp;
use paperclip_audit::{Event, Receipt};
use serde::Serialize;

use super::provider::{self, CLOCK_SKEW};
use super::session::{SessionTokens, is_name};
use crate::approval::Approver;
use crate::error::{Error, quoted};
use crate::state::{Revocation, State};

/// What [`State::revoke`] is to revoke.
#[derive(Clone, Copy)]
pub enum Revoke<'a> {
    /// One token: its id, as in the log, or the token itself.
    Token(&'a str),
    /// All that have been issued to this subject so far.
    Subject(&'a str),
}

/// What [`State::revoke`] did.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Revoked {
    /// The id of the one token.
    pub id: Option<String>,
    /// The subject, all of whose tokens so far were revoked.
    pub subject: Option<String>,
    /// The approvals that were waiting under them, and are now denied.
    pub denied: Vec<String>,
    /// The record of it.
    pub receipt: Receipt,
}

impl State {
    /// Stops tokens from working, in every process that uses this state, from their next call on.
    pub fn revoke(&self, what: Revoke) -> Result<Revoked, Error> {
        self.check_has_log(false)?;
        let now = get_current_timestamp();
        let (id, subject, revocation) = match what {
            Revoke::Token(given) => {
                let id = SessionTokens::new(self, None)?.id_of(given.trim())?;
                (Some(id.clone()), None, Revocation::Token(id))
            }
            Revoke::Subject(name) if is_name(name) => {
                let issued_until = now + if provider::is_marked(name) { CLOCK_SKEW } else { 0 };
                (None, Some(name.to_owned()), Revocation::Subject { name: name.into(), issued_until })
            }
            Revoke::Subject(name) => {
                return Err(Error::Config(format!("{} is not a subject's name", quoted(name))));
            }
        };
        let event =
            Event::Revoke { id: id.clone().map(Into::into), subject: subject.clone().map(Into::into) };
        let receipt = self.record(None, event)?;
        self.add_revocation(revocation)?;
        let denied = self.deny_calls_of_the_revoked()?;
        // Tokens are dated to the second, and one that is issued next must work.
        while subject.is_some() && get_current_timestamp() == now {
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Revoked { id, subject, denied, receipt })
    }

    fn deny_calls_of_the_revoked(&self) -> Result<Vec<String>, Error> {
        let (revocations, mut denied) = (self.revocations(None), Vec::new());
        for approval in self.approvals()? {
            if !approval.origin.identity.is_among(&revocations)? {
                continue;
            }
            match self.deny(&approval.call.id, &Approver::this_user(), Some("Its token was revoked.")) {
                Ok(_) => denied.push(approval.call.id),
                // Another answer, or the expiry, came first.
                Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(denied)
    }
}
