//! Paperclip's signed, append-only log.
//!
//! A log is a folder of JSON Lines segments. Every line is a leaf of one RFC 6962 tree, and every
//! commit ends with a signed checkpoint of that tree. `docs/audit-format.md` specifies the format.
//!
//! ```
//! use paperclip_audit::{Entry, Event, Log, SessionKeys, Signer, verify};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (folder, seed) = (folder.path(), [7; 32]);
//! let signer = Signer::from_seed(&seed)?;
//! let key = signer.verifier_key();
//! let log = Log::open(folder, signer)?;
//!
//! let entry = Entry { contents: Some(br#""not JSON""#), ..Entry::new(Event::Refusal { code: "input".into() }) };
//! let ticket = log.append(&entry, Some(&SessionKeys::generate()?))?;
//! let receipt = log.commit(ticket)?;
//!
//! assert_eq!(verify(folder, &key, &[receipt.checkpoint])?.records, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod ahead;
mod batch;
mod blobs;
mod checkpoint;
mod closing;
mod error;
mod event;
mod folder;
mod grant;
mod hint;
mod index;
mod keys;
mod lines;
mod log;
mod note;
mod proof;
mod read;
mod record;
mod replay;
mod retention;
mod sealing;
mod segment;
mod settings;
mod skim;
mod snapshot;
mod stored;
mod story;
mod tags;
mod tail;
mod tree;
mod verify;
mod witness;
mod writer;

pub use checkpoint::Checkpoint;
pub use error::{Error, Fault, FaultKind};
pub use event::{ChangeRecord, Entry, Event, RequestRecord};
pub use grant::Grant;
pub use keys::{Signer, VerifierKey};
pub use log::{Log, Receipt, Ticket};
pub use proof::{Consistency, Inclusion, Proof, prove, prove_consistency};
pub use read::{Glance, Records, Wanted, read, read_from, record_at, records_of_call};
pub use retention::{Pruned, prunable};
pub use sealing::SessionKeys;
pub use settings::Settings;
pub use snapshot::{latest_checkpoint, stated_key};
pub use stored::{PolicyFile, Stored, policy_digest, sha256_of_all};
pub use story::{Breach, Story};
pub use verify::{Verified, verify, verify_with_progress};
pub use witness::{WitnessKey, keep_witnessed, witnessed};

/// Told how much of a long job is done, and of how much.
pub type Progress<'a> = &'a dyn Fn(u64, u64);
