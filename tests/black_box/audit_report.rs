//! `audit report`, as an auditor reads it and as a browser does.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering};

use paperclip_audit::{Entry, Log, Signer};
use regex::Regex;
use serde_json::{Value, json};

use crate::approver::expect;
use crate::guarded::{ALLOW_EVERYTHING, plan, policy, read, write};
use crate::harness::{ALLOW_ALL, Output, Project};
use crate::prerequisites;

const ASK: &str = "id: review, effect: ask, tools: write_file, write: 'src/**'";
const BLOCK: &str = "id: no-todo, effect: block, content: { matches: TODO }";

/// If any of it became markup, it would set the title.
const MARKUP: &str =
    r#""'></title></style><img src=x onerror=document.title='ran'><script>document.title='ran'</script>"#;
const HIDDEN: &str = "\u{1b}\u{202e}\u{200b}\r";

pub fn token(project: &Project, subject: &str, scope: &str) -> String {
    let issued = project.cli(&["token", "issue", "--subject", subject, "--scope", scope], "");
    assert_eq!(issued.code, 0, "{issued:?}");
    issued.stdout.trim().to_owned()
}

/// Gives the report on the call.
fn write_as(project: &Project, token: &str, path: &str, content: &str) -> Value {
    let call = plan(&[write(path, content)]).to_string();
    project.cli(&["run", "--json", "--token", token], call).json()["calls"][0].take()
}

/// An agent's changes: allowed, approved, denied, unanswered, previewed, blocked, and undone by the operator.
fn busy() -> Project {
    let preview = "id: try, effect: dry-run, tools: write_file, write: 'lib/**'";
    let project = Project::new(&policy(&[ALLOW_EVERYTHING, ASK, preview, BLOCK]));
    let (agent, lead) = (token(&project, "agent", "tool:*"), token(&project, "lead", "approve"));
    let write =
        |path, content| write_as(&project, &agent, path, content)["approval"].as_str().map(String::from);
    write("docs/a.md", "private one\n");
    let (yes, no) = (write("src/yes.rs", "private two\n").unwrap(), write("src/no.rs", "no").unwrap());
    expect(&project, &format!("approvals approve {yes} --token {lead}"), 0, &[]);
    expect(&project, &format!("approvals deny {no} --token {lead} --reason Later."), 0, &[]);
    let waiting = write("src/waits.rs", "waits");
    assert_eq!(write("src/waits.rs", "waits"), waiting);
    let wait = json!({"tool": "wait_for_outcome", "args": {"approval": waiting, "seconds": 0}});
    assert_eq!(project.cli(&["run", "--token", &agent], wait.to_string()).code, 4);
    write("lib/preview.rs", "preview");
    write("blocked.txt", "TODO");
    write("undone.txt", "brief\n");
    expect(&project, "undo --last", 0, &[]);
    project
}

pub fn page(project: &Project, options: &str, code: i32) -> String {
    expect(project, format!("audit report {options}").trim_end(), code, &[]).stdout
}

pub fn summary(project: &Project, options: &str, code: i32) -> Value {
    page(project, &format!("--json {options}"), code).parse().unwrap()
}

/// The words of the section with this id.
pub fn section(page: &str, id: &str) -> String {
    let from_there = page.split_once(&format!(" id=\"{id}\"")).unwrap().1;
    let markup = format!("<{}", from_there.split_once("</section>").unwrap().0);
    let inline = Regex::new("</?(b|bdi|code|strong|time)( [^>]*)?>").unwrap().replace_all(&markup, "");
    Regex::new(r"(\s|<[^>]*>)+").unwrap().replace_all(&inline, " ").into_owned()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in\n{text}"));
}

