//! Who can read a session's part of the log: handing out its keys, and destroying them. Both are recorded first.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use paperclip_audit::{Entry, Event, Grant, Receipt, SessionKeys};
use serde::Serialize;

use crate::error::Error;
use crate::state::{OPERATOR_SESSION, SessionInfo, State};
use crate::tokens::session::this_user;

/// Which keys [`State::grant`] gives. By default, those to the paths of every session on every day.
#[derive(Clone, Debug, Default)]
pub struct GrantRequest {
    /// Only these sessions, unless it is empty.
    pub sessions: Vec<String>,
    /// The first day, in UTC.
    pub from: Option<Date>,
    /// The last day. With `from` alone it is today, and it is never later.
    pub until: Option<Date>,
    /// Whether they open arguments, diffs and messages too.
    pub contents: bool,
}

/// What [`State::erase`] destroyed.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// The session, which has ended.
    pub session: String,
    /// Whether its paths are gone, as well as its contents.
    pub paths: bool,
    /// The record of it.
    pub receipt: Receipt,
}

impl State {
    /// Takes out keys for a reader of the log. They always open the policies too, and cannot be called back.
    pub fn grant(&self, request: &GrantRequest) -> Result<Grant, Error> {
        let GrantRequest { sessions: chosen, from, until, contents } = request;
        chosen.iter().try_for_each(|id| self.check_session(id))?;
        let today = day_of(Timestamp::now());
        let until = from.or(*until).map(|_| until.unwrap_or(today).min(today));
        let narrowed = |keys: SessionKeys, began: Date| {
            let keys = if *contents { keys } else { keys.without_contents() };
            until.map_or(keys.clone(), |last| keys.for_days(from.unwrap_or(began).max(began), last))
        };

        let mut sessions = self.sessions()?;
        let began = sessions.first().map_or(today, |first| day_of(first.created));
        sessions.retain(|session| chosen.is_empty() || chosen.contains(&session.id));
        sessions.retain(|session| {
            until.is_none_or(|last| day_of(session.created).max(from.unwrap_or(last)) <= last)
        });
        let mut grant = Grant::default();
        for SessionInfo { id, created, .. } in sessions {
            grant.sessions.extend(self.session_keys(&id)?.map(|keys| (id, narrowed(keys, day_of(created)))));
        }
        if grant.sessions.is_empty() {
            return Err(Error::NotFound(
                "no session has records to open then. See `paperclip session list`".into(),
            ));
        }

        let sessions = grant.sessions.keys().cloned().collect();
        if let Some(whole) = self.session_keys(OPERATOR_SESSION)? {
            // A policy may have been recorded long before the period in which it was in force.
            let own =
                if chosen.is_empty() { narrowed(whole.clone(), began) } else { whole.without_contents() };
            grant.sessions.insert(OPERATOR_SESSION.into(), own.with_paths_of(&whole));
        }
        let [from, until] = [*from, until].map(|day| day.map(|day| day.to_string()));
        self.record(None, Event::Grant { sessions, contents: *contents, from, until })?;
        Ok(grant)
    }

    /// Ends a session, and destroys the key to its contents, and with `paths` that to its paths too. Its history,
    /// its approvals and its undo data go with them. The log still verifies.
    ///
    /// If it is interrupted, run it again. Keys that were granted or backed up before are beyond its reach.
    pub fn erase(&self, session: &str, paths: bool) -> Result<Erased, Error> {
        self.check_session(session)?;
        let receipt = self.record(Some(session), Event::Erase { paths })?;
        self.end_session(session)?;
        let left = self.session_keys(session)?.map(|keys| keys.without_contents()).filter(|_| !paths);
        self.replace_session_keys(session, &left.unwrap_or_default())?;
        if let Some(store) = self.existing_store()? {
            store.forget_session(session)?;
            store.sync()?;
        }
        Ok(Erased { session: session.to_owned(), paths, receipt })
    }

    pub(crate) fn record(&self, session: Option<&str>, event: Event) -> Result<Receipt, Error> {
        Ok(self.open_log()?.record(&Entry { caller: Some(&this_user()), session, ..Entry::new(event) })?)
    }
}

fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}
