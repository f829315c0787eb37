//! A web server on loopback, which remembers what it is sent.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub struct Server {
    pub port: u16,
    /// Such as `http://127.0.0.1:1234`.
    pub origin: String,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    requests: Mutex<Vec<Received>>,
    connections: AtomicUsize,
}

#[derive(Clone, Debug)]
pub struct Received {
    /// Such as `GET /hello`.
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Server {
    pub fn start() -> Self {
        Self::listen("http://127.0.0.1", None)
    }

    /// One with a certificate for `name`, and the certificate of the authority that was made to sign it.
    pub fn with_tls(name: &str) -> (Self, String) {
        let (mut authority, its_key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "a test's authority");
        let root = pem::Pem::new("CERTIFICATE", authority.self_signed(&its_key).unwrap().der().to_vec());
        let (own, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        let own = own.signed_by(&key, &Issuer::new(authority, its_key)).unwrap();
        let config =
            ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config =
            config.with_single_cert(vec![own.into()], PrivateKeyDer::Pkcs8(key.serialize_der().into()));
        (Self::listen("https://localhost", Some(config.unwrap().into())), pem::encode(&root))
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    pub fn received(&self) -> Vec<Received> {
        self.seen.requests.lock().unwrap().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.received().into_iter().map(|request| request.line).collect()
    }

    pub fn connections(&self) -> usize {
        self.seen.connections.load(Ordering::SeqCst)
    }

    fn listen(start: &str, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, seen) = (listener.local_addr().unwrap().port(), Arc::<Seen>::default());
        let server = Self { port, origin: format!("{start}:{port}"), seen: Arc::clone(&seen) };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (seen, tls) = (Arc::clone(&seen), tls.clone());
                seen.connections.fetch_add(1, Ordering::SeqCst);
                std::thread::spawn(move || match tls {
                    Some(tls) => serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &seen),
                    None => serve(stream, &seen),
                });
            }
        });
        server
    }
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }
}

fn serve(stream: impl Read + Write, seen: &Seen) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let Some(line) = head.next() else { return Ok(()) };
        let headers =
            head.filter_map(|line| line.split_once(": ").map(|(name, it)| (name.to_lowercase(), it.into())));
        let line = line.trim_end_matches(" HTTP/1.1").to_owned();
        let mut request = Received { line, headers: headers.collect(), body: Vec::new() };
        request.body = vec![0; request.header("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut request.body)?;
        seen.requests.lock().unwrap().push(request.clone());

        let (status, headers, body) = answer(&request, &seen.requests.lock().unwrap().clone());
        let head = format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n", body.len());
        if request.line == "GET /drip" {
            return head.bytes().chain(body).try_for_each(|byte| {
                std::thread::sleep(Duration::from_millis(if byte == b'.' { 100 } else { 0 }));
                stream.get_mut().write_all(&[byte])
            });
        }
        let body = if request.line.starts_with("HEAD") { Vec::new() } else { body };
        stream.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
    }
}

fn answer(request: &Received, all: &[Received]) -> (u16, String, Vec<u8>) {
    let target = request.line.split_once(' ').unwrap().1;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let secret = all.iter().find_map(|request| request.header("authorization")).unwrap_or_default();
    let with = |header: &str, body: Vec<u8>| (200, format!("{header}\r\n"), body);
    let text = |body: String| with("content-type: text/plain", body.into());
    match path {
        "/301" | "/302" | "/303" | "/307" => {
            (path[1..].parse().unwrap(), format!("location: {query}\r\n"), vec![])
        }
        "/loop" => (302, "location: /loop\r\n".into(), vec![]),
        "/404" => (404, String::new(), "no such page".into()),
        "/page" => {
            with("content-type: text/html", "<script>x()</script><h1>Title</h1><a href=/a>A</a>".into())
        }
        "/old-page" => with("content-type: text/html", b"<meta charset=ISO-8859-1><p>caf\xe9".into()),
        "/image" => with("content-type: image/png", b"\x89PNG\0".into()),
        "/letters" => text("äbcdefghij".into()),
        "/large" => text("x".repeat(2 << 20)),
        "/drip" => text(".".repeat(600)),
        "/bomb" => with("content-encoding: gzip", gzip(&vec![0; 2 << 20])),
        "/echo/plain" => with(&format!("x-echo: {secret}"), format!("<{secret}>").into()),
        "/echo/gzip" => with("content-encoding: gzip", gzip(format!("<{secret}>").as_bytes())),
        "/echo/base64" => text(BASE64_STANDARD.encode(format!("<{secret}>"))),
        "/echo/json" => text(format!("<{}>", secret.replace('/', "\\/").replace('+', "\\u002B"))),
        "/echo/percent" => text(format!("<{}>", secret.replace('/', "%2F").replace('+', "%2b"))),
        "/echo/location" => (302, format!("location: {query}?{}\r\n", secret.replace(' ', "%20")), vec![]),
        "/echo/archive" => with("content-type: application/gzip", gzip(secret.repeat(9).as_bytes())),
        "/echo/brotli" => with("content-encoding: br", "unreadable".into()),
        "/echo/error" => with(&format!("content-encoding: {secret}"), "x".into()),
        _ => text(format!("answer {}", all.len())),
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
