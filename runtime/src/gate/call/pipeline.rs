//! Queued reads of small files, sent to their worker together so that neither process waits for the other.
//!
//! The steps are those of [`pass`](super::pass). But each call runs with only the files that travel with it, and
//! counts only if it ends cleanly. Any other has changed nothing and shown nothing, and goes the ordinary way instead.

use std::sync::Arc;
use std::time::{Duration, Instant};

use paperclip_guardrails::Effect;

use super::{Answered, Mode, Passage};
use crate::error::Error;
use crate::files::broker::Touched;
use crate::files::changes::Changes;
use crate::gate::decide::{Decision, decide};
use crate::gate::record::{Author, CallRecord};
use crate::gate::{Core, execute, recover};
use crate::sandbox::process::Worker;
use crate::sandbox::protocol::{Failure, FromWorker, Order};
use crate::tokens::session::Identity;
use crate::tools::{Code, WasmTool};
use crate::validator::Call;

/// The orders must fit the socket's buffer, as the worker may be waiting to send a result and not reading.
const MOST_BYTES_QUEUED: usize = 96 << 10;
/// What the kernel counts for a message beside its bytes.
const COST_OF_AN_ORDER: usize = 1 << 10;
const PATIENCE: Duration = Duration::from_millis(50);

/// A call whose order is with the worker.
struct Sent<'a> {
    passage: Passage<'a>,
    args: String,
    paths: Vec<String>,
    deadline: Instant,
}

/// Answers as many calls from the start of `calls` as it can.
pub(in crate::gate) fn pass_leading(
    core: &Arc<Core>,
    author: &Author,
    identity: &Identity,
    mut calls: Vec<Call>,
) -> Result<Vec<Answered>, Error> {
    core.log.check_healthy()?;
    recover::if_interrupted(core)?;
    let tool =
        calls.first().and_then(|call| core.tools.get(&call.tool)).filter(|tool| tool.manifest.read_only);
    let Some((tool, Code::Wasm(wasm))) = tool.map(|tool| (tool, &tool.code)) else { return Ok(Vec::new()) };
    let owner = execute::owner(tool, identity.session());
    let Some(mut worker) = core.sandbox.idle_worker(&owner) else { return Ok(Vec::new()) };

    let mut room = if worker.asked_nothing { MOST_BYTES_QUEUED } else { 0 };
    let same_tool = calls.iter_mut().take_while(|call| call.tool == tool.manifest.name);
    let sent: Vec<_> = same_tool
        .map_while(|call| send(core, author, identity, call, wasm, &mut worker, &mut room))
        .collect();

    let (expected, mut answered) = (sent.len(), Vec::new());
    for (call, Sent { mut passage, args, paths, deadline }) in calls.into_iter().zip(sent) {
        worker.channel.deadline = Some(deadline.min(Instant::now() + PATIENCE));
        let Ok(FromWorker::Finished(finished @ (Ok(_) | Err(Failure::Error(_))))) = worker.channel.receive()
        else {
            break;
        };
        drop(passage.record.verdict(identity, &call, &args, &paths, &passage.judgement, true)?);
        let ran = execute::result(finished, tool, &wasm.limits).map(|output| (output, Changes::default()));
        let ending = passage.settle(ran, &call.id)?;
        let (judgement, record) = passage.close(&ending)?;
        answered.push(Answered { call, judgement, ending, record });
    }
    if answered.len() == expected {
        core.sandbox.pool.put(owner, worker);
    }
    Ok(answered)
}

/// Gives `None`, with nothing sent, unless the call is allowed and all that it names can go with it.
fn send<'a>(
    core: &'a Arc<Core>,
    author: &'a Author,
    identity: &Identity,
    call: &mut Call,
    wasm: &WasmTool,
    worker: &mut Worker,
    room: &mut usize,
) -> Option<Sent<'a>> {
    *room = room.checked_sub(COST_OF_AN_ORDER)?;
    let Decision { mut judgement, paths, permit } = decide(core, identity, call);
    let permit = permit.ok().filter(|_| judgement.effect == Effect::Allow)?;
    let (args, record, mut touched) =
        (call.args.to_string(), CallRecord::new(core, author), Touched::default());

    let to_read = execute::files_to_send(&permit, worker);
    let mut broker =
        execute::broker(core, &record, permit, wasm, &args, &mut judgement, &mut touched).ok()?;
    let (files, deadline) = (broker.read_ahead(&to_read), broker.deadline);
    let bytes = args.len() + files.iter().map(|(path, contents)| path.len() + contents.len()).sum::<usize>();
    *room = room.checked_sub(bytes).filter(|_| files.len() == to_read.len())?;

    worker.channel.deadline = Some(Instant::now() + PATIENCE);
    // A failure shows when the result is awaited, and the worker is then dropped.
    let _ = worker.channel.send(&Order::Call { tool: &wasm.export, args: &args, files, may_ask: false });
    let passage = Passage { core, record, mode: Mode::Apply, judgement, touched, workspace: None };
    Some(Sent { passage, args, paths, deadline })
}
