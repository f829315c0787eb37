//! All three verifiers accept our proofs, and refuse them once they are tampered with.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use paperclip_audit::{Checkpoint, VerifierKey, prove, prove_consistency};

use super::go;
use super::logs::Eventful;
use super::python::Both;
use crate::sample::signer_of;

#[test]
fn proofs_of_records() {
    let (log, mut both, rng) = (Eventful::write(7), Both::start(), &mut Rng::with_seed(5));
    // The first is in the pruned segment.
    for record in &log.log.records()[1..] {
        let covering: Vec<_> = log.checkpoints.iter().filter(|it| it.size() > record.index).collect();
        let checkpoint = covering[rng.usize(..covering.len())];
        let proof = prove(&log.log.folder(), record.index, Some(checkpoint)).unwrap().to_string();
        check(&mut both, &proof, &log.keys[0], None, rng);
        assert_eq!(both.accept(&proof, &log.keys[1], None), checkpoint.is_signed_by(&log.keys[1]));
    }
}

#[test]
fn proofs_between_checkpoints() {
    let (log, twin, mut both) = (Eventful::write(7), Eventful::write(7), Both::start());
    let rng = &mut Rng::with_seed(6);
    assert!(log.checkpoints.iter().any(|old| old.size().is_power_of_two()));
    for (number, old) in log.checkpoints.iter().enumerate() {
        for new in
            [old, &log.checkpoints[rng.usize(number..log.checkpoints.len())], log.checkpoints.last().unwrap()]
        {
            let proof = prove_consistency(&log.log.folder(), old.size(), new).unwrap().to_string();
            check(&mut both, &proof, &log.keys[0], Some(old), rng);
            let rewritten = Some(&twin.checkpoints[number]);
            assert!(
                !both.accept(&proof, &log.keys[0], rewritten)
                    && !go::accepts(&proof, &log.keys[0], rewritten)
            );
            assert!(!both.accept(&proof, &log.keys[0], None));
        }
    }
}

fn check(both: &mut Both, proof: &str, key: &VerifierKey, since: Option<&Checkpoint>, rng: &mut Rng) {
    assert!(both.accept(proof, key, since) && go::accepts(proof, key, since), "{proof}");
    assert!(both.accept(&format!("\u{feff}{}", proof.replace('\n', " \r\n")), key, since));
    assert!(!both.accept(proof, &signer_of(99).verifier_key(), since));
    for tampered in tamperings(proof, rng) {
        assert!(!both.accept(&tampered, key, since) && !go::accepts(&tampered, key, since), "{tampered}");
    }
    // Most of these make it unreadable, and a few change nothing that counts.
    for _ in 0..4 {
        let mut text: Vec<_> = proof.chars().collect();
        text[(rng.f64() * proof.chars().count() as f64) as usize] = rng.char(' '..='~');
        both.accept(&String::from_iter(text), key, since);
    }
}

/// Each is still well formed.
fn tamperings(proof: &str, rng: &mut Rng) -> Vec<String> {
    let lines: Vec<String> = proof.lines().map(String::from).collect();
    let numbered =
        lines.iter().position(|line| line.starts_with("index ") || line.starts_with("old ")).unwrap();
    let hashes = numbered + 1..lines.iter().position(String::is_empty).unwrap();
    let (label, number) = lines[numbered].split_once(' ').unwrap();
    let flipped = |line: &str, at: usize| {
        let (start, encoded) = line.split_at(line.rfind(' ').map_or(0, |space| space + 1));
        let mut bytes = BASE64_STANDARD.decode(encoded).unwrap();
        bytes[at] ^= 1;
        format!("{start}{}", BASE64_STANDARD.encode(bytes))
    };
    let (root, signature) = (hashes.end + 3, hashes.end + 5);
    let mut replacements = vec![
        (numbered, format!("{label} {}\n", number.parse::<u64>().unwrap() ^ 1)),
        (hashes.end, format!("{}\n\n", lines[root])),
        (root, flipped(&lines[root], rng.usize(..32)) + "\n"),
        (signature, flipped(&lines[signature], rng.usize(..68)) + "\n"),
    ];
    if !hashes.is_empty() {
        let hash = rng.usize(hashes);
        replacements.extend([(hash, String::new()), (hash, flipped(&lines[hash], rng.usize(..32)) + "\n")]);
    }
    if label == "index" {
        // A letter of the record's first name.
        replacements.push((1, flipped(&lines[1], 3) + "\n"));
    }
    let replace = |(at, new): (usize, String)| {
        let line = |(number, old)| if number == at { new.clone() } else { format!("{old}\n") };
        lines.iter().enumerate().map(line).collect()
    };
    replacements.into_iter().map(replace).collect()
}
