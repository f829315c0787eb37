//! A file that is no tool is a clear error, and a damaged compile cache mends itself.

use std::fs;

use serde_json::json;

use crate::harness::{self, ALLOW_ALL, Output, Project, repository};

#[test]
fn a_file_that_is_not_a_tool_is_a_load_error_that_names_its_place() {
    let hostile = fs::read(repository().join("tests/components/hostile.wasm")).unwrap();
    let (core_module, empty_component) = (b"\0asm\x01\0\0\0", b"\0asm\x0d\0\x01\0");
    for bytes in [b"".as_slice(), b"#!/bin/sh\n", core_module, empty_component, &hostile[..hostile.len() / 2]]
    {
        let project = Project::new(ALLOW_ALL).with_hostile(&[("counter", "")]);
        project.write("hostile.wasm", bytes);
        let (code, report) = project.run(&json!({"tool": "counter", "args": {}}));
        assert_eq!((code, &report["error"]["code"]), (2, &json!("invalid_configuration")), "{report}");
        let expected =
            "paperclip.yaml:5: tool `counter`: it is not a component of the world `paperclip:tool/tool`";
        assert!(report["error"]["message"].as_str().unwrap().contains(expected), "{report}");
    }
}

#[test]
fn a_damaged_compile_cache_mends_itself() {
    let project = Project::new(ALLOW_ALL).with_hostile(&[("counter", "")]);
    assert_eq!(project.call("counter", json!({}))["status"], "done");
    let digest = project.records("verdict")[0]["tool_digest"].as_str().unwrap().to_owned();

    let (cache, mut damaged) = (project.root.join("cache"), Vec::new());
    fs::create_dir(&cache).unwrap();
    for entry in fs::read_dir(harness::cache()).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with(&digest) || name.ends_with(".validator") {
            let whole = fs::read(entry.path()).unwrap();
            fs::write(cache.join(&name), &whole[..whole.len() / 2]).unwrap();
            damaged.push((cache.join(name), whole.len() as u64));
        }
    }

    let mut command = project.command(&["run", "--json", "-"]);
    let output = Output::of(command.env("PAPERCLIP_CACHE", &cache), r#"{"tool": "counter", "args": {}}"#);
    assert_eq!(output.json()["calls"][0]["output"]["count"], 1, "{output:?}");
    // The shared cache may also hold the files of other builds, which stay as they are.
    damaged.retain(|(path, length)| fs::metadata(path).unwrap().len() == *length);
    let mut mended: Vec<_> = damaged.iter().map(|(path, _)| path.extension().unwrap()).collect();
    mended.sort();
    assert_eq!(mended, ["manifest", "tool", "validator"]);
}

#[test]
fn a_blank_setting_is_an_error_and_not_its_default() {
    for setting in [
        "policy:",
        "workspace:",
        "keys: { log: }",
        "tools: { grep: { paths: } }",
        "tools: { grep: { limits: { fuel: } } }",
    ] {
        let project = Project::new(ALLOW_ALL);
        project.write("paperclip.yaml", format!("version: 1\n{setting}\n"));
        let (code, report) = project.run(&json!([]));
        let message = report["error"]["message"].as_str().unwrap_or_default();
        assert!(
            code == 2 && message.starts_with("paperclip.yaml:2:") && message.contains("blank"),
            "{setting} {report}"
        );
    }
}
