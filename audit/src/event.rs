//! What callers give the log to record.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One record, before the log adds the time and seals its payloads.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    /// Who is calling.
    pub caller: Option<&'a str>,
    /// The session, whose keys seal the payloads.
    pub session: Option<&'a str>,
    /// The id that ties one call's records together.
    pub call: Option<&'a str>,
    /// What happened. It is stored in the clear.
    pub event: Event<'a>,
    /// JSON text to seal under the session's path key.
    pub paths: Option<&'a [u8]>,
    /// JSON text to seal under the session's content key.
    pub contents: Option<&'a [u8]>,
}

impl<'a> Entry<'a> {
    /// An entry that holds only `event`.
    pub fn new(event: Event<'a>) -> Self {
        Self { caller: None, session: None, call: None, event, paths: None, contents: None }
    }
}

/// A step of the gate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Event<'a> {
    /// A process started.
    Start {
        /// Paperclip's version.
        version: Cow<'a, str>,
        /// The confinement in force.
        confinement: Cow<'a, str>,
        /// The policy's digest. Its text is sealed with the paths.
        policy: Cow<'a, str>,
        /// Each tool's digest, by name.
        tools: BTreeMap<String, String>,
    },
    /// A session token was issued or accepted.
    Token {
        /// The token's id, never the token.
        id: Cow<'a, str>,
        /// What it lets its holder do.
        scopes: Vec<String>,
        /// When it expires, in Unix seconds.
        expires: i64,
        /// Whether it was issued here, and not only accepted.
        issued: bool,
    },
    /// The operator revoked a token, or all of a subject's so far.
    Revoke {
        /// The token's id.
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<Cow<'a, str>>,
        /// The subject.
        #[serde(skip_serializing_if = "Option::is_none")]
        subject: Option<Cow<'a, str>>,
    },
    /// Input or a token was refused. The message is in the contents.
    Refusal {
        /// The error's code.
        code: Cow<'a, str>,
    },
    /// The policy judged a call.
    Verdict {
        /// The tool's name.
        tool: Cow<'a, str>,
        /// The tool's digest, if it has one.
        #[serde(skip_serializing_if = "Option::is_none")]
        tool_digest: Option<Cow<'a, str>>,
        /// The policy's digest.
        policy: Cow<'a, str>,
        /// The verdict.
        effect: Cow<'a, str>,
        /// The deciding rule.
        #[serde(skip_serializing_if = "Option::is_none")]
        rule: Option<Cow<'a, str>>,
        /// The session token's id.
        session_token: Cow<'a, str>,
        /// The call token's id, if one was minted.
        #[serde(skip_serializing_if = "Option::is_none")]
        call_token: Option<Cow<'a, str>>,
    },
    /// An HTTP request is about to be resolved and sent. Its method and URL are sealed with the paths.
    Request {
        /// The stricter of the verdicts on it and on the call so far.
        effect: Cow<'a, str>,
        /// The rule that decided the request.
        #[serde(skip_serializing_if = "Option::is_none")]
        rule: Option<Cow<'a, str>>,
        /// The keyed hash of the whole request.
        digest: Cow<'a, str>,
        /// The length of its body.
        bytes: u64,
        /// The names of the secrets that go with it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        secrets: Vec<String>,
    },
    /// Changes are about to be applied.
    Intent {
        /// The verdict on the changes.
        effect: Cow<'a, str>,
        /// The deciding rule.
        #[serde(skip_serializing_if = "Option::is_none")]
        rule: Option<Cow<'a, str>>,
        /// The changes; the paths and the contents are lists in the same order.
        changes: Vec<ChangeRecord>,
    },
    /// A call ended.
    Outcome {
        /// How it ended.
        status: Cow<'a, str>,
        /// The final verdict.
        effect: Cow<'a, str>,
        /// The deciding rule.
        #[serde(skip_serializing_if = "Option::is_none")]
        rule: Option<Cow<'a, str>>,
        /// The error's code.
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<Cow<'a, str>>,
        /// The output's keyed hash.
        #[serde(skip_serializing_if = "Option::is_none")]
        output: Option<Cow<'a, str>>,
        /// The rules that redacted some of the result.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        redacted: Vec<String>,
        /// What a call that was previewed, held or blocked would have changed.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        changes: Vec<ChangeRecord>,
        /// What became of each HTTP request. The sealed paths list their methods and URLs in the same order.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        requests: Vec<RequestRecord>,
        /// The digest of the request that an approval would cover.
        #[serde(skip_serializing_if = "Option::is_none")]
        awaits: Option<Cow<'a, str>>,
    },
    /// A person answered a call that was held. Its `pending` outcome, under the same call id, has the changes.
    Approval {
        /// Whether it was a yes. The reason for a no is in the contents.
        approved: bool,
        /// The approver's name.
        by: Cow<'a, str>,
        /// How that name is known, such as `user` or `token`.
        via: Cow<'a, str>,
        /// The id of the approver's token, if there was one.
        #[serde(skip_serializing_if = "Option::is_none")]
        token: Option<Cow<'a, str>>,
    },
    /// The operator began to revert a call. An intent and an outcome follow, under this record's call id.
    Undo {
        /// The id of the call to be reverted.
        of: Cow<'a, str>,
    },
    /// The policy's files changed while a process ran.
    Reload {
        /// Whether the new policy is in force. If not, the error is in the contents.
        loaded: bool,
        /// The digest of the policy that is in force now. A new one's text is sealed with the paths.
        policy: Cow<'a, str>,
    },
    /// The shadow policy would have given a call another verdict.
    Shadow {
        /// The shadow policy's digest.
        policy: Cow<'a, str>,
        /// Its verdict.
        effect: Cow<'a, str>,
        /// Its deciding rule.
        #[serde(skip_serializing_if = "Option::is_none")]
        rule: Option<Cow<'a, str>>,
    },
    /// The operator destroyed the content key of this record's session.
    Erase {
        /// Whether its path key went too.
        #[serde(rename = "with_paths")]
        paths: bool,
    },
    /// The operator took out keys for a reader.
    Grant {
        /// The sessions that they open.
        sessions: Vec<String>,
        /// Whether they open contents as well as paths.
        #[serde(rename = "with_contents")]
        contents: bool,
        /// The first day that they open, in UTC, unless they open all.
        #[serde(skip_serializing_if = "Option::is_none")]
        from: Option<String>,
        /// The last such day.
        #[serde(skip_serializing_if = "Option::is_none")]
        until: Option<String>,
    },
    /// Old segments are about to be pruned.
    Retention {
        /// The index of the first line that stays.
        before: u64,
    },
    /// The log was handed over to a new key.
    Key {
        /// The key before.
        from: Cow<'a, str>,
        /// The key now.
        to: Cow<'a, str>,
    },
    /// Publishing checkpoints to a destination began to fail, or works again.
    Publish {
        /// The destination.
        to: Cow<'a, str>,
        /// Whether it works. If not, the error is in the contents.
        ok: bool,
    },
    /// Something interrupted was put in order.
    Recovery {
        /// `completed`, `rolled-back` or `conflict` for an apply; the log itself writes `tail-set-aside`.
        action: Cow<'a, str>,
    },
}

/// One file change, in terms that reveal neither path nor content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeRecord {
    /// `create`, `modify`, `delete` or `move`.
    pub op: String,
    /// The path's keyed hash.
    pub path: String,
    /// The keyed hash of a move's destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// The keyed hash of the content before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    /// The keyed hash of the content after.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    /// The rules that decided its paths, each once. A move has those of both ends, and an undo's change has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
}

/// What became of one HTTP request, in terms that do not reveal where it went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestRecord {
    /// The keyed hash of the whole request.
    pub digest: String,
    /// `sent`, `not-sent`, `held` or `blocked`.
    pub state: String,
    /// The verdict on it alone.
    pub effect: String,
    /// The deciding rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The length of its body.
    pub request_bytes: u64,
    /// The response's status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The length of the response's body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_bytes: Option<u64>,
    /// The code of what went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
