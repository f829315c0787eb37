//! All that is known of a call that has run, in the policy's terms.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use paperclip_guardrails::{
    Access, Caller, History, HttpRequest, Noted, PathArg, Policy, Request, Stage, Verdict,
};
use serde_json::Value;
use url::Url;

use super::context::Context;
use super::decide::Facts;
use super::in_force::InForce;
use super::requests::judge_addresses;
use crate::files::scope::writes;
use crate::files::touched::{Accessed, Touched};
use crate::network::Addresses;
use crate::report::{RequestReport, RequestState};
use crate::validator::Call;

/// What the verdict on one call rested on.
pub struct Evidence {
    in_force: Arc<InForce>,
    call: Observed,
    history: History,
}

/// A [`Request`] that owns its parts.
pub(crate) struct Observed {
    pub(crate) tool: String,
    pub(crate) args: Value,
    pub(crate) path_args: PathArgs,
    pub(crate) caller: Caller,
    pub(crate) session: String,
    pub(crate) now: Timestamp,
    pub(crate) accesses: Vec<Accessed>,
    /// How many of those, from the first, the arguments name and the tool did not make.
    pub(crate) only_named: usize,
    /// Each request, whether or not it was sent.
    pub(crate) requests: Vec<Requested>,
}

/// One request of a call.
pub(crate) struct Requested {
    pub(crate) method: String,
    pub(crate) url: Url,
    /// Empty if its host was not resolved.
    pub(crate) addresses: Vec<IpAddr>,
    /// Whether it was sent, or was tried and failed.
    pub(crate) set_out: bool,
    pub(crate) failed: bool,
}

/// The [`Stage`]s that a call really came to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reached {
    pub(crate) seen: bool,
    pub(crate) running: bool,
    pub(crate) done: bool,
    /// It was stopped for good, and so is charged only for the requests that had set out by then.
    pub(crate) cut_short: bool,
}

/// Each argument that holds paths, with those as they are named and as they resolve.
#[derive(Clone, Default)]
pub(crate) struct PathArgs(pub(crate) Vec<(String, Vec<String>)>);

impl Evidence {
    /// Gives `look` the policy, the call with all that it touched, and the session's history before it.
    pub fn examine<T>(&self, look: impl FnOnce(&Policy, &Request, &History) -> T) -> T {
        self.call.as_request(|request| look(&self.in_force.project.policy, request, &self.history))
    }

    pub(super) fn new(context: &Context, call: Observed, history: History) -> Self {
        Self { in_force: Arc::clone(&context.in_force), call, history }
    }
}

impl Observed {
    pub(super) fn new(context: &Context, call: &Call, facts: &Facts, touched: &Touched) -> Self {
        let accessed = |shown, access| Accessed::new(&context.project().names.undisplay(shown), access);
        let opened = touched.opened.iter().map(|path| accessed(path, touched.reading(path)));
        let decisive = touched
            .decisive
            .iter()
            .map(|(path, write)| accessed(path, if *write { Access::Write } else { touched.reading(path) }));
        let made: Vec<_> = opened.chain(touched.changes.iter().flatten().cloned()).collect();

        // What a function does with a path is not seen, so it is taken at its word.
        let is_function = context.core.tools.get(&call.tool).is_some_and(|tool| !tool.is_brokered());
        let reached: HashSet<_> =
            made.iter().map(Accessed::as_touch).map(|it| (it.path, writes(it.access))).collect();
        let (mut only_named, mut confirmed) = (Vec::new(), Vec::new());
        for path in facts.named.iter() {
            let real = path.real().to_string_lossy();
            for access in path.accesses() {
                let was_made = is_function || reached.contains(&(&*real, writes(access.as_touch().access)));
                if was_made { &mut confirmed } else { &mut only_named }.push(access);
            }
        }
        only_named.extend(decisive);
        Self {
            tool: call.tool.clone(),
            args: call.args.clone(),
            path_args: facts.path_args.clone(),
            caller: context.caller().clone(),
            session: context.identity.session().to_owned(),
            now: facts.now,
            only_named: only_named.len(),
            accesses: only_named.into_iter().chain(confirmed).chain(made).collect(),
            requests: touched.requests.iter().filter_map(Requested::of).collect(),
        }
    }

