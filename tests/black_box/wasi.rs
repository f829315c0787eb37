//! `wasi:filesystem` behaves as Linux does, but for what `docs/wasi.md` lists, and stays within the policy.

mod beside_linux;

use paperclip_runtime::Status;
use serde_json::{Value, json};

use crate::guarded::{ALLOW_EVERYTHING, Guarded, SECRET, gist, policy, script};
use crate::harness::{ALLOW_ALL, Project};

/// Each step's value, or its error code.
#[track_caller]
fn results(guarded: &Guarded, steps: &str) -> Vec<Value> {
    let report = guarded.call(&script("wasi_script", steps));
    assert_eq!(report.status, Status::Done, "{report:#?}");
    let result = |result: &Value| result.get("ok").unwrap_or(&result["error"]).clone();
    report.output.unwrap()["results"].as_array().unwrap().iter().map(result).collect()
}

/// Steps such as `read a => "text"`. One with no arrow must succeed, and give nothing.
#[track_caller]
fn expect(guarded: &Guarded, steps: &[&str]) {
    let (steps, expected): (Vec<_>, Vec<_>) =
        steps.iter().map(|step| step.split_once(" => ").unwrap_or((step, "null"))).unzip();
    for ((step, expected), result) in steps.iter().zip(expected).zip(results(guarded, &steps.join("; "))) {
        assert_eq!(result, serde_json::from_str(expected).unwrap_or(json!(expected)), "{step}");
    }
}

fn allowing_all() -> Guarded {
    Guarded::open(Project::new(ALLOW_ALL))
}

#[test]
fn descriptors_follow_a_rename_and_outlive_the_file_that_it_replaces() {
    let guarded = allowing_all();
    expect(
        &guarded,
        &[
            "open old ok.txt r",
            "open new ok.tmp rwcx",
            "add new one",
            "rename ok.tmp ok.txt",
            "add new two",
            "read_at old 0 99 => fine",
            "read ok.txt => onetwo",
            "is_at new ok.txt => true",
            "is_at old ok.txt => false",
            r#"status old => {"kind": "file", "size": 4, "links": 0}"#,
            "add new three",
        ],
    );
    assert_eq!(guarded.project.read("ok.txt"), "onetwothree");
    assert!(!guarded.project.path("ok.tmp").exists());
}

#[test]
fn many_small_pieces_arrive_whole() {
    let guarded = allowing_all();
    expect(&guarded, &["open file big rwc", "pieces file 700 => 700"]);
    let expected: Vec<u8> = (b'a'..=b'z').cycle().take(700).flat_map(|letter| [letter; 4096]).collect();
    assert!(guarded.project.read("big").as_bytes() == expected);
}

#[test]
fn writes_that_are_held_back_or_have_no_name_count_towards_the_quota() {
    let project =
        Project::new(ALLOW_ALL).with_hostile(&[("wasi_script", "limits: { bytes_written: 64KiB }")]);
    for steps in [
        "open file new rwc; add file a; write_at file 70000 b",
        "open file new rwc; unlink new; pieces file 17",
        "open file new rwc; unlink new; resize file 18446744073709551615",
        "open file new rwc; add file a; write_at file 18446744073709551615 b",
    ] {
        let (tool, args) = script("wasi_script", steps);
        assert_eq!(project.call(tool, args)["error"]["code"], "write_limit", "{steps}");
        assert!(!project.path("new").exists());
    }
}

#[test]
fn a_file_too_large_to_keep_can_still_be_replaced_while_it_is_open() {
    let project =
        Project::new(ALLOW_ALL).with_hostile(&[("wasi_script", "limits: { bytes_written: 64KiB }")]);
    project.write("big", "x".repeat(70_000));
    let (tool, args) = script("wasi_script", "open old big r; write new y; rename new big; read_at old 0 1");
    assert_eq!(project.call(tool, args)["output"]["results"][3]["error"], "file-too-large");
    assert_eq!(project.read("big"), "y");
}

#[test]
fn an_open_is_judged_even_if_nothing_is_read_or_written() {
    let rules = [
        ALLOW_EVERYTHING,
        "id: secret, effect: block, read: .env",
        "id: frozen, effect: block, write: 'frozen/**'",
        "id: keys, effect: block, content: { matches: AKIA }",
    ];
    let project = Project::new(&policy(&rules));
    project.write(".env", SECRET);
    project.write("frozen/file", "cold");
    let guarded = Guarded::open(project);
    for (steps, rule) in [
        ("open file .env r", "secret"),
        ("open file frozen/file rw", "frozen"),
        ("open file frozen/missing/new wc", "frozen"),
        ("open file new wc; add file a; rename new frozen/new", "frozen"),
        ("open file new wc; add file AK; add file IA", "keys"),
    ] {
        assert_eq!(gist(&guarded.blocked(&script("wasi_script", steps))), format!("blocked {rule}"));
    }
    expect(&guarded, &["lstat .env => access", "mkdir frozen => exist", "stat .env/inside => access"]);
}

