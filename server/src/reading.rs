//! Reads the log as calls, for `paperclip audit` and for the HTTP API alike. Nothing here writes or prints.

pub mod calls;
pub mod claims;
pub mod filter;
pub mod lookup;
pub mod pages;
pub mod summary;
pub mod unseal;
pub mod verification;

use std::fmt::Display;

/// Such as "1 call" or "2 calls".
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}
