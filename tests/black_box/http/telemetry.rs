//! Metrics, logs and traces tell what the server did, and nothing of what it was sent.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};

use super::{Reply, Server, eventually};
use crate::harness::{ALLOW_ALL, Output, Project};

/// In everything that a caller chooses.
const PRIVATE: &str = "PRIVATE";
const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

fn write() -> String {
    json!({"tool": "write_file", "args": {"path": "PRIVATE.txt", "content": PRIVATE}}).to_string()
}

/// Gives the token that it used.
fn send_all_kinds(project: &Project, server: &Server) -> String {
    let token = project.token("ann", &["tool:*"]);
    let params = json!({"name": PRIVATE, "arguments": {}});
    let statuses = [
        server.post("/api/v1/run", &token, write()),
        server.post(
            "/mcp",
            &token,
            json!({"jsonrpc": "2.0", "id": PRIVATE, "method": "tools/call", "params": params}),
        ),
        server.post("/api/v1/run", &token, r#"{"tool": "a", "args": {"PRIVATE": 1, "PRIVATE": 2}}"#),
        server.post("/api/v1/run?PRIVATE=1", &token, write()),
        server.post("/api/v1/run", PRIVATE, write()),
        server.get("/PRIVATE", &token),
        server.request(PRIVATE, "/healthz", &[("user-agent", PRIVATE)], ""),
    ];
    assert_eq!(statuses.map(|reply| reply.status), [200, 200, 422, 400, 401, 404, 405]);
    token
}

fn stop(mut server: Server) {
    server.terminate();
    assert!(server.process.wait().unwrap().success());
}

fn log(project: &Project) -> Vec<Value> {
    let parsed = |line| serde_json::from_str(line).unwrap_or_else(|why| panic!("{why}: {line}"));
    project.read("../serve.log").lines().map(parsed).collect()
}

/// A collector on a loopback port: its URL, and each request's head and body.
fn collector() -> (String, Receiver<(String, Vec<u8>)>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(|stream| BufReader::new(stream.unwrap())) {
            let head: Vec<_> =
                (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap()];
            stream.read_exact(&mut body).unwrap();
            sender.send((head.join("\n"), body)).unwrap();
            stream
                .get_mut()
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
                .unwrap();
        }
    });
    (url, requests)
}

#[test]
fn metrics_need_their_own_scope_and_count_without_naming() {
    let project = Project::new(ALLOW_ALL);
    let server = project.serve();
    let (planner, scraper) = (send_all_kinds(&project, &server), project.token("prometheus", &["metrics"]));
    server.get("/metrics", &planner).assert_refused(403, "out_of_scope");
    server.post("/api/v1/run", &scraper, write()).assert_refused(403, "out_of_scope");
    assert_eq!(server.request("GET", "/metrics", &[], "").status, 401);

    let metrics = server.get("/metrics", &scraper).body;
    for line in [
        r#"paperclip_http_requests_total{method="POST",route="/api/v1/run",status="200"} 1"#,
        r#"paperclip_http_requests_total{method="other",route="other",status="405"} 1"#,
        r#"paperclip_http_request_duration_seconds_count{route="/api/v1/run"} 5"#,
        r#"paperclip_calls_total{verdict="allow",status="done"} 1"#,
        r#"paperclip_calls_total{verdict="block",status="blocked"} 1"#,
        r#"paperclip_refusals_total{code="duplicate_key"} 1"#,
        r#"paperclip_refusals_total{code="out_of_scope"} 2"#,
        "paperclip_open_requests 1",
        "paperclip_workers 1",
        "# EOF",
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line} is not in {metrics}");
    }
    assert!(!metrics.contains(PRIVATE) && !metrics.contains("ann"), "{metrics}");
    let manual = std::fs::read_to_string(crate::harness::repository().join("docs/monitoring.md")).unwrap();
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(name), "{name} is not in the manual");
    }
}

#[test]
fn every_line_of_the_log_is_json_and_none_has_what_was_sent() {
    let project = Project::new(ALLOW_ALL);
    let server = project.serve();
    let token = send_all_kinds(&project, &server);
    project.write("policy.yaml", "rules: 1");
    eventually(|| {
        server.get("/api/v1/tools", &token).status == 200 && project.read("../serve.log").contains("refused")
    });
    stop(server);

    let lines = log(&project);
    let requests: Vec<_> = lines.iter().filter(|line| line["event"] == "request").collect();
    let told =
        |line: &Value| json!([line["level"], line["route"], line["status"], line["caller"], line["code"]]);
    assert_eq!(told(requests[0]), json!(["info", "/api/v1/run", 200, "ann", null]));
    assert_eq!(told(requests[2]), json!(["warn", "/api/v1/run", 422, "ann", "duplicate_key"]));
    assert_eq!(told(requests[5]), json!(["warn", "other", 404, null, "not_found"]));
    let text = project.read("../serve.log");
    assert!(!text.contains(PRIVATE) && !text.contains(token.rsplit('.').next().unwrap()), "{text}");
}

#[test]
fn a_level_leaves_out_the_lines_below_it() {
    let project = Project::new(ALLOW_ALL);
    let mut command = project.serve_command();
    command.env("PAPERCLIP_LOG", "warn");
    let server = Server::start(command);
    send_all_kinds(&project, &server);
    stop(server);
    assert_eq!(
        log(&project).iter().map(|line| line["level"].as_str().unwrap()).collect::<Vec<_>>(),
        ["warn"; 5]
    );
}

