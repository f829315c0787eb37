//! The call's view of the file system.
//!
//! A path is absolute, or relative to the workspace, and the policy judges each one. Changes are staged: the
//! call sees them at once, and nobody else does until it is allowed and over.

pub use crate::bindings::paperclip::tool::files::*;

/// How much of each file [`read_starts`] reads.
pub const START_BYTES: usize = 64 * 1024;

/// How many files [`read_starts`] reads in one round trip.
pub const BATCH_FILES: usize = 32;

/// Reads a whole file.
pub fn read_all(path: &str) -> Result<Vec<u8>, Error> {
    read(path, 0, u64::MAX)
}

/// Reads a whole file as text, with U+FFFD for whatever is not UTF-8.
pub fn read_text(path: &str) -> Result<String, Error> {
    read_all(path).map(crate::decode)
}

/// Reads the first [`START_BYTES`] of each file, in batches. A shorter result is the whole file.
pub fn read_starts(paths: &[String]) -> impl Iterator<Item = Result<Vec<u8>, Error>> {
    paths.chunks(BATCH_FILES).flat_map(|batch| read_each(batch, START_BYTES as u64))
}

/// The path of `relative` inside `folder`, in a form that the other functions accept.
pub fn join(folder: &str, relative: &str) -> String {
    match folder {
        // Without the dot, a file named `~` would stand for the home folder.
        "" | "." | "./" if relative.starts_with('~') => ["./", relative].concat(),
        "" | "." | "./" => relative.to_owned(),
        _ => [folder.trim_end_matches('/'), "/", relative].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_paths_name_the_same_file_when_passed_back() {
        assert_eq!(join(".", "a/b"), "a/b");
        assert_eq!(join("src/", "a"), "src/a");
        assert_eq!(join("/", "a"), "/a");
        assert_eq!(join(".", "~/a"), "./~/a");
    }
}
