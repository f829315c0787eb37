//! `paperclip policy test`.

use serde_json::{Value, json};

use crate::harness::{Output, Project};

const POLICY: &str = r#"
version: 1
rules:
  - { id: work, effect: allow, tools: ["*"], read: ["**"], write: ["**"] }
  - { id: hide-env, effect: block, read: ["**/.env"] }
  - { id: no-todo, effect: block, content: { matches: TODO } }
  - { id: pins, effect: redact, result: { matches: 'pin \d+' } }
"#;

const PAYMENTS: &str = r#"
version: 1
rules:
  - id: billing
    effect: allow
    tools: pay
    when: caller.subject == "clerk" && caller.claims.team == "billing" && now.getHours() in [12, 13]
  - { id: hourly, effect: ask, tools: pay, budget: { sum: { amount: 100 }, per: 1h } }
  - { id: cards, effect: redact, result: { matches: '\d{16}' } }
  - { id: fraud, effect: block, result: { matches: fraud } }
"#;

const HIDDEN: &str = "{ tool: read_text_file, args: { path: .env }, expect: block, rule: hide-env }";

fn file_of(tests: &[&str]) -> String {
    format!("version: 1\ntests:\n{}", tests.iter().map(|test| format!("  - {test}\n")).collect::<String>())
}

fn run(project: &Project, args: &[&str]) -> Output {
    project.cli(&[&["policy", "test"], args].concat(), "")
}

fn tested(policy: &str, tests: &str, args: &[&str]) -> Output {
    let project = Project::new(policy);
    project.write("policy.test.yaml", tests);
    run(&project, args)
}

/// The failure of each test, or null.
fn failures(policy: &str, tests: &str) -> Vec<Value> {
    let results = tested(policy, tests, &["--json"]).json();
    let tests = results["policies"][0]["files"][0]["tests"].as_array().unwrap_or_else(|| panic!("{results}"));
    tests.iter().map(|test| test["failure"].clone()).collect()
}

#[track_caller]
fn assert_ends(output: &Output, code: i32, part: &str) {
    assert!(
        output.code == code && (output.stdout.contains(part) || output.stderr.contains(part)),
        "{output:?}"
    );
}

#[test]
fn tests_see_only_imaginary_files_and_leave_no_trace() {
    let project = Project::new(POLICY);
    project.write("real.txt", "real");
    project.write(
        "policy.test.yaml",
        r#"
version: 1
files: { a.txt: "file's", b.txt: "file's" }
tests:
  - files: { b.txt: "test's" }
    calls:
      - { tool: list_directory, args: { path: . }, expect: allow, output: { contains: a.txt, lacks: real.txt } }
      - { tool: read_text_file, args: { path: b.txt }, expect: allow, output: { contains: "test's" } }
      - { tool: write_file, args: { path: real.txt, content: new }, expect: allow }
      - { tool: read_text_file, args: { path: real.txt }, expect: allow, output: { contains: new } }
  - { tool: list_directory, args: { path: . }, expect: allow, output: { lacks: real.txt } }
"#,
    );
    let (before, scratch) = (project.snapshot(), tempfile::tempdir().unwrap());
    let output = Output::of(project.command(&["policy", "test"]).env("TMPDIR", scratch.path()), "");
    assert_ends(&output, 0, "policy.test.yaml: 2 passed");
    assert_eq!(project.snapshot(), before);
    assert!(!project.state.exists() && scratch.path().read_dir().unwrap().next().is_none());
}

#[test]
fn a_failure_gives_its_line_the_expectation_and_the_rule() {
    let tests = file_of(&[
        HIDDEN,
        "name: \"open\\e[2J\"\n    calls:\n      - { tool: read_text_file, args: { path: .env }, expect: allow }",
        &HIDDEN.replace("hide-env", "hide-evn"),
        &HIDDEN.replace("hide-env", "none"),
    ]);
    let output = tested(POLICY, &tests, &[]);
    for part in [
        r"failed open\u{1b}[2J at policy.test.yaml:6",
        "expected  allow\n  got       block, by rule hide-env\n",
        "no rule `hide-evn`. Did you mean `hide-env`?",
        "expected  block, by no rule",
        "1 passed, 3 failed",
    ] {
        assert_ends(&output, 1, part);
    }
}

