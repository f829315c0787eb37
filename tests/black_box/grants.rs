//! A call reaches what its rules grant and its arguments name, and no more.

use paperclip_runtime::Status;
use serde_json::json;

use crate::guarded::*;
use crate::harness::Project;
use crate::paths::{assert_out_of_reach, project};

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
