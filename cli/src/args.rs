//! The command line. The doc comments here are the help texts.

use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use paperclip_guardrails::parse_duration;
use paperclip_runtime::Format;
use serde_json::{Value, json};

use crate::exit::{Exit, Failure};
use crate::output::Output;

const OVERVIEW: &str = r#"Example:
  paperclip init
  echo '{"tool": "list_directory", "args": {"path": "."}}' | paperclip run
  paperclip audit verify

Exit codes: 0 done or previewed; 1 a tool, a verification or an undo failed;
            2 bad usage, configuration or policy; 3 blocked, skipped or refused;
            4 waiting for approval"#;

/// Runs an AI planner's tool calls under a policy, in a sandbox, with a signed log
#[derive(Parser)]
#[command(name = "paperclip", bin_name = "paperclip", version, after_help = OVERVIEW)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print results and errors as JSON
    #[arg(long, global = true, overrides_with = "json", display_order = 100)]
    pub json: bool,
    /// The configuration to use [env: PAPERCLIP_CONFIG]
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    pub config: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a configuration and a safe policy to start from
    #[command(after_help = "Examples:\n  paperclip init my-project\n  paperclip init --policy coding-agent")]
    Init(crate::init::Init),
    /// Test this machine's confinement, and the project's setup
    #[command(after_help = "Example:\n  paperclip doctor")]
    Doctor,
    /// Show the calls in what a model said
    #[command(after_help = "Example:\n  paperclip parse response.json")]
    Parse {
        #[command(flatten)]
        input: Input,
    },
    /// Show the verdict on each call, and change nothing
    #[command(after_help = "Example:\n  paperclip check response.json")]
    Check {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        caller: Caller,
    },
    /// Judge each call, run those that are permitted, and log it all
    #[command(
        after_help = "Examples:\n  paperclip run response.json\n  paperclip run --dry-run response.json\n  \
            paperclip run --reply < response.json"
    )]
    Run(Run),
    /// Serve the tools over MCP, on standard input and output
    #[command(
        after_help = "Examples:\n  paperclip mcp ~/notes ~/code\n  paperclip mcp --config paperclip.yaml"
    )]
    Mcp {
        /// Folders to serve under the `init` policy, in place of a configuration
        #[arg(value_name = "DIR")]
        dirs: Vec<PathBuf>,
        #[command(flatten)]
        caller: Caller,
    },
    /// Serve the HTTP API, MCP over HTTP and the console
    #[command(after_help = "Examples:\n  paperclip serve\n  paperclip serve --listen 127.0.0.1:8080")]
    Serve(crate::serve::Serve),
    /// Print a one-time link that signs in to the console of `serve`
    #[command(
        after_help = "Examples:\n  paperclip console\n  paperclip console --subject on-call --scope approve"
    )]
    Console(crate::console::Console),
    /// Check a policy before an agent meets it
    #[command(subcommand, after_help = "Example:\n  paperclip policy lint")]
    Policy(crate::policy::PolicyCommand),
    /// See and answer the calls that wait for a person
    #[command(after_help = "Example:\n  paperclip approvals list")]
    Approvals {
        #[command(subcommand)]
        command: ApprovalsCommand,
        #[command(flatten)]
        place: Place,
    },
    /// Revert the file changes of a call or a session, or list those that can be
    #[command(
        after_help = "Examples:\n  paperclip undo\n  paperclip undo --last\n  paperclip undo --session --dry-run"
    )]
    Undo {
        #[command(flatten)]
        undo: UndoArgs,
        #[command(flatten)]
        place: Place,
    },
    /// Read and verify the log
    #[command(subcommand, after_help = "Example:\n  paperclip audit log --last 20")]
    Audit(AuditCommand),
    /// Rotate the key that signs the log
    #[command(subcommand, after_help = crate::key::EXAMPLE)]
    Key(crate::key::KeyCommand),
    /// List, inspect and add tools
    #[command(subcommand, after_help = "Example:\n  paperclip tool list")]
    Tool(ToolCommand),
    /// Issue tokens that name a caller and narrow what it may do
    #[command(subcommand, after_help = TOKEN_EXAMPLE)]
    Token(TokenCommand),
    /// List and start sessions
    #[command(subcommand, after_help = SESSION_EXAMPLE)]
    Session(SessionCommand),
    /// Pin this folder's configuration and policy, so that they may reach outside it
    #[command(after_help = "Example:\n  less paperclip.yaml policy.yaml && paperclip trust")]
    Trust,
    /// Serve the program that started this one, as the Python package does
    #[command(hide = true)]
    Embedded,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(paperclip completions bash)")]
    Completions { shell: Shell },
}

#[derive(Args)]
pub struct Input {
    /// What the model said, in any supported format; - is standard input
    #[arg(default_value = "-")]
    pub file: PathBuf,
}

