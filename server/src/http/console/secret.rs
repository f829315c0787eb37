//! The secrets of signing in, none of which the server keeps.

use std::io;

use aws_lc_rs::hmac::{HMAC_SHA256, Key, sign};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

/// 256 random bits, in characters that suit a cookie and a URL.
pub(super) fn generate() -> io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// What stands in for a secret. Each `purpose` gives an unrelated value.
pub(super) fn derive(purpose: &str, secret: impl AsRef<[u8]>) -> Vec<u8> {
    sign(&Key::new(HMAC_SHA256, purpose.as_bytes()), secret.as_ref()).as_ref().to_vec()
}
