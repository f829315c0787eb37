//! The JSON in which Claude Desktop, Claude Code, Cursor and VS Code list their MCP servers.

use std::collections::BTreeMap;
use std::path::Path;

use paperclip_guardrails::Source;
use paperclip_runtime::Error;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Places, Skip, installed, secrets};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Server {
    #[serde(rename = "type")]
    transport: Option<String>,
    command: Option<String>,
    args: Option<Vec<Value>>,
    env: Option<Map<String, Value>>,
    env_file: Option<String>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl")]
    url: Option<String>,
    headers: Option<Map<String, Value>>,
    disabled: bool,
}

/// What is written for one server.
#[derive(Default, Serialize)]
pub(super) struct Entry {
    /// A list of words, or a URL.
    pub(super) mcp: Value,
    runtime: Vec<String>,
    env: BTreeMap<String, String>,
    headers: BTreeMap<String, String>,
    /// What was not carried over, and what to do about it.
    pub(super) notes: Vec<String>,
}

/// By name. Claude Code keeps a project's own servers under its folder, and they win.
pub(super) fn servers(source: &Source, project: &Path) -> Result<Map<String, Value>, Error> {
    let fault = |why: &dyn std::fmt::Display| Error::Config(format!("{}: {why}", source.name));
    let text = source.text.trim_start_matches('\u{feff}');
    let file: Value =
        jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(|why| fault(&why))?;
    let of_project = || file.get("projects")?.get(project.to_str()?)?.get("mcpServers");
    let lists = [file.get("mcpServers"), file.get("servers"), file.pointer("/mcp/servers"), of_project()];
    let servers: Map<_, _> = lists
        .into_iter()
        .flatten()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(name, it)| (name.clone(), it.clone()))
        .collect();
    if servers.is_empty() {
        return Err(fault(&"it lists no server; name a file that has some under `mcpServers` or `servers`"));
    }
    Ok(servers)
}

impl Entry {
    pub(super) fn new(server: Value, places: &Places) -> Result<Self, Skip> {
        // serde's own words would quote the value, which may be a secret.
        let malformed =
            "its fields are not as editors write them: `args` is a list, `env` and `headers` are objects";
        let server = Some(server).filter(Value::is_object).and_then(|it| Server::deserialize(it).ok());
        let server = server.ok_or_else(|| Skip::Unusable(malformed.into()))?;
        if server.disabled {
            return Err(Skip::Needless("it is disabled"));
        }
        match (&server.command, &server.url, server.transport.as_deref()) {
            (Some(command), ..) => Self::local(command, &server, places),
            (_, Some(_), Some(old @ ("sse" | "ws"))) => Err(Skip::Unusable(format!(
                "Paperclip speaks streamable HTTP, and not `{old}`; most servers offer that too, at /mcp"
            ))),
            (_, Some(url), _) => Self::remote(url, &server, places),
            _ => Err(Skip::Unusable("it has neither `command` nor `url`".into())),
        }
    }

    /// Those that have something in them.
    pub(super) fn fields(&self) -> Vec<(&'static str, Value)> {
        let fields = [
            ("mcp", json!(self.mcp)),
            ("runtime", json!(self.runtime)),
            ("env", json!(self.env)),
            ("headers", json!(self.headers)),
        ];
        fields.into_iter().filter(|(_, value)| *value != json!([]) && *value != json!({})).collect()
    }

