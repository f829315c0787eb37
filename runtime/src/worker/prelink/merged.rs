//! The one core module that takes the place of several. It imports nothing.

use std::collections::HashSet;

use wasm_encoder::reencode::{self, Reencode, RoundtripReencoder, utils};
use wasm_encoder::{
    CodeSection, ConstExpr, DataCountSection, DataSection, ElementSection, Elements, EntityType,
    ExportSection, Function, FunctionSection, GlobalSection, GlobalType, ImportSection, Instruction,
    MemorySection, Module, RefType, TableSection, TableType, TagSection, TypeSection,
};
use wasmparser::{ExternalKind as Kind, Import, Operator, Parser, Payload, TypeRef};
use wasmtime::{Result, bail, ensure, format_err};

use super::{Exports, Item};
use crate::sandbox::engine::TABLES;

/// With fewer imports between its modules, an instance is quick to make as it is.
pub(super) const FEWEST_LINKS: usize = 256;
/// The name under which a supplier imports from the merged module.
pub(super) const MERGED: &str = "paperclip:merged";
/// The first table, through which the host's functions are called.
const HOST_TABLE: TableType =
    TableType { element_type: RefType::FUNCREF, table64: false, minimum: 512, maximum: None, shared: false };

/// A list for each kind of thing that a module can import.
pub(super) struct Spaces<T>(Vec<(Kind, Vec<T>)>);

#[derive(Default)]
pub(super) struct Merged {
    /// How many imports no longer have to be resolved.
    links: usize,
    host_functions: u32,
    /// The number of parameters of each type.
    arities: Vec<u32>,
    globals: Vec<(GlobalType, ConstExpr)>,
    written_globals: HashSet<u32>,
    exported: HashSet<String>,
    types: TypeSection,
    functions: FunctionSection,
    tables: TableSection,
    memories: MemorySection,
    tags: TagSection,
    exports: ExportSection,
    elements: ElementSection,
    code: CodeSection,
    data: DataSection,
}

/// Turns one module's indices into the merged module's.
struct Renumbering {
    items: Spaces<u32>,
    first_type: u32,
    first_element: u32,
    first_data: u32,
    globals: Vec<(GlobalType, ConstExpr)>,
    written_globals: HashSet<u32>,
}

type Renumbered<T> = Result<T, reencode::Error<NoSuchIndex>>;

#[derive(Debug, thiserror::Error)]
#[error("an index is out of range")]
pub(super) struct NoSuchIndex;

