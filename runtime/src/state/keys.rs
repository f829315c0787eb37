//! The two Ed25519 keys, one for the log and one for tokens. Each is a PKCS#8 PEM file, as OpenSSL writes.

use std::path::{Path, PathBuf};

use aws_lc_rs::signature::Ed25519KeyPair;
use paperclip_audit::{Log, Settings, Signer, VerifierKey, stated_key};

use super::State;
use super::log_key::{LogKey, unconfined};
use crate::error::Error;
use crate::sandbox::threads::Keeper;
use crate::{config, digest, private_folder};

const LARGEST_KEY_FILE: u64 = 4 << 10;

/// The keys that the configuration supplies.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeySettings {
    pub(crate) log: Option<LogKey>,
    pub(crate) next_log: Option<LogKey>,
    pub(crate) token: Option<PathBuf>,
}

impl KeySettings {
    pub(crate) fn log_keys(&self) -> impl Iterator<Item = &LogKey> {
        self.log.iter().chain(&self.next_log)
    }
}

impl State {
    /// Makes the keys that neither exist nor are supplied, and says whether it made any, for the caller to announce.
    pub fn create_keys(&self) -> Result<bool, Error> {
        self.secure()?;
        let create = |path: &Path| {
            private_folder::write_once(path, new_key()?.as_bytes()).map_err(Error::io("write", path))
        };
        let (log, token) = (self.own_log_key_file(), self.token_key_file());
        let mut created = false;
        if self.keys.log.is_none() && !log.exists() {
            if stated_key(&self.audit_folder()).is_err() {
                created = create(&log)?;
            } else if self.held_key(None).is_none() {
                // It was neither made meanwhile by another process, nor destroyed after a hand-over.
                let remedy = "Restore it, or move the `audit` folder away to start a new log";
                return Err(Error::Config(format!("the log's key, {}, is missing. {remedy}", log.display())));
            }
        }
        if self.keys.token.is_none() && !token.exists() {
            created |= create(&token)?;
        }
        Ok(created)
    }

    /// The public key that checks the log: this project's current one, under the log's name.
    ///
    /// A key that the log states and the project does not hold is never given, since anyone could have put it there.
    pub fn verifier_key(&self) -> Result<VerifierKey, Error> {
        match self.held_key(None) {
            Some((stated, _)) => Ok(stated),
            None => Ok(self.log_key().signer(None)?.verifier_key()),
        }
    }

    pub(crate) fn open_log(&self) -> Result<Log, Error> {
        self.open_log_with(None)
    }

    /// With a `keeper`, threads under Landlock can commit to it too.
    pub(crate) fn open_log_with(&self, keeper: Option<&Keeper>) -> Result<Log, Error> {
        // After a hand-over, the first key need not exist any more.
        let instead = |error| self.held_key(keeper).map(|(_, signer)| signer).ok_or(error);
        let signer = self.log_key().signer(keeper).or_else(instead)?;
        let (state, keeper) = (self.clone(), keeper.cloned());
        let other_signers = Box::new(move || {
            let (state, for_signers) = (state.clone(), keeper.clone());
            unconfined(keeper.as_ref(), move || Ok(state.signers(for_signers.as_ref())))
        });
        let segment_bytes = self.audit.segment_bytes.unwrap_or_else(|| Settings::default().segment_bytes);
        Ok(Log::open_with(&self.audit_folder(), signer, Settings { segment_bytes, other_signers })?)
    }

    pub(crate) fn token_key(&self) -> Result<Ed25519KeyPair, Error> {
        read_key(&self.token_key_file())
    }

    pub(super) fn own_log_key_file(&self) -> PathBuf {
        self.folder.join("keys/log.pem")
    }

    /// It exists only during a rotation.
    pub(super) fn next_log_key_file(&self) -> PathBuf {
        self.folder.join("keys/log.next.pem")
    }

    /// The key that the log states and its signer, if it is one of this project's.
    fn held_key(&self, keeper: Option<&Keeper>) -> Option<(VerifierKey, Signer)> {
        let mut stated = stated_key(&self.audit_folder()).ok()?;
        loop {
            if let Some(signer) = self.signers(keeper).into_iter().find(|signer| signer.holds(&stated)) {
                return Some((stated, signer));
            }
            // Another process may have rotated it meanwhile.
            stated = stated_key(&self.audit_folder()).ok().filter(|now| *now != stated)?;
        }
    }

    /// All that can be loaded now. A rotation renames the next key's file, so that is read before the other.
    fn signers(&self, keeper: Option<&Keeper>) -> Vec<Signer> {
        let made = self.keys.log.is_none().then(|| LogKey::File(self.next_log_key_file()));
        let keys = self.keys.next_log.clone().into_iter().chain(made).chain([self.log_key()]);
        keys.filter_map(|key| key.signer(keeper).ok()).collect()
    }

    pub(super) fn log_key(&self) -> LogKey {
        self.keys.log.clone().unwrap_or_else(|| LogKey::File(self.own_log_key_file()))
    }

    fn token_key_file(&self) -> PathBuf {
        self.keys.token.clone().unwrap_or_else(|| self.folder.join("keys/token.pem"))
    }
}

pub(super) fn new_key() -> Result<String, Error> {
    let failed = || Error::Sandbox("cannot make a key".into());
    let key = Ed25519KeyPair::from_seed_unchecked(&digest::random::<32>()?).map_err(|_| failed())?;
    let pem = pem::Pem::new("PRIVATE KEY", key.to_pkcs8v1().map_err(|_| failed())?.as_ref());
    Ok(pem::encode_config(&pem, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF)))
}

pub(super) fn read_key(path: &Path) -> Result<Ed25519KeyPair, Error> {
    let key = read_pem(path)?.and_then(|der| Ed25519KeyPair::from_pkcs8_maybe_unchecked(&der).ok());
    key.ok_or_else(|| not_a_key(path))
}

/// Gives nothing if the file is not PEM.
pub(super) fn read_pem(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    let text = config::read_file(path, LARGEST_KEY_FILE).map_err(Error::io("read the key", path))?;
    Ok(pem::parse(text).ok().map(pem::Pem::into_contents))
}

pub(super) fn not_a_key(path: &Path) -> Error {
    let remedy = "`openssl genpkey -algorithm ed25519` makes one";
    Error::Config(format!("{} is not an Ed25519 private key in PEM form; {remedy}", path.display()))
}
