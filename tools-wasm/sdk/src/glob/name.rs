//! Matches one file name. It tracks every position that the pattern so far can reach, so it never backtracks.

use crate::{Error, Result};

const MAX_GROUPS: usize = 4;

/// The part of a glob between two slashes.
pub struct NamePattern(Vec<Token>);

enum Token {
    Literal(String),
    Star,
    Set {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
    /// The mark before the parenthesis, and the choices inside it.
    Group(char, Vec<Vec<Token>>),
}

impl NamePattern {
    /// Compiles a pattern that has no slashes or brace groups.
    pub fn new(pattern: &str) -> Result<Self> {
        let groups = ["@(", "?(", "*(", "+(", "!("].iter().map(|opening| pattern.matches(opening).count());
        if groups.sum::<usize>() > MAX_GROUPS {
            return Err(Error(format!(
                "A glob can have at most {MAX_GROUPS} groups such as @(a|b) in one name."
            )));
        }
        Ok(Self(parse(pattern, &[]).0))
    }

    /// Whether the pattern matches the whole name.
    pub fn matches(&self, name: &str) -> bool {
        match self.0.as_slice() {
            [Token::Star] => true,
            [Token::Literal(text)] => name == text,
            [Token::Star, Token::Literal(text)] => name.ends_with(text.as_str()),
            tokens => advance(tokens, name, vec![0]).contains(&name.len()),
        }
    }
}

/// Parses up to the first of `stops`, and returns the text from there on.
fn parse<'a>(mut text: &'a str, stops: &[char]) -> (Vec<Token>, &'a str) {
    let mut tokens = Vec::new();
    while !text.starts_with(stops) {
        if let Some((token, rest)) = wildcard(text) {
            tokens.push(token);
            text = rest;
            continue;
        }
        let Some((character, rest)) = literal(text) else { break };
        match tokens.last_mut() {
            Some(Token::Literal(run)) => run.push(character),
            _ => tokens.push(Token::Literal(character.into())),
        }
        text = rest;
    }
    (tokens, text)
}

fn wildcard(text: &str) -> Option<(Token, &str)> {
    let (mark, rest) = text.split_at_checked(1)?;
    group(mark, rest).or_else(|| match mark {
        "*" => Some((Token::Star, rest)),
        "?" => Some((Token::Set { negated: true, ranges: Vec::new() }, rest)),
        "[" => set(rest),
        _ => None,
    })
}

fn literal(text: &str) -> Option<(char, &str)> {
    let mut characters = text.strip_prefix('\\').filter(|rest| !rest.is_empty()).unwrap_or(text).chars();
    Some((characters.next()?, characters.as_str()))
}

fn group<'a>(mark: &str, text: &'a str) -> Option<(Token, &'a str)> {
    let mark = mark.chars().find(|mark| matches!(mark, '@' | '?' | '*' | '+' | '!'))?;
    let mut text = text.strip_prefix('(')?;
    let mut choices = Vec::new();
    loop {
        let (choice, rest) = parse(text, &['|', ')']);
        choices.push(choice);
        if let Some(rest) = rest.strip_prefix(')') {
            return Some((Token::Group(mark, choices), rest));
        }
        text = rest.strip_prefix('|')?;
    }
}

fn set(text: &str) -> Option<(Token, &str)> {
    const CLASSES: [(&str, &[(char, char)]); 7] = [
        ("[:alnum:]", &[('0', '9'), ('A', 'Z'), ('a', 'z')]),
        ("[:alpha:]", &[('A', 'Z'), ('a', 'z')]),
        ("[:digit:]", &[('0', '9')]),
        ("[:lower:]", &[('a', 'z')]),
        ("[:space:]", &[('\t', '\r'), (' ', ' ')]),
        ("[:upper:]", &[('A', 'Z')]),
        ("[:xdigit:]", &[('0', '9'), ('A', 'F'), ('a', 'f')]),
    ];
    let (negated, mut text) = text.strip_prefix(['!', '^']).map_or((false, text), |rest| (true, rest));
    let mut ranges = Vec::new();
    loop {
        if let Some(rest) = text.strip_prefix(']').filter(|_| !ranges.is_empty()) {
            return Some((Token::Set { negated, ranges }, rest));
        }
        if let Some((rest, class)) =
            CLASSES.iter().find_map(|(name, class)| Some((text.strip_prefix(name)?, class)))
        {
            ranges.extend_from_slice(class);
            text = rest;
            continue;
        }
        let (low, rest) = literal(text)?;
        let (high, rest) = match rest.strip_prefix('-') {
            Some(bound) if !bound.starts_with(']') => literal(bound)?,
            _ => (low, rest),
        };
        ranges.push((low, high));
        text = rest;
    }
}

/// Where `tokens` can end in `name`, having started at any of `positions`. Both lists ascend.
fn advance(mut tokens: &[Token], name: &str, mut positions: Vec<usize>) -> Vec<usize> {
    while let [token, following @ ..] = tokens {
        match token {
            Token::Literal(text) => step(name, &mut positions, |rest| rest.strip_prefix(text.as_str())),
            Token::Set { negated, ranges } => step(name, &mut positions, |rest| {
                rest.strip_prefix(|next| {
                    *negated != ranges.iter().any(|&(low, high)| (low..=high).contains(&next))
                })
            }),
            Token::Star => positions = onwards(name, positions.first()),
            Token::Group('!', choices) => {
                let excluded =
                    |at| advance(following, name, choose(choices, name, &[at])).contains(&name.len());
                positions = onwards(name, positions.iter().find(|&&at| !excluded(at)));
            }
            Token::Group(mark, choices) => {
                let mut fresh = choose(choices, name, &positions);
                if matches!(mark, '@' | '+') {
                    positions.clear();
                }
                while merge(&mut positions, &mut fresh) && matches!(mark, '*' | '+') {
                    fresh = choose(choices, name, &fresh);
                }
            }
        }
        tokens = following;
    }
    positions
}

/// Moves each position past what `consume` takes there, and drops those where it fails.
fn step(name: &str, positions: &mut Vec<usize>, consume: impl Fn(&str) -> Option<&str>) {
    positions.retain_mut(|at| {
        name.get(*at..).and_then(&consume).map(|rest| *at = name.len() - rest.len()).is_some()
    });
}

fn onwards(name: &str, first: Option<&usize>) -> Vec<usize> {
    first.map_or(Vec::new(), |&first| (first..=name.len()).filter(|&at| name.is_char_boundary(at)).collect())
}

fn choose(choices: &[Vec<Token>], name: &str, positions: &[usize]) -> Vec<usize> {
    let mut ends = Vec::new();
    for choice in choices {
        merge(&mut ends, &mut advance(choice, name, positions.to_vec()));
    }
    ends
}

/// Adds `fresh` to `positions`, keeps in it only those that were new, and says whether there were any.
fn merge(positions: &mut Vec<usize>, fresh: &mut Vec<usize>) -> bool {
    fresh.retain(|&at| positions.binary_search(&at).map_err(|index| positions.insert(index, at)).is_err());
    !fresh.is_empty()
}
