//! All that a monitor needs to start a program, worked out where the disk can still be seen.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::view::{View, Zone};
use super::{Launch, own_files};
use crate::error::Error;
use crate::files::scope::Project;
use crate::program::{Program, USUAL_PATH};

const USUAL_VARIABLES: [(&str, &str); 5] = [
    ("LANG", "C.UTF-8"),
    ("USER", "paperclip"),
    // These two would otherwise write their caches while they read, and those writes would be judged.
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    // Git would also take every file for changed, as the broker tells no inode.
    (
        "GIT_CONFIG_PARAMETERS",
        "'diff.autoRefreshIndex=false' 'core.checkStat=minimal' 'core.trustCtime=false'",
    ),
];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Start {
    pub(crate) program: PathBuf,
    pub(crate) arguments: Vec<String>,
    pub(crate) environment: BTreeMap<String, OsString>,
    pub(crate) folder: PathBuf,
    pub(crate) view: View,
}

impl Start {
    /// `arguments` may hold a planner's text. Only the launch's own, which are the operator's, widen the view.
    pub(super) fn new(
        launch: &Launch,
        arguments: Vec<String>,
        project: &Project,
        scratch: &Path,
    ) -> Result<Self, Error> {
        let (names, scratch) = (&project.names, scratch.canonicalize().map_err(Error::io("use", scratch))?);
        let find = |name: &Path| {
            let (workspace, timeout) = (names.workspace.clone(), Duration::ZERO);
            let program = Program { name: name.into(), arguments: Vec::new(), workspace, timeout };
            program.find().ok_or_else(|| {
                let name = program.shown();
                Error::Config(format!(
                    "there is no executable file {name}; install it, or give its full path"
                ))
            })
        };
        let program = find(&launch.program)?;
        let interpreter = own_files::interpreter(&program).map(|name| find(&name)).transpose()?;
        let programs: Vec<_> = [program.clone()].into_iter().chain(interpreter).collect();

        let mut view = View::new([names.workspace.clone()].into_iter(), scratch.clone());
        let script = launch.script(&names.workspace);
        for file in programs.iter().chain(&script).flat_map(|file| own_files::with_links(file)) {
            // A tool could change what lies where the policy grants writes, so that takes a `runtime` entry.
            let is_fixed =
                |folder: &&PathBuf| !project.disk.root_of(folder).is_some_and(|(root, _)| root.writable);
            let is_outside = |folder: &&PathBuf| !folder.starts_with(&names.workspace);
            let packages = own_files::packages(&file);
            packages.iter().filter(is_fixed).filter(is_outside).for_each(|it| view.add(it, Zone::Readable));
            view.add(&file, Zone::Readable);
        }
        for (folders, zone) in [(&launch.runtime, Zone::Readable), (&launch.direct_writes, Zone::Writable)] {
            for folder in folders {
                folder.metadata().map_err(Error::io("give the tool", folder))?;
                view.add(folder, zone);
            }
        }
        let named = launch
            .arguments
            .iter()
            .flat_map(|argument| argument.split('='))
            .flat_map(|it| names.absolute(it));
        let known =
            project.disk.roots.iter().map(|root| &root.path).chain(names.aliases.iter().map(|it| &it.0));
        named
            .filter(|path| path.is_dir())
            .chain(known.cloned())
            .for_each(|folder| view.add_landmark(&folder));

        let environment = environment(launch, &programs, &scratch, &names.workspace)?;
        Ok(Self { program, arguments, environment, folder: names.workspace.clone(), view })
    }
}

/// Nothing of the supervisor's own is in it.
fn environment(
    launch: &Launch,
    programs: &[PathBuf],
    scratch: &Path,
    workspace: &Path,
) -> Result<BTreeMap<String, OsString>, Error> {
    let own = programs.iter().rev().flat_map(|program| program.parent()).map(PathBuf::from);
    let in_runtime = launch.runtime.iter().map(|folder| folder.join("bin")).filter(|folder| folder.is_dir());
    let path = std::env::join_paths(own.chain(in_runtime).chain(std::env::split_paths(USUAL_PATH)));
    let path =
        path.map_err(|_| Error::Config("a program's folder has a `:` in its name; rename it".into()))?;
    let mut all = BTreeMap::from([("PATH".to_owned(), path), ("PWD".to_owned(), workspace.into())]);
    for (variable, name) in [("HOME", "home"), ("TMPDIR", "tmp")] {
        let folder = scratch.join(name);
        std::fs::create_dir(&folder).map_err(Error::io("make", &folder))?;
        all.insert(variable.into(), folder.into());
    }
    let given = launch.environment.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    all.extend(USUAL_VARIABLES.into_iter().chain(given).map(|(name, value)| (name.into(), value.into())));
    Ok(all)
}
