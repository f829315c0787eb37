//! The format's page tells the truth about its vectors, and `verify.py` works as a command.

use std::fs;
use std::path::PathBuf;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use paperclip_audit::{SessionKeys, policy_digest, record_at, verify};

use super::logs::Files;
use super::python::file;
use crate::docs::blocks;
use crate::harness::{Output, repository};
use crate::prerequisites;
use crate::sample::signer_of;

pub fn vector(name: &str) -> PathBuf {
    repository().join("audit/tests/version-1").join(name)
}

fn text(name: &str) -> String {
    fs::read_to_string(vector(name)).unwrap()
}

#[test]
fn the_pages_values_and_examples_are_those_of_the_vectors() {
    let page = fs::read_to_string(repository().join("docs/audit-format.md")).unwrap();
    let (folder, key) = (vector("audit"), text("first.key").parse().unwrap());
    let (files, verified) = (Files::read(&folder), verify(&folder, &key, &[]).unwrap());
    let lines: Vec<_> = files.lines().map(|line| line.3).collect();
    let examples = blocks(&page, "json");
    assert!(examples.len() >= 2 && examples.iter().all(|example| lines.contains(&example.as_bytes())));
    assert!(signer_of(7).holds(&key) && signer_of(8).holds(&verified.keys[1]));

    let keys: SessionKeys = serde_json::from_str(&text("session-keys.json")).unwrap();
    let policy = record_at(&folder, 2).unwrap().policy(&keys).unwrap().unwrap();
    let paths = String::from_utf8(record_at(&folder, 12).unwrap().paths(&keys).unwrap().unwrap()).unwrap();
    let leaf = digest(&SHA256, &[&[0], lines[0].trim_ascii_end()].concat());
    let (size, root) = (verified.checkpoint.size(), BASE64_STANDARD.encode(verified.checkpoint.root()));
    let proof = text("record.tlog-proof");
    let index = proof.lines().find_map(|line| line.strip_prefix("index ")).unwrap();
    for stated in [
        format!("{} lines, of which {} are records", lines.len(), verified.records),
        format!("The proofs of record {index},"),
        format!("| The leaf hash of line 0 | `{}` |", hex::encode(leaf)),
        format!("| The root of {size} lines | `{root}` |"),
        format!("| The sealed `paths` of record 12 | `{paths}` |"),
        format!("| The keyed hash of the content `hello` | `{}` |", keys.hash_content(b"hello")),
        format!("| The policy's digest | `{}` |", policy_digest(policy.iter().map(|file| &*file.text))),
    ] {
        assert!(page.contains(&stated), "{stated}");
    }
}

#[test]
fn the_script_checks_the_vectors_and_tells_a_failure_from_bad_usage() {
    let published = file(&format!("\u{feff}{0}\n{0}", text("first.checkpoint")).replace('\n', "\r\n"));
    for (arguments, code, says) in [
        ("audit --key first.key --since first.checkpoint", 0, "Not checked: sealed parts, cosignatures"),
        (&format!("audit --key {} --since {}", text("first.key"), published.path().display()), 0, "35 lines"),
        ("record.tlog-proof --key first.key", 0, r#"line 29 of 34 is {"type":"outcome""#),
        ("consistency.proof --key first.key --since first.checkpoint", 0, "begins with that of 6"),
        ("consistency.proof --key first.key", 1, "--since must give this log's checkpoint of 6 lines"),
        (&format!("audit --key {}", signer_of(9).verifier_key()), 1, "signed by another key"),
        ("session-keys.json --key first.key", 1, "session-keys.json: malformed proof"),
        (". --key first.key", 1, "no records"),
        ("audit", 2, "--key"),
        ("audit --key first.checkpoint", 2, "--key: malformed key"),
        ("audit --key first.key --since first.key", 2, "first.key: malformed note"),
        ("absent --key first.key", 2, "absent: "),
    ] {
        let mut python = prerequisites::command("python3");
        python.arg(repository().join("audit/verify.py")).args(arguments.split_whitespace());
        let output = Output::of(python.current_dir(vector("")), "");
        let said = if code == 0 { &output.stdout } else { &output.stderr };
        assert!(
            output.code == code && said.contains(says) && !said.contains("Traceback"),
            "{arguments}: {output:?}"
        );
    }
}
