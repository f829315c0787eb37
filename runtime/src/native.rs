//! Native programs as tools: the supervisor's side. [`crate::monitor`] is the program's.

mod launch;
mod own_files;
mod process;
pub(crate) mod start;
mod stdio;
mod template;
pub(crate) mod view;

pub(crate) use launch::Launch;
pub(crate) use process::{Native, end_tree, start};
pub(crate) use stdio::Stdio;
pub(crate) use template::Template;
