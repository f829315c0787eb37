//! Tokens from an identity provider.

use std::time::{Duration, Instant};

use jsonwebtoken::{Algorithm, get_current_timestamp};
use serde_json::{Value, json};

use super::site::{AUDIENCE, Key, SILENCE, Site};
use super::{Server, eventually};
use crate::approver::expect;
use crate::guarded::*;
use crate::harness::Project;

const TOOLS: &str = "/api/v1/tools";

fn project_with(entries: &str) -> Project {
    crate::approver::project().with_settings(&format!("identity_providers:\n{entries}"))
}

fn start(more: &str) -> (Key, Site, Project, Server) {
    let key = Key::new("one", Algorithm::ES256);
    let site = Site::provider(&[&key]);
    let project = project_with(&site.entry("corp", more));
    let server = project.serve();
    (key, site, project, server)
}

fn run(server: &Server, token: &str, call: Call) -> Value {
    let reply = server.post("/api/v1/run", token, plan(&[call]));
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json()["calls"][0].take()
}

#[test]
fn a_providers_token_gets_only_the_scopes_that_the_configuration_maps() {
    let (key, site, project, server) = start("claims: [team]");
    let token = site.token(&key, json!({"scope": "files approve audit session", "team": "a", "admin": true}));
    assert_eq!(run(&server, &token, write("b.txt", "b"))["status"], "done");
    server.get("/api/v1/approvals", &token).assert_refused(403, "out_of_scope");
    let record = project.records("token").pop().unwrap();
    assert_eq!((&record["caller"], &record["scopes"]), (&json!("idp:corp:alice"), &json!(["tool:*"])));

    let senior = site.token(&key, json!({"scope": null, "realm": {"groups": ["x", "senior staff"]}}));
    assert_eq!(server.get("/api/v1/approvals", &senior).status, 200);
    server.get(TOOLS, &senior).assert_refused(403, "out_of_scope");
    let stranger = json!({"sub": "eve", "scope": "tool:* approve filesystem", "role": "former staff"});
    server.get(TOOLS, &site.token(&key, stranger)).assert_refused(403, "out_of_scope");
    assert!(!expect(&project, "session list", 0, &["idp:corp:alice"]).stdout.contains("eve"));

    let when = "has(caller.claims.team) && !has(caller.claims.admin)";
    project.write(
        "policy.yaml",
        policy(&[&format!("id: r, effect: allow, tools: '*', read: '**', when: '{when}'")]),
    );
    assert_eq!(run(&server, &token, read("b.txt"))["status"], "done");
    let local = ["run", "--config", "paperclip.yaml", "--token", &token];
    assert_eq!(project.cli(&local, plan(&[read("b.txt")]).to_string()).code, 0);
    project.assert_log_verifies();
}

#[test]
fn the_key_decides_the_algorithm_and_every_claim_is_checked() {
    let keys = [
        ("ec", Algorithm::ES256),
        ("rsa", Algorithm::RS256),
        ("ed", Algorithm::EdDSA),
        ("mac", Algorithm::HS256),
    ];
    let [ec, rsa, ed, mac] = keys.map(|(id, algorithm)| Key::new(id, algorithm));
    let (site, for_encryption) = (Site::provider(&[]), Key::new("enc", Algorithm::ES256));
    let mut listed = [&for_encryption, &ec, &rsa, &ed, &mac].map(Key::public).to_vec();
    listed[0]["use"] = json!("enc");
    listed.push(json!({"kty": "a later kind", "kid": 7}));
    site.set("/keys", 200, json!({ "keys": listed }));
    let (others_key, now) = (Key::new("ec", Algorithm::ES256), get_current_timestamp());
    let other = Site::provider(&[&others_key]);
    let project = project_with(&(site.entry("corp", "") + &other.entry("partner", "subject_claim: email")));
    let server = project.serve();

    let unnamed = Key { id: "", signing: ed.signing.clone(), ..ed };
    for key in [&ec, &rsa, &ed, &unnamed] {
        let token = site.token(key, json!({"aud": ["other", AUDIENCE], "nbf": now + 5}));
        assert_eq!(server.get(TOOLS, &token).status, 200, "{}", key.id);
    }
    let verified = json!({"email": "a@corp.invalid", "email_verified": true});
    assert_eq!(server.get(TOOLS, &other.token(&others_key, verified.clone())).status, 200);

    let with = |changes| site.token(&ec, changes);
    let own = crate::tokens::claims_of(&project.token("root", &["tool:*"]));
    for (token, code) in [
        (site.token(&mac, json!({})), "token_wrong_algorithm"),
        (site.token(&Key { algorithm: Algorithm::PS256, ..rsa }, json!({})), "token_wrong_algorithm"),
        (site.token(&Key { id: "ec", ..unnamed }, json!({})), "token_wrong_algorithm"),
        (site.token(&for_encryption, json!({})), "token_unknown_key"),
        (site.token(&others_key, json!({})), "token_altered"),
        (other.token(&ec, verified), "token_altered"),
        (ed.sign(&own), "token_altered"),
        (with(json!({"iss": null})), "token_wrong_algorithm"),
        (with(json!({"aud": "other"})), "token_wrong_audience"),
        (with(json!({"aud": null})), "token_malformed"),
        (with(json!({"exp": null})), "token_malformed"),
        (with(json!({"exp": now - 1})), "token_expired"),
        (with(json!({"nbf": now + 600})), "token_not_yet_valid"),
        (with(json!({"iat": now + 600})), "token_not_yet_valid"),
        (with(json!({"sub": ""})), "token_malformed"),
        (with(json!({"sub": "a\nb"})), "token_malformed"),
        (with(json!({"cnf": {"jkt": "x"}})), "token_malformed"),
        (other.token(&others_key, json!({"email": "a@corp.invalid"})), "token_malformed"),
    ] {
        assert_eq!(
            server.get(TOOLS, &token).outcome(),
            (401, code.into()),
            "{}",
            crate::tokens::claims_of(&token)
        );
    }
}

