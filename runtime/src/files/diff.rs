//! Unified diffs, for the operator and the log.

use std::time::{Duration, Instant};

use similar::TextDiff;

/// After this a call's diffs are still right, but may be longer than they need be.
const SEARCH_TIME: Duration = Duration::from_secs(1);
/// What one call's diffs may cover: the bytes of both sides, and for each line what comparing it takes in memory.
const ROOM: usize = 64 << 20;
const COST_OF_A_LINE: usize = 48;

/// Makes the diffs of one call, which share one budget. They are made in the supervisor, beyond the tool's limits.
pub(crate) struct Differ {
    room: usize,
    deadline: Instant,
}

impl Differ {
    pub(crate) fn new() -> Self {
        Self { room: ROOM, deadline: Instant::now() + SEARCH_TIME }
    }

    pub(super) fn has_room_for(&self, bytes: u64) -> bool {
        bytes <= self.room as u64
    }

    /// A side that is `None` is a file that does not exist.
    pub(crate) fn unified(&mut self, path: &str, before: Option<&[u8]>, after: Option<&[u8]>) -> String {
        // A line break in a name would forge lines of the diff.
        let path = path.replace('\n', "\\n").replace('\r', "\\r");
        let name = |side: Option<&[u8]>, prefix| match side {
            Some(_) => format!("{prefix}/{}", path.trim_start_matches('/')),
            None => "/dev/null".to_owned(),
        };
        let (old_name, new_name) = (name(before, "a"), name(after, "b"));
        let [old_size, new_size] = [before, after].map(|side| side.map_or(0, <[u8]>::len));
        let (Some(old), Some(new)) = (text(before), text(after)) else {
            return format!(
                "Binary files {old_name} ({old_size} bytes) and {new_name} ({new_size} bytes) differ\n"
            );
        };
        let cost =
            |text: &str| text.len() + COST_OF_A_LINE * memchr::memchr_iter(b'\n', text.as_bytes()).count();
        let Some(room) = self.room.checked_sub(cost(old) + cost(new)) else {
            return left_out(old_size as u64, new_size);
        };
        self.room = room;
        // Only a line feed ends a line here, as for `patch`: a lone carriage return must not pass for a new one.
        let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let diff =
            TextDiff::configure().deadline(self.deadline).newline_terminated(true).diff_slices(&old, &new);
        diff.unified_diff().header(&old_name, &new_name).to_string()
    }
}

/// A line for the end of a diff, if a file's mode changes or a new one has an unusual one. `None` is the usual mode.
pub(super) fn mode_note(before: Option<u32>, after: Option<u32>) -> String {
    match (before, after) {
        (Some(before), Some(after)) if before != after => {
            format!("The mode changes from {before:o} to {after:o}\n")
        }
        (Some(before), None) if before & !0o020 != 0o644 => {
            format!("The mode changes from {before:o} to the usual one\n")
        }
        (None, Some(after)) if after != 0o644 => format!("The mode is {after:o}\n"),
        _ => String::new(),
    }
}

pub(super) fn left_out(old_size: u64, new_size: usize) -> String {
    format!("The change from {old_size} to {new_size} bytes is too large to show\n")
}

fn text(side: Option<&[u8]>) -> Option<&str> {
    std::str::from_utf8(side.unwrap_or_default()).ok().filter(|text| !text.contains('\0'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn diffs_read_as_patch_takes_them() {
        let mut differ = Differ::new();
        assert_eq!(
            differ.unified("a", Some(b"1\n2\n"), Some(b"1\n3\n")),
            "--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n 1\n-2\n+3\n"
        );
        assert_eq!(
            differ.unified("a\n+++ b", None, Some(b"x\ry")),
            "--- /dev/null\n+++ b/a\\n+++ b\n@@ -0,0 +1 @@\n+x\ry\n\\ No newline at end of file\n"
        );
        assert_eq!(
            differ.unified("a", Some(b"\0"), None),
            "Binary files a/a (1 bytes) and /dev/null (0 bytes) differ\n"
        );
    }

    #[test]
    fn a_calls_diffs_share_one_budget() {
        let mut differ = Differ { room: 3 * (2 + COST_OF_A_LINE), ..Differ::new() };
        assert!(differ.unified("a", None, Some(b"1\n2\n")).starts_with("---"));
        assert_eq!(differ.unified("b", None, Some(b"1\n2\n")), left_out(0, 4));
        assert!(differ.unified("c", None, Some(b"1\n")).starts_with("---"));
    }
}
