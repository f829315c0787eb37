//! The tools that a gate knows: built in, loaded from a component, or functions of the embedder's.

mod function;
mod manifest;
mod schema;

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use function::Body;
pub use function::Function;
pub use manifest::{Manifest, PathAccess};
use schema::Schema;
use serde_json::Value;

use crate::config::{self, ToolSetting};
use crate::digest;
use crate::error::{Error, Problem, quoted};
use crate::gate::WAIT_TOOL;
use crate::limits::Limits;
use crate::sandbox::Sandbox;

const LARGEST_COMPONENT: u64 = 64 << 20;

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
const BUILT_IN: [(&[u8], &str, &str); 2] = [built_in!("files"), built_in!("grep")];

pub(crate) struct Tool {
    pub(crate) manifest: Manifest,
    pub(crate) code: Code,
    input: Schema,
    output: Schema,
}

pub(crate) enum Code {
    Wasm(WasmTool),
    Function(Body),
}

pub(crate) struct WasmTool {
    pub(crate) component: Arc<Component>,
    /// Its name in the component's manifest, which the operator's name for it need not be.
    pub(crate) export: String,
    pub(crate) limits: Limits,
}

pub(crate) struct Component {
    pub(crate) bytes: Cow<'static, [u8]>,
    pub(crate) digest: String,
}

/// In the order that they are listed.
pub(crate) struct Tools(Vec<Tool>);

impl Tools {
    pub(crate) fn load(
        settings: &[ToolSetting],
        functions: Vec<Function>,
        sandbox: &Arc<Sandbox>,
    ) -> Result<Self, Error> {
        let mut tools = Vec::new();
        for (bytes, digest, manifest) in BUILT_IN {
            let component = Arc::new(Component { bytes: bytes.into(), digest: digest.into() });
            let manifests = manifest::parse(manifest).map_err(Error::Config)?;
            tools.extend(manifests.into_iter().map(|manifest| Tool::wasm(manifest, &component)));
        }
        let mut loaded = HashMap::new();
        for setting in settings {
            let failed =
                |why| Error::Config(format!("{}: tool {}: {why}", setting.place, quoted(&setting.name)));
            configure(&mut tools, setting, &mut loaded, sandbox).map_err(|error| match error {
                Error::Sandbox(_) => error,
                error => failed(error),
            })?;
        }
        for Function { manifest, body } in functions {
            let name = quoted(&manifest.name);
            let added = add(&mut tools, Tool::new(manifest, Code::Function(body)));
            added.map_err(|why| Error::Config(format!("function {name}: {why}")))?;
        }
        Ok(Self(tools))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Tool> {
        self.0.iter().find(|tool| tool.manifest.name == name)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Tool> {
        self.0.iter()
    }
}

type Loaded = HashMap<PathBuf, (Arc<Component>, Vec<Manifest>)>;

fn configure(
    tools: &mut Vec<Tool>,
    setting: &ToolSetting,
    loaded: &mut Loaded,
    sandbox: &Arc<Sandbox>,
) -> Result<(), Error> {
    let Some(file) = &setting.wasm else {
        let names = tools.iter().map(|tool| tool.manifest.name.as_str());
        let hint = paperclip_guardrails::nearest(&setting.name, names)
            .map(|name| format!("; did you mean `{name}`?"));
        let unknown = || {
            Error::Config(format!("it is not built in, and has no `wasm` file{}", hint.unwrap_or_default()))
        };
        let tool = tools.iter_mut().find(|tool| tool.manifest.name == setting.name).ok_or_else(unknown)?;
        tool.apply(setting);
        return tool.manifest.check().map_err(Error::Config);
    };
    let (component, manifests) = match loaded.entry(file.clone()) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => {
            let bytes = config::read_file(file, LARGEST_COMPONENT).map_err(Error::io("read", file))?;
            let component = Arc::new(Component { digest: digest::sha256(&bytes), bytes: bytes.into() });
            let manifests = manifest::parse(&sandbox.describe(&component)?).map_err(Error::Config)?;
            entry.insert((component, manifests))
        }
    };
    let manifest = match manifests.as_slice() {
        [only] => only,
        all => all.iter().find(|manifest| manifest.name == setting.name).ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|manifest| quoted(&manifest.name)).collect();
            Error::Config(format!("{} has no tool of that name, only {}", file.display(), names.join(", ")))
        })?,
    };
    let mut tool = Tool::wasm(manifest.clone(), component);
    tool.apply(setting);
    add(tools, tool).map_err(Error::Config)
}

fn add(tools: &mut Vec<Tool>, tool: Tool) -> Result<(), String> {
    if tool.manifest.name == WAIT_TOOL || tools.iter().any(|other| other.manifest.name == tool.manifest.name)
    {
        return Err("another tool has that name; choose a different one".into());
    }
    tool.manifest.check()?;
    tool.input
        .compile(&tool.manifest.input_schema)
        .map_err(|why| format!("its input schema is not valid: {why}"))?;
    if let Some(schema) = &tool.manifest.output_schema {
        tool.output.compile(schema).map_err(|why| format!("its output schema is not valid: {why}"))?;
    }
    tools.push(tool);
    Ok(())
}

impl Tool {
    fn new(manifest: Manifest, code: Code) -> Self {
        Self { manifest, code, input: Schema::default(), output: Schema::default() }
    }

    fn wasm(manifest: Manifest, component: &Arc<Component>) -> Self {
        let (component, export) = (Arc::clone(component), manifest.name.clone());
        Self::new(manifest, Code::Wasm(WasmTool { component, export, limits: Limits::default() }))
    }

    fn apply(&mut self, setting: &ToolSetting) {
        self.manifest.name.clone_from(&setting.name);
        self.manifest.paths = setting.paths.clone().or(self.manifest.paths.take());
        if let Code::Wasm(wasm) = &mut self.code {
            wasm.limits = setting.limits;
        }
    }

    pub(crate) fn digest(&self) -> Option<&str> {
        match &self.code {
            Code::Wasm(wasm) => Some(&wasm.component.digest),
            Code::Function(_) => None,
        }
    }

    /// Fills in the schema's defaults, so that the policy judges what the tool will really do, and checks the result.
    pub(crate) fn complete_args(&self, args: &mut Value) -> Result<(), Problem> {
        let _step = tracing::trace_span!("schema").entered();
        schema::fill_defaults(&self.manifest.input_schema, args);
        self.input.check(&self.manifest.input_schema, args).map_err(|why| {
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
