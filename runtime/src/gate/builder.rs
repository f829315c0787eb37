//! Opening a gate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use paperclip_guardrails::{Anchors, Policy, Source, ToolShape};
use parking_lot::Mutex;

use super::record::Author;
use super::{Core, Gate, recover};
use crate::config::Config;
use crate::digest;
use crate::error::Error;
use crate::files::disk::Disk;
use crate::files::journal::Journal;
use crate::files::names::Names;
use crate::files::protected::Protected;
use crate::files::scope::Project;
use crate::sandbox::Sandbox;
use crate::sandbox::cache::Cache;
use crate::sandbox::landlock::Ceiling;
use crate::sandbox::pool::Pool;
use crate::sandbox::probe::Layers;
use crate::sandbox::process::Launcher;
use crate::sandbox::threads::{Keeper, Threads};
use crate::state::State;
use crate::tokens::call::CallTokens;
use crate::tokens::session::SessionTokens;
use crate::tools::{Function, Tools};
use crate::validator::Validator;

/// The settings of a gate that are not in its [`Config`].
#[must_use]
pub struct Builder {
    config: Config,
    functions: Vec<Function>,
    worker_program: Option<PathBuf>,
    cache_folder: Option<PathBuf>,
}

impl Builder {
    pub(super) fn new(config: Config) -> Self {
        Self { config, functions: Vec::new(), worker_program: None, cache_folder: None }
    }

    /// Adds a function of your own as a tool. Like any other, it runs only if a rule allows it.
    pub fn function(mut self, function: Function) -> Self {
        self.functions.push(function);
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

    /// See [`Gate::open`].
    pub fn open(self) -> Result<Gate, Error> {
        let Self { config, functions, worker_program, cache_folder } = self;
        let (state, sources) = (config.state()?, config.policy_sources()?);
        let trusted = config.check_trust(&state, &sources)?;

        // The first worker starts now, so that it is ready by the time that the rest is.
        let pool = Arc::<Pool>::default();
        let launcher = launcher(&config, worker_program, &pool)?;
        let spare = Mutex::new(Some(launcher.spawn()?));

        let engine = Validator::engine()?;
        let cache = Cache::open(&cache_folder.map_or_else(Cache::default_folder, Ok)?, &engine)?;
        let protected = protected(&config, &state, &cache, &launcher.program);
        let project = project(&config, &sources, protected, trusted)?;
        let validator = Validator::load(&engine, Some(&cache))?;

        let roots =
            project.disk.roots.iter().map(|root| &root.path).filter(|root| **root != project.names.workspace);
        let folders = [&project.names.workspace]
            .into_iter()
            .chain(roots)
            .map(|path| path.display().to_string())
            .collect();
        let sandbox = Arc::new(Sandbox { launcher, pool, cache, folders, spare });
        let tools = Tools::load(&config.tools, functions, &sandbox)?;

        project.policy.check_against(&tools.iter().map(shape_of).collect::<Vec<_>>())?;

        let created_keys = state.create_keys()?;
        let log = state.open_log()?;
        let ceiling =
            (!config.without_landlock).then(|| ceiling(&project.disk, &state.audit_folder())).transpose()?;
        let (threads, abi) = Threads::start(sandbox.launcher.keeper.clone(), ceiling)?;

        let core = Arc::new(Core {
            policy_digest: digest::sha256_of_all(sources.iter().map(|source| source.text.as_bytes())),
            journal: Journal::open(state.journal_file(config.workspace()), config.workspace())?,
            session_tokens: SessionTokens::new(&state)?,
            call_tokens: CallTokens::new()?,
            operator: Author::operator(&state)?,
            next_call: u64::from_ne_bytes(digest::random()?).into(),
            project,
            tools,
            validator,
            sandbox,
            threads,
            log,
            state,
            created_keys,
        });
        core.operator.start(&core, abi, &sources)?;
        recover::if_interrupted(&core)?;
        Ok(Gate(core))
    }
}

fn shape_of(tool: &crate::tools::Tool) -> ToolShape<'_> {
    ToolShape { name: &tool.manifest.name, input_schema: &tool.manifest.input_schema }
}

