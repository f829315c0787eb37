//! The policies that were loaded in the period or judged its calls, as they were.

use std::collections::HashMap;

use jiff::Timestamp;
use maud::{Markup, html};
use paperclip_audit::{PolicyFile, Stored, record_at};

use super::bounded::{ByName, Sign};
use super::markup::{Quotations, counted, name, short_digest, tag, time};
use crate::audit::calls::Story;
use crate::audit::policy::policy_loaded_by;
use crate::audit::source::Source;
use crate::audit::unseal::Keyring;
use crate::visible::Quoted;

const MOST_KNOWN: usize = 10_000;
const MOST_LINES_OF_A_POLICY: usize = 2000;
const MOST_BYTES_OF_POLICIES: usize = 2 << 20;
const DIGEST_LENGTH: usize = 64;

/// The policies in force.
pub struct Policies {
    pub texts: Quotations,
    /// By digest, over the whole log.
    known: HashMap<String, Loaded>,
    latest: Option<String>,
    /// By digest, for those that the page shows.
    calls: ByName<i64>,
    /// A fold for each.
    pub folds: Markup,
}

/// The first load of a policy.
struct Loaded {
    index: u64,
    time: Timestamp,
    /// A grant may cover only some days, so this may be a later record.
    opens_at: Option<u64>,
}

impl Default for Policies {
    fn default() -> Self {
        let texts = Quotations::new(MOST_LINES_OF_A_POLICY, MOST_BYTES_OF_POLICIES);
        Self { texts, known: HashMap::new(), latest: None, calls: ByName::default(), folds: html! {} }
    }
}

impl Policies {
    /// Takes every record, and says whether it put one policy in the place of another.
    pub fn notice(&mut self, record: &Stored, is_in_period: bool, keyring: &Keyring) -> bool {
        let digest = policy_loaded_by(record).filter(|digest| digest.len() <= DIGEST_LENGTH);
        let Some(digest) = digest else { return false };
        if is_in_period {
            self.calls.entry(digest);
        }
        if self.known.len() < MOST_KNOWN {
            let first = Loaded { index: record.index, time: record.time, opens_at: None };
            let loaded = self.known.entry(digest.to_owned()).or_insert(first);
            if loaded.opens_at.is_none() && matches!(keyring.policy(record), Ok(Some(_))) {
                loaded.opens_at = Some(record.index);
            }
        }
        self.latest.replace(digest.to_owned()).is_some_and(|earlier| earlier != digest)
    }

    /// Takes each call that the filter picks.
    pub fn count(&mut self, story: &Story, sign: Sign) {
        story.policy().into_iter().for_each(|digest| *self.calls.entry(digest) += sign);
    }

    /// Fetches the texts, after the last record.
    pub fn finish(&mut self, source: &Source) {
        let mut shown: Vec<_> =
            self.calls.named.iter().map(|(digest, calls)| (digest, *calls, self.known.get(digest))).collect();
        shown.sort_by_key(|(_, _, loaded)| loaded.map(|loaded| loaded.index));
        self.folds = html! {
            @if shown.is_empty() { p.none { "No policy was loaded or used in the period." } }
            @for (digest, calls, loaded) in shown {
                @let opens_at = loaded.and_then(|loaded| loaded.opens_at);
                details.file {
                    summary.summary {
                        span.path { "Policy " (short_digest(digest)) @if loaded.is_some() && opens_at.is_none() { " " (tag("sealed")) } }
                        span.why { @if let Some(it) = loaded { "first loaded " (time(it.time)) ", in record " (it.index) } }
                        span.size { "judged " (counted(calls, "call")) }
                    }
                    article.change {
                        header { p { "SHA-256 " (name(digest)) } }
                        @if let Some((index, files)) = opens_at.and_then(|index| Some((index, files_at(source, index)?))) {
                            (self.texts.quote(lines_of(&files), heading_class, &format!("paperclip audit policy {index}")))
                        } @else {
                            p.aside { "Its text did not open. That takes a grant for the session " code { "operator" } "." }
                        }
                    }
                }
            }
            @if let Some(calls) = self.calls.others {
                p.notice {
                    strong { "Left out: further policies" } ", which judged " (counted(calls, "call")) ". "
                    code { "paperclip audit policy" } " lists them all."
                }
            }
        };
    }
}

fn files_at(source: &Source, index: u64) -> Option<Vec<PolicyFile>> {
    source.readable(record_at(source.folder(), index).and_then(|record| source.keyring().policy(&record)))?
}

/// Each file's name, and then its lines behind a space, so that none can pass for a name.
fn lines_of(files: &[PolicyFile]) -> impl Iterator<Item = Quoted> {
    let lines = files.iter().flat_map(|file| {
        let lines = file.text.split_terminator('\n').map(|line| format!(" {line}"));
        [format!("File {}", file.name)].into_iter().chain(lines)
    });
    lines.map(|line| Quoted::new(&line))
}

fn heading_class(line: &str) -> Option<&'static str> {
    (!line.starts_with(' ')).then_some("hunk")
}
