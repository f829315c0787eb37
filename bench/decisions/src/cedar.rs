//! The workload for Cedar. Its requests are built beforehand, so only the decision is timed.

use cedar_policy::{Authorizer, Context, Decision, Entities, PolicySet, Request};
use serde_json::json;

use crate::Outcome;
use crate::workload::{Call, Rule, WORKSPACE, Workload};

pub struct Engine {
    authorizer: Authorizer,
    policies: PolicySet,
    entities: Entities,
    requests: Vec<Request>,
}

impl Engine {
    pub fn new(workload: &Workload) -> Outcome<Self> {
        Ok(Self {
            authorizer: Authorizer::new(),
            policies: workload.rules.iter().map(policy).collect::<String>().parse()?,
            entities: Entities::empty(),
            requests: workload.calls.iter().map(request).collect::<Outcome<_>>()?,
        })
    }

    /// Whether each call is allowed.
    pub fn decide_all(&self) -> Vec<bool> {
        let decide = |request| self.authorizer.is_authorized(request, &self.policies, &self.entities);
        self.requests.iter().map(|request| decide(request).decision() == Decision::Allow).collect()
    }
}

fn policy(Rule { blocks, tool, folder, size_below }: &Rule) -> String {
    let effect = if *blocks { "forbid" } else { "permit" };
    let size = size_below.map(|limit| format!(" && context.size < {limit}")).unwrap_or_default();
    format!(
        r#"{effect}(principal, action == Action::"{tool}", resource)
           when {{ context.path like "{WORKSPACE}/{folder}/*"{size} }};"#
    )
}

fn request(Call { tool, path, size }: &Call) -> Outcome<Request> {
    let (agent, file) = (r#"Agent::"planner""#.parse()?, r#"File::"file""#.parse()?);
    let context = Context::from_json_value(json!({"path": path, "size": size}), None)?;
    Ok(Request::new(agent, format!(r#"Action::"{tool}""#).parse()?, file, context, None)?)
}
