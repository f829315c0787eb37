//! Tools' HTTP requests. All traffic goes to servers that the test starts on loopback, and no name is looked up.

mod approvals;
mod authoring;
mod records;
mod secrets;
pub mod server;
mod templates;

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use paperclip_runtime::{CallReport, Effect, Status};
use serde_json::{Value, json};

use self::server::Server;
use crate::guarded::{ALLOW_EVERYTHING, Call, Guarded, SECRET, gist, plan, policy};
use crate::harness::{Output, Project};

/// The rule `web`, which lets every tool send anything to these servers.
fn web(servers: &[&Server]) -> String {
    let origins: Vec<_> = servers.iter().map(|server| &server.origin).collect();
    format!("id: web, effect: allow, tools: '*', http: {origins:?}")
}

fn project(rules: &[&str]) -> Project {
    Project::new(&policy(&[&[ALLOW_EVERYTHING], rules].concat()))
}

fn open(rules: &[&str]) -> Guarded {
    Guarded::open(project(rules))
}

fn fetch(url: String) -> Call {
    ("fetch", json!({ "url": url }))
}

fn post(url: String) -> Call {
    ("fetch", json!({"url": url, "method": "POST", "body": "posted"}))
}

/// A step of a script.
fn http(method: &str, url: String) -> Value {
    json!({"op": "http", "method": method, "path": url})
}

fn script(steps: &[Value]) -> Call {
    ("script", json!({ "steps": steps }))
}

fn states(report: &CallReport) -> Vec<&str> {
    report.requests.iter().map(|request| request.state.as_str()).collect()
}

/// `run --json` on a configuration that is named, and so trusted, with these variables.
fn run(project: &Project, (tool, args): &Call, variables: &[(&str, &str)]) -> Value {
    let mut command = project.command(&["run", "--config", "paperclip.yaml", "--json", "-"]);
    let plan = json!({"tool": tool, "args": args}).to_string();
    Output::of(command.envs(variables.iter().copied()), plan).json()["calls"][0].take()
}

#[test]
fn fetch_gives_a_model_text_that_it_can_use() {
    let server = Server::start();
    let guarded = open(&[&web(&[&server])]);
    let body = |path, mut args: Value| {
        args["url"] = server.url(path).into();
        let told = guarded.done(&("fetch", args));
        told.strip_prefix(&format!("HTTP 200 from {}\ncontent-type: ", server.url(path))).unwrap().to_owned()
    };
    assert_eq!(body("/page", json!({})), "text/html\n\n# Title\n\n[A](/a)");
    assert!(body("/page", json!({"format": "raw"})).ends_with("<a href=/a>A</a>"));
    assert!(body("/old-page", json!({})).ends_with("café"));
    assert!(body("/image", json!({})).contains("5 bytes that are not text"));
    assert_eq!(body("/image", json!({"format": "base64"})), "image/png\n\niVBORwA=");
    assert!(body("/letters", json!({"maxLength": 4})).ends_with("with `start` set to 4.\n\näbcd"));
    assert!(body("/letters", json!({"start": 4})).ends_with("Characters 4 to 10 of 10.\n\nefghij"));
    assert!(body("/letters", json!({"method": "HEAD"})).contains("content-length: 11"));

    body("/a", json!({"method": "PUT", "body": "{}", "headers": {"X-Mine": "1"}}));
    let put = server.received().pop().unwrap();
    assert_eq!((&*put.line, &*put.body, put.header("x-mine")), ("PUT /a", &b"{}"[..], Some("1")));
    assert_eq!(put.header("content-type"), Some("application/json"));
    body("/a", json!({"method": "DELETE", "body": "which"}));
    assert_eq!(server.received().pop().unwrap().body, b"which");

    let missing = guarded.call(&fetch(server.url("/404")));
    assert!(missing.status == Status::Failed && missing.text_for_planner().contains("no such page"));
    let again = guarded.call(&("fetch", json!({"url": server.url("/again"), "method": "POST", "start": 1})));
    assert!(again.status == Status::Failed && again.requests.is_empty());
    assert_eq!(server.connections(), 1);
}

