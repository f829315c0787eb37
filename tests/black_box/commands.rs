//! A WASI command as a tool: arguments on standard input, and the result on standard output.

use serde_json::json;

use crate::harness::{ALLOW_ALL, Project};

/// A preview 1 command. `$copy` writes so many bytes from an address to a descriptor, and `$echo` all of the input.
pub fn command(main: &str) -> Vec<u8> {
    let import = |name: &str, params: &str| {
        format!(r#"(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {params}) (result i32)))"#)
    };
    let imports = [
        import("fd_read", "i32 i32 i32 i32"),
        import("fd_write", "i32 i32 i32 i32"),
        import("args_get", "i32 i32"),
        import("args_sizes_get", "i32 i32"),
        import("path_open", "i32 i32 i32 i32 i32 i64 i64 i32 i32"),
    ];
    let text = format!(
        r#"(module {}
          (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
          (memory (export "memory") 1)
          (data (i32.const 100) "out.txt")
          (func $buffer (param $at i32) (param $length i32)
            (i32.store (i32.const 0) (local.get $at)) (i32.store (i32.const 4) (local.get $length)))
          (func $copy (param $to i32) (param $at i32) (param $length i32)
            (call $buffer (local.get $at) (local.get $length))
            (drop (call $fd_write (local.get $to) (i32.const 0) (i32.const 1) (i32.const 8))))
          (func $echo (param $to i32)
            (loop $more
              (call $buffer (i32.const 1024) (i32.const 1024))
              (drop (call $fd_read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 12)))
              (call $copy (local.get $to) (i32.const 1024) (i32.load (i32.const 12)))
              (br_if $more (i32.load (i32.const 12)))))
          (func $create (result i32)
            (if (call $path_open (i32.const 3) (i32.const 0) (i32.const 100) (i32.const 7) (i32.const 9)
                  (i64.const 64) (i64.const 0) (i32.const 0) (i32.const 16))
              (then (call $exit (i32.const 1))))
            (i32.load (i32.const 16)))
          (func (export "_start") {main}))"#,
        imports.concat()
    );
    wat::parse_str(text).unwrap()
}

pub const ECHO: &str = "(call $echo (i32.const 1))";
const SAVE: &str = "(call $echo (call $create))";

fn project(main: &str, settings: &str) -> Project {
    let project =
        Project::new(ALLOW_ALL).with_settings(&format!("tools: {{ it: {{ wasm: it.wasm, {settings} }} }}"));
    project.write("it.wasm", command(main));
    project
}

#[test]
fn a_json_object_on_standard_output_is_the_result_of_each_call() {
    let project = project(ECHO, "");
    let mut mcp = project.mcp();
    for args in [json!({"long": "é".repeat(5000)}), json!({})] {
        assert_eq!(mcp.call("it", args.clone())["structuredContent"], args);
    }
}

#[test]
fn other_output_is_text_and_argv_is_the_operators() {
    let print_argv = "(drop (call $args_sizes_get (i32.const 20) (i32.const 24)))
        (drop (call $args_get (i32.const 200) (i32.const 1024)))
        (call $copy (i32.const 1) (i32.const 1024) (i32.load (i32.const 24))) (call $exit (i32.const 0))";
    let call = project(print_argv, "args: [--depth, 3, 'a b']").call("it", json!({"args": ["x"]}));
    assert_eq!(call["output"], json!({"content": "it\0--depth\x003\0a b\0"}), "{call}");
}

