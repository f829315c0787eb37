//! Prometheus metrics. Each label's value is a word of our own source, so their number is bounded.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Registry, Unit};

use super::Exchange;
use crate::http::Service;
use crate::http::endpoint::{Access, Content, Endpoint};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const SECONDS: [f64; 16] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];

type ByLabel<Value, Metric> = Family<[(&'static str, Value); 1], Metric>;

pub(super) struct Metrics {
    requests: Family<Answered, Counter>,
    durations: ByLabel<&'static str, Histogram>,
    refusals: ByLabel<String, Counter>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Answered {
    method: &'static str,
    route: &'static str,
    status: u16,
}

pub(in crate::http) fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/metrics", Access::Scope("metrics"), scrape)
            .while_draining()
            .named("metrics", "Counts, latencies and load, for Prometheus")
            .answers(Content::Text(OPEN_METRICS)),
    ]
}

impl Metrics {
    pub(super) fn new() -> Self {
        let durations = Family::new_with_constructor((|| Histogram::new(SECONDS)) as fn() -> _);
        Self { requests: Family::default(), durations, refusals: Family::default() }
    }

    pub(super) fn count(&self, &Exchange { method, route, status, ref code, .. }: &Exchange, took: Duration) {
        self.requests.get_or_create(&Answered { method, route, status }).inc();
        self.durations.get_or_create(&[("route", route)]).observe(took.as_secs_f64());
        if let Some(code) = code {
            self.refusals.get_or_create(&[("code", code.clone())]).inc();
        }
    }
}

/// It waits in no queue, so that a full server can still say that it is full.
async fn scrape(State(service): State<Arc<Service>>) -> Response {
    let Metrics { requests, durations, refusals } = &service.telemetry.metrics;
    let mut all = Registry::with_prefix("paperclip");
    all.register("http_requests", "Requests that have been answered", requests.clone());
    all.register_with_unit(
        "http_request_duration",
        "Time to an answer's head",
        Unit::Seconds,
        durations.clone(),
    );
    all.register("refusals", "Requests that got an error in place of a result", refusals.clone());

    let (calls, load) = (Family::<_, Counter>::default(), service.scheduler.load());
    for (verdict, status, count) in service.gate.calls_so_far() {
        calls.get_or_create(&[("verdict", verdict.as_str()), ("status", status.as_str())]).inc_by(count);
    }
    all.register("calls", "Tool calls that have been through the gate", calls);
    let dropped = ConstCounter::new(service.telemetry.log.dropped_in_all());
    all.register("log_lines_dropped", "Lines that standard error was too slow for", dropped);
    for (name, meaning, value) in [
        ("connections", "Open connections", service.connections.count()),
        (
            "open_requests",
            "Requests with a good token that are not answered in full",
            service.connections.open_requests(),
        ),
        ("jobs_queued", "Jobs that wait their turn", load.queued),
        ("jobs_running", "Jobs that are running", load.running),
        ("jobs_waiting", "Jobs that wait for a person or a caller", load.aside),
        ("workers", "Sandboxed processes, busy or idle", service.gate.workers()),
    ] {
        all.register(name, meaning, ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)));
    }

    let mut body = String::new();
    // Writing to a string cannot fail.
    let _ = text::encode(&mut body, &all);
    ([(CONTENT_TYPE, OPEN_METRICS)], body).into_response()
}
