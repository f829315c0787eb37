//! Symbolic and hard links gain a tool nothing, even when they change under it.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use paperclip_runtime::{Config, Gate, Status};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::json;

use crate::guarded::*;
use crate::harness::{Project, binary, cache};
use crate::paths::{assert_out_of_reach, project};
use crate::reshuffle::run_traced;
use crate::tracer::{Action, Kind};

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
