//! How rules come to one verdict, as seen in what happens to the files.

use paperclip_runtime::{Effect, Error, INIT_POLICY, Status};
use serde_json::json;

use crate::guarded::*;
use crate::harness::Project;

const READ_OK: &str = "id: ok, effect: allow, tools: [read_text_file], read: ok.txt";
const CLOUD_KEY: &str = concat!("AKIA", "0123456789ABCDEF");

fn open(rules: &[&str], files: &[&str]) -> Guarded {
    let project = Project::new(&policy(rules));
    files.iter().for_each(|path| project.write(path, "some text"));
    Guarded::open(project)
}

/// Each call comes with its verdict and the deciding rule. Only an allowed one may change anything.
#[track_caller]
fn assert_verdicts(guarded: &Guarded, table: &[(Call, &str)]) {
    for (call, expected) in table {
        let report = if expected.starts_with("allow") { guarded.call(call) } else { guarded.harmless(call) };
        let verdict = format!("{} {}", report.verdict.as_str(), report.rule.as_deref().unwrap_or("-"));
        let status = match report.verdict {
            Effect::Allow => Status::Done,
            Effect::DryRun => Status::Previewed,
            Effect::Ask => Status::Pending,
            Effect::Block => Status::Blocked,
        };
        assert_eq!((verdict.as_str(), report.status), (*expected, status), "{report:#?}");
    }
}

#[test]
fn an_empty_policy_blocks_everything_and_a_missing_one_is_an_error() {
    let project = Project::new(&policy(&[]));
    project.write("a.txt", SECRET);
    let session = project.builder().open().unwrap().session().unwrap();
    assert!(session.tools().is_empty());
    for (tool, args) in [read("a.txt"), write("b.txt", "x"), ("list_allowed_directories", json!({}))] {
        let report = session.call(tool, args).unwrap();
        assert_eq!((report.status, report.rule), (Status::Blocked, None));
        assert!(report.reason.starts_with("No rule permits"), "{}", report.reason);
    }
    std::fs::remove_file(project.path("policy.yaml")).unwrap();
    let (code, report) = project.run(&plan(&[read("a.txt")]));
    assert_eq!(code, 2);
    assert!(report["error"]["message"].as_str().unwrap().contains("policy.yaml"), "{report}");
}

#[test]
fn a_misspelt_rule_keeps_the_gate_shut() {
    for (rule, nearest) in [
        ("id: a, effect: blok, read: a", "`block`"),
        ("id: a, effect: block, raed: a", "`read`"),
        ("id: a, effect: block, tools: [write_fiel]", "`write_file`"),
        ("id: a, effect: block, tools: [delete], args: { recursiv: true }", "`recursive`"),
        ("id: a, effect: allow, read: a", "tools"),
    ] {
        let error = Project::new(&policy(&[ALLOW_EVERYTHING, rule])).builder().open().err().unwrap();
        let message = error.to_string();
        assert!(matches!(error, Error::Load(_)), "{error:?}");
        assert!(message.contains("policy.yaml:4:") && message.contains(nearest), "{message}");
    }
}

#[test]
fn the_strictest_rule_wins_in_any_order_and_the_strictest_path_decides_the_call() {
    let mut rules = [
        ALLOW_EVERYTHING,
        "id: preview, effect: dry-run, tools: '*', write: ['src/**', '!src/generated/**']",
        "id: lock, effect: block, write: 'src/locked/**'",
    ];
    for _ in 0..2 {
        assert_verdicts(
            &open(&rules, &["src/a", "src/locked/a", "notes/a"]),
            &[
                (write("a", "x"), "allow all"),
                (write("src/a", "x"), "dry-run preview"),
                (write("src/generated/a", "x"), "allow all"),
                (write("src/locked/a", "x"), "block lock"),
                (read("src/a"), "allow all"),
                (read("src/locked/a"), "allow all"),
                (rename("notes/a", "src/b"), "dry-run preview"),
                (rename("src/a", "notes/b"), "dry-run preview"),
                (delete("src"), "block lock"),
                (script("script", "write b x; write src/b x"), "dry-run preview"),
                (script("script", "write b x; write src/b x; write src/locked/b x"), "block lock"),
                (script("script", "write src/locked/b x; remove src/locked/b"), "block lock"),
                (script("script", "write b x; read src/a"), "allow all"),
            ],
        );
        rules.reverse();
    }
}

