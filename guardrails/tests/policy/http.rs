//! The `http` field: what it grants, what it restricts, and the ways round it that must not work.

use paperclip_guardrails::{Access, History, HttpRequest, Policy, Request, Stage, Touch};
use serde_json::json;
use url::Url;

use crate::{ALLOW_ALL, anchors, brief, file, load_file, policy, request, rules_for};

const ALLOW_WEB: &str = "id: web, effect: allow, tools: '*', http: '{http,https}://*:*'";

/// Reads `METHOD URL`, or a URL to GET.
pub fn split(text: &str) -> (&str, Url) {
    let (method, url) = text.split_once(' ').unwrap_or(("GET", text));
    (method, url.parse().unwrap())
}

pub fn judge(policy: &Policy, text: &str) -> String {
    let (method, url) = &split(text);
    brief(policy.judge_request(&rules_for(policy, "fetch", &json!({}), &[]), &HttpRequest { method, url }))
}

/// The verdict that the address adds, and whether a rule names it.
fn resolving(policy: &Policy, text: &str, address: &str) -> (Option<String>, bool) {
    let ((method, url), rules) = (&split(text), rules_for(policy, "fetch", &json!({}), &[]));
    let (sent, address) = (HttpRequest { method, url }, address.parse().unwrap());
    (policy.judge_address(&rules, &sent, address).map(brief), policy.names_address(&rules, &sent, address))
}

/// Tries `entry` as a grant, as each restriction, and as an exclusion from either.
#[track_caller]
fn assert_reach(entry: &str, surely: &[&str], possibly: &[&str], never: &[&str]) {
    let rule = |effect: &str, list: &str| format!("id: r, effect: {effect}, tools: '*', http: [{list}]");
    let quoted = if entry.starts_with("{ ") { entry.to_owned() } else { format!("'{entry}'") };
    let mut table = vec![
        (policy(&[&rule("allow", &quoted)]), ["allow r", "block -", "block -"]),
        (policy(&[&rule("ask", &quoted)]), ["ask r", "block -", "block -"]),
        (policy(&[&rule("block", &quoted)]), ["block r", "block r", "block -"]),
    ];
    if quoted != entry {
        table.push((
            policy(&[&rule("block", &format!("'*', '!{entry}'"))]),
            ["block -", "block r", "block r"],
        ));
    }
    let (open, asking) = (policy(&[ALLOW_WEB]), policy(&[ALLOW_WEB, &rule("ask", &quoted)]));
    for (kind, requests) in [surely, possibly, never].into_iter().enumerate() {
        for text in requests {
            for (policy, expected) in &table {
                assert_eq!(judge(policy, text), expected[kind], "{entry}: {text}");
            }
            if judge(&open, text) != "allow web" {
                continue;
            }
            assert_eq!(judge(&asking, text), ["ask r", "ask r", "allow web"][kind], "{entry}: {text}");
            if quoted != entry {
                let sparing = policy(&[&rule("allow", &format!("'{{http,https}}://*:*', '!{entry}'"))]);
                assert_eq!(
                    judge(&sparing, text),
                    ["block -", "block -", "allow r"][kind],
                    "!{entry}: {text}"
                );
            }
        }
    }
}

#[test]
fn hosts() {
    assert_reach(
        "Example.COM",
        &[
            "https://example.com",
            "https://EXAMPLE.com:443/a?b#c",
            "https://ex%61mple。com",
            "https://ｅxample.com",
        ],
        &[
            "https://example.com./",
            "https://example.com../",
            "https://www.example.com",
            "https://me:pw@example.com",
        ],
        &[
            "https://evilexample.com",
            "https://example.com.evil.test",
            "https://example.com@evil.test",
            r"https://evil.test\@example.com",
            "https://evil.test/example.com",
            "https://evil.test#.example.com",
            "https://exаmple.com",
        ],
    );
    assert_reach(
        "*.example.com",
        &["https://a.example.com", "https://a.b.example.com"],
        &["https://example.com", "https://.example.com", "https://a..example.com", "https://a.example.com."],
        &["https://evilexample.com", "https://a.example.com.evil.test"],
    );
    assert_reach(
        "bücher.test",
        &["https://BÜCHER.test", "https://xn--bcher-kva.test"],
        &[],
        &["https://bucher.test"],
    );
}

