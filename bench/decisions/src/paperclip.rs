//! The workload for Paperclip. A decision selects the rules, and judges the call and its path.

use paperclip_guardrails::{
    Access, Anchors, Caller, Effect, Finding, History, LoadError, PathArg, Policy, Request, Source,
    ToolShape, Touch,
};
use serde_json::{Value, json};

use crate::Outcome;
use crate::workload::{Call, Rule, WORKSPACE, Workload};

pub struct Engine<'w> {
    workload: &'w Workload,
    sources: [Source; 1],
    policy: Policy,
    args: Vec<Value>,
}

impl<'w> Engine<'w> {
    pub fn new(workload: &'w Workload) -> Outcome<Self> {
        let rules: String =
            workload.rules.iter().enumerate().map(|(id, written)| rule(id, written)).collect();
        let sources = [Source { name: "policy.yaml".into(), text: format!("version: 1\nrules:\n{rules}") }];
        let args = workload.calls.iter().map(|call| json!({"path": call.path, "size": call.size})).collect();
        Ok(Self { workload, policy: load(&sources)?, sources, args })
    }

    /// Whether each call is allowed.
    pub fn decide_all(&self) -> Vec<bool> {
        let (caller, history) = (Caller::default(), History::default());
        let decide = |(Call { tool, path, .. }, args): (&Call, &Value)| {
            let request = Request {
                tool,
                args,
                paths: &[PathArg { name: "path", paths: vec![path] }],
                caller: &caller,
                session: "session",
                now: jiff::Timestamp::UNIX_EPOCH,
                touches: &[Touch { path, access: Access::Read, written: None }],
                requests: &[],
            };
            self.policy.judge(&request, &history).0.effect == Effect::Allow
        };
        self.workload.calls.iter().zip(&self.args).map(decide).collect()
    }

    pub fn load_again(&self) -> Result<Policy, LoadError> {
        load(&self.sources)
    }

    pub fn lint(&self) -> Vec<Finding> {
        let input_schema = &json!({"properties": {"path": {"type": "string"}, "size": {"type": "integer"}}});
        let shape = |name: &'w String| ToolShape {
            name,
            input_schema,
            read_only: true,
            path_access: Some(Access::Read),
            path_args: Vec::new(),
        };
        self.policy.lint(&self.workload.tools.iter().map(shape).collect::<Vec<_>>())
    }
}

fn load(sources: &[Source]) -> Result<Policy, LoadError> {
    Policy::load(sources, &Anchors { workspaces: vec![WORKSPACE.into()], ..Anchors::default() })
}

fn rule(id: usize, Rule { blocks, tool, folder, size_below }: &Rule) -> String {
    let effect = if *blocks { "block" } else { "allow" };
    let when = size_below.map(|limit| format!(", when: args.size < {limit}")).unwrap_or_default();
    format!("  - {{ id: rule-{id}, effect: {effect}, tools: {tool}, read: {folder}/**{when} }}\n")
}
