//! Server-sent events, from a body that may still be growing.

use std::mem::take;

#[derive(Default)]
pub(super) struct Events {
    line_start: usize,
    /// How far a line's end has been looked for, so that a long line is gone over once.
    searched: usize,
    after_return: bool,
    data: Vec<u8>,
}

impl Events {
    /// The data of the next whole event. `body` must start with what it held the last time.
    pub(super) fn next_in(&mut self, body: &[u8]) -> Option<String> {
        loop {
            let found = memchr::memchr2(b'\r', b'\n', body.get(self.searched..)?);
            let Some(end) = found.map(|offset| self.searched + offset) else {
                self.searched = body.len();
                return None;
            };
            let (line, is_return) = (body.get(self.line_start..end)?, body.get(end) == Some(&b'\r'));
            (self.line_start, self.searched) = (end + 1, end + 1);
            let completes_return = std::mem::replace(&mut self.after_return, is_return) && !is_return;
            if let Some(data) =
                line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).strip_prefix(b"data:")
            {
                self.data.extend(data.strip_prefix(b" ").unwrap_or(data));
                self.data.push(b'\n');
            } else if line.is_empty() && !completes_return && self.data.pop().is_some() {
                return Some(String::from_utf8_lossy(&take(&mut self.data)).into_owned());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_however_the_stream_is_cut_and_its_lines_end() {
        for ending in ["\n", "\r\n", "\r"] {
            let stream =
                "\u{feff}data: a\n\n: comment\n\nid: 1\nevent: message\ndata:b\ndata:  c\n\ndata: cut off\n";
            let stream = stream.replace('\n', ending).into_bytes();
            for step in [1, 2, stream.len()] {
                let (mut events, mut body, mut found) = (Events::default(), Vec::new(), Vec::new());
                for piece in stream.chunks(step) {
                    body.extend(piece);
                    found.extend(std::iter::from_fn(|| events.next_in(&body)));
                }
                assert_eq!(found, ["a", "b\n c"], "{ending:?} {step}");
            }
        }
    }
}
