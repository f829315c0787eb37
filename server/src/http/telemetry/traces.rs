//! OpenTelemetry traces over OTLP/HTTP: a span for each request, and below it one for each step of the gate.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt, TracerProvider};
use opentelemetry_http::{Bytes, HeaderExtractor, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Metadata, Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::notices::is_ours;
use super::{Exchange, variable};

const REQUEST: &str = "request";
const PARENT: HeaderName = HeaderName::from_static("traceparent");
const USUAL_COLLECTOR: &str = "http://localhost:4318";
const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
const FLUSH_WITHIN: Duration = Duration::from_secs(5);
const LONGEST_RESPONSE: u64 = 64 << 10;

pub(super) struct Traces(SdkTracerProvider);

/// Sends to the collector from the exporter's own thread, which may block.
#[derive(Debug)]
struct Collector(ureq::Agent);

impl Traces {
    /// Nothing is built, and no span is made, unless the environment asks for traces.
    pub(super) fn from_environment() -> Result<Option<Self>, String> {
        let is_on = match variable("OTEL_TRACES_EXPORTER").as_deref() {
            _ if variable("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true")) => false,
            None => otlp_setting("ENDPOINT").is_some(),
            Some("none") => false,
            Some("otlp") => true,
            Some(_) => return Err("$OTEL_TRACES_EXPORTER can be `otlp` or `none`".into()),
        };
        is_on.then(Self::start).transpose()
    }

    fn start() -> Result<Self, String> {
        if otlp_setting("PROTOCOL").is_some_and(|protocol| protocol != "http/protobuf") {
            return Err(
                "traces are sent only as `http/protobuf`; set $OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to that"
                    .into(),
            );
        }
        let timeout = otlp_setting("TIMEOUT")
            .and_then(|it| it.parse().ok())
            .map_or(USUAL_TIMEOUT, Duration::from_millis);
        let collector = otlp_setting("ENDPOINT").as_deref().unwrap_or(USUAL_COLLECTOR).parse();
        let collector = collector
            .map_err(|_| "$OTEL_EXPORTER_OTLP_ENDPOINT must be a URL, such as http://127.0.0.1:4318")?;
        let agent = paperclip_runtime::own_client(&collector, timeout);
        let exporter = SpanExporter::builder().with_http().with_http_client(Collector(agent));
        let exporter =
            exporter.build().map_err(|why| format!("the $OTEL_EXPORTER_OTLP_ variables are wrong: {why}"))?;
        let provider =
            SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource()).build();
        Ok(Self(provider))
    }

    pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        // A step outside any request would be a trace of its own.
        let is_wanted = |what: &Metadata, context: &Context<S>| {
            what.is_span() && is_ours(what) && (what.name() == REQUEST || context.lookup_current().is_some())
        };
        let spans = tracing_opentelemetry::layer().with_tracer(self.0.tracer("paperclip"));
        let spans =
            spans.with_location(false).with_threads(false).with_tracked_inactivity(false).with_target(false);
        spans.with_filter(dynamic_filter_fn(is_wanted))
    }

    /// A request that is not sampled has no span, and so its steps have none.
    pub(super) fn begin(&self, exchange: &mut Exchange, headers: &HeaderMap) -> Span {
        let span = tracing::info_span!(
            parent: None,
            REQUEST,
            otel.name = format!("{} {}", exchange.method, exchange.route),
            otel.kind = "server",
            http.request.method = exchange.method,
            http.route = exchange.route,
        );
        // Not `tracestate`, which is any text that a caller likes.
        let parent = HeaderMap::from_iter(headers.get(PARENT).map(|value| (PARENT, value.clone())));
        let _ = span.set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(&parent)));
        let context = span.context().span().span_context().clone();
        exchange.trace = Some(context.trace_id().to_string());
        if context.is_sampled() { span } else { Span::none() }
    }

    pub(super) fn end(span: &Span, exchange: &Exchange) {
        span.set_attribute("http.response.status_code", i64::from(exchange.status));
        if let Some(code) = &exchange.code {
            span.set_attribute("error.type", code.to_string());
        }
        if exchange.status >= 500 {
            span.set_status(Status::error(""));
        }
    }

    pub(super) fn close(&self) {
        // A failure to send has been logged.
        let _ = self.0.shutdown_with_timeout(FLUSH_WITHIN);
    }
}

fn resource() -> Resource {
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|it| it.contains("service.name"));
    if is_named { Resource::builder() } else { Resource::builder().with_service_name("paperclip") }.build()
}

fn otlp_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let response = self.0.run(request.map(Vec::from));
        if !response.as_ref().is_ok_and(|response| response.status().is_success()) {
            tracing::warn!("the collector did not take a batch of spans");
        }
        let (head, mut body) = response?.into_parts();
        Ok(Response::from_parts(head, body.with_config().limit(LONGEST_RESPONSE).read_to_vec()?.into()))
    }
}
