//! A call to a tool of an MCP server.

use std::io::ErrorKind;

use serde_json::{Map, Value};

use super::Passage;
use crate::error::Problem;
use crate::gate::decide::Permit;
use crate::gate::execute::{self, Failure};
use crate::gate::record::Recorded;
use crate::judgement::Judgement;
use crate::limits::Overrun;
use crate::network::Sender;
use crate::tokens::call::Subject;
use crate::tools::Tool;
use crate::upstream::{Called, Endpoint, Fault, Relayed, Server, ServerTool};

impl Passage<'_> {
    pub(super) fn call_remote_server(
        &mut self,
        _verdict: Recorded,
        permit: Permit,
        (served, endpoint): (&ServerTool, &Endpoint),
        args: &Value,
    ) -> Result<Value, Failure> {
        let _step = tracing::trace_span!("execute").entered();
        let (tool, core, session) = (permit.tool(), &self.context.core, self.record.session());
        let args =
            execute::with_paths(args, &permit, |path| path.real().to_string_lossy().into()).to_string();
        let subject = Subject { call: self.record.id(), session, tool_digest: &served.digest, args: &args };
        let token = core.call_tokens.mint(permit, subject, served.server.limits.wall_time)?;
        let (_, deadline) = core.call_tokens.redeem(&token, subject)?.into_parts();
        let (session, largest_body) = (session.to_owned(), served.server.limits.output);
        let sender = Sender { tool: tool.manifest.name.clone(), session, deadline, largest_body };
        let Called { answer, was_sent } = endpoint.call(&core.network, served, &sender, &args);
        let is_in_doubt = was_sent && !tool.manifest.read_only && !matches!(answer, Err(Fault::Tool(_)));
        self.served(tool, &served.server, answer).map_err(|mut failure| {
            let doubt = "The call may have been made, so check before you repeat it. ";
            failure.problem.message.insert_str(0, if is_in_doubt { doubt } else { "" });
            failure
        })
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
        execute::check_output(tool, structured.unwrap_or(&Value::Null))?;
        Ok(output)
    }
}
