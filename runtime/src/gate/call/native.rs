//! A call that native code serves: a command, or a tool of a local MCP server.
//!
//! Its files and requests go through the brokers, as a Wasm tool's do. But it is a process, and may have a memory, so
//! it starts only once the call is permitted and its record is on disk.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{Ending, Passage};
use crate::error::{Error, Problem};
use crate::files::changes::Changes;
use crate::gate::context::Context;
use crate::gate::decide::Permit;
use crate::gate::execute::{self, Brokers, Failure};
use crate::gate::record::{Recorded, Recording};
use crate::judgement::Judgement;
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
    /// `run` is given the proof of the record.
    pub(super) fn call_native(
        &mut self,
        call: &Call,
        launch: &Launch,
        verdict: Recording,
        run: impl FnOnce(&mut Self, Recorded) -> Result<Ending, Error>,
    ) -> Result<Ending, Error> {
        let writes_directly = !launch.direct_writes.is_empty();
        if let Some(ending) = self.stop_before_start(call, writes_directly) {
            return Ok(ending);
        }
        let ending = run(self, verdict.sync(&self.context.core.log)?)?;
        Ok(Ending { took_effect: ending.took_effect || writes_directly, ..ending })
    }

    pub(super) fn run_command(
        &mut self,
        _verdict: Recorded,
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
        let run = || -> Result<(Value, Changes), Failure> {
            let arguments = template
                .fill(&judged, &tool.manifest)
                .map_err(|why| Problem::new("invalid_arguments", why))?;
            let mut worker =
                start(context, launch, arguments, *limits).map_err(|error| self.cannot_start(&error))?;
            let mut brokers = execute::brokers(self, call, permit, digest, *limits, args)?;
            brokers.files.only_refuses_reads = true;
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
        _verdict: Recorded,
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
        let start = || start(context, launch, launch.arguments.clone(), server.limits);
        let mut worker = match context.core.sandbox.idle_worker(&owner).map_or_else(start, Ok) {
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
        brokers.files.only_refuses_reads = true;
        let mut answer = ask(served, &mut worker, &mut brokers, args);
        if answer.as_ref().is_err_and(Fault::may_retry)
            && let Ok(replacement) = start()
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
        // A server whose writes were discarded would go on as if they had been made.
        if !is_spoilt && (ending.status == Status::Done || !has_written) {
            pool.put(owner.clone(), worker);
        }
        Ok(ending)
    }

    /// A tool that cannot be confined is blocked, whatever the policy says.
    fn cannot_start(&mut self, error: &Error) -> Failure {
        let problem = Problem::from(error);
        self.judgement = Judgement::refusal(&problem);
        problem.into()
    }
}

fn start(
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
