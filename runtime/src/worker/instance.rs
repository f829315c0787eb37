//! Runs each order in a fresh instance of the worker's component.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wasmtime::component::{Component, HasSelf, InstancePre, Linker, ResourceTable, ResourceTableError};
use wasmtime::{Store, Trap};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};

use super::bindings::paperclip::tool::{files, http};
use super::entry::Entry;
use super::files::Files;
use super::open_files::OpenFiles;
use super::wasi_filesystem;
use super::wasi_http::WasiHttp;
use crate::limits::{Limits, Overrun};
use crate::sandbox::channel::{Channel, STAY_AWAKE};
use crate::sandbox::engine::MemoryBudget;
use crate::sandbox::protocol::{Failure, FromWorker, Order, Pace, Way};

/// What a guest may print. Only the end of it is ever used, to explain a failure.
const MOST_PRINTED: usize = 1 << 20;
const PRINTED_IN_A_TRAP: usize = 2 << 10;
const MOST_RANDOM_BYTES: u64 = 1 << 20;
/// An open file may have streams, and each of those a pollable.
const HANDLES_PER_FILE: usize = 8;
const OTHER_HANDLES: usize = 1024;
/// When orders are streamed the cores are all needed, and one that this process spins on looks taken.
const STAY_AWAKE_IN_A_STREAM: Duration = Duration::from_micros(25);
/// For how long the results of a batch are kept back, to go together.
const HOLD_RESULTS_FOR: Duration = Duration::from_millis(2);

/// What belongs to one instance.
pub(super) struct Guest {
    pub(super) files: Files,
    pub(super) open_files: Arc<parking_lot::Mutex<OpenFiles>>,
    pub(super) table: ResourceTable,
    pub(super) folders: Arc<[String]>,
    pub(super) files_left: u32,
    pub(super) http: WasiHttp,
    memory: MemoryBudget,
    /// Made on first use, which the built-in tools never get to.
    wasi: Option<(WasiCtx, MemoryOutputPipe)>,
}

pub(super) struct Linked {
    component: InstancePre<Guest>,
    entry: Entry,
}

pub(super) fn link(component: &Component, way: Way) -> wasmtime::Result<Linked> {
    let engine = component.engine();
    let mut linker = Linker::new(engine);
    files::add_to_linker::<_, HasSelf<Files>>(&mut linker, |guest: &mut Guest| &mut guest.files)?;
    http::add_to_linker::<_, HasSelf<Files>>(&mut linker, |guest: &mut Guest| &mut guest.files)?;
    let imports = |start| component.component_type().imports(engine).any(|(name, _)| name.starts_with(start));
    if imports("wasi:http/") {
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    }
    if imports("wasi:") {
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasi_filesystem::replace_in(&mut linker)?;
    }
    let component = linker.instantiate_pre(component)?;
    Ok(Linked { entry: Entry::find(&component, way)?, component })
}

/// Serves orders until the supervisor hangs up.
pub(super) async fn serve(
    tool: &Linked,
    channel: Channel,
    limits: Limits,
    folders: Vec<String>,
) -> wasmtime::Result<()> {
    let (files, folders) = (Files::new(channel), Arc::from(folders));
    files.channel().send(&FromWorker::Ready)?;
    let mut held_since = None;
    loop {
        // The instance is made while the supervisor is still busy with the last result.
        let mut store = new_store(tool, files.clone(), Arc::clone(&folders), &limits)?;
        let instance = tool.component.instantiate_async(&mut store).await;
        let instance = instance.and_then(|instance| tool.entry.enter(&mut store, &instance));
        let (call, pace) = match files.channel().receive()? {
            Order::Describe => (None, Pace::Alone),
            Order::Call { tool, args, files: sent, may_ask, pace } => {
                files.set_call(sent, may_ask);
                (Some((tool.to_owned(), args.to_owned())), pace)
            }
        };
        let more_follow = pace == Pace::Together && files.channel().has_more();
        files.channel().stay_awake = match pace {
            Pace::Alone => STAY_AWAKE,
            Pace::Streamed => STAY_AWAKE_IN_A_STREAM,
            Pace::Together => Duration::ZERO,
        };
        let result = match instance {
            Ok(instance) => instance.run(&mut store, call, &limits).await,
            Err(error) => Err(error),
        };
        let result = files.end_call().and(result);
        let result = result.unwrap_or_else(|error| Err(explain(&error, store.data())));
        files.channel().queue(&FromWorker::Finished(result))?;
        if !more_follow || held_since.get_or_insert_with(Instant::now).elapsed() > HOLD_RESULTS_FOR {
            files.channel().flush()?;
            held_since = None;
        }
    }
}

