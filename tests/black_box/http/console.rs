//! Signing in to the console, and its files. `tests/console` drives its pages in a browser.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{Reply, Server, eventually};
use crate::harness::{ALLOW_ALL, Project, repository};

const SESSION: &str = "/api/v1/console/session";
const KEY: &str = "paperclip-console-key";

/// What a browser holds.
struct SignIn {
    cookie: String,
    key: String,
}

impl Server {
    fn try_to_sign_in(&self, credential: Value) -> Reply {
        self.request("POST", SESSION, &[("content-type", "application/json")], &credential.to_string())
    }

    fn sign_in(&self, token: &str) -> SignIn {
        let reply = self.try_to_sign_in(json!({ "token": token }));
        let cookie =
            reply.header("set-cookie").unwrap_or_else(|| panic!("{reply:?}")).split(';').next().unwrap();
        SignIn { cookie: cookie.into(), key: reply.json()["key"].as_str().unwrap().into() }
    }

    fn signed_in(&self, method: &str, path: &str, SignIn { cookie, key }: &SignIn) -> Reply {
        self.request(method, path, &[("cookie", cookie), (KEY, key)], "")
    }
}

fn link(project: &Project) -> Value {
    let printed = project.cli(&["console", "--json", "--config", "paperclip.yaml"], "").json();
    let secret = printed["url"].as_str().unwrap().strip_prefix("http://127.0.0.1:7411/console/#/sign-in/");
    json!({"link": secret.unwrap()})
}

#[test]
fn neither_the_cookie_nor_the_key_is_worth_anything_alone() {
    let project = Project::new(ALLOW_ALL);
    let (token, server) = (project.token("dana", &["approve", "audit"]), project.serve());
    let (SignIn { cookie, key }, another) = (server.sign_in(&token), server.sign_in(&token));
    let halves = [
        vec![("cookie", &*cookie)],
        vec![(KEY, &*key)],
        vec![("cookie", &cookie), (KEY, &another.key)],
        vec![("cookie", &cookie), (KEY, cookie.split_once('=').unwrap().1)],
    ];
    for headers in &halves {
        for (method, path) in
            [("GET", SESSION), ("GET", "/api/v1/audit/calls"), ("POST", "/api/v1/approvals/a/approve")]
        {
            server.request(method, path, headers, "").assert_refused(401, "token_missing");
        }
        assert_eq!(server.request("DELETE", SESSION, headers, "").header("set-cookie"), None);
    }
    // A page on another port can add a cookie of the same name, which must not sign the viewer out.
    let both = SignIn { cookie: format!("{}; {cookie}", another.cookie), key };
    assert_eq!(server.signed_in("GET", SESSION, &both).json()["subject"], "dana");
}

#[test]
fn a_sign_in_has_its_tokens_scopes_and_runs_no_tool() {
    let project = Project::new(ALLOW_ALL);
    let server = project.serve();
    let sign_in = server.sign_in(&project.token("dana", &["approve", "tool:*"]));
    assert_eq!(server.signed_in("GET", "/api/v1/approvals", &sign_in).status, 200);
    server.signed_in("GET", "/api/v1/audit/calls", &sign_in).assert_refused(403, "out_of_scope");
    server.signed_in("POST", "/api/v1/run", &sign_in).assert_refused(401, "token_missing");

    server
        .try_to_sign_in(json!({"token": project.token("agent", &["tool:*"])}))
        .assert_refused(403, "out_of_scope");
    server.try_to_sign_in(json!({"token": "a.b.c"})).assert_refused(401, "token_malformed");
    let as_a_form_would = json!({"token": project.token("dana", &["approve"])}).to_string();
    let reply = server.request("POST", SESSION, &[("content-type", "text/plain")], &as_a_form_would);
    reply.assert_refused(400, "invalid_request");
}

