//! A policy file as it is written. The doc comments here are what editors show, through the JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde_json::{Number, Value};
use serde_saphyr::Spanned;

use crate::shapes::{Entries, Field, NoMap, Shorthand, Texts};
use described::{HttpEntry, Matcher, OneOrList, Port, Scalar, TextOrList};

/// The JSON Schema of a policy file.
pub fn policy_schema() -> Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<FileSyntax>().to_value()
}

/// What an agent may do. Nothing runs unless a rule permits it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Paperclip policy")]
pub(crate) struct FileSyntax {
    /// The version of the language.
    #[schemars(with = "u32", extend("const" = 1))]
    pub version: Spanned<u32>,
    /// Named values: `$name` in `tools`, `http` and `args`, and `lists.name` in `when`.
    #[schemars(with = "Option<BTreeMap<String, Vec<Scalar>>>")]
    pub lists: Option<Entries<Vec<Spanned<Value>>>>,
    /// Named sets of globs: `$name` in `read` and `write`.
    #[schemars(with = "Option<BTreeMap<String, TextOrList>>")]
    pub paths: Option<Entries<Texts>>,
    /// The strictest rule that matches wins, so their order never matters.
    pub rules: Option<Vec<RuleSyntax>>,
}

/// A rule matches a call if all of its fields do.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rule")]
pub(crate) struct RuleSyntax {
    /// Unique in the policy. Verdicts and the log name it.
    #[schemars(with = "String")]
    pub id: Spanned<String>,
    /// What the rule does with what it matches.
    #[schemars(with = "EffectSyntax")]
    pub effect: Spanned<EffectSyntax>,
    /// Names, globs or `$lists`, with `!` to exclude.
    #[serde(default)]
    #[schemars(with = "TextOrList")]
    pub tools: Field<Texts>,
    /// Globs or `$paths` that may be read, or that the rule restricts.
    #[serde(default)]
    #[schemars(with = "TextOrList")]
    pub read: Field<Texts>,
    /// Globs or `$paths` that may be written, or that the rule restricts.
    #[serde(default)]
    #[schemars(with = "TextOrList")]
    pub write: Field<Texts>,
    /// Requests that may be sent, or that the rule restricts, such as "GET https://example.com/docs/**".
    #[serde(default)]
    #[schemars(with = "OneOrList<HttpEntry>")]
    pub http: Field<HttpSyntax>,
    /// A matcher for each argument.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Matcher>")]
    pub args: Field<Entries<MatcherSyntax>>,
    /// A CEL condition over `tool`, `args`, `caller`, `session`, `now` and `lists`.
    #[serde(default)]
    pub when: Field<String>,
    /// Matches what a change brings into a file.
    #[serde(default)]
    pub content: Field<ContentSyntax>,
    /// Matches what a tool returns.
    #[serde(default)]
    pub result: Field<Box<ResultSyntax>>,
    /// Matches a call that would take a total past its limit.
    #[serde(default)]
    pub budget: Field<Box<BudgetSyntax>>,
    /// Matches once the same call has been made this many times in a row.
    #[serde(default)]
    pub repeats: Field<u32>,
    /// Matches once the session has made such a call.
    #[serde(default)]
    pub after: Field<Box<EarlierSyntax>>,
    /// Matches until such a call has succeeded in the session.
    #[serde(default)]
    pub until: Field<Box<EarlierSyntax>>,
    /// What the planner is told. Say what it should do instead.
    #[serde(default)]
    pub reason: Field<String>,
}

