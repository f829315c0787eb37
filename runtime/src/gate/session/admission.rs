//! From a token to a session, in steps, for a door that must not wait or write for just anyone who knocks.

use std::sync::Arc;

use serde_json::Value;

use super::{Session, SessionOptions};
use crate::error::{Error, Problem, quoted};
use crate::gate::{Core, Gate};
use crate::state::erased;
use crate::tokens::session::Identity;

/// A token that was good when [`Gate::verify_token`] checked it.
pub struct VerifiedToken(Identity);

impl Gate {
    /// Checks a token of this project's, or of one of its identity providers'. It logs nothing.
    ///
    /// It never waits for a provider: if the refusal's code is [`KEYS_PENDING`](crate::KEYS_PENDING), ask again shortly.
    pub fn verify_token(&self, token: &str) -> Result<VerifiedToken, Error> {
        let token = token.to_owned();
        self.0.unconfined(move |core| {
            core.session_tokens.verify_now(&token).map(VerifiedToken).map_err(Error::Refused)
        })
    }

    /// The token's own session, or one that its subject has [started](Session::start_another). A refusal is not logged.
    pub fn admit(&self, token: VerifiedToken, session: Option<String>) -> Result<Session, Error> {
        self.0.unconfined(move |core| {
            let (session, record) = Session::under(Arc::clone(core), place(core, token.0, session)?, false)?;
            // It may be shown approvals or the log before it makes any call.
            core.log.commit(record)?;
            Ok(session)
        })
    }

    /// Logs that a caller who is not known was refused, and gives the error to answer with.
    pub fn refuse(&self, problem: Problem) -> Error {
        self.0.operator.refusal(&self.0.log, problem, None)
    }

    /// The key that checks this project's tokens, as a JWK Set.
    pub fn public_keys(&self) -> Value {
        self.0.session_tokens.public_keys()
    }
}

/// All the steps at once, with a refusal logged.
pub(super) fn accept(core: &Core, token: &str, options: &SessionOptions) -> Result<Identity, Error> {
    let placed = core.session_tokens.verify(token).map_err(Error::Refused).and_then(|identity| {
        if options.caller.as_ref().is_some_and(|caller| caller != identity.subject()) {
            return Err(not_the_tokens());
        }
        place(core, identity, options.session.clone())
    });
    placed.map_err(|error| match error {
        Error::Refused(problem) => core.operator.refusal(&core.log, problem, None),
        error => error,
    })
}

/// Only a token that the operator has given the `session` scope can leave its history behind.
fn place(core: &Core, mut identity: Identity, chosen: Option<String>) -> Result<Identity, Error> {
    if identity.is_from_a_provider() {
        let own = core.state.default_session(identity.subject())?;
        identity = identity.in_session(own);
    }
    if let Some(id) = chosen.filter(|id| id != identity.session()) {
        if !identity.has_scope("session") {
            return Err(not_the_tokens());
        }
        if !core.state.is_session_of(identity.subject(), &id)? {
            let why = format!("You have started no session {}.", quoted(&id));
            return Err(Error::Refused(Problem::new("unknown_session", why)));
        }
        identity = identity.in_session(id);
    }
    match core.state.end_mark(identity.session()).exists() {
        true => Err(Error::Refused(erased(identity.session()))),
        false => Ok(identity),
    }
}

fn not_the_tokens() -> Error {
    let remedy = "Leave those to the token, or issue one with `--session`, or with the `session` scope.";
    let why = format!("The token is for another session or caller. {remedy}");
    Error::Refused(Problem::new("token_wrong_session", why))
}
