//! Follows the tutorial and the auditor's guide from an empty folder, and compares what they show with what happens.
//!
//! A `yaml FILE` block is saved, a `diff FILE` block is applied, and the `$` lines of a `console` block are run.
//! In the output shown, `…` stands for any text. Ids differ on each run, so the page's stand for the real ones.

use std::collections::HashMap;
use std::fs;

use regex::Regex;

use crate::docs::{fenced, shell};
use crate::harness::{Project, repository};
use crate::witness::Witness;

const ID: &str = r"\b[0-9a-f]{8,}\b";
const TIME: &str = r"\d{4}-\d\d-\d\dT[\d:]{8}(\.\d+)?Z";

#[test]
fn every_step_does_what_the_page_shows() {
    Reader::new().read(&page("tutorial"));
}

#[test]
fn the_auditors_guide_needs_nothing_of_the_operators_but_what_was_handed_over() {
    let (page, witness) = (page("audit"), Witness::start("witness.example", String::new()));
    let page = page.replace("https://witness.example", &witness.url).replace("WITNESS_KEY", &witness.key);
    let (operators_part, auditors_part) = page.split_once("\n## Verify\n").unwrap();
    let (setting_up, working) = operators_part.split_once("\nThe witness has to be given").unwrap();

    let mut reader = Reader::new();
    reader.read(setting_up);
    witness.memory().log_key = reader.project.read("../home/elsewhere/log.key").trim().into();
    reader.read(working);

    let operator = std::mem::replace(&mut reader.project, Project::empty());
    for (from, to) in [("home/handed-over", "workspace"), ("home/elsewhere", "workspace/elsewhere")] {
        fs::rename(operator.root.join(from), reader.project.root.join(to)).unwrap();
    }
    drop(operator);
    fs::copy(repository().join("audit/verify.py"), reader.project.path("verify.py")).unwrap();
    reader.read(auditors_part);
    assert_eq!(fs::read_dir(reader.project.root.join("home")).unwrap().count(), 0);
}

fn page(name: &str) -> String {
    fs::read_to_string(repository().join(format!("docs/{name}.md"))).unwrap()
}

struct Reader {
    project: Project,
    /// The real id for each on the page.
    ids: HashMap<String, String>,
    commands: usize,
}

impl Reader {
    fn new() -> Self {
        Self { project: Project::empty(), ids: HashMap::new(), commands: 0 }
    }

    fn read(&mut self, page: &str) {
        for (language, file, text) in fenced(page) {
            match language {
                "yaml" | "json" => self.project.write(file, text),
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
            let output = shell(&self.project, &format!("exec 2>&1; {command}"));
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
