//! The named `lists` and `paths` of a policy. Each is compiled once for each kind of use, and shared.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::mem::discriminant;
use std::sync::Arc;

use serde_json::Value;
use serde_saphyr::Spanned;

use crate::args::Choice;
use crate::condition::Constant;
use crate::error::{Fault, suggest};
use crate::paths::PathSet;
use crate::shapes::{self, Entries, Texts};
use crate::tools::{ToolList, ToolSet};
use crate::{Anchors, Effect, LoadError, Source};

/// All that the files of a policy define, and the folders that their globs start from.
#[derive(Default)]
pub(crate) struct Names {
    pub anchors: Anchors,
    lists: BTreeMap<String, Defined<List>>,
    paths: BTreeMap<String, Defined<Globs>>,
}

struct Defined<T> {
    file: String,
    name: Spanned<String>,
    is_used: Cell<bool>,
    value: T,
}

impl<T> Defined<T> {
    fn place(&self) -> String {
        format!("{}:{}", self.file, self.name.referenced.line())
    }

    fn if_unused(&self) -> Option<(String, Spanned<String>)> {
        (!self.is_used.get()).then(|| (self.file.clone(), self.name.clone()))
    }
}

struct List {
    choices: Arc<[Choice]>,
    tools: OnceCell<Arc<ToolList>>,
    constant: OnceCell<Constant>,
}

struct Globs {
    written: Vec<Spanned<String>>,
    /// By the effect of the rule that uses it, and by whether that rule excludes it.
    compiled: [[OnceCell<Arc<PathSet>>; 2]; 3],
}

impl Names {
    pub fn new(anchors: &Anchors) -> Names {
        Names { anchors: anchors.clone(), ..Names::default() }
    }

    pub fn add_lists(
        &mut self,
        lists: Entries<Vec<Spanned<Value>>>,
        source: &Source,
    ) -> Result<(), LoadError> {
        lists.0.into_iter().try_for_each(|(name, items)| {
            let list = List::compile(items, &self.anchors);
            list.and_then(|list| define(&mut self.lists, name, list, source))
                .map_err(|fault| fault.within(source))
        })
    }

    pub fn add_paths(&mut self, sets: Entries<Texts>, source: &Source) -> Result<(), LoadError> {
        sets.0.into_iter().try_for_each(|(name, globs)| {
            let set = Globs::check(globs, &self.anchors);
            set.and_then(|set| define(&mut self.paths, name, set, source))
                .map_err(|fault| fault.within(source))
        })
    }

    /// The list `name`, as values of an argument.
    pub fn choices(&self, name: &str) -> Result<Arc<[Choice]>, String> {
        Ok(Arc::clone(&self.list(name)?.value.choices))
    }

    /// The list `name`, for a condition.
    pub fn constant(&self, name: &str) -> Result<Constant, String> {
        let list = &self.list(name)?.value;
        let values = list.choices.iter().map(|choice| &choice.written.value);
        Ok(list.constant.get_or_init(|| Constant::list(values)).clone())
    }

    /// The list `name`, as tools.
    pub fn tools(&self, name: &str) -> Result<Arc<ToolList>, String> {
        let defined @ Defined { value: list, .. } = self.list(name)?;
        let text = |Choice { written, .. }: &Choice| match &written.value {
            Value::String(text) => Ok(Spanned::new(text.clone(), written.referenced, written.defined)),
            other => {
                Err(Fault::at(written, format!("`{other}` is not text; put quotes around a tool's name")))
            }
        };
        let compile = || {
            let globs = list.choices.iter().map(text).collect::<Result<Vec<_>, _>>()?;
            Ok(ToolList::new(ToolSet::compile(&globs, self)?))
        };
        shared(&list.tools, compile)
            .map_err(|fault| format!("in `${name}` ({}), {}", defined.place(), fault.message))
    }

    /// The set `name`, as a rule with this `effect` reads it.
    pub fn paths(&self, name: &str, effect: Effect, excluded: bool) -> Result<Arc<PathSet>, String> {
        let set = &find(&self.paths, name, "paths", self.lists.contains_key(name))?.value;
        let [allowing, holding, blocking] = &set.compiled;
        let [plain, inverse] = match effect {
            Effect::Allow => allowing,
            Effect::Ask | Effect::DryRun => holding,
            Effect::Block => blocking,
        };
        let compile = || PathSet::of_globs(&set.written, effect, excluded, &self.anchors);
        shared(if excluded { inverse } else { plain }, compile).map_err(|fault| fault.message)
    }

