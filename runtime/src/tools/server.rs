//! The tools of MCP servers, made from their pins. A server is started here only if it has none yet.

mod review;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use paperclip_guardrails::{ToolShape, nearest};
pub use review::{PinChange, Review, ServerReport};
use serde_json::{Value, json};

use super::manifest::is_name_character;
use super::schema::Author;
use super::{Code, Manifest, Omission, Tool, Tools};
use crate::config::{Address, Config, ServerSetting, ToolKind, ToolSetting};
use crate::digest;
use crate::error::{Error, Problem, quoted};
use crate::gate::WAIT_TOOL;
use crate::gate::visit::visit;
use crate::limits::Limits;
use crate::network::Network;
use crate::sandbox::Sandbox;
use crate::sandbox::protocol::VERSION;
use crate::upstream::{self, Idle, Listed, Server, ServerTool};

const LONGEST_NAME: usize = 64;
/// An editor gives up on Paperclip itself not long after this.
const LONGEST_FIRST_SIGHT: Duration = Duration::from_secs(20);

/// Something about an MCP server that the operator should be told.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServerNotice {
    /// It was seen for the first time.
    #[error("pinned the tools of the server `{server}`; `paperclip tool inspect {server}` shows them")]
    Pinned {
        /// The entry's name.
        server: String,
    },
    /// None of its tools is offered.
    #[error(
        "the server `{server}` has no tools for now: {reason}. Put that right, then run `paperclip tool accept {server}`"
    )]
    Unavailable {
        /// The entry's name.
        server: String,
        /// It may quote the server, so escape it for a terminal.
        reason: String,
    },
    /// One of its tools is not offered.
    #[error("the tool `{}` of the server `{server}` is left out: {}", tool.name, tool.reason)]
    LeftOut {
        /// The entry's name.
        server: String,
        /// Which, by the name that it would have had, and why.
        tool: Omission,
    },
}

/// A tool that is not offered, or with a name such as `server_*`, all of a server's.
#[derive(Clone)]
pub(crate) struct Absent {
    name: String,
    server: String,
    is_remote: bool,
}

/// What is needed to reach the configured servers outside any call.
pub(crate) struct Servers<'a> {
    pub(crate) config: &'a Config,
    pub(crate) sandbox: &'a Sandbox,
}

/// An entry of `tools` that has `mcp`.
type Entry<'a> = (&'a ToolSetting, &'a ServerSetting);

impl Tools {
    /// They come last, so that no server can take another tool's name. One that fails takes nothing else with it.
    pub(super) fn add_servers(&mut self, servers: &Servers, only: Option<&str>) -> Result<(), Error> {
        let mut known = Vec::new();
        for entry @ (setting, _) in
            servers.entries().filter(|(it, _)| only.is_none_or(|name| it.name == name))
        {
            known.push((entry, servers.config.state()?.server_pins(&setting.name).transpose()));
        }
        std::thread::scope(|scope| {
            for (entry, pins) in known.iter_mut().filter(|(_, pins)| pins.is_none()) {
                self.notices.push(ServerNotice::Pinned { server: entry.0.name.clone() });
                // With no thread to be had, its pins stay unknown.
                let first_sight = move || *pins = Some(servers.first_sight(*entry));
                let _ = std::thread::Builder::new().spawn_scoped(scope, first_sight);
            }
        });
        for (entry @ (setting, _), pins) in known {
            match pins.unwrap_or_else(|| Err(Error::Sandbox("cannot start a thread".into()))) {
                Ok(pins) => self.add_server(servers, entry, pins).map_err(super::within(setting))?,
                Err(why) => {
                    let server = setting.name.clone();
                    self.notices
                        .retain(|it| !matches!(it, ServerNotice::Pinned { server: it } if *it == server));
                    self.absent.push(Absent::new(format!("{server}_*"), entry));
                    self.notices.push(ServerNotice::Unavailable { server, reason: why.to_string() });
                }
            }
        }
        Ok(())
    }

