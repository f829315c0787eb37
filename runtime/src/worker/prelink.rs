//! Links a component's core modules into one before it is compiled, so that no instance has to.
//!
//! An interpreter is a dozen shared libraries. Resolving their imports and filling their table takes longer than a
//! call, whereas wasmtime fills a lone module's table lazily. Nothing here is trusted: the result is validated and
//! sandboxed like any other component.
//!
//! Every index of the component stays as it is. The first core instance becomes the merged module, and aliases lead
//! there. Each later one only hands it those of the host's functions that the original imported.

mod merged;

use std::borrow::Cow;
use std::collections::HashMap;

use wasm_encoder::reencode::{ReencodeComponent, RoundtripReencoder};
use wasm_encoder::{
    Alias, Component, ComponentAliasSection, ComponentSectionId as Id, ExportKind, InstanceSection, Module,
    ModuleArg, RawSection,
};
use wasmparser::{
    BinaryReader, CanonicalFunction, ComponentAlias, ComponentExternalKind, ComponentOuterAliasKind,
    ExternalKind, Instance, InstantiationArg, Parser, Payload, SectionLimited,
};
use wasmtime::{Result, bail, ensure, format_err};

use self::merged::{MERGED, Merged, Spaces};

/// A function, table, memory, global or tag, by its index in the merged module. One with none is the host's.
type Item = (ExternalKind, Option<u32>);
type Exports<'a> = HashMap<&'a str, Item>;