#[derive(Args)]
pub struct Caller {
    /// Call under a token from `token issue`
    #[arg(long, env = "PAPERCLIP_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// Call in a session from `session new`
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub input: Input,
    /// Print the message for the planner, in the format that the plan came in
    #[arg(long)]
    pub reply: bool,
    /// Apply nothing. Each call sees the changes of those before it
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub caller: Caller,
}

#[derive(Args)]
pub struct Place {
    /// The project's folder, or the first that `mcp` serves, if it is not the current one
    #[arg(long, global = true, value_name = "DIR", display_order = 99)]
    pub project: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum ApprovalsCommand {
    /// List the calls that are waiting, oldest first
    #[command(after_help = "Example:\n  paperclip approvals list --project ~/notes")]
    List,
    /// Show a held call: its arguments, the files that it read, and its diff
    #[command(after_help = "Example:\n  paperclip approvals show 3f9c2a7be01d4c55")]
    Show {
        /// An id from `approvals list`
        id: String,
    },
    /// Apply exactly what `show` shows, with no further question
    #[command(after_help = "Example:\n  paperclip approvals approve 3f9c2a7be01d4c55")]
    Approve {
        #[command(flatten)]
        answer: Answer,
    },
    /// Discard a held call
    #[command(
        after_help = "Example:\n  paperclip approvals deny 3f9c2a7be01d4c55 --reason 'Keep the tests.'"
    )]
    Deny {
        #[command(flatten)]
        answer: Answer,
        /// Why not, which the planner is told
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

#[derive(Args)]
pub struct Answer {
    /// An id from `approvals list`
    pub id: String,
    /// Answer as the subject of a token with the `approve` scope
    #[arg(long, env = "PAPERCLIP_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
}

#[derive(Args)]
pub struct UndoArgs {
    /// The call's id in the log, or the index of any of its records
    #[arg(group = "which")]
    pub call: Option<String>,
    /// Revert a session's calls, newest first [default: your own session]
    #[arg(long, group = "which", value_name = "ID")]
    pub session: Option<Option<String>>,
    /// Revert the newest call that is kept, in any session
    #[arg(long, group = "which")]
    pub last: bool,
    /// List the calls that are kept, as `undo` alone does
    #[arg(long, group = "which")]
    pub list: bool,
    /// Show what would be reverted, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Subcommand)]
pub enum AuditCommand {
    /// Print the public key that checks the log
    #[command(after_help = "Example:\n  paperclip audit key > log.key")]
    Key {
        /// Print the key that this copy of a log states, which does not show who signed it
        #[arg(long, value_name = "DIR")]
        log: Option<PathBuf>,
    },
    /// Print the latest signed checkpoint, to keep elsewhere
    #[command(after_help = "Example:\n  paperclip audit checkpoint > monday.checkpoint")]
    Checkpoint {
        /// A copy of the log, the state folder that holds it, or a project's folder [default: this project]
        #[arg(long, value_name = "DIR")]
        log: Option<PathBuf>,
    },
    /// Check every byte of a log and its story, or a proof, and say what that proves
    Verify(crate::audit::Verify),
    /// Print the proof of a record, or that one checkpoint extends another
    Prove(crate::audit::Prove),
    /// Print keys that open the paths, or the contents too, of some sessions or days
    Grant(crate::audit::Grant),
    /// End a session and destroy the key to its contents, for good
    Erase(crate::audit::Erase),
    /// Send the latest checkpoint to the configuration's files, commands and witnesses now
    #[command(after_help = "Example:\n  paperclip audit publish")]
    Publish,
    /// Drop old segments, and keep the rest provable
    Prune(crate::audit::Prune),
    /// List what happened, oldest first
    #[command(after_help = "Examples:\n  paperclip audit log --last 20 --follow\n  \
            paperclip audit log --since 7d --path src --status done")]
    Log(crate::audit::Log),
    /// Tell one call's story, with its diff
    #[command(after_help = "Example:\n  paperclip audit show 12")]
    Show(crate::audit::Show),
    /// List the policies that were in force, or print one as it was
    #[command(after_help = "Examples:\n  paperclip audit policy\n  paperclip audit policy 12")]
    Policy(crate::audit::Policy),
    /// Print a row for each record, with its index and leaf hash
    #[command(after_help = "Example:\n  paperclip audit export --format csv --since 2030-01-01 > log.csv")]
    Export(crate::audit::Export),
    /// Write one HTML page: what was changed, under which rule, and who approved it
    Report(crate::audit::Report),
}

#[derive(Subcommand)]
pub enum ToolCommand {
    /// Show what a Wasm file imports, and the tools that it or an MCP server offers
    #[command(
        after_help = "Examples:\n  paperclip tool inspect wordcount.wasm\n  paperclip tool inspect grep"
    )]
    Inspect(crate::tools::Inspect),
    /// Add a Wasm file to the configuration as a tool, or pin it again
    #[command(after_help = "Example:\n  paperclip tool add tools/wordcount.wasm")]
    Add(crate::tools::Add),
    /// Add the MCP servers that an editor's JSON lists to the configuration
    #[command(
        after_help = "Examples:\n  paperclip tool import .mcp.json\n  paperclip tool import ~/.cursor/mcp.json github"
    )]
    Import(crate::tools::Import),
    /// Show how an MCP server's tools differ from their pins, and pin them as they are now
    #[command(after_help = "Example:\n  paperclip tool accept github")]
    Accept(crate::tools::Accept),
    /// List the tools that the caller could be permitted
    #[command(after_help = "Example:\n  paperclip tool list --format anthropic")]
    List {
        /// Print definitions for a vendor's API, such as openai, anthropic or gemini
        #[arg(long, value_name = "VENDOR")]
        format: Option<Format>,
        #[command(flatten)]
        caller: Caller,
    },
    /// Start a tool of your own, as a project that builds
    #[command(after_help = "Example:\n  paperclip tool new shout --lang python")]
    New(crate::tools::New),
}

