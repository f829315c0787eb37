//! What a verification has proved and what it has not, as sentences.

use jiff::Timestamp;
use paperclip_audit::{Checkpoint, Story, Verified};
use serde::Serialize;

use super::count;
use super::verification::KeySource;
use crate::visible::Line;

/// A second line in a sentence says what to do about it.
#[derive(Default, Serialize)]
pub struct Claims {
    /// What holds.
    pub proved: Vec<String>,
    /// What may not.
    pub not_proved: Vec<String>,
}

/// A witness's word on a checkpoint.
pub struct Cosigned {
    pub(super) name: String,
    pub(super) lines: u64,
    pub(super) time: Timestamp,
    /// If not, it came with the log.
    pub(super) was_given: bool,
}

impl Claims {
    /// For a whole log, that was held to the `given` checkpoints.
    pub fn of_log(
        verified: &Verified,
        key_source: KeySource,
        given: &[Checkpoint],
        cosigned: &[Cosigned],
        policies_opened: bool,
    ) -> Self {
        let mut claims = Self::default();
        claims.proved.push(match verified.keys.len() {
            1 => "Every byte is as the holder of this key signed it.".into(),
            keys => format!(
                "Every byte is as it was signed, under {keys} keys that each handed over to the next."
            ),
        });
        claims.add_key(key_source);
        claims.add_history(verified.checkpoint.size(), given, cosigned);
        claims.add_story(&verified.story, policies_opened);
        if verified.pruned_lines > 0 {
            let (lines, time) = (count(verified.pruned_lines, "line"), Line(&verified.story.first_time));
            claims.not_proved.push(format!(
                "What happened before {time}: {lines} were pruned, as the log records.\n\
                Hold that time to the operator's rule for retention."
            ));
        }
        claims
    }

    /// Doubts a key that was not brought from elsewhere.
    pub fn add_key(&mut self, source: KeySource) {
        let from = match source {
            KeySource::Given => return,
            KeySource::Project => "this project's own files",
            KeySource::Log | KeySource::Beside => "the log's own folder",
        };
        self.not_proved.push(format!(
            "Who signed it: the key came from {from}.\nGive --key with a copy of `paperclip audit key` that was kept elsewhere."
        ));
    }

    /// For checkpoints that came from the log's own folder.
    pub fn doubt_the_checkpoints(&mut self) {
        let doubt =
            "That it was not rewritten along with its checkpoints: they came from the log's own folder.";
        self.not_proved.push(format!("{doubt}\nGive ones that were kept elsewhere."));
    }

    /// Adds a witness's word.
    pub fn add_cosigned(&mut self, Cosigned { name, lines, time, .. }: &Cosigned) {
        self.proved.push(format!("Witness {name} cosigned the first {lines} lines at {time:.0}."));
    }

    fn add_history(&mut self, size: u64, given: &[Checkpoint], cosigned: &[Cosigned]) {
        let largest = given.iter().map(Checkpoint::size).max();
        if let Some(lines) = largest {
            let which = if given.len() == 1 {
                "the earlier checkpoint".into()
            } else {
                format!("the {} earlier checkpoints", given.len())
            };
            self.proved.push(format!("It extends {which}: its first {lines} lines are the same."));
        }
        cosigned.iter().for_each(|cosigned| self.add_cosigned(cosigned));
        self.not_proved.push(match largest.into_iter().chain(cosigned.iter().map(|it| it.lines)).max() {
            None => "That its end was not cut off, or that it was not rewritten with the key.\n\
                Keep `paperclip audit checkpoint` elsewhere, and give it next time."
                .into(),
            Some(lines) if lines == size => "That it did not go on after this, and was then cut back.".into(),
            Some(lines) => {
                format!("That nothing after its first {lines} lines was cut off, or rewritten with the key.")
            }
        });
        for Cosigned { name, .. } in cosigned.iter().filter(|it| !it.was_given) {
            self.not_proved.push(format!(
                "That {name} has seen nothing later: its cosignature came with the log.\nGet its latest checkpoint from the witness, and give that too."
            ));
        }
    }

    fn add_story(&mut self, story: &Story, policies_opened: bool) {
        let calls = count(story.calls, "call");
        let but = if story.resting_on_pruned + story.undos > 0 { ", but as said below" } else { "" };
        self.proved.push(format!(
            "In {calls}, each effect has a verdict and a token before it, and any approval that it needed{but}."
        ));
        if story.undos > 0 {
            let undos = count(story.undos, "undo");
            self.not_proved.push(format!(
                "That {undos} only reverted a call: an undo is the operator's act, and has no verdict.\n\
                List them with `paperclip audit log --tool undo`."
            ));
        }
        if story.applying.is_empty() {
            self.proved.push("Each intent to change files has an outcome.".into());
        } else {
            self.not_proved.push(format!(
                "What came of the intent at index {}: it was under way, or awaits recovery.\nThe next run in that project records its outcome.",
                listed(&story.applying)
            ));
        }
        if policies_opened {
            self.proved
                .push("Each policy in force can be shown as it was: see `paperclip audit policy`.".into());
        } else {
            self.proved.push("Each policy in force is in the log, sealed.".into());
            self.not_proved.push(
                "That the sealed policies are the ones that the verdicts name.\nGive --keys with a file from `paperclip audit grant`.".into(),
            );
        }
        if story.unfinished > 0 {
            let calls = count(story.unfinished, "call");
            self.not_proved.push(format!(
                "How {calls} ended: under way, or the process was killed. None set out to change a file."
            ));
        }
        if story.resting_on_pruned > 0 {
            let records = count(story.resting_on_pruned, "record");
            let mut doubt = format!("The story of {records}, whose token or verdict was pruned.");
            if !story.unchecked_intents.is_empty() {
                doubt += &format!(
                    "\nLook at the changes among them, at index {}.",
                    listed(&story.unchecked_intents)
                );
            }
            self.not_proved.push(doubt);
        }
    }
}

fn listed(indexes: &[u64]) -> String {
    indexes.iter().map(u64::to_string).collect::<Vec<_>>().join(", ")
}
