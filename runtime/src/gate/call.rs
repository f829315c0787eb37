//! The way of one call: decide, mint, execute, judge the changes, record, apply.

mod approved_run;
mod disclosure;
pub(super) mod ending;
pub(super) mod handover;
mod hold;
mod native;
pub(super) mod pipeline;
mod server;
pub(super) mod session_rules;
pub(super) mod wait;

use paperclip_guardrails::{Effect, Noted};
use serde_json::Value;

pub(super) use self::ending::Answered;
use self::ending::Ending;
use self::hold::Run;
pub(super) use self::hold::resume;
use self::session_rules::Standing;
use super::context::{Context, Mode};
use super::decide::{Decision, Facts, Permit, Sight, decide};
use super::evidence::{Evidence, Observed};
use super::execute::{self, Failure};
use super::record::{CallRecord, Recorded, Recording};
use super::recover;
use super::requests::ledger::{Ledger, Stop};
use crate::config::Address;
use crate::error::{Error, Problem};
use crate::files::apply::Apply;
use crate::files::changes::Changes;
use crate::files::journal::Locked;
use crate::files::touched::Touched;
use crate::judgement::Judgement;
use crate::report::Status;
use crate::tools::{Code, PathAccess};
use crate::undo;
use crate::validator::Call;

/// Bytes of files that the calls of one preview may stage together.
const MOST_REHEARSED: u64 = 1 << 30;
/// Bytes of results and diffs past which a plan's later calls do not run, since all are kept until its end.
const MOST_ANSWERED: usize = 64 << 20;

/// One call on its way.
pub(super) struct Passage<'a> {
    pub(super) context: &'a Context,
    pub(super) record: CallRecord<'a>,
    pub(super) judgement: Judgement,
    pub(super) touched: Touched,
    pub(super) facts: Facts<'a>,
    pub(super) standing: Standing,
    pub(super) ledger: Ledger,
    /// Made when it is first needed, after the run.
    observed: Option<Observed>,
    /// Whether it has been counted as a call that runs.
    admitted: bool,
    redacted: Vec<String>,
    /// Held from the check for conflicts until the outcome is on disk.
    workspace: Option<Locked<'a>>,
}

pub(super) fn pass(context: &Context, mut call: Call) -> Result<Answered, Error> {
    recover::before_a_call(&context.core)?;
    let room = check_room_to_answer(context);
    if call.tool == wait::WAIT_TOOL && room.is_ok() {
        return wait::for_outcome(context, call);
    }
    let (mut passage, permit) = Passage::begin(context, &mut call, context.core.new_call_id(), None);
    let args = call.args.to_string();

    let permit = room.and(permit).and_then(|permit| passage.foresee_request(&call, permit));
    let permit = permit.and_then(|permit| passage.check_room_to_hold().map(|()| permit));
    let skipped = permit.as_ref().is_ok_and(|permit| passage.is_skipped(permit));
    let verdict = passage.record_verdict(&call, &args, permit.is_ok() && !skipped)?;
    let ending = match permit {
        Err(problem) => Ending::blocked(problem),
        Ok(_) if skipped => Ending::skipped(),
        Ok(permit) => passage.run(&call, permit, &args, verdict)?,
    };
    passage.close(call, ending)
}

fn check_room_to_answer(context: &Context) -> Result<(), Problem> {
    let why =
        "Not run, as the results and diffs of the calls before it are over 64 MiB. Send it again by itself.";
    if context.bytes_answered > MOST_ANSWERED { Err(Problem::new("answer_too_large", why)) } else { Ok(()) }
}

impl<'a> Passage<'a> {
    /// A call that was `approved` comes with the standing that it was held in.
    fn begin(
        context: &'a Context,
        call: &mut Call,
        id: String,
        approved: Option<Standing>,
    ) -> (Self, Result<Permit<'a>, Problem>) {
        let (sight, standing) =
            approved.map_or((Sight::First, Standing::default()), |it| (Sight::Approved, it));
        let Decision { judgement, facts, permit } = decide(context, call, sight, &standing.tab);
        let will_observe =
            facts.uses_history || context.mode == Mode::Trial || context.in_force.shadow.is_some();
        let mut touched = Touched::new(will_observe);
        touched.folders.extend(facts.folders(&context.project().names));
        let passage = Self {
            context,
            record: CallRecord::new(&context.core.log, &context.author, id),
            judgement,
            touched,
            facts,
            standing,
            ledger: Ledger::default(),
            observed: None,
            admitted: false,
            redacted: Vec::new(),
            workspace: None,
        };
        (passage, permit)
    }

    fn record_verdict(&self, call: &Call, args: &str, mints_token: bool) -> Result<Recording, Error> {
        let paths = self.facts.shown(&self.context.project().names);
        self.record.verdict(self.context, call, args, &paths, &self.judgement, mints_token)
    }

