//! The tools that a gate knows: built in, loaded from a component, a server's, or functions of the embedder's.

mod command;
mod examine;
mod file;
mod function;
mod known;
mod manifest;
mod offer;
mod own;
mod schema;
mod server;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use command::CommandTool;
pub use examine::{Admission, Examiner, ToolFile};
pub(crate) use file::Wasm;
pub(crate) use function::Body;
pub use function::Function;
use known::KnownFiles;
pub(crate) use manifest::is_name_character;
pub use manifest::{Manifest, PathAccess};
pub use offer::{ComponentKind, Import, Omission};
pub(crate) use offer::{Offer, Survey};
pub use own::{Authorized, Reported, Runner};
pub(crate) use own::{TIME_TO_REPORT, needs_its_caller};
use schema::{Author, Schema};
use serde_json::{Value, json};
pub(crate) use server::Absent;
use server::Servers;
pub use server::{PinChange, Review, ServerNotice, ServerReport};

use crate::config::{Address, Config, ToolKind, ToolSetting, WasmSetting};
use crate::digest;
use crate::error::{Error, Problem, quoted};
use crate::files::disk::Stamp;
use crate::gate::WAIT_TOOL;
use crate::limits::Limits;
use crate::sandbox::Sandbox;
use crate::sandbox::protocol::{VERSION, Way};
use crate::upstream::ServerTool;

macro_rules! built_in {
    ($name:literal) => {
        (
            include_bytes!(concat!("../components/", $name, ".wasm")),
            env!(concat!("DIGEST_OF_", $name)),
            include_str!(concat!("../components/", $name, ".json")),
        )
    };
}

/// Each component's bytes, digest and manifest.
const BUILT_IN: [(&[u8], &str, &str); 3] = [built_in!("files"), built_in!("grep"), built_in!("fetch")];

pub(crate) struct Tool {
    pub(crate) manifest: Manifest,
    pub(crate) code: Code,
    input: Schema,
    output: Schema,
}

pub(crate) enum Code {
    Wasm(WasmTool),
    Function(Body),
    Caller { time_to_report: Duration },
    Command(CommandTool),
    Server(ServerTool),
}

pub(crate) struct WasmTool {
    pub(crate) component: Arc<Component>,
    /// Its name in the component's manifest, which the operator's name for it need not be.
    pub(crate) export: String,
    pub(crate) limits: Limits,
    /// Of `entry` if there is one, and otherwise the file's.
    pub(crate) digest: String,
    /// The file's digest, `export` and `args`, if the operator has set either of those two.
    entry: Option<Value>,
}

/// What a worker loads.
pub(crate) struct Component {
    pub(crate) wasm: Wasm,
    pub(crate) way: Way,
}

pub(crate) struct Tools {
    /// In the order that they are listed.
    offered: Vec<Tool>,
    pub(crate) absent: Vec<Absent>,
    pub(crate) notices: Vec<ServerNotice>,
}

