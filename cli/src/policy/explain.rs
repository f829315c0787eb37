//! `paperclip policy explain`.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::Args;
use jiff::Timestamp;
use paperclip_guardrails::Explanation;
use paperclip_runtime::{Gate, Tried};
use paperclip_server::explain::{cause, explained, explanations};
use paperclip_server::reading::filter::time;
use serde_json::{Value, json};

use super::ToolsFile;
use crate::args::{Caller, Input};
use crate::blocks::style_of;
use crate::exit::{Exit, Failure};
use crate::output::{BOLD, DIM, Output};
use crate::plan;
use crate::project::{Project, build_gate};
use crate::visible::Line;

pub const EXAMPLES: &str = r#"Examples:
  paperclip policy explain response.json
  paperclip policy explain --tool read_text_file --args '{"path": ".env"}'"#;

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    input: Input,
    /// Explain one call of this tool, in place of a plan
    #[arg(long, value_name = "NAME", conflicts_with = "file")]
    tool: Option<String>,
    /// That call's arguments
    #[arg(long, value_name = "JSON", requires = "tool", value_parser = json_text)]
    args: Option<String>,
    /// The files or folders of one policy, in place of the project's
    #[arg(long, value_name = "FILE", num_args = 1..)]
    policy: Vec<PathBuf>,
    /// The time that conditions and budgets see, such as 2030-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = time)]
    at: Option<Timestamp>,
    /// What host names are taken to resolve to. Nothing is looked up, so without it their addresses are not judged
    #[arg(long, value_name = "ADDRESS")]
    resolves_to: Vec<IpAddr>,
    #[command(flatten)]
    caller: Caller,
    #[command(flatten)]
    tools: ToolsFile,
}

impl Explain {
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let builder = self.tools.add_to(Gate::builder(super::config(project, &self.policy)?))?;
        let plan = match &self.tool {
            // The arguments stay as they were typed, so that the validator refuses what it would in a plan.
            Some(tool) => {
                format!(r#"{{"tool": {}, "args": {}}}"#, json!(tool), self.args.as_deref().unwrap_or("{}"))
                    .into()
            }
            None => plan::read(&self.input)?,
        };
        let mut trial = self.caller.enter(&build_gate(builder)?)?.trial()?;
        self.at.map(|time| trial.set_time(time)).transpose()?;
        trial.set_addresses(self.resolves_to)?;
        let calls = trial.run(plan)?;

        if out.wants_json() {
            out.json(&explanations(&calls));
        } else {
            calls.iter().for_each(|call| explained(call, |rules| show(call, rules, out)));
            let tally = plan::tally(calls.iter().map(|call| call.report.verdict.as_str()));
            writeln!(out, "{tally} Nothing was applied.");
        }
        Ok(Exit::Done)
    }
}

fn json_text(text: &str) -> Result<String, serde_json::Error> {
    serde_json::from_str::<Value>(text).map(|_| text.into())
}

fn show(call: &Tried, rules: &[Explanation], out: &mut Output) {
    let report = &call.report;
    out.heading(report.verdict.as_str(), &report.tool, &report.id);
    out.arguments(&report.args);
    out.verdict(report.verdict.as_str(), report.rule.as_deref());
    out.field("reason", &report.reason);
    out.fields("note", cause(call).1);
    if let Some(error) = report.error.as_ref().filter(|error| error.message != report.reason) {
        out.field("error", &error.message);
        out.field("note", "The tool failed, so what it would have gone on to touch was not judged.");
    }
    for request in &report.requests {
        let addresses: Vec<_> = request.addresses.iter().map(IpAddr::to_string).collect();
        let at = if addresses.is_empty() {
            "not looked up".into()
        } else {
            format!("at {}", addresses.join(", "))
        };
        out.field("request", format!("{} {} ({at}, not sent)", request.method, request.url));
    }
    let is_by_url = |id: &String| rules.iter().any(|rule| rule.matched && rule.rule.id == id);
    if report.requests.iter().any(|request| request.rule.as_ref().is_some_and(|id| !is_by_url(id))) {
        out.field("note", "The address decided. Below, each rule is explained by the URL alone.");
    }
    for Explanation { rule, effect, matched, fields } in rules {
        let standing = match matched {
            _ if report.rule.as_deref() == Some(rule.id) => "decides",
            true => "matches",
            false => "nearly",
        };
        let (style, id, file) = (style_of(effect), Line(rule.id), Line(rule.file));
        writeln!(
            out,
            "  {standing:<9} {BOLD}{id}{BOLD:#} {style}{effect}{style:#} {DIM}{file}:{}{DIM:#}",
            rule.line
        );
        for field in fields {
            let mark = if field.matched { "yes" } else { "no" };
            writeln!(out, "    {mark:<7} {}: {}", Line(&field.field), Line(&field.why));
        }
    }
    writeln!(out);
}
