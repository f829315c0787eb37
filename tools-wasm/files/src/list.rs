//! The tools that list one folder.

use crate::collation;
use paperclip_tool::Result;
use paperclip_tool::files::{self, Entry, Kind};
use paperclip_tool::walk::skip_unreadable;
use serde::Deserialize;
use std::collections::BinaryHeap;

/// The folders that the call's rules reach into.
pub fn list_allowed_directories() -> String {
    format!("Allowed directories:\n{}", files::roots().join("\n"))
}

/// A folder's entries, in byte order.
pub fn list_directory(path: &str) -> Result<String> {
    Ok(files::list_folder(path)?.iter().map(label).collect::<Vec<_>>().join("\n"))
}

/// The arguments of `list_directory_with_sizes`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SizesArgs {
    path: String,
    sort_by: String,
}

/// A folder's entries with their sizes, and the totals.
pub fn list_directory_with_sizes(SizesArgs { path, sort_by }: SizesArgs) -> Result<String> {
    let entries = files::list_folder(&path)?;
    let paths: Vec<String> = entries.iter().map(|entry| files::join(&path, &entry.name)).collect();
    let mut rows = Vec::new();
    for (entry, metadata) in entries.into_iter().zip(files::stat_each(&paths)) {
        rows.push((entry, skip_unreadable(metadata)?.map_or(0, |metadata| metadata.size)));
    }
    Ok(table(&rows, sort_by == "size"))
}

fn table(rows: &[(Entry, u64)], by_size: bool) -> String {
    let (mut folders, mut total) = (0, 0_u64);
    // A heap sorts with a tenth of the code that the standard sorts bring in.
    let mut lines = BinaryHeap::new();
    for (index, (entry, size)) in rows.iter().enumerate() {
        let padding = " ".repeat(30_usize.saturating_sub(entry.name.encode_utf16().count()));
        let line = if entry.kind == Kind::Folder {
            folders += 1;
            format!("{}{padding} \n", label(entry))
        } else {
            total = total.saturating_add(*size);
            format!("{}{padding} {:>10}\n", label(entry), format_size(*size))
        };
        let key = if by_size { (u64::MAX - size, Vec::new()) } else { (0, collation::key(&entry.name)) };
        lines.push((key, index, line));
    }
    let lines: String = lines.into_sorted_vec().into_iter().map(|(.., line)| line).collect();
    let files = rows.len() - folders;
    format!("{lines}\nTotal: {files} files, {folders} directories\nCombined size: {}", format_size(total))
}

fn label(entry: &Entry) -> String {
    [if entry.kind == Kind::Folder { "[DIR] " } else { "[FILE] " }, &entry.name].concat()
}

fn format_size(bytes: u64) -> String {
    let units = [(1 << 40, "TB"), (1 << 30, "GB"), (1 << 20, "MB"), (1 << 10, "KB")];
    let Some((unit, name)) = units.into_iter().find(|&(unit, _)| bytes >= unit) else {
        return format!("{bytes} B");
    };
    let hundredths = bytes / unit * 100 + (bytes % unit * 100 + unit / 2) / unit;
    format!("{}.{:02} {name}", hundredths / 100, hundredths % 100)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_half_up() {
        let sizes = [0, 1023, 1024, 1152, (1 << 20) - 1, 3 << 29, 1 << 50].map(format_size);
        assert_eq!(sizes, ["0 B", "1023 B", "1.00 KB", "1.13 KB", "1024.00 KB", "1.50 GB", "1024.00 TB"]);
    }

    #[test]
    fn tables_sort_by_name_or_by_falling_size() {
        let rows = [("B", Kind::File, 2048), ("a😀", Kind::Link, 5), ("c", Kind::Folder, 4096)]
            .map(|(name, kind, size)| (Entry { name: name.into(), kind }, size));
        let a = "[FILE] a😀                                   5 B\n";
        let b = "[FILE] B                                 2.00 KB\n";
        let c = "[DIR] c                              \n";
        let totals = "\nTotal: 2 files, 1 directories\nCombined size: 2.00 KB";
        assert_eq!(table(&rows, false), [a, b, c, totals].concat());
        assert_eq!(table(&rows, true), [c, b, a, totals].concat());
    }
}
