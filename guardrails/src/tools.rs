//! The `tools` list of a rule.

use serde_saphyr::Spanned;

use crate::error::Fault;
use crate::glob::{self, Part};

/// Tool names and globs, less the `!` exclusions. With no entries it is every tool.
#[derive(Debug, Default)]
pub(crate) struct ToolSet {
    pub entries: Vec<ToolEntry>,
}

#[derive(Debug)]
pub(crate) struct ToolEntry {
    pub text: Spanned<String>,
    pub part: Part,
    pub excludes: bool,
}

impl ToolSet {
    pub fn compile(globs: &[Spanned<String>]) -> Result<ToolSet, Fault> {
        let mut entries = Vec::new();
        for written in globs {
            let invalid = |problem: String| Fault::at(written, glob::invalid(&written.value, &problem));
            let (excludes, names) = glob::split_exclusion(&written.value);
            for name in glob::alternatives(names).map_err(invalid)? {
                let part = Part::parse(&name).map_err(invalid)?;
                let text = Spanned::new(name, written.referenced, written.defined);
                entries.push(ToolEntry { text, part, excludes });
            }
        }
        match globs.first() {
            Some(first) if entries.iter().all(|entry| entry.excludes) => {
                Err(Fault::at(first, format!("{}, such as \"*\"", glob::ONLY_EXCLUSIONS)))
            }
            _ => Ok(ToolSet { entries }),
        }
    }

    pub fn covers(&self, tool: &str) -> bool {
        let any = |excludes| {
            self.entries.iter().any(|entry| entry.excludes == excludes && entry.part.matches(tool))
        };
        self.entries.is_empty() || (any(false) && !any(true))
    }

    /// The tools covered, if the list is nothing but their names.
    pub fn names(&self) -> Option<impl Iterator<Item = &str>> {
        let is_name = |entry: &ToolEntry| !entry.excludes && matches!(entry.part, Part::Literal(_));
        let only_names = !self.entries.is_empty() && self.entries.iter().all(is_name);
        only_names.then(|| self.entries.iter().map(|entry| entry.text.value.as_str()))
    }
}
