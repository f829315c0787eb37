//! The worker process: it confines itself, and only then looks at a component.

pub(crate) mod bindings;
mod confine;
mod entry;
mod escapes;
mod files;
mod http;
mod identities;
mod instance;
mod open_files;
mod prelink;
mod survey;
mod values;
mod wasi_filesystem;
mod wasi_http;
mod wasi_streams;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use confine::lower;
use serde_bytes::ByteBuf;
pub(crate) use survey::imports::reach_files;
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::sandbox::channel::Channel;
use crate::sandbox::protocol::{FromWorker, Job, Start, VERSION, WORKER_ARGUMENT};
use crate::sandbox::{engine, probe::Layers};
use crate::trusted_code;

static ENTRY_CALLED: AtomicBool = AtomicBool::new(false);

/// Lets this program serve as its own workers. Call it first in `main`, before any thread starts.
///
/// In a process that a [`Gate`](crate::Gate) started as a worker, it does that job and exits. Otherwise it returns
/// at once. A program that does not call it needs the `paperclip` binary of the same version on its PATH.
pub fn worker_entry() {
    ENTRY_CALLED.store(true, Ordering::Relaxed);
    if std::env::args_os().nth(1).is_some_and(|argument| argument == WORKER_ARGUMENT) {
        std::process::exit(i32::from(work().is_err()));
    }
}

pub(crate) fn entry_was_called() -> bool {
    ENTRY_CALLED.load(Ordering::Relaxed)
}

fn work() -> wasmtime::Result<()> {
    confine::shed_inheritance()?;
    // These open what they need now, since nothing can be opened later.
    let engine = engine::for_tools()?;
    let timer = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    // The job borrows from the buffer of `first`, which nothing else can reach: the supervisor awaits an answer.
    let (mut first, mut channel) = (Channel::new(io::stdin()), Channel::new(io::stdin()));
    first.receives_code = true;

    let Start { version, layers, limits, job } = first.receive()?;
    if let (Job::Monitor(start), VERSION) = (&job, version) {
        return Ok(crate::monitor::serve(channel, *start.clone(), layers, limits)?);
    }
    let images = match job {
        Job::Serve { compiled, .. } => engine::room_for_images(compiled),
        // A probe takes the longer way, which has more to give up.
        Job::Probe { .. } => Some(0),
        _ => None,
    };
    if let Err(why) = confine_for(version, layers, limits.memory, images) {
        return Ok(channel.send(&FromWorker::Unconfined(why))?);
    }
    match job {
        Job::Survey { wasm } => {
            channel.send(&FromWorker::Ready)?;
            let json = survey::survey(wasm).map(|survey| serde_json::json!(survey).to_string());
            Ok(channel.send(&json.map_or_else(FromWorker::Unloadable, FromWorker::Surveyed))?)
        }
        Job::Compile { wasm } => {
            channel.send(&FromWorker::Ready)?;
            let compiled = survey::as_component(wasm).and_then(|component| {
                let linked = prelink::prelink(&component).and_then(|it| engine.precompile_component(&it));
                let compiled = linked.or_else(|_| engine.precompile_component(&component));
                compiled.map(ByteBuf::from).map_err(|why| format!("it cannot be compiled: {why:#}"))
            });
            Ok(channel.send(&compiled.map_or_else(FromWorker::Unloadable, FromWorker::Compiled))?)
        }
        Job::Serve { compiled, way, folders } => {
            let loaded = load(&engine, compiled, images.map(|_| layers))
                .and_then(|component| instance::link(&component, way));
            drop(first);
            match loaded {
                Ok(tool) => timer.block_on(instance::serve(&tool, channel, limits, folders)),
                Err(error) => {
                    Ok(channel.send(&FromWorker::Unloadable(format!("it cannot be linked: {error:#}")))?)
                }
            }
        }
        Job::Probe { file, socket, process } => {
            if !layers.loading {
                confine::seal(layers)?;
            }
            channel.send(&FromWorker::Ready)?;
            Ok(escapes::try_all(&file, &socket, process, &mut channel)?)
        }
        Job::Monitor(_) => Ok(()),
        Job::StandBy => Ok(escapes::stand_by(&mut channel)?),
    }
}

fn confine_for(version: &str, layers: Layers, memory: u64, images: Option<u64>) -> Result<(), String> {
    if version != VERSION {
        return Err(format!("it is version {VERSION}, and the supervisor is {version}"));
    }
    confine::confine(layers, memory, images).map_err(|error: io::Error| error.to_string())
}

/// Runs none of the component's code. `unsealed` is the confinement to complete, if it was left open for images.
fn load(engine: &Engine, compiled: &[u8], unsealed: Option<Layers>) -> wasmtime::Result<Component> {
    let component = trusted_code::load(engine, compiled)?;
    if let Some(layers) = unsealed {
        component.initialize_copy_on_write_image()?;
        confine::seal(layers)?;
    }
    Ok(component)
}
