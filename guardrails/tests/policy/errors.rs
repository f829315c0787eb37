//! What is refused at load, and in which words.

use miette::Diagnostic;
use paperclip_guardrails::Access::Read;
use paperclip_guardrails::{ToolShape, nearest, policy_schema};

use crate::*;

const MANUAL: &str = include_str!("../../../docs/policy.md");

fn check(text: &str) -> Result<(), LoadError> {
    let delete = json!({ "type": "object", "properties": {
        "path": { "type": "string" },
        "recursive": { "type": "boolean" },
    }});
    let deploy = json!({
        "type": "object",
        "properties": {
            "stage": { "type": "string", "enum": ["live", "test"] },
            "steps": { "type": "array", "items": { "$ref": "#/$defs/step" } },
            "labels": { "type": "object" },
        },
        "$defs": { "step": { "anyOf": [
            { "type": "object", "properties": { "count": { "type": ["integer", "null"] } } },
            { "$ref": "#/$defs/step" },
        ]}},
    });
    let tools = [("delete", &delete), ("deploy", &deploy)].map(|(name, input_schema)| ToolShape {
        name,
        input_schema,
        read_only: false,
        path_access: None,
        path_args: Vec::new(),
    });
    load_file(text, &anchors())?.check_against(&tools)
}

/// Compares whole tables, so that one run shows every difference.
#[track_caller]
fn assert_refusals(table: &[(&str, &str)], file: impl Fn(&str) -> String) {
    let said = |text| check(&file(text)).map_or_else(|error| error.to_string(), |()| "accepted".into());
    let wrong = table.iter().filter(|(text, expected)| !said(text).contains(expected));
    let wrong: Vec<_> = wrong.map(|(text, _)| format!("{text:?} gave {}", said(text))).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// A block rule with further fields on line 5.
fn block(fields: &str) -> String {
    format!("version: 1\nrules:\n- id: a\n  effect: block\n  {fields}\n")
}

#[test]
fn faults_in_the_file() {
    let table = [
        ("rules: []", "missing field `version`"),
        ("version: '1'", "p.yaml:1:10: expected a number"),
        ("version:\u{a0}1", "a plain space follows each `:`"),
        ("version: 1\nrules:\n  id: a", "expected a list; start each item with `- `"),
        ("version: 2", "p.yaml:1:10: policy version 2 is not supported; write `version: 1`"),
        ("version: 1\nrule: []", "p.yaml:2:1: unknown field `rule`; did you mean `rules`?"),
        ("version: 1\nrules:\n\t- id: a", "tab"),
        ("version: 1\n---\nversion: 1", "only single YAML document"),
    ];
    assert_refusals(&table, str::to_owned);
}

#[test]
fn faults_in_a_rule() {
    let table = [
        ("id: a, effect: blokc", "p.yaml:3:19: unknown value `blokc`; did you mean `block`?"),
        ("id: a, effect: dry_run", "did you mean `dry-run`?"),
        ("id: a, effect: deny", "expected one of `allow`, `ask`, `dry-run`, `block`, `redact`"),
        ("id: a, effect: ask", "a rule with effect `ask` must name its tools"),
        ("id: a, effect: allow", "p.yaml:3:19: a rule with effect `allow` must name its tools"),
        ("id: '', effect: block", "this value is blank"),
        ("id: a, effect: allow, tools: '*', content: {matches: a}", "`content` alone grants no files"),
        (
            "id: a, effect: block}\n- {id: a, effect: block",
            "p.yaml:4:8: the id `a` is already used at p.yaml:3",
        ),
    ];
    assert_refusals(&table, |rule| file(&[rule]));
}

#[test]
fn faults_in_a_field() {
    let table = [
        ("raed: a", "p.yaml:5:3: unknown field `raed`; did you mean `read`?"),
        ("when:", "p.yaml:5:7: this value is blank"),
        ("effect: allow", "duplicate mapping key `effect`"),
        ("read:", "p.yaml:5:7: this value is blank"),
        ("tools: ~", "this value is blank"),
        ("args:", "this value is blank"),
        ("content:", "this value is blank"),
        ("read: [a, ~]", "this value is blank"),
        ("read: []", "p.yaml:5:9: an empty list matches nothing"),
        ("read: a, b", "put `[` and `]` around a list"),
        ("read: [a]\n  content: {matches: a}", "`content` judges what is written"),
        ("content: {match: a}", "did you mean `matches`?"),
        ("content: {matches: '('}", "p.yaml:5:22: invalid regular expression `(`: unclosed group"),
        ("content: {matches: 'a*'}", "can match empty text"),
        (r#"content: {matches: "\bkey"}"#, "put it in single quotes"),
        (r"content: {matches: '\w{9999}'}", "it is too large"),
    ];
    assert_refusals(&table, block);
}

#[test]
fn faults_in_an_http_entry() {
    let table = [
        (
            "http: [a.test, 'a.test/?q=1']",
            "p.yaml:5:18: invalid `http` entry `a.test/?q=1`: a query or a fragment",
        ),
        ("http: 'a.test/#top'", "test the tool's argument with `args` or `when`"),
        ("http: PSOT a.test", "unknown method `PSOT`; did you mean `POST`?"),
        ("http: [GET,HEAD a.test]", "`GET`: it has no host"),
        ("http: a.test GET", "it has a space; put methods first"),
        ("http: a.test, b.test", "put `[` and `]` around a list"),
        ("http: 'GET !a.test'", "its `!` is out of place"),
        ("http: ftp://a.test", "unknown scheme `ftp`"),
        ("http: 'https:/a.test'", "is not a port"),
        ("http: me@a.test", "remove all up to the `@`"),
        ("http: '*a.test'", "write `*.example.com`"),
        ("http: '10.*'", "{ addresses: ... }"),
        ("http: '*.10.0.0.1'", "is not a host"),
        ("http: .a.test", "starts or ends with a dot"),
        ("http: /admin", "is not a host"),
        ("http: 010.0.0.1", "is read as the address 8.0.0.1"),
        ("http: 10.0.0.0/8", "write a range as `{ addresses: 10.0.0.0/8 }`"),
        ("http: '::1'", "put an IPv6 address in brackets"),
        ("http: 'a.test:65536'", "`65536` is not a port"),
        ("http: a.test/a/../b", "write the path that this leads to"),
        ("http: a.test/%2A", "put `*` in its place"),
        ("http: a.test/a**", "`**` must stand alone"),
        ("http: '!a.test'", "only `!` exclusions matches nothing"),
        ("http: $hosts", "`hosts` is not defined under `lists`"),
        ("http: []", "an empty list matches nothing"),
        ("http: [[a.test]]", "a list cannot hold another"),
        ("http:", "this value is blank"),
        ("http: {}", "this entry names no destination"),
        ("http: {host: }", "this value is blank"),
        ("http: [{hosts: a.test}]", "did you mean `host`?"),
        ("http: [{host: a.test, path: a}]", "p.yaml:5:31: its path does not start with `/`"),
        ("http: {host: '!a.test'}", "a map's fields take no `!`"),
        ("http: {port: 0}", "`0` is not a port"),
        ("http: {addresses: 010.0.0.0/8}", "not an address or a range"),
        ("http: {addresses: 10.0.0.1/8}", "write `10.0.0.0/8`, or `10.0.0.1` alone"),
        ("after: {http: {addresses: 10.0.0.1}}", "never see `addresses`"),
        ("budget: {calls: 1}\n  http: {addresses: 10.0.0.1}", "never see `addresses`"),
        ("until: {http: {method: GET}}", "add `host`"),
        ("http: a.test\n  content: {matches: a}", "`content` judges files, never what is sent"),
        ("http: a.test\n  result: {secrets: true}", "`result` cannot be combined"),
    ];
    assert_refusals(&table, block);
}

#[test]
fn faults_in_a_glob() {
    let table = [
        ("a, 'a**'", "p.yaml:5:13: invalid glob `a**`: `**` must stand alone"),
        (r"'a\b'", "it has a backslash"),
        ("''", "it is empty"),
        ("“secrets”", "curly quotes"),
        ("'a '", "stray space"),
        ("'!a', '!b'", "only `!` exclusions matches nothing"),
        ("'[a'", "a `[` is not closed"),
        ("'{a,b'", "braces must pair up"),
        ("'{a,}'", "one of its choices is empty"),
        ("'*/../a'", "`..` cannot follow a wildcard"),
        ("$HOME/.ssh", "`$HOME` is not expanded"),
        ("**/a", "put quotes around"),
        ("*.pem", "put quotes around"),
        ("a, !b ", "put quotes around"),
        ("a, !b/**", "put quotes around"),
        ("a, !**/b", "put quotes around"),
        (&format!("'{}'", "{a,b}".repeat(40)), "more than 256 choices"),
        (&format!("'{}'", "*/".repeat(64)), "more than 63 names deep"),
    ];
    assert_refusals(&table, |globs| block(&format!("read: [{globs}]")));
    let homeless = load_file(&block("read: ~/a"), &Anchors::default()).unwrap_err();
    assert!(homeless.to_string().contains("the home folder is unknown"));
}

#[test]
fn faults_in_a_matcher() {
    let table = [
        ("", "`args` is empty"),
        ("path: ", "this value is blank"),
        ("path: {}", "this matcher tests nothing"),
        ("path: []", "an empty list matches nothing"),
        ("path: {not: }", "this value is blank"),
        ("path: {oneOf: [a]}", "did you mean `one_of`?"),
        ("path: {equals: [a]}", "use `one_of` for several"),
        ("path: {glob: '!a'}", "write `not: { glob: ... }`"),
        ("steps.count: {min: 2, below: 2}", "no number lies within these bounds"),
        (
            "recursve: true",
            "p.yaml:5:10: no tool of this rule has an argument `recursve`; did you mean `recursive`?",
        ),
        ("steps.cuont: 1", "did you mean `steps.count`?"),
        ("recursive: yes", "`recursive` has type boolean, but is tested as a string"),
        ("path: 1.10", "put quotes around a value that is meant as text"),
        ("path: {not: {min: 1}}", "bounds apply only to numbers"),
        ("steps.count: {glob: '1*'}", "apply only to strings"),
        ("stage: liev", "`stage` is never `liev`; did you mean `live`?"),
        ("stage: live, steps.count: {min: 2, max: 2.0}, labels.team: 1", "accepted"),
    ];
    assert_refusals(&table, |args| block(&format!("args: {{{args}}}")));
}

#[test]
fn unknown_tools() {
    let table = [
        ("block, tools: [delte]", "p.yaml:3:34: no tool matches `delte`; did you mean `delete`?"),
        ("dry-run, tools: [remove]", "no tool matches `remove`; expected one of `delete`, `deploy`"),
        ("block, tools: ['rm*']", "no tool matches `rm*`"),
        ("block, tools: ['!delete']", "only `!` exclusions"),
        ("allow, tools: [Delete]", "did you mean `delete`?"),
        ("allow, tools: ['*', '!delte']", "did you mean `delete`?"),
        ("allow, tools: [wordcount], args: {any: 1}", "accepted"),
    ];
    assert_refusals(&table, |rule| file(&[&format!("id: a, effect: {rule}")]));
    assert_eq!(nearest("xyz", ["read", "write"]), None);
}

#[test]
fn faults_in_a_condition() {
    let table = [
        ("''", "p.yaml:5:9: this value is blank"),
        ("args.path = 'a'", "p.yaml:5:9: invalid condition, at its line 1, column 11"),
        ("tool == 'a' and true", "write CEL, with `==`, `&&`"),
        ("tool == “a”", "straight quotes"),
        ("!has(args.path)", "put quotes around"),
        (r#"'"tool == 1"'"#, "remove the spare quotes"),
        ("arg.path == ''", "unknown variable `arg`; did you mean `args`?"),
        ("args.steps.all(s, true) && s", "unknown variable `s`"),
        ("args.steps.all(args, true)", "`args` is already a variable"),
        ("tool.startswith('a')", "unknown function `startswith`; did you mean `startsWith`?"),
        ("len(tool) > 1", "unknown function `len`"),
        ("contains(tool, 'a')", "`contains` is not called in this way"),
        ("args.steps.all(true)", "`all` is not called in this way"),
        ("has(caller.claim)", "`caller` has no field `claim`; did you mean `claims`?"),
        ("session['call'] > 1", "did you mean `calls`?"),
        ("session[tool] > 1", "cannot be computed"),
        ("size(caller) > 1", "`caller` is not a value"),
        ("tool in lists.a", "`a` is not defined under `lists`; define it there"),
        ("tool.matches(args.path)", "`matches` needs its pattern spelt out"),
        ("tool.matches('(')", "invalid regular expression `(`"),
        ("size(a.B{}) > 1", "cannot build a message"),
        (&format!("tool == '{}'", "a".repeat(4096)), "longer than 4096 bytes"),
        (&format!("{}true{}", "(".repeat(40), ")".repeat(40)), "nested too deeply"),
        (&format!("1{} > 0", " + 1".repeat(99)), "nested too deeply"),
        ("has(args.recursve)", "p.yaml:5:9: no tool of this rule has an argument `recursve`; did you mean"),
        ("args['pth'] == ''", "did you mean `path`?"),
        ("true && 'pth' in args", "did you mean `path`?"),
        ("args.steps[0].cuont > 1", "did you mean `steps.count`?"),
        ("args.steps.exists(step, has(step.cuont))", "did you mean `steps.count`?"),
        ("session.tools.delte > 1", "no tool matches `delte`; did you mean `delete`?"),
        ("args.labels.team == 'a' && args.labels.all(key, args.labels[key].any == key)", "accepted"),
    ];
    assert_refusals(&table, |condition| block(&format!("when: {condition}")));
}

#[test]
fn faults_in_a_session_or_result_rule() {
    let table = [
        (
            "allow, tools: '*', budget: {calls: 1}",
            "`budget` says when to restrict, so it cannot be in an `allow`; move",
        ),
        ("allow, tools: '*', repeats: 1", "`repeats` says when to restrict"),
        ("allow, tools: '*', after: {read: a}, until: {read: b}", "`until` says when to restrict"),
        ("block, repeats: 1, content: {matches: a}", "cannot be combined with `content` or `result`"),
        (
            "redact, after: {read: a}, result: {secrets: true}",
            "cannot be combined with `content` or `result`",
        ),
        ("block, repeats: 0", "would match every call"),
        ("block, repeats: -1", "expected a number"),
        ("block, budget: {per: 1m}", "this budget limits nothing"),
        ("block, budget: {call: 1}", "did you mean `calls`?"),
        ("block, budget: {calls: 1, per: }", "this value is blank"),
        ("block, budget: {calls: 1, per: 60}", "this is not a period; write 30s"),
        ("block, budget: {calls: 1, per: 0s}", "this is not a period"),
        ("block, budget: {bytes_written: lots}", "this is not a size"),
        ("block, budget: {calls: 1, sum: {}}", "`sum` is empty"),
        ("block, budget: {sum: {steps.count: -1}}", "out of range"),
        ("block, budget: {sum: {steps.count: 1e30}}", "out of range"),
        ("block, budget: {sum: {steps.cuont: 1}}", "did you mean `steps.count`?"),
        ("block, budget: {sum: {path: 1}}", "`sum` applies only to numbers"),
        ("block, budget: {sum: {steps.count: 1}, bytes_written: 4096}", "accepted"),
        ("block, after: {}", "this describes no call"),
        ("block, after: {args: {}}", "`args` is empty"),
        ("block, after: {tool: delete}", "did you mean `tools`?"),
        ("block, after: {tools: remove}", "no tool matches `remove`"),
        ("block, until: {tools: remove}", "no tool matches `remove`"),
        ("block, tools: delete, until: {tools: deploy, args: {path: a}}", "has an argument `path`"),
        ("allow, tools: '*', after: {when: has(args.pth)}", "did you mean `path`?"),
        ("ask, tools: remove", "no tool matches `remove`"),
        ("redact", "`redact` must say what to hide"),
        ("redact, tools: remove, result: {secrets: true}", "no tool matches `remove`"),
        ("ask, tools: '*', result: {secrets: true}", "use `redact` or `block`"),
        ("redact, read: a, result: {secrets: true}", "`result` cannot be combined with `read`"),
        ("redact, result: {secrets: false}", "this looks for nothing"),
        ("redact, result: {secrets: yes}", "true"),
        ("redact, result: {matches: 'a?'}", "can match empty text"),
    ];
    assert_refusals(&table, |rule| file(&[&format!("id: a, effect: {rule}")]));
}

#[test]
fn faults_in_names() {
    let definitions = [
        ("lists: {a: []}", "p.yaml:2:12: an empty list"),
        ("lists: {a: }", "expected a list"),
        ("lists: {a: b}", "expected a list"),
        ("lists: {a: [b, ~]}", "this value is blank"),
        ("lists: {a: [1.9.1, 1.10]}", "p.yaml:2:20: this list mixes types"),
        ("lists: {$a: [b]}", "`$a` cannot be a name"),
        ("lists: {a: [b], c: [$a]}", "one name cannot hold another"),
        ("paths: {a: ['b**']}", "p.yaml:2:13: invalid glob"),
        ("paths: {a: ['!b']}", "only `!` exclusions"),
        ("paths: {a: [b], c: [d, '!$a']}", "one name cannot hold another"),
        ("lists:\npaths:\nrules:", "accepted"),
    ];
    assert_refusals(&definitions, |names| format!("version: 1\n{names}"));
    let uses = [
        ("tools: $tols", "p.yaml:5:10: `tols` is not defined under `lists`; did you mean `tools`?"),
        ("tools: $tools", "p.yaml:5:10: in `$tools`, no tool matches `delte`; did you mean `delete`?"),
        ("tools: $versions", "in `$versions` (p.yaml:6), `1.1` is not text; put quotes"),
        ("read: $tools", "`read` and `write` take names from `paths`"),
        (
            "args: {path: $versions}",
            "in `$versions`, `path` has type string, but is tested as a number; put quotes",
        ),
        ("args: {stage: $tools}", "`stage` is never `delte`"),
        ("args: {path: $HOME}", "`$$HOME` is the text itself"),
        ("args: {path: {in: a}}", "expected a list or a `$name`"),
        ("args: {path: {glob: $tools}}", "`glob` takes no names"),
    ];
    assert_refusals(&uses, |field| block(field) + "lists: {tools: [delte], versions: [1.10]}");
}

#[test]
fn the_manual_covers_every_field_of_the_schema() {
    let schema = policy_schema();
    let definitions = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    let fields: Vec<_> =
        definitions.filter_map(|schema| schema["properties"].as_object()).flatten().collect();
    assert!(fields.len() > 35);
    for (field, schema) in fields {
        assert!(
            MANUAL.contains(&format!("`{field}`")) || MANUAL.contains(&format!("`{{ {field}: ")),
            "{field}"
        );
        assert!(schema["description"].is_string(), "{field}");
    }
    assert_eq!(schema["definitions"]["Rule"]["required"], json!(["id", "effect"]));
}

#[test]
fn the_manual_shows_policies_that_load() {
    let examples: Vec<_> = MANUAL.split("```yaml\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let example = example.split("```").next().unwrap().trim_start_matches("version: 1");
        load_file(&format!("version: 1\n{example}"), &anchors()).unwrap();
    }
}

#[test]
fn files_as_editors_save_them() {
    let text = "\u{feff}# é\r\nversion: 1\r\nrules:\r\n- &base\r\n  id: no\r\n  effect: allow # why\r\n  \
                tools:\t&all ['*']\r\n  read: [1.10]\r\n- {<<: *base, id: 1.10, tools: *all, read: [no]}\r\n";
    let policy = load_file(text, &anchors()).unwrap();
    assert_paths(
        &policy,
        &[(Read, "1.10", "allow no"), (Read, "no", "allow 1.10"), (Read, "1.1", "block -")],
    );
}

#[test]
fn conditions_and_names_as_editors_save_them() {
    let text = "\u{feff}version: 1\nlists:\n  countries: &countries # é\n    - no\n    - '1.10'\n  again: *countries\n\
                paths:\n  versions: [1.10, no]\nrules:\n- id: a\n  effect: allow\n  tools: tool\n  read: $versions\n  \
                when: true\n- id: b\n  effect: ask\n  tools: pay\n  when: >\n    args.to in lists.again\n    \
                && args.n > 1\n- id: c\n  effect: dry-run\n  tools: pay\n  when: |\n    // why\n    args.n == 0\n";
    for text in [text.to_owned(), text.replace('\n', "\r\n")] {
        let policy = load_file(&text, &anchors()).unwrap();
        assert_paths(
            &policy,
            &[(Read, "1.10", "allow a"), (Read, "no", "allow a"), (Read, "1.1", "block -")],
        );
        let pay =
            |to, n| brief(policy.judge_call(&rules_for(&policy, "pay", &json!({ "to": to, "n": n }), &[])));
        let verdicts = [pay("no", 2), pay("1.10", 2), pay("1.1", 2), pay("no", 1), pay("no", 0)];
        assert_eq!(verdicts, ["ask b", "ask b", "block -", "block -", "dry-run c"]);
    }
}

#[test]
fn a_diagnostic_underlines_the_word_and_stays_text() {
    let error = check("\u{feff}# é\r\nversion: 1\r\nrulse: []").unwrap_err();
    let label = error.labels().unwrap().next().unwrap();
    assert_eq!(error.source_code().unwrap().read_span(label.inner(), 0, 0).unwrap().data(), b"rulse");
    assert_eq!(error.help().unwrap().to_string(), "did you mean `rules`?");
    assert!(!check(&block(r#""\e[2J\n": 1"#)).unwrap_err().to_string().contains(char::is_control));
}
