//! The manual's rules, followed word for word, with no index and nothing remembered but the calls themselves.

use paperclip_guardrails::Effect::{self, Allow, Block};
use serde_json::Value;

use super::random::{Call, Earlier, Entry, Extra, INTERVAL, LISTED_TOOLS, Matcher, Rule, SETS, Sent};

const WORKSPACE: [&str; 2] = ["tmp", "ws"];

/// An effect, and the id of the rule that gave it.
pub type Decision = (Effect, Option<String>);

const NO_RULE: Decision = (Block, None);

/// The rules that match `call`, or else the ids of those whose condition fails.
pub fn select<'r>(rules: &'r [Rule], earlier: &[Call], call: &Call) -> Result<Vec<&'r Rule>, Vec<&'r str>> {
    let tried =
        rules.iter().filter(|rule| names_and_args(rule, call) && session_matches(rule, earlier, call));
    let failed = tried.clone().filter(|rule| condition(rule, earlier, call).is_none());
    let failed: Vec<_> = failed.map(|rule| rule.id.as_str()).collect();
    let holds =
        |rule: &&Rule| rule.extra != Some(Extra::Redact) && condition(rule, earlier, call) == Some(true);
    if failed.is_empty() { Ok(tried.filter(holds).collect()) } else { Err(failed) }
}

pub fn on_call(rules: &[&Rule]) -> Decision {
    limits_grant_nothing(rules, |rules| {
        let on_files = |rule: &Rule| has_access(rule) || has_content(rule);
        strictest(rules, |rule| rule.effect == Allow || !on_files(rule))
            .or(most_lenient(rules, |_| true))
            .unwrap_or(NO_RULE)
    })
}

pub fn on_read(rules: &[&Rule], path: &str) -> Decision {
    limits_grant_nothing(rules, |rules| {
        // A grant that depends on what is written is the last resort.
        let writable =
            |content| most_lenient(rules, |rule| has_content(rule) == content && writes(rule, path));
        strictest(rules, |rule| reads(rule, path)).or(writable(false)).or(writable(true)).unwrap_or(NO_RULE)
    })
}

pub fn on_write(rules: &[&Rule], path: &str, text: &str) -> Decision {
    limits_grant_nothing(rules, |rules| {
        let matches = |rule: &Rule| match has_content(rule) {
            true => text.contains('x') && (rule.write.is_empty() || writes(rule, path)),
            false => writes(rule, path) || (rule.effect == Block && reads(rule, path)),
        };
        let is_granted = rules.iter().any(|rule| matches(rule) && !rule.write.is_empty());
        strictest(rules, matches).filter(|(effect, _)| is_granted || *effect == Block).unwrap_or(NO_RULE)
    })
}

pub fn on_request(rules: &[&Rule], sent: Sent) -> Decision {
    limits_grant_nothing(rules, |rules| {
        let is_granted = rules.iter().any(|rule| rule.effect != Block && lists(&rule.http, false, sent));
        let deciding = strictest(rules, |rule| sends(rule, sent));
        deciding.filter(|(effect, _)| is_granted || *effect == Block).unwrap_or(NO_RULE)
    })
}

pub fn sends(rule: &Rule, sent: Sent) -> bool {
    lists(&rule.http, rule.effect != Allow, sent)
}

fn lists(entries: &[Entry], restricts: bool, sent: Sent) -> bool {
    entries.iter().any(|entry| !entry.excludes && entry_covers(entry, restricts, sent))
        && !entries.iter().any(|entry| entry.excludes && entry_covers(entry, !restricts, sent))
}

fn entry_covers(entry: &Entry, restricts: bool, [method, scheme, host, port, path]: Sent) -> bool {
    let domain = entry.host.trim_start_matches("*.");
    let (is_it, is_below) = (host == domain, host.ends_with(&format!(".{domain}")));
    let path = if restricts { path.to_lowercase() } else { path.into() };
    let [mut pattern, names] = [entry.path, &path].map(|text| text.split('/').skip(1).collect::<Vec<_>>());
    pattern.extend((restricts || entry.path.is_empty()).then_some("**"));
    (["", method].contains(&entry.method) || (restricts && (entry.method, method) == ("GET", "HEAD")))
        && (entry.scheme == scheme || (entry.scheme.is_empty() && (restricts || scheme == "https")))
        && (domain == "*"
            || if restricts {
                is_it || is_below
            } else if domain == entry.host {
                is_it
            } else {
                is_below
            })
        && (["*", port].contains(&entry.port) || (entry.port.is_empty() && (restricts || port != "81")))
        && all_fit(&pattern, &names)
}

