//! Any component's functions as tools, with schemas from their WIT types.

use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Project};

/// `same` gets its record by address, as it has over 16 parts, and so can return it by giving that address back.
const COMPONENT: &str = r#"(component
  (core module $m
    (memory (export "memory") 16)
    (global $free (mut i32) (i32.const 1024))
    (data (i32.const 0) "\01\00\00\00\20\00\00\00\07\00\00\00") (data (i32.const 32) "no zero")
    (func (export "realloc") (param i32 i32 i32 i32) (result i32)
      (global.get $free)
      (global.set $free (i32.and (i32.add (i32.add (global.get $free) (local.get 3)) (i32.const 7)) (i32.const -8))))
    (func (export "same") (param i32) (result i32) (local.get 0))
    (func (export "add") (param i32 i32) (result i32) (i32.add (local.get 0) (local.get 1)))
    (func (export "root") (param f64) (result f64) (f64.sqrt (local.get 0)))
    (func (export "check") (param i32) (result i32) (select (i32.const 16) (i32.const 0) (local.get 0)))
    (func (export "ignore") (param i32)))
  (core instance $i (instantiate $m))
  (alias core export $i "memory" (core memory $memory))
  (alias core export $i "realloc" (core func $realloc))
  (type $colour' (enum "red" "sea-green")) (export $colour "colour" (type $colour'))
  (type $rights' (flags "read" "write")) (export $rights "rights" (type $rights'))
  (type $shape' (variant (case "point") (case "circle" f64))) (export $shape "shape" (type $shape'))
  (type $all' (record
    (field "yes" bool) (field "small" (tuple u8 s8 u16 s16 u32 s32)) (field "big" u64) (field "low" s64)
    (field "part" f32) (field "letter" char) (field "text" string) (field "bytes" (list u8))
    (field "colour" $colour) (field "rights" $rights) (field "shapes" (list $shape))
    (field "maybe" (option string)) (field "twice" (list (option (option u8))))
    (field "tries" (list (result u8 (error string))))))
  (export $all "all" (type $all'))
  (type $handle' (resource (rep i32))) (export $handle "handle" (type $handle'))
  (func (export "same") (param "value" $all) (result $all)
    (canon lift (core func $i "same") (memory $memory) (realloc $realloc)))
  (func (export "root") (param "of" f64) (result f64) (canon lift (core func $i "root")))
  (func (export "not-zero") (param "n" u32) (result (result (error string)))
    (canon lift (core func $i "check") (memory $memory)))
  (func (export "close") (param "it" (own $handle)) (canon lift (core func $i "ignore")))
  (func $add (param "a" s32) (param "b" s32) (result s32) (canon lift (core func $i "add")))
  (instance $sums (export "add" (func $add)))
  (export "acme:math/sums@1.0.0" (instance $sums))
  (export "acme:math/totals@1.0.0" (instance $sums))
  (instance $python (export "init" (func $add))) (export "exports" (instance $python))
  (@custom "package-docs" "\01{\"worlds\": {\"math\": {\"funcs\": {\"root\": \"Roots.\\u001b[2J\"}}},"
    "\"interfaces\": {\"sums\": {\"funcs\": {\"add\": {\"docs\": \"Adds up.\"}}}}}"))"#;

pub fn project(tools: &str) -> Project {
    let project = Project::new(ALLOW_ALL).with_settings(&format!("tools: {{ {tools} }}"));
    project.write("math.wasm", wat::parse_str(COMPONENT).unwrap());
    project
}

fn everything() -> Value {
    json!({
        "yes": true, "small": [255, -128, 65535, -32768, u32::MAX, i32::MIN], "big": u64::MAX, "low": i64::MIN,
        "part": 0.1, "letter": "😀", "text": "é\n", "bytes": "AP8=", "colour": "sea-green", "rights": ["write"],
        "shapes": ["point", {"circle": 1.5}], "maybe": null, "twice": [null, {"some": null}, {"some": 3}],
        "tries": [{"ok": 1}, {"err": "no"}],
    })
}

#[test]
fn a_value_of_every_type_goes_in_and_comes_back() {
    let project = project("same: { wasm: math.wasm }");
    let mut value = everything();
    value.as_object_mut().unwrap().remove("maybe");
    value["small"][0] = json!(255.0);
    let call = project.call("same", json!({ "value": value }));
    assert_eq!(call["output"], everything(), "{call}");
}

