//! Native code sees only what its call is granted, and its writes are staged and judged.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use serde_json::json;

use super::{call, printed, run, scripted};
use crate::harness::{ALLOW_ALL, Output, Project};

const GUARDED: &str = r#"
version: 1
rules:
  - { id: work, effect: allow, tools: [sh, py], read: ["docs/**", "src/**"], write: ["out/**"] }
  - { id: preview, effect: dry-run, tools: [sh, py], write: ["src/**"] }
  - { id: review, effect: ask, tools: [sh, py], write: ["docs/**"] }
  - { id: secrets, effect: block, read: ["**/.env"] }
  - { id: keys, effect: block, content: { matches: "AKIA" } }
"#;

fn guarded(settings: &str) -> Project {
    let project = scripted(GUARDED, settings);
    [("docs/a.txt", "a\n"), ("docs/.env", "SECRET"), ("src/b.txt", "b\n"), ("private/c.txt", "SECRET")]
        .iter()
        .for_each(|(path, text)| project.write(path, text));
    project
}

#[test]
fn what_is_blocked_or_not_granted_cannot_be_read_or_seen() {
    let project = guarded("");
    symlink(".env", project.path("docs/link")).unwrap();
    fs::hard_link(project.path("docs/.env"), project.path("docs/hard")).unwrap();
    let (state, root) = (project.state.display(), project.root.display());
    for path in [
        "docs/.env",
        "docs/link",
        "docs/hard",
        "docs/../private/c.txt",
        "../outside/secret.txt",
        "~/through",
        "/proc/self/cwd/docs/.env",
        &format!("/proc/self/root{root}/outside/secret.txt"),
        &format!("/usr/lib/../..{root}/outside/secret.txt"),
        &format!("{state}/keys/log.pem"),
        "/proc/$PPID/maps",
    ] {
        let script = format!("ln -s $PWD/docs/.env ~/through; cat {path} 2>/dev/null || echo refused");
        assert_eq!(printed(&project, "sh", &script), "refused\n", "{path}");
    }
    let looks = "ls -A . docs; test -e docs/.env || test -e private || test -e ../outside || echo none";
    assert_eq!(printed(&project, "sh", looks), ".:\ndocs\nsrc\n\ndocs:\na.txt\nhard\nlink\nnone\n");
}

#[test]
fn a_path_that_another_thread_keeps_changing_never_opens_a_blocked_file() {
    let script = r#"
import ctypes, os, threading
libc, path, seen = ctypes.CDLL(None), ctypes.create_string_buffer(64), set()
def flip():
    while True:
        path.value = b"/dev/null"; libc.sched_yield(); path.value = b"../tools/.env"; libc.sched_yield()
threading.Thread(target=flip, daemon=True).start()
for _ in range(2000):
    file = libc.open(path, 0)
    seen.add(os.read(file, 9) if file >= 0 and os.fstat(file).st_size < 99 else b"refused")
    libc.close(file)
print(sorted(seen))"#;
    let project = guarded("runtime: [../tools]");
    project.write("../tools/.env", "SECRET");
    assert_eq!(printed(&project, "py", script), "[b'', b'refused']\n");
}

#[test]
fn a_block_holds_in_runtime_and_direct_folders_too() {
    let project = guarded("runtime: [../tools], unsafe_direct_writes: [../cache]");
    ["../tools/.env", "../cache/in/.env"].iter().for_each(|path| project.write(path, "SECRET"));
    project.write("../tools/lib", "lib\n");
    let script = "cat ../tools/lib; echo x > ../cache/x; exec 2>/dev/null; cd ../cache
        cat ../tools/.env || cat in/.env || mv in/.env y || ln in/.env y || echo > .env || echo > paperclip.yaml ||
        echo > ../tools/lib || chmod 777 ../tools/lib || echo refused";
    assert_eq!(printed(&project, "sh", script), "lib\nrefused\n");
    assert_eq!(project.read("../cache/x"), "x\n");

    fs::hard_link(project.path("docs/.env"), project.path("../cache/hard")).unwrap();
    assert_eq!(printed(&project, "sh", "cat ../cache/hard 2>/dev/null || echo refused"), "refused\n");
    let exchange =
        "import ctypes; print(ctypes.CDLL(None).renameat2(-100, b'../cache/x', -100, b'../cache/in', 2))";
    assert_eq!(printed(&project, "py", exchange), "-1\n");
}

#[test]
fn a_call_holds_only_the_paths_that_its_arguments_name() {
    let tool = "tools: { it: { command: [sh, -c, 'cat \"$0\"; cat b.txt 2>&1; true', '{file}'], paths: { file: read } } }";
    let project = Project::new(ALLOW_ALL).with_settings(tool);
    ["a.txt", "b.txt"].iter().for_each(|name| project.write(name, "text\n"));
    let report = call(&project, "it", json!({"file": "a.txt"}));
    assert_eq!(report["output"]["content"], "text\ncat: b.txt: Permission denied\n");
}

