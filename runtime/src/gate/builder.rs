//! Opening a gate.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use super::in_force::{self, InForce, Shadow};
use super::record::Author;
use super::reload::{Current, Seen};
use super::upkeep::{self, Upkeep, UpkeepThread};
use super::{Core, Gate, Inspection, Listener, Reload, recover};
use crate::config::Config;
use crate::digest;
use crate::error::Error;
use crate::files::journal::Journal;
use crate::files::protected::Protected;
use crate::network::Network;
use crate::sandbox::Sandbox;
use crate::sandbox::cache::Cache;
use crate::sandbox::pool::Pool;
use crate::sandbox::probe::Layers;
use crate::sandbox::process::Launcher;
use crate::sandbox::threads::Keeper;
use crate::state::State;
use crate::tokens::call::CallTokens;
use crate::tokens::session::SessionTokens;
use crate::tools::{Examiner, Function, Manifest, Tools};
use crate::validator::Validator;

/// The settings of a gate that are not in its [`Config`].
#[must_use]
pub struct Builder {
    config: Config,
    functions: Vec<Function>,
    own: Vec<Manifest>,
    worker_program: Option<PathBuf>,
    cache_folder: Option<PathBuf>,
    scratch_state: Option<PathBuf>,
    on_reload: Option<Listener>,
    on_upkeep: Option<upkeep::Listener>,
}

impl Builder {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            functions: Vec::new(),
            own: Vec::new(),
            worker_program: None,
            cache_folder: None,
            scratch_state: None,
            on_reload: None,
            on_upkeep: None,
        }
    }

    /// Adds a function of your own as a tool. Like any other, it runs only if a rule allows it.
    pub fn function(mut self, function: Function) -> Self {
        self.functions.push(function);
        self
    }

    /// Declares a tool that its caller runs, as `run_by: caller` does. Only a session
    /// [with a runner](crate::Session::with_runner) can call it.
    pub fn run_by_caller(mut self, manifest: Manifest) -> Self {
        self.own.push(manifest);
        self
    }

    /// Starts workers from this program: `paperclip` of the same version, or any that calls
    /// [`worker_entry`](crate::worker_entry). By default it is this program if it does, or else `paperclip` on the PATH.
    pub fn worker_program(self, program: impl Into<PathBuf>) -> Self {
        Self { worker_program: Some(program.into()), ..self }
    }

    /// Keeps compiled components here, rather than in `$PAPERCLIP_CACHE` or the XDG cache folder.
    pub fn cache_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache_folder: Some(folder.into()), ..self }
    }

    /// Keeps the keys and the log here, for trials that are no part of the project's record.
    ///
    /// Unlike with [`Config::with_state_folder`], the project's own state still says whether it is trusted.
    pub fn scratch_state(self, folder: impl Into<PathBuf>) -> Self {
        Self { scratch_state: Some(folder.into()), ..self }
    }

    /// Has `listener` told whenever the policy's files have changed. It may be called on any thread.
    pub fn on_reload(self, listener: impl Fn(&Reload) + Send + Sync + 'static) -> Self {
        Self { on_reload: Some(Box::new(listener)), ..self }
    }

    /// Has `listener` told when publishing or pruning the log fails, and when a destination works again.
    ///
    /// It is called on another thread, and must not hold the gate.
    pub fn on_upkeep(self, listener: impl Fn(&Upkeep) + Send + 'static) -> Self {
        Self { on_upkeep: Some(Box::new(listener)), ..self }
    }

    /// Loads the tools, and neither the policy nor the keys. Nothing is logged.
    pub fn inspect(self) -> Result<Inspection, Error> {
        let Self { config, functions, own, worker_program, cache_folder, .. } = self;
        config.check_trust(&config.state()?, &config.policy_sources().unwrap_or_default())?;
        let sandbox = bare_sandbox(&config, worker_program, cache_folder)?;
        let tools = Tools::load(&config, functions, own, &sandbox)?;
        Ok(Inspection::new(config, tools))
    }

    /// For looking at tools' files one by one. It loads none yet, and nothing is logged.
    pub fn examiner(self) -> Result<Examiner, Error> {
        let Self { config, worker_program, cache_folder, .. } = self;
        if config.without_landlock {
            config.check_trust(&config.state()?, &config.policy_sources().unwrap_or_default())?;
        }
        Ok(Examiner { sandbox: bare_sandbox(&config, worker_program, cache_folder)?, config })
    }

    /// See [`Gate::open`].
    pub fn open(self) -> Result<Gate, Error> {
        let Self {
            mut config,
            functions,
            own,
            worker_program,
            cache_folder,
            scratch_state,
            on_reload,
            on_upkeep,
        } = self;
        let mut seen = Seen::now(&config);
        let (own_state, sources) = (config.state()?, config.policy_sources()?);
        let trusted = config.check_trust(&own_state, &sources)?;
        let state = scratch_state
            .map_or(Ok(own_state.clone()), |folder| State::locate(config.project(), Some(folder)))?;

        // The first worker starts now, so that it is ready by the time that the rest is.
        let pool = Arc::<Pool>::default();
        let launcher = launcher(&config, worker_program, &pool)?;
        let spare = launcher.begin_to_spawn();

        let engine = Validator::engine()?;
        let cache = open_cache(cache_folder, &engine)?;
        let protected = protected([&own_state, &state], &cache, &launcher.program);
        let mut project = in_force::project(&config, &sources, protected.clone(), trusted)?;

        let folders = Mutex::new(in_force::folders(&project));
        let sandbox = Arc::new(Sandbox { launcher, pool, cache, folders, spare: Mutex::default() });
        // The keeper loads the validator while this thread loads the tools.
        let shared = Arc::clone(&sandbox);
        let validator = sandbox.launcher.keeper.begin(move || Validator::load(&engine, Some(&shared.cache)));
        let tools = Tools::load(&config, functions, own, &sandbox);
        let validator = validator()??;
        *sandbox.spare.lock() = Some(spare()?);
        let tools = tools?;
        in_force::fit(&mut project.policy, &tools)?;
        let shadow = Shadow::load(&config, &tools)?;

        let created_keys = state.create_keys()?;
        let log = Arc::new(state.open_log_with(Some(&sandbox.launcher.keeper))?);
        let (threads, abi) =
            in_force::start_threads(&config, &project.disk, &state.audit_folder(), &sandbox.launcher.keeper)?;
        let in_force = Arc::new(InForce { project, digest: in_force::digest_of(&sources), threads, shadow });
        let operator = Author::operator(&state)?;
        operator.start(&log, &in_force, &tools, abi, &sources)?;

        // Only now, so that the errors above name files as the user did.
        config.anchor(seen.paths_mut())?;
        let core = Arc::new(Core {
            current: RwLock::new(Current { in_force, seen, fault: None }),
            journal: Journal::open(state.journal_file(config.workspace()), config.workspace())?,
            session_tokens: SessionTokens::new(&state, Some(sandbox.launcher.keeper.clone()))?,
            call_tokens: CallTokens::new()?,
            stopped_waiting: false.into(),
            next_call: u64::from_ne_bytes(digest::random()?).into(),
            store: OnceLock::new(),
            tally: Default::default(),
            waiters: Default::default(),
            network: Network::new(sandbox.launcher.keeper.clone(), config.secrets.clone()),
            upkeep: UpkeepThread::start(&state, &log, on_upkeep)?,
            config,
            protected,
            on_reload,
            operator,
            tools,
            validator,
            sandbox,
            log,
            state,
            created_keys,
        });
        recover::before_a_call(&core)?;
        Ok(Gate(core))
    }
}

