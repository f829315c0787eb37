//! One rule, checked and compiled.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;

use crate::args::ArgMatcher;
use crate::condition::Condition;
use crate::error::Fault;
use crate::http::{HttpSet, Reach, Target};
use crate::names::Names;
use crate::paths::{PathSet, Subject};
use crate::regexp::Regexp;
use crate::screen::Screen;
use crate::session::SessionFields;
use crate::shapes::{self, Field, Texts};
use crate::syntax::{EffectSyntax, RuleSyntax};
use crate::tools::ToolSet;
use crate::yaml::BLANK;
use crate::{Access, Anchors, History, HttpRequest, Request, Source, Touch, Written};

/// What a rule does with what it matches. The stricter effect is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// Run it, and apply its changes.
    Allow,
    /// Hold it until a person approves.
    Ask,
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
            Effect::Ask => "ask",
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

impl From<EffectSyntax> for Effect {
    fn from(written: EffectSyntax) -> Effect {
        match written {
            EffectSyntax::Allow => Effect::Allow,
            EffectSyntax::Ask => Effect::Ask,
            EffectSyntax::DryRun => Effect::DryRun,
            EffectSyntax::Block | EffectSyntax::Redact => Effect::Block,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub id: Spanned<String>,
    /// `Block` for `redact` too, which matches a call as a block does.
    pub effect: Effect,
    pub tools: Arc<ToolSet>,
    pub read: Option<PathSet>,
    pub write: Option<PathSet>,
    pub http: Option<Box<HttpSet>>,
    pub args: Vec<ArgMatcher>,
    pub when: Option<Box<Condition>>,
    pub session: Option<Box<SessionFields>>,
    pub content: Option<Regexp>,
    /// A rule that has this takes no part in the verdicts on a call or its paths.
    pub result: Option<Box<Screen>>,
    pub reason: Option<String>,
    pub source: Arc<Source>,
}

impl Rule {
    pub fn compile(written: RuleSyntax, source: &Arc<Source>, names: &Names) -> Result<Rule, Fault> {
        check_fields(&written)?;
        check_result_and_session_fields(&written)?;
        let rule = Rule::build(written, source, names)?;
        rule.check_remembered_requests().map(|()| rule)
    }

    /// As [`Rule::compile`], whatever the combination of fields.
    pub fn build(mut written: RuleSyntax, source: &Arc<Source>, names: &Names) -> Result<Rule, Fault> {
        let effect = Effect::from(written.effect.value);
        let session = SessionFields::compile(&mut written, source, names)?;
        let paths = |field: Field<Texts>| {
            field.0.map(|globs| PathSet::compile(&shapes::items(globs)?, effect, names)).transpose()
        };
        if let Some(args) = written.args.0.as_ref().filter(|args| args.value.0.is_empty()) {
            return Err(Fault::at(args, "`args` is empty; name an argument, or remove it"));
        }
        let tools = written.tools.0.map(shapes::items).transpose()?.unwrap_or_default();
        let args = written.args.0.into_iter().flat_map(|entries| entries.value.0);
        let redacts = written.effect.value == EffectSyntax::Redact;
        let reason = written.reason.0.map(|reason| reason.value.trim().to_owned());
        Ok(Rule {
            id: written.id,
            effect,
            tools: Arc::new(ToolSet::compile(&tools, names)?),
            read: paths(written.read)?,
            write: paths(written.write)?,
            http: written
                .http
                .0
                .map(|http| HttpSet::compile(http, effect, names).map(Box::new))
                .transpose()?,
            args: args
                .map(|(name, matcher)| ArgMatcher::compile(name, matcher, effect, names))
                .collect::<Result<_, _>>()?,
            when: written.when.0.map(|text| Condition::compile(text, names).map(Box::new)).transpose()?,
            content: written
                .content
                .0
                .map(|content| Regexp::for_content(&content.value.matches))
                .transpose()?,
            result: written
                .result
                .0
                .map(|result| Screen::compile(result, redacts).map(Box::new))
                .transpose()?,
            reason: reason.filter(|text| !text.is_empty()).or_else(|| session.as_ref()?.reason(effect)),
            session,
            source: Arc::clone(source),
        })
    }

    /// A session remembers requests by their URLs, so it could not tell which of them went to a range.
    fn check_remembered_requests(&self) -> Result<(), Fault> {
        let has_budget = self.session.as_ref().is_some_and(|fields| fields.budget.is_some());
        let remembered = self.with_earlier_calls().skip(usize::from(!has_budget));
        let mut entries = remembered.flat_map(|call| &call.http).flat_map(|set| &set.included);
        entries.find(|entry| !entry.addresses.is_empty()).map_or(Ok(()), |entry| {
            let message =
                "`after`, `until` and `budget` go by URLs, and never see `addresses`; name the hosts";
            Err(Fault::at(&entry.written, message))
        })
    }

    /// The rule itself, and the calls that its `after` and `until` describe.
    pub fn with_earlier_calls(&self) -> impl Iterator<Item = &Rule> {
        std::iter::once(self).chain(self.session.iter().flat_map(|fields| fields.earlier_calls()))
    }

    /// Whether its `args` and `when` match. An error says why `when` failed.
    #[inline]
    pub fn accepts(&self, request: &Request, history: &History, anchors: &Anchors) -> Result<bool, String> {
        if !self.args.iter().all(|arg| arg.matches(request.args, request.paths, anchors)) {
            return Ok(false);
        }
        let Some(condition) = &self.when else { return Ok(true) };
        Ok(condition.test(request, history, anchors)?.satisfies(self.effect))
    }

    /// Whether it needs no access, or its `read` or `write` matches this one.
    pub fn concerns(&self, touch: &Touch, anchors: &Anchors) -> bool {
        if !self.is_on_files() {
            return !self.needs_access();
        }
        let Some(path) = &Subject::new(touch.path, anchors) else { return self.effect != Effect::Allow };
        match touch.access {
            Access::Read => self.reads(path),
            Access::Write => self.governs_write(path),
            // Passing through a folder unlocks nothing.
            Access::List | Access::CreateFolder if self.effect == Effect::Allow => false,
            Access::List => self.reads(path),
            Access::CreateFolder => self.governs_write(path),
        }
    }

    /// Whether its `http` matches a request, whatever address that goes to.
    pub fn concerns_request(&self, request: &HttpRequest) -> bool {
        self.http.is_some() && self.governs_request(&Target::new(request, None))
    }

    /// Whether its `http` grants or restricts a request. An `ask` and a `dry-run` do both.
    pub fn governs_request(&self, target: &Target) -> bool {
        self.http.as_ref().is_some_and(|set| {
            (self.permits() && set.covers(target, Reach::Narrow))
                || (self.effect != Effect::Allow && set.covers(target, Reach::Wide))
        })
    }

    /// Its `http`, if that grants anything.
    pub fn granted_requests(&self) -> Option<&HttpSet> {
        self.http.as_deref().filter(|set| self.permits() && !self.is_lenient_limit() && set.has_destination())
    }

    /// Whether it matches a write to `path`, whatever is written.
    pub fn governs_write(&self, path: &Subject) -> bool {
        self.content.is_none() && (self.writes(path) || (!self.permits() && self.reads(path)))
    }

    /// Whether it has `args` or `when`.
    pub fn tests_the_call(&self) -> bool {
        !self.args.is_empty() || self.when.is_some()
    }

    /// Whether it depends on nothing but the tool, the paths and the requests.
    pub fn is_unconditional(&self) -> bool {
        !self.tests_the_call() && self.session.is_none() && self.result.is_none() && self.content.is_none()
    }

    /// Its `read` and `write`, each with its name.
    pub fn path_sets(&self) -> impl Iterator<Item = (&'static str, &PathSet)> {
        let sets = [("read", &self.read), ("write", &self.write)];
        sets.into_iter().filter_map(|(field, set)| Some((field, set.as_ref()?)))
    }

    pub fn permits(&self) -> bool {
        self.effect != Effect::Block
    }

    /// Whether it asks or previews past a `budget` or `repeats`, which restricts and grants nothing.
    pub fn is_lenient_limit(&self) -> bool {
        self.permits() && self.session.as_ref().is_some_and(|it| it.budget.is_some() || it.repeats.is_some())
    }

    /// Whether it matches only when a file is touched or a request is made.
    pub fn needs_access(&self) -> bool {
        self.is_on_files() || self.http.is_some()
    }

    /// Whether it has `read`, `write` or `content`.
    pub fn is_on_files(&self) -> bool {
        self.read.is_some() || self.write.is_some() || self.content.is_some()
    }

    pub fn reads(&self, path: &Subject) -> bool {
        self.read.as_ref().is_some_and(|set| set.covers(path))
    }

    pub fn writes(&self, path: &Subject) -> bool {
        self.write.as_ref().is_some_and(|set| set.covers(path))
    }

    /// Whether a change to `path`, perhaps by a move from `origin`, brings in a match of its `content`.
    pub fn brings_in(&self, path: &Subject, origin: Option<&Subject>, written: &Written) -> bool {
        let Some(content) = self.content_at(path) else { return false };
        origin.is_none_or(|origin| self.content_at(origin).is_none())
            && content.is_brought_in(written.before, written.after).unwrap_or(self.effect != Effect::Allow)
    }

    /// Its `content` expression, if that applies to `path`.
    pub fn content_at(&self, path: &Subject) -> Option<&Regexp> {
        self.content.as_ref().filter(|_| self.write.is_none() || self.writes(path))
    }
}

/// Refuses the combinations of fields that would not do what they seem to say.
fn check_fields(rule: &RuleSyntax) -> Result<(), Fault> {
    let effect = Effect::from(rule.effect.value);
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
    if let (Some(_), Some(http)) = (&rule.content.0, &rule.http.0) {
        let message = "`content` judges files, never what is sent; test the tool's arguments with `args`";
        return Err(Fault::at(http, message));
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

fn check_result_and_session_fields(rule: &RuleSyntax) -> Result<(), Fault> {
    let effect = rule.effect.value;
    let has_files = rule.read.0.is_some() || rule.write.0.is_some() || rule.content.0.is_some();
    match &rule.result.0 {
        None if effect == EffectSyntax::Redact => {
            return Err(Fault::at(&rule.effect, "`redact` must say what to hide; add `result`"));
        }
        Some(_) if !matches!(effect, EffectSyntax::Redact | EffectSyntax::Block) => {
            return Err(Fault::at(
                &rule.effect,
                "a rule on `result` permits nothing; use `redact` or `block`",
            ));
        }
        Some(result) if has_files || rule.http.0.is_some() => {
            let message = "`result` cannot be combined with `read`, `write`, `http` or `content`; \
                           narrow it with `tools`, `args` or `when`";
            return Err(Fault::at(result, message));
        }
        _ => {}
    }
    let Some(field) = rule.session_field() else { return Ok(()) };
    let name = field.value;
    let message = if rule.result.0.is_some() || rule.content.0.is_some() {
        format!("`{name}` cannot be combined with `content` or `result`; write two rules")
    } else if effect == EffectSyntax::Allow && name != "after" {
        format!(
            "`{name}` says when to restrict, so it cannot be in an `allow`; move it to a `block` or an `ask`"
        )
    } else {
        return Ok(());
    };
    Err(Fault::at(&field, message))
}
