//! Proofs and cosignatures, checked by someone with no project and no log.

use std::fs;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use paperclip_runtime::audit::keep_witnessed;
use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Output, Project};

/// An operator with a log of two writes, and an auditor who has its key and the checkpoint after each.
struct Parties {
    operator: Project,
    auditor: Project,
    first_record: String,
}

impl Parties {
    fn new() -> Self {
        let (operator, auditor) = (Project::new(ALLOW_ALL), Project::empty());
        let [first, _] = ["old", "new"].map(|name| {
            let mut call =
                operator.call("write_file", json!({"path": format!("{name}.txt"), "content": "private"}));
            auditor.write(name, call["receipt"]["checkpoint"].as_str().unwrap());
            call["receipt"]["index"].take()
        });
        let parties = Self { operator, auditor, first_record: first.to_string() };
        parties.send("log.key", "key");
        parties
    }

    /// Runs an `audit` command for the operator, in which `@` leads to the auditor's files.
    fn operator_runs(&self, words: &str) -> Output {
        let words = format!("audit {words}").replace('@', &format!("{}/", self.auditor.workspace.display()));
        self.operator.cli(&words.split(' ').collect::<Vec<_>>(), "")
    }

    fn send(&self, file: &str, words: &str) {
        let output = self.operator_runs(words);
        assert_eq!(output.code, 0, "{output:?}");
        self.auditor.write(file, output.stdout);
    }

    fn verify(&self, words: &str) -> (i32, Value) {
        let output =
            self.auditor.cli(&format!("audit verify --json {words}").split(' ').collect::<Vec<_>>(), "");
        assert!(!self.auditor.state.exists());
        (output.code, output.json())
    }

    /// Adds a witness's cosignature to one of the auditor's checkpoints, and gives it that witness's key.
    fn cosign(&self, file: &str, seed: u8) -> String {
        let (pair, note) =
            (Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap(), self.auditor.read(file));
        let key = [&[4], pair.public_key().as_ref()].concat();
        let id = digest(&SHA256, &[b"w.example\n", &key[..]].concat()).as_ref()[..4].to_vec();
        let signature = pair
            .sign(format!("cosignature/v1\ntime 60\n{}\n", note.split_once("\n\n").unwrap().0).as_bytes());
        let line = BASE64_STANDARD.encode([&id[..], &60_u64.to_be_bytes(), signature.as_ref()].concat());
        self.auditor.write(file, format!("{note}— w.example {line}\n"));
        format!(
            "w.example+{:08x}+{}",
            u32::from_be_bytes(id.try_into().unwrap()),
            BASE64_STANDARD.encode(key)
        )
    }
}

#[test]
fn a_receipt_verifies_offline_and_opens_with_a_grant() {
    let parties = Parties::new();
    parties.send("receipt", &format!("prove {}", parties.first_record));
    parties.send("paths.keys", "grant --all");
    let (code, report) = parties.verify("receipt --key log.key");
    assert_eq!(
        (code, &report["record"]["status"], &report["record"]["sealed"]),
        (0, &json!("done"), &json!(["paths"]))
    );
    assert_eq!(parties.verify("receipt --key log.key --keys paths.keys").1["record"]["sealed"], json!([]));

    let receipt = parties.auditor.read("receipt");
    assert!(receipt.starts_with("c2sp.org/tlog-proof@v1\nextra ") && receipt.len() < 1500);
    let index = format!("index {}", parties.first_record);
    for (other, kind) in
        [(receipt.replace(&index, "index 2"), json!("bad-proof")), (receipt[..200].into(), Value::Null)]
    {
        parties.auditor.write("other", other);
        let (code, report) = parties.verify("other --key log.key");
        assert_eq!((code, &report["ok"], &report["fault"]["kind"]), (1, &json!(false), &kind));
    }
    Parties::new().operator_runs("key").stdout.lines().for_each(|key| {
        assert_eq!(parties.verify(&format!("receipt --key {key}")).1["fault"]["kind"], "foreign-checkpoint");
    });
    assert_eq!([parties.verify("receipt").0, parties.verify("receipt --key log.key --since old").0], [2, 2]);
    assert_eq!(["prove 1", "prove 999", "prove"].map(|words| parties.operator_runs(words).code), [1, 1, 2]);
}

#[test]
fn consistency_holds_between_two_checkpoints_of_one_history_only() {
    let parties = Parties::new();
    parties.send("proof", "prove --since @old --checkpoint @new");
    assert_eq!(parties.verify("proof --key log.key --since old").0, 0);
    assert_eq!(
        [parties.verify("proof --key log.key --since new").0, parties.verify("proof --key log.key").0],
        [1, 2]
    );

    // The key's holder starts again, and writes as many lines.
    fs::remove_dir_all(parties.operator.state.join("audit")).unwrap();
    parties.operator.call("write_file", json!({"path": "other.txt", "content": ""}));
    assert!(parties.operator_runs("prove --since @new").stderr.contains("rolled back"));
    assert!(parties.operator_runs("prove --since @old").stderr.contains("rewritten"));
    parties.send("forked", "checkpoint");
    assert_eq!(parties.verify("proof --key log.key --since forked").1["fault"]["kind"], "bad-proof");
}

#[test]
fn a_named_witness_must_have_cosigned_and_verify_says_where_that_came_from() {
    let parties = Parties::new();
    let (witness, other) = (parties.cosign("old", 1), parties.cosign("new", 2));
    let folder = parties.operator.state.join("audit");
    let log = format!("{} --key log.key", folder.display());
    assert_eq!(parties.verify(&format!("{log} --since new --witness {witness}")).0, 1);
    let (code, report) =
        parties.verify(&format!("{log} --since old --since new --witness {witness} --witness {other}"));
    assert!(code == 0 && report["proved"].to_string().contains("lines at 1970-01-01T00:01:00Z"), "{report}");
    assert!(!report["not_proved"].to_string().contains("came with the log"));

    keep_witnessed(&folder, &witness.parse().unwrap(), &parties.auditor.read("old").parse().unwrap())
        .unwrap();
    let (code, report) = parties.verify(&format!("{log} --witness {witness}"));
    assert!(code == 0 && report["not_proved"].to_string().contains("came with the log"), "{report}");

    parties.send("receipt", &format!("prove {} --checkpoint @old", parties.first_record));
    let codes =
        [&witness, &other].map(|key| parties.verify(&format!("receipt --key log.key --witness {key}")).0);
    assert_eq!(codes, [0, 1]);

    // A cosigned checkpoint that is left beside a rewritten log gives it away.
    fs::remove_file(folder.join("00000000000000000000.jsonl")).unwrap();
    parties.operator.call("write_file", json!({"path": "other.txt", "content": ""}));
    assert_eq!(parties.verify(&format!("{log} --witness {witness}")).1["fault"]["kind"], "rewritten");
}
