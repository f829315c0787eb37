//! A URL's path, in each way that a server might read it. A grant must cover them all, and a restriction any one.

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

use super::Reach;
use crate::glob::{Part, Walk, fold};

/// A longer path is not read, and so may lead anywhere.
const MAX_BYTES: usize = 8192;

/// What stands between the slashes, decoded. After a final slash comes an empty name.
type Names = Vec<String>;

/// What some servers do to a path and others do not, in the order in which they would.
const HABITS: [fn(&[String]) -> Names; 6] =
    [compose, drop_parameters, split_at_slashes, drop_parameters, end_early, tidy];

/// The plain reading comes first. There are none if the path may lead anywhere.
pub(super) struct Readings(Vec<Names>);

impl Readings {
    pub const ANY: Readings = Readings(Vec::new());

    pub fn of(path: &str) -> Readings {
        Readings::read(path).unwrap_or(Readings::ANY)
    }

    fn read(path: &str) -> Option<Readings> {
        let names = path.strip_prefix('/').filter(|_| path.len() <= MAX_BYTES)?.split('/');
        let decode = |name| Some(percent_decode_str(name).decode_utf8().ok()?.into_owned());
        let mut readings = vec![names.map(decode).collect::<Option<Names>>()?];
        for habit in HABITS {
            for reading in readings.iter().map(|names| habit(names)).collect::<Vec<_>>() {
                if !readings.contains(&reading) {
                    readings.push(reading);
                }
            }
        }
        (!readings.iter().flatten().any(|name| may_lead_anywhere(name))).then_some(Readings(readings))
    }
}

/// A hidden `..`, a backslash, a control character, or an escape that is left after decoding.
fn may_lead_anywhere(name: &str) -> bool {
    let is_escape = |rest: &str| {
        let digits =
            |text: &str, count| text.bytes().take(count).filter(u8::is_ascii_hexdigit).count() == count;
        digits(rest, 2) || rest.strip_prefix(['u', 'U']).is_some_and(|rest| digits(rest, 4))
    };
    (name.contains("..") && name.chars().all(is_padding))
        || name.contains(|c: char| c == '\\' || c.is_control())
        || name.split('%').skip(1).any(is_escape)
}

fn is_padding(c: char) -> bool {
    c == '.' || c.is_whitespace()
}

fn compose(names: &[String]) -> Names {
    names.iter().map(|name| name.nfkc().collect()).collect()
}

fn drop_parameters(names: &[String]) -> Names {
    names.iter().filter_map(|name| name.split(';').next()).map(String::from).collect()
}

fn split_at_slashes(names: &[String]) -> Names {
    names.iter().flat_map(|name| name.split('/')).map(String::from).collect()
}

fn end_early(names: &[String]) -> Names {
    let mut kept = Names::new();
    for name in names {
        let cut = name.split_once([';', '?', '#']);
        kept.push(cut.map_or(name.as_str(), |(start, _)| start).into());
        if cut.is_some() {
            break;
        }
    }
    kept
}

/// Trims each name, and merges the slashes around those that are left empty.
fn tidy(names: &[String]) -> Names {
    let trimmed = names.iter().map(|name| name.trim_start().trim_end_matches(is_padding)).enumerate();
    trimmed
        .filter(|(at, name)| !name.is_empty() || at + 1 == names.len())
        .map(|(_, name)| name.into())
        .collect()
}

#[derive(Debug, PartialEq)]
pub(crate) struct PathPattern {
    /// The glob's own readings, so that it can spell out a `%2F` or a `;`. The plain one comes first.
    narrow: Vec<Vec<Part>>,
    /// Those in either letter case, each with all that lies beneath it.
    wide: Vec<Vec<Part>>,
}

impl PathPattern {
    pub(super) fn parse(text: &str) -> Result<PathPattern, String> {
        if !text.starts_with('/') {
            return Err("its path does not start with `/`; add one".into());
        } else if text.contains("//") || text.split('/').any(|name| matches!(name, "." | "..")) {
            return Err("its path has `//`, `.` or `..`; write the path that this leads to".into());
        }
        let decoded = percent_decode_str(text).decode_utf8_lossy();
        let is_glob_syntax = decoded.contains(['[', '?']) || decoded.matches('*').ne(text.matches('*'));
        let Some(Readings(readings)) = Readings::read(text).filter(|_| !is_glob_syntax) else {
            return Err(
                "its path has a `[`, or an escape that servers read differently; put `*` in its place".into(),
            );
        };
        let (mut narrow, mut wide) = (Vec::new(), Vec::new());
        for names in &readings {
            narrow.push(Part::parse_all(names.iter().map(String::as_str))?);
            for spelling in spellings(names) {
                let names = spelling.iter().map(String::as_str).filter(|name| !name.is_empty());
                wide.push(Part::parse_all(names.chain(["**"]))?);
            }
        }
        Ok(PathPattern { narrow, wide })
    }

    pub(super) fn covers(&self, Readings(readings): &Readings, reach: Reach) -> bool {
        let any = |globs: &[Vec<Part>], names: &Names| globs.iter().any(|parts| matches(parts, names, reach));
        match (reach, readings.split_first()) {
            (Reach::Narrow, None) => self.is_everything(),
            (Reach::Narrow, Some((plain, others))) => {
                self.narrow.first().is_some_and(|parts| matches(parts, plain, reach))
                    && others.iter().all(|names| any(&self.narrow, names))
            }
            (Reach::Wide, None) => true,
            (Reach::Wide, Some(_)) => {
                readings.iter().flat_map(|names| spellings(names)).any(|names| any(&self.wide, &names))
            }
        }
    }

    pub(super) fn is_everything(&self) -> bool {
        self.narrow == [[Part::AnyDepth]]
    }

    pub fn ends_in_slash(&self) -> bool {
        self.narrow.first().and_then(|parts| parts.last()) == Some(&Part::Literal("".into()))
    }

    /// Whether it surely covers all that `inner` does.
    pub(super) fn contains(&self, inner: &PathPattern, reach: Reach) -> bool {
        let ([own], [other]) = (self.narrow.as_slice(), inner.narrow.as_slice()) else {
            return self == inner;
        };
        match own.strip_suffix(&[Part::AnyDepth]) {
            Some(start) => other.starts_with(start),
            None => own == other || (reach == Reach::Wide && other.starts_with(own)),
        }
    }
}

fn spellings(names: &[String]) -> impl Iterator<Item = Names> {
    let folded: Names = names.iter().map(|name| fold(name).into_owned()).collect();
    (folded != names).then(|| names.to_vec()).into_iter().chain([folded])
}

/// A grant's `*` is never an empty name, as `/items/` is the whole collection and not one of its items.
fn matches(parts: &[Part], names: &[String], reach: Reach) -> bool {
    let mut walk = Walk::new(parts);
    for name in names {
        let suits_wildcard = reach == Reach::Wide || !name.is_empty();
        walk.step_where(|part| part.matches(name) && (suits_wildcard || matches!(part, Part::Literal(_))));
    }
    walk.is_complete()
}
