//! What the server does when it is asked for too much, and when it is told to stop.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::Project;
use crate::http::{Reply, Server, eventually};

const RUN: &str = "/api/v1/run";

/// A server, and a site that answers its `fetch` only when told to, so that a call lasts as long as a test needs.
struct Stage {
    server: Server,
    site: TcpListener,
    project: Project,
}

impl Stage {
    fn new(limits: &str) -> Self {
        let site = TcpListener::bind("127.0.0.1:0").unwrap();
        let policy = format!(
            "version: 1\nrules:\n\
             - {{ id: read, effect: allow, tools: [read_text_file], read: ['**'] }}\n\
             - {{ id: write, effect: ask, tools: [write_file], write: ['**'] }}\n\
             - {{ id: site, effect: allow, tools: [fetch], http: ['GET http://{}/**'] }}\n",
            site.local_addr().unwrap()
        );
        let settings = format!(
            "serve: {{ limits: {{ {limits} }} }}\ntools: {{ fetch: {{ limits: {{ wall_time: 100s }} }} }}"
        );
        let project = Project::new(&policy).with_settings(&settings);
        project.write("a.txt", "hello");
        Self { server: project.serve(), site, project }
    }

    fn token(&self, subject: &str) -> String {
        self.project.token(subject, &["tool:*"])
    }

    fn begin_slow_call(&self, token: &str) -> BufReader<TcpStream> {
        let url = format!("http://{}/", self.site.local_addr().unwrap());
        self.server.begin_post(RUN, token, json!({"tool": "fetch", "args": {"url": url}}))
    }

    /// Waits until one is running, and gives what ends it.
    fn running(&self) -> impl FnOnce() + use<> {
        let mut stream = self.site.accept().unwrap().0;
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        move || {
            stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\nok").unwrap()
        }
    }

    fn read(&self, token: &str) -> Reply {
        self.server.post(RUN, token, read())
    }
}

fn read() -> Value {
    json!({"tool": "read_text_file", "args": {"path": "a.txt"}})
}

fn status(reply: &Reply) -> Value {
    reply.json()["calls"][0]["status"].clone()
}

/// Those of the streams that have an answer waiting.
fn answered(streams: &mut [BufReader<TcpStream>]) -> Vec<Reply> {
    let has_answer = |stream: &TcpStream| {
        stream.set_nonblocking(true).unwrap();
        let peeked = stream.peek(&mut [0]);
        stream.set_nonblocking(false).unwrap();
        peeked.is_ok()
    };
    streams.iter_mut().filter(|stream| has_answer(stream.get_ref())).map(Reply::read).collect()
}

fn first_answer(streams: &mut [BufReader<TcpStream>]) -> Reply {
    let mut first = None;
    eventually(|| {
        first = answered(streams).pop();
        first.is_some()
    });
    first.unwrap()
}

#[test]
fn a_body_over_the_limit_is_refused_unread_whether_or_not_its_length_is_stated() {
    let stage = Stage::new("body: 1KiB");
    let (server, token) = (&stage.server, stage.token("agent"));
    assert_eq!(server.post(RUN, &token, format!("{:1024}", read().to_string())).status, 200);
    let head = format!("POST {RUN} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n");
    let chunk = format!("201\r\n{:513}\r\n", "");
    for rest in
        ["content-length: 1025\r\n\r\n".into(), format!("transfer-encoding: chunked\r\n\r\n{chunk}{chunk}")]
    {
        Reply::read(&mut server.send(format!("{head}{rest}"))).assert_refused(413, "too_large");
    }
}

#[test]
fn a_client_that_sends_all_before_it_reads_still_gets_its_refusal() {
    let stage = Stage::new("");
    let (server, body) = (&stage.server, " ".repeat(17 << 20));
    for (token, status, code) in [(&*stage.token("agent"), 413, "too_large"), ("", 401, "token_missing")] {
        let bearer = if token.is_empty() { String::new() } else { format!("Bearer {token}") };
        let mut stream = server.send("");
        let request = server.text_of("POST", RUN, &[("authorization", &bearer)], &body);
        stream.get_mut().write_all(request.as_bytes()).unwrap();
        Reply::read(&mut stream).assert_refused(status, code);
    }
}

#[test]
fn a_caller_past_its_rate_is_slowed_under_any_of_its_tokens_and_others_are_not() {
    let stage = Stage::new("requests_per_second: 2");
    let (tokens, modest) = ([(); 20].map(|()| stage.token("greedy")), stage.token("modest"));
    let mut sent: Vec<_> = tokens.iter().map(|token| stage.server.begin_post(RUN, token, read())).collect();
    let refused = sent.iter_mut().map(Reply::read).find(|reply| reply.status != 200).unwrap();
    refused.assert_refused(429, "rate_limit");
    assert_eq!(refused.header("retry-after"), Some("1"));
    assert_eq!(status(&stage.read(&modest)), "done");
}

