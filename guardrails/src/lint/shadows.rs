//! Rules that another rule leaves with nothing to decide. Some may be missed, but no claim is false.

use std::collections::HashSet;

use super::candidates::Candidates;
use super::{Code, Finding, Flaw, grants_files};
use crate::error::Fault;
use crate::http::{Endpoint, Reach};
use crate::paths::PathSet;
use crate::regexp::Regexp;
use crate::rule::Rule;
use crate::session::SessionFields;
use crate::{Effect, Policy, ToolShape};

pub(super) fn check(policy: &Policy, rules: &[&Rule], tools: &[ToolShape]) -> Vec<Finding> {
    let has_tools = |rule: &&Rule| tools.iter().any(|tool| policy.is_for(rule, tool.name));
    let mut rules: Vec<_> = rules.iter().copied().filter(has_tools).collect();
    rules.sort_by_key(|rule| (&rule.source.name, rule.id.referenced.span().offset()));
    let (candidates, compare) = (Candidates::new(&rules, tools), Compare { tools, policy });
    let (mut findings, mut spare) = (Vec::new(), HashSet::new());
    // From the last, and never in favour of a rule that is spare itself, so that one of each kind is kept.
    for rule in rules.into_iter().rev() {
        let wider = candidates.of(rule).filter(|other| !spare.contains(&other.id.value));
        let wider: Vec<_> =
            wider.filter(|other| other.effect >= rule.effect && compare.calls(other, rule)).collect();
        let mut flaws = compare.shadowed(rule, &wider);
        if flaws.is_empty()
            && let Some(flaw) = compare.repeated(rule, &wider)
        {
            spare.insert(&rule.id.value);
            flaws.push(flaw);
        }
        findings.extend(flaws.into_iter().map(|flaw| flaw.in_rule(rule)));
    }
    findings
}

/// Each method says whether `outer` surely matches all that `inner` does, in one respect.
struct Compare<'a> {
    tools: &'a [ToolShape<'a>],
    policy: &'a Policy,
}

