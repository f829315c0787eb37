//! What each import gets here. The linker has the last word, but only after the file is compiled.

use std::borrow::Cow;

use wasmparser::component_types::{ComponentAnyTypeId, ComponentEntityType};
use wasmparser::types::Types;

use super::members;
use crate::tools::Import;

const FILES: &str = "the files that its rules grant, with changes staged";
const HTTP: &str = "the requests that its rules grant, through the broker";
const UNKNOWN: &str = "Paperclip does not offer it";

/// Interfaces, with a space between them; the start of their version; and what they give.
const OFFERED: [(&str, &str, &str, &str); 13] = [
    ("paperclip:tool", "files", "0.1.", FILES),
    ("paperclip:tool", "http", "0.1.", HTTP),
    ("wasi:http", "types outgoing-handler", "0.2.", HTTP),
    ("wasi:filesystem", "types preopens", "0.2.", FILES),
    ("wasi:cli", "environment", "0.2.", "no variables; a command gets its configured `args`"),
    ("wasi:cli", "stdin", "0.2.", "a command reads the call's arguments; otherwise empty"),
    ("wasi:cli", "stdout stderr", "0.2.", "captured"),
    ("wasi:cli", "exit", "0.2.", "ends the call"),
    (
        "wasi:cli",
        "terminal-input terminal-output terminal-stdin terminal-stdout terminal-stderr",
        "0.2.",
        "no terminal",
    ),
    ("wasi:io", "error poll streams", "0.2.", "streams of what the other imports give"),
    ("wasi:clocks", "monotonic-clock wall-clock", "0.2.", "the time"),
    ("wasi:random", "random insecure insecure-seed", "0.2.", "random numbers"),
    (
        "wasi:sockets",
        "network instance-network ip-name-lookup tcp tcp-create-socket udp udp-create-socket",
        "0.2.",
        "no network: every use fails",
    ),
];

/// Leaves out imports of plain types, for which nothing is linked.
pub(super) fn of_component(types: &Types, names: &[Cow<str>]) -> Vec<Import> {
    let is_plain_type =
        |item| matches!(item, ComponentEntityType::Type { referenced: ComponentAnyTypeId::Defined(_), .. });
    let needs_nothing = |item| match members(types, item) {
        Some(members) => members.into_iter().all(|(_, member)| is_plain_type(member)),
        None => is_plain_type(item),
    };
    let needed = names
        .iter()
        .filter(|name| !types.component_item_for_import(name).is_some_and(|it| needs_nothing(it.ty)));
    needed.map(|name| import(name, provision(name))).collect()
}

/// `name` is `MODULE#FUNCTION`.
pub(super) fn of_module(name: &str, preview_1: &str) -> Import {
    let provision = match name.split_once('#').filter(|(module, _)| *module == preview_1) {
        Some((_, function)) if function.starts_with("sock_") => Ok("no network: every use fails"),
        Some((_, function)) if function.starts_with("path_") => Ok(FILES),
        Some(_) => Ok("its counterpart in WASI 0.2"),
        None => Err(UNKNOWN.into()),
    };
    import(name, provision)
}

pub(crate) fn reach_files(imports: &[Import]) -> bool {
    imports.iter().any(|import| import.gets == FILES)
}

fn provision(name: &str) -> Result<&'static str, String> {
    let (unversioned, version) = name.split_once('@').unwrap_or((name, ""));
    let (package, interface) = unversioned.split_once('/').ok_or(UNKNOWN)?;
    let row = OFFERED.iter().find(|row| row.0 == package && row.1.split(' ').any(|it| it == interface));
    let &(_, _, series, gets) = row.ok_or(UNKNOWN)?;
    match version.strip_prefix(series).map(str::parse::<u64>) {
        Some(Ok(_)) => Ok(gets),
        _ => Err(format!("Paperclip offers version {series}x")),
    }
}

fn import(name: &str, provision: Result<&str, String>) -> Import {
    Import {
        name: name.into(),
        offered: provision.is_ok(),
        gets: provision.map_or_else(|why| why, Into::into),
    }
}
