//! Looks at Wasm files for the operator, with no policy, keys or log.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::known::offer_of;
use super::offer::short_name;
use super::schema::Schema;
use super::{Code, ComponentKind, Import, Manifest, Omission, Survey, Tool, Tools, Wasm};
use crate::config::{Config, ToolKind, ToolSetting, WasmSetting};
use crate::error::{Error, quoted};
use crate::sandbox::Sandbox;

/// From [`Builder::examiner`](crate::Builder::examiner). Every file is parsed in a confined worker.
pub struct Examiner {
    pub(crate) config: Config,
    pub(crate) sandbox: Sandbox,
}

/// What a Wasm file is, asks for and offers. All its text comes from the file, so escape it for a terminal.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ToolFile {
    /// Where it is, unless it is built in.
    pub file: Option<PathBuf>,
    /// How it is called.
    pub kind: ComponentKind,
    /// Of the whole file, in hexadecimal.
    pub sha256: String,
    /// Of the manifest that it gives, if it has one.
    pub manifest_sha256: Option<String>,
    /// In bytes.
    pub size: u64,
    /// What it asks of its host.
    pub imports: Vec<Import>,
    /// Each is named for its export; a configured one has its settings applied.
    pub tools: Vec<Manifest>,
    /// The functions that cannot be tools.
    pub left_out: Vec<Omission>,
    /// Why it cannot be used as it is.
    pub problem: Option<String>,
}

/// An entry of `tools` that has been checked, and is ready to be written.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Admission {
    /// The tool as planners would see it. Its name is the entry's.
    pub tool: Manifest,
    /// Whether the entry already names this file, however it spells that.
    pub has_file: bool,
    /// The entry's `export`, if it needs one.
    pub export: Option<String>,
    /// The file's digest.
    pub sha256: String,
    /// Its manifest's, if it has one.
    pub manifest_sha256: Option<String>,
    /// Whether it imports anything that reaches files.
    pub uses_files: bool,
}

impl Examiner {
    /// Any file. One that is a tool of our own world is run, with no files, to ask for its manifest.
    pub fn file(&self, path: &Path) -> Result<ToolFile, Error> {
        self.report(&Wasm::open(path)?, Some(path)).map_err(about(path))
    }

    /// A built-in or configured tool, if there is one of that name.
    pub fn tool(&self, name: &str) -> Result<Option<ToolFile>, Error> {
        self.check_trust()?;
        let setting = self.config.tools.iter().find(|setting| setting.name == name);
        let mut report = match (setting.and_then(ToolSetting::wasm), Tools::built_in()?.get(name)) {
            (Some(wasm), _) => self.file(&wasm.file)?,
            (None, Some(Tool { code: Code::Wasm(tool), .. })) => self.report(&tool.component.wasm, None)?,
            (None, _) => return Ok(None),
        };
        match Tools::configured(setting.map(std::slice::from_ref).unwrap_or_default(), &self.sandbox) {
            Ok(tools) => {
                report.tools = tools.get(name).map(|tool| tool.manifest.clone()).into_iter().collect()
            }
            Err(error) => report.problem = Some(error.to_string()),
        }
        Ok(Some(report))
    }

