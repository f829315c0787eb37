//! The supervisor's side of the sandbox, and the kernel's restrictions on both sides.

pub(crate) mod cache;
pub(crate) mod channel;
pub(crate) mod engine;
pub(crate) mod landlock;
pub(crate) mod pool;
pub(crate) mod probe;
pub(crate) mod process;
pub(crate) mod protocol;
pub(crate) mod seccomp;
pub(crate) mod threads;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::cache::Cache;
use self::pool::{Owner, Pool};
use self::process::{Launcher, Worker};
use self::protocol::{FromWorker, Job, Order, Output, Way};
use crate::error::Error;
use crate::limits::Limits;
use crate::tools::{Component, Survey, Wasm};

const COMPILE_TIME: Duration = Duration::from_secs(120);
const SURVEY_TIME: Duration = Duration::from_secs(30);
const LARGEST_MANIFEST: usize = 1 << 20;

/// Provides workers that are confined and have their component loaded.
pub(crate) struct Sandbox {
    pub(crate) launcher: Launcher,
    pub(crate) pool: Arc<Pool>,
    pub(crate) cache: Cache,
    /// What `wasi:filesystem` starts from.
    pub(crate) folders: Mutex<Vec<String>>,
    /// A process that was started while the gate opened, and has no job yet.
    pub(crate) spare: Mutex<Option<Worker>>,
}

impl Sandbox {
    /// One that has served `owner` or nobody. Put it back in the pool if its call ends in good order.
    pub(crate) fn worker(
        self: &Arc<Self>,
        owner: &Owner,
        component: &Arc<Component>,
        limits: Limits,
    ) -> Result<Worker, Error> {
        if let Some(worker) = self.idle_worker(owner) {
            return Ok(worker);
        }
        let (sandbox, component) = (Arc::clone(self), Arc::clone(component));
        self.launcher.keeper.unconfined(move || sandbox.start(&component, limits))?
    }

    /// One that has served `owner`, and has neither died nor spoken since.
    pub(crate) fn idle_worker(&self, owner: &Owner) -> Option<Worker> {
        std::iter::from_fn(|| self.pool.take(owner)).find(|worker| worker.channel.is_quiet())
    }

    /// What a file is. It may be built to trip a parser, so only a worker looks into it.
    pub(crate) fn survey(&self, wasm: &[u8]) -> Result<Survey, Error> {
        let mut worker = self.assign(Job::Survey { wasm }, Limits::default())?;
        worker.channel.deadline = Some(Instant::now() + SURVEY_TIME);
        worker.channel.largest_message = LARGEST_MANIFEST;
        let failed = |why: &str| Error::Config(why.into());
        match worker.channel.receive() {
            Ok(FromWorker::Surveyed(json)) => {
                serde_json::from_str(&json).map_err(|why| failed(&why.to_string()))
            }
            Ok(FromWorker::Unloadable(why)) => Err(process::unloadable(&why)),
            Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => {
                Err(failed("its imports, functions and schemas take more than 1 MiB to describe"))
            }
            _ => Err(failed("reading it took too much time or memory")),
        }
    }

    /// A tool's manifest. Asking for it runs the component, so that is done in a worker, with no files.
    pub(crate) fn describe(&self, wasm: &Wasm) -> Result<String, Error> {
        let limits = Limits::default();
        let mut worker = self.start(&Component { wasm: wasm.clone(), way: Way::Tool }, limits)?;
        worker.channel.deadline = Some(Instant::now() + limits.wall_time);
        worker.channel.largest_message = LARGEST_MANIFEST;
        match worker.channel.send(&Order::Describe).and_then(|()| worker.channel.receive()) {
            Ok(FromWorker::Finished(Ok(Output::Json(manifest)))) => Ok(manifest),
            _ => Err(Error::Config("its `describe` did not return a manifest within the limits".into())),
        }
    }

    /// A new worker, with the component loaded.
    pub(crate) fn start(&self, Component { wasm, way }: &Component, limits: Limits) -> Result<Worker, Error> {
        const EXTENSION: &str = "tool";
        wasm.check_unchanged()?;
        let folders = self.folders.lock().clone();
        let serve = |compiled: &[u8]| {
            self.assign(Job::Serve { compiled, way: way.clone(), folders: folders.clone() }, limits)
        };
        // Whatever is wrong with a cached file, compiling again mends it or shows the real error.
        let from_cache = || serve(&read_code(&self.cache.file(&wasm.digest, EXTENSION)).ok()?).ok();
        if let Some(worker) = self.pool.start_in_turn(from_cache) {
            return Ok(worker);
        }
        let compiled = self.compile(&wasm.bytes()?)?;
        self.cache.store(&wasm.digest, EXTENSION, &compiled);
        serve(&compiled)
    }

    fn compile(&self, wasm: &[u8]) -> Result<Vec<u8>, Error> {
        let limits = Limits { memory: 1 << 30, output: 1 << 30, ..Limits::default() };
        let mut worker = self.assign(Job::Compile { wasm }, limits)?;
        worker.channel.deadline = Some(Instant::now() + COMPILE_TIME);
        match worker.channel.receive() {
            Ok(FromWorker::Compiled(compiled)) => Ok(compiled.into_vec()),
            Ok(FromWorker::Unloadable(why)) => Err(process::unloadable(&why)),
            _ => Err(Error::Config("compiling it took too much time or memory".into())),
        }
    }

    pub(crate) fn assign(&self, job: Job, limits: Limits) -> Result<Worker, Error> {
        let seat = self.pool.seat();
        let spare = self.spare.lock().take().filter(|worker| worker.channel.is_quiet());
        let mut worker = spare.map_or_else(|| self.launcher.spawn(), Ok)?;
        worker.seat = Some(seat);
        self.launcher.assign(&mut worker, job, limits)?;
        Ok(worker)
    }
}

fn read_code(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut file = std::fs::File::open(path)?;
    let mut code = Vec::new();
    code.try_reserve(channel::room_for_code(file.metadata()?.len().try_into().unwrap_or(usize::MAX)))?;
    file.read_to_end(&mut code)?;
    Ok(code)
}
