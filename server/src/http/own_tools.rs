//! `authorize` and `report`: a plan that stops at each call which its caller runs.
//!
//! The plan is one job from start to end. It answers one request at each stop, and stands aside until the next comes.

mod tickets;

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use paperclip_runtime::{Authorized, Reported, Runner, Session};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;

pub(super) use self::tickets::Tickets;
use super::Service;
use super::auth::Caller;
use super::endpoint::{Access, Content, Endpoint};
use super::failure::Failure;
use super::plans::{Ran, json};
use super::scheduler::{Turn, lost, only_waits};

/// The request that waits for the plan's next stop, or for its end.
type Asker = oneshot::Sender<Result<Response, Failure>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AuthorizeOptions {
    /// The tools that this caller can run itself, between commas. By default, all that the operator has declared.
    runs: Option<String>,
}

/// A call for the caller to run and report, or else the end of the plan.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Step<'a> {
    Stop {
        authorized: &'a Authorized,
        /// What `report` takes. It is good once, for this caller in this session.
        ticket: &'a str,
        /// The seconds after which the call is logged as unreported.
        expires_in: u64,
    },
    End(Ran),
}

/// What came of an authorized call.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = [{"required": ["output"]}, {"required": ["error"]}]))]
struct CallOutcome {
    /// As `authorize`, or the last `report`, gave it.
    ticket: String,
    /// The result. One that is not an object becomes `{"content": RESULT}`.
    #[serde(default, deserialize_with = "given")]
    #[schemars(with = "Value", skip_serializing_if = "Option::is_none")]
    output: Option<Value>,
    /// Why the call failed, which the planner is told.
    #[serde(default, deserialize_with = "given")]
    #[schemars(with = "String", skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// A report, with all but its ticket passed over.
#[derive(Deserialize)]
struct Addressed {
    ticket: String,
}

struct Conversation {
    service: Arc<Service>,
    caller: Arc<Caller>,
    asker: Mutex<Option<Asker>>,
}

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::post("/api/v1/authorize", Access::Tools, authorize)
            .named("authorize", "Run a plan up to the first call that the caller runs itself")
            .idempotent()
            .query::<AuthorizeOptions>()
            .takes(Content::PlannerOutput)
            .answers(Content::json::<Step>())
            .fails(422, "The input was refused, or `runs` names a tool of the server's. Nothing ran."),
        Endpoint::post("/api/v1/report", Access::Tools, report)
            .named("report", "Say what came of an authorized call, and go on with its plan")
            .idempotent()
            .while_draining()
            .takes(Content::json::<CallOutcome>())
            .answers(Content::json::<Step>())
            .fails(404, "The ticket has been used, has run out, or is another's."),
    ]
}

/// The session as it is for a caller that `runs` these tools. A name that is also the server's would run that tool.
pub(super) fn with_runner(session: &Session, runs: Option<&str>, runner: Runner) -> Result<Session, Failure> {
    let Some(runs) = runs else { return Ok(session.with_runner(runner)) };
    let names: Vec<_> = runs.split(',').map(str::to_owned).collect();
    match session.tools().into_iter().find(|tool| names.contains(&tool.name)) {
        None => Ok(session.with_runner(runner.only(names))),
        Some(tool) => {
            let why = format!("`{}` is a tool that the server runs. Give your own another name.", tool.name);
            Err(Failure::new(StatusCode::UNPROCESSABLE_ENTITY, "name_taken", why))
        }
    }
}

async fn authorize(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    Query(AuthorizeOptions { runs }): Query<AuthorizeOptions>,
    input: Bytes,
) -> Result<Response, Failure> {
    let (asker, step) = oneshot::channel();
    let (served, asker) = (Arc::clone(&service), Mutex::new(Some(asker)));
    let conversation = Arc::new(Conversation { service: served, caller: Arc::clone(&caller), asker });
    let job = service.scheduler.run(&caller, move |turn| {
        let end = conversation.run(turn, &input, runs.as_deref());
        conversation.answer(end);
    });
    tokio::select! {
        Ok(step) = step => step,
        Err(failure) = job => Err(failure),
        else => Err(lost()),
    }
}

async fn report(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    body: Bytes,
) -> Result<Response, Failure> {
    // Not through the scheduler's queue, whose limits must not lose the result of a call that has been made.
    let step = tokio::task::spawn_blocking(move || {
        // A result takes many times its size in memory, so it is read only for a call that awaits one.
        let Addressed { ticket } = read_report(&body)?;
        service.tickets.check(&ticket, &caller.session)?;
        let CallOutcome { ticket, output, error } = read_report(&body)?;
        let reported = match (output, error) {
            (Some(output), None) => Reported::Output(output),
            (None, Some(error)) => Reported::Error(error),
            _ => return Err(invalid("A report has either `output` or `error`.".into())),
        };
        let (asker, step) = oneshot::channel();
        service.tickets.redeem(&ticket, &caller.session, reported, asker).map(|()| step)
    });
    step.await.map_err(|_| lost())??.await.map_err(|_| lost())?
}

fn read_report<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|why| invalid(format!("The report cannot be read: {why}.")))
}

fn invalid(why: String) -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, "invalid_request", why)
}

impl Conversation {
    fn run(self: &Arc<Self>, turn: &Turn, input: &[u8], runs: Option<&str>) -> Result<Response, Failure> {
        let plan = self.caller.session.parse(input)?;
        let (this, own_turn, is_aside) = (Arc::clone(self), turn.clone(), only_waits(&plan));
        let runner = Runner::new(move |call| match is_aside {
            true => this.hand_over(&call),
            false => own_turn
                .aside(|| this.hand_over(&call))
                .unwrap_or_else(|why| Reported::NotRun(why.problem.message)),
        });
        let session = with_runner(&self.caller.session, runs, runner)?;
        let report = turn.submit(&session, Ok(plan))??.wait()?;
        Ok(json(&Step::End(Ran { reply: Some(report.reply()), report })))
    }

    fn hand_over(&self, call: &Authorized) -> Reported {
        let not_run = || Reported::NotRun("Its caller was not there to be given it.".into());
        let Some(ticket) = self.service.tickets.issue(&self.caller.session) else { return not_run() };
        let stop =
            Step::Stop { authorized: call, ticket: ticket.id(), expires_in: call.time_to_report.as_secs() };
        if !self.answer(Ok(json(&stop))) {
            return not_run();
        }
        let Some((reported, asker)) = ticket.wait(call.time_to_report, &self.service.draining) else {
            return Reported::Nothing;
        };
        *self.asker.lock() = Some(asker);
        reported
    }

    /// Says whether a request was there to take it.
    fn answer(&self, step: Result<Response, Failure>) -> bool {
        self.asker.lock().take().is_some_and(|asker| asker.send(step).is_ok())
    }
}

/// So that `null` is a result like any other.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(value: D) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}
