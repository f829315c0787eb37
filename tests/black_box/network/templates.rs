//! Tools from the templates make requests as the manual says, with the real toolchains.

use super::server::Server;
use super::{project, web};
use crate::writing_tools::with_toolchains;

const PYTHON: &str = r#"
from paperclip_tool import tool
from wit_world.imports import http

@tool(read_only=False)
def send(url: str) -> str:
    """Posts."""
    return http.send(http.Request("POST", url, [("x-a", "b")], b"posted", True)).body.decode()
"#;

const JAVASCRIPT: &str = r#"
export default [{
  name: "send", description: "Posts.", args: { url: { type: "string" } }, read_only: false,
  run: async ({ url }) => (await fetch(url, { method: "POST", headers: { "x-a": "b" }, body: "posted" })).text(),
}];
"#;

fn posts(language: &str, file: &str, source: &str) {
    let server = Server::start();
    let project = project(&[&web(&[&server])]);
    let made = project.cli(&["tool", "new", "send", "--lang", language, "--json"], "").json();
    project.write(file, source);
    project.write("plan.json", format!(r#"{{"tool": "send", "args": {{"url": "{}"}}}}"#, server.url("/a")));
    let [build, add] = ["build", "add"].map(|step| made[step].as_str().unwrap());
    let run = "paperclip run plan.json";
    let output =
        with_toolchains(&project, &format!("{build}; {add}; paperclip trust; {run} --dry-run; {run}"));
    assert!(output.stdout.contains("1 previewed") && output.stdout.contains("│ answer 1"), "{output:?}");
    let [only] = &server.received()[..] else { panic!("{:?}", server.received()) };
    assert_eq!((&*only.line, only.header("x-a"), &*only.body), ("POST /a", Some("b"), &b"posted"[..]));
}

#[test]
fn a_python_tool_makes_a_request() {
    posts("python", "send/tool.py", PYTHON);
}

#[test]
fn a_javascript_tool_makes_a_request_with_the_standard_fetch() {
    posts("js", "send/tool.js", JAVASCRIPT);
}