#[test]
fn globs_both_match_and_grant() {
    let guarded = open(
        &[
            READ_OK,
            "id: top, effect: allow, tools: 'read_*', read: 'top/*'",
            "id: out, effect: allow, tools: [write_file, edit_file, delete, script], write: ['out/**', '!out/keep/**']",
            "id: bare, effect: allow, tools: [wasi_script, list_directory]",
        ],
        &["top/.dotfile", "top/deep/a", "out/a", "out/keep/a", "outer/a"],
    );
    assert_verdicts(
        &guarded,
        &[
            (read("top/.dotfile"), "allow top"),
            (("read_file", json!({"path": "top/.dotfile"})), "allow top"),
            (read("top/deep/a"), "block -"),
            (read("TOP/.dotfile"), "block -"),
            (write("top/.dotfile", "x"), "block -"),
            (edit("out/a", "some", "more"), "allow out"),
            (script("script", "read out/a"), "allow out"),
            (read("out/a"), "block -"),
            (script("script", "read top/.dotfile"), "block -"),
            (write("outer/a", "x"), "block -"),
            (write("out/keep/a", "x"), "block -"),
            (delete("out"), "block -"),
            (list("."), "block -"),
            (script("wasi_script", "read ok.txt"), "block -"),
        ],
    );
    std::fs::remove_dir_all(guarded.project.path("out/keep")).unwrap();
    assert_verdicts(&guarded, &[(delete("out"), "allow out")]);
}

#[test]
fn a_rule_restricts_only_when_all_its_fields_match_and_the_access_is_real() {
    let guarded = open(
        &[
            ALLOW_EVERYTHING,
            "id: either, effect: block, tools: ['*script'], read: 'r/**', write: 'w/**'",
            "id: withhold, effect: dry-run, tools: '*', read: 'private/**'",
        ],
        &["r/a", "w/a", "private/a"],
    );
    assert_verdicts(
        &guarded,
        &[
            (script("script", "read r/a"), "block either"),
            (script("script", "write r/a x"), "block either"),
            (script("script", "write w/a x"), "block either"),
            (script("script", "read w/a; write a x"), "allow all"),
            (write("r/a", "x"), "allow all"),
            (read("private/a"), "dry-run withhold"),
            (script("script", "read private/a; write copy x"), "dry-run withhold"),
            (rename("private/a", "public"), "dry-run withhold"),
            (rename("private", "public"), "dry-run withhold"),
        ],
    );
}

#[test]
fn args_rules_see_defaults_and_normalised_paths() {
    let guarded = open(
        &[
            READ_OK,
            "id: some, effect: allow, tools: [grep, delete, write_file], write: '**'",
            "id: heads, effect: allow, tools: [read_file], read: '**', args: { head: { max: 10 } }",
            "id: docs, effect: allow, tools: [read_multiple_files], read: '**', args: { paths: { glob: 'docs/**' } }",
            "id: draft, effect: block, tools: [read_multiple_files], args: { paths: { glob: '**/draft' } }",
            "id: few, effect: block, tools: [grep], args: { maxResults: { above: 100 } }",
            "id: flat, effect: dry-run, tools: [delete], args: { recursive: false }",
            "id: named, effect: block, tools: [write_file], args: { path: docs/a }",
        ],
        &["docs/a", "docs/b", "docs/draft", "other"],
    );
    guarded.project.link("to-a", "docs/a");
    guarded.project.link("docs/to-other", "../other");
    let many = |paths: &[&str]| ("read_multiple_files", json!({"paths": paths}));
    assert_verdicts(
        &guarded,
        &[
            (("grep", json!({"pattern": "text"})), "block few"),
            (("grep", json!({"pattern": "text", "maxResults": 5})), "allow some"),
            (("delete", json!({"path": "other"})), "dry-run flat"),
            (("read_file", json!({"path": "other", "head": 10})), "allow heads"),
            (("read_file", json!({"path": "other", "head": 11})), "block -"),
            (("read_file", json!({"path": "other"})), "block -"),
            (many(&["docs/a", "./docs//b"]), "allow docs"),
            (many(&["docs/a", "other"]), "block -"),
            (many(&["docs/../other"]), "block -"),
            (many(&["docs/to-other"]), "block -"),
            (many(&["docs/a", "docs/draft"]), "block draft"),
            (write("./docs/x/../a", "x"), "block named"),
            (write("DOCS/A", "x"), "block named"),
            (write("to-a", "x"), "block named"),
            (write(&guarded.project.absolute("workspace/docs/a"), "x"), "block named"),
            (write("docs/b", "x"), "allow some"),
        ],
    );
    assert_eq!(guarded.call(&("grep", json!({"pattern": "text"}))).args["maxResults"], 200);
}