impl Merged {
    /// Gives its exports, and the module that must supply its imports from the host, if it has any.
    pub(super) fn add<'a>(
        &mut self,
        module: &'a [u8],
        resolve: impl Fn(&str, &str) -> Option<Item>,
    ) -> Result<(Exports<'a>, Option<Module>)> {
        if self.tables.is_empty() {
            self.tables.table(HOST_TABLE);
        }
        let mut map = Renumbering {
            items: Spaces::default(),
            first_type: self.arities.len().try_into()?,
            first_element: self.elements.len(),
            first_data: self.data.len(),
            globals: std::mem::take(&mut self.globals),
            written_globals: std::mem::take(&mut self.written_globals),
        };
        let (mut exports, mut own_types, mut from_host) =
            (Exports::new(), TypeSection::new(), ImportSection::new());
        let first_slot = self.host_functions;
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                Payload::TypeSection(section) => {
                    for ty in section.clone().into_iter_err_on_gc_types() {
                        self.arities.push(ty?.params().len().try_into()?);
                    }
                    RoundtripReencoder.parse_type_section(&mut own_types, section.clone())?;
                    map.parse_type_section(&mut self.types, section)?;
                }
                Payload::ImportSection(section) => {
                    for import in section.into_imports() {
                        let Import { module, name, ty } = import?;
                        match (resolve(module, name), ty) {
                            (Some((kind, Some(index))), _) => {
                                self.links += 1;
                                map.items.push(kind, index);
                            }
                            (Some((_, None)), TypeRef::Func(ty)) => {
                                from_host.import(module, name, EntityType::Function(ty));
                                let stub = self.call_host(map.type_index(ty)?)?;
                                map.items.push(Kind::Func, stub);
                            }
                            _ => bail!("an import leads nowhere"),
                        }
                    }
                }
                Payload::ExportSection(section) => {
                    for export in section {
                        let wasmparser::Export { name, kind, index } = export?;
                        exports.insert(name, (kind, Some(*map.items.get(kind, index)?)));
                    }
                }
                payload => self.append(payload, &mut map)?,
            }
        }
        (self.globals, self.written_globals) = (map.globals, map.written_globals);
        let supplier = (!from_host.is_empty()).then(|| self.supplier(&own_types, from_host, first_slot));
        Ok((exports, supplier))
    }

    /// Gives the name that it is exported under.
    pub(super) fn export(&mut self, kind: Kind, index: u32) -> String {
        let name = format!("{kind:?}{index}");
        if self.exported.insert(name.clone()) {
            self.exports.export(&name, kind.into(), index);
        }
        name
    }

    pub(super) fn finish(self) -> Result<Module> {
        ensure!(self.links >= FEWEST_LINKS, "it has few links");
        ensure!(self.tables.len() <= TABLES, "it has no room for the host's table");
        // Most hold the address of a symbol. As constants, they are compiled into the code.
        let mut globals = GlobalSection::new();
        for (index, (ty, value)) in (0..).zip(&self.globals) {
            globals.global(GlobalType { mutable: self.written_globals.contains(&index), ..*ty }, value);
        }
        let mut module = Module::new();
        module.section(&self.types).section(&self.functions).section(&self.tables).section(&self.memories);
        if !self.tags.is_empty() {
            module.section(&self.tags);
        }
        module.section(&globals).section(&self.exports).section(&self.elements);
        module.section(&DataCountSection { count: self.data.len() }).section(&self.code).section(&self.data);
        Ok(module)
    }

    fn append(&mut self, payload: Payload, map: &mut Renumbering) -> Result<()> {
        match payload {
            Payload::FunctionSection(section) => {
                map.define(Kind::Func, self.functions.len(), section.count());
                map.parse_function_section(&mut self.functions, section)?;
            }
            Payload::TableSection(section) => {
                map.define(Kind::Table, self.tables.len(), section.count());
                map.parse_table_section(&mut self.tables, section)?;
            }
            Payload::MemorySection(section) => {
                map.define(Kind::Memory, self.memories.len(), section.count());
                map.parse_memory_section(&mut self.memories, section)?;
            }
            Payload::TagSection(section) => {
                map.define(Kind::Tag, self.tags.len(), section.count());
                map.parse_tag_section(&mut self.tags, section)?;
            }
            Payload::GlobalSection(section) => {
                map.define(Kind::Global, map.globals.len().try_into()?, section.count());
                for global in section {
                    let wasmparser::Global { ty, init_expr } = global?;
                    let global = (map.global_type(ty)?, map.const_expr(init_expr)?);
                    map.globals.push(global);
                }
            }
            Payload::ElementSection(section) => map.parse_element_section(&mut self.elements, section)?,
            Payload::CodeSectionEntry(body) => map.parse_function_body(&mut self.code, body)?,
            Payload::DataSection(section) => map.parse_data_section(&mut self.data, section)?,
            // It would see the segments of later modules, which are now applied before it.
            Payload::StartSection { .. } => bail!("a module runs code while it is linked"),
            _ => {}
        }
        Ok(())
    }

    /// Adds a function that calls the next slot of the host's table, and gives its index.
    fn call_host(&mut self, ty: u32) -> Result<u32> {
        ensure!(u64::from(self.host_functions) < HOST_TABLE.minimum, "it imports too much from the host");
        let arity = self.arities.get(ty as usize).ok_or_else(|| format_err!("a type is missing"))?;
        let mut stub = Function::new([]);
        for parameter in 0..*arity {
            stub.instructions().local_get(parameter);
        }
        stub.instructions().i32_const(self.host_functions.cast_signed()).call_indirect(0, ty).end();
        self.host_functions += 1;
        self.code.function(&stub);
        Ok(self.functions.function(ty).len() - 1)
    }

    /// A module that puts the functions which it imports into the host's table.
    fn supplier(&mut self, types: &TypeSection, mut imports: ImportSection, first_slot: u32) -> Module {
        let mut elements = ElementSection::new();
        let functions = Elements::Functions((0..imports.len()).collect());
        elements.active(None, &ConstExpr::i32_const(first_slot.cast_signed()), functions);
        imports.import(MERGED, &self.export(Kind::Table, 0), HOST_TABLE);
        let mut module = Module::new();
        module.section(types).section(&imports).section(&elements);
        module
    }
}

