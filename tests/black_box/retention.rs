//! Old records are dropped, on demand and on a schedule, and what is left stays provable.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Project};
use crate::publishing::eventually;

fn files(project: &Project, extension: &str) -> usize {
    let names = fs::read_dir(project.state.join("audit")).unwrap().map(|entry| entry.unwrap().path());
    names.filter(|name| name.extension() == Some(extension.as_ref())).count()
}

/// Also keeps the log's checkpoint, for [`assert_extends_the_kept_checkpoint`].
fn used(calls: usize) -> Project {
    let project = Project::new(ALLOW_ALL).with_settings("audit: { segment_size: 4KiB }");
    (0..calls).for_each(|_| drop(project.work()));
    project.write("../checkpoint", project.cli(&["audit", "checkpoint"], "").stdout);
    project
}

#[track_caller]
fn assert_extends_the_kept_checkpoint(project: &Project) {
    project.succeeds(&["audit", "verify", "--key", &project.log_key(), "--since", "../checkpoint"]);
}

fn prune(project: &Project, options: &[&str]) -> [Value; 2] {
    let pruned = project.succeeds(&[&["audit", "prune"], options].concat());
    ["segments", "records"].map(|count| pruned[count].clone())
}

#[test]
fn pruning_drops_what_its_dry_run_said_and_old_checkpoints_still_compare() {
    for calls in [1, 5] {
        let project = used(calls);
        let (segments, before) = (files(&project, "jsonl"), project.succeeds(&["audit", "checkpoint"]));
        assert_eq!(segments > 1, calls > 1);
        assert_eq!(prune(&project, &["--older-than", "1h"]), [0, 0]);
        assert_eq!(prune(&project, &["--older-than", "1h", "--dry-run"]), [0, 0]);
        let foreseen = prune(&project, &["--older-than", "1us", "--dry-run"]);
        assert_eq!(project.succeeds(&["audit", "checkpoint"]), before);

        assert_eq!(prune(&project, &["--older-than", "1us"]), foreseen);
        assert_eq!([files(&project, "pruned"), files(&project, "jsonl")], [segments, 1]);
        assert!(project.records("verdict").is_empty());
        assert!(project.records("retention")[0]["caller"].is_string());
        assert_extends_the_kept_checkpoint(&project);
        project.work();
        assert_extends_the_kept_checkpoint(&project);
    }
}

#[test]
fn pruning_needs_an_age_that_can_mean_only_one_thing() {
    let project = used(1);
    for (options, told) in [
        (&[][..], "--older-than AGE"),
        (&["--older-than", "6m"], "months or minutes"),
        (&["--older-than", "30"], "with its unit"),
        (&["--older-than=-1d"], "with its unit"),
        (&["--older-than", "0s"], "with its unit"),
    ] {
        let output = project.cli(&[&["audit", "prune"], options].concat(), "");
        assert!(output.code == 2 && output.stderr.contains(told), "{output:?}");
    }
    project.configure("audit: { keep_for: 1d }");
    assert_eq!(prune(&project, &[]), [0, 0]);
    project.configure("audit: { keep_for: 1us }");
    assert_eq!(prune(&project, &[])[0], 1);

    let unused = Project::new(ALLOW_ALL);
    assert_eq!(unused.cli(&["audit", "prune", "--older-than", "1d"], "").code, 1);
    assert!(!unused.state.exists());
}

#[test]
fn a_server_that_sat_idle_through_pruning_and_a_rotation_carries_on() {
    let project = used(1);
    let mut mcp = project.mcp();
    mcp.work();
    (0..3).for_each(|_| drop(project.work()));
    project.succeeds(&["key", "rotate"]);
    prune(&project, &["--older-than", "1us"]);
    mcp.work();
    assert_eq!(project.records("verdict").len(), 1);
    assert_extends_the_kept_checkpoint(&project);
}

#[test]
fn a_quiet_log_ages_out_by_itself_under_a_server() {
    let project = used(1);
    project.configure("audit: { keep_for: 300ms }");
    let mut mcp = project.mcp();
    for _ in 0..2 {
        mcp.work();
        let pruned = files(&project, "pruned");
        eventually(|| files(&project, "pruned") > pruned);
    }
    drop(mcp);
    project.configure("");
    project.work();
    assert_extends_the_kept_checkpoint(&project);
}

#[test]
fn a_short_process_prunes_on_its_way_out_but_never_what_is_young() {
    let project = used(3);
    project.configure("audit: { keep_for: 1d }");
    project.work();
    assert_eq!((project.records("verdict").len(), files(&project, "pruned")), (4, 0));
    project.configure("audit: { keep_for: 1us }");
    project.work();
    assert!(project.records("verdict").is_empty());
    assert_extends_the_kept_checkpoint(&project);
}

#[test]
fn a_segment_that_does_not_verify_is_kept_as_evidence_and_calls_go_on() {
    let project = used(4);
    let first = project.state.join(format!("audit/{:020}.jsonl", 0));
    let edited = fs::read_to_string(&first).unwrap().replace("list_directory", "last_directory");
    fs::write(&first, &edited).unwrap();
    project.configure("audit: { keep_for: 1us }");
    assert!(project.work().stderr.contains("old records were not dropped"));
    assert_ne!(project.cli(&["audit", "prune", "--json"], "").json()["error"], json!(null));
    assert_eq!(fs::read_to_string(first).unwrap(), edited);
}
