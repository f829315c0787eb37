//! Where a gate's workspace, policy and tools come from.

mod protect;
mod provenance;
mod syntax;
mod trust;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paperclip_guardrails::{INIT_POLICY, Source};

pub(crate) use provenance::Provenance;
pub(crate) use syntax::{Address, ApprovalSettings, ServerSetting, ToolKind, ToolSetting, WasmSetting};
pub use syntax::{ServeSettings, TlsFiles, config_schema};

use crate::approval::webhook::WebhookSettings;
use crate::error::Error;
use crate::network::Secret;
use crate::state::{AuditSettings, KeySettings, State};
use crate::store::UndoLimits;
use crate::tokens::provider::ProviderSettings;

/// The name of the configuration file.
pub const CONFIG_FILE: &str = "paperclip.yaml";
const LARGEST_YAML: u64 = 16 << 20;

/// The settings of one project.
///
/// ```
/// use paperclip_runtime::Config;
///
/// let policy = "{version: 1, rules: [{id: read, effect: allow, tools: [grep], read: ['**']}]}";
/// let config = Config::folders(["."])?.with_policy("built-in policy", policy);
/// assert_eq!(config.workspace(), std::env::current_dir()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Config {
    /// The folder that identifies the project. Canonical.
    project: PathBuf,
    file: Option<ConfigFile>,
    /// The workspace, and any further folders that relative globs apply to.
    pub(crate) folders: Vec<Folder>,
    policy: PolicySource,
    /// The configuration's own files, once another policy has been given in their place.
    replaced: Option<Vec<PathBuf>>,
    /// Empty if there is no shadow policy.
    shadow: Vec<PathBuf>,
    pub(crate) approvals: ApprovalSettings,
    pub(crate) webhook: Option<WebhookSettings>,
    providers: Vec<Arc<ProviderSettings>>,
    pub(crate) undo: UndoLimits,
    pub(crate) tools: Vec<ToolSetting>,
    pub(crate) secrets: Vec<Secret>,
    keys: KeySettings,
    audit: AuditSettings,
    serve: ServeSettings,
    state_folder: Option<PathBuf>,
    pub(crate) without_landlock: bool,
}

struct ConfigFile {
    path: PathBuf,
    text: String,
    /// Nobody named it, so it may have come with a cloned repository.
    only_found: bool,
}

pub(crate) struct Folder {
    pub(crate) given: PathBuf,
    pub(crate) real: PathBuf,
}

enum PolicySource {
    /// Files, and folders of them.
    Paths(Vec<PathBuf>),
    Text(Source),
}

