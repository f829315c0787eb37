//! Visits everything beneath a folder.

use crate::files::{self, Entry, Error, ErrorCode, Kind};

/// Walks `root` depth first: each folder comes before its contents, and names are in byte order.
///
/// `exclude` is given each path relative to `root`, and prunes it with all beneath it. Links are reported and
/// not followed. A subfolder that cannot be listed counts as empty.
pub fn walk<F: FnMut(&str) -> bool>(root: &str, exclude: F) -> Result<Walk<'_, F>, Error> {
    let entries = files::list_folder(root)?.into_iter();
    Ok(Walk { root, exclude, open: vec![(String::new(), entries)] })
}

/// The iterator that [`walk`] returns. It yields an error only when the call is past one of its limits.
pub struct Walk<'a, F> {
    root: &'a str,
    exclude: F,
    /// The folders being visited, outermost first, each with the entries that it has left.
    open: Vec<(String, std::vec::IntoIter<Entry>)>,
}

/// Something that a walk came upon.
pub struct Found {
    /// Its path from the root of the walk.
    pub relative: String,
    /// Its own name.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// How many folders lie between it and the root.
    pub depth: usize,
}

/// Turns a failure to open one entry of a walk into `None`, unless the whole call has to stop.
pub fn skip_unreadable<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code == ErrorCode::Limit => Err(error),
        other => Ok(other.ok()),
    }
}

impl<F: FnMut(&str) -> bool> Iterator for Walk<'_, F> {
    type Item = Result<Found, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let depth = self.open.len().checked_sub(1)?;
            let (folder, entries) = self.open.last_mut()?;
            let Some(Entry { name, kind }) = entries.next() else {
                self.open.pop();
                continue;
            };
            let relative = [folder.as_str(), &name].concat();
            if (self.exclude)(&relative) {
                continue;
            }
            if kind == Kind::Folder {
                match skip_unreadable(files::list_folder(&files::join(self.root, &relative))) {
                    Ok(entries) => {
                        self.open.push((relative.clone() + "/", entries.unwrap_or_default().into_iter()))
                    }
                    Err(error) => return Some(Err(error)),
                }
            }
            return Some(Ok(Found { relative, name, kind, depth }));
        }
    }
}
