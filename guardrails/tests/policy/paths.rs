//! What globs cover.

use paperclip_guardrails::Access::Read;

use crate::*;

#[track_caller]
fn assert_covers(effect: &str, table: &[(&str, &[&str], &[&str])]) {
    for (globs, covered, others) in table {
        let policy = policy(&[&format!("id: it, effect: {effect}, tools: '*', read: [{globs}]")]);
        for (paths, expected) in [(covered, true), (others, false)] {
            for path in *paths {
                assert_eq!(judge(&policy, path, Read).ends_with(" it"), expected, "{globs} on {path}");
            }
        }
    }
}

#[test]
fn granting_globs() {
    assert_covers(
        "allow",
        &[
            ("'**'", &["/tmp/ws", "a", ".a/b"], &["/tmp", "/tmp/ws2/a", "/tmp/WS/a"]),
            ("'dir/**'", &["dir", "dir/a/b"], &["dirt", "Dir/a", "x/dir"]),
            ("dir/", &["dir", "dir/a/b"], &["dirt"]),
            ("dir", &["dir"], &["dir/a"]),
            ("'*'", &["a", ".a"], &["a/b", "/tmp/ws"]),
            ("'**/*.md'", &["a.md", "a/b/.md"], &["a.md/b", "/etc/a.md"]),
            ("'a/**/**/b'", &["a/b", "a/x/b/b"], &["a", "a/b/x"]),
            ("'?.[a-c][^x]'", &["é.ay"], &["ab.ay", "a.ax", "a.dy"]),
            ("'{a,b/{c, d}}.txt'", &["a.txt", "b/c.txt", "b/d.txt"], &["b.txt"]),
            ("'[[]id[]]/[{][*]'", &["[id]/{*"], &["i/{*", "[id]/{a"]),
            ("'./a//b/./*'", &["a/b/c"], &["a/c"]),
            ("'../next/**', '~/n/*'", &["/tmp/next/a", "/home/me/n/a"], &["next/a", "~/n/a"]),
            ("'~$*.docx'", &["~$a.docx"], &["a.docx"]),
            ("'**', '!private'", &["a"], &["private", "private/a"]),
            ("'/data/**', '!**/*.key'", &["/data/a"], &["/data/x/a.key"]),
            ("'**', '!**/tmp/**'", &["a"], &["x/tmp/a"]),
        ],
    );
}

#[test]
fn blocking_globs() {
    assert_covers(
        "block",
        &[
            (
                "secrets",
                &["secrets", "secrets/a/b", "SECRETS/a", "/TMP/ws/ſecrets"],
                &["secrets2", "a/secrets"],
            ),
            ("'**/.env*'", &[".env", "a/.ENV.d/b", "/etc/.env", ".env\u{323}"], &["a.env"]),
            ("'café/*'", &["cafe\u{301}/a", "CAFÉ/a"], &["cafe/a"]),
            ("\"cafe\u{301}\"", &["café"], &["cafe"]),
            ("straße", &["STRASSE"], &["strase"]),
            ("'a?', '[!a-z]x'", &["aß", "Ae\u{301}", "Qx"], &["qx"]),
            ("'**/tmp/**'", &["tmp/a", "/var/tmp/a", "/tmp/other"], &["a", "/tmp/ws"]),
            ("'**/ws/key'", &["key"], &["a"]),
            ("'./**/x'", &["a/x"], &["/etc/x"]),
            ("'**'", &["/tmp/ws", "a", "/etc/a", "/"], &[]),
            ("'**', '!docs/**'", &["a", "Docs/a"], &["docs/a"]),
            ("'**/.env*', '!**/.env.example'", &[".env.example/a"], &[".env.example", "/etc/.env.example"]),
            ("'*.txt', '!**/tmp/**/*.txt'", &["a.txt"], &[]),
        ],
    );
}

#[test]
fn relative_globs_apply_under_each_workspace_whatever_its_name() {
    let anchors = Anchors { workspaces: vec!["/a[1]*".into(), "/{b,c}".into()], ..Anchors::default() };
    let policy = load_file(&file(&["id: it, effect: allow, tools: '*', read: 'src/*'"]), &anchors).unwrap();
    let verdicts =
        ["/a[1]*/src/x", "/{b,c}/src/x", "/a1/src/x", "/b/src/x"].map(|path| judge(&policy, path, Read));
    assert_eq!(verdicts, ["allow it", "allow it", "block -", "block -"]);
}

#[test]
fn the_root_can_be_a_workspace() {
    let rules = ["id: it, effect: allow, tools: '*', read: '**'", "id: no, effect: block, read: '**/key'"];
    let policy =
        load_file(&file(&rules), &Anchors { workspaces: vec!["/".into()], ..Anchors::default() }).unwrap();
    assert_paths(&policy, &[(Read, "/", "allow it"), (Read, "/a", "allow it"), (Read, "/key", "block no")]);
}

#[test]
fn a_path_that_is_not_normalised_is_blocked() {
    let policy = policy(&[ALLOW_ALL]);
    let rules = rules_for(&policy, "tool", &json!({}), &[]);
    for path in ["", "a", "/a/../b", "/a/./b", "/a//b", "/a/"] {
        assert_eq!(brief(policy.judge_path(&rules, path, Read)), "block -", "{path}");
    }
}

#[test]
fn globs_that_would_make_a_backtracker_run_for_ever() {
    let globs = format!("'{}b', '{}b'", "**/a/".repeat(25), "*a".repeat(25));
    assert_covers("block", &[(&globs, &[], &[&format!("{}a", "a/".repeat(500)), &"a".repeat(250)])]);
}
