//! `paperclip policy lint`, and the `--tools` that the policy commands share.

use serde_json::{Value, json};

use crate::harness::{Output, Project, repository};

const FLAWED: &str = "\
version: 1
rules:
  - { id: typo, effect: block, tools: [delte] }
  - { id: type, effect: block, tools: delete, args: { recursive: 'yes' } }
  - { id: wide, effect: allow, tools: grep, read: [docs/, '../**/*.md'] }
";
const DOUBTFUL: &str = "version: 1\nrules:\n  - { id: reads, effect: allow, tools: read_text_file }\n";

fn lint(project: &Project, args: &[&str]) -> Output {
    project.cli(&[&["policy", "lint"], args].concat(), "")
}

/// The exit code, and each finding as `SEVERITY CODE FILE:LINE:COLUMN`.
fn findings(project: &Project, args: &[&str]) -> (i32, Vec<String>) {
    let output = lint(project, &[args, &["--json"]].concat());
    let brief = |found: &Value| {
        assert_ne!(found["remedy"].as_str().unwrap(), "");
        let (severity, code, place) = (&found["severity"], &found["code"], &found["place"]);
        format!("{severity} {code} {}:{}:{}", place["file"], place["line"], place["column"]).replace('"', "")
    };
    (output.code, output.json()["findings"].as_array().unwrap().iter().map(brief).collect())
}

#[test]
fn the_init_policy_is_clean_and_linting_leaves_no_state() {
    let project = Project::empty();
    assert_eq!(project.cli(&["init"], "").code, 0);
    let output = lint(&project, &["--strict"]);
    assert_eq!((output.code, output.stdout.as_str()), (0, "0 errors, 0 warnings\n"), "{output:?}");
    assert!(!project.state.exists());
}

#[test]
fn the_manuals_first_policy_has_no_errors() {
    let page = std::fs::read_to_string(repository().join("docs/policy.md")).unwrap();
    let policy = page.split("```").nth(1).unwrap().strip_prefix("yaml\n").unwrap();
    assert_eq!(findings(&Project::new(policy), &[]), (0, Vec::new()));
}

#[test]
fn all_findings_are_reported_with_their_lines_and_remedies() {
    let project = Project::new(FLAWED);
    let (code, found) = findings(&project, &[]);
    let expected = [
        "error unknown-tool policy.yaml:3:40",
        "error type-mismatch policy.yaml:4:55",
        "warning wide-grant policy.yaml:5:59",
    ];
    assert_eq!((code, found), (2, expected.map(String::from).into()));

    let text = lint(&project, &[]).stdout;
    for part in
        ["error[unknown-tool]", "policy.yaml:3:40", "tools: [delte] }", "help: did you mean `delete`?"]
    {
        assert!(text.contains(part), "{part} is not in {text}");
    }
    assert!(text.ends_with("2 errors, 1 warning\n"), "{text}");
}

#[test]
fn warnings_fail_only_when_strict_and_only_warnings_can_be_ignored() {
    let project = Project::new(DOUBTFUL);
    assert_eq!(findings(&project, &[]), (0, vec!["warning no-files policy.yaml:3:11".into()]));
    assert_eq!(lint(&project, &["--strict"]).code, 2);
    assert_eq!(findings(&project, &["--strict", "--ignore", "no-files"]), (0, Vec::new()));
    assert!(lint(&project, &["--ignore", "no-file"]).stderr.contains("did you mean `no-files`?"));

    let (code, found) = findings(&Project::new(FLAWED), &["--ignore", "unknown-tool"]);
    assert_eq!((code, found.len()), (2, 3));
}

#[test]
fn named_files_are_one_policy_and_need_no_project() {
    let project = Project::empty();
    project
        .write("ours.yaml", "version: 1\nrules:\n  - { id: a, effect: allow, tools: delete, write: $old }\n");
    project.write(
        "base.yaml",
        "version: 1\npaths: { old: old/ }\nrules:\n  - { id: b, effect: block, write: old }\n",
    );
    assert_eq!(
        findings(&project, &["ours.yaml", "base.yaml"]),
        (0, vec!["warning shadowed ours.yaml:3:51".into()])
    );
}

