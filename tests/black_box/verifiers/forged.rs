//! A writer for a dishonest holder of the key, which signs any lines at all, and logs that break the format's frame.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use paperclip_audit::VerifierKey;
use serde_json::json;

use super::logs::Files;
use super::python::Both;

const NAME: &str = "forged";
pub const SEGMENT_END: &str = r#"{"type":"segment-end"}"#;

pub struct Forger {
    pub files: Files,
    /// Perfect subtrees, as their sizes and roots.
    frontier: Vec<(u64, Vec<u8>)>,
    tags: String,
    seed: u8,
}

impl Forger {
    pub fn new() -> Self {
        let mut forger = Self { files: Files::default(), frontier: Vec::new(), tags: String::new(), seed: 1 };
        forger.begin_segment(1, 1);
        forger
    }

    pub fn first_key() -> VerifierKey {
        key(NAME, 1).parse().unwrap()
    }

    pub fn size(&self) -> u64 {
        self.frontier.iter().map(|(size, _)| size).sum()
    }

    pub fn begin_segment(&mut self, seed: u8, version: u8) -> &mut Self {
        let frontier: Vec<_> = self.frontier.iter().map(|(_, root)| hex::encode(root)).collect();
        let tree = json!({"size": self.size(), "frontier": frontier});
        self.files.segments.insert(format!("{:020}.jsonl", self.size()), Vec::new());
        self.seed = seed;
        self.commit(
            &json!({"type": "segment", "version": version, "key": key(NAME, seed), "tree": tree}).to_string(),
        )
    }

    pub fn line(&mut self, line: &str) -> &mut Self {
        self.files.segments.values_mut().last().unwrap().push(format!("{line}\n").into());
        let mut top = (1, hash(&[&[0], line.as_bytes()]));
        self.tags += &hex::encode(&top.1[..3]);
        while let Some((size, left)) = self.frontier.pop_if(|(size, _)| *size == top.0) {
            top = (2 * size, hash(&[&[1], &left, &top.1]));
        }
        self.frontier.push(top);
        self
    }

    pub fn commit(&mut self, line: &str) -> &mut Self {
        self.line(line).checkpoint(|line| line)
    }

