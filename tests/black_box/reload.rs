//! A policy that changes is in force from the next call, a bad one never is, and a shadow only watches.

use std::fs;
use std::sync::{Arc, Mutex};

use paperclip_runtime::{Config, Gate, Reload, Status};
use serde_json::{Value, json};

use crate::guarded::*;
use crate::harness::{Project, binary, cache};

const NO_WRITES: &str = "id: no-writes, effect: block, tools: write_file";

/// With what the listener has heard since this was last asked.
fn watched(project: Project) -> (Guarded, impl Fn() -> Vec<String>) {
    let heard = Arc::<Mutex<Vec<String>>>::default();
    let listener = Arc::clone(&heard);
    let listen = move |reload: &Reload| {
        listener.lock().unwrap().push(match reload {
            Reload::Refused(why) => format!("refused: {why}"),
            Reload::ShadowRefused(why) => format!("shadow refused: {why}"),
            _ => "loaded".into(),
        });
    };
    let guarded = Guarded::open_with(project, |project| project.builder().on_reload(listen));
    (guarded, move || std::mem::take(&mut *heard.lock().unwrap()))
}

#[test]
fn the_next_call_is_judged_by_the_new_policy_and_a_bad_one_leaves_the_last_good() {
    let (guarded, heard) = watched(Project::new(&policy(&[ALLOW_EVERYTHING])));
    let project = &guarded.project;
    guarded.done(&write("a", ""));
    project.write("saved.tmp", policy(&[ALLOW_EVERYTHING, NO_WRITES]));
    fs::rename(project.path("saved.tmp"), project.path("policy.yaml")).unwrap();
    assert_eq!(gist(&guarded.blocked(&write("b", ""))), "blocked no-writes");
    assert!(guarded.session.tools().iter().all(|tool| tool.name != "write_file"));
    assert_eq!(heard(), ["loaded"]);

    for (bad, cause) in [("effect: blok", "`blok`"), ("effect: block, tools: write_fil", "`write_fil`")] {
        project.write("policy.yaml", policy(&[ALLOW_EVERYTHING, &format!("id: bad, {bad}")]));
        assert_eq!(gist(&guarded.blocked(&write("b", ""))), "blocked no-writes");
        let heard = heard();
        assert!(
            heard.len() == 1 && heard[0].contains("policy.yaml:4") && heard[0].contains(cause),
            "{heard:?}"
        );
    }
    fs::remove_file(project.path("policy.yaml")).unwrap();
    assert_eq!(gist(&guarded.blocked(&write("b", ""))), "blocked no-writes");
    project.write("policy.yaml", policy(&[ALLOW_EVERYTHING]));
    guarded.done(&write("b", ""));

    let reloads = project.records("reload");
    assert_eq!(reloads.iter().map(|it| &it["loaded"]).collect::<Vec<_>>(), [true, false, false, false, true]);
    assert_eq!(reloads[1]["policy"], reloads[0]["policy"]);
    assert_eq!(project.records("verdict").pop().unwrap()["policy"], reloads[4]["policy"]);
}

#[test]
fn a_file_that_joins_a_policy_folder_is_taken_up_and_an_editors_swap_file_is_no_news() {
    let project = Project::empty();
    project.write("paperclip.yaml", "version: 1\npolicy: rules\n");
    project.write("rules/base.yaml", policy(&[ALLOW_EVERYTHING]));
    let (guarded, heard) = watched(project);
    guarded.project.write("rules/.base.yaml.swp", "swap");
    guarded.done(&write("a", ""));
    assert!(heard().is_empty());

    guarded.project.write("linked.yaml", policy(&["id: no-deletes, effect: block, tools: delete"]));
    guarded.project.link("rules/more.yaml", "../linked.yaml");
    assert_eq!(gist(&guarded.blocked(&delete("a"))), "blocked no-deletes");
    guarded.blocked(&write("linked.yaml", ""));
}

#[test]
fn a_servers_reach_grows_and_shrinks_with_its_policy() {
    let reading = "id: read, effect: allow, tools: '*', read: '**'";
    let project = Project::new(&policy(&[reading]));
    let mut mcp = project.mcp();
    let mut works = |(tool, args): Call| mcp.call(tool, args)["isError"] != true;
    assert!(!works(write("a", "")) && !works(read("../outside/secret.txt")));
    project.write(
        "policy.yaml",
        policy(&["id: wide, effect: allow, tools: '*', write: ['**', '../outside/**']"]),
    );
    assert!(works(write("a", "")) && works(read("../outside/secret.txt")));
    project.write("policy.yaml", policy(&[reading]));
    assert!(!works(write("b", "")) && !works(read("../outside/secret.txt")) && works(read("a")));
}

#[test]
fn an_edit_unpins_a_found_configuration_in_a_running_gate_too() {
    let outside = "id: outside, effect: allow, tools: '*', read: '../outside/**'";
    let project = Project::new(&policy(&[outside]));
    let config = || Config::find(&project.workspace).unwrap().with_state_folder(&project.state);
    config().trust().unwrap();
    let gate = Gate::builder(config()).worker_program(binary()).cache_folder(cache()).open().unwrap();
    let status =
        || gate.session().unwrap().call("read_text_file", read("../outside/secret.txt").1).unwrap().status;
    assert_eq!(status(), Status::Done);
    project.write("policy.yaml", policy(&[outside, NO_WRITES]));
    assert_eq!(status(), Status::Blocked);
    config().trust().unwrap();
    assert_eq!(status(), Status::Done);
}

#[test]
fn a_shadow_logs_where_it_disagrees_and_decides_nothing() {
    let project =
        Project::new(&policy(&[ALLOW_EVERYTHING, "id: no-lists, effect: block, tools: list_directory"]));
    let budget = "id: one-write, effect: block, tools: write_file, budget: { calls: 1 }";
    let content = "id: no-todo, effect: block, content: { matches: TODO }";
    project.write("next.yaml", policy(&[ALLOW_EVERYTHING, budget, content]));
    let (guarded, heard) = watched(project.with_settings("shadow_policy: next.yaml"));
    for call in [write("a", "one"), write("b", ""), edit("a", "one", "TODO"), read("a")] {
        guarded.done(&call);
    }
    guarded.blocked(&list("."));
    guarded.blocked(&write("next.yaml", ""));
    let verdicts = guarded.project.records("shadow").into_iter().map(|it| json!([it["effect"], it["rule"]]));
    assert_eq!(
        verdicts.collect::<Value>(),
        json!([["block", "one-write"], ["block", "no-todo"], ["allow", "all"]])
    );

    guarded.project.write("next.yaml", "broken");
    guarded.project.write("policy.yaml", policy(&[ALLOW_EVERYTHING]));
    guarded.done(&list("."));
    assert!(heard()[0].starts_with("shadow refused"));
}
