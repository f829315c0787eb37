//! From the text that a planner or a tool gives to one absolute path, and back. Nothing here touches the disk.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

const LONGEST_PATH: usize = 4095;

pub(crate) struct Names {
    /// Canonical.
    pub(crate) workspace: PathBuf,
    pub(crate) home: Option<PathBuf>,
    /// Each served folder as the operator spelt it, where that goes through a link, and its canonical path.
    pub(crate) aliases: Vec<(PathBuf, PathBuf)>,
}

impl Names {
    /// The path with no `.` or `..`. A `..` cancels the name before it, even that of a link.
    pub(crate) fn absolute(&self, given: &str) -> io::Result<PathBuf> {
        let invalid = |why| Err(io::Error::new(io::ErrorKind::InvalidFilename, why));
        if given.len() > LONGEST_PATH {
            return invalid("the path is too long");
        }
        if given.contains('\0') {
            return invalid("a path cannot hold a NUL character");
        }
        if matches!(given.as_bytes(), [drive, b':'] | [drive, b':', b'\\' | b'/', ..] if drive.is_ascii_alphabetic())
        {
            return invalid("this is a Windows path, and the system is Linux");
        }
        let path = match (Path::new(given).strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => normalised(home, rest),
            (Ok(_), None) => return invalid("there is no home folder for `~` to stand for"),
            (Err(_), _) => normalised(&self.workspace, Path::new(given)),
        };
        let canonical =
            |(alias, real): &(PathBuf, PathBuf)| Some(normalised(real, path.strip_prefix(alias).ok()?));
        Ok(self.aliases.iter().find_map(canonical).unwrap_or(path))
    }

    /// The path that [`display`](Self::display) gave this text for.
    pub(crate) fn undisplay(&self, shown: &str) -> PathBuf {
        normalised(&self.workspace, Path::new(shown))
    }

    /// Relative to the workspace if it is inside.
    pub(crate) fn display(&self, path: &Path) -> String {
        match inside(path, &self.workspace) {
            Some(inside) if inside.as_os_str().is_empty() => ".".to_owned(),
            inside => inside.unwrap_or(path).to_string_lossy().into_owned(),
        }
    }
}

/// `Path::strip_prefix` for normalised paths, which need not be taken apart.
pub(crate) fn inside<'p>(path: &'p Path, folder: &Path) -> Option<&'p Path> {
    let folder = folder.as_os_str().as_bytes();
    match path.as_os_str().as_bytes().strip_prefix(folder.strip_suffix(b"/").unwrap_or(folder))? {
        rest @ [] | [b'/', rest @ ..] => Some(Path::new(OsStr::from_bytes(rest))),
        _ => None,
    }
}

pub(crate) fn normalised(base: &Path, path: &Path) -> PathBuf {
    let mut result = PathBuf::with_capacity(base.as_os_str().len() + path.as_os_str().len() + 1);
    result.push(base);
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(result.pop()),
            _ => result.push(part),
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_path_comes_to_one() {
        let aliases = vec![("/link".into(), "/ws".into())];
        let names = Names { workspace: "/ws".into(), home: Some("/home/u".into()), aliases };
        for (given, expected) in [
            ("", "/ws"),
            ("./a//b/", "/ws/a/b"),
            ("a/../../../etc", "/etc"),
            ("/link/a", "/ws/a"),
            ("/link", "/ws"),
            ("/linked/a", "/linked/a"),
            ("~/a", "/home/u/a"),
            ("./~/a", "/ws/~/a"),
            ("~a", "/ws/~a"),
        ] {
            assert_eq!(names.absolute(given).unwrap().to_str(), Some(expected), "{given}");
        }
        for given in ["a\0b", "C:\\Users", "c:/x", &"a/".repeat(3000)] {
            assert!(names.absolute(given).is_err(), "{given}");
        }
    }
}
