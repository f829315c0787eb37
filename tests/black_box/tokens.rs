//! Session tokens and sessions.

use std::fs;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use paperclip_runtime::{Error, Format, Gate, Session, SessionOptions, Status, TokenRequest};
use serde_json::{Value, json};

use crate::guarded::*;
use crate::harness::{Mcp, Project};

fn open() -> (Project, Gate) {
    let project = Project::new(&policy(&[
        "id: some, effect: allow, tools: ['read_*', write_file, grep], write: '**'",
        "id: never, effect: block, tools: [read_media_file]",
    ]));
    project.write("ok.txt", "fine");
    let gate = project.builder().open().unwrap();
    (project, gate)
}

fn issue(gate: &Gate, scopes: &[&str]) -> String {
    gate.state().issue_token(&TokenRequest::new("ci", scopes.iter().copied())).unwrap().token
}

fn under(gate: &Gate, token: &str) -> Result<Session, Error> {
    gate.session_with(&SessionOptions { token: Some(token.into()), ..SessionOptions::default() })
}

pub fn claims_of(token: &str) -> Value {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

fn signing_key(project: &Project) -> EncodingKey {
    EncodingKey::from_ed_der(
        pem::parse(fs::read(project.state.join("keys/token.pem")).unwrap()).unwrap().contents(),
    )
}

/// Neither in the clear nor under a seal.
fn assert_not_logged(gate: &Gate, secret: &str) {
    for record in paperclip_runtime::audit::read(&gate.state().audit_folder()).unwrap().map(Result::unwrap) {
        let keys = gate.state().session_keys(record.session().unwrap()).unwrap().unwrap();
        let sealed = String::from_utf8(record.contents(&keys).unwrap().unwrap_or_default()).unwrap();
        assert!(!format!("{} {sealed}", json!(record.fields)).contains(secret), "{record:?}");
    }
}

#[test]
fn scopes_only_narrow_the_policy_and_the_tool_list() {
    let (project, gate) = open();
    for (scopes, listed) in [
        (&["tool:*"][..], &["read_file", "read_text_file", "read_multiple_files", "write_file", "grep"][..]),
        (&["tool:read_t*", "tool:grep", "tool:delete"], &["read_text_file", "grep"]),
        (&["tool:read"], &[]),
        (&["approve", "audit"], &[]),
    ] {
        let session = under(&gate, &issue(&gate, scopes)).unwrap();
        assert_eq!(session.tools().iter().map(|tool| &tool.name).collect::<Vec<_>>(), listed);
        assert_eq!(session.tool_definitions(Format::Anthropic).as_array().unwrap().len(), listed.len());
        for (tool, args) in [read("ok.txt"), write("new.txt", "x"), delete("ok.txt")] {
            let expected = if listed.contains(&tool) { Status::Done } else { Status::Blocked };
            assert_eq!(session.call(tool, args).unwrap().status, expected, "{tool} under {scopes:?}");
        }
        let misspelt = session.call("write_fil", json!({})).unwrap();
        assert_eq!(misspelt.reason.contains("write_file"), listed.contains(&"write_file"));
    }
    assert!(project.records("outcome").iter().any(|record| record["error"] == "out_of_scope"));
}

#[test]
fn a_bad_token_is_refused_and_logged_without_the_token() {
    let ((project, gate), (_other, other_gate)) = (open(), open());
    let (good, key, now) = (issue(&gate, &["tool:grep"]), signing_key(&project), get_current_timestamp());
    let changed = |name: &str, value: Value| {
        let mut claims = claims_of(&good);
        claims[name] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    };
    let sign = |claims: Value| jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &key).unwrap();
    let encode = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let [header, payload, signature] = good.split('.').collect::<Vec<_>>()[..] else { panic!() };
    let AlgorithmParameters::OctetKeyPair(public) =
        Jwk::from_encoding_key(&key, Algorithm::EdDSA).unwrap().algorithm
    else {
        panic!()
    };
    let as_secret = EncodingKey::from_secret(&BASE64_URL_SAFE_NO_PAD.decode(public.x).unwrap());
    under(&gate, &sign(changed("scope", json!("tool:*")))).unwrap();

    let mut table = vec![
        (sign(changed("exp", json!(now - 1))), "token_expired"),
        (sign(changed("nbf", json!(now + 600))), "token_not_yet_valid"),
        (sign(changed("exp", json!(now + 400 * 86_400))), "token_malformed"),
        (format!("{header}.{}.{signature}", encode(changed("scope", json!("tool:*")))), "token_altered"),
        (format!("{header}.{payload}."), "token_altered"),
        (issue(&other_gate, &["tool:*"]), "token_altered"),
        (sign(changed("aud", json!("paperclip:other"))), "token_wrong_audience"),
        (sign(changed("iss", json!("other"))), "token_wrong_audience"),
        (
            jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims_of(&good), &as_secret.unwrap())
                .unwrap(),
            "token_wrong_algorithm",
        ),
        (format!("{}.{payload}.", encode(json!({"alg": "none"}))), "token_wrong_algorithm"),
        (String::new(), "token_malformed"),
        ("not a token".into(), "token_malformed"),
        (good.repeat(100), "token_malformed"),
    ];
    let claims = ["iss", "aud", "sub", "sid", "jti", "scope", "nbf", "exp"];
    table.extend(claims.map(|claim| (sign(changed(claim, Value::Null)), "token_malformed")));
    for (token, code) in &table {
        let error = under(&gate, token).err().unwrap();
        assert!(matches!(error, Error::Refused(_)) && error.code() == *code, "{token}: {error:?}");
    }
    let logged: Vec<_> = project.records("refusal").iter().map(|record| record["code"].clone()).collect();
    assert_eq!(logged, table.iter().map(|(_, code)| *code).collect::<Vec<_>>());
    assert_not_logged(&gate, payload);
    assert_not_logged(&gate, signature);
}

