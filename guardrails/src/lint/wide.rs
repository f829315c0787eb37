//! Grants that reach further than people usually mean.

use std::collections::HashSet;
use std::path::Path;

use serde_saphyr::Location;

use super::{Code, Finding, Flaw, listed, tools_of};
use crate::args::Test;
use crate::error::Fault;
use crate::paths::{Answers, Subject};
use crate::rule::Rule;
use crate::{Access, Anchors, Effect, Policy, ToolShape};

/// Files that stand for their kind. A policy that forgets these has forgotten the rest too.
const SECRETS: &[&str] = &[".env", "~/.ssh/id_ed25519", "~/.aws/credentials"];
const SETTINGS: &[&str] =
    &[".git/config", ".git/hooks/pre-commit", "~/.bashrc", "~/.ssh/authorized_keys", "/etc/profile"];
const SYSTEM_FOLDERS: [&str; 7] = ["/bin", "/boot", "/etc", "/lib", "/opt", "/sbin", "/usr"];

pub(super) fn check(policy: &Policy, tools: &[ToolShape]) -> Vec<Finding> {
    let allows = || policy.rules.iter().filter(|rule| rule.effect == Effect::Allow);
    let (mut findings, mut known) = (Vec::new(), [Answers::new(), Answers::new()]);
    for rule in allows() {
        let flaws = too_high(rule, &policy.anchors, &mut known).chain(unanchored(rule));
        findings.extend(flaws.map(|flaw| flaw.in_rule(rule)));
    }
    for (names, access) in [(SECRETS, Access::Read), (SETTINGS, Access::Write)] {
        let paths: Vec<_> =
            names.iter().map(|name| (*name, policy.anchors.resolve(name).unwrap_or_default())).collect();
        let paths = paths.iter().flat_map(|(name, paths)| paths.iter().map(move |path| (*name, path)));
        let mut probes: Vec<_> =
            paths.filter_map(|(name, path)| Probe::new(name, path, access, policy, tools)).collect();
        // `args` and `when` may narrow the paths in ways that are not followed here.
        for rule in allows().filter(|rule| !rule.tests_the_call()) {
            let flaw = probes.iter_mut().find_map(|probe| probe.exposed_by(rule, tools));
            findings.extend(flaw.map(|flaw| flaw.in_rule(rule)));
        }
    }
    findings
}

fn too_high(
    rule: &Rule,
    anchors: &Anchors,
    known: &mut [Answers<&'static str>; 2],
) -> impl Iterator<Item = Flaw> {
    let what = |folder: &str, writes: bool| {
        let holds = |inner: &String| Path::new(inner).starts_with(folder);
        let is_outside = anchors.below(folder).next().is_none();
        let in_home = anchors.home.as_ref().and_then(|home| folder.strip_prefix(home.trim_end_matches('/')));
        let is_for_programs = SYSTEM_FOLDERS.iter().any(|system| Path::new(folder).starts_with(system))
            || in_home.and_then(|rest| rest.strip_prefix("/.")).is_some_and(|name| !name.contains('/'));
        match folder {
            "" => Some("the whole file system"),
            _ if anchors.home.iter().any(holds) => Some("the whole home folder"),
            _ if anchors.workspaces.iter().any(holds) && is_outside => Some("a folder above the workspace"),
            _ if writes && is_outside && is_for_programs => Some("a folder of programs or their settings"),
            _ => None,
        }
    };
    rule.path_sets().filter_map(move |(field, set)| {
        let writes = field == "write";
        let known = known.get_mut(usize::from(writes))?;
        let (what, location) = set.find_open_folder(known, |folder| what(folder, writes))?;
        let message = format!("`{field}` reaches across {what}; name the folders that the task needs");
        Some(Flaw::warning(Code::WideGrant, Fault { location, message }))
    })
}

fn unanchored(rule: &Rule) -> impl Iterator<Item = Flaw> {
    let is_loose = |test: &Test| matches!(test, Test::Matches { exact, .. } if !exact.is_anchored());
    rule.args.iter().filter(move |arg| arg.tests.iter().any(is_loose)).map(|arg| {
        let message = format!(
            "`matches` allows a `{}` with any text before or after the match; \
             put the whole expression between `^` and `$`",
            arg.name.value
        );
        Flaw::warning(Code::Unanchored, Fault::at(&arg.name, message))
    })
}

/// One access to one file, and the tools that no rule keeps from it.
struct Probe<'a> {
    name: &'a str,
    path: Subject<'a>,
    access: Access,
    unhindered: HashSet<&'a str>,
    known: Answers<()>,
}

impl<'a> Probe<'a> {
    fn new(
        name: &'a str,
        path: &'a str,
        access: Access,
        policy: &Policy,
        tools: &[ToolShape<'a>],
    ) -> Option<Self> {
        let able = tools.iter().filter(|tool| access == Access::Read || !tool.read_only);
        let (path, unhindered) = (Subject::new(path, &policy.anchors)?, able.map(|tool| tool.name).collect());
        let mut probe = Probe { name, path, access, unhindered, known: Answers::new() };
        for rule in policy.rules.iter().filter(|rule| rule.effect != Effect::Allow && rule.is_unconditional())
        {
            let reads = access == Access::Read;
            if !rule.needs_access() || probe.find_in(rule, reads || !rule.permits(), !reads).is_some() {
                probe.unhindered.retain(|tool| !rule.tools.covers(tool));
            }
        }
        Some(probe)
    }

    fn find_in(&mut self, rule: &Rule, read: bool, write: bool) -> Option<Location> {
        let sets = [rule.read.as_ref().filter(|_| read), rule.write.as_ref().filter(|_| write)];
        sets.into_iter().flatten().find_map(|set| set.find_covering(&mut self.known, &self.path))
    }

    fn exposed_by(&mut self, rule: &Rule, tools: &[ToolShape]) -> Option<Flaw> {
        let location = self.find_in(rule, self.access == Access::Read, true)?;
        let names = tools_of(rule, tools).map(|tool| tool.name).filter(|name| self.unhindered.contains(name));
        let names: Vec<_> = names.collect();
        let (code, field, why) = match self.access {
            _ if names.is_empty() => return None,
            Access::Read => (Code::ExposedSecret, "read", "which usually holds secrets"),
            _ => (Code::ExposedSettings, "write", "which other programs act on outside any sandbox"),
        };
        let message = format!(
            "this lets {} {field} `{}`, {why}; narrow it, or add a `block` as the policy from `init` does",
            listed(&names),
            self.name
        );
        Some(Flaw::warning(code, Fault { location, message }))
    }
}
