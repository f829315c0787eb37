//! Requests that Paperclip makes for itself, to addresses that the operator has named.

use std::time::Duration;

use ureq::Agent;
use url::{Host, Url};

use super::client_settings;

/// Reads an address that nobody on the way can answer for, or listen to.
pub(crate) fn own_url(given: &str) -> Result<Url, &'static str> {
    let url = Url::parse(given).ok().filter(|url| url.has_host() && url.fragment().is_none());
    match url {
        Some(url) if !url.username().is_empty() || url.password().is_some() => {
            Err("an address takes no password here; remove what comes before the `@`")
        }
        Some(url) if url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url)) => Ok(url),
        Some(_) => Err("only an address on this machine may use http; write `https://`"),
        None => Err("this is not an address; write it as `https://host/path`"),
    }
}

/// It follows no redirect, and uses the environment's proxy for other machines.
pub fn own_client(url: &Url, timeout: Duration) -> Agent {
    let settings = client_settings().timeout_global(Some(timeout));
    if is_loopback(url) { settings.proxy(None) } else { settings }.build().into()
}

/// Names under `localhost` do not count, since the system's resolver may ask others about those.
fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}
