//! Native code's requests are judged, logged and given their secrets, inside TLS too.

use serde_json::{Value, json};

use super::scripted;
use crate::harness::{ALLOW_ALL, Output, Project};
use crate::network::server::Server;

const SECRET: &str = "a-secret-of-the-test";
const SEND: &str = r#"
import urllib.request as web
def send(url, data=None):
    try: response = web.urlopen(url, data)
    except web.HTTPError as error: response = error
    print(response.status, response.read().decode())
"#;

fn project(server: &Server, rules: &str) -> Project {
    let host = server.origin.split_once("://").unwrap().1;
    let secret = format!("secrets: {{ api: {{ env: TOKEN, host: '{host}', header: Authorization }} }}");
    scripted(&format!("{ALLOW_ALL}{}", rules.replace("ORIGIN", &server.origin)), "").with_settings(&secret)
}

fn run(project: &Project, script: &str) -> Value {
    let mut command = project.command(&["run", "--json", "--config", "paperclip.yaml"]);
    command.env("TOKEN", SECRET).env("SSL_CERT_FILE", project.root.join("authority.pem"));
    let plan = json!({"tool": "py", "args": {"script": format!("{SEND}{script}")}});
    Output::of(&mut command, plan.to_string()).json()["calls"][0].take()
}

#[test]
fn a_request_gets_its_secret_and_the_program_never_sees_it() {
    for (server, authority) in [(Server::start(), String::new()), Server::with_tls("localhost")] {
        let project = project(&server, "  - { id: web, effect: allow, tools: py, http: ORIGIN }");
        project.write("../authority.pem", authority);
        let script = format!(
            "import os; send('{0}/a', b'x' * 200000); send('{0}/a', iter([b'in ', b'chunks'])); \
             send('{0}/302?/echo/gzip'); print('TOKEN' in os.environ)",
            server.origin
        );
        let report = run(&project, &script);
        assert_eq!(
            report["output"]["content"], "200 answer 1\n200 answer 2\n200 <[secret]>\nFalse\n",
            "{report:#}"
        );
        let received = server.received();
        assert_eq!((received[0].body.len(), &received[1].body[..]), (200_000, &b"in chunks"[..]));
        assert!(received.iter().all(|request| request.header("authorization") == Some(SECRET)));
        assert_eq!(project.records("request").len(), 4);
        project.assert_log_verifies();
    }
}

#[test]
fn a_request_is_judged_by_its_method_and_path_inside_tls() {
    let (server, authority) = Server::with_tls("localhost");
    let rules = "  - { id: docs, effect: allow, tools: py, http: 'GET ORIGIN/docs/**' }
  - { id: drafts, effect: dry-run, tools: py, http: 'POST ORIGIN/docs/**' }";
    let project = project(&server, rules);
    project.write("../authority.pem", authority);
    for (path, data, status) in
        [("docs/a", "None", "done"), ("admin", "None", "blocked"), ("docs/a", "b'x'", "previewed")]
    {
        let report = run(&project, &format!("send('{}/{path}', {data})", server.origin));
        assert_eq!(report["status"], status, "{report:#}");
    }
    assert_eq!(server.lines(), ["GET /docs/a"]);
}
