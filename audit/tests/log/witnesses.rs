//! Cosignatures, made here as the C2SP specification spells them.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair, ML_DSA_44_SIGNING, PqdsaKeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use paperclip_audit::{Checkpoint, WitnessKey, keep_witnessed, latest_checkpoint, witnessed};

use crate::sample::*;

const NAME: &str = "witness.example/w";

fn key_and_id(algorithm: u8, public: &[u8]) -> (WitnessKey, Vec<u8>) {
    let key = [&[algorithm], public].concat();
    let id = digest(&SHA256, &[NAME.as_bytes(), b"\n", &key].concat()).as_ref()[..4].to_vec();
    (format!("{NAME}+{}+{}", hex::encode(&id), BASE64_STANDARD.encode(key)).parse().unwrap(), id)
}

fn line(id: &[u8], time: u64, signature: &[u8]) -> String {
    format!("— {NAME} {}\n", BASE64_STANDARD.encode([id, &time.to_be_bytes(), signature].concat()))
}

fn by_ed25519(checkpoint: &Checkpoint, signed_time: u64, stated_time: u64) -> (WitnessKey, String) {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[3; 32]).unwrap();
    let ((key, id), note) = (key_and_id(4, pair.public_key().as_ref()), checkpoint.to_string());
    let message = format!("cosignature/v1\ntime {signed_time}\n{}\n", note.split_once("\n\n").unwrap().0);
    (key, line(&id, stated_time, pair.sign(message.as_bytes()).as_ref()))
}

fn by_ml_dsa(checkpoint: &Checkpoint, signed_time: u64, stated_time: u64) -> (WitnessKey, String) {
    let pair = PqdsaKeyPair::from_seed(&ML_DSA_44_SIGNING, &[3; 32]).unwrap();
    let (key, id) = key_and_id(6, pair.public_key().as_ref());
    let mut message = [b"subtree/v1\n\0", &[NAME.len() as u8][..], NAME.as_bytes()].concat();
    message.extend(signed_time.to_be_bytes());
    message.push(checkpoint.origin().len() as u8);
    message.extend(
        [checkpoint.origin().as_bytes(), &[0; 8], &checkpoint.size().to_be_bytes(), &checkpoint.root()]
            .concat(),
    );
    let mut signature = [0; 2420];
    pair.sign(&message, &mut signature).unwrap();
    (key, line(&id, stated_time, &signature))
}

#[test]
fn a_cosignature_holds_only_for_its_own_checkpoint_and_time() {
    let [checkpoint, other] =
        ["a", "b"].map(|code| latest_checkpoint(&Sample::with(1, &[code]).folder()).unwrap());
    for cosign in [by_ed25519, by_ml_dsa] {
        let time_on = |of: &Checkpoint, signed_time, stated_time| {
            let (key, line) = cosign(of, signed_time, stated_time);
            checkpoint.with_signatures(&line).unwrap().cosigned_by(&key).map(|time| time.as_second())
        };
        assert_eq!(time_on(&checkpoint, 1_800_000_000, 1_800_000_000), Some(1_800_000_000));
        assert_eq!(
            [time_on(&other, 5, 5), time_on(&checkpoint, 5, 6), time_on(&checkpoint, 0, 0)],
            [None; 3]
        );
    }
    assert!(checkpoint.with_signatures(&other.to_string()).is_err());
    assert!(signer().verifier_key().to_string().parse::<WitnessKey>().is_err());
}

#[test]
fn a_witness_keeps_its_latest_and_a_file_may_hold_many_checkpoints() {
    let sample = Sample::empty();
    let (log, mut published) = (sample.open().unwrap(), Vec::new());
    for code in ["a", "b"] {
        let checkpoint = record(&log, code).unwrap().checkpoint;
        let (key, line) = by_ed25519(&checkpoint, 5, 5);
        keep_witnessed(
            &sample.folder(),
            &key,
            published.push_mut(checkpoint.with_signatures(&line).unwrap()),
        )
        .unwrap();
    }
    assert_eq!(witnessed(&sample.folder()).unwrap(), published[1..]);
    for between in ["", "\n"] {
        let file = format!("{}{between}{}", published[0], published[1]);
        assert_eq!(Checkpoint::parse_all(&file).unwrap(), published);
        assert!(file.parse::<Checkpoint>().is_err());
    }
    let torn = format!("{}paperclip/", published[0]);
    assert!(Checkpoint::parse_all(&torn).unwrap_err().to_string().starts_with("note 2 "));
}
