//! Which tokens have been revoked. Every process looks before each call, at the cost of one `stat`.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::SystemTime;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{State, read_versioned, versioned};
use crate::error::Error;
use crate::files::disk::present;
use crate::private_folder;
use crate::sandbox::threads::Keeper;

const FILE: &str = "revoked.json";

/// None is ever dropped, since an id does not say when its token ends.
#[derive(Default, Serialize, Deserialize)]
struct Stored {
    revoked: Vec<Revocation>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Revocation {
    Token(String),
    /// Each of its tokens that was issued in or before that second.
    Subject {
        name: String,
        issued_until: u64,
    },
}

/// A process's view of the revocations, which is never out of date.
pub(crate) struct Revocations {
    file: PathBuf,
    keeper: Option<Keeper>,
    known: RwLock<Known>,
}

#[derive(Default)]
struct Known {
    /// The file only grows, so each revocation changes this however coarse the clock is.
    stamp: Option<(u64, Option<SystemTime>)>,
    tokens: HashSet<String>,
    subjects: HashMap<String, u64>,
}

impl State {
    /// With a `keeper`, threads under Landlock can use it too.
    pub(crate) fn revocations(&self, keeper: Option<Keeper>) -> Revocations {
        Revocations { file: self.folder.join(FILE), keeper, known: RwLock::default() }
    }

    /// It holds everywhere once this returns.
    pub(crate) fn add_revocation(&self, revocation: Revocation) -> Result<(), Error> {
        let (_turn, file) = (self.lock("revoked.lock")?, self.folder.join(FILE));
        let mut stored: Stored = read_versioned(&file)?.unwrap_or_default();
        stored.revoked.push(revocation);
        private_folder::replace(&file, &versioned(&stored)).map_err(Error::io("write", &file))
    }
}

impl Revocations {
    /// Whether the token with this id and subject, issued at that second, is revoked.
    pub(crate) fn cover(&self, id: &str, subject: &str, issued: u64) -> Result<bool, Error> {
        let metadata = present(self.file.metadata()).map_err(Error::io("read", &self.file))?;
        let stamp = metadata.map(|metadata| (metadata.len(), metadata.modified().ok()));
        let covers = |known: &Known| {
            known.tokens.contains(id) || known.subjects.get(subject).is_some_and(|until| issued <= *until)
        };
        if let Some(known) = Some(self.known.read()).filter(|known| known.stamp == stamp) {
            return Ok(covers(&known));
        }
        let mut known = self.known.write();
        if known.stamp != stamp {
            *known = Known { stamp, ..self.read()? };
        }
        Ok(covers(&known))
    }

    fn read(&self) -> Result<Known, Error> {
        let (file, mut known) = (self.file.clone(), Known::default());
        let read = move || read_versioned::<Stored>(&file);
        let stored = match &self.keeper {
            Some(keeper) => keeper.unconfined(read)??,
            None => read()?,
        };
        for revocation in stored.unwrap_or_default().revoked {
            match revocation {
                Revocation::Token(id) => drop(known.tokens.insert(id)),
                Revocation::Subject { name, issued_until } => {
                    let until = known.subjects.entry(name).or_default();
                    *until = issued_until.max(*until);
                }
            }
        }
        Ok(known)
    }
}
