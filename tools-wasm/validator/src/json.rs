//! Strict JSON, read in place.
//!
//! General parsers keep the last of two equal keys, round large integers and forget where a value stood.
//! This one refuses the first and keeps every value's own text, so arguments go on byte for byte.

mod parser;
mod strings;

use std::borrow::Cow;

pub(crate) use parser::{Fault, find_duplicate};
pub(crate) use strings::push_escaped;

use crate::Limits;
use crate::refusal::{Code, Result, place};

/// One checked JSON value within a text.
pub(crate) struct Document<'a> {
    text: &'a str,
    nodes: Vec<Node>,
}

/// A key or a value. The nodes inside it follow it directly.
#[derive(Clone, Copy)]
struct Node {
    start: u32,
    end: u32,
    inner_nodes: u32,
}

impl<'a> Document<'a> {
    /// Parses the value that starts at `start`, and ignores what follows it.
    pub(crate) fn parse(text: &'a str, start: usize, limits: Limits) -> std::result::Result<Self, Fault> {
        Ok(Self { text, nodes: parser::parse(text, start, limits.depth)? })
    }

    pub(crate) fn root(&self) -> Json<'_> {
        Json { text: self.text, nodes: &self.nodes }
    }

    /// The offset just past the value.
    pub(crate) fn end(&self) -> usize {
        self.nodes.first().map_or(0, |node| node.end as usize)
    }
}

/// A value in a [`Document`]. What is absent reads as null, so look-ups chain.
#[derive(Clone, Copy, Default)]
pub(crate) struct Json<'a> {
    text: &'a str,
    nodes: &'a [Node],
}

impl<'a> Json<'a> {
    /// The value as it was written.
    #[inline(never)]
    pub(crate) fn raw(self) -> &'a str {
        self.nodes
            .first()
            .and_then(|node| self.text.get(node.start as usize..node.end as usize))
            .unwrap_or("null")
    }

    fn first_byte(self) -> u8 {
        self.nodes
            .first()
            .and_then(|node| self.text.as_bytes().get(node.start as usize))
            .map_or(b'n', |it| *it)
    }

    pub(crate) fn is_null(self) -> bool {
        self.first_byte() == b'n'
    }

    pub(crate) fn is_true(self) -> bool {
        self.first_byte() == b't'
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self.first_byte(), b'-' | b'0'..=b'9')
    }

    pub(crate) fn is_string(self) -> bool {
        self.first_byte() == b'"'
    }

    pub(crate) fn is_object(self) -> bool {
        self.first_byte() == b'{'
    }

    pub(crate) fn is_array(self) -> bool {
        self.first_byte() == b'['
    }

    /// Null, false, or an empty string, list or object: all are ways in which vendors say "nothing".
    #[inline(never)]
    pub(crate) fn is_blank(self) -> bool {
        match self.first_byte() {
            b'{' | b'[' => self.nodes.len() == 1,
            b'"' => self.raw().len() == 2,
            byte => matches!(byte, b'n' | b'f'),
        }
    }

    #[inline(never)]
    pub(crate) fn index(self) -> Option<u32> {
        self.raw().parse().ok()
    }

    /// A string's content. Anything else reads as empty.
    #[inline(never)]
    pub(crate) fn text(self) -> Cow<'a, str> {
        strings::decode(strings::unquote(self.raw()))
    }

    /// Recognising a format takes dozens of these, so most keys are passed over by their first letter.
    #[inline(never)]
    pub(crate) fn get(self, key: &str) -> Self {
        let mut rest = self.children_if(self.is_object()).0.nodes;
        let initial = key.as_bytes().first();
        while let [name, value, inside @ ..] = rest {
            let letter = self.text.as_bytes().get(name.start as usize + 1);
            if (letter == initial || letter == Some(&b'\\'))
                && strings::equals(Self { nodes: rest, ..self }.raw(), key)
            {
                return Self {
                    nodes: rest.get(1..2 + value.inner_nodes as usize).unwrap_or_default(),
                    ..self
                };
            }
            rest = inside.get(value.inner_nodes as usize..).unwrap_or_default();
        }
        Self::default()
    }

    /// Whether this is a string that holds the ASCII word.
    #[inline(never)]
    pub(crate) fn is(self, word: &str) -> bool {
        strings::equals(self.raw(), word)
    }

    /// Where the value stands, for a refusal.
    pub(crate) fn place(self) -> String {
        place(self.text, self.nodes.first().map_or(0, |node| node.start as usize))
    }

    pub(crate) fn has(self, key: &str) -> bool {
        !self.get(key).nodes.is_empty()
    }

    /// This value, or `other` in place of null.
    pub(crate) fn or(self, other: Self) -> Self {
        if self.is_null() { other } else { self }
    }

    /// An object's keys and values.
    pub(crate) fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children_if(self.is_object());
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    /// A list's items, or else this value alone.
    pub(crate) fn each(self) -> Siblings<'a> {
        if self.is_array() { self.children_if(true) } else { Siblings(self) }
    }

    /// The objects listed under a key. Any other shape is refused, since skipping it could lose a call.
    pub(crate) fn objects(self, key: &str) -> Result<Siblings<'a>> {
        let list = self.get(key);
        if list.is_null() || list.is_array() && list.each().all(Self::is_object) {
            return Ok(list.children_if(true));
        }
        Code::Malformed.refuse(format!("`{key}` is not a list of objects; send the response unchanged"))
    }

    /// This value and every key and value inside it.
    pub(crate) fn descendants(self) -> impl Iterator<Item = Self> {
        (0..self.nodes.len())
            .filter_map(move |at| Siblings(Self { nodes: self.nodes.get(at..)?, ..self }).next())
    }

    fn children_if(self, wanted: bool) -> Siblings<'a> {
        Siblings(Self { nodes: self.nodes.get(1..).filter(|_| wanted).unwrap_or_default(), ..self })
    }
}

/// Values that follow one another.
pub(crate) struct Siblings<'a>(Json<'a>);

impl<'a> Iterator for Siblings<'a> {
    type Item = Json<'a>;

    fn next(&mut self) -> Option<Json<'a>> {
        let (nodes, rest) = self.0.nodes.split_at_checked(self.0.nodes.first()?.inner_nodes as usize + 1)?;
        self.0.nodes = rest;
        Some(Json { nodes, ..self.0 })
    }
}

/// The first offset from `at` on that is not white space.
pub(crate) fn skip_space(text: &str, mut at: usize) -> usize {
    while matches!(text.as_bytes().get(at), Some(b' ' | b'\n' | b'\r' | b'\t')) {
        at += 1;
    }
    at
}

/// Whether an object, or a list that begins with one, starts at `at`.
pub(crate) fn opens_object(text: &str, at: usize) -> bool {
    match text.as_bytes().get(at) {
        Some(b'[') => matches!(text.as_bytes().get(skip_space(text, at + 1)), Some(b'{') | None),
        byte => byte == Some(&b'{'),
    }
}