#[test]
fn a_provider_picks_no_session_and_shares_none() {
    let (key, site, project, server) = start("");
    run(&server, &project.token("alice", &["tool:*"]), read("src/a.txt"));
    let own = project.records("verdict")[0]["session"].clone();
    for changes in [json!({ "sid": own }), json!({"sid": "operator", "jti": "2"})] {
        run(&server, &site.token(&key, changes), read("src/a.txt"));
    }
    let sessions: Vec<_> =
        project.records("verdict").iter().map(|record| record["session"].clone()).collect();
    assert!(sessions[1] == sessions[2] && sessions[1] != own && sessions[1] != "operator", "{sessions:?}");
    expect(&project, "token issue --subject idp:corp:alice --scope audit", 2, &["identity provider's"]);
}

#[test]
fn an_email_that_is_not_verified_gains_no_scope_and_is_kept_from_the_rules() {
    let (key, site) = (Key::new("one", Algorithm::ES256), Site::start());
    site.list(&[&key]);
    let entry = site.entry("corp", &format!("jwks_url: '{}/keys', claims: [email]", site.url));
    let project =
        project_with(&entry.replace("claim: role, value: staff", "claim: email, value: a@corp.invalid"));
    let rule = "id: r, effect: allow, tools: '*', read: '**', when: 'has(caller.claims.email)'";
    project.write("policy.yaml", policy(&[rule]));
    let server = project.serve();
    let outcomes = [json!(true), json!(false), json!("false"), Value::Null].map(|verified| {
        let token = site.token(&key, json!({"email": "a@corp.invalid", "email_verified": verified}));
        (
            server.get("/api/v1/audit/key", &token).status,
            run(&server, &token, read("src/a.txt"))["status"].take(),
        )
    });
    assert_eq!(outcomes[0], (200, json!("done")));
    assert!(outcomes[1..].iter().all(|outcome| *outcome == (403, json!("blocked"))), "{outcomes:?}");
}

#[test]
fn nobody_approves_their_own_call_under_a_second_name() {
    let (key, site, project, server) = start("subject_claim: name");
    let caller = json!({"sub": "17", "name": "alice", "email": "a@corp.invalid", "act": {"sub": "bot"}});
    let held = run(&server, &site.token(&key, caller), write("src/a.txt", "new"));
    let approve = format!("/api/v1/approvals/{}/approve", held["approval"].as_str().unwrap());
    let senior = |sub, name, email| {
        site.token(
            &key,
            json!({"sub": sub, "name": name, "email": email, "realm": {"groups": ["senior staff"]}}),
        )
    };
    for token in [
        senior("17", "renamed", ""),
        senior("18", "ALICE", ""),
        senior("18", "twin", "A@corp.invalid"),
        senior("bot", "helper", ""),
        project.token("alice", &["approve"]),
    ] {
        server.post(&approve, &token, "").assert_refused(403, "own_call");
    }
    assert_eq!(server.post(&approve, &senior("18", "bob", ""), "").status, 200);
    assert_eq!(project.read("src/a.txt"), "new");
}