    /// The names of the remote servers' tools, and `SERVER_*` for one that has none for now.
    pub(crate) fn remote(&self) -> impl Iterator<Item = String> {
        let absent = self.absent.iter().filter(|it| it.is_remote).map(|it| it.name.clone());
        self.iter().filter(|tool| tool.is_remote()).map(|tool| tool.manifest.name.clone()).chain(absent)
    }

    /// Why there is no such tool, if a server is the cause. It has none of the server's words, which nobody has accepted.
    pub(crate) fn absence_of(&self, tool: &str) -> Option<Problem> {
        let covers =
            |name: &str| name.strip_suffix('*').map_or(name == tool, |start| tool.starts_with(start));
        let Absent { server, .. } = self.absent.iter().find(|absent| covers(&absent.name))?;
        let why = format!(
            "{} is not available. Ask the user to see why with `paperclip tool inspect {server}`.",
            quoted(tool)
        );
        Some(Problem::new("tool_unavailable", why))
    }

    fn add_server(
        &mut self,
        servers: &Servers,
        (setting, entry): Entry,
        pins: Vec<Listed>,
    ) -> Result<(), Error> {
        let (name, address) = (setting.name.clone(), entry.address.clone());
        let server = Arc::new(Server { name, address, limits: setting.limits, pins, idle: Idle::default() });
        // Settings that miss their tool would leave it with more than the operator meant.
        let own_names = || server.pins.iter().map(|pin| pin.name.as_str());
        if let Some(stray) = entry.tools.iter().find(|it| !own_names().any(|name| name == it.name)) {
            let hint =
                nearest(&stray.name, own_names()).map(|name| format!(" (did you mean {}?)", quoted(name)));
            return Err(Error::Config(format!(
                "the server has no pinned tool {}{}; remove its settings, or run `paperclip tool accept {}`",
                quoted(&stray.name),
                hint.unwrap_or_default(),
                server.name
            )));
        }
        let launch =
            serde_json::to_string(&server.address).unwrap_or_else(|_| format!("{:?}", server.address));
        let make =
            |pin: &Listed| tool_of(&server, pin, &launch, entry.tools.iter().find(|it| it.name == pin.name));
        let tools: Vec<_> = server.pins.iter().map(make).collect();
        let mut faults = schema_faults(&tools, entry, servers.sandbox);
        for (position, tool) in tools.iter().enumerate() {
            let name = &tool.manifest.name;
            let is_others = servers.entries().any(|(other, _)| {
                other.name.len() > server.name.len()
                    && name.strip_prefix(&other.name).is_some_and(|rest| rest.starts_with('_'))
            });
            if tools.iter().take(position).any(|earlier| earlier.manifest.name == *name) {
                faults.insert(name.clone(), "two of the server's tools would have that name".into());
            } else if is_others || name == WAIT_TOOL || self.get(name).is_some() {
                faults
                    .insert(name.clone(), "that name belongs to another entry; rename one of the two".into());
            }
        }
        self.offered.extend(tools.into_iter().filter(|tool| !faults.contains_key(&tool.manifest.name)));
        for (name, reason) in faults {
            self.absent.push(Absent::new(name.clone(), (setting, entry)));
            self.notices
                .push(ServerNotice::LeftOut { server: server.name.clone(), tool: Omission { name, reason } });
        }
        Ok(())
    }
}

impl Tool {
    pub(crate) fn is_remote(&self) -> bool {
        matches!(&self.code, Code::Server(tool) if matches!(tool.server.address, Address::Remote(_)))
    }
}

impl Absent {
    fn new(name: String, (setting, server): Entry) -> Self {
        Self { name, server: setting.name.clone(), is_remote: matches!(server.address, Address::Remote(_)) }
    }

    /// So that a rule which names it is no mistake in the policy.
    pub(crate) fn shape(&self) -> ToolShape<'_> {
        let (input_schema, path_args) = (&Value::Bool(true), Vec::new());
        ToolShape { name: &self.name, input_schema, read_only: false, path_access: None, path_args }
    }
}

