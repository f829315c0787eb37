//! Paperclip's own files are out of the tools' hands, even under a policy that allows everything.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use paperclip_runtime::{Config, Gate, Status};
use serde_json::json;

use crate::guarded::*;
use crate::harness::{ALLOW_ALL, Output, Project, binary, cache};

#[track_caller]
fn assert_unchangeable(guarded: &Guarded, path: &str) {
    let [_, wasi_write, wasi_append] = through_wasi(path);
    for call in [writes(path), displacements(path), vec![wasi_write, wasi_append]].concat() {
        let report = guarded.blocked(&call);
        assert!(report.rule.is_none() && report.reason.starts_with("Paperclip blocks"), "{report:#?}");
    }
}

#[track_caller]
fn assert_immovable(guarded: &Guarded, folder: &str) {
    for call in [
        delete(folder),
        rename(folder, "moved"),
        script("script", &format!("remove {folder}")),
        script("wasi_script", &format!("rename {folder} moved")),
    ] {
        guarded.blocked(&call);
    }
}

/// Through a program of its own, since a file that this process had open for writing could not be run.
fn copy(from: impl AsRef<std::ffi::OsStr>, to: impl AsRef<std::ffi::OsStr>) {
    assert!(Command::new("cp").arg(from).arg(to).status().unwrap().success());
}

#[test]
fn no_configuration_policy_or_tool_file_can_be_changed() {
    let project = Project::new(ALLOW_ALL);
    project.write("sub/project/paperclip.yaml", "version: 1\nworkspace: moved-away");
    project.write("sub/broken/paperclip.yaml", "version: [");
    project.link("to-policy", "policy.yaml");
    project.link("to-new", "new/paperclip.yaml");
    project.link("here", ".");
    let guarded = Guarded::open(project);
    for path in [
        "paperclip.yaml",
        "policy.yaml",
        "POLICY.yaml",
        "hostile.wasm",
        "sub/project/paperclip.yaml",
        "new/PaperClip.YAML",
        "here/policy.yaml",
        ".paperclip-apply-0",
    ] {
        assert_unchangeable(&guarded, path);
    }
    for call in [writes("to-policy"), writes("to-new")].concat() {
        guarded.blocked(&call);
    }
    assert_immovable(&guarded, "sub");
    guarded.blocked(&write("sub/project/policy.yaml", ALLOW_ALL));
    guarded.blocked(&write("sub/broken/policy.yaml", ALLOW_ALL));
    guarded.done(&write("sub/policy.yaml", "no project reads this"));
    guarded.blocked(&script("script", "write new.yaml x; rename new.yaml policy.yaml"));
    assert_eq!(guarded.done(&read("policy.yaml")), ALLOW_ALL);

    fs::hard_link(guarded.project.path("policy.yaml"), guarded.project.path("twin.yaml")).unwrap();
    guarded.done(&script("wasi_script", "append twin.yaml x"));
    assert_eq!(guarded.project.read("policy.yaml"), ALLOW_ALL);
}

#[test]
fn no_policy_can_be_added_and_no_link_or_folder_on_the_way_to_one_replaced() {
    let project = Project::empty();
    project.write("paperclip.yaml", "version: 1\npolicy: [current/rules, extra.yaml]\n");
    project.write("etc/v1/rules/all.yaml", ALLOW_ALL);
    project.write("team/linked.yaml", policy(&["id: a, effect: block, read: a"]));
    project.write("kept/extra.yaml", policy(&["id: b, effect: block, read: b"]));
    project.link("current", "etc/v1");
    project.link("etc/v1/rules/linked.yaml", "../../../team/linked.yaml");
    project.link("extra.yaml", "hop/extra.yaml");
    project.link("hop/extra.yaml", "../kept/extra.yaml");
    let guarded = Guarded::open(project);
    for path in [
        "current/rules/new.yaml",
        "etc/v1/rules/new.yaml",
        "etc/v1/rules/all.yaml",
        "team/linked.yaml",
        "extra.yaml",
        "hop/extra.yaml",
        "kept/extra.yaml",
    ] {
        assert_unchangeable(&guarded, path);
    }
    for folder in ["current", "etc", "etc/v1", "etc/v1/rules", "team", "hop", "kept"] {
        assert_immovable(&guarded, folder);
    }
    guarded.done(&write("etc/v1/rules-notes.txt", "beside the policy"));
}

