//! A server at a URL, and the sessions that Paperclip has with it.

mod events;
mod headers;
mod http;

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};

use self::http::Remote;
use super::{Fault, Link, Listed, ServerTool};
use crate::limits::Limits;
use crate::network::{Network, Sender};

const MOST_IDLE: usize = 64;

/// A server's URL, with the operator's headers for it.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Endpoint {
    pub(crate) url: String,
    pub(crate) headers: BTreeMap<String, String>,
}

/// A server's sessions between calls. Each goes back only to the session of ours that it has served.
#[derive(Default)]
pub(crate) struct Idle(Mutex<Vec<(Link, Remote)>>);

pub(crate) struct Called {
    pub(crate) answer: Result<Map<String, Value>, Fault>,
    /// Whether the server may have acted on it, whatever the answer.
    pub(crate) was_sent: bool,
}

impl Endpoint {
    /// Outside any call. A secret that is bound to `SERVER_*` is added.
    pub(crate) fn list(
        &self,
        network: &Network,
        server: &str,
        limits: &Limits,
    ) -> Result<Vec<Listed>, Fault> {
        let (tool, deadline) = (format!("{server}_*"), Instant::now() + limits.wall_time);
        let sender = Sender { tool, session: String::new(), deadline, largest_body: limits.output };
        super::list(&mut Remote::new(network, self, sender))
    }

    /// A session that the server has forgotten is started again.
    pub(crate) fn call(&self, network: &Network, tool: &ServerTool, sender: &Sender, args: &str) -> Called {
        let server = &tool.server;
        let mut was_sent = false;
        let mut attempt = |known: Option<_>| {
            let (mut link, mut remote) =
                known.unwrap_or_else(|| (Link::default(), Remote::new(network, self, sender.clone())));
            *remote.sender() = sender.clone();
            let pin = server.pins.iter().find(|pin| remote.may_be_stateless() && pin.name == tool.name);
            remote.input_schema = pin.and_then(|pin| pin.definition.get("inputSchema").cloned());
            let answer = tool.call(&mut link, &mut remote, args);
            was_sent = std::mem::take(&mut remote.has_sent_call);
            if !answer.as_ref().is_err_and(Fault::spoils_link) {
                server.idle.put(link, remote);
            }
            answer
        };
        let answer = attempt(server.idle.take(&sender.session))
            .or_else(|fault| if fault.may_retry() { attempt(None) } else { Err(fault) });
        Called { answer, was_sent }
    }
}

impl Idle {
    fn take(&self, session: &str) -> Option<(Link, Remote)> {
        let mut idle = self.0.lock();
        let position = idle.iter_mut().rposition(|(_, remote)| remote.sender().session == session)?;
        Some(idle.remove(position))
    }

    fn put(&self, link: Link, remote: Remote) {
        let mut idle = self.0.lock();
        idle.push((link, remote));
        let oldest = (idle.len() > MOST_IDLE).then(|| idle.remove(0));
        // Ending a session takes a request, so it is done without the lock.
        drop(idle);
        drop(oldest);
    }
}
