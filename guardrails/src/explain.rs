//! Why each rule matched a call, or nearly did. The engine gives every answer, and this only words it.

mod args;
mod condition;
mod paths;
mod requests;
mod session;

use std::cmp::Reverse;
use std::fmt::Display;

use serde::Serialize;

use crate::args::ArgMatcher;
use crate::condition::Condition;
use crate::rule::Rule;
use crate::screen::Screen;
use crate::session::Budget;
use crate::{Effect, History, Policy, Request, Selection};
use session::SessionField;

/// How many of the rules that did not match are explained.
const MOST_NEAR: usize = 10;
/// How many items of a list are spelt out.
const MOST_LISTED: usize = 5;
/// How many characters of a value are shown.
const MOST_SHOWN: usize = 120;

/// A rule, and where it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct RuleId<'p> {
    /// Its id.
    pub id: &'p str,
    /// The name of its [`Source`](crate::Source).
    pub file: &'p str,
    /// The line of its id, from 1.
    pub line: u64,
}

/// How one rule stands to a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Explanation<'p> {
    /// The rule.
    #[serde(flatten)]
    pub rule: RuleId<'p>,
    /// Its effect as written, so `redact` too.
    pub effect: &'static str,
    /// Whether all its fields match, or its `when` failed and so blocked the call.
    /// A rule on `result` matches the calls whose results it searches.
    pub matched: bool,
    /// Each of its fields.
    pub fields: Vec<FieldExplanation>,
}

/// How one field of a rule stands to a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FieldExplanation {
    /// Its name, as in `tools` or `args.amount`. The fields on accesses are joined, as in `read/write`.
    pub field: String,
    /// Whether it matches.
    pub matched: bool,
    /// Why, with the call's values. They are the planner's, so escape this for a terminal.
    pub why: String,
}

impl Policy {
    /// Every rule, in order of id.
    pub fn rule_ids(&self) -> Vec<RuleId<'_>> {
        self.rules.iter().map(rule_id).collect()
    }

    /// The `when` of the rule with this id, if it has one.
    pub fn condition_of(&self, id: &str) -> Option<&str> {
        Some(&self.rules.iter().find(|rule| rule.id.value == id)?.when.as_ref()?.text.value)
    }

    /// Whether any budget is on `bytes_written`.
    pub fn counts_bytes(&self) -> bool {
        self.rules.iter().filter_map(|rule| rule.session.as_ref()?.budget.as_ref()).any(Budget::counts_bytes)
    }

    /// Whether a selected rule could block the call for what it returns.
    pub fn may_withhold(&self, rules: &Selection) -> bool {
        self.all_selected(rules).flat_map(|rule| &rule.result).any(|screen| !screen.redacts)
    }

    /// The ids of the rules that match a call, less those on `result`. There are none if a `when` fails.
    pub fn matching(&self, request: &Request, history: &History) -> Vec<&str> {
        let rules = self.select(request, history);
        let case = Case::new(self, request, history, &rules);
        let matches = |rule: &&Rule| {
            let index = self.rules.partition_point(|other| other.id.value < rule.id.value);
            !rule.needs_access() || matches_access(index as u32, rule, &case)
        };
        self.selected(&rules).filter(matches).map(|rule| rule.id.value.as_str()).collect()
    }

    /// All the rules that match a call, strictest first, and then the ten that come nearest, nearest first.
    pub fn explain(&self, request: &Request, history: &History) -> Vec<Explanation<'_>> {
        let case = Case::new(self, request, history, &self.select(request, history));
        let standings = (0..).zip(&self.rules).map(|(index, rule)| Standing::new(index, rule, &case));
        let (mut matched, mut near): (Vec<_>, Vec<_>) = standings.partition(|standing| standing.matched);
        matched.sort_by_key(|standing| (standing.rule.result.is_some(), Reverse(standing.rule.effect)));
        near.retain(|standing| standing.is_near(&case));
        near.sort_by_cached_key(|standing| standing.distance(&case));
        near.truncate(MOST_NEAR);
        matched.iter().chain(&near).map(|standing| standing.explain(&case)).collect()
    }
}

