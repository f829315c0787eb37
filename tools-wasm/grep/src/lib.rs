//! The built-in `grep` tool.

mod pattern;
mod scan;

use paperclip_tool::files::{self, Kind};
use paperclip_tool::glob::Globs;
use paperclip_tool::walk::{skip_unreadable, walk};
use paperclip_tool::{Error, Output, Result, parse_args};
use scan::Scanner;
use serde::Deserialize;

paperclip_tool::export!(include_str!("../manifest.json"), call);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Args {
    pattern: String,
    path: String,
    ignore_case: bool,
    fixed_string: bool,
    include: Vec<String>,
    exclude_patterns: Vec<String>,
    /// JSON Schema counts `10.0` as an integer.
    max_results: f64,
}

fn call(name: &str, args: &str) -> Result<Output> {
    if name != "grep" {
        return Err(Error::unknown_tool(name));
    }
    let args: Args = parse_args(args)?;
    let regex = pattern::compile(&args.pattern, args.fixed_string, args.ignore_case)?;
    let mut scanner = Scanner::new(regex, args.max_results as usize);
    if files::stat(&args.path)?.kind == Kind::Folder {
        search_folder(&args, &mut scanner)?;
    } else {
        search_file(&args.path, files::read(&args.path, 0, files::START_BYTES as u64)?, &mut scanner)?;
    }
    Ok(Output::Text(scanner.finish()))
}

fn search_folder(args: &Args, scanner: &mut Scanner) -> Result<()> {
    let (included, excluded) = (globs(&args.include)?, globs(&args.exclude_patterns)?);
    let skip = |path: &str| path == ".git" || path.ends_with("/.git") || excluded.matches(path);
    let mut paths = walk(&args.path, skip)?.filter_map(|found| match found {
        Ok(found) if found.kind != Kind::File => None,
        Ok(found) if !args.include.is_empty() && !included.matches(&found.relative) => None,
        wanted => Some(wanted.map(|found| files::join(&args.path, &found.relative))),
    });
    while !scanner.is_cut() {
        let batch = paths.by_ref().take(files::BATCH_FILES).collect::<std::result::Result<Vec<_>, _>>()?;
        if batch.is_empty() {
            break;
        }
        for (path, start) in batch.iter().zip(files::read_starts(&batch)) {
            if let Some(start) = skip_unreadable(start)? {
                search_file(path, start, scanner)?;
            }
        }
    }
    Ok(())
}

fn search_file(path: &str, start: Vec<u8>, scanner: &mut Scanner) -> Result<()> {
    scanner.scan(path, start, |offset, length| Ok(files::read(path, offset, length)?))
}

/// As in a `.gitignore`, a pattern with no slash before its end applies at every depth.
fn globs(patterns: &[String]) -> Result<Globs> {
    let anchored = patterns.iter().map(|pattern| match pattern.trim_end_matches('/') {
        negated if negated.starts_with('!') => Err(Error(format!(
            "The glob {negated} is negated. List what to leave out in excludePatterns, without the !."
        ))),
        path if path.contains('/') => Ok(path.trim_start_matches("./").to_owned()),
        name => Ok(format!("**/{name}")),
    });
    Globs::new(&anchored.collect::<Result<Vec<_>>>()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_glob_with_a_slash_is_anchored() {
        let list = globs(&["*.rs".into(), "target/".into(), "./docs/*.md".into()]).unwrap();
        let paths = ["a.rs", "x/y/a.rs", "x/target", "docs/a.md", "x/docs/a.md", "a.md"];
        assert_eq!(paths.map(|path| list.matches(path)), [true, true, true, true, false, false]);
        assert!(globs(&["!*.rs".into()]).is_err());
    }
}
