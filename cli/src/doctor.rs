//! `paperclip doctor`: tests the machine and the project, and gives each problem its remedy.

use std::fmt::Display;
use std::fs;

use paperclip_runtime::confinement::{Escape, Layers, landlock_abi, probe};
use paperclip_runtime::{Error, cache_folder};
use serde::Serialize;
use serde_json::json;

use crate::blocks::count;
use crate::exit::Exit;
use crate::output::{BOLD, GREEN, Output, RED};
use crate::project::{Project, open_gate};
use crate::visible::Line;

const NEEDS_LANDLOCK: &str = "Use a kernel with `landlock` in its `lsm=` list, and in a container a seccomp \
                              profile that lets the landlock_* calls through.";
const NEEDS_SECCOMP: &str = "Run no tools here. They need a kernel with Landlock and seccomp filters.";

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    /// The runtime's errors give their own, in `detail`.
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<&'static str>,
}

/// Runs every check, whatever the earlier ones found.
pub fn examine(project: &Project, out: &mut Output) -> Exit {
    let kernel =
        fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_else(|_| "(unknown release)".into());
    let abi = landlock_abi();
    let machine = [
        Check::of("kernel", Ok::<_, Error>(format!("Linux {}", kernel.trim()))),
        Check::of("Landlock", abi.as_ref().map(|abi| format!("ABI {abi}"))).remedy(NEEDS_LANDLOCK),
    ];
    let escapes = escapes();
    let can_confine = machine.iter().chain(&escapes).all(|check| check.ok);
    let setup = [
        Check::of("state folder", state_folder(project)),
        Check::of("compile cache", cache_folder().map(|folder| folder.display().to_string())),
        Check::of("configuration", configuration(project)),
    ];

    let groups =
        [("Machine", &machine[..]), ("Escape attempts from a worker", &escapes), ("Project", &setup)];
    let checks: Vec<_> = groups.iter().flat_map(|(_, checks)| *checks).collect();
    let problems = checks.iter().filter(|check| !check.ok).count();
    let report =
        json!({"ok": problems == 0, "confined": can_confine, "landlock_abi": abi.ok(), "checks": checks});
    out.result(&report, |out| {
        for (title, checks) in groups {
            writeln!(out, "{BOLD}{title}{BOLD:#}");
            checks.iter().for_each(|check| check.show(out));
            writeln!(out);
        }
        match (can_confine, problems) {
            (false, _) => writeln!(out, "{RED}Tools cannot be confined on this machine.{RED:#}"),
            (true, 0) => writeln!(out, "{GREEN}All is well.{GREEN:#} Tools are confined on this machine."),
            (true, _) => writeln!(
                out,
                "Tools can be confined here. {RED}{} to fix.{RED:#}",
                count(problems, "problem")
            ),
        }
    });
    match (can_confine, problems) {
        (false, _) => Exit::Failed,
        (true, 0) => Exit::Done,
        (true, _) => Exit::Invalid,
    }
}

/// Each attempt is also made unconfined, since one that fails there too says nothing about the sandbox.
fn escapes() -> Vec<Check> {
    let (confined, unconfined) = match (probe(Layers::ALL, None), probe(Layers::NONE, None)) {
        (Ok(confined), Ok(unconfined)) => (confined, unconfined),
        (Err(error), _) | (_, Err(error)) => {
            return vec![Check::of("worker", Err(error)).remedy(NEEDS_SECCOMP)];
        }
    };
    let check = |escape| {
        let result = match (confined.contains(&escape), unconfined.contains(&escape)) {
            (true, _) => Err("not shown to be stopped"),
            (false, true) => Ok("stopped; succeeds without the sandbox".into()),
            (false, false) => Ok("stopped, though this machine stops it without the sandbox too".into()),
        };
        Check::of(name_of(escape), result).remedy(NEEDS_SECCOMP)
    };
    Escape::ALL.map(check).into()
}

fn name_of(escape: Escape) -> &'static str {
    match escape {
        Escape::ReadFile => "read a file",
        Escape::CreateFile => "create a file",
        Escape::MakeMemoryFile => "make a memory file",
        Escape::InspectFile => "inspect a file",
        Escape::ChangeMode => "change a mode",
        Escape::MakeSocket => "make a socket",
        Escape::Connect => "connect",
        Escape::StartThread => "start a thread",
        Escape::Trace => "trace a process",
        Escape::Signal => "send a signal",
        Escape::Execute => "run a program",
    }
}

fn state_folder(project: &Project) -> Result<String, Error> {
    let state = project.state_to_read()?;
    let existed = state.folder().exists();
    state.secure()?;
    // This opens the store, without which no write can be made.
    state.approvals()?;
    if !existed {
        // It was made only to see that it can be.
        let _ = fs::remove_dir(state.folder());
    }
    Ok(state.folder().display().to_string())
}

fn configuration(project: &Project) -> Result<String, Error> {
    let Some(file) = project.file() else { return Ok("none here; `paperclip init` writes one".into()) };
    let tools = open_gate(project.config()?)?.session()?.tools().len();
    Ok(format!("{} and its policy load, and offer {}", file.display(), count(tools, "tool")))
}

impl Check {
    fn of(name: &'static str, result: Result<String, impl Display>) -> Self {
        Self {
            name,
            ok: result.is_ok(),
            detail: result.unwrap_or_else(|error| error.to_string()),
            remedy: None,
        }
    }

    fn remedy(self, remedy: &'static str) -> Self {
        Self { remedy: (!self.ok).then_some(remedy), ..self }
    }

    fn show(&self, out: &mut Output) {
        let (style, mark) = if self.ok { (GREEN, '✓') } else { (RED, '✗') };
        writeln!(out, "  {style}{mark}{style:#} {:<16} {}", self.name, Line(&self.detail));
        if let Some(remedy) = self.remedy {
            writeln!(out, "    {:<16} {remedy}", "");
        }
    }
}