/// The call that is being explained.
struct Case<'a> {
    policy: &'a Policy,
    request: &'a Request<'a>,
    history: &'a History,
    /// The rule that decides the call itself.
    on_call: Option<&'a str>,
    /// The verdict on the path of each touch.
    on_paths: Vec<Effect>,
}

/// Which of a rule's fields match. Words come later, and only for the rules that are shown.
struct Standing<'p> {
    index: u32,
    rule: &'p Rule,
    fields: Vec<(Field<'p>, bool)>,
    matched: bool,
}

#[derive(Clone, Copy)]
enum Field<'p> {
    Tools,
    Arg(&'p ArgMatcher),
    Session(SessionField<'p>),
    When(&'p Condition),
    Access,
    Result(&'p Screen),
}

impl<'p> Standing<'p> {
    fn new(index: u32, rule: &'p Rule, case: &Case) -> Self {
        let Case { request, history, policy: Policy { anchors, .. }, .. } = *case;
        let mut fields = vec![(Field::Tools, case.policy.is_for(rule, request.tool))];
        fields.extend(
            rule.args.iter().map(|arg| (Field::Arg(arg), arg.matches(request.args, request.paths, anchors))),
        );
        fields.extend(SessionField::of(rule).map(|field| (Field::Session(field), field.matches(rule, case))));
        let mut blocks_by_failing = false;
        if let Some(when) = &rule.when {
            let answer = when.test(request, history, anchors);
            blocks_by_failing = answer.is_err() && fields.iter().all(|(_, matched)| *matched);
            fields.push((Field::When(when), answer.is_ok_and(|truth| truth.satisfies(rule.effect))));
        }
        fields.extend(rule.needs_access().then(|| (Field::Access, matches_access(index, rule, case))));
        fields.extend(rule.result.as_deref().map(|screen| (Field::Result(screen), true)));
        let matched = blocks_by_failing || fields.iter().all(|(_, matched)| *matched);
        Standing { index, rule, fields, matched }
    }

    fn missed(&self) -> impl Iterator<Item = Field<'p>> {
        self.fields.iter().filter(|(_, matched)| !matched).map(|(field, _)| *field)
    }

    fn names_the_tool(&self) -> bool {
        !self.missed().any(|field| matches!(field, Field::Tools))
    }

    /// A rule for other tools is near only if it has other fields, and they all match.
    fn is_near(&self, case: &Case) -> bool {
        let could_send = self.rule.http.is_some() && !case.request.requests.is_empty();
        (could_send || paths::could_concern(self.rule, case))
            && (self.names_the_tool() || (self.missed().count() == 1 && self.fields.len() > 1))
    }

    /// Fewer misses come first, and then those whose texts start most like the call's.
    fn distance(&self, case: &Case) -> (usize, Reverse<usize>, bool) {
        let likeness = |field| match field {
            Field::Arg(arg) => args::likeness(arg, case),
            Field::Access => paths::likeness(self.rule, case) + requests::likeness(self.rule, case),
            Field::Tools | Field::Session(_) | Field::When(_) | Field::Result(_) => 0,
        };
        let likeness = self.fields.iter().map(|(field, _)| likeness(*field)).sum();
        (self.missed().count(), Reverse(likeness), !self.names_the_tool())
    }

    fn explain(&self, case: &Case) -> Explanation<'p> {
        let rule = self.rule;
        let explain = |&(field, matched)| {
            let (field, why) = match field {
                Field::Tools => ("tools".into(), tools(rule, case.request.tool, matched)),
                Field::Arg(arg) => {
                    (format!("args.{}", arg.name.value), args::why(arg, rule.effect, matched, case))
                }
                Field::Session(field) => field.why(rule, matched, case),
                Field::When(when) => ("when".into(), condition::why(when, self.matched, case)),
                Field::Access => why_access(self.index, rule, matched, case),
                Field::Result(screen) => ("result".into(), result(screen)),
            };
            FieldExplanation { field, matched, why }
        };
        let redacts = rule.result.as_ref().is_some_and(|screen| screen.redacts);
        Explanation {
            rule: rule_id(rule),
            effect: if redacts { "redact" } else { rule.effect.as_str() },
            matched: self.matched,
            fields: self.fields.iter().map(explain).collect(),
        }
    }
}

/// Whether the rule's `read`, `write`, `http` or `content` matches anything that the call touches or sends.
fn matches_access(index: u32, rule: &Rule, case: &Case) -> bool {
    if case.request.touches.is_empty() && case.request.requests.is_empty() {
        return rule.effect == Effect::Allow || (rule.permits() && case.on_call == Some(&rule.id.value));
    }
    paths::matches(index, rule, case) || requests::matches(rule, case)
}

/// The names of those fields, and the reason.
fn why_access(index: u32, rule: &Rule, matched: bool, case: &Case) -> (String, String) {
    let fields = [
        ("read", rule.read.is_some()),
        ("write", rule.write.is_some()),
        ("http", rule.http.is_some()),
        ("content", rule.content.is_some()),
    ];
    let name = fields.iter().filter(|(_, has)| *has).map(|(name, _)| *name).collect::<Vec<_>>().join("/");
    let on_files = rule.is_on_files().then(|| paths::why(index, rule, matched, case)).flatten();
    let sentences: Vec<_> = on_files.into_iter().chain(requests::why(rule, matched, case)).collect();
    let why = match (rule.is_on_files(), rule.http.is_some()) {
        _ if !sentences.is_empty() => return (name, sentences.join("; ")),
        (true, true) => "the call touches no file and makes no request",
        (true, false) => "the call touches no file",
        (false, _) => "the call makes no request",
    };
    (name, why.into())
}

fn rule_id(rule: &Rule) -> RuleId<'_> {
    RuleId { id: &rule.id.value, file: &rule.source.name, line: rule.id.referenced.line() }
}