impl Tools {
    pub(crate) fn load(
        config: &Config,
        functions: Vec<Function>,
        own: Vec<Manifest>,
        sandbox: &Sandbox,
    ) -> Result<Self, Error> {
        let key = config.tools.iter().any(|it| it.wasm().is_some()).then(|| config.provenance().key());
        let mut known = key.as_ref().map(|key| KnownFiles::recall(key, &sandbox.cache)).unwrap_or_default();
        let mut tools = Self::configured_with(&config.tools, &mut known, sandbox)?;
        known.remember(&key.unwrap_or_default(), &sandbox.cache);
        for Function { manifest, body } in functions {
            let (name, tool) =
                (quoted(&manifest.name), Tool::new(manifest, Code::Function(body), Author::Embedder));
            let added = tool.compile_schemas().and_then(|()| tools.add(tool));
            added.map_err(|why| Error::Config(format!("function {name}: {why}")))?;
        }
        for manifest in own {
            let name = quoted(&manifest.name);
            tools
                .add_own(manifest, &config.tools)
                .map_err(|why| Error::Config(format!("function {name}: {why}")))?;
        }
        tools.add_servers(&Servers { config, sandbox }, None)?;
        Ok(tools)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Tool> {
        self.offered.iter().find(|tool| tool.manifest.name == name)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Tool> {
        self.offered.iter()
    }

    fn built_in() -> Result<Self, Error> {
        let mut tools = Vec::new();
        for (bytes, digest, manifests) in BUILT_IN {
            let component = Arc::new(Component { wasm: Wasm::built_in(bytes, digest), way: Way::Tool });
            for manifest in manifest::parse(manifests).map_err(Error::Config)? {
                tools.push(Tool::wasm(manifest, Arc::clone(&component), Author::Paperclip));
            }
        }
        Ok(Self { offered: tools, absent: Vec::new(), notices: Vec::new() })
    }

    fn configured(settings: &[ToolSetting], sandbox: &Sandbox) -> Result<Self, Error> {
        Self::configured_with(settings, &mut KnownFiles::default(), sandbox)
    }

    fn configured_with(
        settings: &[ToolSetting],
        known: &mut KnownFiles,
        sandbox: &Sandbox,
    ) -> Result<Self, Error> {
        let mut tools = Self::built_in()?;
        tools.offered.reserve(settings.len());
        for setting in settings {
            match &setting.kind {
                ToolKind::Wasm(wasm) => open(wasm, setting, known, sandbox)
                    .and_then(|tool| tools.add(tool).map_err(Error::Config)),
                ToolKind::Adjustment => tools.adjust(setting).map_err(Error::Config),
                ToolKind::Command(launch) => {
                    command::tool(launch, setting).and_then(|tool| tools.add(tool)).map_err(Error::Config)
                }
                ToolKind::Caller => tools.add_configured_own(setting).map_err(Error::Config),
                ToolKind::Server(_) => Ok(()),
            }
            .map_err(within(setting))?;
        }
        tools.check_schemas_once(settings, sandbox)?;
        Ok(tools)
    }

    fn adjust(&mut self, setting: &ToolSetting) -> Result<(), String> {
        if let Some(tool) = self.offered.iter_mut().find(|tool| tool.manifest.name == setting.name) {
            tool.apply(setting);
            return tool.manifest.check();
        }
        let names = self.iter().map(|tool| tool.manifest.name.as_str());
        let hint = paperclip_guardrails::nearest(&setting.name, names)
            .map(|name| format!("; did you mean `{name}`?"));
        Err(format!(
            "it is not built in, and has no `wasm`, `command`, `mcp` or `run_by`{}",
            hint.unwrap_or_default()
        ))
    }

    fn add(&mut self, tool: Tool) -> Result<(), String> {
        if tool.manifest.name == WAIT_TOOL || self.get(&tool.manifest.name).is_some() {
            return Err("another tool has that name; choose a different one".into());
        }
        tool.manifest.check()?;
        self.offered.push(tool);
        Ok(())
    }

    /// A faulty schema must show at the start. Once these have passed, later starts leave them to the first call.
    fn check_schemas_once(&self, settings: &[ToolSetting], sandbox: &Sandbox) -> Result<(), Error> {
        const EXTENSION: &str = "schemas";
        let is_foreign = |it: &&ToolSetting| {
            it.wasm().is_some() || it.input_schema.is_some() || it.output_schema.is_some()
        };
        let foreign: Vec<_> =
            settings.iter().filter(is_foreign).filter_map(|it| Some((it, self.get(&it.name)?))).collect();
        if foreign.is_empty() {
            return Ok(());
        }
        let sources =
            foreign.iter().map(|(it, tool)| (tool.digest(), &it.name, &it.input_schema, &it.output_schema));
        let sources = serde_json::to_vec(&(VERSION, sources.collect::<Vec<_>>()));
        let key = digest::sha256(&sources.map_err(|why| Error::Config(why.to_string()))?);
        if !sandbox.cache.file(&key, EXTENSION).exists() {
            for (setting, tool) in foreign {
                tool.compile_schemas().map_err(Error::Config).map_err(within(setting))?;
            }
            sandbox.cache.store(&key, EXTENSION, &[]);
        }
        Ok(())
    }
}

/// The elements of an argument that is a list, or else its one value, if it has any.
pub(crate) fn values_of<'a>(args: &'a Value, argument: &str) -> &'a [Value] {
    match args.get(argument) {
        None | Some(Value::Null) => &[],
        Some(Value::Array(values)) => values,
        Some(value) => std::slice::from_ref(value),
    }
}

/// For `map_err`: says which entry is at fault.
fn within(setting: &ToolSetting) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Sandbox(_) => error,
        why => Error::Config(format!("{}: tool {}: {why}", setting.place, quoted(&setting.name))),
    }
}

fn open(
    entry: &WasmSetting,
    setting: &ToolSetting,
    known: &mut KnownFiles,
    sandbox: &Sandbox,
) -> Result<Tool, Error> {
    let ((wasm, offer), WasmSetting { export, args, .. }) = (known.open(entry, sandbox)?, entry);
    let manifest = offer.pick(&setting.name, export.as_deref()).map_err(Error::Config)?;
    let way = match (offer.kind, args) {
        (ComponentKind::Command | ComponentKind::Preview1Command, args) => {
            Way::Command { argv: [&setting.name].into_iter().chain(args.iter().flatten()).cloned().collect() }
        }
        (_, Some(_)) => {
            return Err(Error::Config("it is not a command, so it takes no `args`; remove them".into()));
        }
        (ComponentKind::Tool, None) => Way::Tool,
        (ComponentKind::Functions, None) => Way::Function(manifest.name.clone()),
    };
    let mut tool = Tool::wasm(manifest.clone(), Arc::new(Component { wasm, way }), Author::Stranger);
    if let (Code::Wasm(wasm), true) = (&mut tool.code, export.is_some() || args.is_some()) {
        let entry = json!({"sha256": wasm.digest, "export": export, "args": args});
        (wasm.digest, wasm.entry) = (digest::sha256(entry.to_string().as_bytes()), Some(entry));
    }
    tool.apply(setting);
    Ok(tool)
}

