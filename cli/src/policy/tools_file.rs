//! `--tools FILE`: the schemas of an embedder's functions, which the command cannot otherwise know.

use std::fs;
use std::path::PathBuf;

use clap::Args;
use paperclip_runtime::{Builder, Function, Manifest};
use serde::Deserialize;
use serde_json::Value;

use crate::exit::Failure;

#[derive(Args)]
pub struct ToolsFile {
    /// More tools to know of: a JSON list of manifests, or an MCP tools/list result
    #[arg(long = "tools", id = "tools", value_name = "FILE")]
    files: Vec<PathBuf>,
}

/// What matters of an entry in a `tools/list` result.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct McpTool {
    name: String,
    input_schema: Value,
    #[serde(default)]
    annotations: Value,
}

impl ToolsFile {
    /// Adds each tool as a function that can be judged, and fails if it is run.
    pub fn add_to(&self, mut builder: Builder) -> Result<Builder, Failure> {
        for file in &self.files {
            let bytes = fs::read(file).map_err(Failure::io("read the tools in", file))?;
            let invalid = |why| {
                let remedy = "give a JSON list of manifests, or an MCP `tools/list` result";
                Failure::Usage(format!("{}: {why}; {remedy}", file.display()))
            };
            builder = functions(&bytes).map_err(invalid)?.into_iter().fold(builder, Builder::function);
        }
        Ok(builder)
    }
}

fn functions(json: &[u8]) -> Result<Vec<Function>, String> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let whole: Value = serde_json::from_slice(json).map_err(|why| why.to_string())?;
    let list = ["", "/tools", "/result/tools"].into_iter().find_map(|at| whole.pointer(at)?.as_array());
    let numbered = list.ok_or("it holds no list of tools")?.iter().zip(1..);
    numbered.map(|(tool, number)| function(tool).map_err(|why| format!("tool {number}: {why}"))).collect()
}

fn function(tool: &Value) -> serde_json::Result<Function> {
    if tool.get("inputSchema").is_some() {
        let McpTool { name, input_schema, annotations } = McpTool::deserialize(tool)?;
        let read_only = annotations.get("readOnlyHint") == Some(&Value::Bool(true));
        return Ok(described(name, input_schema, read_only));
    }
    let Manifest { name, input_schema, read_only, paths, .. } = Manifest::deserialize(tool)?;
    let function = described(name, input_schema, read_only);
    Ok(paths.into_iter().flatten().fold(function, |function, (name, access)| function.path(name, access)))
}

pub(super) fn described(name: String, input_schema: Value, read_only: bool) -> Function {
    let function = Function::new(name, "", input_schema, |_: Value| {
        Err::<(), _>("This tool is only described, and cannot run.".into())
    });
    if read_only { function.read_only() } else { function }
}