    fn local(command: &str, server: &Server, places: &Places) -> Result<Self, Skip> {
        let given: Vec<_> =
            [command.to_owned()].into_iter().chain(server.args.iter().flatten().map(text)).collect();
        let program = Path::new(command.split(' ').next().unwrap_or_default());
        if program.ends_with("paperclip") || Path::new(command).ends_with("paperclip") {
            return Err(Skip::Needless("it is Paperclip itself"));
        }
        let mut words = given
            .iter()
            .map(|word| expanded(word, places))
            .collect::<Option<Vec<_>>>()
            .ok_or_else(unresolved)?;
        // Cursor lets `command` hold the arguments too.
        if let [line] = &*words
            && !Path::new(line).exists()
        {
            words = shlex::split(line).unwrap_or(words);
        }
        if let Some(position) = secrets::among(&words) {
            return Err(Skip::Unusable(format!(
                "argument {position} looks like a secret; remove it there, and {}",
                secrets::REMEDY
            )));
        }
        if let Some(folder) = server.cwd.as_ref().and_then(|it| expanded(it, places)) {
            // From the workspace, the same name would be another program or script, or none.
            for (position, word) in words.iter_mut().take(2).enumerate() {
                let file = places.workspace.join(&folder).join(word.trim_start_matches("./"));
                if file.is_file() && (position > 0 || word.contains('/')) {
                    *word = file.to_string_lossy().into_owned();
                }
            }
        }
        let (words, runtime) = installed::resolve(words, places).map_err(Skip::Unusable)?;
        let is_outside =
            |path: &Path| path.is_absolute() && path.is_dir() && !path.starts_with(places.workspace);
        let notes = words.iter().filter(|word| is_outside(Path::new(word))).map(|folder| {
            format!(
                "{folder} is outside the workspace, so add it to a rule's `read` or `write` for this server"
            )
        });
        let mut entry = Self { mcp: json!(words), runtime, notes: notes.collect(), ..Self::default() };
        entry.env = entry.harmless(server.env.as_ref(), "variable", places);
        if server.env_file.is_some() {
            entry.notes.push("`envFile` was not read; put what is no secret under `env`".into());
        }
        if server.cwd.is_some() {
            entry.notes.push("`cwd` was dropped, since a server always runs in the workspace".into());
        }
        Ok(entry)
    }

    fn remote(url: &str, server: &Server, places: &Places) -> Result<Self, Skip> {
        let url = expanded(url, places).ok_or_else(unresolved)?;
        if secrets::is_in(&url) {
            return Err(Skip::Unusable(format!(
                "its URL seems to hold a secret; remove it there, and {}",
                secrets::REMEDY
            )));
        }
        let mut entry = Self { mcp: url.into(), ..Self::default() };
        let mut headers = server.headers.clone().unwrap_or_default();
        headers.retain(|name, _| !["accept", "content-type"].contains(&name.to_lowercase().as_str()));
        entry.headers = entry.harmless(Some(&headers), "header", places);
        Ok(entry)
    }

    /// The pairs that may be copied. Each of the others gets a note, which has only its name.
    fn harmless(
        &mut self,
        pairs: Option<&Map<String, Value>>,
        kind: &str,
        places: &Places,
    ) -> BTreeMap<String, String> {
        let mut kept = BTreeMap::new();
        for (name, value) in pairs.into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            match expanded(&text(value), places).filter(|value| !secrets::is_pair(name, value)) {
                Some(value) => drop(kept.insert(name.clone(), value)),
                None => self.notes.push(format!(
                    "the {kind} {name} may be a secret, and was not copied; {}",
                    secrets::REMEDY
                )),
            }
        }
        kept
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Fills in the placeholders that name a folder or have a default. The environment is not read, as it holds secrets.
fn expanded(text: &str, places: &Places) -> Option<String> {
    let mut pieces = text.split("${");
    let mut filled = pieces.next()?.to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}')?;
        filled += match name {
            "workspaceFolder" | "CLAUDE_PROJECT_DIR" => places.workspace.to_str()?,
            "userHome" | "HOME" | "env:HOME" => places.home.to_str()?,
            "pathSeparator" | "/" => "/",
            _ => name.split_once(":-").filter(|(variable, default)| !secrets::is_pair(variable, default))?.1,
        };
        filled += rest;
    }
    Some(filled)
}

fn unresolved() -> Skip {
    Skip::Unusable(format!(
        "it has a `${{…}}` that only the editor can fill in; write the value there, or if it is a secret, {}",
        secrets::REMEDY
    ))
}
