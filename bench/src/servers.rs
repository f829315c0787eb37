//! Times MCP servers over standard input and output, all with the same client and the same files.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

use crate::{Places, Result, median, micros, print_heading, print_row, text};

const FIGURES: [&str; 9] = [
    "Start to first result, ms",
    "1 KB read, median µs",
    "1 KB read, 99th percentile µs",
    "1 KB reads a second, 32 in flight",
    "Memory of all processes (PSS), MB",
    "1 MB read, ms",
    "1 KB write, µs",
    "Listing of 1,000 files, ms",
    "Search of 10,000 names, ms",
];
const SMALL_READS: usize = 3000;
const IN_FLIGHT: usize = 32;

pub struct Server {
    pub name: String,
    pub command: Vec<String>,
    pub state: tempfile::TempDir,
}

pub struct Client {
    server: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    reply: String,
    last_id: u64,
}

pub fn run(paperclip: &Path, peers: &[String], rounds: usize, places: &Places) -> Result<()> {
    let data = tempfile::tempdir_in(&places.disk)?;
    let folder = data.path().canonicalize()?;
    make_files(&folder)?;
    let servers = Server::all(paperclip, &["{}"], peers, &folder, places)?;
    Server::compare(&servers, FIGURES, rounds, |server| measure(server, &folder))
}

impl Server {
    /// `paperclip mcp ARGUMENTS` with its state in each place, and the peers. `{}` stands for `folder`.
    pub fn all(
        paperclip: &Path,
        arguments: &[&str],
        peers: &[String],
        folder: &Path,
        places: &Places,
    ) -> Result<Vec<Self>> {
        let paperclip = paperclip.to_string_lossy();
        let ours = [&[&paperclip, "mcp"], arguments].concat();
        let mut servers = vec![
            Self::new("Paperclip", &ours, folder, &places.disk)?,
            Self::new("Paperclip, state on tmpfs", &ours, folder, &places.tmpfs)?,
        ];
        for peer in peers {
            servers.push(Self::peer(peer, folder, places)?);
        }
        Ok(servers)
    }

    pub fn peer(peer: &str, folder: &Path, places: &Places) -> Result<Self> {
        let (name, command) = peer.split_once('=').ok_or("a peer is NAME=COMMAND")?;
        Self::new(name, &command.split_whitespace().collect::<Vec<_>>(), folder, &places.disk)
    }

    fn new(name: &str, command: &[&str], folder: &Path, state: &Path) -> Result<Self> {
        let command = command.iter().map(|word| word.replace("{}", &folder.to_string_lossy())).collect();
        Ok(Self { name: name.into(), command, state: tempfile::tempdir_in(state)? })
    }

    /// Prints the median of each figure over interleaved rounds.
    pub fn compare<const N: usize>(
        servers: &[Self],
        figures: [&str; N],
        rounds: usize,
        measure: impl Fn(&Self) -> Result<[f64; N]>,
    ) -> Result<()> {
        // The first round makes the keys and fills the caches, and is not counted.
        let round = |_| servers.iter().map(&measure).collect::<Result<Vec<_>>>();
        let rounds: Vec<_> = (0..=rounds).map(round).collect::<Result<_>>()?;
        print_heading("", servers.iter().map(|server| server.name.as_str()));
        for (figure, name) in figures.iter().enumerate() {
            let of = |server: usize| {
                rounds.iter().skip(1).filter_map(move |round| round.get(server)?.get(figure).copied())
            };
            print_row(name, (0..servers.len()).map(|server| median(of(server).collect())));
        }
        Ok(())
    }
}

fn make_files(folder: &Path) -> Result<()> {
    fs::write(folder.join("small.txt"), text(1000))?;
    fs::write(folder.join("large.txt"), text(1_000_000))?;
    for part in 0..10 {
        let part = folder.join(format!("tree/part-{part}"));
        fs::create_dir_all(&part)?;
        (0..1000).try_for_each(|file| fs::write(part.join(format!("file-{file}.txt")), ""))?;
    }
    Ok(())
}

