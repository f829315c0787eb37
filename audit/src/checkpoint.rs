//! Signed tree heads (C2SP tlog-checkpoint), and the line that stores one.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize, Serializer};

use crate::note::{self, Note};
use crate::tags::Tags;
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

    /// The name of its log.
    pub fn origin(&self) -> &str {
        self.note.lines().next().unwrap_or_default()
    }

    /// Whether it is for `key`'s log and bears its signature. Other signatures are ignored.
    pub fn is_signed_by(&self, key: &VerifierKey) -> bool {
        self.origin() == key.name() && self.note().is_some_and(|note| note.is_signed_by(key))
    }

    /// The same checkpoint with more signature lines, such as a witness answers with.
    pub fn with_signatures(&self, lines: &str) -> Result<Self, Error> {
        let signed = Self::parse(&format!("{self}{}", note::tidy(lines)));
        let text = |checkpoint: &Self| checkpoint.note().map(|note| note.text.len());
        signed.filter(|signed| text(signed) == text(self)).ok_or(Error::InvalidCheckpoint)
    }

    /// The one or more checkpoints of a file that holds them one after another.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, Error> {
        let numbered = |(before, note): (usize, &String)| match before {
            0 => Self::parse(note).ok_or(Error::InvalidCheckpoint),
            _ => Self::parse(note).ok_or(Error::InvalidLaterCheckpoint(before + 1)),
        };
        let all = note::split(text).iter().enumerate().map(numbered).collect::<Result<Vec<_>, _>>()?;
        if all.is_empty() { Err(Error::InvalidCheckpoint) } else { Ok(all) }
    }

    pub(crate) fn sign(tree: &Tree, signer: &Signer) -> Result<Self, Error> {
        let (size, root) = (tree.size(), tree.root());
        let mut text = String::with_capacity(256);
        text.extend([signer.key.name(), "\n", &size.to_string(), "\n"]);
        BASE64_STANDARD.encode_string(root.0, &mut text);
        text.push('\n');
        Ok(Self { note: note::sign(text, signer)?.into(), size, root })
    }

    pub(crate) fn note(&self) -> Option<Note<'_>> {
        Note::parse(&self.note)
    }

    pub(crate) fn describes(&self, tree: &Tree) -> bool {
        self.size == tree.size() && self.root == tree.root()
    }

    pub(crate) fn to_line(&self, tags: &Tags) -> Result<Vec<u8>, Error> {
        let mut line = Vec::with_capacity(384);
        line.extend(LINE_START);
        serde_json::to_writer(&mut line, &*self.note).map_err(|_| Error::Internal("encode a checkpoint"))?;
        [br#","tags":""#, tags.as_hex(), br#""}"#].iter().for_each(|part| line.extend_from_slice(part));
        Ok(line)
    }

    /// Nothing covers the log's last line, so only one spelling of it, with one signature, is accepted.
    pub(crate) fn from_line(line: &[u8], key: &VerifierKey) -> Option<(Self, Tags)> {
        #[derive(Deserialize)]
        struct Fields {
            note: String,
            tags: Tags,
        }
        let Fields { note, tags } = serde_json::from_slice(line).ok()?;
        let checkpoint = Self::parse(&note)?;
        let is_exact = note.lines().count() == 5 && checkpoint.to_line(&tags).ok()? == line;
        (is_exact && checkpoint.is_signed_by(key)).then_some((checkpoint, tags))
    }

    pub(crate) fn parse(note: &str) -> Option<Self> {
        let mut lines = Note::parse(note)?.text.lines().skip(1);
        let (size, root) = (note::parse_size(lines.next()?)?, Hash::from_base64(lines.next()?)?);
        Some(Self { note: note.into(), size, root })
    }
}

/// The size that a checkpoint line states, which is its own index. Its signature is not looked at.
pub(crate) fn stated_size(line: &[u8]) -> Option<u64> {
    let note = line.strip_prefix(LINE_START)?;
    let size = note.get(memchr::memchr(b'\\', note)?..)?.strip_prefix(br"\n")?;
    str::from_utf8(size.get(..memchr::memchr(b'\\', size)?)?).ok()?.parse().ok()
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
        <[Self; 1]>::try_from(Self::parse_all(text)?).map(|[only]| only).map_err(|_| Error::InvalidCheckpoint)
    }
}

impl Serialize for Checkpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.note)
    }
}