#[test]
fn a_value_outside_its_type_is_refused() {
    let project = project("same: { wasm: math.wasm }");
    let (schema, function) = ("do not fit `same`", "does not fit the function's type");
    let mut mcp = project.mcp();
    for (field, wrong, refusal) in [
        ("small", json!([256, 0, 0, 0, 0, 0]), schema),
        ("small", json!([0, -129, 0, 0, 0, 0]), schema),
        ("small", json!([0]), schema),
        ("big", json!(-1), schema),
        ("low", json!(u64::MAX), schema),
        ("letter", json!("ab"), schema),
        ("colour", json!("blue"), schema),
        ("rights", json!(["read", "read"]), schema),
        ("shapes", json!(["circle"]), schema),
        ("twice", json!([3]), schema),
        ("unknown", json!(1), schema),
        ("bytes", json!("not base64"), function),
        ("part", json!(1e300), function),
        ("big", json!(1e18), function),
    ] {
        let mut value = everything();
        value[field] = wrong;
        let result = mcp.call("same", json!({ "value": value }));
        assert!(result["isError"] == true && result.to_string().contains(refusal), "{field}: {result}");
    }
}

#[test]
fn results_are_objects_and_a_results_error_is_the_tools() {
    let project = project(
        "not_zero: { wasm: math.wasm }, root: { wasm: math.wasm }, plus: { wasm: math.wasm, export: 'sums#add' }",
    );
    assert_eq!(project.call("plus", json!({"a": 2, "b": -5}))["output"], json!({"result": -3}));
    assert_eq!(project.call("not_zero", json!({"n": 1}))["output"], json!({}));
    assert_eq!(
        project.call("not_zero", json!({"n": 0}))["error"],
        json!({"code": "tool_error", "message": "no zero"})
    );
    assert!(project.call("root", json!({"of": -1}))["error"]["message"].as_str().unwrap().contains("NaN"));
}

#[test]
fn a_choice_that_is_not_clear_lists_the_functions() {
    for (name, expected) in [
        (
            "add",
            "`add` is ambiguous; set `export` to one of `acme:math/sums@1.0.0#add`, `acme:math/totals@1.0.0#add`",
        ),
        ("math", "it has no tool `math`; set `export` to one of `acme:"),
        ("close", "`close` cannot be a tool: it uses a resource"),
    ] {
        let (code, report) = project(&format!("{name}: {{ wasm: math.wasm }}")).run(&json!([]));
        assert!(code == 2 && report["error"]["message"].as_str().unwrap().contains(expected), "{report}");
    }
}

#[test]
fn inspect_needs_no_project_and_shows_comments_as_text() {
    let project = Project::empty();
    project.write("math.wasm", wat::parse_str(COMPONENT).unwrap());
    let file = project.cli(&["tool", "inspect", "math.wasm", "--json"], "").json();
    assert_eq!(
        (&file["kind"], &file["left_out"][0]["name"]),
        (&json!("functions"), &json!("close")),
        "{file}"
    );
    assert_eq!(file["tools"].as_array().unwrap().len(), 5, "componentize-py's `init` is no tool: {file}");
    let add = &file["tools"][0];
    assert_eq!((&add["description"], &add["read_only"]), (&json!("Adds up."), &json!(true)));
    assert_eq!(
        add["input_schema"]["properties"]["a"],
        json!({"type": "integer", "minimum": i32::MIN, "maximum": i32::MAX})
    );

    let mut command = project.command(&["tool", "inspect", "math.wasm"]);
    let shown = crate::harness::Output::of(command.env("CLICOLOR_FORCE", "1"), "").stdout;
    assert!(shown.contains("Roots.") && !shown.contains("\x1b[2J"), "{shown}");
    assert!(!project.state.exists());
}

#[test]
fn types_and_exports_are_bounded() {
    let inspect = |types: String, exports: usize| {
        let exports: String = (0..exports).map(|n| format!(r#"(export "f{n}" (func $f))"#)).collect();
        let text = format!(
            r#"(component
              (core module $m (memory (export "m") 1) (func (export "f") (result i32) i32.const 0))
              (core instance $i (instantiate $m))
              (type $t0 u8) {types}
              (func $f (result (list $last)) (canon lift (core func $i "f") (memory (core memory $i "m")))) {exports})"#
        );
        let project = Project::empty();
        project.write("it.wasm", wat::parse_str(text).unwrap());
        let output = project.cli(&["tool", "inspect", "it.wasm", "--json"], "");
        assert_eq!(output.code, 2, "{output:?}");
        output.stdout
    };
    let nested = |depth: usize, width: usize| {
        let level = |n: usize| format!("(type $t{} (tuple {}))", n + 1, format!("$t{n} ").repeat(width));
        (0..depth).map(level).collect::<String>() + &format!("(type $last (list $t{depth}))")
    };
    assert!(inspect(nested(20, 1), 1).contains("nested more than 16 deep"));
    assert!(inspect(nested(8, 4), 1).contains("larger than 256 KiB"));
    assert!(inspect(nested(5, 4), 100).contains("more than 1 MiB"));
    assert!(inspect(nested(1, 1), 257).contains("more than 256 functions"));
}
