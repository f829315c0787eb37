//! The fields of a tool's entry that say which program to start, or which server to call.

use std::collections::BTreeMap;
use std::path::PathBuf;

use paperclip_guardrails::{Field, LoadError, Spanned};
use schemars::JsonSchema;
use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize};
use ureq::http::{HeaderName, HeaderValue, Uri};

use super::log::Origin;
use super::or_default;
use crate::error::quoted;
use crate::native::Launch;
use crate::upstream::Endpoint;

/// The transport's own, and those that carry credentials, which belong under `secrets`.
const RESERVED_HEADERS: [&str; 11] = [
    "accept",
    "accept-encoding",
    "authorization",
    "connection",
    "content-length",
    "content-type",
    "cookie",
    "host",
    "last-event-id",
    "proxy-authorization",
    "transfer-encoding",
];

/// Where an MCP server is.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Address {
    Local(Launch),
    Remote(Endpoint),
}

/// A program and its arguments, or else one text, which only a URL may be.
#[derive(JsonSchema)]
#[schemars(untagged, inline)]
pub(super) enum Words {
    List(#[schemars(length(min = 1))] Vec<String>),
    Text(
        #[schemars(extend("pattern" = "^https?://"))]
        String,
    ),
}

pub(super) type Variables = Field<BTreeMap<String, Spanned<String>>>;
pub(super) type Folders = Field<Vec<Spanned<String>>>;

impl Words {
    pub(super) fn url(&self) -> Option<&str> {
        let is_url = |text: &&String| {
            text.split_once("://")
                .is_some_and(|(scheme, _)| scheme.bytes().all(|it| it.is_ascii_alphabetic()))
        };
        match self {
            Self::Text(text) => Some(text).filter(is_url).map(String::as_str),
            Self::List(_) => None,
        }
    }
}

impl Origin<'_> {
    pub(super) fn launch(
        &self,
        words: &Spanned<Words>,
        environment: Variables,
        runtime: Folders,
        direct_writes: Folders,
    ) -> Result<Launch, LoadError> {
        let Words::List(list) = &words.value else {
            let why = "there is no shell to split this into words; write `[program, argument, ...]`";
            return Err(self.fault(words, why));
        };
        let (program, arguments) = self.split_program(words, list)?;
        if list.first().is_some_and(|name| name.contains(' ') && !name.contains('/')) {
            let why = "there is no shell to split the first item into words; put a comma after each word";
            return Err(self.fault(words, why));
        }
        Ok(Launch {
            program,
            arguments: arguments.to_vec(),
            environment: self.environment(environment)?,
            runtime: or_default(runtime).iter().map(|it| self.runtime(it)).collect::<Result<_, _>>()?,
            direct_writes: or_default(direct_writes)
                .iter()
                .map(|it| self.folder(it))
                .collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn remote(
        &self,
        at: &Spanned<Words>,
        url: &str,
        headers: Variables,
    ) -> Result<Address, LoadError> {
        let is_http = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        let uri = url.parse().ok().filter(is_http).filter(|uri| uri.host().is_some_and(|it| !it.is_empty()));
        let Some(authority) = uri.as_ref().and_then(Uri::authority) else {
            return Err(
                self.fault(at, "this is no URL of a server; write one such as https://example.com/mcp")
            );
        };
        if authority.as_str().contains('@') {
            return Err(self.fault(at, "a URL may hold no password; bind one to the host under `secrets`"));
        }
        let header = |(name, value): (String, Spanned<String>)| {
            let (lower, shown) = (name.to_ascii_lowercase(), quoted(&name));
            if HeaderName::try_from(&name).is_err() || HeaderValue::try_from(&value.value).is_err() {
                let why = format!("{shown} is not a valid header; write a plain name, and one line of text");
                return Err(self.fault(&value, why));
            } else if RESERVED_HEADERS.contains(&lower.as_str()) || lower.starts_with("mcp-") {
                let why =
                    format!("{shown} cannot be set here; remove it, and put any credential under `secrets`");
                return Err(self.fault(&value, why));
            }
            Ok((lower, value.value))
        };
        let headers = or_default(headers).into_iter().map(header).collect::<Result<_, _>>()?;
        Ok(Address::Remote(Endpoint { url: url.into(), headers }))
    }

    fn environment(&self, variables: Variables) -> Result<BTreeMap<String, String>, LoadError> {
        let variable = |(name, value): (String, Spanned<String>)| {
            if name.is_empty() || name.contains(['=', '\0']) || value.value.contains('\0') {
                let why = format!("{} cannot be a variable; write `NAME: value`, with no NUL", quoted(&name));
                return Err(self.fault(&value, why));
            }
            Ok((name, value.value))
        };
        or_default(variables).into_iter().map(variable).collect()
    }

    fn runtime(&self, given: &Spanned<String>) -> Result<PathBuf, LoadError> {
        let folder = self.folder(given)?;
        if folder.canonicalize().is_ok_and(|real| self.workspace.starts_with(real)) {
            let why = "this holds the whole workspace, which only the policy can grant; name just the \
                       folder that has the program's code";
            return Err(self.fault(given, why));
        }
        Ok(folder)
    }

    fn folder(&self, given: &Spanned<String>) -> Result<PathBuf, LoadError> {
        if given.value.is_empty() || given.value.contains(['\0', '*']) {
            return Err(self.fault(given, "write the path of one folder, and no glob"));
        }
        Ok(self.path(&given.value))
    }
}

/// By hand, since an untagged enum would lose the places of errors.
impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Words::List(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Words {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("`[program, argument, ...]`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self::Text(text.to_owned()))
    }

    /// YAML reads the program `true` as this.
    fn visit_bool<E: de::Error>(self, word: bool) -> Result<Self, E> {
        Ok(Self::Text(word.to_string()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, words: A) -> Result<Self, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(words)).map(Self::List)
    }
}
