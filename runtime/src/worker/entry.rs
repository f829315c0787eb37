//! The three ways into a component: our own world, a WASI command, and any other function.

use wasmtime::component::{ComponentExportIndex, Func, Instance, InstancePre, Val};
use wasmtime::{Result, Store, format_err};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::p2::pipe::{MemoryInputPipe, MemoryOutputPipe};

use super::bindings::{self, Tool, ToolIndices};
use super::instance::Guest;
use super::survey::RUN_INTERFACE;
use super::values;
use crate::limits::{Limits, Overrun};
use crate::sandbox::protocol::{Failure, Output, Way};

/// What a worker calls, looked up once.
pub(super) enum Entry {
    Tool(ToolIndices),
    Command { run: ComponentExportIndex, argv: Vec<String> },
    Function(ComponentExportIndex),
}

/// The same in one instance.
pub(super) enum Entered<'a> {
    Tool(Tool),
    Command { run: Func, argv: &'a [String] },
    Function(Func),
}

/// The outer error is a trap.
type Ended = Result<Result<Output, Failure>>;

impl Entry {
    pub(super) fn find(linked: &InstancePre<Guest>, way: Way) -> Result<Self> {
        let component = linked.component();
        let function = |interface: Option<&str>, name: &str| {
            let interface = interface.and_then(|interface| component.get_export_index(None, interface));
            component
                .get_export_index(interface.as_ref(), name)
                .ok_or_else(|| format_err!("it exports no `{name}`"))
        };
        Ok(match way {
            Way::Tool => Self::Tool(ToolIndices::new(linked)?),
            // wasmtime finds whichever version of the series the component has.
            Way::Command { argv } => {
                Self::Command { run: function(Some(&format!("{RUN_INTERFACE}0")), "run")?, argv }
            }
            Way::Function(name) => Self::Function(match name.split_once('#') {
                Some((interface, name)) => function(Some(interface), name)?,
                None => function(None, &name)?,
            }),
        })
    }

    pub(super) fn enter(&self, store: &mut Store<Guest>, instance: &Instance) -> Result<Entered<'_>> {
        let mut function = |index| {
            instance.get_func(&mut *store, index).ok_or_else(|| format_err!("the export is no function"))
        };
        Ok(match self {
            Self::Command { run, argv } => Entered::Command { run: function(run)?, argv },
            Self::Function(index) => Entered::Function(function(index)?),
            Self::Tool(indices) => Entered::Tool(indices.load(store, instance)?),
        })
    }
}

impl Entered<'_> {
    /// `call` is a tool's name and its arguments. Without it, the manifest is asked for.
    pub(super) async fn run(
        self,
        store: &mut Store<Guest>,
        call: Option<(String, String)>,
        limits: &Limits,
    ) -> Ended {
        match (self, call) {
            (Self::Tool(tool), None) => Ok(Ok(Output::Json(tool.call_describe(store).await?))),
            (Self::Tool(tool), Some((name, args))) => Ok(match tool.call_call(store, &name, &args).await? {
                Ok(bindings::Output::Text(text)) => Ok(Output::Text(text)),
                Ok(bindings::Output::Json(json)) => Ok(Output::Json(json)),
                Err(message) => Err(Failure::Error(message)),
            }),
            (Self::Command { run, argv }, Some((_, args))) => command(run, store, argv, args, limits).await,
            (Self::Function(function), Some((_, args))) => call_function(function, store, &args).await,
            (_, None) => Err(format_err!("it has no manifest")),
        }
    }
}

async fn command(
    run: Func,
    store: &mut Store<Guest>,
    argv: &[String],
    args: String,
    limits: &Limits,
) -> Ended {
    // One byte more than the limit shows that it was passed, even if the command ignores the failed write.
    let stdout = MemoryOutputPipe::new(usize::try_from(limits.output)?.saturating_add(1));
    store.data_mut().start_wasi(|wasi| {
        wasi.args(argv).stdin(MemoryInputPipe::new(args + "\n")).stdout(stdout.clone());
    });
    let ended = run.typed::<(), (Result<(), ()>,)>(&*store)?.call_async(&mut *store, ()).await;
    let stdout = stdout.contents();
    if stdout.len() as u64 > limits.output {
        return Ok(Err(Failure::Overrun(Overrun::Output)));
    }
    let status = match ended {
        Ok((result,)) => result.is_err().into(),
        Err(error) => error.downcast::<I32Exit>()?.0,
    };
    if status != 0 {
        let message = format!("The command failed, and changed no file.\n{}", store.data().last_printed());
        return Ok(Err(Failure::Error(message.trim_end().into())));
    }
    Ok(Ok(Output::printed(&stdout)))
}

async fn call_function(function: Func, store: &mut Store<Guest>, args: &str) -> Ended {
    let ty = function.ty(&*store);
    let arguments = match values::arguments(&ty, args) {
        Ok(arguments) => arguments,
        Err(misfit) => return Ok(Err(misfit)),
    };
    let mut results = vec![Val::Bool(false); ty.results().len()];
    function.call_async(store, &arguments, &mut results).await?;
    Ok(values::output(&ty, results.pop()))
}