/// The document as headless Chromium has it, once it has loaded.
fn in_chromium(project: &Project, page: &str) -> String {
    let (file, profile) = (project.root.join("page.html"), tempfile::tempdir().unwrap());
    fs::write(&file, page).unwrap();
    let mut chromium = prerequisites::command("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--window-size=500,800"]);
    chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", profile.path().display())).env("HOME", profile.path());
    let output = chromium.arg("--dump-dom").arg(file).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn it_says_what_was_changed_under_which_rule_and_who_approved_it() {
    let project = busy();
    let page = page(&project, "", 0);
    let files = section(&page, "files");
    assert_has(&files, &["+private one", "agent called write_file under rule all. No approval was needed."]);
    assert_has(&files, &["+private two", "under rule review. Approved by lead in record"]);
    assert_has(&files, &["undone.txt deleted 1 undone", "Undone at", "undid call", "-brief"]);
    ["no.rs", "waits.rs", "preview.rs", "blocked.txt"]
        .iter()
        .for_each(|it| assert!(!files.contains(it), "{it}"));
    let record = &Regex::new(r"create src/yes.rs [^·]*· record (\d+)").unwrap().captures(&files).unwrap()[1];
    expect(&project, &format!("audit show {record}"), 0, &["src/yes.rs", &format!("{record} intent")]);

    let approvals = section(&page, "approvals");
    assert_has(&approvals, &["✓ Approved by lead", "✗ Denied by lead", "Note: Later.", "Not answered"]);
    assert_has(&section(&page, "blocked"), &["write_file blocked.txt no-todo", "Rule `no-todo` blocks"]);
    assert_has(&section(&page, "verdicts"), &["review – 5 – – 5", "try – – 1 – 1", "agent 2 5 1 1 9"]);
    assert_has(&section(&page, "policies"), &["judged 9 calls", "File policy.yaml", "id: no-todo"]);
    assert_has(&section(&page, "timeline"), &["dry-run 1 call", "Undo"]);

    let summary = summary(&project, "", 0);
    assert_eq!(summary["approvals"], json!({"approved": 1, "denied": 1, "unanswered": 1}));
    let totals = ["calls", "changes", "undos", "blocked"].map(|name| summary[name].as_i64().unwrap());
    assert_eq!((totals, &summary["left_out"]), ([9, 4, 1, 1], &json!({})));
}

#[test]
fn an_approved_call_that_failed_is_not_a_change_and_a_move_is_listed_by_both_ends() {
    let project = Project::new(&policy(&[ALLOW_EVERYTHING, ASK]));
    let held = project.call("write_file", write("src/a", "held").1);
    project.write("src/a", "someone else's");
    expect(&project, &format!("approvals approve {}", held["approval"].as_str().unwrap()), 1, &[]);
    project.call("move_file", json!({"source": "src/a", "destination": "b"}));
    let page = page(&project, "", 0);
    assert_has(&section(&page, "approvals"), &["✓ Approved", "then failed conflict"]);
    assert_has(&section(&page, "overview"), &["0 of 1 had a person's approval"]);
    assert_has(&section(&page, "files"), &["move src/a → b"]);
}

#[test]
fn it_says_what_was_proved_and_under_which_key() {
    let project = Project::new(ALLOW_ALL);
    project.call("write_file", write("a", "a").1);
    let unchecked = section(&page(&project, "", 0), "verification");
    assert_has(&unchecked, &["under a key that was not checked", "Who signed it", "give it next time"]);

    let [key, checkpoint] = ["audit key", "audit checkpoint"].map(|it| expect(&project, it, 0, &[]).stdout);
    project.write("../kept", &checkpoint);
    let checked = page(&project, &format!("--key {} --checkpoint ../kept", key.trim()), 0);
    let checked = section(&checked, "verification");
    assert_has(&checked, &["verifies Proved", key.trim(), checkpoint.lines().nth(2).unwrap(), "It extends"]);
}

