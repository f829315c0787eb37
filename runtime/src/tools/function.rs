//! A function of the embedder's, as a tool.

use std::error::Error;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Manifest, PathAccess};

pub(crate) type Body = Arc<dyn Fn(&Value) -> Result<Value, String> + Send + Sync>;

/// A Rust function that planners can call through the gate.
///
/// It runs in the embedder's own process, outside the sandbox, and its effects cannot be staged. So it runs only on
/// `allow`, and only once its record is on disk. A dry run lists the call and does not make it.
///
/// ```
/// use paperclip_runtime::Function;
/// use serde_json::json;
///
/// #[derive(serde::Deserialize)]
/// struct Refund {
///     cents: u32,
/// }
///
/// let schema = json!({"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]});
/// let refund = Function::new("refund", "Pays a customer back.", schema, |args: Refund| {
///     Ok(format!("Refunded {} cents.", args.cents))
/// });
/// ```
pub struct Function {
    pub(super) manifest: Manifest,
    pub(super) body: Body,
}

impl Function {
    /// `body` gets arguments that have passed `input_schema`. A result that is not a JSON object becomes
    /// `{"content": RESULT}`. The planner is shown the text of an error.
    pub fn new<Args: DeserializeOwned, Output: Serialize>(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
        body: impl Fn(Args) -> Result<Output, Box<dyn Error + Send + Sync>> + Send + Sync + 'static,
    ) -> Self {
        let manifest = Manifest::new(name.into(), description.into(), input_schema);
        let typed = move |args: &Value| Ok(serde_json::to_value(body(Args::deserialize(args)?)?)?);
        let body =
            move |args: &Value| typed(args).map_err(|error: Box<dyn Error + Send + Sync>| error.to_string());
        Self { manifest, body: Arc::new(body) }
    }

    /// Results that do not fit this schema fail the call.
    #[must_use]
    pub fn output_schema(mut self, schema: Value) -> Self {
        self.manifest.output_schema = Some(schema);
        self
    }

    /// Promises that the function changes nothing, so it is not skipped after an earlier call has failed.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.manifest.read_only = true;
        self
    }

    /// Marks an argument as a path or a list of them, for the policy's `read` and `write` to judge.
    ///
    /// The function gets the path that was judged, absolute and with links followed. What it does inside a folder
    /// is not judged, and neither is what it writes.
    #[must_use]
    pub fn path(mut self, argument: impl Into<String>, access: PathAccess) -> Self {
        self.manifest.paths.get_or_insert_default().insert(argument.into(), access);
        self
    }
}
