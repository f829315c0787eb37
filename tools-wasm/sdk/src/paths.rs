//! The types of the arguments that are paths.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::path::Path;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

/// The keyword that carries a path's access through its schema, until the manifest takes it out.
pub(crate) const ACCESS: &str = "x-paperclip-access";

macro_rules! path_type {
    ($(#[$doc:meta])* $name:ident, $access:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub String);

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", (ACCESS): $access})
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<Path> for $name {
            fn as_ref(&self) -> &Path {
                self.0.as_ref()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

path_type! {
    /// A file that the tool reads, or a folder that it reads in.
    ReadPath, "read"
}

path_type! {
    /// A file that the tool creates or replaces, or a folder that it writes in.
    WritePath, "write"
}

path_type! {
    /// A file or folder that the tool edits, moves or deletes.
    ReadWritePath, "read-write"
}
