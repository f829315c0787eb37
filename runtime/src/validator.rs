//! The host of the validator: the Wasm component that turns what a model said into calls.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use wasmtime::component::{Component, Linker};
use wasmtime::{Engine, Store};

use crate::error::{Error, Problem};
use crate::formats::Format;
use crate::sandbox::cache::Cache;
use crate::sandbox::engine::{self, MemoryBudget};
use crate::trusted_code;

mod bindings {
    wasmtime::component::bindgen!({ path: "wit/validator", world: "validator", exports: { default: async } });
}

/// The most bytes of planner output that are read at once.
pub const MAX_INPUT: usize = 16 << 20;
const LIMITS: bindings::Limits = bindings::Limits { depth: 64, calls: 128 };
const BASE_FUEL: u64 = 10_000_000;
const FUEL_PER_BYTE: u64 = 2_000;
const MEMORY: u64 = 768 << 20;
const WALL_TIME: Duration = Duration::from_secs(10);
/// The guest hands control back this often, so that the clock can be checked without a thread to watch it.
const FUEL_BETWEEN_CHECKS: u64 = 10_000_000;
const INSTANCES: u32 = 8;

const COMPONENT: &[u8] = include_bytes!("../components/validator.wasm");

/// What a planner asked for. Only the validator can make one.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Plan {
    #[serde(skip)]
    pub(crate) format: Format,
    #[serde(skip)]
    pub(crate) request_id: Option<String>,
    pub(crate) calls: Vec<Call>,
}

impl Plan {
    /// The format that the input was recognised as.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The calls in order. A plain answer has none.
    pub fn calls(&self) -> &[Call] {
        &self.calls
    }
}

/// One call, as the validator read it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Call {
    /// The planner's id for the call, or `call_N` for the Nth call if it gave none.
    pub id: String,
    /// The tool's name.
    pub tool: String,
    /// A JSON object.
    pub args: Value,
    #[serde(skip)]
    pub(crate) planner_gave_id: bool,
}

/// Reads planner output, with no configuration. A [`Gate`](crate::Gate) has one of its own.
///
/// ```
/// let validator = paperclip_runtime::Validator::new()?;
/// let plan = validator.parse(r#"{"tool": "read_text_file", "args": {"path": "a.txt"}}"#)?;
/// assert_eq!(plan.calls()[0].args["path"], "a.txt");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Validator {
    component: bindings::ValidatorPre<MemoryBudget>,
    free_instances: Mutex<u32>,
    instance_freed: Condvar,
}

impl Validator {
    /// Loads the validator, through the compile cache where there is one to use.
    pub fn new() -> Result<Self, Error> {
        let engine = Self::engine()?;
        let cache = Cache::default_folder().and_then(|folder| Cache::open(&folder, &engine)).ok();
        Self::load(&engine, cache.as_ref())
    }

    pub(crate) fn engine() -> Result<Engine, Error> {
        engine::for_validator(INSTANCES).map_err(cannot_load)
    }

    pub(crate) fn load(engine: &Engine, cache: Option<&Cache>) -> Result<Self, Error> {
        let link = |component| bindings::ValidatorPre::new(Linker::new(engine).instantiate_pre(&component)?);
        let component = compiled(engine, cache).and_then(link).map_err(cannot_load)?;
        Ok(Self { component, free_instances: Mutex::new(INSTANCES), instance_freed: Condvar::new() })
    }

