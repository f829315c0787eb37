//! A stand-in for an identity provider and for a webhook's receiver, on loopback.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};

pub const AUDIENCE: &str = "https://gate.invalid";
/// As a status, it has the request left unanswered.
pub const SILENCE: u16 = 0;

pub struct Site {
    pub url: String,
    state: Arc<Mutex<Pages>>,
}

#[derive(Default)]
struct Pages {
    answers: HashMap<String, (u16, String)>,
    received: Vec<Received>,
    unanswered: Vec<TcpStream>,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

pub struct Key {
    pub id: &'static str,
    pub algorithm: Algorithm,
    pub signing: EncodingKey,
}

impl Site {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = Arc::clone(&site.state);
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| _ = answer(stream, &state))
        });
        site
    }

    /// One that can be discovered, and lists these keys.
    pub fn provider(keys: &[&Key]) -> Self {
        let site = Self::start();
        let metadata = json!({"issuer": site.url, "jwks_uri": format!("{}/keys", site.url)});
        site.set("/.well-known/openid-configuration", 200, metadata);
        site.list(keys);
        site
    }

    /// A redirect leads to `/elsewhere`.
    pub fn set(&self, path: &str, status: u16, body: impl ToString) {
        self.state.lock().unwrap().answers.insert(path.into(), (status, body.to_string()));
    }

    pub fn list(&self, keys: &[&Key]) {
        self.set("/keys", 200, json!({"keys": keys.iter().map(|key| key.public()).collect::<Vec<_>>()}));
    }

    pub fn received(&self, path: &str) -> Vec<Received> {
        self.state.lock().unwrap().received.iter().filter(|request| request.path == path).cloned().collect()
    }

    /// Its entry under `identity_providers`, with `more` settings.
    pub fn entry(&self, name: &str, more: &str) -> String {
        let grants = "{claim: scope, value: files, scopes: ['tool:*']}, \
            {claim: realm.groups, value: senior staff, scopes: [approve]}, {claim: role, value: staff, scopes: [audit]}";
        format!("  {name}: {{issuer: '{}', audience: '{AUDIENCE}', grants: [{grants}], {more}}}\n", self.url)
    }

    /// Those of a good token for alice, with `changes`. A null removes a claim.
    pub fn claims(&self, changes: Value) -> Value {
        let now = get_current_timestamp();
        let mut claims = json!({"iss": self.url, "aud": AUDIENCE, "sub": "alice", "iat": now, "exp": now + 900, "scope": "x files"});
        let all = claims.as_object_mut().unwrap();
        all.extend(changes.as_object().unwrap().clone());
        all.retain(|_, value| !value.is_null());
        claims
    }

    pub fn token(&self, key: &Key, changes: Value) -> String {
        key.sign(&self.claims(changes))
    }
}

impl Key {
    pub fn new(id: &'static str, algorithm: Algorithm) -> Self {
        let signing = match algorithm {
            Algorithm::EdDSA => {
                EncodingKey::from_ed_der(Ed25519KeyPair::generate().unwrap().to_pkcs8v1().unwrap().as_ref())
            }
            Algorithm::ES256 => {
                let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
                EncodingKey::from_ec_der(key.to_pkcs8v1().unwrap().as_ref())
            }
            Algorithm::HS256 => EncodingKey::from_secret(&[7; 32]).unwrap(),
            _ => {
                let key = aws_lc_rs::rsa::KeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
                // At this size, PKCS#8 is 26 bytes and then the key as PKCS#1 has it.
                EncodingKey::from_rsa_der(&key.as_der().unwrap().as_ref()[26..])
            }
        };
        Self { id, algorithm, signing }
    }

    pub fn public(&self) -> Value {
        let mut key = json!(Jwk::from_encoding_key(&self.signing, self.algorithm).unwrap());
        key["kid"] = json!(self.id);
        key
    }

    pub fn sign(&self, claims: &Value) -> String {
        let kid = Some(self.id.to_owned()).filter(|id| !id.is_empty());
        jsonwebtoken::encode(&Header { kid, ..Header::new(self.algorithm) }, claims, &self.signing).unwrap()
    }
}

fn answer(stream: TcpStream, state: &Mutex<Pages>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let mut head = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let path = head.next()?.split(' ').nth(1)?.to_owned();
    let header =
        |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let (headers, mut body): (HashMap<_, _>, _) = (head.filter_map(header).collect(), String::new());
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    (&mut stream).take(length).read_to_string(&mut body).ok()?;

    let mut state = state.lock().unwrap();
    let (status, page) = state.answers.get(&path).cloned().unwrap_or((404, String::new()));
    state.received.push(Received { path, headers, body });
    if status == SILENCE {
        state.unanswered.push(stream.into_inner());
        return None;
    }
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\nlocation: /elsewhere\r\ncontent-length");
    stream.get_mut().write_all(format!("{head}: {}\r\n\r\n{page}", page.len()).as_bytes()).ok()
}
