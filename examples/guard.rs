//! Guards a model's tool calls in the current folder: `cargo run -p paperclip-examples --bin guard`.

use paperclip_runtime::{Config, Error, Gate, worker_entry};

/// The body of a response from Anthropic's API. Any other vendor's would do, whole or streamed.
const RESPONSE: &str = r#"{"type": "message", "role": "assistant", "stop_reason": "tool_use", "content": [
    {"type": "tool_use", "id": "toolu_1", "name": "list_directory", "input": {"path": "."}},
    {"type": "tool_use", "id": "toolu_2", "name": "read_text_file", "input": {"path": ".env"}}]}"#;

fn main() -> Result<(), Error> {
    worker_entry();
    let session = Gate::open(Config::folders(["."])?)?.session()?;
    let report = session.run(RESPONSE)?;
    for call in &report.calls {
        println!("{}: {}. {}", call.tool, call.status.as_str(), call.reason);
    }
    println!("Send this back to the model:\n{}", report.reply());
    Ok(())
}
