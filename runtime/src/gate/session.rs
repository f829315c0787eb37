//! A caller's way into the gate.

pub(super) mod admission;
mod holder;
pub(super) mod once;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paperclip_audit::Ticket;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use super::Core;
use super::call::{Answered, pipeline, wait};
use super::context::{Context, Mode};
use super::record::Author;
use crate::error::{Error, Problem};
use crate::formats::{self, Format};
use crate::report::{CallReport, Report, Verdicts};
use crate::sandbox::protocol::Pace;
use crate::state::erased;
use crate::tokens::EXPIRED;
use crate::tokens::session::{Identity, TokenRequest, this_user};
use crate::tools::{Manifest, Runner, Tool};
use crate::validator::Plan;

/// Who is calling, and in which session. Only the operator or the embedder chooses these, never a planner.
#[derive(Clone, Default)]
pub struct SessionOptions {
    /// A session token to call under. Without one, the session mints and renews its own.
    pub token: Option<String>,
    /// The caller's name in the log, when there is no token. By default it is this process's user.
    pub caller: Option<String>,
    /// An id from [`State::new_session`](crate::State::new_session). By default it is the caller's own session.
    ///
    /// With a token, it can only be one from [`Session::start_another`].
    pub session: Option<String>,
}

/// One caller's session. Clones are cheap, and may be used from many threads at once.
#[derive(Clone)]
pub struct Session(Arc<Caller>, Option<Runner>);

struct Caller {
    core: Arc<Core>,
    author: Arc<Author>,
    identity: Mutex<Arc<Identity>>,
    /// False for a token that was given, which only its issuer can replace.
    renews: bool,
    end_mark: PathBuf,
}

/// A plan that has run, and whose last records may not be on disk yet. Its results stay inside until they are.
#[must_use = "the results are released by `wait`"]
pub struct Submitted {
    core: Arc<Core>,
    format: Format,
    request_id: Option<String>,
    calls: Vec<Answered>,
}

impl Session {
    /// Takes what a model said through the whole gate, and returns once the records are on disk.
    ///
    /// A blocked or failed call is not an error: see its [`status`](CallReport::status).
    pub fn run(&self, planner_output: impl AsRef<[u8]>) -> Result<Report, Error> {
        self.submit(planner_output)?.wait()
    }

    /// Makes one call, as if a planner had asked for it.
    pub fn call(&self, tool: &str, args: impl Serialize) -> Result<CallReport, Error> {
        let not_json = |why| Error::Config(format!("the arguments are not JSON: {why}"));
        let plan = json!({"tool": tool, "args": serde_json::to_value(args).map_err(not_json)?});
        self.run(plan.to_string())?
            .calls
            .pop()
            .ok_or_else(|| Error::Config("the call was not recognised".into()))
    }

    /// Like [`run`](Self::run), but leaves the wait for the disk to the caller, so that several plans share one sync.
    pub fn submit(&self, planner_output: impl AsRef<[u8]>) -> Result<Submitted, Error> {
        self.submit_plan(self.parse(planner_output)?)
    }

    /// The calls in what a model said. A refusal is logged.
    pub fn parse(&self, planner_output: impl AsRef<[u8]>) -> Result<Plan, Error> {
        let (Caller { core, author, .. }, input) = (&*self.0, planner_output.as_ref());
        core.validator.parse(input).map_err(|problem| author.refusal(&core.log, problem, Some(input)))
    }

    /// Like [`submit`](Self::submit), for a plan that has been parsed.
    pub fn submit_plan(&self, plan: Plan) -> Result<Submitted, Error> {
        self.pass(plan, Mode::Apply)
    }

    /// Like [`submit`](Self::submit) for each in turn, but quicker over a run of reads of small files.
    ///
    /// A plan may not run until the iterator reaches it.
    pub fn submit_all<I: AsRef<[u8]>>(
        &self,
        planner_outputs: impl IntoIterator<Item = I>,
    ) -> impl Iterator<Item = Result<Submitted, Error>> {
        let mut plans: VecDeque<_> = planner_outputs.into_iter().map(|input| self.parse(input)).collect();
        let step = move || {
            let mut submitted = if plans.len() > 1 {
                self.pass_leading_reads(&mut plans, Pace::Streamed)
            } else {
                Vec::new()
            };
            if submitted.is_empty() {
                submitted.push(plans.pop_front()?.and_then(|plan| self.submit_plan(plan)));
            }
            Some(submitted)
        };
        std::iter::from_fn(step).flatten()
    }