fn limits_grant_nothing(rules: &[&Rule], decide: impl Fn(&[&Rule]) -> Decision) -> Decision {
    let is_limit =
        |rule: &Rule| matches!(rule.extra, Some(Extra::Calls { .. } | Extra::Sum(_) | Extra::Repeats(_)));
    let others: Vec<_> =
        rules.iter().copied().filter(|rule| rule.effect == Block || !is_limit(rule)).collect();
    Some(decide(&others)).filter(|(effect, _)| *effect == Block).unwrap_or_else(|| decide(rules))
}

fn strictest(rules: &[&Rule], matches: impl Fn(&Rule) -> bool) -> Option<Decision> {
    let all = decisions(rules, matches);
    let effect = all.iter().map(|(effect, _)| *effect).max()?;
    all.into_iter().filter(|decision| decision.0 == effect).min()
}

fn most_lenient(rules: &[&Rule], matches: impl Fn(&Rule) -> bool) -> Option<Decision> {
    decisions(rules, |rule| rule.effect != Block && matches(rule)).into_iter().min()
}

fn decisions(rules: &[&Rule], matches: impl Fn(&Rule) -> bool) -> Vec<Decision> {
    rules.iter().filter(|rule| matches(rule)).map(|rule| (rule.effect, Some(rule.id.clone()))).collect()
}

pub fn has_access(rule: &Rule) -> bool {
    !(rule.read.is_empty() && rule.write.is_empty() && rule.http.is_empty())
}

fn has_content(rule: &Rule) -> bool {
    rule.extra == Some(Extra::Content)
}

fn names_and_args(rule: &Rule, call: &Call) -> bool {
    let names = |glob: &str| {
        if glob == "$listed" { LISTED_TOOLS.contains(&call.tool) } else { fits(glob, call.tool) }
    };
    let passes = |matcher: &Matcher| match (&elements(call)[..], rule.effect) {
        ([], _) => false,
        (values, Allow) => values.iter().all(|value| test(matcher, value) == Some(true)),
        (values, _) => values.iter().any(|value| test(matcher, value) != Some(false)),
    };
    rule.tools.iter().any(|glob| names(glob))
        && !rule.tools.iter().any(|glob| glob.strip_prefix('!').is_some_and(names))
        && rule.matcher.as_ref().is_none_or(passes)
}

fn elements(call: &Call) -> Vec<Value> {
    call.args["n"].as_array().cloned().unwrap_or(call.args.get("n").into_iter().cloned().collect())
}

/// `None` is doubt.
fn test(matcher: &Matcher, value: &Value) -> Option<bool> {
    match matcher {
        Matcher::Not(inner) => test(inner, value).map(|passed| !passed),
        Matcher::OneOf(choices) if choices.contains(value) => Some(true),
        Matcher::OneOf(choices) => {
            let spells_one = choices.iter().any(|choice| value.as_str() == Some(&choice.to_string()));
            (choices.iter().any(|choice| choice.is_string() == value.is_string()) && !spells_one)
                .then_some(false)
        }
        Matcher::Bound(word, limit) => value.as_i64().map(|number| match *word {
            "min" => number >= *limit,
            "max" => number <= *limit,
            "above" => number > *limit,
            _ => number < *limit,
        }),
    }
}

/// `None` is an error.
fn condition(rule: &Rule, earlier: &[Call], call: &Call) -> Option<bool> {
    match rule.when {
        None => Some(true),
        Some("args.n > 0") => call.args["n"].as_i64().map(|n| n > 0),
        Some("tool == 'one'") => Some(call.tool == "one"),
        Some("session.calls < 2") => Some(earlier.len() < 2),
        Some("has(args.n)") => Some(call.args.get("n").is_some()),
        Some(other) => panic!("{other}"),
    }
}

fn session_matches(rule: &Rule, earlier: &[Call], call: &Call) -> bool {
    let charged = earlier.iter().enumerate().filter(|(index, past)| {
        let on_path = match (past.sends, past.writes) {
            (Some(sent), _) => sends(rule, sent),
            (None, true) => writes(rule, past.path) || (rule.effect == Block && reads(rule, past.path)),
            (None, false) => reads(rule, past.path),
        };
        names_and_args(rule, past)
            && condition(rule, &earlier[..*index], past) != Some(false)
            && (on_path || !has_access(rule))
    });
    let amounts = |call| elements(call).into_iter().map(|value| value.as_i64().filter(|amount| *amount >= 0));
    match rule.extra {
        None | Some(Extra::Content | Extra::Redact) => true,
        Some(Extra::Calls { most, per_minute }) => {
            charged.filter(|(index, _)| !per_minute || (earlier.len() - index) * INTERVAL < 60).count()
                >= most
        }
        Some(Extra::Sum(most)) => {
            let spent: i64 = charged.flat_map(|(_, past)| amounts(past)).flatten().sum();
            amounts(call).sum::<Option<i64>>().is_none_or(|cost| cost > 0 && spent + cost > most)
        }
        Some(Extra::Repeats(most)) => {
            earlier.iter().rev().take_while(|past| (past.tool, &past.args) == (call.tool, &call.args)).count()
                >= most
        }
        Some(Extra::Order { after: Some(after), .. }) if follows_itself(rule, after, call) => true,
        Some(Extra::Order { after, until }) => {
            let last =
                |which: Earlier, effect| earlier.iter().rposition(|past| describes(which, effect, past));
            let effect = if rule.effect == Allow { Allow } else { Block };
            let (started, ended) =
                (after.map(|call| last(call, effect)), until.and_then(|call| last(call, Allow)));
            started != Some(None) && (ended.is_none() || ended <= started.flatten())
        }
    }
}

