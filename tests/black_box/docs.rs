//! The manual's examples work, and what it points to exists.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::harness::{Output, Project, binary, cache, repository};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain(["README.md", "SECURITY.md", "CHANGELOG.md"].map(|name| repository().join(name)));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn initialised() -> Project {
    let project = Project::empty();
    assert_eq!(project.cli(&["init"], "").code, 0);
    project
}

#[test]
fn every_whole_policy_and_configuration_loads() {
    let mut loaded = 0;
    for (path, page) in pages() {
        for yaml in blocks(&page, "yaml").into_iter().filter(|yaml| yaml.starts_with("version:")) {
            let project = initialised();
            project.write(if yaml.contains("rules:") { "policy.yaml" } else { "paperclip.yaml" }, yaml);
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
            let mut shell = Command::new("bash");
            shell.args(["-euo", "pipefail", "-c", script]).current_dir(&project.workspace).env_clear();
            shell.env("PATH", format!("{}:/usr/bin:/bin", binary().parent().unwrap().display()));
            shell.env("HOME", project.root.join("home")).env("PAPERCLIP_CACHE", cache());
            let output = Output::of(&mut shell, "");
            assert_eq!(output.code, 0, "{path:?}: {script}\n{output:?}");
            ran += 1;
        }
    }
    assert!(ran >= 3);
}

#[test]
fn the_example_tool_is_the_one_that_is_built_and_it_counts_words() {
    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    let page = read("docs/tools.md");
    assert!(read("tools-wasm/wordcount/src/lib.rs").ends_with(blocks(&page, "rust")[0]));
    assert_eq!(read("tools-wasm/wordcount/manifest.json"), blocks(&page, "json")[0]);

    let yaml = blocks(&page, "yaml");
    let project = Project::new(&format!("version: 1\nrules:\n{}", yaml[1]));
    project.write("paperclip.yaml", format!("version: 1\n{}", yaml[0]));
    project.write(
        "tools/wordcount.wasm",
        fs::read(repository().join("tests/components/wordcount.wasm")).unwrap(),
    );
    project.write("docs/a.txt", "one two\nthree");
    assert_eq!(project.call("wordcount", json!({"path": "docs/a.txt"}))["output"], json!({"content": "3"}));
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
