//! What the `policy` commands make of requests.
//!
//! Hosts are loopback or under `.invalid`, so that nothing would leave this machine even if a preview did send.

use paperclip_runtime::{Approver, Status};
use serde_json::{Value, json};

use super::server::Server;
use super::{fetch, open, post, project, web};
use crate::guarded::{ALLOW_EVERYTHING, Call, gist, policy};
use crate::harness::Project;
use crate::replay::replay;
use crate::suggest::suggest;

const ANY_HOST: &str = "id: any, effect: allow, tools: '*', http: 'http://*:*'";

fn explain(project: &Project, (tool, args): &Call, more: &[&str]) -> String {
    let args = args.to_string();
    let start = ["policy", "explain", "--config", "paperclip.yaml", "--tool", tool, "--args", &args];
    project.cli(&[&start, more].concat(), "").stdout
}

/// The verdict of `draft.yaml`.
fn drafted(project: &Project, call: &Call) -> String {
    let explained: Value = explain(project, call, &["--json", "--policy", "draft.yaml"]).parse().unwrap();
    explained["calls"][0]["verdict"].as_str().unwrap().into()
}

/// Each listed call as `CHANGE PATH NOW`, with a `?` if it has doubts.
fn changes(replayed: &Value, server: &Server) -> Vec<String> {
    let line = |call: &Value| {
        let words = [&call["change"], &call["args"]["url"], &call["now"]["verdict"]];
        let doubt = if call["doubts"] == json!([]) { "" } else { "?" };
        words.map(|word| word.as_str().unwrap()).join(" ").replace(&server.origin, "") + doubt
    };
    replayed["calls"].as_array().unwrap().iter().map(line).collect()
}

/// The configuration is only found, as in a fresh clone, and so could not use the network.
#[test]
fn policy_tests_judge_requests_and_send_none() {
    let server = Server::start();
    let project = project(&[
        &web(&[&server]),
        "id: wiki, effect: allow, tools: fetch, http: ['*.invalid', { host: wiki.invalid, addresses: 10.0.0.0/8 }]",
        "id: range, effect: block, http: { addresses: 10.9.0.0/16 }",
        "id: review, effect: ask, tools: fetch, http: { method: POST }",
        "id: rate, effect: block, http: 127.0.0.1, budget: { calls: 3 }",
        "id: taint, effect: block, write: '**', after: { http: wiki.invalid }",
        "id: pins, effect: redact, result: { matches: 'pin \\d' }",
    ]);
    let tests = format!(
        r#"version: 1
tests:
  - calls:
      - {{ tool: fetch, args: {{ url: "{url}", method: POST }}, expect: ask, rule: review }}
      - {{ tool: fetch, args: {{ url: "{url}", method: POST }}, expect: ask, approved: true }}
      - {{ tool: fetch, args: {{ url: "{url}" }}, repeat: 2, expect: allow, returns: pin 1, redacted: pins }}
      - {{ tool: fetch, args: {{ url: "{url}" }}, expect: block, rule: rate }}
  - calls:
      - {{ tool: fetch, args: {{ url: "https://wiki.invalid" }}, resolves_to: 10.9.0.1, expect: block, rule: range }}
      - {{ tool: fetch, args: {{ url: "https://a.invalid" }}, resolves_to: 10.0.0.1, expect: block, rule: none }}
      - {{ tool: fetch, args: {{ url: "https://a.invalid" }}, expect: allow, rule: wiki }}
      - {{ tool: write_file, args: {{ path: a, content: a }}, expect: allow }}
      - {{ tool: fetch, args: {{ url: "https://wiki.invalid" }}, resolves_to: [10.0.0.1], expect: allow }}
      - {{ tool: write_file, args: {{ path: a, content: a }}, expect: block, rule: taint }}
"#,
        url = server.url("/a")
    );
    project.write("policy.test.yaml", &tests);
    let output = project.cli(&["policy", "test", "--require-coverage"], "");
    assert_eq!((output.code, server.connections()), (0, 0), "{output:?}");

    project.write("policy.test.yaml", tests.replace("10.9.0.1", "10.9/16"));
    let output = project.cli(&["policy", "test"], "");
    assert!(output.code == 2 && output.stderr.contains("policy.test.yaml:9:"), "{output:?}");
}

