//! `paperclip mcp`. Standard output belongs to the protocol.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use paperclip_runtime::{CallReport, Config, Error, Gate, Reload};
use paperclip_server::mcp;

use crate::args::Caller;
use crate::exit::{Exit, Failure, with_source_line};
use crate::output::{diagnostic, note, warn};
use crate::project::{Project, build_gate};

const FORMS: &str = "

  paperclip mcp DIR...          serves folders under the `init` policy
  paperclip mcp --config FILE   serves a project under its own policy";

/// Serves until the client closes standard input.
pub fn serve(project: &Project, folders: &[PathBuf], caller: Caller) -> Result<Exit, Failure> {
    // Editors start this in any folder, so a configuration that is only lying there is never used.
    let config = match (folders, project.named()) {
        ([], Some(file)) => Config::load(file)?,
        ([], None) => return Err(Failure::Usage(format!("say what to serve{FORMS}"))),
        _ if project.named_on_line => {
            return Err(Failure::Usage(format!("give folders or --config, not both{FORMS}")));
        }
        _ => Config::folders(present(folders))?,
    };
    let served = if folders.is_empty() { project.clone() } else { Project::in_folder(config.workspace()) };
    let gate = build_gate(Gate::builder(config).on_reload(tell_of_reload))?;
    let state = gate.state().clone();
    let announce = move |call: &CallReport| {
        let show = format!("approvals show {}", call.approval.as_deref().unwrap_or_default());
        let command = served.command_from_anywhere(&state, &show);
        note(format_args!("a call of {} is waiting for approval. To review it, run: {command}", call.tool));
    };
    let served = mcp::serve_stdio(&gate, caller.enter(&gate)?, announce);
    gate.publish_news();
    match served {
        Ok(()) => Ok(Exit::Done),
        Err(mcp::Error::Io(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(Exit::Done),
        Err(mcp::Error::Io(error)) => Err(Failure::Connection(error)),
        Err(mcp::Error::Gate(error)) => Err(error.into()),
    }
}

/// Says on standard error what came of a change to the policy.
pub fn tell_of_reload(reload: &Reload) {
    let (what, why) = match reload {
        Reload::Refused(why) => {
            ("the changed policy is refused, and the last good policy stays in force", why)
        }
        Reload::ShadowRefused(why) => {
            ("the changed shadow policy is refused, and the last good one stays", why)
        }
        _ => return note("the policy has changed, and the new one is in force"),
    };
    match why {
        Error::Load(error) => {
            warn(format_args!("{what}:"));
            diagnostic(format_args!("{}", with_source_line(error)));
        }
        _ => warn(format_args!("{what}: {why}")),
    }
}

/// An unplugged drive must not take the other folders down. If none is left, the runtime says why.
fn present(folders: &[PathBuf]) -> Vec<PathBuf> {
    let (present, missing): (Vec<_>, Vec<_>) =
        folders.iter().map(|folder| expand_home(folder)).partition(|folder| folder.is_dir());
    if present.is_empty() {
        return missing;
    }
    for folder in missing {
        warn(format_args!("there is no folder {}, so it is not served", folder.display()));
    }
    present
}

/// No shell stands between an editor's settings and this command.
fn expand_home(folder: &Path) -> PathBuf {
    let expanded = folder.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    expanded.unwrap_or_else(|| folder.to_owned())
}
