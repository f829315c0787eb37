//! Describes one file.

use paperclip_tool::Result;
use paperclip_tool::files::{self, Kind, Metadata};
use time::{Duration, UtcDateTime};

/// The file's size, times, kind and mode, one to a line.
pub fn get_file_info(path: &str) -> Result<String> {
    let Metadata { kind, size, mode, created, modified, accessed } = files::stat(path)?;
    let [created, modified, accessed] = [created, modified, accessed].map(date);
    let (is_folder, is_file, mode) = (kind == Kind::Folder, kind == Kind::File, mode & 0o777);
    Ok(format!(
        "size: {size}\ncreated: {created}\nmodified: {modified}\naccessed: {accessed}\n\
         isDirectory: {is_folder}\nisFile: {is_file}\npermissions: {mode:03o}"
    ))
}

/// A time as JavaScript prints it in UTC, having rounded it to a millisecond.
fn date(nanoseconds: i64) -> String {
    let seconds = nanoseconds.saturating_add(500_000).div_euclid(1_000_000_000);
    let time = UtcDateTime::UNIX_EPOCH.saturating_add(Duration::seconds(seconds));
    let (weekday, month) = (time.weekday().to_string(), time.month().to_string());
    let (day, year, (hour, minute, second)) = (time.day(), time.year(), time.as_hms());
    format!(
        "{weekday:.3} {month:.3} {day:02} {year} {hour:02}:{minute:02}:{second:02} GMT+0000 (Coordinated Universal Time)"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_read_as_in_javascript() {
        for (nanoseconds, expected) in [
            (0, "Thu Jan 01 1970 00:00:00"),
            (-1_000_000, "Wed Dec 31 1969 23:59:59"),
            (1_709_210_096_999_400_000, "Thu Feb 29 2024 12:34:56"),
            (1_709_210_096_999_600_000, "Thu Feb 29 2024 12:34:57"),
            (i64::MAX, "Fri Apr 11 2262 23:47:16"),
        ] {
            assert_eq!(date(nanoseconds), format!("{expected} GMT+0000 (Coordinated Universal Time)"));
        }
    }
}
