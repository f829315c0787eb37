//! `paperclip serve`.

use std::net::SocketAddr;

use clap::Args;
use paperclip_runtime::{Gate, ServeSettings};
use paperclip_server::http::{self, Server};
use serde_json::json;

use crate::exit::{Exit, Failure};
use crate::mcp::tell_of_reload;
use crate::output::{BOLD, Output, with_the_servers_log};
use crate::project::{Project, build_gate};

#[derive(Args)]
pub struct Serve {
    /// The address and port, in place of `serve.listen` or 127.0.0.1:7411. Port 0 takes any free one
    #[arg(long, value_name = "ADDRESS", value_parser = ServeSettings::parse_address)]
    listen: Option<SocketAddr>,
    /// Print the API's OpenAPI description, and serve nothing
    #[arg(long, conflicts_with = "listen")]
    openapi: bool,
}

impl Serve {
    /// Serves until SIGTERM or SIGINT.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        if self.openapi {
            out.json(&http::openapi());
            return Ok(Exit::Done);
        }
        let config = project.config()?;
        let mut settings = config.serve()?.clone();
        let configured = settings.listen;
        settings.listen = self.listen.unwrap_or(configured);
        let server = Server::bind(settings)?;
        let gate = with_the_servers_log(|| build_gate(Gate::builder(config).on_reload(tell_of_reload)))?;
        let (url, address) = (server.url().to_owned(), server.address());
        let is_as_configured = address == configured;
        let announce = || {
            out.result(&json!({"url": url, "listen": address}), |out| {
                writeln!(out, "Serving on {BOLD}{url}{BOLD:#}");
                out.field("api", format!("{url}/api/v1"));
                out.field("mcp", format!("{url}/mcp"));
                out.field("console", format!("{url}/console/"));
                let listen = if is_as_configured { String::new() } else { format!(" --listen {address}") };
                out.field("sign in", project.next_command(gate.state(), &format!("console{listen}")));
                out.field(
                    "token",
                    project.next_command(gate.state(), "token issue --subject NAME --scope 'tool:*'"),
                );
            });
            out.flush();
        };
        let served = with_the_servers_log(|| server.serve(&gate, announce));
        gate.publish_news();
        served.map(|()| Exit::Done).map_err(Failure::from)
    }
}
