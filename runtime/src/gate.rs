//! The gate, which every door goes through.

mod builder;
mod call;
pub(crate) mod decide;
mod execute;
pub(crate) mod record;
mod recover;
mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use builder::Builder;
use paperclip_audit::Log;
pub use session::{Session, SessionOptions, Submitted};

use self::record::Author;
use crate::config::Config;
use crate::error::Error;
use crate::files::journal::Journal;
use crate::files::scope::Project;
use crate::sandbox::Sandbox;
use crate::sandbox::threads::Threads;
use crate::state::State;
use crate::tokens::call::CallTokens;
use crate::tokens::session::SessionTokens;
use crate::tools::Tools;
use crate::validator::Validator;

/// One project's policy, tools, sandbox and log. Clones share them all, and any thread may use one.
///
/// Calls are made through a [`Session`]. The workers end when the last clone and session are dropped.
#[derive(Clone)]
pub struct Gate(Arc<Core>);

struct Core {
    project: Project,
    policy_digest: String,
    tools: Tools,
    validator: Validator,
    sandbox: Arc<Sandbox>,
    threads: Threads,
    session_tokens: SessionTokens,
    call_tokens: CallTokens,
    journal: Journal,
    log: Log,
    state: State,
    created_keys: bool,
    /// Writes the records that belong to no caller.
    operator: Author,
    /// Starts at a random number, so that processes which share a log give their calls different ids.
    next_call: AtomicU64,
}

impl Gate {
    /// Loads the policy and the tools, checks that they can be confined, finishes or undoes any change that a crash
    /// interrupted, and records the start. Keys are made on first use.
    pub fn open(config: Config) -> Result<Self, Error> {
        Self::builder(config).open()
    }

    /// For a gate with functions of your own, or with other settings.
    pub fn builder(config: Config) -> Builder {
        Builder::new(config)
    }

    /// The default session of the user that this process runs as, with every tool in scope.
    pub fn session(&self) -> Result<Session, Error> {
        self.session_with(&SessionOptions::default())
    }

    /// A session for another caller, under a token, or with a chosen history. A refused token is logged.
    pub fn session_with(&self, options: &SessionOptions) -> Result<Session, Error> {
        let (core, options) = (Arc::clone(&self.0), options.clone());
        self.0.sandbox.launcher.keeper.unconfined(move || Session::open(core, &options))?
    }

    /// The project's keys, sessions and log.
    pub fn state(&self) -> &State {
        &self.0.state
    }

    /// Whether opening this gate made the project's keys, for the caller to announce.
    pub fn created_keys(&self) -> bool {
        self.0.created_keys
    }

    /// Runs `job` on a new thread that is under Landlock at the policy's ceiling.
    ///
    /// Each call of a Wasm tool is handed to such a thread. A server that makes its calls from one spares that
    /// hand-over, but can open no file beyond what the policy grants.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        self.0.threads.dedicate(job)
    }
}

impl Core {
    fn new_call_id(&self) -> String {
        format!("{:016x}", self.next_call.fetch_add(1, Ordering::Relaxed))
    }
}
