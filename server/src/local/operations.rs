//! What the parent can ask. Each answer has the shape that the HTTP API gives it.

use std::sync::Arc;

use paperclip_runtime::{
    Approver, Authorized, CallReport, Error, Format, Gate, MAX_INPUT, Problem, Report, Reported, Runner,
    Session, SessionOptions,
};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::connection::{Connection, Frame};

/// One that has dropped out is opened again, with its history.
const MOST_SESSIONS_KEPT: usize = 1024;
const LONGEST_TEXT_IN_JSON: usize = 512;

pub(super) struct Door {
    pub(super) gate: Gate,
    own_tools: Arc<[String]>,
    sessions: Cache<Who, Session>,
    /// Looked up at the start, since a thread under Landlock cannot read the names of users.
    this_user: Approver,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Head {
    operation: Operation,
    #[serde(default)]
    who: Who,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
struct Who {
    token: Option<String>,
    caller: Option<String>,
    session: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Operation {
    Parse {},
    Check {},
    Authorize {},
    DryRun {},
    Tools { format: String },
    NewSession {},
    Approvals { skip: usize },
    Approval { id: String },
    Approve { id: String, by: Option<String> },
    Deny { id: String, by: Option<String>, note: Option<String> },
}

impl Door {
    pub(super) fn new(gate: Gate, own_tools: Arc<[String]>) -> Self {
        Self { gate, own_tools, sessions: Cache::new(MOST_SESSIONS_KEPT), this_user: Approver::this_user() }
    }

    /// Until the connection ends.
    pub(super) fn serve(&self, connection: Connection) {
        let connection = Arc::new(Mutex::new(connection));
        let shared = Arc::clone(&connection);
        let runner = Runner::new(move |call| ask(&mut shared.lock(), &call).unwrap_or(Reported::Nothing));
        let runner = runner.only(Arc::clone(&self.own_tools));
        let turn = || {
            let request = connection.lock().receive()?;
            match self.answer(&request, &runner) {
                Ok(Frame { head, body }) => connection.lock().send(&head, &body),
                Err(error) => connection.lock().fail(&error),
            }
        };
        while turn().is_ok() {}
    }

    fn answer(&self, Frame { head, body }: &Frame, runner: &Runner) -> Result<Frame, Error> {
        let Head { operation, who } = serde_json::from_slice(head).map_err(invalid)?;
        let (gate, session) = (&self.gate, || self.session(&who).map(|it| it.with_runner(runner.clone())));
        let approver =
            |by: Option<String>| by.map_or_else(|| self.this_user.clone(), |by| Approver::new(by, "python"));
        match operation {
            Operation::Parse {} => to_json(&session()?.parse(body)?),
            Operation::Check {} => to_json(&session()?.check(body)?),
            Operation::Authorize {} => with_reply(session()?.run(body)?),
            Operation::DryRun {} => with_reply(session()?.dry_run(body)?),
            Operation::Tools { format } => to_json(
                &json!({ "tools": session()?.tool_definitions(format.parse::<Format>().map_err(invalid)?) }),
            ),
            Operation::NewSession {} => {
                let same = gate.clone();
                to_json(&gate.unconfined(move || same.state().new_session())??)
            }
            Operation::Approvals { skip } => to_json(&gate.approvals(skip, false)?),
            Operation::Approval { id } => to_json(&gate.approval(&id)?),
            Operation::Approve { id, by } => {
                to_json(&json!({ "calls": [gate.approve(&id, &approver(by))?] }))
            }
            Operation::Deny { id, by, note } => to_json(&gate.deny(&id, &approver(by), note.as_deref())?),
        }
    }

    fn session(&self, who: &Who) -> Result<Session, Error> {
        self.sessions.get_or_insert_with(who, || {
            let Who { token, caller, session } = who.clone();
            self.gate.session_with(&SessionOptions { token, caller, session })
        })
    }
}

/// Waits for as long as the connection lasts. A report that cannot be read is refused, and another can follow.
fn ask(connection: &mut Connection, call: &Authorized) -> std::io::Result<Reported> {
    if connection.send(json!({ "authorized": call }).to_string().as_bytes(), &[]).is_err() {
        return Ok(Reported::NotRun("Its caller had gone.".into()));
    }
    loop {
        let report = connection.receive()?.body;
        let read = match report.len() {
            ..=MAX_INPUT => serde_json::from_slice(&report).map_err(invalid),
            _ => Err(invalid(format_args!("a report has at most {} MiB", MAX_INPUT >> 20))),
        };
        match read {
            Ok(reported) => return Ok(reported),
            Err(error) => connection.fail(&error)?,
        }
    }
}

fn to_json(value: &impl Serialize) -> Result<Frame, Error> {
    Ok(Frame { head: serde_json::to_vec(value).map_err(invalid)?, body: Vec::new() })
}

/// Long texts follow the reply as they are, since escaping one and reading it back takes longer than the call did.
fn with_reply(mut report: Report) -> Result<Frame, Error> {
    #[derive(Serialize)]
    struct Ran<'a> {
        calls: &'a [CallReport],
        /// For each text, the index of the call whose `content` it is, and where in the body it starts.
        texts: Vec<(usize, usize)>,
    }
    let (mut body, mut texts) = (report.reply().into_bytes(), Vec::new());
    for (index, call) in report.calls.iter_mut().enumerate() {
        if let Some(Value::String(text)) = call.output.as_mut().and_then(|output| output.get_mut("content"))
            && text.len() > LONGEST_TEXT_IN_JSON
        {
            texts.push((index, body.len()));
            body.extend_from_slice(std::mem::take(text).as_bytes());
        }
    }
    Ok(Frame { body, ..to_json(&Ran { calls: &report.calls, texts })? })
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::Refused(Problem { code: "invalid_request".into(), message: why.to_string() })
}
