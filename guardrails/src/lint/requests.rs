//! Entries of `http` that reach further than people usually mean, or less far.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Code, Finding, Flaw, if_it_never_matches, tools_of};
use crate::error::Fault;
use crate::http::{Endpoint, HostPattern, PathPattern, Reach};
use crate::rule::Rule;
use crate::{Effect, Policy, ToolShape};

/// The built-in tool that does nothing but send a request.
const FETCH: &str = "fetch";
/// Where the large clouds hand out a machine's credentials.
const METADATA: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(169, 254, 169, 254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];
/// How many grants of plain `http` each restriction is compared with, to keep the time linear.
const MOST_COMPARED: usize = 128;

pub(super) fn check(policy: &Policy, rules: &[&Rule], tools: &[ToolShape]) -> Vec<Finding> {
    let granted = policy.rules.iter().filter_map(Rule::granted_requests).flat_map(|set| &set.included);
    let in_clear = granted.filter(|entry| entry.schemes.contains(&"http")).flat_map(|entry| &entry.hosts);
    let in_clear: Vec<_> = in_clear.take(MOST_COMPARED).collect();
    let mut findings = Vec::new();
    for rule in rules {
        let mut flaws = never_matching(rule);
        flaws.extend(no_network(rule, policy, tools));
        for entry in rule.http.iter().flat_map(|set| &set.included) {
            let (allows, grants) = (rule.effect == Effect::Allow, rule.granted_requests().is_some());
            let messages = [
                (Code::WideGrant, too_wide(entry).filter(|_| allows)),
                (Code::PlainHttp, plain_http(entry).filter(|_| grants)),
                (Code::Misleading, if allows { bare_folder(entry) } else { https_alone(entry, &in_clear) }),
            ];
            let flaw = |(code, message): (_, Option<&str>)| {
                Some(Flaw::warning(code, Fault::at(&entry.written, message?)))
            };
            flaws.extend(messages.into_iter().filter_map(flaw));
        }
        findings.extend(flaws.into_iter().map(|flaw| flaw.in_rule(rule)));
    }
    findings
}

fn never_matching(rule: &Rule) -> Vec<Flaw> {
    let mut faults = Vec::new();
    for (call, set) in rule.with_earlier_calls().filter_map(|call| Some((call, call.http.as_ref()?))) {
        let reach = Reach::of(call.effect);
        if let Some(first) = set.included.first()
            && set.included.iter().all(|entry| set.takes_away(entry, reach))
        {
            let message =
                "the `!` exclusions take away all that `http` lists, whatever their order; narrow them";
            faults.push(Fault::at(&first.written, message));
        }
    }
    let budget = rule.session.as_ref().and_then(|fields| fields.budget.as_ref());
    if rule.http.is_some() && !rule.is_on_files() && budget.is_some_and(|budget| budget.counts_bytes()) {
        faults
            .push(Fault::at(&rule.id, "`bytes_written` counts files, and never what is sent; limit `calls`"));
    }
    let severity = if_it_never_matches(rule);
    faults.into_iter().map(|fault| Flaw { code: Code::NeverMatches, severity, fault }).collect()
}

fn no_network(rule: &Rule, policy: &Policy, tools: &[ToolShape]) -> Option<Flaw> {
    let message = "no rule grants the requests that `fetch` would make; add `http`, with their hosts";
    let names_it = rule.tools.singles_out(FETCH) && tools_of(rule, tools).any(|tool| tool.name == FETCH);
    (rule.effect == Effect::Allow && names_it && !policy.grants_network_to(FETCH))
        .then(|| Flaw::warning(Code::NoNetwork, Fault::at(&rule.id, message)))
}

fn too_wide(entry: &Endpoint) -> Option<&'static str> {
    let is_open = |host: &HostPattern| match host {
        HostPattern::Any => true,
        HostPattern::Below(name) => !name.contains('.') && name != "localhost",
        HostPattern::Name(_) | HostPattern::Address(_) => false,
    };
    let is_named = |address: &IpAddr| {
        entry.hosts.contains(&HostPattern::Address(*address))
            || entry.addresses.iter().any(|range| range.contains(address))
    };
    if METADATA.iter().any(is_named) {
        Some(
            "this reaches a cloud's metadata service, which hands out credentials; name the addresses that the task needs",
        )
    } else if entry.addresses.is_empty() && entry.hosts.iter().any(is_open) {
        Some(
            "anyone can own such a host, and even a GET can carry data out; name the hosts that the task needs",
        )
    } else if entry.ports.contains(&None) && entry.hosts.iter().any(HostPattern::is_loopback) {
        Some("this reaches every service on this machine; name the ports that the task needs")
    } else {
        None
    }
}

fn plain_http(entry: &Endpoint) -> Option<&'static str> {
    let stays_here = match entry.addresses.as_slice() {
        [] => entry.hosts.iter().all(HostPattern::is_loopback),
        ranges => ranges.iter().all(|range| range.network().is_loopback()),
    };
    (entry.schemes.contains(&"http") && !stays_here)
        .then_some("plain `http` can be read and changed on its way; use `https`")
}

fn bare_folder(entry: &Endpoint) -> Option<&'static str> {
    (entry.paths.iter().any(PathPattern::ends_in_slash))
        .then_some("a path that ends in `/` grants nothing beneath it; add `**` if that is meant")
}

fn https_alone(entry: &Endpoint, in_clear: &[&HostPattern]) -> Option<&'static str> {
    let is_granted = |host: &HostPattern| {
        let overlaps =
            |other: &&HostPattern| other.contains(host, Reach::Wide) || host.contains(other, Reach::Wide);
        *host != HostPattern::Any && in_clear.iter().any(overlaps)
    };
    (entry.schemes == ["https"] && entry.hosts.iter().any(is_granted)).then_some(
        "another rule grants plain `http` there, which this does not restrict; leave out the scheme",
    )
}
