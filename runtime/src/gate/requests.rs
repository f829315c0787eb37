//! The way of one HTTP request: judge, charge, record, resolve, check the addresses, send. A redirect starts again.
//!
//! A request cannot be staged, so all that could stop it comes first.

pub(super) mod ledger;

use paperclip_guardrails::{Effect, Noted, Policy, Selection, Verdict};
use serde_json::Value;

use self::ledger::{Ledger, Stop};
use super::call::Passage;
use super::call::session_rules::{self, Standing};
use super::context::{Context, Mode};
use super::decide::{Facts, Permit};
use super::evidence::Observed;
use super::record::{CallRecord, Recorded};
use crate::error::{Problem, quoted};
use crate::files::broker::Broker;
use crate::files::scope::{Grants, Project, built_in_block};
use crate::judgement::Judgement;
use crate::network::message::{HttpError, HttpErrorKind, HttpRequest, HttpResult};
use crate::network::{Addresses, Outgoing, Route, Sender, address};
use crate::report::{RequestContents, RequestReport, RequestState};
use crate::validator::Call;

/// Redirects count.
const MOST_REQUESTS: usize = 100;
const MOST_REDIRECTS: usize = 10;

/// Serves one call's requests. The grants, the deadline and the verdict so far are those of its file broker.
pub(super) struct NetworkBroker<'g> {
    pub(super) context: &'g Context,
    pub(super) call: &'g Call,
    pub(super) record: &'g CallRecord<'g>,
    pub(super) facts: &'g Facts<'g>,
    pub(super) standing: &'g mut Standing,
    pub(super) ledger: &'g mut Ledger,
}

/// One request on its way.
struct Attempt<'r> {
    request: &'r Outgoing,
    /// Of the request alone.
    judgement: Judgement,
    /// Whether it is the very one that a person approved.
    is_approved: bool,
    /// Session rules may have come into force since the call's grants were made, as by a file that it has read.
    rules_now: Option<Selection>,
    report: RequestReport,
}