/// One whose workers are given no folders.
fn bare_sandbox(config: &Config, program: Option<PathBuf>, cache: Option<PathBuf>) -> Result<Sandbox, Error> {
    let pool = Arc::<Pool>::default();
    let launcher = launcher(config, program, &pool)?;
    let cache = open_cache(cache, &Validator::engine()?)?;
    Ok(Sandbox { launcher, pool, cache, folders: Mutex::default(), spare: Mutex::default() })
}

fn open_cache(folder: Option<PathBuf>, engine: &wasmtime::Engine) -> Result<Cache, Error> {
    Cache::open(&folder.map_or_else(Cache::default_folder, Ok)?, engine)
}

fn launcher(config: &Config, program: Option<PathBuf>, pool: &Arc<Pool>) -> Result<Launcher, Error> {
    let program = program.map_or_else(Launcher::default_program, Ok)?;
    let program = std::path::absolute(&program).map_err(Error::io("use", &program))?;
    let layers = if config.without_landlock { Layers { landlock: None, ..Layers::ALL } } else { Layers::ALL };
    let pool = Arc::downgrade(pool);
    let keeper = Keeper::start(move || pool.upgrade().iter().for_each(|pool| pool.retire_idle()))?;
    Ok(Launcher { keeper, program, layers })
}

pub(super) fn protected(states: [&State; 2], cache: &Cache, worker_program: &Path) -> Protected {
    let mut protected = Protected::default();
    let mut folders = states.map(State::folder).to_vec();
    folders.dedup();
    folders.into_iter().for_each(|folder| protected.hide(folder));
    protected.hide(cache.folder());
    // Other projects keep their keys and native code in the default places, wherever this one does.
    State::all_projects().iter().chain(&Cache::usual_folder()).for_each(|folder| protected.hide(folder));
    protected.freeze(worker_program);
    protected.freeze(Path::new("/proc/self/exe"));
    protected
}
