//! Says what a Wasm file is, what it imports and what it offers, without compiling or running it.

pub(super) mod imports;
mod signature;

use std::borrow::Cow;

use serde_json::{Value, json};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as PREVIEW_1, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER as ADAPTER,
};
use wasmparser::component_types::{ComponentEntityType, ComponentFuncType};
use wasmparser::types::Types;
use wasmparser::{BinaryReaderError, Parser, Payload, Validator, WasmFeatures};
use wit_component::ComponentEncoder;

use crate::error::quoted;
use crate::tools::{ComponentKind, Import, Manifest, Offer, Omission, Survey};

/// The start of the name of the interface that makes a component a command.
pub(super) const RUN_INTERFACE: &str = "wasi:cli/run@0.2.";
const MOST_FUNCTIONS: usize = 256;
/// componentize-py leaves this in every component, from when it took the snapshot of the interpreter.
const PYTHON_SETUP: &str = "exports#init";
const DOCS_SECTION: &str = "package-docs";

/// The names at a file's outermost level.
#[derive(Default)]
struct Outline<'a> {
    imports: Vec<Cow<'a, str>>,
    exports: Vec<&'a str>,
    /// The comments of its WIT.
    docs: Value,
}

/// A tool of our own world comes with no manifests, since asking for them runs it.
pub(super) fn survey(wasm: &[u8]) -> Result<Survey, String> {
    let outline = outline(wasm)?;
    let types = Validator::new_with_features(WasmFeatures::all()).validate_all(wasm).map_err(invalid)?;
    if Parser::is_core_wasm(wasm) {
        return module(wasm, &outline);
    }
    let imports = imports::of_component(&types, &outline.imports);
    let offer = if is_of_our_world(&types)? {
        Offer::new(ComponentKind::Tool, Vec::new())
    } else if outline.exports.iter().any(|name| name.starts_with(RUN_INTERFACE)) {
        command(ComponentKind::Command)
    } else {
        functions(&types, &outline, imports::reach_files(&imports))?
    };
    Ok(Survey { offer, imports })
}

/// A preview 1 module wrapped in wasmtime's adapter, or a component as it is.
pub(super) fn as_component(wasm: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    if !Parser::is_core_wasm(wasm) {
        return Ok(wasm.into());
    }
    let wrapped =
        ComponentEncoder::default().module(wasm).and_then(|it| it.adapter(PREVIEW_1, ADAPTER)?.encode());
    wrapped.map(Cow::from).map_err(|why| format!("it does not fit WASI preview 1: {why:#}"))
}

fn outline(wasm: &[u8]) -> Result<Outline<'_>, String> {
    if wasm.is_empty() {
        return Err("the file is empty; build or copy it again".into());
    }
    if !wasm.starts_with(b"\0asm") {
        return Err("it is not a binary WebAssembly file; name the .wasm file that the build made".into());
    }
    let (mut outline, mut depth) = (Outline::default(), 0);
    for payload in Parser::new(0).parse_all(wasm) {
        match payload.map_err(invalid)? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            payload if depth == 1 => outline.note(payload).map_err(invalid)?,
            _ => {}
        }
    }
    Ok(outline)
}

fn invalid(error: BinaryReaderError) -> String {
    // wasmparser tells these apart only in words.
    if ["unexpected end-of-file", "section too large"].iter().any(|words| error.message().contains(words)) {
        return "the file is cut off; build or copy it again".into();
    }
    format!("it is not valid WebAssembly: {error}")
}

