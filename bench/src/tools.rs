//! Times a start with many configured tools, and a call of a user's component beside a built-in one.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::servers::{Client, Server};
use crate::{Places, Result, median, micros, print_heading, print_row, text};

const WORDCOUNT: &[u8] = include_bytes!("../../tests/components/wordcount.wasm");
const TOOLS: usize = 50;
const SERVERS: usize = 5;
const LARGE_TOOLS: usize = 5;
const LARGE: u32 = 20_000_000;
const ROUNDS: usize = 41;
const CALLS: usize = 3000;
const POLICY: &str = "{version: 1, rules: [{id: all, effect: allow, tools: ['*'], read: ['**']}]}";

pub fn run(paperclip: &Path, places: &Places) -> Result<()> {
    let data = tempfile::tempdir_in(&places.disk)?;
    let folder = data.path();
    fs::write(folder.join("policy.yaml"), POLICY)?;
    fs::write(folder.join("small.txt"), text(1000))?;
    for tool in 0..TOOLS {
        let padding = if tool < TOOLS - LARGE_TOOLS { 1 } else { LARGE };
        fs::write(folder.join(format!("{tool}.wasm")), padded(padding + tool as u32))?;
    }
    let server = |tools: usize, kind: &str, entry: fn(usize) -> String| -> Result<Server> {
        let entries: Vec<_> = (0..tools).map(|tool| format!("tool{tool}: {{{}}}", entry(tool))).collect();
        let config = folder.join(format!("{tools}-{kind}.yaml"));
        fs::write(&config, format!("version: 1\ntools: {{{}}}", entries.join(", ")))?;
        let command =
            [&paperclip.to_string_lossy(), "mcp", "--config", &config.to_string_lossy()].map(Into::into);
        Ok(Server {
            name: format!("{tools} {kind}"),
            command: command.into(),
            state: tempfile::tempdir_in(&places.tmpfs)?,
        })
    };
    fs::write(folder.join("server.sh"), server_script())?;
    let servers = [
        server(0, "tools", |_| String::new())?,
        server(TOOLS, "components", |tool| format!("wasm: {tool}.wasm"))?,
        server(TOOLS, "commands", |_| "command: [/bin/cat, '{path}']".into())?,
        server(SERVERS, "servers of 10", |_| "mcp: [/bin/sh, ./server.sh]".into())?,
    ];
    // A file that has only just been written is hashed at every start.
    std::thread::sleep(Duration::from_secs(3));

    let call = |tool: &'static str| move |_| json!({"name": tool, "arguments": {"path": "small.txt"}});
    let start = |server: &Server| -> Result<f64> {
        let started = Instant::now();
        let mut client = Client::start(server)?;
        client.time(1, call("read_text_file"), "orders")?;
        Ok(micros(started.elapsed()) / 1e3)
    };
    let mut starts = servers.each_ref().map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (server, times) in servers.iter().zip(&mut starts) {
            times.push(start(server)?);
        }
    }
    print_heading("", servers.iter().map(|server| server.name.as_str()));
    print_row("Start to first result, ms", starts.map(median).into_iter());

    let [_, components, _, listing] = &servers;
    Client::start(listing)?.lists("tool4_t9")?;
    let mut client = Client::start(components)?;
    for (name, tool) in
        [("Built-in 1 KB read, µs", "read_text_file"), ("A user's 1 KB word count, µs", "tool0")]
    {
        let time = median(client.time(CALLS, call(tool), "content")?);
        print_row(name, [f64::NAN, time, f64::NAN, f64::NAN].into_iter());
    }
    Ok(())
}

/// An MCP server that only lists its share of the tools. A start asks for them once, and then has them pinned.
fn server_script() -> String {
    let schema = json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
    let tool = |n| json!({"name": format!("t{n}"), "description": "Counts words.", "inputSchema": schema});
    let result = json!({
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "list", "version": "1"},
        "tools": (0..TOOLS / SERVERS).map(tool).collect::<Vec<_>>(),
    });
    format!(r#"exec sed -un 's/.*"id":\([0-9]*\).*/{{"jsonrpc":"2.0","id":\1,"result":{result}}}/p'"#)
}

/// The component with a nameless custom section of this size, which gives it a digest of its own.
fn padded(size: u32) -> Vec<u8> {
    let leb128 = [0, 7, 14, 21].map(|shift| (size >> shift) as u8 | 0x80);
    [WORDCOUNT, &[0], &leb128, &[0], &vec![0; size as usize]].concat()
}
