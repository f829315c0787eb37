//! Getting a provider's JWK Set, and reading the keys in it that can check a token.

use std::time::Duration;

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::KeySource;
use crate::config::read_file;
use crate::digest;
use crate::error::quoted;
use crate::network::{own_client, own_url};

const LARGEST_DOCUMENT: u64 = 256 << 10;
const MOST_KEYS: usize = 100;
const TIME_FOR_A_REQUEST: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Key {
    pub(super) id: Option<String>,
    /// The key decides, and a token can only choose among these.
    pub(super) algorithms: Vec<Algorithm>,
    pub(super) checking: DecodingKey,
    pub(super) fingerprint: String,
}

#[derive(Deserialize)]
struct Set {
    keys: Vec<Value>,
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    jwks_uri: String,
}

/// A set with no key of use is an answer too: the provider has withdrawn them all.
pub(super) fn load(source: &KeySource, issuer: &str) -> Result<Vec<Key>, String> {
    let set: Set = match source {
        KeySource::File(path) => {
            parse(&read_file(path, LARGEST_DOCUMENT).map_err(|why| format!("its `jwks_file`: {why}"))?)?
        }
        KeySource::Url(url) => get(url)?,
        KeySource::Discovery(issuers_url) => get(&discover(issuers_url, issuer)?)?,
    };
    if set.keys.len() > MOST_KEYS {
        return Err(format!("it lists more than {MOST_KEYS} keys"));
    }
    Ok(set.keys.into_iter().filter_map(usable).collect())
}

/// By OpenID Connect Discovery, or else RFC 8414.
fn discover(url: &Url, issuer: &str) -> Result<Url, String> {
    let (path, mut first, mut second) = (url.path().trim_end_matches('/'), url.clone(), url.clone());
    first.set_path(&format!("{path}/.well-known/openid-configuration"));
    second.set_path(&format!("/.well-known/oauth-authorization-server{path}"));
    let metadata: Metadata = get(&first).or_else(|why| get(&second).map_err(|_| why))?;
    if metadata.issuer != issuer {
        return Err(format!("its metadata is for the issuer {}", quoted(&metadata.issuer)));
    }
    let found = own_url(&metadata.jwks_uri).map_err(|why| format!("its `jwks_uri` is refused: {why}"))?;
    if found.scheme() != "https" && url.scheme() == "https" {
        return Err("its `jwks_uri` is not https".into());
    }
    Ok(found)
}

fn get<T: DeserializeOwned>(url: &Url) -> Result<T, String> {
    let request = own_client(url, TIME_FOR_A_REQUEST).get(url.as_str()).header("accept", "application/json");
    let mut response = request.call().map_err(|why| format!("there is no answer ({why})"))?;
    if response.status() != 200 {
        return Err(format!("it answered {}", response.status().as_u16()));
    }
    let body = response.body_mut().with_config().limit(LARGEST_DOCUMENT).read_to_vec();
    parse(&body.map_err(|why| format!("its answer cannot be read ({why})"))?)
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
        .map_err(|why| format!("its JSON is not as expected, at line {}", why.line()))
}

/// RFC 7517 says to pass over the keys that one cannot use. A shared secret is never of use.
fn usable(key: Value) -> Option<Key> {
    let key: Jwk = serde_json::from_value(key).ok()?;
    let possible = match &key.algorithm {
        AlgorithmParameters::RSA(_) => AlgorithmFamily::Rsa.algorithms(),
        AlgorithmParameters::EllipticCurve(it) if it.curve == EllipticCurve::P256 => &[Algorithm::ES256],
        AlgorithmParameters::EllipticCurve(it) if it.curve == EllipticCurve::P384 => &[Algorithm::ES384],
        AlgorithmParameters::OctetKeyPair(it) if it.curve == EllipticCurve::Ed25519 => &[Algorithm::EdDSA],
        _ => return None,
    };
    let stated = &key.common;
    let verifies = stated.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature)
        && stated.key_operations.as_ref().is_none_or(|it| it.contains(&KeyOperations::Verify));
    let is_stated = |algorithm: &Algorithm| stated.key_algorithm.is_none_or(|it| it == (*algorithm).into());
    let algorithms: Vec<_> = possible.iter().copied().filter(is_stated).collect();
    let checking = DecodingKey::from_jwk(&key).ok().filter(|_| verifies && !algorithms.is_empty())?;
    let fingerprint = digest::sha256(json!([key.algorithm, algorithms]).to_string().as_bytes());
    Some(Key { id: key.common.key_id, algorithms, checking, fingerprint })
}
