//! The manual's examples work, and what it points to exists.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Output, Project, binary, cache, repository};

pub fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let others = ["README.md", "SECURITY.md", "CHANGELOG.md", "policies/README.md"];
    let pages = docs.chain(others.map(|name| repository().join(name)));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Each block's language, the file that may be named after that, and its text.
pub fn fenced(page: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| {
        let (info, text) = block.split_once('\n')?;
        let (language, file) = info.split_once(' ').unwrap_or((info, ""));
        Some((language, file, text))
    })
}

pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    fenced(page).filter(|block| block.0 == language).map(|block| block.2).collect()
}

/// Runs a script in the project as a reader would, with `paperclip` on the PATH.
pub fn shell(project: &Project, script: &str) -> Output {
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", script]).current_dir(&project.workspace).env_clear();
    shell.env("PATH", format!("{}:{}", binary().parent().unwrap().display(), crate::prerequisites::path()));
    shell.env("HOME", project.root.join("home")).env("PAPERCLIP_CACHE", cache());
    Output::of(&mut shell, "")
}

fn initialised() -> Project {
    let project = Project::empty();
    assert_eq!(project.cli(&["init"], "").code, 0);
    project
}

#[test]
fn every_whole_policy_and_configuration_loads() {
    let mut loaded = 0;
    let is_whole = |yaml: &&str| yaml.starts_with("version:") && !yaml.contains("\ntests:");
    for (path, page) in pages() {
        // One that names its file is part of a transcript, which `reader.rs` follows.
        let unnamed = fenced(&page).filter(|block| (block.0, block.1) == ("yaml", "")).map(|block| block.2);
        for yaml in unnamed.filter(is_whole) {
            let project = initialised();
            project.write(if yaml.contains("rules:") { "policy.yaml" } else { "paperclip.yaml" }, yaml);
            if ["\nsecrets:", "\nidentity_providers:", " webhook:"].iter().any(|key| yaml.contains(key)) {
                assert_eq!(project.cli(&["trust"], "").code, 0, "{path:?}");
            }
            let output = project.cli(&["tool", "list"], "");
            assert_eq!(output.code, 0, "{path:?}: {output:?}");
            loaded += 1;
        }
    }
    assert!(loaded >= 4);
}

/// A page's blocks run in order in one new project. Those that build Paperclip are what CI itself runs.
#[test]
fn every_shell_example_runs() {
    let mut ran = 0;
    for (path, page) in pages() {
        let project = initialised();
        let builds =
            |script: &&str| ["cargo ", "scripts/", "target/"].iter().any(|word| script.contains(word));
        for script in blocks(&page, "sh").into_iter().filter(|script| !builds(script)) {
            let output = shell(&project, script);
            assert_eq!(output.code, 0, "{path:?}: {script}\n{output:?}");
            ran += 1;
        }
    }
    assert!(ran >= 3);
}

#[test]
fn the_example_tests_pass() {
    let page = fs::read_to_string(repository().join("docs/testing.md")).unwrap();
    let budget =
        "  - { id: daily-spend, effect: ask, tools: pay, budget: { sum: { amount: 1000 }, per: 24h } }";
    let manual = fs::read_to_string(repository().join("docs/policy.md")).unwrap();
    let on_requests = blocks(&manual, "yaml").into_iter().find(|yaml| yaml.contains("read-the-web")).unwrap();
    let (init, examples): (_, [_; 3]) =
        (paperclip_runtime::INIT_POLICY, blocks(&page, "yaml").try_into().unwrap());
    for (tests, policy) in examples.into_iter().zip([init, on_requests, &format!("{init}{budget}")]) {
        let mut hosts = tests.split("://").skip(1).filter_map(|rest| rest.split(['/', '"']).next());
        assert!(hosts.all(|host| host.ends_with(".invalid")), "a host that could be looked up: {tests}");
        let project = Project::new(policy);
        project.write("policy.test.yaml", tests);
        let output = project.cli(&["policy", "test"], "");
        assert_eq!(output.code, 0, "{output:?}");
    }
}

#[test]
fn every_relative_link_leads_to_a_file() {
    for (path, page) in pages() {
        let targets = page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains(':')) {
            assert!(path.with_file_name(target).exists(), "{path:?} links to {target}");
        }
    }
}

/// They are named as `file::test`, and a `*` stands for the rest of the name.
#[test]
fn every_test_that_the_security_page_names_exists() {
    let page = fs::read_to_string(repository().join("SECURITY.md")).unwrap();
    let named: Vec<_> = page.split('`').skip(1).step_by(2).filter_map(|code| code.split_once("::")).collect();
    assert!(named.len() >= 6);
    for (file, test) in named {
        let file = if file.ends_with(".rs") { file.into() } else { format!("tests/black_box/{file}.rs") };
        let wanted =
            test.strip_suffix('*').map_or_else(|| format!("fn {test}("), |start| format!("fn {start}"));
        assert!(
            fs::read_to_string(repository().join(&file)).unwrap().contains(&wanted),
            "{file} has no {test}"
        );
    }
}