fn tools(rule: &Rule, tool: &str, matched: bool) -> String {
    let entries = rule
        .tools
        .entries
        .iter()
        .map(|entry| format!("`{}{}`", if entry.excludes { "!" } else { "" }, entry.text.value));
    let written =
        listed(entries.chain(rule.tools.lists.iter().map(|list| format!("`{}`", list.text.value))), ", ");
    match (written.is_empty(), matched) {
        (true, _) => "it covers every tool".into(),
        (false, true) => format!("`{}` is among {written}", shown(tool)),
        (false, false) if rule.tools.covers(tool) => {
            format!(
                "`{}` is a remote server's, so an `allow` must name it, which {written} does not",
                shown(tool)
            )
        }
        (false, false) => format!("`{}` is not among {written}", shown(tool)),
    }
}

fn result(screen: &Screen) -> String {
    let pattern = screen.pattern.iter().map(|pattern| format!("`{}`", pattern.written()));
    let sought = listed(pattern.chain(screen.secrets.then(|| "secrets".into())), " and ");
    format!("it acts only if what the tool returns holds {sought}")
}

/// The first few of `items`, and how many more there are.
fn listed(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(MOST_LISTED).collect::<Vec<_>>().join(separator);
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// The start of a value that may be huge.
fn shown(value: impl Display) -> String {
    let text = value.to_string();
    text.char_indices()
        .nth(MOST_SHOWN)
        .map_or_else(|| text.clone(), |(end, _)| format!("{}...", &text[..end]))
}

fn common_start(a: &str, b: &str) -> usize {
    a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count()
}

impl<'a> Case<'a> {
    fn new(policy: &'a Policy, request: &'a Request<'a>, history: &'a History, rules: &Selection) -> Self {
        let on_paths =
            request.touches.iter().map(|touch| policy.judge_path(rules, touch.path, touch.access).effect);
        Case {
            policy,
            request,
            history,
            on_call: policy.judge_call(rules).rule,
            on_paths: on_paths.collect(),
        }
    }

    /// A path as a policy would name it.
    fn name<'t>(&self, path: &'t str) -> &'t str {
        self.policy.anchors.shortest_names(path).next().unwrap_or(path)
    }
}