#[test]
fn a_call_that_never_reached_the_policy_is_no_block() {
    let cases = [
        ("read_txt_file, args: { path: .env }", "Did you mean `read_text_file`?"),
        ("read_text_file, args: { pth: .env }", "do not fit"),
        ("read_text_file, args: { path: 1.10 }", "Put quotes around"),
        ("delete, args: { path: a, recursive: no }", "boolean"),
    ];
    let tests = cases.map(|(call, _)| format!("{{ tool: {call}, expect: block }}"));
    for (failure, (_, cause)) in
        failures(POLICY, &file_of(&tests.each_ref().map(String::as_str))).iter().zip(cases)
    {
        assert_eq!(failure["got"], "a call that never reached the policy");
        assert!(failure.to_string().contains(cause), "{failure}");
    }
}

#[test]
fn a_tool_that_failed_before_its_write_was_judged_is_no_allow() {
    let edit = "tool: edit_file, args: { path: a, edits: [{ oldText: x, newText: TODO }] }";
    let failures = failures(
        POLICY,
        &file_of(&[
            &format!("{{ {edit}, expect: allow }}"),
            "{ tool: read_text_file, args: { path: a }, expect: allow, output: { lacks: x } }",
            &format!("{{ files: {{ a: x }}, {edit}, expect: block, rule: no-todo }}"),
            "{ tool: read_text_file, args: { path: a }, expect: allow }",
        ]),
    );
    let failed = json!("a tool that failed before all of the call was judged");
    assert_eq!(
        Vec::from_iter(failures.iter().map(|it| &it["got"])),
        [&failed, &failed, &Value::Null, &Value::Null]
    );
}

#[test]
fn each_check_of_a_result_can_fail() {
    let checks = [
        ("output: { contains: [door, pin 12] }", json!("output that contains \"pin 12\"")),
        ("output: { lacks: \"door\\n\" }", json!("output that lacks \"door\\n\"")),
        ("redacted: []", json!("no redaction")),
        ("redacted: pins, output: { contains: door, lacks: pin 12 }", Value::Null),
    ];
    let read = "files: { a: \"door\\npin 12\" }, tool: read_text_file, args: { path: a }, expect: allow";
    let tests = checks.each_ref().map(|(check, _)| format!("{{ {read}, {check} }}"));
    let failures = failures(POLICY, &file_of(&tests.each_ref().map(String::as_str)));
    assert_eq!(Vec::from_iter(failures.iter().map(|it| it["expected"].clone())), checks.map(|check| check.1));
}

#[test]
fn declared_tools_are_judged_with_a_caller_a_clock_and_a_history() {
    let tests = r#"
version: 1
caller: { subject: clerk, claims: { team: billing } }
tools:
  pay: { args: { amount: number } }
tests:
  - { tool: pay, expect: allow, rule: billing }
  - { at: "2030-06-01T12:00:00+02:00", tool: pay, expect: block, rule: none }
  - { caller: { subject: clerk, claims: { team: sales } }, tool: pay, expect: block }
  - calls:
      - { tool: pay, args: { amount: 30 }, repeat: 3, expect: allow }
      - { tool: pay, args: { amount: 30 }, expect: ask, rule: hourly }
      - { tool: pay, args: { amount: 1 }, expect: allow }
      - { tool: pay, args: { amount: 30 }, expect: ask, approved: true }
      - { tool: pay, args: { amount: 1 }, expect: ask }
      - wait: 62m
      - { tool: pay, args: { amount: 100 }, expect: allow }
  - { tool: pay, returns: { card: "4000000000000002" }, expect: allow, redacted: cards, output: { lacks: "4000" } }
  - { tool: pay, returns: fraud, expect: block, rule: fraud }
  - { tool: pay, args: { amount: 30 }, repeat: 5, expect: allow }
  - { tool: pay, args: { amuont: 30 }, expect: block }
  - { tool: pay, expect: allow, output: { lacks: x } }
"#;
    let failures = failures(PAYMENTS, tests);
    assert!(failures[..6].iter().all(Value::is_null), "{failures:#?}");
    assert_eq!((&failures[6]["round"], &failures[6]["got"]), (&json!(4), &json!("ask, by rule hourly")));
    assert_eq!(failures[7]["got"], "a call that never reached the policy");
    assert_eq!(failures[8]["expected"], "a result");
}

