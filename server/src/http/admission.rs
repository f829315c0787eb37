//! The checks that stand before every handler, in order.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::Route;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use tower::Service as _;
use tracing::Instrument;

use super::allowance::{Allowance, OpenRequest, keeping};
use super::connections::{Busy, Connection};
use super::endpoint::{Access, Endpoint};
use super::failure::Failure;
use super::telemetry::Observation;
use super::{Service, auth, idempotency, scheduler};

const TIME_FOR_A_BODY: Duration = Duration::from_secs(60);
/// A body that takes longer may have been held back past a revocation, so its token is checked again.
const TIME_FOR_A_PROMPT_BODY: Duration = Duration::from_millis(1);
/// For a request with no token, such as a sign-in.
const LARGEST_PUBLIC_BODY: usize = 16 << 10;

#[derive(Clone)]
pub(super) struct Admission {
    service: Arc<Service>,
    path: &'static str,
    access: Access,
    serves_while_draining: bool,
    is_idempotent: bool,
    handler: Route,
}

/// An answer that keeps its request open until the last of it has been written.
struct Outgoing {
    body: Body,
    allowance: Arc<Allowance>,
    /// It goes with the last bytes, which hyper takes whether or not the client is reading.
    request: Option<(OpenRequest, Busy)>,
}

impl Admission {
    pub(super) fn layer(
        service: &Arc<Service>,
        endpoint: &Endpoint,
    ) -> tower::layer::LayerFn<impl Fn(Route) -> Self + Clone + use<>> {
        let (service, &Endpoint { path, access, serves_while_draining, is_idempotent, .. }) =
            (Arc::clone(service), endpoint);
        tower::layer::layer_fn(move |handler| Self {
            service: Arc::clone(&service),
            path,
            access,
            serves_while_draining,
            is_idempotent,
            handler,
        })
    }

    async fn admit(
        mut self,
        request: Request,
        observation: &mut Observation<'_>,
    ) -> Result<Response, Failure> {
        let (service, (mut head, body)) = (Arc::clone(&self.service), request.into_parts());
        let overloaded =
            || Failure::unavailable("overloaded", "Every connection is in use. Try again shortly.");
        let connection = head.extensions.remove::<Arc<Connection>>().ok_or_else(overloaded)?;
        if self.access != Access::Probe {
            service.front.check(connection.peer, &head.headers)?;
            connection.has_room().then_some(()).ok_or_else(overloaded)?;
        }
        if !self.access.needs_token() {
            self.check_not_draining()?;
            let body = read(body, LARGEST_PUBLIC_BODY, None).await?;
            return Ok(self.handle(Request::from_parts(head, body.into())).await);
        }

        let caller = auth::identify(&service, &head, self.access).await?;
        observation.of_caller(&caller.allowance.subject);
        // Busy first, so that a drain either sees this request or is seen by it.
        let request =
            Some((caller.allowance.open_request()?, connection.begin_request().ok_or_else(overloaded)?));
        self.check_not_draining()?;
        let identified = Instant::now();
        let body = read(body, service.allowances.largest_body, Some(&caller.allowance)).await?;
        if identified.elapsed() > TIME_FOR_A_PROMPT_BODY {
            auth::check_again(&service, &head, &caller).await?;
        }
        head.extensions.insert(Arc::clone(&caller));
        let allowance = Arc::clone(&caller.allowance);
        let send = |response: Response| response.map(|body| Body::new(Outgoing { body, allowance, request }));
        if self.is_idempotent && head.headers.contains_key(idempotency::KEY) {
            let once = async move {
                let handle = |request| async move { self.handle(request).await };
                idempotency::once(&service, &caller, (head, body), handle).await.map(send)
            };
            return tokio::spawn(once.in_current_span()).await.map_err(|_| scheduler::lost())?;
        }
        Ok(send(self.handle(Request::from_parts(head, body.into())).await))
    }

    fn check_not_draining(&self) -> Result<(), Failure> {
        if self.serves_while_draining || !self.service.draining.is_cancelled() {
            return Ok(());
        }
        Err(Failure::unavailable("shutting_down", "The server is shutting down. Try again shortly."))
    }

    /// axum's extractors refuse in plain text, which is put into the form of every other refusal.
    async fn handle(&mut self, mut request: Request) -> Response {
        // The body has been read within our own limit.
        DefaultBodyLimit::disable().apply(&mut request);
        let Ok(response) = self.handler.call(request).await;
        let is_text = |kind: &HeaderValue| kind.as_bytes().starts_with(b"text/plain");
        if !response.status().is_client_error() || !response.headers().get(CONTENT_TYPE).is_some_and(is_text)
        {
            return response;
        }
        let why = axum::body::to_bytes(response.into_body(), LARGEST_PUBLIC_BODY).await.unwrap_or_default();
        Failure::new(StatusCode::BAD_REQUEST, "invalid_request", String::from_utf8_lossy(&why))
            .into_response()
    }
}

impl tower::Service<Request> for Admission {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let admission = self.clone();
        Box::pin(async move {
            let service = Arc::clone(&admission.service);
            let mut observation =
                service.telemetry.observe(request.method(), admission.path, request.headers());
            let span = observation.span.clone();
            let mut response =
                admission.admit(request, &mut observation).instrument(span).await.into_response();
            let headers = response.headers_mut();
            headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
            headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
            Ok(observation.end(response))
        })
    }
}

/// The body counts against its caller for as long as it is kept, so a job keeps it until its end.
async fn read(mut body: Body, largest: usize, allowance: Option<&Arc<Allowance>>) -> Result<Bytes, Failure> {
    let (mut bytes, mut held) = (Vec::new(), allowance.map(|allowance| allowance.hold(0)));
    let whole = async {
        loop {
            // A stated length is refused before any of the body is asked for.
            if bytes.len() as u64 + body.size_hint().lower() > largest as u64 {
                let why = format!("The body is over {largest} bytes. Send less at once.");
                return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", why));
            }
            allowance.map_or(Ok(()), |allowance| allowance.check_room())?;
            let Some(frame) = body.frame().await else { return Ok(()) };
            let cut_off =
                |_| Failure::new(StatusCode::BAD_REQUEST, "invalid_request", "The body was cut off.");
            let data = frame.map_err(cut_off)?.into_data().unwrap_or_default();
            held.iter_mut().for_each(|held| held.add(data.len()));
            bytes.extend_from_slice(&data);
        }
    };
    let late =
        |_| Failure::new(StatusCode::REQUEST_TIMEOUT, "slow_body", "The body took over a minute to come.");
    tokio::time::timeout(TIME_FOR_A_BODY, whole).await.map_err(late)??;
    let Some(allowance) = allowance else { return Ok(bytes.into()) };
    let room = allowance.room_to_parse(bytes.len()).await;
    Ok(keeping(bytes, (held, room)))
}

impl HttpBody for Outgoing {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let counted = |data: Bytes| {
            let request = if self.body.is_end_stream() { self.request.take() } else { None };
            let held = (self.allowance.hold(data.len()), request);
            keeping(data, held)
        };
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(counted))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
