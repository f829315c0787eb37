//! The formats that planners speak, and what Paperclip writes in them. Reading them is the validator's job.

mod definitions;
mod reply;

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

pub(crate) use definitions::{Definition, definitions};
pub(crate) use reply::{Answer, reply};

/// A way of writing tool calls. A plan is answered in the format that it came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(into = "&'static str")]
pub enum Format {
    /// `{"tool": ..., "args": ...}`, or a list of those.
    Plain,
    /// A Model Context Protocol `tools/call` request.
    Mcp,
    /// OpenAI Chat Completions, and the many services that copy it.
    OpenaiChat,
    /// OpenAI Responses.
    OpenaiResponses,
    /// Anthropic Messages.
    Anthropic,
    /// Google Gemini `generateContent`.
    Gemini,
    /// Amazon Bedrock Converse.
    Bedrock,
    /// Ollama's own chat API.
    Ollama,
    /// `<tool_call>` tags, as Hermes and Qwen models write them.
    Hermes,
    /// The text styles of Llama models.
    Llama,
    /// `[TOOL_CALLS]`, as Mistral models write it.
    Mistral,
    /// `Action:` and `Action Input:` lines.
    React,
}

impl Format {
    /// Every format.
    pub const ALL: [Self; 12] = [
        Self::Plain,
        Self::Mcp,
        Self::OpenaiChat,
        Self::OpenaiResponses,
        Self::Anthropic,
        Self::Gemini,
        Self::Bedrock,
        Self::Ollama,
        Self::Hermes,
        Self::Llama,
        Self::Mistral,
        Self::React,
    ];

    /// The name that users type and see.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Mcp => "mcp",
            Self::OpenaiChat => "openai-chat",
            Self::OpenaiResponses => "openai-responses",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
            Self::Bedrock => "bedrock",
            Self::Ollama => "ollama",
            Self::Hermes => "hermes",
            Self::Llama => "llama",
            Self::Mistral => "mistral",
            Self::React => "react",
        }
    }
}

impl From<Format> for &'static str {
    fn from(format: Format) -> Self {
        format.name()
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = UnknownFormat;

    fn from_str(name: &str) -> Result<Self, UnknownFormat> {
        match name {
            "openai" => Ok(Self::OpenaiChat),
            "qwen" => Ok(Self::Hermes),
            _ => Self::ALL.into_iter().find(|it| it.name() == name).ok_or_else(|| UnknownFormat(name.into())),
        }
    }
}

/// A name that no [`Format`] has.
#[derive(Debug, thiserror::Error)]
#[error("there is no format {0:?}; use one of {all}", all = Format::ALL.map(Format::name).join(", "))]
pub struct UnknownFormat(String);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip() {
        for format in Format::ALL {
            assert_eq!(format.to_string().parse::<Format>().unwrap(), format);
            assert_eq!(serde_json::to_value(format).unwrap(), format.name());
        }
        assert_eq!("openai".parse::<Format>().unwrap(), Format::OpenaiChat);
        assert_eq!("qwen".parse::<Format>().unwrap(), Format::Hermes);
    }

    #[test]
    fn an_unknown_name_lists_the_known_ones() {
        let message = "claude".parse::<Format>().unwrap_err().to_string();
        assert!(message.starts_with(r#"there is no format "claude"; use one of plain, mcp,"#), "{message}");
    }
}
