//! Starts a local MCP server outside any call, to ask for its tools.
//!
//! Many servers open their data as they start. So it may read what its tools are always allowed to, but what it
//! stages is discarded, and it has no network.

use std::io;
use std::time::Instant;

use paperclip_guardrails::Effect;

use super::{builder, in_force};
use crate::config::Config;
use crate::error::{Error, Problem};
use crate::files::broker::Broker;
use crate::files::scope::Grants;
use crate::files::touched::Touched;
use crate::files::tree::Tree;
use crate::judgement::Judgement;
use crate::limits::{Limits, Overrun};
use crate::native::{self, Launch, Stdio};
use crate::network::message::{HttpErrorKind, HttpResult};
use crate::sandbox::Sandbox;
use crate::sandbox::channel::Channel;
use crate::sandbox::process::Serve;
use crate::sandbox::protocol::FromWorker;
use crate::tokens::call::Redeemed;
use crate::upstream::{Fault, Transport};

struct Offline<'a>(Broker<'a>);

pub(crate) fn visit<T>(
    (config, sandbox): (&Config, &Sandbox),
    (server, launch): (&str, &Launch),
    limits: Limits,
    talk: impl FnOnce(&mut dyn Transport) -> Result<T, Fault>,
) -> Result<Result<T, Fault>, Error> {
    let state = config.state()?;
    let protected = builder::protected([&state; 2], &sandbox.cache, &sandbox.launcher.program);
    let project = in_force::project(config, &config.policy_sources()?, protected, true)?;
    let rules = project.policy.select_outside_a_call(&format!("{server}_"));
    let (grants, deadline) = (
        Grants { rules, paths: None, readable: Effect::Allow, writes: true },
        Instant::now() + limits.wall_time,
    );

    // Nothing comes of the verdict.
    let (mut judgement, mut touched) = (Judgement::refusal(&Problem::new("", "")), Touched::default());
    let (tree, token) = (Tree::new(&project.disk, None), Redeemed::outside_a_call(grants, deadline));
    let brokers = &mut Offline(Broker::new(&project, tree, token, limits, &mut judgement, &mut touched));
    brokers.0.serve_native_code();
    let worker = &mut native::start(sandbox, &project, launch, launch.arguments.clone(), limits)?;
    Ok(talk(&mut Stdio { worker, brokers, deadline }).map_err(|fault| {
        let mut why = fault.to_string();
        if native::explain_refusal(&mut why, &brokers.0.touched.denied) {
            Fault::Protocol(why)
        } else {
            fault
        }
    }))
}

impl Serve for Offline<'_> {
    fn serve(&mut self, message: FromWorker, channel: &mut Channel) -> io::Result<Option<Overrun>> {
        let refusal =
            || HttpResult::Err(HttpErrorKind::Blocked.because("There is no network outside a call."));
        match message {
            FromWorker::Request(request) => self.0.serve(request, channel)?,
            FromWorker::Http(_) => channel.send(&refusal())?,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(self.0.overrun)
    }
}
