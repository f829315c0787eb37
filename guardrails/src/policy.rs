//! Loading a policy, and picking the rules that concern a call.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;
use tinyvec::TinyVec;

use crate::names::Names;
use crate::rule::Rule;
use crate::session::Watchers;
use crate::syntax::{FileSyntax, RuleSyntax};
use crate::tools::ToolIndex;
use crate::{Anchors, Effect, History, LoadError, Request, Source, parse_yaml};

/// A loaded policy.
#[derive(Debug)]
pub struct Policy {
    /// Sorted by id, so that nothing depends on the order in which they were written.
    pub(crate) rules: Vec<Rule>,
    pub(crate) anchors: Anchors,
    pub(crate) watchers: Watchers,
    /// The lists and sets that no rule uses, each with its file.
    pub(crate) unused: Vec<(String, Spanned<String>)>,
    by_tool: ToolIndex,
    has_lenient_limits: bool,
    remote_tools: HashSet<String>,
}

/// The rules that match one call, leaving aside what it touches. It has meaning only for the policy that made it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    rules: TinyVec<[u32; 14]>,
    /// The id of an `ask` that counts as an `allow`.
    #[serde(skip_serializing_if = "Option::is_none")]
    approved: Option<Box<str>>,
    /// The rule whose `when` failed, and why. No rule is then selected, which blocks.
    #[serde(skip)]
    failure: Option<Box<(u32, String)>>,
}

impl Selection {
    /// The rule at `index`, and no other.
    pub(crate) fn only(index: u32) -> Selection {
        Selection { rules: [index].into_iter().collect(), ..Selection::default() }
    }

    /// Has the `ask` with this id count as an `allow`, since a person has said yes to all that it covers in this call.
    pub fn approve(&mut self, rule: &str) {
        self.approved = Some(rule.into());
    }

    pub(crate) fn effect_of(&self, rule: &Rule) -> Effect {
        let is_approved = rule.effect == Effect::Ask && self.approved.as_deref() == Some(&rule.id.value);
        if is_approved { Effect::Allow } else { rule.effect }
    }

