//! A planner's text is one argument of a command, and never an option or code.

use serde_json::{Value, json};

use super::call;
use crate::harness::{ALLOW_ALL, Project};

fn project(words: &str, settings: &str) -> Project {
    Project::new(ALLOW_ALL).with_settings(&format!("tools: {{ it: {{ command: {words}, {settings} }} }}"))
}

fn argv(words: &str, settings: &str, args: Value) -> Value {
    let mut report = call(&project(&format!("[printf, '<%s>', {words}]"), settings), "it", args);
    if report["status"] == "done" {
        report["output"]["content"].take()
    } else {
        report["error"]["code"].take()
    }
}

#[test]
fn a_value_stays_one_argument_whatever_is_in_it() {
    let text = "a b; $(echo c) `echo d` * {other} '\"\n";
    assert_eq!(
        argv("'{text}', '--to={other}'", "", json!({"text": text, "other": "-x"})),
        format!("<{text}><--to=-x>")
    );
}

#[test]
fn a_value_is_never_an_option() {
    assert_eq!(argv("'{text}'", "", json!({"text": "--exec=x"})), "invalid_arguments");
    assert_eq!(argv("'{text}'", "", json!({"text": "a\0b"})), "invalid_arguments");
    assert_eq!(argv("--, '{text}'", "", json!({"text": "-x"})), "<--><-x>");
    assert_eq!(argv("'{file}'", "paths: { file: read }", json!({"file": "-x"})), "<./-x>");
}

#[test]
fn lists_numbers_defaults_and_absent_values() {
    let schema =
        "input_schema: { type: object, properties: { all: { type: array }, n: { default: 3 }, more: {} } }";
    let words = "'{n}', '--more={more}', '{all}', '{{all}}', '{}', '${all}'";
    assert_eq!(argv(words, schema, json!({"all": ["a b", true]})), "<3><a b><true><{all}><{}><${all}>");
}

#[test]
fn a_path_means_to_the_command_what_it_meant_to_the_policy() {
    let project = project("[cat, '{file}']", "paths: { file: read }");
    project.write("a.txt", "a");
    assert_eq!(call(&project, "it", json!({"file": "missing/../a.txt"}))["output"]["content"], "a");
}

#[test]
fn a_template_that_would_mislead_is_refused_with_its_line() {
    let optional = "input_schema: { type: object, properties: { n: {} } }";
    for (words, settings, remedy) in [
        ("[sh, -c, 'cat {file}']", "paths: { file: read }", "make it an argument of its own"),
        ("[head, '{m}']", optional, "not among the `properties`"),
        ("[head, -n, '{n}', a.txt]", optional, "might take the next argument"),
    ] {
        let output = project(words, settings).cli(&["tool", "list", "--config", "paperclip.yaml"], "");
        assert!(output.stderr.contains("paperclip.yaml:4") && output.stderr.contains(remedy), "{output:?}");
    }
}