#[test]
fn a_sign_in_ends_with_signing_out_with_revocation_with_expiry_and_after_too_many_others() {
    let project = Project::new(ALLOW_ALL);
    let (token, server) = (project.token("dana", &["approve"]), project.serve());
    let status = |sign_in: &SignIn| server.signed_in("GET", "/api/v1/approvals", sign_in).status;
    let all: Vec<_> = (0..17).map(|_| server.sign_in(&token)).collect();
    assert_eq!([&all[0], &all[1], &all[16]].map(status), [401, 200, 200]);

    assert!(server.signed_in("DELETE", SESSION, &all[1]).header("set-cookie").unwrap().contains("Max-Age=0"));
    assert_eq!([&all[1], &all[2]].map(status), [401, 200]);
    assert_eq!(project.cli(&["token", "revoke", "--config", "paperclip.yaml", &token], "").code, 0);
    assert_eq!(status(&all[2]), 401);

    let brief = project.cli(&["token", "issue", "--subject", "lee", "--scope", "approve", "--ttl", "4s"], "");
    let brief = server.sign_in(brief.stdout.trim());
    eventually(|| status(&brief) == 401);
}

#[test]
fn a_link_works_once_and_briefly_and_its_file_gives_nothing_away() {
    let project = Project::new(ALLOW_ALL);
    let (server, folder) = (project.serve(), project.state.join("sign-in-links"));
    let only_file = || fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();

    let first = link(&project);
    assert!(!fs::read(only_file()).unwrap().starts_with(b"eyJ"));
    server
        .try_to_sign_in(json!({"link": only_file().file_name().unwrap().to_str()}))
        .assert_refused(401, "link_invalid");
    let viewer = server.try_to_sign_in(first.clone()).json()["viewer"].take();
    assert!(viewer["subject"].as_str().unwrap().ends_with("@console"));
    server.try_to_sign_in(first).assert_refused(401, "link_invalid");

    let second = link(&project);
    File::open(only_file()).unwrap().set_modified(SystemTime::now() - Duration::from_secs(301)).unwrap();
    server.try_to_sign_in(second).assert_refused(401, "link_invalid");
}

#[test]
fn the_cookie_is_hidden_from_scripts_and_other_sites_and_over_https_from_other_hosts() {
    let behind_tls = "serve: { url: 'https://gate.invalid', behind_proxy: [127.0.0.1] }";
    for (settings, name, is_secure) in [("", "paperclip-", false), (behind_tls, "__Host-paperclip-", true)] {
        let project = Project::new(ALLOW_ALL).with_settings(settings);
        let token = project.token("dana", &["audit"]);
        let reply = project.serve().try_to_sign_in(json!({ "token": token }));
        let parts: Vec<_> = reply.header("set-cookie").unwrap().split("; ").collect();
        assert!(parts[0].starts_with(name) && !parts[0].contains(&token), "{parts:?}");
        let has = ["HttpOnly", "SameSite=Strict", "Path=/", "Secure"].map(|part| parts.contains(&part));
        assert_eq!(has, [true, true, true, is_secure]);
    }
}

#[test]
fn every_file_is_served_from_the_binary_under_the_same_strict_headers() {
    let project = Project::new(ALLOW_ALL);
    let server = project.serve();
    let get = |path: &str| server.request("GET", path, &[], "");
    assert_eq!(get("/").header("location"), Some("/console/"));
    get("/console/shapes.d.ts").assert_refused(404, "not_found");

    let files = fs::read_dir(repository().join("server/console")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|file| file.extension().unwrap() != "ts").collect();
    assert!(files.len() > 10);
    for file in files {
        let reply = get(&format!("/console/{}", file.file_name().unwrap().display()));
        assert_eq!(reply.body, fs::read_to_string(&file).unwrap(), "{file:?}");
        let policy = reply.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        let others =
            ["cache-control", "x-content-type-options", "referrer-policy"].map(|name| reply.header(name));
        assert_eq!(others, ["no-store", "nosniff", "no-referrer"].map(Some));
    }
}
