//! One-time links. Each is a token in a file of the state folder, sealed under a secret that only the link has.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use paperclip_runtime::{Error, ServeSettings, State};

use super::secret::{derive, generate};
use crate::http::front::Front;

const FOLDER: &str = "sign-in-links";
/// The format of a file, whose name and key both depend on it.
const VERSION: &str = "link 1";

/// An address that signs its first visitor in to the console.
pub struct SignInLink(String);

impl SignInLink {
    /// How long one can be followed for.
    pub const LASTS: Duration = Duration::from_secs(5 * 60);

    /// Makes one that stands for `token`, for any server that has this state folder.
    pub fn new(state: &State, token: &str) -> Result<Self, Error> {
        state.secure()?;
        let folder = state.folder().join(FOLDER);
        let store = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            for stale in fs::read_dir(&folder)?.flatten().map(|it| it.path()).filter(|it| !is_fresh(it)) {
                let _ = fs::remove_file(stale);
            }
            let (secret, mut sealed) = (generate()?, token.as_bytes().to_vec());
            let seal = |(key, nonce): (LessSafeKey, _)| {
                key.seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed).ok()
            };
            key(&secret).and_then(seal).ok_or_else(|| io::Error::other("the token cannot be sealed"))?;
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(file(state, &secret))?
                .write_all(&sealed)?;
            Ok(Self(secret))
        };
        store().map_err(|cause| Error::Io { action: "write a link to", path: folder.clone(), cause })
    }

    /// Its address on a server with these settings. The secret is in the fragment, which a browser does not send.
    pub fn address(&self, settings: &ServeSettings) -> String {
        format!("{}/console/#/sign-in/{}", Front::new(settings).url, self.0)
    }
}

/// The token, for whoever is first to remove the file.
pub(super) fn redeem(state: &State, secret: &str) -> Option<String> {
    let (file, (key, nonce)) = (file(state, secret), key(secret)?);
    let (mut sealed, is_fresh) = (fs::read(&file).ok()?, is_fresh(&file));
    fs::remove_file(&file).ok().filter(|()| is_fresh)?;
    String::from_utf8(key.open_in_place(nonce, Aad::empty(), &mut sealed).ok()?.to_vec()).ok()
}

fn file(state: &State, secret: &str) -> PathBuf {
    state.folder().join(FOLDER).join(hex::encode(derive(&format!("{VERSION} name"), secret)))
}

/// A key seals one token, so it needs only one nonce.
fn key(secret: &str) -> Option<(LessSafeKey, Nonce)> {
    let key = UnboundKey::new(&AES_256_GCM, &derive(&format!("{VERSION} key"), secret)).ok()?;
    Some((LessSafeKey::new(key), Nonce::assume_unique_for_key(Default::default())))
}

fn is_fresh(file: &Path) -> bool {
    let written = fs::metadata(file).and_then(|it| it.modified());
    written.is_ok_and(|time| time.elapsed().unwrap_or_else(|ahead| ahead.duration()) < SignInLink::LASTS)
}
