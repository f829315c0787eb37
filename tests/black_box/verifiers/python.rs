//! Puts the same question to our verifier and to `audit/verify.py`, and fails if their answers differ.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use paperclip_audit::{Checkpoint, Fault, FaultKind, Proof, Verified, VerifierKey, verify};
use serde_json::json;
use tempfile::NamedTempFile;

use super::logs::Files;
use crate::harness::repository;
use crate::prerequisites;

pub struct Both {
    python: Child,
    answers: BufReader<ChildStdout>,
}

impl Both {
    pub fn start() -> Self {
        let mut command = prerequisites::command("python3");
        command.arg("-B").arg(repository().join("tests/verifiers/driver.py"));
        command.env("PYTHONPATH", repository().join("audit")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut python = command.spawn().unwrap();
        Self { answers: BufReader::new(python.stdout.take().unwrap()), python }
    }

    /// They must also count the same, and blame the same record for a breach of the story.
    pub fn verify(
        &mut self,
        case: &str,
        log: &Files,
        key: &VerifierKey,
        since: &[Checkpoint],
    ) -> Result<Verified, Fault> {
        let folder = log.write();
        let (ours, theirs) = (verify(folder.path(), key, since), self.ask(folder.path(), key, since));
        let agree = match (&ours, &theirs) {
            (Ok(ours), Ok(theirs)) => theirs.starts_with(&summary(ours)),
            (Err(Fault { kind: FaultKind::Story(_), index: Some(index), .. }), Err(theirs)) => {
                // They check the story and the right to prune in a different order.
                theirs.contains(&format!("line {index}: ")) || theirs.contains("permits pruning")
            }
            (ours, theirs) => ours.is_err() && theirs.is_err(),
        };
        assert!(agree, "{case}\nours: {ours:?}\nverify.py: {theirs:?}");
        ours
    }

    /// `since` is the earlier end of a consistency proof.
    pub fn accept(&mut self, proof: &str, key: &VerifierKey, since: Option<&Checkpoint>) -> bool {
        let ours = match (proof.parse(), since) {
            (Ok(Proof::Inclusion(proof)), None) => proof.verify(key).is_ok(),
            (Ok(Proof::Consistency(proof)), Some(old)) => proof.verify(key, old).is_ok(),
            _ => false,
        };
        let theirs = self.ask(file(proof).path(), key, since.cloned().as_slice());
        assert_eq!(ours, theirs.is_ok(), "{proof}\nverify.py: {theirs:?}");
        ours
    }

    fn ask(&mut self, path: &Path, key: &VerifierKey, since: &[Checkpoint]) -> Result<String, String> {
        let notes = file(&since.iter().map(Checkpoint::to_string).collect::<String>());
        let mut arguments = vec![json!(path), json!(format!("--key={key}"))];
        if !since.is_empty() {
            arguments.extend([json!("--since"), json!(notes.path())]);
        }
        let (question, mut answer) = (format!("{}\n", json!(arguments)), String::new());
        self.python.stdin.as_mut().unwrap().write_all(question.as_bytes()).unwrap();
        self.answers.read_line(&mut answer).unwrap();
        let (code, stdout, stderr): (u8, String, String) = serde_json::from_str(&answer)
            .expect("verify.py crashed, or scripts/test has yet to install its library");
        if code == 0 {
            return Ok(stdout);
        }
        let is_one_plain_line = stderr.trim_end().bytes().all(|byte| (b' '..=b'~').contains(&byte));
        assert!(code == 1 && stdout.is_empty() && is_one_plain_line, "{answer}");
        Err(stderr)
    }
}

impl Drop for Both {
    /// Waiting closes its input, which ends it.
    fn drop(&mut self) {
        let _ = self.python.wait();
    }
}

pub fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    file.as_file().write_all(text.as_bytes()).unwrap();
    file
}

fn summary(Verified { records, story, checkpoint, .. }: &Verified) -> String {
    let applying = if story.applying.is_empty() { "none".into() } else { format!("{:?}", story.applying) };
    format!(
        "Verified: {} lines and {records} records. Steps that pruning leaves unchecked: {}. \
         Intents under way or awaiting recovery: {applying}\n",
        checkpoint.size() + 1,
        story.resting_on_pruned,
    )
}
