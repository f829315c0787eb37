//! The verdict before the run: on the call, and on each path that its arguments name.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::time::Instant;

use paperclip_guardrails::{Access, Effect, PathArg, Selection, nearest};
use serde_json::Value;

use super::Core;
use crate::error::{Problem, quoted};
use crate::files::changes::NOTHING_WRITTEN;
use crate::files::hard_links::{RestrictedFiles, has_several_names};
use crate::files::resolve::{LastLink, Place, resolve};
use crate::files::scope::{Grants, Project, built_in_block};
use crate::files::staging::Staging;
use crate::judgement::{Judgement, accessing, accessing_target};
use crate::limits::Limits;
use crate::sandbox::protocol::Kind;
use crate::tokens::session::Identity;
use crate::tools::{Code, PathAccess, Tool};
use crate::validator::Call;

pub(super) struct Decision<'g> {
    pub(super) judgement: Judgement,
    /// The paths that the arguments name, for the log.
    pub(super) paths: Vec<String>,
    pub(super) permit: Result<Permit<'g>, Problem>,
}

/// A call that may run, with all that it may touch. Only [`decide`] makes one.
#[must_use]
pub(crate) struct Permit<'g> {
    tool: &'g Tool,
    grants: Grants,
    named: Vec<Named<'g>>,
}

/// One path in an argument.
pub(super) struct Named<'g> {
    pub(super) argument: &'g str,
    pub(super) given: String,
    pub(super) access: PathAccess,
    absolute: PathBuf,
    /// Where it leads, or why that is not known.
    target: std::io::Result<Place>,
}

/// Completes the call's arguments with the schema's defaults, and judges the result.
pub(super) fn decide<'g>(core: &'g Core, identity: &Identity, call: &mut Call) -> Decision<'g> {
    let _step = tracing::trace_span!("decide").entered();
    let refused = |problem: Problem| Decision {
        judgement: Judgement::refusal(&problem),
        paths: Vec::new(),
        permit: Err(problem),
    };
    let checked = find_tool(core, identity, &call.tool).and_then(|tool| {
        tool.complete_args(&mut call.args)?;
        Ok((tool, named_paths(&core.project, tool, &call.args)?))
    });
    let (tool, named) = match checked {
        Ok(checked) => checked,
        Err(problem) => return refused(problem),
    };

    let project = &core.project;
    let rules = select(project, call, &named);
    let mut judgement = Judgement::new(project.policy.judge_call(&rules));
    named.iter().for_each(|path| judge_named(project, &rules, path, &mut judgement));

    let paths = named.iter().map(|path| project.names.display(&path.absolute)).collect();
    let narrowed =
        tool.manifest.paths.as_ref().map(|_| named.iter().flat_map(|path| held(project, path)).collect());
    let grants =
        Grants { rules, paths: narrowed, readable: judgement.effect, writes: !tool.manifest.read_only };
    if matches!(tool.code, Code::Function(_)) && judgement.effect != Effect::Block {
        judge_unbrokered(project, &grants, &named, &mut judgement);
    }
    let permit = if judgement.effect == Effect::Block {
        Err(judgement.as_problem())
    } else {
        Ok(Permit { tool, grants, named })
    };
    Decision { judgement, paths, permit }
}

impl<'g> Permit<'g> {
    pub(super) fn tool(&self) -> &'g Tool {
        self.tool
    }

    pub(super) fn named(&self) -> &[Named<'g>] {
        &self.named
    }

    pub(crate) fn into_grants(self) -> Grants {
        self.grants
    }
}

impl Named<'_> {
    pub(super) fn real(&self) -> &PathBuf {
        self.target.as_ref().map_or(&self.absolute, |target| &target.real)
    }
}

