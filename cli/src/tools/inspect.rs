//! `paperclip tool inspect`.

use std::path::PathBuf;

use bytesize::ByteSize;
use paperclip_runtime::{ComponentKind, Config, Gate, Manifest, Omission, ServerReport, ToolFile};
use serde_json::json;

use crate::exit::{Exit, Failure};
use crate::output::{BOLD, DIM, Output, RED};
use crate::project::Project;
use crate::visible::Line;

#[derive(clap::Args)]
pub struct Inspect {
    /// The name of one of the project's tools or MCP servers, or else a Wasm file
    #[arg(value_name = "FILE|NAME")]
    what: PathBuf,
}

impl Inspect {
    /// A file that can be described but not used is shown, and then counts as bad configuration.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let name = self.what.to_str().filter(|name| !name.contains(['/', '.']));
        let config = match project.file().map(|_| project.config()) {
            // A file is still worth a look when the project around it is broken.
            Some(config) if config.is_ok() || name.is_some() => config?,
            _ => Config::folders(["."])?,
        };
        let examiner = Gate::builder(config).examiner()?;
        let file = match (name.map(|name| examiner.tool(name)).transpose()?.flatten(), name) {
            (Some(file), _) => file,
            (None, Some(name)) if let Some(server) = examiner.server(name)? => {
                out.result(&server, |out| show_server(&server, out));
                return Ok(if server.problem.is_some() { Exit::Invalid } else { Exit::Done });
            }
            (None, Some(name)) if !self.what.exists() => {
                return Err(Failure::NotFound(format!(
                    "there is no tool or file `{name}`; see `paperclip tool list`"
                )));
            }
            (None, _) => examiner.file(&self.what)?,
        };
        out.result(&file, |out| show(&file, out));
        Ok(if file.problem.is_some() { Exit::Invalid } else { Exit::Done })
    }
}

fn show(file: &ToolFile, out: &mut Output) {
    let path = file.file.as_ref().map_or_else(|| "built in".into(), |path| path.display().to_string());
    writeln!(out, "{BOLD}{}{BOLD:#}", Line(path));
    let kind = match file.kind {
        ComponentKind::Tool => "a Paperclip tool, with a manifest",
        ComponentKind::Command => "a WASI 0.2 command",
        ComponentKind::Preview1Command => "a WASI preview 1 command",
        _ => "a component, whose functions are its tools",
    };
    out.field("kind", kind);
    out.field("sha256", &file.sha256);
    out.field("size", ByteSize(file.size));

    writeln!(out, "\n{BOLD}Imports{BOLD:#}{}", if file.imports.is_empty() { " nothing" } else { "" });
    let width = file.imports.iter().map(|import| import.name.len()).max().unwrap_or_default().min(48);
    for import in &file.imports {
        let style = if import.offered { DIM } else { RED };
        writeln!(out, "  {:width$}  {style}{}{style:#}", Line(&import.name), Line(&import.gets));
    }
    show_offer(&file.tools, &file.left_out, file.problem.as_deref(), out);
}

fn show_server(server: &ServerReport, out: &mut Output) {
    writeln!(out, "{BOLD}{}{BOLD:#}", Line(&server.server));
    out.field("kind", "an MCP server, whose tools are shown as they are pinned");
    out.field("mcp", json!(server.address));
    let claims = server.annotations.as_object().into_iter().flatten().filter(|(_, hints)| !hints.is_null());
    out.fields("claims", claims.map(|(tool, hints)| format!("{tool} {hints}")));
    show_offer(&server.tools, &server.left_out, server.problem.as_deref(), out);
}

fn show_offer(tools: &[Manifest], left_out: &[Omission], problem: Option<&str>, out: &mut Output) {
    tools.iter().for_each(|tool| show_tool(tool, out));
    for omission in left_out {
        writeln!(out, "\n{BOLD}Left out{BOLD:#} {}: {}", Line(&omission.name), Line(&omission.reason));
    }
    if let Some(problem) = problem {
        writeln!(out, "\n{RED}Cannot be used{RED:#}: {}", Line(problem));
    }
}

fn show_tool(tool: &Manifest, out: &mut Output) {
    writeln!(out, "\n{BOLD}Tool {}{BOLD:#}", Line(&tool.name));
    out.fields("title", &tool.title);
    out.fields("does", tool.description.lines());
    out.field("input", &tool.input_schema);
    out.fields("output", &tool.output_schema);
    match &tool.paths {
        None => out.field("paths", "names none, so a call gets all that its rules grant"),
        Some(paths) if paths.is_empty() => out.field("paths", "none, so a call gets no files"),
        Some(paths) => out.field("paths", json!(paths)),
    }
    let hints = [
        Some(if tool.read_only { "read-only" } else { "may write" }),
        tool.destructive.map(|it| if it { "destructive" } else { "not destructive" }),
        tool.idempotent.map(|it| if it { "idempotent" } else { "not idempotent" }),
    ];
    out.field("hints", hints.into_iter().flatten().collect::<Vec<_>>().join(", "));
}