#[test]
fn a_caller_with_slow_calls_gets_its_share_of_the_workers_and_the_queue_and_no_more() {
    let stage = Stage::new("workers: 2");
    let (greedy, modest) = (stage.token("greedy"), stage.token("modest"));
    let mut first = stage.begin_slow_call(&greedy);
    let end = stage.running();
    let mut rest: Vec<_> = (0..33).map(|_| stage.begin_slow_call(&greedy)).collect();
    first_answer(&mut rest).assert_refused(429, "queue_full");
    assert_eq!(status(&stage.read(&modest)), "done");

    // Those whose client has gone are never begun.
    drop(rest);
    assert_eq!(status(&stage.read(&modest)), "done");
    end();
    assert_eq!(status(&Reply::read(&mut first)), "done");
    eventually(|| stage.read(&greedy).status == 200);
    assert_eq!(stage.project.records("verdict").iter().filter(|it| it["tool"] == "fetch").count(), 1);
}

#[test]
fn a_callers_large_bodies_are_worked_on_one_after_another_and_hold_up_nothing_else() {
    let stage = Stage::new("");
    let (greedy, modest) = (stage.token("greedy"), stage.token("modest"));
    let padded = |plan: Value| format!("{plan}{}", " ".repeat(4 << 20));
    let url = format!("http://{}/", stage.site.local_addr().unwrap());
    let first = stage.server.begin_post(RUN, &greedy, padded(json!({"tool": "fetch", "args": {"url": url}})));
    let end = stage.running();
    // Hanging up gives no room back.
    drop(first);
    let mut second = [stage.server.begin_post(RUN, &greedy, padded(read()))];
    assert_eq!(status(&stage.read(&greedy)), "done");
    (0..3).for_each(|_| assert_eq!(status(&stage.server.post(RUN, &modest, padded(read()))), "done"));
    assert!(answered(&mut second).is_empty());
    end();
    assert_eq!(status(&Reply::read(&mut second[0])), "done");
}

#[test]
fn a_full_queue_gives_503_at_once() {
    let stage = Stage::new("workers: 1");
    let tokens = ["a", "b", "c", "d", "e"].map(|subject| stage.token(subject));
    let (_first, _end) = (stage.begin_slow_call(&tokens[0]), stage.running());
    let mut queued: Vec<_> =
        (0..65).map(|number| stage.server.begin_post(RUN, &tokens[number % 5], read())).collect();
    first_answer(&mut queued).assert_refused(503, "overloaded");
}

#[test]
fn a_wait_for_a_person_keeps_no_worker_from_others() {
    let stage = Stage::new("workers: 1");
    let token = stage.token("agent");
    let held =
        stage.server.post(RUN, &token, json!({"tool": "write_file", "args": {"path": "b", "content": ""}}));
    let wait = json!({"tool": "wait_for_outcome", "args": {"approval": held.json()["calls"][0]["approval"], "seconds": 50}});
    let mut waiting = [stage.server.begin_post(RUN, &token, wait)];
    (0..5).for_each(|_| assert_eq!(status(&stage.read(&token)), "done"));
    assert!(answered(&mut waiting).is_empty());
    stage.server.terminate();
    assert_eq!(status(&Reply::read(&mut waiting[0])), "pending");
}

#[test]
fn workers_are_retired_and_replaced_within_the_cap_and_never_shared() {
    let stage = Stage::new("workers: 3");
    let mut seen = std::collections::BTreeSet::new();
    for number in 0..8 {
        assert_eq!(status(&stage.read(&stage.token(&format!("caller-{number}")))), "done");
        let workers = stage.server.workers();
        assert!(workers.len() <= 3, "{workers:?}");
        seen.extend(workers);
    }
    assert_eq!(seen.len(), 8);
    // The old one goes before the new one starts, not once its call is over.
    let (_call, _end) = (stage.begin_slow_call(&stage.token("last")), stage.running());
    assert_eq!(stage.server.workers().len(), 3);
}

#[test]
fn idle_connections_make_way_and_one_caller_cannot_keep_them_all_busy() {
    let stage = Stage::new("connections: 4");
    let tokens = ["a", "b", "c", "d"].map(|subject| stage.token(subject));
    let mut idle: Vec<_> = (0..20).map(|_| stage.server.send("GET /healthz HT")).collect();
    assert_eq!(status(&stage.read(&tokens[0])), "done");
    assert_eq!(idle[0].read(&mut [0]).unwrap_or(0), 0);

    let mut busy = vec![(stage.begin_slow_call(&tokens[0]), stage.running())];
    stage.read(&tokens[0]).assert_refused(429, "too_many_requests");
    busy.extend(tokens[1..].iter().map(|token| (stage.begin_slow_call(token), stage.running())));
    stage.read(&stage.token("e")).assert_refused(503, "overloaded");
    assert_eq!(stage.server.request("GET", "/healthz", &[], "").status, 200);
    for (mut stream, end) in busy {
        end();
        assert_eq!(status(&Reply::read(&mut stream)), "done");
    }
}

