//! Queued reads of small files, sent to their worker together so that neither process waits for each one.
//!
//! The steps are those of [`pass`](super::pass). But each call runs with only the files that travel with it, and
//! counts only if it ends cleanly. Any other has changed nothing and shown nothing, and goes the ordinary way instead.

use std::time::{Duration, Instant};

use paperclip_guardrails::Effect;

use super::{Answered, Passage};
use crate::error::Error;
use crate::files::changes::Changes;
use crate::gate::context::Context;
use crate::gate::{execute, recover};
use crate::sandbox::channel::STAY_AWAKE;
use crate::sandbox::process::Worker;
use crate::sandbox::protocol::{Failure, FromWorker, Order, Pace};
use crate::tools::{Code, Tool, WasmTool};
use crate::validator::Call;

/// The orders must fit the socket's buffer, as the worker may be waiting to send a result and not reading.
const MOST_BYTES_QUEUED: usize = 96 << 10;
/// What the kernel counts for a message beside its bytes.
const COST_OF_AN_ORDER: usize = 1 << 10;
const PATIENCE: Duration = Duration::from_millis(50);

/// A call whose order is on its way to the worker.
struct Sent<'a> {
    passage: Passage<'a>,
    args: String,
    deadline: Instant,
}

/// Answers as many calls from the start of `calls` as it can.
pub(in crate::gate) fn pass_leading(
    context: &Context,
    mut calls: Vec<Call>,
    pace: Pace,
) -> Result<Vec<Answered>, Error> {
    let core = &context.core;
    recover::before_a_call(core)?;
    // A call that is tried here and then again the ordinary way must not count twice.
    let is_plain =
        |tool: &&Tool| tool.manifest.read_only && !context.project().policy.uses_history(&tool.manifest.name);
    let tool = calls.first().and_then(|call| core.tools.get(&call.tool)).filter(is_plain);
    let Some((tool, Code::Wasm(wasm))) = tool.map(|tool| (tool, &tool.code)) else { return Ok(Vec::new()) };
    let owner = execute::owner(tool, context.identity.session());
    let Some(mut worker) = core.sandbox.idle_worker(&owner) else { return Ok(Vec::new()) };

    let mut room = if worker.was_quick { MOST_BYTES_QUEUED } else { 0 };
    let pace = if calls.len() > 1 { pace } else { Pace::Alone };
    let same_tool = calls.iter_mut().take_while(|call| call.tool == tool.manifest.name);
    let sent: Vec<_> =
        same_tool.map_while(|call| send(context, call, wasm, &mut worker, &mut room, pace)).collect();

    let (expected, mut answered) = (sent.len(), Vec::new());
    worker.channel.stay_awake = if pace == Pace::Together { Duration::ZERO } else { STAY_AWAKE };
    worker.channel.deadline = Some(Instant::now() + PATIENCE);
    if worker.channel.flush().is_err() {
        return Ok(answered);
    }
    for (call, Sent { mut passage, args, deadline }) in calls.into_iter().zip(sent) {
        worker.channel.deadline = Some(deadline.min(Instant::now() + PATIENCE));
        let Ok(FromWorker::Finished(finished @ (Ok(_) | Err(Failure::Error(_))))) = worker.channel.receive()
        else {
            break;
        };
        drop(passage.record_verdict(&call, &args, true)?);
        let ran = execute::result(finished, tool, &wasm.limits).map(|output| (output, Changes::default()));
        let ending = passage.settle(&call, ran)?;
        answered.push(passage.close(call, ending)?);
    }
    if answered.len() == expected {
        worker.channel.stay_awake = STAY_AWAKE;
        core.sandbox.pool.put(owner, worker);
    }
    Ok(answered)
}

/// Gives `None`, with nothing sent, unless the call is allowed and all that it names can go with it.
fn send<'a>(
    context: &'a Context,
    call: &mut Call,
    wasm: &WasmTool,
    worker: &mut Worker,
    room: &mut usize,
    pace: Pace,
) -> Option<Sent<'a>> {
    *room = room.checked_sub(COST_OF_AN_ORDER)?;
    let (mut passage, permit) = Passage::begin(context, call, context.core.new_call_id(), None);
    let (permit, args) =
        (permit.ok().filter(|_| passage.judgement.effect == Effect::Allow)?, call.args.to_string());

    let to_read = execute::files_to_send(&permit, worker);
    let mut broker =
        execute::brokers(&mut passage, call, permit, &wasm.digest, wasm.limits, &args).ok()?.files;
    let (files, deadline) = (broker.read_ahead(&to_read), broker.deadline);
    let bytes = args.len() + files.iter().map(|(path, contents)| path.len() + contents.len()).sum::<usize>();
    *room = room.checked_sub(bytes).filter(|_| files.len() == to_read.len())?;

    let order = Order::Call { tool: &wasm.export, args: &args, files, may_ask: false, pace };
    worker.channel.deadline = Some(Instant::now() + PATIENCE);
    // A failure shows when the result is awaited, and the worker is then dropped.
    let _ = if pace == Pace::Together { worker.channel.queue(&order) } else { worker.channel.send(&order) };
    Some(Sent { passage, args, deadline })
}
