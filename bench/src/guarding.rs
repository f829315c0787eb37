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
        let call = |_| json!({"name": tool, "arguments": {"path": file}});
        Ok(median(clients.get_mut(client).ok_or("there is no such client")?.time(count, call, "orders")?))
    };
    let (own, theirs) = ("read_text_file", "fs_read_text_file");
    let ways = [(0, own), (1, theirs), (2, theirs), (1, own), (2, own)];
    let mut rounds = ways.map(|_| Vec::new());
    for count in [WARM_UP].into_iter().chain([CALLS; ROUNDS]) {
        for (way, times) in ways.into_iter().zip(&mut rounds) {
            times.push(time(way, count)?);
        }
    }
    let [alone, on_disk, on_tmpfs, own_on_disk, own_on_tmpfs] = rounds.map(median);
    print_heading("1 KB read, median µs", ["State on disk", "State on tmpfs"].into_iter());
    print_row("The server alone", [alone; 2].into_iter());
    print_row("Guarded", [on_disk, on_tmpfs].into_iter());
    print_row("A built-in read", [own_on_disk, own_on_tmpfs].into_iter());
    let added = [(on_disk - alone) / own_on_disk, (on_tmpfs - alone) / own_on_tmpfs];
    print_row("Added, in built-in reads", added.into_iter());
    Ok(())
}