    /// Recognises the format and reads the calls, in a fresh instance that is bounded in fuel, time and memory.
    pub fn parse(&self, input: impl AsRef<[u8]>) -> Result<Plan, Problem> {
        let _step = tracing::trace_span!("parse").entered();
        let input = input.as_ref();
        if input.len() > MAX_INPUT {
            let message = format!("The input is over {} MiB. Send less at once.", MAX_INPUT >> 20);
            return Err(Problem::new("too_large", message));
        }
        let stopped = |error: wasmtime::Error| {
            let cause = error.root_cause();
            Problem::new(
                "too_complex",
                format!("The validator stopped ({cause}). Send a smaller or simpler plan."),
            )
        };
        let parsed = self.with_free_instance(|| within(WALL_TIME, self.run(input))).map_err(stopped)?;
        let plan = parsed.map_err(|refusal| Problem { code: refusal.code, message: refusal.message })?;
        let calls = (1..).zip(plan.calls).map(|(number, call)| {
            let args = serde_json::from_str(&call.args).map_err(|error| stopped(error.into()))?;
            let planner_gave_id = call.id.is_some();
            Ok::<_, Problem>(Call {
                id: call.id.unwrap_or_else(|| format!("call_{number}")),
                tool: call.tool,
                args,
                planner_gave_id,
            })
        });
        Ok(Plan {
            format: format(plan.format),
            request_id: plan.request_id,
            calls: calls.collect::<Result<_, _>>()?,
        })
    }

    async fn run(&self, input: &[u8]) -> wasmtime::Result<Result<bindings::Plan, bindings::Refusal>> {
        let mut store = Store::new(self.component.engine(), MemoryBudget(MEMORY));
        store.limiter(|budget| budget);
        store.set_fuel(BASE_FUEL + FUEL_PER_BYTE * input.len() as u64)?;
        store.fuel_async_yield_interval(Some(FUEL_BETWEEN_CHECKS))?;
        let instance = self.component.instantiate_async(&mut store).await?;
        instance.call_parse(&mut store, input, LIMITS).await
    }

    fn with_free_instance<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut free = self.free_instances.lock();
        self.instance_freed.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        drop(free);
        let result = work();
        *self.free_instances.lock() += 1;
        self.instance_freed.notify_one();
        result
    }
}

/// The validator is our own code, so it is compiled here rather than in a worker.
fn compiled(engine: &Engine, cache: Option<&Cache>) -> wasmtime::Result<Component> {
    const EXTENSION: &str = "validator";
    let Some(cache) = cache else { return Component::from_binary(engine, COMPONENT) };
    let digest = env!("DIGEST_OF_validator");
    trusted_code::load_validator(engine, &cache.file(digest, EXTENSION)).or_else(|_| {
        let component = Component::from_binary(engine, COMPONENT)?;
        cache.store(digest, EXTENSION, &component.serialize()?);
        Ok(component)
    })
}

/// Drives a guest that only ever yields for fuel, and drops it if it takes too long.
fn within<T>(time: Duration, guest: impl Future<Output = wasmtime::Result<T>>) -> wasmtime::Result<T> {
    let (started, mut guest) = (Instant::now(), pin!(guest));
    loop {
        if let Poll::Ready(result) = guest.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return result;
        }
        wasmtime::ensure!(started.elapsed() < time, "it took over {time:?}");
    }
}

fn cannot_load(error: wasmtime::Error) -> Error {
    Error::Sandbox(format!("cannot load the validator: {error:#}"))
}

fn format(recognised: bindings::Format) -> Format {
    match recognised {
        bindings::Format::Plain => Format::Plain,
        bindings::Format::Mcp => Format::Mcp,
        bindings::Format::OpenaiChat => Format::OpenaiChat,
        bindings::Format::OpenaiResponses => Format::OpenaiResponses,
        bindings::Format::Anthropic => Format::Anthropic,
        bindings::Format::Gemini => Format::Gemini,
        bindings::Format::Bedrock => Format::Bedrock,
        bindings::Format::Ollama => Format::Ollama,
        bindings::Format::Hermes => Format::Hermes,
        bindings::Format::Llama => Format::Llama,
        bindings::Format::Mistral => Format::Mistral,
        bindings::Format::React => Format::React,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_parse_is_dropped_when_its_time_is_up() {
        let validator = Validator::new().unwrap();
        let input = format!(r#"{{"tool": "a", "args": {{"list": [{}0]}}}}"#, "0,".repeat(1 << 20));
        let late = within(Duration::ZERO, validator.run(input.as_bytes())).map(drop);
        assert!(late.unwrap_err().to_string().contains("took over"));
        assert_eq!(validator.parse(&input).unwrap().calls().len(), 1);
    }
}