#[test]
fn addresses_in_every_spelling() {
    assert_reach(
        "127.0.0.1",
        &["https://127.1", "https://2130706433", "https://0x7f.0.0.1"],
        &[
            "https://0",
            "https://127.0.0.1..",
            "https://[64:ff9b::7f00:1]",
            "https://[2002:7f00:1::]",
            "https://[::127.0.0.1]",
        ],
        &["https://127.0.0.2", "https://127.0.0.1.evil.test"],
    );
    assert_reach("10.0.0.1", &["https://012.0.0.1.", "https://[::ffff:a00:1]"], &[], &[]);
    assert_reach("[::1]:8080", &["https://[0:0::1]:8080"], &["https://[::]:8080"], &["https://[::1]"]);
    assert_reach(
        "localhost",
        &["https://LOCALHOST"],
        &["https://127.9.9.9", "https://[::1]", "https://a.localhost"],
        &[],
    );
    assert_reach(
        "{ addresses: 10.0.0.0/8 }",
        &["https://10.1.2.3"],
        &["http://0xa000001"],
        &["https://wiki.corp", "https://11.0.0.1"],
    );
}

#[test]
fn schemes_ports_and_methods() {
    assert_reach(
        "a.test",
        &["POST https://a.test"],
        &["http://a.test", "https://a.test:444", "http://a.test:443", "ftp://a.test"],
        &[],
    );
    assert_reach("http://a.test", &["http://a.test:80"], &["http://a.test:8080"], &["https://a.test"]);
    assert_reach("a.test:80", &["https://a.test:80"], &["http://a.test"], &["https://a.test"]);
    assert_reach("https://a.test:*", &["https://a.test", "https://a.test:1"], &[], &["http://a.test"]);
    assert_reach(
        "get, POST a.test",
        &["GET https://a.test", "POST https://a.test"],
        &["post https://a.test", "HEAD https://a.test"],
        &["PUT https://a.test"],
    );
    assert_reach(
        "{ method: [PUT], scheme: [http, https], host: '{a,b}.test', port: [80, '81'], path: [/x, /y/*] }",
        &["PUT http://a.test/x", "PUT https://b.test:81/y/1"],
        &["PUT http://a.test/x/1"],
        &["PUT https://a.test/x", "GET http://a.test/x", "PUT http://c.test/x", "PUT http://a.test/z"],
    );
}

#[track_caller]
fn assert_paths(glob: &str, surely: &str, possibly: &str, never: &str) {
    let urls = [surely, possibly, never].map(|paths| {
        paths.split_whitespace().map(|path| format!("https://a.test{path}")).collect::<Vec<_>>()
    });
    let [surely, possibly, never] =
        urls.each_ref().map(|urls| urls.iter().map(String::as_str).collect::<Vec<_>>());
    assert_reach(&format!("a.test{glob}"), &surely, &possibly, &never);
}

#[test]
fn paths_in_every_reading() {
    assert_paths(
        "/admin",
        "/admin /%61dmin /x/../admin /x/%2e%2E/admin \\admin /admin?x=/y",
        "/ADMIN /admin/ /admin/users //admin /admin;x /;x/admin /;x%2fy/admin /%2fadmin /admin%2fx /admin. /admin%20 \
         /admin%3fx /admin%23 /admin%00 /%2561dmin /%u0061dmin /ａdmin /x/..;/admin /x/..%2fadmin /x%5c..%5cadmin \
         /x/%c0%ae%c0%ae/admin /.;/admin",
        "/ /administrator /x/admin /x?/admin /x#/admin /admin/../x",
    );
    assert_paths(
        "/repos/acme/**",
        "/repos/acme /repos/acme/ /repos/acme/a/b /repos/acme/a%2Fb /repos/acme/a;v=1 /repos/acme/a...b /repos/acme/100%25",
        "/repos/acme/..%2fother /repos/acme/..;/other /repos/acme/%252e%252e/other /repos/acme/..%20/other \
         /repos/acme/．．/other /repos/acme/..%5cother /repos/acme%2fx",
        "/repos/acme-evil /repos/acme/../other /repos/acme/%2e%2e/other /repos/acme/..\\other",
    );
    assert_paths("/x/*", "/x/a /x/caf%C3%A9", "/x/ /x/a/b /x/a%2fb /x/;a", "/x /y/a");
    assert_paths("/x/*.txt", "/x/a.txt", "/x/key;.txt /x/key%3f.txt /x/a.TXT", "/x/key /x/key?.txt");
    assert_paths("/p/*/keys", "/p/a/keys", "/p/a%2fb/Keys;x /p/a%2fkeys", "/p/a/b/keys");
    assert_paths("/p/a%2Fb/**", "/p/a%2fb/c", "/p/a/b/c", "/p/a/c");
    assert_paths("/", "/", "/a", "");
    assert_paths("/**", "/ /a/..;/b /%ff", "", "");
    assert_paths("/a/**", "", &format!("/a/{0} /b/{0}", "c".repeat(8192)), "");
}

