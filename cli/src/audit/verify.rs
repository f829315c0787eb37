//! `paperclip audit verify`: checks a log or a proof, and says what that does and does not prove.

mod proof;

use std::path::PathBuf;

use clap::Args;
use paperclip_audit::{FaultKind, Verified, stated_key};
use paperclip_server::reading::claims::Claims;
pub use paperclip_server::reading::verification::{Assessment, Failed, Passed};
use paperclip_server::reading::verification::{cosigned, verify};

use super::source::{Source, SourceArgs};
use super::trust::{KeySource, TrustArgs};
use crate::blocks::count;
use crate::exit::{Exit, Failure};
use crate::output::{BOLD, GREEN, Output, RED, YELLOW};
use crate::progress::Progress;
use crate::project::Project;
use crate::visible::Text;

/// The arguments of `paperclip audit verify`.
#[derive(Args)]
#[command(
    mut_arg("checkpoints", |option| option.long("since").alias("checkpoint")),
    after_help = "Examples:\n  paperclip audit verify copy/ --key log.key --since monday.checkpoint\n  \
        paperclip audit verify 12.tlog-proof --key log.key"
)]
pub struct Verify {
    /// A log's folder, the state folder that holds it, a project's folder, or a file from `audit prove`
    #[arg(value_name = "DIR|FILE")]
    what: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustArgs,
    /// A file from `audit grant`, to check the policies' text or open a proved record
    #[arg(long, value_name = "FILE")]
    keys: Vec<PathBuf>,
}

impl Verify {
    /// Exits with 1 on a fault.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let Self { what, trust, keys } = self;
        if let Some(file) = what.as_ref().filter(|what| what.exists() && !what.is_dir()) {
            return proof::verify(project, file, &trust, keys, out);
        }
        let args = SourceArgs { log: what, keys };
        let source = args.open(project)?;
        match assess(project, &args, &source, &trust)? {
            Ok(passed) => {
                out.result(&passed, |out| show_passed(&passed, out));
                Ok(Exit::Done)
            }
            Err(failed) => {
                Ok(show_failed(&failed, "log", ("folder", &source.folder().display().to_string()), out))
            }
        }
    }
}

/// Verifies the log that `args` led to. The outer error is one of usage.
pub fn assess(
    project: &Project,
    args: &SourceArgs,
    source: &Source,
    trust: &TrustArgs,
) -> Result<Assessment, Failure> {
    let given = trust.read()?;
    let (folder, named) = (source.folder(), args.log.as_deref().unwrap_or(source.folder()));
    let own_key = || project.state().ok()?.verifier_key().ok().filter(|_| args.log.is_none());
    let key = match given.key.clone() {
        Some(key) => Ok((key, trust.key_source(named))),
        None if let Some(key) = own_key() => Ok((key, KeySource::Project)),
        None => stated_key(folder).map(|key| (key, KeySource::Log)),
    };
    let check = |(key, key_source)| {
        let progress = Progress::new("Verifying");
        let mut passed =
            verify(folder, source.keyring(), key, key_source, &given, &|done, of| progress.set(done, of))?;
        if trust.checkpoints_are_beside(named) {
            passed.claims.doubt_the_checkpoints();
        }
        Ok(passed)
    };
    Ok(key.map_err(Failed::from).and_then(check))
}

fn show_passed(passed: &Passed, out: &mut Output) {
    let Verified { records, segments, blobs, tails_set_aside, ref keys, ref story, .. } = passed.verified;
    let sizes = [count(records, "record"), count(segments, "segment"), count(blobs, "blob")];
    writeln!(out, "{GREEN}The log verifies:{GREEN:#} {}", sizes.join(", "));
    out.field("folder", &passed.folder);
    out.field("key", &passed.key);
    out.fields("also", keys.iter().filter(|key| **key != passed.key));
    out.field("period", format_args!("{} to {}", story.first_time, story.last_time));
    if tails_set_aside > 0 {
        let tails = count(tails_set_aside, "unsigned tail");
        out.field("set aside", format_args!("{tails}, each from a crash or from an edit of the log's end"));
    }
    out.fields("erasures", Some(story.erasures).filter(|erasures| *erasures > 0));
    show_claims(&passed.claims, out);
}

/// `place` is the label and the name of what was checked.
fn show_failed(failed: &Failed, what: &str, (label, name): (&str, &str), out: &mut Output) -> Exit {
    out.result(&failed.json(label, name), |out| {
        writeln!(out, "{RED}The {what} does not verify.{RED:#}");
        out.field(label, name);
        out.field("fault", failed);
        if failed.fault().is_some_and(|fault| fault.kind == FaultKind::UnsignedTail) {
            out.field(
                "remedy",
                "Run `paperclip doctor` in the project, and verify that log or a new copy of it.",
            );
        }
    });
    Exit::Failed
}

fn show_claims(claims: &Claims, out: &mut Output) {
    for (title, claims, style, mark) in
        [("Proved", &claims.proved, GREEN, '✓'), ("Not proved", &claims.not_proved, YELLOW, '?')]
    {
        writeln!(out, "\n{BOLD}{title}{BOLD:#}");
        claims.iter().for_each(|claim| {
            writeln!(out, "  {style}{mark}{style:#} {}", Text(claim.replace('\n', "\n    ")))
        });
    }
}
