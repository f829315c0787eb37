//! An operator's tasks: tests the kernel, gives a caller a narrow token, and verifies the log.
//! `cargo run -p paperclip-examples --bin operate`

use paperclip_runtime::confinement::{self, Layers};
use paperclip_runtime::{Config, Gate, SessionOptions, Status, TokenRequest, audit, worker_entry};
use serde_json::json;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    worker_entry();
    let escapes = confinement::probe(Layers::ALL, None)?;
    println!("Landlock ABI {}; ways out of a worker: {escapes:?}", confinement::landlock_abi()?);

    let (workspace, state) = (tempfile::tempdir()?, tempfile::tempdir()?);
    std::fs::write(workspace.path().join("notes.txt"), "hello\n")?;
    let gate = Gate::open(Config::folders([workspace.path()])?.with_state_folder(state.path()))?;

    let mut request = TokenRequest::new("reviewer", ["tool:read_*"]);
    request.session = Some(gate.state().new_session()?.id);
    let token = gate.state().issue_token(&request)?.token;
    let session = gate.session_with(&SessionOptions { token: Some(token), ..SessionOptions::default() })?;

    let verdicts = session.check(r#"{"tool": "delete", "args": {"path": "notes.txt"}}"#)?;
    verdicts
        .calls
        .iter()
        .for_each(|call| println!("{} would get {}: {}", call.tool, call.verdict, call.reason));
    let read = session.call("read_text_file", json!({"path": "notes.txt"}))?;
    assert_eq!(read.status, Status::Done);

    let (folder, key) = (gate.state().audit_folder(), gate.state().verifier_key()?);
    let verified = audit::verify(&folder, &key, &[read.receipt.checkpoint])?;
    println!("The log's {} records verify, and it still holds the receipt's checkpoint.", verified.records);
    Ok(())
}