const TOKEN_EXAMPLE: &str = "Example:\n  paperclip token issue --subject ci --scope 'tool:read_*' --ttl 1h";

const REVOKE_EXAMPLE: &str =
    "Examples:\n  paperclip token revoke 3f9c2a7be01d4c55\n  paperclip token revoke --subject ci";

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print a new session token
    #[command(after_help = TOKEN_EXAMPLE)]
    Issue(Issue),
    /// Stop a token from working, at once and everywhere
    #[command(after_help = REVOKE_EXAMPLE)]
    Revoke {
        /// The token's id, the token itself, or - to read either from standard input
        #[arg(value_name = "ID|TOKEN", required_unless_present = "subject", conflicts_with = "subject")]
        token: Option<String>,
        /// Revoke every token that this subject has been issued so far
        #[arg(long, value_name = "NAME")]
        subject: Option<String>,
    },
}

#[derive(Args)]
pub struct Issue {
    /// Who the log will say is calling
    #[arg(long, value_name = "NAME")]
    pub subject: String,
    /// One or more of tool:GLOB, approve, approve-own, audit, metrics and session
    #[arg(long = "scope", value_name = "SCOPE", required = true, num_args = 1..)]
    pub scopes: Vec<String>,
    /// How long it lasts, at most 30d [default: 15m]
    #[arg(long, value_parser = lifetime)]
    pub ttl: Option<Duration>,
    /// A claim for rules to find in `caller.claims`. The value is text, or JSON with NAME:=VALUE
    #[arg(long = "claim", value_name = "NAME=VALUE", value_parser = claim)]
    pub claims: Vec<(String, Value)>,
    /// Bind it to a session from `session new`
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
}

const SESSION_EXAMPLE: &str =
    "Example:\n  paperclip run --session \"$(paperclip session new)\" response.json";

#[derive(Subcommand)]
pub enum SessionCommand {
    /// List the sessions, oldest first
    #[command(after_help = "Example:\n  paperclip session list --json")]
    List,
    /// Start a session with no history, and print its id
    #[command(after_help = SESSION_EXAMPLE)]
    New,
}

/// For a command line that did not parse, whose error must still be JSON.
pub fn asks_for_json() -> bool {
    std::env::args_os().take_while(|arg| arg != "--").any(|arg| arg == "--json")
}

/// Clap gives help and the version as errors too.
pub fn explain(error: &clap::Error, out: &mut Output) -> Result<Exit, Failure> {
    let text = error.render();
    match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => {
            write!(out, "{}", text.ansi());
            Ok(Exit::Done)
        }
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            Err(Failure::Usage(format!("name a command\n\n{}", text.to_string().trim_end())))
        }
        _ => Err(Failure::Usage(text.to_string().trim_start_matches("error: ").trim_end().to_owned())),
    }
}

/// `paperclip completions`.
pub fn completions(shell: Shell, out: &mut Output) -> Exit {
    // The generator panics if a write fails, which one to memory cannot.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "paperclip", &mut script);
    let script = String::from_utf8_lossy(&script);
    out.result(&json!({ "script": script }), |out| write!(out, "{script}"));
    Exit::Done
}

pub fn lifetime(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("write a time with its unit, such as 90s, 15m, 8h or 7d")
}

fn claim(text: &str) -> Result<(String, Value), String> {
    let named = text.split_once('=').filter(|(name, _)| !matches!(*name, "" | ":"));
    let (name, value) = named.ok_or("write a name and a value, such as team=payments or level:=3")?;
    let Some(name) = name.strip_suffix(':') else { return Ok((name.to_owned(), value.into())) };
    Ok((name.to_owned(), value.parse().map_err(|why| format!("what follows := must be JSON: {why}"))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example() {
        Cli::command().debug_assert();
        let mut pending = vec![Cli::command()];
        while let Some(command) = pending.pop() {
            assert!(command.get_after_help().unwrap().to_string().starts_with("Example"), "{command}");
            pending.extend(command.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
        }
    }
}