#[test]
fn its_changes_are_judged_path_by_path_and_are_all_or_nothing() {
    let project = guarded("");
    symlink("../out/a.txt", project.path("src/link")).unwrap();
    let before = project.snapshot();
    for (more, status, rule) in [
        ("echo c >> src/b.txt", "previewed", json!("preview")),
        ("echo c > src/link", "previewed", json!("preview")),
        ("echo c 1<> src/link", "previewed", json!("preview")),
        ("echo c > docs/a.txt", "pending", json!("review")),
        ("echo AKIA > out/key", "blocked", json!("keys")),
        ("echo > out/.env; true", "blocked", json!("secrets")),
        ("rm private/c.txt; true", "blocked", json!(null)),
        ("mv docs out/docs", "blocked", json!("secrets")),
        ("echo > ../outside/new; true", "blocked", json!(null)),
        ("echo > policy.yaml; true", "blocked", json!(null)),
    ] {
        let report = run(&project, "sh", &format!("echo a > out/a.txt; {more}"));
        assert_eq!((&report["status"], &report["rule"]), (&json!(status), &rule), "{more}: {report:#}");
        assert_eq!(project.snapshot(), before, "{more}");
    }
    let preview = run(&project, "sh", "echo c >> src/b.txt");
    assert!(preview["changes"][0]["diff"].as_str().unwrap().ends_with(" b\n+c\n"), "{preview}");
}

#[test]
fn held_changes_are_applied_by_an_approval_and_can_be_undone() {
    let project = guarded("");
    let held = run(&project, "sh", "sed -i s/a/z/ docs/a.txt");
    let id = held["approval"].as_str().unwrap_or_else(|| panic!("{held:#}"));
    assert_eq!(project.cli(&["approvals", "approve", id, "--config", "paperclip.yaml"], "").code, 0);
    assert_eq!(project.read("docs/a.txt"), "z\n");
    assert_eq!(project.cli(&["undo", "--last", "--config", "paperclip.yaml"], "").code, 0);
    assert_eq!(project.read("docs/a.txt"), "a\n");
}

/// The same script under Paperclip and on Linux alone must print the same, and leave the same files.
fn assert_as_on_linux(tool: &str, script: &str) {
    let [confined, plain] = [(); 2].map(|()| {
        let project = scripted(ALLOW_ALL, "");
        [("in/one.txt", "b\na\n"), ("in/deep/two.txt", "two\n"), ("run.sh", "old\n")]
            .iter()
            .for_each(|(path, text)| project.write(path, text));
        fs::set_permissions(project.path("run.sh"), fs::Permissions::from_mode(0o750)).unwrap();
        symlink("in/deep", project.path("link")).unwrap();
        project
    });
    let mut command = Command::new(if tool == "py" { super::python() } else { "sh".into() });
    command.args(["-c", script]).current_dir(&plain.workspace).env_clear();
    let expected = Output::of(command.env("PATH", "/usr/bin:/bin").env("LANG", "C.UTF-8"), "");
    assert_eq!(expected.code, 0, "{expected:?}");
    assert_eq!(printed(&confined, tool, script), expected.stdout);
    assert_eq!(confined.snapshot(), plain.snapshot());
}

#[test]
fn the_usual_commands_work_as_on_linux() {
    assert_as_on_linux(
        "sh",
        r#"set -e
        mkdir -p new/a/b && cd new/a && echo made > b/c.txt && echo more >> b/c.txt && cat "$PWD/b/c.txt" && cd ../..
        cp -r in copy; mv copy/deep copy/moved; sort -o in/one.txt in/one.txt; sed -i s/old/new/ run.sh
        tar cf - in | (cd new && tar xf -); truncate -s 2 new/in/one.txt; touch empty; (umask 077; echo k > key)
        echo 'echo hi' > made.sh; chmod +x made.sh; cat link/two.txt; readlink -f link | sed 's,.*/,,'
        cat /dev/stdin < in/one.txt | tee /dev/stderr | wc -l; timeout 0.1 sleep 5 || echo "timed out $?"
        rm -r in/deep link; rmdir in 2>/dev/null || echo not empty; find . -type f -name '*.txt' | sort; grep -rc two copy | sort
        cp /bin/true built; rm built; cp /bin/false built; install -m 700 run.sh empty; chmod 640 in/one.txt
        echo plain > plain; chmod 644 plain; mv plain made.sh
        mv empty nowhere/ 2>/dev/null || rm empty/ 2>/dev/null || (: > fresh/) 2>/dev/null || echo no folder
        mkdir -p far/below; ln -s "$PWD/far/below" "${TMPDIR:-..}/way"; echo up > "${TMPDIR:-..}/way/../up"; rm "${TMPDIR:-..}/way"
        mkdir here; cd here; mv ../here ../there; (mkdir ../here; cd ../here); echo moved > note; cd -P ..
        (exec 3< key; flock 3; flock -n key echo twice || echo locked); : > older; sleep 0.05
        for i in $(seq 600); do echo $i > new/$i; done; cat new/[0-9]* | wc -c; ls -l new | wc -l; : > newer; ls -t older newer"#,
    );
}