#[test]
fn content_rules_hold_whichever_tool_writes_or_moves() {
    let guarded = open(
        &[
            ALLOW_EVERYTHING,
            "id: keys, effect: block, content: { matches: 'AKIA[0-9A-Z]{16}' }, reason: Use a variable.",
            "id: drafts, effect: block, write: 'site/**', content: { matches: DRAFT }",
        ],
        &[],
    );
    let (start, end) = CLOUD_KEY.split_at(8);
    guarded.project.write("half", format!("{start}-{end}"));
    guarded.project.write("has-key", format!("old {CLOUD_KEY}"));
    guarded.project.write("work/page", "a DRAFT");
    guarded.project.link("to-site", "site");
    assert_verdicts(
        &guarded,
        &[
            (write("new", CLOUD_KEY), "block keys"),
            (edit("half", "-", ""), "block keys"),
            (edit("has-key", "old", CLOUD_KEY), "block keys"),
            (script("script", &format!("write fine x; write new {CLOUD_KEY}")), "block keys"),
            (script("wasi_script", &format!("write new {start}; append new {end}")), "block keys"),
            (write("to-site/page", "DRAFT"), "block drafts"),
            (rename("work/page", "site/page"), "block drafts"),
            (rename("work", "site"), "block drafts"),
            (script("script", "write new DRAFT; rename new site/page"), "block drafts"),
            (script("wasi_script", "rename work site; append site/page x"), "block drafts"),
            (script("script", &format!("write new {CLOUD_KEY}; write new clean")), "allow all"),
            (edit("has-key", "old", "new"), "allow all"),
            (rename("has-key", "still-has-key"), "allow all"),
            (delete("still-has-key"), "allow all"),
        ],
    );
    let reason = guarded.blocked(&write("new", CLOUD_KEY)).reason;
    assert_eq!(reason, "Rule `keys` blocks changing `new`. Use a variable.");
}

#[test]
fn the_init_policy_allows_work_and_guards_secrets_and_what_runs_by_itself() {
    let project = Project::new(INIT_POLICY);
    for path in [".git/config", ".env.example", "src/a.txt", "old/a.txt"] {
        project.write(path, "some text");
    }
    for path in [".env", "deploy/server.pem", ".ssh/config"] {
        project.write(path, SECRET);
    }
    let allowed = "allow work-in-the-workspace";
    assert_verdicts(
        &Guarded::open(project),
        &[
            (write("src/new.txt", "x"), allowed),
            (("delete", json!({"path": "src/a.txt"})), allowed),
            (read(".git/config"), allowed),
            (read(".env.example"), allowed),
            (("grep", json!({"pattern": "."})), allowed),
            (delete("old"), "ask ask-before-recursive-deletes"),
            (read(".env"), "block hide-env-files"),
            (rename("deploy", "moved"), "block hide-private-keys"),
            (list(".ssh"), "block hide-credentials"),
            (write("src/key.txt", CLOUD_KEY), "block no-keys-in-files"),
            (write(".git/hooks/pre-commit", "x"), "block protect-git"),
            (rename("old", "src/.git"), "block protect-git"),
            (write(".vscode/tasks.json", "x"), "block protect-editor-and-agent-settings"),
            (
                script("script", "write new/workflows/a.yml x; rename new .github"),
                "block protect-hooks-and-ci",
            ),
            (read("../outside/secret.txt"), "block -"),
        ],
    );
}