#[test]
fn fetch_is_offered_only_with_a_grant_and_init_grants_none() {
    let (server, project) = (Server::start(), Project::empty());
    assert_eq!(project.cli(&["init"], "").code, 0);
    let offered = |project: &Project| {
        let mut tools = project.mcp().request("tools/list", json!({}))["result"]["tools"].take();
        tools.as_array_mut().unwrap().iter_mut().find(|tool| tool["name"] == "fetch").map(Value::take)
    };
    assert_eq!(offered(&project), None);
    assert_eq!(run(&project, &fetch(server.url("/a")), &[])["status"], "blocked");
    assert!(project.records("verdict")[0].get("call_token").is_none());
    project.write("policy.yaml", policy(&[&web(&[&server])]));
    assert_ne!(offered(&project).unwrap()["annotations"]["openWorldHint"], false);
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_request_needs_a_rule_for_its_method_port_and_path() {
    let [server, other] = [(); 2].map(|()| Server::start());
    let guarded =
        open(&[&format!("id: docs, effect: allow, tools: '*', http: 'GET {}/docs/**'", server.origin)]);
    for tool in ["script", "wasi_script"] {
        let call = |method, url| (tool, json!({"steps": [http(method, url)]}));
        guarded.done(&call("GET", server.url("/docs/a")));
        for (method, url) in [
            ("POST", server.url("/docs/a")),
            ("GET", server.url("/admin")),
            ("GET", server.url("/docs/../admin")),
            ("GET", other.url("/docs/a")),
        ] {
            assert_eq!(states(&guarded.blocked(&call(method, url))), ["blocked"]);
        }
    }
    assert_eq!((server.lines(), other.connections()), (vec!["GET /docs/a".to_owned(); 2], 0));
}

#[test]
fn this_machine_is_refused_unless_a_rule_names_it() {
    let server = Server::start();
    let guarded = open(&["id: any, effect: allow, tools: '*', http: 'http://*:*'"]);
    for host in ["127.0.0.1", "localhost", "app.localhost", "2130706433", "[::ffff:127.0.0.1]"] {
        let url = format!("http://{host}:{}/a", server.port);
        for call in [fetch(url.clone()), script(&[http("GET", url)])] {
            assert!(guarded.blocked(&call).reason.contains("a loopback address, which no rule names"));
        }
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn an_open_connection_serves_no_other_tool_and_skips_no_check() {
    let server = Server::start();
    let guarded = open(&[&web(&[&server])]);
    for call in [fetch(server.url("/a")), script(&[http("GET", server.url("/a"))]), fetch(server.url("/a"))] {
        guarded.done(&call);
    }
    let unnamed = policy(&[ALLOW_EVERYTHING, "id: any, effect: allow, tools: '*', http: 'http://*:*'"]);
    guarded.project.write("policy.yaml", unnamed);
    guarded.blocked(&fetch(server.url("/a")));
    assert_eq!((server.connections(), server.lines().len()), (2, 3));
}

#[test]
fn each_redirect_is_judged_as_a_new_request() {
    let [server, granted, unnamed] = [(); 3].map(|()| Server::start());
    let any = "id: any, effect: allow, tools: '*', http: 'http://*:*'";
    let no_admin = "id: no-admin, effect: block, http: { path: /admin }";
    let guarded = open(&[&web(&[&server, &granted]), any, no_admin]);
    let followed = guarded.call(&post(server.url(&format!("/303?{}", granted.url("/a")))));
    assert_eq!((gist(&followed), states(&followed)), ("done any".into(), vec!["sent", "sent"]));
    assert_eq!(granted.lines(), ["GET /a"]);

    for target in [server.url("/admin"), unnamed.url("/a")] {
        let report = guarded.call(&post(server.url(&format!("/307?{target}"))));
        assert_eq!((report.status, states(&report)), (Status::Blocked, vec!["sent", "blocked"]));
        let told = report.text_for_planner();
        assert!(told.contains("had been sent") && !told.contains("nothing was done"), "{told}");
    }
    assert!(!server.lines().contains(&"POST /admin".into()) && unnamed.connections() == 0);
    let endless = guarded.call(&fetch(server.url("/loop")));
    assert!(endless.text_for_planner().contains("more than 10 redirects") && endless.requests.len() == 11);
    assert!(
        guarded.call(&fetch(server.url("/302?file:///etc/passwd"))).text_for_planner().contains("only http")
    );
}

#[test]
fn wasi_http_carries_bodies_and_headers_and_follows_no_redirect() {
    let server = Server::start();
    let guarded = open(&[&web(&[&server])]);
    let large = "0123456789".repeat(30_000);
    let upload = json!({"op": "http", "method": "POST", "path": server.url("/large"), "text": large, "headers": [["x-a", "b"]]});
    let report =
        guarded.call(&("wasi_script", json!({"steps": [upload, http("GET", server.url("/302?/a"))]})));
    let results = &report.output.unwrap()["results"];
    assert_eq!(results[0]["ok"]["body"].as_str().unwrap().len(), 2 << 20);
    assert_eq!(results[1]["ok"]["status"], 302);
    let received = server.received();
    assert!(
        received.len() == 2 && received[0].body == large.as_bytes() && received[0].header("x-a") == Some("b")
    );
    assert!(
        guarded.project.cli(&["tool", "inspect", "hostile.wasm"], "").stdout.contains("through the broker")
    );
}

#[test]
fn a_tool_cannot_choose_the_host_header_or_override_the_method() {
    let server = Server::start();
    let guarded = open(&[&web(&[&server])]);
    let with = |headers: Value| ("fetch", json!({"url": server.url("/a"), "headers": headers}));
    guarded.done(&with(json!({"Host": "admin.test", "Transfer-Encoding": "chunked", "Content-Length": "9"})));
    guarded.stopped(&with(json!({"X-HTTP-Method-Override": "DELETE"})));
    guarded.stopped(&with(json!({"X-A": "b\r\n\r\nDELETE /a HTTP/1.1"})));
    let [only] = &server.received()[..] else { panic!("{:?}", server.received()) };
    assert_eq!(only.header("host"), server.origin.strip_prefix("http://"));
    assert_eq!((only.header("transfer-encoding"), only.header("content-length")), (None, None));
}

#[test]
fn a_tool_that_only_reads_cannot_post() {
    let server = Server::start();
    let guarded = open(&[&web(&[&server])]);
    let call = |method| ("read_only_script", json!({"steps": [http(method, server.url("/a"))]}));
    guarded.done(&call("GET"));
    assert!(guarded.blocked(&call("POST")).reason.contains("declared to only read"));
    assert_eq!(server.lines(), ["GET /a"]);
}

#[test]
fn sizes_counts_and_times_are_bounded() {
    let server = Server::start();
    let project = project(&[&web(&[&server])]).with_hostile(&[("script", "")]);
    let project = project.with_settings("  fetch: { limits: { output: 1MiB, wall_time: 2s } }");
    for path in ["/large", "/bomb"] {
        assert_eq!(
            run(&project, &fetch(server.url(path)), &[])["requests"][0]["error"]["code"],
            "response_too_large"
        );
    }
    let large =
        ("fetch", json!({"url": server.url("/a"), "method": "POST", "body": "x".repeat((1 << 20) + 1)}));
    assert!(run(&project, &large, &[])["error"]["message"].as_str().unwrap().contains("at most 1.0 MiB"));
    let began = Instant::now();
    assert_eq!(run(&project, &fetch(server.url("/drip")), &[])["error"]["code"], "timeout");
    assert!(began.elapsed() < Duration::from_secs(30));

    let many = run(&project, &script(&vec![http("GET", server.url("/many")); 101]), &[]);
    assert!(many["output"]["results"][100]["message"].as_str().unwrap().contains("100 requests"));
    assert_eq!(server.lines().iter().filter(|line| *line == "GET /many").count(), 100);
}

#[test]
fn tls_is_verified_and_proxy_variables_are_ignored() {
    let [(server, authority), (misnamed, its_authority), (stranger, _)] =
        ["localhost", "other.test", "localhost"].map(Server::with_tls);
    let (proxy, plain) = (Server::start(), Server::start());
    let project = project(&[&web(&[&server, &misnamed, &stranger, &plain])]);
    // Outside the workspace, so that no thread under Landlock could read it.
    project.write("../authorities.pem", authority + &its_authority);
    let file = project.absolute("authorities.pem");
    let proxies = ["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "http_proxy"].map(|name| (name, &*proxy.origin));
    let variables = [&proxies[..], &[("SSL_CERT_FILE", &file)]].concat();
    let fetch = |server: &Server| run(&project, &fetch(server.url("/a")), &variables)["requests"][0].take();

    assert!(fetch(&server)["status"] == 200 && fetch(&plain)["status"] == 200);
    for server in [&misnamed, &stranger] {
        let request = fetch(server);
        assert!(request["error"]["code"] == "tls" && request["state"] == "not-sent", "{request}");
        assert!(server.lines().is_empty());
    }
    assert_eq!(proxy.connections(), 0);
}

#[test]
fn a_request_counts_as_sent_only_once_there_was_a_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap();
    let guarded =
        open(&[&format!("id: web, effect: allow, tools: fetch, http: ['{host}', 'http://{host}']")]);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 8192]);
            let _ = stream.write_all(b"HTTP/1.1 200 X\r\ncontent-length: 9\r\n\r\ncut");
        }
    });
    for (scheme, state, why) in
        [("https", "not-sent", "did not answer in TLS"), ("http", "sent", "No whole response")]
    {
        let report = guarded.call(&fetch(format!("{scheme}://{host}/")));
        assert!(states(&report) == [state] && report.text_for_planner().contains(why), "{report:#?}");
    }
}

