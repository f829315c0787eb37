//! Compiles a pattern so that no match can span lines, which lets a whole buffer be searched at once.

use paperclip_tool::{Error, Result};
use regex_automata::meta::{Config, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{
    Class, ClassBytes, ClassBytesRange, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look, Repetition,
};

const MAX_PATTERN_BYTES: usize = 16 * 1024;
const MAX_NESTING: u32 = 64;
const MAX_COMPILED_BYTES: usize = 4 << 20;

/// Compiles a regular expression, or with `fixed` a plain string.
pub fn compile(pattern: &str, fixed: bool, ignore_case: bool) -> Result<Regex> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(Error(format!("A pattern can be at most {MAX_PATTERN_BYTES} bytes long.")));
    }
    let source = if fixed { regex_syntax::escape(pattern) } else { pattern.to_owned() };
    let mut parser = ParserBuilder::new();
    parser.case_insensitive(ignore_case).multi_line(true).crlf(true).utf8(false).nest_limit(MAX_NESTING);
    let parsed = parser.build().parse(&source);
    let parsed =
        parsed.map_err(|error| Error(format!("{error}\nTo search for this very text, set fixedString.")))?;
    let config = Config::new()
        .utf8_empty(false)
        .which_captures(WhichCaptures::Implicit)
        .nfa_size_limit(Some(MAX_COMPILED_BYTES));
    let regex = Regex::builder().configure(config).build_from_hir(&within_a_line(parsed)?);
    regex.map_err(|_| "The pattern is too large once compiled. Use smaller repetition counts.".into())
}

fn within_a_line(hir: Hir) -> Result<Hir> {
    let each = |parts: Vec<Hir>| parts.into_iter().map(within_a_line).collect::<Result<_>>();
    Ok(match hir.into_kind() {
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(text) if text.0.contains(&b'\n') => {
            return Err("The pattern holds a newline, but a match must lie within one line.".into());
        }
        HirKind::Literal(text) => Hir::literal(text.0),
        HirKind::Class(mut class) => {
            match &mut class {
                Class::Unicode(set) => {
                    set.difference(&ClassUnicode::new([ClassUnicodeRange::new('\n', '\n')]))
                }
                Class::Bytes(set) => set.difference(&ClassBytes::new([ClassBytesRange::new(b'\n', b'\n')])),
            }
            Hir::class(class)
        }
        HirKind::Look(Look::Start) => Hir::look(Look::StartCRLF),
        HirKind::Look(Look::End) => Hir::look(Look::EndCRLF),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Repetition(repeated) => {
            Hir::repetition(Repetition { sub: Box::new(within_a_line(*repeated.sub)?), ..repeated })
        }
        HirKind::Capture(group) => within_a_line(*group.sub)?,
        HirKind::Concat(parts) => Hir::concat(each(parts)?),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_stay_within_a_line() {
        for pattern in [r"a\sb", "a[^x]+b", "(?s)a.b", r"(?-u)a(\W|x)b"] {
            let regex = compile(pattern, false, false).unwrap();
            assert!(regex.is_match("a b") && !regex.is_match("a\nb"), "{pattern}");
        }
        assert!(compile(r"\Ab\z", false, false).unwrap().is_match("a\r\nb\r\nc"));
    }

    #[test]
    fn options_change_how_the_pattern_is_read() {
        assert!(compile("É(.", true, true).unwrap().is_match("é(."));
        assert!(!compile("a.", true, false).unwrap().is_match("ab A."));
    }

    #[test]
    fn bad_patterns_are_explained() {
        let (long, deep) = ("a".repeat(20_000), "(".repeat(99) + &")".repeat(99));
        for (pattern, advice) in [
            ("f(", "fixedString"),
            (r"a\nb", "one line"),
            (r"\w{9999}", "too large"),
            (&long, "at most"),
            (&deep, "nested"),
        ] {
            assert!(compile(pattern, false, false).unwrap_err().0.contains(advice), "{pattern}");
        }
    }
}
