//! What a Wasm file holds, as a confined worker reports it.

use serde::{Deserialize, Serialize};

use super::Manifest;
use crate::error::quoted;

const MOST_LISTED: usize = 12;

/// How a Wasm file is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ComponentKind {
    /// A component of the world `paperclip:tool/tool`, which has a manifest.
    Tool,
    /// A component that exports `wasi:cli/run`.
    Command,
    /// A core module that exports `_start`.
    Preview1Command,
    /// Any other component. Each function that it exports can be a tool.
    Functions,
}

/// Something that a Wasm file asks of its host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Import {
    /// An interface, or a core module's `MODULE#FUNCTION`.
    pub name: String,
    /// If any is not, the file cannot run.
    pub offered: bool,
    /// What it gets, or why it gets nothing.
    pub gets: String,
}

/// An exported function that cannot be a tool.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Omission {
    /// `FUNCTION` or `INTERFACE#FUNCTION`.
    pub name: String,
    /// Why not.
    pub reason: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Survey {
    pub(crate) offer: Offer,
    pub(crate) imports: Vec<Import>,
}

/// All that a start needs to know of a file. Each manifest is named for its export.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) kind: ComponentKind,
    pub(crate) tools: Vec<Manifest>,
    pub(crate) left_out: Vec<Omission>,
    /// Of the manifest's text, if the component gave one.
    pub(crate) manifest_sha256: Option<String>,
}

impl Survey {
    pub(super) fn check_imports(&self) -> Result<(), String> {
        let missing = self.imports.iter().filter(|import| !import.offered);
        let missing: Vec<_> =
            missing.map(|import| format!("{} ({})", quoted(&import.name), import.gets)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(format!("it imports what it cannot have here: {}; build it without", listed(missing)))
    }
}

impl Offer {
    pub(crate) fn new(kind: ComponentKind, tools: Vec<Manifest>) -> Self {
        Self { kind, tools, left_out: Vec::new(), manifest_sha256: None }
    }

    /// The tool that `export` names. Without that, the only one, or the one that is called `name`.
    pub(super) fn pick(&self, name: &str, export: Option<&str>) -> Result<&Manifest, String> {
        let wanted = export.unwrap_or(name);
        let exact = self.tools.iter().find(|tool| tool.name == wanted);
        let alike: Vec<_> = self.tools.iter().filter(|tool| answers_to(&tool.name, wanted)).collect();
        let omitted = self.left_out.iter().find(|it| answers_to(&it.name, wanted));
        let omitted = omitted.or(self.left_out.first().filter(|_| self.tools.is_empty()));
        let names = |tools: &[&Manifest]| listed(tools.iter().map(|tool| quoted(&tool.name)).collect());
        match (exact, alike.as_slice(), omitted, self.tools.as_slice()) {
            (Some(tool), ..) | (_, &[tool], ..) => Ok(tool),
            (_, [], Some(it), _) => Err(format!("{} cannot be a tool: {}", quoted(&it.name), it.reason)),
            (_, [], _, []) => Err("it exports no function, so it has no tool".into()),
            (_, [], _, [only]) if export.is_none() => Ok(only),
            (_, [], _, all) => Err(format!(
                "it has no tool {}; set `export` to one of {}",
                quoted(wanted),
                names(&all.iter().collect::<Vec<_>>())
            )),
            (_, several, ..) => {
                Err(format!("{} is ambiguous; set `export` to one of {}", quoted(wanted), names(several)))
            }
        }
    }
}

/// An export's name without its interface.
pub(super) fn short_name(export: &str) -> &str {
    export.rsplit('#').next().unwrap_or(export)
}

/// `my:math/calc@1.0.0#add-up` also answers to `my:math/calc#add-up`, `calc#add-up`, `add-up` and `add_up`.
fn answers_to(export: &str, wanted: &str) -> bool {
    let is_interface = |wanted: &str| {
        let full = export.split('#').next().unwrap_or_default();
        let unversioned = full.split('@').next().unwrap_or_default();
        [full, unversioned, unversioned.rsplit('/').next().unwrap_or_default()].contains(&wanted)
    };
    short_name(export).replace('_', "-") == short_name(wanted).replace('_', "-")
        && wanted.split_once('#').is_none_or(|(interface, _)| is_interface(interface))
}

pub(super) fn listed(mut items: Vec<String>) -> String {
    let more = items.split_off(items.len().min(MOST_LISTED)).len();
    items.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}