impl NetworkBroker<'_> {
    pub(super) fn serve(&mut self, request: HttpRequest, files: &mut Broker) -> HttpResult {
        let _step = tracing::trace_span!("network").entered();
        let follows = request.follow_redirects;
        let mut request = Outgoing::check(request, files.limits.output)?;
        for _ in 0..=MOST_REDIRECTS {
            let response = self.serve_one(&request, files)?;
            match follows.then(|| request.redirected(&response)).flatten() {
                Some(next) => request = next?,
                None => return Ok(response),
            }
        }
        Err(HttpErrorKind::TooMany.because(format!("There were more than {MOST_REDIRECTS} redirects.")))
    }

    fn serve_one(&mut self, request: &Outgoing, files: &mut Broker) -> HttpResult {
        let mut report = listing(self.context, self.call, request, files.touched.opened.is_empty());
        if let Some(answer) = self.ledger.answer_again(&report.digest) {
            return answer;
        } else if files.touched.requests.len() >= MOST_REQUESTS {
            return Err(HttpErrorKind::TooMany.because(format!("A call can make {MOST_REQUESTS} requests.")));
        }
        let is_approved = self.ledger.use_approval(&report.digest);
        if !is_approved && !request.is_safe() {
            self.ledger.stop_if_it_may_be_a_repeat();
        }
        let judgement = judge(self.context, &files.grants, request, &mut report);
        // Session rules must see it.
        files.touched.requests.push(report.clone());
        let mut attempt = Attempt { request, judgement, is_approved, rules_now: None, report };
        let sent =
            self.clear(&mut attempt, files).and_then(|recorded| self.send(recorded, &mut attempt, files));
        files.touched.requests.pop();
        self.conclude(attempt, sent, files)
    }

    /// Gives the proof that the request is permitted, charged and recorded, if it is.
    fn clear(&mut self, attempt: &mut Attempt, files: &mut Broker) -> Option<Recorded> {
        let Self { context, call, record, facts, standing, ledger } = self;
        let is_live = context.mode == Mode::Apply && !context.after_setback && ledger.stop.is_none();
        let mut cleared = || {
            if facts.uses_history && files.judgement.effect != Effect::Block {
                let observed = Observed::new(context, call, facts, files.touched);
                let goes_ahead = |rules: &Selection, so_far: &Judgement| {
                    let verdict = context.project().policy.judge_request(rules, &attempt.request.to_judge());
                    attempt.judgement.overrule(verdict, || subject(&attempt.report));
                    attempt.rules_now = Some(rules.clone());
                    attempt.judge_addresses_by_rules_now(context.project());
                    is_live && attempt.is_permitted(so_far)
                };
                session_rules::charge(
                    context,
                    facts,
                    &observed,
                    standing,
                    files.judgement,
                    Noted::Counted,
                    goes_ahead,
                )?;
            }
            if !(is_live && attempt.is_permitted(files.judgement)) {
                return Ok(None);
            }
            let effect = attempt.judgement.effect.max(files.judgement.effect);
            let rule = attempt.judgement.rule.as_deref();
            record.request(effect, rule, &attempt.report, attempt.request)?.sync(&context.core.log).map(Some)
        };
        cleared().unwrap_or_else(|error| {
            attempt.judgement = Judgement::refusal(&Problem::from(&error));
            None
        })
    }

    /// Gives `None` if an address stops it. The lookup leaves the sandbox too, so it also waits for the record.
    fn send(&self, _record: Recorded, attempt: &mut Attempt, files: &Broker) -> Option<HttpResult> {
        let (network, Attempt { request, judgement, report, .. }) =
            (&self.context.core.network, &mut *attempt);
        let route = match network.resolve(request, files.deadline) {
            Ok(addresses) => {
                route(self.context.project(), &files.grants.rules, request, addresses, judgement, report)
            }
            Err(error) => return Some(Err(error)),
        };
        attempt.judge_addresses_by_rules_now(self.context.project());
        let route = route.filter(|_| attempt.is_permitted(files.judgement))?;
        let (tool, session) = (self.call.tool.clone(), self.record.session().to_owned());
        let sender = Sender { tool, session, deadline: files.deadline, largest_body: files.limits.output };
        Some(network.send(attempt.request.clone(), route, sender, |_| false))
    }

    /// Lists the request, and lets its verdict count towards the call's.
    fn conclude(&mut self, attempt: Attempt, sent: Option<HttpResult>, files: &mut Broker) -> HttpResult {
        let Attempt { request, judgement, is_approved, mut report, .. } = attempt;
        (report.verdict, report.rule) = (judgement.effect, judgement.rule.clone());
        if is_approved && sent.is_some() && judgement.effect == Effect::Ask {
            self.ledger.approved_as = Some(judgement);
        } else {
            files.judgement.absorb(judgement);
        }
        let answer = match sent {
            Some(answer) => {
                report.note(&answer);
                if report.state == RequestState::Sent {
                    let may_be_held = self.context.project().policy.can_ask(&self.call.tool);
                    self.ledger.note_sent(&report.digest, request.is_safe(), &answer, may_be_held);
                }
                answer
            }
            None if files.judgement.effect == Effect::Block => {
                report.state = RequestState::Blocked;
                Err(HttpErrorKind::Blocked.because(files.judgement.reason()))
            }
            None => {
                if self.ledger.stop.is_none() {
                    self.ledger.stop = Some(Stop::Unsent(files.touched.requests.len()));
                    report.contents = Some(RequestContents::of(request, usize::MAX));
                }
                Err(not_sent())
            }
        };
        files.touched.requests.push(report);
        answer
    }
}

impl Passage<'_> {
    /// The request of `fetch` is in its arguments, so one that would be blocked starts no worker.
    pub(super) fn foresee_request<'p>(
        &mut self,
        call: &Call,
        permit: Permit<'p>,
    ) -> Result<Permit<'p>, Problem> {
        let foreseen = || {
            let [method, url] =
                ["method", "url"].map(|name| call.args.get(name)?.as_str().map(str::to_owned));
            let (headers, body) = Default::default();
            Outgoing::check(
                HttpRequest { method: method?, url: url?, headers, body, follow_redirects: true },
                0,
            )
            .ok()
        };
        let Some(request) = permit.tool().is_fetch().then(foreseen).flatten() else { return Ok(permit) };
        let mut report = listing(self.context, call, &request, true);
        let judgement = judge(self.context, permit.grants(), &request, &mut report);
        if judgement.effect != Effect::Block {
            return Ok(permit);
        }
        let (state, rule) = (RequestState::Blocked, judgement.rule.clone());
        self.touched.requests.push(RequestReport { state, rule, ..report });
        self.judgement.absorb(judgement);
        Err(self.judgement.as_problem())
    }
}

impl Attempt<'_> {
    /// Those that are known so far.
    fn judge_addresses_by_rules_now(&mut self, project: &Project) {
        let Self { request, judgement, rules_now: Some(rules), report, .. } = self else { return };
        let addresses = Addresses::at_port_of(request.url(), report.addresses.clone());
        route(project, rules, request, addresses, judgement, report);
    }

    fn is_permitted(&self, so_far: &Judgement) -> bool {
        self.judgement.effect.max(so_far.effect) <= if self.is_approved { Effect::Ask } else { Effect::Allow }
    }
}

impl Outgoing {
    fn to_judge(&self) -> paperclip_guardrails::HttpRequest<'_> {
        paperclip_guardrails::HttpRequest { method: self.method(), url: self.url() }
    }
}

