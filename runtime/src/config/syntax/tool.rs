//! An entry of `tools`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use paperclip_guardrails::{Field, LoadError, Source, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::launch::{Address, Folders, Variables, Words};
use super::log::Origin;
use super::{SIZE, or_default, path_from, size, time};
use crate::limits::Limits;
use crate::native::Launch;
use crate::tools::{PathAccess, TIME_TO_REPORT, is_name_character};

/// A message to or from a worker has a 32-bit length, and a guest a 32-bit address space.
const LARGEST_SIZE: u64 = 3 << 30;
/// Native code starts more slowly than Wasm, and brings a whole runtime.
const NATIVE_WALL_TIME: Duration = Duration::from_secs(60);
const NATIVE_MEMORY: u64 = 2 << 30;
const NATIVE_OPEN_FILES: u32 = 2048;
/// Its tools' names start with it, and have 64 characters in all.
const LONGEST_SERVER_NAME: usize = 32;
/// Each is read as text.
const SCALAR: [&str; 3] = ["string", "number", "boolean"];

/// A tool or a server to add, or settings for a tool that is there already.
#[derive(Clone, Default)]
pub(crate) struct ToolSetting {
    pub(crate) name: String,
    pub(crate) kind: ToolKind,
    pub(crate) description: Option<String>,
    pub(crate) input_schema: Option<Value>,
    pub(crate) output_schema: Option<Value>,
    pub(crate) paths: Option<BTreeMap<String, PathAccess>>,
    pub(crate) read_only: Option<bool>,
    pub(crate) limits: Limits,
    /// Such as `paperclip.yaml:7`.
    pub(crate) place: String,
}

/// What an entry is.
#[derive(Clone, Default)]
pub(crate) enum ToolKind {
    /// Settings for a built-in tool, or for one of a server's.
    #[default]
    Adjustment,
    Wasm(WasmSetting),
    Command(Launch),
    Server(ServerSetting),
    /// Whoever calls it runs it.
    Caller,
}

#[derive(Clone, Default)]
pub(crate) struct WasmSetting {
    pub(crate) file: PathBuf,
    pub(crate) sha256: Option<String>,
    pub(crate) manifest_sha256: Option<String>,
    pub(crate) export: Option<String>,
    pub(crate) args: Option<Vec<String>>,
}

