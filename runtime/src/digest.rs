//! Digests and random names, in hexadecimal.

use aws_lc_rs::digest::SHA256;
pub(crate) use paperclip_audit::sha256_of_all;

use crate::error::Error;

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&SHA256, bytes))
}

/// A name for a folder or a session that follows from `parts`.
pub(crate) fn short_name<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    sha256_of_all(parts).chars().take(16).collect()
}

pub(crate) fn random_name() -> Result<String, Error> {
    random::<8>().map(hex::encode)
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| Error::Sandbox(format!("no randomness: {cause}")))?;
    Ok(bytes)
}