    /// A sentence that says why a `when` failed, if one did. It quotes nothing but the condition.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref().map(|(_, sentence)| sentence.as_str())
    }
}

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
        let mut names = Names::new(anchors);
        let files =
            sources.iter().map(|source| read_file(source, &mut names)).collect::<Result<Vec<_>, _>>()?;
        let mut rules = Vec::with_capacity(files.iter().map(Vec::len).sum());
        for (source, written) in sources.iter().zip(files) {
            let shared = Arc::new(source.clone());
            for rule in written {
                rules.push(Rule::compile(rule, &shared, &names).map_err(|fault| fault.within(source))?);
            }
        }
        rules.sort_by(|a, b| a.id.value.cmp(&b.id.value));
        if let Some([first, second]) = rules.array_windows().find(|[a, b]| a.id.value == b.id.value) {
            let (id, file, line) = (&first.id.value, &first.source.name, first.id.referenced.line());
            let message = format!("the id `{id}` is already used at {file}:{line}; give each rule its own");
            return Err(LoadError::at(&second.source, &second.id, message));
        }
        Ok(Policy {
            unused: names.unused(),
            anchors: names.anchors,
            watchers: Watchers::new(&rules),
            has_lenient_limits: rules.iter().any(Rule::is_lenient_limit),
            remote_tools: HashSet::new(),
            by_tool: ToolIndex::new((0..).zip(rules.iter().map(|rule| &rule.tools))),
            rules,
        })
    }

    /// Says which tools run elsewhere. No grant bounds what they do with a call, so only an `allow` that names them,
    /// as `tickets_*` does and `*` does not, applies to them. Restrictions apply as to any tool.
    pub fn set_remote_tools(&mut self, tools: impl IntoIterator<Item = String>) {
        self.remote_tools = tools.into_iter().collect();
    }

    /// Picks the rules for a call.
    pub fn select(&self, request: &Request, history: &History) -> Selection {
        let mut selection = Selection::default();
        for (index, rule) in self.naming(request.tool) {
            if rule
                .session
                .as_ref()
                .is_some_and(|fields| !fields.matches(rule, request, history, &self.anchors))
            {
                continue;
            }
            match rule.accepts(request, history, &self.anchors) {
                Ok(true) => selection.rules.push(index),
                Ok(false) => {}
                Err(cause) => {
                    let failure = Box::new((index, format!("Its condition failed, because {cause}.")));
                    return Selection { failure: Some(failure), ..Selection::default() };
                }
            }
        }
        selection
    }

    /// The rules for the tools whose names start so, when there is no call to go by: each that may restrict one of
    /// them, and each that always allows.
    pub fn select_outside_a_call(&self, start: &str) -> Selection {
        let holds = |rule: &Rule| match rule.effect {
            Effect::Allow => rule.is_unconditional(),
            _ => !rule.is_lenient_limit(),
        };
        let rules =
            (0..).zip(&self.rules).filter(|(_, rule)| holds(rule) && rule.tools.concerns_family(start));
        Selection { rules: rules.map(|(index, _)| index).collect(), ..Selection::default() }
    }

    /// Whether `tool` belongs in a tool list: some rule permits it, and none blocks all its calls.
    pub fn could_permit(&self, tool: &str) -> bool {
        let always_blocks = |rule: &Rule| !rule.permits() && !rule.needs_access() && rule.is_unconditional();
        self.naming(tool).any(|(_, rule)| rule.permits() && !rule.is_lenient_limit())
            && !self.naming(tool).any(|(_, rule)| always_blocks(rule))
    }

    /// Whether any rule for `tool` has the effect `ask`.
    pub fn can_ask(&self, tool: &str) -> bool {
        self.naming(tool).any(|(_, rule)| rule.effect == Effect::Ask)
    }

    /// Whether any rule can let any tool send a request.
    pub fn grants_network(&self) -> bool {
        self.rules.iter().any(|rule| rule.granted_requests().is_some())
    }

    /// Whether any rule can let `tool` send a request.
    pub fn grants_network_to(&self, tool: &str) -> bool {
        self.naming(tool).any(|(_, rule)| rule.granted_requests().is_some())
    }

    /// The literal folder above each granting glob (the parent of one without wildcards), sorted, each once.
    pub fn grants(&self) -> Vec<Grant> {
        grants(self.rules.iter())
    }

    /// As [`Policy::grants`], for one call's rules.
    pub fn grants_of(&self, rules: &Selection) -> Vec<Grant> {
        grants(self.selected(rules))
    }

    /// The selected rules that judge a call and its paths.
    pub(crate) fn selected<'p>(&'p self, selection: &Selection) -> impl Iterator<Item = &'p Rule> + Clone {
        self.all_selected(selection).filter(|rule| rule.result.is_none())
    }

    /// Those, and the rules on its result. If any index is out of range there are none, which blocks.
    pub(crate) fn all_selected<'p>(
        &'p self,
        selection: &Selection,
    ) -> impl Iterator<Item = &'p Rule> + Clone {
        let in_range = selection.rules.iter().all(|&index| (index as usize) < self.rules.len());
        let indices = if in_range { selection.rules.as_slice() } else { &[] };
        indices.iter().filter_map(|&index| self.rules.get(index as usize))
    }

    /// The selection less its rules that ask or preview past a limit, if it has any.
    pub(crate) fn without_limits(&self, selection: &Selection) -> Option<Selection> {
        let is_limit = |index: &u32| self.rules.get(*index as usize).is_some_and(Rule::is_lenient_limit);
        let others = || selection.rules.iter().copied().filter(|index| !is_limit(index)).collect();
        (self.has_lenient_limits && selection.rules.iter().any(is_limit))
            .then(|| Selection { rules: others(), ..Selection::default() })
    }

    /// The rule whose `when` failed.
    pub(crate) fn failed(&self, selection: &Selection) -> Option<&Rule> {
        self.rules.get(selection.failure.as_ref()?.0 as usize)
    }

    pub(crate) fn naming(&self, tool: &str) -> impl Iterator<Item = (u32, &Rule)> {
        let rules =
            self.by_tool.find(tool).filter_map(|index| Some((index, self.rules.get(index as usize)?)));
        rules.filter(move |(_, rule)| !self.passes_over(rule, tool))
    }

    /// Whether the rule's `tools` make it one for this tool.
    pub(crate) fn is_for(&self, rule: &Rule, tool: &str) -> bool {
        rule.tools.covers(tool) && !self.passes_over(rule, tool)
    }

    fn passes_over(&self, rule: &Rule, tool: &str) -> bool {
        rule.effect == Effect::Allow && self.remote_tools.contains(tool) && !rule.tools.names(tool)
    }
}

/// Adds what a file defines to `names`, and gives its rules, which may use the names of any file.
fn read_file(source: &Source, names: &mut Names) -> Result<Vec<RuleSyntax>, LoadError> {
    let Some(file) = parse_yaml::<Option<FileSyntax>>(source)? else { return Ok(Vec::new()) };
    if file.version.value != 1 {
        let message = format!("policy version {} is not supported; write `version: 1`", file.version.value);
        return Err(LoadError::at(source, &file.version, message));
    }
    file.lists.map(|lists| names.add_lists(lists, source)).transpose()?;
    file.paths.map(|sets| names.add_paths(sets, source)).transpose()?;
    Ok(file.rules.unwrap_or_default())
}

fn grants<'p>(rules: impl Iterator<Item = &'p Rule>) -> Vec<Grant> {
    let (mut folders, mut seen) = (BTreeMap::<&str, bool>::new(), HashSet::new());
    for rule in rules.filter(|rule| rule.permits() && !rule.is_lenient_limit()) {
        for (set, write) in [(&rule.read, false), (&rule.write, true)] {
            let Some(set) = set else { continue };
            let named = set.included_sets.iter().filter(|named| seen.insert((Arc::as_ptr(named), write)));
            for folder in set.folders().chain(named.flat_map(|named| named.folders())) {
                *folders.entry(folder).or_default() |= write;
            }
        }
    }
    folders.into_iter().map(|(folder, write)| Grant { folder: folder.to_owned(), write }).collect()
}
