//! One rule, checked and compiled.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;

use crate::args::ArgMatcher;
use crate::error::Fault;
use crate::paths::{PathSet, Subject};
use crate::regexp::Regexp;
use crate::syntax::{self, Field, RuleSyntax, Texts};
use crate::tools::ToolSet;
use crate::yaml::BLANK;
use crate::{Anchors, Source};

/// What a rule does with what it matches. The stricter effect is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// Run it, and apply its changes.
    Allow,
    /// Run it, list its changes and discard them.
    DryRun,
    /// Refuse it.
    Block,
}

impl Effect {
    /// The word that policies use.
    pub fn as_str(self) -> &'static str {
        match self {
            Effect::Allow => "allow",
            Effect::DryRun => "dry-run",
            Effect::Block => "block",
        }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub id: Spanned<String>,
    pub effect: Effect,
    pub tools: ToolSet,
    pub read: Option<PathSet>,
    pub write: Option<PathSet>,
    pub args: Vec<ArgMatcher>,
    pub content: Option<Regexp>,
    pub reason: Option<String>,
    pub source: Arc<Source>,
}

impl Rule {
    pub fn compile(written: RuleSyntax, source: &Arc<Source>, anchors: &Anchors) -> Result<Rule, Fault> {
        check_fields(&written)?;
        let effect = written.effect.value;
        let paths = |field: Field<Texts>| {
            field.0.map(|globs| PathSet::compile(&syntax::items(globs)?, effect, anchors)).transpose()
        };
        let args = written.args.0.into_iter().flat_map(|entries| entries.value.0);
        Ok(Rule {
            id: written.id,
            effect,
            tools: ToolSet::compile(&written.tools.0.map(syntax::items).transpose()?.unwrap_or_default())?,
            read: paths(written.read)?,
            write: paths(written.write)?,
            args: args
                .map(|(name, matcher)| ArgMatcher::compile(name, matcher, effect, anchors))
                .collect::<Result<_, _>>()?,
            content: written
                .content
                .0
                .map(|content| Regexp::for_content(&content.value.matches))
                .transpose()?,
            reason: written
                .reason
                .0
                .map(|reason| reason.value.trim().to_owned())
                .filter(|text| !text.is_empty()),
            source: Arc::clone(source),
        })
    }

    pub fn permits(&self) -> bool {
        self.effect != Effect::Block
    }

    /// Whether it matches only when a file is touched.
    pub fn needs_access(&self) -> bool {
        self.read.is_some() || self.write.is_some() || self.content.is_some()
    }

    pub fn reads(&self, path: &Subject) -> bool {
        self.read.as_ref().is_some_and(|set| set.covers(path))
    }

    pub fn writes(&self, path: &Subject) -> bool {
        self.write.as_ref().is_some_and(|set| set.covers(path))
    }

    /// Its `content` expression, if that applies to `path`.
    pub fn content_at(&self, path: &Subject) -> Option<&Regexp> {
        self.content.as_ref().filter(|_| self.write.is_none() || self.writes(path))
    }
}

/// Refuses the combinations of fields that would not do what they seem to say.
fn check_fields(rule: &RuleSyntax) -> Result<(), Fault> {
    let effect = rule.effect.value;
    if rule.id.value.trim().is_empty() {
        return Err(Fault::at(&rule.id, BLANK));
    }
    if rule.id.value.contains(char::is_control) {
        return Err(Fault::at(
            &rule.id,
            "this id has a line break or a control character; keep it to plain text",
        ));
    }
    if effect != Effect::Block && rule.tools.0.is_none() {
        let message =
            format!("a rule with effect `{effect}` must name its tools; add `tools`, with \"*\" for all");
        return Err(Fault::at(&rule.effect, message));
    }
    if let Some(args) = rule.args.0.as_ref().filter(|args| args.value.0.is_empty()) {
        return Err(Fault::at(args, "`args` is empty; name an argument, or remove it"));
    }
    match (&rule.content.0, &rule.read.0, &rule.write.0) {
        (Some(_), Some(read), _) => Err(Fault::at(
            read,
            "`content` judges what is written, never what is read; use `write` for its paths",
        )),
        (Some(content), _, None) if effect == Effect::Allow => {
            Err(Fault::at(content, "`content` alone grants no files; add `write` to say where it is allowed"))
        }
        _ => Ok(()),
    }
}
