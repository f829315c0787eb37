//! The policies in `policies/`, and how `init` writes them.

use std::fs;

use paperclip_guardrails::{INIT_POLICY, Source, parse_yaml};
use serde_json::Value;

use crate::harness::{Project, repository};

pub fn yaml(text: &str) -> Value {
    parse_yaml(&Source { name: "a file".into(), text: text.into() }).unwrap()
}

/// The name of each, with its text.
pub fn policies() -> Vec<(String, String)> {
    let policy = |entry: fs::DirEntry| {
        let name = entry.file_name().to_str()?.strip_suffix(".yaml")?.to_owned();
        (!name.ends_with(".test")).then(|| (name, fs::read_to_string(entry.path()).unwrap()))
    };
    let all: Vec<_> =
        fs::read_dir(repository().join("policies")).unwrap().flatten().filter_map(policy).collect();
    assert!(all.len() >= 4);
    all
}

#[test]
fn each_passes_lint_and_its_tests_in_which_every_rule_decides() {
    for (name, text) in policies() {
        let project = Project::empty();
        assert_eq!(project.cli(&["init", "--policy", &name], "").code, 0);
        assert!(project.read("policy.yaml").ends_with(&text));
        let lint = project.cli(&["policy", "lint", "--strict"], "");
        assert_eq!(lint.code, 0, "{name}: {lint:?}");

        let results = project.cli(&["policy", "test", "--require-coverage", "--json"], "").json();
        assert_eq!(results["ok"], true, "{name}: {results:#}");
        for rule in results["policies"][0]["coverage"].as_array().unwrap() {
            assert_ne!(rule["decided"], 0, "{name}: {rule}");
        }
    }
}

/// Each is one file that is safe to copy alone, so each repeats these rules.
#[test]
fn each_has_the_blocks_of_the_init_policy_word_for_word() {
    let init = yaml(INIT_POLICY);
    for (name, text) in policies() {
        let policy = yaml(&text);
        let blocks = init["rules"].as_array().unwrap().iter().filter(|rule| rule["effect"] == "block");
        // `read-only` blocks every tool that writes.
        for block in blocks.filter(|block| name != "read-only" || block.get("read").is_some()) {
            assert!(policy["rules"].as_array().unwrap().contains(block), "{name} lacks {block}");
        }
    }
}

#[test]
fn every_budget_has_a_window() {
    for (name, text) in policies() {
        for budget in yaml(&text)["rules"].as_array().unwrap().iter().filter_map(|rule| rule.get("budget")) {
            assert!(budget.get("per").is_some(), "{name}: {budget}");
        }
    }
}

#[test]
fn an_unknown_name_lists_the_choices() {
    let project = Project::empty();
    let output = project.cli(&["init", "--policy", "lenient"], "");
    assert!(
        output.code == 2 && policies().iter().all(|(name, _)| output.stderr.contains(name)),
        "{output:?}"
    );
    assert!(!project.path("paperclip.yaml").exists());
}

#[test]
fn init_does_not_succeed_while_leaving_another_policy_than_the_one_named() {
    let project = Project::empty();
    let init = |name| project.cli(&["init", "--policy", name], "").code;
    assert_eq!([init("coding-agent"), init("coding-agent")], [0, 0]);
    let before = project.snapshot();
    assert_eq!((init("strict"), project.snapshot()), (2, before));
}

#[test]
fn init_does_not_write_a_policy_that_the_configuration_would_not_load() {
    let project = Project::empty();
    project.write("other.yaml", "version: 1");
    for (named, code) in [("other.yaml", 2), ("[other.yaml, ./policy.yaml]", 0)] {
        project.write("paperclip.yaml", format!("version: 1\npolicy: {named}\n"));
        let output = project.cli(&["init", "--policy", "read-only"], "");
        assert_eq!((output.code, project.path("policy.yaml").exists()), (code, code == 0), "{output:?}");
    }
}
