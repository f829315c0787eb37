//! The audit queries and `explain`, held to what the command line says.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use super::{Server, eventually};
use crate::harness::Project;

const POLICY: &str = r#"
version: 1
rules:
  - { id: read, effect: allow, tools: [read_text_file], read: ["**"] }
  - { id: write, effect: allow, tools: [write_file], write: ["free/**"] }
  - { id: ask, effect: ask, tools: [write_file], write: ["asked/**"] }
  - { id: secrets, effect: block, read: [.env] }
"#;

struct Audited {
    server: Server,
    token: String,
    project: Project,
}

impl Audited {
    fn new(project: Project) -> Self {
        Self { token: project.token("auditor", &["audit"]), server: project.serve(), project }
    }

    fn get(&self, path: &str) -> Value {
        let reply = self.server.get(&format!("/api/v1/audit/{path}"), &self.token);
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.json()
    }

    fn cli(&self, words: &str) -> Value {
        self.project.cli(&words.split(' ').chain(["--json"]).collect::<Vec<_>>(), "").json()
    }

    /// Every page, newest first.
    fn pages(&self, query: &str) -> Vec<Value> {
        let older =
            |page: &Value| Some(self.get(&format!("calls?{query}&before={}", page["older"].as_u64()?)));
        std::iter::successors(Some(self.get(&format!("calls?{query}"))), older).collect()
    }

    fn all(&self, query: &str) -> Vec<Value> {
        self.pages(query).iter().flat_map(|page| page["calls"].as_array().unwrap().clone()).collect()
    }

    /// What has had a record since `after`, which is moved on.
    fn follow(&self, after: &mut Value, query: &str) -> Vec<Value> {
        let mut calls = Vec::new();
        loop {
            let page = self.get(&format!("calls?{query}&after={after}"));
            calls.extend(page["calls"].as_array().unwrap().clone());
            *after = page["newer"].clone();
            if page["newer"] == page["end"] {
                return calls;
            }
        }
    }

    fn write(&self, path: &str) -> Value {
        self.project.call("write_file", json!({"path": path, "content": "new\n"}))
    }

    /// Adds at least two lines for each call.
    fn pad(&self, calls: usize) {
        let plan = Value::from(vec![json!({"tool": "read_text_file", "args": {"path": ".env"}}); 128]);
        (0..calls.div_ceil(128)).for_each(|_| assert_eq!(self.project.run(&plan).0, 3));
    }

    fn verified(&self) -> Value {
        eventually(|| self.get("verification")["running"] == false);
        self.get("verification")
    }
}

fn by_index(records: impl Iterator<Item = Value>) -> BTreeMap<u64, Value> {
    let mut all = BTreeMap::new();
    records.for_each(|it| assert_eq!(all.insert(it["index"].as_u64().unwrap(), it), None, "it came twice"));
    all
}

#[test]
fn the_pages_hold_exactly_what_the_command_line_lists_for_the_same_filters() {
    let log = Audited::new(Project::new(POLICY).with_settings("audit: { segment_size: 256KiB }"));
    let held = ["asked/late", "asked/never", "asked/soon"].map(|path| log.write(path)["approval"].clone());
    log.write("free/a");
    log.pad(300);
    log.cli(&format!("approvals deny {}", held[2].as_str().unwrap()));
    log.pad(2100);
    log.cli(&format!("approvals approve {}", held[0].as_str().unwrap()));
    log.cli("undo --last");

    for (query, options, calls) in [
        ("limit=97", "", 2400),
        ("limit=1&tool=write_*", " --tool write_*", 4),
        ("status=pending", " --status pending", 1),
        ("verdict=ask&verdict=allow", " --verdict ask --verdict allow", 4),
        ("path=asked&changed=true", " --path asked --changed", 2),
        ("rule=write&since=1h", " --rule write --since 1h", 1),
        ("caller=auditor", " --caller auditor", 1),
    ] {
        let entries = log.all(&format!("records=true&{query}"));
        assert!(entries.len() >= calls, "{query}");
        assert!(entries.is_sorted_by_key(|it| std::cmp::Reverse(it["index"].as_u64())), "{query}");
        let ours = by_index(entries.iter().flat_map(|entry| entry["records"].as_array().unwrap().clone()));
        let theirs =
            by_index(log.cli(&format!("audit log{options}"))["records"].as_array().unwrap().iter().cloned());
        assert!(ours == theirs, "{query}: {} records, and the command has {}", ours.len(), theirs.len());
    }
    let statuses: Vec<_> =
        log.all("tool=write_file").iter().map(|it| json!([it["about"], it["status"]])).collect();
    let expected =
        [["free/a", "done"], ["asked/soon", "blocked"], ["asked/never", "pending"], ["asked/late", "done"]];
    assert_eq!(json!(statuses), json!(expected));
}

