//! Runs a permitted call: a Wasm tool in its worker, a function of the embedder's, or one of the caller's.

use std::collections::HashMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Core;
use super::call::Passage;
use super::decide::{Named, Permit};
use super::record::Recorded;
use super::requests::NetworkBroker;
use crate::error::{Error, Problem};
use crate::files::broker::Broker;
use crate::files::changes::Changes;
use crate::judgement::Judgement;
use crate::limits::{Limits, Overrun};
use crate::sandbox::channel::Channel;
use crate::sandbox::pool::Owner;
use crate::sandbox::process::{Serve, Worker};
use crate::sandbox::protocol::{self, FromWorker, Order, Output, Pace};
use crate::tokens::call::Subject;
use crate::tools::{Authorized, Body, PathAccess, Reported, Tool, WasmTool, needs_its_caller};
use crate::validator::Call;

const LONGEST_TOOL_ERROR: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
pub(super) struct Failure {
    pub(super) problem: Problem,
    pub(super) quotes_tool: bool,
}

/// All that a running tool can ask for.
pub(super) struct Brokers<'g> {
    pub(super) files: Broker<'g>,
    network: NetworkBroker<'g>,
}

/// Gives the tool's result and its staged changes, which have been judged.
pub(super) fn wasm(
    passage: &mut Passage,
    call: &Call,
    permit: Permit,
    wasm: &WasmTool,
    args: &str,
) -> Result<(Value, Changes), Failure> {
    let _step = tracing::trace_span!("execute").entered();
    let (tool, limits) = (permit.tool(), wasm.limits);
    let (context, owner) = (passage.context, owner(tool, passage.record.session()));
    let core = &context.core;
    let worker = core.sandbox.worker(&owner, &wasm.component, limits);
    let mut worker = worker.map_err(|error| passage.cannot_start(&error))?;

    let to_read = files_to_send(&permit, &worker);
    let mut brokers = brokers(passage, call, permit, &wasm.digest, limits, args)?;
    let files = brokers.files.read_ahead(&to_read);
    let order = Order::Call { tool: &wasm.export, args, files, may_ask: true, pace: Pace::Alone };
    let finished = worker.converse(&order, brokers.files.deadline, &mut brokers);
    if matches!(finished, Ok(_) | Err(protocol::Failure::Error(_))) {
        worker.reads_named_files |= brokers.files.read_named_file;
        core.sandbox.pool.put(owner, worker);
    }
    Ok((result(finished, tool, &limits)?, brokers.files.finish(context.author.keys())?))
}

pub(super) fn owner(tool: &Tool, session: &str) -> Owner {
    Owner { tool: tool.manifest.name.clone(), session: session.to_owned() }
}

/// The paths that the tool is likely to read whole.
pub(super) fn files_to_send(permit: &Permit, worker: &Worker) -> Vec<String> {
    let named =
        permit.named().iter().filter(|path| worker.reads_named_files && path.access != PathAccess::Write);
    named.map(|path| path.given.clone()).collect()
}

/// The permit reaches the brokers only as a call token.
pub(super) fn brokers<'g>(
    passage: &'g mut Passage,
    call: &'g Call,
    permit: Permit,
    tool_digest: &str,
    limits: Limits,
    args: &str,
) -> Result<Brokers<'g>, Problem> {
    passage.set_approval_aside();
    let Passage { context, record, judgement, touched, facts, standing, ledger, .. } = passage;
    let tokens = &context.core.call_tokens;
    let subject = Subject { call: record.id(), session: record.session(), tool_digest, args };
    let token = tokens.redeem(&tokens.mint(permit, subject, limits.wall_time)?, subject)?;
    Ok(Brokers {
        files: Broker::new(context.project(), context.tree(), token, limits, judgement, touched),
        network: NetworkBroker { context, call, record, facts, standing, ledger },
    })
}

pub(super) fn result(
    finished: Result<Output, protocol::Failure>,
    tool: &Tool,
    limits: &Limits,
) -> Result<Value, Failure> {
    checked(tool, parse(finished, tool, limits)?)
}

/// A function's effects cannot be taken back, so it needs its record on disk first.
pub(super) fn function(
    core: &Core,
    _verdict: Recorded,
    permit: Permit,
    body: &Body,
    args: &Value,
) -> Result<Value, Failure> {
    let _step = tracing::trace_span!("execute").entered();
    let (body, args) = (Arc::clone(body), with_real_paths(args, &permit));
    let call = move || catch_unwind(AssertUnwindSafe(|| body(&args)));
    match core.sandbox.launcher.keeper.unconfined(call)? {
        Ok(result) => returned(permit.tool(), result),
        Err(_) => Err(Problem::new("tool_crashed", "The tool panicked.").into()),
    }
}

