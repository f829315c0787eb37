//! Who is calling over HTTP, and in which session.

use std::io::Write;

use jsonwebtoken::jwk::{JwkSet, ThumbprintHash};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};

use super::{Reply, Server, eventually};
use crate::approver::{expect, project};
use crate::guarded::*;
use crate::harness::Project;

const TOOLS: &str = "/api/v1/tools";
const SESSIONS: &str = "/api/v1/sessions";

fn run_in(server: &Server, token: &str, session: &str) -> Reply {
    let headers = [("authorization", &*format!("Bearer {token}")), ("paperclip-session", session)];
    server.request("POST", "/api/v1/run", &headers, &plan(&[read("policy.yaml")]).to_string())
}

fn start(server: &Server, token: &str) -> String {
    server.post(SESSIONS, token, "").json()["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_refusal_says_how_to_get_in() {
    let project = project();
    let (server, token) = (project.serve(), project.token("ci", &["audit"]));
    let metadata = format!(r#"resource_metadata="{}/.well-known/oauth-protected-resource""#, server.url);
    for (reply, status, details) in [
        (server.request("GET", TOOLS, &[], ""), 401, ""),
        (server.request("GET", TOOLS, &[("authorization", &format!("Basic {token}"))], ""), 401, ""),
        (server.get(TOOLS, &format!("{token}A")), 401, r#"error="invalid_token", "#),
        (server.get(SESSIONS, &token), 403, r#"error="insufficient_scope", "#),
    ] {
        let challenge = format!("Bearer {details}{metadata}");
        assert_eq!((reply.status, reply.header("www-authenticate")), (status, Some(&*challenge)));
    }
    let bearer = format!("Bearer {token}");
    let twice = [("authorization", &*bearer); 2];
    server.request("GET", TOOLS, &twice, "").assert_refused(400, "invalid_request");
    let refusals = project.records("refusal");
    assert_eq!((refusals.len(), &refusals[1]["caller"]), (2, &json!("ci")));
}

#[test]
fn anyone_can_check_a_token_with_the_public_key() {
    let project = project();
    let (server, token) = (project.serve(), project.token("ci", &["audit"]));
    let published = server.request("GET", "/.well-known/jwks.json", &[], "");
    let keys: JwkSet = serde_json::from_str(&published.body).unwrap();
    let id = jsonwebtoken::decode_header(&token).unwrap().kid.unwrap();
    let (key, mut validation) = (keys.find(&id).unwrap(), Validation::new(Algorithm::EdDSA));
    validation.validate_aud = false;
    let checked = jsonwebtoken::decode::<Value>(&token, &DecodingKey::from_jwk(key).unwrap(), &validation);
    assert_eq!(checked.unwrap().claims["sub"], "ci");
    assert_eq!(
        (key.thumbprint(ThumbprintHash::SHA256).unwrap(), published.json()["keys"][0].get("d")),
        (id, None)
    );
}

#[test]
fn a_token_in_use_is_stopped_by_expiry_revocation_and_erasure() {
    let project = project();
    let server = project.serve();
    let [revoked, erased] = ["a", "b"].map(|name| project.token(name, &["tool:*"]));
    let brief = expect(&project, "token issue --subject c --scope tool:* --ttl 8s", 0, &[]).stdout;
    for token in [brief.trim(), &revoked, &erased] {
        (0..3).for_each(|_| assert_eq!(server.get(TOOLS, token).status, 200));
    }
    expect(&project, &format!("token revoke {revoked}"), 0, &[]);
    server.get(TOOLS, &revoked).assert_refused(401, "token_revoked");
    let session = crate::tokens::claims_of(&erased)["sid"].as_str().unwrap().to_owned();
    project.builder().open().unwrap().state().erase(&session, false).unwrap();
    server.get(TOOLS, &erased).assert_refused(403, "session_erased");
    eventually(|| server.get(TOOLS, brief.trim()).outcome() == (401, "token_expired".into()));
    let accepted = project.records("token").into_iter().filter(|record| record["issued"] == false);
    assert_eq!(accepted.count(), 3, "each was checked and logged once");
}

#[test]
fn a_request_that_holds_back_its_body_does_not_outlast_a_revocation() {
    let project = project();
    let (server, token) = (project.serve(), project.token("boss", &["approve"]));
    let bearer = format!("Bearer {token}");
    let headers = [("authorization", &*bearer), ("content-length", "1"), ("expect", "100-continue")];
    let mut begun = server.send(server.text_of("GET", "/api/v1/approvals", &headers, ""));
    assert_eq!(Reply::read(&mut begun).status, 100);
    expect(&project, "token revoke --subject boss", 0, &[]);
    begun.get_mut().write_all(b" ").unwrap();
    Reply::read(&mut begun).assert_refused(401, "token_revoked");
}

#[test]
fn a_flood_of_bad_tokens_is_counted_and_shuts_nobody_out() {
    let project = project();
    let (mut server, start) = (project.serve(), std::time::Instant::now());
    let [good, revoked] = ["a", "b"].map(|name| project.token(name, &["tool:*"]));
    expect(&project, &format!("token revoke {revoked}"), 0, &[]);
    let forged = format!("{}.{}", good.rsplit_once('.').unwrap().0, revoked.rsplit_once('.').unwrap().1);
    std::thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| {
                (0..40).for_each(|_| server.get(TOOLS, &forged).assert_refused(401, "token_altered"))
            });
        }
        (0..10).for_each(|_| assert_eq!(server.get(TOOLS, &good).status, 200));
    });
    server.get(TOOLS, &revoked).assert_refused(401, "token_revoked");
    server.terminate();
    assert!(server.process.wait().unwrap().success());

    let logged =
        |code: &str| project.records("refusal").iter().filter(|record| record["code"] == code).count();
    let periods = 1 + start.elapsed().as_secs() as usize / 60;
    assert!(logged("token_altered") <= 10 * periods && logged("token_revoked") == 1);
    let keys = project.builder().open().unwrap().state().session_keys("operator").unwrap().unwrap();
    let records = paperclip_runtime::audit::read(&project.state.join("audit")).unwrap().map(Result::unwrap);
    let counts =
        records.filter(|record| record.fields.get("code") == Some(&json!("more_refusals"))).map(|record| {
            let told = String::from_utf8(record.contents(&keys).unwrap().unwrap()).unwrap();
            told.split(' ').find_map(|word| word.parse::<usize>().ok()).unwrap()
        });
    assert_eq!(logged("token_altered") + counts.sum::<usize>(), 400);
}

