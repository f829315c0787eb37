//! Glob patterns in the dialect of JavaScript's minimatch, which is the one that planners write.
//!
//! | Syntax | Matches |
//! |---|---|
//! | `*`, `?` | any characters, or one, within a name; a leading dot is not special |
//! | `**` | any number of folders; at the end, everything beneath |
//! | `[a-z]`, `[!a-z]`, `[[:digit:]]` | one character in the set, or not in it |
//! | `{a,b}`, `{1..9}` | each alternative |
//! | `@(a\|b)`, `?(…)`, `*(…)`, `+(…)`, `!(…)` | one of them, at most one, any number, at least one, none |
//! | a leading `!` | what the rest does not match |
//! | `\` | the next character itself |

mod braces;
mod name;

use crate::{Error, Result};
use name::NamePattern;

const MAX_PATTERN_BYTES: usize = 1024;

/// A compiled pattern.
pub struct Glob {
    negated: bool,
    alternatives: Vec<Vec<Segment>>,
}

enum Segment {
    AnyFolders,
    Name(NamePattern),
}

impl Glob {
    /// Compiles a pattern. Unbalanced brackets stand for themselves, so only an oversized pattern fails.
    pub fn new(pattern: &str) -> Result<Self> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(Error(format!("A glob can be at most {MAX_PATTERN_BYTES} bytes long.")));
        }
        let body = pattern.trim_start_matches('!');
        let alternatives = braces::expand(body)?.iter().map(|text| segments(text)).collect::<Result<_>>()?;
        Ok(Self { negated: (pattern.len() - body.len()) % 2 == 1, alternatives })
    }

    /// Whether the pattern matches the whole of a relative path.
    pub fn matches(&self, path: &str) -> bool {
        let names: Vec<&str> = path.split('/').collect();
        self.negated != self.alternatives.iter().any(|segments| matches(segments, &names))
    }
}

/// A list of patterns, which matches whatever one of them does.
pub struct Globs(Vec<Glob>);

impl Globs {
    /// Compiles each pattern.
    pub fn new(patterns: &[String]) -> Result<Self> {
        patterns.iter().map(|pattern| Glob::new(pattern)).collect::<Result<_>>().map(Self)
    }

    /// Whether any pattern matches the whole of a relative path.
    pub fn matches(&self, path: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(path))
    }
}

fn segments(pattern: &str) -> Result<Vec<Segment>> {
    let mut segments = Vec::new();
    let last = pattern.matches('/').count();
    for (index, text) in pattern.split('/').enumerate() {
        match text {
            "" if index != 0 && index != last => {}
            // `dir/**` does not match `dir` itself.
            "**" if index == last => {
                segments.extend([Segment::AnyFolders, Segment::Name(NamePattern::new("*")?)])
            }
            "**" => segments.push(Segment::AnyFolders),
            _ => segments.push(Segment::Name(NamePattern::new(text)?)),
        }
    }
    Ok(segments)
}

/// On a mismatch only the latest `**` takes one more name: an earlier one could gain nothing by doing so.
fn matches<'a>(mut segments: &'a [Segment], mut names: &'a [&'a str]) -> bool {
    let mut retry = None;
    loop {
        (segments, names) = match (segments, names) {
            ([], []) => return true,
            ([Segment::AnyFolders, Segment::Name(pattern)], [.., name]) => return pattern.matches(name),
            ([Segment::AnyFolders, rest @ ..], _) => *retry.insert((rest, names)),
            ([Segment::Name(pattern), rest @ ..], [name, others @ ..]) if pattern.matches(name) => {
                (rest, others)
            }
            _ => match retry {
                Some((rest, [_, others @ ..])) => *retry.insert((rest, others)),
                _ => return false,
            },
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_what_they_should_and_no_more() {
        let table: &[(&str, &[&str], &[&str])] = &[
            ("*.rs", &["a.rs", ".rs", ".a.rs"], &["src/a.rs", "a.rst", "A.RS"]),
            ("**/*.rs", &["a.rs", "x/.y/a.rs"], &["a.rs/b"]),
            ("src/**", &["src/a", "src/a/b"], &["src", "srcs/a"]),
            ("a/**/b/**/c", &["a/b/c", "a/x/b/b/y/c"], &["a/c", "a/b/c/d"]),
            ("a**b", &["ab", "axb"], &["a/b"]),
            ("a//b", &["a/b"], &["a"]),
            ("a/", &[], &["a", "a/b"]),
            ("?.txt", &["é.txt"], &[".txt", "ab.txt"]),
            ("[a-c]x", &["bx"], &["dx", "x"]),
            ("[!a-c]", &["d", "é"], &["a"]),
            ("[]a-]", &["]", "a", "-"], &["b"]),
            ("[[:digit:]x]", &["7", "x"], &["d"]),
            ("[a", &["[a"], &["a"]),
            (r"\*\[a]", &["*[a]"], &["xa"]),
            ("*.{js,t{s,sx}}", &["a.js", "a.tsx"], &["a.t"]),
            ("{src/**,lib}/a", &["src/a", "src/x/a", "lib/a"], &["lib/x/a"]),
            ("{a}{b,}", &["{a}b", "{a}"], &["ab"]),
            ("f{08..10}", &["f08", "f10"], &["f8", "f11"]),
            ("{c..a}", &["b"], &["d"]),
            ("*.@(js|ts)", &["a.js"], &["a.jsts", "a."]),
            ("a?(b)+(c|d)*(e)", &["ac", "abdcee"], &["ab", "abbc"]),
            ("**/!(*.test).js", &["a.js", "x/test.js"], &["a.test.js"]),
            ("+(a", &["+(a"], &["a"]),
            ("!*.rs", &["a.js", "x/a.rs"], &["a.rs"]),
            ("!!a", &["a"], &["b"]),
            ("", &[], &["a"]),
        ];
        for (pattern, matching, others) in table {
            let glob = Glob::new(pattern).unwrap();
            matching.iter().for_each(|path| assert!(glob.matches(path), "{pattern} misses {path}"));
            others.iter().for_each(|path| assert!(!glob.matches(path), "{pattern} matches {path}"));
        }
    }

    #[test]
    fn many_wildcards_do_not_backtrack_without_end() {
        assert!(!Glob::new(&("*a".repeat(100) + "b")).unwrap().matches(&"a".repeat(250)));
        assert!(!Glob::new(&("**/a/".repeat(100) + "b")).unwrap().matches(&"a/".repeat(250)));
        assert!(!Glob::new("+(+(a|aa)|a)b").unwrap().matches(&"a".repeat(100)));
    }

    #[test]
    fn oversized_patterns_are_refused() {
        for pattern in ["a".repeat(1025), "{a,b}".repeat(11), "{1..999999999}".into(), "@(a)".repeat(5)] {
            assert!(Glob::new(&pattern).is_err(), "{pattern}");
        }
    }
}
