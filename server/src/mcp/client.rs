//! What a client says of itself.

use serde_json::Value;

/// Revisions are dates, and so compare as text.
const FIRST_WITH_ELICITATION: &str = "2025-06-18";
/// The name goes into the log in the clear.
const LONGEST_NAME: usize = 64;

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) name: String,
    pub(crate) shows_forms: bool,
}

impl Client {
    /// From the parameters of `initialize`.
    pub(crate) fn introduced(revision: &str, params: &Value) -> Self {
        let capabilities = params.get("capabilities").filter(|_| revision >= FIRST_WITH_ELICITATION);
        Self::new(params.get("clientInfo"), capabilities)
    }

    /// From the parameters of any request, in the revision that has no `initialize`.
    pub(crate) fn stated(params: &Value) -> Self {
        let meta = |name| params.get("_meta")?.get(format!("io.modelcontextprotocol/{name}"));
        Self::new(meta("clientInfo"), meta("clientCapabilities"))
    }

    fn new(info: Option<&Value>, capabilities: Option<&Value>) -> Self {
        let name = info.and_then(|info| info.get("name")?.as_str()).unwrap_or("(unnamed)");
        let modes = capabilities.and_then(|capabilities| capabilities.get("elicitation")?.as_object());
        Self {
            name: name.chars().take(LONGEST_NAME).collect(),
            shows_forms: modes.is_some_and(|modes| modes.is_empty() || modes.contains_key("form")),
        }
    }
}
