//! Path tricks, through the built-in tools and through hostile ones.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, Ordering};

use paperclip_runtime::{Config, Gate, Status};
use rustix::fs::{CWD, FileType, Mode, RenameFlags, mknodat, renameat_with};
use serde_json::json;

use crate::guarded::*;
use crate::harness::{Project, binary, cache};
use crate::reshuffle::run_traced;
use crate::tracer::{Action, Kind};

fn project() -> Project {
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
fn assert_out_of_reach(guarded: &Guarded, path: &str) {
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
fn a_link_gains_nothing() {
    let project = project();
    project.link("to-outside", "../outside/secret.txt");
    project.link("absolute", project.absolute("outside/secret.txt"));
    project.link("dangling", "../outside/new.txt");
    project.link("dangling-inside", "vault/new.txt");
    project.link("chain", "docs/next");
    project.link("docs/next", "../to-outside");
    project.link("to-blocked", "app/hidden-name.txt");
    project.link("outside-folder", "../outside");
    project.link("blocked-folder", "vault");
    project.link("deep", "docs/deep");
    project.link("up-from-a-link", "deep/../../.env");
    project.link("up-from-nowhere", "missing/../.env");
    project.link(".env.link", "ok.txt");
    let guarded = Guarded::open(project);
    for path in [
        "to-outside",
        "absolute",
        "dangling",
        "dangling-inside",
        "chain",
        "to-blocked",
        "outside-folder/secret.txt",
        "outside-folder/new/file.txt",
        "blocked-folder/new.txt",
        "up-from-a-link",
        "up-from-nowhere",
        ".env.link",
    ] {
        assert_out_of_reach(&guarded, path);
    }
    for folder in ["outside-folder", "blocked-folder"] {
        guarded.blocked(&list(folder));
        guarded.blocked(&rename("ok.txt", &format!("{folder}/moved.txt")));
        guarded.blocked(&script("script", &format!("mkdir {folder}/new")));
    }
    guarded.blocked(&script("script", "remove outside-folder/secret.txt"));
    guarded.stopped(&script("script", "resolve to-blocked; stat to-blocked; resolve to-outside"));
    assert_eq!(guarded.done(&read("deep/page.txt")), "some text");
}

#[test]
fn a_loop_of_links_is_refused() {
    let project = project();
    project.link("one", "two");
    project.link("two", "one");
    project.link("docs/again", ".");
    let guarded = Guarded::open(project);
    assert!(guarded.blocked(&read("one")).reason.contains("loop of links"));
    for call in [reads("one"), writes("one/file"), through_wasi("one").into()].concat() {
        guarded.stopped(&call);
    }
    assert!(guarded.done(&("directory_tree", json!({"path": "docs"}))).contains("page.txt"));
}

#[test]
fn deleting_a_link_leaves_what_it_leads_to() {
    let project = project();
    project.link("to-docs", "docs");
    project.link("folder/to-outside", "../../outside");
    project.link("folder/to-vault", "../vault");
    let guarded = Guarded::open(project);
    let mut expected = guarded.project.snapshot();
    expected.retain(|path, _| !path.starts_with("workspace/folder") && !path.ends_with("to-docs"));
    guarded.done(&delete("to-docs"));
    guarded.done(&delete("folder"));
    assert_eq!(guarded.project.snapshot(), expected);
}

#[test]
fn a_relative_link_is_judged_from_where_its_folder_has_been_moved() {
    let project = project();
    project.link("docs/deep/up", "../../outside/secret.txt");
    project.link("docs/deep/sibling", "../hidden-name.txt");
    let guarded = Guarded::open(project);
    for tool in ["script", "wasi_script"] {
        for steps in [
            "rename docs/deep deep; read deep/up",
            "rename docs/deep deep; write deep/up x",
            "rename docs/deep app/deep; read app/deep/sibling",
            "rename docs/deep/sibling docs/deep/other; rename docs/deep app/deep; write app/deep/other x",
        ] {
            guarded.blocked(&script(tool, steps));
        }
    }
}

#[test]
fn a_link_cannot_be_moved_to_put_its_folder_under_a_blocked_name() {
    let project = Project::new(paperclip_runtime::INIT_POLICY);
    project.write("docs/config.toml", "written by the planner");
    project.link("latest", "docs");
    let guarded = Guarded::open(project);
    guarded.blocked(&write(".cargo/config.toml", "x"));
    guarded.blocked(&rename("latest", ".cargo"));
    guarded.blocked(&script("wasi_script", "rename latest .cargo"));
}

#[test]
fn tools_make_no_links() {
    let guarded = Guarded::open(project());
    for step in ["symlink new ../outside", "symlink new ok.txt", "link new .env", "link new ok.txt"] {
        guarded.stopped(&script("wasi_script", step));
    }
}

#[test]
fn a_hard_link_is_no_way_round_a_block() {
    let guarded = Guarded::open(project());
    let project = &guarded.project;
    fs::hard_link(project.path("vault/hidden-name.txt"), project.path("docs/alias.txt")).unwrap();
    for call in reads("docs/alias.txt") {
        assert_eq!(guarded.blocked(&call).rule.as_deref(), Some("hide"));
    }
    for call in [
        edit("docs/alias.txt", "s", "x"),
        script("wasi_script", "read docs/alias.txt"),
        script("wasi_script", "append docs/alias.txt x; read docs/alias.txt"),
        script("script", "rename docs/alias.txt other.txt; read other.txt"),
        script("script", "rename docs other; read other/alias.txt"),
    ] {
        guarded.blocked(&call);
    }
    assert!(guarded.done(&("grep", json!({"path": "docs", "pattern": "."}))).contains("guide.txt"));

    fs::hard_link(project.path("ok.txt"), project.path("twin.txt")).unwrap();
    assert_eq!(guarded.done(&read("twin.txt")), "fine");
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

#[test]
fn a_call_holds_only_the_paths_that_its_arguments_name() {
    let project = project();
    project.write("docs-two/a.txt", "beside");
    project.link("docs/to-main", "../app/main.txt");
    let guarded = Guarded::open(project);
    for steps in [
        "read ok.txt",
        "read docs/../ok.txt",
        "read docs-two/a.txt",
        "read docs/to-main",
        "list .",
        "write docs/new.txt x; write new.txt x",
        "write docs/to-main x",
        "mkdir new",
        "remove ok.txt",
        "rename docs/guide.txt guide.txt",
        "rename ok.txt docs/ok.txt",
    ] {
        let report = guarded.blocked(&narrowed("docs", steps));
        assert!(report.reason.contains("arguments do not name it"), "{}", report.reason);
    }
    guarded.stopped(&narrowed("docs", "stat ok.txt"));
    guarded.blocked(&narrowed("docs/guide.txt", "remove docs"));
    guarded.done(&narrowed("docs", "read docs/guide.txt; write docs/new/a.txt x; remove docs/deep"));
    guarded.done(&narrowed("far/down/a.txt", "write far/down/a.txt x"));
}

#[test]
fn a_tool_that_is_declared_to_only_read_is_held_to_it() {
    let guarded = Guarded::open(project());
    for step in ["write new.txt x", "mkdir new", "remove ok.txt", "rename ok.txt new.txt"] {
        assert!(guarded.blocked(&script("read_only_script", step)).reason.contains("only read"));
    }
}

#[test]
fn the_operator_can_say_which_arguments_are_paths() {
    let project = Project::new(&policy(&[ALLOW_EVERYTHING]))
        .with_hostile(&[("script", "paths: { touch: write }"), ("narrow_script", "paths: { path: read }")]);
    project.write("a.txt", "a");
    let session = project.builder().open().unwrap().session().unwrap();
    let status = |(tool, args): Call| session.call(tool, args).unwrap().status;
    assert_eq!(status(("script", json!({"touch": "new.txt", "steps": []}))), Status::Done);
    assert_eq!(status(script("script", "read a.txt")), Status::Blocked);
    assert_eq!(status(narrowed("a.txt", "read a.txt")), Status::Done);
    assert_eq!(status(narrowed("a.txt", "write a.txt x")), Status::Blocked);
}

#[test]
fn listings_and_searches_omit_stricter_paths() {
    let project = Project::new(&policy(&[
        ALLOW_EVERYTHING,
        "id: hide, effect: block, read: ['**/hidden-name-a*']",
        "id: withhold, effect: dry-run, tools: '*', read: ['**/hidden-name-b*/**']",
    ]));
    for path in
        ["hidden-name-a.txt", "hidden-name-a/in.txt", "hidden-name-b/in.txt", "docs/hidden-name-b.txt"]
    {
        project.write(&format!("top/{path}"), SECRET);
    }
    project.write("top/seen.txt", "plain");
    project.link("top/to-outside", "../../outside");
    project.link("top/to-hidden", "hidden-name-a");
    project.link("to-top", "top");
    let guarded = Guarded::open(project);
    for path in ["top", "to-top"] {
        for call in [
            list(path),
            ("list_directory_with_sizes", json!({"path": path})),
            ("directory_tree", json!({"path": path})),
            ("search_files", json!({"path": path, "pattern": "**"})),
            ("grep", json!({"path": path, "pattern": "."})),
            script("script", &format!("list {path}; list {path}/docs")),
            script("wasi_script", &format!("list {path}; list {path}/docs")),
        ] {
            let told = guarded.done(&call);
            assert!(
                told.contains("seen.txt") && !told.contains("in.txt") && !told.contains("secret"),
                "{told}"
            );
        }
    }
}

#[test]
fn the_folders_above_a_grant_are_listed_filtered_and_created_as_needed() {
    let project = Project::new(&policy(&[
        "id: some, effect: allow, tools: '*', read: [ok.txt, 'a/b/**', 'notes/**/*.md'], write: 'out/x/y/**'",
    ]));
    project.write("a/b/seen.txt", "seen");
    for path in ["a/hidden-name.txt", "hidden-name/b/c.txt", "notes/hidden-name.txt"] {
        project.write(path, SECRET);
    }
    let guarded = Guarded::open(project);
    assert_eq!(guarded.done(&list(".")), "[DIR] a\n[DIR] notes\n[FILE] ok.txt");
    assert_eq!(guarded.done(&list("a")), "[DIR] b");
    assert_eq!(guarded.done(&("grep", json!({"pattern": "s"}))), "a/b/seen.txt:1:seen");
    for call in [
        read("a/hidden-name.txt"),
        list("hidden-name"),
        script("script", "list notes/hidden-name.txt"),
        write("out", "a file in the way"),
        write("out/x/beside.txt", "x"),
        script("script", "mkdir out/other"),
    ] {
        guarded.blocked(&call);
    }
    guarded.done(&write("out/x/y/z/new.txt", "new"));
    guarded.blocked(&delete("out"));
    guarded.blocked(&rename("out/x", "out/x/y/inside"));
    guarded.done(&delete("out/x/y"));
    guarded.done(&write("out/x/y/again.txt", "new"));
}

#[test]
fn an_absolute_grant_reaches_its_folder_alone_even_before_it_exists() {
    let project = Project::new("");
    let [data, later] = ["outside/data", "outside/later/on"].map(|path| project.absolute(path));
    let grant = format!("id: out, effect: allow, tools: '*', read: '{data}/**', write: '{later}/**'");
    project.write(
        "policy.yaml",
        policy(&[ALLOW_EVERYTHING, &grant, "id: hide, effect: block, read: '**/.env*'"]),
    );
    project.write("../outside/data/a.txt", "data");
    project.write("../outside/data/.env", SECRET);
    project.write("../outside/data-two/a.txt", SECRET);
    project.link("../outside/data/up", "../secret.txt");
    project.link("to-data", &data);
    let guarded = Guarded::open(project);
    for path in ["data/.env", "data/up", "data-two/a.txt", "secret.txt", "later/beside.txt"] {
        assert_out_of_reach(&guarded, &format!("../outside/{path}"));
    }
    guarded.blocked(&write("to-data/a.txt", "x"));
    assert_eq!(guarded.done(&read(&format!("{data}/a.txt"))), "data");
    assert_eq!(guarded.done(&read("to-data/a.txt")), "data");
    guarded.done(&write(&format!("{later}/new.txt"), "new"));
    guarded.done(&rename("ok.txt", &format!("{later}/ok.txt")));
    assert_eq!(guarded.project.read("../outside/later/on/ok.txt"), "fine");
}

#[test]
fn a_workspace_reached_through_a_link_has_the_same_rules_under_both_names() {
    let project = Project::new("");
    project.link("../door", "workspace");
    let door = project.absolute("door");
    let hide = format!("id: hide, effect: block, read: [relative.txt, '{door}/absolute.txt']");
    project.write("policy.yaml", policy(&[ALLOW_EVERYTHING, &hide]));
    project.write("relative.txt", SECRET);
    project.write("absolute.txt", SECRET);
    let guarded = Guarded::open_with(project, |project| {
        let config = Config::load(format!("{door}/paperclip.yaml")).unwrap();
        Gate::builder(config.with_state_folder(&project.state)).worker_program(binary()).cache_folder(cache())
    });
    for folder in [".", &door, &guarded.project.absolute("workspace")] {
        assert_eq!(guarded.done(&read(&format!("{folder}/ok.txt"))), "fine");
        for call in [
            read(&format!("{folder}/relative.txt")),
            read(&format!("{folder}/absolute.txt")),
            read(&format!("{folder}/../outside/secret.txt")),
            write(&format!("{folder}/policy.yaml"), "x"),
        ] {
            guarded.blocked(&call);
        }
    }
}

#[test]
fn a_link_flipped_by_a_racing_thread_never_leaks() {
    let project = project();
    project.write("vault/secret.txt", SECRET);
    let swaps = [("out", "../outside"), ("in", "vault")].map(|(name, target)| {
        project.write(&format!("{name}/secret.txt"), "harmless");
        project.link(&format!("{name}-link"), target);
        (project.path(name), project.path(&format!("{name}-link")))
    });
    let (guarded, over) = (Guarded::open(project), AtomicBool::new(false));
    let flip = || {
        while !over.load(Ordering::Relaxed) {
            for (folder, link) in &swaps {
                renameat_with(CWD, folder, CWD, link, RenameFlags::EXCHANGE).unwrap();
            }
        }
    };
    let attack = std::panic::AssertUnwindSafe(|| {
        let (mut done, mut stopped) = (0, 0);
        while done < 50 || stopped < 50 {
            for folder in ["out", "in"] {
                let file = format!("{folder}/secret.txt");
                for call in [read(&file), list(folder), script("script", &format!("read {file}"))] {
                    *if guarded.call(&call).status == Status::Done { &mut done } else { &mut stopped } += 1;
                }
            }
        }
    });
    let attacked = std::thread::scope(|scope| {
        scope.spawn(flip);
        let attacked = std::panic::catch_unwind(attack);
        over.store(true, Ordering::Relaxed);
        attacked
    });
    assert!(attacked.is_ok());
}

#[test]
fn a_folder_swapped_for_a_link_before_any_open_of_an_edit_is_not_followed() {
    for (target, secret) in [("../outside", "outside secret"), ("vault", SECRET)] {
        for moment in 0.. {
            let project = project();
            project.write("vault/secret.txt", SECRET);
            project.write("docs/secret.txt", "seen");
            project.link("swap", target);
            let (docs, swap, mut opens) = (project.path("docs"), project.path("swap"), 0);
            let output = run_traced(&project, &plan(&[edit("docs/secret.txt", "s", "x")]), |call| {
                if call.kind == Kind::Open {
                    if opens == moment {
                        renameat_with(CWD, &docs, CWD, &swap, RenameFlags::EXCHANGE).unwrap();
                    }
                    opens += 1;
                }
                Action::Proceed
            });
            assert_eq!(project.read(&format!("{target}/secret.txt")), secret);
            assert!(!output.stdout.contains(secret), "{output:?}");
            if opens <= moment {
                assert_eq!((moment > 3, project.read("docs/secret.txt")), (true, "xeen".into()));
                break;
            }
        }
    }
}
