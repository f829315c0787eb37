//! `audit log`, `show`, `policy` and `export`, as an operator and an auditor use them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use paperclip_audit::{Entry, Grant, Log, SessionKeys, Settings, Signer};
use serde_json::{Value, json};

use crate::approver::expect;
use crate::docs::shell;
use crate::guarded::{ALLOW_EVERYTHING, plan, policy, read, write};
use crate::harness::{ALLOW_ALL, Output, Project, binary};

const HOSTILE: &str = "=x\u{1b}]0;title\u{7}\u{9b}\u{202e}\r\nforged;=1+1,\"";

/// Two callers, every verdict, an approval, a move of a folder and an undo.
fn busy() -> Project {
    let project = Project::new(&policy(&[
        ALLOW_EVERYTHING,
        "id: review, effect: ask, tools: write_file, write: 'src/**'",
        "id: try, effect: dry-run, tools: write_file, write: 'lib/**'",
        "id: no-todo, effect: block, content: { matches: TODO }",
    ]));
    project.call("write_file", write("docs/a.md", "private\n").1);
    let held = project.call("write_file", write("src/b.rs", "private\n").1);
    project.call("write_file", write("lib/c.rs", "c").1);
    project.call("write_file", write("d.txt", "TODO").1);
    project.call("write_file", write("src/never.rs", "e").1);
    expect(&project, &format!("approvals approve {}", held["approval"].as_str().unwrap()), 0, &[]);
    let token = expect(&project, "token issue --subject ci --scope tool:*", 0, &[]).stdout;
    let calls = [
        ("grep", json!({"pattern": "p", "path": "src"})),
        ("move_file", json!({"source": "docs", "destination": "old"})),
    ];
    assert_eq!(project.cli(&["run", "--token", token.trim()], plan(&calls).to_string()).code, 0);
    expect(&project, "undo --last", 0, &[]);
    project
}

/// The status and the first word after it, of each line of `audit log OPTIONS`.
pub fn listed(project: &Project, options: &str) -> Vec<String> {
    let text = expect(project, format!("audit log {options}").trim_end(), 0, &[]).stdout;
    text.lines().map(|line| line.split_whitespace().skip(3).take(2).collect::<Vec<_>>().join(" ")).collect()
}

pub fn rows(project: &Project, options: &str) -> Vec<Value> {
    let text = expect(project, &format!("audit export {options}"), 0, &[]).stdout;
    text.lines().map(|line| line.parse().unwrap()).collect()
}

pub fn sheet(project: &Project, options: &str, delimiter: u8) -> Vec<csv::StringRecord> {
    let text = expect(project, format!("audit export --format csv {options}").trim_end(), 0, &[]).stdout;
    let mut format = csv::ReaderBuilder::new();
    let reader = format.has_headers(false).flexible(delimiter != b',').delimiter(delimiter);
    reader.from_reader(text.as_bytes()).records().map(Result::unwrap).collect()
}

/// The id of the first call that `audit export OPTIONS` has.
pub fn call_id(project: &Project, options: &str) -> String {
    rows(project, options)[0]["call"].as_str().unwrap().to_owned()
}

/// Writes a grant of every session's keys, as `narrow` leaves them.
fn grant(project: &Project, file: &str, narrow: impl Fn(SessionKeys) -> SessionKeys) {
    let mut grant = Grant::default();
    for entry in fs::read_dir(project.state.join("keys/sessions")).unwrap() {
        let path = entry.unwrap().path();
        let keys = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        grant.sessions.insert(path.file_stem().unwrap().to_str().unwrap().into(), narrow(keys));
    }
    project.write(file, serde_json::to_string_pretty(&grant).unwrap());
}

/// A log that is written without a gate, to have what a gate writes only in a crowd or after a crash.
struct Written {
    log: Log,
    folder: PathBuf,
}

impl Written {
    fn new(project: &Project) -> Self {
        let (folder, signer) = (project.state.join("audit"), Signer::from_seed(&[7; 32]).unwrap());
        fs::create_dir(&project.state).unwrap();
        project.allow_any_story();
        Self { log: Log::open_with(&folder, signer, Settings::default()).unwrap(), folder }
    }