fn new_store(
    tool: &Linked,
    files: Files,
    folders: Arc<[String]>,
    limits: &Limits,
) -> wasmtime::Result<Store<Guest>> {
    let mut table = ResourceTable::new();
    table.set_max_capacity(limits.open_files as usize * HANDLES_PER_FILE + OTHER_HANDLES);
    let memory = MemoryBudget(limits.memory);
    let open_files = OpenFiles::new(files.clone(), limits.bytes_written);
    let http = WasiHttp::new(files.clone(), limits.output);
    let guest =
        Guest { files, open_files, http, table, folders, files_left: limits.open_files, memory, wasi: None };
    let mut store = Store::new(tool.component.engine(), guest);
    store.limiter(|guest| &mut guest.memory);
    store.set_fuel(limits.fuel)?;
    store.set_hostcall_fuel(limits.largest_message());
    Ok(store)
}

fn explain(error: &wasmtime::Error, guest: &Guest) -> Failure {
    let cause = error.root_cause().to_string();
    if let Some(overrun) = error.downcast_ref::<Overrun>() {
        Failure::Overrun(*overrun)
    } else if guest.printed().len() >= MOST_PRINTED || cause.contains("MemoryOutputPipe") {
        Failure::Trap(format!("it printed more than {}", bytesize::ByteSize(MOST_PRINTED as u64)))
    } else if error.downcast_ref() == Some(&Trap::OutOfFuel) {
        Failure::Overrun(Overrun::Fuel)
    } else if matches!(error.downcast_ref(), Some(ResourceTableError::Full)) {
        Failure::Overrun(Overrun::OpenFiles)
    } else if cause.contains("too much data is being copied") {
        // wasmtime has no public type for a value that is too large to copy out of the guest.
        Failure::Overrun(Overrun::Output)
    } else {
        Failure::Trap(format!("{cause}\n{}", guest.last_printed()).trim_end().to_owned())
    }
}

impl Guest {
    /// Gives a command its input and output.
    pub(super) fn start_wasi(&mut self, adjust: impl FnOnce(&mut WasiCtxBuilder)) {
        self.wasi = Some(wasi(adjust));
    }

    pub(super) fn last_printed(&self) -> String {
        let printed = self.printed();
        String::from_utf8_lossy(&printed.slice(printed.len().saturating_sub(PRINTED_IN_A_TRAP)..)).into()
    }

    fn printed(&self) -> bytes::Bytes {
        self.wasi.as_ref().map(|(_, printed)| printed.contents()).unwrap_or_default()
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let (ctx, _) = self.wasi.get_or_insert_with(|| wasi(|_| {}));
        WasiCtxView { ctx, table: &mut self.table }
    }
}

/// No environment, arguments, input or sockets, and what it prints.
fn wasi(adjust: impl FnOnce(&mut WasiCtxBuilder)) -> (WasiCtx, MemoryOutputPipe) {
    let printed = MemoryOutputPipe::new(MOST_PRINTED);
    let mut wasi = WasiCtx::builder();
    wasi.stdout(printed.clone()).stderr(printed.clone()).max_random_size(MOST_RANDOM_BYTES);
    wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
    adjust(&mut wasi);
    (wasi.build(), printed)
}
