//! Reverting the file changes of calls. It is the operator's act, so no policy is asked.

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use paperclip_audit::{Log, Receipt, SessionKeys};
use paperclip_guardrails::{Anchors, Effect, History, Policy, Request, Source};
use serde::{Deserialize, Serialize};

use crate::digest;
use crate::error::{Error, Problem, quoted};
use crate::files::apply::{Apply, explain};
use crate::files::changes::{Changes, Listed};
use crate::files::disk::Disk;
use crate::files::journal::{Journal, Locked};
use crate::files::layer::Layer;
use crate::files::names::Names;
use crate::files::protected::Protected;
use crate::files::reversal::Reversal;
use crate::files::review::Review;
use crate::files::scope::{Grants, Project};
use crate::files::steps::Obstacle;
use crate::files::touched::Touched;
use crate::files::tree::Tree;
use crate::gate::record::{Author, CallRecord};
use crate::gate::recover;
use crate::judgement::Judgement;
use crate::limits::Limits;
use crate::report::{Change, Status};
use crate::state::State;
use crate::store::{Kept, Slot, Store, UndoLimits};
use crate::tokens::session::this_user;

/// SQLite's largest value is a gigabyte.
const MOST_KEPT_OF_A_CALL: u64 = 512 << 20;

/// A call whose changes are still kept.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Undoable {
    /// Its id in the log.
    pub call: String,
    /// The session that made it.
    pub session: String,
    /// When it was applied.
    pub applied: Timestamp,
    #[serde(skip)]
    place: i64,
}

/// What became of the undo of one call.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Undone {
    /// The id in the log of the call that was to be reverted.
    pub call: String,
    /// That call's tool.
    pub tool: String,
    /// `done`, `previewed`, or `failed` with nothing changed.
    pub status: Status,
    /// What the undo changed, or would.
    pub changes: Vec<Change>,
    /// Why it failed: `conflict` if someone has edited a file since, and `not_kept` past the size limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
    /// The undo's last record, and a signed checkpoint that covers it.
    pub receipt: Receipt,
}

#[derive(Serialize, Deserialize)]
struct Data {
    workspace: PathBuf,
    tool: String,
    /// Or why there is none.
    reversal: Result<Reversal, String>,
}

/// Stores what it takes to revert changes that are about to be applied.
pub(crate) fn keep(
    store: &dyn Store,
    limits: UndoLimits,
    project: &Project,
    record: &CallRecord,
    tool: &str,
    changes: &Changes,
) -> Result<(), Error> {
    let (slot, room) = (Slot::new(record.keys(), "undo", record.id()), limits.bytes.min(MOST_KEPT_OF_A_CALL));
    let seal = |reversal| {
        slot.seal_packed(&Data {
            workspace: project.names.workspace.clone(),
            tool: tool.to_owned(),
            reversal,
        })
    };
    let too_large = || "what it replaced is larger than `undo.keep_at_most`".to_owned();
    let reversal =
        Reversal::of(changes, Tree::new(&project.disk, None), record.keys(), room).map_err(|cause| {
            if cause.kind() == io::ErrorKind::FileTooLarge { too_large() } else { cause.to_string() }
        });
    let data = match seal(reversal) {
        Ok(data) if data.len() as u64 <= room => data,
        Ok(_) => seal(Err(too_large()))?,
        Err(_) => seal(Err("a name in it is not UTF-8".into()))?,
    };
    let (call, session) = (record.id().to_owned(), record.session().to_owned());
    store.keep_undo(&Kept { place: 0, call, session, applied: Timestamp::now() }, &data, limits)
}

impl State {
    /// The calls that changed files and have not been undone, newest first, as far as the limits keep them.
    pub fn undoable(&self) -> Result<Vec<Undoable>, Error> {
        let kept = self.existing_store()?.map(|store| store.kept(Timestamp::now())).transpose()?;
        let undoable = |Kept { place, call, session, applied }| Undoable { call, session, applied, place };
        Ok(kept.into_iter().flatten().map(undoable).collect())
    }

    /// Reverts these calls in turn, each wholly or not at all, and stops at the first that cannot be.
    ///
    /// Give them newest first. A file that someone has edited since is never overwritten.
    pub fn undo(&self, calls: &[Undoable]) -> Result<Vec<Undone>, Error> {
        self.revert(calls, false)
    }

    /// What [`undo`](Self::undo) would do now. It is logged, and changes nothing.
    pub fn preview_undo(&self, calls: &[Undoable]) -> Result<Vec<Undone>, Error> {
        self.revert(calls, true)
    }

    fn revert(&self, calls: &[Undoable], previews: bool) -> Result<Vec<Undone>, Error> {
        let Some(store) = self.existing_store()? else { return Ok(Vec::new()) };
        let (log, mut previewed, mut all) =
            (self.open_log()?, previews.then(Layer::default), Vec::<Undone>::new());
        for call in calls {
            let undone =
                self.revert_one(call, &*store, &log, &mut previewed).map_err(|error| match all.last() {
                    Some(last) if !previews => Error::Conflict(format!(
                        "the calls back to {} were undone, but then: {error}",
                        last.call
                    )),
                    _ => error,
                })?;
            if all.push_mut(undone).status == Status::Failed {
                break;
            }
        }
        Ok(all)
    }