#[test]
fn a_filter_is_stated_and_hides_neither_an_undo_nor_an_event() {
    let project = busy();
    project.write("policy.yaml", ALLOW_ALL);
    project.write("paperclip.yaml", "version: 1\nunsafe_run_without_landlock: true\n");
    expect(&project, "trust", 0, &[]);
    project.call("write_file", write("late", "late").1);
    let narrow = page(&project, "--caller agent --path undone.txt --since 2001-01-01", 0);
    assert_has(
        &section(&narrow, "overview"),
        &["--caller agent --path undone.txt", "From 2001-01-01 00:00:00"],
    );
    assert_has(&section(&narrow, "overview"), &["1 unconfined start"]);
    assert_has(&section(&narrow, "timeline"), &["Unconfined start", "is in force"]);
    let files = section(&narrow, "files");
    assert!(
        files.contains("Undone at") && !files.contains("undid") && !files.contains("docs/a.md"),
        "{files}"
    );
    assert_has(
        &page(&project, "--until 2001-01-01", 0),
        &["No records in the period", "No change matches the filters"],
    );
    assert_has(&page(&project, "--since 2999-01-01", 0), &["The last start before the period"]);
}

#[test]
fn what_the_keys_do_not_open_is_marked_and_still_counted() {
    let project = busy();
    project.write("../paths.keys", expect(&project, "audit grant --all", 0, &[]).stdout);
    project.write("../no.keys", r#"{"version": 1, "sessions": {}}"#);
    let paths_only = page(&project, "--keys ../paths.keys", 0);
    assert_has(
        &section(&paths_only, "files"),
        &["create src/yes.rs", "The diff is sealed", "Approved by lead"],
    );
    assert_has(&section(&paths_only, "timeline"), &["Keys granted"]);
    assert!(!paths_only.contains("private") && !paths_only.contains("Later."));

    let nothing = page(&project, "--keys ../no.keys", 0);
    assert_has(&section(&nothing, "files"), &["Files whose paths are sealed", "4 changes"]);
    assert_has(&section(&nothing, "policies"), &["Its text did not open"]);
    assert!(!nothing.contains("yes.rs"));
    assert_eq!(summary(&project, "--keys ../no.keys", 0)["sealed"], json!({"paths": 9, "contents": 9}));
    assert_has(&page(&project, "--keys ../no.keys --path src", 0), &["cannot be tried on sealed paths"]);
}

#[test]
fn a_log_that_fails_gets_a_report_that_says_so_first() {
    let project = busy();
    let segment = project.state.join("audit/00000000000000000000.jsonl");
    let forged = fs::read_to_string(&segment).unwrap().replace(r#""by":"lead""#, r#""by":"boss""#);
    fs::write(&segment, forged).unwrap();
    let failed = page(&project, "", 1);
    assert_has(&failed, &["<title>NOT VERIFIED", r#"<body><section class="result failed""#]);
    assert_has(
        &section(&failed, "verification"),
        &["does not verify", "was changed", "Nothing in this report"],
    );
    assert_has(&section(&failed, "files"), &["Files changed not verified", "Approved by boss"]);
    assert!(!failed.contains("The log verifies"));
    assert_eq!(summary(&project, "", 1)["error"]["code"], "verification_failed");
    assert_has(&page(&project, "--log ../outside", 1), &["The log does not verify", "No records"]);
}

#[test]
fn the_file_is_private_and_takes_the_place_of_nothing_but_a_file() {
    let project = Project::new(ALLOW_ALL);
    project.call("write_file", write("a", "a").1);
    project.write("report.html", "an earlier one, that all may read");
    expect(&project, "audit report --output report.html", 0, &["Wrote report.html: 1 call, 1 change"]);
    assert_eq!(fs::metadata(project.path("report.html")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(project.read("report.html").starts_with("<!DOCTYPE html>"));

    symlink("a", project.path("link")).unwrap();
    let before = project.snapshot();
    expect(&project, "audit report -o link", 2, &["is a folder, a link or a device"]);
    expect(&project, "audit report -o ../state/audit/00000000000000000000.jsonl", 2, &["inside the log"]);
    expect(&project, "audit report -o missing/report.html", 2, &["cannot write the report to"]);
    expect(&project, "audit report -o new.html --key nonsense", 2, &["--key"]);
    assert!(project.snapshot() == before);
}

#[test]
fn on_a_live_log_it_covers_the_verified_lines_and_no_more() {
    let (project, is_over) = (Project::new(ALLOW_ALL), AtomicBool::new(false));
    let mut mcp = project.mcp();
    mcp.call("write_file", write("a", "a").1);
    let outputs: Vec<Output> = std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..2000).take_while(|_| !is_over.load(Ordering::Relaxed)).for_each(|_| {
                mcp.call("read_text_file", read("a").1);
            })
        });
        let outputs = (0..4).map(|_| project.cli(&["audit", "report", "--json"], "")).collect();
        is_over.store(true, Ordering::Relaxed);
        outputs
    });
    let records = paperclip_audit::read(&project.state.join("audit")).unwrap().map(Result::unwrap);
    let verdicts: Vec<_> = records.filter(|it| it.kind() == "verdict").map(|it| it.index).collect();
    for summary in outputs.iter().map(Output::json) {
        let lines = summary["lines"].as_u64().unwrap();
        assert_eq!(summary["calls"], verdicts.iter().filter(|index| **index < lines).count());
    }
}

#[test]
fn a_call_that_recovery_takes_up_counts_once_as_it_ended() {
    let project = Project::empty();
    let log = Log::open(&project.root.join("log"), Signer::from_seed(&[7; 32]).unwrap()).unwrap();
    for (call, steps) in [
        ("back", &["verdict", "intent", "recovery"][..]),
        ("kept", &["verdict", "intent", "outcome", "recovery"]),
        ("cut", &["verdict", "intent"]),
    ] {
        for step in steps {
            let fields = json!({"type": step, "status": "done", "action": "rolled-back", "tool": call, "policy": "p",
                "changes": [{"op": "create", "path": "hash"}], "effect": "allow", "session_token": "t"});
            let entry = Entry { call: Some(call), ..Entry::new(serde_json::from_value(fields).unwrap()) };
            log.commit(log.append(&entry, None).unwrap()).unwrap();
        }
    }
    let page = page(&project, "--log ../log", 1);
    assert_has(&section(&page, "overview"), &["Calls 3", "Changes 2", "1 done, 1 failed, 1 unfinished"]);
    let files = section(&page, "files");
    assert_has(&files, &["called kept", "called cut", "outcome unknown"]);
    assert!(!files.contains("called back"), "{files}");
}

#[test]
fn past_its_limits_the_totals_stay_exact_and_the_rest_can_be_had() {
    let project = Project::new(ALLOW_ALL);
    project.call("write_file", write("long", &format!("{}\n{}", "x".repeat(3000), "line\n".repeat(999))).1);
    let mut numbers = 0..;
    for _ in 0..9 {
        let made_up =
            numbers.by_ref().take(120).map(|number| json!({"tool": format!("t{number}"), "args": {}}));
        assert_eq!(project.run(&made_up.collect()).0, 3);
    }
    (0..5100).for_each(|number| project.write(&format!("many/{number}"), ""));
    assert_eq!(project.call("delete", json!({"path": "many", "recursive": true}))["status"], "done");
    let totals = summary(&project, "", 0);
    assert_eq!(totals["changes"], 5102);
    assert_eq!(
        (&totals["blocked"], &totals["left_out"]),
        (&json!(1080), &json!({"changes": 102, "diffs": 1, "blocked": 80}))
    );
    let page = page(&project, "", 0);
    assert_has(&section(&page, "files"), &["+1,000", "xx cut", "Left out: 601 lines. paperclip audit show"]);
    assert_has(&section(&page, "verdicts"), &["no rule – – – 1,080 1,080"]);
    let blocked = section(&page, "blocked");
    let rest =
        Regex::new(r"Left out: 80 of 1,080\..*audit report (--since [^,]+)").unwrap().captures(&blocked);
    let rest = section(&self::page(&project, &rest.unwrap()[1], 0), "blocked");
    assert_has(&rest, &["`t1000`", "`t1079`"]);
}

#[test]
fn in_a_browser_hostile_text_makes_no_element_runs_nothing_and_fits_the_screen() {
    let hostile = |place: &str| format!("{place}{MARKUP}{HIDDEN}{}", "W".repeat(200));
    let block =
        format!("id: no, effect: block, content: {{ matches: TODO }}, reason: {}", json!(hostile("reason")));
    let project = Project::new(&format!("{}# policy{MARKUP}\n", policy(&[ALLOW_EVERYTHING, ASK, &block])));
    let agent = token(&project, &format!("caller{MARKUP}"), "tool:*");
    let lead = token(&project, &format!("approver{MARKUP}"), "approve");
    assert_eq!(write_as(&project, &agent, &hostile("path"), &hostile("diff"))["status"], "done");
    assert_eq!(write_as(&project, &agent, "b", &format!("TODO{}", hostile("argument")))["status"], "blocked");
    let held = write_as(&project, &agent, "src/c", "c");
    let deny = ["approvals", "deny", held["approval"].as_str().unwrap(), "--token", &lead];
    assert_eq!(project.cli(&[&deny[..], &["--reason", &hostile("note")]].concat(), "").code, 0);
    assert_eq!(project.cli(&["run"], format!("{{\"tool\": \"input{MARKUP}")).code, 3);
    // Paperclip writes no such rule, tool or digest, but whoever hands over a log can.
    let segment = project.state.join("audit/00000000000000000000.jsonl");
    let mut forged = fs::read_to_string(&segment).unwrap();
    for field in ["rule", "tool", "op", "via", "code", "confinement"] {
        let text = json!(hostile(field));
        let pattern = Regex::new(&format!(r#""{field}":"[^"]*""#)).unwrap();
        forged = pattern.replace_all(&forged, format!(r#""{field}":{text}"#)).into_owned();
    }
    fs::write(&segment, forged).unwrap();

    let page = page(&project, "", 1);
    assert!(!page.contains(|character| HIDDEN.contains(character)));
    // Without its content security policy, the page has only its escaping, and a script can look at it.
    let unguarded = Regex::new("<meta http-equiv[^>]*>").unwrap().replace(&page, "");
    let look = "<script>onload = () => {
        document.querySelectorAll('details').forEach(fold => fold.open = true);
        const all = [...document.querySelectorAll('*')], root = document.documentElement;
        const found = { title: document.title, text: document.body.innerText, excess: root.scrollWidth - root.clientWidth,
            names: [...new Set(all.flatMap(it => [it.localName, ...it.getAttributeNames()]))], scripts: document.scripts.length };
        root.textContent = 'found:' + encodeURIComponent(JSON.stringify(found)) + ':';
    }</script>";
    let found_in = |page: &str| -> Value {
        let document = in_chromium(&project, &format!("{page}{look}"));
        let found = document.split_once("found:").unwrap().1.split_once(':').unwrap().0;
        percent_encoding::percent_decode_str(found).decode_utf8().unwrap().parse().unwrap()
    };
    let found = found_in(&unguarded);
    assert_eq!(found["title"], "NOT VERIFIED: Paperclip audit report");
    assert_eq!((&found["scripts"], &found["excess"]), (&json!(1), &json!(0)));
    let names = found["names"].as_array().unwrap();
    assert!(["img", "src", "onerror"].iter().all(|name| !names.contains(&json!(name))), "{names:?}");
    let places =
        "path diff reason argument note caller approver policy input rule tool op via code confinement";
    for place in places.split(' ') {
        let shown = Regex::new(&format!(r#"{place}\\*"'></title></style><img src=x"#)).unwrap();
        assert!(shown.is_match(found["text"].as_str().unwrap()), "{place}: {}", found["text"]);
    }
    assert_has(found["text"].as_str().unwrap(), &[r"\u{1b}\u{202e}\u{200b}\r"]);

    // Had the text become markup it would have run, and the policy would have stopped it.
    assert_eq!(found_in(&format!("{unguarded}{MARKUP}"))["title"], "ran");
    assert_has(&in_chromium(&project, &format!("{page}{MARKUP}")), &["<title>NOT VERIFIED: Paperclip"]);
}
