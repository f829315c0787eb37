//! Reading the entries of an `http` list, in the short form and as maps.

use serde_json::Value;
use serde_saphyr::Spanned;

use super::host::parse_range;
use super::{Endpoint, HostPattern, HttpSet, PathPattern};
use crate::Effect;
use crate::error::{Fault, suggest};
use crate::glob::{ONLY_EXCLUSIONS, alternatives, split_exclusion};
use crate::names::{Names, reference};
use crate::shapes::{self, EMPTY_LIST, Field, Shorthand, Texts};
use crate::syntax::{EndpointSyntax, HttpSyntax, Values};

/// Only known methods are taken, as a misspelt one would restrict nothing.
const METHODS: &[&str] = &[
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "TRACE",
    "CONNECT",
    "QUERY",
    "PURGE",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
];

impl HttpSet {
    pub fn compile(written: Spanned<HttpSyntax>, effect: Effect, names: &Names) -> Result<HttpSet, Fault> {
        let whole = at(&written, ());
        let entries = match written.value {
            Shorthand::One(entry) => vec![at(&whole, entry)],
            Shorthand::Map(fields) => vec![at(&whole, Shorthand::Map(fields))],
            Shorthand::List(entries) if entries.is_empty() => return Err(Fault::at(&whole, EMPTY_LIST)),
            Shorthand::List(entries) => entries,
        };
        let mut set = HttpSet::default();
        for entry in entries {
            let place = at(&entry, ());
            match entry.value {
                Shorthand::One(text) => set.add(&at(&place, text), names)?,
                Shorthand::Map(fields) => set.included.push(from_map(*fields, &place, effect)?),
                Shorthand::List(_) => {
                    return Err(Fault::at(
                        &place,
                        "a list cannot hold another; remove the inner `[` and `]`",
                    ));
                }
            }
        }
        if set.included.is_empty() {
            return Err(Fault::at(&whole, format!("{ONLY_EXCLUSIONS}, such as \"*\"")));
        }
        Ok(set)
    }

    /// Adds an entry in the short form, or all those of a `$list`.
    fn add(&mut self, entry: &Spanned<String>, names: &Names) -> Result<(), Fault> {
        let (excludes, text) = split_exclusion(&entry.value);
        let texts = match reference(text) {
            None => vec![text.to_owned()],
            Some(name) => {
                let choices = names.choices(name).map_err(|problem| Fault::at(entry, problem))?;
                choices.iter().map(|choice| as_text(&choice.written.value)).collect()
            }
        };
        for text in texts {
            let invalid = |problem| Fault::at(entry, format!("invalid `http` entry `{text}`: {problem}"));
            let endpoints = from_text(&at(entry, text.as_str())).map_err(invalid)?;
            if excludes { &mut self.excluded } else { &mut self.included }.extend(endpoints);
        }
        Ok(())
    }
}

/// Reads `[METHODS ][SCHEME://]HOST[:PORT][/PATH]`, once for each choice that its braces offer.
fn from_text(entry: &Spanned<&str>) -> Result<Vec<Endpoint>, String> {
    let text = entry.value;
    let words =
        text.split(|c: char| !(c.is_ascii_alphabetic() || ", ".contains(c))).next().unwrap_or_default();
    let (methods, address) = text.split_at(words.rfind(' ').map_or(0, |space| space + 1));
    let methods = methods.split([',', ' ']).filter(|word| !word.is_empty()).map(method);
    let methods = methods.collect::<Result<Vec<_>, _>>()?;
    if address.starts_with('!') {
        return Err("its `!` is out of place; put that first in the rule's own entry".into());
    } else if address.is_empty() || METHODS.contains(&address) {
        return Err(
            "it has no host; write one after the methods, as in \"GET,HEAD example.com\", or `*`".into()
        );
    }
    let endpoint = |address: &String| {
        let (schemes, rest) = match address.split_once("://").filter(|(start, _)| !start.contains('/')) {
            Some((name, rest)) => (vec![scheme(name)?], rest),
            None => (Vec::new(), address.as_str()),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = split_authority(authority)?;
        let host = HostPattern::parse(host)?;
        let is_prefix_length = path.get(1..).is_some_and(|number| number.parse::<u8>().is_ok());
        if matches!(host, HostPattern::Address(_)) && port.is_none() && is_prefix_length {
            return Err(format!("`{path}` would be a path; write a range as `{{ addresses: 10.0.0.0/8 }}`"));
        }
        Ok(Endpoint {
            written: at(entry, text.to_owned()),
            methods: methods.clone(),
            schemes,
            hosts: vec![host],
            ports: port.into_iter().map(self::port).collect::<Result<_, _>>()?,
            paths: (!path.is_empty())
                .then(|| PathPattern::parse(path))
                .into_iter()
                .collect::<Result<_, _>>()?,
            addresses: Vec::new(),
        })
    };
    choices(address)?.iter().map(endpoint).collect()
}

fn split_authority(authority: &str) -> Result<(&str, Option<&str>), String> {
    if authority.contains('@') {
        return Err("a user name or a password has no place in a rule; remove all up to the `@`".into());
    }
    match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((host, _)) if host.contains(':') && !host.ends_with(']') => {
            Err("it has too many colons; put an IPv6 address in brackets, as in `[::1]:8080`".into())
        }
        Some((host, port)) => Ok((host, Some(port))),
        None => Ok((authority, None)),
    }
}

