//! The policy language, through its public API.
#![cfg(test)]

mod args;
mod conditions;
mod content;
mod errors;
mod explain;
mod http;
mod init;
mod lint;
mod names;
mod paths;
mod properties;
mod results;
mod sessions;
mod verdicts;

use std::sync::LazyLock;

use paperclip_guardrails::{
    Access, Anchors, Caller, History, LoadError, PathArg, Policy, Request, Selection, Source, Verdict,
};
use serde_json::{Value, json};

fn anchors() -> Anchors {
    Anchors { workspaces: vec!["/tmp/ws".into()], home: Some("/home/me".into()), real_path: None }
}

fn load_file(text: &str, anchors: &Anchors) -> Result<Policy, LoadError> {
    Policy::load(&[Source { name: "p.yaml".into(), text: text.into() }], anchors)
}

/// A policy file in which each rule is given as the inside of a `{ }`, one a line from line 3.
fn file(rules: &[&str]) -> String {
    rules.iter().fold("version: 1\nrules:\n".into(), |text, rule| format!("{text}- {{{rule}}}\n"))
}

fn policy(rules: &[&str]) -> Policy {
    load_file(&file(rules), &anchors()).unwrap()
}

const ALLOW_ALL: &str = "id: all, effect: allow, tools: '*', read: '/**', write: '/**'";

fn absolute(path: &str) -> String {
    if path.starts_with('/') { path.into() } else { format!("/tmp/ws/{path}") }
}

/// A call by nobody in particular, at the start of 1970.
fn request<'a>(tool: &'a str, args: &'a Value) -> Request<'a> {
    static CALLER: LazyLock<Caller> = LazyLock::new(Caller::default);
    let now = jiff::Timestamp::UNIX_EPOCH;
    Request { tool, args, paths: &[], caller: &CALLER, session: "s", now, touches: &[], requests: &[] }
}

fn rules_for(policy: &Policy, tool: &str, args: &Value, paths: &[PathArg]) -> Selection {
    policy.select(&Request { paths, ..request(tool, args) }, &History::default())
}

/// A verdict as `effect rule`.
fn brief(verdict: Verdict) -> String {
    format!("{} {}", verdict.effect, verdict.rule.unwrap_or("-"))
}

fn judge(policy: &Policy, path: &str, access: Access) -> String {
    brief(policy.judge_path(&rules_for(policy, "tool", &json!({}), &[]), &absolute(path), access))
}

#[track_caller]
fn assert_paths(policy: &Policy, table: &[(Access, &str, &str)]) {
    for &(access, path, expected) in table {
        assert_eq!(judge(policy, path, access), expected, "{access:?} {path}");
    }
}
