//! The operator's secrets: where each may go, and its value, which is read when a request first needs it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ureq::http::{HeaderName, HeaderValue};
use url::Url;

use super::message::{HttpError, HttpErrorKind};
use super::outgoing::is_reserved;
use super::route::is_loopback;
use super::scrub::Scrubber;
use super::{Outgoing, Sender};
use crate::config::read_file;
use crate::error::quoted;
use crate::program::Program;

/// A shorter one would be found in responses by chance, and could be guessed from what is scrubbed.
const SHORTEST: usize = 8;
const LONGEST: usize = 16 << 10;
/// Tokens that a command prints tend to expire.
const COMMAND_IS_GOOD_FOR: Duration = Duration::from_secs(5 * 60);
/// Of each secret, so that one which has been replaced is still scrubbed.
const VALUES_REMEMBERED: usize = 4;

/// One entry of `secrets`. It does not hold the value.
#[derive(Clone)]
pub(crate) struct Secret {
    pub(crate) name: String,
    pub(crate) source: SecretSource,
    pub(crate) host: String,
    /// Without one, the scheme's own.
    pub(crate) port: Option<u16>,
    pub(crate) header: HeaderName,
    /// The header's value, with `{}` for the secret.
    pub(crate) format: String,
    /// Globs. Without them, every tool's requests get it.
    pub(crate) tools: Option<Vec<glob::Pattern>>,
}

#[derive(Clone)]
pub(crate) enum SecretSource {
    Environment(String),
    File(PathBuf),
    Command(Program),
}

pub(super) struct Secrets(Vec<Held>);

struct Held {
    secret: Secret,
    /// When it was last read. Locked meanwhile, so that calls which race run a command once.
    read_at: Mutex<Option<Instant>>,
    /// The latest is first.
    values: Mutex<Vec<Arc<str>>>,
}

impl Secret {
    /// Reads `host` or `host:port`.
    pub(crate) fn parse_host(given: &str) -> Option<(String, Option<u16>)> {
        let (host, port) = match given.rsplit_once(':').filter(|_| !given.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port != 0)?)),
            None => (given, None),
        };
        let host = url::Host::parse(host).ok()?.to_string();
        let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte));
        is_plain.then(|| (host.trim_end_matches('.').to_owned(), port))
    }

    pub(crate) fn parse_header(given: &str) -> Option<HeaderName> {
        given.parse().ok().filter(|name| !is_reserved(name))
    }

    fn is_bound_to_host_of(&self, url: &Url) -> bool {
        url.host_str().is_some_and(|host| host.trim_end_matches('.') == self.host)
    }

    fn goes_with(&self, request: &Outgoing, tool: &str) -> bool {
        let url = request.url();
        self.is_bound_to_host_of(url)
            && self.port.map_or(url.port().is_none(), |port| url.port_or_known_default() == Some(port))
            && (url.scheme() == "https" || is_loopback(url))
            && !request.has_strayed
            && self.tools.as_ref().is_none_or(|tools| tools.iter().any(|glob| glob.matches(tool)))
    }
}

impl Secrets {
    pub(super) fn new(secrets: Vec<Secret>) -> Self {
        let held = |secret| Held { secret, read_at: Mutex::default(), values: Mutex::default() };
        Self(secrets.into_iter().map(held).collect())
    }

    pub(super) fn names_for(&self, request: &Outgoing, tool: &str) -> Vec<String> {
        let added = self.0.iter().filter(|held| held.secret.goes_with(request, tool));
        added.map(|held| held.secret.name.clone()).collect()
    }

    /// Gives the request with its secrets, and what must be kept out of its response.
    pub(super) fn add_to(
        &self,
        mut request: Outgoing,
        sender: &Sender,
    ) -> Result<(Outgoing, Scrubber), HttpError> {
        let (url, mut is_bound) = (request.url().clone(), false);
        // A host may show one tool what it was sent for another, so those values are read too.
        for held in self.0.iter().filter(|held| held.secret.is_bound_to_host_of(&url)) {
            let (secret, value) = (&held.secret, held.value(sender.deadline));
            is_bound = true;
            if secret.goes_with(&request, &sender.tool) {
                let header = value.and_then(|value| as_header(&secret.format.replace("{}", &value)));
                let header = header.map_err(|why| {
                    let why = format!("The user must mend the secret `{}`: {why}.", secret.name);
                    HttpErrorKind::Unavailable.because(why)
                })?;
                request.headers.insert(secret.header.clone(), header);
            }
        }
        if is_bound {
            // An echo that came in pieces could not be recognised.
            for name in ["range", "if-range", "request-range"] {
                request.headers.remove(name);
            }
        }
        let values: Vec<_> = self.0.iter().flat_map(|held| held.values.lock().clone()).collect();
        Ok((request, Scrubber::new(&values, is_bound, sender.deadline)))
    }
}

