//! `parse`, `check`, `run` and `tools` over HTTP.

use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Project};
use crate::http::Reply;

const POLICY: &str = r#"
version: 1
rules:
  - { id: read, effect: allow, tools: [read_text_file], read: ["**"] }
  - { id: preview, effect: dry-run, tools: [write_file], write: ["**"] }
  - { id: secrets, effect: block, read: ["**/.env"] }
"#;

fn read(path: &str) -> Value {
    json!({"tool": "read_text_file", "args": {"path": path}})
}

fn write(path: &str) -> Value {
    json!({"tool": "write_file", "args": {"path": path, "content": "new\n"}})
}

/// Without what differs from one run to the next.
fn lasting(mut answer: Value) -> Value {
    for call in answer.get_mut("calls").and_then(Value::as_array_mut).into_iter().flatten() {
        call.as_object_mut().unwrap().retain(|name, _| !["receipt", "log_id"].contains(&name.as_str()));
    }
    answer
}

#[test]
fn each_command_answers_over_http_as_it_does_in_a_terminal() {
    let project = Project::new(POLICY);
    project.write("a.txt", "hello");
    project.write(".env", "secret");
    let (server, token) = (project.serve(), project.token("agent", &["tool:*"]));
    let good = json!([read("a.txt"), write("b.txt"), read(".env"), read("missing")]).to_string();
    let plans =
        [(good.as_str(), 200), ("Just words.", 200), (r#"{"tool": "a", "args": {"b": 1, "b": 2}}"#, 422)];
    let doors: [(&[&str], _); 4] = [
        (&["parse"], "parse"),
        (&["check"], "check"),
        (&["run"], "run"),
        (&["run", "--dry-run"], "run?dry_run=true"),
    ];
    for ((plan, status), (command, path)) in plans.into_iter().flat_map(|plan| doors.map(|door| (plan, door)))
    {
        let reply = server.post(&format!("/api/v1/{path}"), &token, plan);
        assert_eq!(reply.status, status, "{reply:?}");
        assert_eq!(
            lasting(reply.json()),
            lasting(project.cli(&[command, &["--json"]].concat(), plan).json())
        );
    }
    let reply = server.post("/api/v1/run?reply=true", &token, &good).json();
    assert_eq!(reply["reply"], project.cli(&["run", "--reply"], &good).stdout.trim_end());
    project.assert_log_verifies();
}

#[test]
fn a_tokens_scopes_narrow_what_is_listed_and_what_runs() {
    let project = Project::new(ALLOW_ALL);
    let (server, token) = (project.serve(), project.token("agent", &["tool:grep"]));
    let tools = server.get("/api/v1/tools?format=anthropic", &token).json();
    assert_eq!(
        tools["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]).collect::<Vec<_>>(),
        ["grep"]
    );
    assert_eq!(
        server.post("/api/v1/run", &token, write("b.txt")).json()["calls"][0]["error"]["code"],
        "out_of_scope"
    );
    assert!(!project.path("b.txt").exists());
    server
        .post("/api/v1/run", &project.token("ann", &["approve"]), read("a"))
        .assert_refused(403, "out_of_scope");
}

#[test]
fn a_misspelt_option_runs_nothing() {
    let project = Project::new(ALLOW_ALL);
    let (server, token) = (project.serve(), project.token("agent", &["tool:*"]));
    for query in ["dry-run=true", "dry_run=yes", "dry_run=true&dry_run=false"] {
        let reply = server.post(&format!("/api/v1/run?{query}"), &token, write("b.txt"));
        reply.assert_refused(400, "invalid_request");
        assert!(reply.body.contains("dry"), "{reply:?}");
    }
    assert!(!project.path("b.txt").exists());
    server.get("/api/v1/run", &token).assert_refused(405, "wrong_method");
    server.get("/api/v1/nothing", &token).assert_refused(404, "not_found");
}

#[test]
fn a_plan_of_megabytes_is_taken_whole() {
    let project = Project::new(ALLOW_ALL);
    let (server, token, content) =
        (project.serve(), project.token("agent", &["tool:*"]), "0123456789\n".repeat(400_000));
    let plan = json!({"tool": "write_file", "args": {"path": "big.txt", "content": content}});
    assert_eq!(server.post("/api/v1/run", &token, plan).json()["calls"][0]["status"], "done");
    assert!(project.read("big.txt") == content);
}

#[test]
fn requests_that_come_together_each_get_their_own_answer_in_their_own_session() {
    let project = Project::new(POLICY);
    let server = project.serve();
    let tokens = [
        project.token("ann", &["tool:*"]),
        project.token("bob", &["tool:*"]),
        project.token("bob", &["tool:grep"]),
    ];
    (0..150).for_each(|number| project.write(&format!("{number}.txt"), number.to_string()));
    let plan = |number: usize| match number % 10 {
        7 => read(".env").to_string(),
        9 => r#"{"tool": "a", "args": {"#.to_owned(),
        _ => read(&format!("{number}.txt")).to_string(),
    };
    for _round in 0..2 {
        let sent: Vec<_> = (0..150)
            .map(|number| server.begin_post("/api/v1/run", &tokens[number % 3], plan(number)))
            .collect();
        for (number, mut stream) in sent.into_iter().enumerate() {
            let answer = Reply::read(&mut stream).json();
            match (number % 10, number % 3) {
                (9, _) => assert_eq!(answer["error"]["code"], "cut_off"),
                (7, _) | (_, 2) => assert_eq!(answer["calls"][0]["status"], "blocked"),
                _ => assert_eq!(answer["calls"][0]["output"]["content"], number.to_string()),
            }
        }
    }
    let by_ann = project.records("outcome").into_iter().filter(|record| record["caller"] == "ann").count();
    assert_eq!(by_ann, 2 * (0..150).filter(|number| number % 3 == 0 && number % 10 != 9).count());
    project.assert_log_verifies();
}

#[test]
fn the_served_description_is_the_printed_one_and_each_of_its_operations_demands_what_it_says() {
    let project = Project::new(ALLOW_ALL);
    let server = project.serve();
    let document = server.get("/api/v1/openapi.json", &project.token("agent", &["tool:*"])).json();
    assert_eq!(document, project.cli(&["serve", "--openapi"], "").json());
    let mut public = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let reply = server.request(&method.to_uppercase(), &path.replace(['{', '}'], ""), &[], "");
            assert_eq!(reply.status == 401, operation["security"] != json!([]), "{path}: {reply:?}");
            public.extend((reply.status != 401).then_some(path));
        }
    }
    public.retain(|path| !path.starts_with("/.well-known/"));
    assert_eq!(public, ["/healthz", "/readyz"]);
}