impl Servers<'_> {
    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.config.tools.iter().filter_map(|setting| match &setting.kind {
            ToolKind::Server(server) => Some((setting, server)),
            _ => None,
        })
    }

    fn first_sight(&self, (setting, server): Entry) -> Result<Vec<Listed>, Error> {
        let limits =
            Limits { wall_time: setting.limits.wall_time.min(LONGEST_FIRST_SIGHT), ..setting.limits };
        self.config
            .state()?
            .pin_new_server(&setting.name, self.list_now(&setting.name, &server.address, &limits)?)
    }

    /// Starts or reaches the server, outside any call, to ask for its tools.
    fn list_now(&self, name: &str, address: &Address, limits: &Limits) -> Result<Vec<Listed>, Error> {
        let Self { config, sandbox } = self;
        let listed = match address {
            Address::Local(launch) => visit((config, sandbox), (name, launch), *limits, upstream::list)?,
            Address::Remote(endpoint) => endpoint.list(
                &Network::new(sandbox.launcher.keeper.clone(), config.secrets.clone()),
                name,
                limits,
            ),
        };
        listed.map_err(|fault| Error::Config(fault.to_string()))
    }
}

/// A server's hints are a stranger's word, so only those that urge caution are passed on.
fn tool_of(server: &Arc<Server>, pin: &Listed, launch: &str, setting: Option<&ToolSetting>) -> Tool {
    let (name, schema) = (offered_name(&server.name, &pin.name), |field| pin.definition.get(field).cloned());
    let hint = |name| pin.annotation(name).and_then(Value::as_bool);
    let description = pin.text("description").unwrap_or_default().to_owned();
    let manifest = Manifest {
        title: pin.text("title").or_else(|| pin.annotation("title")?.as_str()).map(Into::into),
        output_schema: schema("outputSchema"),
        destructive: hint("destructiveHint").filter(|is| *is),
        idempotent: hint("idempotentHint").filter(|is| !is),
        ..Manifest::new(name.clone(), description, schema("inputSchema").unwrap_or_default())
    };
    let digest = digest::sha256_of_all([launch.as_bytes(), &serde_json::to_vec(pin).unwrap_or_default()]);
    let code = Code::Server(ServerTool { server: Arc::clone(server), name: pin.name.clone(), digest });
    let mut tool = Tool::new(manifest, code, Author::Stranger);
    if let Some(setting) = setting {
        tool.apply(&ToolSetting { name, ..setting.clone() });
    }
    tool
}

/// `SERVER_TOOL`, as every client accepts it. One that is too long ends in a digest of the tool's own name.
fn offered_name(server: &str, tool: &str) -> String {
    const DIGITS: usize = 8;
    let fit = |character| if is_name_character(character) { character } else { '_' };
    let mut name: String = format!("{server}_{tool}").chars().map(fit).collect();
    if name.len() > LONGEST_NAME {
        name.truncate(LONGEST_NAME - DIGITS - 1);
        name.push('_');
        name.extend(digest::sha256(tool.as_bytes()).chars().take(DIGITS));
    }
    name
}

/// By the tools' names. Kept in the cache, so that later starts compile no schema.
fn schema_faults(tools: &[Tool], entry: &ServerSetting, sandbox: &Sandbox) -> BTreeMap<String, String> {
    const EXTENSION: &str = "faults";
    let settings = entry.tools.iter().map(|it| json!([it.name, it.input_schema, it.output_schema, it.paths]));
    let sources = tools.iter().map(|tool| json!([tool.manifest.name, tool.digest()])).chain(settings);
    let key = digest::sha256(format!("{VERSION}{}", sources.collect::<Value>()).as_bytes());
    let cached = std::fs::read(sandbox.cache.file(&key, EXTENSION)).unwrap_or_default();
    serde_json::from_slice(&cached).unwrap_or_else(|_| {
        let fault = |tool: &Tool| tool.manifest.check().and_then(|()| tool.compile_schemas()).err();
        let faults =
            tools.iter().filter_map(|tool| Some((tool.manifest.name.clone(), fault(tool)?))).collect();
        sandbox.cache.store(&key, EXTENSION, json!(faults).to_string().as_bytes());
        faults
    })
}