impl Config {
    /// Reads a configuration file that the operator has named, and so trusts.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read(file.as_ref(), false)
    }

    /// Reads the `paperclip.yaml` in `folder`. Until [`trust`](Self::trust) pins it, it reaches nothing outside.
    pub fn find(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read(&folder.as_ref().join(CONFIG_FILE), true)
    }

    /// Fails as [`load`](Self::load) would, if this were the text of a configuration in `folder`.
    pub fn check_text(source: &Source, folder: &Path) -> Result<(), Error> {
        syntax::parse(source, folder)?.workspace.map(drop)
    }

    /// Serves these folders under [`INIT_POLICY`], with no configuration file. The first is the workspace.
    pub fn folders(folders: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        let folders =
            folders.into_iter().map(|path| Folder::open(path.as_ref())).collect::<Result<Vec<_>, _>>()?;
        let first =
            folders.first().ok_or_else(|| Error::Config("name at least one folder to serve".into()))?;
        Ok(Self {
            project: first.real.clone(),
            file: None,
            folders,
            policy: PolicySource::Text(Source { name: "the init policy".into(), text: INIT_POLICY.into() }),
            replaced: None,
            shadow: Vec::new(),
            approvals: ApprovalSettings::default(),
            webhook: None,
            providers: Vec::new(),
            undo: syntax::DEFAULT_UNDO,
            tools: Vec::new(),
            secrets: Vec::new(),
            keys: KeySettings::default(),
            audit: AuditSettings::default(),
            serve: ServeSettings::default(),
            state_folder: None,
            without_landlock: false,
        })
    }

    /// Uses this policy instead. `name` is what errors call it.
    #[must_use]
    pub fn with_policy(self, name: impl Into<String>, yaml: impl Into<String>) -> Self {
        self.with_source(PolicySource::Text(Source { name: name.into(), text: yaml.into() }))
    }

    /// Uses the policy in these files and folders instead, which are watched for changes as the usual ones are.
    #[must_use]
    pub fn with_policy_paths(self, paths: Vec<PathBuf>) -> Self {
        self.with_source(PolicySource::Paths(paths))
    }

    /// Keeps the keys and the log here, rather than in `$PAPERCLIP_STATE` or the XDG state folder.
    #[must_use]
    pub fn with_state_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { state_folder: Some(folder.into()), ..self }
    }

    /// The folder that relative paths start from.
    pub fn workspace(&self) -> &Path {
        self.folders.first().map_or(&self.project, |folder| &folder.real)
    }

    /// The settings of the HTTP door.
    pub fn serve(&self) -> Result<&ServeSettings, Error> {
        if self.serve.reaches_out() && self.file.as_ref().is_some_and(|file| file.only_found) {
            self.check_trust(&self.state()?, &self.policy_sources()?)?;
        }
        Ok(&self.serve)
    }

    /// The project's keys, sessions and log.
    pub fn state(&self) -> Result<State, Error> {
        let state = State::locate(&self.project, self.state_folder.clone())?;
        if self.wish_for_the_log().is_some() && self.file.as_ref().is_some_and(|file| file.only_found) {
            self.check_trust(&state, &self.policy_sources()?)?;
        }
        // Without trust no gate opens, but tokens can still be revoked, and calls denied.
        let is_trusted = || self.pin_file().is_none() || self.is_pinned().unwrap_or(false);
        let providers =
            if !self.providers.is_empty() && is_trusted() { self.providers.clone() } else { Vec::new() };
        Ok(state.with_settings(self.keys.clone(), self.audit.clone()).with_providers(providers))
    }

    fn with_source(self, policy: PolicySource) -> Self {
        Self { replaced: Some(self.configured_policy().to_vec()), policy, ..self }
    }

    /// What the configuration names, which stays protected and pinned whichever policy is in use.
    fn configured_policy(&self) -> &[PathBuf] {
        self.replaced.as_deref().unwrap_or(self.policy_paths())
    }

    fn read(path: &Path, only_found: bool) -> Result<Self, Error> {
        let source = read_source(path, "read the configuration").map_err(|error| match error {
            Error::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound => Error::Config(format!(
                "there is no {}. Run `paperclip init` to make one, or name one with --config",
                path.display()
            )),
            error => error,
        })?;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let settings = syntax::parse(&source, folder)?;
        let project = Folder::open(folder)?.real;
        Ok(Self {
            file: Some(ConfigFile { path: path.to_owned(), text: source.text, only_found }),
            project,
            folders: vec![settings.workspace?],
            policy: PolicySource::Paths(settings.policy),
            replaced: None,
            shadow: settings.shadow,
            approvals: settings.approvals,
            webhook: settings.webhook,
            providers: settings.providers,
            undo: settings.undo,
            tools: settings.tools,
            secrets: settings.secrets,
            keys: settings.keys,
            audit: settings.audit,
            serve: settings.serve,
            state_folder: None,
            without_landlock: settings.without_landlock,
        })
    }

    /// The texts of the policy's files.
    pub fn policy_sources(&self) -> Result<Vec<Source>, Error> {
        match &self.policy {
            PolicySource::Text(source) => Ok(vec![source.clone()]),
            PolicySource::Paths(paths) => read_policy(paths),
        }
    }

    /// Empty if there is no shadow policy.
    pub(crate) fn shadow_sources(&self) -> Result<Vec<Source>, Error> {
        read_policy(&self.shadow)
    }

    /// The files and folders whose change may change the policy or its shadow.
    pub(crate) fn watched(&self) -> Vec<PathBuf> {
        with_their_files(&[self.policy_paths(), &self.shadow].concat())
    }

    /// Makes the paths that are read again later, and `also`, independent of the current folder.
    pub(crate) fn anchor<'a>(&'a mut self, also: impl Iterator<Item = &'a mut PathBuf>) -> Result<(), Error> {
        let policy = if let PolicySource::Paths(paths) = &mut self.policy { &mut paths[..] } else { &mut [] };
        let components = self.tools.iter_mut().filter_map(|tool| match &mut tool.kind {
            ToolKind::Wasm(wasm) => Some(&mut wasm.file),
            // A launch's paths are absolute from the start.
            _ => None,
        });
        for path in policy
            .iter_mut()
            .chain(self.replaced.iter_mut().flatten())
            .chain(&mut self.shadow)
            .chain(components)
            .chain(self.file.iter_mut().map(|file| &mut file.path))
            .chain(&mut self.state_folder)
            .chain(also)
        {
            *path = std::path::absolute(&*path).map_err(Error::io("use", path))?;
        }
        Ok(())
    }

    /// The policy's files and folders, as they were named.
    pub fn policy_paths(&self) -> &[PathBuf] {
        match &self.policy {
            PolicySource::Paths(paths) => paths,
            PolicySource::Text(_) => &[],
        }
    }

    /// The files of the policy. A folder stands for the YAML files directly in it, less hidden ones and tests.
    pub fn policy_files(&self) -> Result<Vec<PathBuf>, Error> {
        policy_files(self.policy_paths())
    }
}

