//! Random policies and calls, as data that both the engine and the naive one can be given.

use paperclip_guardrails::{Effect, Policy, Source};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

pub const TOOLS: [&str; 3] = ["one", "two", "three"];
pub const LISTED_TOOLS: [&str; 2] = ["two", "three"];
pub const SETS: [(&str, &[&str]); 2] = [("$s", &["a/**", "!a/b"]), ("$t", &["**/b"])];

#[derive(Clone, Debug)]
pub struct Rule {
    pub id: String,
    pub effect: Effect,
    pub tools: &'static [&'static str],
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub http: Vec<Entry>,
    /// On the argument `n`.
    pub matcher: Option<Matcher>,
    pub when: Option<&'static str>,
    pub extra: Option<Extra>,
    /// Which of three files it is in.
    pub file: usize,
}

/// An entry of `http`. An empty part is left out.
#[derive(Clone, Debug)]
pub struct Entry {
    pub excludes: bool,
    pub method: &'static str,
    pub scheme: &'static str,
    pub host: &'static str,
    pub port: &'static str,
    pub path: &'static str,
}

/// A request's method, scheme, host, port and path.
pub type Sent = [&'static str; 5];

pub const REQUESTS: [Sent; 8] = [
    ["GET", "https", "a.test", "443", "/a"],
    ["POST", "https", "a.test", "443", "/a/b"],
    ["GET", "http", "a.test", "80", "/A"],
    ["HEAD", "https", "b.a.test", "443", "/b"],
    ["GET", "https", "b.a.test", "81", "/a/b"],
    ["POST", "http", "ba.test", "81", "/a"],
    ["GET", "https", "ba.test", "443", "/a/a/b"],
    ["GET", "https", "10.0.0.1", "443", "/b"],
];

#[derive(Clone, Debug)]
pub enum Matcher {
    OneOf(Vec<Value>),
    Bound(&'static str, i64),
    Not(Box<Matcher>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extra {
    /// What is written holds an `x`.
    Content,
    Redact,
    Calls {
        most: usize,
        per_minute: bool,
    },
    Sum(i64),
    Repeats(usize),
    Order {
        after: Option<Earlier>,
        until: Option<Earlier>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Earlier {
    Tool(&'static str),
    Read(&'static str),
    Fetch(&'static str),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub tool: &'static str,
    pub args: Value,
    pub path: &'static str,
    pub writes: bool,
    /// What it sends, in place of touching `path`.
    pub sends: Option<Sent>,
    pub succeeds: bool,
}

/// Calls are this many seconds apart.
pub const INTERVAL: usize = 25;

pub fn calls() -> impl Strategy<Value = Vec<Call>> {
    let args =
        [0.into(), 1.into(), 2.into(), json!([0, 2]), json!("2"), json!(-1)].map(|n| json!({ "n": n }));
    let args = select([&args[..], &[json!({})]].concat());
    let path = select(&["/tmp/ws/a/b", "/tmp/ws/A/a", "/tmp/ws/b"][..]);
    let call =
        (select(&TOOLS[..]), args, path, any::<bool>(), weighted(0.3, select(&REQUESTS[..])), any::<bool>())
            .prop_map(|(tool, args, path, writes, sends, succeeds)| Call {
                tool,
                args,
                path,
                writes,
                sends,
                succeeds,
            });
    vec((call, 1..3usize), 3..6)
        .prop_map(|runs| runs.into_iter().flat_map(|(call, times)| vec![call; times]).collect())
}

pub fn rules() -> impl Strategy<Value = Vec<Rule>> {
    use Effect::{Allow, Ask, Block, DryRun};
    vec(rule(&[Allow, Allow, Allow, Ask, DryRun, Block]), 0..9).prop_map(|mut rules| {
        rules.iter_mut().enumerate().for_each(|(id, rule)| rule.id = format!("r{id}"));
        rules
    })
}

pub fn rule(effects: &'static [Effect]) -> impl Strategy<Value = Rule> {
    const TOOL_LISTS: &[&[&str]] = &[
        &["*"],
        &["*"],
        &["one"],
        &["one", "two"],
        &["*", "!one"],
        &["t*"],
        &["$listed", "two"],
        &["*", "!$listed"],
    ];
    const CONDITIONS: &[&str] = &["args.n > 0", "tool == 'one'", "session.calls < 2", "has(args.n)"];
    let paths = || weighted(0.5, globs()).prop_map(Option::unwrap_or_default);
    let tests = (weighted(0.3, matcher()), weighted(0.15, select(CONDITIONS)), weighted(0.35, extra()));
    (select(effects), select(TOOL_LISTS), paths(), paths(), weighted(0.4, entries()), tests, 0..3usize)
        .prop_map(|(effect, tools, read, write, http, (matcher, when, extra), file)| {
            let http = http.unwrap_or_default();
            Rule { id: "new".into(), effect, tools, read, write, http, matcher, when, extra, file }
                .made_valid()
        })
}

pub fn globs() -> impl Strategy<Value = Vec<String>> {
    let name = select(&["a", "a", "b", "A", "*", "a*", "*b", "**", "**", "ws"][..]);
    let start = select(&["", "", "", "", "./", "/", "/tmp/"][..]);
    let glob = prop_oneof![
        5 => (start, vec(name, 1..4)).prop_map(|(start, names)| format!("{start}{}", names.join("/"))),
        2 => select(&["**", "a/**", "$s", "$t"][..]).prop_map(String::from),
    ];
    (vec(glob.clone(), 1..3), weighted(0.3, glob)).prop_map(|(globs, excluded)| {
        globs.into_iter().chain(excluded.map(|glob| format!("!{glob}"))).collect()
    })
}

pub fn entries() -> impl Strategy<Value = Vec<Entry>> {
    let entry = |excludes| {
        let parts = (
            select(&["", "", "", "GET", "POST"][..]),
            select(&["", "", "", "https", "http"][..]),
            select(&["*", "*", "a.test", "a.test", "*.a.test", "b.a.test", "10.0.0.1"][..]),
            select(&["", "", "", "81", "*"][..]),
            select(&["", "", "", "/**", "/a", "/a/**", "/*/b", "/a/b"][..]),
        );
        parts.prop_map(move |(method, scheme, host, port, path)| Entry {
            excludes,
            method,
            scheme,
            host,
            port,
            path,
        })
    };
    (vec(entry(false), 1..3), weighted(0.3, entry(true)))
        .prop_map(|(entries, excluded)| entries.into_iter().chain(excluded).collect())
}

pub fn matcher() -> impl Strategy<Value = Matcher> {
    let plain = prop_oneof![
        vec(select(vec![json!(0), json!(2), json!("two")]), 1..3).prop_map(Matcher::OneOf),
        (select(&["min", "max", "above", "below"][..]), 0..3i64)
            .prop_map(|(word, n)| Matcher::Bound(word, n)),
    ];
    prop_oneof![2 => plain.clone(), 1 => plain.prop_map(|inner| Matcher::Not(inner.into()))]
}

fn extra() -> impl Strategy<Value = Extra> {
    let earlier = || {
        select(
            &[Earlier::Tool("one"), Earlier::Tool("two"), Earlier::Read("a/**"), Earlier::Fetch("a.test")][..],
        )
    };
    prop_oneof![
        2 => Just(Extra::Content),
        1 => Just(Extra::Redact),
        2 => (1..3usize, any::<bool>()).prop_map(|(most, per_minute)| Extra::Calls { most, per_minute }),
        1 => (1..4i64).prop_map(Extra::Sum),
        1 => (1..3usize).prop_map(Extra::Repeats),
        3 => (earlier(), earlier(), 0..3).prop_map(|(after, until, kind)| Extra::Order {
            after: (kind != 0).then_some(after),
            until: (kind != 1).then_some(until),
        }),
    ]
}

/// Loads the rules from their files, which are given in `order`. The names are defined in a file of their own.
pub fn load(rules: &[Rule], order: [usize; 4]) -> Policy {
    let sets: serde_json::Map<_, _> =
        SETS.iter().map(|(name, globs)| (name[1..].into(), json!(globs))).collect();
    let source = |file| {
        let rules: Vec<_> = rules.iter().filter(|rule| rule.file == file).map(Rule::written).collect();
        let text = match file {
            3 => json!({"version": 1, "lists": {"listed": LISTED_TOOLS}, "paths": sets}),
            _ => json!({"version": 1, "rules": rules}),
        };
        Source { name: format!("{file}.yaml"), text: text.to_string() }
    };
    Policy::load(&order.map(source), &crate::anchors()).unwrap()
}

impl Rule {
    /// Drops what may not be combined.
    pub fn made_valid(mut self) -> Rule {
        let allows = self.effect == Effect::Allow;
        match &mut self.extra {
            Some(Extra::Content) if !(allows && self.write.is_empty()) => self.read.clear(),
            Some(Extra::Redact) if self.effect == Effect::Block => {
                (self.read, self.write) = Default::default()
            }
            Some(Extra::Order { after: Some(_), until }) if allows => *until = None,
            Some(Extra::Redact) => self.extra = None,
            _ if allows => self.extra = None,
            _ => {}
        }
        if matches!(self.extra, Some(Extra::Content | Extra::Redact)) {
            self.http.clear();
        }
        self
    }

    fn written(&self) -> Value {
        let mut rule = json!({"id": self.id, "effect": self.effect, "tools": self.tools});
        let mut set =
            |field: &str, value: Option<Value>| value.into_iter().for_each(|value| rule[field] = value);
        set("read", (!self.read.is_empty()).then(|| json!(self.read)));
        set("write", (!self.write.is_empty()).then(|| json!(self.write)));
        set("http", (!self.http.is_empty()).then(|| self.http.iter().map(Entry::written).collect()));
        set("args", self.matcher.as_ref().map(|matcher| json!({"n": matcher.written()})));
        set("when", self.when.map(Value::from));
        match self.extra {
            None => {}
            Some(Extra::Content) => rule["content"] = json!({"matches": "x"}),
            Some(Extra::Redact) => {
                (rule["effect"], rule["result"]) = (json!("redact"), json!({"secrets": true}))
            }
            Some(Extra::Calls { most, per_minute: true }) => {
                rule["budget"] = json!({"calls": most, "per": "1m"})
            }
            Some(Extra::Calls { most, .. }) => rule["budget"] = json!({"calls": most}),
            Some(Extra::Sum(most)) => rule["budget"] = json!({"sum": {"n": most}}),
            Some(Extra::Repeats(most)) => rule["repeats"] = json!(most),
            Some(Extra::Order { after, until }) => {
                set("after", after.map(Earlier::written));
                set("until", until.map(Earlier::written));
            }
        }
        rule
    }
}

impl Entry {
    pub fn written(&self) -> String {
        let part = |before, text: &str, after| {
            if text.is_empty() { String::new() } else { format!("{before}{text}{after}") }
        };
        let (method, scheme, port) =
            (part("", self.method, " "), part("", self.scheme, "://"), part(":", self.port, ""));
        format!("{}{method}{scheme}{}{port}{}", if self.excludes { "!" } else { "" }, self.host, self.path)
    }
}

impl Matcher {
    fn written(&self) -> Value {
        match self {
            Matcher::OneOf(values) => json!(values),
            Matcher::Bound(word, limit) => json!({ *word: limit }),
            Matcher::Not(inner) => json!({"not": inner.written()}),
        }
    }
}

impl Earlier {
    fn written(self) -> Value {
        match self {
            Earlier::Tool(tool) => json!({ "tools": tool }),
            Earlier::Read(glob) => json!({ "read": glob }),
            Earlier::Fetch(host) => json!({ "http": host }),
        }
    }
}
