//! Unified diffs, for the operator and the log.

use std::time::Duration;

use similar::TextDiff;

/// After this the diff is still right, but may be longer than it need be.
const SEARCH_TIME: Duration = Duration::from_millis(200);

/// A side that is `None` is a file that does not exist.
pub(super) fn unified(path: &str, before: Option<&[u8]>, after: Option<&[u8]>) -> String {
    // A line break in a name would forge lines of the diff.
    let path = path.replace('\n', "\\n").replace('\r', "\\r");
    let name = |side: Option<&[u8]>, prefix| match side {
        Some(_) => format!("{prefix}/{}", path.trim_start_matches('/')),
        None => "/dev/null".to_owned(),
    };
    let (old_name, new_name) = (name(before, "a"), name(after, "b"));
    let (Some(old), Some(new)) = (text(before), text(after)) else {
        let [old, new] = [before, after].map(|side| side.map_or(0, <[u8]>::len));
        return format!("Binary files {old_name} ({old} bytes) and {new_name} ({new} bytes) differ\n");
    };
    // Only a line feed ends a line here, as for `patch`: a lone carriage return must not pass for a new one.
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(SEARCH_TIME).newline_terminated(true).diff_slices(&old, &new);
    diff.unified_diff().header(&old_name, &new_name).to_string()
}

pub(super) fn left_out(size: u64) -> String {
    format!("The old contents ({size} bytes) are too large to show\n")
}

fn text(side: Option<&[u8]>) -> Option<&str> {
    std::str::from_utf8(side.unwrap_or_default()).ok().filter(|text| !text.contains('\0'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn diffs_read_as_patch_takes_them() {
        assert_eq!(
            unified("a", Some(b"1\n2\n"), Some(b"1\n3\n")),
            "--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n 1\n-2\n+3\n"
        );
        assert_eq!(
            unified("a\n+++ b", None, Some(b"x\ry")),
            "--- /dev/null\n+++ b/a\\n+++ b\n@@ -0,0 +1 @@\n+x\ry\n\\ No newline at end of file\n"
        );
        assert_eq!(
            unified("a", Some(b"\0"), None),
            "Binary files a/a (1 bytes) and /dev/null (0 bytes) differ\n"
        );
    }
}
