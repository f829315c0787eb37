//! `paperclip embedded`, which the Python package starts.

use std::path::Path;

use paperclip_runtime::{Builder, Config, Gate};
use paperclip_server::local;

use crate::exit::{Exit, Failure};
use crate::mcp::tell_of_reload;
use crate::project::{Project, build_gate};

/// Serves the program that started this one, until that ends.
pub fn serve(project: &Project) -> Result<Exit, Failure> {
    let misused = || Failure::Usage("this is for the Python package to start; see docs/python.md".into());
    let config = project.named().ok_or_else(misused)?;
    let open = |own_tools: Vec<_>| {
        let builder = Gate::builder(Config::load(config)?).on_reload(tell_of_reload);
        build_gate(own_tools.into_iter().fold(builder, Builder::run_by_caller))
    };
    local::serve(open).map_err(Failure::io("talk to the program on", Path::new("standard input")))?;
    Ok(Exit::Done)
}