impl Held {
    /// The error says nothing of the value, or of what a command printed.
    fn value(&self, deadline: Instant) -> Result<Arc<str>, String> {
        let mut read_at = self.read_at.try_lock_until(deadline).ok_or("reading it takes too long")?;
        let is_fresh = matches!(self.secret.source, SecretSource::Command(_))
            && read_at.is_some_and(|time| time.elapsed() < COMMAND_IS_GOOD_FOR);
        if let Some(value) = self.values.lock().first().filter(|_| is_fresh) {
            return Ok(Arc::clone(value));
        }
        let read = self.secret.source.read(deadline)?;
        let value = str::from_utf8(read.trim_ascii()).ok().filter(|value| is_usable(value));
        let value: Arc<str> = value
            .ok_or_else(|| format!("it must be one line of {SHORTEST} to {LONGEST} ASCII characters"))?
            .into();
        let mut values = self.values.lock();
        values.retain(|other| *other != value);
        values.insert(0, Arc::clone(&value));
        values.truncate(VALUES_REMEMBERED);
        *read_at = Some(Instant::now());
        Ok(value)
    }
}

impl SecretSource {
    pub(crate) fn read(&self, deadline: Instant) -> Result<Vec<u8>, String> {
        match self {
            Self::Environment(name) => std::env::var_os(name)
                .map(|value| value.into_encoded_bytes())
                .ok_or_else(|| format!("the variable {} is not set", quoted(name))),
            Self::File(path) => read_file(path, 2 * LONGEST as u64)
                .map_err(|why| format!("its file cannot be read, because of this: {why}")),
            Self::Command(program) => {
                let timeout = program.timeout.min(deadline.saturating_duration_since(Instant::now()));
                let printed = Program { timeout, ..program.clone() }.run(&[]);
                printed.map_err(|_| format!("{} failed or took too long. Run it to see why", program.shown()))
            }
        }
    }
}

fn is_usable(value: &str) -> bool {
    (SHORTEST..=LONGEST).contains(&value.len()) && value.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

fn as_header(value: &str) -> Result<HeaderValue, String> {
    let mut header = HeaderValue::from_str(value).map_err(|_| "it cannot be put in a header")?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use super::super::outgoing::tests::{outgoing, redirect};
    use super::*;

    fn bound_to(host: &str) -> Secret {
        let (host, port) = Secret::parse_host(host).unwrap();
        let (source, header) = (SecretSource::Environment("A".into()), Secret::parse_header("a").unwrap());
        let tools = Some(vec!["git*".parse().unwrap()]);
        Secret { name: "a".into(), source, host, port, header, format: "{}".into(), tools }
    }

    #[test]
    fn a_secret_goes_only_to_its_host_and_port_and_never_in_the_clear() {
        for (host, url, goes) in [
            ("API.test", "https://api.test/x", true),
            ("api.test", "https://api.test:443/", true),
            ("api.test:8443", "https://api.test:8443/", true),
            ("localhost:81", "http://localhost:81/", true),
            ("[::1]:81", "http://[::1]:81/", true),
            ("api.test", "http://api.test/", false),
            ("api.test:80", "http://api.test/", false),
            ("10.0.0.1", "http://10.0.0.1/", false),
            ("api.test", "https://api.test:8443/", false),
            ("api.test:8443", "https://api.test/", false),
            ("api.test", "https://a.api.test/", false),
            ("api.test", "https://api.test.b.test/", false),
        ] {
            let request = outgoing("GET", url, &[]).unwrap();
            assert_eq!(bound_to(host).goes_with(&request, "github"), goes, "{host} {url}");
            assert!(!bound_to(host).goes_with(&request, "fetch"));
        }
    }

    #[test]
    fn another_origin_cannot_steer_a_request_that_has_a_secret() {
        let steered = redirect(outgoing("POST", "https://b.test/", &[]).unwrap(), 307, "https://api.test/");
        assert!(!bound_to("api.test").goes_with(&steered, "github"));
    }
}
