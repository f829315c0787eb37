//! `tool import`: from an editor's JSON to entries of `tools`.

use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Output, Project};

const NPM: &str = "../home/.local/share/mcp-servers/node_modules/@acme/notes";
const UV: &str = "../home/.local/share/uv/tools/acme-clock";

fn import(project: &Project, json: impl AsRef<[u8]>, more: &[&str]) -> Output {
    project.write("../editor.json", json);
    project.cli(&[&["tool", "import", "../editor.json"], more].concat(), "")
}

/// The entries that the configuration then has, and the report.
fn import_servers(project: &Project, servers: Value) -> (Value, Value) {
    let report = import(project, json!({"mcpServers": servers}).to_string(), &["--json"]).json();
    (entries(project), report)
}

fn entries(project: &Project) -> Value {
    let source = paperclip_guardrails::Source { name: String::new(), text: project.read("paperclip.yaml") };
    paperclip_guardrails::parse_yaml::<Value>(&source).unwrap()["tools"].take()
}

#[test]
fn each_editors_file_gives_the_same_entries() {
    let servers = r#"{
        // The editor's own comment.
        "My Notes": {"type": "stdio", "command": "notes", "args": ["${workspaceFolder}/n", 8], "env": {"LEVEL": 2},},
        "docs": {"type": "http", "url": "https://docs.invalid/mcp", "headers": {"X-Team": "a: b"}},
    }"#;
    for layout in [
        r#"{"mcpServers": SERVERS}"#,
        "\u{feff}{\"servers\": SERVERS, \"inputs\": []}",
        r#"{"mcp": {"servers": SERVERS}}"#,
        r#"{"projects": {"HERE": {"mcpServers": SERVERS}, "/other": {"mcpServers": {"x": {"command": "x"}}}}}"#,
    ] {
        for config in ["# Mine.\nversion: 1\n", "# Mine.\nversion: 1\ntools: {}\n"] {
            let project = Project::new(ALLOW_ALL);
            project.write("paperclip.yaml", config);
            let here = project.workspace.to_str().unwrap();
            let output = import(&project, layout.replace("SERVERS", servers).replace("HERE", here), &[]);
            assert!(output.code == 0 && output.stdout.contains(r#"tools: ["My-Notes_*"]"#), "{output:?}");
            let expected = json!({
                "My-Notes": {"mcp": ["notes", format!("{here}/n"), "8"], "env": {"LEVEL": "2"}},
                "docs": {"mcp": "https://docs.invalid/mcp", "headers": {"X-Team": "a: b"}},
            });
            assert_eq!(entries(&project), expected);
            assert!(project.read("paperclip.yaml").starts_with("# Mine.\nversion: 1\n"));
            assert!(project.cli(&["tool", "list"], "").stderr.contains("is not trusted"));
        }
    }
}

#[test]
fn no_secret_is_copied_or_shown() {
    const SECRET: &str = "hunter2";
    let project = Project::new(ALLOW_ALL);
    let env = json!({"API_TOKEN": SECRET, "DB": format!("pg://me:{SECRET}@db"), "ASKED": "${input:a}", "TZ": "UTC"});
    let (entries, report) = import_servers(
        &project,
        json!({
            "variables": {"command": "serve", "env": env},
            "headers": {"url": "https://a.invalid/", "headers": {"Authorization": SECRET, "X-Api-Key": SECRET}},
            "argument": {"command": "serve", "args": ["--password", SECRET]},
            "line": {"command": format!("serve --password {SECRET}")},
            "query": {"url": format!("https://a.invalid/?token={SECRET}")},
            "default": {"command": "serve", "args": [format!("${{API_KEY:-{SECRET}}}")]},
            "malformed": {"command": "serve", "env": SECRET},
        }),
    );
    let kept = json!({"variables": {"mcp": ["serve"], "env": {"TZ": "UTC"}}, "headers": {"mcp": "https://a.invalid/"}});
    assert_eq!(entries, kept);
    assert!(!report.to_string().contains(SECRET), "{report}");
    assert!(report["imported"][0]["notes"][0].as_str().unwrap().contains("under `secrets`"), "{report}");
    assert_eq!(report["skipped"].as_array().unwrap().len(), 5);
}

#[test]
fn a_runner_becomes_what_is_installed_or_says_how_to_install_it() {
    let project = Project::new(ALLOW_ALL);
    let servers = json!({
        "notes": {"command": "npx", "args": ["-y", "@acme/notes@latest", "--flag"]},
        "older": {"command": "npx", "args": ["-y", "@acme/notes@1.0.0"]},
        "clock": {"command": "uvx", "args": ["acme-clock", "--zone=UTC"]},
    });
    let (_, report) = import_servers(&project, servers.clone());
    let npm = "`npm install --prefix ~/.local/share/mcp-servers ";
    for (position, remedy) in [npm, npm, "`uv tool install acme-clock`"].into_iter().enumerate() {
        assert!(report["skipped"][position]["reason"].as_str().unwrap().contains(remedy), "{report}");
    }

    project.write(&format!("{NPM}/package.json"), r#"{"version": "2.0.0", "bin": {"notes": "./main.js"}}"#);
    project.write(&format!("{NPM}/main.js"), "");
    project.write(&format!("{UV}/bin/acme-clock"), "");
    project.write(&format!("{UV}/pyvenv.cfg"), "");
    let [npm, uv] = [NPM, UV].map(|folder| folder.replace("../home", "~"));
    let expected = json!({
        "notes": {
            "mcp": ["node", format!("{npm}/main.js"), "--flag"],
            "runtime": ["~/.local/share/mcp-servers/node_modules"],
        },
        "clock": {"mcp": [format!("{uv}/bin/acme-clock"), "--zone=UTC"], "runtime": [uv]},
    });
    assert_eq!(import_servers(&project, servers).0, expected);
}

#[test]
fn what_cannot_be_imported_says_why_and_changes_nothing() {
    let project = Project::new(ALLOW_ALL).with_settings("tools: { grep: { read_only: true } }");
    let before = project.read("paperclip.yaml");
    for (name, server, code, why) in [
        ("own", json!({"command": "/usr/bin/paperclip", "args": ["mcp", "."]}), 0, "Paperclip itself"),
        ("off", json!({"command": "a", "disabled": true}), 0, "disabled"),
        ("grep", json!({"command": "a"}), 0, "an entry of that name"),
        ("old", json!({"type": "sse", "url": "https://a.invalid/sse"}), 1, "streamable HTTP"),
        ("box", json!({"command": "docker", "args": ["run"]}), 1, "container"),
        ("git", json!({"command": "npx", "args": ["github:a/../b"]}), 1, "not from a registry"),
        ("far", json!({"command": "npx", "args": ["mcp-remote", "https://a.invalid/"]}), 1, "`mcp: URL`"),
        ("win", json!({"command": "cmd", "args": ["/c", "npx", "@acme/notes"]}), 1, "npm install"),
        ("ftp", json!({"url": "ftp://a.invalid/"}), 1, "no URL of a server"),
        ("\u{1b}[2J", json!({}), 1, "neither"),
    ] {
        let output = import(&project, json!({"mcpServers": {name: server}}).to_string(), &[]);
        assert!(output.code == code && output.stdout.contains(why), "{output:?}");
        assert!(!output.stdout.contains('\u{1b}'));
    }
    let good = r#"{"mcpServers": {"a": {"command": "a"}}}"#;
    for (json, more, code, told) in [
        (good, &["--dry-run"][..], 0, "Would import a"),
        (good, &["b"], 1, "no server `b`"),
        ("{}", &[], 2, "lists no server"),
        ("{\n\"mcpServers\": }", &[], 2, "line 2"),
    ] {
        let output = import(&project, json, more);
        assert!(output.code == code && format!("{output:?}").contains(told), "{output:?}");
    }
    assert_eq!(project.read("paperclip.yaml"), before);
}

#[test]
fn a_script_is_found_from_the_editors_folder_and_an_outside_folder_is_pointed_out() {
    let project = Project::new(ALLOW_ALL);
    project.write("../notes/package.json", "{}");
    project.write("../notes/build/main.js", "");
    project.write("build/main.js", "another script");
    let [code, outside] = ["notes", "outside"].map(|folder| project.root.join(folder));
    let server =
        json!({"command": "node", "args": ["./build/main.js", outside, project.workspace], "cwd": code});
    let (entries, report) = import_servers(&project, json!({"notes": server}));
    let words = json!(["node", code.join("build/main.js"), outside, project.workspace]);
    assert_eq!(entries["notes"], json!({"mcp": words, "runtime": [code]}));
    let notes = report["imported"][0]["notes"].to_string();
    assert_eq!(notes.matches("is outside the workspace").count(), 1, "{notes}");
    assert!(notes.contains(outside.to_str().unwrap()), "{notes}");
}
