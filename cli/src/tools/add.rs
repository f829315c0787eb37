//! `paperclip tool add`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use paperclip_runtime::{Admission, CONFIG_FILE, Error, Gate, PathAccess, read_source};
use serde::Serialize;
use serde_json::json;

use super::entry::{self, Edit};
use crate::exit::{Exit, Failure};
use crate::output::{GREEN, Output, note};
use crate::project::Project;
use crate::visible::{Line, Text};

#[derive(clap::Args)]
pub struct Add {
    /// A Wasm component, or a WASI command
    file: PathBuf,
    /// What planners and rules call the tool [default: its own name, or the file's]
    #[arg(long)]
    name: Option<String>,
    /// Which of the file's tools or functions to add, as `tool inspect` lists them
    #[arg(long)]
    export: Option<String>,
}

#[derive(Serialize)]
struct Added {
    name: String,
    sha256: String,
    is_new: bool,
    changes: Vec<Edit>,
    /// A rule to start from, as YAML.
    rule: String,
}

impl Add {
    /// Writes nothing unless the tool loads.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let config = project.config()?;
        let was_trusted = config.is_pinned().unwrap_or(false);
        let examiner = Gate::builder(config).examiner()?;
        let admissions = examiner.admit(&self.file, self.name.as_deref(), self.export.as_deref())?;

        let (path, wasm) = (editable(project, was_trusted)?, self.as_configured(project)?);
        let (mut source, mut added) = (read_source(path, "read the configuration")?, Vec::new());
        for admission in admissions {
            let (name, rule) = (admission.tool.name.clone(), rule(&admission));
            let fields = [
                ("wasm", Some(&wasm).filter(|_| !admission.has_file)),
                ("export", admission.export.as_ref()),
                ("sha256", Some(&admission.sha256)),
                ("manifest_sha256", admission.manifest_sha256.as_ref()),
            ];
            let fields: Vec<_> =
                fields.into_iter().filter_map(|(field, value)| Some((field, json!(value?)))).collect();
            let changes = entry::set(&mut source, &name, &fields)?;
            let is_new = changes.iter().any(|edit| edit.field == "wasm" && edit.from.is_none());
            added.push(Added { name, sha256: admission.sha256, is_new, changes, rule });
        }
        let has_changed = added.iter().any(|it| !it.changes.is_empty());
        if has_changed {
            replace(path, &source.text).map_err(Failure::io("write", path))?;
        }
        out.result(&json!({"config": path, "tools": added}), |out| {
            added.iter().for_each(|it| it.show(&source.name, out))
        });
        out.flush();
        if project.named().is_none() && Path::new(&wasm).is_absolute() && (has_changed || !was_trusted) {
            note("the file is outside the project's folder, so run `paperclip trust` before using it");
        } else if was_trusted && has_changed {
            note_unpinned();
        }
        Ok(Exit::Done)
    }

    /// Relative if it is in the project. A link keeps its own name, as a build may point it elsewhere.
    fn as_configured(&self, project: &Project) -> Result<String, Failure> {
        let given = Path::new(".").join(&self.file);
        let folder =
            given.parent().unwrap_or(&given).canonicalize().map_err(Failure::io("read", &self.file))?;
        let full = folder.join(given.file_name().unwrap_or_default());
        let path = full.strip_prefix(project.folder()).unwrap_or(&full);
        let path = if path.starts_with("~") { &Path::new(".").join(path) } else { path };
        let not_text = || Error::Config(format!("the name of {} is not UTF-8; rename it", path.display()));
        Ok(path.to_str().ok_or_else(not_text)?.into())
    }
}

impl Added {
    fn show(&self, config: &str, out: &mut Output) {
        let (name, config) = (Line(&self.name), Line(config));
        if self.changes.is_empty() {
            return writeln!(out, "{name} is already in {config}, pinned to this file as it is.");
        }
        writeln!(
            out,
            "{GREEN}{}{GREEN:#} {name} in {config}",
            if self.is_new { "Pinned" } else { "Updated" }
        );
        for Edit { field, from, to } in &self.changes {
            out.field(field, to);
            out.fields("  was", from);
        }
        if self.is_new {
            writeln!(
                out,
                "\nIt runs only once a rule allows it. One to start from, under the policy's `rules`:\n"
            );
            writeln!(out, "{}", Text(self.rule.trim_end()));
        }
    }
}

/// The least that lets the tool work. Its writes wait for a person.
fn rule(Admission { tool, uses_files, .. }: &Admission) -> String {
    let accesses = || tool.paths.iter().flat_map(|paths| paths.values());
    let reads = *uses_files && (tool.paths.is_none() || accesses().next().is_some());
    let writes =
        reads && !tool.read_only && (tool.paths.is_none() || accesses().any(|it| *it != PathAccess::Read));
    let rule = |verb: &str, effect: &str| {
        let id = entry::scalar(&format!("{verb}-{}", tool.name));
        format!("  - id: {id}\n    effect: {effect}\n    tools: [{}]\n", entry::scalar(&tool.name))
    };
    let mut yaml = rule("use", "allow");
    if reads {
        yaml += "    read: [\"**\"]\n";
    }
    if writes {
        yaml += &(rule("review", "ask") + "    write: [\"**\"]\n");
    }
    yaml
}

/// The configuration's file, unless a cloned repository has pointed it at another.
pub(super) fn editable(project: &Project, is_trusted: bool) -> Result<&Path, Failure> {
    let path = project.file().unwrap_or(Path::new(CONFIG_FILE));
    let leads_out = path.canonicalize().is_ok_and(|real| !real.starts_with(project.folder()));
    if leads_out && project.named().is_none() && !is_trusted {
        let remedy = "To edit that file, name it with --config";
        return Err(Failure::Usage(format!(
            "{CONFIG_FILE} is a link that leads out of this folder. {remedy}"
        )));
    }
    Ok(path)
}

pub(super) fn note_unpinned() {
    note("this edit unpins the configuration; read it, then run `paperclip trust` again");
}

/// Whole or not at all, through any link, and with the same mode.
pub(super) fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}
