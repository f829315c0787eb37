//! The `http` entries that cover logged requests.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use url::{Host, Position};

use super::rules::{MOST_NAMED, item};
use super::{Suggester, text};
use crate::gate::evidence::Requested;
use crate::network::address;
use crate::replay::log::LoggedCall;

/// All of an entry but its path.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Origin {
    host: String,
    scheme: String,
    port: Option<u16>,
    method: String,
    /// The addresses that a rule must name, unless the host does.
    addresses: BTreeSet<String>,
}

impl Suggester<'_> {
    /// Whether entries can grant all of the call's requests, and no text in them would be read as a wildcard.
    pub(super) fn can_name_requests(&self, call: &LoggedCall) -> bool {
        let is_literal = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c));
        let is_plain = |it: &Requested| is_literal(&it.method) && it.url.host_str().is_some_and(is_literal);
        let loads = || {
            let lines = self.http_lines(&[call], false).join("\n  ");
            super::load(self.inspection, format!("version: 1\nrules:\n- id: it\n  effect: block\n  {lines}"))
                .is_ok()
        };
        call.observed.requests.is_empty() || (call.observed.requests.iter().all(is_plain) && loads())
    }

    /// Whether a wildcard stands for part of a path, even if nothing is widened.
    pub(super) fn hides_a_name(&self, call: &LoggedCall) -> bool {
        call.observed.requests.iter().any(|request| self.path_of(call, request).contains('*'))
    }

    pub(super) fn http_lines(&self, calls: &[&LoggedCall], widens: bool) -> Vec<String> {
        let mut folders = BTreeMap::<_, BTreeSet<_>>::new();
        for (call, request) in
            calls.iter().flat_map(|call| call.observed.requests.iter().map(move |it| (call, it)))
        {
            let path = self.path_of(call, request);
            let folder =
                path.rsplit_once('/').filter(|(_, name)| !name.is_empty()).map(|(it, _)| it.to_owned());
            folders.entry((Origin::of(request), folder)).or_default().insert(path);
        }
        let mut lines = Vec::from_iter((!folders.is_empty()).then(|| "http:".to_owned()));
        for ((origin, folder), paths) in folders {
            match folder.filter(|_| widens && paths.len() > MOST_NAMED) {
                Some(folder) => {
                    lines.push(
                        origin.entry(
                            &format!("{folder}/*"),
                            &format!("  # widened from {} paths", paths.len()),
                        ),
                    );
                }
                None => lines.extend(paths.iter().map(|path| {
                    origin.entry(
                        path,
                        if path.contains('*') { "  # `*` stands for a name that may be a key" } else { "" },
                    )
                })),
            }
        }
        lines
    }

    /// With `*` for each name that a glob cannot spell, or that should not be copied into a policy.
    fn path_of(&self, call: &LoggedCall, request: &Requested) -> String {
        let is_plain =
            |name: &str| !name.contains(['*', '[', '{', '}']) && self.arguments.is_plain(call, &name.into());
        let names = request.url.path().split('/').map(|name| if is_plain(name) { name } else { "*" });
        names.collect::<Vec<_>>().join("/")
    }
}

/// What two calls share if no entry could tell their requests apart.
pub(super) fn targets(call: &LoggedCall) -> BTreeSet<(&str, &str)> {
    call.observed.requests.iter().map(|it| (it.method.as_str(), &it.url[..Position::AfterPath])).collect()
}

/// Whether each of the call's requests goes to a URL that is among these values of its arguments.
pub(super) fn are_given(call: &LoggedCall, values: &[&Value]) -> bool {
    let given: Vec<_> = values.iter().filter_map(|value| value.as_str()?.parse().ok()).collect();
    call.observed.requests.iter().all(|request| given.contains(&request.url))
}

impl Origin {
    fn of(Requested { method, url, addresses, .. }: &Requested) -> Self {
        let is_a_name = matches!(url.host(), Some(Host::Domain(name)) if name != "localhost");
        let needs_them = is_a_name && addresses.iter().any(|ip| address::special(*ip).is_some());
        Self {
            host: url.host_str().unwrap_or_default().into(),
            scheme: url.scheme().into(),
            port: url.port(),
            method: method.clone(),
            addresses: addresses.iter().filter(|_| needs_them).map(ToString::to_string).collect(),
        }
    }

    fn entry(&self, path: &str, comment: &str) -> String {
        let Self { host, scheme, port, method, addresses } = self;
        if addresses.is_empty() {
            let port = port.map_or_else(String::new, |port| format!(":{port}"));
            return item(&format!("{method} {scheme}://{host}{port}{path}"), comment);
        }
        let [method, host, path] = [method, host, path].map(text::quoted);
        let (port, addresses) =
            (port.map_or_else(String::new, |port| format!(", port: {port}")), json!(addresses));
        format!(
            "  - {{ method: {method}, scheme: {scheme}, host: {host}{port}, path: {path}, addresses: {addresses} }}{comment}"
        )
    }
}
