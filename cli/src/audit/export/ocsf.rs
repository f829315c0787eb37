//! A record as an event of the Open Cybersecurity Schema Framework.

use std::collections::{BTreeMap, BTreeSet};

use paperclip_audit::Stored;
use serde_json::{Map, Value, json};

use crate::audit::calls::{Story, changes_in, paths_in, status_of};
use crate::audit::requests::requests_in;
use crate::audit::summary::summary_in;
use crate::audit::unseal::{Keyring, Part, clear};

const VERSION: &str = "1.8.0";

/// A member of one of the schema's enumerations: its number and its caption.
type Member<'a> = (u64, &'a str);

const BASE_EVENT: Member = (0, "Base Event");
const EVENT_LOG_ACTIVITY: Member = (1008, "Event Log Activity");
const AUTHORIZE_SESSION: Member = (3003, "Authorize Session");
const ENTITY_MANAGEMENT: Member = (3004, "Entity Management");
const APPLICATION_LIFECYCLE: Member = (6002, "Application Lifecycle");
const API_ACTIVITY: Member = (6003, "API Activity");
const OTHER: u64 = 99;

/// The record itself is under `unmapped`, so that nothing is lost.
pub fn event(story: &Story, record: &Stored, keyring: &Keyring) -> Map<String, Value> {
    let (whole, paths) = (keyring.json(record), keyring.paths(record));
    let ((class, class_name), (activity, activity_name), particular) = classify(story, record, &paths);
    let (status, severity) = (status(record), severity(record));
    let control = control(story, record);
    let metadata = json!({
        "version": VERSION,
        "product": {"name": "Paperclip", "vendor_name": "Paperclip"},
        "profiles": control.as_ref().map(|_| ["security_control"]),
        "uid": hex::encode(record.leaf_hash),
        "sequence": record.index,
        "correlation_uid": record.call(),
        "event_code": record.kind(),
        "original_time": clear(record, "time"),
    });
    let common = json!({
        "category_uid": class / 1000,
        "class_uid": class,
        "class_name": class_name,
        "activity_id": activity,
        "activity_name": activity_name,
        "type_uid": class * 100 + activity,
        "time": record.time.as_millisecond(),
        "severity_id": severity.0,
        "severity": severity.1,
        "status_id": status.map(|status| status.0),
        "status": status.map(|status| status.1),
        "status_code": clear(record, "error").or(clear(record, "code")),
        "message": Some(summary_in(story, record)).filter(|message| !message.is_empty()),
        "metadata": metadata,
    });
    let mut event = Map::new();
    for mut part in [common, particular].into_iter().chain(control) {
        drop_nulls(&mut part);
        event.append(part.as_object_mut().unwrap_or(&mut Map::new()));
    }
    event.insert("unmapped".into(), whole.into());
    event
}

/// The class, the activity, and the attributes that the class asks for.
fn classify<'a>(story: &Story, record: &'a Stored, paths: &Part) -> (Member<'a>, Member<'a>, Value) {
    let (kind, field) = (record.kind(), |name| record.fields.get(name));
    let user = record.caller().map(|name| json!({ "name": name }));
    let session = record.session().map(|id| json!({ "uid": id }));
    let actor = json!({"app_name": "Paperclip", "user": user, "session": session});
    let entity =
        |activity, entity: Value| (ENTITY_MANAGEMENT, activity, json!({"actor": actor, "entity": entity}));
    let of_log =
        |activity| (EVENT_LOG_ACTIVITY, activity, json!({"actor": actor, "log_name": "Paperclip audit log"}));
    match kind {
        _ if record.call().is_some() || kind == "refusal" => {
            let api = json!({
                "operation": story.tool().unwrap_or(kind),
                "request": record.call().map(|id| json!({ "uid": id })),
            });
            let source = json!({"name": record.caller().unwrap_or("unknown")});
            let files = Some(resources(record, paths)).filter(|files| !files.is_empty());
            let attributes = json!({"actor": actor, "api": api, "src_endpoint": source, "resources": files});
            (API_ACTIVITY, api_activity(record), attributes)
        }
        "start" => {
            let app = json!({"name": "Paperclip", "vendor_name": "Paperclip", "version": field("version")});
            (APPLICATION_LIFECYCLE, (3, "Start"), json!({ "app": app }))
        }
        "token" => {
            let (user, scopes) = (json!({"name": record.caller().unwrap_or("unknown")}), field("scopes"));
            let attributes = json!({"user": user, "session": session, "privileges": scopes});
            (AUTHORIZE_SESSION, (1, "Assign Privileges"), attributes)
        }
        "reload" => entity((3, "Update"), json!({"type_id": 5, "type": "Policy", "uid": field("policy")})),
        "key" => entity((3, "Update"), json!({"name": "signing key", "uid": field("to")})),
        "grant" => entity((2, "Read"), json!({"name": "session keys"})),
        "erase" => entity((4, "Delete"), json!({"name": "session keys", "uid": record.session()})),
        "revoke" => {
            let uid = record.fields.get("id").or(record.fields.get("subject"));
            entity((4, "Delete"), json!({"name": "token", "uid": uid}))
        }
        "retention" => of_log((2, "Delete")),
        "publish" => of_log((3, "Export")),
        "recovery" => of_log((OTHER, kind)),
        _ => (BASE_EVENT, (OTHER, kind), json!({})),
    }
}