    /// Takes the leading reads of small files off `plans`, and sends them to their worker together.
    ///
    /// It gives up on any that is not soon done. What it leaves is untouched, for [`submit_plan`](Self::submit_plan).
    pub fn submit_quick_reads(
        &self,
        plans: &mut VecDeque<Result<Plan, Error>>,
    ) -> Vec<Result<Submitted, Error>> {
        self.pass_leading_reads(plans, Pace::Together)
    }

    /// Runs a whole plan and applies none of it. Each call sees the files as those before it would have left them.
    ///
    /// A call that would be done or held is `previewed`, and no budget is spent. Functions are not called.
    pub fn dry_run(&self, planner_output: impl AsRef<[u8]>) -> Result<Report, Error> {
        self.pass(self.parse(planner_output)?, Mode::Preview)?.wait()
    }

    /// The verdicts that [`run`](Self::run) would give each call now. It is logged, and changes nothing.
    ///
    /// Wasm tools do run, in the sandbox, since what they would write is judged too. Functions are not called.
    pub fn check(&self, planner_output: impl AsRef<[u8]>) -> Result<Verdicts, Error> {
        let report = self.pass(self.parse(planner_output)?, Mode::Check)?.wait()?;
        Ok(Verdicts { calls: report.calls.into_iter().map(Into::into).collect() })
    }

    /// The same session, able to call the tools that their caller runs. Any other neither lists nor runs those.
    #[must_use]
    pub fn with_runner(&self, runner: Runner) -> Self {
        Self(Arc::clone(&self.0), Some(runner))
    }

    /// Logs input that a door has refused before it became a plan, and gives the error to answer it with.
    pub fn refuse(&self, code: &str, message: impl Into<String>, input: &[u8]) -> Error {
        self.0.author.refusal(&self.0.core.log, Problem::new(code, message), Some(input))
    }

    /// The tools that this caller could be permitted.
    pub fn tools(&self) -> Vec<&Manifest> {
        self.offered().into_iter().map(|(manifest, _)| manifest).collect()
    }

    /// Those tools as the value of `tools` in a request to this vendor's API.
    pub fn tool_definitions(&self, format: Format) -> Value {
        let offered = self.offered().into_iter().map(|(manifest, sandboxed)| manifest.definition(sandboxed));
        formats::definitions(format, &offered.collect::<Vec<_>>())
    }

    /// The session's id.
    pub fn id(&self) -> String {
        self.0.identity.lock().session().to_owned()
    }

    pub(super) fn open(core: Arc<Core>, options: &SessionOptions) -> Result<Self, Error> {
        let identity = match &options.token {
            Some(token) => admission::accept(&core, token, options)?,
            None => {
                let caller = options.caller.clone().unwrap_or_else(this_user);
                let session = match &options.session {
                    Some(id) => core.state.check_session(id).map(|()| id.clone())?,
                    None => core.state.default_session(&caller)?,
                };
                mint(&core, caller, session)?
            }
        };
        Ok(Self::under(core, identity, options.token.is_none())?.0)
    }

    /// The token's record is not on disk yet.
    fn under(core: Arc<Core>, identity: Identity, renews: bool) -> Result<(Self, Ticket), Error> {
        let end_mark = core.state.end_mark(identity.session());
        check_not_erased(&core, &end_mark, &identity)?;
        let author = Arc::new(Author::of(&identity, &core.state)?);
        let record = author.token(&core.log, &identity, renews)?;
        let identity = Mutex::new(Arc::new(identity));
        Ok((Self(Arc::new(Caller { core, author, identity, renews, end_mark }), None), record))
    }

    pub(super) fn context(&self, mode: Mode) -> Result<Context, Error> {
        let context = Context::new(&self.0.core, Arc::clone(&self.0.author), self.current_identity()?, mode)?;
        Ok(Context { runner: self.1.clone(), ..context })
    }

    fn pass(&self, plan: Plan, mode: Mode) -> Result<Submitted, Error> {
        let (mut context, mut calls) = (self.context(mode)?, Vec::with_capacity(plan.calls.len()));
        let mut follows_wait = false;
        for call in plan.calls {
            let is_wait = call.tool == wait::WAIT_TOOL
                || self.0.core.tools.get(&call.tool).is_some_and(Tool::is_run_by_caller);
            // An earlier call may have taken long, and a wait for a person or the caller may outlast the token.
            let renewed = |mut context: Context| {
                if mode == Mode::Apply && !calls.is_empty() {
                    context.in_force = context.core.in_force()?;
                }
                if follows_wait {
                    match self.current_identity() {
                        // An error would take the results of the calls so far with it.
                        Err(Error::Refused(problem)) if problem.code == EXPIRED => {
                            context.expiry = Some(problem)
                        }
                        identity => context.identity = identity?,
                    }
                } else if !calls.is_empty() {
                    context.identity.check_not_withdrawn().map_err(|problem| self.refusal(problem))?;
                }
                Ok(context)
            };
            let passed = renewed(context).and_then(|context| context.pass(call));
            let (next, answered) = passed.map_err(|error| error.after(Answered::with_effects(&calls)))?;
            (context, follows_wait) = (next, is_wait);
            calls.push(answered);
        }
        Ok(Submitted { core: context.core, format: plan.format, request_id: plan.request_id, calls })
    }

