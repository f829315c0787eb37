//! `paperclip serve` on a free loopback port, and a bare HTTP client for it.

mod approvals;
mod audit;
mod console;
mod doorstep;
mod idempotency;
mod identity;
mod limits;
mod mcp;
mod own_tools;
mod plans;
mod providers;
mod site;
mod telemetry;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::harness::Project;

/// It is killed when dropped.
pub struct Server {
    pub process: Child,
    pub address: SocketAddr,
    pub url: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Project {
    pub fn serve(&self) -> Server {
        Server::start(self.serve_command())
    }

    /// Its standard error goes to `serve.log` beside the workspace.
    pub fn serve_command(&self) -> Command {
        let mut command =
            self.command(&["serve", "--json", "--config", "paperclip.yaml", "--listen", "127.0.0.1:0"]);
        command.stderr(std::fs::File::create(self.root.join("serve.log")).unwrap());
        command
    }

    pub fn token(&self, subject: &str, scopes: &[&str]) -> String {
        let mut args = vec!["token", "issue", "--config", "paperclip.yaml", "--subject", subject];
        args.extend(scopes.iter().flat_map(|scope| ["--scope", scope]));
        let output = self.cli(&args, "");
        assert_eq!(output.code, 0, "{output:?}");
        output.stdout.trim().to_owned()
    }
}

impl Server {
    pub fn start(mut command: Command) -> Self {
        let mut process = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        let mut said =
            serde_json::Deserializer::from_reader(process.stdout.as_mut().unwrap()).into_iter::<Value>();
        let ready = said.next().unwrap().unwrap();
        let address = ready["listen"].as_str().unwrap_or_else(|| panic!("{ready}")).parse().unwrap();
        Self { process, address, url: ready["url"].as_str().unwrap().to_owned() }
    }

    pub fn get(&self, path: &str, token: &str) -> Reply {
        self.request("GET", path, &[("authorization", &format!("Bearer {token}"))], "")
    }

    pub fn post(&self, path: &str, token: &str, body: impl ToString) -> Reply {
        Reply::read(&mut self.begin_post(path, token, body))
    }

    /// Sends it, and leaves the reply to be read.
    pub fn begin_post(&self, path: &str, token: &str, body: impl ToString) -> BufReader<TcpStream> {
        let headers = [("authorization", &*format!("Bearer {token}")), ("content-type", "application/json")];
        self.send(self.text_of("POST", path, &headers, &body.to_string()))
    }

    /// On a connection of its own. `host` and `content-length` are added unless they are given.
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        Reply::read(&mut self.send(self.text_of(method, path, headers, body)))
    }

    pub fn text_of(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> String {
        let usual = [("host", &*self.address.to_string()), ("content-length", &body.len().to_string())];
        let usual = usual
            .iter()
            .filter(|(name, _)| !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)));
        let lines: String =
            usual.chain(headers).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("{method} {path} HTTP/1.1\r\n{lines}\r\n{body}")
    }

    pub fn send(&self, bytes: impl AsRef<[u8]>) -> BufReader<TcpStream> {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        // A server that refuses a request need not read all of it.
        let _ = stream.write_all(bytes.as_ref());
        BufReader::new(stream)
    }

    pub fn terminate(&self) {
        kill(Pid::from_raw(self.process.id().cast_signed()), Signal::SIGTERM).unwrap();
    }

    /// The ids of its child processes.
    pub fn workers(&self) -> Vec<String> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap();
        let lists =
            threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("children")).ok());
        lists.collect::<String>().split_whitespace().map(str::to_owned).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Reply {
    /// A body with no stated length, such as a stream, is left unread.
    pub fn read(stream: &mut impl BufRead) -> Self {
        let mut lines = stream.lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let status = lines.next().expect("the server hung up").split(' ').nth(1).unwrap().parse().unwrap();
        let header =
            |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
        let mut reply = Self { status, headers: lines.filter_map(header).collect(), body: String::new() };
        let length = reply.header("content-length").map_or(0, |length| length.parse().unwrap());
        stream.take(length).read_to_string(&mut reply.body).unwrap();
        reply
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The status, and the error's code if there is one.
    pub fn outcome(&self) -> (u16, String) {
        (self.status, self.json()["error"]["code"].as_str().unwrap_or_default().to_owned())
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, code: &str) {
        assert_eq!(self.outcome(), (status, code.to_owned()), "{self:?}");
    }
}

/// Waits for what another process is about to do.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came to hold");
        std::thread::sleep(Duration::from_millis(10));
    }
}