#[test]
fn neither_a_stranger_nor_a_caller_past_its_rate_can_fill_the_log_and_all_are_counted() {
    let project = Project::new(ALLOW_ALL).with_settings("serve: { limits: { requests_per_second: 1 } }");
    let (server, bearer) = (project.serve(), format!("Bearer {}", project.token("ann", &["tool:*"])));
    for (path, headers) in
        [("/nothing", &[][..]), ("/api/v1/tools", &[]), ("/api/v1/tools", &[("authorization", &*bearer)])]
    {
        let mut replies = server.send(server.text_of("GET", path, headers, "").repeat(200));
        (0..200).for_each(|_| drop(Reply::read(&mut replies)));
    }
    let metrics = server.get("/metrics", &project.token("prometheus", &["metrics"])).body;
    assert!(metrics.contains(r#"paperclip_refusals_total{code="not_found"} 200"#), "{metrics}");
    stop(server);
    let lines = |status: u16| log(&project).iter().filter(|line| line["status"] == status).count();
    assert_eq!([404, 401, 429].map(lines), [100; 3]);
}

#[test]
fn a_log_that_nobody_reads_delays_no_request_and_no_stop() {
    let project = Project::new(ALLOW_ALL);
    let mut command = project.serve_command();
    command.stderr(Stdio::piped());
    let server = Server::start(command);
    let bearer = format!("Bearer {}", project.token("ann", &["tool:*"]));
    let probes =
        server.text_of("GET", "/api/v1/console/session", &[("authorization", &bearer)], "").repeat(100);
    for _ in 0..150 {
        let mut replies = server.send(&probes);
        (0..100).for_each(|_| assert_eq!(Reply::read(&mut replies).status, 200));
    }
    project.write("policy.yaml", "rules: 1");
    assert_eq!(server.post("/api/v1/run", &project.token("ann", &["tool:*"]), write()).status, 200);
    let metrics = server.get("/metrics", &project.token("prometheus", &["metrics"])).body;
    let dropped = metrics.lines().find_map(|line| line.strip_prefix("paperclip_log_lines_dropped_total "));
    assert_ne!(dropped.unwrap(), "0");
    stop(server);
}

#[test]
fn a_trace_has_the_gates_steps_under_the_callers_span_and_is_sent_at_the_drain() {
    let (project, (url, requests)) = (Project::new(ALLOW_ALL), collector());
    let mut command = project.serve_command();
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=one");
    command.env("OTEL_BSP_SCHEDULE_DELAY", "600000");
    let server = Server::start(command);
    let bearer = format!("Bearer {}", send_all_kinds(&project, &server));
    let unsampled = "1".repeat(32);
    for parent in [format!("00-{TRACE}-{PARENT}-01"), format!("00-{unsampled}-{PARENT}-00")] {
        let headers = [("authorization", &*bearer), ("traceparent", &parent), ("tracestate", "a=PRIVATE")];
        let plan = write().replace(".txt", &parent);
        assert_eq!(server.request("POST", "/api/v1/run", &headers, &plan).status, 200);
    }
    stop(server);

    let mut spans: Vec<Span> = Vec::new();
    for (head, body) in requests.try_iter() {
        assert!(head.starts_with("POST /v1/traces ") && head.contains("x-tenant: one"), "{head}");
        let text = String::from_utf8_lossy(&body);
        assert!(!text.contains(PRIVATE) && text.contains("service.name"), "{text}");
        let resources = ExportTraceServiceRequest::decode(&*body).unwrap().resource_spans;
        spans.extend(resources.into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans));
    }
    let is_request = |span: &Span| span.name.contains(' ');
    assert_eq!(spans.iter().filter(|span| is_request(span)).count(), 8);
    assert!(
        spans.iter().all(|span| is_request(span) || spans.iter().any(|it| it.span_id == span.parent_span_id))
    );

    let own: Vec<_> = spans.iter().filter(|span| hex::encode(&span.trace_id) == TRACE).collect();
    let top = own.iter().find(|span| hex::encode(&span.parent_span_id) == PARENT).unwrap();
    assert!(top.name == "POST /api/v1/run" && format!("{top:?}").contains("IntValue(200)"), "{top:?}");
    let names: BTreeSet<_> = own.iter().map(|span| span.name.as_str()).collect();
    let steps = ["parse", "decide", "mint", "execute", "judge", "record", "sync", "apply"];
    assert!(steps.iter().all(|step| names.contains(step)), "{names:?}");
    assert!(log(&project).iter().any(|line| line["trace"] == TRACE));
}

#[test]
fn traces_can_be_switched_off_and_a_setting_that_cannot_be_met_stops_the_start() {
    let (project, (url, requests)) = (Project::new(ALLOW_ALL), collector());
    let with = |name, value| {
        let mut command = project.serve_command();
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &url).env(name, value);
        command
    };
    for command in [with("OTEL_SDK_DISABLED", "true"), with("OTEL_TRACES_EXPORTER", "none")] {
        let server = Server::start(command);
        send_all_kinds(&project, &server);
        stop(server);
    }
    assert_eq!(requests.try_iter().count(), 0);
    for (name, value) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("PAPERCLIP_LOG", "all"),
    ] {
        let output = Output::of(&mut with(name, value), "");
        assert!(output.code == 2 && output.stdout.contains(&name[..9]), "{output:?}");
    }
}

#[test]
fn a_collector_that_never_answers_delays_no_request_and_is_logged() {
    let (project, silent) = (Project::new(ALLOW_ALL), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = project.serve_command();
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()));
    command.env("OTEL_BSP_SCHEDULE_DELAY", "10").env("OTEL_EXPORTER_OTLP_TIMEOUT", "300");
    let server = Server::start(command);
    send_all_kinds(&project, &server);
    eventually(|| project.read("../serve.log").contains("the collector did not take"));
    stop(server);
}
