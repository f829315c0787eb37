//! An entry of `secrets`.

use std::collections::BTreeMap;

use paperclip_guardrails::{Field, LoadError, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;

use super::log::Origin;
use crate::network::{self, SecretSource};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = [{"required": ["env"]}, {"required": ["file"]}, {"required": ["command"]}]))]
pub(super) struct Secret {
    /// The environment variable that holds the value.
    #[serde(default)]
    env: Field<String>,
    /// The file that holds the value. No tool can read it.
    #[serde(default)]
    file: Field<String>,
    /// A program and its arguments. It prints the value.
    #[serde(default)]
    command: Field<Vec<String>>,
    /// How long the command may take. By default, 10s.
    #[serde(default)]
    timeout: Field<String>,
    /// The one host that it is sent to, such as api.github.com, with a port if that is not the usual one.
    #[schemars(with = "String")]
    host: Spanned<String>,
    /// The header that carries it, such as Authorization.
    #[schemars(with = "String")]
    header: Spanned<String>,
    /// The header's value, with {} for the secret, such as "Bearer {}". By default, the secret alone.
    #[serde(default)]
    format: Field<String>,
    /// The tools whose requests get it, as names or globs. By default, all.
    #[serde(default)]
    tools: Field<Vec<String>>,
}

impl Origin<'_> {
    pub(super) fn secrets(
        &self,
        entries: BTreeMap<String, Spanned<Secret>>,
    ) -> Result<Vec<network::Secret>, LoadError> {
        let mut secrets: Vec<network::Secret> = Vec::new();
        for (name, entry) in entries {
            let secret = self.secret(name, &entry)?;
            if let Some(other) = secrets.iter().find(|other| compete(other, &secret)) {
                let why = format!(
                    "`{}` goes in the same header to the same host; give the two different `tools`",
                    other.name
                );
                return Err(self.fault(&entry, why));
            }
            secrets.push(secret);
        }
        Ok(secrets)
    }

    fn secret(&self, name: String, entry: &Spanned<Secret>) -> Result<network::Secret, LoadError> {
        let Secret { host, header, format, tools, .. } = &entry.value;
        if !is_word(&name, b"_-") {
            return Err(self.fault(entry, "a secret's name is 1 to 64 letters, digits, `_` and `-`"));
        }
        let (host, port) = network::Secret::parse_host(&host.value).ok_or_else(|| {
            self.fault(host, "write one host with no scheme, path or `*`, such as `api.example.com:8443`")
        })?;
        let header = network::Secret::parse_header(&header.value).ok_or_else(|| {
            self.fault(header, "this header cannot carry a secret; write a name such as `Authorization`")
        })?;
        let is_format =
            |it: &str| it.matches("{}").count() == 1 && it.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if let Some(format) = format.0.as_ref().filter(|format| !is_format(&format.value)) {
            return Err(self.fault(format, "write one line with `{}` in it once, such as \"Bearer {}\""));
        }
        let format = format.0.as_ref().map_or("{}", |format| &format.value).to_owned();
        let globs = |tools: &Spanned<Vec<String>>| {
            let glob = |tool: &String| tool.parse().ok().filter(|_| is_word(tool, b"_-*?"));
            let globs: Option<Vec<_>> = tools.value.iter().map(glob).collect();
            let remedy = "list tools' names or globs, such as `[fetch, \"github_*\"]`";
            globs.filter(|globs| !globs.is_empty()).ok_or_else(|| self.fault(tools, remedy))
        };
        let (tools, source) = (tools.0.as_ref().map(globs).transpose()?, self.secret_source(entry)?);
        Ok(network::Secret { name, source, host, port, header, format, tools })
    }

    pub(super) fn variable(&self, name: &Spanned<String>) -> Result<SecretSource, LoadError> {
        if !is_word(&name.value, b"_") {
            return Err(self.fault(name, "write the variable's name alone, such as `GITHUB_TOKEN`"));
        }
        Ok(SecretSource::Environment(name.value.clone()))
    }

    fn secret_source(&self, entry: &Spanned<Secret>) -> Result<SecretSource, LoadError> {
        let Secret { env, file, command, timeout, .. } = &entry.value;
        match (&env.0, &file.0, &command.0, &timeout.0) {
            (_, _, None, Some(timeout)) => {
                Err(self.fault(timeout, "only a `command` has a `timeout`; remove it"))
            }
            (Some(name), None, None, _) => self.variable(name),
            (None, Some(file), None, _) => Ok(SecretSource::File(self.path(&file.value))),
            (None, None, Some(command), timeout) => {
                self.program(command, self.timeout(Field(timeout.clone()))?).map(SecretSource::Command)
            }
            _ => {
                Err(self
                    .fault(entry, "say where the value comes from, with one of `env`, `file` and `command`"))
            }
        }
    }
}

/// Whether it would be a matter of order which of the two a request gets.
fn compete(one: &network::Secret, other: &network::Secret) -> bool {
    let covers = |globs: &[glob::Pattern], others: &[glob::Pattern]| {
        globs.iter().any(|glob| others.iter().any(|other| glob.matches(other.as_str())))
    };
    let port = |secret: &network::Secret| secret.port.unwrap_or(443);
    (&one.host, port(one), &one.header) == (&other.host, port(other), &other.header)
        && (one.tools.as_ref().zip(other.tools.as_ref())).is_none_or(|(a, b)| covers(a, b) || covers(b, a))
}

pub(super) fn is_word(text: &str, marks: &[u8]) -> bool {
    (1..=64).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
}
