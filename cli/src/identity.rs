//! `token` and `session`: who is calling, and with what history.

use std::io::Read;

use paperclip_runtime::{Revoke, Revoked, State, TokenRequest};
use serde_json::json;

use crate::args::{Issue, SessionCommand, TokenCommand};
use crate::blocks::count;
use crate::exit::{Exit, Failure};
use crate::output::{DIM, Output, warn};
use crate::project::Project;
use crate::visible::Line;

/// More than any token.
const LONGEST_INPUT: u64 = 64 << 10;

/// `paperclip token`.
pub fn token(command: TokenCommand, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    match command {
        TokenCommand::Issue(wanted) => issue(wanted, project, out),
        TokenCommand::Revoke { subject: Some(name), .. } => revoke(Revoke::Subject(&name), project, out),
        TokenCommand::Revoke { token: Some(token), .. } if token != "-" => {
            revoke(Revoke::Token(&token), project, out)
        }
        TokenCommand::Revoke { .. } => {
            let mut token = String::new();
            let read = std::io::stdin().take(LONGEST_INPUT).read_to_string(&mut token);
            read.map_err(Failure::io("read", "standard input".as_ref()))?;
            revoke(Revoke::Token(&token), project, out)
        }
    }
}

fn revoke(what: Revoke, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    let state = project.state()?;
    let revoked = state.revoke(what)?;
    out.result(&revoked, |out| {
        let what = revoked.subject.as_ref().map(|name| format!("every token so far of {name}"));
        let what = what.unwrap_or_else(|| format!("the token {}", revoked.id.as_deref().unwrap_or_default()));
        writeln!(out, "Revoked {}.", Line(what));
        if !revoked.denied.is_empty() {
            writeln!(out, "Denied {} that waited for approval.", count(revoked.denied.len(), "call"));
        }
    });
    out.flush();
    if !is_in_the_log(&revoked, &state) {
        warn("this project's log has no such token. Check the spelling, and that this is the right project");
    }
    Ok(Exit::Done)
}

/// A provider's token may never have been used here, so this is no condition of revoking.
fn is_in_the_log(revoked: &Revoked, state: &State) -> bool {
    let records = paperclip_audit::read(&state.audit_folder()).into_iter().flatten().map_while(Result::ok);
    records.filter(|record| record.kind() == "token").any(|record| match &revoked.id {
        Some(id) => record.fields.get("id").is_some_and(|stated| stated == id),
        None => record.caller() == revoked.subject.as_deref(),
    })
}

fn issue(wanted: Issue, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    let Issue { subject, scopes, ttl, claims, session } = wanted;
    let mut request = TokenRequest::new(subject, scopes);
    request.lifetime = ttl.unwrap_or(request.lifetime);
    request.session = session;
    for (name, value) in claims {
        if request.claims.insert(name.clone(), value).is_some() {
            return Err(Failure::Usage(format!("the claim `{}` is given twice", Line(name))));
        }
    }
    let issued = project.state_with_keys()?.issue_token(&request)?;
    out.result(&issued, |out| out.exact(&issued.token));
    Ok(Exit::Done)
}

/// `paperclip session`.
pub fn session(command: SessionCommand, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    let state = project.state()?;
    match command {
        SessionCommand::New => {
            let session = state.new_session()?;
            out.result(&session, |out| out.exact(&session.id));
        }
        SessionCommand::List => {
            let sessions = state.sessions()?;
            out.result(&json!({ "sessions": sessions }), |out| {
                if sessions.is_empty() {
                    writeln!(
                        out,
                        "No sessions yet. A first call starts one, as does `paperclip session new`."
                    );
                }
                for session in &sessions {
                    let owner =
                        session.caller.as_ref().map(|caller| format!("  the default for {}", Line(caller)));
                    let owner =
                        owner.or(session.owner.as_ref().map(|owner| format!("  started by {}", Line(owner))));
                    let (id, created) = (Line(&session.id), session.created);
                    let role = if session.erased { Some("  erased".into()) } else { owner };
                    writeln!(out, "{id}  {DIM}{created:.0}{DIM:#}{}", role.unwrap_or_default());
                }
            });
        }
    }
    Ok(Exit::Done)
}
