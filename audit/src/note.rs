//! C2SP signed notes: a text, an empty line, and signature lines.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Error, Signer, VerifierKey};

const SIGNATURE_START: &str = "— ";

pub(crate) struct Note<'a> {
    /// What is signed, with its final newline.
    pub text: &'a str,
    signatures: &'a str,
}

impl<'a> Note<'a> {
    pub fn parse(note: &'a str) -> Option<Self> {
        let (text, rest) = note.split_at_checked(note.rfind("\n\n")? + 1)?;
        let signatures = rest.strip_prefix('\n')?;
        let is_well_formed = signatures.ends_with('\n')
            && signatures.lines().all(|line| parse_signature(line).is_some())
            && !note.contains(|character: char| character.is_control() && character != '\n');
        is_well_formed.then_some(Self { text, signatures })
    }

    /// Other signatures are ignored.
    pub fn is_signed_by(&self, key: &VerifierKey) -> bool {
        self.signatures_of(key.name(), key.id()).any(|signature| key.signed(self.text, &signature))
    }

    /// The signatures that claim to be a key's, without its id.
    pub fn signatures_of(&self, name: &str, id: [u8; 4]) -> impl Iterator<Item = Vec<u8>> {
        let named = self.signatures.lines().filter_map(parse_signature).filter(move |(by, _)| *by == name);
        named.filter_map(move |(_, signature)| Some(signature.strip_prefix(&id)?.to_vec()))
    }
}

/// Makes a text into a note.
pub(crate) fn sign(mut text: String, signer: &Signer) -> Result<String, Error> {
    let signature = [&signer.key.id(), signer.sign(&text)?.as_slice()].concat();
    text.extend(["\n", SIGNATURE_START, signer.key.name(), " "]);
    BASE64_STANDARD.encode_string(signature, &mut text);
    text.push('\n');
    Ok(text)
}

/// The notes of a file that holds one after another.
pub(crate) fn split(file: &str) -> Vec<String> {
    let (mut notes, mut follows_signature) = (Vec::<String>::new(), true);
    for line in tidy(file).split_inclusive('\n') {
        let is_signature = line.starts_with(SIGNATURE_START);
        match notes.last_mut() {
            Some(note) if is_signature || !follows_signature => note.push_str(line),
            _ if line == "\n" => continue,
            _ => notes.push(line.to_owned()),
        }
        follows_signature = is_signature;
    }
    notes
}

/// Undoes what an editor, a shell or a mail does to a text: CRLF, a BOM, white space round its lines.
pub(crate) fn tidy(text: &str) -> String {
    text.trim_start_matches('\u{feff}').trim().lines().flat_map(|line| [line.trim(), "\n"]).collect()
}

fn parse_signature(line: &str) -> Option<(&str, Vec<u8>)> {
    let (name, encoded) = line.strip_prefix(SIGNATURE_START)?.split_once(' ')?;
    Some((name, BASE64_STANDARD.decode(encoded).ok()?))
}

/// A decimal number in its one spelling, with room to add to it.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    text.parse().ok().filter(|size: &u64| *size < 1 << 63 && size.to_string() == text)
}
