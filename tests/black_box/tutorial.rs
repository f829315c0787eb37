//! Follows the tutorial and the auditor's guide from an empty folder.

use std::fs;

use crate::harness::{Project, repository};
use crate::reader::{Reader, page};
use crate::witness::Witness;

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