#[test]
fn a_new_key_is_fetched_once_and_made_up_ones_are_not() {
    let (old, site, _project, server) = start("");
    assert_eq!(server.get(TOOLS, &site.token(&old, json!({}))).status, 200);
    let (new, start) = (Key::new("two", Algorithm::EdDSA), Instant::now());
    site.list(&[&old, &new]);
    let tokens: Vec<_> = (0..20).map(|id| site.token(&new, json!({"jti": id.to_string()}))).collect();
    std::thread::scope(|scope| {
        for token in &tokens {
            scope.spawn(|| assert_eq!(server.get(TOOLS, token).status, 200));
        }
    });
    assert_eq!(site.received("/keys").len(), 2);
    let made_up = site.token(&Key { id: "three", ..new }, json!({}));
    (0..30).for_each(|_| server.get(TOOLS, &made_up).assert_refused(401, "token_unknown_key"));
    assert!(site.received("/keys").len() as u64 <= 2 + start.elapsed().as_secs() / 5);
}

#[test]
fn a_key_that_is_withdrawn_or_replaced_stops_the_tokens_that_are_in_use() {
    let (key, site, _project, server) = start("refresh: 1s");
    let token = site.token(&key, json!({}));
    for (others, code) in
        [(&[][..], "token_unknown_key"), (&[&Key::new("one", Algorithm::ES256)], "token_altered")]
    {
        site.list(&[&key]);
        eventually(|| server.get(TOOLS, &token).status == 200);
        site.list(others);
        eventually(|| server.get(TOOLS, &token).outcome() == (401, code.into()));
    }
}

#[test]
fn a_provider_that_is_down_is_believed_for_the_grace_and_no_longer() {
    let (key, site, _project, server) = start("refresh: 1s, grace: 8s");
    let (token, start) = (site.token(&key, json!({})), Instant::now());
    assert_eq!(server.get(TOOLS, &token).status, 200);
    site.set("/keys", 500, "");
    eventually(|| server.get(TOOLS, &token).status != 200);
    assert!(start.elapsed() >= Duration::from_secs(9));
    server.get(TOOLS, &token).assert_refused(503, "provider_unavailable");
    site.list(&[&key]);
    eventually(|| server.get(TOOLS, &token).status == 200);
}

#[test]
fn a_provider_that_hangs_holds_up_nobody_else() {
    let (key, site, project, server) = start("");
    site.set("/keys", SILENCE, "");
    let own = project.token("ci", &["tool:*"]);
    let tokens = (0..40).map(|id| site.token(&key, json!({"jti": id.to_string()})));
    let mut waiting: Vec<_> =
        tokens.map(|token| server.begin_post("/api/v1/parse", &token, "hello")).collect();
    eventually(|| !site.received("/keys").is_empty());
    assert_eq!(server.get(TOOLS, &own).status, 200);
    assert!(project.records("refusal").is_empty(), "it was answered only once the others had been");
    waiting.iter_mut().for_each(|it| super::Reply::read(it).assert_refused(503, "provider_unavailable"));
}

#[test]
fn keys_are_taken_only_from_where_the_operator_said() {
    let key = Key::new("one", Algorithm::ES256);
    let (keys, metadata) = (json!({"keys": [key.public()]}), "/.well-known/openid-configuration");
    let sites = [(); 5].map(|()| Site::provider(&[&key]));
    let [redirected, large, mistaken, plain, oauth] = &sites;
    redirected.set("/keys", 302, "");
    redirected.set("/elsewhere", 200, &keys);
    large.set("/keys", 200, format!("{keys}{}", " ".repeat(300 << 10)));
    mistaken.set(metadata, 200, json!({"issuer": large.url, "jwks_uri": format!("{}/keys", mistaken.url)}));
    plain.set(metadata, 200, json!({"issuer": plain.url, "jwks_uri": "file:///keys"}));
    oauth.set(metadata, 404, "");
    let found = json!({"issuer": oauth.url, "jwks_uri": format!("{}/keys", oauth.url)});
    oauth.set("/.well-known/oauth-authorization-server", 200, found);
    let entries = sites.iter().enumerate().map(|(number, site)| site.entry(&format!("p{number}"), ""));
    let project = project_with(&entries.collect::<String>());
    let server = project.serve();
    let statuses = sites.each_ref().map(|site| server.get(TOOLS, &site.token(&key, json!({}))).status);
    assert_eq!(statuses, [503, 503, 503, 503, 200]);
}

