//! A throwaway project, and the `paperclip` binary to run in it.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use paperclip_runtime::audit::{FaultKind, stated_key, verify};
use paperclip_runtime::{Builder, Config, Gate};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const ALLOW_ALL: &str = r#"
version: 1
rules:
  - { id: all, effect: allow, tools: ["*"], read: ["**"], write: ["**"] }
"#;

pub fn binary() -> PathBuf {
    env!("CARGO_BIN_EXE_paperclip").into()
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Shared by all tests, since compiling is most of a first run.
pub fn cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("cache-{}", nix::unistd::geteuid()))
}

/// `root` holds the workspace, the state folder, a home folder, and `outside/secret.txt`.
pub struct Project {
    pub root: PathBuf,
    pub workspace: PathBuf,
    pub state: PathBuf,
    _folder: Folder,
}

const FORGED: &str = "forged";

/// Whatever a test has had a gate do, the story in its log must hold when the test ends.
struct Folder(TempDir);

impl Drop for Folder {
    fn drop(&mut self) {
        let log = self.0.path().join("state/audit");
        let key = stated_key(&log).ok().filter(|_| !self.0.path().join(FORGED).exists());
        let fault = key.and_then(|key| verify(&log, &key, &[]).err());
        let breach = fault.filter(|fault| matches!(fault.kind, FaultKind::Story(_)));
        assert!(breach.is_none() || std::thread::panicking(), "{breach:?}");
    }
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    /// A workspace with `paperclip.yaml` and this `policy.yaml` in it.
    pub fn new(policy: &str) -> Self {
        let project = Self::empty();
        project.write("paperclip.yaml", "version: 1\nworkspace: .\npolicy: policy.yaml\n");
        project.write("policy.yaml", policy);
        project
    }

    pub fn empty() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let project = Self {
            workspace: root.join("workspace"),
            state: root.join("state"),
            root,
            _folder: Folder(folder),
        };
        fs::create_dir(&project.workspace).unwrap();
        fs::create_dir(project.root.join("home")).unwrap();
        project.write("../outside/secret.txt", "outside secret");
        project
    }

    /// Adds tools of the hostile component. Each comes with its further settings, such as `limits: { fuel: 1 }`.
    pub fn with_hostile(self, tools: &[(&str, &str)]) -> Self {
        self.write("hostile.wasm", fs::read(repository().join("tests/components/hostile.wasm")).unwrap());
        let lines: String = tools
            .iter()
            .map(|(name, settings)| format!("  {name}: {{ wasm: hostile.wasm, {settings} }}\n"))
            .collect();
        self.write("paperclip.yaml", format!("{}tools:\n{lines}", self.read("paperclip.yaml")));
        self
    }

    /// Adds lines to `paperclip.yaml`.
    pub fn with_settings(self, lines: &str) -> Self {
        self.write("paperclip.yaml", format!("{}{lines}\n", self.read("paperclip.yaml")));
        self
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.workspace.join(path)
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// Every name in and beside the workspace, with its mode and contents, to show that nothing changed.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, String> {
        let (mut all, mut pending) = (BTreeMap::new(), vec![self.root.clone()]);
        while let Some(path) = pending.pop() {
            let metadata = fs::symlink_metadata(&path).unwrap();
            let contents = if metadata.is_dir() {
                let entries = fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path());
                pending.extend(entries.filter(|entry| *entry != self.state));
                "(folder)".into()
            } else if metadata.is_file() {
                String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned()
            } else {
                format!("(link or special: {:?})", fs::read_link(&path).ok())
            };
            let name = path.strip_prefix(&self.root).unwrap().to_owned();
            all.insert(name, format!("{:o} {contents}", metadata.permissions().mode()));
        }
        all
    }

    /// `paperclip ARGS` in the workspace, with an environment of its own.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.args(args).current_dir(&self.workspace).env_clear().env("HOME", self.root.join("home"));
        command.env("PAPERCLIP_STATE", &self.state).env("PAPERCLIP_CACHE", cache());
        command
    }

    pub fn cli(&self, args: &[&str], input: impl AsRef<[u8]>) -> Output {
        Output::of(&mut self.command(args), input)
    }

    /// `run --json` on a plan: the exit code, and what it printed.
    pub fn run(&self, plan: &Value) -> (i32, Value) {
        let output = self.cli(&["run", "--json", "-"], plan.to_string());
        (output.code, output.json())
    }

    /// The report on one call.
    pub fn call(&self, tool: &str, args: Value) -> Value {
        let (_, mut report) = self.run(&json!({"tool": tool, "args": args}));
        assert!(report.get("calls").is_some(), "{report}");
        report["calls"][0].take()
    }

    /// The log's lines that are records of this type, with their sealed parts still sealed.
    pub fn records(&self, kind: &str) -> Vec<Value> {
        let records = paperclip_runtime::audit::read(&self.state.join("audit")).unwrap().map(Result::unwrap);
        records.filter(|record| record.kind() == kind).map(|record| json!(record.fields)).collect()
    }

    /// For a test that writes records of its own, whose story need not hold.
    pub fn allow_any_story(&self) {
        fs::write(self.root.join(FORGED), "").unwrap();
    }

    pub fn assert_log_verifies(&self) {
        let output = self.cli(&["audit", "verify"], "");
        assert_eq!(output.code, 0, "{output:?}");
    }

    /// A gate in this process, on the same configuration and state as the binary's.
    pub fn builder(&self) -> Builder {
        let config = Config::load(self.path("paperclip.yaml")).unwrap().with_state_folder(&self.state);
        Gate::builder(config).worker_program(binary()).cache_folder(cache())
    }

    /// `paperclip mcp --config paperclip.yaml`, initialised.
    pub fn mcp(&self) -> Mcp {
        Mcp::start(self.command(&["mcp", "--config", "paperclip.yaml"]))
    }
}

impl Output {
    pub fn of(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
        let output = std::thread::scope(|scope| {
            // A command that fails early does not read its input.
            scope.spawn(move || drop(stdin.write_all(input)));
            child.wait_with_output().unwrap()
        });
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// A bare MCP client, for what a real one would not send. The server is killed when it is dropped.
pub struct Mcp {
    pub server: Child,
    replies: BufReader<ChildStdout>,
    last_id: u64,
}

impl Mcp {
    pub fn start(mut command: Command) -> Self {
        command.stderr(Stdio::null());
        Self::start_keeping_stderr(command)
    }

    pub fn start_keeping_stderr(mut command: Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut mcp = Self { replies: BufReader::new(server.stdout.take().unwrap()), server, last_id: 0 };
        let client = json!({"name": "test", "version": "1"});
        mcp.request(
            "initialize",
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}),
        );
        mcp
    }

    pub fn send_line(&mut self, line: impl AsRef<[u8]>) {
        self.server.stdin.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    /// Sends a request without waiting, and gives its id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send_line(
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}).to_string(),
        );
        self.last_id
    }

    pub fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line:?}"))
    }

    /// The whole response.
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        let response = self.receive();
        assert_eq!(response["id"], id);
        response
    }

    /// The `result` of a tool call.
    pub fn call(&mut self, tool: &str, args: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": args}))["result"].take()
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