#[test]
fn a_tunnel_may_carry_any_method_and_any_path() {
    let tunnel = &["CONNECT https://a.test"];
    assert_reach("a.test", tunnel, &[], &["CONNECT https://b.test"]);
    assert_reach("a.test/**", tunnel, &[], &[]);
    for limited in ["GET a.test", "a.test/", "a.test/admin"] {
        assert_reach(limited, &[], tunnel, &[]);
    }
}

#[test]
fn only_http_grants_the_network() {
    let files = policy(&[
        ALLOW_ALL,
        "id: b, effect: block, http: a.test",
        "id: c, effect: ask, tools: '*', http: {method: POST}",
    ]);
    assert_eq!(judge(&files, "POST https://b.test"), "block -");
    assert!(!files.grants_network());

    let web = policy(&[
        "id: a, effect: ask, tools: fetch, http: a.test",
        "id: b, effect: ask, tools: '*', http: '*', budget: {calls: 0}",
        "id: c, effect: block, http: c.test",
    ]);
    assert!(web.grants_network() && web.grants_network_to("fetch") && !web.grants_network_to("grep"));
    assert_eq!(judge(&web, "https://b.test"), "block -");
    let rules = rules_for(&web, "fetch", &json!({}), &[]);
    assert_eq!(brief(web.judge_call(&rules)), "ask a");
    assert_eq!(brief(web.judge_path(&rules, "/tmp/ws/a", Access::Read)), "block -");
    assert!(web.could_permit("fetch"));
}

#[test]
fn an_address_is_named_only_by_an_entry_that_grants_the_request() {
    let policy = policy(&[
        ALLOW_WEB,
        "id: a, effect: allow, tools: fetch, http: ['GET http://127.0.0.1:81/x/**', '!127.0.0.1/x/no', 'localhost']",
        "id: b, effect: allow, tools: fetch, http: {host: wiki.corp, addresses: [10.0.0.0/8, 'fd00::1']}",
        "id: c, effect: allow, tools: other, http: 10.0.0.3",
        "id: d, effect: ask, tools: fetch, http: 10.0.0.4, budget: {calls: 0}",
        "id: e, effect: block, http: 10.0.0.5",
    ]);
    for (text, address, named) in [
        ("http://127.0.0.1:81/x/1", "127.0.0.1", true),
        ("http://127.0.0.1:81/x/no", "127.0.0.1", false),
        ("http://127.0.0.1:82/x/1", "127.0.0.1", false),
        ("POST http://127.0.0.1:81/x/1", "127.0.0.1", false),
        ("http://evil.test:81/x/1", "127.0.0.1", false),
        ("https://localhost", "::1", true),
        ("https://localhost", "10.0.0.1", false),
        ("https://wiki.corp", "::ffff:10.1.2.3", true),
        ("https://wiki.corp", "fd00::1", true),
        ("https://wiki.corp", "64:ff9b::a00:1", false),
        ("https://wiki.corp", "192.168.0.1", false),
        ("https://evil.test", "10.1.2.3", false),
        ("https://10.0.0.3", "10.0.0.3", false),
        ("https://10.0.0.4", "10.0.0.4", false),
        ("https://10.0.0.5", "10.0.0.5", false),
    ] {
        assert_eq!(resolving(&policy, text, address).1, named, "{text} at {address}");
    }
}

