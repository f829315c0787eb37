//! A call that native code serves: a command, or a tool of a local MCP server.
//!
//! Its files and requests go through the brokers, as a Wasm tool's do. But it is a process, and may have a memory, so
//! it is given only a permitted call, and starts only once that call's record is on disk.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{Ending, Passage};
use crate::error::{Error, Problem};
use crate::files::changes::Changes;
use crate::gate::context::Context;
use crate::gate::decide::Permit;
use crate::gate::execute::{self, Brokers, Failure};
use crate::gate::record::{Recorded, Recording};
use crate::limits::Limits;
use crate::native::{self, Launch, Stdio};
use crate::report::Status;
use crate::sandbox::pool::Owner;
use crate::sandbox::process::Worker;
use crate::sandbox::protocol::ToMonitor;
use crate::tools::CommandTool;
use crate::upstream::{Fault, ServerTool};
use crate::validator::Call;

impl Passage<'_> {
    pub(super) fn call_native(
        &mut self,
        call: &Call,
        launch: &Launch,
        verdict: Recording,
        run: impl FnOnce(&mut Self, Recording) -> Result<Ending, Error>,
    ) -> Result<Ending, Error> {
        let writes_directly = !launch.direct_writes.is_empty();
        if let Some(ending) = self.stop_before_start(call, writes_directly) {
            return Ok(ending);
        }
        // Otherwise all that a running server does goes through the brokers, and only a start need wait for the disk.
        let verdict =
            if writes_directly { Recording::Synced(verdict.sync(&self.context.core.log)?) } else { verdict };
        let mut ending = run(self, verdict)?;
        if let Some(Failure { problem, quotes_tool: true }) = &mut ending.failure {
            native::explain_refusal(&mut problem.message, &self.touched.denied);
        }
        Ok(Ending { took_effect: ending.took_effect || writes_directly, ..ending })
    }

    pub(super) fn run_command(
        &mut self,
        verdict: Recording,
        call: &Call,
        permit: Permit,
        command: &CommandTool,
        args: &str,
    ) -> Result<Ending, Error> {
        let _step = tracing::trace_span!("execute").entered();
        let (context, tool, CommandTool { launch, template, limits, digest }) =
            (self.context, permit.tool(), command);
        // A `..` after a link means one thing to the policy and another to a program.
        let judged =
            execute::with_paths(&call.args, &permit, |path| context.project().names.display(&path.absolute));
        let recorded = verdict.sync(&context.core.log)?;
        let run = || -> Result<(Value, Changes), Failure> {
            let arguments = template
                .fill(&judged, &tool.manifest)
                .map_err(|why| Problem::new("invalid_arguments", why))?;
            let mut worker = start(recorded, context, launch, arguments, *limits)
                .map_err(|error| self.cannot_start(&error))?;
            let mut brokers = execute::brokers(self, call, permit, digest, *limits, args)?;
            brokers.files.serve_native_code();
            let input = if template.has_blanks() { String::new() } else { format!("{judged}\n") };
            let finished = worker.converse(&ToMonitor::Run(input), brokers.files.deadline, &mut brokers);
            drop(worker);
            Ok((execute::result(finished, tool, limits)?, brokers.files.finish(context.author.keys())?))
        };
        let ran = run();
        self.settle(call, ran)
    }

    pub(super) fn run_local_server(
        &mut self,
        verdict: Recording,
        call: &Call,
        permit: Permit,
        (served, launch): (&ServerTool, &Launch),
        args: &str,
    ) -> Result<Ending, Error> {
        let _step = tracing::trace_span!("execute").entered();
        let (context, tool, server) = (self.context, permit.tool(), &served.server);
        let (pool, session) = (&context.core.sandbox.pool, self.record.session().to_owned());
        // No tool's name has a `*`, so this is nobody else's.
        let owner = Owner { tool: format!("{}_*", server.name), session };
        let _turn = pool.wait_for_turn(&owner);
        let start = |verdict: Recording| {
            start(verdict.sync(&context.core.log)?, context, launch, launch.arguments.clone(), server.limits)
        };
        let (worker, unused) = match context.core.sandbox.idle_worker(&owner) {
            Some(worker) => (Ok(worker), Some(verdict)),
            None => (start(verdict), None),
        };
        let mut worker = match worker {
            Ok(worker) => worker,
            Err(error) => {
                let failure = self.cannot_start(&error);
                return self.settle(call, Err(failure));
            }
        };
        let mut brokers = match execute::brokers(self, call, permit, &served.digest, server.limits, args) {
            Ok(brokers) => brokers,
            Err(problem) => return self.settle(call, Err(problem.into())),
        };
        brokers.files.serve_native_code();
        let mut answer = ask(served, &mut worker, &mut brokers, args);
        if answer.as_ref().is_err_and(Fault::may_retry)
            && let Some(Ok(replacement)) = unused.map(start)
        {
            worker = replacement;
            answer = ask(served, &mut worker, &mut brokers, args);
        }
        let (is_spoilt, has_written) =
            (answer.as_ref().is_err_and(Fault::spoils_link), brokers.files.has_staged());
        let changes =
            if answer.is_ok() { brokers.files.finish(context.author.keys()) } else { Ok(Changes::default()) };
        let ran = self.served(tool, server, answer).and_then(|output| Ok((output, changes?)));
        let ending = self.settle(call, ran)?;
        // It would go on as if its discarded writes had been made, and could tell a later call what was withheld.
        let has_read = !self.touched.opened.is_empty() || !self.touched.requests.is_empty();
        if !is_spoilt
            && (self.judgement.permits() || !has_read)
            && (ending.status == Status::Done || !has_written)
        {
            pool.put(owner.clone(), worker);
        }
        Ok(ending)
    }
}

fn start(
    _verdict: Recorded,
    context: &Context,
    launch: &Launch,
    arguments: Vec<String>,
    limits: Limits,
) -> Result<Worker, Error> {
    let (in_force, launch) = (Arc::clone(&context.in_force), launch.clone());
    context
        .core
        .unconfined(move |core| native::start(&core.sandbox, &in_force.project, &launch, arguments, limits))
}

fn ask(
    served: &ServerTool,
    worker: &mut Worker,
    brokers: &mut Brokers,
    args: &str,
) -> Result<Map<String, Value>, Fault> {
    let mut link = worker.native.as_mut().map(|native| std::mem::take(&mut native.link)).unwrap_or_default();
    let mut stdio = Stdio { worker, deadline: brokers.files.deadline, brokers };
    let answer = served.call(&mut link, &mut stdio, args);
    if !answer.as_ref().is_err_and(Fault::spoils_link) {
        stdio.settle()?;
    }
    if let Some(native) = &mut worker.native {
        native.link = link;
    }
    answer
}
