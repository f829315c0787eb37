//! Which path met or missed which glob, and what a change brought in.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde_saphyr::Spanned;

use super::{Case, MOST_LISTED, common_start, listed, shown};
use crate::glob::split_exclusion;
use crate::names::reference;
use crate::paths::{PathSet, Subject};
use crate::rule::Rule;
use crate::{Access, Effect, Selection, Touch};

/// Whether the rule's `read`, `write` or `content` matches anything that the call touches.
pub(super) fn matches(index: u32, rule: &Rule, case: &Case) -> bool {
    touches(index, rule, case).any(|(_, applies)| applies)
}

/// If not, the call makes no access of the kind that the rule restricts.
pub(super) fn could_concern(rule: &Rule, case: &Case) -> bool {
    let is_of_its_kind = |touch: &Touch| rule.read.is_some() || (rule.is_on_files() && is_write(touch));
    !rule.needs_access() || rule.permits() || case.request.touches.iter().any(is_of_its_kind)
}

/// How far one of the call's first paths starts like one of the rule's globs.
pub(super) fn likeness(rule: &Rule, case: &Case) -> usize {
    case.request
        .touches
        .iter()
        .take(MOST_LISTED)
        .map(|touch| likeness_to(rule, touch, case))
        .max()
        .unwrap_or(0)
}

/// Why they match, or do not, unless no path has anything to tell.
pub(super) fn why(index: u32, rule: &Rule, matched: bool, case: &Case) -> Option<String> {
    // An `allow` can match one path and leave another without a grant, which is then the thing to know.
    let mut telling: Vec<_> = touches(index, rule, case)
        .filter(|(_, applies)| *applies == matched || rule.effect == Effect::Allow)
        .collect();
    telling.sort_by_cached_key(|(touch, applies)| {
        (*applies, Reverse(likeness_to(rule, touch, case)), touch.written.is_none(), !is_write(touch))
    });
    let mut seen = HashSet::new();
    telling.retain(|(touch, _)| seen.insert(touch.path));
    // Of the paths that all miss, the nearest says enough.
    let (told, untold) = telling.split_at(telling.len().min(if matched { MOST_LISTED } else { 1 }));
    let mut sentences: Vec<_> =
        told.iter().map(|&(touch, applies)| sentence(rule, touch, applies, case)).collect();
    sentences.extend((!untold.is_empty()).then(|| format!("and {} more", untold.len())));
    let lists = case.request.touches.iter().any(|touch| touch.access == Access::List);
    let may_hide = !matched && lists && rule.effect != Effect::Allow && rule.read.is_some();
    sentences.extend(
        may_hide.then(|| "it may still hide files from a listing or a search, which is no match".into()),
    );
    (!told.is_empty()).then(|| sentences.join("; "))
}

fn likeness_to(rule: &Rule, touch: &Touch, case: &Case) -> usize {
    let (sets, name) = (rule.read.iter().chain(&rule.write), case.name(touch.path));
    let globs =
        sets.flat_map(|set| set.included_sets.iter().flat_map(|named| &named.written).chain(&set.written));
    globs.map(|glob| common_start(split_exclusion(&glob.value).1, name)).max().unwrap_or(0)
}

/// Each touch, and whether the rule has a say in it.
fn touches<'a>(index: u32, rule: &'a Rule, case: &'a Case) -> impl Iterator<Item = (&'a Touch<'a>, bool)> {
    let (policy, alone) = (case.policy, Selection::only(index));
    case.request.touches.iter().zip(&case.on_paths).map(move |(touch, verdict)| {
        let subject = |path| Subject::new(path, &policy.anchors);
        let otherwise = || match &touch.written {
            Some(written) => subject(touch.path).is_some_and(|path| {
                rule.brings_in(&path, written.moved_from.and_then(subject).as_ref(), written)
            }),
            // What it grants in passing counts unless a more lenient rule grants that too.
            None => {
                *verdict >= rule.effect && policy.judge_path(&alone, touch.path, touch.access).rule.is_some()
            }
        };
        (touch, rule.concerns(touch, &policy.anchors) || otherwise())
    })
}

fn is_write(touch: &Touch) -> bool {
    matches!(touch.access, Access::Write | Access::CreateFolder)
}

fn sentence(rule: &Rule, touch: &Touch, applies: bool, case: &Case) -> String {
    let doing = match touch.access {
        Access::Read => "reading",
        Access::Write => "writing",
        Access::List => "listing",
        Access::CreateFolder => "creating",
    };
    let action = format!("{doing} `{}`", shown(case.name(touch.path)));
    let Some(path) = &Subject::new(touch.path, &case.policy.anchors) else {
        return format!("{action} names no normalised path");
    };
    if let Some(content) = rule.content_at(path).filter(|_| is_write(touch)) {
        let pattern = content.written();
        return match (touch.written, applies) {
            (None, _) => format!("{action} has no known contents to search for `{pattern}`"),
            (Some(_), true) => format!("{action} brings in a match of `{pattern}`"),
            (Some(_), false) => format!("{action} brings in no match of `{pattern}`"),
        };
    }
    let (own, other) = if is_write(touch) { (&rule.write, &rule.read) } else { (&rule.read, &rule.write) };
    let covering = own.iter().chain(other).find(|set| set.covers(path));
    let Some(set) = covering.or(own.as_ref()).or(other.as_ref()) else {
        return format!("{action} changes nothing");
    };
    let globs = against(set, path, rule.effect, case);
    match (covering.is_some(), applies) {
        (true, false) if is_write(touch) => format!("{action} {globs} of `read`, which grants no writing"),
        (true, false) => format!("{action} {globs} of `write`, which never tightens a read"),
        (false, true) => format!("{action} is on the way to what it grants"),
        _ => format!("{action} {globs}"),
    }
}

/// Finds the glob that settles it, by putting each to the engine by itself.
fn against(set: &PathSet, path: &Subject, effect: Effect, case: &Case) -> String {
    let covers = |globs: &[Spanned<String>]| {
        PathSet::of_globs(globs, effect, false, &case.policy.anchors).is_ok_and(|set| set.covers(path))
    };
    let (mut included_sets, mut excluded_sets) = (set.included_sets.iter(), set.excluded_sets.iter());
    let (mut met, mut excluding, mut missed) = (None, None, Vec::new());
    for glob in &set.written {
        let (excludes, text) = split_exclusion(&glob.value);
        let named =
            reference(text).and_then(|_| if excludes { excluded_sets.next() } else { included_sets.next() });
        let everything = Spanned::new("/**".to_owned(), glob.referenced, glob.defined);
        let hit = match named {
            Some(named) => named.covers(path),
            None if excludes => !covers(&[everything, glob.clone()]),
            None => covers(std::slice::from_ref(glob)),
        };
        let quoted = format!("`{}`", glob.value);
        match (hit, excludes, named) {
            (true, true, _) => excluding = excluding.or(Some(quoted)),
            (true, false, _) => met = met.or(Some(quoted)),
            (false, true, _) => {}
            (false, false, None) => missed.push((common_start(text, case.name(path.exact())), quoted)),
            (false, false, Some(named)) => {
                missed.push((usize::MAX, format!("{quoted} (it {})", against(named, path, effect, case))))
            }
        }
    }
    missed.sort_by_key(|(likeness, _)| Reverse(*likeness));
    match (met, excluding) {
        (Some(met), None) => format!("matches {met}"),
        (Some(met), Some(excluding)) => format!("matches {met} but is taken out by {excluding}"),
        (None, _) => format!("misses {}", listed(missed.into_iter().map(|(_, glob)| glob), ", ")),
    }
}
