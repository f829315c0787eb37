//! A large log with records of the gate's shapes and sizes, written without running any tool.

use std::path::PathBuf;

use paperclip_runtime::audit::{ChangeRecord, Entry, Event, Log, SessionKeys, Signer, Ticket, policy_digest};

use crate::Result;

const CALLS_TO_A_COMMIT: u64 = 8;
const CALLS_TO_A_TOKEN: u64 = 20;
const CALLS_TO_A_WRITE: u64 = 5;

pub struct Sample {
    pub folder: PathBuf,
    pub key: String,
    /// The index and the id of some calls, evenly spread.
    spots: Vec<(String, String)>,
}

/// Writes the records of one caller's calls.
pub struct Author {
    keys: SessionKeys,
    digest: String,
}

pub fn signer() -> Result<Signer> {
    Ok(Signer::from_seed(&[7; 32])?)
}

impl Sample {
    pub fn write(folder: PathBuf, records: u64, spots: usize) -> Result<Self> {
        let (log, author) = (Log::open(&folder, signer()?)?, Author::new()?);
        let mut sample = Self { folder, key: signer()?.verifier_key().to_string(), spots: Vec::new() };
        let (version, confinement, policy) = ("0".into(), "none".into(), author.digest.as_str().into());
        let start = Event::Start { version, confinement, policy, tools: Default::default() };
        author.append(&log, None, start, Some(r#"{"policy":[]}"#), None)?;

        let (mut written, mut token) = (1, String::new());
        for number in 0_u64.. {
            // Each token's calls count up from somewhere else, as each process's do.
            let base = (number / CALLS_TO_A_TOKEN).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let call = format!("{:016x}", base.wrapping_add(number));
            if number.is_multiple_of(CALLS_TO_A_TOKEN) {
                token = format!("{:016x}", !base);
                let (id, scopes) = (token.as_str().into(), vec!["tool:*".into()]);
                author.append(
                    &log,
                    None,
                    Event::Token { id, scopes, expires: 0, issued: true },
                    None,
                    None,
                )?;
                written += 1;
            }
            author.verdict(&log, &call, &token)?;
            if number.is_multiple_of(CALLS_TO_A_WRITE) {
                author.intent(&log, &call)?;
                written += 1;
            }
            let outcome = author.outcome(&log, &call)?;
            written += 2;
            if written >= records {
                break;
            } else if number.is_multiple_of(CALLS_TO_A_COMMIT) {
                let index = log.commit(outcome)?.index;
                if written * 2 * spots as u64 > records * (2 * sample.spots.len() as u64 + 1) {
                    sample.spots.push((index.to_string(), call));
                }
            }
        }
        log.checkpoint()?;
        Ok(sample)
    }

    pub fn spot(&self, number: usize) -> Result<&(String, String)> {
        Ok(self.spots.get(number).ok_or("the log is too small")?)
    }
}

impl Author {
    pub fn new() -> Result<Self> {
        Ok(Self { keys: SessionKeys::generate()?, digest: policy_digest([]) })
    }

    pub fn verdict(&self, log: &Log, call: &str, token: &str) -> Result<Ticket> {
        let event = Event::Verdict {
            tool: "read_text_file".into(),
            tool_digest: Some(self.digest.as_str().into()),
            policy: self.digest.as_str().into(),
            effect: "allow".into(),
            rule: Some("work-in-the-workspace".into()),
            session_token: token.into(),
            call_token: Some(call.into()),
        };
        let contents = r#"{"id":"call_1","tool":"read_text_file","reason":"The rule `work-in-the-workspace` allows it.","args":{"path":"src/orders.rs"}}"#;
        self.append(log, Some(call), event, Some(r#"["src/orders.rs"]"#), Some(contents))
    }

    fn intent(&self, log: &Log, call: &str) -> Result<Ticket> {
        let hash = || Some(self.digest.clone());
        let change = ChangeRecord {
            op: "modify".into(),
            path: self.digest.clone(),
            to: None,
            before: hash(),
            after: hash(),
            rules: vec!["work-in-the-workspace".into()],
        };
        let event = Event::Intent {
            effect: "allow".into(),
            rule: Some("work-in-the-workspace".into()),
            changes: vec![change],
        };
        let diffs = r#"["@@ -1 +1 @@\n-let total = price;\n+let total = price + tax;\n"]"#;
        self.append(log, Some(call), event, Some(r#"[{"path":"src/orders.rs","to":null}]"#), Some(diffs))
    }

    fn outcome(&self, log: &Log, call: &str) -> Result<Ticket> {
        let event = Event::Outcome {
            status: "done".into(),
            effect: "allow".into(),
            rule: Some("work-in-the-workspace".into()),
            error: None,
            output: Some(self.digest.as_str().into()),
            redacted: Vec::new(),
            changes: Vec::new(),
            requests: Vec::new(),
            awaits: None,
        };
        self.append(
            log,
            Some(call),
            event,
            Some(r#"{"opened":["src/orders.rs"],"denied":[],"changes":[]}"#),
            None,
        )
    }

    fn append(
        &self,
        log: &Log,
        call: Option<&str>,
        event: Event,
        paths: Option<&str>,
        contents: Option<&str>,
    ) -> Result<Ticket> {
        let [paths, contents] = [paths, contents].map(|part| part.map(str::as_bytes));
        let entry =
            Entry { caller: Some("agent"), session: Some("5f0c2a9e41d7b683"), call, event, paths, contents };
        Ok(log.append(&entry, Some(&self.keys))?)
    }
}
