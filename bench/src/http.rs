//! Times `paperclip serve` beside other hosts' HTTP transports, under a crowd of callers, and through a soak.

mod client;
mod host;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::client::{Door, Load};
use self::host::{Host, Project};
use crate::servers::Server;
use crate::{Places, Result, median, print_heading, print_row, text};

const FIGURES: [&str; 8] = [
    "1 KB read, median µs",
    "1 KB read, 99th percentile µs",
    "1 KB reads a second, 32 connections",
    "Their 99th percentile, µs",
    "Memory of all processes (PSS), MB",
    "1 KB reads a second, 128 connections",
    "20 KB reads a second, 32 connections",
    "1 MB read, ms",
];
const CONNECTIONS: usize = 32;
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// A peer's `{}` stands for the folder to serve, and `{address}` for where to listen.
pub fn compare(paperclip: &Path, peers: &[String], rounds: usize, places: &Places) -> Result<()> {
    let project = Project::new(paperclip, places)?;
    let mut columns = Vec::new();
    let mcp = [("MCP", Door::McpSession), ("stateless MCP", Door::McpStateless)];
    for (name, door) in [("API", Door::Api)].into_iter().chain(mcp) {
        columns.push((project.server(format!("Paperclip, {name}"), &places.disk)?, door));
    }
    columns.push((project.server("Paperclip, API, state on tmpfs".into(), &places.tmpfs)?, Door::Api));
    for (peer, (name, door)) in peers.iter().flat_map(|peer| mcp.map(|door| (peer, door))) {
        let mut server = Server::peer(peer, project.folder(), places)?;
        server.name = format!("{}, {name}", server.name);
        columns.push((server, door));
    }
    let (servers, doors): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    Server::compare(&servers, FIGURES, rounds, |server| {
        let door =
            servers.iter().zip(&doors).find(|(other, _)| other.name == server.name).ok_or("no door")?.1;
        let (host, tokens) = (Host::start(server)?, project.tokens(server, 1)?);
        let reads = |file: &str, connections, seconds| {
            let (call, callers) =
                (read(&project.folder().join(file)), tokens.iter().cycle().take(connections));
            let load = Load { address: host.address, door: *door, calls: vec![call], expected: "orders" };
            load.run(callers, Duration::from_secs_f64(seconds))
        };
        reads("small.txt", CONNECTIONS, 0.3)?;
        let (alone, together) = (reads("small.txt", 1, 1.0)?, reads("small.txt", CONNECTIONS, 2.0)?);
        Ok([
            alone.percentile(50),
            alone.percentile(99),
            together.per_second,
            together.percentile(99),
            host.memory_mb()?,
            reads("small.txt", 4 * CONNECTIONS, 2.0)?.per_second,
            reads("medium.txt", CONNECTIONS, 1.0)?.per_second,
            reads("large.txt", 1, 0.2)?.percentile(50) / 1e3,
        ])
    })
}

/// Each caller has its own token, session and connection, and sends its next call as soon as it has an answer.
pub fn crowd(paperclip: &Path, sizes: &[usize], places: &Places) -> Result<()> {
    let project = Project::new(paperclip, places)?;
    let names =
        ["Calls a second", "Median, ms", "99th percentile, ms", "Most memory (PSS), MB", "Most workers"];
    print_heading("Callers", names.into_iter());
    for callers in sizes {
        let server = project.server("Paperclip".into(), &places.disk)?;
        let (host, tokens) = (Host::start(&server)?, project.tokens(&server, *callers)?);
        let calls = vec![read(Path::new("small.txt"))];
        let load = Load { address: host.address, door: Door::Api, calls, expected: "orders" };
        let (timed, seen) = watching(&host, || load.run(tokens.iter(), Duration::from_secs(20)))?;
        let most = |figure: fn(&[f64; 3]) -> f64| seen.iter().map(figure).fold(0.0, f64::max);
        let (middle, slow) = (timed.percentile(50) / 1e3, timed.percentile(99) / 1e3);
        let figures =
            [timed.per_second, middle, slow, most(|[memory, ..]| *memory), most(|[_, workers, _]| *workers)];
        print_row(&callers.to_string(), figures.into_iter());
    }
    Ok(())
}

/// Each minute brings new tokens and connections, for more sessions and tools than there are workers.
pub fn soak(paperclip: &Path, minutes: usize, places: &Places) -> Result<()> {
    const CALLERS: usize = 24;
    let project = Project::new(paperclip, places)?;
    let server = project.server("Paperclip".into(), &places.disk)?;
    let host = Host::start(&server)?;
    fs::write(project.folder().join(".env"), "hidden")?;
    let mut calls = vec![read(Path::new("small.txt")); 40];
    calls.extend([
        read(Path::new(".env")),
        read(Path::new("large.txt")),
        json!({"name": "write_file", "arguments": {"path": "out.txt", "content": text(1000)}}),
        json!({"name": "list_directory", "arguments": {"path": "."}}),
    ]);
    print_heading("Minute", ["Calls a second", "Memory (PSS), MB", "Workers", "Descriptors"].into_iter());
    for (minute, door) in
        (1..=minutes).zip([Door::Api, Door::McpSession, Door::McpStateless].into_iter().cycle())
    {
        let tokens = project.tokens(&server, CALLERS)?;
        let load = Load { address: host.address, door, calls: calls.clone(), expected: "" };
        let (timed, seen) = watching(&host, || load.run(tokens.iter(), Duration::from_secs(60)))?;
        let usual =
            (0..3).map(|figure| median(seen.iter().filter_map(|it| it.get(figure).copied()).collect()));
        print_row(&minute.to_string(), [timed.per_second].into_iter().chain(usual));
    }
    Ok(())
}

fn read(path: &Path) -> Value {
    json!({"name": "read_text_file", "arguments": {"path": path}})
}

/// Gives the host's memory, workers and descriptors, as they were at intervals during `work`.
fn watching<T: Send>(host: &Host, work: impl FnOnce() -> Result<T> + Send) -> Result<(T, Vec<[f64; 3]>)> {
    std::thread::scope(|scope| {
        let (working, mut seen, mut next) = (scope.spawn(work), Vec::new(), Instant::now());
        while !working.is_finished() {
            next += LOOK_EVERY;
            std::thread::sleep(next.saturating_duration_since(Instant::now()));
            seen.push([host.memory_mb()?, host.workers()? as f64, host.descriptors()? as f64]);
        }
        Ok((working.join().map_err(|_| "the load panicked")??, seen))
    })
}
