//! Glob syntax, and matching name by name in time linear in the path.

use std::borrow::Cow;

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

const MAX_BYTES: usize = 1024;
const MAX_ALTERNATIVES: usize = 256;
/// [`Walk`] keeps one bit for each part, and one for the end.
const MAX_PARTS: usize = 63;

/// What stands between two slashes of a glob.
#[derive(Debug, PartialEq)]
pub(crate) enum Part {
    Literal(Box<str>),
    Prefix(Box<str>),
    Suffix(Box<str>),
    Pattern(Box<glob::Pattern>),
    /// `**`: any number of names.
    AnyDepth,
}

impl Part {
    pub fn parse(text: &str) -> Result<Part, String> {
        Ok(if is_literal(text) {
            Part::Literal(text.into())
        } else if text == "**" {
            Part::AnyDepth
        } else if text.contains("**") {
            return Err("`**` must stand alone between slashes; write `**/*.txt` or `dir/**`".into());
        } else if let Some(prefix) = text.strip_suffix('*').filter(|rest| is_literal(rest)) {
            Part::Prefix(prefix.into())
        } else if let Some(suffix) = text.strip_prefix('*').filter(|rest| is_literal(rest)) {
            Part::Suffix(suffix.into())
        } else {
            let pattern = glob::Pattern::new(&text.replace("[^", "[!")).map_err(|_| UNCLOSED_CLASS)?;
            Part::Pattern(Box::new(pattern))
        })
    }

    /// Parses the names of a glob, of which [`Walk`] can take only so many.
    pub fn parse_all<'a>(names: impl Iterator<Item = &'a str>) -> Result<Vec<Part>, String> {
        let mut parts = names.map(Part::parse).collect::<Result<Vec<_>, _>>()?;
        parts.dedup_by(|a, b| matches!((a, b), (Part::AnyDepth, Part::AnyDepth)));
        if parts.len() > MAX_PARTS {
            return Err(format!("it is more than {MAX_PARTS} names deep; shorten it with `**`"));
        }
        Ok(parts)
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Part::Literal(literal) => name == &**literal,
            Part::Prefix(prefix) => name.starts_with(&**prefix),
            Part::Suffix(suffix) => name.ends_with(&**suffix),
            Part::Pattern(pattern) => pattern.matches(name),
            Part::AnyDepth => true,
        }
    }
}

const UNCLOSED_CLASS: &str = "a `[` is not closed; write `[[]` for the character itself";

pub(crate) fn is_literal(text: &str) -> bool {
    !text.bytes().any(|byte| matches!(byte, b'*' | b'?' | b'['))
}

/// Every place in a glob that the names so far can have led to, so that nothing backtracks.
pub(crate) struct Walk<'g> {
    parts: &'g [Part],
    places: u64,
}

impl<'g> Walk<'g> {
    pub fn new(parts: &'g [Part]) -> Self {
        let mut walk = Walk { parts, places: 0 };
        walk.reach(0);
        walk
    }

    pub fn step(&mut self, name: &str) {
        self.step_where(|part| part.matches(name));
    }

    /// Takes one name, which `**` matches, and the other parts if `matches` says so.
    pub fn step_where(&mut self, matches: impl Fn(&Part) -> bool) {
        let mut from = std::mem::take(&mut self.places);
        while from != 0 {
            let place = from.trailing_zeros() as usize;
            from &= from - 1;
            match self.parts.get(place) {
                Some(Part::AnyDepth) => self.reach(place),
                Some(part) if matches(part) => self.reach(place + 1),
                _ => {}
            }
        }
    }

    /// Whether the names so far match the whole glob.
    pub fn is_complete(&self) -> bool {
        self.places >> self.parts.len() != 0
    }

    /// Whether further names could match.
    pub fn can_continue(&self) -> bool {
        self.places & !(1 << self.parts.len()) != 0
    }

    fn reach(&mut self, place: usize) {
        let may_skip = matches!(self.parts.get(place), Some(Part::AnyDepth));
        self.places |= if may_skip { 0b11 } else { 0b1 } << place;
    }
}

/// Splits off a leading `!`, and says whether there was one.
pub(crate) fn split_exclusion(glob: &str) -> (bool, &str) {
    glob.strip_prefix('!').map_or((false, glob), |rest| (true, rest))
}

pub(crate) const ONLY_EXCLUSIONS: &str =
    "a list of only `!` exclusions matches nothing; add what they are taken from";

/// The message for a glob with a `problem`.
pub(crate) fn invalid(glob: &str, problem: &str) -> String {
    format!("invalid glob `{glob}`: {problem}")
}

/// Checks a glob's characters, and spells out each choice that its `{a,b}` groups offer.
pub(crate) fn alternatives(glob: &str) -> Result<Vec<String>, String> {
    if glob.is_empty() {
        return Err("it is empty; write `**` for everything".into());
    } else if glob.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes; split it"));
    } else if glob.starts_with(['“', '‘', '„']) {
        return Err("YAML does not read curly quotes as quotes; use straight ones".into());
    } else if glob.contains('\\') {
        return Err("it has a backslash; separate folders with `/`, and write `[*]` for a literal `*`".into());
    }
    let (mut pending, mut done) = (vec![glob.to_owned()], Vec::new());
    while let Some(text) = pending.pop() {
        match first_group(&text)? {
            Some((before, choices, after)) => {
                pending.extend(choices.iter().rev().map(|choice| [before, choice.trim(), after].concat()));
            }
            None if text.trim() != text || text.contains(char::is_control) => {
                return Err(
                    "it has a stray space or line break; remove that, or write `[ ]` for a space".into()
                );
            }
            None => done.push(text),
        }
        if pending.len() + done.len() > MAX_ALTERNATIVES {
            return Err(format!("its braces give more than {MAX_ALTERNATIVES} choices; split it"));
        }
    }
    Ok(done)
}

/// The text before a brace group, its choices, and the text after it.
type Group<'a> = (&'a str, Vec<&'a str>, &'a str);

fn first_group(text: &str) -> Result<Option<Group<'_>>, String> {
    const UNPAIRED: &str =
        "braces must pair up around choices, as in `{a,b}`; write `[{]` for the character itself";
    let (mut depth, mut open, mut start, mut choices) = (0, 0, 0, Vec::new());
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, depth) {
            (b'[', _) => {
                // The first character of a class is a member, even if it is `]`.
                if let Some((_, b'!' | b'^')) = bytes.next() {
                    bytes.next();
                }
                bytes.find(|(_, byte)| *byte == b']').ok_or(UNCLOSED_CLASS)?;
            }
            (b'{', 0) => (depth, open, start) = (1, at, at + 1),
            (b'{', _) => depth += 1,
            (b',', 1) => choices.push(&text[std::mem::replace(&mut start, at + 1)..at]),
            (b'}', 1) if !choices.is_empty() => {
                choices.push(&text[start..at]);
                return Ok(Some((&text[..open], choices, &text[at + 1..])));
            }
            (b'}', 0 | 1) => return Err(UNPAIRED.into()),
            (b'}', _) => depth -= 1,
            _ => {}
        }
    }
    if depth == 0 { Ok(None) } else { Err(UNPAIRED.into()) }
}

/// One spelling for all texts that differ only in letter case or Unicode form.
pub(crate) fn fold(text: &str) -> Cow<'_, str> {
    if !text.is_ascii() {
        Cow::Owned(text.nfd().default_case_fold().nfc().collect())
    } else if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        Cow::Owned(text.to_ascii_lowercase())
    } else {
        Cow::Borrowed(text)
    }
}