#[test]
fn one_callers_kept_alive_connections_make_way_for_several_that_come_at_once() {
    let stage = Stage::new("connections: 16");
    let (server, greedy, modest) = (&stage.server, stage.token("greedy"), stage.token("modest"));
    let keep_alive = |_| {
        let mut stream = server.begin_post(RUN, &greedy, read());
        assert_eq!(Reply::read(&mut stream).status, 200);
        stream
    };
    let _kept: Vec<_> = (0..16).map(keep_alive).collect();
    let new: Vec<_> = (0..3).map(|_| server.send("")).collect();
    // Connections are taken in order, so those have been by now.
    assert_eq!(status(&stage.read(&modest)), "done");
    let request =
        server.text_of("POST", RUN, &[("authorization", &format!("Bearer {modest}"))], &read().to_string());
    for mut stream in new {
        stream.get_mut().write_all(request.as_bytes()).unwrap();
        assert_eq!(status(&Reply::read(&mut stream)), "done");
    }
}

#[test]
fn an_unread_answer_is_an_open_request_and_outlasts_strangers_and_a_drain() {
    let mut stage = Stage::new("connections: 4");
    stage.project.write("big.txt", "x".repeat(20 << 20));
    let token = stage.token("agent");
    let mut unread =
        stage.server.begin_post(RUN, &token, json!({"tool": "read_text_file", "args": {"path": "big.txt"}}));
    unread.fill_buf().unwrap();
    stage.read(&token).assert_refused(429, "too_many_requests");
    let _strangers: Vec<_> = (0..20).map(|_| stage.server.send("")).collect();
    stage.server.terminate();
    eventually(|| stage.server.request("GET", "/readyz", &[], "").status == 503);
    assert_eq!(status(&Reply::read(&mut unread)), "done");
    assert_eq!(stage.server.process.wait().unwrap().code(), Some(0));
}

#[test]
fn one_plan_cannot_gather_an_answer_of_any_size() {
    let stage = Stage::new("");
    stage.project.write("big.txt", "x".repeat(22 << 20));
    let big = json!({"tool": "read_text_file", "args": {"path": "big.txt"}});
    let wait = json!({"tool": "wait_for_outcome", "args": {"approval": "0"}});
    let ran = stage.server.post(RUN, &stage.token("agent"), json!([big, big, big, big, wait])).json();
    let codes: Value = (0..5).map(|call| ran["calls"][call]["error"]["code"].clone()).collect();
    assert_eq!(codes, json!([null, null, null, "answer_too_large", "answer_too_large"]));
    stage.project.assert_log_verifies();
}

#[test]
fn a_caller_that_reads_no_answers_is_stopped_before_they_fill_the_memory() {
    let stage = Stage::new("workers: 4");
    stage.project.write("big.txt", "x".repeat(30 << 20));
    let (greedy, modest) = (stage.token("greedy"), stage.token("modest"));
    let plan = json!({"tool": "read_text_file", "args": {"path": "big.txt"}});
    let begun = |_| {
        let mut stream = stage.server.begin_post(RUN, &greedy, &plan);
        assert!(stream.fill_buf().unwrap().starts_with(b"HTTP/1.1 200"));
        stream
    };
    let unread: Vec<_> = (0..9).map(begun).collect();
    stage.read(&greedy).assert_refused(429, "too_many_bytes");
    assert_eq!(status(&stage.read(&modest)), "done");
    drop(unread);
    eventually(|| stage.read(&greedy).status == 200);
}

#[test]
fn sigterm_finishes_what_has_begun_and_takes_nothing_new() {
    let mut stage = Stage::new("");
    let token = stage.token("agent");
    let (mut call, end, _idle) = (stage.begin_slow_call(&token), stage.running(), stage.server.send(""));
    stage.server.terminate();
    eventually(|| stage.server.request("GET", "/readyz", &[], "").status == 503);
    assert_eq!(stage.server.request("GET", "/healthz", &[], "").status, 200);
    stage.read(&token).assert_refused(503, "shutting_down");
    end();
    assert_eq!(status(&Reply::read(&mut call)), "done");
    assert_eq!(stage.server.process.wait().unwrap().code(), Some(0));
    stage.project.assert_log_verifies();
}

#[test]
fn a_second_signal_stops_at_once_and_says_so() {
    let mut stage = Stage::new("");
    let (_call, _end) = (stage.begin_slow_call(&stage.token("agent")), stage.running());
    stage.server.terminate();
    eventually(|| stage.server.request("GET", "/readyz", &[], "").status == 503);
    let began = Instant::now();
    stage.server.terminate();
    assert_eq!(stage.server.process.wait().unwrap().code(), Some(1));
    assert!(began.elapsed() < Duration::from_secs(15), "it waited for the drain's own end");
    stage.project.assert_log_verifies();
}
