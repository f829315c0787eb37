//! Times each step of the gate, as an embedder's calls pass through it.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::Instant;

use paperclip_runtime::{Config, Gate, Status};
use serde_json::json;

use crate::stopwatch::Stopwatch;
use crate::{Places, Result, median, micros, print_heading, print_row, text};

/// The names of the gate's spans, in order.
const STEPS: [&str; 10] =
    ["parse", "schema", "decide", "mint", "execute", "files", "judge", "record", "sync", "apply"];
const REST: &str = "the rest";
const WHOLE: &str = "whole call";

struct Workload {
    name: &'static str,
    bytes: usize,
    writes: bool,
    on_tmpfs: bool,
    calls: usize,
}

const WORKLOADS: [Workload; 6] = [
    Workload { name: "1 KB read, state on tmpfs", bytes: 1000, writes: false, on_tmpfs: true, calls: 5000 },
    Workload { name: "1 KB read", bytes: 1000, writes: false, on_tmpfs: false, calls: 5000 },
    Workload { name: "1 MB read", bytes: 1_000_000, writes: false, on_tmpfs: false, calls: 100 },
    Workload { name: "10 MB read", bytes: 10_000_000, writes: false, on_tmpfs: false, calls: 10 },
    Workload { name: "1 KB write", bytes: 1000, writes: true, on_tmpfs: false, calls: 500 },
    Workload { name: "1 MB write", bytes: 1_000_000, writes: true, on_tmpfs: false, calls: 20 },
];

pub fn run(places: &Places) -> Result<()> {
    let stopwatch = Stopwatch::default();
    tracing::subscriber::set_global_default(stopwatch.clone())?;
    let mut columns = Vec::new();
    for workload in &WORKLOADS {
        let workspace = tempfile::tempdir_in(&places.disk)?;
        let state = tempfile::tempdir_in(if workload.on_tmpfs { &places.tmpfs } else { &places.disk })?;
        columns.push(measure(workload, workspace.path(), state.path(), &stopwatch)?);
    }
    print_heading("Median µs", WORKLOADS.iter().map(|workload| workload.name));
    for step in STEPS.into_iter().chain([REST, WHOLE]) {
        print_row(step, columns.iter_mut().map(|times| median(times.remove(step).unwrap_or_default())));
    }
    Ok(())
}

fn measure(
    workload: &Workload,
    workspace: &Path,
    state: &Path,
    stopwatch: &Stopwatch,
) -> Result<HashMap<&'static str, Vec<f64>>> {
    let contents = text(workload.bytes);
    fs::write(workspace.join("a.txt"), &contents)?;
    let session = Gate::open(Config::folders([workspace])?.with_state_folder(state))?.session()?;
    let mut times: HashMap<_, Vec<_>> = HashMap::new();
    for number in 0..workload.calls {
        let plan = if workload.writes {
            json!({"tool": "write_file", "args": {"path": "a.txt", "content": format!("{number}\n{contents}")}})
        } else {
            json!({"tool": "read_text_file", "args": {"path": "a.txt"}})
        };
        let (plan, _, started) = (plan.to_string(), stopwatch.take(), Instant::now());
        let report = session.run(&plan)?;
        let (whole, steps) = (started.elapsed(), stopwatch.take());
        if report.calls.iter().map(|call| call.status).ne([Status::Done]) {
            return Err(format!("the call was not done: {}", report.reply()).into());
        }
        let rest = whole.saturating_sub(steps.values().sum());
        for (step, time) in steps.into_iter().chain([(REST, rest), (WHOLE, whole)]) {
            times.entry(step).or_default().push(micros(time));
        }
    }
    Ok(times)
}