fn measure(server: &Server, folder: &Path) -> Result<[f64; FIGURES.len()]> {
    let small = |_| json!({"name": "read_text_file", "arguments": {"path": folder.join("small.txt")}});
    let large = |_| json!({"name": "read_text_file", "arguments": {"path": folder.join("large.txt")}});
    let list = |_| json!({"name": "list_directory", "arguments": {"path": folder.join("tree/part-0")}});
    let search = |_| json!({"name": "search_files", "arguments": {"path": folder.join("tree"), "pattern": "**/*-77.txt"}});
    let write = |number| json!({"name": "write_file", "arguments": {"path": folder.join("out.txt"), "content": format!("{number}{}", text(1000))}});

    let started = Instant::now();
    let mut client = Client::start(server)?;
    client.time(1, small, "orders")?;
    let start = micros(started.elapsed()) / 1e3;
    let mut reads = client.time(SMALL_READS, small, "orders")?;
    reads.sort_by(f64::total_cmp);
    let slow = reads.get(SMALL_READS * 99 / 100).copied().unwrap_or(f64::NAN);
    let per_second = client.throughput(&small(0), "orders")?;
    let memory = client.memory_mb()?;
    let large = median(client.time(20, large, "orders")?) / 1e3;
    // Not every peer has these tools.
    let write = median(client.time(200, write, "out.txt").unwrap_or_default());
    let list = median(client.time(20, list, "file-999").unwrap_or_default()) / 1e3;
    let search = median(client.time(3, search, "file-77").unwrap_or_default()) / 1e3;
    Ok([start, median(reads), slow, per_second, memory, large, write, list, search])
}

impl Client {
    pub fn start(server: &Server) -> Result<Self> {
        let (program, arguments) = server.command.split_first().ok_or("a command is empty")?;
        let mut command = Command::new(program);
        command.args(arguments).env("PAPERCLIP_STATE", server.state.path());
        let mut server =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (requests, replies) =
            server.stdin.take().zip(server.stdout.take()).ok_or("there are no pipes")?;
        let replies = BufReader::with_capacity(1 << 20, replies);
        let mut client = Self { server, requests, replies, reply: String::new(), last_id: 0 };
        let us = json!({"name": "paperclip-bench", "version": "1"});
        client.send(
            "initialize",
            &json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": us}),
        )?;
        client.receive("serverInfo")?;
        client.requests.write_all(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n")?;
        Ok(client)
    }

    /// The microseconds of each of `count` calls, one at a time.
    pub fn time(&mut self, count: usize, call: impl Fn(usize) -> Value, expected: &str) -> Result<Vec<f64>> {
        let mut time = |call: Value| {
            let started = Instant::now();
            self.send("tools/call", &call)?;
            self.receive(expected).map(|()| micros(started.elapsed()))
        };
        (0..count).map(|number| time(call(number))).collect()
    }

    /// Fails unless the server offers this tool.
    pub fn lists(&mut self, tool: &str) -> Result<()> {
        self.send("tools/list", &json!({}))?;
        self.receive(tool)
    }

    pub fn memory_mb(&self) -> Result<f64> {
        memory_mb(self.server.id())
    }

    fn throughput(&mut self, call: &Value, expected: &str) -> Result<f64> {
        let started = Instant::now();
        for step in 0..SMALL_READS + IN_FLIGHT {
            if step >= IN_FLIGHT {
                self.receive(expected)?;
            }
            if step < SMALL_READS {
                self.send("tools/call", call)?;
            }
        }
        Ok(SMALL_READS as f64 / started.elapsed().as_secs_f64())
    }

    fn send(&mut self, method: &str, params: &Value) -> Result<()> {
        self.last_id += 1;
        let line = format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":{},\"method\":\"{method}\",\"params\":{params}}}\n",
            self.last_id
        );
        Ok(self.requests.write_all(line.as_bytes())?)
    }

    /// A reply must hold `expected` and be no error, so that no server looks fast by refusing.
    fn receive(&mut self, expected: &str) -> Result<()> {
        self.reply.clear();
        self.replies.read_line(&mut self.reply)?;
        if !self.reply.contains(expected)
            || self.reply.contains(r#""isError":true"#)
            || !self.reply.contains(r#""result":"#)
        {
            return Err(format!("a wrong reply: {:.300}", self.reply).into());
        }
        Ok(())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// The proportional set size of a process and all its descendants.
pub fn memory_mb(process: u32) -> Result<f64> {
    let rollup = fs::read_to_string(format!("/proc/{process}/smaps_rollup"))?;
    let own = rollup.lines().find_map(|line| line.strip_prefix("Pss:")?.trim().strip_suffix(" kB"));
    let own = own.ok_or("the kernel gives no PSS")?.parse::<f64>()? / 1024.0;
    // A worker may be retired meanwhile.
    Ok(own + children(process)?.into_iter().filter_map(|child| memory_mb(child).ok()).sum::<f64>())
}

pub fn children(process: u32) -> Result<Vec<u32>> {
    let threads = fs::read_dir(format!("/proc/{process}/task"))?.flatten();
    let lists: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    Ok(lists.split_whitespace().map(str::parse).collect::<std::result::Result<_, _>>()?)
}
