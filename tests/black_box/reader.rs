//! Follows a page of the manual, and compares what it shows with what happens.
//!
//! A `yaml FILE` block is saved, a `diff FILE` block is applied, a block of source must be in its file, and the `$`
//! lines of a `console` block are run. In the output shown, `…` stands for any text. Ids differ on each run, so the
//! page's stand for the real ones.

use std::collections::HashMap;
use std::fs;

use regex::Regex;

use crate::docs::{fenced, shell};
use crate::harness::{Output, Project, repository};

const ID: &str = r"\b[0-9a-f]{8,}\b";
const TIME: &str = r"\d{4}-\d\d-\d\dT[\d:]{8}(\.\d+)?Z";

pub fn page(name: &str) -> String {
    fs::read_to_string(repository().join(format!("docs/{name}.md"))).unwrap()
}

pub struct Reader {
    pub project: Project,
    /// Runs a command of the page.
    pub shell: fn(&Project, &str) -> Output,
    /// The real id for each on the page.
    ids: HashMap<String, String>,
    commands: usize,
}

impl Reader {
    pub fn new() -> Self {
        Self { project: Project::empty(), shell, ids: HashMap::new(), commands: 0 }
    }

    pub fn read(&mut self, page: &str) {
        for (language, file, text) in fenced(page) {
            match language {
                "yaml" | "json" => self.project.write(file, text),
                "rust" | "python" | "js" => assert!(self.project.read(file).contains(text), "{file}: {text}"),
                "diff" => self.patch(file, text),
                "console" => self.follow(text),
                other => panic!("a `{other}` block would go unchecked"),
            }
        }
        assert_eq!(std::mem::take(&mut self.commands), page.matches("\n$ ").count());
    }

    fn patch(&self, file: &str, diff: &str) {
        let side = |other| {
            diff.split_inclusive('\n').filter(move |line| !line.starts_with(other)).map(|line| &line[1..])
        };
        let (text, old, new) =
            (self.project.read(file), side('+').collect::<String>(), side('-').collect::<String>());
        assert_eq!(text.matches(&old).count(), 1, "{old}");
        self.project.write(file, text.replace(&old, &new));
    }

    /// A command must succeed, unless the next one shows its exit code.
    fn follow(&mut self, transcript: &str) {
        let (transcript, mut code) = (format!("\n{transcript}"), 0);
        for step in transcript.split("\n$ ").skip(1) {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            self.commands += 1;
            if command == "echo $?" {
                assert_eq!(std::mem::take(&mut code).to_string(), shown.trim(), "{transcript}");
                continue;
            }
            assert_eq!(code, 0, "{transcript}");
            let command =
                self.ids.iter().fold(command.to_owned(), |command, (id, real)| command.replace(id, real));
            let output = (self.shell)(&self.project, &format!("exec 2>&1; {command}"));
            self.compare(shown.trim_end(), output.stdout.trim_end());
            code = output.code;
        }
        assert_eq!(code, 0, "{transcript}");
    }

    fn compare(&mut self, shown: &str, printed: &str) {
        let [id, time] = [ID, TIME].map(|pattern| Regex::new(pattern).unwrap());
        let timeless = |text| time.replace_all(text, "TIME").into_owned();
        let pattern =
            id.replace_all(&regex::escape(&timeless(shown)), format!("({ID})")).replace('…', "(?s:.*?)");
        let (pattern, printed) = (Regex::new(&format!("^{pattern}$")).unwrap(), timeless(printed));
        let found =
            pattern.captures(&printed).unwrap_or_else(|| panic!("shown:\n{shown}\n\nprinted:\n{printed}"));
        for (id, real) in id.find_iter(shown).zip(found.iter().skip(1).flatten()) {
            assert_eq!(
                self.ids.entry(id.as_str().into()).or_insert(real.as_str().into()),
                real.as_str(),
                "{shown}"
            );
        }
    }
}
