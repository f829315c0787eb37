//! What a logged call touched, in the policy's terms, and what the log does not say about that.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use paperclip_audit::{ChangeRecord, SessionKeys};
use paperclip_guardrails::{Access, Policy, Selection, Written};
use serde_json::Value;

use super::log::field;
use crate::error::quoted;
use crate::files::names::Names;
use crate::files::review::NOTHING_WRITTEN;
use crate::files::touched::{Accessed, Touched};
use crate::gate::evidence::PathArgs;
use crate::tools::{Manifest, PathAccess};

/// How many of one call's gaps are told.
pub(super) const MOST_DOUBTS: usize = 5;

/// The parts of a call's records that are about files.
pub(super) struct Parts<'a> {
    pub(super) manifest: Option<&'a Manifest>,
    pub(super) is_function: bool,
    pub(super) args: &'a Value,
    /// The outcome's paths.
    pub(super) paths: &'a Value,
    /// The changes, as three lists in the same order.
    pub(super) records: Vec<ChangeRecord>,
    pub(super) changed: Value,
    pub(super) diffs: Value,
    pub(super) keys: Option<&'a SessionKeys>,
}

pub(super) struct Touches {
    pub(super) path_args: PathArgs,
    pub(super) accesses: Vec<Accessed>,
    /// How many of those, from the first, come from the arguments.
    pub(super) from_arguments: usize,
    pub(super) gaps: Vec<Gap>,
    pub(super) only_opened: HashSet<String>,
}

/// Something that the log does not hold. Its paths are absolute.
pub(crate) enum Gap {
    /// What was written or moved to this file.
    Contents(String),
    /// The size of a file whose diff shows only a part of it.
    Size,
    /// What was inside a folder that was moved.
    Inside { from: String, to: String },
    /// Which arguments are paths, since the tool is not known here.
    Manifest,
}

impl Gap {
    /// Says what is not known, if it could change a verdict of these rules.
    pub(super) fn doubt(&self, policy: &Policy, rules: &Selection) -> Option<String> {
        match self {
            Self::Contents(path) if policy.reads_content(rules, path) => {
                Some(format!("A `content` rule covers {}, and the log has no text of it.", quoted(path)))
            }
            Self::Inside { from, .. } => {
                Some(format!("What was inside the folder {} is not logged.", quoted(from)))
            }
            Self::Manifest => {
                Some("Its tool is not known here, nor which arguments are paths. Give `--tools`.".into())
            }
            _ => None,
        }
    }
}

impl Touches {
    pub(super) fn of(parts: &Parts, names: &Names) -> Self {
        let mut found = Found {
            touched: Touched::new(true),
            gaps: Vec::from_iter(parts.manifest.is_none().then_some(Gap::Manifest)),
        };
        found.touched.folders = field(parts.paths, "folders").unwrap_or_default();
        let path_args = found.named(parts, names);
        let from_arguments = found.touched.changes.as_ref().map_or(0, Vec::len);
        let named: HashSet<_> = path_args.0.iter().flat_map(|(_, paths)| paths).collect();

        let changed = found.changes(parts, names);
        let opened = field::<Vec<String>>(parts.paths, "opened").unwrap_or_default();
        let mut only_opened = HashSet::new();
        for path in opened.iter().map(|shown| names.undisplay(shown)) {
            found.read(&path, names);
            only_opened.extend(Some(text(&path)).filter(|path| !named.contains(path)));
        }
        let decisive = parts.paths.get("decisive").unwrap_or(&Value::Null);
        match field::<String>(decisive, "path").map(|shown| names.undisplay(&shown)) {
            Some(path) if field(decisive, "write") != Some(true) => found.read(&path, names),
            // A folder that was made on the way to a change needs no grant of its own.
            Some(path) if !changed.iter().any(|changed| changed.starts_with(&path)) => {
                found.touched.keep(&path, Access::Write, None);
            }
            _ => {}
        }
        Self {
            path_args,
            from_arguments,
            accesses: found.touched.changes.unwrap_or_default(),
            gaps: found.gaps,
            only_opened,
        }
    }
}

struct Found {
    touched: Touched,
    gaps: Vec<Gap>,
}

