//! Answering held calls over HTTP, and the webhook that announces them.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::site::{SILENCE, Site};
use super::{Server, eventually};
use crate::approver::{expect, project};
use crate::guarded::*;
use crate::harness::Project;

const APPROVALS: &str = "/api/v1/approvals";
const SECRET: [u8; 32] = [9; 32];

fn hold(server: &Server, token: &str, path: &str) -> String {
    let reply = server.post("/api/v1/run", token, plan(&[write(path, "private words")]));
    reply.json()["calls"][0]["approval"].as_str().unwrap().to_owned()
}

fn with_webhook(status: u16) -> (Site, Project) {
    let site = Site::start();
    site.set("/hook", status, "");
    let project = project()
        .with_settings("approvals:\n  webhook: {url_file: url.txt, secret_file: hook.txt, timeout: 1h}");
    project.write("url.txt", format!("\u{feff}{}/hook\r\n", site.url));
    project.write("hook.txt", format!("whsec_{}\n", BASE64_STANDARD.encode(SECRET)));
    (site, project)
}

#[test]
fn a_held_call_is_shown_as_the_command_shows_it_and_applied_once() {
    let project = project();
    let server = project.serve();
    let (agent, boss) = (project.token("agent", &["tool:*"]), project.token("boss", &["approve"]));
    let [id, _] = ["src/a.txt", "src/b.txt"].map(|path| hold(&server, &agent, path));
    let listed = expect(&project, "approvals list --json", 0, &[]).json()["approvals"].take();
    assert_eq!(server.get(APPROVALS, &boss).json(), json!({"approvals": listed, "more": 0}));
    assert_eq!(server.get(&format!("{APPROVALS}/{id}"), &boss).json(), listed[0]);
    let brief = server.get(&format!("{APPROVALS}?brief=true&skip=1"), &boss).body;
    assert!(brief.contains("src/b.txt") && !brief.contains(&id) && !brief.contains("private"), "{brief}");

    let approve = format!("{APPROVALS}/{id}/approve");
    assert_eq!(server.post(&approve, &boss, "").json()["calls"][0]["status"], "done");
    assert_eq!(project.read("src/a.txt"), "private words");
    server.post(&approve, &boss, "").assert_refused(409, "already_answered");
    server.post(&format!("{APPROVALS}/0123/approve"), &boss, "").assert_refused(404, "not_found");
    let answer = project.records("approval").pop().unwrap();
    assert_eq!([&answer["by"], &answer["via"]], ["boss", "token"]);
    project.assert_log_verifies();
}

#[test]
fn only_another_caller_with_the_scope_answers() {
    let project = project();
    let server = project.serve();
    let agent = project.token("agent", &["tool:*", "approve"]);
    let (id, other) =
        (hold(&server, &agent, "src/a.txt"), project.token("other", &["tool:*", "audit", "session"]));
    for verb in ["approve", "deny"] {
        let path = format!("{APPROVALS}/{id}/{verb}");
        server.post(&path, &agent, "").assert_refused(403, "own_call");
        server.post(&path, &other, "").assert_refused(403, "out_of_scope");
    }
    for path in [APPROVALS.to_owned(), format!("{APPROVALS}/{id}")] {
        server.get(&path, &other).assert_refused(403, "out_of_scope");
    }

    let (deny, boss) = (format!("{APPROVALS}/{id}/deny"), project.token("boss", &["approve"]));
    for body in [json!(["a"]), json!({"reason": "a"}), json!({"note": "a".repeat(4097)})] {
        server.post(&deny, &boss, body).assert_refused(400, "invalid_request");
    }
    assert_eq!(server.post(&deny, &boss, json!({"note": "Keep it."})).json()["state"], "denied");
    let told =
        server.post("/api/v1/run", &agent, json!({"tool": "wait_for_outcome", "args": {"approval": id}}));
    assert!(told.body.contains("Keep it.") && project.read("src/a.txt") == "old\n", "{told:?}");
}

