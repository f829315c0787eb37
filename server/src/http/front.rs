//! Where a request may come from: its peer, its Host and its Origin.

use std::net::IpAddr;
use std::time::Duration;

use axum::http::header::{HOST, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri};
use paperclip_runtime::ServeSettings;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::Error;
use super::failure::Failure;

pub(super) struct Front {
    /// Where callers reach the server, with no `/` at the end.
    pub(super) url: String,
    host: String,
    settings: ServeSettings,
}

/// Tokens must not cross a network in the clear.
pub(super) fn check_exposure(settings: &ServeSettings) -> Result<(), Error> {
    let (address, has_proxy) = (settings.listen, !settings.behind_proxy.is_empty());
    let is_local = address.ip().to_canonical().is_loopback();
    let mistake = if !is_local && settings.tls.is_none() && !has_proxy {
        format!(
            "{address} is not loopback, so tokens would cross the network in the clear. In paperclip.yaml, \
             set `serve.tls`, or name the proxy that ends TLS in `serve.behind_proxy`"
        )
    } else if (has_proxy || !is_local) && settings.url.is_none() {
        "set `serve.url` in paperclip.yaml to where callers reach the server, such as https://gate.example.com".into()
    } else {
        return Ok(());
    };
    Err(Error::Settings(mistake))
}

/// No credentials: another site's page must bring a token of its own, and cannot use the console's cookie.
pub(super) fn cors(origins: &[String]) -> CorsLayer {
    let own = ["mcp-session-id", "mcp-protocol-version", "idempotent-replayed"].map(HeaderName::from_static);
    CorsLayer::new()
        .allow_origin(AllowOrigin::list(origins.iter().filter_map(|origin| origin.parse().ok())))
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([[RETRY_AFTER, WWW_AUTHENTICATE].as_slice(), &own].concat())
        .max_age(Duration::from_secs(600))
}

impl Front {
    pub(super) fn new(settings: &ServeSettings) -> Self {
        let url =
            settings.url.clone().unwrap_or_else(|| format!("{}://{}", scheme(settings), settings.listen));
        let host = url.parse::<Uri>().ok().and_then(|url| url.host().map(str::to_owned));
        Self { url, host: host.unwrap_or_default(), settings: settings.clone() }
    }

    pub(super) fn check(&self, peer: IpAddr, headers: &HeaderMap) -> Result<(), Failure> {
        let (peer, proxies) = (peer.to_canonical(), &self.settings.behind_proxy);
        if !peer.is_loopback() && !proxies.is_empty() && !proxies.iter().any(|range| range.contains(&peer)) {
            let why = format!("Use {}. Only the peers in `serve.behind_proxy` may connect here.", self.url);
            return Err(Failure::new(StatusCode::FORBIDDEN, "not_through_proxy", why));
        }
        // A page whose name has been pointed at this machine still sends that name.
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let Some(host) =
            host.filter(|it| is_loopback(it.host()) || it.host().eq_ignore_ascii_case(&self.host))
        else {
            let why =
                "The Host is not this server's. Its name goes in `serve.url`, and a proxy must pass it on.";
            return Err(Failure::new(StatusCode::MISDIRECTED_REQUEST, "wrong_host", why));
        };
        if headers.get_all(ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(|it| self.allows(it, &host)))
        {
            return Ok(());
        }
        let why =
            "Pages of that origin may not call this server. The operator can list it in `serve.origins`.";
        Err(Failure::new(StatusCode::FORBIDDEN, "wrong_origin", why))
    }

    fn allows(&self, origin: &str, host: &Authority) -> bool {
        let is_local_page = is_loopback(host.host())
            && origin.split_once("://") == Some((scheme(&self.settings), host.as_str()));
        is_local_page || origin == self.url || self.settings.origins.iter().any(|listed| listed == origin)
    }
}

fn scheme(settings: &ServeSettings) -> &'static str {
    if settings.tls.is_some() { "https" } else { "http" }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    address.map_or_else(|_| host.eq_ignore_ascii_case("localhost"), |address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behind_a_proxy_no_other_peer_is_served() {
        let mut settings = ServeSettings::default();
        settings.url = Some("https://gate.invalid".into());
        settings.behind_proxy = vec!["192.0.2.0/28".parse().unwrap()];
        settings.listen = "192.0.2.1:7411".parse().unwrap();
        assert!(check_exposure(&settings).is_ok());
        let headers = HeaderMap::from_iter([(HOST, "gate.invalid".parse().unwrap())]);
        let served = |peer: &str| Front::new(&settings).check(peer.parse().unwrap(), &headers).is_ok();
        let peers = ["192.0.2.5", "::ffff:192.0.2.5", "127.0.0.1", "192.0.2.16", "2001:db8::1"];
        assert_eq!(peers.map(served), [true, true, true, false, false]);
    }
}
