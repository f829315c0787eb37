//! `paperclip approvals`, and how the log tells of held calls.

use serde_json::json;

use crate::guarded::*;
use crate::harness::{Output, Project};

const ASK: &str = "id: review, effect: ask, tools: '*', write: 'src/**'";

pub fn project() -> Project {
    let project = Project::new(&policy(&[ALLOW_EVERYTHING, ASK]));
    project.write("src/a.txt", "old\n");
    project
}

/// Runs `paperclip WORDS`, which must exit with `code` and print each of `shown`.
#[track_caller]
pub fn expect(project: &Project, words: &str, code: i32, shown: &[&str]) -> Output {
    let output = project.cli(&words.split(' ').collect::<Vec<_>>(), "");
    let text = format!("{}{}", output.stdout, output.stderr);
    assert_eq!(output.code, code, "{words}: {text}");
    shown.iter().for_each(|part| assert!(text.contains(part), "{words}: no {part:?} in\n{text}"));
    output
}

#[track_caller]
fn hold(project: &Project, (tool, args): Call) -> String {
    project.call(tool, args)["approval"].as_str().unwrap().to_owned()
}

#[test]
fn a_held_call_is_listed_shown_and_applied_once() {
    let project = project();
    let ran = project.cli(&["run"], plan(&[edit("src/a.txt", "old", "new")]).to_string());
    let listed = expect(&project, "approvals list --json", 0, &[]).json();
    let id = listed["approvals"][0]["id"].as_str().unwrap();
    assert!(ran.code == 4 && ran.stdout.contains(&format!("paperclip approvals show {id}\n")), "{ran:?}");

    expect(&project, "approvals list", 0, &[id, "edit_file  modify src/a.txt", "1 call waiting"]);
    let shown = ["pending edit_file", r#""oldText":"old""#, "read      src/a.txt", "│ -old\n    │ +new\n"];
    expect(&project, &format!("approvals show {id}"), 0, &shown);
    let shown = expect(&project, &format!("approvals show {id} --json"), 0, &[]).json();
    assert_eq!((&shown, &*project.read("src/a.txt")), (&listed["approvals"][0], "old\n"));

    let approved = expect(&project, &format!("approvals approve {id} --json"), 0, &[]).json();
    let ordinary = project.call("write_file", write("b.txt", "b").1);
    let fields = |call: &serde_json::Value| call.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(fields(&approved["calls"][0]), fields(&ordinary));
    assert_eq!(project.read("src/a.txt"), "new\n");
    expect(&project, &format!("approvals approve {id}"), 3, &["already_answered"]);
    expect(&project, &format!("approvals deny {id}"), 3, &["already_answered"]);
    expect(&project, &format!("approvals show {id}"), 0, &["approved edit_file", "(user)", "outcome   done"]);

    let log = expect(&project, "audit log", 0, &[&format!("src/a.txt  [ask: review]  approval {id}")]).stdout;
    let lines: Vec<_> = log.lines().filter(|line| line.contains("edit_file src/a.txt")).collect();
    let statuses: Vec<_> = lines.iter().map(|line| line.split_whitespace().nth(3).unwrap()).collect();
    assert_eq!(statuses, ["pending", "approval", "done"]);
    let story = expect(&project, &format!("audit show {id}"), 0, &["done edit_file"]).stdout;
    let places =
        ["Held for approval:", "│ +new", "approved by", "Applied:"].map(|part| story.find(part).unwrap());
    assert!(places.is_sorted() && !story.contains("Nothing was applied"), "{story}");
    project.assert_log_verifies();
}

#[test]
fn approving_exits_as_running_would() {
    let project = project();
    let [edited, blocked] = ["src/a.txt", "src/b.txt"].map(|path| hold(&project, write(path, "new")));
    project.write("src/a.txt", "mine");
    project.write(
        "policy.yaml",
        policy(&[ALLOW_EVERYTHING, ASK, "id: frozen, effect: block, write: src/b.txt"]),
    );
    project.write("paperclip.yaml", "version: 1\napprovals: { expire_after: 1s }\n");
    let (expired, before) = (hold(&project, write("src/c.txt", "new")), project.snapshot());
    std::thread::sleep(std::time::Duration::from_secs(1));

    expect(&project, &format!("approvals approve {edited}"), 1, &["failed write_file", "(conflict)"]);
    expect(&project, &format!("approvals approve {blocked}"), 3, &["blocked write_file", "frozen"]);
    expect(&project, &format!("approvals approve {expired}"), 3, &["(expired)"]);
    for verb in ["show", "approve", "deny"] {
        expect(
            &project,
            &format!("approvals {verb} 0123"),
            1,
            &[project.workspace.to_str().unwrap(), "--project"],
        );
    }
    assert_eq!(project.snapshot(), before);
}

#[test]
fn a_denial_reaches_the_planner_and_the_log_with_its_reason() {
    let project = project();
    let id = hold(&project, delete("src"));
    expect(
        &project,
        &format!("approvals deny {id} --reason Keep_it."),
        0,
        &["denied delete", "Nothing was applied."],
    );
    let told = project.call("wait_for_outcome", json!({"approval": id}));
    assert!(told["error"]["message"].as_str().unwrap().contains("Keep_it."), "{told}");
    let story = ["blocked delete", "denied by", "note      Keep_it.", "Nothing was applied."];
    expect(&project, &format!("audit show {id}"), 0, &story);
    expect(&project, "audit log", 0, &["delete src  [ask: review] denied"]);
    assert_eq!(project.read("src/a.txt"), "old\n");
}

#[test]
fn only_a_token_with_the_approve_scope_answers() {
    let project = project();
    let id = hold(&project, write("src/a.txt", "new"));
    let [caller, reviewer] = ["tool:*", "approve"].map(|scope| {
        expect(&project, &format!("token issue --subject reviewer --scope {scope}"), 0, &[])
            .stdout
            .trim()
            .to_owned()
    });
    let answer = |verb, token| {
        Output::of(project.command(&["approvals", verb, &id]).env("PAPERCLIP_TOKEN", token), "")
    };
    for (verb, token) in [("approve", &*caller), ("deny", &caller), ("approve", ""), ("approve", "a.b.c")] {
        assert_eq!(answer(verb, token).code, 3);
    }
    assert!(project.records("approval").is_empty());
    assert_eq!(answer("approve", &reviewer).code, 0);
    let record = &project.records("approval")[0];
    assert_eq!([&record["by"], &record["via"]], ["reviewer", "token"]);
}

#[test]
fn a_diff_cannot_forge_or_hide_a_line() {
    let project = project();
    let lines = [
        "safe\u{1b}[2K\u{1b}[1A",
        "# note\revil()",
        r"# note\revil()",
        "a\u{2028}  delete    b\u{85}\u{b}",
        "if\u{a0}x\u{2003}\u{2800}\u{fe0f}\u{202e}",
        "run \\ ",
        "-- a/f",
    ];
    let id = hold(&project, write("src/x\n  delete    y", &(lines.join("\n") + "\n")));
    let diff = r#"
  create    "src/x\n  delete    y"
    │ @@ -0,0 +1,7 @@
    ! +safe\u{1b}[2K\u{1b}[1A
    ! +# note\revil()
    │ +# note\revil()
    ! +a\u{2028}  delete    b\u{85}\u{b}
    ! +if\u{a0}x\u{2003}\u{2800}\u{fe0f}\u{202e}
    ! +run \\\u{20}
    │ +-- a/f
    A line behind ! has hidden characters"#;
    let text = expect(&project, &format!("approvals show {id}"), 0, &[diff]).stdout;
    assert!(text.chars().all(|it| it.is_ascii_graphic() || " \n│".contains(it)), "{text:?}");
    assert!(
        !text.contains("\n  delete")
            && !expect(&project, "approvals list", 0, &[]).stdout.contains("\n  delete")
    );
}

#[test]
fn what_cannot_be_shown_is_said_and_no_argument_is_cut() {
    let project = project();
    let id = hold(&project, write("src/a.txt", &format!("\0{}end", "x".repeat(500))));
    expect(
        &project,
        &format!("approvals show {id}"),
        0,
        &["The contents are not shown: Binary files", "xend"],
    );
    project.write("src/long.txt", "\n".repeat(1_500_000));
    let id = hold(&project, delete("src/long.txt"));
    expect(
        &project,
        &format!("approvals show {id}"),
        0,
        &["The contents are not shown", "too large to show"],
    );
}

#[test]
fn someone_in_another_folder_is_told_where_it_looked_and_how_to_go_on() {
    let project = project();
    let id = hold(&project, write("src/a.txt", "new"));
    let (outside, workspace) = (project.absolute("outside"), project.absolute("workspace"));
    let elsewhere = |args: &[&str]| Output::of(project.command(args).current_dir(&outside), "");
    let listed = elsewhere(&["approvals", "list"]).stdout;
    assert!(listed.contains("No call is waiting") && listed.contains(&outside), "{listed}");
    let shown = elsewhere(&["approvals", "show", &id, "--config", "../workspace/paperclip.yaml"]).stdout;
    assert!(shown.contains(&format!("approvals approve {id} --project {workspace}\n")), "{shown}");
    assert_eq!(elsewhere(&["approvals", "approve", &id, "--project", &workspace]).code, 0);
    assert_eq!(elsewhere(&["undo", "--last", "--project", &workspace]).code, 0);
}
