//! What the linter reports.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Serialize, Serializer};
use serde_saphyr::Location;

use crate::LoadError;
use crate::error::suggest;

/// One fault in a policy. It displays as `problem; remedy`, and its text may hold control characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// Where it is. A file that cannot be read as text has no places.
    pub place: Option<Place>,
    /// Its kind.
    pub code: Code,
    /// How bad it is.
    pub severity: Severity,
    /// The id of the rule that it is in, if any.
    pub rule: Option<String>,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

/// A stretch of a file. It displays as `FILE:LINE:COLUMN`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    /// The name of the [`Source`](crate::Source).
    pub file: String,
    /// From 1.
    pub line: usize,
    /// In characters, from 1.
    pub column: usize,
    /// In characters.
    pub length: usize,
}

/// How bad a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The policy is refused, or a rule surely cannot work.
    Error,
    /// It works, but probably not as meant.
    Warning,
}

macro_rules! codes {
    ($($variant:ident $name:literal $summary:literal)*) => {
        /// A kind of finding. The names are stable.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $summary] $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Code] = &[$(Code::$variant),*];

            /// Its name in reports.
            pub fn as_str(self) -> &'static str {
                match self { $(Code::$variant => $name,)* }
            }

            /// A sentence that says what it is about.
            pub fn summary(self) -> &'static str {
                match self { $(Code::$variant => $summary,)* }
            }
        }
    };
}

codes! {
    Invalid "invalid" "A file does not load."
    UnknownTool "unknown-tool" "A rule names a tool that does not exist."
    UnknownArgument "unknown-argument" "A rule names an argument that its tools do not have."
    TypeMismatch "type-mismatch" "A test does not fit the argument's schema."
    NeverMatches "never-matches" "A rule, or a field of it, can never match."
    Misleading "misleading" "A `read`, a `write` or an `http` does something other than it seems to."
    NoFiles "no-files" "A tool is permitted, but none of the files that it needs."
    NoNetwork "no-network" "The tool `fetch` is permitted, but no request."
    Shadowed "shadowed" "A stricter rule matches all that a rule, its paths or one of its `http` entries do."
    Duplicate "duplicate" "Two rules are the same."
    Redundant "redundant" "A wider rule has the same effect."
    UnusedName "unused-name" "No rule uses a list or a set of paths."
    WideGrant "wide-grant" "A grant covers the home folder, a folder above the workspace, writing among programs and settings, or hosts that anyone can own."
    ExposedSecret "exposed-secret" "A file that usually holds secrets can be read."
    ExposedSettings "exposed-settings" "A file that other programs run can be written."
    PlainHttp "plain-http" "A request can leave this machine unencrypted."
    Unanchored "unanchored" "A regular expression in an allow accepts any text around its match."
}

impl Finding {
    /// The finding for a file that could not be read, given `problem; remedy`.
    pub fn unreadable(message: &str) -> Finding {
        Finding::new(Code::Invalid, Severity::Error, None, message)
    }

    pub(super) fn new(code: Code, severity: Severity, place: Option<Place>, text: &str) -> Finding {
        let (message, remedy) = text.rsplit_once("; ").unwrap_or((text, "correct this, and lint again"));
        Finding { place, code, severity, rule: None, message: message.into(), remedy: remedy.into() }
    }
}

impl From<&LoadError> for Finding {
    fn from(error: &LoadError) -> Finding {
        let (file, fault) = error.parts();
        Finding::new(Code::Invalid, Severity::Error, Some(Place::new(file, &fault.location)), &fault.message)
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message, self.remedy)
    }
}

impl Place {
    pub(super) fn new(file: &str, location: &Location) -> Place {
        let [line, column] = [location.line(), location.column()].map(|number| number.max(1) as usize);
        Place { file: file.into(), line, column, length: location.span().len() as usize }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

impl Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl FromStr for Code {
    type Err = String;

    fn from_str(name: &str) -> Result<Code, String> {
        let names: Vec<_> = Code::ALL.iter().map(|code| code.as_str()).collect();
        let found = Code::ALL.iter().find(|code| code.as_str() == name);
        found.copied().ok_or_else(|| format!("there is no such code; {}", suggest(name, &names)))
    }
}
