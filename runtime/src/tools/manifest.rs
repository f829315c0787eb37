//! What a tool says about itself.

use std::collections::{BTreeMap, HashSet};

use paperclip_guardrails::{Access, ToolShape};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::quoted;
use crate::formats::Definition;

const VERSION: u32 = 1;

/// A tool's name, schemas and needs. It can only narrow what the policy grants.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Manifest {
    /// 1 to 64 letters, digits, `_` and `-`, which every client accepts.
    pub name: String,
    /// A name for people.
    pub title: Option<String>,
    /// What the planner is told that the tool does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub input_schema: Value,
    /// The JSON Schema of its result.
    pub output_schema: Option<Value>,
    /// The arguments that are paths, to which each call is narrowed. Without this, it gets what its rules grant.
    pub paths: Option<BTreeMap<String, PathAccess>>,
    /// It changes nothing. A Wasm tool is held to this.
    #[serde(default)]
    pub read_only: bool,
    /// A hint for clients that it may destroy data.
    pub destructive: Option<bool>,
    /// A hint for clients that repeating a call changes nothing more.
    pub idempotent: Option<bool>,
}

/// What a tool does with a path argument, and so with everything inside that path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PathAccess {
    /// It reads or lists it.
    Read,
    /// It creates or replaces it.
    Write,
    /// It edits, moves or deletes it.
    ReadWrite,
}

#[derive(Deserialize)]
struct File {
    version: u32,
    tools: Vec<Manifest>,
}

pub(super) fn parse(text: &str) -> Result<Vec<Manifest>, String> {
    let file: File = serde_json::from_str(text).map_err(|why| format!("its manifest is not valid: {why}"))?;
    if file.version != VERSION {
        return Err(format!(
            "its manifest is version {}, and this Paperclip reads version {VERSION}",
            file.version
        ));
    }
    let mut names = HashSet::new();
    match file.tools.iter().find(|tool| !names.insert(&tool.name)) {
        Some(tool) => Err(format!("its manifest has two tools named {}; rename one", quoted(&tool.name))),
        None => Ok(file.tools),
    }
}

pub(crate) fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

impl PathAccess {
    pub(crate) fn as_accesses(self, of_folder: bool) -> &'static [Access] {
        match self {
            Self::Read if of_folder => &[Access::List],
            Self::Read => &[Access::Read],
            Self::Write => &[Access::Write],
            Self::ReadWrite => &[Access::Write, Access::Read],
        }
    }
}

impl Manifest {
    /// One that declares nothing more, and so may change anything.
    pub(crate) fn new(name: String, description: String, input_schema: Value) -> Self {
        let (title, output_schema, paths, destructive, idempotent) = (None, None, None, None, None);
        Self {
            name,
            title,
            description,
            input_schema,
            output_schema,
            paths,
            read_only: false,
            destructive,
            idempotent,
        }
    }

    pub(crate) fn shape(&self) -> ToolShape<'_> {
        let reads = |access: &PathAccess| *access == PathAccess::Read;
        let paths = self.paths.as_ref().filter(|paths| !paths.is_empty());
        let path_access =
            paths.map(|paths| if paths.values().all(reads) { Access::Read } else { Access::Write });
        ToolShape {
            name: &self.name,
            input_schema: &self.input_schema,
            read_only: self.read_only,
            path_access,
            path_args: paths.into_iter().flatten().map(|(name, _)| name.as_str()).collect(),
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if !(1..=64).contains(&self.name.len()) || !self.name.chars().all(is_name_character) {
            return Err("a name is 1 to 64 letters, digits, `_` and `-`".into());
        }
        let describes_object = |schema: &Value| schema.get("type").is_some_and(|kind| kind == "object");
        if !describes_object(&self.input_schema) || !self.output_schema.iter().all(describes_object) {
            return Err(r#"each of its schemas must have "type": "object""#.into());
        }
        let arguments = self.input_schema.get("properties");
        let unknown = |name: &&String| arguments.and_then(|arguments| arguments.get(name)).is_none();
        match self.paths.iter().flat_map(BTreeMap::keys).find(unknown) {
            Some(name) => Err(format!(
                "`paths` names {}, which is not among the `properties` of its `input_schema`",
                quoted(name)
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn definition(&self, sandboxed: bool) -> Definition<'_> {
        let hints = [
            ("readOnlyHint", Some(self.read_only)),
            ("destructiveHint", self.destructive),
            ("idempotentHint", self.idempotent),
            ("openWorldHint", sandboxed.then_some(false)),
        ];
        Definition {
            name: &self.name,
            title: self.title.as_deref(),
            description: &self.description,
            input_schema: &self.input_schema,
            output_schema: self.output_schema.as_ref(),
            annotations: hints.into_iter().filter_map(|(name, hint)| Some((name, json!(hint?)))).collect(),
        }
    }
}
