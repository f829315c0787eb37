//! `paperclip key`.

use clap::Subcommand;
use serde_json::json;

use crate::exit::{Exit, Failure};
use crate::output::{GREEN, Output};
use crate::project::Project;

pub const EXAMPLE: &str = "Example:\n  paperclip key rotate";

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Hand the log over to a new key, or to `keys.next_log`. The first key still verifies it all
    #[command(after_help = EXAMPLE)]
    Rotate,
}

/// Runs one of the `key` commands.
pub fn dispatch(command: KeyCommand, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    let KeyCommand::Rotate = command;
    let rotation = project.state()?.rotate_key()?;
    let (from, to) = (rotation.from.map(|key| key.to_string()), rotation.to.to_string());
    out.result(&json!({"from": from, "to": to}), |out| {
        match from {
            Some(_) => writeln!(out, "{GREEN}The log has a new key.{GREEN:#}"),
            None => writeln!(
                out,
                "{GREEN}The rotation is complete.{GREEN:#} The log had been handed over already."
            ),
        }
        out.fields("from", &from);
        out.field("to", &to);
        writeln!(out, "\nAuditors can keep the key that they have. Give any witness the new one.");
        if rotation.supplied {
            writeln!(
                out,
                "Now make `keys.next_log` the configuration's `keys.log`, and destroy the old key."
            );
        }
    });
    Ok(Exit::Done)
}
