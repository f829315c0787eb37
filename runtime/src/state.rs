//! The state folder: keys, sessions, the log, the journal and the store, outside the workspace.

mod keys;
mod log_key;
mod own_sessions;
mod pins;
mod publishing;
mod retention;
mod revocations;
mod rotation;
mod schedule;
mod sessions;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use keys::KeySettings;
pub(crate) use log_key::LogKey;
pub use publishing::{Delivery, Published};
pub(crate) use publishing::{Destination, Publishing, Urgency, Witness};
pub use retention::parse_age;
pub(crate) use revocations::{Revocation, Revocations};
pub use rotation::Rotation;
pub(crate) use schedule::Schedule;
pub use sessions::SessionInfo;
pub(crate) use sessions::{OPERATOR_SESSION, erased};

use crate::error::Error;
use crate::files::disk::present;
use crate::store::{Sqlite, Store};
use crate::tokens::provider::{ProviderInfo, ProviderSettings};
use crate::{digest, private_folder};

const VERSION: u32 = 1;
const STORE: &str = "store.sqlite";

/// One project's state folder. Nothing is created until something is stored.
#[derive(Clone, Debug)]
pub struct State {
    folder: PathBuf,
    /// Tells projects apart where they share a state folder.
    project: String,
    keys: KeySettings,
    audit: AuditSettings,
    providers: Vec<Arc<ProviderSettings>>,
}

/// The configuration's `audit`.
#[derive(Clone, Debug, Default)]
pub(crate) struct AuditSettings {
    pub(crate) segment_bytes: Option<u64>,
    pub(crate) keep_for: Option<Duration>,
    pub(crate) publishing: Option<Publishing>,
}

/// How each of the folder's own JSON files is stored.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

#[derive(Serialize, Deserialize)]
struct Pin {
    digest: String,
}

impl State {
    /// The state of the project in `folder`, for when there is no [`Config`](crate::Config) to ask.
    pub fn of_folder(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        Self::locate(&folder.canonicalize().map_err(Error::io("use the folder", folder))?, None)
    }

    /// `$PAPERCLIP_STATE`, or else this project's folder under the XDG state folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where the log's segments are.
    pub fn audit_folder(&self) -> PathBuf {
        self.folder.join("audit")
    }

    pub(crate) fn locate(project_folder: &Path, chosen: Option<PathBuf>) -> Result<Self, Error> {
        let project = digest::short_name([project_folder.as_os_str().as_encoded_bytes()]);
        let name = project_folder.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(|c| c.is_alphanumeric() || *c == '-').take(40).collect();
        let by_default =
            || Some(Self::all_projects()?.join(format!("{name}-{project}").trim_start_matches('-')));
        let folder = chosen.or_else(|| private_folder::from_variable("PAPERCLIP_STATE")).or_else(by_default);
        let folder =
            folder.ok_or_else(|| Error::Config("there is no home folder; set PAPERCLIP_STATE".into()))?;
        let folder = std::path::absolute(&folder).map_err(Error::io("use the folder", &folder))?;
        let (keys, audit, providers) = Default::default();
        Ok(Self { folder, project, keys, audit, providers })
    }

    /// The folder that holds every project's state by default.
    pub(crate) fn all_projects() -> Option<PathBuf> {
        Some(private_folder::xdg("XDG_STATE_HOME", ".local/state")?.join("paperclip"))
    }

    pub(crate) fn with_settings(self, keys: KeySettings, audit: AuditSettings) -> Self {
        Self { keys, audit, ..self }
    }

    pub(crate) fn with_providers(self, providers: Vec<Arc<ProviderSettings>>) -> Self {
        Self { providers, ..self }
    }

    pub(crate) fn providers(&self) -> &[Arc<ProviderSettings>] {
        &self.providers
    }

    /// Those whose tokens are accepted beside the project's own.
    pub fn identity_providers(&self) -> Vec<ProviderInfo> {
        self.providers.iter().map(|provider| provider.info()).collect()
    }

    pub(crate) fn project(&self) -> &str {
        &self.project
    }

    /// Makes the folder, or checks that it is this user's alone.
    pub fn secure(&self) -> Result<(), Error> {
        private_folder::open(&self.folder, "PAPERCLIP_STATE").map(drop)
    }

    /// Fails if it has no log. The remedy depends on whether the folder is known to be a project's.
    pub fn check_has_log(&self, is_of_project: bool) -> Result<(), Error> {
        let remedy = match is_of_project {
            _ if self.audit_folder().try_exists().unwrap_or(true) => return Ok(()),
            true => {
                "This project has had no calls yet, unless they were logged under another PAPERCLIP_STATE"
            }
            false => "Run this in the project's folder, or set PAPERCLIP_STATE",
        };
        Err(Error::NotFound(format!("there is no log in {}. {remedy}", self.folder.display())))
    }

    /// So that a command in the wrong folder does not start a log there.
    fn require_log(&self) -> Result<(), Error> {
        self.check_has_log(false)?;
        self.secure()
    }

    /// Waits until no other process holds the lock with this name. Dropping the file releases it.
    fn lock(&self, name: &str) -> Result<File, Error> {
        let file = self.lock_file(name)?;
        file.lock().map_err(Error::io("lock", &self.folder.join(name)))?;
        Ok(file)
    }

    fn lock_file(&self, name: &str) -> Result<File, Error> {
        let path = self.folder.join(name);
        File::options().append(true).create(true).open(&path).map_err(Error::io("open", &path))
    }

    pub(crate) fn open_store(&self) -> Result<Box<dyn Store>, Error> {
        Ok(Box::new(Sqlite::open(self.folder.join(STORE), &self.project)?))
    }

    pub(crate) fn existing_store(&self) -> Result<Option<Box<dyn Store>>, Error> {
        self.folder.join(STORE).exists().then(|| self.open_store()).transpose()
    }

    /// Whether a gate with this state has had this folder, given with no link in it, as its workspace.
    pub fn has_served(&self, workspace: &Path) -> bool {
        self.journal_file(workspace).exists()
    }

    pub(crate) fn journal_file(&self, workspace: &Path) -> PathBuf {
        let name = digest::short_name([workspace.as_os_str().as_encoded_bytes()]);
        self.folder.join(format!("journals/{name}.jsonl"))
    }

    pub(crate) fn pin(&self, digest: &str) -> Result<(), Error> {
        self.secure()?;
        let (path, pin) = (self.pin_file(), Pin { digest: digest.to_owned() });
        private_folder::replace(&path, &versioned(&pin)).map_err(Error::io("write", &path))
    }

    pub(crate) fn pinned(&self) -> Result<Option<String>, Error> {
        Ok(read_versioned::<Pin>(&self.pin_file())?.map(|pin| pin.digest))
    }

    pub(crate) fn pin_file(&self) -> PathBuf {
        self.folder.join(format!("trust/{}.json", self.project))
    }
}

fn versioned(value: &impl Serialize) -> Vec<u8> {
    // These are plain records, which always serialise.
    serde_json::to_vec(&Versioned { version: VERSION, value }).unwrap_or_default()
}

fn read_versioned<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    match read_json::<Versioned<T>>(path)? {
        Some(stored) if stored.version != VERSION => {
            Err(Error::Config(format!("{} is from a later version of Paperclip; upgrade", path.display())))
        }
        stored => Ok(stored.map(|stored| stored.value)),
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    let bytes = present(std::fs::read(path)).map_err(Error::io("read", path))?;
    bytes.map(|bytes| serde_json::from_slice(&bytes).map_err(Error::io("read", path))).transpose()
}
