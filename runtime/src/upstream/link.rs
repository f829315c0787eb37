//! A call to a server's tool, which is made only while the server lists that tool as it was pinned.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Map, Value};

use super::client::Client;
use super::{Fault, Idle, Listed, Transport, result};
use crate::config::Address;
use crate::error::Problem;
use crate::limits::Limits;

/// Not every server says when its list changes, and a remote one cannot between calls.
const COMPARE_EVERY: Duration = Duration::from_secs(60);
/// A server may say that its list has changed each time that it is asked for it.
const MOST_LISTINGS: usize = 3;

pub(crate) struct Server {
    /// Of its entry in the configuration.
    pub(crate) name: String,
    pub(crate) address: Address,
    pub(crate) limits: Limits,
    pub(crate) pins: Vec<Listed>,
    /// Only a remote server has any. A local one's processes are pooled with the workers.
    pub(crate) idle: Idle,
}

pub(crate) struct ServerTool {
    pub(crate) server: Arc<Server>,
    /// As the server names it.
    pub(crate) name: String,
    /// Covers its pin and the server's address.
    pub(crate) digest: String,
}

/// What is known of one process of a server, or of one session with it.
#[derive(Default)]
pub(crate) struct Link {
    client: Option<Client>,
    compared: Option<Instant>,
    /// Whether each pinned tool that the server still lists is as it was pinned.
    is_unchanged: HashMap<String, bool>,
}

/// The tools of a server that has just been started or reached.
pub(crate) fn list(transport: &mut dyn Transport) -> Result<Vec<Listed>, Fault> {
    Client::connect(transport)?.list(transport)
}

impl ServerTool {
    /// `args` is a JSON object on one line. The result is what [`Relayed`](super::Relayed) reads.
    pub(crate) fn call(
        &self,
        link: &mut Link,
        transport: &mut dyn Transport,
        args: &str,
    ) -> Result<Map<String, Value>, Fault> {
        let has_served = link.client.is_some();
        let mut client = link.client.take().map_or_else(|| Client::connect(transport), Ok)?;
        link.compare(&mut client, transport, &self.server.pins).map_err(|fault| match fault {
            Fault::Transport(error) if has_served && error.kind() != ErrorKind::TimedOut => {
                Fault::Lapsed(error)
            }
            fault => fault,
        })?;
        let client = link.client.insert(client);
        match link.is_unchanged.get(&self.name) {
            Some(true) => result::checked(client.call(transport, &self.name, args)?),
            Some(false) => Err(self.unaccepted("has changed this tool since it was pinned")),
            None => Err(self.unaccepted("no longer has this tool")),
        }
    }

    fn unaccepted(&self, what: &str) -> Fault {
        let server = &self.server.name;
        let remedy =
            format!("review the change with `paperclip tool accept {server}`, and restart Paperclip");
        let why = format!("The server `{server}` {what}. Ask the user to {remedy}.");
        Fault::Unaccepted(Problem::new("tool_changed", why))
    }
}

impl Link {
    fn compare(
        &mut self,
        client: &mut Client,
        transport: &mut dyn Transport,
        pins: &[Listed],
    ) -> Result<(), Fault> {
        for _ in 0..MOST_LISTINGS {
            client.catch_up(transport)?;
            if !client.list_has_changed && self.compared.is_some_and(|then| then.elapsed() < COMPARE_EVERY) {
                break;
            }
            self.is_unchanged.clear();
            for tool in client.list(transport)? {
                // A name that is listed twice must be as pinned both times.
                let is_pinned = pins.contains(&tool);
                *self.is_unchanged.entry(tool.name).or_insert(true) &= is_pinned;
            }
            self.compared = Some(Instant::now());
        }
        Ok(())
    }
}
