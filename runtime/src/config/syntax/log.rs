//! The `keys` and `audit` settings: who signs the log, where its checkpoints go, and how long it is kept.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use paperclip_guardrails::{Field, LoadError, Source, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

use super::{SIZE, path_from, size, time};
use crate::program::Program;
use crate::state::{AuditSettings, Destination, KeySettings, LogKey, Publishing, Witness, parse_age};

const SMALLEST_SEGMENT: u64 = 4 << 10;
const LARGEST_SEGMENT: u64 = 1 << 30;
const DEFAULT_EVERY: Duration = Duration::from_secs(5 * 60);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Keys {
    /// What signs the log: the file of a key, or a command.
    log: Field<Key>,
    /// What `paperclip key rotate` hands the log over to. Writers use whichever of the two the log names.
    next_log: Field<Key>,
    /// The file of the key that signs session tokens.
    token: Field<String>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum Key {
    File(String),
    Command(Box<SigningCommand>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SigningCommand {
    /// A program and its arguments. It reads a message, and prints the Ed25519 signature in base64.
    #[schemars(with = "Vec<String>", length(min = 1))]
    command: Spanned<Vec<String>>,
    /// The file of its public key, in PEM form.
    public_key: String,
    /// How long one run may take. By default, 10s.
    #[serde(default)]
    timeout: Field<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Audit {
    /// The size at which a segment is closed, from 4KiB to 1GiB. By default, 64MiB.
    #[schemars(extend("type" = SIZE))]
    segment_size: Field<String>,
    /// How long records are kept, such as 365d. By default, for ever.
    keep_for: Field<String>,
    /// Where checkpoints are sent, so that a rollback or a rewrite can be shown.
    publish: Field<Publish>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Publish {
    /// How often, if the log has grown. By default, 5m.
    #[serde(default)]
    every: Field<String>,
    /// How long each destination may take. By default, 10s.
    #[serde(default)]
    timeout: Field<String>,
    /// The destinations.
    #[schemars(with = "Vec<To>", length(min = 1))]
    to: Spanned<Vec<Spanned<To>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("oneOf" = [{"required": ["file"]}, {"required": ["command"]}, {"required": ["witness", "key"]}]))]
struct To {
    /// A file to append each checkpoint to.
    file: Field<String>,
    /// A program and its arguments. It reads the checkpoint.
    command: Field<Vec<String>>,
    /// The submission prefix of a C2SP witness, such as https://witness.example/prefix.
    witness: Field<String>,
    /// That witness's verifier key.
    key: Field<String>,
}

/// Where the settings were written.
pub(super) struct Origin<'a> {
    pub(super) source: &'a Source,
    pub(super) folder: &'a Path,
    pub(super) workspace: &'a Path,
}

impl Origin<'_> {
    pub(super) fn keys(&self, keys: Keys) -> Result<KeySettings, LoadError> {
        Ok(KeySettings {
            log: keys.log.0.map(|key| self.log_key(key.value)).transpose()?,
            next_log: keys.next_log.0.map(|key| self.log_key(key.value)).transpose()?,
            token: keys.token.0.map(|file| self.path(&file.value)),
        })
    }

    pub(super) fn audit(&self, audit: Audit) -> Result<AuditSettings, LoadError> {
        let age = |given: Spanned<String>| parse_age(&given.value).map_err(|why| self.fault(&given, why));
        Ok(AuditSettings {
            segment_bytes: size(self.source, audit.segment_size, SMALLEST_SEGMENT..=LARGEST_SEGMENT)?,
            keep_for: audit.keep_for.0.map(age).transpose()?,
            publishing: audit.publish.0.map(|publish| self.publishing(publish.value)).transpose()?,
        })
    }

    fn log_key(&self, key: Key) -> Result<LogKey, LoadError> {
        Ok(match key {
            Key::File(file) => LogKey::File(self.path(&file)),
            Key::Command(key) => LogKey::Command {
                program: self.program(&key.command, self.timeout(key.timeout)?)?,
                public_key: self.path(&key.public_key),
            },
        })
    }

    fn publishing(&self, Publish { every, timeout, to }: Publish) -> Result<Publishing, LoadError> {
        if to.value.is_empty() {
            return Err(self.fault(&to, "there is no destination; add one, or remove `publish`"));
        }
        let timeout = self.timeout(timeout)?;
        Ok(Publishing {
            every: time(self.source, every, 30)?.unwrap_or(DEFAULT_EVERY),
            to: to.value.iter().map(|to| self.destination(to, timeout)).collect::<Result<_, _>>()?,
        })
    }

    fn destination(&self, to: &Spanned<To>, timeout: Duration) -> Result<Destination, LoadError> {
        let To { file, command, witness, key } = &to.value;
        match (&file.0, &command.0, &witness.0, &key.0) {
            (Some(file), None, None, None) => Ok(Destination::File { path: self.path(&file.value), timeout }),
            (None, Some(command), None, None) => self.program(command, timeout).map(Destination::Command),
            (None, None, Some(prefix), Some(key)) => Ok(Destination::Witness(Witness {
                url: Witness::url_under(&prefix.value).map_err(|why| self.fault(prefix, why))?,
                key: key.value.parse().map_err(|why| self.fault(key, why))?,
                timeout,
            })),
            _ => {
                Err(self
                    .fault(to, "this is not one destination; give `file`, `command`, or `witness` and `key`"))
            }
        }
    }

    pub(super) fn program(
        &self,
        words: &Spanned<Vec<String>>,
        timeout: Duration,
    ) -> Result<Program, LoadError> {
        let (name, arguments) = self.split_program(words, &words.value)?;
        let arguments = arguments.iter().map(|word| self.argument(word)).collect();
        let program = Program { name, arguments, workspace: self.workspace.to_owned(), timeout };
        let named = [program.places(), program.named_paths()].concat();
        match named.iter().find(|path| program.is_in_workspace(path)) {
            Some(path) => Err(self.fault(
                words,
                format!(
                    "{} is in the workspace, where a tool could put code beside it; move it out",
                    path.display()
                ),
            )),
            None => Ok(program),
        }
    }

    pub(super) fn split_program<'w, T>(
        &self,
        at: &Spanned<T>,
        words: &'w [String],
    ) -> Result<(PathBuf, &'w [String]), LoadError> {
        let Some((name, arguments)) = words.split_first().filter(|(name, _)| !name.is_empty()) else {
            return Err(self.fault(at, "there is no program; write `[program, argument, ...]`"));
        };
        if words.iter().any(|word| word.contains('\0')) {
            return Err(self.fault(at, "no program can be given a NUL; remove it"));
        }
        Ok((if name.contains('/') { self.path(name) } else { name.into() }, arguments))
    }

    /// One that is plainly a path is from the configuration's folder, like any other.
    pub(super) fn argument(&self, word: &str) -> OsString {
        match ["./", "../", "~/"].iter().any(|start| word.starts_with(start)) {
            true => self.path(word).into(),
            false => word.into(),
        }
    }

    pub(super) fn timeout(&self, given: Field<String>) -> Result<Duration, LoadError> {
        Ok(time(self.source, given, 1)?.unwrap_or(DEFAULT_TIMEOUT))
    }

    /// Absolute, since these are used again after the current folder may have changed.
    pub(super) fn path(&self, given: &str) -> PathBuf {
        let path = path_from(self.folder, given);
        std::path::absolute(&path).unwrap_or(path)
    }

    pub(super) fn fault<T>(&self, at: &Spanned<T>, message: impl ToString) -> LoadError {
        LoadError::at(self.source, at, message.to_string())
    }
}

/// By hand, since an untagged enum would lose the places of errors.
impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Key::File(String::new()))
    }
}

impl<'de> Visitor<'de> for Key {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a key's file, or `command` and `public_key`")
    }

    fn visit_str<E: de::Error>(self, file: &str) -> Result<Self, E> {
        Ok(Self::File(file.to_owned()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<Self, A::Error> {
        Box::deserialize(de::value::MapAccessDeserializer::new(fields)).map(Self::Command)
    }
}