    /// Checks and compiles what adding the file would write: the entry `name`, or else those that have the file
    /// already, or else one that is named for it. An entry keeps its other settings.
    pub fn admit(
        &self,
        path: &Path,
        name: Option<&str>,
        export: Option<&str>,
    ) -> Result<Vec<Admission>, Error> {
        let report = self.file(path)?;
        if let Some(problem) = &report.problem {
            return Err(about(path)(Error::Config(problem.clone())));
        }
        let real = path.canonicalize().ok();
        let has_file =
            |it: &&ToolSetting| it.wasm().is_some_and(|wasm| wasm.file.canonicalize().ok() == real);
        let mut names: Vec<_> = self.config.tools.iter().filter(has_file).map(|it| it.name.clone()).collect();
        let mut asked_for = None;
        if name.is_some() || export.is_some() || names.is_empty() {
            let chosen = name.map_or_else(|| default_name(path, &report, export), |name| Ok(name.into()))?;
            // A pin that was left stale would keep Paperclip from starting.
            let is_stale = |it: &&ToolSetting| {
                let now = (Some(&report.sha256), &report.manifest_sha256);
                it.wasm()
                    .is_some_and(|it| it.sha256.is_some() && (it.sha256.as_ref(), &it.manifest_sha256) != now)
            };
            let stale = self.config.tools.iter().filter(has_file).filter(is_stale).map(|it| it.name.clone());
            names = [chosen.clone()].into_iter().chain(stale.filter(|other| *other != chosen)).collect();
            asked_for = Some(chosen);
        }
        let admit = |chosen: String| {
            let export = export.filter(|_| asked_for.as_ref() == Some(&chosen));
            let old = self.config.tools.iter().find(|setting| setting.name == chosen);
            let has_file = old.as_ref().is_some_and(has_file);
            let is_other_kind = old.is_some_and(|it| {
                matches!(it.kind, ToolKind::Command(_) | ToolKind::Server(_) | ToolKind::Caller)
            });
            if is_other_kind || name.is_none() && old.is_some() && !has_file {
                let taken = format!("there is already a tool {}; choose a name with --name", quoted(&chosen));
                return Err(Error::Config(taken));
            }
            let old = old.cloned().unwrap_or_default();
            let was = old.wasm().cloned().unwrap_or_default();
            let (sha256, export) = (Some(report.sha256.clone()), export.map(Into::into).or(was.export));
            let setting = ToolSetting {
                name: chosen,
                kind: ToolKind::Wasm(WasmSetting {
                    file: path.into(),
                    sha256,
                    manifest_sha256: report.manifest_sha256.clone(),
                    export: export.clone(),
                    args: was.args,
                }),
                place: path.display().to_string(),
                ..old
            };
            let (tool, uses_files) = (self.try_out(&setting)?, crate::worker::reach_files(&report.imports));
            let (sha256, manifest_sha256) = (report.sha256.clone(), report.manifest_sha256.clone());
            Ok(Admission { tool, has_file, export, sha256, manifest_sha256, uses_files })
        };
        names.into_iter().map(admit).collect()
    }

    pub(super) fn check_trust(&self) -> Result<bool, Error> {
        self.config.check_trust(&self.config.state()?, &self.config.policy_sources().unwrap_or_default())
    }

    fn try_out(&self, setting: &ToolSetting) -> Result<Manifest, Error> {
        let Some(Tool { manifest, code: Code::Wasm(tool), .. }) =
            Tools::configured(std::slice::from_ref(setting), &self.sandbox)?.offered.pop()
        else {
            return Err(Error::Config("it has no tool".into()));
        };
        self.sandbox.start(&tool.component, tool.limits).map_err(super::within(setting))?;
        Ok(manifest)
    }

    fn report(&self, wasm: &Wasm, file: Option<&Path>) -> Result<ToolFile, Error> {
        let bytes = wasm.bytes()?;
        let survey = self.sandbox.survey(&bytes)?;
        let problem = survey.check_imports().err();
        let Survey { mut offer, imports } = survey;
        if problem.is_none() && offer.kind == ComponentKind::Tool {
            offer = offer_of(wasm, &self.sandbox)?;
        }
        let has_none = || offer.pick("", None).err().filter(|_| offer.tools.is_empty());
        let has_bad_schema = || {
            let mut schemas =
                offer.tools.iter().flat_map(|tool| tool.output_schema.iter().chain([&tool.input_schema]));
            let why = schemas.find_map(|schema| Schema::default().compile(schema).err());
            why.map(|why| format!("one of its schemas is not valid: {why}"))
        };
        Ok(ToolFile {
            file: file.map(Into::into),
            sha256: wasm.digest.clone(),
            manifest_sha256: offer.manifest_sha256.clone(),
            size: bytes.len() as u64,
            problem: problem.or_else(has_none).or_else(has_bad_schema),
            imports,
            kind: offer.kind,
            tools: offer.tools,
            left_out: offer.left_out,
        })
    }
}

fn default_name(path: &Path, report: &ToolFile, export: Option<&str>) -> Result<String, Error> {
    match (report.kind, export, report.tools.as_slice()) {
        (ComponentKind::Command | ComponentKind::Preview1Command, ..) => {
            Ok(path.file_prefix().unwrap_or_default().to_string_lossy().into())
        }
        (_, Some(export), _) => Ok(short_name(export).into()),
        (_, None, [only]) => Ok(short_name(&only.name).into()),
        (_, None, all) => Err(Error::Config(format!(
            "{} has several tools; choose one with --export: {}",
            path.display(),
            super::offer::listed(all.iter().map(|tool| quoted(&tool.name)).collect())
        ))),
    }
}

fn about(path: &Path) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Config(why) => Error::Config(format!("{}: {why}", path.display())),
        error => error,
    }
}