#[derive(Default)]
struct Linker<'a> {
    /// The output, by section id.
    sections: Vec<(u8, Cow<'a, [u8]>)>,
    /// Each module's place in `sections`, and its bytes until it is instantiated.
    modules: Vec<(usize, Option<&'a [u8]>)>,
    instances: Vec<Exports<'a>>,
    items: Spaces<Option<u32>>,
    merged: Merged,
    /// The merged module's place in `sections`, and its instance.
    home: Option<(usize, u32)>,
}

/// Fails if there is little to gain, or if the result might behave differently.
pub(super) fn prelink(component: &[u8]) -> Result<Vec<u8>> {
    let (mut linker, mut reader) = (Linker::default(), BinaryReader::new(component, 0));
    reader.read_bytes(Component::HEADER.len())?;
    while !reader.eof() {
        let (id, length) = (reader.read_u8()?, reader.read_var_u32()?);
        let contents = linker.section(id, reader.read_bytes(length as usize)?)?;
        linker.sections.push((id, contents));
    }
    let (place, _) = linker.home()?;
    let module = std::mem::take(&mut linker.merged).finish()?;
    linker.replace(place, module);
    let mut output = Component::new();
    for (id, data) in &linker.sections {
        output.section(&RawSection { id: *id, data });
    }
    Ok(output.finish())
}

impl<'a> Linker<'a> {
    /// Gives what takes its place.
    fn section(&mut self, id: u8, contents: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let (is, reader) = (|kind: Id| id == kind as u8, BinaryReader::new(contents, 0));
        if is(Id::CoreModule) {
            self.modules.push((self.sections.len(), Some(contents)));
            return Ok(Module::HEADER.as_slice().into());
        } else if is(Id::CoreInstance) {
            let mut section = InstanceSection::new();
            for instance in SectionLimited::new(reader)? {
                self.instance(instance?, &mut section)?;
            }
            return contents_of(&section);
        } else if is(Id::Alias) {
            let mut section = ComponentAliasSection::new();
            for alias in SectionLimited::new(reader)? {
                self.alias(alias?, &mut section)?;
            }
            return contents_of(&section);
        } else if is(Id::CanonicalFunction) {
            for function in SectionLimited::new(reader)? {
                if !matches!(function?, CanonicalFunction::Lift { .. }) {
                    self.items.push(ExternalKind::Func, None);
                }
            }
        } else if is(Id::Export) {
            for export in wasmparser::ComponentExportSectionReader::new(reader)? {
                ensure!(export?.kind != ComponentExternalKind::Module, "it exports a module");
            }
        } else if is(Id::Import) {
            for import in wasmparser::ComponentImportSectionReader::new(reader)? {
                ensure!(import?.ty.kind() != ComponentExternalKind::Module, "it imports a module");
            }
        } else if is(Id::Component) {
            for payload in Parser::new(0).parse_all(contents) {
                ensure!(!matches!(payload?, Payload::InstanceSection(_)), "an inner component has code");
            }
        }
        ensure!(!is(Id::Start), "it runs code while it is linked");
        Ok(contents.into())
    }

    fn instance(&mut self, instance: Instance<'a>, section: &mut InstanceSection) -> Result<()> {
        let exports = match instance {
            Instance::Instantiate { module_index, args } => self.instantiate(module_index, &args, section)?,
            Instance::FromExports(exports) => {
                section.export_items(exports.iter().map(|it| (it.name, it.kind.into(), it.index)));
                let item = |it: &wasmparser::Export<'a>| {
                    Ok((it.name, (it.kind, *self.items.get(it.kind, it.index)?)))
                };
                exports.iter().map(item).collect::<Result<_>>()?
            }
        };
        self.instances.push(exports);
        Ok(())
    }

    fn instantiate(
        &mut self,
        module: u32,
        args: &[InstantiationArg<'a>],
        section: &mut InstanceSection,
    ) -> Result<Exports<'a>> {
        let Some((place, Some(bytes))) =
            self.modules.get_mut(module as usize).map(|(place, bytes)| (*place, bytes.take()))
        else {
            bail!("a module is instantiated twice");
        };
        let given = |arg: &InstantiationArg<'a>| Some((arg.name, self.instances.get(arg.index as usize)?));
        let given: HashMap<_, _> = args.iter().filter_map(given).collect();
        let (exports, supplier) =
            self.merged.add(bytes, |module, name| given.get(module)?.get(name).copied())?;
        match (self.home, supplier) {
            (None, None) => {
                self.home = Some((place, self.instances.len().try_into()?));
                section.instantiate(module, [] as [(&str, ModuleArg); 0])
            }
            (None, Some(_)) => bail!("its first module imports from the host"),
            (Some(_), None) => section.export_items([] as [(&str, ExportKind, u32); 0]),
            (Some((_, home)), Some(supplier)) => {
                self.replace(place, supplier);
                let args = args.iter().map(|arg| (arg.name, arg.index)).chain([(MERGED, home)]);
                let args: Vec<_> = args.map(|(name, index)| (name, ModuleArg::Instance(index))).collect();
                section.instantiate(module, args)
            }
        };
        Ok(exports)
    }

    fn alias(&mut self, alias: ComponentAlias<'a>, section: &mut ComponentAliasSection) -> Result<()> {
        match alias {
            ComponentAlias::CoreInstanceExport { instance_index, name, .. } => {
                let found = self.instances.get(instance_index as usize).and_then(|exports| exports.get(name));
                let &(kind, index) = found.ok_or_else(|| format_err!("an alias leads nowhere"))?;
                self.items.push(kind, index);
                if let Some(index) = index {
                    let (name, (_, instance)) = (&self.merged.export(kind, index), self.home()?);
                    section.alias(Alias::CoreInstanceExport { instance, kind: kind.into(), name });
                    return Ok(());
                }
            }
            ComponentAlias::InstanceExport { kind: ComponentExternalKind::Module, .. }
            | ComponentAlias::Outer { kind: ComponentOuterAliasKind::CoreModule, .. } => {
                bail!("it has an alias of a module")
            }
            _ => {}
        }
        section.alias(RoundtripReencoder.component_alias(alias)?);
        Ok(())
    }

    fn home(&self) -> Result<(usize, u32)> {
        self.home.ok_or_else(|| format_err!("it instantiates no module"))
    }

    fn replace(&mut self, place: usize, module: Module) {
        if let Some((_, contents)) = self.sections.get_mut(place) {
            *contents = module.finish().into();
        }
    }
}

/// Without the length that it starts with.
fn contents_of(section: &impl wasm_encoder::Encode) -> Result<Cow<'static, [u8]>> {
    let mut bytes = Vec::new();
    section.encode(&mut bytes);
    let mut reader = BinaryReader::new(&bytes, 0);
    let length = reader.read_var_u32()?;
    Ok(reader.read_bytes(length as usize)?.to_vec().into())
}

#[cfg(test)]
mod tests;
