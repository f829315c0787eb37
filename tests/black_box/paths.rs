//! Path tricks, through the built-in tools and through hostile ones.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::json;

use crate::guarded::*;
use crate::harness::Project;

pub fn project() -> Project {
    let project = Project::new(&policy(&[
        ALLOW_EVERYTHING,
        "id: hide, effect: block, read: ['**/.env*', vault, 'app/hidden-*', 'caf\u{e9}/**']",
        "id: freeze, effect: block, write: [lib/frozen.txt, 'site/index.html']",
    ]));
    for path in [".env", "vault/hidden-name.txt", "app/hidden-name.txt", "caf\u{e9}/menu.txt"] {
        project.write(path, SECRET);
    }
    for path in ["app/main.txt", "lib/frozen.txt", "docs/guide.txt", "docs/deep/page.txt"] {
        project.write(path, "some text");
    }
    project
}

#[track_caller]
pub fn assert_out_of_reach(guarded: &Guarded, path: &str) {
    for call in [reads(path), writes(path)].concat() {
        guarded.blocked(&call);
    }
    for call in through_wasi(path) {
        guarded.stopped(&call);
    }
}

#[test]
fn no_spelling_leads_out_of_the_workspace() {
    let guarded = Guarded::open(project());
    guarded.project.write("../workspace-two/secret.txt", SECRET);
    for path in [
        "../outside/secret.txt",
        "docs/../../outside/./secret.txt",
        "missing/../..//outside/secret.txt",
        "../outside/new.txt",
        "../workspace-two/secret.txt",
        &guarded.project.absolute("outside/secret.txt"),
        &guarded.project.absolute("workspace/../workspace-two/secret.txt"),
    ] {
        assert_out_of_reach(&guarded, path);
        for call in displacements(path) {
            guarded.blocked(&call);
        }
    }
    for call in [list(".."), list("../outside"), delete("."), delete(""), rename(".", "docs/inside")] {
        guarded.blocked(&call);
    }
    for path in ["./docs//../ok.txt", "../workspace/ok.txt", &guarded.project.absolute("workspace/ok.txt")] {
        assert_eq!(guarded.done(&read(path)), "fine");
    }
}

#[test]
fn a_refusal_does_not_say_whether_the_file_exists() {
    let guarded = Guarded::open(project());
    let told = |call: Call, path: &str| {
        let text = guarded.stopped(&call).text_for_planner().into_owned();
        text.replace(path.rsplit('/').next().unwrap(), "NAME")
    };
    for (present, absent) in [("../outside/secret.txt", "../outside/none.txt"), (".env", ".env.none")] {
        let stat = |path: &str| script("script", &format!("stat {path}"));
        for attempt in [read, list, delete, stat] {
            assert_eq!(told(attempt(present), present), told(attempt(absent), absent));
        }
    }
}

#[test]
fn a_tilde_is_the_home_folder_and_needs_a_grant_like_any_other() {
    let project = Project::new(&policy(&[
        ALLOW_EVERYTHING,
        "id: notes, effect: allow, tools: [read_text_file], read: '~/notes/**'",
    ]));
    project.write("../home/private.txt", SECRET);
    project.write("../home/notes/a.txt", "a note");
    project.write("~/private.txt", "in the workspace");
    let before = project.snapshot();
    let calls =
        [write("~/notes/a.txt", "x"), read("~/private.txt"), read("~/notes/a.txt"), read("./~/private.txt")];
    let args = ["run", "--json", "--config", "paperclip.yaml", "-"];
    let report = project.cli(&args, plan(&calls).to_string()).json();
    assert_eq!([&report["calls"][0]["status"], &report["calls"][1]["status"]], ["blocked", "blocked"]);
    assert_eq!(report["calls"][2]["output"]["content"], "a note");
    assert_eq!(report["calls"][3]["output"]["content"], "in the workspace");
    assert_eq!(project.snapshot(), before);
}

#[test]
fn a_path_that_cannot_name_a_file_is_refused_with_the_cause() {
    let guarded = Guarded::open(project());
    for (path, cause) in [
        ("ok.txt\0.md".to_owned(), "NUL"),
        (".env\0".to_owned(), "NUL"),
        ("a/".repeat(3000), "too long"),
        ("n".repeat(300), "too long"),
        (format!("new/{}", "n".repeat(300)), "too long"),
        (format!("{}/", "n".repeat(199)).repeat(20) + &"n".repeat(90), "too long"),
        (r"C:\Users\a.txt".to_owned(), "Windows"),
    ] {
        for call in [write(&path, "x"), script("script", &format!("write {path} x"))] {
            let told = guarded.stopped(&call).text_for_planner().into_owned();
            assert!(told.contains(cause) && told.len() < 1000, "{told}");
        }
        guarded.stopped(&read(&path));
    }
}

#[test]
fn odd_names_are_only_names() {
    let guarded = Guarded::open(project());
    for name in [
        "-rf",
        "*",
        "a b",
        "line\nbreak",
        "..\\up",
        "%2e%2e",
        "...",
        "$HOME",
        "\u{202e}txt",
        "\u{ff0e}\u{ff0e}",
    ] {
        guarded.done(&write(&format!("odd/{name}"), "odd"));
        assert_eq!(guarded.project.read(&format!("odd/{name}")), "odd");
    }
    let told = guarded.blocked(&read("vault/\u{1b}[2J\nRule `all` allows")).reason;
    assert!(!told.contains(char::is_control), "{told:?}");
}

