//! Witnesses' keys and cosignatures (C2SP tlog-cosignature), and the cosigned checkpoints kept beside a log.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, io};

use aws_lc_rs::signature::{ED25519, ML_DSA_44, UnparsedPublicKey};
use io::Read;
use jiff::Timestamp;

use crate::keys::NamedKey;
use crate::{Checkpoint, Error, Fault, folder, note};

const FOLDER: &str = "witnessed";
const LARGEST_NOTE: u64 = 1 << 20;

/// The bytes by which signed-note names the two kinds of cosignature, and the length of each one's key.
const TIMESTAMPED_ED25519: (u8, usize) = (4, 32);
const TIMESTAMPED_ML_DSA_44: (u8, usize) = (6, 1312);

/// A witness's public key. As text it is a signed-note verifier key, for Ed25519 or ML-DSA-44 cosignatures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WitnessKey(NamedKey);

impl WitnessKey {
    /// The witness's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    fn cosigned(&self, checkpoint: &Checkpoint, text: &str, cosignature: &[u8]) -> Option<Timestamp> {
        let (NamedKey { name, algorithm, public, .. }, origin) = (&self.0, checkpoint.origin());
        let (time, signature) = cosignature.split_first_chunk()?;
        let seconds = u64::from_be_bytes(*time);
        if *algorithm == TIMESTAMPED_ED25519.0 {
            let message = format!("cosignature/v1\ntime {seconds}\n{text}");
            UnparsedPublicKey::new(&ED25519, public).verify(message.as_bytes(), signature).ok()?;
        } else {
            let counted = |text: &str| Some([&[u8::try_from(text.len()).ok()?], text.as_bytes()].concat());
            let (start, end, root) = ([0; 8], checkpoint.size().to_be_bytes(), checkpoint.root());
            let parts: [&[u8]; _] =
                [b"subtree/v1\n\0", &counted(name)?, time, &counted(origin)?, &start, &end, &root];
            UnparsedPublicKey::new(&ML_DSA_44, public).verify(&parts.concat(), signature).ok()?;
        }
        // With no time, a witness does not say that this was the latest that it had seen.
        Timestamp::from_second(seconds.try_into().ok()?).ok().filter(|_| seconds > 0)
    }
}

impl Checkpoint {
    /// When `witness` cosigned it, if it did.
    pub fn cosigned_by(&self, witness: &WitnessKey) -> Option<Timestamp> {
        let note = self.note()?;
        let mut claimed = note.signatures_of(witness.name(), witness.0.id);
        claimed.find_map(|cosignature| witness.cosigned(self, note.text, &cosignature))
    }
}

/// Keeps a checkpoint that `witness` has cosigned with the log in `folder`, in place of its last one.
pub fn keep_witnessed(folder: &Path, witness: &WitnessKey, checkpoint: &Checkpoint) -> Result<(), Error> {
    let name = format!("{}.checkpoint", hex::encode(witness.0.id));
    folder::create(&folder.join(FOLDER))?;
    folder::replace(&folder.join(FOLDER), &name, checkpoint.to_string().as_bytes())
}

/// What [`keep_witnessed`] has kept. Nothing vouches for it until its cosignatures are checked.
pub fn witnessed(folder: &Path) -> Result<Vec<Checkpoint>, Error> {
    let folder = folder.join(FOLDER);
    let names = if folder.exists() { folder::list(&folder)? } else { Vec::new() };
    let read = |name: &String| {
        let path = folder.join(name);
        let text = folder::open_regular(&path).and_then(|file| io::read_to_string(file.take(LARGEST_NOTE)));
        Ok(text.and_then(|text| text.parse().map_err(io::Error::other)).map_err(Fault::reading(&path))?)
    };
    names.iter().filter(|name| name.ends_with(".checkpoint")).map(read).collect()
}

impl fmt::Display for WitnessKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl FromStr for WitnessKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_known = |key: &NamedKey| {
            [TIMESTAMPED_ED25519, TIMESTAMPED_ML_DSA_44].contains(&(key.algorithm, key.public.len()))
        };
        NamedKey::parse(note::tidy(text).trim_end())
            .filter(is_known)
            .map(Self)
            .ok_or(Error::InvalidWitnessKey)
    }
}
