//! Starts a local MCP server outside any call, to ask for its tools. It gets no granted file and no network.

use std::io;
use std::time::Instant;

use paperclip_guardrails::Effect;

use super::{builder, in_force};
use crate::config::Config;
use crate::error::Error;
use crate::files::scope::{Grants, Project};
use crate::limits::{Limits, Overrun};
use crate::native::{self, Launch, Stdio};
use crate::network::message::{HttpErrorKind, HttpResult};
use crate::sandbox::Sandbox;
use crate::sandbox::channel::Channel;
use crate::sandbox::process::Serve;
use crate::sandbox::protocol::{ErrorCode, FileError, FileRequest, FileResult, FromWorker};
use crate::upstream::Transport;

/// The policy is needed only for its blocks, which hold in the server's own folders too.
struct Refuser<'a>(&'a Project, Grants);

pub(crate) fn visit<T>(
    (config, sandbox): (&Config, &Sandbox),
    (server, launch): (&str, &Launch),
    limits: Limits,
    talk: impl FnOnce(&mut dyn Transport) -> T,
) -> Result<T, Error> {
    let state = config.state()?;
    let protected = builder::protected([&state; 2], &sandbox.cache, &sandbox.launcher.program);
    let project = in_force::project(config, &config.policy_sources()?, protected, true)?;
    let rules = project.policy.select_restricting(&format!("{server}_"));
    let brokers =
        &mut Refuser(&project, Grants { rules, paths: None, readable: Effect::Allow, writes: true });
    let worker = &mut native::start(sandbox, &project, launch, launch.arguments.clone(), limits)?;
    Ok(talk(&mut Stdio { worker, brokers, deadline: Instant::now() + limits.wall_time }))
}

impl Serve for Refuser<'_> {
    fn serve(&mut self, message: FromWorker, channel: &mut Channel) -> io::Result<Option<Overrun>> {
        let denied = FileResult::<()>::Err(FileError { code: ErrorCode::Denied, message: String::new() });
        match message {
            FromWorker::Request(FileRequest::Unblocked { path, to_write })
                if self.0.restriction(&self.1, path.as_ref(), to_write).is_none() =>
            {
                channel.send(&FileResult::Ok(()))
            }
            FromWorker::Http(_) => channel.send(&HttpResult::Err(
                HttpErrorKind::Blocked.because("There is no network outside a call."),
            )),
            _ => channel.send(&denied),
        }
        .map(|()| None)
    }
}