impl Found {
    /// Takes each path in the arguments, as it was named and as it resolved.
    fn named(&mut self, parts: &Parts, names: &Names) -> PathArgs {
        let links = field::<BTreeMap<String, String>>(parts.paths, "links").unwrap_or_default();
        let mut path_args = PathArgs::default();
        for (argument, &access) in parts.manifest.iter().flat_map(|manifest| &manifest.paths).flatten() {
            let mut forms = Vec::new();
            for path in elements(parts.args.get(argument).unwrap_or(&Value::Null))
                .iter()
                .filter_map(|given| names.absolute(given.as_str()?).ok())
            {
                let real = links.get(&names.display(&path)).map(|real| names.undisplay(real));
                if parts.is_function && access != PathAccess::Read {
                    self.write(real.as_ref().unwrap_or(&path), &NOTHING_WRITTEN);
                }
                forms.extend([path].into_iter().chain(real));
            }
            for path in &forms {
                match access {
                    PathAccess::Read => self.read(path, names),
                    _ => access
                        .as_accesses(false)
                        .iter()
                        .for_each(|access| self.touched.keep(path, *access, None)),
                }
            }
            if !forms.is_empty() {
                path_args.0.push((argument.clone(), forms.iter().map(|path| text(path)).collect()));
            }
        }
        path_args
    }

    /// Takes each change, and gives the paths that were changed.
    fn changes(&mut self, parts: &Parts, names: &Names) -> Vec<PathBuf> {
        let mut changed = Vec::new();
        for ((record, paths), diff) in
            parts.records.iter().zip(elements(&parts.changed)).zip(elements(&parts.diffs))
        {
            let [path, to] =
                ["path", "to"].map(|name| field::<String>(paths, name).map(|shown| names.undisplay(&shown)));
            let Some(path) = path else { continue };
            match (&to, diff.as_str()) {
                (Some(to), _) => {
                    self.touched.keep(&path, Access::Read, None);
                    self.write(&path, &NOTHING_WRITTEN);
                    self.write(to, &NOTHING_WRITTEN);
                    let is_file = record.before.is_some();
                    self.gaps.push(if is_file {
                        Gap::Contents(text(to))
                    } else {
                        Gap::Inside { from: text(&path), to: text(to) }
                    });
                }
                _ if record.op == "delete" => self.write(&path, &NOTHING_WRITTEN),
                (None, None) => self.touched.keep(&path, Access::CreateFolder, None),
                (None, Some(diff)) => {
                    let sides = sides(diff);
                    let [before, after] =
                        sides.as_ref().map_or([&[][..]; 2], |sides| sides.each_ref().map(String::as_bytes));
                    self.write(&path, &Written { before, after, moved_from: None });
                    self.gaps.extend(sides.is_none().then(|| Gap::Contents(text(&path))));
                    self.gaps.extend(
                        (parts.keys.map(|keys| keys.hash_content(after)) != record.after)
                            .then_some(Gap::Size),
                    );
                }
            }
            changed.extend([path].into_iter().chain(to));
        }
        changed
    }

    fn read(&mut self, path: &Path, names: &Names) {
        self.touched.keep(path, self.touched.reading(&names.display(path)), None);
    }

    fn write(&mut self, path: &Path, written: &Written) {
        self.touched.keep(path, Access::Write, Some(written));
    }
}

/// The old and the new text of a unified diff's hunks. A binary or left-out diff has none.
fn sides(diff: &str) -> Option<[String; 2]> {
    if !diff.is_empty() && !diff.starts_with("--- ") {
        return None;
    }
    let (mut before, mut after) = (String::new(), String::new());
    let mut lines = diff.split_inclusive('\n').skip(2).peekable();
    while let Some(line) = lines.next() {
        let (mark, text) = line.split_at_checked(1)?;
        let is_unended = lines.next_if(|next| next.starts_with('\\')).is_some();
        let text = text.strip_suffix('\n').filter(|_| is_unended).unwrap_or(text);
        before.extend(matches!(mark, " " | "-").then_some(text));
        after.extend(matches!(mark, " " | "+").then_some(text));
    }
    Some([before, after])
}

/// A list's elements, or any other value by itself.
pub(crate) fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_gives_its_two_sides() {
        let diff = "--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n 1\n--- 2\n+++ 3\r\n\\ No newline at end of file\n";
        assert_eq!(sides(diff).unwrap(), ["1\n-- 2\n", "1\n++ 3\r"]);
        assert_eq!(sides("Binary files a/a (1 bytes) and b/a (2 bytes) differ\n"), None);
    }
}
