//! `token` and `session`: who is calling, and with what history.

use paperclip_runtime::TokenRequest;
use serde_json::json;

use crate::args::{SessionCommand, TokenCommand};
use crate::exit::{Exit, Failure};
use crate::output::{DIM, Output};
use crate::project::Project;
use crate::visible::Line;

/// `paperclip token`.
pub fn token(command: TokenCommand, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    let TokenCommand::Issue { subject, scopes, ttl, claims, session } = command;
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
                    let (id, created) = (Line(&session.id), session.created);
                    let role = if session.erased { Some("  erased".into()) } else { owner };
                    writeln!(out, "{id}  {DIM}{created:.0}{DIM:#}{}", role.unwrap_or_default());
                }
            });
        }
    }
    Ok(Exit::Done)
}
