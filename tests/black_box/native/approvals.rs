//! What an approval covers when it is given before a program starts.

use std::fs;

use serde_json::Value;

use super::{run, scripted};
use crate::guarded::policy;
use crate::harness::Project;

fn approve(project: &Project, held: &Value) -> Value {
    let id = held["approval"].as_str().unwrap_or_else(|| panic!("{held:#}"));
    project.cli(&["approvals", "approve", id, "--json"], "").json()["calls"][0].take()
}

/// The second rule has each call judged again by its session's history.
const WATCHED: [&str; 2] =
    ["id: idle, effect: block, tools: py", "id: few, effect: block, tools: sh, budget: { calls: 1 }"];

#[test]
fn the_rule_that_was_approved_does_not_ask_again() {
    for watched in WATCHED {
        let project =
            scripted(&policy(&["id: it, effect: ask, tools: sh, read: '**', write: '**'", watched]), "");
        project.write("a.txt", "a");
        let done = approve(&project, &run(&project, "sh", "cat a.txt > b.txt"));
        assert!(done["status"] == "done" && done["verdict"] == "ask", "{done:#}");
        assert_eq!(project.read("b.txt"), "a");
    }
}

#[test]
fn another_rule_that_asks_holds_the_diff_whichever_id_comes_first() {
    for (other, watched) in ["a", "z"].into_iter().zip(WATCHED) {
        let other = format!("id: {other}, effect: ask, tools: sh, write: 'care/**'");
        let rules = [
            "id: it, effect: ask, tools: sh",
            "id: files, effect: allow, tools: sh, write: '**'",
            &other,
            watched,
        ];
        let project = scripted(&policy(&rules), "");
        let again = approve(&project, &run(&project, "sh", "mkdir care; echo a > care/a.txt"));
        assert!(again["status"] == "pending" && !project.path("care").exists(), "{again:#}");
        assert_eq!(approve(&project, &again)["status"], "done");
        assert_eq!(project.read("care/a.txt"), "a\n");
    }
}

#[test]
fn the_approved_rule_does_not_hide_another_on_the_same_path() {
    let rules =
        ["id: a, effect: ask, tools: sh, write: '**'", "id: z, effect: ask, tools: sh, write: 'care.txt'"];
    let project = scripted(&policy(&rules), "");
    let again = approve(&project, &run(&project, "sh", "echo a > care.txt"));
    assert!(again["status"] == "pending" && again["rule"] == "z", "{again:#}");
}

#[test]
fn an_approval_opens_nothing_that_another_rule_asks_about_in_the_programs_own_folders() {
    let project = scripted("", "runtime: [../tools], unsafe_direct_writes: [../cache]");
    let files = ["../tools/care", "../cache/care", "../cache/open", "care"];
    files.iter().for_each(|path| project.write(path, "text\n"));
    fs::hard_link(project.path("care"), project.path("../cache/link")).unwrap();
    let above = project.path("..").canonicalize().unwrap();
    let care = format!("read: ['{0}/*/care'], write: ['{0}/cache/new']", above.display());
    let rules = ["id: it, effect: ask, tools: sh", &format!("id: care, effect: ask, tools: sh, {care}")];
    project.write("policy.yaml", policy(&rules));

    let script = "exec 2>/dev/null; cd ../cache; for file in open ../tools/care care link; do
        cat $file || echo refused; done; echo x > new || echo refused";
    let done = approve(&project, &run(&project, "sh", script));
    assert_eq!(done["output"]["content"], format!("text\n{}", "refused\n".repeat(4)), "{done:#}");
    assert!(!project.path("../cache/new").exists());
}

#[test]
fn a_hard_link_hides_no_read_that_another_rule_asks_about() {
    let rules = ["id: it, effect: ask, tools: sh, read: '**'", "id: z, effect: ask, tools: sh, read: care"];
    let project = scripted(&policy(&rules), "");
    project.write("care", "text\n");
    fs::hard_link(project.path("care"), project.path("link")).unwrap();
    let again = approve(&project, &run(&project, "sh", "cat link"));
    assert!(again["status"] == "pending" && again["rule"] == "z", "{again:#}");
}
