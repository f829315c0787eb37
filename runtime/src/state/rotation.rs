//! Hands the log over to a new key, in steps that can each be the last before a crash.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use paperclip_audit::{VerifierKey, stated_key};

use super::keys::new_key;
use super::{LogKey, State};
use crate::error::Error;
use crate::files::disk::present;
use crate::private_folder;
use crate::tokens::session::this_user;

/// What [`State::rotate_key`] did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rotation {
    /// The key that signed until now. There is none if an earlier run had already handed over.
    pub from: Option<VerifierKey>,
    /// The key that signs from now on.
    pub to: VerifierKey,
    /// Whether that is the configuration's `keys.next_log`, which should now become its `keys.log`.
    pub supplied: bool,
}

impl State {
    /// Hands the log over to the configuration's `keys.next_log`, or else to a new key. The old key signs the
    /// hand-over, so it still verifies the whole log, and is then destroyed if Paperclip made it.
    ///
    /// Running gates follow by themselves. After a crash, calling this again finishes the job.
    pub fn rotate_key(&self) -> Result<Rotation, Error> {
        let supplied = self.keys.next_log.is_some();
        if self.keys.log.is_some() && !supplied {
            return Err(Error::Config(
                "the log's key is your own, so Paperclip cannot make the next. Name that as `keys.next_log`, \
                 restart any servers, and run this again"
                    .into(),
            ));
        }
        self.require_log()?;
        let _turn = self.lock("keys.lock")?;
        // Opening finishes a hand-over that was cut short.
        let log = self.open_log()?;
        let current = stated_key(&self.audit_folder())?;
        let (own, made) = (self.own_log_key_file(), self.next_log_key_file());
        let adopt = || durably(&own, fs::rename(&made, &own));
        if LogKey::File(made.clone()).signer(None).is_ok_and(|signer| signer.holds(&current)) {
            adopt()?;
            if !supplied {
                return Ok(Rotation { from: None, to: current, supplied });
            }
        }

        let next = match &self.keys.next_log {
            Some(key) => key.signer(None)?,
            None => {
                // One that an earlier run left was never used, and may have leaked along with the old key.
                private_folder::replace(&made, new_key()?.as_bytes()).map_err(Error::io("write", &made))?;
                LogKey::File(made.clone()).signer(None)?
            }
        };
        let (from, to) = match next.holds(&current) {
            // It is the present key under a second name, which must not be destroyed as the old one.
            true if self.log_key().signer(None).is_ok_and(|present| present.holds(&current)) => {
                return Err(Error::Config(
                    "`keys.next_log` is the key that signs the log already; name a new one".into(),
                ));
            }
            true => (None, current),
            false => (Some(current), log.hand_over(next, Some(&this_user()))?),
        };
        match &self.keys.next_log {
            None => adopt()?,
            Some(_) if self.keys.log.is_none() => durably(&own, present(fs::remove_file(&own)).map(drop))?,
            Some(_) => {}
        }
        Ok(Rotation { from, to, supplied })
    }
}

fn durably(key: &Path, change: io::Result<()>) -> Result<(), Error> {
    let synced = change.and_then(|()| File::open(key.parent().unwrap_or(key))?.sync_all());
    synced.map_err(Error::io("destroy the old key", key))
}
