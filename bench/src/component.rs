//! Times the warm call of a user's component over MCP, beside any other hosts of the same tool.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::servers::{Client, Server};
use crate::{Places, Result, median, micros, text};

const FIGURES: [&str; 4] = [
    "Start to first result, ms",
    "1 KB read, median µs",
    "1 KB read after a pause of 5 ms, median µs",
    "Memory of all processes (PSS), MB",
];
const POLICY: &str = "version: 1\nrules: [{ id: read, effect: allow, tools: [read], read: ['**'] }]\n";
/// A planner thinks between calls, and a worker makes its next instance meanwhile.
const PAUSE: Duration = Duration::from_millis(5);

pub fn run(
    paperclip: &Path,
    component: &Path,
    peers: &[String],
    rounds: usize,
    places: &Places,
) -> Result<()> {
    let data = tempfile::tempdir_in(&places.disk)?;
    let folder = data.path().canonicalize()?;
    fs::write(folder.join("small.txt"), text(1000))?;
    fs::write(folder.join("policy.yaml"), POLICY)?;
    fs::write(
        folder.join("paperclip.yaml"),
        "version: 1\npolicy: policy.yaml\ntools: { read: { wasm: read.wasm } }\n",
    )?;
    fs::copy(component, folder.join("read.wasm"))?;
    let servers = Server::all(paperclip, &["--config", "{}/paperclip.yaml"], peers, &folder, places)?;
    Server::compare(&servers, FIGURES, rounds, |server| measure(server, &folder))
}

fn measure(server: &Server, folder: &Path) -> Result<[f64; FIGURES.len()]> {
    let read = |_| json!({"name": "read", "arguments": {"path": folder.join("small.txt")}});
    let started = Instant::now();
    let mut client = Client::start(server)?;
    client.time(1, read, "orders")?;
    let start = micros(started.elapsed()) / 1e3;
    let warm = median(client.time(1000, read, "orders")?);
    let mut after_a_pause = Vec::new();
    for _ in 0..100 {
        std::thread::sleep(PAUSE);
        after_a_pause.extend(client.time(1, read, "orders")?);
    }
    Ok([start, warm, median(after_a_pause), client.memory_mb()?])
}
