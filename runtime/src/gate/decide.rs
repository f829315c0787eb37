//! The verdict before the run: on the call, and on each path that its arguments name.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Instant;

use jiff::Timestamp;
use paperclip_guardrails::{
    Access, Effect, History, Noted, Policy, Request, Selection, Stage, Tab, Verdict, nearest,
};
use serde_json::Value;

use super::Core;
use super::context::{Context, Judge, Mode};
use super::evidence::PathArgs;
use crate::error::{Error, Problem, quoted};
use crate::files::hard_links::{RestrictedFiles, has_several_names};
use crate::files::names::Names;
use crate::files::resolve::{LastLink, Place, resolve};
use crate::files::review::NOTHING_WRITTEN;
use crate::files::scope::{Grants, Project, built_in_block};
use crate::files::staging::Staging;
use crate::files::touched::Accessed;
use crate::judgement::{Judgement, accessing, accessing_target};
use crate::limits::Limits;
use crate::sandbox::protocol::Kind;
use crate::tokens::session::Identity;
use crate::tools::{PathAccess, Tool, needs_its_caller, values_of};
use crate::validator::Call;

pub(super) struct Decision<'g> {
    pub(super) judgement: Judgement,
    pub(super) facts: Facts<'g>,
    pub(super) permit: Result<Permit<'g>, Problem>,
}

/// Whether the gate meets a call for the first time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sight {
    First,
    Approved,
}

/// What the verdict was reached on. Most of it is empty if the call never reached the policy.
pub(super) struct Facts<'g> {
    pub(super) sight: Sight,
    pub(super) now: Timestamp,
    pub(super) named: Rc<[Named<'g>]>,
    pub(super) path_args: PathArgs,
    pub(super) rules: Selection,
    pub(super) uses_history: bool,
    /// Where the history stood before the tool ran.
    pub(super) began: u64,
    /// Kept only in a trial.
    pub(super) history: Option<History>,
}

/// A call that may run, with all that it may touch. Only [`decide`] makes one.
#[must_use]
pub(crate) struct Permit<'g> {
    tool: &'g Tool,
    grants: Grants,
    named: Rc<[Named<'g>]>,
}

/// One path in an argument.
pub(super) struct Named<'g> {
    pub(super) argument: &'g str,
    pub(super) given: String,
    pub(super) access: PathAccess,
    pub(super) absolute: PathBuf,
    /// Where it leads, or why that is not known.
    target: std::io::Result<Place>,
}

/// Completes the call's arguments with the schema's defaults, and judges the result.
///
/// `tab` is what the call was charged before it was held.
pub(super) fn decide<'g>(context: &'g Context, call: &mut Call, sight: Sight, tab: &Tab) -> Decision<'g> {
    let _step = tracing::trace_span!("decide").entered();
    let mut facts = Facts {
        sight,
        now: context.now(),
        named: Rc::default(),
        path_args: PathArgs::default(),
        rules: Selection::default(),
        uses_history: false,
        began: 0,
        history: None,
    };
    let checked = find_tool(context, &call.tool).and_then(|tool| {
        tool.complete_args(&mut call.args)?;
        facts.named = named_paths(context, tool, &call.args)?.into();
        select(context, call, tab, &mut facts).map(|()| tool).map_err(|error| Problem::from(&error))
    });
    let tool = match checked {
        Ok(tool) => tool,
        Err(problem) => {
            return Decision { judgement: Judgement::refusal(&problem), facts, permit: Err(problem) };
        }
    };

    let (project, rules, named) = (context.project(), facts.rules.clone(), Rc::clone(&facts.named));
    let verdict = project.policy.judge_call(&rules);
    let mut judgement = Judgement::new(Verdict { reason: rules.failure().or(verdict.reason), ..verdict });
    if tool.is_remote() && verdict.rule.is_none() && !project.policy.could_permit(&call.tool) {
        let (name, why) = (&call.tool, "a remote server's tool is allowed only by a rule that names it");
        let rule = format!("{{ id: use-{name}, effect: allow, tools: [{name}] }}");
        judgement = Judgement::on(verdict, format!("this call: {why}, such as `{rule}`"));
    }
    judgement.approved = sight == Sight::Approved || context.rehearsal.approves;
    named.iter().for_each(|path| judge_named(project, &rules, path, &mut judgement));

    let narrowed =
        tool.manifest.paths.as_ref().map(|_| named.iter().flat_map(|path| held(context, path)).collect());
    let grants =
        Grants { rules, paths: narrowed, readable: judgement.effect, writes: !tool.manifest.read_only };
    if !tool.is_brokered() && judgement.effect != Effect::Block {
        judge_unbrokered(project, &grants, &named, &mut judgement);
    }
    let permit = if judgement.effect == Effect::Block {
        Err(judgement.as_problem())
    } else {
        Ok(Permit { tool, grants, named })
    };
    Decision { judgement, facts, permit }
}

