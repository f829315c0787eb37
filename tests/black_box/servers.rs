//! Other people's MCP servers behind the gate. Most of these run a scripted one, both locally and over HTTP.

mod kept_files;
mod pins;
mod protocol;
mod real;
mod remote;

use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Mcp, Project, repository};
use crate::prerequisites;

/// In each text of the scripted server's that no planner may see.
const UNACCEPTED: &str = "UNACCEPTED";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reach {
    Local,
    Remote,
}

/// Makes a test of each function for each way to reach a server.
macro_rules! both_ways {
    ($($test:ident),+ $(,)?) => {
        mod local {
            $(#[test] fn $test() { super::$test(super::Reach::Local) })+
        }
        mod remote {
            $(#[test] fn $test() { super::$test(super::Reach::Remote) })+
        }
    };
}
use both_ways;

/// A trusted project that has `tests/mcp-servers/scripted.py` as the server `s`.
struct Scripted {
    project: Project,
    /// The fields of its entry that say where it is.
    address: String,
    listener: Option<Listener>,
}

/// A server on a loopback port, which ends when this is dropped.
struct Listener {
    process: Child,
    port: u16,
}

impl Scripted {
    fn new(reach: Reach, script: Value) -> Self {
        let project = Project::new(&ALLOW_ALL.replace(r#"["*"]"#, r#"["*", "s_*"]"#));
        project.write(
            "../server/scripted.py",
            fs::read(repository().join("tests/mcp-servers/scripted.py")).unwrap(),
        );
        let file = project.root.join("server/scripted.py");
        let listener =
            (reach == Reach::Remote).then(|| Listener::start(Command::new(python()).arg(&file).arg("http")));
        let address = match &listener {
            Some(listener) => format!("mcp: '{}'", listener.url()),
            None => format!("mcp: {}, runtime: [../server]", json!([python(), file])),
        };
        let scripted = Self { project, address, listener };
        scripted.script(script);
        scripted.configure("", "");
        scripted
    }

    fn script(&self, script: Value) {
        self.write("../server/script.json", script.to_string());
    }

    /// `fields` go in the server's entry, and `lines` at the end of the file.
    fn configure(&self, fields: &str, lines: &str) {
        self.write(
            "paperclip.yaml",
            format!("version: 1\ntools:\n  s: {{ {}, {fields} }}\n{lines}\n", self.address),
        );
        trust(self);
    }

    /// Adds to the rule that allows everything.
    fn add_rule(&self, rule: &str) {
        self.write("policy.yaml", format!("{}  - {{ {rule} }}\n", self.read("policy.yaml")));
        trust(self);
    }

    /// The definitions that a planner is given of the server's tools.
    fn offered(&self) -> Vec<Value> {
        let output = self.cli(&["tool", "list", "--format", "mcp", "--json"], "");
        assert_eq!(output.code, 0, "{output:?}");
        let all = output.json().as_array().unwrap().clone();
        all.into_iter().filter(|tool| tool["name"].as_str().unwrap().starts_with("s_")).collect()
    }

    fn offer_of(&self, name: &str) -> Option<Value> {
        self.offered().into_iter().find(|tool| tool["name"] == name)
    }
}

impl Deref for Scripted {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Listener {
    fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { process, port: line.trim().parse().unwrap() }
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.port)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The Python environment that has the official SDK and mcp-server-time.
fn environment() -> std::path::PathBuf {
    let folder = prerequisites::folder().join("mcp-servers").canonicalize();
    folder.expect("this test needs Python's MCP servers, which scripts/test installs")
}

fn python() -> std::path::PathBuf {
    environment().join("bin/python")
}

fn trust(project: &Project) {
    let output = project.cli(&["trust"], "");
    assert_eq!(output.code, 0, "{output:?}");
}

/// The text of a call that was done.
#[track_caller]
fn said(mcp: &mut Mcp, tool: &str, args: Value) -> String {
    let result = mcp.call(tool, args);
    assert_ne!(result["isError"], true, "{result}");
    result["content"][0]["text"].as_str().unwrap().into()
}

/// The call is not done, and the planner is told `why`.
#[track_caller]
fn assert_refused(mcp: &mut Mcp, tool: &str, args: Value, why: &str) -> String {
    let result = mcp.call(tool, args);
    let told = result["content"][0]["text"].as_str().unwrap_or_default();
    assert!(result["isError"] == true && told.contains(why) && !told.contains(UNACCEPTED), "{why}: {result}");
    told.into()
}
