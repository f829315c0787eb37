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
    let named = refused.iter().filter(|path| path.len() > 1 && names(error, path));
    let cause = match named.max_by_key(|path| path.len()).map(|path| crate::error::quoted(path)) {
        Some(path) => format!(
            "\nPaperclip does not let it use {path}. If it needs that, the user can grant it in the policy, \
             or if it is part of the program, list its folder under `runtime`."
        ),
        None if error.to_ascii_lowercase().contains("read-only file system") => {
            "\nPaperclip lets no program write beside its own code or the system's. \
             The user can set it to keep its data in a folder that the policy grants."
                .into()
        }
        None => return false,
    };
    error.push_str(&cause);
    true
}

/// Not as the start of a longer path, or the advice would be to grant a folder above the file.
fn names(text: &str, path: &str) -> bool {
    let goes_on = |rest: &str| {
        rest.trim_start_matches(['.', '/']).starts_with(|it: char| it.is_alphanumeric() || "-_".contains(it))
    };
    text.split(path).skip(1).any(|rest| !goes_on(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_the_file_that_an_error_names_and_no_folder_above_it() {
        let refused = ["/home/me", ".env"].map(Into::into).into();
        for (error, cause) in [
            ("EACCES: permission denied, open '/home/me/project/.env'", Some("use `.env`")),
            ("cannot list /home/me/.", Some("use `/home/me`")),
            ("bad syntax in /home/me/project/.env.example", None),
            ("EROFS: read-only file system, open '/opt/server/memory.json'", Some("beside its own code")),
        ] {
            let mut told = error.to_owned();
            assert_eq!(explain_refusal(&mut told, &refused), cause.is_some(), "{told}");
            assert!(told.contains(cause.unwrap_or_default()), "{told}");
        }
    }
}
