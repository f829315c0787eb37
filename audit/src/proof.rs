//! Proofs that need no log: that a record is in a checkpoint's tree, and that one checkpoint extends another.

mod make;
mod path;

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
pub use make::{prove, prove_consistency};

use self::path::Path;
use crate::tree::Hash;
use crate::{Checkpoint, Error, Fault, FaultKind, Stored, VerifierKey, closing, note, segment};

const INCLUSION_TITLE: &str = "c2sp.org/tlog-proof@v1";
const CONSISTENCY_TITLE: &str = "paperclip consistency v1";

/// Either kind of proof, as read from a file.
#[derive(Clone, Debug)]
pub enum Proof {
    /// Of one record.
    Inclusion(Inclusion),
    /// Between two checkpoints.
    Consistency(Consistency),
}

/// A record, and the proof that a checkpoint covers it. As text it is a C2SP tlog-proof.
#[derive(Clone, Debug)]
pub struct Inclusion {
    index: u64,
    line: Vec<u8>,
    to: Target,
}

/// The proof that a checkpoint's tree begins with that of an earlier size.
#[derive(Clone, Debug)]
pub struct Consistency {
    old_size: u64,
    to: Target,
}

/// The hashes that lead to a checkpoint, and the hand-overs that lead to its key.
#[derive(Clone, Debug)]
struct Target {
    hashes: Vec<Hash>,
    checkpoint: Checkpoint,
    handovers: Vec<Vec<u8>>,
}

impl Inclusion {
    /// The record, if the checkpoint covers it and is signed by `key`, or by a key that `key` handed over to.
    pub fn verify(&self, key: &VerifierKey) -> Result<Stored, Fault> {
        self.to.check_signed(key)?;
        let Self { index, line, to } = self;
        let path = Path::to_leaf(*index, to.checkpoint.size()).ok_or(FaultKind::BadProof)?;
        match path.roots(Hash::leaf(line), &to.hashes) {
            _ if segment::is_framing(line) => Err(FaultKind::Malformed.into()),
            Some((_, root)) if root.0 == to.checkpoint.root() => Ok(Stored::parse(None, *index, line)?),
            _ => Err(FaultKind::BadProof.into()),
        }
    }

    /// The checkpoint that it leads to.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.to.checkpoint
    }
}

impl Consistency {
    /// Checks that its checkpoint extends `old`, and is signed by `key` or by a key that `key` handed over to.
    pub fn verify(&self, key: &VerifierKey, old: &Checkpoint) -> Result<(), Fault> {
        self.to.check_signed(key)?;
        match self.starts_from(old) {
            _ if old.origin() != key.name() => Err(FaultKind::ForeignCheckpoint.into()),
            true => Ok(()),
            false => Err(FaultKind::BadProof.into()),
        }
    }

    /// Whether its hashes lead from `old` to its checkpoint, whoever signed that.
    pub fn starts_from(&self, old: &Checkpoint) -> bool {
        let (Target { hashes, checkpoint, .. }, old_root) = (&self.to, Hash(old.root()));
        let roots = Path::from_prefix(self.old_size, checkpoint.size()).and_then(|path| {
            // A prefix that is one whole subtree is left out of the proof.
            let (node, siblings) =
                if path.node.start == 0 { (&old_root, &hashes[..]) } else { hashes.split_first()? };
            path.roots(*node, siblings)
        });
        old.size() == self.old_size && roots == Some((old_root, Hash(checkpoint.root())))
    }

    /// The size of the earlier checkpoint.
    pub fn old_size(&self) -> u64 {
        self.old_size
    }

    /// The later checkpoint.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.to.checkpoint
    }

    /// The body of a C2SP tlog-witness `add-checkpoint` request.
    pub fn witness_request(&self) -> String {
        format!("old {}\n{}", self.old_size, self.to)
    }
}

impl Target {
    /// Hand-overs from before `key` are passed over, since it did not sign them.
    fn check_signed(&self, key: &VerifierKey) -> Result<(), FaultKind> {
        let follow = |key: VerifierKey, line: &Vec<u8>| closing::next_key(line, &key).unwrap_or(key);
        let is_signed = self.checkpoint.is_signed_by(&self.handovers.iter().fold(key.clone(), follow));
        if is_signed { Ok(()) } else { Err(FaultKind::ForeignCheckpoint) }
    }
}

impl fmt::Display for Inclusion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extra = [std::slice::from_ref(&self.line), &self.to.handovers].concat().join(&b'\n');
        write!(
            out,
            "{INCLUSION_TITLE}\nextra {}\nindex {}\n{}",
            BASE64_STANDARD.encode(extra),
            self.index,
            self.to
        )
    }
}

impl fmt::Display for Consistency {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{CONSISTENCY_TITLE}")?;
        if !self.to.handovers.is_empty() {
            writeln!(out, "extra {}", BASE64_STANDARD.encode(self.to.handovers.join(&b'\n')))?;
        }
        out.write_str(&self.witness_request())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hashes.iter().try_for_each(|hash| writeln!(out, "{}", hash.to_base64()))?;
        write!(out, "\n{}", self.checkpoint)
    }
}

impl FromStr for Proof {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(&note::tidy(text)).ok_or(Error::InvalidProof)
    }
}

fn parse(text: &str) -> Option<Proof> {
    let (head, checkpoint) = text.split_once("\n\n")?;
    let mut lines = head.lines().peekable();
    let title = lines.next()?;
    let extra = match lines.next_if(|line| line.starts_with("extra ")) {
        Some(line) => BASE64_STANDARD.decode(line.strip_prefix("extra ")?).ok()?,
        None => Vec::new(),
    };
    let mut extra = extra.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).map(<[u8]>::to_vec);
    let (name, number) = lines.next()?.split_once(' ')?;
    let (number, hashes) = (note::parse_size(number)?, lines.map(Hash::from_base64).collect::<Option<_>>()?);
    let to = |handovers| Some(Target { hashes, checkpoint: checkpoint.parse().ok()?, handovers });
    match (title, name) {
        (INCLUSION_TITLE, "index") => {
            Some(Proof::Inclusion(Inclusion { index: number, line: extra.next()?, to: to(extra.collect())? }))
        }
        (CONSISTENCY_TITLE, "old") => {
            Some(Proof::Consistency(Consistency { old_size: number, to: to(extra.collect())? }))
        }
        _ => None,
    }
}
