//! `paperclip audit verify FILE`: checks what `audit prove` printed, with no log at hand.

use std::path::{Path, PathBuf};

use paperclip_audit::{Checkpoint, Consistency, Inclusion, Proof, Stored, VerifierKey};
use serde_json::json;

use super::{Claims, Failed, cosigned, show_claims, show_failed};
use crate::audit::source::{keyring, read_grant};
use crate::audit::summary::summary;
use crate::audit::trust::{self, KeySource, Trust, TrustArgs};
use crate::audit::unseal::Keyring;
use crate::exit::{Exit, Failure};
use crate::output::{GREEN, Output};
use crate::project::Project;

struct Proved<'a> {
    checkpoint: &'a Checkpoint,
    record: Option<Stored>,
    claims: Claims,
}

pub fn verify(
    project: &Project,
    file: &Path,
    args: &TrustArgs,
    grants: Vec<PathBuf>,
    out: &mut Output,
) -> Result<Exit, Failure> {
    let (trust, proof) =
        (args.read()?, trust::read("read the proof", file, |text| Ok(text.parse::<Proof>()))?);
    let own_key = || Some((project.state().ok()?.verifier_key().ok()?, KeySource::Project));
    let usage = |message: &str| Failure::Usage(message.into());
    let key = trust.key.clone().map(|key| (key, KeySource::Given)).or_else(own_key);
    let (key, key_source) =
        key.ok_or_else(|| usage("a proof holds no key. Give --key with what `paperclip audit key` printed"))?;
    let keyring = keyring(grants.iter().map(|file| read_grant(file)).collect::<Result<_, _>>()?, None)?;

    let (proof, name) = match proof {
        Ok(proof) => (proof, file.display().to_string()),
        Err(error) => {
            return Ok(show_failed(&Failed::from(error), "file", ("file", &file.display().to_string()), out));
        }
    };
    let proved = match (&proof, trust.checkpoints.as_slice()) {
        (Proof::Inclusion(proof), []) => check_inclusion(proof, &key),
        (Proof::Inclusion(_), _) => {
            return Err(usage(
                "this is the proof of a record, so --since does not apply. `paperclip audit prove --since` makes one between checkpoints",
            ));
        }
        (Proof::Consistency(_), []) => {
            return Err(usage("this is a proof between two checkpoints. Give the earlier one to --since"));
        }
        (Proof::Consistency(proof), given) => check_consistency(proof, &key, given),
    };
    let Proved { checkpoint, record, claims } =
        match proved.and_then(|proved| with_trust(proved, key_source, &trust)) {
            Ok(proved) => proved,
            Err(failed) => return Ok(show_failed(&failed, "proof", ("file", &name), out)),
        };

    let opened = record.as_ref().map(|record| keyring.json(record));
    let value = json!({"ok": true, "file": name, "key": key, "key_source": key_source, "checkpoint": checkpoint,
        "record": opened, "proved": claims.proved, "not_proved": claims.not_proved});
    out.result(&value, |out| {
        writeln!(out, "{GREEN}The proof verifies.{GREEN:#}");
        out.field("key", &key);
        record.iter().for_each(|record| show_record(record, &keyring, out));
        show_claims(&claims, out);
    });
    Ok(Exit::Done)
}

fn check_inclusion<'a>(proof: &'a Inclusion, key: &VerifierKey) -> Result<Proved<'a>, Failed> {
    let (record, checkpoint) = (proof.verify(key)?, proof.checkpoint());
    let claims = Claims {
        proved: vec![format!(
            "This record is line {} of {} that were signed under this key.",
            record.index,
            checkpoint.size()
        )],
        not_proved: vec!["What the log's other records say, such as that this call was undone.".into()],
    };
    Ok(Proved { checkpoint, record: Some(record), claims })
}

fn check_consistency<'a>(
    proof: &'a Consistency,
    key: &VerifierKey,
    given: &[Checkpoint],
) -> Result<Proved<'a>, Failed> {
    let (old, checkpoint) = (proof.old_size(), proof.checkpoint());
    let (of_its_size, others): (Vec<_>, Vec<_>) = given.iter().partition(|it| it.size() == old);
    // With none of its size, any of the others fails.
    let to_check = if of_its_size.is_empty() { &others } else { &of_its_size };
    to_check.iter().try_for_each(|earlier| proof.verify(key, earlier))?;
    let mut claims = Claims::default();
    claims.proved.push(format!(
        "The {} lines that were signed under this key begin with the {old} of the earlier checkpoint.",
        checkpoint.size()
    ));
    claims.not_proved.push("What any of those lines say.".into());
    if !others.is_empty() {
        claims.not_proved.push(format!(
            "That they extend the other {} checkpoints given: the proof is for one.",
            others.len()
        ));
    }
    Ok(Proved { checkpoint, record: None, claims })
}

fn with_trust<'a>(
    mut proved: Proved<'a>,
    key_source: KeySource,
    trust: &Trust,
) -> Result<Proved<'a>, Failed> {
    proved.claims.add_key(key_source);
    for witness in &trust.witnesses {
        proved.claims.add_cosigned(&cosigned(witness, std::slice::from_ref(proved.checkpoint), &[])?);
    }
    if trust.witnesses.is_empty() {
        let doubt = "That others were shown the same log.\nProve to a checkpoint that a witness cosigned, and give --witness.";
        proved.claims.not_proved.push(doubt.into());
    }
    Ok(proved)
}

fn show_record(record: &Stored, keyring: &Keyring, out: &mut Output) {
    out.field("record", format_args!("{} {} {}", record.index, record.kind(), summary(record)));
    out.field("time", format_args!("{:.3}", record.time));
    let fields = keyring.json(record);
    for name in ["caller", "session", "call", "tool", "status", "paths", "contents"] {
        out.fields(
            name,
            fields.get(name).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)),
        );
    }
}
