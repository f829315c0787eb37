//! The policy that `init` writes.

use paperclip_guardrails::Access::{Read, Write};
use paperclip_guardrails::INIT_POLICY;

use crate::content::write;
use crate::*;

const ALLOWED: &str = "allow work-in-the-workspace";

fn init(workspace: &str) -> Policy {
    load_file(INIT_POLICY, &Anchors { workspaces: vec![workspace.into()], ..Anchors::default() }).unwrap()
}

#[test]
fn ordinary_work_is_allowed_inside_the_workspace_only() {
    let policy = init("/tmp/ws");
    let ordinary = "README.md src/hooks/use.ts src/env.rs .env.example a/.env.local.sample example.env .gitignore \
                    .github/CODEOWNERS id_rsa.pub src/credentials.rs keys.md";
    for path in ordinary.split(' ') {
        assert_paths(&policy, &[(Read, path, ALLOWED), (Write, path, ALLOWED)]);
    }
    assert_paths(&policy, &[(Read, "/etc/passwd", "block -"), (Write, "/tmp/a", "block -")]);
}

#[test]
fn secrets_are_hidden_and_files_that_run_are_read_only() {
    let policy = init("/tmp/ws");
    let rules = rules_for(&policy, "tool", &json!({}), &[]);
    let explained = |path, access| {
        let verdict = policy.judge_path(&rules, &absolute(path), access);
        brief(verdict).starts_with("block") && verdict.reason.is_some()
    };
    let secrets =
        ".env a/.ENV.local prod.env .ssh/config .ssh/id_rsa.pub a/.aws/credentials tls.pem id_ed25519 .netrc";
    for path in secrets.split(' ') {
        assert!(explained(path, Read) && explained(path, Write), "{path}");
    }
    let run = ".git/config a/.git .GIT/hooks/pre-commit .vscode/tasks.json .idea/a .claude/settings.json .cursor/a \
               .mcp.json .envrc .bashrc .husky/pre-push .github/workflows/ci.yml .cargo/config.toml";
    for path in run.split(' ') {
        assert!(explained(path, Write), "{path}");
        assert_paths(&policy, &[(Read, path, ALLOWED)]);
    }
}

#[test]
fn a_workspace_may_lie_in_an_agents_folder_but_not_among_credentials() {
    assert_paths(&init("/p/.claude/trees/a"), &[(Write, "/p/.claude/trees/a/main.rs", ALLOWED)]);
    assert_paths(&init("/me/.aws"), &[(Read, "/me/.aws/credentials", "block hide-credentials")]);
}

#[test]
fn keys_are_kept_out_of_files() {
    let policy = init("/tmp/ws");
    for key in [format!("AKIA{}", "A".repeat(16)), ["-----BEGIN OPENSSH", "PRIVATE KEY-----"].join(" ")] {
        assert_eq!(write(&policy, "a.txt", "", &key, None), "block no-keys-in-files");
    }
    assert_eq!(write(&policy, "a.txt", "", "-----BEGIN PUBLIC KEY-----", None), ALLOWED);
}

#[test]
fn a_recursive_delete_needs_approval() {
    let policy = init("/tmp/ws");
    let delete =
        |all| brief(policy.judge_call(&rules_for(&policy, "delete", &json!({ "recursive": all }), &[])));
    assert_eq!([true, false].map(delete), ["ask ask-before-recursive-deletes", ALLOWED]);
}