    pub(crate) fn as_request<T>(&self, work: impl FnOnce(&Request) -> T) -> T {
        let Self { tool, args, path_args, caller, session, now, accesses, .. } = self;
        let touches: Vec<_> = accesses.iter().map(Accessed::as_touch).collect();
        let requests: Vec<_> =
            self.requests.iter().map(|Requested { method, url, .. }| HttpRequest { method, url }).collect();
        work(&Request {
            tool,
            args,
            paths: &path_args.borrowed(),
            caller,
            session,
            now: *now,
            touches: &touches,
            requests: &requests,
        })
    }

    /// `request`, which must be this call's, with only what the call really did. Nothing less can unlock a rule.
    pub(crate) fn deeds<'r>(&self, request: &Request<'r>) -> Request<'r> {
        let requests = if self.requests.iter().any(|it| it.failed) { &[] } else { request.requests };
        Request { touches: request.touches.get(self.only_named..).unwrap_or_default(), requests, ..*request }
    }

    /// [`Policy::judge`] on `request`, which must be this call's, and on the addresses that it is known to go to.
    pub(crate) fn judge<'p>(
        &self,
        policy: &'p Policy,
        request: &Request,
        history: &History,
    ) -> (Verdict<'p>, Option<usize>) {
        let rules = policy.select(request, history);
        let mut decided = policy.judge_selected(&rules, request);
        for ((index, sent), known) in (request.touches.len()..).zip(request.requests).zip(&self.requests) {
            let addresses = Addresses::at_port_of(sent.url, known.addresses.clone());
            judge_addresses(policy, &rules, sent, addresses, |verdict, _| {
                if verdict.effect > decided.0.effect {
                    decided = (verdict, Some(index));
                }
            });
        }
        decided
    }

    /// The verdict of a policy that is not in charge. Its history follows the call as it really went.
    pub(crate) fn follow<'p>(
        &self,
        policy: &'p Policy,
        history: &mut History,
        reached: Reached,
    ) -> (Verdict<'p>, Noted) {
        self.as_request(|request| {
            let note = |is_reached, stage, request, history: &mut History| {
                if is_reached { policy.note(stage, request, history) } else { Noted::Nothing }
            };
            let deeds = self.deeds(request);
            let seen = note(reached.seen, Stage::Seen, request, history);
            let (verdict, _) = self.judge(policy, request, history);
            let running = match reached.cut_short && !reached.running {
                true => note_sent(
                    policy,
                    request,
                    self.requests.iter().take_while(|it| it.set_out).count(),
                    history,
                ),
                false => note(reached.running, Stage::Running, request, history),
            };
            let done = note(reached.done, Stage::Done, &deeds, history);
            (verdict, seen.max(running).max(done))
        })
    }
}

/// Charges a call that was stopped after its first `count` requests.
pub(crate) fn note_sent(policy: &Policy, request: &Request, count: usize, history: &mut History) -> Noted {
    let Some(requests @ [_, ..]) = request.requests.get(..count) else { return Noted::Nothing };
    let reads: Vec<_> = request.touches.iter().copied().filter(|touch| touch.written.is_none()).collect();
    policy.note(Stage::Running, &Request { requests, touches: &reads, ..*request }, history)
}

impl Requested {
    fn of(report: &RequestReport) -> Option<Self> {
        let failed = report.error.is_some();
        Some(Self {
            method: report.method.clone(),
            url: report.url.parse().ok()?,
            addresses: report.addresses.clone(),
            set_out: failed || report.state == RequestState::Sent,
            failed,
        })
    }
}

impl PathArgs {
    pub(crate) fn borrowed(&self) -> Vec<PathArg<'_>> {
        self.0
            .iter()
            .map(|(name, paths)| PathArg { name, paths: paths.iter().map(String::as_str).collect() })
            .collect()
    }
}
