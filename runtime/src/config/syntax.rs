//! `paperclip.yaml`. The doc comments on what is read are what editors show, through the JSON Schema.

mod identity;
mod launch;
mod log;
mod secrets;
mod serve;
mod tool;
mod webhook;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use paperclip_guardrails::{Field, LoadError, Source, Spanned, parse_duration, parse_yaml};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};
use serde_json::Value;

use self::identity::IdentityProvider;
pub(crate) use self::launch::Address;
use self::log::{Audit, Keys, Origin};
use self::secrets::Secret;
use self::serve::Serve;
pub use self::serve::{ServeSettings, TlsFiles};
use self::tool::Tool;
pub(crate) use self::tool::{ServerSetting, ToolKind, ToolSetting, WasmSetting};
use self::webhook::Webhook;
use super::Folder;
use crate::approval::webhook::WebhookSettings;
use crate::error::Error;
use crate::state::{AuditSettings, KeySettings};
use crate::store::UndoLimits;
use crate::tokens::provider::ProviderSettings;

pub(super) const DEFAULT_POLICY: &str = "policy.yaml";
pub(super) const DEFAULT_UNDO: UndoLimits =
    UndoLimits { age: Duration::from_secs(7 * 24 * 60 * 60), bytes: 256 << 20 };
const VERSION: u32 = 1;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A size has a unit, or is a number of bytes.
const SIZE: [&str; 2] = ["string", "integer"];

pub(super) struct Settings {
    /// It may be missing while the rest is still of use.
    pub(super) workspace: Result<Folder, Error>,
    pub(super) policy: Vec<PathBuf>,
    pub(super) shadow: Vec<PathBuf>,
    pub(super) approvals: ApprovalSettings,
    pub(super) webhook: Option<WebhookSettings>,
    pub(super) providers: Vec<Arc<ProviderSettings>>,
    pub(super) undo: UndoLimits,
    pub(super) tools: Vec<ToolSetting>,
    pub(super) secrets: Vec<crate::network::Secret>,
    pub(super) keys: KeySettings,
    pub(super) audit: AuditSettings,
    pub(super) serve: ServeSettings,
    pub(super) without_landlock: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct ApprovalSettings {
    pub(crate) lifetime: Duration,
    /// Whether an MCP client may be asked. If this is not set, that depends on the door.
    pub(crate) through_client: Option<bool>,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        Self { lifetime: Duration::from_secs(60 * 60), through_client: None }
    }
}