#[test]
fn a_name_is_judged_again_by_its_address() {
    let policy = policy(&[
        "id: a, effect: allow, tools: '*', http: ['*.test', '!192.0.2.9', {host: wiki.corp, addresses: 10.0.0.0/8}]",
        "id: b, effect: block, http: [192.0.2.1, localhost, {addresses: '::ffff:198.51.100.0/120'}]",
        "id: c, effect: ask, tools: '*', http: {method: POST, addresses: 203.0.113.0/24}",
    ]);
    for (text, address, expected) in [
        ("https://a.test", "192.0.2.2", None),
        ("https://a.test", "192.0.2.1", Some("block b")),
        ("https://a.test", "::ffff:192.0.2.1", Some("block b")),
        ("https://a.test", "198.51.100.7", Some("block b")),
        ("https://a.test", "127.0.0.2", Some("block b")),
        ("https://a.test", "192.0.2.9", Some("block -")),
        ("https://a.test", "203.0.113.1", None),
        ("POST https://a.test", "203.0.113.1", Some("ask c")),
        ("https://wiki.corp", "10.0.0.1", None),
        ("https://wiki.corp", "192.0.2.2", Some("block -")),
    ] {
        assert_eq!(judge(&policy, text), "allow a");
        assert_eq!(resolving(&policy, text, address).0.as_deref(), expected, "{text} at {address}");
    }
}

/// The verdicts on a session's calls, each a list of requests, paths to read and `>paths` to write.
fn session(rule: &str, calls: &[&[&str]]) -> Vec<String> {
    let (policy, mut history, args) = (policy(&[ALLOW_ALL, ALLOW_WEB, rule]), History::default(), json!({}));
    let call = |accesses: &&[&str]| {
        let (urls, paths): (Vec<&str>, Vec<&str>) = accesses.iter().partition(|text| text.contains("://"));
        let urls: Vec<_> = urls.into_iter().map(split).collect();
        let requests: Vec<_> = urls.iter().map(|(method, url)| HttpRequest { method, url }).collect();
        let touch = |path| match str::strip_prefix(path, '>') {
            Some(path) => Touch { path, access: Access::Write, written: None },
            None => Touch { path, access: Access::Read, written: None },
        };
        let touches: Vec<_> = paths.into_iter().map(touch).collect();
        let request = Request { requests: &requests, touches: &touches, ..request("fetch", &args) };
        let (verdict, deciding) = policy.judge(&request, &history);
        if verdict.rule == Some("r") {
            return format!("{} at {}", verdict.effect, deciding.unwrap());
        }
        for stage in [Stage::Running, Stage::Done] {
            policy.note(stage, &request, &mut history);
        }
        verdict.effect.to_string()
    };
    calls.iter().map(call).collect()
}

#[test]
fn session_rules_see_requests() {
    let (a, b, post) = ("https://a.test", "https://b.test", "POST https://b.test");
    let budget = "id: r, effect: block, http: a.test, budget: {calls: 1}";
    assert_eq!(
        session(budget, &[&[b], &["/a"], &[a], &[b], &["/a", b, a]]),
        ["allow", "allow", "allow", "allow", "block at 2"]
    );

    let leak = "id: r, effect: block, http: '*', after: {read: '/hr/**'}";
    assert_eq!(
        session(leak, &[&[a], &["/hr/a", a], &["/hr/a"], &["/a"], &[a]]),
        ["allow", "block at 1", "allow", "allow", "block at 0"]
    );

    let taint = "id: r, effect: block, write: '/src/**', http: 'POST *', after: {http: a.test}";
    assert_eq!(
        session(taint, &[&[b], &[post], &["http://www.a.test:81"], &[post]]),
        ["allow", "allow", "allow", "block at 0"]
    );
    assert_eq!(
        session(taint, &[&[a, post], &[">/src/a", a], &[post, a]]),
        ["block at 1", "block at 0", "allow"]
    );

    let until = "id: r, effect: block, http: b.test, until: {http: 'GET a.test/ok'}";
    let calls: [&[&str]; 4] = [&["https://a.test/OK"], &[b], &["https://a.test/ok"], &[b]];
    assert_eq!(session(until, &calls), ["allow", "block at 0", "allow", "allow"]);
}

#[test]
fn a_named_list_holds_entries() {
    let rules = file(&["id: r, effect: allow, tools: '*', http: [$docs, '!$old']"]);
    let text = format!("{rules}lists: {{docs: ['GET *.a.test', b.test], old: [v1.a.test]}}");
    let policy = load_file(&text, &anchors()).unwrap();
    let verdicts =
        ["https://v2.a.test", "https://b.test", "https://v1.a.test"].map(|url| judge(&policy, url));
    assert_eq!(verdicts, ["allow r", "allow r", "block -"]);
}
