//! Holds a payment past a budget for a person, and carries it out once they say yes.
//! `cargo run -p paperclip-examples --bin approve`

use paperclip_runtime::{Approver, Config, Function, Gate, Status, worker_entry};
use serde_json::{Value, json};

const POLICY: &str = "
version: 1
rules:
  - { id: refunds, effect: allow, tools: refund }
  - { id: daily-limit, effect: ask, tools: refund, budget: { sum: { euros: 100 }, per: 24h } }
";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    worker_entry();
    let (workspace, state) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let config =
        Config::folders([workspace.path()])?.with_policy("policy", POLICY).with_state_folder(state.path());
    let schema =
        json!({"type": "object", "properties": {"euros": {"type": "number"}}, "required": ["euros"]});
    let refund =
        Function::new("refund", "Pays a customer back.", schema, |args: Value| Ok(format!("Paid {args}")));
    let gate = Gate::builder(config).function(refund).open()?;
    let session = gate.session()?;

    assert_eq!(session.call("refund", json!({"euros": 80}))?.status, Status::Done);
    assert_eq!(session.call("refund", json!({"euros": 30}))?.status, Status::Pending);

    for approval in gate.state().approvals()? {
        println!("{} {}: {}", approval.call.tool, approval.call.args, approval.call.reason);
        // Show that to a person here, and go on only on their yes.
        let report = gate.approve(&approval.call.id, &Approver::this_user())?;
        assert_eq!(report.status, Status::Done);
        println!("{}", report.text_for_planner());
    }
    Ok(())
}
