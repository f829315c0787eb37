//! Which log a command reads, and with which keys. Nothing here writes anywhere.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use paperclip_audit::Grant;
use paperclip_runtime::{CONFIG_FILE, Config, State};

use super::unseal::Keyring;
use crate::exit::{Exit, Failure};
use crate::output::warn;
use crate::progress;
use crate::project::Project;

const LARGEST_GRANT: u64 = 64 << 20;
const MOST_WARNINGS: usize = 100;

/// The options of every command that reads records.
#[derive(Args, Default)]
pub struct SourceArgs {
    /// A copy of the log, the state folder that holds it, or a project's folder [default: this project]
    #[arg(long, value_name = "DIR", display_order = 98)]
    pub log: Option<PathBuf>,
    /// Open paths and contents with this file from `audit grant`, and with no keys but those so given
    #[arg(long, value_name = "FILE", display_order = 98)]
    pub keys: Vec<PathBuf>,
}

/// A log, and the keys for its sealed parts.
pub struct Source {
    folder: PathBuf,
    keyring: Keyring,
}

/// What could not be read. Each is a warning once, however often it is met, and fails the command at its end.
#[derive(Default)]
pub struct Faults(RefCell<HashSet<String>>);

impl SourceArgs {
    /// Finds the log, and reads the grants.
    pub fn open(&self, project: &Project) -> Result<Source, Failure> {
        let (folder, state) = match &self.log {
            None => super::logged(project).map(|state| (state.audit_folder(), Some(state)))?,
            Some(dir) => match state_in(dir) {
                Some(state) => (state.audit_folder(), Some(state)),
                None => (dir.clone(), project.state_to_read().ok()),
            },
        };
        let grants = self.keys.iter().map(|file| read_grant(file)).collect::<Result<Vec<_>, _>>()?;
        let state = state.filter(|_| grants.is_empty());
        Ok(Source { folder, keyring: Keyring::new(grants, state)? })
    }
}

impl Source {
    /// A project's own log, with its own keys.
    pub fn of_state(state: &State) -> Result<Self, Failure> {
        Ok(Self { folder: state.audit_folder(), keyring: Keyring::new(Vec::new(), Some(state.clone()))? })
    }

    /// The folder of the segments.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The keys.
    pub fn keyring(&self) -> &Keyring {
        &self.keyring
    }

    /// A record, or else a warning.
    pub fn readable<T>(&self, read: Result<T, paperclip_audit::Error>) -> Option<T> {
        read.map_err(|error| self.keyring.faults.add(error)).ok()
    }

    /// The exit code of a command that has read what it could.
    pub fn exit(&self) -> Exit {
        if self.keyring.faults.0.borrow().is_empty() { Exit::Done } else { Exit::Failed }
    }
}

impl Faults {
    /// Warns of a fault, unless it is known or there have been too many.
    pub fn add(&self, fault: impl Display) {
        let mut known = self.0.borrow_mut();
        if known.len() < MOST_WARNINGS && known.insert(fault.to_string()) {
            progress::wipe();
            warn(fault);
            if known.len() == MOST_WARNINGS {
                warn("further faults are not listed. Run `paperclip audit verify`");
            }
        }
    }
}

/// A project comes first, since a planner may have written anything into its workspace, an `audit` folder included.
fn state_in(dir: &Path) -> Option<State> {
    let is_project = |state: &State| dir.join(CONFIG_FILE).exists() || has_served(state, dir);
    if let Some(state) = State::of_folder(dir).ok().filter(is_project) {
        return Some(state);
    }
    let mut names = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let has_segments = names.any(|name| name.extension().is_some_and(|extension| extension == "jsonl"));
    if has_segments || !dir.join("audit").is_dir() {
        return None;
    }
    Config::folders([dir]).ok()?.with_state_folder(dir).state().ok()
}

/// `$PAPERCLIP_STATE` is the state of any folder, and must not vouch for an emptied copy of a log.
fn has_served(state: &State, dir: &Path) -> bool {
    let Some(real) = dir.canonicalize().ok().filter(|real| !real.starts_with(state.folder())) else {
        return false;
    };
    let (Ok(records), Ok(own)) = (paperclip_audit::read(&state.audit_folder()), Source::of_state(state))
    else {
        return false;
    };
    let mut starts = records.flatten().filter(|record| record.kind() == "start");
    starts.any(|start| own.keyring.paths(&start).text("/workspace").is_some_and(|it| real == Path::new(it)))
}

/// The keys in a file from `audit grant`.
pub fn read_grant(file: &Path) -> Result<Grant, Failure> {
    let text = File::open(file).and_then(|file| io::read_to_string(file.take(LARGEST_GRANT + 1)));
    let grant = text.and_then(|text| match text.len() as u64 {
        ..=LARGEST_GRANT => text.parse().map_err(io::Error::other),
        _ => Err(io::Error::other("it is over 64 MiB; split the grant by session or by period")),
    });
    grant.map_err(Failure::io("read the keys in", file))
}