#[test]
fn a_file_that_does_not_load_is_a_finding_in_every_format() {
    let project = Project::new("version: 1\nrules:\n  - { id: a, effect: block, raed: x }\n");
    assert_eq!(findings(&project, &[]), (2, vec!["error invalid policy.yaml:3:29".into()]));
    project.write("latin.yaml", b"version: 1\n# caf\xe9\n");
    project.write("cut.yaml", "version: 1\nrules: [\n");
    for file in ["policy.yaml", "latin.yaml", "cut.yaml", "absent.yaml"] {
        for format in ["text", "json", "sarif"] {
            let output = lint(&project, &[file, "--format", format]);
            assert!(
                output.code == 2 && output.stdout.contains(file) && output.stderr.is_empty(),
                "{output:?}"
            );
        }
        let sarif = lint(&project, &[file, "--format", "sarif"]).json();
        assert_eq!(sarif["runs"][0]["results"][0]["ruleId"], "invalid");
        let location = &sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"];
        assert!(file == "absent.yaml" || location["artifactLocation"]["uri"] == file, "{sarif}");
    }

    project.write("paperclip.yaml", "version: 1\npolcy: policy.yaml\n");
    let output = lint(&project, &[]);
    assert!(output.code == 2 && output.stdout.contains("error[invalid] at paperclip.yaml:2:1"), "{output:?}");
}

#[test]
fn sarif_has_a_rule_a_level_and_a_location_for_each_result() {
    let project = Project::empty();
    project.write("my rules/#1.yaml", FLAWED);
    let sarif = lint(&project, &["my rules", "--format", "sarif"]).json();
    let run = &sarif["runs"][0];
    assert_eq!((&sarif["version"], run["results"].as_array().unwrap().len()), (&json!("2.1.0"), 3));
    assert_eq!(
        run["results"][0],
        json!({
            "ruleId": "unknown-tool",
            "level": "error",
            "message": {"text": "no tool matches `delte`; did you mean `delete`?"},
            "locations": [{"physicalLocation": {
                "artifactLocation": {"uri": "my%20rules/%231.yaml"},
                "region": {"startLine": 3, "startColumn": 40},
            }}],
        })
    );
    assert!(
        run["tool"]["driver"]["rules"].as_array().unwrap().iter().any(|rule| rule["id"] == "unknown-tool")
    );
}

#[test]
fn a_file_as_an_editor_saved_it_is_shown_as_inert_text_around_the_place() {
    let comment = format!("\u{202e}{}", "é".repeat(5000));
    let policy = format!(
        "\u{feff}version: 1\r\nrules:\r\n- {{ id: é, effect: block, tools: \"x\\ec\" }} # {comment}\r\n"
    );
    let project = Project::new(&policy);
    let mut command = project.command(&["policy", "lint"]);
    let text = Output::of(command.env("CLICOLOR_FORCE", "1"), "").stdout;
    assert!(
        text.contains("policy.yaml:3:34") && text.contains(r"# \u{202e}éé") && text.len() < 2000,
        "{text}"
    );
    assert!(!text.contains(['\u{202e}', '\r']) && !text.contains("\u{1b}c"), "{text:?}");
}

#[test]
fn an_embedders_tools_come_from_manifests_or_an_mcp_listing() {
    let project = Project::new(
        "version: 1\nrules:\n  - { id: a, effect: block, tools: pay, when: 'args.amount == \"5\"' }\n",
    );
    assert_eq!(findings(&project, &[]).1, ["error unknown-tool policy.yaml:3:36"]);

    let schema = json!({"type": "object", "properties": {"amount": {"type": "number"}}});
    let listed = json!({"tools": [{"name": "pay", "inputSchema": schema, "icons": []}]});
    let manifests = json!([{"name": "pay", "description": "Pays.", "input_schema": schema}]);
    for tools in [manifests, json!({"jsonrpc": "2.0", "id": 1, "result": listed}), listed] {
        project.write("tools.json", format!("\u{feff}{tools}"));
        assert_eq!(
            findings(&project, &["--tools", "tools.json"]).1,
            ["error type-mismatch policy.yaml:3:47"]
        );
    }

    project.write("tools.json", r#"[{"name": "pay"}]"#);
    let output = lint(&project, &["--tools", "tools.json"]);
    assert!(output.code == 2 && output.stderr.contains("tools.json: tool 1: missing field"), "{output:?}");
}