impl Tool {
    fn new(manifest: Manifest, code: Code, author: Author) -> Self {
        Self { manifest, code, input: Schema::by(author), output: Schema::by(author) }
    }

    fn wasm(manifest: Manifest, component: Arc<Component>, author: Author) -> Self {
        let (export, digest) = (manifest.name.clone(), component.wasm.digest.clone());
        let wasm = WasmTool { component, export, limits: Limits::default(), digest, entry: None };
        Self::new(manifest, Code::Wasm(wasm), author)
    }

    fn compile_schemas(&self) -> Result<(), String> {
        let Manifest { input_schema, output_schema, .. } = &self.manifest;
        self.input.compile(input_schema).map_err(|why| format!("its input schema is not valid: {why}"))?;
        let output = output_schema.iter().try_for_each(|schema| self.output.compile(schema).map(drop));
        output.map_err(|why| format!("its output schema is not valid: {why}"))
    }

    fn apply(&mut self, setting: &ToolSetting) {
        let manifest = &mut self.manifest;
        manifest.name.clone_from(&setting.name);
        manifest.paths = setting.paths.clone().or(manifest.paths.take());
        manifest.read_only = setting.read_only.unwrap_or(manifest.read_only);
        if let Some(description) = &setting.description {
            manifest.description.clone_from(description);
        }
        if let Some(schema) = &setting.input_schema {
            (manifest.input_schema, self.input) = (schema.clone(), Schema::default());
        }
        if let Some(schema) = &setting.output_schema {
            (manifest.output_schema, self.output) = (Some(schema.clone()), Schema::default());
        }
        if let Code::Wasm(wasm) = &mut self.code {
            wasm.limits = setting.limits;
        }
    }

    /// Whether it is the built-in `fetch`, whose arguments are its request.
    pub(crate) fn is_fetch(&self) -> bool {
        self.digest() == Some(env!("DIGEST_OF_fetch"))
    }

    pub(crate) fn digest(&self) -> Option<&str> {
        match &self.code {
            Code::Wasm(wasm) => Some(&wasm.digest),
            Code::Function(_) | Code::Caller { .. } => None,
            Code::Command(command) => Some(&command.digest),
            Code::Server(served) => Some(&served.digest),
        }
    }

    /// What its digest is of, where that is more than a Wasm file.
    pub(crate) fn entry(&self) -> Option<&Value> {
        if let Code::Wasm(wasm) = &self.code { wasm.entry.as_ref() } else { None }
    }

    /// Differs once it has been replaced. A native program's digest does not cover its files, so their stamps are added.
    pub(crate) fn version(&self, workspace: &Path) -> String {
        let launch = match &self.code {
            Code::Command(command) => Some(&command.launch),
            Code::Server(ServerTool { server, .. }) => match &server.address {
                Address::Local(launch) => Some(launch),
                Address::Remote { .. } => None,
            },
            Code::Wasm(_) | Code::Function(_) | Code::Caller { .. } => None,
        };
        let files = launch.into_iter().flat_map(|it| it.code().cloned().chain(it.script(workspace)));
        let stamps: Vec<_> = files
            .map(|file| file.metadata().ok().filter(|it| it.is_file()).map(|it| Stamp::of(&it)))
            .collect();
        json!([self.digest(), stamps]).to_string()
    }

    /// Whether it reaches files only through the broker, under a call token. Any other is taken at its word.
    pub(crate) fn is_brokered(&self) -> bool {
        self.brokered_limits().is_some()
    }

    pub(crate) fn brokered_limits(&self) -> Option<Limits> {
        match &self.code {
            Code::Function(_) | Code::Caller { .. } => None,
            Code::Server(ServerTool { server, .. }) => {
                matches!(server.address, Address::Local(_)).then_some(server.limits)
            }
            Code::Wasm(WasmTool { limits, .. }) | Code::Command(CommandTool { limits, .. }) => Some(*limits),
        }
    }

    /// Fills in the schema's defaults, so that the policy judges what the tool will really do, and checks the result.
    pub(crate) fn complete_args(&self, args: &mut Value) -> Result<(), Problem> {
        let _step = tracing::trace_span!("schema").entered();
        let completed = self.input.complete(&self.manifest.input_schema, args);
        let fits = completed.and_then(|()| match &self.code {
            Code::Command(command) => command.template.fill(args, &self.manifest).map(drop),
            _ => Ok(()),
        });
        fits.map_err(|why| {
            Problem::new(
                "invalid_arguments",
                format!("The arguments do not fit `{}`: {why}.", self.manifest.name),
            )
        })
    }

    pub(crate) fn check_output(&self, output: &Value) -> Result<(), String> {
        let _step = tracing::trace_span!("schema").entered();
        self.manifest.output_schema.as_ref().map_or(Ok(()), |schema| self.output.check(schema, output))
    }
}