fn launcher(config: &Config, program: Option<PathBuf>, pool: &Arc<Pool>) -> Result<Launcher, Error> {
    let program = program.map_or_else(Launcher::default_program, Ok)?;
    let program = std::path::absolute(&program).map_err(Error::io("use", &program))?;
    let layers = if config.without_landlock { Layers { landlock: None, ..Layers::ALL } } else { Layers::ALL };
    let pool = Arc::downgrade(pool);
    let keeper = Keeper::start(move || pool.upgrade().iter().for_each(|pool| pool.retire_idle()))?;
    Ok(Launcher { keeper, program, layers })
}

fn protected(config: &Config, state: &State, cache: &Cache, worker_program: &Path) -> Protected {
    let mut protected = Protected::default();
    config.protect(&mut protected);
    protected.hide(state.folder());
    protected.hide(cache.folder());
    // Other projects keep their keys and native code in the default places, wherever this one does.
    State::all_projects().iter().chain(&Cache::usual_folder()).for_each(|folder| protected.hide(folder));
    protected.freeze(worker_program);
    protected.freeze(Path::new("/proc/self/exe"));
    protected
}

fn project(
    config: &Config,
    sources: &[Source],
    protected: Protected,
    trusted: bool,
) -> Result<Project, Error> {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let text = |path: &PathBuf| path.display().to_string();
    let workspaces = config.folders.iter().map(|folder| text(&folder.real)).collect();
    let real_path = |path: &str| std::fs::canonicalize(path).ok()?.into_os_string().into_string().ok();
    let anchors = Anchors { workspaces, home: home.as_ref().map(text), real_path: Some(real_path) };
    let policy = Policy::load(sources, &anchors)?;

    // A folder in the workspace may be deleted and made again, which a handle on it would not survive.
    let root_of =
        |granted: &Path| match config.folders.iter().find(|folder| granted.starts_with(&folder.real)) {
            Some(folder) => Some(folder.real.clone()),
            None if !trusted && !granted.starts_with(config.project()) => None,
            None => {
                let existing = granted.ancestors().find(|folder| folder.is_dir())?;
                existing.canonicalize().ok().filter(|real| real == existing)
            }
        };
    let roots = policy.grants().into_iter().flat_map(|grant| {
        let granted = PathBuf::from(grant.folder);
        // An untrusted grant of a folder above the workspace still holds inside the workspace.
        let below =
            config.folders.iter().map(|folder| folder.real.clone()).filter(|real| real.starts_with(&granted));
        root_of(&granted).into_iter().chain(below).map(|root| (root, grant.write)).collect::<Vec<_>>()
    });
    let disk =
        Disk::open(roots.collect()).map_err(Error::io("open the granted folders of", config.workspace()))?;

    let linked = config.folders.iter().filter(|folder| folder.given != folder.real);
    let aliases = linked.map(|folder| (folder.given.clone(), folder.real.clone())).collect();
    let names = Names { workspace: config.workspace().to_owned(), home, aliases };
    Ok(Project { policy, names, disk, protected, trusted })
}

/// The threads that serve files also write the log. They cannot open the keys, the journal or the compile cache.
fn ceiling(disk: &Disk, log_folder: &Path) -> Result<Ceiling, Error> {
    let log = cap_std::fs::Dir::open_ambient_dir(log_folder, cap_std::ambient_authority());
    let log = log.map_err(Error::io("open", log_folder))?;
    let granted = disk.roots.iter().map(|root| (&root.handle, root.writable));
    Ceiling::new(granted.chain([(&log, true)]))
        .map_err(|why| Error::Sandbox(format!("cannot use Landlock: {why}")))
}
