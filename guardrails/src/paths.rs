//! The `read` and `write` lists: globs tied to folders, and the paths that they cover.

mod containment;
mod locating;

use std::borrow::Cow;
use std::sync::Arc;

use serde_saphyr::{Location, Spanned};

use crate::Effect;
use crate::error::Fault;
use crate::glob::{self, Part, Walk, fold};
use crate::names::{Names, reference};
pub(crate) use locating::Answers;

/// The folders that globs start from, absolute and normalised. Glob characters in them are literal.
#[derive(Clone, Debug, Default)]
pub struct Anchors {
    /// A relative glob applies under each of these.
    pub workspaces: Vec<String>,
    /// What `~/` stands for.
    pub home: Option<String>,
    /// Follows the links in an absolute path, so that a rule holds if it names a workspace through one.
    pub real_path: Option<fn(&str) -> Option<String>>,
}

impl Anchors {
    /// The absolute paths that `path` can mean, where the root is the empty text.
    pub(crate) fn resolve(&self, path: &str) -> Result<Vec<String>, String> {
        let (starts, rest) = match path.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                let home =
                    self.home.as_deref().ok_or("the home folder is unknown; write the absolute path")?;
                (vec![home], rest)
            }
            _ if path.starts_with('/') => (vec![""], path),
            _ => (self.workspaces.iter().map(String::as_str).collect(), path),
        };
        let join = |start: &str| {
            let mut joined = start.trim_end_matches('/').to_owned();
            for name in rest.split('/') {
                match name {
                    "" | "." => {}
                    ".." => joined.truncate(parent(&joined).len()),
                    _ => joined.extend(["/", name]),
                }
            }
            joined
        };
        let joined = starts.into_iter().map(join);
        if path.starts_with(['/', '~']) {
            return Ok(joined.map(|path| self.in_real_workspace(&path).unwrap_or(path)).collect());
        }
        Ok(joined.collect())
    }

    fn in_real_workspace(&self, path: &str) -> Option<String> {
        let mut ends = path.match_indices('/').map(|(slash, _)| slash).chain([path.len()]).skip(1);
        ends.find_map(|end| {
            let (folder, rest) = path.split_at_checked(end)?;
            let real = self.real_path?(folder).filter(|real| self.workspaces.contains(real))?;
            Some(format!("{}{rest}", real.trim_end_matches('/')))
        })
    }

    /// The rest of `path` below each workspace that holds it.
    pub(crate) fn below<'a>(&self, path: &'a str) -> impl Iterator<Item = &'a str> {
        self.workspaces.iter().filter_map(move |workspace| below(workspace.trim_end_matches('/'), path))
    }

    /// `path` relative to each workspace that holds it, or else as it is.
    pub(crate) fn shortest_names<'a>(&self, path: &'a str) -> impl Iterator<Item = &'a str> {
        self.relative(path).chain(self.below(path).next().is_none().then_some(path))
    }

    /// `path` relative to each workspace that holds it.
    pub(crate) fn relative<'a>(&self, path: &'a str) -> impl Iterator<Item = &'a str> {
        self.below(path).map(|rest| rest.strip_prefix('/').unwrap_or("."))
    }
}

/// A path, prepared once for all the globs that it meets.
pub(crate) struct Subject<'a> {
    exact: Spelling<'a>,
    folded: Spelling<'a>,
    /// How many of its names lead to the outermost workspace that holds it.
    workspace_depth: usize,
}

struct Spelling<'a> {
    text: Cow<'a, str>,
    marks: Marks,
}

impl<'a> Subject<'a> {
    /// Gives `None` unless `path` is absolute and normalised.
    pub fn new(path: &'a str, anchors: &Anchors) -> Option<Self> {
        let path = if path == "/" { "" } else { path.starts_with('/').then_some(path)? };
        let (mut marks, mut depth) = (0, 0);
        for name in names(path) {
            if matches!(name, "" | "." | "..") {
                return None;
            }
            marks |= name_marks(name);
            depth += 1;
        }
        let folded = match fold(path) {
            Cow::Owned(text) => Spelling { marks: path_marks(&text), text: text.into() },
            text => Spelling { text, marks },
        };
        let workspace_depth = anchors.below(path).map(|rest| depth - names(rest).count()).min().unwrap_or(0);
        Some(Subject { exact: Spelling { text: path.into(), marks }, folded, workspace_depth })
    }

    pub fn exact(&self) -> &str {
        &self.exact.text
    }

    pub fn folded(&self) -> &str {
        &self.folded.text
    }
}

/// A list of globs and named sets, less its `!` exclusions.
#[derive(Debug, Default)]
pub(crate) struct PathSet {
    included: Vec<PathGlob>,
    excluded: Vec<PathGlob>,
    pub included_sets: Vec<Arc<PathSet>>,
    pub excluded_sets: Vec<Arc<PathSet>>,
    /// Its globs and `$names`, for the tools that explain it.
    pub written: Vec<Spanned<String>>,
    /// Where a rule's list has each of `included`, and then each of `included_sets`.
    locations: Vec<Location>,
}

