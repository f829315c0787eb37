//! All that is known of a call that has run, in the policy's terms.

use std::sync::Arc;

use jiff::Timestamp;
use paperclip_guardrails::{Access, Caller, History, Noted, PathArg, Policy, Request, Stage, Verdict};
use serde_json::Value;

use super::context::Context;
use super::decide::Facts;
use super::in_force::InForce;
use crate::files::touched::{Accessed, Touched};
use crate::validator::Call;

/// What the verdict on one call rested on.
pub struct Evidence {
    in_force: Arc<InForce>,
    call: Observed,
    history: History,
}

/// A [`Request`] that owns its parts.
pub(crate) struct Observed {
    pub(crate) tool: String,
    pub(crate) args: Value,
    pub(crate) path_args: PathArgs,
    pub(crate) caller: Caller,
    pub(crate) session: String,
    pub(crate) now: Timestamp,
    pub(crate) accesses: Vec<Accessed>,
}

/// Each argument that holds paths, with those as they are named and as they resolve.
#[derive(Clone, Default)]
pub(crate) struct PathArgs(pub(crate) Vec<(String, Vec<String>)>);

impl Evidence {
    /// Gives `look` the policy, the call with all that it touched, and the session's history before it.
    pub fn examine<T>(&self, look: impl FnOnce(&Policy, &Request, &History) -> T) -> T {
        self.call.as_request(|request| look(&self.in_force.project.policy, request, &self.history))
    }

    pub(super) fn new(context: &Context, call: Observed, history: History) -> Self {
        Self { in_force: Arc::clone(&context.in_force), call, history }
    }
}

impl Observed {
    pub(super) fn new(context: &Context, call: &Call, facts: &Facts, touched: &Touched) -> Self {
        let accessed = |shown, access| Accessed::new(&context.project().names.undisplay(shown), access);
        let named = facts.named.iter().flat_map(|path| path.accesses());
        let opened = touched.opened.iter().map(|path| accessed(path, touched.reading(path)));
        let decisive = touched
            .decisive
            .iter()
            .map(|(path, write)| accessed(path, if *write { Access::Write } else { touched.reading(path) }));
        Self {
            tool: call.tool.clone(),
            args: call.args.clone(),
            path_args: facts.path_args.clone(),
            caller: context.caller().clone(),
            session: context.identity.session().to_owned(),
            now: facts.now,
            accesses: named
                .chain(opened)
                .chain(decisive)
                .chain(touched.changes.iter().flatten().cloned())
                .collect(),
        }
    }

    pub(crate) fn as_request<T>(&self, work: impl FnOnce(&Request) -> T) -> T {
        let Self { tool, args, path_args, caller, session, now, accesses } = self;
        let touches: Vec<_> = accesses.iter().map(Accessed::as_touch).collect();
        work(&Request {
            tool,
            args,
            paths: &path_args.borrowed(),
            caller,
            session,
            now: *now,
            touches: &touches,
        })
    }

    /// The verdict of a policy that is not in charge. Its history follows the `stages` that the call really reached.
    pub(crate) fn follow<'p>(
        &self,
        policy: &'p Policy,
        history: &mut History,
        stages: &[Stage],
    ) -> (Verdict<'p>, Noted) {
        self.as_request(|request| {
            let (seen, later) = stages.split_at(usize::from(matches!(stages.first(), Some(Stage::Seen))));
            let note = |stages: &[Stage], history: &mut History| {
                stages
                    .iter()
                    .map(|stage| policy.note(*stage, request, history))
                    .fold(Noted::Nothing, Noted::max)
            };
            let noted = note(seen, history);
            (policy.judge(request, history).0, noted.max(note(later, history)))
        })
    }
}

impl PathArgs {
    pub(crate) fn borrowed(&self) -> Vec<PathArg<'_>> {
        self.0
            .iter()
            .map(|(name, paths)| PathArg { name, paths: paths.iter().map(String::as_str).collect() })
            .collect()
    }
}
