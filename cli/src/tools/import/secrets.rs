//! Tells what looks like a credential, which must not be copied into a file that people commit.

use std::path::Path;

pub(super) const REMEDY: &str = "bind it to its host and header under `secrets`";

/// How a word of a name ends, as in `apiKey` and `PGPASSWORD`.
const ENDINGS: [&str; 18] = [
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "creds",
    "key",
    "keys",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pwd",
    "secret",
    "secrets",
    "signature",
    "token",
];
const WORDS: [&str; 9] = ["dsn", "jwt", "pat", "pin", "private", "pw", "session", "sig", "webhook"];
/// How the credentials of well-known services start.
const STARTS: [&str; 11] =
    ["AIza", "AKIA", "eyJ", "gho_", "ghp_", "github_pat_", "glpat-", "sk-", "sk_", "xoxb-", "xoxp-"];
const SHORTEST_RANDOM: usize = 16;

/// A variable, a header, or an option and its value.
pub(super) fn is_pair(name: &str, value: &str) -> bool {
    is_secret_name(name) && !["", "true", "false"].contains(&value) || is_in(value)
}

/// The position of the first word of a command that is a secret, or holds one.
pub(super) fn among(words: &[String]) -> Option<usize> {
    let befores = [""].into_iter().chain(words.iter().map(String::as_str));
    befores.zip(words).position(|(before, word)| {
        let is_value = before.starts_with('-') && !before.contains('=') && !word.starts_with('-');
        is_pair(if is_value { before } else { "" }, word)
    })
}

/// Whether a text, such as a URL or some JSON, has a password, a named secret or a long random word in it.
pub(super) fn is_in(text: &str) -> bool {
    if text.starts_with('/') && Path::new(text).exists() {
        return false;
    }
    let authorities = text.split("://").skip(1).filter_map(|rest| rest.split(['/', '?', '#']).next());
    let is_in_word = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
    let names = text.match_indices(['=', ':']).filter_map(|(at, _)| {
        let (before, after) = text.split_at_checked(at)?;
        let name = before.trim_end_matches(['"', '\'', ' ']).rsplit(|it| !is_in_word(it)).next();
        name.filter(|_| !["=true", "=false"].contains(&after))
    });
    let mut words = text.split(|it| !is_in_word(it));
    { authorities }.any(|authority| authority.contains('@'))
        || { names }.any(is_secret_name)
        || text.contains("PRIVATE KEY")
        || ["Bearer ", "Basic "].iter().any(|scheme| text.contains(scheme))
        || words.any(|word| STARTS.iter().any(|start| word.starts_with(start)) || is_random(word))
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_secret = |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    name.split(|it: char| !it.is_ascii_alphabetic()).any(is_secret)
}

/// Words that people write seldom go back and forth between digits, small letters and capitals.
fn is_random(word: &str) -> bool {
    let kinds: Vec<_> = word
        .bytes()
        .filter(u8::is_ascii_alphanumeric)
        .map(|it| (it.is_ascii_digit(), it.is_ascii_uppercase()))
        .collect();
    let turns = kinds.chunk_by(|one, next| one == next).count();
    let is_hex = word.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
    kinds.len() >= SHORTEST_RANDOM && (is_hex || turns * 3 > kinds.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_told_by_its_name_or_its_look() {
        for (name, value) in [
            ("GITHUB_PERSONAL_ACCESS_TOKEN", "x"),
            ("apiKey", "x"),
            ("PGPASSWORD", "hunter"),
            ("X-Api-Key", "x"),
            ("GH_PAT", "x"),
            ("DATABASE_URL", "postgres://me:hunter@localhost/db"),
            ("CONNECTION", "Server=db;Password=hunter"),
            ("HEADERS", r#"{"Authorization": "x"}"#),
            ("ENDPOINT", "https://example.com/mcp?api_key=x"),
            ("ENDPOINT", "https://example.com/s/q8Zr3LmX0pTv7KdA2wYc/mcp"),
            ("ID", "123e4567-e89b-12d3-a456-426614174000"),
            ("OPENAI", "sk-abc"),
        ] {
            assert!(is_pair(name, value), "{name}={value}");
        }
        for (name, value) in [
            ("MEMORY_FILE_PATH", "/nowhere/memory.json"),
            ("MAX_TOKENS", "4096"),
            ("USE_AUTH", "false"),
            ("API_URL", "https://api.example.com:8443/v1?region=eu-west-1"),
            ("PACKAGE", "@modelcontextprotocol/server-sequential-thinking@2025.7.1"),
            ("TZ", "America/Argentina/Buenos_Aires"),
        ] {
            assert!(!is_pair(name, value), "{name}={value}");
        }
    }

    #[test]
    fn an_options_value_is_judged_by_the_option() {
        let among = |line: &str| among(&line.split(' ').map(Into::into).collect::<Vec<_>>());
        assert_eq!(among("serve --api-key hunter"), Some(2));
        assert_eq!(among("serve --token=hunter"), Some(1));
        assert_eq!(among("serve --no-auth --port 80"), None);
    }
}