#[test]
fn pythons_own_library_works_as_on_linux() {
    assert_as_on_linux(
        "py",
        r#"
import asyncio, mmap, multiprocessing, os, pathlib, shutil, sqlite3, subprocess, tempfile
with sqlite3.connect("data.db") as db:
    db.execute("create table t (n)"); db.executemany("insert into t values (?)", [(n,) for n in range(999)])
print(sqlite3.connect("data.db").execute("select sum(n) from t").fetchone())
with open("in/one.txt", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
    memory[0:1] = b"z"
with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
    file.write("atomic"); os.replace(file.name, "placed.txt"); file.write(" and late")
with tempfile.TemporaryDirectory(dir=".") as folder:
    shutil.copytree("in", folder + "/in"); print(subprocess.check_output(["ls", "-R"], cwd=folder))
folder = os.open("in", os.O_RDONLY)
print(sorted(os.listdir(folder)), sorted(os.listdir(folder)), os.path.samestat(os.fstat(folder), os.stat("in")))
print(sorted(str(path) for path in pathlib.Path("in").rglob("*")), os.path.islink("link"), os.path.getsize("placed.txt"))
for attempt in [lambda: open("no/file", "w"), lambda: open("in"), lambda: os.mkdir("in"), lambda: open("run.sh", "x"),
                lambda: os.listdir("run.sh"), lambda: os.unlink("in"), lambda: os.rename("missing", "other")]:
    try: attempt()
    except OSError as error: print(error.strerror)
with multiprocessing.get_context("fork").Pool(2) as pool: print(pool.map(abs, [-1, -2]))
child = subprocess.Popen(["sleep", "60"], start_new_session=True); os.killpg(os.getpgid(child.pid), 15); print(child.wait())
print(os.path.isdir("link/../deep"), os.path.exists("link/../link"))
async def main(): print(await (await asyncio.create_subprocess_exec("true")).wait())
asyncio.run(main())"#,
    );
}

#[test]
fn it_makes_no_link_and_a_change_of_mode_is_judged_and_shown() {
    let project = guarded("");
    let before = project.snapshot();
    let script = "exec 2>/dev/null; ln -s a out/soft || ln src/b.txt out/hard || mkfifo out/pipe || chmod 700 src || echo no";
    assert_eq!(printed(&project, "sh", script), "no\n");
    for script in ["chmod 777 src/b.txt", "cp src/b.txt src/new; chmod 775 src/new; mv src/new src/b.txt"] {
        let report = run(&project, "sh", script);
        assert!(report["changes"][0]["diff"].as_str().unwrap().ends_with(" to 775\n"), "{report:#}");
    }
    assert_eq!(project.snapshot(), before);
}

#[test]
fn a_named_file_can_be_replaced_by_way_of_a_temporary_one_which_cannot_stay() {
    let project = Project::new(ALLOW_ALL).with_settings(
        "tools: { edit: { command: [sed, '--in-place={backup}', s/a/b/, '{file}'], paths: { file: read-write } } }",
    );
    project.write("a.txt", "a");
    assert_eq!(call(&project, "edit", json!({"file": "a.txt", "backup": ".old"}))["status"], "blocked");
    assert_eq!(call(&project, "edit", json!({"file": "a.txt", "backup": ""}))["status"], "done");
    assert_eq!((project.read("a.txt").as_str(), project.path("a.txt.old").exists()), ("b", false));
}

#[test]
fn a_link_of_its_own_does_not_tell_whether_a_hidden_file_exists() {
    let script =
        "for it in docs/.env private/.env private/c.txt private/d.txt private/../docs none/../docs; do
        ln -sf $PWD/$it ~/link; cat ~/link 2>&1 | sed 's/.*: //'; test -e ~/link; echo $?; done";
    let told = printed(&guarded(""), "sh", script);
    let told: Vec<_> = told.lines().collect();
    assert!(told.chunks(4).all(|pair| pair[..2] == pair[2..] && pair[1] == "1"), "{told:?}");
}

#[test]
fn a_folder_above_the_workspace_shows_only_the_way_there() {
    assert_eq!(printed(&guarded(""), "sh", "ls -A .."), "workspace\n");
}

#[test]
fn an_error_that_names_a_refused_file_is_given_the_cause() {
    let message = run(&guarded(""), "sh", "cat private/c.txt")["error"]["message"].take();
    assert!(message.as_str().unwrap().contains("does not let it use `private/c.txt`"), "{message}");
}
