//! A server's pins for the operator: as they are, and beside what the server says now.

use std::collections::BTreeSet;
use std::io::Cursor;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Entry, ServerNotice, Servers};
use crate::config::Address;
use crate::error::{Error, quoted};
use crate::files::diff::Differ;
use crate::report::Operation;
use crate::state::State;
use crate::tools::{Code, Examiner, Manifest, Omission, Tools};
use crate::upstream::Listed;

const MOST_GROWTH: usize = 6;

/// A configured MCP server. Most of its text is the server's, so escape it for a terminal.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ServerReport {
    /// The entry's name.
    pub server: String,
    /// Its program and arguments, or its URL.
    pub address: Vec<String>,
    /// As planners see them.
    pub tools: Vec<Manifest>,
    /// What the server claims of each tool, by the server's own names. None of it loosens anything.
    pub annotations: Value,
    /// The pinned tools that are not offered.
    pub left_out: Vec<Omission>,
    /// Why it has no tools.
    pub problem: Option<String>,
}

/// How what a server says now differs from its pins.
#[derive(Serialize)]
#[must_use]
pub struct Review {
    /// The entry's name.
    pub server: String,
    /// Empty if the pins are up to date.
    pub changes: Vec<PinChange>,
    #[serde(skip)]
    listed: Vec<Listed>,
    #[serde(skip)]
    state: State,
}

/// One tool that is new, changed or gone. Its text is the server's, so escape it for a terminal.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PinChange {
    /// `create`, `modify` or `delete`.
    pub op: Operation,
    /// As the server names it.
    pub tool: String,
    /// A unified diff of its definition.
    pub diff: String,
}

impl Examiner {
    /// The server with this name, or the one that has a tool of this name. One that has no pins is started, and pinned.
    pub fn server(&self, name: &str) -> Result<Option<ServerReport>, Error> {
        let servers = self.trusted_servers()?;
        let owns = |(setting, _): &Entry| {
            name.strip_prefix(&setting.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
        };
        let Some((setting, entry)) = servers.entries().filter(owns).max_by_key(|(it, _)| it.name.len())
        else {
            return Ok(None);
        };
        let mut tools = Tools::configured(&self.config.tools, &self.sandbox)?;
        tools.add_servers(&servers, Some(&setting.name))?;
        let is_wanted = |tool: &str| name == setting.name || name == tool;
        let address = match &entry.address {
            Address::Local(launch) => [&[launch.program.display().to_string()], &*launch.arguments].concat(),
            Address::Remote(endpoint) => vec![endpoint.url.clone()],
        };
        let (mut offered, mut annotations, mut left_out, mut problem) = (vec![], vec![], vec![], None);
        for tool in tools.offered.into_iter().filter(|tool| is_wanted(&tool.manifest.name)) {
            if let Code::Server(served) = tool.code {
                let pin = served.server.pins.iter().find(|pin| pin.name == served.name);
                annotations.push((
                    served.name.clone(),
                    pin.and_then(|it| it.definition.get("annotations")).cloned(),
                ));
                offered.push(tool.manifest);
            }
        }
        for notice in tools.notices {
            match notice {
                ServerNotice::LeftOut { tool, .. } if is_wanted(&tool.name) => left_out.push(tool),
                ServerNotice::Unavailable { reason, .. } => problem = Some(reason),
                _ => {}
            }
        }
        let is_found = name == setting.name || problem.is_some() || offered.len() + left_out.len() > 0;
        let (server, annotations) = (setting.name.clone(), annotations.into_iter().collect());
        Ok(is_found.then_some(ServerReport {
            server,
            address,
            tools: offered,
            annotations,
            left_out,
            problem,
        }))
    }

    /// Starts or reaches the server, and compares its tools with the pins. Pins that cannot be read count as none.
    pub fn review(&self, name: &str) -> Result<Review, Error> {
        let (servers, state) = (self.trusted_servers()?, self.config.state()?);
        let Some((setting, entry)) = servers.entries().find(|(setting, _)| setting.name == name) else {
            let names: Vec<_> = servers.entries().map(|(setting, _)| quoted(&setting.name)).collect();
            let known = if names.is_empty() { "none".into() } else { crate::tools::offer::listed(names) };
            return Err(Error::Config(format!("there is no MCP server {}; there are {known}", quoted(name))));
        };
        let listed = servers
            .list_now(&setting.name, &entry.address, &setting.limits)
            .map_err(crate::tools::within(setting))?;
        let pinned = state.server_pins(name).ok().flatten().unwrap_or_default();
        let (names, mut differ) = (pinned.iter().chain(&listed).map(|tool| &tool.name), Differ::new());
        let change = |tool: &String| {
            let [old, new] = [&pinned, &listed].map(|side| definition_of(tool, side));
            let op = match (&old, &new) {
                _ if old == new => return None,
                (None, _) => Operation::Create,
                (_, None) => Operation::Delete,
                _ => Operation::Modify,
            };
            let diff = differ.unified(tool, old.as_deref(), new.as_deref());
            Some(PinChange { op, tool: tool.clone(), diff })
        };
        let changes = names.collect::<BTreeSet<_>>().into_iter().filter_map(change).collect();
        Ok(Review { server: name.into(), changes, listed, state })
    }

    fn trusted_servers(&self) -> Result<Servers<'_>, Error> {
        self.check_trust()?;
        Ok(Servers { config: &self.config, sandbox: &self.sandbox })
    }
}

impl Review {
    /// Pins exactly what was compared. A gate that is open keeps the pins that it started with.
    pub fn accept(&self) -> Result<(), Error> {
        if let Some(PinChange { tool, diff, .. }) =
            self.changes.iter().find(|it| !it.diff.starts_with("--- "))
        {
            return Err(Error::Config(format!(
                "what is not shown is not pinned. {}: {}",
                quoted(tool),
                diff.trim_end()
            )));
        }
        self.state.repin_server(&self.server, &self.listed)
    }
}

/// With its keys sorted, so that only what differs shows.
fn definition_of(name: &str, tools: &[Listed]) -> Option<Vec<u8>> {
    let text = |tool: &Listed| {
        let mut definition = json!(tool.definition);
        definition.sort_all_objects();
        // Indenting a deeply nested definition could make it a hundred times as large.
        let compact = definition.to_string();
        let mut indented = Cursor::new(vec![0; compact.len() * MOST_GROWTH].into_boxed_slice());
        let fits = serde_json::to_writer_pretty(&mut indented, &definition).is_ok();
        let written = indented.get_ref().get(..indented.position() as usize).filter(|_| fits);
        [written.unwrap_or(compact.as_bytes()), b"\n"].concat()
    };
    Some(tools.iter().filter(|tool| tool.name == name).flat_map(text).collect::<Vec<_>>())
        .filter(|it| !it.is_empty())
}
