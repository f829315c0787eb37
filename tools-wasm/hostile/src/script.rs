//! Runs a list of file operations and requests, and reports on each.

use paperclip_tool::files::{self, ErrorCode, Kind};
use paperclip_tool::{Error, Output, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// One operation. The manifest says which fields each one takes.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Step {
    pub op: String,
    pub path: String,
    pub to: String,
    pub text: String,
    pub recursive: bool,
    pub replace: bool,
    pub size: u64,
    pub ms: u64,
    pub method: String,
    pub headers: Vec<(String, String)>,
    pub stay: bool,
}

/// Why a step failed.
#[derive(Serialize)]
pub struct Failure {
    /// The error code, as the interface's WIT spells it.
    pub error: &'static str,
    pub message: String,
}

/// What a step found, or why it failed.
pub type Outcome<T = Value> = std::result::Result<T, Failure>;

/// Performs each step, and carries on after those that fail.
pub fn run(steps: &[Step], perform: fn(&Step) -> Outcome, send: fn(&Step) -> Outcome) -> Result<Output> {
    let mut results = Vec::new();
    for step in steps {
        let outcome = match step.op.as_str() {
            "trap" => std::process::abort(),
            "fail" => {
                return Err(Error(format!("The script failed on purpose. {}", step.text).trim().into()));
            }
            "sleep" => {
                crate::sleep(step.ms);
                Ok(Value::Null)
            }
            "http" => send(&filled_in(step, results.last())),
            _ => perform(step),
        };
        results.push(outcome.map_or_else(|failure| json!(failure), |value| json!({"ok": value})));
    }
    Output::json(&json!({"results": results}))
}

/// `{last}` in the URL stands for the text that the step before gave, and `{nonce}` for a new number.
fn filled_in(step: &Step, last: Option<&Value>) -> Step {
    let last = last.and_then(|last| last.get("ok")?.as_str()).unwrap_or_default();
    let nonce = wasip2::random::random::get_random_u64().to_string();
    Step { path: step.path.replace("{last}", last).replace("{nonce}", &nonce), ..step.clone() }
}

/// Performs a step through the `files` interface.
pub fn through_files(step: &Step) -> Outcome {
    let path = &step.path;
    Ok(match step.op.as_str() {
        "read" => json!(files::read_text(path)?),
        "write" => json!(files::write(path, step.text.as_bytes())?),
        "stat" => {
            files::stat(path).map(|found| json!({"kind": kind_name(found.kind), "size": found.size}))?
        }
        "list" => files::list_folder(path)?.into_iter().map(|entry| entry.name).collect(),
        "mkdir" => json!(files::create_folder(path)?),
        "remove" => json!(files::remove(path, step.recursive)?),
        "rename" => json!(files::rename(path, &step.to, step.replace)?),
        "resolve" => json!(files::resolve(path)?),
        _ => return Err(Failure::unknown_op(step)),
    })
}

fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::File => "file",
        Kind::Folder => "folder",
        Kind::Link => "link",
        Kind::Other => "other",
    }
}

impl Failure {
    /// The answer to an operation that the interface lacks.
    pub fn unknown_op(step: &Step) -> Self {
        Self { error: "unknown-op", message: format!("There is no operation {}.", step.op) }
    }
}

impl From<files::Error> for Failure {
    fn from(files::Error { code, message }: files::Error) -> Self {
        let error = match code {
            ErrorCode::Denied => "denied",
            ErrorCode::NotFound => "not-found",
            ErrorCode::Exists => "exists",
            ErrorCode::NotAFolder => "not-a-folder",
            ErrorCode::IsAFolder => "is-a-folder",
            ErrorCode::NotEmpty => "not-empty",
            ErrorCode::Unsupported => "unsupported",
            ErrorCode::Limit => "limit",
            ErrorCode::Io => "io",
        };
        Self { error, message }
    }
}