    fn run(&mut self, call: &Call, permit: Permit, args: &str, verdict: Recording) -> Result<Ending, Error> {
        match &permit.tool().code {
            Code::Wasm(wasm) => {
                let ran = execute::wasm(self, call, permit, wasm, args);
                self.settle(call, ran)
            }
            Code::Function(body) => self.call_unstaged(call, permit, verdict, |passage, recorded, permit| {
                execute::function(&passage.context.core, recorded, permit, body, &call.args)
            }),
            Code::Caller { time_to_report } => {
                self.call_unstaged(call, permit, verdict, |passage, recorded, permit| {
                    execute::by_caller(passage, recorded, permit, call, *time_to_report)
                })
            }
            Code::Command(command) => {
                self.call_native(call, &command.launch, verdict, |passage, recorded| {
                    passage.run_command(recorded, call, permit, command, args)
                })
            }
            Code::Server(served) => match &served.server.address {
                Address::Local(launch) => self.call_native(call, launch, verdict, |passage, recorded| {
                    passage.run_local_server(recorded, call, permit, (served, launch), args)
                }),
                Address::Remote(endpoint) => {
                    self.call_unstaged(call, permit, verdict, |passage, recorded, permit| {
                        passage.call_remote_server(recorded, permit, (served, endpoint), &call.args)
                    })
                }
            },
        }
    }

    /// A tool that declares no change is run all the same, and skipped if it turns out to make one.
    fn is_skipped(&self, permit: &Permit) -> bool {
        let tool = permit.tool();
        let names_a_target = permit.named().iter().any(|path| path.access != PathAccess::Read);
        let unstaged = !matches!(tool.code, Code::Wasm(_)) && !tool.manifest.read_only;
        self.may_not_change() && (names_a_target || unstaged)
    }

    fn may_not_change(&self) -> bool {
        self.context.after_setback && self.judgement.effect <= Effect::Ask
    }

    /// Blocked, previewed, held and allowed calls are the same run. They differ in what becomes of the staged changes.
    fn settle(&mut self, call: &Call, ran: Result<(Value, Changes), Failure>) -> Result<Ending, Error> {
        let (mut result, changes) = match ran {
            Ok((output, changes)) => (Ok(output), changes),
            Err(failure) => (Err(failure), Changes::default()),
        };
        self.renew_approval(&changes);
        if self.judgement.permits() {
            self.screen(&mut result);
        }
        if self.may_not_change() && (!changes.is_empty() || self.ledger.stop.is_some()) {
            return Ok(Ending::skipped());
        }
        // A count of reads is not worth a second sync.
        self.admit(call, if changes.is_empty() { Noted::Marked } else { Noted::Counted });

        let cover = self.cover(call, result.is_err());
        let (is_applying, effect) = (self.context.mode == Mode::Apply, self.judgement.effect);
        let ending = match result {
            _ if effect == Effect::Block => {
                Ending { changes: changes.listed, ..Ending::blocked(self.judgement.as_problem()) }
            }
            // What a tool makes of a request that was not sent is neither its result nor its failure.
            _ if let Some(stop) = self.ledger.stop => self.interrupt(call, stop, changes),
            Err(failure) if is_applying && effect == Effect::Ask && cover.is_some() => {
                self.hold(call, Run::Failed(failure), changes)
            }
            Err(failure) => Ending::failed(failure),
            Ok(output) if !is_applying => self.rehearse(output, changes),
            Ok(_) if effect == Effect::DryRun => {
                Ending { changes: changes.listed, ..Ending::new(Status::Previewed) }
            }
            Ok(output) if !self.judgement.permits() => {
                self.hold(call, Run::Gave(output.to_string()), changes)
            }
            Ok(output) if changes.is_empty() => Ending::done(output),
            Ok(output) => self.apply(call, output, changes)?,
        };
        // A call that could not be held has failed for a reason of ours, which gives nothing away.
        let is_our_failure = is_applying && effect == Effect::Ask && ending.status == Status::Failed;
        Ok(Ending { cover: cover.filter(|_| !is_our_failure), ..ending })
    }

    fn interrupt(&mut self, call: &Call, stop: Stop, changes: Changes) -> Ending {
        match stop {
            Stop::MayRepeat => {
                let why = "After the approval the tool asked for another request than before, which might \
                    do the same thing twice, so it was stopped.";
                Ending::failed(Problem::new("conflict", why).into())
            }
            Stop::Unsent(index)
                if self.context.mode == Mode::Apply && self.judgement.effect == Effect::Ask =>
            {
                self.hold_request(call, index)
            }
            Stop::Unsent(_) => Ending { changes: changes.listed, ..Ending::new(Status::Previewed) },
        }
    }

    /// For a call whose very run cannot be staged. Gives its ending, unless it is admitted and may start.
    fn stop_before_start(&mut self, call: &Call, takes_effect: bool) -> Option<Ending> {
        self.admit(call, if takes_effect { Noted::Counted } else { Noted::Marked });
        if self.judgement.effect == Effect::Block {
            Some(Ending::blocked(self.judgement.as_problem()))
        } else if self.judgement.effect == Effect::DryRun || self.context.mode != Mode::Apply {
            Some(Ending::new(Status::Previewed))
        } else {
            (!self.judgement.permits()).then(|| self.hold(call, Run::NotYet, Changes::default()))
        }
    }

