//! The `tools` list of a rule, and finding the rules whose list covers a tool.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_saphyr::Spanned;

use crate::error::Fault;
use crate::glob::{self, Part};
use crate::names::{Names, reference};

/// Tool names, globs and named lists, less the `!` exclusions. With none of them it is every tool.
#[derive(Debug, Default)]
pub(crate) struct ToolSet {
    pub entries: Vec<ToolEntry>,
    pub lists: Vec<ListEntry>,
}

#[derive(Debug)]
pub(crate) struct ToolEntry {
    pub text: Spanned<String>,
    pub part: Part,
    pub excludes: bool,
}

#[derive(Debug)]
pub(crate) struct ListEntry {
    pub text: Spanned<String>,
    pub list: Arc<ToolList>,
    pub excludes: bool,
}

/// A named list of tools.
#[derive(Debug)]
pub(crate) struct ToolList {
    pub set: ToolSet,
    /// The tools covered, if the list is nothing but their names.
    names: Option<HashSet<String>>,
}

impl ToolSet {
    pub fn compile(globs: &[Spanned<String>], names: &Names) -> Result<ToolSet, Fault> {
        let mut set = ToolSet::default();
        for written in globs {
            let invalid = |problem: String| Fault::at(written, glob::invalid(&written.value, &problem));
            let (excludes, text) = glob::split_exclusion(&written.value);
            if let Some(name) = reference(text) {
                let list = names.tools(name).map_err(|problem| Fault::at(written, problem))?;
                set.lists.push(ListEntry { text: written.clone(), list, excludes });
                continue;
            }
            for name in glob::alternatives(text).map_err(invalid)? {
                let part = Part::parse(&name).map_err(invalid)?;
                let text = Spanned::new(name, written.referenced, written.defined);
                set.entries.push(ToolEntry { text, part, excludes });
            }
        }
        match globs.first() {
            Some(first) if globs.iter().all(|glob| glob.value.starts_with('!')) => {
                Err(Fault::at(first, format!("{}, such as \"*\"", glob::ONLY_EXCLUSIONS)))
            }
            _ => Ok(set),
        }
    }

    pub fn covers(&self, tool: &str) -> bool {
        let any = |excludes| {
            self.entries.iter().any(|entry| entry.excludes == excludes && entry.part.matches(tool))
                || self.lists.iter().any(|entry| entry.excludes == excludes && entry.list.covers(tool))
        };
        self.is_every_tool() || (any(false) && !any(true))
    }

    /// Whether it covers, or names, a tool whose name starts so.
    pub fn concerns_family(&self, start: &str) -> bool {
        self.covers(start)
            || self.entries.iter().any(|entry| !entry.excludes && entry.text.value.starts_with(start))
            || self.lists.iter().any(|entry| !entry.excludes && entry.list.set.concerns_family(start))
    }

    /// Whether an entry other than `*` asks for the tool.
    pub fn singles_out(&self, tool: &str) -> bool {
        self.entries.iter().any(|entry| entry.text.value != "*" && entry.part.matches(tool))
            || self.lists.iter().any(|entry| entry.list.singles_out(tool))
    }

    /// Whether an entry that starts with no wildcard asks for the tool. `*_read` was not written with it in mind.
    pub fn names(&self, tool: &str) -> bool {
        let names = |entry: &ToolEntry| {
            !entry.excludes && !entry.text.value.starts_with(['*', '?', '[']) && entry.part.matches(tool)
        };
        self.entries.iter().any(names)
            || self.lists.iter().any(|entry| !entry.excludes && entry.list.set.names(tool))
    }

    pub fn is_every_tool(&self) -> bool {
        self.entries.is_empty() && self.lists.is_empty()
    }

    /// Whether it is nothing but names, and lists of names.
    fn is_plain(&self) -> bool {
        !self.is_every_tool()
            && self.entries.iter().all(|entry| !entry.excludes && matches!(entry.part, Part::Literal(_)))
            && self.lists.iter().all(|entry| !entry.excludes && entry.list.names.is_some())
    }
}

impl ToolList {
    pub fn new(set: ToolSet) -> ToolList {
        let names =
            set.is_plain().then(|| set.entries.iter().map(|entry| entry.text.value.clone()).collect());
        ToolList { set, names }
    }

    fn singles_out(&self, tool: &str) -> bool {
        self.names.as_ref().map_or_else(|| self.set.singles_out(tool), |names| names.contains(tool))
    }

    fn covers(&self, tool: &str) -> bool {
        self.names.as_ref().map_or_else(|| self.set.covers(tool), |names| names.contains(tool))
    }
}

/// Finds rules, by their positions in the policy, from a tool's name.
#[derive(Debug, Default)]
pub(crate) struct ToolIndex {
    by_name: HashMap<String, Vec<u32>>,
    /// The rules of each named list that has the name, so that no list is copied for each of its rules.
    by_list: HashMap<String, Vec<Arc<[u32]>>>,
    by_glob: Vec<(u32, Arc<ToolSet>)>,
}

impl ToolIndex {
    pub fn new<'r>(sets: impl Iterator<Item = (u32, &'r Arc<ToolSet>)>) -> ToolIndex {
        let mut index = ToolIndex::default();
        let (mut lists, mut positions) = (Vec::new(), HashMap::new());
        for (rule, set) in sets {
            if !set.is_plain() {
                index.by_glob.push((rule, Arc::clone(set)));
                continue;
            }
            for entry in &set.entries {
                index.by_name.entry(entry.text.value.clone()).or_default().push(rule);
            }
            for ListEntry { list, .. } in &set.lists {
                let rules: &mut Vec<_> = positions.entry(Arc::as_ptr(list)).or_default();
                lists.extend(rules.is_empty().then_some(list));
                rules.push(rule);
            }
        }
        for list in lists {
            let rules: Arc<[u32]> = positions.remove(&Arc::as_ptr(list)).unwrap_or_default().into();
            for name in list.names.iter().flatten() {
                index.by_list.entry(name.clone()).or_default().push(Arc::clone(&rules));
            }
        }
        index
    }

    /// A rule comes once for each time that it names the tool.
    pub fn find(&self, tool: &str) -> impl Iterator<Item = u32> {
        let by_name = self.by_name.get(tool).into_iter().flatten();
        let by_list = self.by_list.get(tool).into_iter().flatten().flat_map(|rules| rules.iter());
        let by_glob = self.by_glob.iter().filter(move |(_, set)| set.covers(tool)).map(|(rule, _)| rule);
        by_name.chain(by_list).chain(by_glob).copied()
    }

    pub fn has(&self, tool: &str) -> bool {
        self.find(tool).next().is_some()
    }
}
