//! `wasi:http`, whose requests go whole to the supervisor's network broker. As in WASI, no redirect is followed.

use http_body_util::{BodyExt, Full};
use ureq::http::{Request, Response};
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

use super::files::Files;
use super::instance::Guest;
use crate::network::message::{HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResult};
use crate::sandbox::protocol::FromWorker;

/// Many guests write the whole body before they send the request, 4 KiB at a time.
const WRITES_BUFFERED: usize = 1 << 14;

type Pending<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

pub(super) struct WasiHttp {
    context: WasiHttpCtx,
    broker: ToBroker,
}

#[derive(Clone)]
struct ToBroker {
    files: Files,
    largest_body: u64,
}

impl WasiHttp {
    pub(super) fn new(files: Files, largest_body: u64) -> Self {
        Self { context: WasiHttpCtx::new(), broker: ToBroker { files, largest_body } }
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.http.broker, table: &mut self.table, ctx: &mut self.http.context }
    }
}

impl WasiHttpHooks for ToBroker {
    /// The guest's time-outs are ignored: the call's deadline bounds the request.
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(Response<WasiBody>, Pending<()>)> {
        let broker = self.clone();
        Box::new(async move { Ok((broker.send(request).await?, Box::new(async { Ok(()) }) as Pending<()>)) })
    }

    fn p2_outgoing_body_buffer_chunks(&mut self) -> usize {
        WRITES_BUFFERED
    }
}

impl ToBroker {
    async fn send(self, request: Request<WasiBody>) -> Result<Response<WasiBody>, Error> {
        let ((head, mut frames), mut body) = (request.into_parts(), Vec::new());
        while let Some(frame) = frames.frame().await {
            body.extend_from_slice(&frame?.into_data().unwrap_or_default());
            if body.len() as u64 > self.largest_body {
                return Err(Error::HttpRequestBodySize(Some(body.len() as u64)));
            }
        }
        let headers =
            head.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec().into()));
        let (method, url, headers) = (head.method.to_string(), head.uri.to_string(), headers.collect());
        let request = HttpRequest { method, url, headers, body: body.into(), follow_redirects: false };

        let answer = self.files.exchange::<HttpResult>(&FromWorker::Http(request)).map_err(|fault| {
            self.files.fail_at_the_end(fault);
            Error::InternalError(None)
        })?;
        let HttpResponse { status, headers, body, .. } = answer.map_err(in_wasi_terms)?;
        let head = headers.into_iter().fold(Response::builder().status(status), |head, (name, value)| {
            head.header(name, value.into_vec())
        });
        let body = Full::from(body.into_vec()).map_err(Error::from).boxed_unsync();
        head.body(body).map_err(|_| Error::HttpProtocolError)
    }
}

fn in_wasi_terms(HttpError { kind, message }: HttpError) -> Error {
    match kind {
        HttpErrorKind::Blocked | HttpErrorKind::NotSent => Error::HttpRequestDenied,
        HttpErrorKind::NameNotFound => Error::DestinationNotFound,
        HttpErrorKind::NoConnection => Error::ConnectionRefused,
        HttpErrorKind::Tls => Error::TlsCertificateError,
        HttpErrorKind::Timeout => Error::HttpResponseTimeout,
        HttpErrorKind::TooLarge => Error::HttpResponseBodySize(None),
        HttpErrorKind::BadResponse => Error::HttpProtocolError,
        HttpErrorKind::Invalid | HttpErrorKind::TooMany | HttpErrorKind::Unavailable => {
            Error::InternalError(Some(message))
        }
    }
}
