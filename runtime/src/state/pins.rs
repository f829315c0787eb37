//! What each MCP server said of its tools when they were first seen, or last accepted.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{State, read_versioned, versioned};
use crate::error::Error;
use crate::private_folder;
use crate::upstream::Listed;

#[derive(Serialize, Deserialize)]
struct Pins<T> {
    tools: T,
}

impl State {
    /// They go by the entry's name alone, so that editing its command pins nothing anew.
    pub(crate) fn server_pins(&self, server: &str) -> Result<Option<Vec<Listed>>, Error> {
        Ok(read_versioned::<Pins<_>>(&self.pins_file(server))?.map(|pins| pins.tools))
    }

    /// Gives the pins in force, which are another process's if that came first.
    pub(crate) fn pin_new_server(&self, server: &str, tools: Vec<Listed>) -> Result<Vec<Listed>, Error> {
        self.secure()?;
        let path = self.pins_file(server);
        let written = private_folder::write_once(&path, &versioned(&Pins { tools: &tools }));
        match written.map_err(Error::io("write", &path))? {
            true => Ok(tools),
            false => Ok(self.server_pins(server)?.unwrap_or_default()),
        }
    }

    pub(crate) fn repin_server(&self, server: &str, tools: &[Listed]) -> Result<(), Error> {
        self.secure()?;
        let path = self.pins_file(server);
        private_folder::replace(&path, &versioned(&Pins { tools })).map_err(Error::io("write", &path))
    }

    fn pins_file(&self, server: &str) -> PathBuf {
        self.folder.join(format!("servers/{}/{server}.json", self.project))
    }
}