impl PathSet {
    /// Compiles globs and `$names` as a rule with this `effect` reads them.
    pub fn compile(globs: &[Spanned<String>], effect: Effect, names: &Names) -> Result<PathSet, Fault> {
        let mut set = PathSet { written: globs.to_vec(), ..PathSet::default() };
        let mut named_at = Vec::new();
        for glob in globs {
            let (excludes, text) = glob::split_exclusion(&glob.value);
            let Some(name) = reference(text) else {
                set.add(glob, effect, false, &names.anchors)?;
                set.locations.resize(set.included.len(), glob.referenced);
                continue;
            };
            let named = names.paths(name, effect, excludes).map_err(|problem| Fault::at(glob, problem))?;
            if excludes { &mut set.excluded_sets } else { &mut set.included_sets }.push(named);
            named_at.resize(set.included_sets.len(), glob.referenced);
        }
        set.locations.append(&mut named_at);
        refuse_only_exclusions(globs).map(|()| set)
    }

    /// As [`PathSet::compile`] without names. With `inverse`, the rule excludes the whole set.
    pub fn of_globs(
        globs: &[Spanned<String>],
        effect: Effect,
        inverse: bool,
        anchors: &Anchors,
    ) -> Result<PathSet, Fault> {
        let mut set = PathSet { written: globs.to_vec(), ..PathSet::default() };
        globs.iter().try_for_each(|glob| set.add(glob, effect, inverse, anchors))?;
        refuse_only_exclusions(globs).map(|()| set)
    }

    pub fn covers(&self, path: &Subject) -> bool {
        let any = |globs: &[PathGlob], sets: &[Arc<PathSet>]| {
            globs.iter().any(|glob| glob.covers(path)) || sets.iter().any(|set| set.covers(path))
        };
        any(&self.included, &self.included_sets) && !any(&self.excluded, &self.excluded_sets)
    }

    /// Whether something inside `folder` could be covered.
    pub fn lies_beneath(&self, folder: &Subject) -> bool {
        let all_within =
            |globs: &[PathGlob]| globs.iter().any(|glob| glob.with_contents && glob.covers(folder));
        (self.included.iter().any(|glob| glob.lies_beneath(folder))
            || self.included_sets.iter().any(|set| set.lies_beneath(folder)))
            && !all_within(&self.excluded)
            && !self.excluded_sets.iter().any(|set| set.covers(folder) && all_within(&set.included))
    }

    /// The literal folder above each of its own globs, leaving aside the named sets.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.included.iter().map(|glob| {
            let is_one_path = glob.parts.is_empty() && !glob.with_contents;
            let folder = if is_one_path { parent(&glob.base) } else { &glob.base };
            if folder.is_empty() { "/" } else { folder }
        })
    }

    fn add(
        &mut self,
        glob: &Spanned<String>,
        effect: Effect,
        inverse: bool,
        anchors: &Anchors,
    ) -> Result<(), Fault> {
        let added = self.add_text(&glob.value, effect, inverse, anchors);
        added.map_err(|problem| Fault::at(glob, glob::invalid(&glob.value, &problem)))
    }

    fn add_text(
        &mut self,
        glob: &str,
        effect: Effect,
        inverse: bool,
        anchors: &Anchors,
    ) -> Result<(), String> {
        let (is_exclusion, glob) = glob::split_exclusion(glob);
        // An exclusion from a set that is itself excluded puts paths back.
        let excludes = is_exclusion != inverse;
        let blocks = effect == Effect::Block && !excludes;
        // What a rule forbids, it forbids inside that folder too.
        let forbids = blocks || (effect == Effect::Allow && excludes);
        let list = if is_exclusion { &mut self.excluded } else { &mut self.included };
        for text in glob::alternatives(glob)? {
            let (literal, wild) = split_literal(&text)?;
            let (start, bases) = match (literal.is_empty() && wild.starts_with("**"), blocks, excludes) {
                (true, true, _) => (Start::Anywhere, vec![String::new()]),
                (true, _, true) => (Start::WorkspaceOrRoot, vec![String::new()]),
                _ => (Start::Base, anchors.resolve(literal)?),
            };
            let with_contents = forbids || text.ends_with('/');
            for base in bases {
                // Folding can change how many characters a name has, so wildcards try both spellings.
                if !blocks || !wild.split('/').all(|name| name == "**" || glob::is_literal(name)) {
                    list.push(PathGlob::new(&base, wild, start, with_contents, false)?);
                }
                if blocks {
                    list.push(PathGlob::new(&fold(&base), &fold(wild), start, with_contents, true)?);
                }
            }
        }
        Ok(())
    }
}