    /// Each step is a call's id and a type or a status. The tool is named after the call.
    fn commit<'a>(&self, steps: impl IntoIterator<Item = (&'a str, &'a str)>) -> u64 {
        let append = |(call, step): (&str, &str)| {
            let kind = match step {
                "done" | "pending" => "outcome",
                "completed" | "rolled-back" => "recovery",
                kind => kind,
            };
            let fields = json!({"type": kind, "status": step, "action": step, "tool": call, "policy": "p", "changes": [],
                "effect": "allow", "session_token": "t", "approved": true, "by": "root", "via": "user"});
            let entry = Entry { call: Some(call), ..Entry::new(serde_json::from_value(fields).unwrap()) };
            self.log.append(&entry, None).unwrap()
        };
        self.log.commit(steps.into_iter().map(append).last().unwrap()).unwrap().index
    }

    /// The policy and the token of the calls, without which they could not be pruned.
    fn begin(&self) {
        for kind in ["start", "token"] {
            let fields = json!({"type": kind, "version": "", "confinement": "", "policy": "p", "tools": {},
                "id": "t", "scopes": [], "expires": 0, "issued": true});
            let entry = Entry { paths: Some(b"{}"), ..Entry::new(serde_json::from_value(fields).unwrap()) };
            self.log.append(&entry, Some(&SessionKeys::generate().unwrap())).unwrap();
        }
    }

    fn whole_calls(&self, name: &str, count: usize, status: &str) -> u64 {
        let ids: Vec<_> = (0..count).map(|number| format!("{name}{number}")).collect();
        self.commit(ids.iter().flat_map(|id| [(&**id, "verdict"), (&**id, status)]))
    }

    fn rotate(&self) {
        assert!(self.log.close_segment(Timestamp::MAX).unwrap());
    }

    fn prune(&self) {
        assert!(self.log.prune(Timestamp::MAX, None, &|_, _| {}).unwrap().segments > 0);
    }
}

/// `audit log --follow`, which is killed if a test fails.
struct Follower {
    child: Child,
    lines: Option<Lines<BufReader<ChildStdout>>>,
}

impl Follower {
    fn start(project: &Project, options: &[&str]) -> Self {
        let mut command = project.command(&[&["audit", "log", "--follow"], options].concat());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { lines: Some(BufReader::new(child.stdout.take().unwrap()).lines()), child }
    }