#[test]
fn the_webhook_is_told_once_of_each_held_call_and_of_none_of_its_contents() {
    let (site, project) = with_webhook(204);
    let by_command = ["run", "--json", "--config", "paperclip.yaml"];
    let earlier = project.cli(&by_command, plan(&[write("src/b.txt", "private words")]).to_string()).json();
    let server = project.serve();
    let name = "<!channel> @everyone [x](https://a.invalid) `";
    let id = hold(&server, &project.token(name, &["tool:*"]), "src/a.txt");
    eventually(|| site.received("/hook").len() == 2);

    let received = site.received("/hook");
    for message in &received {
        let [id, time] = ["webhook-id", "webhook-timestamp"].map(|name| &message.headers[name]);
        let signed = format!("{id}.{time}.{}", message.body);
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &SECRET), signed.as_bytes());
        assert_eq!(message.headers["webhook-signature"], format!("v1,{}", BASE64_STANDARD.encode(signature)));
        assert!(jsonwebtoken::get_current_timestamp() - time.parse::<u64>().unwrap() < 300);
        for unwanted in ["private", "src", ".txt", "<", "@", "](", "https:/"] {
            assert!(!message.body.contains(unwanted), "{}", message.body);
        }
    }
    let [first, second] = [0, 1].map(|index| serde_json::from_str::<Value>(&received[index].body).unwrap());
    assert_eq!(first["data"]["id"], earlier["calls"][0]["approval"]);
    let expires = expect(&project, &format!("approvals show {id} --json"), 0, &[]).json()["expires"].take();
    let caller = "%3C%21channel%3E%20%40everyone%20%5Bx%5D%28https:%2F%2Fa%2Einvalid%29%20%60";
    let link = format!("{}/console/#/approvals/{id}", server.url);
    let data = json!({"id": id, "tool": "write_file", "caller": caller, "rule": "review", "expires": expires, "link": link});
    assert_eq!((&second["type"], &second["data"]), (&json!("approval.pending"), &data));

    drop(server);
    let server = project.serve();
    let next = hold(&server, &project.token("agent", &["tool:*"]), "src/c.txt");
    eventually(|| site.received("/hook").iter().any(|message| message.body.contains(&next)));
    assert_eq!(site.received("/hook").len(), 3);
}

#[test]
fn the_webhook_is_tried_again_unless_it_is_gone_and_is_never_followed_elsewhere() {
    let (site, project) = with_webhook(410);
    let (server, agent) = (project.serve(), project.token("agent", &["tool:*"]));
    hold(&server, &agent, "src/a.txt");
    eventually(|| site.received("/hook").len() == 1);
    site.set("/hook", 302, "");
    let id = format!("msg_{}", hold(&server, &agent, "src/b.txt"));
    eventually(|| site.received("/hook").len() >= 3);
    std::thread::sleep(Duration::from_secs(1));
    let ids: Vec<_> =
        site.received("/hook").iter().map(|message| message.headers["webhook-id"].clone()).collect();
    assert!(ids.len() <= 4 && ids[1..].iter().all(|other| *other == id), "{ids:?}");
    assert!(site.received("/elsewhere").is_empty());
}

#[test]
fn a_webhook_that_hangs_delays_no_call_and_no_shutdown() {
    let (site, project) = with_webhook(SILENCE);
    let (mut server, agent) = (project.serve(), project.token("agent", &["tool:*"]));
    let id = hold(&server, &agent, "src/a.txt");
    eventually(|| site.received("/hook").len() == 1);
    hold(&server, &agent, "src/b.txt");
    let approved =
        server.post(&format!("{APPROVALS}/{id}/approve"), &project.token("boss", &["approve"]), "");
    assert_eq!(approved.json()["calls"][0]["status"], "done");
    server.terminate();
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn a_webhook_needs_trust_and_https_and_no_tool_reads_its_address_or_secret() {
    let (_site, project) = with_webhook(204);
    expect(&project, "tool list", 2, &["cannot use a webhook"]);
    expect(&project, "trust", 0, &[]);
    for file in ["hook.txt", "url.txt"] {
        assert_eq!(project.call("read_text_file", read(file).1)["status"], "blocked");
    }
    project.write("hook.txt", "whsec_c2hvcnQ=");
    let refused = expect(&project, "serve --listen 127.0.0.1:0", 2, &["24 to 64 bytes"]);
    assert!(!refused.stderr.contains("c2hvcnQ"));
    project.write("url.txt", "http://a.invalid/private");
    let refused = expect(&project, "serve --listen 127.0.0.1:0", 2, &["address is refused", "https://"]);
    assert!(!refused.stderr.contains("private"));
    for (webhook, told) in [
        ("url: 'https://a.invalid', secret_env: A", "url_env"),
        ("secret_env: A", "url_file"),
        ("url_env: A", "secret_env"),
        ("url_env: A, secret_env: $A", "name alone"),
    ] {
        project.write("paperclip.yaml", format!("version: 1\napprovals: {{webhook: {{{webhook}}}}}"));
        expect(&project, "tool list", 2, &["paperclip.yaml:2", told]);
    }
}
