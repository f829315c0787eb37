//! The two Ed25519 keys, one for the log and one for tokens. Each is a PKCS#8 PEM file, as OpenSSL writes.

use std::path::{Path, PathBuf};

use aws_lc_rs::encoding::AsBigEndian;
use aws_lc_rs::signature::Ed25519KeyPair;
use paperclip_audit::{Log, Signer, VerifierKey};

use super::State;
use crate::error::Error;
use crate::{config, digest, private_folder};

const LARGEST_KEY_FILE: u64 = 4 << 10;

/// The keys that the configuration supplies.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyFiles {
    pub(crate) log: Option<PathBuf>,
    pub(crate) token: Option<PathBuf>,
}

impl KeyFiles {
    pub(crate) fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.log.iter().chain(&self.token)
    }
}

impl State {
    /// Makes the keys that neither exist nor are supplied, and says whether it made any, for the caller to announce.
    pub fn create_keys(&self) -> Result<bool, Error> {
        self.secure()?;
        let mut created = false;
        for (supplied, path) in
            [(&self.keys.log, self.log_key_file()), (&self.keys.token, self.token_key_file())]
        {
            if supplied.is_some() || path.exists() {
                continue;
            }
            // Looking for the key again allows for a process that has made both it and the log meanwhile.
            if path == self.log_key_file()
                && paperclip_audit::stated_key(&self.audit_folder()).is_ok()
                && !path.exists()
            {
                let remedy = "Restore it, or move the `audit` folder away to start a new log";
                return Err(Error::Config(format!(
                    "the log's key, {}, is missing. {remedy}",
                    path.display()
                )));
            }
            created |= private_folder::write_once(&path, new_key()?.as_bytes())
                .map_err(Error::io("write", &path))?;
        }
        Ok(created)
    }

    /// The public key that checks the log.
    pub fn verifier_key(&self) -> Result<VerifierKey, Error> {
        Ok(self.signer()?.verifier_key())
    }

    pub(crate) fn open_log(&self) -> Result<Log, Error> {
        Ok(Log::open(&self.audit_folder(), self.signer()?)?)
    }

    pub(crate) fn token_key(&self) -> Result<Ed25519KeyPair, Error> {
        read_key(&self.token_key_file())
    }

    fn signer(&self) -> Result<Signer, Error> {
        let path = self.log_key_file();
        let key = read_key(&path)?;
        let seed = key.seed().and_then(|seed| seed.as_be_bytes()).map_err(|_| not_a_key(&path))?;
        Ok(Signer::from_seed(seed.as_ref().try_into().map_err(|_| not_a_key(&path))?)?)
    }

    fn log_key_file(&self) -> PathBuf {
        self.keys.log.clone().unwrap_or_else(|| self.folder.join("keys/log.pem"))
    }

    fn token_key_file(&self) -> PathBuf {
        self.keys.token.clone().unwrap_or_else(|| self.folder.join("keys/token.pem"))
    }
}

fn new_key() -> Result<String, Error> {
    let failed = || Error::Sandbox("cannot make a key".into());
    let key = Ed25519KeyPair::from_seed_unchecked(&digest::random::<32>()?).map_err(|_| failed())?;
    let pem = pem::Pem::new("PRIVATE KEY", key.to_pkcs8v1().map_err(|_| failed())?.as_ref());
    Ok(pem::encode_config(&pem, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF)))
}

fn read_key(path: &Path) -> Result<Ed25519KeyPair, Error> {
    let text = config::read_file(path, LARGEST_KEY_FILE).map_err(Error::io("read the key", path))?;
    let pem = pem::parse(text).map_err(|_| not_a_key(path))?;
    Ed25519KeyPair::from_pkcs8_maybe_unchecked(pem.contents()).map_err(|_| not_a_key(path))
}

fn not_a_key(path: &Path) -> Error {
    let remedy = "`openssl genpkey -algorithm ed25519` makes one";
    Error::Config(format!("{} is not an Ed25519 private key in PEM form; {remedy}", path.display()))
}
