//! Which request met or missed which entry.

use std::cmp::Reverse;

use url::Position;

use super::{Case, MOST_LISTED, listed, shown};
use crate::http::{Endpoint, HttpSet, PARTS, Reach, Target};
use crate::rule::Rule;
use crate::{Effect, HttpRequest};

/// Whether the rule's `http` matches any request of the call.
pub(super) fn matches(rule: &Rule, case: &Case) -> bool {
    case.request.requests.iter().any(|sent| rule.concerns_request(sent))
}

/// How many parts of one of the call's first requests fit one of the rule's entries.
pub(super) fn likeness(rule: &Rule, case: &Case) -> usize {
    let Some(set) = &rule.http else { return 0 };
    let nearest = |sent| {
        let target = Target::new(sent, None);
        set.included.iter().map(|entry| fitting(entry.miss(&target, Reach::of(rule.effect)))).max()
    };
    case.request.requests.iter().take(MOST_LISTED).filter_map(nearest).max().unwrap_or(0)
}

/// A sentence for each request that tells why the rule matched, or did not.
pub(super) fn why(rule: &Rule, matched: bool, case: &Case) -> Option<String> {
    let set = rule.http.as_ref()?;
    let tells = |sent: &&HttpRequest| rule.concerns_request(sent) == matched || rule.effect == Effect::Allow;
    let sentences = case.request.requests.iter().filter(tells).map(|sent| {
        let url = format!("{}://{}", sent.url.scheme(), &sent.url[Position::BeforeHost..Position::AfterPath]);
        format!("`{} {}` {}", shown(sent.method), shown(url), against(set, &Target::new(sent, None), rule))
    });
    Some(listed(sentences, "; ")).filter(|text| !text.is_empty())
}

fn against(set: &HttpSet, target: &Target, rule: &Rule) -> String {
    let find = |entries: &[Endpoint], reach| {
        entries
            .iter()
            .find(|entry| entry.covers(target, reach))
            .map(|entry| format!("`{}`", entry.written.value))
    };
    let reach = Reach::of(rule.effect);
    let surely = find(&set.included, Reach::Narrow);
    let met = surely.clone().filter(|_| rule.permits()).or_else(|| find(&set.included, reach));
    match (met, find(&set.excluded, reach.opposite())) {
        (Some(met), Some(excluding)) => {
            format!("matches {met} but is taken out by the exclusion of {excluding}")
        }
        (Some(met), None) if rule.permits() && !set.covers(target, Reach::Narrow) => {
            format!("is restricted by {met}, which does not grant it")
        }
        (Some(met), None) if surely.is_none() => format!("matches {met}, as a restriction reads it"),
        (Some(met), None) => format!("matches {met}"),
        (None, _) => {
            let mut missed: Vec<_> =
                set.included.iter().map(|entry| (entry.miss(target, reach), &entry.written.value)).collect();
            missed.sort_by_key(|(part, _)| Reverse(fitting(*part)));
            missed.dedup_by_key(|(_, written)| *written);
            let words = missed
                .iter()
                .map(|(part, written)| format!("`{written}` in its {}", part.unwrap_or_default()));
            format!("misses {}", listed(words, ", "))
        }
    }
}

/// How many parts come before the one that was missed.
fn fitting(missed: Option<&str>) -> usize {
    PARTS.iter().take_while(|(part, _)| Some(*part) != missed).count()
}
