//! `paperclip tool import`. It starts no server.

mod editor;
mod installed;
mod secrets;

use std::path::{Path, PathBuf};

use paperclip_guardrails::{Source, parse_yaml};
use paperclip_runtime::{Config, read_source};
use serde::Serialize;
use serde_json::{Map, Value, json};

use self::editor::Entry;
use super::add::{editable, note_unpinned, replace};
use super::entry;
use crate::exit::{Exit, Failure};
use crate::output::{GREEN, Output, YELLOW, note};
use crate::project::Project;
use crate::visible::{Line, Text};

const LONGEST_NAME: usize = 32;

#[derive(clap::Args)]
pub struct Import {
    /// An editor's JSON, with `mcpServers` or `servers`
    file: PathBuf,
    /// Which of its servers to import [default: all]
    #[arg(value_name = "SERVER")]
    only: Vec<String>,
    /// Show the entries, and write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Imported {
    name: String,
    #[serde(flatten)]
    entry: Entry,
    /// A rule to start from, as YAML.
    rule: String,
}

#[derive(Serialize)]
struct Skipped {
    name: String,
    reason: String,
    /// Whether the operator has something to do about it.
    needs_action: bool,
}

/// Why a server is not imported.
enum Skip {
    Needless(&'static str),
    Unusable(String),
}

/// What relative paths and an editor's placeholders stand for.
struct Places<'a> {
    project: &'a Path,
    workspace: &'a Path,
    home: PathBuf,
}

impl Import {
    /// Writes the entries that it can, and fails if another needs the operator's hand.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let (config, folder) = (project.config()?, project.folder());
        let was_trusted = config.is_pinned().unwrap_or(false);
        let path = editable(project, was_trusted)?;
        let home = std::env::home_dir().unwrap_or_default();
        let places = Places { project: &folder, workspace: config.workspace(), home };
        let mut servers = editor::servers(&read_source(&self.file, "read")?, &folder)?;
        if let Some(name) = self.only.iter().find(|name| !servers.contains_key(*name)) {
            return Err(Failure::NotFound(format!("{} has no server `{name}`", self.file.display())));
        }
        servers.retain(|name, _| self.only.is_empty() || self.only.contains(name));

        let (mut source, mut imported, mut skipped) =
            (read_source(path, "read the configuration")?, Vec::<Imported>::new(), Vec::new());
        for (given, server) in servers {
            let name = fitted(&given);
            let written = match imported.iter().any(|it| it.name == name) {
                true => Err(Skip::Unusable(format!("another server is imported as `{name}`; rename one"))),
                false => write_entry(&mut source, &name, server, &places),
            };
            match written {
                Ok(entry) => imported.push(Imported { rule: rule(&name, &entry), name, entry }),
                Err(Skip::Needless(why)) => {
                    skipped.push(Skipped { name: given, reason: why.into(), needs_action: false })
                }
                Err(Skip::Unusable(reason)) => {
                    skipped.push(Skipped { name: given, reason, needs_action: true })
                }
            }
        }
        let writes = !self.dry_run && !imported.is_empty();
        if writes {
            replace(path, &source.text).map_err(Failure::io("write", path))?;
        }
        let result = json!({"config": path, "written": writes, "imported": imported, "skipped": skipped});
        out.result(&result, |out| self.show(&imported, &skipped, out));
        out.flush();
        if writes && was_trusted {
            note_unpinned();
        } else if writes && project.named().is_none() {
            note("read the new entries, then run `paperclip trust`");
        }
        Ok(if skipped.iter().any(|it| it.needs_action) { Exit::Failed } else { Exit::Done })
    }

    fn show(&self, imported: &[Imported], skipped: &[Skipped], out: &mut Output) {
        for Imported { name, entry, .. } in imported {
            writeln!(
                out,
                "{GREEN}{}{GREEN:#} {name}",
                if self.dry_run { "Would import" } else { "Imported" }
            );
            entry.fields().iter().for_each(|(field, value)| out.field(field, entry::flow(value)));
            entry.notes.iter().for_each(|note| out.field("note", note));
        }
        for Skipped { name, reason, .. } in skipped {
            writeln!(out, "{YELLOW}Skipped{YELLOW:#} {}: {}", Line(name), Line(reason));
        }
        if !imported.is_empty() {
            writeln!(
                out,
                "\nAn `allow` for \"*\", as the init policy has, covers a local server's tools, and no remote one's.\n\
                 To be asked before a local server changes a file, and before each call to a remote one,\n\
                 add these under the policy's `rules`:\n"
            );
            imported.iter().for_each(|it| write!(out, "{}", Text(&it.rule)));
            writeln!(
                out,
                "\n`paperclip tool inspect NAME` lists a server's tools. Exclude a harmless one with \"!NAME_TOOL\", and allow it."
            );
        }
    }
}

/// Leaves `source` as it was, unless the configuration loads with the entry in it.
fn write_entry(source: &mut Source, name: &str, server: Value, places: &Places) -> Result<Entry, Skip> {
    let unusable = |why: paperclip_runtime::Error| Skip::Unusable(why.to_string());
    let meaning: Map<String, Value> = parse_yaml(source).map_err(|why| unusable(why.into()))?;
    if meaning.get("tools").is_some_and(|tools| tools.get(name).is_some()) {
        return Err(Skip::Needless("the configuration has an entry of that name already"));
    }
    let (entry, mut edited) = (Entry::new(server, places)?, source.clone());
    entry::set(&mut edited, name, &entry.fields()).map_err(unusable)?;
    Config::check_text(&edited, places.project).map_err(unusable)?;
    *source = edited;
    Ok(entry)
}

fn fitted(name: &str) -> String {
    let words =
        name.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").chars().take(LONGEST_NAME).collect()
}

/// Nothing is known of the tools yet, so what they change or send waits for a person.
fn rule(name: &str, entry: &Entry) -> String {
    let files = if entry.mcp.is_array() { "    write: [\"**\"]\n" } else { "" };
    format!("  - id: review-{name}\n    effect: ask\n    tools: [\"{name}_*\"]\n{files}")
}