impl RequestReport {
    fn note(&mut self, answer: &HttpResult) {
        match answer {
            Ok(response) => {
                (self.status, self.response_bytes) =
                    (Some(response.status), Some(response.body.len() as u64));
            }
            Err(error) => self.error = Some(Problem::new(error.kind.code(), &error.message)),
        }
        if !answer.as_ref().is_err_and(|error| !error.kind.may_have_arrived()) {
            self.state = RequestState::Sent;
        }
    }
}

/// A request as it is listed before anything is done with it.
///
/// Its URL could spell out a file that the tool has read, or a response. So the planner is told only the URL that it
/// gave itself, or the origin, and once a file has been read, nothing.
fn listing(context: &Context, call: &Call, request: &Outgoing, has_read_nothing: bool) -> RequestReport {
    let (url, secrets) = (request.url(), context.core.network.secrets_for(request, &call.tool));
    let without_fragment = |given: &str| given.split('#').next()?.parse().ok();
    let is_given = |value: &Value| value.as_str().and_then(without_fragment).as_ref() == Some(url);
    let is_named = call.args.as_object().is_some_and(|args| args.values().any(is_given));
    let told = if is_named { url.to_string() } else { url.origin().ascii_serialization() };
    RequestReport {
        method: request.method().to_owned(),
        url: url.to_string(),
        addresses: Vec::new(),
        state: RequestState::NotSent,
        verdict: Effect::Block,
        rule: None,
        request_bytes: request.body().len() as u64,
        status: None,
        response_bytes: None,
        error: None,
        contents: None,
        digest: context
            .author
            .keys()
            .hash_content(format!("{} {}", request.digest(), secrets.join(" ")).as_bytes()),
        secrets,
        told: has_read_nothing.then(|| format!("{} {}", request.method(), quoted(&told))),
    }
}

/// The verdict on a request, as far as it can be known without a lookup.
fn judge(context: &Context, grants: &Grants, request: &Outgoing, report: &mut RequestReport) -> Judgement {
    let (project, imagined) = (context.project(), &context.rehearsal.addresses);
    let verdict = match project.policy.judge_request(&grants.rules, &request.to_judge()) {
        verdict if verdict.effect == Effect::Block => verdict,
        _ if !project.trusted && !context.rehearsal.is_imagined => {
            built_in_block("The network needs the user to run `paperclip trust`.")
        }
        _ if !grants.writes && !request.is_safe() => built_in_block("The tool is declared to only read."),
        verdict => verdict,
    };
    let mut judgement = Judgement::on(verdict, subject(report));
    let imagined = || (!imagined.is_empty()).then(|| Addresses::at_port_of(request.url(), imagined.clone()));
    if let Some(addresses) = Addresses::without_lookup(request.url()).or_else(imagined) {
        route(project, &grants.rules, request, addresses, &mut judgement, report);
    }
    judgement
}

/// Lets the addresses count towards the verdict, and lists them.
fn route(
    project: &Project,
    rules: &Selection,
    request: &Outgoing,
    addresses: Addresses,
    judgement: &mut Judgement,
    report: &mut RequestReport,
) -> Option<Route> {
    report.addresses = addresses.iter().collect();
    judge_addresses(&project.policy, rules, &request.to_judge(), addresses, |verdict, refused| {
        let why = refused.map(|kind| format!(", as its host has {kind}, which no rule names"));
        judgement.overrule(verdict, || subject(report) + &why.unwrap_or_default());
    })
}

/// Judges each address, and what it leads to if it stands for another. A refused address comes with its kind.
pub(super) fn judge_addresses<'p>(
    policy: &'p Policy,
    rules: &Selection,
    request: &paperclip_guardrails::HttpRequest,
    addresses: Addresses,
    mut overrule: impl FnMut(Verdict<'p>, Option<&str>),
) -> Option<Route> {
    let forms = addresses.iter().flat_map(|ip| [ip, address::reached(ip)]);
    forms
        .filter_map(|ip| policy.judge_address(rules, request, ip))
        .for_each(|verdict| overrule(verdict, None));
    // A rule could name it, so this block is not a built-in one.
    let unnamed = Verdict { effect: Effect::Block, rule: None, reason: None };
    let route = addresses.check(|ip| policy.names_address(rules, request, ip));
    route.inspect_err(|kind| overrule(unnamed, Some(kind))).ok()
}

fn subject(report: &RequestReport) -> String {
    report.told.as_ref().map_or_else(|| "a request of this call".into(), |told| format!("the request {told}"))
}

fn not_sent() -> HttpError {
    HttpErrorKind::NotSent.because("The request was not sent, since this call is only previewed or is held.")
}
