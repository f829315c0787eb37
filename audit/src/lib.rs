//! Paperclip's signed, append-only log.
//!
//! A log is a folder of JSON Lines segments. Every line is a leaf of one RFC 6962 tree, and every
//! commit ends with a signed checkpoint of that tree. `docs/audit.md` specifies the format.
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
//! assert_eq!(verify(folder, &key, Some(&receipt.checkpoint))?.records, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod ahead;
mod blobs;
mod checkpoint;
mod error;
mod event;
mod folder;
mod hint;
mod keys;
mod log;
mod read;
mod record;
mod replay;
mod sealing;
mod segment;
mod tail;
mod tree;
mod verify;
mod writer;

pub use checkpoint::Checkpoint;
pub use error::{Error, Fault, FaultKind};
pub use event::{ChangeRecord, Entry, Event};
pub use keys::{Signer, VerifierKey};
pub use log::{Log, Receipt, Ticket};
pub use read::{Stored, latest_checkpoint, read, stated_key};
pub use sealing::SessionKeys;
pub use verify::{Verified, verify};