    /// In a preview, `previewed` has the changes of the undos before this one.
    fn revert_one(
        &self,
        Undoable { call, session, place, .. }: &Undoable,
        store: &dyn Store,
        log: &Log,
        previewed: &mut Option<Layer>,
    ) -> Result<Undone, Error> {
        let author = Author::named(&this_user(), session, self)?;
        let gone = || Error::NotFound(format!("call {} can no longer be undone", quoted(call)));
        let data = store.undo_data(*place)?.ok_or_else(gone)?;
        let Data { workspace, tool, reversal } = Slot::new(author.keys(), "undo", call).open_packed(data)?;

        let (journal, project) =
            (Journal::open(self.journal_file(&workspace), &workspace)?, unbounded(&workspace)?);
        let mut locked = journal.lock()?;
        recover::settle(&mut locked, log, self)?;
        let record = CallRecord::new(log, &author, digest::random_name()?);
        drop(record.undo(call)?);

        let tree = Tree::new(&project.disk, previewed.as_ref());
        let reverted = match (stage(reversal, &project, tree, author.keys()), previewed) {
            (Ok(changes), None) => {
                apply(changes, &project, &mut locked, &record, log)?.map(|it| (Status::Done, it))
            }
            (Ok(changes), Some(previewed)) => {
                previewed.absorb(changes.layer);
                Ok((Status::Previewed, changes.listed))
            }
            (Err(problem), _) => Err(problem),
        };
        let ((status, listed), error) = match reverted {
            Ok(reverted) => (reverted, None),
            Err(problem) => ((Status::Failed, Vec::new()), Some(problem)),
        };
        let receipt = record.ended(status, Effect::Allow, None, error.as_ref())?.sync(log)?.into_receipt();
        locked.finish()?;
        if status == Status::Done {
            store.drop_undo(call)?;
        }
        let changes = listed.into_iter().map(|listed| listed.change).collect();
        Ok(Undone { call: call.clone(), tool, status, changes, error, receipt })
    }
}

fn stage(
    reversal: Result<Reversal, String>,
    project: &Project,
    tree: Tree,
    keys: &SessionKeys,
) -> Result<Changes, Problem> {
    let reversal = reversal.map_err(|why| {
        Problem::new(
            "not_kept",
            format!("It cannot be undone, as {why}. An earlier call can still be, by its id."),
        )
    })?;
    let staging = reversal.stage(tree, keys).map_err(|obstacle| edited_since(project, obstacle))?;

    let (args, caller, now) = (&serde_json::Value::Null, &Default::default(), Timestamp::now());
    let request =
        Request { tool: "undo", args, paths: &[], caller, session: "", now, touches: &[], requests: &[] };
    let rules = project.policy.select(&request, &History::default());
    let mut judgement = Judgement::new(project.policy.judge_call(&rules));
    let grants = Grants { rules, paths: None, readable: Effect::Allow, writes: true };
    let (touched, largest_loaded) = (&mut Touched::default(), Limits::default().bytes_written);
    let mut changes = Review { project, grants, keys, judgement: &mut judgement, touched, largest_loaded }
        .judge(staging)?;
    // The rule that let them through is none of the user's.
    changes.listed.iter_mut().for_each(|listed| listed.rules.clear());
    if judgement.effect == Effect::Allow { Ok(changes) } else { Err(judgement.as_problem()) }
}

fn apply(
    mut changes: Changes,
    project: &Project,
    workspace: &mut Locked,
    record: &CallRecord,
    log: &Log,
) -> Result<Result<Vec<Listed>, Problem>, Error> {
    let listed = std::mem::take(&mut changes.listed);
    let applied = match Apply::begin(project, workspace, record.origin(), changes) {
        Ok(apply) => apply.run(record.intent(Effect::Allow, None, &listed)?.sync(log)?, record.id())?,
        Err(conflict) => Err(conflict),
    };
    Ok(applied.map(|()| listed))
}

/// A project in which only Paperclip's own files are out of bounds.
fn unbounded(workspace: &Path) -> Result<Project, Error> {
    let text = "{version: 1, rules: [{id: undo, effect: allow, tools: undo, write: '/**'}]}".into();
    Ok(Project {
        policy: Policy::load(&[Source { name: "undo".into(), text }], &Anchors::default())?,
        names: Names { workspace: workspace.to_owned(), home: None, aliases: Vec::new() },
        disk: Disk::everywhere()?,
        protected: Protected::default(),
        trusted: true,
    })
}

fn edited_since(project: &Project, obstacle: Obstacle) -> Problem {
    let Obstacle::Conflict(path) = &obstacle else { return explain(project, obstacle) };
    let remedy = "Undo the later call first if one did that, or else revert it by hand.";
    let name = quoted(&project.names.display(path));
    Problem::new("conflict", format!("{name} has been changed since, and an undo would lose that. {remedy}"))
}