impl Facts<'_> {
    /// Where each path in the arguments leads.
    pub(super) fn targets(&self) -> Vec<String> {
        self.named.iter().map(|path| path.real().to_string_lossy().into_owned()).collect()
    }

    /// Those paths as they are named, and as they are shown.
    pub(super) fn shown(&self, names: &Names) -> Vec<String> {
        self.named.iter().map(|path| names.display(&path.absolute)).collect()
    }

    /// Those that are folders and are only read, as they are shown.
    pub(super) fn folders(&self, names: &Names) -> impl Iterator<Item = String> {
        let folders = self.named.iter().filter(|path| path.kinds_of_access() == [Access::List]);
        folders.flat_map(Named::forms).map(|path| names.display(path))
    }

    /// Those that go through a link, with where they lead, as they are shown.
    pub(super) fn links(&self, names: &Names) -> BTreeMap<String, String> {
        let linked = self.named.iter().filter(|path| *path.real() != path.absolute);
        linked.map(|path| (names.display(&path.absolute), names.display(path.real()))).collect()
    }
}

impl<'g> Permit<'g> {
    pub(super) fn tool(&self) -> &'g Tool {
        self.tool
    }

    pub(super) fn named(&self) -> &[Named<'g>] {
        &self.named
    }

    /// See [`Selection::approve`].
    pub(super) fn approve(&mut self, rule: &str) {
        self.grants.rules.approve(rule);
    }

    pub(super) fn grants(&self) -> &Grants {
        &self.grants
    }

    pub(crate) fn into_grants(self) -> Grants {
        self.grants
    }
}

impl Named<'_> {
    pub(super) fn real(&self) -> &PathBuf {
        self.target.as_ref().map_or(&self.absolute, |target| &target.real)
    }

    /// What the call does with it, as it is named and as it resolves.
    pub(super) fn accesses(&self) -> impl Iterator<Item = Accessed> {
        self.forms().flat_map(|path| self.kinds_of_access().iter().map(|access| Accessed::new(path, *access)))
    }

    fn forms(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.absolute].into_iter().chain(Some(self.real()).filter(|real| **real != self.absolute))
    }

    fn kinds_of_access(&self) -> &'static [Access] {
        self.access.as_accesses(self.target.as_ref().is_ok_and(|target| target.kind == Some(Kind::Folder)))
    }
}

impl Core {
    /// The tools that this caller could be permitted, and so may know of.
    pub(super) fn tools_for<'g>(
        &'g self,
        policy: &Policy,
        identity: &Identity,
    ) -> impl Iterator<Item = &'g Tool> {
        let offered = |name: &str| identity.may_run(name) && policy.could_permit(name);
        // `tools: "*"` permits `fetch`, and without `http` grants it nothing.
        let is_of_use = |tool: &Tool| !tool.is_fetch() || policy.grants_network_to(&tool.manifest.name);
        self.tools.iter().filter(move |tool| offered(&tool.manifest.name) && is_of_use(tool))
    }
}

fn find_tool<'g>(context: &'g Context, name: &str) -> Result<&'g Tool, Problem> {
    context.check_not_expired()?;
    let Context { core, identity, .. } = context;
    match core.tools.get(name) {
        Some(tool) if identity.may_run(name) && context.can_run(tool) => Ok(tool),
        Some(_) if identity.may_run(name) => Err(needs_its_caller(name)),
        Some(_) => {
            Err(Problem::new("out_of_scope", format!("The caller's token has no scope for `{name}`.")))
        }
        None if let Some(problem) = core.tools.absence_of(name) => Err(problem),
        None => {
            let offered =
                core.tools_for(&context.project().policy, identity).map(|tool| tool.manifest.name.as_str());
            let hint =
                nearest(name, offered).map(|near| format!(" Did you mean `{near}`?")).unwrap_or_default();
            Err(Problem::new("unknown_tool", format!("There is no tool {}.{hint}", quoted(name))))
        }
    }
}

