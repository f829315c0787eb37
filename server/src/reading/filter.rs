//! The options that pick calls out of a log.

use std::iter::successors;

use clap::Args;
use glob::{MatchOptions, Pattern};
use jiff::{SignedDuration, Timestamp};
use paperclip_guardrails::parse_duration;
use paperclip_runtime::parse_age;

use super::calls::{Story, changes_in, paths_in};
use super::unseal::{Keyring, Part};

/// In the order of the report's tables and counts.
pub const VERDICTS: [&str; 4] = ["allow", "ask", "dry-run", "block"];
/// What `--status` takes.
pub const STATUSES: [&str; 9] =
    ["done", "previewed", "pending", "blocked", "failed", "skipped", "checked", "unfinished", "refusal"];
/// As in a policy, `*` matches dotfiles and never `/`.
const BY_NAME: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

/// A call is picked whole, if it meets every option that is given. An option that is repeated needs any of its values.
#[derive(Args, Default)]
#[command(next_help_heading = "Filters (all must hold; repeat one to give alternatives)")]
pub struct Filter {
    /// From this time on: 2030-01-31T09:00:00+01:00, a date (in UTC), or an age such as 30min, 2h or 7d
    #[arg(long, value_name = "TIME", value_parser = since)]
    pub since: Option<Timestamp>,
    /// Before this time, or to the end of this date
    #[arg(long, value_name = "TIME", value_parser = until)]
    pub until: Option<Timestamp>,
    /// By this caller
    #[arg(long, value_name = "NAME")]
    pub caller: Vec<String>,
    /// In this session
    #[arg(long, value_name = "ID")]
    pub session: Vec<String>,
    /// Calls of a tool that this matches, or `undo`
    #[arg(long, value_name = "GLOB", value_parser = pattern)]
    pub tool: Vec<Pattern>,
    /// Calls that named, opened or changed this file, or anything in this folder; relative to the workspace
    #[arg(long, value_name = "GLOB", value_parser = PathGlob::parse)]
    pub path: Vec<PathGlob>,
    /// Calls and undos that changed files, or may have. With this, --path looks only at what they changed
    #[arg(long)]
    pub changed: bool,
    /// Calls with this final verdict
    #[arg(long, value_parser = VERDICTS)]
    pub verdict: Vec<String>,
    /// Calls that this rule decided in the end, decided a change of, or redacted
    #[arg(long, value_name = "ID")]
    pub rule: Vec<String>,
    /// Calls that this person approved or denied
    #[arg(long, value_name = "NAME")]
    pub approver: Vec<String>,
    /// Calls that ended this way, or refused input
    #[arg(long, value_parser = STATUSES)]
    pub status: Vec<String>,
}

/// Whether a filter picks a story.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pick {
    /// It meets every option.
    Yes,
    /// It fails one.
    No,
    /// It meets the other options, and the paths that would decide are sealed.
    Sealed,
}

/// A file, a folder or a glob.
#[derive(Clone)]
pub struct PathGlob {
    glob: Pattern,
    /// What it says of the folders above it. To move or delete one of those is to change it.
    above: Vec<Pattern>,
}

impl Filter {
    /// Adds an option by its name, as from a URL's query.
    pub fn add(&mut self, name: &str, value: &str) -> Result<(), String> {
        let one_of = |words: &[&str]| match words.contains(&value) {
            true => Ok(value.to_owned()),
            false => Err(format!("give one of {}", words.join(", "))),
        };
        match name {
            "since" => self.since = Some(since(value)?),
            "until" => self.until = Some(until(value)?),
            "caller" => self.caller.push(value.into()),
            "session" => self.session.push(value.into()),
            "tool" => self.tool.push(pattern(value)?),
            "path" => self.path.push(PathGlob::parse(value)?),
            "changed" => self.changed = one_of(&["true", "false"])? == "true",
            "verdict" => self.verdict.push(one_of(&VERDICTS)?),
            "rule" => self.rule.push(value.into()),
            "approver" => self.approver.push(value.into()),
            "status" => self.status.push(one_of(&STATUSES)?),
            _ => return Err("there is no such filter".into()),
        }
        Ok(())
    }

    /// Refuses a period that holds no time.
    pub fn check(&self) -> Result<(), String> {
        match self.since.zip(self.until) {
            Some((since, until)) if since >= until => {
                Err(format!("--since ({since:.0}) must come before --until ({until:.0})"))
            }
            _ => Ok(()),
        }
    }

