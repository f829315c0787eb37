//! How a configuration was chosen, so that another process can choose the same one.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Config;
use crate::error::Error;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Provenance {
    /// Absolute. Without one, the folders were served.
    file: Option<PathBuf>,
    only_found: bool,
    folders: Vec<PathBuf>,
    /// The embedder gave a policy in place of the configuration's own.
    own_policy: bool,
}

impl Config {
    pub(crate) fn provenance(&self) -> Provenance {
        let file = self.file.as_ref();
        Provenance {
            file: file.map(|file| self.project.join(file.path.file_name().unwrap_or_default())),
            only_found: file.is_some_and(|file| file.only_found),
            folders: self.folders.iter().map(|folder| folder.real.clone()).collect(),
            own_policy: self.replaced.is_some(),
        }
    }
}

impl Provenance {
    /// The same however the file was named or found.
    pub(crate) fn key(&self) -> String {
        crate::digest::short_name(self.file.iter().map(|file| file.as_os_str().as_encoded_bytes()))
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (&self.file, &self.folders, self.own_policy) == (&other.file, &other.folders, other.own_policy)
    }

    pub(crate) fn reopen(&self) -> Result<Config, Error> {
        match &self.file {
            _ if self.own_policy => Err(Error::Config(
                "a program with a policy of its own held this call, so only that program can approve it"
                    .into(),
            )),
            Some(file) => Config::read(file, self.only_found),
            None => Config::folders(&self.folders),
        }
    }
}