#[derive(Clone)]
pub(crate) struct ServerSetting {
    pub(crate) address: Address,
    /// Each is named as the server names it, and has the server's limits.
    pub(crate) tools: Vec<ToolSetting>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Tool {
    /// The component or WASI command to load. With no `wasm`, `command`, `mcp` or `run_by`, this is a built-in tool's entry.
    wasm: Field<String>,
    /// The file's digest, as `paperclip tool add` writes it. A file that differs is refused.
    #[schemars(extend("pattern" = "^[0-9a-fA-F]{64}$"))]
    sha256: Field<String>,
    /// The digest of the manifest that the file gives, as `paperclip tool add` writes it beside `sha256`.
    #[schemars(extend("pattern" = "^[0-9a-fA-F]{64}$"))]
    manifest_sha256: Field<String>,
    /// Which of the file's tools or functions this is. By default the only one, or the one with this name.
    export: Field<String>,
    /// A WASI command's arguments, which are the same for every call.
    args: Field<Vec<String>>,
    /// A native program and its arguments, to run confined for each call. There is no shell.
    #[schemars(with = "Vec<String>", length(min = 1))]
    command: Field<Words>,
    /// An MCP server: a program and its arguments, or a URL. Each of its tools is offered as NAME_TOOL.
    mcp: Field<Words>,
    /// `caller` for a function that the calling program runs itself, outside the sandbox.
    run_by: Field<RunBy>,
    /// The program's environment variables. It inherits none.
    #[schemars(with = "BTreeMap<String, String>", extend("additionalProperties" = {"type": SCALAR}))]
    env: Variables,
    /// The folders that hold the program's code, which it may read and no tool may change.
    #[schemars(with = "Vec<String>")]
    runtime: Folders,
    /// Folders that the program writes to directly. Those writes are not staged, judged, logged or undone.
    #[schemars(with = "Vec<String>")]
    unsafe_direct_writes: Folders,
    /// Headers for each request to a server's URL. Credentials go under `secrets` instead.
    #[schemars(with = "BTreeMap<String, String>", extend("additionalProperties" = {"type": SCALAR}))]
    headers: Variables,
    /// Settings for a server's tools, by the names that the server gives them.
    #[schemars(with = "BTreeMap<String, ServerTool>")]
    tools: Field<BTreeMap<String, Spanned<ServerTool>>>,
    /// What the planner is told that the tool does.
    description: Field<String>,
    /// The JSON Schema of its arguments, in place of its own.
    input_schema: Field<Map<String, Value>>,
    /// The JSON Schema of its result, in place of its own.
    output_schema: Field<Map<String, Value>>,
    /// Which arguments are paths, in place of what its manifest says. A call is narrowed to those.
    paths: Field<BTreeMap<String, PathAccess>>,
    /// It may change nothing, whatever its rules grant.
    read_only: Field<bool>,
    /// What one call may use.
    limits: Field<ToolLimits>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RunBy {
    Caller,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ServerTool {
    /// What the planner is told that the tool does, in place of the server's words.
    description: Field<String>,
    /// The JSON Schema of its arguments, in place of the server's.
    input_schema: Field<Map<String, Value>>,
    /// The JSON Schema of its structured result, in place of the server's.
    output_schema: Field<Map<String, Value>>,
    /// Which arguments are paths. A call is narrowed to those.
    paths: Field<BTreeMap<String, PathAccess>>,
    /// It may change nothing, whatever its rules grant.
    read_only: Field<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ToolLimits {
    /// The time from the tool's start to its result, such as 30s.
    wall_time: Field<String>,
    /// About one unit for each Wasm instruction.
    fuel: Field<u64>,
    /// All of its memories and tables, such as 512MiB.
    #[schemars(extend("type" = SIZE))]
    memory: Field<String>,
    /// The size of its result, such as 32MiB.
    #[schemars(extend("type" = SIZE))]
    output: Field<String>,
    /// How many files it may have open.
    open_files: Field<u32>,
    /// How much it may write, such as 128MiB.
    #[schemars(extend("type" = SIZE))]
    bytes_written: Field<String>,
}

impl ToolSetting {
    pub(crate) fn wasm(&self) -> Option<&WasmSetting> {
        if let ToolKind::Wasm(wasm) = &self.kind { Some(wasm) } else { None }
    }

    /// How it starts, if it is a command or a local server.
    pub(crate) fn launch(&self) -> Option<&Launch> {
        match &self.kind {
            ToolKind::Command(launch)
            | ToolKind::Server(ServerSetting { address: Address::Local(launch), .. }) => Some(launch),
            _ => None,
        }
    }
}

pub(super) fn parse(origin: &Origin, name: String, entry: Spanned<Tool>) -> Result<ToolSetting, LoadError> {
    let (source, place) = (origin.source, place(origin.source, &entry));
    entry.value.check_fields(source)?;
    let Tool { description, input_schema, output_schema, paths, read_only, .. } = entry.value;
    let Tool { wasm, sha256, manifest_sha256, export, args, limits, .. } = entry.value;
    let Tool { command, mcp, env, runtime, unsafe_direct_writes, headers, tools, run_by, .. } = entry.value;
    let default = match command.0.is_some() || mcp.0.is_some() {
        true => Limits {
            wall_time: NATIVE_WALL_TIME,
            memory: NATIVE_MEMORY,
            open_files: NATIVE_OPEN_FILES,
            ..Limits::default()
        },
        false if run_by.0.is_some() => Limits { wall_time: TIME_TO_REPORT, ..Limits::default() },
        false => Limits::default(),
    };
    let limits = or_default(limits).parse(source, default)?;
    let launch = |words| origin.launch(words, env, runtime, unsafe_direct_writes);
    let kind = if let Some(file) = given(wasm) {
        let (file, sha256) = (path_from(origin.folder, &file), pin(source, sha256)?);
        let manifest_sha256 = pin(source, manifest_sha256)?;
        ToolKind::Wasm(WasmSetting {
            file,
            sha256,
            manifest_sha256,
            export: given(export),
            args: given(args),
        })
    } else if let Some(words) = &command.0 {
        ToolKind::Command(launch(words)?)
    } else if let Some(words) = &mcp.0 {
        if !(1..=LONGEST_SERVER_NAME).contains(&name.len()) || !name.chars().all(is_name_character) {
            let why = format!("a server's name is 1 to {LONGEST_SERVER_NAME} letters, digits, `_` and `-`");
            return Err(origin.fault(words, why));
        }
        let address = match words.value.url() {
            Some(url) => origin.remote(words, url, headers)?,
            None => {
                let launch = launch(words)?;
                let text = |word: &String| origin.argument(word).to_string_lossy().into_owned();
                Address::Local(Launch { arguments: launch.arguments.iter().map(text).collect(), ..launch })
            }
        };
        let tool = |(name, tool): (String, Spanned<ServerTool>)| {
            let place = self::place(source, &tool);
            tool.value.parse(source, ToolSetting { name, limits, place, ..ToolSetting::default() })
        };
        let tools = or_default(tools).into_iter().map(tool).collect::<Result<_, _>>()?;
        ToolKind::Server(ServerSetting { address, tools })
    } else if run_by.0.is_some() {
        ToolKind::Caller
    } else {
        ToolKind::Adjustment
    };
    ServerTool { description, input_schema, output_schema, paths, read_only }
        .parse(source, ToolSetting { name, kind, limits, place, ..ToolSetting::default() })
}

impl Tool {
    /// Refuses the fields that would mean nothing for this kind of entry.
    fn check_fields(&self, source: &Source) -> Result<(), LoadError> {
        macro_rules! refuse {
            ($if:expr, $entry:expr, [$($field:ident),+], $why:literal) => {$(
                if let Some(given) = $entry.$field.0.as_ref().filter(|_| $if) {
                    return Err(LoadError::at(source, given, format!("`{}` {}", stringify!($field), $why)));
                }
            )+};
        }
        let (is_wasm, is_command) = (self.wasm.0.is_some(), self.command.0.is_some());
        let is_server = self.mcp.0.is_some();
        let is_remote = self.mcp.0.as_ref().is_some_and(|words| words.value.url().is_some());
        let is_program = is_command || is_server && !is_remote;

        let is_callers = self.run_by.0.is_some();
        refuse!(is_callers, self, [wasm, command, mcp], "cannot go with `run_by`; remove one of them");
        refuse!(is_wasm, self, [command, mcp], "cannot go with `wasm`; give each an entry of its own");
        refuse!(is_command, self, [mcp], "cannot go with `command`; give each an entry of its own");
        refuse!(is_program, self, [args], "is for a WASI command; put a program's arguments in its own list");
        refuse!(
            !is_wasm,
            self,
            [sha256, manifest_sha256, export, args],
            "is about a Wasm file; add `wasm`, or remove it"
        );
        refuse!(
            !is_program,
            self,
            [env, runtime, unsafe_direct_writes],
            "is for a program that `command` or `mcp` starts; remove it"
        );
        refuse!(!is_remote, self, [headers], "is for a server that `mcp` gives the URL of; remove it");
        refuse!(!is_server, self, [tools], "is for the tools of a server; add `mcp`, or remove it");
        refuse!(
            is_server,
            self,
            [description, input_schema, output_schema, paths, read_only],
            "is about one tool, and a server has many; move it under `tools: { TOOL: ... }` in this entry"
        );
        let Some(Spanned { value: limits, .. }) = &self.limits.0 else { return Ok(()) };
        refuse!(
            is_callers,
            limits,
            [fuel, memory, output, open_files, bytes_written],
            "cannot be enforced on what the caller runs; remove it"
        );
        refuse!(is_command || is_server, limits, [fuel], "counts Wasm instructions; use `wall_time` here");
        refuse!(
            is_remote,
            limits,
            [memory, open_files, bytes_written],
            "cannot be enforced on a remote server; remove it"
        );
        Ok(())
    }
}

impl ServerTool {
    /// These fields are read alike wherever they are written.
    fn parse(self, source: &Source, rest: ToolSetting) -> Result<ToolSetting, LoadError> {
        Ok(ToolSetting {
            description: given(self.description),
            input_schema: schema(source, self.input_schema)?,
            output_schema: schema(source, self.output_schema)?,
            paths: given(self.paths),
            read_only: given(self.read_only),
            ..rest
        })
    }
}

impl ToolLimits {
    fn parse(self, source: &Source, default: Limits) -> Result<Limits, LoadError> {
        let size = |given, default| Ok(size(source, given, 0..=LARGEST_SIZE)?.unwrap_or(default));
        Ok(Limits {
            wall_time: time(source, self.wall_time, 1)?.unwrap_or(default.wall_time),
            fuel: self.fuel.0.map_or(default.fuel, |fuel| fuel.value),
            memory: size(self.memory, default.memory)?,
            output: size(self.output, default.output)?,
            open_files: self.open_files.0.map_or(default.open_files, |files| files.value),
            bytes_written: size(self.bytes_written, default.bytes_written)?,
        })
    }
}

fn place<T>(source: &Source, entry: &Spanned<T>) -> String {
    format!("{}:{}", source.name, entry.referenced.line())
}

fn pin(source: &Source, field: Field<String>) -> Result<Option<String>, LoadError> {
    let is_digest = |text: &str| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    if let Some(pin) = field.0.as_ref().filter(|pin| !is_digest(&pin.value)) {
        let message = "a SHA-256 is 64 hexadecimal digits; remove it, and have `paperclip tool add` write it";
        return Err(LoadError::at(source, pin, message.into()));
    }
    Ok(given(field).map(|pin| pin.to_ascii_lowercase()))
}

fn schema(source: &Source, field: Field<Map<String, Value>>) -> Result<Option<Value>, LoadError> {
    match field.0 {
        Some(schema) if schema.value.get("type").is_none_or(|kind| kind != "object") => {
            let message = "a tool's arguments and its result are each an object; write `type: object` here";
            Err(LoadError::at(source, &schema, message.into()))
        }
        schema => Ok(schema.map(|schema| schema.value.into())),
    }
}

fn given<T>(field: Field<T>) -> Option<T> {
    field.0.map(|given| given.value)
}
