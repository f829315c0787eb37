//! A project to serve, and a server's process.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use paperclip_runtime::{CONFIG_FILE, Config, INIT_POLICY, TokenRequest};

use crate::servers::{Server, children, memory_mb};
use crate::{Places, Result, text};

/// A folder with the `init` policy and default settings.
pub struct Project {
    paperclip: PathBuf,
    folder: PathBuf,
    _kept: tempfile::TempDir,
}

/// It is killed when dropped.
pub struct Host {
    pub address: SocketAddr,
    process: Child,
}

impl Project {
    pub fn new(paperclip: &Path, places: &Places) -> Result<Self> {
        let kept = tempfile::tempdir_in(&places.disk)?;
        let folder = kept.path().canonicalize()?;
        fs::write(folder.join(CONFIG_FILE), "version: 1\n")?;
        fs::write(folder.join("policy.yaml"), INIT_POLICY)?;
        fs::write(folder.join("small.txt"), text(1000))?;
        fs::write(folder.join("medium.txt"), text(20_000))?;
        fs::write(folder.join("large.txt"), text(1_000_000))?;
        Ok(Self { paperclip: paperclip.into(), folder, _kept: kept })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn server(&self, name: String, state: &Path) -> Result<Server> {
        let [program, config] =
            [&self.paperclip, &self.folder.join(CONFIG_FILE)].map(|it| it.display().to_string());
        let command =
            [&program, "serve", "--config", &config, "--listen", "{address}"].map(String::from).into();
        Ok(Server { name, command, state: tempfile::tempdir_in(state)? })
    }

    /// Each is another caller's. A peer is sent one too, and ignores it.
    pub fn tokens(&self, server: &Server, count: usize) -> Result<Vec<String>> {
        let state =
            Config::load(self.folder.join(CONFIG_FILE))?.with_state_folder(server.state.path()).state()?;
        let issue =
            |number| Ok(state.issue_token(&TokenRequest::new(format!("caller-{number}"), ["tool:*"]))?.token);
        (0..count).map(issue).collect()
    }
}

impl Host {
    pub fn start(server: &Server) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut words = server.command.iter().map(|word| word.replace("{address}", &address.to_string()));
        let mut command = Command::new(words.next().ok_or("a command is empty")?);
        command
            .args(words)
            .env("PAPERCLIP_STATE", server.state.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let (host, started) = (Self { address, process: command.spawn()? }, Instant::now());
        while TcpStream::connect(address).is_err() {
            if started.elapsed() > Duration::from_secs(30) {
                return Err(format!("{} did not listen", server.name).into());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(host)
    }

    pub fn memory_mb(&self) -> Result<f64> {
        memory_mb(self.process.id())
    }

    pub fn workers(&self) -> Result<usize> {
        Ok(children(self.process.id())?.len())
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.process.id()))?.count())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
