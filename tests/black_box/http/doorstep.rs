//! Where the server listens, and whom it lets in: TLS, a proxy, Host and Origin.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::json;

use crate::harness::{ALLOW_ALL, Project};
use crate::http::{Reply, Server};

const TOOLS: &str = "/api/v1/tools";

fn with_headers(server: &Server, token: &str, headers: &[(&str, &str)]) -> Reply {
    server.request("GET", TOOLS, &[headers, &[("authorization", &format!("Bearer {token}"))]].concat(), "")
}

fn write_certificate(project: &Project) -> CertificateDer<'static> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    project.write("cert.pem", pem::encode(&pem::Pem::new("CERTIFICATE", made.cert.der().to_vec())));
    project.write("key.pem", pem::encode(&pem::Pem::new("PRIVATE KEY", made.signing_key.serialize_der())));
    made.cert.into()
}

fn over_tls(server: &Server, trusted: &CertificateDer<'static>, request: &str) -> std::io::Result<Reply> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.clone()).unwrap();
    let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let client =
        ClientConnection::new(Arc::new(config.with_no_client_auth()), "localhost".try_into().unwrap());
    let mut stream = StreamOwned::new(client.unwrap(), TcpStream::connect(server.address)?);
    stream.write_all(request.as_bytes())?;
    Ok(Reply::read(&mut BufReader::new(stream)))
}

#[test]
fn plain_http_is_not_served_off_loopback() {
    // An address that no machine has, so that nothing would be exposed even if the check were gone.
    let refusal = |settings: &str| {
        let project = Project::new(ALLOW_ALL).with_settings(settings);
        let output = project.cli(&["serve", "--config", "paperclip.yaml", "--listen", "192.0.2.1:7411"], "");
        assert_eq!(output.code, 2);
        output.stderr
    };
    assert!(refusal("serve: { url: 'https://gate.invalid' }").contains("`serve.tls`, or name the proxy"));
    assert!(refusal("serve: { behind_proxy: [192.0.2.0/24] }").contains("set `serve.url`"));
}

#[test]
fn a_mistake_in_the_settings_is_shown_at_its_place() {
    let mistakes = [
        ("listen: 'example:80'", "an IP address and a port"),
        ("url: 'http://gate.invalid'", "write `https://`"),
        ("origins: ['*']", "one host"),
        ("origins: ['https://*.app.invalid']", "one host"),
        ("origins: ['https://app.invalid/page']", "no path"),
        ("behind_proxy: [nginx]", "an IP address"),
        ("limits: { workers: 0 }", "from 1 to"),
        ("limits: { body: 1GiB }", "16 MiB"),
    ];
    for (setting, remedy) in mistakes {
        let output = Project::new(ALLOW_ALL)
            .with_settings(&format!("serve: {{ {setting} }}"))
            .cli(&["serve", "--listen", "127.0.0.1:0"], "");
        assert!(output.code == 2 && output.stderr.contains("paperclip.yaml:4:"), "{output:?}");
        assert!(output.stderr.contains(remedy), "{output:?}");
    }
}

#[test]
fn a_configuration_that_was_only_found_lets_nobody_else_in() {
    for setting in ["origins: ['https://app.invalid']", "url: 'https://gate.invalid'"] {
        let project = Project::new(ALLOW_ALL).with_settings(&format!("serve: {{ {setting} }}"));
        let output = project.cli(&["serve", "--listen", "192.0.2.1:7411"], "");
        assert!(output.code == 2 && output.stderr.contains("paperclip trust"), "{output:?}");
    }
}

#[test]
fn only_its_own_host_and_origin_are_served_by_default() {
    let project = Project::new(ALLOW_ALL);
    let (server, token) = (project.serve(), project.token("agent", &["tool:*"]));
    let port = server.address.port();
    let (local, rebound) = (format!("localhost:{port}"), format!("rebound.invalid:{port}"));
    assert_eq!(with_headers(&server, &token, &[("origin", &server.url)]).status, 200);
    assert_eq!(
        with_headers(&server, &token, &[("host", &local), ("origin", &format!("http://{local}"))]).status,
        200
    );
    for host in [&rebound, "localhost.rebound.invalid", "127.0.0.1.rebound.invalid", ""] {
        with_headers(&server, &token, &[("host", host)]).assert_refused(421, "wrong_host");
    }
    for origin in [&format!("http://{rebound}"), "http://127.0.0.1:1", "null"] {
        let reply = with_headers(&server, &token, &[("origin", origin)]);
        reply.assert_refused(403, "wrong_origin");
        assert_eq!(reply.header("access-control-allow-origin"), None);
    }
    assert_eq!(server.request("GET", "/readyz", &[("host", "192.0.2.7:7411")], "").status, 200);
}

#[test]
fn a_listed_origin_gets_cors_without_credentials_and_a_named_host_is_served() {
    let settings = "serve: { url: 'https://Gate.invalid/', origins: ['https://app.invalid'], behind_proxy: [127.0.0.1] }";
    let project = Project::new(ALLOW_ALL).with_settings(settings);
    let (server, token) = (project.serve(), project.token("agent", &["tool:*"]));
    assert_eq!(server.url, "https://gate.invalid");
    let ask = |origin| {
        server.request("OPTIONS", TOOLS, &[("origin", origin), ("access-control-request-method", "GET")], "")
    };
    assert_eq!(ask("https://other.invalid").header("access-control-allow-origin"), None);
    let from_the_app = [("host", "gate.invalid"), ("origin", "https://app.invalid")];
    for reply in [ask("https://app.invalid"), with_headers(&server, &token, &from_the_app)] {
        assert_eq!(
            (reply.status, reply.header("access-control-allow-origin")),
            (200, Some("https://app.invalid"))
        );
        assert_eq!(reply.header("access-control-allow-credentials"), None);
    }
    let insecure = [("host", "gate.invalid"), ("origin", "http://gate.invalid")];
    with_headers(&server, &token, &insecure).assert_refused(403, "wrong_origin");
}

#[test]
fn tls_is_served_and_renewed_and_no_tool_can_reach_its_key() {
    let project =
        Project::new(ALLOW_ALL).with_settings("serve: { tls: { certificate: cert.pem, key: key.pem } }");
    let first = write_certificate(&project);
    let (server, token) = (project.serve(), project.token("agent", &["tool:*"]));
    assert!(server.url.starts_with("https://"));
    let plan = json!([
        {"tool": "read_text_file", "args": {"path": "key.pem"}},
        {"tool": "write_file", "args": {"path": "cert.pem", "content": ""}},
    ]);
    let request = server.text_of(
        "POST",
        "/api/v1/check",
        &[("authorization", &format!("Bearer {token}"))],
        &plan.to_string(),
    );
    let checked = over_tls(&server, &first, &request).unwrap().json();
    assert_eq!([&checked["calls"][0]["verdict"], &checked["calls"][1]["verdict"]], ["block"; 2]);

    let second = write_certificate(&project);
    assert!(over_tls(&server, &first, &request).is_err());
    project.write("key.pem", "half written");
    assert_eq!(over_tls(&server, &second, &request).unwrap().status, 200);
    let output = project.cli(&["serve", "--config", "paperclip.yaml", "--listen", "127.0.0.1:0"], "");
    assert!(output.code == 2 && output.stderr.contains("key.pem as `serve.tls.key`"), "{output:?}");
}