    /// A function's or a remote server's effects cannot be staged, so all that could stop the call comes first.
    fn call_unstaged(
        &mut self,
        call: &Call,
        permit: Permit,
        verdict: Recording,
        run: impl FnOnce(&mut Self, Recorded, Permit) -> Result<Value, Failure>,
    ) -> Result<Ending, Error> {
        let (core, took_effect) = (&self.context.core, !permit.tool().manifest.read_only);
        if let Some(ending) = self.stop_before_start(call, took_effect) {
            return Ok(ending);
        }
        let mut result = run(self, verdict.sync(&core.log)?, permit);
        // A server's tool was not as it was pinned, and so was not called.
        if self.judgement.effect == Effect::Block {
            return Ok(Ending::blocked(self.judgement.as_problem()));
        }
        self.screen(&mut result);
        let ending = match result {
            _ if self.judgement.effect == Effect::Block => Ending::withheld(&self.judgement),
            result => result.map_or_else(Ending::failed, Ending::done),
        };
        Ok(Ending { took_effect, ..ending })
    }

    fn rehearse(&self, output: Value, changes: Changes) -> Ending {
        if self.context.rehearsal.bytes_written + changes.layer.size() > MOST_REHEARSED {
            let why = "The calls of one preview can write at most 1 GiB together. Preview fewer at once.";
            return Ending::failed(Problem::new("preview_too_large", why).into());
        }
        let carries_on = self.judgement.permits() || self.context.mode == Mode::Preview;
        Ending {
            output: self.judgement.permits().then_some(output),
            layer: Some(changes.layer).filter(|layer| carries_on && !layer.is_empty()),
            changes: changes.listed,
            ..Ending::new(Status::Previewed)
        }
    }

    fn apply(&mut self, call: &Call, output: Value, mut changes: Changes) -> Result<Ending, Error> {
        let _step = tracing::trace_span!("apply").entered();
        let (core, project, record) = (&self.context.core, self.context.project(), &self.record);
        let listed = std::mem::take(&mut changes.listed);
        let workspace = self.workspace.insert(recover::lock(core)?);
        let undo_store = (core.config.undo.bytes > 0).then(|| core.store());
        let keep = |store| {
            undo::keep(store, core.config.undo, project, record, &call.tool, &changes).map(|()| store)
        };
        let undo_store = match undo_store.map(|store| store.and_then(keep)).transpose() {
            Ok(store) => store,
            Err(error) => return Ok(Ending::failed(error.into())),
        };
        let applied = match Apply::begin(project, workspace, record.origin(), changes) {
            Ok(apply) => {
                let intent = record.intent(self.judgement.effect, self.judgement.rule.as_deref(), &listed)?;
                apply.run(intent.sync(&core.log)?, &call.id)?
            }
            Err(conflict) => Err(conflict),
        };
        Ok(match applied {
            Ok(()) => Ending { changes: listed, took_effect: true, ..Ending::done(output) },
            Err(problem) => {
                // If it stays, an undo finds that the files are not as it expects.
                let _ = undo_store.map(|store| store.drop_undo(record.id()));
                Ending::failed(problem.into())
            }
        })
    }

    /// Records the outcome. After an apply, that must be on disk before the journal is emptied.
    fn close(mut self, call: Call, mut ending: Ending) -> Result<Answered, Error> {
        ending.took_effect |= self.ledger.took_effect();
        self.restore_approval();
        let (context, took_effect) = (self.context, ending.took_effect);
        let unconfirmed = |error: Error| error.after(took_effect.then(|| call.id.clone()));
        let noted = self.note_done(&call, &ending).and_then(|()| self.ask_shadow(&call, &ending));
        let links = self.facts.links(&context.project().names);
        let (judgement, touched, mode) = (&self.judgement, &self.touched, context.mode);
        let mut record = self
            .record
            .outcome(judgement, &ending, touched, &links, &self.redacted, mode)
            .map_err(unconfirmed)?;
        if let Some(again) = self.record_held_again(&call, &ending).map_err(unconfirmed)? {
            record = again;
        }
        if self.workspace.is_some() || ending.to_hold.is_some() {
            record = Recording::Synced(record.sync(&context.core.log).map_err(unconfirmed)?);
            self.workspace.take().map_or(Ok(()), |mut workspace| workspace.finish()).map_err(unconfirmed)?;
            ending.to_hold.take().map_or(Ok(()), |held| held.store(context.core.store()?))?;
        }
        noted.map_err(unconfirmed)?;

        let evidence = self.facts.history.take().map(|history| {
            let observed = self
                .observed
                .take()
                .unwrap_or_else(|| Observed::new(context, &call, &self.facts, &self.touched));
            Box::new(Evidence::new(context, observed, history))
        });
        let Self { record: ids, judgement, redacted, touched: Touched { requests, .. }, .. } = self;
        Ok(Answered {
            call,
            log_id: ids.into_id(),
            mode,
            judgement,
            ending,
            redacted,
            requests,
            evidence,
            record,
        })
    }
}
