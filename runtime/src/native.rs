//! Native programs as tools.

mod launch;

pub(crate) use launch::Launch;