#[test]
fn coverage_names_the_rules_that_no_call_put_to_work() {
    let tests =
        file_of(&[HIDDEN, "{ files: { a: x }, tool: read_text_file, args: { path: a }, expect: allow }"]);
    let untested = "2 of 4 rules.\n  untested  no-todo at policy.yaml:6\n  untested  pins at policy.yaml:7\n";
    assert_ends(&tested(POLICY, &tests, &[]), 0, untested);
    assert_ends(&tested(POLICY, &tests, &["--require-coverage"]), 1, "2 rules had no test");
    assert_ends(&tested(POLICY, &tests, &["--coverage"]), 0, "1        2  work at policy.yaml:4");
}

#[test]
fn a_projects_tests_meet_its_whole_policy_and_share_their_tools() {
    let project = Project::empty();
    project.write("paperclip.yaml", "version: 1\npolicy: rules\n");
    project.write("rules/team.yaml", POLICY);
    project.write("rules/org.yaml", "version: 1\nrules: [{ id: org, effect: block, tools: [pay, grep] }]");
    let grep = file_of(&["{ tool: grep, args: { pattern: a, path: . }, expect: block, rule: org }"]);
    project.write("rules/team.test.yaml", &grep);
    project.write("rules/more.test.yml", format!("{grep}tools: {{ pay: {{}} }}"));
    project.write("compose.test.yaml", "services: {}");

    assert_eq!(run(&project, &["--json"]).json()["passed"], 2);
    for path in ["rules/team.yaml", "./rules/../rules/team.test.yaml"] {
        assert_eq!(run(&project, &["--json", path]).json()["passed"], 1);
    }
    project.write("rules/team.test.yaml", format!("{grep}tools: {{ pay: {{ read_only: true }} }}"));
    assert_ends(&run(&project, &[]), 2, "declares `pay` differently");
}

#[test]
fn another_test_file_meets_its_sibling_with_or_without_a_project() {
    for project in [Project::empty(), Project::new("version: 1")] {
        project.write("drafts/v1.2.yml", POLICY);
        project.write("drafts/v1.2.test.yaml", file_of(&[HIDDEN]));
        for paths in [&["drafts"][..], &["drafts/v1.2.yml", "drafts/v1.2.test.yaml"]] {
            assert_eq!(run(&project, &[&["--json"], paths].concat()).json()["passed"], 1);
        }
        project.write("../outside/a.yaml", POLICY);
        project.write("../outside/a.test.yaml", file_of(&[HIDDEN]));
        assert_ends(&run(&project, &["../outside/a.test.yaml"]), 0, "1 passed");
        project.write("lone.test.yaml", file_of(&[HIDDEN]));
        assert_ends(&run(&project, &["lone.test.yaml"]), 2, "put it beside lone.yaml");
    }
}

#[test]
fn finding_no_tests_is_an_error_whose_example_works() {
    let project = Project::new(POLICY);
    assert_ends(&run(&project, &["."]), 2, "found no tests");
    let output = run(&project, &[]);
    assert_ends(&output, 2, "Write them in policy.test.yaml");
    project.write("policy.test.yaml", output.stderr.split_once("\n\n").unwrap().1);
    assert_ends(&run(&project, &[]), 0, "1 passed");
}

