//! A call to a tool of an MCP server.

use std::io::ErrorKind;

use serde_json::{Map, Value};

use super::Passage;
use super::ending::Ending;
use crate::error::{Error, Problem};
use crate::gate::decide::Permit;
use crate::gate::execute::Failure;
use crate::gate::record::Recording;
use crate::judgement::Judgement;
use crate::limits::Overrun;
use crate::tools::Tool;
use crate::upstream::{Fault, Relayed, Server, ServerTool};
use crate::validator::Call;

impl Passage<'_> {
    pub(super) fn call_server(
        &mut self,
        _call: &Call,
        _permit: Permit,
        _served: &ServerTool,
        _verdict: Recording,
    ) -> Result<Ending, Error> {
        Ok(Ending::failed(Problem::new("unsupported", "MCP servers are not supported.").into()))
    }

    /// The result of the call, from the server's answer. A tool that is not as it was pinned is blocked.
    pub(in crate::gate) fn served(
        &mut self,
        tool: &Tool,
        Server { name, limits, .. }: &Server,
        answer: Result<Map<String, Value>, Fault>,
    ) -> Result<Value, Failure> {
        let past = |overrun: Overrun| {
            let (amount, remedy) = overrun.explain(name, limits);
            Problem::new(overrun.code(), format!("The server passed its limit of {amount}. {remedy}")).into()
        };
        let output = Value::Object(answer.map_err(|fault| match fault {
            Fault::Unaccepted(problem) => {
                self.judgement = Judgement::refusal(&problem);
                problem.into()
            }
            Fault::Tool(words) => Failure::from_tool("tool_error", words),
            Fault::Transport(error) if error.kind() == ErrorKind::TimedOut => past(Overrun::WallTime),
            Fault::Transport(error) if error.kind() == ErrorKind::FileTooLarge => past(Overrun::Output),
            Fault::Transport(error)
                if let Some(&overrun) = error.get_ref().and_then(|it| it.downcast_ref()) =>
            {
                past(overrun)
            }
            fault => Failure::from_tool("server_failed", format!("The server `{name}` failed: {fault}")),
        })?);
        let structured = Relayed::of(&output).and_then(|result| result.structured);
        tool.check_output(structured.unwrap_or(&Value::Null)).map_err(|why| {
            Failure::from_tool("invalid_output", format!("The tool's result does not fit its schema: {why}."))
        })?;
        Ok(output)
    }
}
