//! Metrics, logs and traces. All three are made from an [`Exchange`], which has no room for what a caller sent.

mod log;
mod metrics;
mod notices;
mod ration;
mod traces;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Instant;

use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::Response;
use serde::Serialize;
use tracing::Span;
use tracing::subscriber::set_global_default;
use tracing_subscriber::layer::SubscriberExt;

use self::log::{Event, Level, Log};
use self::metrics::Metrics;
pub(super) use self::metrics::endpoints;
use self::ration::Ration;
use self::traces::Traces;
use super::Error;
use super::failure::Failure;

/// The route of a request that has none.
pub(super) const UNKNOWN: &str = "other";
/// The status of a request whose client went before its answer came, as nginx has it.
const HUNG_UP: u16 = 499;

pub(super) struct Telemetry {
    metrics: Metrics,
    log: Arc<Log>,
    ration: Ration,
    traces: Option<Traces>,
}

/// All that is kept of a request and its answer.
#[derive(Default, Serialize)]
struct Exchange {
    method: &'static str,
    /// As in the table of endpoints, with no id or query.
    route: &'static str,
    status: u16,
    microseconds: u64,
    /// The subject of a good token.
    #[serde(skip_serializing_if = "Option::is_none")]
    caller: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<String>,
    /// Why the server itself failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<String>,
    /// Earlier requests like it that have no line.
    #[serde(skip_serializing_if = "Option::is_none")]
    left_out: Option<NonZeroU64>,
}

/// A request that is under way. It is counted and logged when this is dropped.
pub(super) struct Observation<'a> {
    telemetry: &'a Telemetry,
    exchange: Exchange,
    began: Instant,
    pub(super) span: Span,
}

impl Telemetry {
    pub(super) fn from_environment() -> Result<Self, Error> {
        let least = match variable("PAPERCLIP_LOG").as_deref() {
            None | Some("info") => Level::Info,
            Some("warn") => Level::Warn,
            Some("error") => Level::Error,
            Some(_) => return Err(Error::Settings("$PAPERCLIP_LOG can be `info`, `warn` or `error`".into())),
        };
        let log = Log::start(least)?;
        let traces = Traces::from_environment().map_err(Error::Settings)?;
        let subscriber = tracing_subscriber::registry().with(notices::layer(&log));
        match &traces {
            // An embedder's own subscriber gets the notices instead.
            None => drop(set_global_default(subscriber)),
            Some(traces) => set_global_default(subscriber.with(traces.layer())).map_err(|_| {
                Error::Settings(
                    "this program has a `tracing` subscriber already; unset the $OTEL_ variables".into(),
                )
            })?,
        }
        Ok(Self { metrics: Metrics::new(), log, ration: Ration::default(), traces })
    }

    pub(super) fn observe(
        &self,
        method: &Method,
        route: &'static str,
        headers: &HeaderMap,
    ) -> Observation<'_> {
        let known = ["POST", "GET", "DELETE", "HEAD", "PUT", "PATCH", "OPTIONS"];
        let method = known.into_iter().find(|known| method == known).unwrap_or(UNKNOWN);
        let mut exchange = Exchange { method, route, status: HUNG_UP, ..Exchange::default() };
        let span =
            self.traces.as_ref().map_or_else(Span::none, |traces| traces.begin(&mut exchange, headers));
        Observation { telemetry: self, exchange, began: Instant::now(), span }
    }

    /// Sends the last spans and lines, but does not wait long for whoever takes them.
    pub(super) fn close(&self) {
        self.traces.iter().for_each(Traces::close);
        self.log.close();
    }
}

impl Drop for Telemetry {
    /// For a server that never got to serve.
    fn drop(&mut self) {
        self.close();
    }
}

impl Observation<'_> {
    pub(super) fn of_caller(&mut self, subject: &Arc<str>) {
        self.exchange.caller = Some(Arc::clone(subject));
    }

    pub(super) fn end(mut self, mut response: Response) -> Response {
        self.exchange.status = response.status().as_u16();
        if let Some(Failure { problem, cause, .. }) = response.extensions_mut().remove() {
            (self.exchange.code, self.exchange.cause) = (Some(problem.code), cause);
        }
        response
    }
}

impl Drop for Observation<'_> {
    fn drop(&mut self) {
        let (mut exchange, took) = (std::mem::take(&mut self.exchange), self.began.elapsed());
        exchange.microseconds = took.as_micros().try_into().unwrap_or(u64::MAX);
        self.telemetry.metrics.count(&exchange, took);
        if !self.span.is_none() {
            Traces::end(&self.span, &exchange);
        }
        if exchange.caller.is_none() || exchange.status == StatusCode::TOO_MANY_REQUESTS {
            let Some(left_out) = self.telemetry.ration.take(exchange.status, Instant::now()) else { return };
            exchange.left_out = NonZeroU64::new(left_out);
        }
        let level = match exchange.status {
            500.. => Level::Error,
            400.. => Level::Warn,
            _ if exchange.code.is_some() => Level::Warn,
            _ => Level::Info,
        };
        self.telemetry.log.add(level, Event::Request(exchange));
    }
}

/// An empty variable counts as unset, as OpenTelemetry has it.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
