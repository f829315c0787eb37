//! What can sign the log: a key in a file, or a command that reaches one in a KMS or an HSM.

use std::path::{Path, PathBuf};
use std::time::Duration;

use aws_lc_rs::encoding::AsBigEndian;
use base64::prelude::{BASE64_STANDARD, Engine};
use paperclip_audit::Signer;

use super::keys::{not_a_key, read_key, read_pem};
use crate::error::Error;
use crate::program::Program;
use crate::sandbox::threads::Keeper;

/// The pauses before the second and the third try.
const RETRIES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(250)];
/// What comes before an Ed25519 key in a SubjectPublicKeyInfo (RFC 8410).
const PUBLIC_KEY_START: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const SIGNATURE_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub(crate) enum LogKey {
    File(PathBuf),
    Command { program: Program, public_key: PathBuf },
}

impl LogKey {
    /// Without a `keeper`, a command's signer works only on threads that are outside Landlock.
    pub(super) fn signer(&self, keeper: Option<&Keeper>) -> Result<Signer, Error> {
        match self {
            Self::File(path) => {
                let key = read_key(path)?;
                let seed = key.seed().and_then(|seed| seed.as_be_bytes()).map_err(|_| not_a_key(path))?;
                Ok(Signer::from_seed(seed.as_ref().try_into().map_err(|_| not_a_key(path))?)?)
            }
            Self::Command { program, public_key } => {
                let (program, keeper) = (program.clone(), keeper.cloned());
                Ok(Signer::external(read_public_key(public_key)?, move |message| {
                    let (program, message) = (program.clone(), message.to_vec());
                    unconfined(keeper.as_ref(), move || sign_with_retries(&program, &message))
                }))
            }
        }
    }
}

/// Most commits are made by threads under Landlock, which can neither run a program nor read a key.
pub(super) fn unconfined<T: Send + 'static>(
    keeper: Option<&Keeper>,
    job: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    match keeper {
        Some(keeper) => keeper.unconfined(job).map_err(|error| error.to_string())?,
        None => job(),
    }
}

fn sign_with_retries(program: &Program, message: &[u8]) -> Result<Vec<u8>, String> {
    RETRIES.into_iter().fold(sign(program, message), |signed, pause| {
        signed.or_else(|_| {
            std::thread::sleep(pause);
            sign(program, message)
        })
    })
}

/// The log checks the signature before it uses it.
fn sign(program: &Program, message: &[u8]) -> Result<Vec<u8>, String> {
    let mut printed = program.run(message)?;
    // `base64` breaks its lines.
    printed.retain(|byte| !byte.is_ascii_whitespace());
    let signature = BASE64_STANDARD.decode(printed).ok().filter(|bytes| bytes.len() == SIGNATURE_BYTES);
    signature.ok_or_else(|| format!("{} did not print an Ed25519 signature in base64", program.shown()))
}

fn read_public_key(path: &Path) -> Result<[u8; 32], Error> {
    let key = read_pem(path)?.and_then(|der| der.strip_prefix(PUBLIC_KEY_START)?.try_into().ok());
    key.ok_or_else(|| {
        let remedy = "`openssl pkey -pubout` writes one";
        Error::Config(format!("{} is not an Ed25519 public key in PEM form; {remedy}", path.display()))
    })
}
