//! `paperclip audit policy`: the policies that were in force, as they were.

use std::ops::ControlFlow;

use clap::Args;
use jiff::Timestamp;
use paperclip_audit::{Glance, PolicyFile, Stored, read};
use paperclip_server::reading::lookup::{LookUpError, index_in, look_up};
use serde::Serialize;
use serde_json::json;

use super::reader::each_record;
use super::source::{Source, SourceArgs};
use super::unseal::{SEALED, clear, wants_other_keys};
use crate::exit::{Exit, Failure};
use crate::output::{DIM, Output};
use crate::progress::Progress;
use crate::project::Project;
use crate::visible::Line;

/// As much of a digest as the list shows.
pub const SHORT_DIGEST: usize = 16;

#[derive(Args)]
pub struct Policy {
    /// Print the policy of this record or call, or the one whose digest starts with these 16 or more digits
    #[arg(value_name = "INDEX|CALL_ID|DIGEST")]
    which: Option<String>,
    #[command(flatten)]
    source: SourceArgs,
}

/// A record that put a policy in force.
#[derive(Serialize)]
struct InForce<File> {
    digest: String,
    index: u64,
    time: Timestamp,
    /// Absent if they are sealed.
    files: Option<Vec<File>>,
}

impl Policy {
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let source = self.source.open(project)?;
        match &self.which {
            Some(which) => print(&source, &digest_for(&source, which)?, out)?,
            None => list(&source, out)?,
        }
        Ok(source.finish())
    }
}

/// A line for each time that one policy took the place of another.
fn list(source: &Source, out: &mut Output) -> Result<(), Failure> {
    let mut policies = Vec::<InForce<String>>::new();
    each_policy(source, u64::MAX, |record, digest| {
        if policies.last().is_none_or(|last| last.digest != digest) {
            let names = files(source, record).map(|files| files.into_iter().map(|file| file.name).collect());
            policies.push(InForce::new(record, digest, names));
        }
        ControlFlow::Continue(())
    })?;
    out.result(&json!({ "policies": policies }), |out| {
        for InForce { digest, index, time, files } in &policies {
            let (digest, files) = (Line(digest), files.as_ref().map_or(SEALED.into(), |it| it.join(", ")));
            writeln!(out, "{index:>6}  {DIM}{time:.0}{DIM:#}  {digest:.SHORT_DIGEST$}  {}", Line(files));
        }
    });
    Ok(())
}

/// A grant may cover only some days, so each record of the policy is tried until one opens.
fn print(source: &Source, start_of_digest: &str, out: &mut Output) -> Result<(), Failure> {
    let mut found = None;
    each_policy(source, u64::MAX, |record, digest| {
        if digest.starts_with(start_of_digest)
            && found.insert(InForce::new(record, digest, files(source, record))).files.is_some()
        {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    })?;
    let policy = found.ok_or_else(|| {
        let remedy = "`paperclip audit policy` lists those that were in force; a shadow policy never is";
        Failure::NotFound(format!("the log has no call or policy `{start_of_digest}`. {remedy}"))
    })?;
    let InForce { digest, index, time, files: Some(files) } = &policy else {
        let remedy = "Give --keys with a file from `paperclip audit grant`";
        return Err(Failure::NotFound(format!(
            "the text of policy {} does not open. {remedy}",
            policy.digest
        )));
    };
    out.result(&policy, |out| {
        out.heading("policy", digest, "");
        out.field("loaded", format_args!("{time:.3}, in record {index}"));
        out.field("checked", "this text has that digest");
        files.iter().for_each(|file| out.quotation(&Line(&file.name).to_string(), &file.text));
    });
    Ok(())
}

/// The policy that a record names, or else that of its call, or else the one that was loaded last before it.
fn digest_for(source: &Source, which: &str) -> Result<String, Failure> {
    let (story, index) = match (look_up(source.folder(), which), index_in(which)) {
        (Err(LookUpError::NotFound(_)), None) if which.len() >= SHORT_DIGEST => return Ok(which.to_owned()),
        (found, index) => (found?.story, index),
    };
    let judges = |record: &&Stored| record.kind() != "shadow" || Some(record.index) == index;
    let so_far = story.records().filter(|record| record.index <= index.unwrap_or(u64::MAX)).filter(judges);
    let mut digest = so_far.filter_map(|record| clear(record, "policy")).next_back().map(str::to_owned);
    if digest.is_none() {
        each_policy(source, story.first().index, |_, loaded| {
            digest = Some(loaded.to_owned());
            ControlFlow::Continue(())
        })?;
    }
    digest.ok_or_else(|| Failure::NotFound(format!("no policy had been loaded before `{which}`")))
}

/// Visits each record before an index that put a policy in force, with its digest.
fn each_policy(
    source: &Source,
    before: u64,
    mut visit: impl FnMut(&Stored, &str) -> ControlFlow<()>,
) -> Result<(), Failure> {
    let may_load = |record: Glance| record.is("start") || record.is("reload");
    let _ =
        each_record(source, read(source.folder())?, Some(&may_load), &Progress::new("Reading"), |record| {
            match policy_loaded_by(&record) {
                _ if record.index >= before => ControlFlow::Break(()),
                Some(digest) => visit(&record, digest),
                _ => ControlFlow::Continue(()),
            }
        });
    Ok(())
}

/// The digest of the policy that a record put in force, if it did.
pub fn policy_loaded_by(record: &Stored) -> Option<&str> {
    let loads = record.kind() == "start" || record.fields.get("loaded").is_some_and(|it| it == true);
    clear(record, "policy").filter(|_| loads)
}

/// A text that does not have its digest is a fault, and is never shown.
fn files(source: &Source, record: &Stored) -> Option<Vec<PolicyFile>> {
    match source.keyring().policy(record) {
        Err(error) if wants_other_keys(&error) => None,
        opened => source.readable(opened).flatten(),
    }
}

impl<File> InForce<File> {
    fn new(record: &Stored, digest: &str, files: Option<Vec<File>>) -> Self {
        Self { digest: digest.to_owned(), index: record.index, time: record.time, files }
    }
}
