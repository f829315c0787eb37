//! The file of keys that an operator gives a reader.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::sealing::{KEY_FILE_VERSION, known_version};
use crate::{Error, SessionKeys};

/// Keys that open some of a log's sealed parts. As JSON it is as secret as what it opens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    #[serde(deserialize_with = "known_version")]
    version: u64,
    /// The keys, by the id of their session.
    pub sessions: BTreeMap<String, SessionKeys>,
}

impl Default for Grant {
    fn default() -> Self {
        Self { version: KEY_FILE_VERSION, sessions: BTreeMap::new() }
    }
}

impl FromStr for Grant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|why| Error::InvalidGrant(why.to_string()))
    }
}
