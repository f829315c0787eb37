//! Finds the project that a command is about, and opens its gate.

use std::path::{Path, PathBuf};

use paperclip_runtime::{
    Builder, CONFIG_FILE, Config, Error, Gate, ServerNotice, Session, SessionOptions, State,
};
use serde_json::json;

use crate::args::{Caller, Place};
use crate::exit::{Exit, Failure};
use crate::output::{GREEN, Output, note, warn};

/// The configuration that the user named, or else the current folder.
#[derive(Clone)]
pub struct Project {
    named: Option<PathBuf>,
    /// Whether it was named by `--config`, and not only by the environment.
    pub named_on_line: bool,
    /// From `--project`, in place of the current folder.
    elsewhere: Option<PathBuf>,
    /// Where a configuration would be found.
    found: PathBuf,
}

impl Project {
    /// `flag` is the value of `--config`.
    pub fn new(flag: Option<PathBuf>) -> Self {
        let variable = std::env::var_os("PAPERCLIP_CONFIG").filter(|value| !value.is_empty());
        let (named_on_line, named) = (flag.is_some(), flag.or(variable.map(PathBuf::from)));
        Self { named, named_on_line, elsewhere: None, found: CONFIG_FILE.into() }
    }

    /// The project as seen from this folder, whatever the environment names.
    pub fn in_folder(folder: &Path) -> Self {
        Self {
            named: None,
            named_on_line: false,
            elsewhere: Some(folder.into()),
            found: folder.join(CONFIG_FILE),
        }
    }

    /// The project that `--project` names, or else this one.
    pub fn at(&self, place: Place) -> Result<Self, Failure> {
        match place.project {
            Some(_) if self.named_on_line => {
                Err(Failure::Usage("give --project or --config, not both".into()))
            }
            Some(folder) => Ok(Self::in_folder(&folder)),
            None => Ok(self.clone()),
        }
    }

    /// The folder that identifies the project, in full.
    pub fn folder(&self) -> PathBuf {
        let folder = Path::new(".").join(self.named().and_then(Path::parent).unwrap_or(self.here()));
        folder.canonicalize().unwrap_or(folder)
    }

    /// Says where something was looked for, and how to look elsewhere.
    pub fn looked_in(&self, state: &State) -> String {
        format!(
            "This is the project in {}, whose state is in {}. For another, go to its folder or add --project DIR",
            self.folder().display(),
            state.folder().display()
        )
    }

    /// The command for the user to run next, in the terminal that ran this one.
    pub fn next_command(&self, state: &State, words: &str) -> String {
        if self.named_on_line || self.elsewhere.is_some() {
            return self.command_from_anywhere(state, words);
        }
        format!("paperclip {words}")
    }

    /// A command for any terminal of this user's. An editor often gives its servers another environment.
    pub fn command_from_anywhere(&self, state: &State, words: &str) -> String {
        let [state, folder] = [state.folder(), &self.folder()]
            .map(|path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned());
        format!("PAPERCLIP_STATE={state} paperclip {words} --project {folder}")
    }

    /// The configuration file, if the user named one.
    pub fn named(&self) -> Option<&Path> {
        self.named.as_deref()
    }

    /// The configuration file that was named or is here, if any.
    pub fn file(&self) -> Option<&Path> {
        self.named().or_else(|| Some(self.found.as_path()).filter(|file| file.is_symlink() || file.exists()))
    }

    /// Reads the configuration, which must exist.
    pub fn config(&self) -> Result<Config, Error> {
        self.named().map_or_else(|| Config::find(self.here()), Config::load)
    }

    /// The keys and sessions. A folder with no configuration has them too, for when `mcp` serves it.
    pub fn state(&self) -> Result<State, Error> {
        if self.file().is_some() { self.config()?.state() } else { State::of_folder(self.here()) }
    }

    /// The state, for reading the log. A found configuration is not even parsed, since it may be what went wrong.
    pub fn state_to_read(&self) -> Result<State, Error> {
        if self.named.is_some() { self.state() } else { State::of_folder(self.here()) }
    }

    /// The state, with its keys made if this is their first use.
    pub fn state_with_keys(&self) -> Result<State, Error> {
        let state = self.state()?;
        if state.create_keys()? {
            announce_keys(&state);
        }
        Ok(state)
    }

    /// `paperclip trust`.
    pub fn trust(&self, out: &mut Output) -> Result<Exit, Failure> {
        let config = self.config()?;
        let (policy, digest) = (config.policy_files()?, config.trust()?);
        let shown = |path: &Path| std::path::absolute(path).as_deref().unwrap_or(path).display().to_string();
        let (file, workspace) = (self.file().map(shown), shown(config.workspace()));
        let policy: Vec<_> = policy.iter().map(|path| shown(path)).collect();
        let pinned = json!({"config": file, "policy": policy, "workspace": workspace, "digest": digest});
        out.result(&pinned, |out| {
            writeln!(out, "{GREEN}Trusted{GREEN:#}, as they are now:");
            out.fields("config", &file);
            out.fields("policy", &policy);
            out.field("workspace", &workspace);
            out.field("digest", &digest);
            writeln!(out, "\nThey may now reach outside this folder, until any of them is edited.");
        });
        Ok(Exit::Done)
    }

    fn here(&self) -> &Path {
        self.elsewhere.as_deref().unwrap_or(Path::new("."))
    }
}

/// Opens a gate, and announces any keys that this made.
pub fn open_gate(config: Config) -> Result<Gate, Error> {
    build_gate(Gate::builder(config))
}

/// The same, for a gate with further settings.
pub fn build_gate(builder: Builder) -> Result<Gate, Error> {
    let gate = builder.on_upkeep(crate::audit::tell_of_upkeep).open()?;
    if gate.created_keys() {
        announce_keys(gate.state());
    }
    announce_servers(gate.server_notices());
    Ok(gate)
}

/// Says which MCP servers have just been pinned, and what of theirs is not offered.
pub fn announce_servers(notices: &[ServerNotice]) {
    for notice in notices {
        if matches!(notice, ServerNotice::Pinned { .. }) { note(notice) } else { warn(notice) }
    }
}

impl Caller {
    /// The session that `--token` and `--session` choose.
    pub fn enter(self, gate: &Gate) -> Result<Session, Error> {
        gate.session_with(&SessionOptions { token: self.token, session: self.session, caller: None })
    }
}

fn announce_keys(state: &State) {
    note(format_args!(
        "made this project's keys, which are kept with its log in {}",
        state.folder().display()
    ));
}
