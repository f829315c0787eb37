//! What a configuration's Wasm files held at its last start, so that a start looks only at their metadata.
//!
//! That can only delay noticing a change: code is cached by digest, and [`Wasm::bytes`] checks it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::file::Settled;
use super::{ComponentKind, Offer, Wasm, manifest};
use crate::config::WasmSetting;
use crate::digest;
use crate::error::Error;
use crate::sandbox::Sandbox;
use crate::sandbox::cache::Cache;
use crate::sandbox::protocol::VERSION;

const EXTENSION: &str = "files";

#[derive(Default)]
pub(super) struct KnownFiles {
    files: Vec<Known>,
    has_news: bool,
}

#[derive(Serialize, Deserialize)]
struct Known {
    stamp: Option<Settled>,
    digest: String,
    offer: Offer,
    #[serde(skip)]
    is_used: bool,
}

impl KnownFiles {
    /// `key` stands for the configuration.
    pub(super) fn recall(key: &str, cache: &Cache) -> Self {
        Self { files: cached(cache, key, EXTENSION).unwrap_or_default(), has_news: false }
    }

    pub(super) fn remember(mut self, key: &str, cache: &Cache) {
        if self.has_news {
            self.files.retain(|file| file.is_used && file.stamp.is_some());
            cache.store(key, EXTENSION, json!([VERSION, self.files]).to_string().as_bytes());
        }
    }

    /// A file that differs from its pin is not looked into, and never run.
    pub(super) fn open(&mut self, entry: &WasmSetting, sandbox: &Sandbox) -> Result<(Wasm, &Offer), Error> {
        let stamp = Settled::of(&entry.file);
        let position = self.files.iter().position(|file| stamp.is_some() && file.stamp == stamp);
        let digest = position.and_then(|position| self.files.get(position)).map(|file| file.digest.clone());
        let wasm = Wasm::with_stamp(&entry.file, stamp, digest)?;
        if entry.sha256.as_ref().is_some_and(|pin| *pin != wasm.digest) {
            let why = format!("has changed since it was pinned, and its SHA-256 is now {}", wasm.digest);
            return Err(not_as_pinned(&entry.file, &why));
        }
        let known = match position {
            Some(position) => self.files.get_mut(position),
            None => {
                let (digest, offer) = (wasm.digest.clone(), offer_of(&wasm, sandbox)?);
                self.has_news |= stamp.is_some();
                self.files.push(Known { stamp, digest, offer, is_used: true });
                self.files.last_mut()
            }
        };
        let Known { offer, is_used, .. } = known.ok_or_else(|| Error::Config("it has no tool".into()))?;
        *is_used = true;
        // Its own code gives the manifest, and could give another on another day or machine.
        let why = match (&entry.manifest_sha256, &offer.manifest_sha256) {
            (None, Some(_)) if entry.sha256.is_some() => {
                "is pinned, but its manifest has no `manifest_sha256`"
            }
            (Some(pin), Some(now)) if pin != now => "gives another manifest than the one that was pinned",
            _ => return Ok((wasm, offer)),
        };
        Err(not_as_pinned(&entry.file, why))
    }
}

fn not_as_pinned(file: &Path, why: &str) -> Error {
    let remedy = "look at it with `paperclip tool inspect` and pin it again with `paperclip tool add`";
    Error::Config(format!("{} {why}; if you meant that, {remedy}", file.display()))
}

/// Kept in the cache by digest, for every configuration that has the file.
pub(super) fn offer_of(wasm: &Wasm, sandbox: &Sandbox) -> Result<Offer, Error> {
    const EXTENSION: &str = "offer";
    if let Some(offer) = cached(&sandbox.cache, &wasm.digest, EXTENSION) {
        return Ok(offer);
    }
    let survey = sandbox.survey(&wasm.bytes()?)?;
    survey.check_imports().map_err(Error::Config)?;
    let mut offer = survey.offer;
    if offer.kind == ComponentKind::Tool {
        let text = sandbox.describe(wasm)?;
        offer.tools = manifest::parse(&text).map_err(Error::Config)?;
        offer.manifest_sha256 = Some(digest::sha256(text.as_bytes()));
    }
    sandbox.cache.store(&wasm.digest, EXTENSION, json!([VERSION, offer]).to_string().as_bytes());
    Ok(offer)
}

/// Only what this version of Paperclip worked out.
fn cached<T: serde::de::DeserializeOwned>(cache: &Cache, key: &str, extension: &str) -> Option<T> {
    let text = std::fs::read_to_string(cache.file(key, extension)).ok()?;
    let (version, value): (&str, T) = serde_json::from_str(&text).ok()?;
    (version == VERSION).then_some(value)
}
