//! Passing a log to a new key, and signing with a key that is elsewhere.

use std::fs;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use paperclip_audit::{
    Error, FaultKind, Log, Settings, Signer, prove, prove_consistency, stated_key, verify,
};

use crate::proofs::{consistency, inclusion};
use crate::sample::*;

fn open_knowing(sample: &Sample, own: u8, other: u8) -> Result<Log, Error> {
    let settings =
        Settings { other_signers: Box::new(move || Ok(vec![signer_of(other)])), ..Settings::default() };
    Log::open_with(&sample.folder(), signer_of(own), settings)
}

/// Claims the key of one seed, and signs with that of another.
fn external(claimed: u8, used: u8) -> Signer {
    let [claimed, used] =
        [claimed, used].map(|seed| Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap());
    let public = claimed.public_key().as_ref().try_into().unwrap();
    Signer::external(public, move |message| Ok(used.sign(message).as_ref().to_vec()))
}

#[test]
fn any_of_a_logs_keys_verifies_all_of_it_and_its_proofs() {
    let sample = Sample::empty();
    let log = sample.open().unwrap();
    let early = record(&log, "a").unwrap().checkpoint;
    let later = [8, 9].map(|seed| log.hand_over(signer_of(seed), Some("operator")).unwrap());
    let keys = [signer().verifier_key(), later[0].clone(), later[1].clone()];
    let latest = record(&log, "b").unwrap().checkpoint;
    assert!(latest.is_signed_by(&keys[2]) && latest.origin() == early.origin());

    let of_record = inclusion(&prove(&sample.folder(), 2, None).unwrap().to_string()).unwrap();
    let between =
        consistency(&prove_consistency(&sample.folder(), early.size(), &latest).unwrap().to_string());
    for key in &keys {
        assert_eq!(verify(&sample.folder(), key, &[early.clone(), latest.clone()]).unwrap().keys, keys);
        assert!(of_record.verify(key).is_ok() && between.as_ref().unwrap().verify(key, &early).is_ok());
    }
    assert_eq!(sample.codes(), ["a", "key", "key", "b"]);
    assert!(matches!(log.hand_over(signer_of(9), None), Err(Error::SameKey)));
    assert!(matches!(sample.open(), Err(Error::Fault(fault)) if fault.kind == FaultKind::WrongKey));
}

#[test]
fn a_running_writer_takes_up_the_new_key_or_stops() {
    let sample = Sample::with(ONE_SEGMENT, &["a"]);
    let (prepared, unprepared) = (open_knowing(&sample, 7, 9).unwrap(), sample.open().unwrap());
    let log = sample.open().unwrap();
    [8, 9].into_iter().for_each(|seed| drop(log.hand_over(signer_of(seed), None).unwrap()));
    record(&prepared, "b").unwrap();
    assert!(record(&unprepared, "c").is_err());
    assert_eq!((sample.verify().unwrap().records, sample.codes().pop().unwrap()), (4, "b".into()));
}

#[test]
fn an_interrupted_hand_over_is_finished_by_a_writer_with_both_keys() {
    let sample = Sample::with(ONE_SEGMENT, &["a"]);
    let next = sample.open().unwrap().hand_over(signer_of(8), None).unwrap();
    fs::rename(sample.last_segment(), sample.folder().join("next-segment")).unwrap();
    assert!(sample.open().is_err());
    // Or anyone could have a history of their own signed, by handing it over to us.
    assert!(Log::open(&sample.folder(), signer_of(8)).is_err());
    open_knowing(&sample, 7, 8).unwrap();
    assert_eq!((stated_key(&sample.folder()).unwrap(), sample.verify().unwrap().keys.len()), (next, 2));
}

#[test]
fn an_external_signature_is_checked_before_it_is_written() {
    let sample = Sample::with(ONE_SEGMENT, &["a"]);
    record(&Log::open(&sample.folder(), external(7, 7)).unwrap(), "b").unwrap();
    assert!(matches!(
        record(&Log::open(&sample.folder(), external(7, 8)).unwrap(), "c"),
        Err(Error::Signing(_))
    ));

    let log = sample.open().unwrap();
    assert!(matches!(log.hand_over(external(8, 9), None), Err(Error::Signing(_))));
    record(&log, "d").unwrap();
    assert_eq!(
        (sample.verify().unwrap().segments, sample.codes()),
        (1, ["a", "b", "d"].map(String::from).to_vec())
    );
}

/// As a torn write or a failed sync leaves it. Its signature must not pass for the remains of a checkpoint.
#[test]
fn a_hand_over_without_its_checkpoint_is_set_aside() {
    let sample = Sample::with(ONE_SEGMENT, &["a"]);
    sample.open().unwrap().hand_over(signer_of(8), None).unwrap();
    fs::remove_file(sample.last_segment()).unwrap();
    let whole = fs::read_to_string(sample.last_segment()).unwrap();
    overwrite(&sample.last_segment(), &whole.as_bytes()[..=whole.trim_end().rfind('\n').unwrap()]);

    sample.open().unwrap();
    let verified = sample.verify().unwrap();
    assert_eq!((verified.tails_set_aside, verified.keys.len()), (1, 1));
}

#[test]
fn losing_the_first_keys_segment_is_not_taken_for_a_wrong_key() {
    let sample = Sample::with(ONE_SEGMENT, &["a"]);
    sample.open().unwrap().hand_over(signer_of(8), None).unwrap();
    fs::remove_file(sample.segments().remove(0)).unwrap();
    assert_eq!(sample.verify().unwrap_err().kind, FaultKind::MissingSegment);
}
