//! Our verifier, `audit/verify.py` and Go's `sumdb` give the same answers.

mod forged;
mod go;
mod logs;
mod page;
mod proofs;
mod python;
mod stories;
mod tampering;
