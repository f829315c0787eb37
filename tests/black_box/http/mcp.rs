//! MCP over streamable HTTP, with what no real client would send. `tests/mcp-client` has the real ones.

mod approvals;

use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{Reply, Server};
use crate::guarded::policy;
use crate::harness::{ALLOW_ALL, Project};

const STATELESS: &str = "2026-07-28";
const REVISION: &str = "mcp-protocol-version";

/// A token, and the other headers that go with each request.
#[derive(Clone)]
struct Client<'a> {
    server: &'a Server,
    headers: Vec<(&'static str, String)>,
}

/// The body of a response that is a stream.
struct Events(BufReader<TcpStream>);

impl<'a> Client<'a> {
    fn new(server: &'a Server, token: &str) -> Self {
        let accept = ("accept", "application/json, text/event-stream".into());
        Self { server, headers: vec![("authorization", format!("Bearer {token}")), accept] }
    }

    fn with(&self, name: &'static str, value: &str) -> Self {
        Self { headers: [&self.headers[..], &[(name, value.into())]].concat(), server: self.server }
    }

    fn without(&self, name: &str) -> Self {
        Self {
            headers: self.headers.iter().filter(|it| it.0 != name).cloned().collect(),
            server: self.server,
        }
    }

    /// With the headers that the stateless revision demands of a call.
    fn calling(&self, tool: &str) -> Self {
        self.with(REVISION, STATELESS).with("mcp-method", "tools/call").with("mcp-name", tool)
    }

    fn send(&self, method: &str, body: impl ToString) -> (Reply, Events) {
        let headers: Vec<_> = self.headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let mut stream = self.server.send(self.server.text_of(method, "/mcp", &headers, &body.to_string()));
        (Reply::read(&mut stream), Events(stream))
    }

    fn post(&self, body: impl ToString) -> Reply {
        self.send("POST", body).0
    }

    fn listen(&self) -> Events {
        let (reply, events) = self.send("GET", "");
        assert_eq!(reply.header("content-type"), Some("text/event-stream"), "{reply:?}");
        events
    }
}

impl Iterator for Events {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        loop {
            let (mut size, mut chunk) = (String::new(), String::new());
            self.0.read_line(&mut size).unwrap();
            let size = u64::from_str_radix(size.trim(), 16).ok().filter(|size| *size > 0)?;
            (&mut self.0).take(size + 2).read_to_string(&mut chunk).unwrap();
            if let Some((_, data)) = chunk.split_once("data: ") {
                return Some(serde_json::from_str(data).unwrap());
            }
        }
    }
}

fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
}

fn call(tool: &str, arguments: Value) -> Value {
    request("tools/call", json!({"name": tool, "arguments": arguments}))
}

fn write() -> Value {
    call("write_file", json!({"path": "new.txt", "content": "new\n"}))
}

fn initialize(revision: &str) -> Value {
    let (capabilities, client) = (json!({"elicitation": {}}), json!({"name": "editor", "version": "1"}));
    request(
        "initialize",
        json!({"protocolVersion": revision, "capabilities": capabilities, "clientInfo": client}),
    )
}

fn stateless(mut request: Value) -> Value {
    request["params"]["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": STATELESS,
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    });
    request
}

/// The status, and the JSON-RPC error's code or 0.
fn outcome(reply: &Reply) -> (u16, i64) {
    (reply.status, reply.json()["error"]["code"].as_i64().unwrap_or(0))
}