#[test]
fn a_bad_file_is_refused_with_its_place_and_cause() {
    let bad = [
        ("{ tool: grep, expct: block }", "did you mean `expect`?"),
        ("{ tool: grep, expect: alow }", "did you mean `allow`?"),
        ("{ tool: grep }", "has no `expect`"),
        ("{ tool: grep, expect: block, rule: }", "blank"),
        ("{ name: empty, calls: [] }", "makes no call"),
        ("{ expect: block, calls: [{ tool: grep, expect: allow }] }", "belongs to a call"),
        ("{ tool: grep, expect: block, calls: [] }", "not both"),
        ("{ calls: [{ files: {}, tool: grep, expect: allow }] }", "only a test has"),
        ("{ tool: grep, expect: block, repeat: 0 }", "never be made"),
        ("{ tool: grep, expect: block, repeat: 100001 }", "more than 100000 calls"),
        ("{ tool: grep, expect: block, output: { lacks: a } }", "has a result"),
        ("{ tool: grep, expect: allow, approved: true }", "only an `ask`"),
        ("{ tool: grep, expect: allow, output: { contains: 1.10 } }", "put quotes"),
        ("{ tool: grep, expect: block, wait: 5 }", "length of time"),
        ("{ tool: grep, expect: block, at: 2025-01-31 }", "its offset"),
        ("{ tool: grep, expect: block, files: { a: 1.10 } }", "put quotes"),
        ("{ tool: grep, expect: block, files: { a: x, a/b: x } }", "is a folder"),
        ("{ tool: grep, expect: block, files: { a: { size: 1TiB } } }", "more than 256 MiB"),
        ("{ tool: grep, expect: block, files: { .: x } }", "not a file's path"),
    ];
    for (test, cause) in bad {
        let output = tested(POLICY, &file_of(&[test]), &["--json"]);
        assert_ends(&output, 2, cause);
        assert_ends(&output, 2, "policy.test.yaml:3:");
    }
    assert_ends(&tested(POLICY, "# to do\n", &[]), 2, "the file is empty");
    assert_ends(&tested(POLICY, "version: 2\ntests: []", &[]), 2, "write `version: 1`");
    assert_ends(&tested(POLICY, "version: 1\ntests: []", &[]), 2, "there are no tests");
}

#[test]
fn a_file_loads_as_editors_save_it() {
    let tests = "\u{feff}---\nversion: 1 # comment\nfiles: { no: yes, 1.10: '1.10' }\ntests:
  - &read { name: 1.10, tool: read_text_file, args: { path: no }, expect: allow, output: { contains: yes } }
  - { <<: *read, args: { path: '1.10' }, output: { contains: '1.10' } }\n";
    assert_ends(&tested(POLICY, &tests.replace('\n', "\r\n"), &[]), 0, "2 passed");
}

#[test]
fn a_condition_that_fails_must_be_expected_and_is_no_coverage() {
    let policy =
        format!("{POLICY}  - {{ id: big, effect: block, tools: grep, when: caller.claims.teem == 1 }}");
    let grep = "tool: grep, args: { pattern: a, path: . }, expect: block, rule: big";
    let tests = file_of(&[
        &format!("{{ {grep} }}"),
        &format!("{{ {grep}, condition_fails: true }}"),
        &HIDDEN.replace("expect", "condition_fails: true, expect"),
    ]);
    let got: Value = failures(&policy, &tests).iter().map(|it| it["got"].clone()).collect();
    assert_eq!(got, json!(["a condition that failed", null, "no condition that failed"]));
    assert_ends(&tested(&policy, &tests, &[]), 1, "untested  big");
}

#[test]
fn a_misspelt_argument_fails_the_test() {
    let tests =
        file_of(&["{ files: { a: x }, tool: delete, args: { path: a, recursiv: true }, expect: allow }"]);
    assert_ends(&tested(POLICY, &tests, &[]), 1, "did you mean `recursive`?");
}