#[test]
fn explain_tells_which_entry_or_address_decided() {
    let server = Server::start();
    let project = project(&[
        ANY_HOST,
        "id: admin, effect: block, http: { path: /admin }",
        "id: range, effect: block, http: { addresses: 10.9.0.0/16 }",
    ]);
    let told = explain(&project, &fetch(server.url("/%41dmin")), &[]);
    assert!(told.contains("matches `{ path: /admin }`, as a restriction reads it"), "{told}");
    let told = explain(&project, &fetch(server.url("/a")), &[]);
    assert!(told.contains("a loopback address, which no rule names") && !told.contains("built in"), "{told}");
    let named = fetch("http://a.invalid/".into());
    assert!(explain(&project, &named, &[]).contains("not looked up"));
    let told = explain(&project, &named, &["--resolves-to", "10.9.0.1"]);
    assert!(told.contains("by rule range") && told.contains("The address decided"), "{told}");
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_replay_judges_each_logged_request_and_its_addresses() {
    let [server, unnamed] = [(); 2].map(|()| Server::start());
    let (web, rate) = (web(&[&server]), "id: rate, effect: block, http: 127.0.0.1, budget: { calls: 3 }");
    let admin = "id: admin, effect: block, http: { path: /admin }";
    let review = "id: review, effect: ask, tools: '*', http: { method: POST }";
    let guarded = open(&[&web, ANY_HOST, admin, review, rate]);
    let calls = [
        fetch(unnamed.url("/a")),
        fetch(server.url("/302?/b")),
        post(server.url("/held")),
        fetch(server.url("/302?/admin")),
        fetch(server.url("/c")),
        fetch(server.url("/d")),
    ];
    let gists = calls.map(|call| gist(&guarded.call(&call)));
    assert_eq!(gists[1..], ["done any", "pending review", "blocked admin", "done any", "blocked rate"]);
    let under =
        |rules: &[&str]| replay(&guarded.project, &policy(&[&[ALLOW_EVERYTHING], rules].concat()), &[]);
    let sent = server.lines();

    let reordered = under(&[rate, review, admin, ANY_HOST, &web]);
    assert_eq!((&reordered["summary"]["judged"], changes(&reordered, &server)), (&json!(6), vec![]));
    let stricter =
        under(&[&web, ANY_HOST, "id: admin, effect: block, http: { path: [/admin, /b] }", review, rate]);
    assert_eq!(changes(&stricter, &server), ["stricter /302?/b block"]);
    assert_eq!(stricter["calls"][0]["request"], format!("GET {}", server.url("/b")));
    let without_address = ["stricter /302?/b block", "stricter /held block", "stricter /c block"];
    assert_eq!(changes(&under(&[ANY_HOST, admin, review, rate]), &server), without_address);
    let naming = format!("id: more, effect: allow, tools: '*', http: '{}'", unnamed.origin);
    let looser = changes(&under(&[&web, &naming, admin]), &server);
    assert_eq!(
        looser,
        [&format!("looser {} allow?", unnamed.url("/a")), "looser /held allow?", "looser /d allow?"]
    );
    assert_eq!((server.lines(), unnamed.connections()), (sent, 0));
}

#[test]
fn a_shadow_judges_requests_and_sends_none() {
    let [server, unnamed] = [(); 2].map(|()| Server::start());
    let project = project(&[&web(&[&server]), ANY_HOST]).with_settings("shadow_policy: shadow.yaml");
    let only_a = format!("id: a, effect: allow, tools: '*', http: '{}'", server.url("/a"));
    project.write("shadow.yaml", policy(&[&web(&[&unnamed]), &only_a, ANY_HOST]));
    let session = project.builder().open().unwrap().session().unwrap();
    for url in [server.url("/a"), server.url("/b"), unnamed.url("/a")] {
        session.call("fetch", json!({ "url": url })).unwrap();
    }
    let listed = project.cli(&["policy", "replay", "--shadow", "--json"], "").json();
    assert_eq!(
        changes(&listed, &server),
        [&format!("looser {} allow?", unnamed.url("/a")), "stricter /b block"]
    );
    assert_eq!((server.lines().len(), unnamed.connections()), (2, 0));
}

#[test]
fn a_suggestion_grants_the_logged_requests_and_no_neighbour() {
    const KEY: &str = "T0123456789abcdefghijklmn";
    let server = Server::start();
    let by_name = format!("http://app.localhost:{}/c", server.port);
    let named = "id: app, effect: allow, tools: '*', http: { scheme: http, host: app.localhost, port: '*', \
                 addresses: [127.0.0.1, '::1'] }";
    let guarded = open(&[&web(&[&server]), named, "id: keep, effect: block, http: { path: /hook/admin }"]);
    let pages = (0..5).map(|number| fetch(server.url(&format!("/docs/{number}?token=hunter2"))));
    let others =
        [fetch(server.url("/302?/b")), post(server.url(&format!("/hook/{KEY}"))), fetch(by_name.clone())];
    for call in pages.chain(others) {
        guarded.done(&call);
    }
    let project = &guarded.project;
    let drafted = |call: Call| drafted(project, &call);

    let (text, suggestion) = suggest(project, &[]);
    assert_eq!(json!([suggestion["covered"], suggestion["not_covered"]]), json!([8, 0]), "{text}");
    assert!(!text.contains(KEY) && !text.contains("hunter2") && text.contains("/hook/admin"), "{text}");
    assert_eq!(replay(project, &text, &[])["calls"], json!([]));
    assert_eq!([fetch(server.url("/docs/1")), fetch(by_name)].map(drafted), ["allow"; 2]);
    let neighbours = [
        fetch(server.url("/docs/5")),
        post(server.url("/docs/1")),
        fetch(server.url("/c")),
        post(server.url("/hook/admin")),
    ];
    assert_eq!(neighbours.map(drafted), ["block"; 4]);

    suggest(project, &["--widen"]);
    assert_eq!(
        [fetch(server.url("/docs/5")), fetch(server.url("/docs/5/a"))].map(drafted),
        ["allow", "block"]
    );
}

#[test]
fn a_blocked_url_cannot_write_a_wildcard_into_a_suggestion() {
    let guarded = open(&[&web(&[&Server::start()])]);
    for url in
        ["https://*.invalid/a", "https://*.b.invalid/a", "https://{b,c}.invalid/a", "https://b.invalid//a"]
    {
        guarded.call(&fetch(url.into()));
    }
    let (text, suggestion) = suggest(&guarded.project, &["--include-blocked"]);
    assert!(suggestion["not_covered"].as_u64() >= Some(3) && !text.contains("http"), "{text}");
}

#[test]
fn approvals_lift_an_ask_only_for_urls_that_the_arguments_give() {
    let server = Server::start();
    let guarded = open(&[&web(&[&server]), "id: review, effect: ask, tools: '*', http: { method: POST }"]);
    for path in ["/a", "/b?token=1"].into_iter().cycle().take(6) {
        let id = guarded.call(&post(server.url(path))).approval.unwrap();
        assert_eq!(guarded.gate.approve(&id, &Approver::this_user()).unwrap().status, Status::Done);
    }
    let (text, suggestion) = suggest(&guarded.project, &["--approvals"]);
    assert_eq!(json!([suggestion["covered"], suggestion["not_covered"]]), json!([3, 3]), "{text}");
    let when = suggestion["edits"][0]["when"].as_str().unwrap();
    assert!(when.contains(&server.url("/a")) && !text.contains("/b"), "{text}");
}
