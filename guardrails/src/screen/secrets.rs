//! What `secrets: true` looks for.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

/// Each is a prefix and then a run, so a search never reads far past where it gives up.
const TOKENS: &[&str] = &[
    // Clouds: AWS, Google, Azure, DigitalOcean, Vault.
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16,}",
    r"AIza[\w-]{35,}",
    r"ya29\.[\w.-]{20,}",
    r"GOCSPX-[\w-]{20,}",
    r"[\w~.]{3}\dQ~[\w~.-]{31,}",
    r"do[por]_v1_[a-f0-9]{64,}",
    r"hv[sb]\.[\w-]{24,}",
    // Forges and registries: GitHub, GitLab, Atlassian, npm, PyPI, Docker.
    r"gh[pousr]_[A-Za-z0-9]{36,}",
    r"github_pat_\w{22,}",
    r"gl(?:pat|dt|rt|ptt|cbt|oas)-[\w.-]{20,}",
    r"AT[AC]TT3[\w=-]{32,}",
    r"npm_[A-Za-z0-9]{36,}",
    r"pypi-AgE[\w-]{50,}",
    r"dckr_pat_[\w-]{20,}",
    // Chat, mail and payments: Slack, Discord, Telegram, SendGrid, Stripe.
    r"(?:xox[abeoprs]|xapp)-\d[\w-]{10,}",
    r"hooks\.slack\.com/(?:services|workflows|triggers)/[\w/]{20,}",
    r"discord(?:app)?\.com/api/webhooks/[\w/-]{40,}",
    r"\d{8,10}:AA[\w-]{33,}",
    r"SG\.[\w-]{22}\.[\w-]{43,}",
    r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{20,}",
    // Models: Anthropic, OpenAI and those that copy its form, Hugging Face, Groq, xAI, Replicate, Perplexity.
    r"sk-(?:ant-[a-z]{3,5}\d\d|or-v1)-[\w-]{20,}",
    r"(?:\b|\\[nrt]|_)sk-(?:(?:proj|svcacct|admin)-[\w-]{20,}|[A-Za-z0-9]{32,})",
    r"hf_[A-Za-z0-9]{34,}",
    r"(?:gsk_|xai-|pplx-)[A-Za-z0-9]{40,}",
    r"r8_[A-Za-z0-9]{37,}",
];

/// These can read far before giving up. Among the others, that would make finding every match quadratic.
const JWT: &str = r"eyJ[\w-]{8,}\.(?:eyJ[\w-]*|[\w-]*\.[\w-]+\.[\w-]+)(?:\.[\w-]*)+";
const URL_PASSWORD: &str = r#"://[^\s/:"<>]*:([^\s/"<>]+)@"#;

/// Secrets that have no shape of their own, and are known by the name before them.
const NAMED: &str = concat!(
    r"(?i:secret_?access_?key|aws_secret_key|session_?token|AccountKey|SharedAccessKey)",
    r#"[\\"' ]{0,3}[=:][\\"' ]{0,3}([A-Za-z0-9+/]{40,}=*)"#
);

const KEY_MARKER: &str = r"-{4,5} ?(?:BEGIN|END) [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)? ?-{4,5}";

/// A line with this much base64 in a row is taken for part of a key. Whole lines have 64 or more.
const KEY_LINE_RUN: usize = 40;
/// How many other lines, such as headers, may lie between a marker and the lines of its key.
const MOST_OTHER_LINES: usize = 5;
/// A key ends in a short line, and perhaps a checksum.
const SHORT_LINES: usize = 2;

/// Where `text` holds secrets. `None` if the patterns could not be compiled.
pub(super) fn find(text: &[u8]) -> Option<Vec<Range<usize>>> {
    static PATTERNS: LazyLock<Option<[Regex; 5]>> = LazyLock::new(|| {
        let patterns = [&TOKENS.join("|"), JWT, URL_PASSWORD, NAMED, KEY_MARKER];
        let compiled = patterns.iter().map(|pattern| RegexBuilder::new(pattern).unicode(false).build().ok());
        compiled.collect::<Option<Vec<_>>>()?.try_into().ok()
    });
    let [tokens, jwt, url_password, named, key_marker] = PATTERNS.as_ref()?;
    let whole = [tokens, jwt].into_iter().flat_map(|pattern| pattern.find_iter(text));
    let in_context = [url_password, named].into_iter().flat_map(|pattern| pattern.captures_iter(text));
    let found = whole.chain(in_context.filter_map(|groups| groups.get(1))).map(|found| found.range());
    Some(found.chain(key_blocks(text, key_marker)).collect())
}

/// From each `BEGIN` to its `END`. A marker that has lost its partner takes the lines of key beside it.
fn key_blocks(text: &[u8], marker: &Regex) -> Vec<Range<usize>> {
    let markers = marker.find_iter(text).map(|found| {
        let begins = found.as_bytes().iter().find(|byte| byte.is_ascii_alphabetic()) == Some(&b'B');
        (found.range(), begins)
    });
    let (mut markers, mut blocks, mut floor) = (markers.peekable(), Vec::new(), 0);
    let is_break = |byte: &u8| *byte == b'\n';
    while let Some((marker, begins)) = markers.next() {
        let block = if !begins {
            let before = text.get(floor..marker.start).unwrap_or_default();
            marker.start - key_length(before.rsplit(is_break))..marker.end
        } else if let Some((end, _)) = markers.next_if(|(_, begins)| !begins) {
            marker.start..end.end
        } else {
            let ceiling = markers.peek().map_or(text.len(), |(next, _)| next.start);
            marker.start
                ..marker.end + key_length(text.get(marker.end..ceiling).unwrap_or_default().split(is_break))
        };
        floor = block.end;
        blocks.push(block);
    }
    blocks
}

/// How many bytes of `lines`, which lead away from a marker and start with the rest of its own, may be key.
fn key_length<'t>(lines: impl Iterator<Item = &'t [u8]>) -> usize {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    let (mut passed, mut length, mut other_lines) = (0, 0, 0);
    for (number, line) in lines.enumerate() {
        let is_key = number == 0 || line.split(|byte| !is_base64(byte)).any(|run| run.len() >= KEY_LINE_RUN);
        other_lines = if is_key { 0 } else { other_lines + 1 };
        if other_lines > MOST_OTHER_LINES {
            break;
        } else if other_lines <= SHORT_LINES {
            length = passed + line.len();
        }
        passed += line.len() + 1;
    }
    length
}
