//! Which test files to run, and against which policy.

use std::fs;
use std::path::{Path, PathBuf};

use paperclip_runtime::Config;

use crate::exit::Failure;
use crate::project::Project;

const EXTENSIONS: [&str; 2] = ["yaml", "yml"];

const EXAMPLE: &str = "  version: 1
  tests:
    - { name: secrets are hidden, tool: read_text_file, args: { path: .env }, expect: block }";

/// The test files of one policy.
pub struct Suite {
    /// None stands for the project's whole policy.
    pub policy: Option<PathBuf>,
    pub chosen: Vec<PathBuf>,
    /// Not run, but they may declare tools.
    pub others: Vec<PathBuf>,
}

impl Suite {
    /// A policy from elsewhere has nothing to do with the project that happens to be in this folder.
    pub fn config(&self, project: &Project) -> Result<Config, Failure> {
        let here = Config::folders(["."])?;
        let is_elsewhere =
            |file: &PathBuf| file.canonicalize().is_ok_and(|real| !real.starts_with(here.workspace()));
        match self.policy.clone().filter(is_elsewhere) {
            Some(policy) if project.named().is_none() => Ok(here.with_policy_paths(vec![policy])),
            _ => crate::policy::config(project, self.policy.as_slice()),
        }
    }
}

/// The tests in `paths`, or if there are none, the project's. It is an error to find nothing.
pub fn suites(project: &Project, paths: &[PathBuf]) -> Result<Vec<Suite>, Failure> {
    let config = (paths.is_empty() || project.file().is_some()).then(|| project.config()).transpose()?;
    let own = config.as_ref().map(tests_of_project).transpose()?.unwrap_or_default();
    if let Some(config) = config.filter(|_| paths.is_empty()) {
        if own.is_empty() {
            return Err(no_tests(&config.policy_files()?.into_iter().next().unwrap_or("NAME.yaml".into())));
        }
        return Ok(vec![Suite { policy: None, chosen: own, others: Vec::new() }]);
    }

    let mut named = paths.iter().map(|path| tests_named(path)).collect::<Result<Vec<_>, _>>()?.concat();
    named.sort_by_cached_key(|file| identity(file));
    named.dedup_by_key(|file| identity(file));
    let is_among =
        |files: &[PathBuf], file: &Path| files.iter().any(|other| identity(other) == identity(file));
    let (chosen, foreign): (Vec<_>, Vec<_>) = named.into_iter().partition(|file| is_among(&own, file));
    let others = own.into_iter().filter(|file| !is_among(&chosen, file)).collect();

    let of_project = (!chosen.is_empty()).then_some(Ok(Suite { policy: None, chosen, others }));
    let alone =
        |file: PathBuf| Ok(Suite { policy: Some(sibling(&file)?), chosen: vec![file], others: Vec::new() });
    of_project.into_iter().chain(foreign.into_iter().map(alone)).collect()
}

fn tests_of_project(config: &Config) -> Result<Vec<PathBuf>, Failure> {
    Ok(config.policy_paths().iter().map(|path| tests_of(path)).collect::<Result<Vec<_>, _>>()?.concat())
}

fn tests_named(path: &Path) -> Result<Vec<PathBuf>, Failure> {
    fs::metadata(path).map_err(Failure::io("find", path))?;
    match if is_test(path) { vec![path.to_owned()] } else { tests_of(path)? } {
        none if none.is_empty() && path.is_dir() => Err(no_tests(&path.join("NAME.yaml"))),
        none if none.is_empty() => Err(no_tests(path)),
        tests => Ok(tests),
    }
}

/// Those directly in a folder, or beside a policy file.
fn tests_of(path: &Path) -> Result<Vec<PathBuf>, Failure> {
    if !path.is_dir() {
        let beside = EXTENSIONS.iter().map(|extension| path.with_extension(format!("test.{extension}")));
        return Ok(beside.filter(|file| file.symlink_metadata().is_ok()).collect());
    }
    let listed = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<_> = listed.map_err(Failure::io("list the tests in", path))?;
    files.retain(|file: &PathBuf| is_test(file));
    files.sort();
    Ok(files)
}

fn is_test(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    !name.starts_with('.') && EXTENSIONS.iter().any(|extension| name.ends_with(&format!(".test.{extension}")))
}

fn sibling(test: &Path) -> Result<PathBuf, Failure> {
    let named = |extension| test.with_extension("").with_extension(extension);
    EXTENSIONS.into_iter().map(named).find(|file| file.exists()).ok_or_else(|| {
        Failure::Usage(format!(
            "{} has no policy to test; put it beside {}",
            test.display(),
            named("yaml").display()
        ))
    })
}

/// A linked test file belongs to the policy beside the link, so only its folder is resolved.
fn identity(file: &Path) -> PathBuf {
    let folder = file.with_file_name(".");
    folder.canonicalize().unwrap_or(folder).join(file.file_name().unwrap_or_default())
}

fn no_tests(policy: &Path) -> Failure {
    let file = policy.strip_prefix(".").unwrap_or(policy).with_extension("test.yaml");
    Failure::Usage(format!("found no tests. Write them in {}, like this:\n\n{EXAMPLE}", file.display()))
}