impl Folder {
    fn open(path: &Path) -> Result<Self, Error> {
        let real = path.join(".").canonicalize().map_err(Error::io("use the folder", path))?;
        if real.to_str().is_none() {
            return Err(Error::Config(format!("the name of {} is not UTF-8; rename it", real.display())));
        }
        let given = std::path::absolute(path).map_err(Error::io("use the folder", path))?;
        Ok(Self { given: crate::files::names::normalised(Path::new("/"), &given), real })
    }
}

fn read_policy(paths: &[PathBuf]) -> Result<Vec<Source>, Error> {
    policy_files(paths)?.iter().map(|file| read_source(file, "read the policy")).collect()
}

/// The paths, and the policy files in those that are folders.
fn with_their_files(paths: &[PathBuf]) -> Vec<PathBuf> {
    let inside = paths.chunks(1).flat_map(|path| policy_files(path).unwrap_or_default());
    paths.iter().cloned().chain(inside.filter(|file| !paths.contains(file))).collect()
}

fn policy_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let is_policy = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let stem = name.strip_suffix(".yaml").or_else(|| name.strip_suffix(".yml"));
        stem.is_some_and(|stem| !stem.starts_with('.') && !stem.ends_with(".test"))
    };
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let listed = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut inside: Vec<_> = listed.map_err(Error::io("list the policies in", path))?;
        inside.retain(is_policy);
        inside.sort();
        if inside.is_empty() {
            return Err(Error::Config(format!("the policy folder {} holds no .yaml file", path.display())));
        }
        files.extend(inside);
    }
    Ok(files)
}

/// Reads a YAML file that people edit. `action` is what an error says was tried, such as "read the policy".
pub fn read_source(path: &Path, action: &'static str) -> Result<Source, Error> {
    let bytes = read_file(path, LARGEST_YAML).map_err(Error::io(action, path))?;
    let name = path.strip_prefix(".").unwrap_or(path).display().to_string();
    match String::from_utf8(bytes) {
        Ok(text) => Ok(Source { name, text }),
        Err(error) => {
            let line =
                error.as_bytes().iter().take(error.utf8_error().valid_up_to()).filter(|byte| **byte == b'\n');
            Err(Error::Config(format!(
                "{name}:{}: the file is not UTF-8; save it as UTF-8",
                line.count() + 1
            )))
        }
    }
}

/// Refuses anything but a regular file of at most `most` bytes, so that a link to a device cannot hang the start.
pub(crate) fn read_file(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > most {
        return Err(io::Error::other(format!("it is larger than {}", bytesize::ByteSize(most))));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}