fn from_map(fields: EndpointSyntax, place: &Spanned<()>, effect: Effect) -> Result<Endpoint, Fault> {
    let mut words = Vec::new();
    let mut texts = |name: &str, items: Vec<Spanned<String>>| {
        let values: Vec<_> = items.iter().map(|item| item.value.as_str()).collect();
        words.extend((!values.is_empty()).then(|| format!("{name}: {}", values.join(" or "))));
        items
    };
    let methods = each(texts("method", listed(fields.method)?), method)?;
    let schemes = each(texts("scheme", listed(fields.scheme)?), scheme)?;
    let hosts = each(texts("host", listed(fields.host)?), |text| each_choice(text, HostPattern::parse))?;
    let ports = each(texts("port", values(fields.port)?), port)?;
    let paths = each(texts("path", listed(fields.path)?), |text| each_choice(text, PathPattern::parse))?;
    let addresses = each(texts("addresses", listed(fields.addresses)?), parse_range)?;
    if words.is_empty() || (effect == Effect::Allow && hosts.is_empty() && addresses.is_empty()) {
        return Err(Fault::at(place, "this entry names no destination; add `host`, with \"*\" for all"));
    }
    Ok(Endpoint {
        written: at(place, format!("{{ {} }}", words.join(", "))),
        methods,
        schemes,
        hosts: hosts.into_iter().flatten().collect(),
        ports,
        paths: paths.into_iter().flatten().collect(),
        addresses,
    })
}

fn listed(field: Field<Texts>) -> Result<Vec<Spanned<String>>, Fault> {
    Ok(field.0.map(shapes::items).transpose()?.unwrap_or_default())
}

fn values(field: Field<Values>) -> Result<Vec<Spanned<String>>, Fault> {
    let Some(field) = field.0 else { return Ok(Vec::new()) };
    match &field.value {
        Shorthand::One(value) => Ok(vec![at(&field, as_text(value))]),
        Shorthand::List(list) if !list.is_empty() => {
            Ok(list.iter().map(|item| at(item, as_text(&item.value))).collect())
        }
        _ => Err(Fault::at(&field, EMPTY_LIST)),
    }
}

fn each<T>(items: Vec<Spanned<String>>, parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, Fault> {
    let read = |item: &Spanned<String>| match split_exclusion(&item.value) {
        (true, _) => {
            Err(Fault::at(item, "a map's fields take no `!`; add an entry such as \"!example.com/path\""))
        }
        (false, text) => parse(text).map_err(|problem| Fault::at(item, problem)),
    };
    items.iter().map(read).collect()
}

fn each_choice<T>(text: &str, parse: fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    choices(text)?.iter().map(|choice| parse(choice)).collect()
}

fn choices(text: &str) -> Result<Vec<String>, String> {
    if text.contains(['?', '#']) {
        return Err("a query or a fragment is never matched; remove all from the `?` or `#` on, \
                    and test the tool's argument with `args` or `when`"
            .into());
    } else if text.contains(", ") && !text.contains('{') {
        return Err("it is read as one item; put `[` and `]` around a list".into());
    }
    let choices = alternatives(text)?;
    if choices.iter().any(|choice| choice.contains(char::is_whitespace)) {
        return Err("it has a space; put methods first, and write `%20` for a space in a path".into());
    }
    Ok(choices)
}

fn method(word: &str) -> Result<&'static str, String> {
    let known = METHODS.iter().find(|method| method.eq_ignore_ascii_case(word));
    known.copied().ok_or_else(|| format!("unknown method `{word}`; {}", suggest(word, METHODS)))
}

fn scheme(word: &str) -> Result<&'static str, String> {
    let known = ["https", "http"].into_iter().find(|scheme| scheme.eq_ignore_ascii_case(word));
    known.ok_or_else(|| format!("unknown scheme `{word}`; write `https` or `http`"))
}

fn port(word: &str) -> Result<Option<u16>, String> {
    match word.parse() {
        Ok(port @ 1..) => Ok(Some(port)),
        _ if word == "*" => Ok(None),
        _ => Err(format!("`{word}` is not a port; write a number from 1 to 65535, or `*` for all")),
    }
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn at<T, U>(place: &Spanned<T>, value: U) -> Spanned<U> {
    Spanned::new(value, place.referenced, place.defined)
}
