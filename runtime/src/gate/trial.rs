//! Trying calls against a policy, for its author.

use std::net::IpAddr;

use jiff::Timestamp;
use paperclip_guardrails::{Caller, History, Policy};
use serde_json::{Value, json};

use super::Session;
use super::context::{Context, Mode};
use super::evidence::Evidence;
use crate::error::{Error, quoted};
use crate::files::layer::Layer;
use crate::report::CallReport;

/// Calls that go through the whole gate and change nothing. Each sees the files and the history that the permitted
/// ones before it would have left. They are logged as checks, no function is called, and no request
/// is sent or looked up: a tool stops at its first.
pub struct Trial {
    session: Session,
    /// Gone after an error.
    context: Option<Context>,
}

/// One call of a [`Trial`].
#[non_exhaustive]
pub struct Tried {
    /// A call that would have been done or held is `previewed`.
    pub report: CallReport,
    /// There is none if the call never reached the policy, as when its arguments do not fit.
    pub evidence: Option<Evidence>,
}

impl Session {
    /// Starts a trial from the real files and this session's real history.
    pub fn trial(&self) -> Result<Trial, Error> {
        Ok(Trial { session: self.clone(), context: Some(self.context(Mode::Trial)?) })
    }
}

impl Trial {
    /// Starts afresh: with no history, and with only these files in the workspace. Requests then need no trust.
    pub fn imagine(&mut self, files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<(), Error> {
        let context = self.context()?;
        let names = &context.project().names;
        let absolute = |(path, bytes): (String, _)| match names.absolute(&path) {
            Ok(absolute) if absolute != names.workspace => Ok((absolute, bytes)),
            _ => Err(Error::Config(format!("{} is not a file's path", quoted(&path)))),
        };
        let files: Vec<_> = files.into_iter().map(absolute).collect::<Result<_, _>>()?;
        context.rehearsal.files = Some(Layer::replacing(&names.workspace, files.into_iter()));
        context.rehearsal.bytes_written = 0;
        context.rehearsal.is_imagined = true;
        context.rehearsal.history.replace(Some(History::default()));
        Ok(())
    }

    /// What the policy takes the time to be from now on.
    pub fn set_time(&mut self, now: Timestamp) -> Result<(), Error> {
        self.context().map(|context| context.rehearsal.now = Some(now))
    }

    /// Who the policy takes the caller to be from now on.
    pub fn set_caller(&mut self, caller: Caller) -> Result<(), Error> {
        self.context().map(|context| context.rehearsal.caller = Some(caller))
    }

    /// Whether a person is taken to say yes from now on, so that later calls see what an `ask` held.
    pub fn set_approving(&mut self, approves: bool) -> Result<(), Error> {
        self.context().map(|context| context.rehearsal.approves = approves)
    }

    /// What host names are taken to resolve to from now on. With none, their addresses are not judged.
    pub fn set_addresses(&mut self, addresses: Vec<IpAddr>) -> Result<(), Error> {
        self.context().map(|context| context.rehearsal.addresses = addresses)
    }

    /// The policy that judges the calls.
    pub fn policy(&mut self) -> Result<&Policy, Error> {
        self.context().map(|context| &context.project().policy)
    }

    /// Tries one call.
    pub fn call(&mut self, tool: &str, args: &Value) -> Result<Tried, Error> {
        let mut tried = self.run(json!({"tool": tool, "args": args}).to_string())?;
        tried.pop().ok_or_else(|| Error::Config("the call was not recognised".into()))
    }

    /// Tries each call in what a model said.
    pub fn run(&mut self, planner_output: impl AsRef<[u8]>) -> Result<Vec<Tried>, Error> {
        let plan = self.session.parse(planner_output.as_ref())?;
        let try_one = |call| {
            let (context, answered) = self.context.take().ok_or_else(ended)?.pass(call)?;
            let (report, evidence) = answered.sync(&self.context.insert(context).core)?;
            Ok(Tried { report, evidence: evidence.map(|evidence| *evidence) })
        };
        plan.calls.into_iter().map(try_one).collect()
    }

    fn context(&mut self) -> Result<&mut Context, Error> {
        self.context.as_mut().ok_or_else(ended)
    }
}

fn ended() -> Error {
    Error::Config("the trial has ended with an error; start another".into())
}