#[test]
fn the_planner_is_told_a_url_that_it_gave_with_a_fragment() {
    let server = Server::start();
    let guarded = open(&[&web(&[&server]), "id: no-admin, effect: block, http: { path: /admin }"]);
    assert!(guarded.blocked(&fetch(server.url("/admin#top"))).reason.contains(&server.url("/admin`")));
}

#[test]
fn a_preview_lists_the_request_and_sends_nothing() {
    let server = Server::start();
    let rule = "id: look, effect: dry-run, tools: '*', http: { path: /previewed }";
    let guarded = open(&[&web(&[&server]), rule]);
    let by_rule = guarded.call(&post(server.url("/previewed")));
    assert_eq!((gist(&by_rule), states(&by_rule)), ("previewed look".into(), vec!["not-sent"]));
    assert_eq!(by_rule.requests[0].contents.as_ref().unwrap().body, "posted");
    assert!(
        by_rule.text_for_planner().contains(&format!("not sent:\n- POST `{}`", server.url("/previewed")))
    );

    let posting = plan(&[post(server.url("/a"))]).to_string();
    let dry = guarded.session.dry_run(&posting).unwrap().calls.remove(0);
    assert!(
        dry.status == Status::Previewed && dry.error.is_none() && states(&dry) == ["not-sent"],
        "{dry:#?}"
    );
    let checked = guarded.session.check(&posting).unwrap().calls.remove(0);
    assert_eq!((checked.verdict, checked.requests[0].rule.as_deref()), (Effect::Allow, Some("web")));
    assert_eq!(guarded.session.trial().unwrap().run(&posting).unwrap()[0].report.status, Status::Previewed);
    let printed = guarded.project.cli(&["run", "--config", "paperclip.yaml", "--dry-run", "-"], &posting);
    assert!(printed.code == 0 && printed.stdout.contains("not sent [allow, by rule web]"), "{printed:?}");

    let after_setback = plan(&[("read_text_file", json!({"path": "missing"})), post(server.url("/a"))]);
    let skipped = guarded.session.run(after_setback.to_string()).unwrap().calls.remove(1);
    assert_eq!((skipped.status, states(&skipped)), (Status::Skipped, vec!["not-sent"]));
    assert_eq!(server.connections(), 0);
    assert!(guarded.project.records("request").is_empty());
}