#[test]
fn a_token_is_for_one_project_even_where_two_share_their_keys() {
    let (project, gate) = open();
    let mut other = Project::new(&policy(&[ALLOW_EVERYTHING]));
    other.state.clone_from(&project.state);
    let refused = under(&other.builder().open().unwrap(), &issue(&gate, &["tool:*"]));
    assert_eq!(refused.err().unwrap().code(), "token_wrong_audience");
}

#[test]
fn the_command_issues_a_token_and_calls_under_it() {
    let (project, _gate) = open();
    let issued =
        project.cli(&["token", "issue", "--json", "--subject", "ci", "--scope", "tool:read_*"], "").json();
    let token = issued["token"].as_str().unwrap();
    let claims = claims_of(token);
    assert_eq!(claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap(), 15 * 60);

    let calls = plan(&[read("ok.txt"), write("new.txt", "x")]).to_string();
    let output = project.cli(&["run", "--json", "--token", token, "-"], &calls);
    assert_eq!((output.code, &output.json()["calls"][0]["status"]), (3, &json!("done")));
    assert_eq!(output.json()["calls"][1]["error"]["code"], "out_of_scope");
    for verdict in project.records("verdict") {
        assert_eq!([&verdict["caller"], &verdict["session_token"]], [&json!("ci"), &issued["id"]]);
    }
    for bad in [&token[1..], ""] {
        let refused = project.cli(&["run", "--json", "--token", bad, "-"], &calls);
        assert!(refused.code >= 2 && !format!("{refused:?}").contains(&token[1..]), "{refused:?}");
    }
    assert!(!project.path("new.txt").exists());
}

#[test]
fn a_token_that_expires_during_an_mcp_connection_stops_its_calls() {
    let (project, gate) = open();
    // On a slow machine a short token may be over before the first call, so each try gets a longer one.
    let connect = |seconds| {
        let mut request = TokenRequest::new("ci", ["tool:read_text_file"]);
        request.lifetime = Duration::from_secs(seconds);
        let issued = gate.state().issue_token(&request).unwrap();
        let command = project.command(&["mcp", "--config", "paperclip.yaml", "--token", &issued.token]);
        let served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let mut mcp = Mcp::start(command);
            assert_eq!(mcp.request("tools/list", json!({}))["result"]["tools"].as_array().unwrap().len(), 1);
            assert_eq!(mcp.call("read_text_file", json!({"path": "ok.txt"}))["content"][0]["text"], "fine");
            mcp
        }));
        served.ok().map(|mcp| (mcp, issued.expires))
    };
    let (mut mcp, expires) = [3, 15, 60].into_iter().find_map(connect).unwrap();
    while get_current_timestamp() < expires {
        std::thread::sleep(Duration::from_millis(50));
    }
    let refused =
        mcp.request("tools/call", json!({"name": "read_text_file", "arguments": {"path": "ok.txt"}}));
    assert_eq!(refused["error"]["data"]["code"], "token_expired", "{refused}");
    assert_eq!(project.records("refusal").last().unwrap()["code"], "token_expired");
}

#[test]
fn a_session_outlives_tokens_connections_and_processes() {
    let (project, gate) = open();
    let own = gate.session().unwrap().id();
    project.call("read_text_file", json!({"path": "ok.txt"}));
    let chosen_by_planner =
        json!({"name": "grep", "arguments": {"pattern": "a", "session": "new"}, "_meta": {"session": "new"}});
    project.mcp().request("tools/call", chosen_by_planner);
    let sessions: Vec<_> =
        project.records("verdict").iter().map(|record| record["session"].clone()).collect();
    assert_eq!(sessions, [own.as_str(); 2]);

    let [first, second] =
        [["tool:*"], ["audit"]].map(|scopes| under(&gate, &issue(&gate, &scopes)).unwrap().id());
    assert!(first == second && first != own);
    assert_ne!(open().1.session().unwrap().id(), own);
}

#[test]
fn the_operator_starts_and_picks_sessions() {
    let (project, gate) = open();
    let id = project.cli(&["session", "new", "--json"], "").json()["id"].as_str().unwrap().to_owned();
    let run =
        |session: &str| project.cli(&["run", "--session", session, "-"], plan(&[read("ok.txt")]).to_string());
    assert_eq!(run(&id).code, 0);
    assert_eq!(project.records("verdict")[0]["session"], id);
    for unknown in ["0123", "operator", &format!("../sessions/{id}")] {
        let output = run(unknown);
        assert!(output.code == 2 && output.stderr.contains("no session"), "{output:?}");
    }

    let mut request = TokenRequest::new("ci", ["tool:*"]);
    request.session = Some(id.clone());
    assert_eq!(under(&gate, &gate.state().issue_token(&request).unwrap().token).unwrap().id(), id);
    let elsewhere =
        SessionOptions { token: Some(issue(&gate, &["tool:*"])), session: Some(id), caller: None };
    assert_eq!(gate.session_with(&elsewhere).err().unwrap().code(), "token_wrong_session");
}
