//! The JSON Schemas of the files that people edit, put to a real validator.

use std::fs;
use std::os::unix::fs::symlink;

use jsonschema::Validator;
use serde_json::Value;

use crate::docs::{blocks, pages};
use crate::harness::{Project, repository};
use crate::ready_made::{policies, yaml};

const KINDS: [&str; 3] = ["policy", "config", "test"];

fn schema(kind: &str) -> Value {
    Project::empty().cli(&["policy", "schema", kind], "").json()
}

fn validators() -> [Validator; 3] {
    KINDS.map(|kind| jsonschema::validator_for(&schema(kind)).unwrap())
}

#[test]
fn every_file_and_example_in_the_repository_fits_its_schema() {
    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    let mut texts = Vec::from(
        [
            "guardrails/init.yaml",
            "cli/src/init.yaml",
            "examples/demo/policy.yaml",
            "examples/demo/paperclip.yaml",
        ]
        .map(read),
    );
    for (name, text) in policies() {
        texts.extend([text, read(&format!("policies/{name}.test.yaml"))]);
    }
    for (_, page) in pages() {
        let is_for_prometheus = |yaml: &str| yaml.starts_with("scrape_configs:");
        texts
            .extend(blocks(&page, "yaml").into_iter().filter(|it| !is_for_prometheus(it)).map(str::to_owned));
    }

    let [policy, config, test] = validators();
    for text in texts {
        // An example may be only some of a file's keys, rules or tests.
        let mut file = match yaml(&text) {
            list if list.is_array() && list[0].get("effect").is_some() => {
                serde_json::json!({ "rules": list })
            }
            list if list.is_array() => serde_json::json!({ "tests": list }),
            file => file,
        };
        file.as_object_mut().unwrap().entry("version").or_insert(1.into());
        let has = |key| file.get(key).is_some();
        let validator = if has("rules") {
            &policy
        } else if has("tests") {
            &test
        } else {
            &config
        };
        validator.validate(&file).unwrap_or_else(|error| panic!("{error} in:\n{text}"));
    }
}

#[test]
fn a_typo_does_not_fit() {
    let files = [
        (
            "{ version: 1, rules: [{ id: a, effect: allow, read: x, args: { n: { max: 1 } }, budget: { calls: 2 } }] }",
            &[("allow", "alow"), ("read", "raed"), ("max", "most"), ("2", "two"), ("id: a,", "")][..],
        ),
        (
            "{ version: 1, shadow_policy: [a], undo: { keep_at_most: 0 }, approvals: { ask_through_client: true },
               tools: { t: { paths: { p: read }, limits: { memory: 1MiB } } } }",
            &[("shadow_", "shadow-"), ("[a]", "{}"), ("keep_at", "at"), ("true", "no"), ("read", "r"), ("memory", "ram")],
        ),
        (
            "{ version: 1, files: { a: { size: 1kB } }, tests: [{ calls: [{ tool: t, expect: ask, repeat: 2 }] }] }",
            &[("size", "bytes"), ("expect", "expects"), ("ask", "asks"), ("expect: ask,", ""), ("2", "0")],
        ),
    ];
    for (validator, (file, typos)) in validators().iter().zip(files) {
        assert!(validator.is_valid(&yaml(file)), "{file}");
        for (right, wrong) in typos.iter().chain(&[("version: 1", "version: 2")]) {
            assert!(!validator.is_valid(&yaml(&file.replace(right, wrong))), "{wrong} for {right} in {file}");
        }
    }
}

#[test]
fn a_blank_section_is_refused_by_the_schema_and_the_loader_alike() {
    let (project, [_, config, _]) = (Project::new("version: 1"), validators());
    for blank in ["approvals:", "undo:", "keys:", "tools:", "tools: { grep: { limits: } }"] {
        let text = format!("version: 1\n{blank}\n");
        project.write("paperclip.yaml", &text);
        assert!(project.cli(&["tool", "list"], "").stderr.contains("this value is blank"), "{blank}");
        assert!(!config.is_valid(&yaml(&text)), "{blank}");
    }
}

#[test]
fn every_field_has_a_description_for_editors_to_show() {
    for kind in KINDS {
        let schema = schema(kind);
        for part in schema["definitions"].as_object().unwrap().values().chain([&schema]) {
            for (name, field) in part["properties"].as_object().into_iter().flatten() {
                assert!(field["description"].is_string(), "{kind}: {name}");
            }
        }
    }
}

#[test]
fn the_settings_that_init_comments_out_are_real() {
    let project = Project::empty();
    project.cli(&["init"], "");
    let is_setting = |line: &&str| line.contains(": ") && !line.contains('$') && !line.ends_with('.');
    let uncommented =
        |line| Some(line).filter(is_setting).map(|line| line.strip_prefix("# ").unwrap_or(line));
    let config =
        project.read("paperclip.yaml").replace("# tools:", "tools: ").replace("# secrets:", "secrets: ");
    let config = yaml(&config.lines().filter_map(uncommented).collect::<Vec<_>>().join("\n"));
    assert!(
        ["shadow_policy", "approvals", "undo", "secrets", "tools"]
            .iter()
            .all(|key| config.get(key).is_some())
    );
    validators()[1].validate(&config).unwrap();
}

#[test]
fn init_points_each_file_at_its_schema_and_refreshes_it() {
    let project = Project::empty();
    project.write(".paperclip/policy.schema.json", "stale");
    assert_eq!(project.cli(&["init", "--policy", "strict"], "").code, 0);
    for (kind, file) in KINDS.into_iter().zip(["policy.yaml", "paperclip.yaml", "policy.test.yaml"]) {
        let text = project.read(file);
        let path = text.lines().next().unwrap().strip_prefix("# yaml-language-server: $schema=").unwrap();
        assert_eq!(serde_json::from_str::<Value>(&project.read(path)).unwrap(), schema(kind));
    }
}

#[test]
fn init_writes_no_schema_through_a_link() {
    let project = Project::empty();
    fs::create_dir_all(project.path("file/.paperclip")).unwrap();
    symlink(project.path("../outside/secret.txt"), project.path("file/.paperclip/test.schema.json")).unwrap();
    symlink(project.path("../outside"), project.path(".paperclip")).unwrap();
    assert_eq!([project.cli(&["init", "file"], "").code, project.cli(&["init"], "").code], [0, 2]);
    assert_eq!(project.read("../outside/secret.txt"), "outside secret");
    assert_eq!(project.path("../outside").read_dir().unwrap().count(), 1);
}