#[test]
fn each_revision_is_answered_in_plain_json_with_no_session_id() {
    let project = Project::new(ALLOW_ALL);
    project.write("a.txt", "text");
    let server = project.serve();
    let client = Client::new(&server, &project.token("ann", &["tool:read_*"]));
    let read = call("read_text_file", json!({"path": "a.txt"}));
    for revision in ["2025-03-26", "2025-06-18", "2025-11-25"] {
        let met = client.post(initialize(revision));
        assert!(
            met.json()["result"]["protocolVersion"] == revision && met.header("mcp-session-id").is_none()
        );
        let client = client.with(REVISION, revision);
        let noted = client.post(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        assert_eq!((noted.status, &*noted.body), (202, ""));
        let reply = client.post(&read);
        assert_eq!(reply.header("content-type"), Some("application/json"));
        assert_eq!(reply.json()["result"]["content"][0]["text"], "text");
    }
    let result = client.calling("read_text_file").post(stateless(read)).json()["result"].take();
    assert!(result["resultType"] == "complete" && result["content"][0]["text"] == "text", "{result}");

    let tools = client.post(request("tools/list", json!({}))).json()["result"]["tools"].take();
    let names: Vec<_> = tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect();
    assert!(
        names.contains(&"read_text_file") && names.iter().all(|name| name.starts_with("read_")),
        "{names:?}"
    );
    assert!(client.post(write()).json()["result"]["isError"] == true && !project.path("new.txt").exists());
    assert!(project.records("verdict").iter().all(|record| record["caller"] == "ann"));
}

#[test]
fn the_validator_sees_the_bytes_that_were_sent_however_many() {
    let project = Project::new(ALLOW_ALL);
    let server = project.serve();
    let client = Client::new(&server, &project.token("ann", &["tool:*"]));
    for content in ["new".into(), "x".repeat(100_000)] {
        let body = call("write_file", json!({"path": "new.txt", "content": content})).to_string();
        let reply = client.post(body.replace(r#""path":"#, r#""path":"other.txt","path":"#));
        assert_eq!(
            (outcome(&reply), &reply.json()["error"]["data"]["code"]),
            ((200, -32602), &json!("duplicate_key"))
        );
        assert!(!project.path("other.txt").exists());
        assert_eq!((outcome(&client.post(body)), project.read("new.txt")), ((200, 0), content));
    }
}

#[test]
fn what_is_not_a_request_of_a_known_revision_gets_the_status_that_mcp_gives_it() {
    let project = Project::new(ALLOW_ALL);
    let server = project.serve();
    let client = Client::new(&server, &project.token("ann", &["tool:*"]));
    for (body, code) in [("".into(), -32700), ("{".into(), -32700), (json!([write()]).to_string(), -32600)] {
        assert_eq!(outcome(&client.post(body)), (400, code));
    }
    assert_eq!(outcome(&client.post(json!({"jsonrpc": "2.0", "id": 3, "metod": "ping"}))), (400, -32600));
    assert_eq!(outcome(&client.with(REVISION, "2099-01-01").post(write())), (400, -32022));
    assert_eq!(outcome(&client.post(request("prompts/list", json!({})))), (200, -32601));
    let newest = client.with(REVISION, STATELESS);
    assert_eq!(
        outcome(&newest.with("mcp-method", "ping").post(stateless(request("ping", json!({}))))),
        (404, -32601)
    );
    assert_eq!(outcome(&client.calling("write_file").post(write())), (400, -32602));

    let statuses = [&newest, &client.without("accept"), &client.with(REVISION, "1")]
        .map(|it| it.send("GET", "").0.status);
    assert_eq!(statuses, [405, 406, 400]);
    assert!(!project.path("new.txt").exists());
}

#[test]
fn a_call_whose_headers_differ_from_its_body_is_refused_and_logged() {
    let project = Project::new(ALLOW_ALL);
    let server = project.serve();
    let client = Client::new(&server, &project.token("ann", &["tool:*"]));
    let right = client.calling("write_file");
    let wrong = [
        client.calling("read_text_file"),
        right.with("mcp-name", "read_text_file"),
        right.without("mcp-name"),
        right.without("mcp-method"),
        right.without("mcp-method").with("mcp-method", "tools/list"),
        right.without(REVISION),
        right.without(REVISION).with(REVISION, "2025-11-25"),
    ];
    for client in &wrong {
        assert_eq!(outcome(&client.post(stateless(write()))), (400, -32020), "{:?}", &client.headers[2..]);
    }
    assert_eq!(outcome(&client.with("mcp-name", "read_text_file").post(write())), (400, -32020));
    assert!(!project.path("new.txt").exists());
    assert_eq!(project.records("refusal").len(), wrong.len() + 1);

    assert_eq!(outcome(&client.calling("=?base64?d3JpdGVfZmlsZQ==?=").post(stateless(write()))), (200, 0));
    assert_eq!(project.read("new.txt"), "new\n");
}

#[test]
fn an_argument_that_the_schema_mirrors_must_be_in_its_header() {
    let place =
        json!({"type": "object", "properties": {"zone": {"type": "integer", "x-mcp-header": "Zone"}}});
    let schema = json!({"type": "object", "properties": {"a/b": place}});
    let project = Project::new(ALLOW_ALL)
        .with_settings(&format!("tools: {{ echo: {{ command: [cat], input_schema: {schema} }} }}"));
    let server = project.serve();
    let client = Client::new(&server, &project.token("ann", &["tool:*"])).calling("echo");
    let (some, none) =
        (stateless(call("echo", json!({"a/b": {"zone": 4}}))), stateless(call("echo", json!({}))));
    let zone = |value| client.with("mcp-param-zone", value);
    for (client, body) in [(zone("4.0"), &some), (client.clone(), &none)] {
        assert!(client.post(body).json()["result"]["structuredContent"].is_object());
    }
    for (client, body) in [(zone("5"), &some), (client.clone(), &some), (zone("4"), &none)] {
        assert_eq!(outcome(&client.post(body)), (400, -32020));
    }
    let outsider = Client::new(&server, &project.token("bob", &["tool:read_*"])).calling("echo");
    assert_eq!(outsider.post(&some).json()["result"]["isError"], true);
}

#[test]
fn a_client_with_no_token_is_led_to_the_metadata() {
    let provider = "{ issuer: 'https://login.invalid', audience: gate, jwks_file: keys.json, grants: [\
        { claim: scope, value: use, scopes: ['tool:*'] }, { claim: scope, value: review, scopes: [approve] }] }";
    let project =
        Project::new(ALLOW_ALL).with_settings(&format!("identity_providers: {{ login: {provider} }}"));
    project.write("keys.json", r#"{"keys": []}"#);
    let server = project.serve();
    let nobody = Client::new(&server, "").without("authorization");
    for client in [nobody, Client::new(&server, "a.b.c")] {
        for method in ["POST", "GET", "DELETE"] {
            let (reply, url) = (client.send(method, write()).0, &server.url);
            let metadata = format!(r#"resource_metadata="{url}/.well-known/oauth-protected-resource/mcp""#);
            assert!(
                reply.status == 401 && reply.header("www-authenticate").unwrap().ends_with(&metadata),
                "{reply:?}"
            );
        }
    }
    for path in ["", "/mcp"] {
        let metadata =
            server.request("GET", &format!("/.well-known/oauth-protected-resource{path}"), &[], "").json();
        assert_eq!(metadata["resource"], format!("{}{path}", server.url));
        assert_eq!(metadata["authorization_servers"], json!(["https://login.invalid"]));
        assert_eq!(metadata["scopes_supported"], json!(["use"]));
    }
    Client::new(&server, &project.token("eve", &["approve"]))
        .post(write())
        .assert_refused(403, "out_of_scope");
}

#[test]
fn a_listener_is_told_when_its_tools_change_and_is_let_go_by_a_drain() {
    let project = Project::new(ALLOW_ALL);
    let mut server = project.serve();
    let [mut all, mut reader] =
        ["tool:*", "tool:read_*"].map(|scope| Client::new(&server, &project.token("ann", &[scope])).listen());
    project.write("policy.yaml", policy(&["id: read, effect: allow, tools: ['read_*'], read: '**'"]));
    assert_eq!(all.next().unwrap()["method"], "notifications/tools/list_changed");
    server.terminate();
    assert_eq!([all.next(), reader.next()], [None, None]);
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn a_stream_ends_with_its_token() {
    let project = Project::new(ALLOW_ALL);
    let server = project.serve();
    let revoked = project.token("ann", &["tool:*"]);
    let issue = ["token", "issue", "--subject", "bob", "--scope", "tool:*", "--ttl", "4s"];
    let streams =
        [&revoked, project.cli(&issue, "").stdout.trim()].map(|token| Client::new(&server, token).listen());
    assert_eq!(project.cli(&["token", "revoke", &revoked], "").code, 0);
    for Events(mut stream) in streams {
        // Before the first comment that would keep it alive.
        stream.get_mut().set_read_timeout(Some(std::time::Duration::from_secs(12))).unwrap();
        assert_eq!(Events(stream).next(), None);
    }
}

#[test]
fn listeners_leave_a_caller_room_for_its_calls() {
    let project = Project::new(ALLOW_ALL).with_settings("serve: { limits: { connections: 32 } }");
    let server = project.serve();
    let [ann, bob] = ["ann", "bob"].map(|subject| Client::new(&server, &project.token(subject, &["tool:*"])));
    let _open = [ann.listen(), ann.listen()];
    ann.send("GET", "").0.assert_refused(429, "too_many_streams");
    bob.listen();
    assert_eq!(outcome(&ann.post(write())), (200, 0));
}
