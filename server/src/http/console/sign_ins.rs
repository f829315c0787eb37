//! Who is signed in. A token is traded for two secrets, and a request must bring both.
//!
//! The cookie is HttpOnly, so no script can carry it off. But a browser sends it to every port of the host, and with
//! requests that other pages start. The key is in the origin's own storage, and travels in a header that no other
//! page can set.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::header::{COOKIE, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use cookie::{Cookie, SameSite};
use parking_lot::Mutex;

use super::secret::{derive, generate};
use crate::http::failure::Failure;

const KEY_HEADER: &str = "paperclip-console-key";
/// A sign-in opens only what the console uses. It can run no tool, whatever its token could.
const PATHS: [&str; 4] = ["/api/v1/approvals", "/api/v1/audit/", "/api/v1/explain", "/api/v1/console/"];
const LASTS_AT_MOST: Duration = Duration::from_secs(24 * 60 * 60);
const MOST_OF_A_SUBJECT: usize = 16;
const MOST: usize = 4096;

pub(in crate::http) struct SignIns {
    /// By what is derived from the key.
    all: Mutex<HashMap<Vec<u8>, SignIn>>,
    is_https: bool,
}

struct SignIn {
    /// Derived from the cookie.
    cookie: Vec<u8>,
    subject: Arc<str>,
    token: Arc<str>,
    began: Instant,
}

impl SignIns {
    /// `url` is where callers reach the server.
    pub(in crate::http) fn new(url: &str) -> Self {
        Self { all: Mutex::default(), is_https: url.starts_with("https:") }
    }

    /// The token that a request's cookie and key stand for. It has yet to be checked, like any other.
    pub(in crate::http) fn token(&self, path: &str, headers: &HeaderMap) -> Option<Arc<str>> {
        let (_, token) = self.find(headers)?;
        PATHS.iter().any(|open| path.starts_with(open)).then_some(token)
    }

    /// Gives the `Set-Cookie` header and the key. A sign-in that the request came with is ended.
    pub(super) fn begin(
        &self,
        headers: &HeaderMap,
        subject: &Arc<str>,
        token: &str,
    ) -> Result<(String, String), Failure> {
        let no_secret =
            |_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "io", "The server has no randomness.");
        let (cookie, key) = (generate().map_err(no_secret)?, generate().map_err(no_secret)?);
        self.end(headers);

        let mut all = self.all.lock();
        all.retain(|_, it| it.began.elapsed() < LASTS_AT_MOST);
        let mut own: Vec<_> = all.values().filter(|it| it.subject == *subject).map(|it| it.began).collect();
        own.sort();
        if let Some(last_to_go) = own.iter().rev().nth(MOST_OF_A_SUBJECT - 1) {
            all.retain(|_, it| it.subject != *subject || it.began > *last_to_go);
        }
        if all.len() >= MOST {
            return Err(Failure::unavailable("overloaded", "Too many people are signed in to the console."));
        }
        let (subject, token, began) = (Arc::clone(subject), token.into(), Instant::now());
        all.insert(derive("key", &key), SignIn { cookie: derive("cookie", &cookie), subject, token, began });
        Ok((self.set_cookie(headers, cookie, LASTS_AT_MOST), key))
    }

    /// Gives the `Set-Cookie` header that removes the cookie, if the request was signed in.
    pub(super) fn end(&self, headers: &HeaderMap) -> Option<String> {
        let (key, _) = self.find(headers)?;
        self.all.lock().remove(&key);
        Some(self.set_cookie(headers, String::new(), Duration::ZERO))
    }

    /// Any cookie of the name will do, since a page on another port can add one of its own.
    fn find(&self, headers: &HeaderMap) -> Option<(Vec<u8>, Arc<str>)> {
        let (key, name) = (derive("key", headers.get(KEY_HEADER)?), self.cookie_name(headers));
        let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let cookies = lines.flat_map(Cookie::split_parse).flatten().filter(|cookie| cookie.name() == name);
        let cookies: Vec<_> = cookies.map(|cookie| derive("cookie", cookie.value())).collect();
        let all = self.all.lock();
        let found =
            all.get(&key).filter(|it| cookies.contains(&it.cookie) && it.began.elapsed() < LASTS_AT_MOST)?;
        Some((key, Arc::clone(&found.token)))
    }

    fn set_cookie(&self, headers: &HeaderMap, value: String, lasts: Duration) -> String {
        let cookie = Cookie::build((self.cookie_name(headers), value)).path("/").secure(self.is_https);
        cookie
            .http_only(true)
            .same_site(SameSite::Strict)
            .max_age(lasts.try_into().unwrap_or_default())
            .to_string()
    }

    /// With the port, or two servers on one host would sign each other's viewers out.
    fn cookie_name(&self, headers: &HeaderMap) -> String {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let port = host.and_then(|host| host.port_u16()).map(|port| format!("-{port}")).unwrap_or_default();
        format!("{}paperclip{port}", if self.is_https { "__Host-" } else { "" })
    }
}