impl<'a> Outline<'a> {
    fn note(&mut self, payload: Payload<'a>) -> Result<(), BinaryReaderError> {
        match payload {
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    self.imports.push(import.map(|it| format!("{}#{}", it.module, it.name))?.into());
                }
            }
            Payload::ExportSection(section) => {
                for export in section {
                    self.exports.push(export?.name);
                }
            }
            Payload::ComponentImportSection(section) => {
                for import in section {
                    self.imports.push(import?.name.name.into());
                }
            }
            Payload::ComponentExportSection(section) => {
                for export in section {
                    self.exports.push(export?.name.name);
                }
            }
            Payload::CustomSection(section) if section.name() == DOCS_SECTION => {
                // A byte for the format's version comes first.
                let json = section.data().get(1..).unwrap_or_default();
                self.docs = serde_json::from_slice(json).unwrap_or_default();
            }
            _ => {}
        }
        Ok(())
    }

    /// wit-parser's own reader is no use here, as it wants the world's name, which a component does not keep.
    fn comment_on(&self, interface: Option<&str>, function: &str) -> Option<&str> {
        let worlds =
            self.docs.get("worlds").and_then(Value::as_object).into_iter().flat_map(|it| it.values());
        let mut lists = match interface {
            None => worlds.flat_map(|world| [world.get("func_exports"), world.get("funcs")]).collect(),
            Some(interface) => {
                let name = interface.rsplit('/').next()?.split('@').next()?;
                let inline =
                    worlds.flat_map(|world| [world.get("interface_exports"), world.get("interfaces")]);
                let all = inline.chain([self.docs.get("interfaces")]);
                all.map(|interfaces| interfaces?.get(name)?.get("funcs")).collect::<Vec<_>>()
            }
        }
        .into_iter();
        let entry = lists.find_map(|functions| functions?.get(function))?;
        entry.get("docs").unwrap_or(entry).as_str()
    }
}

fn module(wasm: &[u8], outline: &Outline) -> Result<Survey, String> {
    if !outline.exports.contains(&"_start") {
        return Err("it is a core module with no `_start`, so neither a WASI command nor a component; \
            build it as a program, or for wasm32-wasip2"
            .into());
    }
    let imports: Vec<Import> =
        outline.imports.iter().map(|name| imports::of_module(name, PREVIEW_1)).collect();
    if imports.iter().all(|import| import.offered) {
        as_component(wasm)?;
    }
    Ok(Survey { offer: command(ComponentKind::Preview1Command), imports })
}

fn command(kind: ComponentKind) -> Offer {
    let manifest = Manifest::new("run".into(), "Runs a command.".into(), json!({"type": "object"}));
    Offer::new(kind, vec![manifest])
}

fn is_of_our_world(types: &Types) -> Result<bool, String> {
    let function = |name| function(types, types.component_item_for_export(name)?.ty);
    match (function("describe"), function("call")) {
        (Some(describe), Some(call)) if describe.params.is_empty() => {
            if !signature::are_ours(types, describe, call) {
                return Err(
                    "its `describe` and `call` are of another version of the world `paperclip:tool/tool`; \
                    build it again with this Paperclip's SDK or WIT"
                        .into(),
                );
            }
            Ok(true)
        }
        _ => Ok(false),
    }
}

fn function(types: &Types, item: ComponentEntityType) -> Option<&ComponentFuncType> {
    if let ComponentEntityType::Func(id) = item { Some(&types[id]) } else { None }
}

fn members(types: &Types, item: ComponentEntityType) -> Option<Vec<(&str, ComponentEntityType)>> {
    let ComponentEntityType::Instance(id) = item else { return None };
    Some(types[id].exports.iter().map(|(name, member)| (name.as_str(), member.ty)).collect())
}

/// Each is named `FUNCTION` or `INTERFACE#FUNCTION`.
fn functions(types: &Types, outline: &Outline, reaches_files: bool) -> Result<Offer, String> {
    let mut offer = Offer::new(ComponentKind::Functions, Vec::new());
    for &export in &outline.exports {
        let Some(item) = types.component_item_for_export(export) else { continue };
        let (interface, members) = members(types, item.ty)
            .map_or((None, vec![(export, item.ty)]), |members| (Some(export), members));
        for (short, member) in members {
            let Some(function) = function(types, member) else { continue };
            if offer.tools.len() + offer.left_out.len() == MOST_FUNCTIONS {
                return Err(format!("it exports more than {MOST_FUNCTIONS} functions"));
            }
            let name = interface.map_or_else(|| short.to_owned(), |interface| format!("{interface}#{short}"));
            if name == PYTHON_SETUP {
                continue;
            }
            match signature::schemas(types, function) {
                Ok((input, output)) => {
                    let comment = outline.comment_on(interface, short).map(str::to_owned);
                    let description =
                        comment.unwrap_or_else(|| format!("Calls the function {}.", quoted(short)));
                    let mut manifest = Manifest::new(name, description, input);
                    (manifest.output_schema, manifest.read_only) = (Some(output), !reaches_files);
                    offer.tools.push(manifest);
                }
                Err(reason) => offer.left_out.push(Omission { name, reason: reason.into() }),
            }
        }
    }
    Ok(offer)
}
