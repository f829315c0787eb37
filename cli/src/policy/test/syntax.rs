//! A test file as it is written. The doc comments here are what editors show, through the JSON Schema.

use std::collections::BTreeMap;

use paperclip_guardrails::{Field, Spanned};
use paperclip_runtime::PathAccess;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const VERSION: u32 = 1;
/// The most calls in one test.
pub const MOST_CALLS: u32 = 100_000;

/// The JSON Schema of a test file.
pub fn test_schema() -> Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<FileSyntax>().to_value()
}

/// Calls, and the verdicts that a policy should give them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Paperclip policy tests")]
pub struct FileSyntax {
    /// The version of this format.
    #[schemars(with = "u32", extend("const" = VERSION))]
    pub version: Spanned<u32>,
    /// The imaginary files that each test starts with, by path. The workspace holds no others.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, ContentsSyntax>")]
    pub files: Field<FilesSyntax>,
    /// Who makes the calls.
    #[serde(default)]
    pub caller: Field<CallerSyntax>,
    /// When each test starts, with its offset. By default, 2025-01-01T12:00:00Z, a Wednesday.
    #[serde(default)]
    pub at: Field<String>,
    /// An embedder's functions, by name. They are judged, and never run.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, ToolSyntax>")]
    pub tools: Field<BTreeMap<String, Spanned<ToolSyntax>>>,
    /// Each starts with no history.
    #[schemars(with = "Vec<CaseSyntax>", length(min = 1))]
    pub tests: Spanned<Vec<Spanned<CaseSyntax>>>,
}

/// One call and its verdict, or a sequence of `calls`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Test", extend("dependencies" = {"tool": ["expect"], "expect": ["tool"]}))]
pub struct CaseSyntax {
    /// What the test shows. By default, the name of its first tool.
    pub name: Field<String>,
    /// More imaginary files, for this test.
    #[schemars(with = "BTreeMap<String, ContentsSyntax>")]
    pub files: Field<FilesSyntax>,
    /// Calls that share files and history. Each takes a test's fields, less `name`, `files` and `calls`.
    #[schemars(with = "Vec<CaseSyntax>", length(min = 1))]
    pub calls: Field<Vec<Spanned<CaseSyntax>>>,
    /// Who is calling, from here to the end of the test.
    pub caller: Field<CallerSyntax>,
    /// Sets the clock, as in 2025-01-31T09:00:00+01:00.
    pub at: Field<String>,
    /// Moves the clock on before the call, as in 90s, 15m or 7d.
    pub wait: Field<String>,
    /// The tool to call.
    pub tool: Field<String>,
    /// Its arguments.
    pub args: Field<Map<String, Value>>,
    /// Makes the call this many times. `{n}` in an argument counts from 1.
    #[schemars(range(min = 1, max = MOST_CALLS))]
    pub repeat: Field<u32>,
    /// A person says yes to the `ask`, so the call takes effect.
    pub approved: Field<bool>,
    /// The addresses that a request's host name is taken to have. Nothing is looked up or sent.
    pub resolves_to: Field<Texts>,
    /// What a declared tool, or one that makes a request, returns, for the rules on results.
    pub returns: Field<Value>,
    /// The verdict that the call should get.
    pub expect: Field<EffectSyntax>,
    /// The id of the rule that should decide, or `none`.
    pub rule: Field<String>,
    /// The call should be blocked because a `when` fails, as on a claim that is absent.
    pub condition_fails: Field<bool>,
    /// What the planner should and should not see in the result.
    pub output: Field<OutputSyntax>,
    /// The ids of all the rules that should redact the result. `[]` means none.
    pub redacted: Field<Texts>,
}

pub type FilesSyntax = BTreeMap<String, Spanned<ContentsSyntax>>;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "expected a file's text, or its `text` and `size`; put quotes around the text")]
#[schemars(rename = "Contents")]
pub enum ContentsSyntax {
    Text(String),
    Padded {
        /// What it starts with.
        #[serde(default)]
        text: String,
        /// Lines of dots fill it up to this, as in 10MiB.
        size: String,
    },
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Caller")]
pub struct CallerSyntax {
    /// What `when` sees as `caller.subject`. By default, `tester`.
    pub subject: Field<String>,
    /// What `when` sees as `caller.scopes`. By default, `tool:*`. They do not narrow the tools, as a token's would.
    pub scopes: Field<Texts>,
    /// What `when` sees as `caller.claims`.
    pub claims: Field<Map<String, Value>>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Tool")]
pub struct ToolSyntax {
    /// The type of each argument that it takes.
    pub args: BTreeMap<String, TypeSyntax>,
    /// The JSON Schema of its arguments, in place of `args`.
    pub input_schema: Option<Map<String, Value>>,
    /// Which arguments are paths, for `read` and `write` to judge.
    pub paths: BTreeMap<String, PathAccess>,
    /// It changes nothing.
    pub read_only: bool,
}

#[derive(PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Type")]
pub enum TypeSyntax {
    String,
    Number,
    Integer,
    Boolean,
    Array,
    Object,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Verdict")]
pub enum EffectSyntax {
    Allow,
    Ask,
    DryRun,
    Block,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Output")]
pub struct OutputSyntax {
    /// Texts that must all be in it.
    pub contains: Field<Texts>,
    /// Texts that must not.
    pub lacks: Field<Texts>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text or a list of texts; put quotes around each")]
#[schemars(inline)]
pub enum Texts {
    One(String),
    List(Vec<String>),
}

impl From<Texts> for Vec<String> {
    fn from(texts: Texts) -> Self {
        match texts {
            Texts::One(text) => vec![text],
            Texts::List(list) => list,
        }
    }
}
