//! A hostile tool is stopped with a clear error, a record and no file changed, and the next call works.

use paperclip_runtime::Status;
use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Project};
use crate::reshuffle::tree;

/// Only the limit that is under test can be reached, however slow the machine.
const PATIENT: &str = "wall_time: 5m";

/// Each tool first stages a file, which must not appear.
#[track_caller]
fn assert_stopped(tool: &str, limits: &str, mut args: Value, code: &str, wording: &[&str]) {
    let limits = format!("limits: {{ {limits} }}");
    let project = Project::new(ALLOW_ALL).with_hostile(&[(tool, &limits), ("counter", "")]);
    let (before, session) = (tree(&project), project.builder().open().unwrap().session().unwrap());
    args["touch"] = json!("touched.txt");

    // The second time shows that the tool's own worker was put in order or replaced.
    for _ in 0..2 {
        let report = session.call(tool, &args).unwrap();
        let error = report.error.as_ref().unwrap_or_else(|| panic!("{report:?}"));
        assert_eq!((report.status, error.code.as_str()), (Status::Failed, code), "{error}");
        assert!(wording.iter().all(|words| error.message.contains(words)), "{error}");
        assert!(report.output.is_none() && report.changes.is_empty());
        assert_eq!(tree(&project), before);
        let outcome = project.records("outcome").pop().unwrap();
        assert_eq!([&outcome["status"], &outcome["error"]], ["failed", code]);
    }

    assert_eq!(session.call("counter", json!({"touch": "next.txt"})).unwrap().status, Status::Done);
    assert_eq!(project.read("next.txt"), "touched\n");
    assert!(!project.path("touched.txt").exists());
    project.assert_log_verifies();
}

/// `amount` is how the message must state the limit.
#[track_caller]
fn assert_past_limit(tool: &str, limit: &str, args: Value, code: &str, amount: &str) {
    let setting = limit.split(':').next().unwrap();
    let limits = match setting {
        "wall_time" => limit.to_owned(),
        _ if limit.contains(':') => format!("{limit}, {PATIENT}"),
        _ => PATIENT.to_owned(),
    };
    let stopped = format!("stopped at its limit of {amount}, and changed no file");
    assert_stopped(tool, &limits, args, code, &[&stopped, &format!("`tools.{tool}.limits.{setting}`")]);
}

#[test]
fn an_endless_loop_runs_out_of_fuel() {
    assert_past_limit("spin", "fuel: 5000000", json!({}), "out_of_fuel", "5000000 units of fuel");
}

#[test]
fn an_endless_loop_runs_out_of_time() {
    assert_past_limit("spin", "wall_time: 200ms", json!({}), "timeout", "200ms of wall time");
}

#[test]
fn a_sleep_in_a_host_call_runs_out_of_time() {
    assert_past_limit("sleep", "wall_time: 200ms", json!({}), "timeout", "200ms of wall time");
}

#[test]
fn a_sleep_is_stopped_by_default() {
    let report = Project::new(ALLOW_ALL).with_hostile(&[("sleep", "")]).call("sleep", json!({}));
    assert!(report["error"]["message"].as_str().unwrap().contains("10s of wall time"), "{report}");
}

#[test]
fn a_memory_flood_is_stopped() {
    assert_past_limit("memory_flood", "memory: 16MiB", json!({}), "memory_limit", "16.0 MiB of memory");
    assert_past_limit("memory_flood", "memory", json!({}), "memory_limit", "512.0 MiB of memory");
}

#[test]
fn an_output_flood_is_stopped() {
    for (limit, bytes, amount) in [
        ("output: 1KiB", 1025, "1.0 KiB of output"),
        ("output", 33 << 20, "32.0 MiB of output"),
        // This much is not even copied out of the guest.
        ("output", 200 << 20, "32.0 MiB of output"),
    ] {
        assert_past_limit("output_flood", limit, json!({"bytes": bytes}), "output_limit", amount);
    }
}

