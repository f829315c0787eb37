//! `paperclip:tool/http`, which forwards to the supervisor's network broker.

use wasmtime::Result;

use super::bindings::paperclip::tool::http::{Host, Request, Response};
use super::files::Files;
use crate::network::message::{HttpRequest, HttpResponse, HttpResult};
use crate::sandbox::protocol::FromWorker;

impl Host for Files {
    fn send(&mut self, request: Request) -> Result<Result<Response, String>> {
        let Request { method, url, headers, body, follow_redirects } = request;
        let headers = headers.into_iter().map(|(name, value)| (name, value.into_bytes().into())).collect();
        let request = HttpRequest { method, url, headers, body: body.into(), follow_redirects };
        let answer: HttpResult = self.exchange(&FromWorker::Http(request))?;
        Ok(answer.map_err(|error| error.message).map(|HttpResponse { status, url, headers, body }| {
            let headers =
                headers.into_iter().map(|(name, value)| (name, String::from_utf8_lossy(&value).into()));
            Response { status, url, headers: headers.collect(), body: body.into_vec() }
        }))
    }
}