#[test]
fn a_descriptor_is_judged_under_the_name_that_opened_it() {
    let project =
        Project::new(&policy(&[ALLOW_EVERYTHING, "id: look, effect: dry-run, tools: '*', write: alias"]));
    project.link("alias", "ok.txt");
    let steps = "open plain ok.txt w; add plain a; open file alias w; add file b";
    assert_eq!(gist(&Guarded::open(project).harmless(&script("wasi_script", steps))), "previewed look");
}

#[test]
fn links_are_seen_as_links_but_tell_nothing_of_a_hidden_target() {
    let project = Project::new(&policy(&[ALLOW_EVERYTHING, "id: hide, effect: block, read: hidden-name"]));
    project.write("folder/kept", "kept");
    project.write("hidden-name", SECRET);
    for (link, target) in [("in/up", "../folder"), ("secret", "hidden-name"), ("round", "round")] {
        project.link(link, target);
    }
    let guarded = Guarded::open(project);
    expect(
        &guarded,
        &[
            r#"lstat secret => {"kind": "link", "size": 0}"#,
            "resolve secret => access",
            "resolve in/up => ../folder",
            "resolve ok.txt => invalid",
            "open file in/up rn => loop",
            "open file round r => loop",
            "open file in/up/kept r",
            "rmdir in/up => not-directory",
            "remove in/up",
            "read_at file 0 9 => kept",
        ],
    );
    assert!(guarded.project.path("folder/kept").exists() && !guarded.project.path("in/up").exists());
}

#[test]
fn only_the_folders_above_a_grant_are_made_unasked() {
    let rule = "id: some, effect: allow, tools: '*', read: '**', write: 'out/reports/**'";
    let guarded = Guarded::open(Project::new(&policy(&[rule])));
    expect(&guarded, &["write out/reports/deeper/a x => no-entry", "write out/reports/a x"]);
    assert_eq!(guarded.project.read("out/reports/a"), "x");
}

#[test]
fn times_can_be_set_only_on_the_calls_own_files_and_never_reach_the_disk() {
    let guarded = allowing_all();
    expect(
        &guarded,
        &["backdate ok.txt => not-permitted", "open file new wc", "backdate new", "modified file => 0"],
    );
    assert!(guarded.project.path("new").metadata().unwrap().modified().unwrap() > std::time::UNIX_EPOCH);
}

#[test]
fn odd_paths_get_their_own_errors() {
    let long = format!("write {} x => name-too-long", "n".repeat(256));
    let steps = [
        "read  => no-entry",
        "read a\0 => invalid",
        "read ../x => not-permitted",
        "read /x => not-permitted",
        "mkdir d",
        "rename d/. e => busy",
    ];
    expect(
        &allowing_all(),
        &[&steps[..], &[&long, "mkdir a", "rmdir a/. => invalid", "write b/ x => is-directory"]].concat(),
    );
}

#[test]
fn a_name_in_another_unicode_form_stays_the_same_file_after_a_change() {
    let guarded = allowing_all();
    guarded.project.write("d/cafe\u{301}", "old");
    expect(
        &guarded,
        &["write d/caf\u{e9} new", "rename d e", "append e/caf\u{e9} er", "read e/caf\u{e9} => newer"],
    );
    assert_eq!(guarded.project.read("e/cafe\u{301}"), "newer");
    expect(&guarded, &["unlink e/caf\u{e9}", "write e/caf\u{e9} x", "list e => [\"caf\u{e9}\"]"]);
}

#[test]
fn a_descriptor_keeps_its_file_when_a_link_further_along_its_name_goes() {
    for going in ["unlink d/second", "rename d e; mkdir d"] {
        let project = Project::new(ALLOW_ALL);
        project.link("d/second", "../ok.txt");
        project.link("first", "d/second");
        let guarded = Guarded::open(project);
        results(&guarded, &format!("open file first w; {going}; write d/second other; add file r"));
        assert_eq!([guarded.project.read("ok.txt"), guarded.project.read("d/second")], ["finer", "other"]);
    }
}

#[test]
fn more_pieces_and_paths_than_one_request_holds_take_several() {
    let guarded = allowing_all();
    let pieces = (0..5000).map(|n| format!("; write_at file {} x", 4999 - n));
    results(&guarded, &format!("open file a wc{}", pieces.collect::<String>()));
    assert_eq!(guarded.project.read("a"), "x".repeat(5000));

    (0..5000).for_each(|n| guarded.project.write(&format!("many/{n}"), "x"));
    let listed = guarded.call(&("list_directory_with_sizes", json!({"path": "many"})));
    assert_eq!(listed.output.unwrap()["content"].as_str().unwrap().matches(" 1 B\n").count(), 5000);
}