/// One project's settings. Paths are relative to this file, and `~/` is the home folder.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Paperclip configuration")]
struct File {
    /// The version of this format.
    #[schemars(with = "u32", extend("const" = VERSION))]
    version: Spanned<u32>,
    /// The folder that tools work in, and that the policy's globs start from. By default, this file's.
    #[serde(default)]
    workspace: Field<String>,
    /// The rules: a file, a folder of files, or a list of those. By default, policy.yaml.
    #[serde(default)]
    policy: Field<OneOrMore>,
    /// A candidate policy that decides nothing. The log notes where its verdict would differ.
    #[serde(default)]
    shadow_policy: Field<OneOrMore>,
    /// How calls that an `ask` holds are answered.
    #[serde(default)]
    approvals: Field<Approvals>,
    /// What is kept for `paperclip undo`.
    #[serde(default)]
    undo: Field<Undo>,
    /// Your own tools, and settings for the built-in ones, by name.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Tool>")]
    tools: Field<BTreeMap<String, Spanned<Tool>>>,
    /// Values that are added to requests as headers, and that no tool sees, by name.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Secret>")]
    secrets: Field<BTreeMap<String, Spanned<Secret>>>,
    /// Those whose tokens are accepted beside Paperclip's own, by name.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, IdentityProvider>")]
    identity_providers: Field<BTreeMap<String, Spanned<IdentityProvider>>>,
    /// Ed25519 keys, in place of those that are made on first use.
    #[serde(default)]
    keys: Field<Keys>,
    /// How the log is published, and how long it is kept.
    #[serde(default)]
    audit: Field<Audit>,
    /// Where `paperclip serve` listens, whom it answers, and how much it takes.
    #[serde(default)]
    serve: Field<Serve>,
    /// Runs tools under seccomp and rlimits alone, on a kernel without Landlock. The log says so.
    #[serde(default)]
    unsafe_run_without_landlock: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Approvals {
    /// How long a held call waits for its answer, such as 15m. By default, 1h.
    expire_after: Field<String>,
    /// Whether an MCP client may put the question to its user. By default, only one on standard input may.
    ask_through_client: Field<bool>,
    /// Where `paperclip serve` announces each pending approval.
    webhook: Field<Webhook>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Undo {
    /// How long a change can be undone, such as 24h. By default, 7d.
    keep_for: Field<String>,
    /// How much is kept in all, such as 1GiB. By default, 256MiB. With 0, nothing can be undone.
    #[schemars(extend("type" = SIZE))]
    keep_at_most: Field<String>,
}

#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["string", "array"]))]
struct OneOrMore(Vec<String>);

/// The JSON Schema of `paperclip.yaml`.
pub fn config_schema() -> Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<File>().to_value()
}

/// Paths in the file are relative to `folder`.
pub(super) fn parse(source: &Source, folder: &Path) -> Result<Settings, Error> {
    let file: File = parse_yaml(source)?;
    if file.version.value != VERSION {
        let message = format!("this Paperclip reads version {VERSION} of the configuration");
        return Err(LoadError::at(source, &file.version, message).into());
    }
    let path = |given: &str| path_from(folder, given);
    let paths =
        |field: Field<OneOrMore>| field.0.map(|all| all.value.0.iter().map(|one| path(one)).collect());
    let workspace = match &file.workspace.0 {
        Some(given) => Folder::open(&path(&given.value))
            .map_err(|error| LoadError::at(source, given, error.to_string()).into()),
        None => Folder::open(folder),
    };
    let (approvals, undo) = (or_default(file.approvals), or_default(file.undo));
    let real_workspace = workspace.as_ref().map_or(folder, |workspace| &workspace.real).to_owned();
    let origin = Origin { source, folder, workspace: &real_workspace };
    Ok(Settings {
        workspace,
        policy: paths(file.policy).unwrap_or_else(|| vec![path(DEFAULT_POLICY)]),
        shadow: paths(file.shadow_policy).unwrap_or_default(),
        approvals: ApprovalSettings {
            lifetime: time(source, approvals.expire_after, 30)?
                .unwrap_or(ApprovalSettings::default().lifetime),
            through_client: approvals.ask_through_client.0.map(|given| given.value),
        },
        webhook: approvals.webhook.0.map(|webhook| origin.webhook(webhook)).transpose()?,
        providers: origin.identity_providers(or_default(file.identity_providers))?,
        undo: UndoLimits {
            age: time(source, undo.keep_for, 3650)?.unwrap_or(DEFAULT_UNDO.age),
            bytes: size(source, undo.keep_at_most, 0..=1 << 40)?.unwrap_or(DEFAULT_UNDO.bytes),
        },
        tools: or_default(file.tools)
            .into_iter()
            .map(|(name, tool)| tool::parse(&origin, name, tool))
            .collect::<Result<_, LoadError>>()?,
        secrets: origin.secrets(or_default(file.secrets))?,
        keys: origin.keys(or_default(file.keys))?,
        audit: origin.audit(or_default(file.audit))?,
        serve: origin.serve(or_default(file.serve))?,
        without_landlock: file.unsafe_run_without_landlock,
    })
}

fn or_default<T: Default>(field: Field<T>) -> T {
    field.0.map(|given| given.value).unwrap_or_default()
}

fn path_from(folder: &Path, given: &str) -> PathBuf {
    match (Path::new(given).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(given),
    }
}

fn size(source: &Source, given: Field<String>, range: RangeInclusive<u64>) -> Result<Option<u64>, LoadError> {
    let Some(given) = given.0 else { return Ok(None) };
    let size = given.value.parse::<ByteSize>().ok().filter(|size| range.contains(&size.0));
    let remedy = || match (ByteSize(*range.start()), ByteSize(*range.end())) {
        (ByteSize(0), most) => format!("write a size of at most {most:.0}, such as `64MiB`"),
        (least, most) => format!("write a size from {least:.0} to {most:.0}, such as `64MiB`"),
    };
    size.map(|size| Some(size.0)).ok_or_else(|| LoadError::at(source, &given, remedy()))
}

fn time(source: &Source, given: Field<String>, most_days: u32) -> Result<Option<Duration>, LoadError> {
    let Some(given) = given.0 else { return Ok(None) };
    let time = parse_duration(&given.value).filter(|time| !time.is_zero() && *time <= DAY * most_days);
    let remedy = || format!("write a time of at most {most_days}d with its unit, such as `30s` or `8h`");
    time.map(Some).ok_or_else(|| LoadError::at(source, &given, remedy()))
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
