//! Reads just the clear fields that the story, the index and retention go by, without copying them.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::blobs::{self, Blobs};
use crate::segment::Segment;
use crate::{Fault, FaultKind};

/// A type that this release does not know may give these names other meanings, so each is read only when asked for.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Skimmed<'a> {
    #[serde(borrow, rename = "type")]
    pub kind: Field<'a>,
    pub time: Field<'a>,
    pub caller: Field<'a>,
    pub session: Field<'a>,
    pub call: Field<'a>,
    pub id: Field<'a>,
    pub of: Field<'a>,
    pub tool: Field<'a>,
    pub tool_digest: Field<'a>,
    pub policy: Field<'a>,
    pub loaded: Field<'a>,
    pub effect: Field<'a>,
    pub status: Field<'a>,
    pub session_token: Field<'a>,
    pub call_token: Field<'a>,
    pub approved: Field<'a>,
    pub changes: Field<'a>,
    pub before: Field<'a>,
    pub digest: Field<'a>,
    pub awaits: Field<'a>,
    paths: Option<IgnoredAny>,
    #[serde(skip)]
    pub blobs: Blobs,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Field<'a>(#[serde(borrow)] Option<&'a RawValue>);

/// Gives `visit` each record of a segment with its index, and stops at the first fault.
pub(crate) fn each_record(
    log: &Path,
    segment: &Segment,
    end: u64,
    mut visit: impl FnMut(u64, &Skimmed) -> Result<(), FaultKind>,
) -> Result<(), Fault> {
    let visit_line = |index, line: &[u8]| {
        if segment.is_record(line, index) {
            skim(log, line, |record| visit(index, record))?;
        }
        Ok(ControlFlow::Continue(()))
    };
    segment.each_line(end, visit_line).map(drop)
}

/// Whether a record of this type, with this `loaded`, puts the policy that it names in force.
pub(crate) fn puts_policy_in_force(kind: &str, is_loaded: bool) -> bool {
    kind == "start" || (kind == "reload" && is_loaded)
}

pub(crate) fn skim<T>(
    log: &Path,
    line: &[u8],
    look: impl FnOnce(&Skimmed) -> Result<T, FaultKind>,
) -> Result<T, FaultKind> {
    let blobs = blobs::named_in(line)?;
    let whole = blobs::whole_record(log, &blobs)?;
    // serde would take a list for the fields in order.
    let json = str::from_utf8(whole.as_deref().unwrap_or(line)).ok().filter(|json| json.starts_with('{'));
    let mut record: Skimmed =
        json.and_then(|json| serde_json::from_str(json).ok()).ok_or(FaultKind::Malformed)?;
    record.blobs = blobs;
    if whole.is_some() && !record.is_abridged_by(line) {
        return Err(FaultKind::Malformed);
    }
    if record.kind.text().is_some() && record.time.text().is_some() {
        look(&record)
    } else {
        Err(FaultKind::Malformed)
    }
}

/// All that the line of a record in a blob may say, since a proof shows only the line.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Abridged<'a> {
    #[serde(rename = "blobs")]
    _blobs: IgnoredAny,
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    time: Field<'a>,
    caller: Field<'a>,
    session: Field<'a>,
    call: Field<'a>,
}

impl Skimmed<'_> {
    /// Whether its time is a real one, in the format's one spelling.
    pub fn has_time(&self) -> bool {
        const SHAPE: &[u8] = b"0000-00-00T00:00:00.000000Z";
        let time = self.time.text().unwrap_or_default();
        let shape = time.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
        shape.eq(SHAPE.iter().copied()) && time.parse::<Timestamp>().is_ok()
    }

    fn is_abridged_by(&self, line: &[u8]) -> bool {
        serde_json::from_slice(line).is_ok_and(|Abridged { kind, time, caller, session, call, .. }| {
            let pairs = [
                (kind, self.kind),
                (time, self.time),
                (caller, self.caller),
                (session, self.session),
                (call, self.call),
            ];
            pairs.iter().all(|(short, whole)| !short.is_present() || short.text() == whole.text())
        })
    }

    /// The digest of the policy that it puts in force and holds the text of.
    pub fn policy_stated(&self) -> Option<Cow<'_, str>> {
        let puts_in_force = puts_policy_in_force(&self.kind.text()?, self.loaded.is_true());
        self.policy
            .text()
            .filter(|_| puts_in_force && (self.paths.is_some() || self.blobs.contains_key("paths")))
    }
}

impl<'a> Field<'a> {
    pub fn text(self) -> Option<Cow<'a, str>> {
        let quoted = self.0?.get().strip_prefix('"')?.strip_suffix('"')?;
        if quoted.contains('\\') { self.parse::<String>().map(Cow::Owned) } else { Some(quoted.into()) }
    }

    pub fn is(self, text: &str) -> bool {
        self.text().is_some_and(|own| own == text)
    }

    pub fn is_true(self) -> bool {
        self.parse() == Some(true)
    }

    pub fn is_present(self) -> bool {
        self.0.is_some()
    }

    pub fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0?.get()).ok()
    }
}