/// Each path, labelled with the rules that decided a change to it, and each URL, with its method.
fn resources(record: &Stored, paths: &Part) -> Vec<Value> {
    let changes = changes_in(record, paths, &Part::Absent);
    let mut files =
        BTreeMap::from_iter(paths_in(paths).into_iter().map(|path| (path, BTreeSet::<&str>::new())));
    for change in &changes {
        for end in change.path.iter().chain(&change.to) {
            files.entry(end).or_default().extend(&change.rules);
        }
    }
    let resource = |(path, rules): (&str, BTreeSet<&str>)| {
        let mut file =
            json!({"type": "file", "name": path, "labels": Some(rules).filter(|it| !it.is_empty())});
        drop_nulls(&mut file);
        file
    };
    let targets = requests_in(record, paths).into_iter().flat_map(|request| request.target);
    let urls = targets.map(|(method, url)| json!({"type": "url", "name": url, "labels": [method]}));
    files.into_iter().map(resource).chain(urls).collect()
}

/// Only an intent changes files. The other steps of a call go by their own names.
fn api_activity(record: &Stored) -> Member<'_> {
    let changes = changes_in(record, &Part::Absent, &Part::Absent);
    match record.kind() {
        "intent" if changes.iter().all(|change| change.op == "create") => (1, "Create"),
        "intent" if changes.iter().all(|change| change.op == "delete") => (4, "Delete"),
        "intent" => (3, "Update"),
        kind => (OTHER, kind),
    }
}

/// The attributes of the Security Control profile, for a record of a decision.
fn control(story: &Story, record: &Stored) -> Option<Value> {
    let (action, disposition) = match (record.kind(), story.decision(record).map(|it| it.effect)) {
        ("approval", _) if is_false(record, "approved") => ((2, "Denied"), (25, "Rejected")),
        ("approval", _) => ((1, "Allowed"), (8, "Approved")),
        ("refusal", _) => ((2, "Denied"), (25, "Rejected")),
        (_, None) => return None,
        ("shadow", _) => ((3, "Observed"), (17, "Logged")),
        _ if status_of(record) == "checked" => ((3, "Observed"), (17, "Logged")),
        (_, Some(effect)) if effect == "block" || status_of(record) == "blocked" => {
            ((2, "Denied"), (2, "Blocked"))
        }
        (_, Some("dry-run")) => ((4, "Modified"), (OTHER, "Dry run")),
        (_, Some("ask"))
            if story.approval().is_some_and(|it| it.approved && it.record.index < record.index) =>
        {
            ((1, "Allowed"), (8, "Approved"))
        }
        (_, Some("ask")) => ((OTHER, "Held"), (14, "Delayed")),
        _ => ((1, "Allowed"), (1, "Allowed")),
    };
    let judged = story.records().rfind(|it| it.kind() == "verdict" && it.index <= record.index);
    let digest = clear(record, "policy").or_else(|| clear(judged?, "policy"));
    Some(json!({
        "action_id": action.0,
        "action": action.1,
        "disposition_id": disposition.0,
        "disposition": disposition.1,
        "policy": digest.map(|digest| json!({"uid": digest, "name": clear(record, "rule")})),
    }))
}

/// A step in the middle of a call has none.
fn status(record: &Stored) -> Option<Member<'_>> {
    match status_of(record) {
        "verdict" | "request" | "intent" | "undo" | "shadow" => None,
        "blocked" | "failed" | "refusal" => Some((2, "Failure")),
        _ if is_false(record, "loaded") || is_false(record, "ok") => Some((2, "Failure")),
        "recovery" => clear(record, "action").map(|action| (OTHER, action)),
        word if record.kind() == "outcome" && word != "done" => Some((OTHER, word)),
        _ => Some((1, "Success")),
    }
}

fn severity(record: &Stored) -> Member<'static> {
    match status(record) {
        _ if record.kind() == "recovery" => (3, "Medium"),
        Some((2, _)) => (2, "Low"),
        _ => (1, "Informational"),
    }
}

fn is_false(record: &Stored, field: &str) -> bool {
    record.fields.get(field) == Some(&Value::Bool(false))
}

/// The schema has no null: an attribute without a value is left out.
fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, value| !value.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}
