//! Which log a command reads, and with which keys. Nothing here writes anywhere.

use std::cell::RefCell;
use std::fs;
use std::iter::from_fn;
use std::path::{Path, PathBuf};

use clap::Args;
use paperclip_audit::{Glance, Grant, Stored, Wanted};
use paperclip_runtime::{CONFIG_FILE, Config, State};

use super::unseal::Keyring;
use super::{logged, trust};
use crate::exit::{Exit, Failure};
use crate::output::warn;
use crate::progress;
use crate::project::Project;
use crate::visible::Line;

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
    /// The files of the keyring's grants, until they have been checked.
    grant_files: RefCell<Vec<PathBuf>>,
}

impl SourceArgs {
    /// Finds the log, and reads the grants.
    pub fn open(&self, project: &Project) -> Result<Source, Failure> {
        let with_folder = |state: State| (state.audit_folder(), Some(state));
        let (folder, state) = match &self.log {
            None => with_folder(logged(project.state_to_read()?, project.file().is_some())?),
            Some(dir) => match state_in(require_folder(dir)?) {
                Some(state) => with_folder(logged(state, true)?),
                None => (dir.clone(), project.state_to_read().ok()),
            },
        };
        let grants = self.keys.iter().map(|file| read_grant(file)).collect::<Result<Vec<_>, _>>()?;
        let state = state.filter(|_| grants.is_empty());
        Ok(Source { folder, keyring: keyring(grants, state)?, grant_files: self.keys.clone().into() })
    }
}

impl Source {
    /// A project's own log, with its own keys.
    pub fn of_state(state: &State) -> Result<Self, Failure> {
        let keyring = keyring(Vec::new(), Some(state.clone()))?;
        Ok(Self { folder: state.audit_folder(), keyring, grant_files: RefCell::default() })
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

    /// Warns, once, of each grant that opens nothing. Call it late: one that has been used needs no search.
    pub fn tell_of_useless_grants(&self) {
        let files = self.grant_files.take();
        for (file, grant) in
            self.keyring.unused_grants().filter_map(|(place, it)| Some((files.get(place)?, it)))
        {
            let is_granted =
                |record: Glance| record.session().is_some_and(|it| grant.sessions.contains_key(&*it));
            let opens = |record: Stored| {
                let keys = record.session().and_then(|session| grant.sessions.get(session));
                keys.is_some_and(|keys| {
                    [Stored::paths, Stored::contents]
                        .iter()
                        .any(|part| matches!(part(&record, keys), Ok(Some(_))))
                })
            };
            if !records_where(&self.folder, &is_granted).any(opens) {
                progress::wipe();
                warn(format_args!(
                    "{} opens nothing of this log. It is for another log, or for other sessions or days",
                    file.display()
                ));
            }
        }
    }

    /// Gives the last warnings, and then the [`exit`](Self::exit) code.
    pub fn finish(&self) -> Exit {
        self.tell_of_useless_grants();
        self.exit()
    }

    /// The exit code of a command that has read what it could.
    pub fn exit(&self) -> Exit {
        if self.keyring.faults.all().is_empty() { Exit::Done } else { Exit::Failed }
    }
}

/// Each fault that it meets is a warning, and fails the command at its end.
pub fn keyring(grants: Vec<Grant>, state: Option<State>) -> Result<Keyring, Failure> {
    let tell = |fault: &str| {
        progress::wipe();
        warn(fault);
    };
    Ok(Keyring::new(grants, state, tell)?)
}

fn require_folder(dir: &Path) -> Result<&Path, Failure> {
    let problem = match dir.try_exists() {
        Ok(false) => "does not exist. Give the folder of a log, of a state or of a project",
        Ok(true) if !dir.is_dir() => {
            "is a file. If it is an archive of a log, unpack it, and give the folder"
        }
        _ => return Ok(dir),
    };
    Err(Failure::Usage(format!("{} {problem}", Line(dir.display()))))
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
    dir.canonicalize().is_ok_and(|real| !real.starts_with(state.folder()) && state.has_served(&real))
}

/// Those that can be read. The others are only skimmed.
fn records_where(folder: &Path, wanted: Wanted) -> impl Iterator<Item = Stored> {
    let mut records = paperclip_audit::read(folder).ok();
    from_fn(move || records.as_mut()?.next_if(Some(wanted))).flatten().flatten()
}

/// The keys in a file from `audit grant`.
pub fn read_grant(file: &Path) -> Result<Grant, Failure> {
    trust::read("read the keys in", file, str::parse)
}
