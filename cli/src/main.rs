//! The `paperclip` command. It reads the command line, asks the runtime, and shows the answer.

mod approvals;
mod args;
mod audit;
mod blocks;
mod console;
mod doctor;
mod embedded;
mod exit;
mod identity;
mod init;
mod key;
mod mcp;
mod output;
mod plan;
mod policy;
mod progress;
mod project;
mod serve;
mod tools;
mod undo;

use std::process::ExitCode;

use args::{Cli, Command};
use clap::Parser;
use exit::{Exit, Failure};
use output::Output;
use paperclip_server::visible;
use project::Project;

/// A call makes hundreds of small allocations, and another thread frees many of them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    paperclip_runtime::worker_entry();

    let parsed = Cli::try_parse();
    let mut out = Output::new(parsed.as_ref().map_or_else(|_| args::asks_for_json(), |cli| cli.json));
    let result = match parsed {
        Ok(cli) => dispatch(cli.command, &Project::new(cli.config), &mut out),
        Err(error) => args::explain(&error, &mut out),
    };
    let exit = result.unwrap_or_else(|failure| failure.report(&mut out));
    ExitCode::from(exit.max(out.finish()) as u8)
}

fn dispatch(command: Command, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    match command {
        Command::Init(init) => init.run(out),
        Command::Doctor => Ok(doctor::examine(project, out)),
        Command::Parse { input } => plan::parse(&input, out),
        Command::Check { input, caller } => plan::check(project, &input, caller, out),
        Command::Run(run) => plan::run(project, run, out),
        Command::Mcp { dirs, caller } => mcp::serve(project, &dirs, caller),
        Command::Serve(serve) => serve.run(project, out),
        Command::Console(console) => console.run(project, out),
        Command::Policy(command) => policy::dispatch(command, project, out),
        Command::Approvals { command, place } => approvals::dispatch(command, &project.at(place)?, out),
        Command::Undo { undo, place } => undo::dispatch(&undo, &project.at(place)?, out),
        Command::Audit(command) => audit::dispatch(command, project, out),
        Command::Key(command) => key::dispatch(command, project, out),
        Command::Tool(command) => tools::dispatch(command, project, out),
        Command::Token(command) => identity::token(command, project, out),
        Command::Session(command) => identity::session(command, project, out),
        Command::Embedded => embedded::serve(project),
        Command::Trust => project.trust(out),
        Command::Completions { shell } => Ok(args::completions(shell, out)),
    }
}
