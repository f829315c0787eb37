//! A page's text, with its headings, lists, code and links marked as in Markdown. It takes one pass over any input.

/// Nothing in these is for reading.
const SKIPPED: [&str; 4] = ["script", "style", "svg", "template"];
const PARAGRAPHS: [&str; 8] = ["blockquote", "dl", "hr", "ol", "p", "table", "title", "ul"];
const LINES: [&str; 14] = [
    "article",
    "aside",
    "br",
    "dd",
    "div",
    "dt",
    "figcaption",
    "footer",
    "form",
    "header",
    "main",
    "nav",
    "section",
    "tr",
];
const ENTITIES: &str = "amp& lt< gt> quot\" apos' nbsp\u{a0} copy© reg® trade™ mdash— ndash– hellip… lsquo‘ rsquo’ \
    ldquo“ rdquo” laquo« raquo» middot· bull• times× deg° euro€ pound£ sect§ para¶ larr← rarr→";

#[derive(Default)]
struct Page {
    text: String,
    is_preformatted: bool,
    /// Where the text of the open link starts, and where it leads.
    link: Option<(usize, String)>,
}

pub fn as_text(html: &str) -> String {
    let (mut page, mut rest) = (Page::default(), html);
    while let Some((text, after)) = rest.split_once('<') {
        page.write(text);
        rest = if let Some(comment) = after.strip_prefix("!--") {
            comment.split_once("-->").map_or("", |(_, rest)| rest)
        } else if after.starts_with(|first: char| first.is_ascii_alphabetic() || "/!?".contains(first)) {
            page.take_tag(after)
        } else {
            page.write("<");
            after
        };
    }
    page.write(rest);
    page.text.trim().to_owned()
}

impl Page {
    /// `html` starts after a `<`. Gives what follows the tag, or all of an element that is skipped.
    fn take_tag<'a>(&mut self, html: &'a str) -> &'a str {
        let (tag, rest) = split_tag(html);
        let (opens, tag) = tag.strip_prefix('/').map_or((true, tag), |tag| (false, tag));
        let name =
            tag.split(|it: char| it.is_whitespace() || it == '/').next().unwrap_or_default().to_lowercase();
        match (name.as_str(), opens) {
            (name, true) if SKIPPED.contains(&name) && !tag.ends_with('/') => return from_end_of(name, rest),
            ("h1" | "h2" | "h3" | "h4" | "h5" | "h6", _) => {
                self.end_lines(2);
                let level = name.trim_start_matches('h').parse().ok().filter(|_| opens);
                self.text.extend(level.map(|level| "#".repeat(level) + " "));
            }
            ("pre", _) => {
                self.end_lines(1);
                self.text.push_str("```\n");
                self.is_preformatted = opens;
            }
            ("li", true) => {
                self.end_lines(1);
                self.text.push_str("- ");
            }
            ("td" | "th", true) => self.write(" | "),
            ("img", true) => self.write(attribute(tag, "alt").unwrap_or_default()),
            ("a", true) if !self.is_preformatted => {
                let target = attribute(tag, "href")
                    .filter(|it| !it.starts_with('#') && !it.starts_with("javascript:"));
                self.link = target.map(|target| (self.text.len(), unescaped(target)));
            }
            ("a", false) => self.close_link(),
            (name, _) if PARAGRAPHS.contains(&name) => self.end_lines(2),
            (name, _) if LINES.contains(&name) => self.end_lines(1),
            _ => {}
        }
        rest
    }

    fn write(&mut self, html: &str) {
        for character in unescaped(html).chars() {
            if self.is_preformatted || !character.is_whitespace() {
                self.text.push(character);
            } else if !self.text.ends_with([' ', '\n']) {
                self.text.push(' ');
            }
        }
    }

    fn close_link(&mut self) {
        let Some((start, target)) = self.link.take() else { return };
        let words = self.text.split_off(self.text.floor_char_boundary(start));
        if !words.trim().is_empty() {
            self.text.extend(["[", words.trim(), "](", &target, ")"]);
        }
    }

    /// The text then ends in at least so many line feeds, unless a list's item has only just begun.
    fn end_lines(&mut self, count: usize) {
        if self.text.ends_with("\n- ") {
            return;
        }
        self.text.truncate(self.text.trim_end_matches(' ').len());
        let present = self.text.bytes().rev().take(count).take_while(|byte| *byte == b'\n').count();
        self.text.extend(std::iter::repeat_n('\n', count - present));
    }
}