impl RuleSyntax {
    /// The first of its fields that depends on earlier calls. `after` comes last, as only it suits an `allow`.
    pub fn session_field(&self) -> Option<Spanned<&'static str>> {
        fn named<T>(name: &'static str, field: &Field<T>) -> Option<Spanned<&'static str>> {
            field.0.as_ref().map(|field| Spanned::new(name, field.referenced, field.defined))
        }
        named("budget", &self.budget)
            .or_else(|| named("repeats", &self.repeats))
            .or_else(|| named("until", &self.until))
            .or_else(|| named("after", &self.after))
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Effect")]
pub(crate) enum EffectSyntax {
    Allow,
    Ask,
    DryRun,
    Block,
    Redact,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Content")]
pub(crate) struct ContentSyntax {
    /// A regular expression.
    #[schemars(with = "String")]
    pub matches: Spanned<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Result")]
pub(crate) struct ResultSyntax {
    /// Private keys, well-known tokens, and passwords in URLs.
    pub secrets: Field<bool>,
    /// A regular expression.
    pub matches: Field<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Budget")]
pub(crate) struct BudgetSyntax {
    /// How many calls may run.
    pub calls: Field<u64>,
    /// How much they may write, such as 10MiB.
    #[schemars(extend("type" = ["string", "integer"]))]
    pub bytes_written: Field<String>,
    /// What each of these arguments may add up to.
    #[schemars(with = "BTreeMap<String, Number>")]
    pub sum: Field<Entries<Number>>,
    /// A sliding window, such as 30s, 15m, 24h or 7d. Without it, the whole session.
    pub per: Field<String>,
}

/// An earlier call in the session.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "EarlierCall")]
pub(crate) struct EarlierSyntax {
    /// Its tool.
    #[schemars(with = "TextOrList")]
    pub tools: Field<Texts>,
    /// Its arguments.
    #[schemars(with = "BTreeMap<String, Matcher>")]
    pub args: Field<Entries<MatcherSyntax>>,
    /// What it read.
    #[schemars(with = "TextOrList")]
    pub read: Field<Texts>,
    /// What it wrote.
    #[schemars(with = "TextOrList")]
    pub write: Field<Texts>,
    /// What it sent.
    #[schemars(with = "OneOrList<HttpEntry>")]
    pub http: Field<HttpSyntax>,
    /// A CEL condition on it.
    pub when: Field<String>,
}

/// One entry or a list of them, each a text or a map.
pub(crate) type HttpSyntax = Shorthand<Shorthand<String, Box<EndpointSyntax>>, Box<EndpointSyntax>>;

/// Requests that match all of these fields.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Endpoint")]
pub(crate) struct EndpointSyntax {
    /// `https` or `http`. Without it, a rule grants `https` and restricts both.
    #[schemars(with = "TextOrList")]
    pub scheme: Field<Texts>,
    /// A name, `*.name`, an address, or `*`.
    #[schemars(with = "TextOrList")]
    pub host: Field<Texts>,
    /// A number, or `*`. Without it, a rule grants the scheme's own port and restricts all.
    #[schemars(with = "OneOrList<Port>")]
    pub port: Field<Values>,
    /// Such as GET. Without it, every method.
    #[schemars(with = "TextOrList")]
    pub method: Field<Texts>,
    /// A glob that starts with `/`. Without it, every path.
    #[schemars(with = "TextOrList")]
    pub path: Field<Texts>,
    /// Addresses or CIDR ranges that the host must resolve to. They may be private ones.
    #[schemars(with = "TextOrList")]
    pub addresses: Field<Texts>,
}

/// One value, a list of values, or a map of tests.
pub(crate) type MatcherSyntax = Shorthand<Value, Box<TestsSyntax>>;

/// Tests that must all pass.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Tests")]
pub(crate) struct TestsSyntax {
    /// This value.
    #[schemars(with = "Scalar")]
    pub equals: Field<Value>,
    /// Any of these values, or of those in a `$list`.
    #[schemars(with = "OneOrList<Scalar>")]
    pub one_of: Field<Values>,
    /// The same as `one_of`.
    #[schemars(with = "OneOrList<Scalar>")]
    pub r#in: Field<Values>,
    /// Text with a match of this regular expression anywhere.
    pub matches: Field<String>,
    /// Text or a path that matches a glob.
    #[schemars(with = "TextOrList")]
    pub glob: Field<Texts>,
    /// At least this.
    pub min: Field<Number>,
    /// At most this.
    pub max: Field<Number>,
    /// More than this.
    pub above: Field<Number>,
    /// Less than this.
    pub below: Field<Number>,
    /// What this matcher does not pass.
    #[schemars(with = "Matcher")]
    pub not: Field<MatcherSyntax>,
}

/// One value, or a list of them.
pub(crate) type Values = Shorthand<Value, NoMap>;

/// How the schema describes each kind of [`Shorthand`].
#[expect(dead_code, reason = "only their schemas are used")]
mod described {
    use super::{EndpointSyntax, JsonSchema, Number, TestsSyntax};

    pub(super) type TextOrList = OneOrList<String>;

    #[derive(JsonSchema)]
    #[schemars(untagged, inline)]
    pub(super) enum OneOrList<T> {
        One(T),
        List(#[schemars(length(min = 1))] Vec<T>),
    }

    #[derive(JsonSchema)]
    #[schemars(untagged)]
    pub(super) enum Scalar {
        Text(String),
        Number(Number),
        Boolean(bool),
    }

    #[derive(JsonSchema)]
    #[schemars(untagged)]
    pub(super) enum HttpEntry {
        Short(String),
        Fields(Box<EndpointSyntax>),
    }

    #[derive(JsonSchema)]
    #[schemars(untagged, inline)]
    pub(super) enum Port {
        Number(#[schemars(range(min = 1))] u16),
        Text(#[schemars(regex(pattern = r"^(\*|[0-9]+)$"))] String),
    }

    #[derive(JsonSchema)]
    #[schemars(untagged)]
    pub(super) enum Matcher {
        Values(OneOrList<Scalar>),
        Tests(Box<TestsSyntax>),
    }
}
