//! Globs that work, but not as they seem to.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Code, Finding, Flaw, grants_files, tools_of};
use crate::glob::{alternatives, is_literal};
use crate::paths::PathSet;
use crate::rule::Rule;
use crate::{Effect, ToolShape};

pub(super) fn check(rules: &[&Rule], tools: &[ToolShape]) -> Vec<Finding> {
    let (mut findings, mut seen) = (Vec::new(), HashSet::new());
    for rule in rules {
        let mut faults = Vec::new();
        let only_reads = tools_of(rule, tools).map(|tool| tool.read_only).min() == Some(true);
        if only_reads && grants_files(rule) && rule.read.is_none() {
            let message = "these tools only read, so `write` grants them reading and restricts nothing; \
                           use `read`, or name a tool that writes";
            faults.extend(rule.write.as_ref().map(|set| set.fault(message.into())));
        }
        for (_, set) in rule.path_sets().filter(|_| matches!(rule.effect, Effect::Ask | Effect::DryRun)) {
            let mut named = set.included_sets.iter().filter(|named| seen.insert(Arc::as_ptr(named)));
            faults.extend(bare_folder(set).or_else(|| named.find_map(|named| bare_folder(named))).map(|glob| {
                set.fault(format!(
                    "if `{glob}` is a folder, this covers nothing inside it, unlike in a `block`; write `{glob}/**`"
                ))
            }));
        }
        findings.extend(faults.into_iter().map(|fault| Flaw::warning(Code::Misleading, fault).in_rule(rule)));
    }
    findings
}

/// With no disk to look at, a folder is a name with no dot, unlike `LICENSE` or `Makefile`.
fn bare_folder(set: &PathSet) -> Option<String> {
    let own = set.written.iter().filter(|glob| !glob.value.starts_with(['!', '$']));
    let globs: Vec<String> = own.filter_map(|glob| alternatives(&glob.value).ok()).flatten().collect();
    let whole: HashSet<_> =
        globs.iter().filter_map(|it| it.strip_suffix("/**").or(it.strip_suffix('/'))).collect();
    let is_bare = |glob: &&String| {
        let name = glob.rsplit('/').next().unwrap_or_default();
        let is_like_a_file =
            name.contains('.') || name.ends_with("file") || !name.contains(char::is_lowercase);
        is_literal(name) && !is_like_a_file && !whole.contains(glob.as_str())
    };
    globs.iter().find(is_bare).cloned()
}