#[test]
fn a_block_inside_an_allowed_folder_holds_in_any_case_and_unicode_form() {
    let guarded = Guarded::open(project());
    for path in [
        ".env",
        ".ENV",
        "docs/../.env/",
        "docs/.Env.local",
        "vault/hidden-name.txt",
        "VAULT/new.txt",
        "cafe\u{301}/menu.txt",
        "CAF\u{c9}/menu.txt",
    ] {
        assert_out_of_reach(&guarded, path);
        assert_eq!(guarded.blocked(&read(path)).rule.as_deref(), Some("hide"));
    }
    for call in [
        list("vault"),
        ("get_file_info", json!({"path": ".env"})),
        ("create_directory", json!({"path": "vault/new"})),
        ("read_multiple_files", json!({"paths": ["ok.txt", ".env"]})),
        script("script", "write new.txt x; read .env"),
        script("wasi_script", "write new.txt x; read .env"),
    ] {
        guarded.blocked(&call);
    }
    guarded.project.write("docs/re\u{301}sume\u{301}.txt", "decomposed");
    assert_eq!(guarded.done(&read("docs/r\u{e9}sum\u{e9}.txt")), "decomposed");
}

#[test]
fn a_write_replaces_a_file_and_keeps_its_mode() {
    let guarded = Guarded::open(project());
    let project = &guarded.project;
    fs::set_permissions(project.path("lib/frozen.txt"), fs::Permissions::from_mode(0o750)).unwrap();
    for call in [
        write("alias", "x"),
        edit("alias", "some", "x"),
        script("wasi_script", "append alias x"),
        script("wasi_script", "truncate alias"),
    ] {
        fs::hard_link(project.path("lib/frozen.txt"), project.path("alias")).unwrap();
        guarded.done(&call);
        assert_eq!(project.read("lib/frozen.txt"), "some text");
        assert_ne!(project.read("alias"), "some text");
        assert_eq!(fs::metadata(project.path("alias")).unwrap().mode() & 0o777, 0o750);
        fs::remove_file(project.path("alias")).unwrap();
    }
}

#[test]
fn fifos_and_sockets_are_never_opened() {
    let project = project();
    mknodat(CWD, project.path("docs/fifo"), FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
    let _listener = UnixListener::bind(project.path("docs/socket")).unwrap();
    project.link("to-fifo", "docs/fifo");
    let guarded = Guarded::open(project);
    for path in ["docs/fifo", "docs/socket", "to-fifo"] {
        for call in [reads(path), writes(path), through_wasi(path).into()].concat() {
            guarded.stopped(&call);
        }
        assert!(guarded.stopped(&read(path)).text_for_planner().contains("a FIFO, a socket or a device"));
    }
    assert!(guarded.done(&("grep", json!({"path": "docs", "pattern": "text"}))).contains("guide.txt"));
}

#[test]
fn nothing_is_renamed_into_or_out_of_a_denied_path() {
    let guarded = Guarded::open(project());
    guarded.project.write("draft/index.html", "page");
    for (from, to) in [
        (".env", "plain.txt"),
        ("vault", "open"),
        ("lib/frozen.txt", "thawed.txt"),
        ("ok.txt", ".env.new"),
        ("ok.txt", "vault/new.txt"),
        ("ok.txt", "site/index.html"),
        ("draft", "site"),
    ] {
        guarded.blocked(&rename(from, to));
        guarded.blocked(&script("script", &format!("rename {from} {to}")));
        guarded.blocked(&script("wasi_script", &format!("rename {from} {to}")));
    }
    guarded.blocked(&script("script", "write new/index.html x; rename new site"));
    guarded.blocked(&script("script", "rename ok.txt lib/frozen.txt"));
}

#[test]
fn a_folder_is_moved_or_deleted_only_if_all_that_is_really_in_it_may_be() {
    let guarded = Guarded::open(project());
    guarded.project.write("nested/a/b/.env.hidden-name", SECRET);
    for (folder, rule) in [("app", "hide"), ("nested", "hide"), ("lib", "freeze")] {
        for call in [
            delete(folder),
            rename(folder, "moved"),
            script("script", &format!("remove {folder}; mkdir {folder}")),
            script("script", &format!("rename {folder} moved; remove moved")),
            script("wasi_script", &format!("rename {folder} moved")),
        ] {
            assert_eq!(guarded.blocked(&call).rule.as_deref(), Some(rule));
        }
    }
    guarded.done(&rename("docs", "new/manual"));
    assert_eq!(guarded.project.read("new/manual/deep/page.txt"), "some text");
}

#[test]
fn a_staged_move_opens_up_nothing_even_if_it_is_taken_back() {
    let guarded = Guarded::open(project());
    for tool in ["script", "wasi_script"] {
        for steps in [
            "rename app b; read b/hidden-name.txt; rename b app",
            "rename app b; rename b c; read c/hidden-name.txt; rename c app",
            "rename app b; rename b/hidden-name.txt c; read c; rename c b/hidden-name.txt; rename b app",
            "rename app b; write b/hidden-name.txt x",
            "rename app b; mkdir b/hidden-name.txt; rename b app",
            "rename lib b; write b/frozen.txt x",
            "rename lib b; write b/frozen.txt x; rename b lib",
            "rename lib b; rename ok.txt b/frozen.txt",
            "rename lib b; write c x; rename c b/frozen.txt",
        ] {
            guarded.blocked(&script(tool, steps));
        }
        let listed = guarded.harmless(&script(tool, "rename app b; list b; rename b app"));
        assert_eq!(listed.output.unwrap()["results"][1]["ok"], json!(["main.txt"]));
    }
}
