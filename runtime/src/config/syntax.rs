//! `paperclip.yaml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use paperclip_guardrails::{Field, LoadError, Source, Spanned, parse_yaml};
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

use super::Folder;
use crate::error::Error;
use crate::limits::Limits;
use crate::state::KeyFiles;
use crate::tools::PathAccess;

pub(super) const DEFAULT_POLICY: &str = "policy.yaml";
const VERSION: u32 = 1;
const LONGEST_WALL_TIME: Duration = Duration::from_secs(24 * 60 * 60);
/// A message to or from a worker has a 32-bit length, and a guest a 32-bit address space.
const LARGEST_SIZE: u64 = 3 << 30;

pub(super) struct Settings {
    /// It may be missing while the rest is still of use.
    pub(super) workspace: Result<Folder, Error>,
    pub(super) policy: Vec<PathBuf>,
    pub(super) tools: Vec<ToolSetting>,
    pub(super) keys: KeyFiles,
    pub(super) without_landlock: bool,
}

/// A tool to add, or settings for a built-in one.
pub(crate) struct ToolSetting {
    pub(crate) name: String,
    pub(crate) wasm: Option<PathBuf>,
    pub(crate) paths: Option<BTreeMap<String, PathAccess>>,
    pub(crate) limits: Limits,
    /// Such as `paperclip.yaml:7`.
    pub(crate) place: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Spanned<u32>,
    #[serde(default)]
    workspace: Field<String>,
    #[serde(default)]
    policy: Field<OneOrMore>,
    #[serde(default)]
    tools: BTreeMap<String, Spanned<Tool>>,
    #[serde(default)]
    keys: Keys,
    #[serde(default)]
    unsafe_run_without_landlock: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tool {
    wasm: Field<String>,
    paths: Field<BTreeMap<String, PathAccess>>,
    limits: ToolLimits,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ToolLimits {
    wall_time: Field<String>,
    fuel: Field<u64>,
    memory: Field<String>,
    output: Field<String>,
    open_files: Field<u32>,
    bytes_written: Field<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    log: Field<String>,
    token: Field<String>,
}

struct OneOrMore(Vec<String>);

/// Paths in the file are relative to `folder`.
pub(super) fn parse(source: &Source, folder: &Path) -> Result<Settings, Error> {
    let file: File = parse_yaml(source)?;
    if file.version.value != VERSION {
        let message = format!("this Paperclip reads version {VERSION} of the configuration");
        return Err(LoadError::at(source, &file.version, message).into());
    }
    let path = |given: &str| match (Path::new(given).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(given),
    };
    let given = |field: Field<String>| field.0.map(|given| path(&given.value));
    let workspace = match &file.workspace.0 {
        Some(given) => Folder::open(&path(&given.value))
            .map_err(|error| LoadError::at(source, given, error.to_string()).into()),
        None => Folder::open(folder),
    };
    let tool = |(name, tool): (String, Spanned<Tool>)| {
        let place = format!("{}:{}", source.name, tool.referenced.line());
        let Tool { wasm, paths, limits } = tool.value;
        Ok(ToolSetting {
            name,
            wasm: given(wasm),
            paths: paths.0.map(|paths| paths.value),
            limits: limits.parse(source)?,
            place,
        })
    };
    Ok(Settings {
        workspace,
        policy: file.policy.0.map_or_else(
            || vec![path(DEFAULT_POLICY)],
            |all| all.value.0.iter().map(|one| path(one)).collect(),
        ),
        tools: file.tools.into_iter().map(tool).collect::<Result<_, LoadError>>()?,
        keys: KeyFiles { log: given(file.keys.log), token: given(file.keys.token) },
        without_landlock: file.unsafe_run_without_landlock,
    })
}

impl ToolLimits {
    fn parse(self, source: &Source) -> Result<Limits, LoadError> {
        let size = |given: Field<String>, default| {
            let Some(given) = given.0 else { return Ok(default) };
            let size = given.value.parse::<bytesize::ByteSize>().ok().filter(|size| size.0 <= LARGEST_SIZE);
            let remedy =
                || LoadError::at(source, &given, "write a size of at most 3GiB, such as `64MiB`".into());
            size.map(|size| size.0).ok_or_else(remedy)
        };
        let time = |given: Spanned<String>| {
            let time = given.value.parse::<jiff::SignedDuration>().ok().and_then(|time| time.try_into().ok());
            let remedy = "write a time of at most 24h with its unit, such as `30s` or `500ms`";
            let sensible = |time: &Duration| !time.is_zero() && *time <= LONGEST_WALL_TIME;
            time.filter(sensible).ok_or_else(|| LoadError::at(source, &given, remedy.into()))
        };
        let default = Limits::default();
        Ok(Limits {
            wall_time: self.wall_time.0.map_or(Ok(default.wall_time), time)?,
            fuel: self.fuel.0.map_or(default.fuel, |fuel| fuel.value),
            memory: size(self.memory, default.memory)?,
            output: size(self.output, default.output)?,
            open_files: self.open_files.0.map_or(default.open_files, |files| files.value),
            bytes_written: size(self.bytes_written, default.bytes_written)?,
        })
    }
}

impl<'de> Deserialize<'de> for OneOrMore {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrMore(Vec::new()))
    }
}

impl<'de> Visitor<'de> for OneOrMore {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a path or a list of paths")
    }

    fn visit_str<E: de::Error>(self, path: &str) -> Result<Self, E> {
        Ok(Self(vec![path.to_owned()]))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, paths: A) -> Result<Self, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(paths)).map(Self)
    }
}