impl Renumbering {
    fn define(&mut self, kind: Kind, first: u32, count: u32) {
        (first..first.saturating_add(count)).for_each(|index| self.items.push(kind, index));
    }

    fn index(&self, kind: Kind, index: u32) -> Renumbered<u32> {
        self.items.get(kind, index).copied().map_err(reencode::Error::UserError)
    }
}

impl Reencode for Renumbering {
    type Error = NoSuchIndex;

    fn function_index(&mut self, index: u32) -> Renumbered<u32> {
        self.index(Kind::Func, index)
    }

    fn table_index(&mut self, index: u32) -> Renumbered<u32> {
        self.index(Kind::Table, index)
    }

    fn memory_index(&mut self, index: u32) -> Renumbered<u32> {
        self.index(Kind::Memory, index)
    }

    fn global_index(&mut self, index: u32) -> Renumbered<u32> {
        self.index(Kind::Global, index)
    }

    fn tag_index(&mut self, index: u32) -> Renumbered<u32> {
        self.index(Kind::Tag, index)
    }

    fn type_index(&mut self, index: u32) -> Renumbered<u32> {
        Ok(self.first_type.saturating_add(index))
    }

    fn element_index(&mut self, index: u32) -> Renumbered<u32> {
        Ok(self.first_element.saturating_add(index))
    }

    fn data_index(&mut self, index: u32) -> Renumbered<u32> {
        Ok(self.first_data.saturating_add(index))
    }

    fn instruction<'a>(&mut self, operator: Operator<'a>) -> Renumbered<Instruction<'a>> {
        let instruction = utils::instruction(self, operator)?;
        if let Instruction::GlobalSet(global) = instruction {
            self.written_globals.insert(global);
        }
        Ok(instruction)
    }

    /// A library's segments start at a global. wasmtime is lazy only about those that start at a number.
    fn const_expr(&mut self, expression: wasmparser::ConstExpr) -> Renumbered<ConstExpr> {
        let mut operators = expression.get_operators_reader();
        if let Operator::GlobalGet { global_index } = operators.read()?
            && operators.is_end_then_eof()
            && let Some((_, value)) = self.globals.get(self.index(Kind::Global, global_index)? as usize)
        {
            return Ok(value.clone());
        }
        utils::const_expr(self, expression)
    }
}

impl<T> Default for Spaces<T> {
    fn default() -> Self {
        Self(
            [Kind::Func, Kind::Table, Kind::Memory, Kind::Global, Kind::Tag]
                .map(|it| (it, Vec::new()))
                .into(),
        )
    }
}

impl<T> Spaces<T> {
    pub(super) fn push(&mut self, kind: Kind, item: T) {
        if let Some((_, items)) = self.0.iter_mut().find(|(other, _)| *other == kind) {
            items.push(item);
        }
    }

    pub(super) fn get(&self, kind: Kind, index: u32) -> Result<&T, NoSuchIndex> {
        let items = self.0.iter().find(|(other, _)| *other == kind);
        items.and_then(|(_, items)| items.get(index as usize)).ok_or(NoSuchIndex)
    }
}
