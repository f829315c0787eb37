//! The text of the one rule that covers a group of calls.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use paperclip_guardrails::Access;
use serde_json::json;

use super::{Suggester, arguments, text};
use crate::error::Error;
use crate::replay::log::LoggedCall;
use crate::replay::restrictions::Restrictions;
use crate::replay::touches::{Gap, elements};

/// Past this many files in one folder, a wildcard stands for them.
pub(super) const MOST_NAMED: usize = 4;

/// A suggested rule, and the calls that it is for.
pub(super) struct Draft<'c> {
    pub(super) id: String,
    pub(super) calls: Vec<&'c LoggedCall>,
    /// Its lines after `id`.
    lines: Vec<String>,
}

pub(super) fn policy(drafts: &[Draft]) -> String {
    let rule = |draft: &Draft| format!("\n  - id: {}\n    {}", draft.id, draft.lines.join("\n    "));
    let rules = if drafts.is_empty() { " []".into() } else { drafts.iter().map(rule).collect::<String>() };
    format!("version: 1\nrules:{rules}\n")
}

/// The live policy's restrictions, to follow the rules of a [`policy`] that has wildcards.
pub(super) fn carried(Restrictions { lists, paths, rules }: &Restrictions) -> Result<String, Error> {
    // The glob `1.10` has been read as the number 1.1, and a copy would guard another path.
    let own =
        rules.iter().flatten().flat_map(|rule| ["read", "write"].map(|field| rule.get(field))).flatten();
    let mut globs = own.chain(paths.iter().flat_map(|sets| sets.values())).flat_map(elements);
    if let Some(number) = globs.find(|glob| !glob.is_string()) {
        return Err(Error::Config(format!(
            "a glob in the policy reads as the value {number}, and cannot be copied; put quotes around it"
        )));
    }
    const WHY: &str = "  # Copied from the live policy, as a wildcard above may cover what these guard. Keep one copy of each.\n";
    let why = rules.iter().flatten().take(1).map(|_| WHY.to_owned());
    let rules = rules.iter().flatten().map(|rule| format!("  - {}\n", json!(rule)));
    let names = [("lists", lists), ("paths", paths)].into_iter().filter_map(|(key, names)| {
        names.as_ref().filter(|names| !names.is_empty()).map(|names| format!("{key}: {}\n", json!(names)))
    });
    Ok(why.chain(rules).chain(names).collect())
}