    /// The names that have not been asked for, each with its file.
    pub fn unused(&self) -> Vec<(String, Spanned<String>)> {
        let lists = self.lists.values().filter_map(Defined::if_unused);
        lists.chain(self.paths.values().filter_map(Defined::if_unused)).collect()
    }

    fn list(&self, name: &str) -> Result<&Defined<List>, String> {
        find(&self.lists, name, "lists", self.paths.contains_key(name))
    }
}

/// The name that `text` refers to, if it is `$name`.
pub(crate) fn reference(text: &str) -> Option<&str> {
    text.strip_prefix('$').filter(|name| is_name(name))
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
}

impl List {
    fn compile(items: Spanned<Vec<Spanned<Value>>>, anchors: &Anchors) -> Result<List, Fault> {
        let Some(first) = items.value.first().map(|item| discriminant(&item.value)) else {
            return Err(Fault::at(&items, shapes::EMPTY_LIST));
        };
        let choice = |item: Spanned<Value>| {
            refuse_reference(item.value.as_str().unwrap_or_default(), &item)?;
            let choice = Choice::compile(item, anchors)?;
            if discriminant(&choice.written.value) != first {
                let message = "this list mixes types, as `1.10` is a number and `1.1.0` is text; \
                               put quotes around every item that is meant as text";
                return Err(Fault::at(&choice.written, message));
            }
            Ok(choice)
        };
        let choices = items.value.into_iter().map(choice).collect::<Result<_, _>>()?;
        Ok(List { choices, tools: OnceCell::new(), constant: OnceCell::new() })
    }
}

impl Globs {
    fn check(globs: Spanned<Texts>, anchors: &Anchors) -> Result<Globs, Fault> {
        let written = shapes::items(globs)?;
        written.iter().try_for_each(|glob| refuse_reference(&glob.value, glob))?;
        PathSet::of_globs(&written, Effect::Allow, false, anchors)?;
        Ok(Globs { written, compiled: Default::default() })
    }
}

fn refuse_reference<T>(text: &str, place: &Spanned<T>) -> Result<(), Fault> {
    match reference(text.trim_start_matches('!')) {
        Some(name) => {
            Err(Fault::at(place, format!("one name cannot hold another; use `${name}` in the rule")))
        }
        None => Ok(()),
    }
}

fn define<T>(
    all: &mut BTreeMap<String, Defined<T>>,
    name: Spanned<String>,
    value: T,
    source: &Source,
) -> Result<(), Fault> {
    let text = &name.value;
    if !is_name(text) {
        let message =
            format!("`{text}` cannot be a name; start with a letter, and use letters, digits, `_` and `-`");
        return Err(Fault::at(&name, message));
    } else if let Some(place) = all.get(text).map(Defined::place) {
        return Err(Fault::at(&name, format!("`{text}` is already defined at {place}; choose another name")));
    }
    all.insert(text.clone(), Defined { file: source.name.clone(), name, is_used: Cell::new(false), value });
    Ok(())
}

fn find<'n, T>(
    all: &'n BTreeMap<String, Defined<T>>,
    name: &str,
    section: &str,
    in_other_section: bool,
) -> Result<&'n Defined<T>, String> {
    all.get(name).inspect(|defined| defined.is_used.set(true)).ok_or_else(|| {
        let remedy = match all.keys().map(String::as_str).collect::<Vec<_>>() {
            _ if in_other_section => {
                "`read` and `write` take names from `paths`, and all else from `lists`".into()
            }
            known if known.is_empty() => "define it there".into(),
            known => suggest(name, &known),
        };
        format!("`{name}` is not defined under `{section}`; {remedy}")
    })
}

fn shared<T>(cell: &OnceCell<Arc<T>>, compile: impl FnOnce() -> Result<T, Fault>) -> Result<Arc<T>, Fault> {
    if let Some(compiled) = cell.get() {
        return Ok(Arc::clone(compiled));
    }
    let compiled = Arc::new(compile()?);
    Ok(Arc::clone(cell.get_or_init(|| compiled)))
}
