//! `paperclip audit report`: one HTML file that says what was changed, under which rule, and who approved it.

mod bounded;
mod changes;
mod chart;
mod decisions;
mod events;
mod fates;
mod findings;
mod markup;
mod page;
mod policies;
mod preface;
mod requests;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use self::findings::Findings;
use super::filter::{Filter, VERDICTS};
use super::reader::{check_filter, warn_of_untried};
use super::source::{Source, SourceArgs};
use super::trust::TrustArgs;
use super::verify::{Assessment, assess};
use crate::blocks::count;
use crate::exit::{Exit, Failure};
use crate::output::{Output, warn};
use crate::project::Project;
use crate::visible::Line;

/// The arguments of `paperclip audit report`.
#[derive(Args)]
#[command(after_help = "Examples:\n  paperclip audit report --since 7d --output ~/week.html\n  \
    paperclip audit report --log copy/ --key log.key --checkpoint monday.checkpoint --keys week.keys -o week.html")]
pub struct Report {
    /// Write the page to this file, which only you can read [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    filter: Filter,
}

impl Report {
    /// A log that does not verify gets its report too, and exit code 1.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        check_filter(&self.filter)?;
        if self.output.is_none() && !out.wants_json() && io::stdout().is_terminal() {
            return Err(Failure::Usage("the report is an HTML page. Give --output report.html".into()));
        }
        let source = self.source.open(project)?;
        let draft = self.output.as_deref().map(|file| draft_of(file, &source)).transpose()?;
        let assessment = assess(project, &self.source, &source, &self.trust)?;
        let end = assessment.as_ref().map_or(u64::MAX, |passed| passed.verified.checkpoint.size());
        let findings = Findings::gather(&source, &self.filter, end);
        let page = page::render(&assessment, &findings).into_string();

        if let Some((mut draft, file)) = draft.zip(self.output.as_deref()) {
            let written = draft.write_all(page.as_bytes()).and_then(|()| Ok(draft.persist(file)?));
            written.map_err(Failure::io("write the report to", file))?;
        }
        out.result(&summary(self.output.as_deref(), &assessment, &findings), |out| match &self.output {
            Some(file) => {
                let (calls, changes) = (findings.calls(), findings.changes.listing.total);
                let (calls, changes) = (count(calls, "call"), count(changes, "change"));
                writeln!(out, "Wrote {}: {calls}, {changes} to files.", Line(file.display()));
            }
            None => out.exact(&page),
        });
        warn_of_untried(findings.untried);
        source.tell_of_useless_grants();
        if let Err(failed) = &assessment {
            warn(format_args!("the log does not verify, and the report says so: {failed}"));
            return Ok(Exit::Failed);
        }
        Ok(source.exit())
    }
}

/// A new file of mode 0600 to take the place of `file`, so that the mode of an earlier one does not carry over.
fn draft_of(file: &Path, source: &Source) -> Result<NamedTempFile, Failure> {
    let refuse = |why: &str| Err(Failure::Usage(format!("--output {} {why}", Line(file.display()))));
    let folder = Path::new(".").join(file.parent().unwrap_or(file)).canonicalize();
    let folder = folder.map_err(Failure::io("write the report to", file))?;
    if file.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
        return refuse("is a folder, a link or a device. Name a file, or redirect standard output");
    }
    if source.folder().canonicalize().is_ok_and(|log| folder.starts_with(log)) {
        return refuse("is inside the log. Name a file elsewhere");
    }
    NamedTempFile::new_in(folder).map_err(Failure::io("write the report to", file))
}

fn summary(file: Option<&Path>, assessment: &Assessment, findings: &Findings) -> Value {
    let Findings { changes, decisions, .. } = findings;
    let verdicts = VERDICTS.into_iter().zip(findings.chart.totals());
    json!({
        "ok": assessment.is_ok(),
        "error": assessment.as_ref().err().map(|it| json!({"code": "verification_failed", "message": it.to_string()})),
        "file": file.map(Path::to_string_lossy),
        "lines": assessment.as_ref().ok().map(|passed| passed.verified.checkpoint.size()),
        "calls": findings.calls(),
        "verdicts": Value::from_iter(verdicts),
        "changes": changes.listing.total,
        "undos": changes.undos,
        "approvals": {"approved": decisions.approved, "denied": decisions.denied(), "unanswered": decisions.unanswered.total},
        "blocked": decisions.blocked.total,
        "refusals": decisions.refusals.total,
        "sealed": {"paths": findings.sealed_paths, "contents": findings.sealed_contents},
        "untried": findings.untried,
        "left_out": Value::from_iter(findings.left_out()),
    })
}
