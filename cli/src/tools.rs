//! `paperclip tool`.

mod accept;
mod add;
mod entry;
mod import;
mod inspect;
mod new;

pub use accept::Accept;
pub use add::Add;
pub use import::Import;
pub use inspect::Inspect;
pub use new::New;
use serde_json::json;

use crate::args::ToolCommand;
use crate::exit::{Exit, Failure};
use crate::output::{BOLD, DIM, Output};
use crate::project::{Project, open_gate};
use crate::visible::Line;

/// Runs one of the `tool` commands.
pub fn dispatch(command: ToolCommand, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    let (format, caller) = match command {
        ToolCommand::List { format, caller } => (format, caller),
        ToolCommand::Inspect(inspect) => return inspect.run(project, out),
        ToolCommand::Add(add) => return add.run(project, out),
        ToolCommand::Accept(accept) => return accept.run(project, out),
        ToolCommand::Import(import) => return import.run(project, out),
        ToolCommand::New(new) => return new.run(out),
    };
    let session = caller.enter(&open_gate(project.config()?)?)?;
    if let Some(format) = format {
        let definitions = session.tool_definitions(format);
        out.result(&definitions, |out| out.exact(&format!("{definitions:#}")));
        return Ok(Exit::Done);
    }
    let tools = session.tools();
    out.result(&json!({ "tools": tools }), |out| {
        if tools.is_empty() {
            writeln!(out, "No tools: the policy permits none, or the token's scopes leave none.");
        }
        let width = tools.iter().map(|tool| tool.name.len()).max().unwrap_or_default();
        for tool in &tools {
            let (name, access) = (Line(&tool.name), if tool.read_only { "reads " } else { "writes" });
            let first_sentence = tool.description.split_inclusive(". ").next().unwrap_or_default().trim_end();
            writeln!(out, "{BOLD}{name:width$}{BOLD:#}  {DIM}{access}{DIM:#}  {}", Line(first_sentence));
        }
    });
    Ok(Exit::Done)
}
