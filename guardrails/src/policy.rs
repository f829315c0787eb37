//! Loading a policy, and picking the rules that concern a call.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tinyvec::TinyVec;

use crate::rule::Rule;
use crate::syntax::{FileSyntax, RESERVED};
use crate::yaml::parse_reserving;
use crate::{Anchors, LoadError, PathArg, Source};

/// A loaded policy.
#[derive(Debug)]
pub struct Policy {
    /// Sorted by id, so that nothing depends on the order in which they were written.
    pub(crate) rules: Vec<Rule>,
    pub(crate) anchors: Anchors,
    /// The rules that list only tool names, under each name.
    by_tool: HashMap<String, Vec<u32>>,
    /// The other rules.
    by_glob: Vec<u32>,
}

/// The rules whose `tools` and `args` match one call. It has meaning only for the policy that made it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Selection(TinyVec<[u32; 14]>);

/// A folder within which a policy permits some access.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// Absolute and normalised. It need not exist.
    pub folder: String,
    /// Whether that access includes writing.
    pub write: bool,
}

impl Policy {
    /// Loads the rules of all `sources` as one policy. With no rules, it blocks everything.
    pub fn load(sources: &[Source], anchors: &Anchors) -> Result<Policy, LoadError> {
        let mut rules = Vec::new();
        for source in sources {
            rules.append(&mut load_rules(source, anchors)?);
        }
        rules.sort_by(|a, b| a.id.value.cmp(&b.id.value));
        if let Some([first, second]) = rules.array_windows().find(|[a, b]| a.id.value == b.id.value) {
            let (id, file, line) = (&first.id.value, &first.source.name, first.id.referenced.line());
            let message = format!("the id `{id}` is already used at {file}:{line}; give each rule its own");
            return Err(LoadError::at(&second.source, &second.id, message));
        }
        let (mut by_tool, mut by_glob) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (index, rule) in (0..).zip(&rules) {
            match rule.tools.names() {
                Some(names) => names.for_each(|name| by_tool.entry(name.to_owned()).or_default().push(index)),
                None => by_glob.push(index),
            }
        }
        Ok(Policy { rules, anchors: anchors.clone(), by_tool, by_glob })
    }

    /// Picks the rules for a call. `args` must have had the schema's defaults filled in.
    pub fn select(&self, tool: &str, args: &Value, paths: &[PathArg]) -> Selection {
        let matches = |rule: &Rule| rule.args.iter().all(|arg| arg.matches(args, paths, &self.anchors));
        Selection(self.naming(tool).filter(|(_, rule)| matches(rule)).map(|(index, _)| index).collect())
    }

    /// Whether `tool` belongs in a tool list: some rule permits it, and none blocks all its calls.
    pub fn could_permit(&self, tool: &str) -> bool {
        let always_blocks = |rule: &Rule| !rule.permits() && rule.args.is_empty() && !rule.needs_access();
        self.naming(tool).any(|(_, rule)| rule.permits())
            && !self.naming(tool).any(|(_, rule)| always_blocks(rule))
    }

    /// The literal folder above each granting glob (the parent of one without wildcards), sorted, each once.
    pub fn grants(&self) -> Vec<Grant> {
        grants(self.rules.iter())
    }

    /// As [`Policy::grants`], for one call's rules.
    pub fn grants_of(&self, rules: &Selection) -> Vec<Grant> {
        grants(self.selected(rules))
    }

    /// The selected rules. If any index is out of range there are none, which blocks.
    pub(crate) fn selected<'p>(&'p self, selection: &Selection) -> impl Iterator<Item = &'p Rule> + Clone {
        let in_range = selection.0.iter().all(|&index| (index as usize) < self.rules.len());
        let indices = if in_range { selection.0.as_slice() } else { &[] };
        indices.iter().filter_map(|&index| self.rules.get(index as usize))
    }

    fn naming(&self, tool: &str) -> impl Iterator<Item = (u32, &Rule)> {
        let rule = |&index: &u32| Some((index, self.rules.get(index as usize)?));
        let by_name = self.by_tool.get(tool).into_iter().flatten().filter_map(rule);
        by_name.chain(self.by_glob.iter().filter_map(rule).filter(move |(_, rule)| rule.tools.covers(tool)))
    }
}

fn load_rules(source: &Source, anchors: &Anchors) -> Result<Vec<Rule>, LoadError> {
    let Some(file) = parse_reserving::<Option<FileSyntax>>(source, RESERVED)? else { return Ok(Vec::new()) };
    if file.version.value != 1 {
        let message = format!("policy version {} is not supported; write `version: 1`", file.version.value);
        return Err(LoadError::at(source, &file.version, message));
    }
    let shared = Arc::new(source.clone());
    let compile = |rule| Rule::compile(rule, &shared, anchors).map_err(|fault| fault.within(source));
    file.rules.into_iter().flatten().map(compile).collect()
}

fn grants<'p>(rules: impl Iterator<Item = &'p Rule>) -> Vec<Grant> {
    let mut folders = BTreeMap::<&str, bool>::new();
    for rule in rules.filter(|rule| rule.permits()) {
        for (set, write) in [(&rule.read, false), (&rule.write, true)] {
            for folder in set.iter().flat_map(|set| set.folders()) {
                *folders.entry(folder).or_default() |= write;
            }
        }
    }
    folders.into_iter().map(|(folder, write)| Grant { folder: folder.to_owned(), write }).collect()
}
