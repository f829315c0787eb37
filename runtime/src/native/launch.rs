//! How a native program is started, as the operator configured it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Launch {
    /// An absolute path, or a name to look for on the PATH.
    pub(crate) program: PathBuf,
    pub(crate) arguments: Vec<String>,
    pub(crate) environment: BTreeMap<String, String>,
    /// What it may read beside the system's libraries and its own program. Absolute.
    pub(crate) runtime: Vec<PathBuf>,
    /// Where its writes are neither staged nor judged. Absolute.
    pub(crate) direct_writes: Vec<PathBuf>,
}

impl Launch {
    /// The file that its program is to run, if that is an interpreter.
    pub(crate) fn script(&self, workspace: &Path) -> Option<PathBuf> {
        let named = super::own_files::script(&self.program, &self.arguments)?;
        Some(workspace.join(named)).filter(|file| file.is_file())
    }

    /// Where the configuration says that its code is.
    pub(crate) fn code(&self) -> impl Iterator<Item = &PathBuf> {
        self.runtime.iter().chain(Some(&self.program).filter(|program| program.is_absolute()))
    }
}
