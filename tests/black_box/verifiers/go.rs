//! Go's `sumdb/tlog` and `sumdb/note` read our trees and notes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use paperclip_audit::{Checkpoint, VerifierKey};

use super::logs::{Eventful, Files, OF_THE_BINARY, is_checkpoint};
use super::python::file;
use crate::harness::{Output, cache, repository};
use crate::prerequisites;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let (own, mut go) = (cache().with_extension("go"), prerequisites::command("go"));
    go.env("GOPATH", format!("{}/gopath:/usr/share/gocode", prerequisites::folder().display()));
    go.env("GOCACHE", own.join("cache")).env("GO111MODULE", "off").env("CGO_ENABLED", "0");
    go.args(["build", "-o"]).arg(own.join("tlog")).arg(repository().join("tests/verifiers/tlog.go"));
    let output = Output::of(&mut go, "");
    assert_eq!(output.code, 0, "scripts/test installs golang.org/x/mod: {output:?}");
    own.join("tlog")
});

pub fn accepts(proof: &str, key: &VerifierKey, since: Option<&Checkpoint>) -> bool {
    let files: Vec<_> =
        [Some(proof.into()), since.map(Checkpoint::to_string)].iter().flatten().map(|it| file(it)).collect();
    run(key, &files.iter().map(|file| file.path()).collect::<Vec<_>>()).is_some()
}

fn run(key: &VerifierKey, paths: &[&Path]) -> Option<String> {
    let output = Output::of(Command::new(&*PROGRAM).arg(key.to_string()).args(paths), "");
    assert!([0, 1].contains(&output.code), "{output:?}");
    (output.code == 0).then_some(output.stdout)
}

#[test]
fn every_checkpoint_and_hand_over_opens_and_states_the_tree_that_go_makes() {
    let (eventful, vectors) = (Eventful::write(7), Files::read(&super::page::vector("audit")));
    let first_key = &eventful.keys[0];
    for (log, key, handovers) in
        [(&eventful.files, first_key, 1), (&vectors, first_key, 1), (&OF_THE_BINARY.0, &OF_THE_BINARY.1, 0)]
    {
        let checkpoints = log.lines().filter(|line| is_checkpoint(line.3)).count();
        assert_eq!(run(key, &[log.write().path()]), Some(format!("{checkpoints} {handovers}\n")));
        let last = log.segments.keys().last().unwrap();
        assert_eq!(run(key, &[log.with_lines(last, |lines| lines[2].insert(1, b' ')).write().path()]), None);
        assert_eq!(run(&eventful.keys[1], &[log.write().path()]), None);
    }
}