    fn next(&mut self) -> String {
        self.lines.as_mut().unwrap().next().unwrap().unwrap()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[test]
fn a_filter_picks_whole_calls() {
    let project = busy();
    let approved = ["pending write_file", "approval write_file", "done write_file"];
    let moved = ["done move_file", "done undo"];
    for (options, expected) in [
        ("--verdict block", &["blocked write_file"][..]),
        ("--verdict dry-run --verdict block", &["previewed write_file", "blocked write_file"]),
        ("--rule no-todo", &["blocked write_file"]),
        ("--rule review --status done", &approved),
        ("--status pending", &["pending write_file"]),
        ("--tool m*_file --tool undo", &moved),
        ("--caller ci --verdict allow", &["done grep", "done move_file"]),
        ("--path src/b.rs --tool write_file", &approved),
        ("--path **/b.* --caller ci", &["done grep"]),
        ("--path ./old/", &moved),
        ("--path docs/a.md", &["done write_file", moved[0], moved[1]]),
        ("--path doc", &[]),
        ("--session none", &[]),
        ("--until 2020-01-01", &[]),
        ("--since 2999-01-01T00:00:00+02:00", &[]),
    ] {
        assert_eq!(listed(&project, options), expected, "{options}");
    }
    let all = rows(&project, "--format jsonl");
    let [first, last] = [&all[0], all.last().unwrap()].map(|row| row["time"].as_str().unwrap());
    assert_eq!(rows(&project, &format!("--since 24h --until {}", &last[..10])), all);
    assert_eq!(rows(&project, &format!("--until {first}")), [""; 0]);
    let types =
        |options: &str| rows(&project, options).iter().map(|row| row["type"].clone()).collect::<Vec<_>>();
    assert_eq!(types(&format!("--since {last}")), ["undo", "intent", "outcome"]);
    assert_eq!(
        types("--verdict ask --status done"),
        ["verdict", "outcome", "approval", "verdict", "intent", "outcome"]
    );
    let session = rows(&project, "--tool grep")[0]["session"].take();
    assert!(
        listed(&project, &format!("--session {}", session.as_str().unwrap()))
            .ends_with(&moved.map(String::from))
    );
    assert_eq!(
        expect(&project, "audit log --json --caller no-such-caller", 0, &[]).json(),
        json!({"records": []})
    );
}

#[test]
fn a_filter_that_could_never_match_is_refused() {
    let project = Project::empty();
    Written::new(&project).whole_calls("a", 1, "done");
    for (options, remedy) in [
        ("--verdict blocked", "'block'"),
        ("--status dnoe", "'done'"),
        ("--since yesterday", "2030-01-31"),
        ("--since 2030-01-31T09:00:00", "offset"),
        ("--since 1h --until 2h", "must come before"),
        ("--path src/[a", "[[]"),
        ("--path *.{rs,md}", "repeat the option"),
        ("--path ../a", "inside the workspace"),
    ] {
        for command in ["log", "export --format csv"] {
            assert_eq!(expect(&project, &format!("audit {command} {options}"), 2, &[remedy]).stdout, "");
        }
    }
}

#[test]
fn an_auditor_reads_a_read_only_copy_with_the_keys_to_its_paths() {
    let (project, auditor) = (busy(), Project::empty());
    let id = call_id(&project, "--path src/b.rs");
    grant(&project, "paths.json", |keys| keys.without_contents());
    auditor.write("keys.json", format!("\u{feff}{}\r\n", project.read("paths.json").replace('\n', "\r\n")));
    let segment = "00000000000000000000.jsonl";
    auditor.write(&format!("copy/{segment}"), fs::read(project.state.join("audit").join(segment)).unwrap());
    let set_mode =
        |mode| fs::set_permissions(auditor.path("copy"), fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o500);
    let before = auditor.snapshot();

    let with_keys = |command: &str, shown: &[&str]| {
        let output = expect(&auditor, &format!("audit {command} --log copy --keys keys.json"), 0, shown);
        assert!(!output.stdout.contains("private") && output.stderr.is_empty(), "{output:?}");
    };
    with_keys("log --path src/b.rs", &["done       write_file src/b.rs  [ask: review]"]);
    with_keys(&format!("show {id}"), &["create    src/b.rs", "approved by", "(sealed)", "takes a grant"]);
    with_keys(&format!("policy {id}"), &["id: review"]);
    for format in ["jsonl", "csv", "ocsf"] {
        with_keys(&format!("export --format {format}"), &["src/b.rs"]);
    }

    for command in ["log", "log --last 3", "export"] {
        let words = format!("audit {command} --log copy --path src --verdict ask");
        assert_eq!(expect(&auditor, &words, 0, &["could not be tried on 2 calls"]).stdout, "");
    }
    expect(&auditor, "audit policy --log copy", 0, &["(sealed)"]);
    expect(&auditor, &format!("audit policy {id} --log copy"), 1, &["does not open", "--keys"]);
    expect(
        &auditor,
        "audit log --log copy --keys copy/00000000000000000000.jsonl",
        2,
        &["not a file of keys"],
    );
    expect(&auditor, "audit log --log nowhere", 2, &["nowhere"]);
    assert!(auditor.snapshot() == before && !auditor.state.exists());
    set_mode(0o700);
}

#[test]
fn grants_add_up_and_leave_the_state_folders_keys_out() {
    let (project, elsewhere) = (Project::new(ALLOW_ALL), Project::empty());
    let index = project.call("write_file", write("a.txt", "private\n").1)["receipt"]["index"].take();
    let long_ago = "2020-01-01".parse().unwrap();
    grant(&project, "old.json", |keys| keys.for_days(long_ago, long_ago));
    grant(&project, "paths.json", |keys| keys.without_contents());
    grant(&project, "all.json", |keys| keys);
    let opens = |reader: &Project, options: &str| {
        let text = expect(reader, &format!("audit show {index} {options}"), 0, &[]).stdout;
        ["a.txt", "+private"].map(|part| text.contains(part))
    };
    assert_eq!(opens(&project, "--keys old.json"), [false, false]);
    assert_eq!(opens(&project, "--keys old.json --keys paths.json"), [true, false]);
    assert_eq!(opens(&project, "--keys paths.json --keys all.json"), [true, true]);
    assert_eq!(opens(&project, "--log ../state/audit"), [true, true]);
    assert_eq!(opens(&elsewhere, &format!("--log {}", project.state.display())), [true, true]);
    assert_eq!(opens(&elsewhere, &format!("--log {}/audit", project.state.display())), [false, false]);

    let session = project.records("outcome")[0]["session"].take();
    let session = session.as_str().unwrap();
    expect(&project, "audit grant --all", 0, &[]);
    expect(&project, &format!("audit erase {session}"), 0, &[]);
    expect(&project, &format!("audit show {index}"), 0, &["a.txt", "(sealed)", "as when it has been erased"]);
    expect(&project, &format!("audit log --session {session}"), 0, &["erase      the contents of session"]);
    expect(&project, "audit log", 0, &["grant      keys to the paths of 1 session were handed out"]);
}

#[test]
fn show_tells_who_allowed_a_change_and_whether_it_was_undone() {
    let project = busy();
    let verdict = rows(&project, "--path src/b.rs").remove(0);
    let [id, policy, token] = ["call", "policy", "session_token"].map(|name| verdict[name].as_str().unwrap());
    let told = ["ask, by rule review", &format!("policy    {policy}"), token, "approved by", "│ +private"];
    assert!(!expect(&project, &format!("audit show {id}"), 0, &told).stdout.contains("undo"));

    expect(&project, &format!("undo {id} --dry-run"), 0, &[]);
    assert!(
        !expect(&project, &format!("audit show {id}"), 0, &["undo      previewed"]).stdout.contains("undone")
    );
    let (moved, undo) = (call_id(&project, "--tool move_file"), call_id(&project, "--tool undo"));
    expect(&project, &format!("audit show {moved}"), 0, &["docs → old", "undone    done by", &undo]);
    let undos = expect(&project, &format!("audit show {moved} --json"), 0, &[]).json()["undos"].take();
    assert_eq!(undos, json!([{"call": undo, "status": "done"}]));
    expect(&project, "undo", 0, &["write_file docs/a.md\n", "write_file src/b.rs\n"]);
}

#[test]
fn calls_that_overlap_crash_or_are_recovered_are_told_apart() {
    let project = Project::empty();
    let written = Written::new(&project);
    written.commit(["a", "b", "c", "d"].into_iter().flat_map(|call| [(call, "verdict"), (call, "intent")]));
    written.commit([("b", "done"), ("c", "rolled-back"), ("b", "completed"), ("a", "completed")]);
    assert_eq!(listed(&project, ""), ["done b", "recovery c", "recovery b", "recovery a", "unfinished d"]);
    assert_eq!(listed(&project, "--status done"), ["done b", "recovery b", "recovery a"]);
    assert_eq!(listed(&project, "--status unfinished"), ["unfinished d"]);
    let indexes: Vec<_> = rows(&project, "--format jsonl").iter().map(|row| row["index"].as_u64()).collect();
    assert!(indexes.len() == 12 && indexes.is_sorted(), "{indexes:?}");
    expect(&project, "audit show c", 0, &["failed c", "recovery  rolled-back", "Nothing was applied."]);
    assert!(!expect(&project, "audit show d", 0, &["unfinished d", "allow"]).stdout.contains("Nothing"));
}

#[test]
fn a_call_stays_whole_however_many_wait_with_it() {
    let project = Project::empty();
    let written = Written::new(&project);
    written.whole_calls("held", 4200, "pending");
    written.commit([("held0", "approval"), ("held0", "verdict"), ("held0", "done")]);
    for options in ["--status done", "--tool held0", "--tool held0 --last 3"] {
        assert_eq!(listed(&project, options), ["pending held0", "approval held0", "done held0"], "{options}");
    }
    assert_eq!(listed(&project, "--last 2"), ["approval held0", "done held0"]);
    let end = expect(&project, "audit show held0 --json", 0, &[]).json()["records"][4].take();
    assert_eq!(rows(&project, &format!("--tool held0 --since {}", end["time"].as_str().unwrap())).len(), 5);
}

#[test]
fn the_end_of_a_log_and_one_call_are_read_without_the_rest() {
    let project = Project::empty();
    let written = Written::new(&project);
    written.commit([("damaged", "verdict"), ("slow", "verdict")]);
    written.whole_calls("a", 1000, "done");
    written.rotate();
    let index = written.commit([("slow", "done")]);
    written.whole_calls("b", 2, "done");
    let segment = written.folder.join("00000000000000000000.jsonl");
    drop(written);
    fs::write(&segment, fs::read_to_string(&segment).unwrap().replace("\"damaged\"", "!damaged!")).unwrap();

    assert_eq!(listed(&project, "--last 4"), ["done a999", "done slow", "done b0", "done b1"]);
    assert_eq!(listed(&project, "--last 0"), [""; 0]);
    expect(&project, &format!("audit show {index}"), 0, &["done slow"]);
    let all = expect(&project, "audit log --last 99999 --tool a1?", 1, &["done       a19"]);
    assert_eq!((all.stdout.lines().count(), all.stderr.matches("malformed").count()), (10, 1));
}

#[test]
fn follow_goes_on_through_rotation_and_pruning_until_nobody_reads() {
    let project = Project::empty();
    let written = Written::new(&project);
    written.begin();
    let pruned = written.whole_calls("old", 3, "done");
    let mut text = Follower::start(&project, &["--last", "1"]);
    let mut json =
        Follower::start(&project, &["--json", "--status", "pending", "--tool", "old2", "--tool", "held"]);
    assert!(text.next().contains("done       old2"));
    written.commit([("held", "verdict")]);
    written.rotate();
    written.commit([("held", "pending")]);
    assert!(text.next().contains("pending    held"));
    assert_eq!(
        [json.next(), json.next()].map(|it| it.parse::<Value>().unwrap()["type"].take()),
        ["verdict", "outcome"]
    );
    written.prune();
    assert!(text.next().contains("may be pruned"));
    written.whole_calls("new", 1, "done");
    assert!(text.next().contains("done       new0"));

    text.lines = None;
    assert_eq!(text.child.wait().unwrap().code(), Some(0));
    assert_eq!(std::io::read_to_string(text.child.stderr.take().unwrap()).unwrap(), "");
    expect(&project, &format!("audit show {pruned}"), 1, &["was pruned"]);
    assert_eq!(expect(&project, "audit log --tool old*", 0, &["were pruned"]).stdout, "");
    expect(&project, "audit show old2", 1, &["no call", "pruned"]);
}

#[test]
fn each_policy_is_shown_as_it_was() {
    let project = Project::new(ALLOW_ALL);
    let later = policy(&[ALLOW_EVERYTHING, "id: later, effect: block, write: b"]);
    let index = |project: &Project| project.call("write_file", write("a", "a").1)["receipt"]["index"].take();
    let first = [index(&project), index(&project)];
    project.write("policy.yaml", &later);
    let second = index(&project);
    project.write("policy.yaml", "gone: [");

    let list = expect(&project, "audit policy", 0, &["policy.yaml"]).stdout;
    let digests: Vec<_> = list.lines().map(|line| line.split_whitespace().nth(2).unwrap()).collect();
    assert_eq!(digests.len(), 2, "{list}");
    let token = rows(&project, "--format jsonl").into_iter().rfind(|row| row["type"] == "token").unwrap();
    for (which, text) in [
        (first[1].to_string(), ALLOW_ALL),
        (call_id(&project, "--tool write_file"), ALLOW_ALL),
        (digests[0].into(), ALLOW_ALL),
        (digests[1].into(), &later),
        (second.to_string(), &later),
        (token["index"].to_string(), &later),
    ] {
        let shown = expect(&project, &format!("audit policy {which} --json"), 0, &[]).json();
        assert_eq!(shown["files"][0]["text"], text, "{which}");
    }
    expect(&project, "audit policy 0123456789abcdef", 1, &["no call or policy"]);
}

#[test]
fn a_policy_that_does_not_have_its_digest_is_never_shown() {
    let project = Project::empty();
    let (written, keys) = (Written::new(&project), SessionKeys::generate().unwrap());
    let event = serde_json::from_value(json!({"type": "reload", "loaded": true, "policy": "ab".repeat(32)}));
    let paths = json!({"policy": [{"name": "policy.yaml", "text": "innocent"}]}).to_string();
    let entry =
        Entry { session: Some("operator"), paths: Some(paths.as_bytes()), ..Entry::new(event.unwrap()) };
    let index = written.log.commit(written.log.append(&entry, Some(&keys)).unwrap()).unwrap().index;
    project.write("../state/keys/sessions/operator.json", serde_json::to_vec(&keys).unwrap());
    assert_eq!(
        expect(&project, &format!("audit policy {index}"), 1, &["the record is signed, but"]).stdout,
        ""
    );
}

#[test]
fn every_export_has_each_record_with_its_index_and_leaf_hash() {
    let project = busy();
    let stored = fs::read_to_string(project.state.join("audit/00000000000000000000.jsonl")).unwrap();
    let stored: Vec<_> = stored.lines().collect();
    let (records, events) = (rows(&project, "--format jsonl"), rows(&project, "--format ocsf"));
    let table = sheet(&project, "", b',');
    let is_record = |line: &&&str| !line.starts_with(r#"{"type":"checkpoint""#);
    let count = stored.iter().skip(1).filter(is_record).count();
    assert_eq!([records.len(), events.len(), table.len() - 1], [count; 3]);
    for ((record, event), row) in records.iter().zip(&events).zip(&table[1..]) {
        let (index, hash) = (&record["index"], record["leaf_hash"].as_str().unwrap());
        assert_eq!(record["line"], stored[index.as_u64().unwrap() as usize]);
        assert_eq!((&event["metadata"]["sequence"], &event["metadata"]["uid"]), (index, &json!(hash)));
        assert_eq!((&row[0], row[1].trim_start_matches('\'')), (&*index.to_string(), hash));
        let number = |name: &str| event[name].as_u64().unwrap();
        assert_eq!(number("type_uid"), number("class_uid") * 100 + number("activity_id"));
    }
    project.write("line", records[0]["line"].as_str().unwrap());
    let recomputed = shell(&project, r"(printf '\0'; cat line) | sha256sum").stdout;
    assert!(recomputed.starts_with(records[0]["leaf_hash"].as_str().unwrap()));

    let approved = sheet(&project, "--rule review --status done", b',');
    let column = |name| approved[0].iter().position(|it| it == name).unwrap();
    let intent = ["tool", "verdict", "rule", "paths", "changes"].map(|name| &approved[5][column(name)]);
    assert_eq!(intent, ["write_file", "ask", "review", "src/b.rs", "create src/b.rs [review]"]);
    assert!(!approved[3][column("approver")].is_empty());
    assert_eq!(sheet(&project, "--caller no-such-caller", b','), approved[..1]);

    let decisions = |options: &str| {
        let events = rows(&project, &format!("--format ocsf {options}"));
        events.iter().map(|event| event["disposition"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(decisions("--rule no-todo"), ["Allowed", "Blocked"]);
    assert_eq!(
        decisions("--rule review --status done")[1..5],
        ["Delayed", "Approved", "Approved", "Approved"]
    );
    let blocked = rows(&project, "--format ocsf --rule no-todo").remove(1);
    let facts = ["/class_uid", "/status_id", "/api/operation", "/policy/name", "/resources/0/name"];
    assert_eq!(
        json!(facts.map(|at| blocked.pointer(at))),
        json!([6003, 2, "write_file", "no-todo", "d.txt"])
    );
}

#[test]
fn hostile_text_stays_text_in_the_terminal_and_in_a_spreadsheet() {
    let rule = format!("id: review, effect: ask, tools: '*', write: '**', reason: {}", json!(HOSTILE));
    let project =
        Project::new(&format!("{}\n# \u{202e}\n", policy(&[ALLOW_EVERYTHING, &rule.replace('\u{9b}', "")])));
    let calls = plan(&[read(HOSTILE), write(HOSTILE, HOSTILE)]).to_string();
    assert_eq!(project.cli(&["run"], HOSTILE.replace('=', "{")).code, 3);
    project.cli(&["run"], calls);
    let id = project.call("write_file", write(HOSTILE, HOSTILE).1)["approval"].as_str().unwrap().to_owned();
    assert_eq!(project.cli(&["approvals", "deny", &id, "--reason", HOSTILE], "").code, 0);
    let other = Project::empty();
    let written = Written::new(&other);
    written.whole_calls("ascii\u{7f}", 1, "done");
    written.commit([(HOSTILE, "verdict"), (HOSTILE, "done")]);
    let event = json!({"type": "approval", "approved": true, "by": HOSTILE, "via": HOSTILE});
    let entry = Entry::new(serde_json::from_value(event).unwrap());
    let entry = Entry { caller: Some(HOSTILE), session: Some(HOSTILE), call: Some(HOSTILE), ..entry };
    written.log.commit(written.log.append(&entry, None).unwrap()).unwrap();

    let check = |project: &Project, args: &[&str]| {
        for json in [&[][..], &["--json"]] {
            let mut command = project.command(&[&["audit"], args, json].concat());
            let Output { code, stdout: text, stderr } = Output::of(command.env("CLICOLOR_FORCE", "1"), "");
            assert!(code == 0 && stderr.is_empty() && text.contains("202e"), "{args:?}: {text}{stderr}");
            assert!(!text.contains(['\u{7f}', '\u{7}', '\u{9b}', '\u{202e}', '\r']), "{args:?}: {text:?}");
            assert!(!text.contains("\u{1b}]") && !text.contains("\nforged"), "{args:?}: {text:?}");
        }
    };
    check(&project, &["policy", &id]);
    for (project, id) in [(&project, &*id), (&other, HOSTILE)] {
        check(project, &["log"]);
        check(project, &["show", id]);
        ["jsonl", "csv", "ocsf"].iter().for_each(|format| check(project, &["export", "--format", format]));
        for delimiter in [b',', b';', b'\t'] {
            let table = sheet(project, "", delimiter);
            assert_eq!(table.len(), rows(project, "--format jsonl").len() + 1);
            let is_formula = |cell: &&str| cell.trim_start().starts_with(['=', '+', '-', '@']);
            assert_eq!(table.iter().flatten().find(is_formula), None);
        }
    }
    assert_eq!(rows(&other, "--format jsonl")[4]["caller"], HOSTILE);
}

/// The command is made slow by holding the log's lock, and `script` gives it a terminal.
#[test]
fn only_a_slow_command_on_a_terminal_shows_progress() {
    let project = Project::empty();
    let written = Written::new(&project);
    written.whole_calls("a", 1, "done");
    let export = format!("'{}' audit export --log ../state > rows", binary().display());
    let slowly = |program: &str, args: &[&str]| {
        let lock = File::open(written.folder.join("lock")).unwrap();
        lock.lock().unwrap();
        let mut command = Command::new(program);
        command.args(args).current_dir(&project.workspace).env("TERM", "xterm").stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (inode, _stdin) = (format!(":{} ", lock.metadata().unwrap().ino()), child.stdin.take());
        let waits = |line: &str| line.contains("->") && line.contains(&inode);
        while !fs::read_to_string("/proc/locks").unwrap().lines().any(waits) {
            assert!(child.try_wait().unwrap().is_none());
            sleep(Duration::from_millis(10));
        }
        sleep(Duration::from_millis(600));
        lock.unlock().unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(project.read("rows").lines().flat_map(str::parse::<Value>).count(), 2);
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let screen = slowly("script", &["-qec", &export, "/dev/null"]);
    assert!(screen.contains("Exporting [") && screen.ends_with("\u{1b}[2K"), "{screen:?}");
    assert_eq!(slowly("sh", &["-c", &export]), "");
}
