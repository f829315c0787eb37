//! What `#[tool]` and `export_tools!` expand to.
//!
//! A call parses its arguments, runs the function and writes its result. Schemas are made only for the manifest.

use std::any::Any;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::manifest::{entry, manifest};
use crate::{Error, Output, Result, parse_args};

/// Makes the crate a component of these `#[tool]` functions.
#[macro_export]
macro_rules! export_tools {
    ($($tool:ty),+ $(,)?) => {
        const _: () = {
            fn __dispatch(name: &str, args: &str) -> $crate::Result<$crate::Output> {
                $(if name == <$tool as $crate::typed::Tool>::NAME {
                    return $crate::typed::call::<$tool>(args);
                })+
                Err($crate::Error::unknown_tool(name))
            }

            $crate::export!($crate::typed::manifest(&[$($crate::typed::entry::<$tool>()),+]), __dispatch);
        };
    };
}

/// What `#[tool(...)]` can set.
pub struct Options {
    /// The tool's name, in place of the function's.
    pub name: Option<&'static str>,
    /// A name for people.
    pub title: Option<&'static str>,
    /// The call gets all that its rules grant, and not only the paths that its arguments name.
    pub any_path: Option<bool>,
    /// The tool changes nothing. That is the default unless it has `any_path` or a path that it writes.
    pub read_only: Option<bool>,
    /// A hint for clients that it may destroy data.
    pub destructive: Option<bool>,
    /// A hint for clients that repeating a call changes nothing more.
    pub idempotent: Option<bool>,
}

impl Options {
    /// Those of a plain `#[tool]`.
    pub const NONE: Self = Self {
        name: None,
        title: None,
        any_path: None,
        read_only: None,
        destructive: None,
        idempotent: None,
    };
}

/// The arguments of a `#[tool]` function.
pub trait Tool: DeserializeOwned + JsonSchema {
    /// The function's name.
    const FUNCTION: &str;
    /// The function's doc comment.
    const DOC_LINES: &[&str];
    /// The attribute's options.
    const OPTIONS: Options;
    /// The name that the tool is called by.
    const NAME: &str = if let Some(name) = Self::OPTIONS.name { name } else { Self::FUNCTION };

    /// What the function returns.
    type Outcome: Outcome;

    /// Calls the function.
    fn run(self) -> Self::Outcome;
}

/// What a tool can return.
#[diagnostic::on_unimplemented(
    message = "a tool returns `Result<T>`, where `T` is `Serialize` and `JsonSchema`"
)]
pub trait Outcome {
    /// The result of a call that succeeds.
    type Value: Serialize + JsonSchema + 'static;

    /// Turns the error into a sentence.
    fn into_result(self) -> Result<Self::Value>;
}

impl<T: Serialize + JsonSchema + 'static, E: Into<Error>> Outcome for std::result::Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T> {
        self.map_err(Into::into)
    }
}

/// Runs one call. Text becomes `{"content": TEXT}`, and any other value but an object `{"result": VALUE}`.
pub fn call<T: Tool>(args: &str) -> Result<Output> {
    let mut value = parse_args::<T>(args)?.run().into_result()?;
    if let Some(text) = (&mut value as &mut dyn Any).downcast_mut::<String>() {
        return Ok(Output::Text(std::mem::take(text)));
    }
    Ok(match Output::json(&value)? {
        Output::Json(json) if !json.starts_with('{') => Output::Json([r#"{"result":"#, &json, "}"].concat()),
        object => object,
    })
}
