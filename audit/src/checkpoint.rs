//! Signed tree heads (C2SP tlog-checkpoint), and the line that stores one.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};

use crate::tree::{Hash, Tree};
use crate::{Error, Signer, VerifierKey};

pub(crate) const LINE_START: &[u8] = br#"{"type":"checkpoint","note":"#;

/// A signed statement of the log's size and root. As text it is a C2SP signed note.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    note: Arc<str>,
    size: u64,
    root: Hash,
}

impl Checkpoint {
    /// How many lines it covers: those with a lower index than this.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The root hash of those lines.
    pub fn root(&self) -> [u8; 32] {
        self.root.0
    }

    /// Whether it is for `key`'s log and bears its signature. Other signatures are ignored.
    pub fn is_signed_by(&self, key: &VerifierKey) -> bool {
        let Some((text, signatures)) = split_note(&self.note) else { return false };
        let mut signatures = signatures.lines().filter_map(parse_signature);
        text.lines().next() == Some(key.name())
            && signatures.any(|(name, signature)| name == key.name() && key.signed(text, &signature))
    }

    pub(crate) fn sign(tree: &Tree, signer: &Signer) -> Result<Self, Error> {
        let (name, size, root) = (signer.key.name(), tree.size(), tree.root());
        let mut note = String::with_capacity(256);
        note.extend([name, "\n", &size.to_string(), "\n"]);
        BASE64_STANDARD.encode_string(root.0, &mut note);
        note.push('\n');
        let signature = signer.sign(&note)?;
        note.extend(["\n— ", name, " "]);
        BASE64_STANDARD.encode_string(signature, &mut note);
        note.push('\n');
        Ok(Self { note: note.into(), size, root })
    }

    pub(crate) fn describes(&self, tree: &Tree) -> bool {
        self.size == tree.size() && self.root == tree.root()
    }

    pub(crate) fn to_line(&self) -> Result<Vec<u8>, Error> {
        let mut line = Vec::with_capacity(320);
        line.extend(LINE_START);
        serde_json::to_writer(&mut line, &*self.note).map_err(|_| Error::Internal("encode a checkpoint"))?;
        line.push(b'}');
        Ok(line)
    }

    /// Nothing covers the log's last line, so only one spelling of it, with one signature, is accepted.
    pub(crate) fn from_line(line: &[u8], key: &VerifierKey) -> Option<Self> {
        let quoted = line.strip_prefix(LINE_START)?.strip_suffix(b"}")?;
        let checkpoint = Self::parse(&serde_json::from_slice::<String>(quoted).ok()?)?;
        let is_exact = checkpoint.note.lines().count() == 5 && checkpoint.to_line().ok()? == line;
        (is_exact && checkpoint.is_signed_by(key)).then_some(checkpoint)
    }

    fn parse(note: &str) -> Option<Self> {
        let (text, signatures) = split_note(note)?;
        let mut lines = text.lines().skip(1);
        let size = lines.next()?.parse().ok()?;
        let root = Hash(BASE64_STANDARD.decode(lines.next()?).ok()?.try_into().ok()?);
        let is_well_formed = signatures.ends_with('\n')
            && signatures.lines().all(|line| parse_signature(line).is_some())
            && !note.contains(|character: char| character.is_control() && character != '\n');
        is_well_formed.then(|| Self { note: note.into(), size, root })
    }
}

/// The signed text, with its final newline, and the signature lines.
fn split_note(note: &str) -> Option<(&str, &str)> {
    let (text, rest) = note.split_at_checked(note.rfind("\n\n")? + 1)?;
    Some((text, rest.strip_prefix('\n')?))
}

fn parse_signature(line: &str) -> Option<(&str, Vec<u8>)> {
    let (name, encoded) = line.strip_prefix("— ")?.split_once(' ')?;
    Some((name, BASE64_STANDARD.decode(encoded).ok()?))
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.note)
    }
}

impl FromStr for Checkpoint {
    type Err = Error;

    /// Accepts a note that an editor or a shell has handled: CRLF, a BOM, a lost final newline.
    fn from_str(text: &str) -> Result<Self, Error> {
        let note = text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n") + "\n";
        Self::parse(&note).ok_or(Error::InvalidCheckpoint)
    }
}

impl Serialize for Checkpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.note)
    }
}
