//! The `paperclip` command.

use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use paperclip_runtime::{Config, Effect, Error, Gate, Session, SessionOptions, State, Status, Validator};
use serde_json::{Value, json};

#[derive(Parser)]
#[command(name = "paperclip", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[arg(long, global = true)]
    json: bool,
    #[arg(long, global = true, env = "PAPERCLIP_CONFIG")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    Parse {
        file: Option<PathBuf>,
    },
    Check {
        file: Option<PathBuf>,
        #[command(flatten)]
        caller: Caller,
    },
    Run {
        file: Option<PathBuf>,
        #[arg(long)]
        reply: bool,
        #[command(flatten)]
        caller: Caller,
    },
    Mcp {
        folders: Vec<PathBuf>,
        #[command(flatten)]
        caller: Caller,
    },
    #[command(subcommand)]
    Audit(Audit),
}

#[derive(Subcommand)]
enum Audit {
    Verify,
}

#[derive(Args)]
struct Caller {
    #[arg(long, env = "PAPERCLIP_TOKEN", hide_env_values = true)]
    token: Option<String>,
    #[arg(long)]
    session: Option<String>,
}

fn main() -> ExitCode {
    paperclip_runtime::worker_entry();
    ExitCode::from(run(Cli::parse()).unwrap_or_else(|error| {
        let code = match error {
            Error::Refused(_) | Error::Sandbox(_) | Error::Log(_) => 3,
            Error::Conflict(_) => 1,
            _ => 2,
        };
        print(json!({"error": {"code": error.code(), "message": error.to_string()}}), code)
    }))
}

fn run(cli: Cli) -> Result<u8, Error> {
    let config = || cli.config.as_ref().map_or_else(|| Config::find("."), Config::load);
    Ok(match cli.command {
        Command::Parse { file } => {
            print(json!(Validator::new()?.parse(input(file)?).map_err(Error::Refused)?), 0)
        }
        Command::Check { file, caller } => {
            let verdicts = session(&Gate::open(config()?)?, caller)?.check(input(file)?)?;
            print(
                json!(verdicts),
                3 * u8::from(verdicts.calls.iter().any(|call| call.verdict == Effect::Block)),
            )
        }
        Command::Run { file, reply, caller } => {
            let report = session(&Gate::open(config()?)?, caller)?.run(input(file)?)?;
            let codes = report.calls.iter().map(|call| match call.status {
                Status::Done | Status::Previewed => 0,
                Status::Failed => 1,
                _ => 3,
            });
            println!("{}", if reply { report.reply() } else { json!(report).to_string() });
            codes.max().unwrap_or(0)
        }
        Command::Mcp { folders, caller } => {
            let gate = Gate::open(if folders.is_empty() { config()? } else { Config::folders(folders)? })?;
            let served = paperclip_server::mcp::serve_stdio(&gate, session(&gate, caller)?);
            u8::from(served.inspect_err(|error| eprintln!("{error}")).is_err())
        }
        Command::Audit(Audit::Verify) => {
            let folder = State::of_folder(".")?.audit_folder();
            match paperclip_audit::verify(&folder, &paperclip_audit::stated_key(&folder)?, None) {
                Ok(verified) => print(
                    json!({"ok": true, "records": verified.records, "tails_set_aside": verified.tails_set_aside}),
                    0,
                ),
                Err(fault) => print(
                    json!({"ok": false, "error": {"code": "verification_failed", "message": fault.to_string()}, "fault": fault}),
                    1,
                ),
            }
        }
    })
}

fn session(gate: &Gate, Caller { token, session }: Caller) -> Result<Session, Error> {
    gate.session_with(&SessionOptions { token, session, caller: None })
}

fn input(file: Option<PathBuf>) -> Result<Vec<u8>, Error> {
    let path = file.filter(|file| file.as_os_str() != "-");
    let mut bytes = Vec::new();
    let most = paperclip_runtime::MAX_INPUT as u64 + 1;
    let read = match &path {
        Some(path) => std::fs::File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)),
        None => std::io::stdin().take(most).read_to_end(&mut bytes),
    };
    read.map_err(|cause| Error::Io { action: "read", path: path.unwrap_or_default(), cause })?;
    Ok(bytes)
}

fn print(value: Value, code: u8) -> u8 {
    println!("{value}");
    code
}