#[test]
fn following_gives_what_other_processes_log_and_a_held_call_again_once_it_is_answered() {
    let log = Audited::new(Project::new(POLICY));
    let mut cursor = log.get("calls")["newer"].take();
    assert_eq!(log.follow(&mut cursor, "tool=*"), [] as [Value; 0]);

    let id = log.write("asked/a")["approval"].take();
    let [held] = log.follow(&mut cursor, "tool=*").try_into().unwrap();
    assert_eq!(json!([held["call"], held["status"], held["rule"]]), json!([id, "pending", "ask"]));
    log.pad(640);
    assert_eq!(by_index(log.follow(&mut cursor, "limit=7&status=blocked").into_iter()).len(), 640);
    log.cli(&format!("approvals approve {}", id.as_str().unwrap()));
    let [done] = log.follow(&mut cursor, "tool=*").try_into().unwrap();
    assert_eq!(
        json!([done["index"], done["status"], done["about"]]),
        json!([held["index"], "done", "asked/a"])
    );
    log.server.get("/api/v1/audit/calls?after=99999", &log.token).assert_refused(409, "log_shorter");
}

#[test]
fn the_newest_page_and_a_poll_do_not_read_the_logs_start_and_older_pages_tell_of_its_faults() {
    let log = Audited::new(Project::new(POLICY));
    // The server records a token that is new to it, which it would refuse to do in a broken log.
    log.get("key");
    log.pad(1280);
    let segment = log.project.state.join("audit/00000000000000000000.jsonl");
    let whole = fs::read_to_string(&segment).unwrap();
    fs::write(&segment, whole.replacen(r#"{"type":"verdict""#, r#"{"type";"verdict""#, 1)).unwrap();

    let pages = log.pages("limit=500");
    assert_eq!(log.get("calls")["faults"], json!([]));
    assert_eq!(log.get(&format!("calls?after={}", pages[0]["newer"]))["faults"], json!([]));
    assert!(pages.iter().any(|page| page["faults"] != json!([])));
    fs::write(&segment, whole).unwrap();
}

#[test]
fn a_call_the_sessions_the_key_and_the_checkpoint_are_as_the_command_line_gives_them() {
    let log = Audited::new(Project::new(POLICY));
    let call = log.write("free/a");
    let id = call["log_id"].as_str().unwrap();
    assert_eq!(log.get(&format!("calls/{id}")), log.cli(&format!("audit show {id}")));
    assert_eq!(log.get(&format!("calls/{}", call["receipt"]["index"]))["call"], id);
    let [auditors, own] = log.cli("session list")["sessions"].as_array().unwrap().clone().try_into().unwrap();
    assert_eq!(log.get("sessions"), json!({"sessions": [own, auditors], "more": 0}));
    assert_eq!(log.get("sessions?skip=1")["sessions"], json!([auditors]));
    assert_eq!(log.get(&format!("sessions/{}", own["id"].as_str().unwrap())), own);
    log.server.get("/api/v1/audit/sessions/..%2Fkeys", &log.token).assert_refused(404, "not_found");
    assert_eq!(log.get("key"), log.cli("audit key"));
    assert_eq!(log.get("checkpoint"), log.cli("audit checkpoint"));

    log.server.get("/api/v1/audit/calls/none", &log.token).assert_refused(404, "not_found");
    for query in
        ["limit=0", "verdict=yes", "colour=red", "before=1&after=1", "since=1h&until=2h", "tool=[", "path=.."]
    {
        log.server
            .get(&format!("/api/v1/audit/calls?{query}"), &log.token)
            .assert_refused(400, "invalid_request");
    }
}

#[test]
fn no_other_scope_reads_the_log_or_has_a_plan_explained() {
    let Audited { server, token, project } = &Audited::new(Project::new(POLICY));
    let other = project.token("other", &["tool:*", "approve"]);
    for path in ["calls", "calls/2", "sessions", "sessions/a", "key", "checkpoint", "verification"] {
        server.get(&format!("/api/v1/audit/{path}"), &other).assert_refused(403, "out_of_scope");
    }
    server.post("/api/v1/audit/verification", &other, "").assert_refused(403, "out_of_scope");
    for lacking in [&other, token] {
        server.post("/api/v1/explain", lacking, "[]").assert_refused(403, "out_of_scope");
    }
}

#[test]
fn an_explanation_is_the_command_lines_and_is_a_logged_trial_of_the_tokens_own_tools() {
    let Audited { server, project, .. } = &Audited::new(Project::new(POLICY));
    project.write("notes.txt", "the contents");
    let plan = json!([
        {"tool": "read_text_file", "args": {"path": "notes.txt"}},
        {"tool": "write_file", "args": {"path": "free/a", "content": "a"}},
        {"tool": "read_text_file", "args": {"path": ".env"}},
    ]);
    let (token, before) = (project.token("author", &["audit", "tool:*"]), project.snapshot());
    let reply = server.post("/api/v1/explain", &token, &plan);
    assert_eq!(project.snapshot(), before);
    assert!(!reply.body.contains("the contents"));
    let logged: Vec<_> = project.records("verdict").iter().map(|it| it["caller"].clone()).collect();
    assert_eq!(logged, ["author"; 3]);
    assert_eq!(reply.json(), project.cli(&["policy", "explain", "--json"], plan.to_string()).json());

    let narrow =
        server.post("/api/v1/explain", &project.token("author", &["audit", "tool:grep"]), &plan).json();
    assert!(narrow["calls"].as_array().unwrap().iter().all(|it| it["verdict"] == "block"), "{narrow}");
    assert_eq!(server.post("/api/v1/explain", &token, r#"{"tool": "a", "tool": "b"}"#).status, 422);
}

#[test]
fn viewers_share_one_verification_which_says_as_of_when_and_a_log_that_is_cut_back_fails_the_next() {
    let log = Audited::new(Project::new(POLICY));
    let first = log.verified();
    assert_eq!((&first["result"], &first["lines_since"]), (&log.cli("audit verify"), &json!(0)));
    let segment = log.project.state.join("audit/00000000000000000000.jsonl");
    let shorter = fs::read(&segment).unwrap();

    log.write("free/a");
    let later = log.get("verification");
    assert_eq!((&later["as_of"], &later["running"]), (&first["as_of"], &json!(false)));
    assert!(later["lines_since"].as_u64() > Some(0));
    assert_eq!(log.server.post("/api/v1/audit/verification", &log.token, "").json()["running"], true);
    assert_eq!(log.verified()["result"]["story"]["calls"], 1);

    let whole = fs::read(&segment).unwrap();
    fs::write(&segment, shorter).unwrap();
    let cut = log.verified();
    assert_eq!((&cut["result"]["ok"], &cut["lines_since"]), (&json!(false), &Value::Null), "{cut}");
    fs::write(&segment, whole).unwrap();
}

#[test]
fn what_has_been_erased_or_pruned_is_gone_from_the_answers() {
    let log = Audited::new(Project::new(POLICY).with_settings("audit: { segment_size: 4KiB }"));
    log.write("free/private");
    let entry = log.all("tool=*").remove(0);
    let erased = log.project.cli(&["audit", "erase", entry["session"].as_str().unwrap(), "--paths"], "");
    assert_eq!(erased.code, 0, "{erased:?}");
    assert_eq!(log.all("tool=*")[0]["about"], "(sealed)");
    assert_eq!(log.get("calls?path=free")["sealed"], 1);

    std::thread::sleep(std::time::Duration::from_millis(1100));
    let pruned = log.project.cli(&["audit", "prune", "--older-than", "1s"], "");
    assert_eq!(pruned.code, 0, "{pruned:?}");
    assert_eq!(log.all("tool=*"), [] as [Value; 0]);
}
