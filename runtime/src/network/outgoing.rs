//! A request in the one form that is judged, logged, approved and sent.

use bytes::Bytes;
use bytesize::ByteSize;
use ureq::http::header::{AUTHORIZATION, COOKIE};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use url::Url;

use super::message::{Headers, HttpError, HttpErrorKind, HttpRequest, HttpResponse};
use crate::error::quoted;

const LONGEST_URL: usize = 8 << 10;
const LONGEST_METHOD: usize = 20;
const MOST_HEADERS: usize = 100;
const MOST_HEADER_BYTES: usize = 32 << 10;

/// These are about one connection, in either direction.
pub(super) const HOP_BY_HOP: [&str; 7] =
    ["connection", "http2-settings", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];
/// HTTP libraries add these unasked, so they are dropped and not refused.
const SET_BY_THE_BROKER: [&str; 4] = ["accept-encoding", "content-length", "expect", "host"];
/// Some servers take these in place of the method, the host or the path that was judged.
const OVERRIDES: [&str; 10] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-prefix",
    "x-host",
    "x-http-host-override",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

#[derive(Clone)]
pub(crate) struct Outgoing {
    pub(super) method: Method,
    url: Url,
    pub(super) uri: Uri,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    /// A redirect has led it away from the origin that the tool chose, so it gets no secret.
    pub(super) has_strayed: bool,
}

impl Outgoing {
    pub(crate) fn check(request: HttpRequest, largest_body: u64) -> Result<Self, HttpError> {
        if request.body.len() as u64 > largest_body {
            return Err(invalid(format!("A request's body can have at most {}.", ByteSize(largest_body))));
        }
        let (url, uri) = checked_url(&request.url, None)?;
        let (method, headers) = (checked_method(&request.method)?, checked_headers(request.headers)?);
        Ok(Self { method, url, uri, headers, body: request.body.into_vec().into(), has_strayed: false })
    }

    /// The request that `response` redirects to, if it does, as the Fetch standard has it.
    pub(crate) fn redirected(mut self, response: &HttpResponse) -> Option<Result<Self, HttpError>> {
        let becomes_get = match response.status {
            301 | 302 => self.method == Method::POST,
            303 => self.method != Method::HEAD,
            307 | 308 => false,
            _ => return None,
        };
        if becomes_get {
            (self.method, self.body) = (Method::GET, Bytes::new());
            for name in ["content-encoding", "content-language", "content-location", "content-type"] {
                self.headers.remove(name);
            }
        }
        Some(checked_url(response.header("location")?, Some(&self.url)).map(|(url, uri)| {
            if url.origin() != self.url.origin() {
                self.has_strayed = true;
                self.headers.remove(AUTHORIZATION);
                self.headers.remove(COOKIE);
            }
            Self { url, uri, ..self }
        }))
    }

    pub(crate) fn method(&self) -> &str {
        self.method.as_str()
    }

    pub(crate) fn url(&self) -> &Url {
        &self.url
    }

    pub(crate) fn body(&self) -> &[u8] {
        &self.body
    }

    /// In order of name. No secret is among them.
    pub(crate) fn headers(&self) -> Vec<(&str, &[u8])> {
        let mut headers: Vec<_> =
            self.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
        headers.sort_by_key(|(name, _)| *name);
        headers
    }

    /// Whether its method is one that is meant to change nothing.
    pub(crate) fn is_safe(&self) -> bool {
        self.method.is_safe()
    }

    /// The same for two requests only if their method, URL, headers and body are.
    pub(crate) fn digest(&self) -> String {
        let headers = self.headers().into_iter().flat_map(|(name, value)| [name.as_bytes(), value]);
        let line = [self.method().as_bytes(), self.url.as_str().as_bytes(), &self.body];
        crate::digest::sha256_of_all(line.into_iter().chain(headers))
    }
}

/// Whether the broker drops or refuses this header.
pub(super) fn is_reserved(name: &HeaderName) -> bool {
    is_dropped(name.as_str()) || OVERRIDES.contains(&name.as_str())
}

fn is_dropped(name: &str) -> bool {
    HOP_BY_HOP.contains(&name) || SET_BY_THE_BROKER.contains(&name) || name.starts_with("proxy-")
}

fn checked_url(given: &str, base: Option<&Url>) -> Result<(Url, Uri), HttpError> {
    let too_long = || invalid(format!("A URL can have at most {LONGEST_URL} bytes."));
    let not_a_url = |why: &dyn std::fmt::Display| {
        invalid(format!("{} is not a URL such as `https://example.com/page`: {why}.", quoted(given)))
    };
    if given.len() > LONGEST_URL {
        return Err(too_long());
    }
    let mut url = Url::options().base_url(base).parse(given).map_err(|why| not_a_url(&why))?;
    url.set_fragment(None);
    if !matches!(url.scheme(), "http" | "https") {
        return Err(not_a_url(&"only http and https can be used"));
    } else if !url.username().is_empty() || url.password().is_some() {
        return Err(invalid("A URL cannot hold a user name or a password. Remove what is before the `@`."));
    } else if url.as_str().len() > LONGEST_URL {
        return Err(too_long());
    }
    let uri = url.as_str().parse().map_err(|why| not_a_url(&why))?;
    Ok((url, uri))
}

