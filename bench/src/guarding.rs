//! Times what guarding adds to a call of an existing MCP server, beside a built-in read.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::servers::{Client, Server};
use crate::{Places, Result, median, print_heading, print_row, text};

const ROUNDS: usize = 15;
const CALLS: usize = 200;
/// Node takes this many to compile its hot code.
const WARM_UP: usize = 3000;
const READ: &str = "read_text_file";
const NO_FILE: &str = "list_allowed_directories";
const POLICY: &str = "{version: 1, rules: [{id: all, effect: allow, tools: ['*'], read: ['**']}]}";

/// `command` starts the reference filesystem server, given the folder to serve.
pub fn run(paperclip: &Path, command: &[String], places: &Places) -> Result<()> {
    let data = tempfile::tempdir_in(&places.disk)?;
    let folder = data.path().canonicalize()?;
    let (config, file) = (folder.join("paperclip.yaml"), folder.join("small.txt"));
    let alone = [command, &[folder.to_string_lossy().into()]].concat();
    let guarded =
        [&paperclip.to_string_lossy(), "mcp", "--config", &config.to_string_lossy()].map(String::from);
    fs::write(&config, json!({"version": 1, "tools": {"fs": {"mcp": alone}}}).to_string())?;
    fs::write(folder.join("policy.yaml"), POLICY)?;
    fs::write(&file, text(1000))?;

    let server = |command: &[String], state: &Path| {
        tempfile::tempdir_in(state).map(|state| Server {
            name: String::new(),
            command: command.into(),
            state,
        })
    };
    let servers =
        [server(&alone, &places.tmpfs)?, server(&guarded, &places.disk)?, server(&guarded, &places.tmpfs)?];
    let mut clients = servers.iter().map(Client::start).collect::<Result<Vec<_>>>()?;
    let mut time = |(client, tool): (usize, &str), count| -> Result<f64> {
        let reads = tool.ends_with(READ);
        let call =
            |_| json!({"name": tool, "arguments": if reads { json!({"path": file}) } else { json!({}) }});
        let client = clients.get_mut(client).ok_or("there is no such client")?;
        Ok(median(client.time(count, call, if reads { "orders" } else { "Allowed" })?))
    };
    let [read, list] = [READ, NO_FILE].map(|tool| format!("fs_{tool}"));
    let ways =
        [(1, READ), (2, READ), (0, READ), (1, &read), (2, &read), (0, NO_FILE), (1, &list), (2, &list)];
    let mut rounds = ways.map(|_| Vec::new());
    for count in [WARM_UP].into_iter().chain([CALLS; ROUNDS]) {
        for (way, times) in ways.into_iter().zip(&mut rounds) {
            times.push(time(way, count)?);
        }
    }
    let [own_on_disk, own_on_tmpfs, theirs @ ..] = rounds.map(median);
    print_heading("Median µs", ["Alone", "Guarded", "Guarded, state on tmpfs"].into_iter());
    print_row("A built-in 1 KB read", [f64::NAN, own_on_disk, own_on_tmpfs].into_iter());
    for (name, &[alone, on_disk, on_tmpfs]) in
        ["The server's 1 KB read", "Its call that opens no file"].into_iter().zip(theirs.as_chunks().0)
    {
        print_row(name, [alone, on_disk, on_tmpfs].into_iter());
        let added = [f64::NAN, (on_disk - alone) / own_on_disk, (on_tmpfs - alone) / own_on_tmpfs];
        print_row("Added, in built-in reads", added.into_iter());
    }
    Ok(())
}