fn named_paths<'g>(context: &Context, tool: &'g Tool, args: &Value) -> Result<Vec<Named<'g>>, Problem> {
    const MOST_PATHS: usize = 10_000;
    let invalid = |why: String| Problem::new("invalid_arguments", why);
    let (project, disk, mut named) = (context.project(), Staging::new(context.tree()), Vec::new());
    for (argument, &access) in tool.manifest.paths.iter().flatten() {
        let values = values_of(args, argument);
        if values.len() > MOST_PATHS {
            return Err(invalid(format!("`{argument}` can name at most {MOST_PATHS} paths.")));
        }
        for value in values {
            let given = value.as_str().ok_or_else(|| invalid(format!("`{argument}` must be a path.")))?;
            let absolute =
                project.names.absolute(given).map_err(|why| invalid(format!("{}: {why}.", quoted(given))))?;
            let target = resolve(&disk, &absolute, LastLink::Follow);
            named.push(Named { argument, given: given.to_owned(), access, absolute, target });
        }
    }
    Ok(named)
}

/// The policy's `args` matchers see each path as it is named and as it resolves, never as it was typed.
fn select(context: &Context, call: &Call, tab: &Tab, facts: &mut Facts) -> Result<(), Error> {
    let argument = |paths: &[Named]| {
        let forms = paths.iter().flat_map(Named::forms).map(|path| path.to_string_lossy().into_owned());
        Some((paths.first()?.argument.to_owned(), forms.collect()))
    };
    facts.path_args.0 =
        facts.named.chunk_by(|one, next| one.argument == next.argument).filter_map(argument).collect();
    let (policy, paths, is_first) =
        (&context.project().policy, facts.path_args.borrowed(), facts.sight == Sight::First);
    let (caller, session) = (context.caller(), context.identity.session());
    let request = Request {
        tool: &call.tool,
        args: &call.args,
        paths: &paths,
        caller,
        session,
        now: facts.now,
        touches: &[],
        requests: &[],
    };

    facts.uses_history = policy.uses_history(&call.tool);
    let mut select = |history: &mut History| {
        let noted = if is_first && facts.uses_history {
            policy.note(Stage::Seen, &request, history)
        } else {
            Noted::Nothing
        };
        (facts.rules, facts.began) =
            (policy.select(&request, &history.without(tab, &call.tool)), history.moment());
        facts.history = (context.mode == Mode::Trial).then(|| history.clone());
        noted
    };
    if facts.uses_history {
        return context.with_history(Judge::Live, Noted::Marked, select);
    }
    select(&mut History::default());
    Ok(())
}

fn judge_named(project: &Project, rules: &Selection, path: &Named, judgement: &mut Judgement) {
    let shown = || project.names.display(&path.absolute);
    for &access in path.kinds_of_access() {
        match &path.target {
            Ok(target) if target.real == path.absolute => {
                judgement
                    .tighten(project.judge_real(rules, &target.real, access), || accessing(access, &shown()));
            }
            target => {
                judgement.tighten(project.judge_name(rules, &path.absolute, access), || {
                    accessing(access, &shown())
                });
                let verdict = match target {
                    Ok(target) => project.judge_real(rules, &target.real, access),
                    Err(_) => built_in_block(
                        "It cannot be followed: it has a loop of links, a name that is too long, or a closed folder.",
                    ),
                };
                judgement.tighten(verdict, || accessing_target(access, &shown()));
            }
        }
    }
}

/// A function opens its paths by itself, so what the broker would judge later is judged now.
fn judge_unbrokered(project: &Project, grants: &Grants, named: &[Named], judgement: &mut Judgement) {
    let deadline = Instant::now() + Limits::default().wall_time;
    let restricted = LazyCell::new(|| RestrictedFiles::find(project, grants, deadline));
    for path in named {
        let shown = || project.names.display(&path.absolute);
        if path.access != PathAccess::Read {
            // What it will write is not known, so a rule that grants only certain contents grants it nothing.
            let verdict =
                project.policy.judge_write(&grants.rules, &path.real().to_string_lossy(), &NOTHING_WRITTEN);
            judgement.tighten(verdict, || accessing(Access::Write, &shown()));
        }
        if let Some(file) = project.disk.metadata(path.real()).ok().flatten().filter(has_several_names)
            && let Some(verdict) = match &*restricted {
                Ok(files) => files.verdict(&file).map(|(verdict, _)| verdict),
                Err(_) => Some(built_in_block("The search for its other names failed.")),
            }
        {
            judgement.tighten(verdict, || accessing_target(Access::Read, &shown()));
        }
    }
}

/// Where the path leads, and if it is a link that may be moved or deleted, the link itself.
fn held(context: &Context, path: &Named) -> impl Iterator<Item = (PathBuf, bool)> + use<> {
    let writable = path.access != PathAccess::Read;
    let link = (writable && *path.real() != path.absolute)
        .then(|| resolve(&Staging::new(context.tree()), &path.absolute, LastLink::Keep).ok())
        .flatten();
    [path.real().clone()].into_iter().chain(link.map(|link| link.real)).map(move |real| (real, writable))
}
