//! `serve`: where the HTTP door listens, whom it answers, and how much it takes.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use ipnet::IpNet;
use paperclip_guardrails::{Field, LoadError, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::log::Origin;
use super::{SIZE, or_default, size};
use crate::validator::MAX_INPUT;

/// The configuration's `serve`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServeSettings {
    /// The address and port to listen on.
    pub listen: SocketAddr,
    /// Where callers on other machines reach the server: `https://`, a host and perhaps a port.
    pub url: Option<String>,
    /// Without it, the server speaks plain HTTP.
    pub tls: Option<TlsFiles>,
    /// The addresses of the proxies that end TLS in front of the server.
    pub behind_proxy: Vec<IpNet>,
    /// The origins of other sites whose pages may call the server.
    pub origins: Vec<String>,
    /// Bytes in a request's body.
    pub body: usize,
    /// Requests in a second, from one caller.
    pub requests_per_second: u32,
    /// Connections that are open at once.
    pub connections: usize,
    /// Worker processes, and so calls that run at once.
    pub workers: usize,
}

/// A certificate chain and its private key, each in PEM form.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    /// The file of the server's certificate, followed by any intermediate ones.
    pub certificate: PathBuf,
    /// The file of its private key. No tool can read it.
    pub key: PathBuf,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Serve {
    /// The address and port to listen on. By default, 127.0.0.1:7411. Any but loopback needs `url`, and `tls` or `behind_proxy`.
    listen: Field<String>,
    /// Where callers reach the server, such as <https://gate.example.com>. Requests for another host are refused.
    url: Field<String>,
    /// The certificate and key to serve HTTPS with.
    tls: Field<TlsFiles>,
    /// The addresses or ranges of the proxies that end TLS in front of the server, such as 10.0.0.0/24. No other peer is served.
    #[schemars(with = "Vec<String>")]
    behind_proxy: Field<Vec<Spanned<String>>>,
    /// Other sites whose pages may call the server, such as <https://app.example.com>. By default, none.
    #[schemars(with = "Vec<String>")]
    origins: Field<Vec<Spanned<String>>>,
    /// How much the server takes. One caller gets at most a quarter of the connections and the workers.
    limits: Field<ServeLimits>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ServeLimits {
    /// The size of a request's body. By default, and at most, 16MiB.
    #[schemars(extend("type" = SIZE))]
    body: Field<String>,
    /// Requests in a second, from one caller. By default, 50000.
    requests_per_second: Field<u32>,
    /// Connections that are open at once. By default, 4096.
    connections: Field<u32>,
    /// Worker processes, and so calls that run at once. By default, 48.
    workers: Field<u32>,
}

impl Default for ServeSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 7411).into(),
            url: None,
            tls: None,
            behind_proxy: Vec::new(),
            origins: Vec::new(),
            body: MAX_INPUT,
            requests_per_second: 50_000,
            connections: 4096,
            workers: 48,
        }
    }
}

impl ServeSettings {
    /// Reads an address as `listen` takes it. The error says what to write.
    pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
        let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
        let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
        address.map_err(|_| "write an IP address and a port, such as `127.0.0.1:7411` or `[::]:443`")
    }

    /// Whether anyone but this machine's own programs is let in.
    pub(crate) fn reaches_out(&self) -> bool {
        self.url.is_some() || self.tls.is_some() || !self.behind_proxy.is_empty() || !self.origins.is_empty()
    }
}

impl Origin<'_> {
    pub(super) fn serve(&self, serve: Serve) -> Result<ServeSettings, LoadError> {
        let (usual, limits) = (ServeSettings::default(), or_default(serve.limits));
        let listen = |given: Spanned<String>| {
            ServeSettings::parse_address(&given.value).map_err(|why| self.fault(&given, why))
        };
        let in_folder = |file: &PathBuf| self.path(&file.to_string_lossy());
        let body = size(self.source, limits.body, 1 << 10..=MAX_INPUT as u64)?;
        Ok(ServeSettings {
            listen: serve.listen.0.map_or(Ok(usual.listen), listen)?,
            url: serve.url.0.map(|given| self.site(&given, &["https"])).transpose()?,
            tls: serve.tls.0.map(|Spanned { value, .. }| TlsFiles {
                certificate: in_folder(&value.certificate),
                key: in_folder(&value.key),
            }),
            behind_proxy: or_default(serve.behind_proxy)
                .iter()
                .map(|it| self.range(it))
                .collect::<Result<_, _>>()?,
            origins: or_default(serve.origins)
                .iter()
                .map(|given| self.site(given, &["https", "http"]))
                .collect::<Result<_, _>>()?,
            body: body.map_or(usual.body, |bytes| bytes as usize),
            requests_per_second: self
                .count(limits.requests_per_second, 1..=1_000_000)?
                .unwrap_or(usual.requests_per_second),
            connections: self
                .count(limits.connections, 4..=1_000_000)?
                .map_or(usual.connections, |it| it as usize),
            workers: self.count(limits.workers, 1..=4096)?.map_or(usual.workers, |it| it as usize),
        })
    }

    /// As a browser would write it in an `Origin` header.
    fn site(&self, given: &Spanned<String>, schemes: &[&str]) -> Result<String, LoadError> {
        let url = Url::parse(&given.value).ok().filter(|url| schemes.contains(&url.scheme()));
        let site = url.map(|url| (url.origin().ascii_serialization(), url));
        let bare = site.filter(|(site, url)| url.as_str() == format!("{site}/") && !site.contains('*'));
        let remedy =
            "write `https://`, one host and perhaps a port, with no path, such as `https://example.com`";
        bare.map(|(site, _)| site).ok_or_else(|| self.fault(given, remedy))
    }

    fn range(&self, given: &Spanned<String>) -> Result<IpNet, LoadError> {
        let range = given.value.parse().or_else(|_| given.value.parse::<IpAddr>().map(IpNet::from));
        range.map_err(|_| self.fault(given, "write an IP address, or a range such as `10.0.0.0/24`"))
    }

    fn count(&self, given: Field<u32>, range: RangeInclusive<u32>) -> Result<Option<u32>, LoadError> {
        let remedy = || format!("write a number from {} to {}", range.start(), range.end());
        let checked = |given: Spanned<u32>| {
            if range.contains(&given.value) { Ok(given.value) } else { Err(self.fault(&given, remedy())) }
        };
        given.0.map(checked).transpose()
    }
}
