//! What became of the tests, for people and as JSON.

use serde::Serialize;
use serde_json::Value;

use super::coverage::{Coverage, RuleUse};
use crate::blocks::count;
use crate::output::{BOLD, DIM, GREEN, Output, RED, YELLOW};
use crate::visible::Line;

const LONGEST_SHOWN: usize = 400;

#[derive(Serialize)]
pub struct Results {
    pub ok: bool,
    passed: usize,
    failed: usize,
    /// How many rules no call was decided or matched by.
    uncovered: usize,
    policies: Vec<PolicyResults>,
}

#[derive(Serialize)]
pub struct PolicyResults {
    pub files: Vec<FileResults>,
    pub coverage: Coverage,
}

#[derive(Serialize)]
pub struct FileResults {
    pub file: String,
    pub tests: Vec<TestResult>,
}

#[derive(Serialize)]
pub struct TestResult {
    pub name: String,
    pub line: u64,
    pub failure: Option<Mismatch>,
}

/// The call that failed a test.
#[derive(Serialize)]
pub struct Mismatch {
    pub line: u64,
    pub tool: String,
    pub args: Value,
    /// Which of a `repeat`'s calls it was.
    pub round: Option<u32>,
    pub expected: String,
    pub got: String,
    /// What the gate or the tool said.
    pub reason: Option<String>,
    pub help: Option<String>,
}

impl Results {
    pub fn new(policies: Vec<PolicyResults>, requires_coverage: bool) -> Self {
        let files = || policies.iter().flat_map(|policy| &policy.files);
        let failed = files().map(FileResults::failed).sum();
        let passed = files().map(|file| file.tests.len()).sum::<usize>() - failed;
        let uncovered = policies.iter().flat_map(|policy| policy.coverage.uncovered()).count();
        Self {
            ok: failed == 0 && (uncovered == 0 || !requires_coverage),
            passed,
            failed,
            uncovered,
            policies,
        }
    }

    pub fn show(&self, lists_every_rule: bool, out: &mut Output) {
        for policy in &self.policies {
            policy.files.iter().for_each(|file| file.show(out));
            show_coverage(&policy.coverage, lists_every_rule, out);
        }
        if !self.ok && self.failed == 0 {
            writeln!(out, "{RED}failed{RED:#}: {} had no test", count(self.uncovered, "rule"));
        }
    }
}

impl FileResults {
    fn failed(&self) -> usize {
        self.tests.iter().filter(|test| test.failure.is_some()).count()
    }

    fn show(&self, out: &mut Output) {
        let file = Line(&self.file);
        for (name, failure) in self.tests.iter().filter_map(|test| Some((&test.name, test.failure.as_ref()?)))
        {
            writeln!(out, "{RED}failed{RED:#} {BOLD}{}{BOLD:#} at {file}:{}", Line(name), failure.line);
            failure.show(out);
        }
        match (self.tests.len() - self.failed(), self.failed()) {
            (passed, 0) => writeln!(out, "{file}: {GREEN}{passed} passed{GREEN:#}"),
            (passed, failed) => writeln!(out, "{file}: {passed} passed, {RED}{failed} failed{RED:#}"),
        }
    }
}

impl Mismatch {
    fn show(&self, out: &mut Output) {
        let round = self.round.map(|round| format!(", in round {round}")).unwrap_or_default();
        out.field("tool", format_args!("{}{round}", self.tool));
        out.arguments(&self.args);
        out.field("expected", &self.expected);
        let cut = if self.got.chars().nth(LONGEST_SHOWN).is_some() { "…" } else { "" };
        out.field("got", format_args!("{:.LONGEST_SHOWN$}{cut}", self.got));
        out.fields("reason", &self.reason);
        out.fields("help", &self.help);
        writeln!(out);
    }
}

fn show_coverage(coverage: &Coverage, lists_every_rule: bool, out: &mut Output) {
    let (all, place) = (coverage.0.len(), |rule: &RuleUse| format!("{}:{}", rule.file, rule.line));
    writeln!(out, "The tests cover {} of {}.", all - coverage.uncovered().count(), count(all, "rule"));
    if !lists_every_rule {
        for rule in coverage.uncovered() {
            writeln!(out, "  {YELLOW}untested{YELLOW:#}  {} at {}", Line(&rule.rule), Line(place(rule)));
        }
        return;
    }
    writeln!(out, "  {DIM}decided  matched  rule{DIM:#}");
    for rule in &coverage.0 {
        let (style, decided, matched) =
            (if rule.matched == 0 { YELLOW } else { BOLD }, rule.decided, rule.matched);
        writeln!(
            out,
            "  {decided:>7}  {matched:>7}  {style}{}{style:#} at {}",
            Line(&rule.rule),
            Line(place(rule))
        );
    }
    if coverage.uncovered().next().is_some() {
        writeln!(
            out,
            "{DIM}A rule that only hid a file from a listing or a search counts as untested.{DIM:#}"
        );
    }
}
