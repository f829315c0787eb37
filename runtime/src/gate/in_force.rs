//! A policy, with the handles and the threads that its grants call for.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paperclip_guardrails::{Anchors, LoadError, Policy, Source};

use crate::config::Config;
use crate::error::Error;
use crate::files::disk::Disk;
use crate::files::names::Names;
use crate::files::protected::Protected;
use crate::files::scope::Project;
use crate::sandbox::landlock::Ceiling;
use crate::sandbox::threads::{Keeper, Threads};
use crate::tools::{Absent, Tools};

pub(super) struct InForce {
    pub(super) project: Project,
    pub(super) digest: String,
    pub(super) threads: Arc<Threads>,
    pub(super) shadow: Option<Arc<Shadow>>,
}

/// A candidate, whose verdicts are only logged.
pub(super) struct Shadow {
    pub(super) policy: Policy,
    pub(super) digest: String,
}

impl Shadow {
    pub(super) fn load(config: &Config, tools: &Tools) -> Result<Option<Arc<Self>>, Error> {
        let sources = config.shadow_sources()?;
        if sources.is_empty() {
            return Ok(None);
        }
        let mut policy = Policy::load(&sources, &anchors(config))?;
        fit(&mut policy, tools)?;
        Ok(Some(Arc::new(Self { policy, digest: digest_of(&sources) })))
    }
}

pub(crate) fn digest_of(sources: &[Source]) -> String {
    paperclip_audit::policy_digest(sources.iter().map(|source| source.text.as_str()))
}

/// Tells a policy of the tools that it will judge, and refuses one that does not fit them.
pub(super) fn fit(policy: &mut Policy, tools: &Tools) -> Result<(), LoadError> {
    policy.set_remote_tools(tools.remote());
    let offered = tools.iter().map(|tool| tool.manifest.shape());
    policy.check_against(&offered.chain(tools.absent.iter().map(Absent::shape)).collect::<Vec<_>>())
}

pub(super) fn anchors(config: &Config) -> Anchors {
    let text = |path: &PathBuf| path.display().to_string();
    let workspaces = config.folders.iter().map(|folder| text(&folder.real)).collect();
    let real_path = |path: &str| std::fs::canonicalize(path).ok()?.into_os_string().into_string().ok();
    Anchors { workspaces, home: home().as_ref().map(text), real_path: Some(real_path) }
}

pub(crate) fn names(config: &Config, anchors: &Anchors) -> Names {
    let linked = config.folders.iter().filter(|folder| folder.given != folder.real);
    let aliases = linked.map(|folder| (folder.given.clone(), folder.real.clone())).collect();
    Names { workspace: config.workspace().to_owned(), home: anchors.home.as_ref().map(Into::into), aliases }
}

fn home() -> Option<PathBuf> {
    std::env::home_dir()?.canonicalize().ok()
}

/// `protected` holds what the configuration does not name, such as the state folder.
pub(super) fn project(
    config: &Config,
    sources: &[Source],
    mut protected: Protected,
    trusted: bool,
) -> Result<Project, Error> {
    config.protect(&mut protected);
    let anchors = anchors(config);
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
    Ok(Project { policy, names: names(config, &anchors), disk, protected, trusted })
}

/// What `wasi:filesystem` starts from.
pub(super) fn folders(project: &Project) -> Vec<String> {
    let workspace = &project.names.workspace;
    let others = project.disk.roots.iter().map(|root| &root.path).filter(|root| *root != workspace);
    [workspace].into_iter().chain(others).map(|path| path.display().to_string()).collect()
}

pub(super) fn have_same_ceiling(one: &Disk, other: &Disk) -> bool {
    let granted = |disk: &Disk| {
        let identity = |folder: &cap_std::fs::Dir| {
            let found = folder.try_clone().ok()?.into_std_file().metadata().ok()?;
            Some((found.dev(), found.ino()))
        };
        disk.roots
            .iter()
            .map(|root| Some((identity(&root.handle)?, root.writable)))
            .collect::<Option<Vec<_>>>()
    };
    granted(one).is_some_and(|one| Some(one) == granted(other))
}

/// The threads that serve files also write the log. They cannot open the keys, the journal, the store or the cache.
pub(super) fn start_threads(
    config: &Config,
    disk: &Disk,
    log_folder: &Path,
    keeper: &Keeper,
) -> Result<(Arc<Threads>, Option<u8>), Error> {
    let ceiling = || {
        let log = cap_std::fs::Dir::open_ambient_dir(log_folder, cap_std::ambient_authority());
        let log = log.map_err(Error::io("open", log_folder))?;
        let granted = disk.roots.iter().map(|root| (&root.handle, root.writable));
        Ceiling::new(granted.chain([(&log, true)]))
            .map_err(|why| Error::Sandbox(format!("cannot use Landlock: {why}")))
    };
    let (threads, abi) =
        Threads::start(keeper.clone(), (!config.without_landlock).then(ceiling).transpose()?)?;
    Ok((Arc::new(threads), abi))
}