impl Core {
    /// The tools that this caller could be permitted, and so may know of.
    pub(super) fn tools_for<'g>(&'g self, identity: &Identity) -> impl Iterator<Item = &'g Tool> {
        let offered = |name: &str| identity.may_run(name) && self.project.policy.could_permit(name);
        self.tools.iter().filter(move |tool| offered(&tool.manifest.name))
    }
}

fn find_tool<'g>(core: &'g Core, identity: &Identity, name: &str) -> Result<&'g Tool, Problem> {
    match core.tools.get(name) {
        Some(tool) if identity.may_run(name) => Ok(tool),
        Some(_) => {
            Err(Problem::new("out_of_scope", format!("The caller's token has no scope for `{name}`.")))
        }
        None => {
            let offered = core.tools_for(identity).map(|tool| tool.manifest.name.as_str());
            let hint =
                nearest(name, offered).map(|near| format!(" Did you mean `{near}`?")).unwrap_or_default();
            Err(Problem::new("unknown_tool", format!("There is no tool {}.{hint}", quoted(name))))
        }
    }
}

fn named_paths<'g>(project: &Project, tool: &'g Tool, args: &Value) -> Result<Vec<Named<'g>>, Problem> {
    const MOST_PATHS: usize = 10_000;
    let invalid = |why: String| Problem::new("invalid_arguments", why);
    let (disk, mut named) = (Staging::new(&project.disk), Vec::new());
    for (argument, &access) in tool.manifest.paths.iter().flatten() {
        let values = match args.get(argument) {
            None | Some(Value::Null) => &[],
            Some(Value::Array(values)) => values.as_slice(),
            Some(value) => std::slice::from_ref(value),
        };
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
fn select(project: &Project, call: &Call, named: &[Named]) -> Selection {
    let argument = |paths: &'_ [Named]| -> Vec<String> {
        let forms = paths.iter().flat_map(|path| {
            [Some(&path.absolute), Some(path.real()).filter(|real| **real != path.absolute)]
        });
        forms.flatten().map(|path| path.to_string_lossy().into_owned()).collect()
    };
    let groups: Vec<_> = named
        .chunk_by(|one, next| one.argument == next.argument)
        .filter_map(|paths| Some((paths.first()?.argument, argument(paths))))
        .collect();
    let path_args: Vec<_> = groups
        .iter()
        .map(|(name, paths)| PathArg { name, paths: paths.iter().map(String::as_str).collect() })
        .collect();
    let request = paperclip_guardrails::Request {
        tool: &call.tool,
        args: &call.args,
        paths: &path_args,
        caller: &Default::default(),
        session: "",
        now: jiff::Timestamp::now(),
        touches: &[],
    };
    project.policy.select(&request, &Default::default())
}

fn judge_named(project: &Project, rules: &Selection, path: &Named, judgement: &mut Judgement) {
    let shown = || project.names.display(&path.absolute);
    let is_folder = path.target.as_ref().is_ok_and(|target| target.kind == Some(Kind::Folder));
    let accesses: &[Access] = match path.access {
        PathAccess::Read if is_folder => &[Access::List],
        PathAccess::Read => &[Access::Read],
        PathAccess::Write => &[Access::Write],
        PathAccess::ReadWrite => &[Access::Write, Access::Read],
    };
    for &access in accesses {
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
                Ok(files) => files.verdict(&file),
                Err(_) => Some(built_in_block("The search for its other names failed.")),
            }
        {
            judgement.tighten(verdict, || accessing_target(Access::Read, &shown()));
        }
    }
}

/// Where the path leads, and if it is a link that may be moved or deleted, the link itself.
fn held(project: &Project, path: &Named) -> impl Iterator<Item = (PathBuf, bool)> + use<> {
    let writable = path.access != PathAccess::Read;
    let link = (writable && *path.real() != path.absolute)
        .then(|| resolve(&Staging::new(&project.disk), &path.absolute, LastLink::Keep).ok())
        .flatten();
    [path.real().clone()].into_iter().chain(link.map(|link| link.real)).map(move |real| (real, writable))
}
