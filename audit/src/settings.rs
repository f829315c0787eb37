//! How a log is written, beyond its folder and its signer.

use crate::segment::Segment;
use crate::{Error, FaultKind, Signer, VerifierKey};

/// What [`Log::open_with`](crate::Log::open_with) takes.
pub struct Settings {
    /// A new segment starts when one has reached this size. By default it is 64 MiB.
    pub segment_bytes: u64,
    /// Asked when the log's key is not the writer's own, as after a hand-over, on any thread that commits.
    pub other_signers: Box<dyn Fn() -> Result<Vec<Signer>, String> + Send>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { segment_bytes: 64 << 20, other_signers: Box::new(|| Ok(Vec::new())) }
    }
}

impl Settings {
    /// The signer for the key that `segment` names or hands over to.
    pub(crate) fn signer_for(
        &self,
        key: &VerifierKey,
        own: Signer,
        segment: &Segment,
    ) -> Result<Signer, Error> {
        let found = match own.holds(key) {
            true => Some(own),
            false => {
                (self.other_signers)().map_err(Error::Signing)?.into_iter().find(|other| other.holds(key))
            }
        };
        Ok(found.ok_or_else(|| segment.fault(segment.first, FaultKind::WrongKey))?.named(key.name()))
    }
}
