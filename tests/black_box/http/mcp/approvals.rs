//! Over a network, a client is asked about its own calls only if the operator and its token both say so.

use serde_json::{Value, json};

use super::{Client, Events, REVISION, initialize, outcome, request, stateless, write};
use crate::guarded::policy;
use crate::harness::Project;
use crate::http::Server;

const MAY_ASK: &str = "approvals: { ask_through_client: true }";
const APPROVER: &[&str] = &["tool:*", "approve-own"];

fn asking(settings: &str) -> (Project, Server) {
    let project = Project::new(&policy(&["id: care, effect: ask, tools: write_file, write: '**'"]))
        .with_settings(settings);
    let server = project.serve();
    (project, server)
}

impl Client<'_> {
    fn session_id(&self) -> String {
        self.post(initialize("2025-11-25")).header("mcp-session-id").unwrap().into()
    }

    fn under(&self, id: &str) -> Self {
        self.with(REVISION, "2025-11-25").with("mcp-session-id", id)
    }

    /// The id of the question that a write leads to, and the rest of its stream.
    fn be_asked(&self) -> (Value, Events) {
        let mut events = self.send("POST", write()).1;
        let mut question = events.next().unwrap();
        assert_eq!(question["method"], "elicitation/create");
        (question["id"].take(), events)
    }

    fn say_yes(&self, id: &Value) -> u16 {
        self.post(json!({"jsonrpc": "2.0", "id": id, "result": yes()})).status
    }
}

fn yes() -> Value {
    json!({"action": "accept", "content": {"approve": true}})
}

fn retry(state: &Value) -> Value {
    let mut call = stateless(write());
    call["params"]["requestState"] = state.clone();
    call["params"]["inputResponses"] = json!({"approval": yes()});
    call
}

fn is_left_pending(reply: &Value) -> bool {
    reply["result"]["content"][0]["text"]
        .as_str()
        .is_some_and(|text| text.starts_with("Waiting for approval"))
}

#[test]
fn a_client_is_not_asked_unless_both_the_setting_and_its_token_allow_it() {
    for (settings, scopes) in [
        ("", APPROVER),
        ("approvals: { ask_through_client: false }", APPROVER),
        (MAY_ASK, &["tool:*", "approve"]),
    ] {
        let (project, server) = asking(settings);
        let client = Client::new(&server, &project.token("ann", scopes));
        assert_eq!(client.post(initialize("2025-11-25")).header("mcp-session-id"), None);
        assert!(is_left_pending(&client.post(write()).json()));
        assert!(is_left_pending(&client.calling("write_file").post(stateless(write())).json()));
        assert_eq!(outcome(&client.calling("write_file").post(retry(&json!("00")))), (200, -32602));
        assert!(!project.path("new.txt").exists());
    }
}

#[test]
fn only_the_caller_that_was_asked_can_answer_and_the_log_names_it() {
    let (project, server) = asking(MAY_ASK);
    let client = |token: String| Client::new(&server, &token);
    let other_session = project.cli(&["session", "new"], "").stdout;
    let elsewhere =
        ["token", "issue", "--subject", "ann", "--scope", "tool:*", "--scope", "approve-own", "--session"];
    let others = [
        client(project.token("bob", APPROVER)),
        client(project.token("ann", &["tool:*"])),
        client(project.cli(&[&elsewhere[..], &[other_session.trim()]].concat(), "").stdout.trim().into()),
    ];
    let ann = client(project.token("ann", APPROVER));
    let id = ann.session_id();
    let (question, mut events) = ann.under(&id).be_asked();
    let state = ann.calling("write_file").post(stateless(write())).json()["result"]["requestState"].take();
    assert!(state.is_string());
    server.get("/api/v1/approvals", &project.token("ann", APPROVER)).assert_refused(403, "out_of_scope");
    for other in &others {
        assert_eq!([other.under(&id).say_yes(&question), other.say_yes(&question)], [404, 202]);
        assert_eq!(other.under(&id).send("DELETE", "").0.status, 404);
        assert_eq!(outcome(&other.calling("write_file").post(retry(&state))), (200, -32602));
    }
    assert!(!project.path("new.txt").exists());

    let renewed = client(project.token("ann", APPROVER));
    assert_eq!(renewed.under(&id).say_yes(&question), 202);
    let reply = events.next().unwrap();
    assert!(reply["id"] == 7 && reply["result"]["isError"] != true && events.next().is_none(), "{reply}");
    assert_eq!(project.read("new.txt"), "new\n");
    let answer = &project.records("approval")[0];
    assert_eq!([&answer["by"], &answer["via"]], ["ann", "mcp-client"]);
}

#[test]
fn a_request_state_is_good_once() {
    let (project, server) = asking(MAY_ASK);
    let client = Client::new(&server, &project.token("ann", APPROVER)).calling("write_file");
    let again = retry(&client.post(stateless(write())).json()["result"]["requestState"]);
    assert_eq!((outcome(&client.post(&again)), project.read("new.txt")), ((200, 0), "new\n".into()));
    assert_eq!(outcome(&client.post(&again)), (200, -32602));
}

#[test]
fn a_question_is_withdrawn_when_it_is_cancelled_ended_drained_or_answered_elsewhere() {
    let (project, mut server) = asking(MAY_ASK);
    let ann = Client::new(&server, &project.token("ann", APPROVER));
    let after = |act: &dyn Fn(&Client)| {
        let client = ann.under(&ann.session_id());
        let (question, mut events) = client.be_asked();
        act(&client);
        assert_eq!(events.next().unwrap()["params"]["requestId"], question);
        events.collect::<Vec<_>>()
    };
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}});
    assert_eq!(after(&|client| assert_eq!(client.post(&cancel).status, 202)), [] as [Value; 0]);
    assert!(is_left_pending(&after(&|client| assert_eq!(client.send("DELETE", "").0.status, 204))[0]));
    let deny = |_: &Client| {
        let list = project.cli(&["approvals", "list", "--json"], "").json();
        assert_eq!(
            project.cli(&["approvals", "deny", list["approvals"][0]["id"].as_str().unwrap()], "").code,
            0
        );
    };
    assert!(after(&deny)[0].to_string().contains("A person denied"));
    assert!(is_left_pending(&after(&|client| client.server.terminate())[0]));
    assert!(server.process.wait().unwrap().success() && !project.path("new.txt").exists());
}

#[test]
fn a_callers_oldest_session_id_makes_way_and_nobody_elses() {
    let (project, server) = asking(MAY_ASK);
    let [ann, bob] = ["ann", "bob"].map(|subject| Client::new(&server, &project.token(subject, APPROVER)));
    let bobs = bob.session_id();
    let anns: Vec<_> = (0..65).map(|_| ann.session_id()).collect();
    let pinged = [bob.under(&bobs), ann.under(&anns[0]), ann.under(&anns[1])];
    assert_eq!(pinged.map(|client| client.post(request("ping", json!({}))).status), [200, 404, 200]);

    anns[1..3].iter().for_each(|id| drop(ann.under(id).send("POST", write())));
    let sessions: Vec<_> =
        project.records("verdict").iter().map(|record| record["session"].clone()).collect();
    assert!(sessions.len() == 2 && sessions[0] == sessions[1] && sessions[0].is_string(), "{sessions:?}");
}
