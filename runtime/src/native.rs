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

/// To a program, a file that it was refused is only missing. So an error that names one is given the real cause.
pub(crate) fn explain_refusal(error: &mut String, refused: &std::collections::BTreeSet<String>) -> bool {
    let named = refused.iter().filter(|path| path.len() > 1 && error.contains(path.as_str()));
    let Some(path) = named.max_by_key(|path| path.len()).map(|path| crate::error::quoted(path)) else {
        return false;
    };
    error.push_str(&format!(
        "\nPaperclip does not let it use {path}. If it needs that, the user can grant it in the policy, \
             or if it is part of the program, list its folder under `runtime`."
    ));
    true
}
