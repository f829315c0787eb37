//! Write Paperclip tools in Rust.
//!
//! A component is a `cdylib`. With the `derive` feature, its manifest follows from its functions:
//!
//! ```no_run
//! use paperclip_tool::{ReadPath, Result, export_tools, files, tool};
//!
//! /// Counts the words in a file.
//! #[tool]
//! fn wordcount(path: ReadPath) -> Result<usize> {
//!     Ok(files::read_text(&path)?.split_whitespace().count())
//! }
//!
//! export_tools!(wordcount);
//! ```
//!
//! [`export!`] takes a manifest that is written by hand instead.
//! Every call runs in a fresh instance, so nothing carries over from one to the next.

#![warn(missing_docs)]

pub mod files;
pub mod glob;
pub mod http;
#[cfg(feature = "derive")]
mod manifest;
#[cfg(feature = "derive")]
mod paths;
#[cfg(feature = "derive")]
pub mod typed;
pub mod walk;

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "wit",
        world: "tool",
        pub_export_macro: true,
        export_macro_name: "export_world",
    });
}

pub use bindings::Output;
#[cfg(feature = "derive")]
pub use {
    paperclip_tool_macros::tool,
    paths::{ReadPath, ReadWritePath, WritePath},
    schemars, serde,
};

/// Makes the crate a tool component, given its manifest as JSON and a `fn(name: &str, args: &str) -> Result<Output>`.
#[macro_export]
macro_rules! export {
    ($manifest:expr, $call:path) => {
        const _: () = {
            use $crate::bindings;

            struct Component;

            impl bindings::Guest for Component {
                fn describe() -> String {
                    String::from($manifest)
                }

                fn call(name: String, args: String) -> ::core::result::Result<$crate::Output, String> {
                    $call(&name, &args).map_err(|$crate::Error(message)| message)
                }
            }

    bindings::export_world!(Component with_types_in bindings);
        };
    };
}

/// Why a call failed, as a sentence for the planner. Returning one discards the call's changes.
#[derive(Debug, PartialEq, Eq)]
pub struct Error(pub String);

/// The result of a tool, or of one of its steps.
pub type Result<T> = std::result::Result<T, Error>;

/// Reads a call's arguments, which have already passed the tool's input schema.
pub fn parse_args<'a, T: serde::Deserialize<'a>>(args: &'a str) -> Result<T> {
    serde_json::from_str(args).map_err(|error| Error(format!("Invalid arguments: {error}")))
}

/// Turns bytes into text, with U+FFFD for whatever is not UTF-8. Valid text is not copied.
pub fn decode(bytes: Vec<u8>) -> String {
    match simdutf8::basic::from_utf8(&bytes) {
        // SAFETY: the bytes have just been checked.
        Ok(_) => unsafe { String::from_utf8_unchecked(bytes) },
        Err(_) => String::from_utf8_lossy(&bytes).into_owned(),
    }
}

impl Output {
    /// A structured result. `value` must serialise to a JSON object.
    pub fn json(value: &impl serde::Serialize) -> Result<Self> {
        serde_json::to_string(value)
            .map(Self::Json)
            .map_err(|error| Error(format!("Invalid result: {error}")))
    }
}

impl Error {
    /// The answer to a name that the manifest does not list.
    pub fn unknown_tool(name: &str) -> Self {
        Self(format!("This component has no tool named {name}."))
    }
}

/// So `?` takes any error, and `.into()` any text.
impl<E: std::fmt::Display + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        // The generated `Display` of a file's error shows its fields, and not only its sentence.
        match (&error as &dyn std::any::Any).downcast_ref::<files::Error>() {
            Some(error) => Self(error.message.clone()),
            None => Self(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decoding_keeps_valid_text_in_place_and_replaces_the_rest() {
        let bytes = Vec::from("\u{feff}naïve");
        let address = bytes.as_ptr();
        let text = decode(bytes);
        assert_eq!((text.as_str(), text.as_ptr()), ("\u{feff}naïve", address));
        assert_eq!(decode(b"a\xffb\xe2\x82".to_vec()), "a\u{fffd}b\u{fffd}");
    }

    #[test]
    fn any_error_becomes_its_sentence() {
        let denied = files::Error { code: files::ErrorCode::Denied, message: "Not a.txt.".into() };
        assert_eq!(Error::from(denied).0, "Not a.txt.");
        assert_eq!(Error::from(std::io::Error::other("No disk.")).0, "No disk.");
    }
}
