//! All that the calls of one plan are taken under.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use paperclip_guardrails::{Caller, History, Noted};

use super::Core;
use super::call::{self, Answered};
use super::in_force::InForce;
use super::record::Author;
use crate::error::{Error, Problem};
use crate::files::layer::Layer;
use crate::files::scope::Project;
use crate::files::tree::Tree;
use crate::store::Slot;
use crate::tokens::session::Identity;
use crate::tools::{Runner, Tool};
use crate::validator::Call;

pub(super) struct Context {
    pub(super) core: Arc<Core>,
    pub(super) in_force: Arc<InForce>,
    pub(super) author: Arc<Author>,
    pub(super) identity: Arc<Identity>,
    pub(super) mode: Mode,
    pub(super) runner: Option<Runner>,
    /// An earlier call of the plan was not done, so this one may change nothing.
    pub(super) after_setback: bool,
    /// Of the earlier calls' results and diffs.
    pub(super) bytes_answered: usize,
    /// The plan has waited for a person, and its caller may have gone meanwhile.
    pub(super) has_waited: Cell<bool>,
    /// The token has expired during a wait, which blocks the rest of the plan.
    pub(super) expiry: Option<Problem>,
    pub(super) rehearsal: Rehearsal,
}

/// What may become of a permitted call's effects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Apply,
    /// Nothing is applied, but later calls go on as if every preview had been.
    Preview,
    /// Only the verdicts are wanted.
    Check,
    /// As `Check`, and what each verdict rests on is kept.
    Trial,
}

/// What would be so, had the earlier calls been applied. It stays empty in [`Mode::Apply`].
#[derive(Default)]
pub(super) struct Rehearsal {
    pub(super) files: Option<Layer>,
    pub(super) bytes_written: u64,
    /// A copy of the session's, once it has been needed.
    pub(super) history: RefCell<Option<History>>,
    pub(super) now: Option<Timestamp>,
    pub(super) caller: Option<Caller>,
    /// Whether a person is taken to say yes.
    pub(super) approves: bool,
    /// Whether it tests the policy alone, and not what this project may do here.
    pub(super) is_imagined: bool,
    /// What any host name is taken to resolve to, unless it is empty.
    pub(super) addresses: Vec<IpAddr>,
}

/// Whose history of a session it is.
#[derive(Clone, Copy)]
pub(super) enum Judge {
    Live,
    Shadow,
}

impl Context {
    pub(super) fn new(
        core: &Arc<Core>,
        author: Arc<Author>,
        identity: Arc<Identity>,
        mode: Mode,
    ) -> Result<Self, Error> {
        Ok(Self {
            core: Arc::clone(core),
            in_force: core.in_force()?,
            author,
            identity,
            mode,
            runner: None,
            after_setback: false,
            bytes_answered: 0,
            has_waited: Cell::new(false),
            expiry: None,
            rehearsal: Rehearsal::default(),
        })
    }

    pub(super) fn check_not_expired(&self) -> Result<(), Problem> {
        self.expiry.clone().map_or(Ok(()), Err)
    }

    /// Takes the plan's next call through the gate.
    pub(super) fn pass(self, call: Call) -> Result<(Self, Answered), Error> {
        self.on_thread_for(&call.tool.clone(), |mut context| {
            let mut answered = call::pass(&context, call)?;
            if let Some(layer) = answered.take_layer() {
                context.rehearsal.bytes_written += layer.size();
                context.rehearsal.files.get_or_insert_default().absorb(layer);
            }
            context.after_setback |= answered.is_setback();
            context.bytes_answered += answered.size();
            Ok((context, answered))
        })
    }

    /// A Wasm tool's files are served from a thread under Landlock. A function stays on its embedder's thread.
    pub(super) fn on_thread_for<T: Send + 'static>(
        self,
        tool: &str,
        job: impl FnOnce(Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if self.core.tools.get(tool).is_none_or(|tool| !tool.is_brokered()) {
            return job(self);
        }
        Arc::clone(&self.in_force.threads).confined(move || job(self))?
    }

    /// A check or a preview runs no caller's tool, and so needs nobody to run it.
    pub(super) fn can_run(&self, tool: &Tool) -> bool {
        self.mode != Mode::Apply || tool.is_runnable(self.runner.as_ref())
    }

    pub(super) fn project(&self) -> &Project {
        &self.in_force.project
    }

    pub(super) fn tree(&self) -> Tree<'_> {
        Tree::new(&self.project().disk, self.rehearsal.files.as_ref())
    }

    pub(super) fn caller(&self) -> &Caller {
        self.rehearsal.caller.as_ref().unwrap_or(self.identity.caller())
    }

    pub(super) fn now(&self) -> Timestamp {
        self.rehearsal.now.unwrap_or_else(Timestamp::now)
    }

    /// Gives `work` the session's history, which no other call can use meanwhile, and keeps what it notes there.
    ///
    /// What reaches `synced_from` is on disk when this returns.
    pub(super) fn with_history(
        &self,
        judge: Judge,
        synced_from: Noted,
        mut work: impl FnMut(&mut History) -> Noted,
    ) -> Result<(), Error> {
        let mut rehearsed = self.rehearsal.history.borrow_mut();
        if let Some(history) = &mut *rehearsed {
            work(history);
            return Ok(());
        }
        let (store, mut noted) = (self.core.store()?, Noted::Nothing);
        let policy = if matches!(judge, Judge::Live) { "live" } else { "shadow" };
        let slot = Slot::new(self.author.keys(), "history", policy);
        store.update_history(self.identity.session(), policy, &mut |stored| {
            let mut history = stored.map(|stored| slot.open(stored)).transpose()?.unwrap_or_default();
            noted = work(&mut history);
            if self.mode != Mode::Apply {
                (*rehearsed, noted) = (Some(history), Noted::Nothing);
                return Ok(None);
            }
            (noted != Noted::Nothing).then(|| slot.seal(&history)).transpose()
        })?;
        if noted >= synced_from { store.sync() } else { Ok(()) }
    }
}