    pub fn checkpoint(&mut self, respell: impl FnOnce(String) -> String) -> &mut Self {
        let roots = self.frontier.iter().rev().map(|(_, root)| root.clone());
        let root = BASE64_STANDARD.encode(roots.reduce(|right, left| hash(&[&[1], &left, &right])).unwrap());
        let note = json!(note(&format!("{NAME}\n{}\n{root}\n", self.size()), self.seed));
        let tags = &self.tags[..self.tags.len().min(6 * 4096)];
        self.line(&respell(format!(r#"{{"type":"checkpoint","note":{note},"tags":"{tags}"}}"#))).tags.clear();
        self
    }

    /// Prunes the latest segment, and keeps what retention does.
    pub fn prune(&mut self) -> &mut Self {
        let (name, mut lines) = self.files.segments.pop_last().unwrap();
        let closing = lines.len() - 2;
        for line in lines[1..closing].iter_mut().filter(|line| !line.windows(7).any(|it| it == br#""start""#))
        {
            *line = (BASE64_STANDARD.encode(hash(&[&[0], &line[..line.len() - 1]])) + "\n").into();
        }
        self.files.segments.insert(name.replace("jsonl", "pruned"), lines);
        self
    }

    /// Stores a blob, and gives the start of a line that names it.
    pub fn blob(&mut self, part: &str, content: &str) -> String {
        let name = hex::encode(hash(&[content.as_bytes()]));
        self.files.blobs.insert(name.clone(), content.into());
        format!(r#"{{"blobs":{{"{part}":"{name}"}},"#)
    }

    fn hand_over(&mut self, signer: u8, name: &str, next: u8) -> &mut Self {
        let note = json!(note(&format!("paperclip hand-over v1\n{}\n", key(name, next)), signer));
        self.commit(&format!(r#"{{"type":"segment-end","handover":{note}}}"#))
    }
}

fn hash(parts: &[&[u8]]) -> Vec<u8> {
    digest(&SHA256, &parts.concat()).as_ref().into()
}

fn pair_and_id(name: &str, seed: u8) -> (Ed25519KeyPair, Vec<u8>) {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap();
    let id = hash(&[name.as_bytes(), b"\n\x01", pair.public_key().as_ref()])[..4].into();
    (pair, id)
}

fn key(name: &str, seed: u8) -> String {
    let (pair, id) = pair_and_id(name, seed);
    format!(
        "{name}+{}+{}",
        hex::encode(id),
        BASE64_STANDARD.encode([&[1], pair.public_key().as_ref()].concat())
    )
}

fn note(text: &str, seed: u8) -> String {
    let (pair, id) = pair_and_id(NAME, seed);
    format!(
        "{text}\n— {NAME} {}\n",
        BASE64_STANDARD.encode([&id, pair.sign(text.as_bytes()).as_ref()].concat())
    )
}

const TIME: &str = "2027-01-02T00:00:00.000000Z";
const RECORD: &str = r#"{"type":"refusal","time":"2027-01-02T00:00:00.000000Z"}"#;

fn abridged<'a>(log: &'a mut Forger, rest_of_line: &str) -> &'a mut Forger {
    let line = log.blob("record", RECORD) + rest_of_line;
    log.commit(&line)
}

fn record_of_length(length: usize) -> String {
    RECORD.replace("refusal", &"x".repeat(length + "refusal".len() - RECORD.len()))
}

#[test]
fn the_holder_of_the_key_is_held_to_the_frame() {
    type Forgery = fn(&mut Forger) -> &mut Forger;
    let allowed: [Forgery; 8] = [
        |log| abridged(log, r#""type":"refusal"}"#),
        |log| log.hand_over(1, NAME, 2).begin_segment(2, 1),
        |log| log.commit(&record_of_length(65_533)),
        |log| {
            log.commit(r#"{"type":"from the future","time":"2027-01-02T00:00:00.000000Z","session":[],"before":{},"changes":1}"#)
        },
        |log| (0..4100).fold(log, |log, _| log.line(RECORD)).commit(RECORD),
        |log| log.line(RECORD).checkpoint(|line| line.replace("tags", "other")).commit(RECORD),
        |log| log.commit(SEGMENT_END).prune().begin_segment(1, 1).commit(&retention(6)),
        |log| log.commit(SEGMENT_END).begin_segment(1, 1),
    ];
    let refused: [Forgery; 30] = [
        // serde_json would give a reader this object as the text that it holds.
        |log| {
            log.commit(
                &RECORD.replace('{', r#"{"status":{"\u0024serde_json::private::RawValue":"\"done\""},"#),
            )
        },
        |log| {
            log.seed = 2;
            log.commit(RECORD)
        },
        |log| log.commit(SEGMENT_END),
        |log| log.begin_segment(1, 1),
        |log| log.commit(SEGMENT_END).begin_segment(1, 2),
        |log| log.commit(SEGMENT_END).begin_segment(2, 1),
        |log| log.hand_over(2, NAME, 2).begin_segment(2, 1),
        |log| log.hand_over(1, NAME, 2).begin_segment(3, 1),
        |log| log.hand_over(1, NAME, 2).begin_segment(1, 1),
        |log| log.hand_over(1, "other", 2).begin_segment(2, 1),
        |log| log.commit(SEGMENT_END).prune().begin_segment(1, 1).commit(&retention(5)),
        |log| log.commit(&retention(99)).commit(SEGMENT_END).prune().begin_segment(1, 1).commit(RECORD),
        |log| log.commit(&retention(99)).commit(SEGMENT_END).begin_segment(1, 1).commit(RECORD).prune(),
        |log| log.line(RECORD).checkpoint(|line| line.replace(r#""tags":""#, r#""tags":"000000"#)),
        |log| log.line(RECORD).checkpoint(|line| line.replace(r#"\n","#, r#"\n— witness AAAAAAAA\n","#)),
        |log| log.line(RECORD).checkpoint(|line| line.replace('—', r"\u2014")),
        |log| log.line(RECORD).checkpoint(|line| line.replace(r"\n5\n", r"\n4\n")).commit(RECORD),
        |log| log.commit(&record_of_length(65_534)),
        |log| log.commit(r#"{"type":"refusal"}"#),
        |log| log.commit(&RECORD.replace(TIME, "yesterday")),
        |log| log.commit(&RECORD.replace("01-02", "02-30")),
        |log| abridged(log, r#""type":"approval"}"#),
        |log| abridged(log, r#""type":"refusal","approved":true}"#),
        |log| {
            log.commit(SEGMENT_END);
            let (name, every_line) = log.files.segments.pop_last().unwrap();
            log.files.segments.insert(name.replace("jsonl", "pruned"), every_line);
            log.begin_segment(1, 1).commit(&retention(6))
        },
        |log| log.commit(r#"{"type":"intent","type":"refusal","time":"2027-01-02T00:00:00.000000Z"}"#),
        |log| log.commit(r#"["refusal","t"]"#),
        |log| log.commit(""),
        |log| log.commit(&"[".repeat(60_000)),
        |log| {
            log.commit(
                r#"{"blobs":{"paths":"../\u001b[2J"},"type":"refusal","time":"2027-01-02T00:00:00.000000Z"}"#,
            )
        },
        |log| log.commit(r#"{"type":"refusal","time":"2027-01-02T00:00:00.000000Z","x":NaN}"#),
    ];
    let mut both = Both::start();
    for (forgeries, passes) in [(&allowed[..], true), (&refused, false)] {
        for (number, forge) in forgeries.iter().enumerate() {
            let case = format!("forgery {number} of those that pass: {passes}");
            let files = forge(Forger::new().commit(RECORD)).files.clone();
            assert_eq!(both.verify(&case, &files, &Forger::first_key(), &[]).is_ok(), passes, "{case}");
        }
    }
    both.verify("no records", &Forger::new().files, &Forger::first_key(), &[]).unwrap_err();
}

pub fn retention(before: u64) -> String {
    json!({"type": "retention", "time": TIME, "before": before}).to_string()
}
