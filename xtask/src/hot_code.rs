//! Finds the functions that a release binary runs to start and to serve reads, for `cli/build.rs` to link together.
//!
//! A copy gets a breakpoint at the start of every function, and each is taken out when it is first hit.
//! A list that is out of date costs only some start-up time and memory.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::ptrace::{self, Options};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::{Result, run};

const BREAKPOINT: u8 = 0xcc;
const OPENING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}
{"jsonrpc":"2.0","id":2,"method":"tools/list"}
"#;
const READ: &str = r#"{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"read_text_file","arguments":{"path":"a"}}}
"#;

/// The first byte of a function, and its names less their hashes, which differ from build to build.
type Functions = HashMap<u64, (u8, Vec<String>)>;

pub fn update(binary: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [copy, workspace, requests] =
        ["traced", "workspace", "requests"].map(|name| folder.path().join(name));
    let functions = copy_with_breakpoints(Path::new(binary), &copy)?;
    fs::create_dir(&workspace)?;
    fs::write(workspace.join("a"), "text\n".repeat(200))?;
    fs::write(&requests, OPENING.to_owned() + &READ.repeat(100))?;

    // The shell waits for the tracer before it becomes the server.
    let serve = |program: &Path, first: &str| -> Result<Command> {
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"{first}; exec "$0" mcp "$1""#)]).args([program, &workspace]);
        command
            .env("PAPERCLIP_STATE", folder.path().join("state"))
            .env("PAPERCLIP_CACHE", folder.path().join("cache"));
        command.stdin(File::open(&requests)?);
        Ok(command)
    };
    // Compiling and making keys happen only once.
    run(&mut serve(Path::new(binary), "true")?)?;
    let server = serve(&copy, "kill -STOP $$")?.stdout(Stdio::null()).spawn()?.id();
    let hit = trace(Pid::from_raw(server.cast_signed()), &functions)?;

    let lines: String =
        hit.iter().map(|name| format!("    *(.text.{name}* .text.unlikely.{name}*)\n")).collect();
    let script = format!(
        "/* Made by `cargo xtask hot-code`. */\nSECTIONS {{\n  .text.hot_code : {{\n{lines}  }}\n}} INSERT BEFORE .text;\n"
    );
    fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("../cli/hot-code.ld"), script)?;
    println!("{} functions", hit.len());
    Ok(())
}

fn copy_with_breakpoints(binary: &Path, copy: &Path) -> Result<Functions> {
    let bytes = fs::read(binary)?;
    let (file, mut patched, mut functions) = (object::File::parse(&*bytes)?, bytes.clone(), Functions::new());
    for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0) {
        let Some(((name, _hash), section)) = symbol.name()?.rsplit_once("17h").zip(symbol.section_index())
        else {
            continue;
        };
        let section = file.section_by_index(section)?;
        let start = section.file_range().ok_or("the code is not in the file")?.0;
        let first = patched
            .get_mut(usize::try_from(start + symbol.address() - section.address())?)
            .ok_or("it is cut off")?;
        functions.entry(symbol.address()).or_insert((*first, Vec::new())).1.push(format!("{name}17h"));
        *first = BREAKPOINT;
    }
    fs::write(copy, patched)?;
    fs::set_permissions(copy, Permissions::from_mode(0o700))?;
    Ok(functions)
}

/// Follows the server, its threads and its workers to their end.
fn trace(server: Pid, functions: &Functions) -> Result<BTreeSet<String>> {
    waitpid(server, Some(WaitPidFlag::WUNTRACED))?;
    let children = Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK;
    ptrace::seize(server, children | Options::PTRACE_O_EXITKILL)?;
    nix::sys::signal::kill(server, Signal::SIGCONT)?;
    let mut hit = BTreeSet::new();
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::__WALL)) {
        let (thread, signal) = match status {
            WaitStatus::Stopped(thread, Signal::SIGTRAP) => {
                hit.extend(step_back(thread, functions).into_iter().flatten().cloned());
                (thread, None)
            }
            WaitStatus::Stopped(thread, signal) => (thread, Some(signal)),
            WaitStatus::PtraceEvent(thread, ..) => (thread, None),
            _ => continue,
        };
        // A worker may have been killed meanwhile.
        let _ = ptrace::cont(thread, signal);
    }
    Ok(hit)
}

/// Takes out the breakpoint that `thread` has hit, and gives that function's names.
fn step_back(thread: Pid, functions: &Functions) -> Option<&Vec<String>> {
    let maps = fs::read_to_string(format!("/proc/{thread}/maps")).ok()?;
    let (base, _) = maps.lines().find(|line| line.ends_with("/traced"))?.split_once('-')?;
    let mut registers = ptrace::getregs(thread).ok()?;
    registers.rip -= 1;
    let (first, names) = functions.get(&(registers.rip - u64::from_str_radix(base, 16).ok()?))?;
    File::options()
        .write(true)
        .open(format!("/proc/{thread}/mem"))
        .ok()?
        .write_all_at(&[*first], registers.rip)
        .ok()?;
    ptrace::setregs(thread, registers).ok().map(|()| names)
}