#[test]
fn a_failure_carries_the_end_of_standard_error_and_discards_the_changes() {
    let failing = project("(drop (call $create)) (call $echo (i32.const 2)) (call $exit (i32.const 3))", "");
    let call = failing.call("it", json!({"first": "x".repeat(5000), "last": "words"}));
    let message = call["error"]["message"].as_str().unwrap();
    assert!(message.ends_with(r#""last":"words"}"#) && !message.contains("first"), "{call}");
    assert_eq!(call["error"]["code"], "tool_error");
    assert!(!failing.path("out.txt").exists());

    let saving = project(SAVE, "");
    assert_eq!(saving.call("it", json!({"a": 1}))["status"], "done");
    assert_eq!(saving.read("out.txt"), "{\"a\":1}\n");
}

#[test]
fn the_output_limit_holds_though_the_command_ignores_failed_writes() {
    let project = project(ECHO, "limits: { output: 100 }");
    let call = |length: usize| project.call("it", json!({"a": "x".repeat(length - "{\"a\":\"\"}\n".len())}));
    assert_eq!(call(100)["status"], "done");
    for length in [101, 5000] {
        assert_eq!(call(length)["error"]["code"], "output_limit");
    }
}

#[test]
fn a_component_that_exports_run_is_a_command() {
    for (status, expected) in [(0, "done"), (1, "failed")] {
        let project = project("", "");
        let text = format!(
            r#"(component
              (core module $m (func (export "run") (result i32) i32.const {status}))
              (core instance $i (instantiate $m))
              (func $run (result (result)) (canon lift (core func $i "run")))
              (instance $cli (export "run" (func $run)))
              (export "wasi:cli/run@0.2.3" (instance $cli)))"#
        );
        project.write("it.wasm", wat::parse_str(text).unwrap());
        let call = project.call("it", json!({}));
        assert_eq!(call["status"], expected, "{call}");
    }
}

#[test]
fn the_operator_supplies_what_a_command_cannot_say() {
    let settings = "description: Echoes., output_schema: { type: object, properties: { n: { maximum: 5 } } }, \
        input_schema: { type: object, properties: { n: { type: integer, default: 2 } } }";
    let project = project(ECHO, settings);
    assert_eq!(project.call("it", json!({}))["output"], json!({"n": 2}));
    assert_eq!(project.call("it", json!({"n": "two"}))["error"]["code"], "invalid_arguments");
    assert_eq!(project.call("it", json!({"n": 6}))["error"]["code"], "invalid_output");
    assert_eq!(
        project.cli(&["tool", "inspect", "it", "--json"], "").json()["tools"][0]["description"],
        "Echoes."
    );
}

#[test]
fn the_operators_paths_and_read_only_narrow_a_command() {
    let paths = "input_schema: { type: object, properties: { to: { type: string } } }, paths: { to: write }";
    for (settings, to, is_written) in
        [(paths, "out.txt", true), (paths, "other.txt", false), ("read_only: true", "out.txt", false)]
    {
        let project = project(SAVE, settings);
        let call = project.call("it", json!({ "to": to }));
        assert_eq!(
            (call["status"] == "done", project.path("out.txt").exists()),
            (is_written, is_written),
            "{call}"
        );
    }
}

#[test]
fn a_schema_that_is_built_to_be_slow_is_not_evaluated() {
    let doubling = |n: usize| {
        let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
        (n.to_string(), if n < 60 { json!({"allOf": [next, next]}) } else { json!({"minProperties": 0}) })
    };
    let levels: serde_json::Map<_, _> = (0..=60).map(doubling).collect();
    let slow = json!({"type": "object", "$ref": "#/$defs/0", "$defs": levels});
    let twice = json!({"properties": {"a": {"$ref": "#"}}});
    let recursive = json!({"type": "object", "allOf": [twice, twice]});
    let nested = |depth| (0..depth).fold(json!({}), |inner, _| json!({ "a": inner }));
    for (setting, schema, args) in
        [("input", &slow, json!({})), ("output", &slow, json!({})), ("input", &recursive, nested(50))]
    {
        let call = project(ECHO, &format!("{setting}_schema: {schema}")).call("it", args);
        assert!(call["error"]["message"].as_str().unwrap().contains("would take too long"), "{call}");
    }
    assert_eq!(project(ECHO, &format!("input_schema: {recursive}")).call("it", nested(5))["status"], "done");

    let list = json!({"items": {"properties": {"text": {"default": "x".repeat(20_000)}}}});
    let swelling = format!("input_schema: {}", json!({"type": "object", "properties": {"list": list}}));
    let call = project(ECHO, &swelling).call("it", json!({"list": vec![json!({}); 1000]}));
    assert!(call["error"]["message"].as_str().unwrap().contains("too large"), "{}", call["status"]);

    let names: serde_json::Map<_, _> = (0..20).map(|n| (format!("{n:01000}"), json!(0))).collect();
    let list = json!({"items": {"properties": {"text": {"default": names}}}});
    let swelling = format!("input_schema: {}", json!({"type": "object", "properties": {"list": list}}));
    let call = project(ECHO, &swelling).call("it", json!({"list": vec![json!({}); 1000]}));
    assert!(call["error"]["message"].as_str().unwrap().contains("too large"), "{}", call["status"]);

    let list = json!({"items": {"allOf": vec![json!({"type": "string"}); 20]}});
    let strict =
        project(ECHO, &format!("output_schema: {}", json!({"type": "object", "properties": {"list": list}})));
    for (items, told) in [(10, "`list/0` is not of type"), (10_000, "too large to say where")] {
        let call = strict.call("it", json!({"list": vec![0; items]}));
        assert!(call["error"]["message"].as_str().unwrap().contains(told), "{}", call["error"]);
    }

    for (count, loads) in [(1, true), (100, false)] {
        let patterns: Vec<_> = (0..count).map(|n| json!({"pattern": format!(r"\p{{L}}{{50}}{n}")})).collect();
        let schema = json!({"type": "object", "allOf": patterns});
        assert_eq!(project(ECHO, &format!("input_schema: {schema}")).run(&json!([])).0 != 2, loads);
    }

    let (code, report) = project(ECHO, "input_schema: { type: object, $dynamicRef: '#a' }").run(&json!([]));
    assert!(code == 2 && report.to_string().contains("`$dynamicRef` cannot be"), "{report}");
}