/// As a function, but the gate knows of the run only what the caller reports.
pub(super) fn by_caller(
    passage: &Passage,
    _verdict: Recorded,
    permit: Permit,
    call: &Call,
    time_to_report: Duration,
) -> Result<Value, Failure> {
    let _step = tracing::trace_span!("execute").entered();
    let runner = passage.context.runner.as_ref().ok_or_else(|| needs_its_caller(&call.tool))?;
    let authorized = Authorized {
        id: call.id.clone(),
        log_id: passage.record.id().to_owned(),
        tool: call.tool.clone(),
        args: with_real_paths(&call.args, &permit),
        paths: permit.tool().manifest.paths.clone().unwrap_or_default(),
        time_to_report,
    };
    match runner.run(authorized) {
        Reported::Output(output) => returned(permit.tool(), Ok(output)),
        Reported::Error(message) => returned(permit.tool(), Err(message)),
        Reported::NotRun(why) => Err(Problem::new("not_run", format!("The tool was not run. {why}")).into()),
        Reported::Nothing => {
            let why = "The call was authorized and never reported, so it may have taken effect. \
                Check what it did before you repeat it.";
            Err(Problem::new("unreported", why).into())
        }
    }
}

fn returned(tool: &Tool, result: Result<Value, String>) -> Result<Value, Failure> {
    match result {
        Ok(Value::Object(object)) => checked(tool, object),
        Ok(other) => checked(tool, as_content(other)),
        Err(message) => Err(Failure::from_tool("tool_error", message)),
    }
}

fn with_real_paths(args: &Value, permit: &Permit) -> Value {
    with_paths(args, permit, |path| path.real().to_string_lossy().into())
}

impl Serve for Brokers<'_> {
    fn serve(&mut self, message: FromWorker, channel: &mut Channel) -> io::Result<Option<Overrun>> {
        match message {
            FromWorker::Request(request) => self.files.serve(request, channel)?,
            FromWorker::Http(request) => channel.send(&self.network.serve(request, &mut self.files))?,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(self.files.overrun)
    }
}

fn parse(
    finished: Result<Output, protocol::Failure>,
    tool: &Tool,
    limits: &Limits,
) -> Result<Map<String, Value>, Failure> {
    let name = &tool.manifest.name;
    let past = |overrun: Overrun| {
        let (amount, remedy) = overrun.explain(name, limits);
        Problem::new(
            overrun.code(),
            format!("The tool was stopped at its limit of {amount}, and changed no file. {remedy}"),
        )
    };
    match finished {
        Ok(Output::Text(text) | Output::Json(text)) if text.len() as u64 > limits.output => {
            Err(past(Overrun::Output).into())
        }
        Ok(Output::Text(text)) => Ok(as_content(text.into())),
        Ok(Output::Json(json)) => serde_json::from_str(&json).map_err(|why| {
            Failure::from_tool("invalid_output", format!("The tool's result is not a JSON object: {why}."))
        }),
        Err(protocol::Failure::Overrun(overrun)) => Err(past(overrun).into()),
        Err(protocol::Failure::Error(message)) => Err(Failure::from_tool("tool_error", message)),
        Err(protocol::Failure::Trap(why)) => {
            Err(Failure::from_tool("tool_crashed", format!("The tool crashed, and changed no file: {why}")))
        }
    }
}

fn checked(tool: &Tool, output: Map<String, Value>) -> Result<Value, Failure> {
    let output = Value::Object(output);
    check_output(tool, &output).map(|()| output)
}

pub(super) fn check_output(tool: &Tool, output: &Value) -> Result<(), Failure> {
    tool.check_output(output).map_err(|why| {
        Failure::from_tool("invalid_output", format!("The tool's result does not fit its schema: {why}."))
    })
}

fn as_content(value: Value) -> Map<String, Value> {
    Map::from_iter([("content".to_owned(), value)])
}

/// Code that reads its arguments' paths by itself must get the ones that were judged.
pub(super) fn with_paths(args: &Value, permit: &Permit, spelling: impl Fn(&Named) -> String) -> Value {
    let judged: HashMap<_, _> =
        permit.named().iter().map(|path| (path.given.as_str(), spelling(path))).collect();
    let mut args = args.clone();
    for argument in permit.tool().manifest.paths.iter().flat_map(|paths| paths.keys()) {
        let values = match args.get_mut(argument) {
            Some(Value::Array(values)) => values.as_mut_slice(),
            value => value.map(std::slice::from_mut).unwrap_or_default(),
        };
        for value in values {
            if let Some(path) = value.as_str().and_then(|given| judged.get(given)) {
                *value = path.as_str().into();
            }
        }
    }
    args
}

impl Passage<'_> {
    /// A tool that cannot be confined is blocked, whatever the policy says.
    pub(super) fn cannot_start(&mut self, error: &Error) -> Failure {
        let problem = Problem::from(error);
        self.judgement = Judgement::refusal(&problem);
        problem.into()
    }
}

impl Failure {
    pub(super) fn from_tool(code: &str, mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(LONGEST_TOOL_ERROR));
        Self { problem: Problem::new(code, message), quotes_tool: true }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self { problem, quotes_tool: false }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Problem::from(&error).into()
    }
}