/// `TRACE` and `TRACK` echo the request, and `CONNECT` would open a tunnel.
fn checked_method(given: &str) -> Result<Method, HttpError> {
    let is_word = |method: &&str| {
        method.len() <= LONGEST_METHOD && method.bytes().all(|byte| byte.is_ascii_alphabetic())
    };
    let method = Some(given).filter(is_word).map(str::to_ascii_uppercase);
    let method = method.filter(|method| !["CONNECT", "TRACE", "TRACK"].contains(&method.as_str()));
    method.and_then(|method| method.parse().ok()).ok_or_else(|| {
        invalid(format!("The method {} cannot be used. Use one such as `GET` or `POST`.", quoted(given)))
    })
}

fn checked_headers(given: Headers) -> Result<HeaderMap, HttpError> {
    let bytes: usize = given.iter().map(|(name, value)| name.len() + value.len()).sum();
    if given.len() > MOST_HEADERS || bytes > MOST_HEADER_BYTES {
        let size = ByteSize(MOST_HEADER_BYTES as u64);
        return Err(invalid(format!("A request can have at most {MOST_HEADERS} headers, of {size} in all.")));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let refused = |why| invalid(format!("The header {} {why}.", quoted(&name)));
        // CGI and its heirs take `_` for `-`.
        let as_read = name.to_ascii_lowercase().replace('_', "-");
        if OVERRIDES.contains(&as_read.as_str()) {
            return Err(refused("could override the method or the URL. Leave it out"));
        } else if !is_dropped(&as_read) {
            headers.append(
                name.parse::<HeaderName>().map_err(|_| refused("does not have a valid name"))?,
                HeaderValue::from_bytes(&value).map_err(|_| refused("has a control character in it"))?,
            );
        }
    }
    Ok(headers)
}

fn invalid(message: impl Into<String>) -> HttpError {
    HttpErrorKind::Invalid.because(message)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::network) fn outgoing(
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
    ) -> Result<Outgoing, HttpError> {
        let headers = headers.iter().map(|&(name, value)| (name.into(), Vec::from(value).into())).collect();
        let (method, url, body) = (method.into(), url.into(), Vec::from("body").into());
        Outgoing::check(HttpRequest { method, url, headers, body, follow_redirects: false }, 4)
    }

    pub(in crate::network) fn redirect(request: Outgoing, status: u16, to: &str) -> Outgoing {
        let headers = vec![("location".into(), Vec::from(to).into())];
        let response = HttpResponse { status, url: String::new(), headers, body: Default::default() };
        request.redirected(&response).unwrap().unwrap()
    }

    #[test]
    fn what_could_slip_past_a_rule_is_refused() {
        let long = format!("https://a.test/{}", "é".repeat(2000));
        for url in ["a.test", "file:///etc/passwd", "ftp://a.test", "https://a.test@b.test/", &long] {
            assert!(outgoing("GET", url, &[]).is_err(), "{url}");
        }
        for method in ["", "trace", "TRACK", "CONNECT", "GET /x", "GET\r\n"] {
            assert!(outgoing(method, "https://a.test", &[]).is_err(), "{method}");
        }
        let large = "x".repeat(MOST_HEADER_BYTES);
        for header in [
            ("X-HTTP-Method-Override", "DELETE"),
            ("x_method_override", "DELETE"),
            ("X-Original-URL", "/admin"),
            ("a", "b\r\nHost: b.test"),
            ("a: b", "c"),
            ("a", &large),
        ] {
            assert!(outgoing("GET", "https://a.test", &[header]).is_err(), "{}", header.0);
        }
    }

    #[test]
    fn a_tool_sets_neither_the_host_nor_the_framing() {
        let names = ["Host", "Content-Length", "Transfer_Encoding", "Upgrade", "Proxy-Authorization", "Kept"];
        let request =
            outgoing("post", "HTTPS://A.test:443/x/../y#z", &names.map(|name| (name, "1"))).unwrap();
        assert_eq!(request.headers(), [("kept", &b"1"[..])]);
        assert_eq!((request.method(), request.url().as_str()), ("POST", "https://a.test/y"));
    }

    #[test]
    fn a_redirect_to_another_origin_loses_the_credentials() {
        let request =
            outgoing("POST", "https://a.test/x", &[("authorization", "a"), ("cookie", "c")]).unwrap();
        let same = redirect(request.clone(), 307, "/y");
        assert_eq!((same.method(), same.headers().len(), same.body()), ("POST", 2, &b"body"[..]));
        for other in ["https://b.test/", "http://a.test/", "https://a.test:444/"] {
            let moved = redirect(request.clone(), 303, other);
            assert_eq!((moved.method(), moved.headers().len(), moved.body()), ("GET", 0, &b""[..]));
        }
    }
}