    fn pass_leading_reads(
        &self,
        plans: &mut VecDeque<Result<Plan, Error>>,
        pace: Pace,
    ) -> Vec<Result<Submitted, Error>> {
        let may_try =
            !plans.is_empty() && self.0.identity.lock().check_current().is_ok() && !self.0.end_mark.exists();
        let Some(Ok(context)) = may_try.then(|| self.context(Mode::Apply)) else { return Vec::new() };
        let single_call = |plan: &Result<Plan, Error>| match plan.as_ref().ok()?.calls.as_slice() {
            [call] => Some(call.clone()),
            _ => None,
        };
        let calls = plans.iter().map_while(single_call).collect();
        let threads = Arc::clone(&context.in_force.threads);
        let answered = threads
            .confined(move || pipeline::pass_leading(&context, calls, pace))
            .flatten()
            .unwrap_or_default();
        let submitted = |(plan, answered): (Result<Plan, Error>, Answered)| {
            let Plan { format, request_id, .. } = plan?;
            Ok(Submitted { core: Arc::clone(&self.0.core), format, request_id, calls: vec![answered] })
        };
        plans.drain(..answered.len()).zip(answered).map(submitted).collect()
    }

    fn current_identity(&self) -> Result<Arc<Identity>, Error> {
        let Caller { core, author, identity, renews, end_mark } = &*self.0;
        let mut identity = identity.lock();
        check_not_erased(core, end_mark, &identity)?;
        if let Err(problem) = identity.check_current() {
            // A token that was revoked is not renewed, even once it has expired.
            if !renews || problem.code != EXPIRED {
                return Err(self.refusal(problem));
            }
            let renewed = mint(core, identity.subject().to_owned(), identity.session().to_owned())?;
            drop(author.token(&core.log, &renewed, true)?);
            *identity = Arc::new(renewed);
        }
        Ok(Arc::clone(&identity))
    }

    fn refusal(&self, problem: Problem) -> Error {
        self.0.author.refusal(&self.0.core.log, problem, None)
    }

    /// Each with whether it is kept from the outside world.
    fn offered(&self) -> Vec<(&Manifest, bool)> {
        let (core, identity) = (&self.0.core, Arc::clone(&self.0.identity.lock()));
        let (Ok(in_force), Ok(())) = (core.in_force(), identity.check_not_withdrawn()) else {
            return Vec::new();
        };
        let policy = &in_force.project.policy;
        let is_enclosed = |tool: &Tool| tool.is_brokered() && !policy.grants_network_to(&tool.manifest.name);
        let mut offered: Vec<_> = core
            .tools_for(policy, &identity)
            .filter(|tool| tool.is_runnable(self.1.as_ref()))
            .map(|tool| (&tool.manifest, is_enclosed(tool)))
            .collect();
        let may_be_held = offered.iter().any(|(tool, _)| policy.can_ask(&tool.name));
        offered.extend(may_be_held.then(|| (&*wait::MANIFEST, true)));
        offered
    }
}

impl Submitted {
    /// Returns once the records are on disk, with those of every plan submitted so far.
    pub fn wait(self) -> Result<Report, Error> {
        let with_effects = Answered::with_effects(&self.calls);
        let calls = self
            .calls
            .into_iter()
            .map(|answered| Ok(answered.sync(&self.core)?.0))
            .collect::<Result<_, Error>>();
        let calls = calls.map_err(|error| error.after(with_effects))?;
        Ok(Report { calls, format: self.format, request_id: self.request_id })
    }
}

/// The keys that this process holds are destroyed elsewhere, so nobody could read what it went on to record.
fn check_not_erased(core: &Core, end_mark: &Path, identity: &Identity) -> Result<(), Error> {
    if end_mark.exists() {
        Err(core.operator.refusal(&core.log, erased(identity.session()), None))
    } else {
        Ok(())
    }
}

fn mint(core: &Core, caller: String, session: String) -> Result<Identity, Error> {
    let issued = core.session_tokens.issue(&TokenRequest::new(caller, ["tool:*"]), session)?;
    core.session_tokens.verify(&issued.token).map_err(Error::Refused)
}