#[test]
fn a_handle_flood_is_stopped() {
    for (limit, amount) in [("open_files: 8", "8 open files"), ("open_files", "256 open files")] {
        assert_past_limit("handle_flood", limit, json!({"path": "policy.yaml"}), "open_files_limit", amount);
    }
}

#[test]
fn a_disk_flood_is_stopped() {
    assert_past_limit("disk_flood", "bytes_written: 4MiB", json!({}), "write_limit", "4.0 MiB written");
    assert_past_limit("disk_flood", "bytes_written", json!({}), "write_limit", "128.0 MiB written");
}

#[test]
fn empty_folders_and_sparse_files_count_as_bytes_written() {
    let folders: Value = (0..100).map(|name| json!({"op": "mkdir", "path": name.to_string()})).collect();
    let sparse = json!([{"op": "truncate", "path": "touched.txt", "size": 1_u64 << 40}]);
    for steps in [folders, sparse] {
        let args = json!({"steps": steps});
        assert_past_limit("wasi_script", "bytes_written: 64KiB", args, "write_limit", "64.0 KiB written");
    }
}

#[test]
fn a_trap_and_the_floods_with_fixed_limits_crash_only_the_tool() {
    for (tool, cause) in [
        ("trap", "unreachable"),
        // Its own stack, at the start of its memory, runs out before wasmtime's does.
        ("stack_flood", "out of bounds memory access"),
        ("stdout_flood", "it printed more than 1.0 MiB"),
        ("random_flood", "exceeds limit"),
    ] {
        assert_stopped(tool, PATIENT, json!({}), "tool_crashed", &["crashed, and changed no file", cause]);
    }
}

#[test]
fn a_bad_result_or_an_error_discards_the_changes() {
    assert_stopped("bad_output", PATIENT, json!({}), "invalid_output", &["does not fit its schema", "count"]);
    assert_stopped("not_json", PATIENT, json!({}), "invalid_output", &["is not a JSON object"]);
    assert_stopped(
        "script",
        PATIENT,
        json!({"steps": [{"op": "fail"}]}),
        "tool_error",
        &["failed on purpose"],
    );
}

#[test]
fn a_limit_is_one_tools_and_a_call_may_reach_it() {
    let tools = [("output_flood", "limits: { output: 1KiB }"), ("spin", "limits: { fuel: 1 }")];
    let project = Project::new(ALLOW_ALL).with_hostile(&tools);
    assert_eq!(project.call("output_flood", json!({"bytes": 1024}))["output"]["content"], "x".repeat(1024));
    let (code, report) = project.run(&json!({"tool": "spin", "args": {}}));
    assert_eq!((code, &report["calls"][0]["error"]["code"]), (1, &json!("out_of_fuel")), "{report}");
}

#[test]
fn each_call_has_a_fresh_instance_with_no_environment_and_no_socket() {
    let tools = [("counter", ""), ("environment", ""), ("connect", "")];
    let project = Project::new(ALLOW_ALL).with_hostile(&tools);
    let mut mcp = project.mcp();
    let mut result_of = |tool| mcp.call(tool, json!({}))["structuredContent"].take();
    for _ in 0..3 {
        assert_eq!(result_of("counter"), json!({"count": 1}));
    }
    assert_eq!(result_of("environment"), json!({"env": [], "args": []}));
    assert_eq!(result_of("connect"), json!({"created": false, "error": "access-denied"}));
}

#[test]
fn what_a_guest_prints_reaches_neither_stdout_nor_stderr() {
    let project = Project::new(ALLOW_ALL).with_hostile(&[("stdout_flood", "")]);
    let params = json!({"name": "stdout_flood", "arguments": {"bytes": 10_000}});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let output = project.cli(&["mcp", "--config", "paperclip.yaml"], format!("{request}\n"));
    assert_eq!(output.json()["result"]["content"][0]["text"], "written");
    assert!(!format!("{output:?}").contains("noise"), "{output:?}");
}
