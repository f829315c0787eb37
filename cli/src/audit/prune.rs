//! `paperclip audit prune`.

use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use paperclip_audit::Pruned;
use paperclip_runtime::parse_age;
use serde_json::json;

use crate::blocks::count;
use crate::exit::{Exit, Failure};
use crate::output::{GREEN, Output};
use crate::progress::Progress;
use crate::project::Project;

#[derive(Args)]
#[command(after_help = "Example:\n  paperclip audit prune --older-than 365d --dry-run")]
pub struct Prune {
    /// Drop the segments whose records are all older than this [default: the setting audit.keep_for]
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Option<Duration>,
    /// Say what would be dropped, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Prune {
    /// Drops old segments, or only counts them.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let state = project.state()?;
        let age = self.older_than.or(state.keep_for()).ok_or_else(|| {
            Failure::Usage("say what to drop: give --older-than AGE, or set `audit.keep_for`".into())
        })?;
        let bar = Progress::new("Pruning");
        let progress = |done, of| bar.set(done, of);
        let Pruned { segments, records, bytes, .. } =
            if self.dry_run { state.prunable(age, &progress) } else { state.prune(age, &progress) }?;
        bar.end();
        let value =
            json!({"dry_run": self.dry_run, "segments": segments, "records": records, "bytes": bytes});
        out.result(&value, |out| {
            let what = format!(
                "{} in {} ({})",
                count(records, "record"),
                count(segments, "segment"),
                ByteSize(bytes)
            );
            match (segments, self.dry_run) {
                (0, _) => writeln!(out, "Nothing to drop: no whole segment is that old."),
                (_, true) => writeln!(out, "This would drop {what}. It was only a dry run."),
                (_, false) => writeln!(
                    out,
                    "{GREEN}Dropped{GREEN:#} {what}. Their hashes stay, so the log still verifies."
                ),
            }
        });
        Ok(Exit::Done)
    }
}