impl Compare<'_> {
    /// The `wider` rules match all the calls that `rule` does.
    fn shadowed(&self, rule: &Rule, wider: &[&Rule]) -> Vec<Flaw> {
        const REMOVE: &str = "; narrow that rule, or remove this";
        const STILL_READS: &str =
            ", so this only grants reading; narrow that rule, or use `read` if that is meant";
        // A `write` grants reading too, which another rule's `write` never tightens.
        let its_reads = |other: &Rule| {
            !grants_files(rule)
                || !other.needs_access()
                || rule.write.iter().all(|set| self.reads(other, set))
        };
        let stricter = |covers: &dyn Fn(&Rule) -> bool, what: &str, ending: &str| {
            let by =
                wider.iter().find(|other| other.effect > rule.effect && is_plain(other) && covers(other))?;
            Some(format!(
                "{} matches {what} does, and `{}` wins over `{}`{ending}",
                describe(by),
                by.effect,
                rule.effect
            ))
        };
        let faults = match stricter(
            &|other| self.accesses(other, rule) && its_reads(other),
            "all that this rule",
            REMOVE,
        ) {
            Some(message) => vec![Fault::at(&rule.id, message)],
            None => {
                let read = rule.read.iter().filter_map(|set| {
                    Some(set.fault(stricter(
                        &|other| self.reads(other, set),
                        "all that this `read`",
                        REMOVE,
                    )?))
                });
                let write = rule.write.iter().filter_map(|set| {
                    let all = stricter(
                        &|other| self.writes(other, set) && its_reads(other),
                        "all that this `write`",
                        REMOVE,
                    );
                    let writes = || {
                        stricter(
                            &|other| self.writes(other, set),
                            "every write that this `write`",
                            STILL_READS,
                        )
                    };
                    Some(set.fault(all.or_else(writes)?))
                });
                // Braces make several entries of one.
                let is_same = |a: &Endpoint, b: &Endpoint| a.written == b.written;
                let entries = rule.http.iter().flat_map(|set| set.included.chunk_by(is_same));
                let http = entries.filter_map(|entry| {
                    let written = &entry.first()?.written;
                    let what = format!("all that `{}`", written.value);
                    Some(Fault::at(written, stricter(&|other| sends(other, rule, entry), &what, REMOVE)?))
                });
                read.chain(write).chain(http).collect()
            }
        };
        faults.into_iter().map(|fault| Flaw::warning(Code::Shadowed, fault)).collect()
    }

    fn repeated(&self, rule: &Rule, wider: &[&Rule]) -> Option<Flaw> {
        // A restriction must hold whatever becomes of the other files, so it does not lean on them.
        let may_lean = |other: &Rule| rule.effect == Effect::Allow || other.source.name == rule.source.name;
        let mut peers = wider.iter().filter(|other| other.effect == rule.effect && may_lean(other));
        if let Some(twin) = peers.clone().find(|other| self.are_same(other, rule)) {
            let message = format!("this rule is the same as {}; remove one of them", describe(twin));
            return Some(Flaw::warning(Code::Duplicate, Fault::at(&rule.id, message)));
        }
        let says_more =
            |other: &Rule| rule.result.is_some() || (rule.reason.is_some() && rule.reason != other.reason);
        let by = peers.find(|other| is_plain(other) && !says_more(other) && self.accesses(other, rule))?;
        let message = format!(
            "{} has the same effect on all that this rule matches; narrow that rule, or remove this",
            describe(by)
        );
        Some(Flaw::warning(Code::Redundant, Fault::at(&rule.id, message)))
    }

    fn calls(&self, outer: &Rule, inner: &Rule) -> bool {
        fn text(rule: &Rule) -> Option<&String> {
            rule.when.as_ref().map(|when| &when.text.value)
        }
        (outer.when.is_none() || text(outer) == text(inner))
            && outer.args.iter().all(|wide| inner.args.iter().any(|narrow| narrow.implies(wide)))
            && (self.tools.iter().filter(|tool| self.policy.is_for(inner, tool.name)))
                .all(|tool| self.policy.is_for(outer, tool.name))
    }

    fn accesses(&self, outer: &Rule, inner: &Rule) -> bool {
        let has_access = |rule: &Rule| rule.path_sets().next().is_some() || rule.http.is_some();
        if !has_access(outer) {
            // Under an `ask` or a `dry-run` on the whole call, a rule with paths or `http` is still what grants them.
            return !outer.permits() || !has_access(inner);
        }
        has_access(inner)
            && inner.read.iter().all(|set| self.reads(outer, set))
            && inner.write.iter().all(|set| self.writes(outer, set))
            && inner.http.iter().all(|set| sends(outer, inner, &set.included))
    }

    fn reads(&self, outer: &Rule, inner: &PathSet) -> bool {
        outer.read.iter().any(|set| set.contains(inner, &self.policy.anchors))
    }

    fn writes(&self, outer: &Rule, inner: &PathSet) -> bool {
        outer.write.iter().any(|set| set.contains(inner, &self.policy.anchors))
            || (!outer.permits() && self.reads(outer, inner))
    }

    fn are_same(&self, a: &Rule, b: &Rule) -> bool {
        let covers = |outer, inner| self.accesses(outer, inner) && self.calls(outer, inner);
        let patterns = |a: &Option<Regexp>, b: &Option<Regexp>| alike(a, b, |a, b| a == b);
        patterns(&a.content, &b.content)
            && alike(&a.result, &b.result, |a, b| {
                (a.redacts, a.secrets) == (b.redacts, b.secrets) && patterns(&a.pattern, &b.pattern)
            })
            && alike(&a.session, &b.session, |a, b| self.are_same_sessions(a, b))
            && covers(a, b)
            && covers(b, a)
    }

    fn are_same_sessions(&self, a: &SessionFields, b: &SessionFields) -> bool {
        a.repeats == b.repeats
            && alike(&a.budget, &b.budget, |a, b| a.description == b.description)
            && alike(&a.restricting, &b.restricting, |a, b| self.are_same(a, b))
            && alike(&a.unlocking, &b.unlocking, |a, b| self.are_same(a, b))
    }
}

/// Whether `outer` restricts all that these entries of `inner` do, and blocks or grants all that they grant.
fn sends(outer: &Rule, inner: &Rule, entries: &[Endpoint]) -> bool {
    let (Some(own), Some(other)) = (&outer.http, &inner.http) else { return false };
    let contains = |reaches| entries.iter().all(|entry| own.contains(other, entry, reaches));
    contains((Reach::of(outer.effect), Reach::of(inner.effect)))
        && (!outer.permits() || contains((Reach::Narrow, Reach::Narrow)))
}

/// Whether it depends on nothing but the call, its paths and its requests.
fn is_plain(rule: &Rule) -> bool {
    rule.session.is_none() && rule.content.is_none() && rule.result.is_none()
}

fn alike<T>(a: &Option<T>, b: &Option<T>, same: impl Fn(&T, &T) -> bool) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => same(a, b),
        _ => a.is_none() && b.is_none(),
    }
}

fn describe(rule: &Rule) -> String {
    format!("`{}` ({}:{})", rule.id.value, rule.source.name, rule.id.referenced.line())
}