impl Suggester<'_> {
    /// Whether the call's tool is known, and globs can name all that it touched and sent.
    pub(super) fn can_name(&self, call: &LoggedCall) -> bool {
        self.manifest(call).is_some()
            && self.touched(call).all(|(path, _)| text::glob(&path).is_some())
            && self.can_name_requests(call)
    }

    /// The calls are of one tool, and have arguments of the same names.
    pub(super) fn draft<'c>(
        &self,
        calls: Vec<&'c LoggedCall>,
        prefix: &str,
        number: usize,
        widens: bool,
    ) -> Option<Draft<'c>> {
        let first = calls.first()?;
        let manifest = self.manifest(first)?;
        let mut lines = vec!["effect: allow".into(), format!("tools: [{}]", text::quoted(&manifest.name))];
        lines.extend(self.path_lines(&calls, widens));
        lines.extend(self.http_lines(&calls, widens));

        let shared = self.arguments.shared(manifest, &calls);
        let matchers: BTreeMap<_, _> =
            shared.iter().filter_map(|(name, values)| Some((*name, arguments::matcher(values)?))).collect();
        lines.extend((!matchers.is_empty()).then(|| "args:".into()));
        lines.extend(matchers.iter().map(|(name, matcher)| format!("  {}: {matcher}", text::quoted(name))));
        let absences = arguments::absences(manifest, first);
        lines.extend(
            (!absences.is_empty()).then(|| format!("when: {}", text::scalar(&absences.join(" && ")))),
        );

        let given = arguments::declared(manifest)
            .map(|(name, _)| name.as_str())
            .filter(|name| first.observed.args.get(name).is_some());
        let free: Vec<_> = given
            .filter(|name| !matchers.contains_key(name) && !arguments::is_path(manifest, name))
            .map(text::quoted)
            .collect();
        lines.extend((!free.is_empty()).then(|| format!("# Any value passes for {}.", free.join(", "))));
        let approved = calls.iter().filter(|call| call.approved).count();
        lines.extend((approved > 0).then(|| format!("# Calls that a person had to approve: {approved}.")));
        Some(Draft { id: format!("{prefix}-{}-{number}", manifest.name), calls, lines })
    }

    /// Each path as a policy names it, and whether it is written.
    pub(super) fn touched<'c>(&'c self, call: &'c LoggedCall) -> impl Iterator<Item = (String, bool)> {
        let touches = call.observed.accesses.iter().map(|accessed| accessed.as_touch());
        touches.map(|touch| {
            (
                self.names.display(touch.path.as_ref()),
                matches!(touch.access, Access::Write | Access::CreateFolder),
            )
        })
    }

    fn path_lines(&self, calls: &[&LoggedCall], widens: bool) -> Vec<String> {
        let mut paths = BTreeMap::<String, bool>::new();
        for (path, writes) in calls.iter().flat_map(|call| self.touched(call)) {
            *paths.entry(path).or_default() |= writes;
        }
        let moved = calls.iter().flat_map(|call| &call.gaps).filter_map(|gap| match gap {
            Gap::Inside { from, to } => Some([from, to].map(|path| self.names.display(path.as_ref()))),
            _ => None,
        });
        let moved: BTreeSet<_> = moved.flatten().collect();
        let field =
            |(name, writes): (&str, bool)| {
                let own = paths
                    .iter()
                    .filter(|(path, written)| **written == writes && !(writes && moved.contains(*path)));
                let mut items = globs(own.map(|(path, _)| path.as_str()), widens);
                let folders = moved.iter().filter(|_| writes).filter_map(|folder| text::glob(folder));
                items.extend(folders.map(|folder| {
                    item(&format!("{folder}/**"), "  # a folder is moved with all that is in it")
                }));
                (!items.is_empty()).then(|| format!("{name}:")).into_iter().chain(items)
            };
        [("read", false), ("write", true)].into_iter().flat_map(field).collect()
    }
}

/// Only folders in the workspace are widened, and its top, where the dotfiles are, only to an extension.
fn globs<'p>(paths: impl Iterator<Item = &'p str>, widens: bool) -> Vec<String> {
    let mut folders = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for path in paths {
        let extension = Path::new(path).extension().and_then(|extension| extension.to_str());
        let extension = extension
            .filter(|extension| !extension.is_empty() && extension.chars().all(char::is_alphanumeric));
        let folder = path.rsplit_once('/').map(|(folder, _)| folder);
        folders.entry(folder).or_default().entry(extension).or_default().push(path);
    }
    let mut items = Vec::new();
    for (folder, by_extension) in folders {
        let widens = widens && !folder.is_some_and(|folder| folder.is_empty() || folder.starts_with('/'));
        let start = folder.and_then(text::glob).map_or_else(String::new, |folder| folder + "/");
        let widened = |end: &str, paths: &[&str]| {
            item(&format!("{start}{end}"), &format!("  # widened from {} paths", paths.len()))
        };
        let mut rest = Vec::new();
        for (extension, paths) in by_extension {
            match extension.filter(|_| widens && paths.len() > MOST_NAMED) {
                Some(extension) => items.push(widened(&format!("*.{extension}"), &paths)),
                None => rest.extend(paths),
            }
        }
        if widens && folder.is_some() && rest.len() > MOST_NAMED {
            items.push(widened("*", &rest));
        } else {
            items.extend(rest.into_iter().filter_map(text::glob).map(|glob| item(&glob, "")));
        }
    }
    items
}

pub(super) fn item(glob: &str, comment: &str) -> String {
    format!("  - {}{comment}", text::quoted(glob))
}
