//! What a server says of one tool.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// All of a definition that is ever passed on or shown. Icons, `_meta` and the like are dropped.
const PINNED: [&str; 5] = ["title", "description", "inputSchema", "outputSchema", "annotations"];

/// Two are equal whatever the order of their keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listed {
    /// The server's own, which may be any text.
    pub(crate) name: String,
    pub(crate) definition: Map<String, Value>,
}

impl Listed {
    pub(super) fn new(tool: Value) -> Option<Self> {
        let Value::Object(mut fields) = tool else { return None };
        let name = fields.get("name")?.as_str()?.to_owned();
        let pinned = PINNED.into_iter().filter_map(|field| fields.remove_entry(field));
        Some(Self { name, definition: pinned.filter(|(_, value)| !value.is_null()).collect() })
    }

    pub(crate) fn text(&self, field: &str) -> Option<&str> {
        self.definition.get(field)?.as_str()
    }

    pub(crate) fn annotation(&self, name: &str) -> Option<&Value> {
        self.definition.get("annotations")?.get(name)
    }
}
