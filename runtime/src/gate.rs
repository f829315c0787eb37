//! The gate, which every door goes through.

mod approvals;
mod builder;
mod call;
mod context;
pub(crate) mod decide;
pub(crate) mod evidence;
mod execute;
pub(crate) mod in_force;
mod inspection;
mod queue;
pub(crate) mod record;
pub(crate) mod recover;
mod reload;
mod requests;
mod session;
mod tally;
mod trial;
mod upkeep;
pub(crate) mod visit;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub use builder::Builder;
pub(crate) use call::session_rules::Standing;
pub use call::wait::WAIT_TOOL;
pub use evidence::Evidence;
pub use inspection::Inspection;
use paperclip_audit::Log;
use parking_lot::RwLock;
pub use queue::Approvals;
pub use reload::Reload;
pub use session::admission::VerifiedToken;
pub use session::once::{Attempt, Once};
pub use session::{Session, SessionOptions, Submitted};
pub use trial::{Trial, Tried};
pub use upkeep::Upkeep;

use self::record::Author;
use self::reload::Current;
use crate::config::Config;
use crate::error::Error;
use crate::files::journal::Journal;
use crate::files::protected::Protected;
use crate::network::Network;
use crate::sandbox::Sandbox;
use crate::state::State;
use crate::store::Store;
use crate::tokens::call::CallTokens;
use crate::tokens::session::SessionTokens;
use crate::tools::{ServerNotice, Tools};
use crate::validator::Validator;

/// One project's policy, tools, sandbox and log. Clones share them all, and any thread may use one.
///
/// Calls are made through a [`Session`]. The workers end when the last clone and session are dropped.
#[derive(Clone)]
pub struct Gate(Arc<Core>);

type Listener = Box<dyn Fn(&Reload) + Send + Sync>;

struct Core {
    config: Config,
    current: RwLock<Current>,
    /// What no policy opens up, beside the files that the configuration names.
    protected: Protected,
    on_reload: Option<Listener>,
    tools: Tools,
    validator: Validator,
    sandbox: Arc<Sandbox>,
    network: Network,
    session_tokens: SessionTokens,
    call_tokens: CallTokens,
    journal: Journal,
    log: Arc<Log>,
    upkeep: Option<upkeep::UpkeepThread>,
    state: State,
    /// Opened when it is first needed, which for a plain read is never.
    store: OnceLock<Box<dyn Store>>,
    waiters: call::wait::Waiters,
    created_keys: bool,
    /// Writes the records that belong to no caller.
    operator: Author,
    /// Starts at a random number, so that processes which share a log give their calls different ids.
    next_call: AtomicU64,
    stopped_waiting: AtomicBool,
    tally: tally::Tally,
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
        let options = options.clone();
        self.0.unconfined(move |core| Session::open(Arc::clone(core), &options))
    }

    /// The project's keys, sessions and log.
    pub fn state(&self) -> &State {
        &self.0.state
    }

    /// Whether opening this gate made the project's keys, for the caller to announce.
    pub fn created_keys(&self) -> bool {
        self.0.created_keys
    }

    /// Which MCP servers were pinned as this gate opened, and what of theirs is not offered, for the caller to announce.
    pub fn server_notices(&self) -> &[ServerNotice] {
        &self.0.tools.notices
    }

    /// Runs `job` on a new thread that is under Landlock at the policy's ceiling.
    ///
    /// Each call of a Wasm tool is handed to such a thread. A server that makes its calls from one spares that
    /// hand-over, but can open no file beyond what the policy grants.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        self.0.in_force()?.threads.dedicate(job)
    }

    /// Runs `job` outside Landlock, as the methods of [`State`] must be. From such a thread, that takes another.
    pub fn unconfined<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.0.sandbox.launcher.keeper.unconfined(job)
    }

    /// Fails once the log has, after which no call runs until the gate is opened again.
    pub fn check_log(&self) -> Result<(), Error> {
        Ok(self.0.log.check_healthy()?)
    }

    /// From now on, an idle worker is retired whenever a new one would make more than `most`. The first limit stands.
    ///
    /// That is the whole count, if no more than `most` calls run at once.
    pub fn limit_workers(&self, most: usize) {
        self.0.sandbox.pool.limit(most);
    }

    /// How many worker processes there are, busy or idle.
    pub fn workers(&self) -> usize {
        self.0.sandbox.pool.count()
    }
}

impl Core {
    fn unconfined<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&Arc<Self>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let core = Arc::clone(self);
        self.sandbox.launcher.keeper.unconfined(move || job(&core))?
    }

    fn store(self: &Arc<Self>) -> Result<&dyn Store, Error> {
        if let Some(store) = self.store.get() {
            return Ok(&**store);
        }
        let opened = self.unconfined(|core| core.state.open_store())?;
        Ok(&**self.store.get_or_init(|| opened))
    }

    fn new_call_id(&self) -> String {
        format!("{:016x}", self.next_call.fetch_add(1, Ordering::Relaxed))
    }
}