#[test]
fn nothing_is_sent_once_the_call_is_stricter_than_allow() {
    let server = Server::start();
    let guarded = open(&[
        &web(&[&server]),
        "id: drafts, effect: dry-run, tools: '*', write: 'drafts/**'",
        "id: pay, effect: ask, tools: '*', read: 'pay.txt'",
        "id: keys, effect: block, read: 'key.txt'",
    ]);
    ["pay.txt", "key.txt"].iter().for_each(|path| guarded.project.write(path, SECRET));
    let then_send = |step: Value| json!([step, http("GET", server.url("/a?{last}"))]);
    let (draft, read) =
        (json!({"op": "write", "path": "drafts/a"}), |path| json!({"op": "read", "path": path}));
    for (call, ending) in [
        (("script", json!({"steps": then_send(draft.clone())})), "previewed drafts"),
        (("wasi_script", json!({"steps": then_send(draft)})), "previewed drafts"),
        (("script", json!({"steps": then_send(read("key.txt"))})), "blocked keys"),
        (("narrow_script", json!({"path": "pay.txt", "steps": then_send(read("pay.txt"))})), "pending pay"),
    ] {
        // `call` also checks that the planner is not told what is in the file.
        assert_eq!(gist(&guarded.call(&call)), ending);
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_request_that_spells_out_a_file_is_not_named_to_the_planner() {
    let [previewed, blocked] = [(); 2].map(|()| Server::start());
    let guarded = open(&[&format!(
        "id: look, effect: dry-run, tools: '*', http: {{ scheme: http, host: '*.localhost', port: {}, addresses: [127.0.0.1, '::1'] }}",
        previewed.port
    )]);
    guarded.project.write("notes.txt", SECRET);
    for (port, status) in [(previewed.port, Status::Previewed), (blocked.port, Status::Blocked)] {
        let steps = [
            json!({"op": "read", "path": "notes.txt"}),
            http("GET", format!("http://{{last}}.localhost:{port}/")),
        ];
        let report = guarded.call(&script(&steps));
        assert!(report.status == status && report.requests[0].url.contains(SECRET), "{report:#?}");
    }
}

#[test]
fn session_rules_charge_a_call_once_and_before_it_sends() {
    let server = Server::start();
    let budget = format!("id: few, effect: block, http: '{}', budget: {{ calls: 2 }}", server.origin);
    let guarded = open(&[&web(&[&server]), &budget]);
    let thrice = vec![http("GET", server.url("/a")); 3];
    guarded.done(&script(&thrice));
    // The charge stands, though the call then fails.
    assert_eq!(
        guarded.call(&script(&[&thrice[..], &[json!({"op": "trap"})]].concat())).status,
        Status::Failed
    );
    assert_eq!(gist(&guarded.blocked(&script(&thrice))), "blocked few");
    assert_eq!(server.lines().len(), 6);
}

#[test]
fn after_stops_a_request_that_follows_a_read_in_the_same_call_or_a_later_one() {
    let server = Server::start();
    let tainted = "id: tainted, effect: block, http: '*', after: { read: 'private/**' }";
    let once = "id: once, effect: block, tools: wasi_script, after: { tools: wasi_script }";
    let guarded = open(&[&web(&[&server]), tainted, once]);
    guarded.project.write("private/a", "text");
    let (get, read) = (http("GET", server.url("/a")), json!({"op": "read", "path": "private/a"}));
    // A call does not come after itself.
    guarded.done(&("wasi_script", json!({"steps": [get, get]})));
    assert_eq!(gist(&guarded.blocked(&("wasi_script", json!({"steps": [get]})))), "blocked once");
    assert_eq!(gist(&guarded.blocked(&script(&[read.clone(), get]))), "blocked tainted");
    guarded.done(&script(&[read]));
    assert_eq!(gist(&guarded.blocked(&fetch(server.url("/a")))), "blocked tainted");
    assert_eq!(server.lines().len(), 2);
}

#[test]
fn after_stops_a_request_by_its_address_in_the_call_that_reads() {
    let server = Server::start();
    let by_name = format!("http://localhost:{}", server.port);
    for inward in ["{ addresses: 127.0.0.0/8 }", "127.0.0.1"] {
        let guarded = open(&[
            &format!("id: web, effect: allow, tools: '*', http: '{by_name}'"),
            &format!("id: inward, effect: block, http: {inward}, after: {{ read: 'private/**' }}"),
        ]);
        guarded.project.write("private/a", "text");
        let get = |path| http("GET", format!("{by_name}{path}"));
        let steps = [get("/before"), json!({"op": "read", "path": "private/a"}), get("/{last}")];
        let report = guarded.call(&script(&steps));
        assert_eq!((gist(&report), states(&report)), ("blocked inward".into(), vec!["sent", "blocked"]));
    }
    assert_eq!(server.lines(), ["GET /before"; 2]);
}

#[test]
fn a_configuration_that_was_only_found_has_no_network() {
    let server = Server::start();
    let project = project(&[&web(&[&server])]);
    let (_, args) = fetch(server.url("/a"));
    assert!(project.call("fetch", args.clone())["reason"].as_str().unwrap().contains("paperclip trust"));
    assert_eq!(server.connections(), 0);
    assert_eq!(project.cli(&["trust"], "").code, 0);
    assert_eq!(project.call("fetch", args)["status"], "done");
}