#[test]
fn only_the_session_scope_starts_a_new_history() {
    let project = Project::new(&policy(&[&format!("{ALLOW_EVERYTHING}, when: 'session.calls < 1'")]));
    let server = project.serve();
    let (embedder, planner) =
        (project.token("app", &["tool:*", "session"]), project.token("app", &["tool:*"]));
    let [first, second] = [(); 2].map(|()| start(&server, &embedder));
    let status = |session: &str| run_in(&server, &embedder, session).json()["calls"][0]["status"].take();
    assert_eq!([status(&first), status(&first), status(&second)], ["done", "blocked", "done"]);
    assert_eq!(project.records("verdict").pop().unwrap()["session"], second);

    server.post(SESSIONS, &planner, "").assert_refused(403, "out_of_scope");
    server.get(SESSIONS, &planner).assert_refused(403, "out_of_scope");
    run_in(&server, &planner, &second).assert_refused(403, "token_wrong_session");
    project.assert_log_verifies();
}

#[test]
fn nobody_sees_or_enters_anothers_session() {
    let project = project();
    let server = project.serve();
    let [alice, bob] = ["alice", "bob"].map(|name| project.token(name, &["tool:*", "session"]));
    let mut started = std::thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(|| start(&server, &alice))).map(|thread| thread.join().unwrap())
    });
    let ids = |path: &str, token: &str| -> Vec<String> {
        let listed = server.get(path, token).json()["sessions"].take();
        listed.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect()
    };
    let (bobs, mut listed) = (start(&server, &bob), ids(SESSIONS, &alice));
    assert_eq!(
        (ids(SESSIONS, &bob), &ids("/api/v1/sessions?skip=4", &alice)[..]),
        (vec![bobs], &listed[4..])
    );
    listed.sort();
    listed.dedup();
    started.sort();
    assert_eq!(listed, started);

    assert_eq!(run_in(&server, &alice, &started[0]).status, 200);
    let operators = expect(&project, "session new", 0, &[]).stdout;
    let default = crate::tokens::claims_of(&alice)["sid"].take();
    for session in [&started[0], default.as_str().unwrap(), operators.trim(), "operator", "../trust/x", ""] {
        run_in(&server, &bob, session).assert_refused(403, "unknown_session");
    }
}
