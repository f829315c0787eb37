//! An entry of `tools`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use paperclip_guardrails::{Field, LoadError, Source, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{SIZE, or_default, path_from, size, time};
use crate::limits::Limits;
use crate::tools::PathAccess;

/// A message to or from a worker has a 32-bit length, and a guest a 32-bit address space.
const LARGEST_SIZE: u64 = 3 << 30;

/// A tool to add, or settings for a built-in one.
#[derive(Clone, Default)]
pub(crate) struct ToolSetting {
    pub(crate) name: String,
    pub(crate) wasm: Option<PathBuf>,
    pub(crate) sha256: Option<String>,
    pub(crate) export: Option<String>,
    pub(crate) args: Option<Vec<String>>,
    pub(crate) description: Option<String>,
    pub(crate) input_schema: Option<Value>,
    pub(crate) output_schema: Option<Value>,
    pub(crate) paths: Option<BTreeMap<String, PathAccess>>,
    pub(crate) read_only: Option<bool>,
    pub(crate) limits: Limits,
    /// Such as `paperclip.yaml:7`.
    pub(crate) place: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Tool {
    /// The component or WASI command to load. Leave it out to change a built-in tool's settings.
    wasm: Field<String>,
    /// The file's digest, as `paperclip tool add` writes it. A file that differs is refused.
    #[schemars(extend("pattern" = "^[0-9a-fA-F]{64}$"))]
    sha256: Field<String>,
    /// Which of the file's tools or functions this is. By default the only one, or the one with this name.
    export: Field<String>,
    /// A command's arguments, which are the same for every call.
    args: Field<Vec<String>>,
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

pub(super) fn parse(
    source: &Source,
    folder: &Path,
    name: String,
    entry: Spanned<Tool>,
) -> Result<ToolSetting, LoadError> {
    let tool = &entry.value;
    if tool.wasm.0.is_none() && (tool.sha256.0.is_some() || tool.export.0.is_some() || tool.args.0.is_some())
    {
        let message = "`sha256`, `export` and `args` are about a file; add `wasm`, or remove them";
        return Err(LoadError::at(source, &entry, message.into()));
    }
    let is_digest = |text: &str| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    if let Some(pin) = tool.sha256.0.as_ref().filter(|pin| !is_digest(&pin.value)) {
        let message = "a SHA-256 is 64 hexadecimal digits; remove it, and have `paperclip tool add` write it";
        return Err(LoadError::at(source, pin, message.into()));
    }
    let (place, tool) = (format!("{}:{}", source.name, entry.referenced.line()), entry.value);
    Ok(ToolSetting {
        name,
        wasm: given(tool.wasm).map(|file| path_from(folder, &file)),
        sha256: given(tool.sha256).map(|pin| pin.to_ascii_lowercase()),
        export: given(tool.export),
        args: given(tool.args),
        description: given(tool.description),
        input_schema: schema(source, tool.input_schema)?,
        output_schema: schema(source, tool.output_schema)?,
        paths: given(tool.paths),
        read_only: given(tool.read_only),
        limits: or_default(tool.limits).parse(source)?,
        place,
    })
}

impl ToolLimits {
    fn parse(self, source: &Source) -> Result<Limits, LoadError> {
        let size = |given, default| Ok(size(source, given, 0..=LARGEST_SIZE)?.unwrap_or(default));
        let default = Limits::default();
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