#[test]
fn keys_come_over_tls_only_from_a_host_that_proves_its_name() {
    let (key, site) = (Key::new("one", Algorithm::ES256), Site::start());
    for (name, is_asked) in [("localhost", true), ("other.invalid", false)] {
        let (host, authority) = crate::network::server::Server::with_tls(name);
        let project = project_with(&site.entry("corp", &format!("jwks_url: '{}'", host.url("/keys"))));
        project.write("../authority.pem", authority);
        let mut command = project.serve_command();
        command.env("SSL_CERT_FILE", project.root.join("authority.pem"));
        let refused = Server::start(command).get(TOOLS, &site.token(&key, json!({})));
        let seen = (host.lines().contains(&"GET /keys".into()), refused.body.contains("its JSON is not"));
        assert_eq!(seen, (is_asked, is_asked), "{refused:?}");
    }
}

#[test]
fn a_file_of_keys_is_out_of_the_tools_hands_and_needs_trust() {
    let (key, site) = (Key::new("one", Algorithm::ES256), Site::start());
    let project = project_with(&site.entry("corp", "jwks_file: keys/corp.json"));
    project.write("keys/corp.json", json!({"keys": [key.public()]}).to_string());
    let held = project
        .cli(&["run", "--json", "--config", "paperclip.yaml"], plan(&[delete("src/a.txt")]).to_string());
    let senior = site.token(&key, json!({"realm": {"groups": ["senior staff"]}}));
    let deny =
        format!("approvals deny {} --token {senior}", held.json()["calls"][0]["approval"].as_str().unwrap());
    expect(&project, "tool list", 2, &["cannot accept an identity provider's tokens"]);
    expect(&project, &format!("token revoke {senior}"), 2, &["trusted configuration"]);
    expect(&project, "trust", 0, &[]);
    expect(&project, &deny, 0, &["idp:corp:alice (token)"]);
    for (tool, args) in [write("keys/corp.json", "{}"), delete("keys/corp.json"), rename("keys", "old")] {
        assert_eq!(project.call(tool, args)["status"], "blocked");
    }
}

#[test]
fn a_mistake_in_a_provider_is_named_with_its_place() {
    let grants = "grants: [{claim: a, value: b, scopes: [audit]}]";
    let entry = |name: &str, settings: &str| format!("  {name}: {{audience: a, {settings}}}\n");
    let good = format!("issuer: 'https://a.invalid', {grants}");
    for (entries, told) in [
        (entry("a", &format!("issuer: 'http://a.invalid', {grants}")), "https://"),
        (entry("a", &format!("{good}, jwks_url: 'http://localhost.a.invalid'")), "https://"),
        (entry("a", &format!("{good}, jwks_url: 'http://a.localhost'")), "https://"),
        (entry("a", &format!("issuer: paperclip, jwks_file: k, {grants}")), "Paperclip's own"),
        (entry("a", &good) + &entry("b", &good), "two names"),
        (entry("'a:b'", &good), "a provider's name"),
        (entry("a", &good.replace("audit", "admin")), "not a scope"),
        (entry("a", &format!("{good}, claims: [sid]")), "leave those out"),
        (entry("a", &format!("{good}, jwks_file: k, jwks_url: 'https://a.invalid'")), "not both"),
        (entry("a", "issuer: 'https://a.invalid', grants: []"), "no grant"),
        (format!("  a: {{{good}}}\n"), "audience"),
    ] {
        expect(&project_with(&entries), "session list", 2, &["paperclip.yaml:", told]);
    }
}

#[test]
fn a_providers_tokens_can_be_revoked_with_or_without_an_id() {
    let (key, site, project, server) = start("");
    let tokens = [json!({}), json!({"jti": "j-1"}), json!({"iat": null}), json!({"sub": "bob"})];
    let tokens = tokens.map(|changes| site.token(&key, changes));
    // ECDSA gives the same claims another signature each time.
    let respelt = key.sign(&crate::tokens::claims_of(&tokens[0]));
    let statuses = || tokens.each_ref().map(|token| server.get(TOOLS, token).status);
    assert_eq!(statuses(), [200; 4]);
    site.set("/keys", 500, "");
    for (what, expected) in [
        (&*tokens[0], [401, 200, 200, 200]),
        ("idp:corp:j-1", [401, 401, 200, 200]),
        ("--subject idp:corp:alice", [401, 401, 401, 200]),
    ] {
        assert_eq!(
            expect(&project, &format!("token revoke --config paperclip.yaml {what}"), 0, &[]).stderr,
            ""
        );
        assert_eq!(statuses(), expected, "{what}");
        server.get(TOOLS, &respelt).assert_refused(401, "token_revoked");
    }
}