/// At the first `>` that is not in an attribute's quotes.
fn split_tag(html: &str) -> (&str, &str) {
    let (mut quote, mut previous) = (None, ' ');
    let ends = |character| {
        match quote {
            None if character == '>' => return true,
            None if previous == '=' && matches!(character, '"' | '\'') => quote = Some(character),
            Some(open) if open == character => quote = None,
            _ => {}
        }
        previous = character;
        false
    };
    html.split_once(ends).unwrap_or((html, ""))
}

fn from_end_of<'a>(name: &str, html: &'a str) -> &'a str {
    let closes = |rest: &&str| rest.get(2..2 + name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name));
    html.match_indices("</").filter_map(|(at, _)| html.get(at..)).find(closes).unwrap_or_default()
}

fn attribute<'a>(tag: &'a str, name: &str) -> Option<&'a str> {
    let value = tag.match_indices(char::is_whitespace).find_map(|(at, space)| {
        let (found, rest) = tag.get(at + space.len()..)?.split_at_checked(name.len())?;
        rest.strip_prefix('=').filter(|_| found.eq_ignore_ascii_case(name))
    })?;
    match value.chars().next()? {
        quote @ ('"' | '\'') => value.split(quote).nth(1),
        _ => value.split_whitespace().next(),
    }
}

/// An entity that is not known stays as it is written.
fn unescaped(html: &str) -> String {
    let mut pieces = html.split('&');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (character, rest) = piece
            .split_once(';')
            .and_then(|(name, rest)| Some((entity(name)?, rest)))
            .unwrap_or(('&', piece));
        text.push(character);
        text.push_str(rest);
    }
    text
}

fn entity(name: &str) -> Option<char> {
    let named = |entry: &str| entry.strip_prefix(name)?.parse().ok();
    match name.strip_prefix('#').map(|number| (number, number.strip_prefix(['x', 'X']))) {
        Some((_, Some(digits))) => char::from_u32(u32::from_str_radix(digits, 16).ok()?),
        Some((digits, None)) => char::from_u32(digits.parse().ok()?),
        None => ENTITIES.split(' ').find_map(named),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_keeps_its_words_structure_and_links() {
        let page = r##"<!DOCTYPE html><title>T</title><STYLE>p > a {}</STYLE><script>if (a < b) "</p>"</script>
            <h2 class="a>b">Fish &amp;  chips</h2><!-- <p>no</p> --><p>1 < 2&#x21; &unknown; <a data-href="no"
            href='/a?b=1&amp;c'>see <b>this</b></a> or <a href="#top">that</a>.<ul><li><p>one<li>two</ul>
            <pre>a
  &lt;b&gt;</pre><table><tr><td>x<td>y</table>"##;
        let text = "T\n\n## Fish & chips\n\n1 < 2! &unknown; [see this](/a?b=1&c) or that.\n\n- one\n- two\n\n\
            ```\na\n  <b>\n```\n\n| x | y";
        assert_eq!(as_text(page), text);
    }

    #[test]
    fn a_broken_page_gives_what_came_before_the_break() {
        for end in ["<", "<a href=\"é", "<!-- x", "<script>é</", "<a href=x> <p></a>", "</a>&"] {
            assert!(as_text(&format!("é {end}")).starts_with('é'), "{end}");
        }
    }
}
