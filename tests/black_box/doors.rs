//! One table of plans gives the same verdicts, rules and statuses through every door.
//!
//! The Python package's tests put the same table through its doors.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Project, repository};

/// `run` gives the calls of a plan as the door told of them. The rows go in order through one session.
fn assert_table<Door>(
    most_calls: usize,
    open: impl FnOnce(&Project) -> Door,
    mut run: impl FnMut(&Project, &mut Door, &Value) -> Value,
) {
    let (project, table) = (Project::empty(), repository().join("tests/doors"));
    let copied = Command::new("cp").arg("-R").arg(table.join("project/.")).arg(&project.workspace).status();
    assert!(copied.unwrap().success());
    let rows: Vec<Value> = serde_json::from_slice(&fs::read(table.join("plans.json")).unwrap()).unwrap();
    let mut door = open(&project);
    for row in rows.iter().filter(|row| row["plan"].as_array().unwrap().len() <= most_calls) {
        let calls = run(&project, &mut door, &row["plan"]);
        let gave = calls.as_array().unwrap_or_else(|| panic!("{row}")).iter();
        let gave: Vec<_> = gave.map(|call| json!([call["verdict"], call["rule"], call["status"]])).collect();
        assert_eq!(json!(gave), row["gives"], "{}", row["name"]);
    }
    assert_eq!(project.read("workspace/notes/new.txt"), "Café ☕");
    assert_eq!(project.read("workspace/src/main.txt"), "The source.\n");
}

/// An MCP client is a planner, and is told no rule. The log has the rest.
fn as_logged(project: &Project, result: &Value) -> Value {
    let outcome = project.records("outcome").pop().unwrap();
    assert_eq!(result["isError"] == true, outcome["status"] != "done", "{result}");
    json!([{"verdict": outcome["effect"], "rule": outcome["rule"], "status": outcome["status"]}])
}

#[test]
fn the_rust_api() {
    let open = |project: &Project| project.builder().open().unwrap().session().unwrap();
    assert_table(usize::MAX, open, |_, session, plan| json!(session.run(plan.to_string()).unwrap().calls));
}

#[test]
fn the_cli() {
    assert_table(usize::MAX, |_| (), |project, (), plan| project.run(plan).1["calls"].take());
}

#[test]
fn mcp_on_stdio() {
    assert_table(1, Project::mcp, |project, mcp, plan| {
        as_logged(project, &mcp.call(plan[0]["tool"].as_str().unwrap(), plan[0]["args"].clone()))
    });
}

#[test]
fn the_http_api() {
    for path in ["/api/v1/run", "/api/v1/authorize"] {
        let open = |project: &Project| (project.serve(), project.token("agent", &["tool:*"]));
        assert_table(usize::MAX, open, |_, (server, token), plan| {
            server.post(path, token, plan).json()["calls"].take()
        });
    }
}

#[test]
fn mcp_over_http() {
    let open = |project: &Project| (project.serve(), project.token("agent", &["tool:*"]));
    assert_table(1, open, |project, (server, token), plan| {
        let headers = [
            ("authorization", &*format!("Bearer {token}")),
            ("accept", "application/json, text/event-stream"),
            ("mcp-protocol-version", "2025-11-25"),
        ];
        let params = json!({"name": plan[0]["tool"], "arguments": plan[0]["args"]});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        as_logged(project, &server.request("POST", "/mcp", &headers, &request.to_string()).json()["result"])
    });
}
