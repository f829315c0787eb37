//! Secrets reach their host, and nobody else.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::server::Server;
use super::{fetch, http, project, run, script, web};
use crate::harness::Project;

const VALUE: &str = "t0ken/with+marks-0123";
/// What every plain or escaped spelling of it has.
const PART: &str = "marks-0123";
const SET: [(&str, &str); 1] = [("TOKEN", VALUE)];

/// `more` has the secret's source.
fn bound(server: &Server, rules: &[&str], more: &str) -> Project {
    let host = server.origin.split_once("://").unwrap().1;
    let secret = format!("{{ host: '{host}', header: Authorization, format: 'Bearer {{}}', {more} }}");
    project(rules).with_hostile(&[("script", "")]).with_settings(&format!("secrets:\n  api: {secret}"))
}

fn sent(server: &Server) -> Vec<Option<String>> {
    server.received().iter().map(|request| request.header("authorization").map(Into::into)).collect()
}

#[test]
fn a_secret_comes_from_a_variable_a_file_or_a_command_and_goes_over_tls() {
    for source in ["env: TOKEN", "file: token.txt", "command: [cat, ../token.txt]"] {
        let (server, authority) = Server::with_tls("localhost");
        let project = bound(&server, &[&web(&[&server])], source);
        ["token.txt", "../token.txt"].iter().for_each(|path| project.write(path, format!("{VALUE}\n")));
        project.write("../authority.pem", authority);
        let variables = [SET[0], ("SSL_CERT_FILE", &project.absolute("authority.pem"))];
        let own = ("fetch", json!({"url": server.url("/a"), "headers": {"Authorization": "the tool's"}}));
        assert_eq!(run(&project, &own, &variables)["requests"][0]["secrets"], json!(["api"]));
        assert_eq!(sent(&server), [Some(format!("Bearer {VALUE}"))], "{source}");
    }
}

#[test]
fn a_secret_goes_to_no_other_port_or_tool_and_follows_no_redirect_away() {
    let [server, other] = [(); 2].map(|()| Server::start());
    let project = bound(&server, &[&web(&[&server, &other])], "env: TOKEN, tools: [fet*]");
    let [away, back] =
        [server.url(&format!("/307?{}", other.url("/a"))), other.url(&format!("/307?{}", server.url("/a")))];
    for call in
        [fetch(away), fetch(back), script(&[http("GET", server.url("/a"))]), fetch(server.url("/302?/a"))]
    {
        assert_eq!(run(&project, &call, &SET)["status"], "done");
    }
    assert_eq!(sent(&other), [None, None]);
    assert_eq!(
        sent(&server).iter().map(Option::is_some).collect::<Vec<_>>(),
        [true, false, false, true, true]
    );
}

#[test]
fn an_echo_reaches_no_tool_no_other_server_and_no_log() {
    let [server, other] = [(); 2].map(|()| Server::start());
    let project = bound(&server, &[&web(&[&server, &other])], "env: TOKEN, tools: [fetch]");
    assert_eq!(run(&project, &fetch(server.url("/a")), &SET)["status"], "done");
    // The server remembers the secret, and shows it to a tool that was never given it.
    let echo = |way: &str| {
        let step = json!({"op": "http", "path": server.url(&format!("/echo/{way}")), "headers": [["range", "bytes=0-3"]]});
        let report = run(&project, &script(&[step]), &SET);
        assert!(!report.to_string().contains(PART), "{report}");
        report["output"]["results"][0].clone()
    };
    for way in ["plain", "gzip", "json", "percent"] {
        assert_eq!(echo(way)["ok"]["body"], "<Bearer [secret]>", "{way}");
    }
    let encoded = BASE64_STANDARD.encode("<Beare");
    assert!(echo("base64")["ok"]["body"].as_str().unwrap().starts_with(&format!("{encoded}ci[secret]")));
    for way in ["archive", "brotli", "error"] {
        assert_eq!(echo(way)["error"], "http", "{way}");
    }
    echo(&format!("location?{}", other.url("/a")));
    assert_eq!(other.lines(), ["GET /a?Bearer%20[secret]"]);
    assert!(server.received().iter().all(|request| request.header("range").is_none()));
    let traced = run(&project, &script(&[http("TRACE", server.url("/a"))]), &SET);
    assert!(traced["output"]["results"][0]["error"] == "http" && traced["requests"].is_null());

    let log = project.cli(&["audit", "export", "--config", "paperclip.yaml", "--format", "jsonl"], "").stdout;
    assert!(log.contains("/echo/plain") && !log.contains(PART));
}

