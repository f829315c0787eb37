//! `paperclip console`: a link that signs in to a running server's console.

use std::net::SocketAddr;
use std::time::Duration;

use clap::Args;
use paperclip_runtime::{Approver, ServeSettings, TokenRequest};
use paperclip_server::http::SignInLink;
use serde_json::json;

use crate::args::lifetime;
use crate::exit::{Exit, Failure};
use crate::output::{Output, note};
use crate::project::Project;

#[derive(Args)]
pub struct Console {
    /// What was given to `serve --listen`, if anything
    #[arg(long, value_name = "ADDRESS", value_parser = ServeSettings::parse_address)]
    listen: Option<SocketAddr>,
    /// Who the log will say answered [default: YOU@console]
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// Any of approve, audit, and tool:GLOB for the playground
    #[arg(long = "scope", value_name = "SCOPE", num_args = 1.., default_values = ["approve", "audit", "tool:*"])]
    scopes: Vec<String>,
    /// How long the sign-in lasts, at most 24h
    #[arg(long, value_parser = lifetime, default_value = "8h")]
    ttl: Duration,
}

impl Console {
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        if !self.scopes.iter().any(|scope| matches!(scope.as_str(), "approve" | "audit")) {
            return Err(Failure::Usage("the console takes the scope `approve` or `audit`; add one".into()));
        }
        let mut settings = project.config()?.serve()?.clone();
        settings.listen = self.listen.unwrap_or(settings.listen);
        // `run` and `mcp` call under the user's own name, and nobody may answer a call of their own.
        let subject = self.subject.unwrap_or_else(|| format!("{}@console", Approver::this_user().name()));
        let mut request = TokenRequest::new(subject, self.scopes);
        request.lifetime = self.ttl;
        let state = project.state_with_keys()?;
        let issued = state.issue_token(&request)?;
        let url = SignInLink::new(&state, &issued.token)?.address(&settings);
        let shown =
            json!({"url": url, "subject": issued.subject, "token_id": issued.id, "expires": issued.expires});
        out.result(&shown, |out| {
            let (subject, minutes) = (&issued.subject, SignInLink::LASTS.as_secs() / 60);
            note(format_args!("this link signs in as {subject}. It works once, within {minutes} minutes"));
            out.exact(&url);
        });
        Ok(Exit::Done)
    }
}