    /// Whether the story is picked as it stands.
    pub fn picks(&self, story: &Story, keyring: &Keyring) -> Pick {
        let rules = || story.redacted_by().chain(story.rule()).chain(story.rules_of_changes());
        let is_tool = |glob: &Pattern| story.tool().is_some_and(|tool| glob.matches(tool));
        let meets_the_rest = story.records().any(|record| self.is_in_period(record.time))
            && self.picks_author(story.caller(), story.session())
            && (self.tool.is_empty() || self.tool.iter().any(is_tool))
            && is_any(&self.status, Some(story.status()))
            && is_any(&self.verdict, story.verdict())
            && (!self.changed || story.change_of_files().is_some())
            && is_any(&self.approver, story.approval().map(|approval| approval.by))
            && (self.rule.is_empty() || rules().any(|rule| is_any(&self.rule, Some(rule))));
        match meets_the_rest {
            true if self.path.is_empty() => Pick::Yes,
            true if story.id().is_some() => self.picks_by_path(story, keyring),
            _ => Pick::No,
        }
    }

    /// Whether a time is within `--since` and `--until`.
    pub fn is_in_period(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }

    /// Each option but those of the period, with its value.
    pub fn options(&self) -> Vec<(&'static str, &str)> {
        let Self {
            since: _,
            until: _,
            caller,
            session,
            tool,
            path,
            changed,
            verdict,
            rule,
            approver,
            status,
        } = self;
        let words = [
            ("--caller", caller),
            ("--session", session),
            ("--verdict", verdict),
            ("--rule", rule),
            ("--approver", approver),
            ("--status", status),
        ];
        let words =
            words.into_iter().flat_map(|(option, values)| values.iter().map(move |it| (option, it.as_str())));
        let tools = tool.iter().map(|glob| ("--tool", glob.as_str()));
        let paths = path.iter().map(|path| ("--path", path.glob.as_str()));
        words.chain(tools).chain(paths).chain(changed.then_some(("--changed", ""))).collect()
    }

    /// Whether any option is given.
    pub fn is_set(&self) -> bool {
        self.since.or(self.until).is_some() || !self.options().is_empty()
    }

    /// Whether the caller and the session fit. Every record of a call has the same ones.
    pub fn picks_author(&self, caller: Option<&str>, session: Option<&str>) -> bool {
        is_any(&self.caller, caller) && is_any(&self.session, session)
    }

    /// Whether a yes for a call that has not ended would stand, and is worth asking for now.
    pub fn can_be_sure_of(&self, story: &Story) -> bool {
        [&self.verdict, &self.rule, &self.status].iter().all(|wanted| wanted.is_empty())
            && !self.changed
            && (self.path.is_empty() || story.last().kind() == "outcome")
    }

    fn picks_by_path(&self, story: &Story, keyring: &Keyring) -> Pick {
        let mut otherwise = Pick::No;
        for record in story.records().filter(|record| !self.changed || record.kind() == "intent") {
            let paths = keyring.paths(record);
            let changes = changes_in(record, &paths, &Part::Absent);
            let wholesale = changes.iter().filter(|change| matches!(change.op, "move" | "delete"));
            let mut folders = wholesale.flat_map(|change| change.path.iter().chain(&change.to));
            if paths_in(&paths).into_iter().any(|path| self.path.iter().any(|glob| glob.covers(path)))
                || folders.any(|folder| self.path.iter().any(|glob| glob.lies_in(folder)))
            {
                return Pick::Yes;
            }
            if paths.is_sealed() {
                otherwise = Pick::Sealed;
            }
        }
        otherwise
    }
}

impl PathGlob {
    /// Such a one matches only outside the workspace.
    pub fn is_absolute(&self) -> bool {
        self.glob.as_str().starts_with('/')
    }

    fn parse(text: &str) -> Result<Self, String> {
        let root = if text.starts_with('/') { "/" } else { "" };
        let names: Vec<_> = text.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        if text.is_empty() || names.contains(&"..") || names.first() == Some(&"~") {
            return Err("give a path inside the workspace, such as src/main.rs, or an absolute one".into());
        }
        // A folder stands for what is in it already, and `dir/**` includes `dir`.
        let text = match (root, names.join("/").trim_end_matches("/**")) {
            ("", "") => "*".to_owned(),
            (root, names) => format!("{root}{names}"),
        };
        let above = with_folders(&text).skip(1).filter(|folder| !folder.contains("**")).map(pattern);
        Ok(Self { glob: pattern(&text)?, above: above.collect::<Result<_, _>>()? })
    }

