//! Unified diffs by Myers' greedy algorithm. Diff libraries tidy their output in ways that would change the text.

const CONTEXT: usize = 4;

/// The search is quadratic in the number of changed lines. Past this many, it gives way to a coarser diff.
const MAX_CHANGES: usize = 1500;

/// A line, with its newline if it has one, and what became of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line<'a> {
    /// In both texts.
    Kept(&'a str),
    /// Only in the old text.
    Removed(&'a str),
    /// Only in the new text.
    Added(&'a str),
}

/// Every line of both texts, in the order of a diff.
pub fn compare<'a>(old: &'a str, new: &'a str) -> Vec<Line<'a>> {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let runs = shortest(&old, &new).unwrap_or_else(|| common_ends(&old, &new));
    let mut lines = Vec::with_capacity(new.len());
    let (mut old_at, mut new_at) = (0, 0);
    for Run { old_start, new_start, length } in runs {
        lines.extend(old.iter().take(old_start).skip(old_at).map(|line| Line::Removed(line)));
        lines.extend(new.iter().take(new_start).skip(new_at).map(|line| Line::Added(line)));
        lines.extend(old.iter().skip(old_start).take(length).map(|line| Line::Kept(line)));
        (old_at, new_at) = (old_start + length, new_start + length);
    }
    lines
}

/// The hunks of a unified diff. Empty if nothing changed.
pub fn hunks(lines: &[Line]) -> String {
    let changes = lines.iter().enumerate().filter(|(_, line)| !matches!(line, Line::Kept(_)));
    let changes: Vec<usize> = changes.map(|(index, _)| index).collect();
    let mut text = String::new();
    let (mut shown, mut old_at, mut new_at) = (0, 0, 0);
    for group in changes.chunk_by(|earlier, later| later - earlier <= 2 * CONTEXT + 1) {
        let (Some(first), Some(last)) = (group.first(), group.last()) else { continue };
        let (start, end) = (first.saturating_sub(CONTEXT), last + 1 + CONTEXT);
        let (mut body, mut old_count, mut new_count) = (String::new(), 0, 0);
        for line in lines.iter().take(end).skip(start) {
            let (Line::Kept(content) | Line::Removed(content) | Line::Added(content)) = *line;
            let (mark, in_old, in_new) = match line {
                Line::Kept(_) => (" ", 1, 1),
                Line::Removed(_) => ("-", 1, 0),
                Line::Added(_) => ("+", 0, 1),
            };
            let ending = if content.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            body.extend([mark, content, ending]);
            (old_count, new_count) = (old_count + in_old, new_count + in_new);
        }
        (old_at, new_at) = (old_at + start - shown, new_at + start - shown);
        // An empty range is named by the line before it.
        let (old_line, new_line) = (old_at + old_count.min(1), new_at + new_count.min(1));
        text += &format!("@@ -{old_line},{old_count} +{new_line},{new_count} @@\n{body}");
        (shown, old_at, new_at) = (end, old_at + old_count, new_at + new_count);
    }
    text
}

/// Lines that both texts share. The last run of a diff ends where the texts do, even if it is empty.
struct Run {
    old_start: usize,
    new_start: usize,
    length: usize,
}

/// The shared runs of a shortest diff.
///
/// `rows[changes][removals]` is the furthest line of `old` that so many changes reach, when so many are removals.
fn shortest(old: &[&str], new: &[&str]) -> Option<Vec<Run>> {
    let mut rows: Vec<Vec<usize>> = Vec::new();
    for changes in 0..=MAX_CHANGES {
        let mut row = Vec::with_capacity(changes + 1);
        for removals in 0..=changes {
            let (old_start, _) = best_step(rows.last(), removals);
            let new_start = old_start + changes - 2 * removals;
            let length = shared(old.iter().skip(old_start), new.iter().skip(new_start));
            row.push(old_start + length);
            if (old_start + length, new_start + length) == (old.len(), new.len()) {
                rows.push(row);
                return trace_back(rows, removals);
            }
        }
        rows.push(row);
    }
    None
}

/// Where one more change gets furthest in `old`, and the removals that came before it.
fn best_step(previous: Option<&Vec<usize>>, removals: usize) -> (usize, usize) {
    let reach = |removals: usize| previous?.get(removals).copied();
    let by_removing = removals.checked_sub(1).and_then(reach).map(|line| (line + 1, removals - 1));
    let by_adding = reach(removals).map(|line| (line, removals));
    by_removing.max(by_adding).unwrap_or((0, 0))
}

fn trace_back(mut rows: Vec<Vec<usize>>, mut removals: usize) -> Option<Vec<Run>> {
    let mut runs = Vec::new();
    while let Some(row) = rows.pop() {
        let (old_start, earlier_removals) = best_step(rows.last(), removals);
        let new_start = old_start + rows.len() - 2 * removals;
        runs.push(Run { old_start, new_start, length: row.get(removals)? - old_start });
        removals = earlier_removals;
    }
    runs.reverse();
    Some(runs)
}

fn common_ends(old: &[&str], new: &[&str]) -> Vec<Run> {
    let first = shared(old.iter(), new.iter());
    let last = shared(old.iter().skip(first).rev(), new.iter().skip(first).rev());
    vec![
        Run { old_start: 0, new_start: 0, length: first },
        Run { old_start: old.len() - last, new_start: new.len() - last, length: last },
    ]
}

fn shared<T: PartialEq>(old: impl Iterator<Item = T>, new: impl Iterator<Item = T>) -> usize {
    old.zip(new).take_while(|(old, new)| old == new).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn diff(old: &str, new: &str) -> String {
        let lines = compare(old, new);
        let (mut from, mut to) = (String::new(), String::new());
        for line in &lines {
            match *line {
                Line::Kept(text) => (from, to) = (from + text, to + text),
                Line::Removed(text) => from += text,
                Line::Added(text) => to += text,
            }
        }
        assert_eq!((from.as_str(), to.as_str()), (old, new));
        hunks(&lines)
    }

    fn numbered(count: usize, change: impl Fn(usize) -> bool) -> String {
        (1..=count).map(|line| format!("{line}{}\n", if change(line) { "!" } else { "" })).collect()
    }

    #[test]
    fn small_diffs() {
        assert_eq!(diff("a\n", "a\n"), "");
        assert_eq!(diff("", "a\n"), "@@ -0,0 +1,1 @@\n+a\n");
        assert_eq!(diff("a\n", ""), "@@ -1,1 +0,0 @@\n-a\n");
        assert_eq!(diff("a\nb\n", "b\na\n"), "@@ -1,2 +1,2 @@\n-a\n b\n+a\n");
        assert_eq!(diff("a\nb", "a\nb\n"), "@@ -1,2 +1,2 @@\n a\n-b\n\\ No newline at end of file\n+b\n");
    }

    #[test]
    fn hunks_join_when_their_context_touches() {
        let headers = |second| {
            let text = diff(&numbered(30, |_| false), &numbered(30, |line| line == 6 || line == second));
            text.lines().filter(|line| line.starts_with('@')).collect::<String>()
        };
        assert_eq!(headers(15), "@@ -2,18 +2,18 @@");
        assert_eq!(headers(16), "@@ -2,9 +2,9 @@@@ -12,9 +12,9 @@");
    }

    #[test]
    fn every_pair_of_short_texts_is_rebuilt_from_its_diff() {
        let text =
            |bits: u32| format!("{bits:b}").chars().skip(1).flat_map(|bit| [bit, '\n']).collect::<String>();
        for (old, new) in (1..64).flat_map(|old| (1..64).map(move |new| (old, new))) {
            assert_eq!(diff(&text(old), &text(new)).is_empty(), old == new);
        }
    }

    #[test]
    fn a_huge_change_is_shown_as_one_block() {
        let text = diff(&numbered(9000, |_| false), &numbered(9000, |line| line > 10 && line % 10 == 0));
        assert!(text.starts_with("@@ -16,8985 +16,8985 @@\n 16\n 17\n 18\n 19\n-20\n-21\n"));
    }
}