fn refuse_only_exclusions(globs: &[Spanned<String>]) -> Result<(), Fault> {
    match globs.first() {
        Some(first) if globs.iter().all(|glob| glob.value.starts_with('!')) => {
            Err(Fault::at(first, format!("{}, such as \"**\"", glob::ONLY_EXCLUSIONS)))
        }
        _ => Ok(()),
    }
}

/// Splits a glob before its first name with a wildcard.
fn split_literal(glob: &str) -> Result<(&str, &str), String> {
    let first = glob.split_once('/').map_or("", |(first, _)| first);
    if glob.is_empty() {
        return Err("one of its choices is empty; remove the spare comma".into());
    } else if first.starts_with(['$', '%', '~']) && first != "~" {
        return Err(format!(
            "`{first}` is not expanded; write `~/` or the absolute path, or put `./` before it"
        ));
    }
    let Some(wildcard) = glob.find(['*', '?', '[']) else { return Ok((glob, "")) };
    let (literal, wild) = glob.split_at(glob[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
    if wild.split('/').any(|name| name == "..") {
        return Err("`..` cannot follow a wildcard; name the folder itself".into());
    }
    Ok((literal, wild))
}

#[derive(Debug)]
struct PathGlob {
    /// The marks that every covered path has.
    marks: Marks,
    /// The literal, absolute path that the parts continue.
    base: Box<str>,
    parts: Box<[Part]>,
    start: Start,
    /// Whether all that lies inside a match is covered too.
    with_contents: bool,
    folded: bool,
}

/// Where a glob starts. A leading `**` that reaches outside the workspaces must not be satisfied by
/// the folders above one, or a block of `**/tmp` would block the whole of a workspace in `/tmp`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Start {
    Base,
    /// At the root, but within a workspace the match must end below it.
    Anywhere,
    /// At the workspace for a path within one, and otherwise at the root.
    WorkspaceOrRoot,
}

impl PathGlob {
    fn new(base: &str, wild: &str, start: Start, with_contents: bool, folded: bool) -> Result<Self, String> {
        let mut parts = Part::parse_all(wild.split('/').filter(|name| !matches!(*name, "" | ".")))?;
        let with_contents = parts.pop_if(|part| matches!(part, Part::AnyDepth)).is_some() || with_contents;
        let marks = parts.iter().fold(path_marks(base), |marks, part| match part {
            Part::Literal(name) => marks | name_marks(name),
            Part::Prefix(prefix) => marks | mark(prefix.as_bytes().first_chunk(), 0),
            Part::Suffix(suffix) => marks | mark(suffix.as_bytes().last_chunk(), 1),
            Part::Pattern(_) | Part::AnyDepth => marks,
        });
        let start = if parts.is_empty() { Start::Base } else { start };
        Ok(PathGlob { marks, base: base.into(), parts: parts.into(), start, with_contents, folded })
    }

    #[inline]
    fn covers(&self, path: &Subject) -> bool {
        let spelling = if self.folded { &path.folded } else { &path.exact };
        spelling.marks & self.marks == self.marks && self.matches(&spelling.text, path.workspace_depth)
    }

    fn matches(&self, path: &str, workspace_depth: usize) -> bool {
        let Some(rest) = below(&self.base, path) else { return false };
        let (skipped, least_depth) = match self.start {
            Start::Base => (0, 0),
            Start::Anywhere => (0, workspace_depth + 1),
            Start::WorkspaceOrRoot => (workspace_depth, 0),
        };
        let mut walk = Walk::new(&self.parts);
        let mut names = names(rest).skip(skipped);
        let mut depth = 0;
        loop {
            let matched = walk.is_complete() && depth >= least_depth;
            match names.next() {
                Some(name) if !(matched && self.with_contents) => walk.step(name),
                _ => return matched,
            }
            depth += 1;
        }
    }

    fn lies_beneath(&self, folder: &Subject) -> bool {
        let Some(rest) = below(&self.base, folder.exact()) else {
            return below(folder.exact(), &self.base).is_some();
        };
        let mut walk = Walk::new(&self.parts);
        names(rest).for_each(|name| walk.step(name));
        walk.can_continue()
    }
}

/// The rest of `path`, empty or with a leading slash, if it is `folder` or inside it.
fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn names(path: &str) -> impl Iterator<Item = &str> {
    path.split(['/']).skip(1)
}

/// A Bloom filter of how names begin and end, which rules out most globs with one comparison.
type Marks = u128;

fn path_marks(path: &str) -> Marks {
    names(path).fold(0, |marks, name| marks | name_marks(name))
}

fn name_marks(name: &str) -> Marks {
    mark(name.as_bytes().first_chunk(), 0) | mark(name.as_bytes().last_chunk(), 1)
}

fn mark(bytes: Option<&[u8; 3]>, end: u8) -> Marks {
    bytes.map_or(0, |&[a, b, c]| 1 << (u32::from_le_bytes([a, b, c, end]).wrapping_mul(0x9e37_79b1) >> 25))
}