    /// A name such as `[id].tsx` is found as it is written, too.
    fn covers(&self, path: &str) -> bool {
        with_folders(path).any(|path| is_or_matches(&self.glob, path))
    }

    fn lies_in(&self, folder: &str) -> bool {
        self.above.iter().any(|glob| is_or_matches(glob, folder))
    }
}

fn is_any(wanted: &[String], found: Option<&str>) -> bool {
    wanted.is_empty() || found.is_some_and(|found| wanted.iter().any(|wanted| wanted == found))
}

fn is_or_matches(glob: &Pattern, path: &str) -> bool {
    glob.as_str() == path || glob.matches_with(path, BY_NAME)
}

/// The path, and then each folder above it.
pub fn with_folders(path: &str) -> impl Iterator<Item = &str> {
    successors(Some(path), |path| match path.rsplit_once('/')? {
        (_, "") => None,
        ("", _) => Some("/"),
        (folder, _) => Some(folder),
    })
}

fn pattern(text: &str) -> Result<Pattern, String> {
    if text.split_once('{').and_then(|(_, rest)| rest.split_once('}')).is_some_and(|it| it.0.contains(',')) {
        return Err("repeat the option in place of `{a,b}`, or write `[{]` for the character itself".into());
    }
    Pattern::new(text)
        .map_err(|error| format!("{}. Write `[[]` or `[*]` for the character itself", error.msg))
}

/// A time with its offset, or a date, which starts at midnight in UTC.
pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    let parsed = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
    parsed.map_err(|_| "write a date, or a time with its offset, such as 2030-01-31 or 2030-01-31T09:00:00Z")
}

/// As [`time`], or an age such as `2h`.
pub fn since(text: &str) -> Result<Timestamp, String> {
    match parse_duration(text) {
        Some(_) => Ok(Timestamp::now().checked_sub(parse_age(text)?).unwrap_or(Timestamp::MIN)),
        None => time(text).map_err(|remedy| format!("{remedy}, or a period such as 24h")),
    }
}

fn until(text: &str) -> Result<Timestamp, String> {
    let is_date = text.parse::<jiff::civil::Date>().is_ok() && text.parse::<Timestamp>().is_err();
    let rest_of_the_day = SignedDuration::from_hours(if is_date { 24 } else { 0 });
    Ok(since(text)?.checked_add(rest_of_the_day).unwrap_or(Timestamp::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stands_for_itself_and_for_what_is_in_it() {
        for (glob, covered, not_covered) in [
            ("src", &["src", "src/a/b"][..], &["src2", "a/src", "/src"][..]),
            ("./src//", &["src/a"], &["."]),
            ("src/**", &["src", "src/a/b"], &["src2"]),
            ("*.txt", &["a.txt", ".txt"], &["a/b.txt", "a.TXT"]),
            ("**/*.txt", &["a.txt", "a/b.txt"], &["a.md"]),
            ("app/[id].tsx", &["app/[id].tsx", "app/i.tsx"], &["app/id.tsx"]),
            (".", &[".", "a", "a/b"], &["/etc"]),
            ("/", &["/etc/passwd"], &["a"]),
        ] {
            let parsed = PathGlob::parse(glob).unwrap();
            covered.iter().for_each(|path| assert!(parsed.covers(path), "{glob} {path}"));
            not_covered.iter().for_each(|path| assert!(!parsed.covers(path), "{glob} {path}"));
        }
        let deep = PathGlob::parse("src/*/**/a.rs").unwrap();
        assert_eq!(
            ["src", "src/x", "src/x/y", "docs"].map(|it| deep.lies_in(it)),
            [true, true, false, false]
        );
    }

    #[test]
    fn until_a_date_includes_that_day() {
        assert_eq!(until("2030-01-31"), since("2030-02-01"));
        assert_eq!(until("2030-01-31T09:00:00+01:00"), since("2030-01-31T08:00:00Z"));
        assert!(until("2030-01-31T09:00:00").is_err());
    }
}
