//! Checks JSON against RFC 8259 and notes where each key and value stands.

use std::borrow::Cow;

use super::{Node, skip_space, strings};
use crate::Refusal;
use crate::refusal::{Code, place, quote};

/// The host's own JSON parser goes no deeper, whatever the limits say.
const DEEPEST: u32 = 127;

/// Why a text is not JSON. It is cheap to make, since prose is full of near-JSON.
pub(crate) struct Fault {
    pub(crate) at: usize,
    code: Code,
    problem: Cow<'static, str>,
}

impl Fault {
    /// False for real JSON that breaks one of our stricter rules.
    pub(crate) fn is_syntax(&self) -> bool {
        matches!(self.code, Code::Malformed | Code::CutOff)
    }

    #[cold]
    pub(crate) fn refusal(self, text: &str) -> Refusal {
        self.code.because(self.problem.into()).within(&place(text, self.at))
    }
}

pub(super) fn parse(text: &str, at: usize, depth: u32) -> Result<Vec<Node>, Fault> {
    let mut parser = Parser { text, at, nodes: Vec::with_capacity(32), keys: Vec::with_capacity(16) };
    parser.value(depth.min(DEEPEST)).map_err(|fault| *fault)?;
    Ok(parser.nodes)
}

/// Sorts the names, because no hash has a secret seed here to keep its worst case away.
pub(crate) fn find_duplicate<'a>(names: &'a mut [Cow<str>]) -> Option<&'a str> {
    names.sort_unstable_by(|left, right| left.len().cmp(&right.len()).then_with(|| left.cmp(right)));
    names.iter().zip(names.iter().skip(1)).find(|(left, right)| left == right).map(|(name, _)| &**name)
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    nodes: Vec<Node>,
    /// The keys of every object that is still open.
    keys: Vec<Cow<'a, str>>,
}

/// Boxed, so that success fits in a register.
type Step = Result<(), Box<Fault>>;

impl Parser<'_> {
    fn value(&mut self, depth: u32) -> Step {
        self.at = skip_space(self.text, self.at);
        let index = self.nodes.len();
        self.nodes.push(Node { start: self.at as u32, end: 0, inner_nodes: 0 });
        match self.peek() {
            Some(b'{' | b'[') if depth == 0 => {
                self.fail(Code::TooDeep, "the JSON nests too deeply; flatten it")
            }
            Some(b'{') => self.object(depth - 1),
            Some(b'[') => self.array(depth - 1),
            Some(b'"') => self.string(),
            Some(b'-' | b'0'..=b'9') => self.number(),
            Some(b't') => self.word("true"),
            Some(b'f') => self.word("false"),
            _ => self.word("null"),
        }?;
        let inner_nodes = (self.nodes.len() - index - 1) as u32;
        if let Some(node) = self.nodes.get_mut(index) {
            (node.end, node.inner_nodes) = (self.at as u32, inner_nodes);
        }
        Ok(())
    }

    fn object(&mut self, depth: u32) -> Step {
        let (start, outer_keys) = (self.at, self.keys.len());
        self.at += 1;
        let mut is_closed = self.token(b'}');
        while !is_closed {
            self.key()?;
            if !self.token(b':') {
                return self.malformed("the JSON needs `:` after a key");
            }
            self.value(depth)?;
            is_closed = !self.token(b',');
            if is_closed && !self.token(b'}') {
                return self.malformed("the JSON needs `,` or `}` here");
            }
        }
        if let Some(key) = self.keys.get_mut(outer_keys..).and_then(find_duplicate) {
            let problem = format!("this object has the key {} twice; give it once", quote(key)).into();
            return Err(Box::new(Fault { at: start, code: Code::DuplicateKey, problem }));
        }
        self.keys.truncate(outer_keys);
        Ok(())
    }

    fn key(&mut self) -> Step {
        let start = skip_space(self.text, self.at);
        self.at = start;
        if self.peek() != Some(b'"') {
            return self.malformed("the JSON needs a key in double quotes here");
        }
        self.string()?;
        self.nodes.push(Node { start: start as u32, end: self.at as u32, inner_nodes: 0 });
        self.keys.push(strings::decode(self.text.get(start + 1..self.at - 1).unwrap_or_default()));
        Ok(())
    }

    fn array(&mut self, depth: u32) -> Step {
        self.at += 1;
        let mut is_closed = self.token(b']');
        while !is_closed {
            self.value(depth)?;
            is_closed = !self.token(b',');
            if is_closed && !self.token(b']') {
                return self.malformed("the JSON needs `,` or `]` here");
            }
        }
        Ok(())
    }

    fn string(&mut self) -> Step {
        self.at += 1;
        loop {
            self.at = strings::skip_plain(self.text.as_bytes(), self.at);
            match self.text.as_bytes().get(self.at..).unwrap_or_default() {
                [b'"', ..] => break,
                [b'\\', escape @ ..] => match strings::unescape(escape) {
                    Some((_, length)) => self.at += 1 + length,
                    None => return self.bad_escape(escape),
                },
                _ => return self.malformed(r"a JSON string holds a control character; escape it, as in \n"),
            }
        }
        self.at += 1;
        Ok(())
    }

    #[cold]
    fn bad_escape(&mut self, escape: &[u8]) -> Step {
        // The longest escape, a surrogate pair, has 11 bytes after its backslash.
        if escape.len() < 11 && !escape.contains(&b'"') {
            self.at = self.text.len();
        } else if strings::code_unit(escape).is_some() {
            return self
                .fail(Code::BadEncoding, "this is half of a surrogate pair; write the whole character");
        }
        self.malformed(r"JSON has no such escape; write a backslash as \\")
    }

    fn number(&mut self) -> Step {
        self.eat(b'-');
        if !self.eat(b'0') {
            self.digits()?;
        }
        if self.eat(b'.') {
            self.digits()?;
        }
        if self.eat(b'e') || self.eat(b'E') {
            if !self.eat(b'+') {
                self.eat(b'-');
            }
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Step {
        let start = self.at;
        while matches!(self.peek(), Some(b'0'..=b'9')) {
            self.at += 1;
        }
        if self.at == start { self.malformed("a JSON number needs a digit here") } else { Ok(()) }
    }

    fn word(&mut self, word: &str) -> Step {
        if word.bytes().all(|byte| self.eat(byte)) {
            return Ok(());
        }
        self.malformed("the JSON needs a value here: a \"string\", number, list, object, true, false or null")
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn token(&mut self, byte: u8) -> bool {
        self.at = skip_space(self.text, self.at);
        self.eat(byte)
    }

    #[cold]
    fn malformed(&self, problem: &'static str) -> Step {
        match self.peek() {
            Some(_) => self.fail(Code::Malformed, problem),
            None => self.fail(Code::CutOff, "the JSON stops before its end; send all of it"),
        }
    }

    #[cold]
    fn fail(&self, code: Code, problem: &'static str) -> Step {
        Err(Box::new(Fault { at: self.at, code, problem: problem.into() }))
    }
}