#[test]
fn an_error_does_not_quote_the_start_of_a_long_secret() {
    let server = Server::start();
    let project = bound(&server, &[&web(&[&server])], "env: TOKEN");
    let report = run(&project, &fetch(server.url("/echo/error")), &[("TOKEN", &VALUE.repeat(40))]);
    assert!(report["status"] == "failed" && !report.to_string().contains(PART), "{report}");
}

#[test]
fn no_tool_can_read_where_a_secret_is_kept() {
    let server = Server::start();
    let everywhere = "id: everywhere, effect: allow, tools: '*', read: '/**'";
    for (source, path) in [
        ("file: token.txt", "token.txt"),
        ("command: [cat, ../token.txt]", "../token.txt"),
        ("env: TOKEN", "/proc/self/environ"),
    ] {
        let project = bound(&server, &[everywhere], source);
        ["token.txt", "../token.txt"].iter().for_each(|path| project.write(path, VALUE));
        let report = run(&project, &("read_text_file", json!({ "path": path })), &SET);
        assert!(report["reason"].as_str().unwrap().contains("out of every tool's reach"), "{report}");
    }
}

#[test]
fn without_its_secret_a_request_is_not_sent() {
    let server = Server::start();
    let noisy = "command: [sh, -c, 'echo $TOKEN >&2; exit 1']";
    for (source, value) in
        [("env: OTHER", VALUE), ("env: TOKEN", "short"), ("env: TOKEN", "two\nlines here"), (noisy, VALUE)]
    {
        let report =
            run(&bound(&server, &[&web(&[&server])], source), &fetch(server.url("/a")), &[("TOKEN", value)]);
        let message = report["error"]["message"].as_str().unwrap();
        assert!(message.contains("mend the secret `api`") && !message.contains(value), "{report}");
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_preview_reads_no_secret_and_an_untrusted_configuration_gets_none() {
    let server = Server::start();
    let project = bound(&server, &[&web(&[&server])], "command: [touch, ../ran]");
    let plan = json!({"tool": "fetch", "args": {"url": server.url("/a")}}).to_string();
    let previewed = project.cli(&["run", "--config", "paperclip.yaml", "--dry-run", "-"], &plan);
    assert!(previewed.code == 0 && previewed.stdout.contains("secret    api"), "{previewed:?}");
    let found = project.cli(&["run", "-"], &plan);
    assert!(found.code == 2 && found.stderr.contains("use secrets"), "{found:?}");
    assert!(!project.root.join("ran").exists());
}

#[test]
fn a_faulty_secret_is_refused_with_its_place_and_a_remedy() {
    for (entry, remedy) in [
        ("host: a.test, header: A", "one of `env`, `file` and `command`"),
        ("host: a.test, header: A, env: A, file: a", "one of `env`, `file` and `command`"),
        ("host: a.test, header: A, env: $A", "name alone"),
        ("host: 'https://a.test', header: A, env: A", "no scheme"),
        ("host: '*.a.test', header: A, env: A", "no scheme"),
        ("host: a.test, header: Host, env: A", "cannot carry"),
        ("host: a.test, header: A, env: A, format: Bearer", "`{}`"),
        ("host: a.test, header: A, env: A, tools: []", "names or globs"),
        ("host: a.test, header: A, command: [./print-it]", "in the workspace"),
        ("host: b.test, header: b, env: A", "different `tools`"),
    ] {
        let project = project(&[]).with_settings(&format!(
            "secrets:\n  a: {{ host: b.test, header: B, env: B }}\n  b: {{ {entry} }}"
        ));
        let output = project.cli(&["tool", "list", "--json", "--config", "paperclip.yaml"], "");
        let said = output.stdout + &output.stderr;
        assert!(
            output.code == 2 && said.contains(remedy) && said.contains("paperclip.yaml:6"),
            "{entry}: {said}"
        );
    }
}

#[test]
fn a_slow_command_ends_with_the_call() {
    let server = Server::start();
    let secret = format!("host: '127.0.0.1:{}', header: A, command: [sleep, '60'], timeout: 2m", server.port);
    let settings =
        format!("tools: {{ fetch: {{ limits: {{ wall_time: 1s }} }} }}\nsecrets: {{ a: {{ {secret} }} }}");
    let (project, began) = (project(&[&web(&[&server])]).with_settings(&settings), std::time::Instant::now());
    assert_eq!(run(&project, &fetch(server.url("/a")), &[])["error"]["code"], "timeout");
    assert!(began.elapsed().as_secs() < 40 && server.connections() == 0);
}
