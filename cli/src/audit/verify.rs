//! `paperclip audit verify`: checks a log, and says what that does and does not prove.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use paperclip_audit::{Checkpoint, Error, FaultKind, Verified, VerifierKey, stated_key};
use serde::Serialize;
use serde_json::json;

use super::source::log_in;
use crate::blocks::count;
use crate::exit::{Exit, Failure};
use crate::output::{BOLD, GREEN, Output, RED, YELLOW};
use crate::project::Project;
use crate::visible::Line;

const LARGEST_NOTE: u64 = 1 << 20;

/// Where the key came from, which decides how much a pass is worth.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum KeySource {
    Given,
    Project,
    Log,
}

#[derive(Serialize)]
struct Passed {
    ok: bool,
    folder: String,
    #[serde(flatten)]
    verified: Verified,
    key: String,
    key_source: KeySource,
    proved: Vec<String>,
    not_proved: Vec<&'static str>,
}

/// Verifies the log that `dir` leads to, or else the project's.
pub fn verify(
    project: &Project,
    dir: Option<&Path>,
    key: Option<&str>,
    since: Option<&Path>,
    out: &mut Output,
) -> Result<Exit, Failure> {
    let given = key.map(given_key).transpose()?.map(|key| (key, KeySource::Given));
    let since = since.map(|file| read::<Checkpoint>("read the checkpoint", file)).transpose()?;
    let own_key = || Some((project.state().ok()?.verifier_key().ok()?, KeySource::Project));
    let (folder, key) = match dir {
        Some(dir) => (log_in(dir), given),
        None => (super::logged(project)?.audit_folder(), given.or_else(own_key)),
    };
    match check(&folder, key, since.as_ref()) {
        Ok(passed) => {
            out.result(&passed, |out| passed.show(out));
            Ok(Exit::Done)
        }
        Err(error) => {
            show_fault(&folder, &error, out);
            Ok(Exit::Failed)
        }
    }
}

fn check(
    folder: &Path,
    key: Option<(VerifierKey, KeySource)>,
    since: Option<&Checkpoint>,
) -> Result<Passed, Error> {
    let (key, key_source) = key.map_or_else(|| stated_key(folder).map(|key| (key, KeySource::Log)), Ok)?;
    let verified = paperclip_audit::verify(folder, &key, since.map_or(&[], std::slice::from_ref))?;

    let mut proved = vec!["Every byte is as the holder of this key signed it.".to_owned()];
    let mut not_proved = Vec::from_iter(match key_source {
        KeySource::Given => None,
        KeySource::Project => Some(
            "Who signed it: the key came from this project's own files.\n\
             Give --key with a copy of `paperclip audit key` that was kept elsewhere.",
        ),
        KeySource::Log => Some(
            "Who signed it: the key came from the log's own folder.\n\
             Give --key with a copy of `paperclip audit key` that was kept elsewhere.",
        ),
    });
    match since {
        Some(since) => {
            proved.push(format!(
                "It extends the earlier checkpoint: its first {} lines are the same.",
                since.size()
            ));
            not_proved
                .push("That nothing after the earlier checkpoint was cut off, or rewritten with the key.");
        }
        None => not_proved.push(
            "That its end was not cut off, or that it was not rewritten with the key.\n\
             Keep `paperclip audit checkpoint` elsewhere, and give it to --since next time.",
        ),
    }
    let (folder, key) = (folder.display().to_string(), key.to_string());
    Ok(Passed { ok: true, folder, verified, key, key_source, proved, not_proved })
}

impl Passed {
    fn show(&self, out: &mut Output) {
        let Verified { records, segments, blobs, tails_set_aside, .. } = self.verified;
        let sizes = [count(records, "record"), count(segments, "segment"), count(blobs, "blob")];
        writeln!(out, "{GREEN}The log verifies:{GREEN:#} {}", sizes.join(", "));
        out.field("folder", &self.folder);
        out.field("key", &self.key);
        if tails_set_aside > 0 {
            let tails = count(tails_set_aside, "unsigned tail");
            out.field(
                "set aside",
                format_args!("{tails}, each from a crash or from an edit of the log's end"),
            );
        }
        writeln!(out, "\n{BOLD}Proved{BOLD:#}");
        self.proved.iter().for_each(|claim| writeln!(out, "  {GREEN}✓{GREEN:#} {claim}"));
        writeln!(out, "\n{BOLD}Not proved{BOLD:#}");
        for claim in &self.not_proved {
            writeln!(out, "  {YELLOW}?{YELLOW:#} {}", claim.replace('\n', "\n    "));
        }
    }
}

fn show_fault(folder: &Path, error: &Error, out: &mut Output) {
    let (folder, fault) =
        (folder.display().to_string(), if let Error::Fault(fault) = error { Some(fault) } else { None });
    let problem = json!({"code": "verification_failed", "message": error.to_string()});
    out.result(&json!({"ok": false, "folder": folder, "error": problem, "fault": fault}), |out| {
        writeln!(out, "{RED}The log does not verify.{RED:#}");
        out.field("folder", &folder);
        out.field("fault", error);
        if fault.is_some_and(|fault| fault.kind == FaultKind::UnsignedTail) {
            out.field("remedy", "Run `paperclip doctor` or any call in the project, then verify again.");
        }
    });
}

fn given_key(key: &str) -> Result<VerifierKey, Failure> {
    match key.parse() {
        Ok(key) => Ok(key),
        Err(_) if Path::new(key).exists() => read("read the key", Path::new(key)),
        Err(error) => Err(Failure::Usage(format!("--key {} is no file, and {error}", Line(key)))),
    }
}

fn read<T: FromStr<Err = Error>>(action: &'static str, file: &Path) -> Result<T, Failure> {
    let text = File::open(file).and_then(|file| io::read_to_string(file.take(LARGEST_NOTE)));
    text.and_then(|text| text.parse().map_err(io::Error::other)).map_err(Failure::io(action, file))
}