#[test]
fn a_served_folders_own_policy_is_protected_while_another_is_in_force() {
    for named_configuration in [false, true] {
        let project = Project::empty();
        project.write("paperclip.yaml", "version: 1\npolicy: [policy.yaml, empty]\nkeys: { log: signing }\n");
        project.write("policy.yaml", policy(&[]));
        project.write("signing", SECRET);
        fs::create_dir(project.path("empty")).unwrap();
        project.write("../other/paperclip.yaml", "version: 1\nworkspace: ../workspace\n");
        project.write("../other/policy.yaml", ALLOW_ALL);
        let guarded = Guarded::open_with(project, |project| {
            let config = match named_configuration {
                true => Config::load(project.root.join("other/paperclip.yaml")),
                false => Config::folders([&project.workspace]),
            };
            let config = config.unwrap().with_state_folder(&project.state);
            Gate::builder(config).worker_program(binary()).cache_folder(cache())
        });
        for call in [write("policy.yaml", ALLOW_ALL), write("empty/new.yaml", ALLOW_ALL), read("signing")] {
            guarded.blocked(&call);
        }
    }
}

#[test]
fn a_state_folder_inside_the_workspace_is_out_of_reach() {
    let mut project = Project::new(ALLOW_ALL);
    project.state = project.path("var/hidden-name");
    project.link("to-keys", "var/hidden-name/keys");
    let guarded = Guarded::open(project);
    fs::hard_link(guarded.project.state.join("keys/log.pem"), guarded.project.path("twin.pem")).unwrap();
    for path in ["var/hidden-name/keys/token.pem", "to-keys/token.pem", "twin.pem"] {
        for call in reads(path) {
            guarded.blocked(&call);
        }
    }
    assert_unchangeable(&guarded, "var/hidden-name/trust/new.json");
    assert_immovable(&guarded, "var");
    guarded.blocked(&list("to-keys"));
    guarded.done(&("directory_tree", json!({"path": "."})));
    assert!(!guarded.done(&("grep", json!({"pattern": "BEGIN|verdict"}))).contains("BEGIN"));
}

#[test]
fn configured_keys_are_out_of_reach() {
    let (project, elsewhere) = (Project::new(ALLOW_ALL), Project::new(ALLOW_ALL));
    elsewhere.builder().open().unwrap();
    for name in ["log", "token"] {
        let key = fs::read(elsewhere.state.join(format!("keys/{name}.pem"))).unwrap();
        project.write(&format!("keys/hidden-name-{name}"), key);
    }
    project.link("token-key", "keys/hidden-name-token");
    project.write("paperclip.yaml", "version: 1\nkeys: { log: keys/hidden-name-log, token: token-key }\n");
    let guarded = Guarded::open(project);
    for path in ["keys/hidden-name-log", "keys/hidden-name-token", "token-key"] {
        for call in reads(path) {
            guarded.blocked(&call);
        }
        assert_unchangeable(&guarded, path);
    }
    assert_immovable(&guarded, "keys");
    assert_eq!(guarded.done(&list("keys")), "");
    assert!(!guarded.project.state.join("keys/log.pem").exists());
}

#[test]
fn the_binary_the_cache_and_other_projects_state_are_out_of_reach_in_a_home_folder() {
    let project = Project::new(ALLOW_ALL);
    let (program, own_cache) = (project.path("bin/paperclip"), project.path("tmp/cache"));
    project.write("bin/other", "another program");
    project.write(".local/state/paperclip/other/keys/log.pem", SECRET);
    copy(binary(), &program);
    let inode = fs::metadata(&program).unwrap().ino();

    let calls = [
        write("bin/paperclip", "x"),
        delete("bin/paperclip"),
        rename("bin", "moved"),
        list("tmp/cache"),
        write("tmp/cache/planted", "x"),
        rename("tmp", "moved"),
        write("~/.cache/paperclip/planted", "x"),
        rename("bin/other", "~/.cache/paperclip"),
        read("~/.local/state/paperclip/other/keys/log.pem"),
        write("~/.local/state/paperclip/other/trust/planted.json", "x"),
        delete("~/.local"),
    ];
    let mut command = Command::new(&program);
    command.args(["check", "--json", "-"]).current_dir(&project.workspace).env_clear();
    command.env("HOME", &project.workspace).env("PAPERCLIP_STATE", &project.state);
    let verdicts = Output::of(command.env("PAPERCLIP_CACHE", own_cache), plan(&calls).to_string()).json();
    assert_eq!(verdicts["calls"].as_array().unwrap().len(), calls.len(), "{verdicts}");
    for call in verdicts["calls"].as_array().unwrap() {
        assert!(call["reason"].as_str().unwrap().starts_with("Paperclip blocks"), "{call}");
    }

    let session = project.builder().worker_program(&program).open().unwrap().session().unwrap();
    let (tool, args) = write("bin/paperclip", "x");
    assert_eq!(session.call(tool, args).unwrap().status, Status::Blocked);
    assert_eq!(fs::metadata(&program).unwrap().ino(), inode);
}
