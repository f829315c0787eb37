//! Finds the project that a command is about, and opens its gate.

use std::path::{Path, PathBuf};

use paperclip_runtime::{CONFIG_FILE, Config, Error, Gate, Session, SessionOptions, State};
use serde_json::json;

use crate::args::Caller;
use crate::exit::{Exit, Failure};
use crate::output::{GREEN, Output, note};

/// The configuration that the user named, or else the current folder.
pub struct Project {
    named: Option<PathBuf>,
    /// Whether it was named by `--config`, and not only by the environment.
    pub named_on_line: bool,
}

impl Project {
    /// `flag` is the value of `--config`.
    pub fn new(flag: Option<PathBuf>) -> Self {
        let variable = std::env::var_os("PAPERCLIP_CONFIG").filter(|value| !value.is_empty());
        Self { named_on_line: flag.is_some(), named: flag.or(variable.map(PathBuf::from)) }
    }

    /// The configuration file, if the user named one.
    pub fn named(&self) -> Option<&Path> {
        self.named.as_deref()
    }

    /// The configuration file that was named or is here, if any.
    pub fn file(&self) -> Option<&Path> {
        self.named()
            .or_else(|| Some(Path::new(CONFIG_FILE)).filter(|file| file.is_symlink() || file.exists()))
    }

    /// Reads the configuration, which must exist.
    pub fn config(&self) -> Result<Config, Error> {
        self.named().map_or_else(|| Config::find("."), Config::load)
    }

    /// The keys and sessions. A folder with no configuration has them too, for when `mcp` serves it.
    pub fn state(&self) -> Result<State, Error> {
        if self.file().is_some() { self.config()?.state() } else { State::of_folder(".") }
    }

    /// The state, for reading the log. A found configuration is not even parsed, since it may be what went wrong.
    pub fn state_to_read(&self) -> Result<State, Error> {
        if self.named.is_some() { self.state() } else { State::of_folder(".") }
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
}

/// Opens a gate, and announces any keys that this made.
pub fn open_gate(config: Config) -> Result<Gate, Error> {
    let gate = Gate::open(config)?;
    if gate.created_keys() {
        announce_keys(gate.state());
    }
    Ok(gate)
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
