//! Puts a function of your own behind the gate: `cargo run -p paperclip-examples --bin functions`.

use paperclip_runtime::{Config, Error, Format, Function, Gate, Status, worker_entry};
use serde_json::json;

const POLICY: &str = "
version: 1
rules:
  - id: refunds
    effect: allow
    tools: [refund]
  - id: no-large-refunds
    effect: block
    tools: [refund]
    args: { cents: { above: 5000 } }
    reason: A refund of over 50 dollars needs a manager.
";

#[derive(serde::Deserialize)]
struct Refund {
    order: String,
    cents: u32,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    worker_entry();
    let schema = json!({
        "type": "object",
        "properties": {"order": {"type": "string"}, "cents": {"type": "integer", "minimum": 1}},
        "required": ["order", "cents"],
    });
    let refund = Function::new("refund", "Pays a customer back.", schema, |Refund { order, cents }| {
        Ok(format!("Refunded {cents} cents on order {order}."))
    });
    let state = tempfile::tempdir()?;
    let config = Config::folders(["."])?.with_policy("refund policy", POLICY).with_state_folder(state.path());
    let session = Gate::builder(config).function(refund).open()?.session()?;
    println!("Offer these tools to the model:\n{}", session.tool_definitions(Format::OpenaiChat));

    for (cents, expected) in [(1200, Status::Done), (90_000, Status::Blocked)] {
        let call = session.call("refund", json!({"order": "A-17", "cents": cents}))?;
        println!("{}", call.text_for_planner());
        assert_eq!(call.status, expected);
    }

    match session.run(r#"{"tool": "refund", "args": {"order": "A-17", "cents": 12"#) {
        Err(Error::Refused(problem)) => println!("Refused as {}: {}", problem.code, problem.message),
        other => return Err(format!("a call that is cut off must be refused: {other:?}").into()),
    }
    Ok(())
}