/// A call that reads the file comes after itself, unless the rule could be on that very reading.
fn follows_itself(rule: &Rule, after: Earlier, call: &Call) -> bool {
    let names_the_tool = rule.tools.iter().any(|glob| match *glob {
        "$listed" => LISTED_TOOLS.contains(&call.tool),
        glob => glob != "*" && fits(glob, call.tool),
    });
    (rule.effect != Allow && rule.read.is_empty() && (has_access(rule) || names_the_tool))
        && (matches!(after, Earlier::Read(_)) && !call.writes && describes(after, Block, call))
}

/// What restricts is read as a `block`, and what unlocks as an `allow` of a call that succeeded.
fn describes(which: Earlier, effect: Effect, past: &Call) -> bool {
    (effect == Block || past.succeeds)
        && match which {
            Earlier::Tool(tool) => past.tool == tool,
            Earlier::Read(glob) => {
                past.sends.is_none()
                    && (effect == Block || !past.writes)
                    && covers(&[glob], effect, false, past.path)
            }
            Earlier::Fetch(host) => {
                let entry = Entry { excludes: false, method: "", scheme: "", host, port: "", path: "" };
                past.sends.is_some_and(|sent| entry_covers(&entry, effect == Block, sent))
            }
        }
}

pub fn reads(rule: &Rule, path: &str) -> bool {
    covers(&rule.read, rule.effect, false, path)
}

pub fn writes(rule: &Rule, path: &str) -> bool {
    covers(&rule.write, rule.effect, false, path)
}

fn covers(globs: &[impl AsRef<str>], effect: Effect, excluded: bool, path: &str) -> bool {
    let one = |glob: &str, excluded| match SETS.iter().find(|(name, _)| *name == glob) {
        Some((_, globs)) => covers(globs, effect, excluded, path),
        None => glob_covers(glob, effect, excluded, path),
    };
    let globs = globs.iter().map(AsRef::as_ref);
    globs.clone().any(|glob| !glob.starts_with('!') && one(glob, excluded))
        && !globs.filter_map(|glob| glob.strip_prefix('!')).any(|glob| one(glob, !excluded))
}

fn glob_covers(glob: &str, effect: Effect, excluded: bool, path: &str) -> bool {
    let blocks = effect == Block && !excluded;
    let [glob, path] = [glob, path].map(|text| if blocks { text.to_lowercase() } else { text.into() });
    let [mut pattern, names] = [&glob, &path]
        .map(|text| text.split('/').filter(|name| !["", "."].contains(name)).collect::<Vec<_>>());
    let mut with_contents = blocks || (effect == Allow && excluded);
    while pattern.pop_if(|name| *name == "**").is_some() {
        with_contents = true;
    }
    let above = if names.starts_with(&WORKSPACE) && !pattern.is_empty() { WORKSPACE.len() } else { 0 };
    let (start, shortest) = match glob.starts_with("**") {
        true if blocks => (0, if above > 0 { above + 1 } else { 0 }),
        true if excluded => (above, above),
        _ if glob.starts_with('/') => (0, 0),
        _ if names.starts_with(&WORKSPACE) => (WORKSPACE.len(), WORKSPACE.len()),
        _ => return false,
    };
    (shortest..=names.len())
        .any(|end| (with_contents || end == names.len()) && all_fit(&pattern, &names[start..end]))
}

fn all_fit(pattern: &[&str], names: &[&str]) -> bool {
    match (pattern, names) {
        (["**", rest @ ..], _) => (0..=names.len()).any(|skipped| all_fit(rest, &names[skipped..])),
        ([first, rest @ ..], [name, others @ ..]) => fits(first, name) && all_fit(rest, others),
        _ => pattern.is_empty() && names.is_empty(),
    }
}

fn fits(glob: &str, name: &str) -> bool {
    glob.split_once('*').map_or(glob == name, |(start, end)| name.starts_with(start) && name.ends_with(end))
}
