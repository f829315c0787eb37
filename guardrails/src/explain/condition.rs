//! What a `when` gave, and on which values.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Case, listed, shown};
use crate::args::Truth;
use crate::condition::Condition;

pub(super) fn why(when: &Condition, rule_matched: bool, case: &Case) -> String {
    let answer = when.test(case.request, case.history, &case.policy.anchors);
    let parts = match answer {
        Ok(Truth::Yes) => Vec::new(),
        _ => when.test_parts(case.request, case.history, &case.policy.anchors),
    };
    let mut telling: Vec<_> =
        parts.iter().filter(|(_, part)| *part == answer).map(|(text, _)| *text).collect();
    if telling.is_empty() {
        telling.push(&when.text.value);
    }
    let gave = match &answer {
        Ok(Truth::Yes) => "is true".into(),
        Ok(Truth::No) => "is false".into(),
        Ok(Truth::Doubt) => "differs between the names of a link, and doubt restricts".into(),
        Err(cause) if rule_matched => format!("fails because {cause}, which blocks the call"),
        Err(cause) => format!("is not tried, and would fail because {cause}"),
    };
    let sentence = |text: &str| {
        let (line, values) =
            (text.split_whitespace().collect::<Vec<_>>().join(" "), values(when, text, case));
        format!("`{}` {gave}{}", shown(line), if values.is_empty() { values } else { format!(" ({values})") })
    };
    listed(telling.into_iter().map(sentence), "; ")
}

/// The values of the names that `text`, a part of `when`, mentions.
fn values(when: &Condition, text: &str, case: &Case) -> String {
    let (request, calls) = (case.request, &case.history.calls);
    let session = json!({ "id": request.session, "calls": calls.values().sum::<u64>(), "tools": calls });
    let (tool, caller, now) = (json!(request.tool), json!(request.caller), json!(request.now.to_string()));
    let value = |name: &[String]| {
        let (variable, fields) = name.split_first()?;
        let whole = match variable.as_str() {
            "args" => request.args,
            "tool" => &tool,
            "caller" => &caller,
            "session" => &session,
            "now" => &now,
            _ => return None,
        };
        let path = request.paths.iter().find(|arg| variable == "args" && fields == [arg.name]);
        let value = match path {
            Some(arg) => {
                Some(listed(arg.paths.iter().map(|path| shown(Value::from(case.name(path)))), " and "))
            }
            None => fields
                .iter()
                .try_fold(whole, |value, field| if value.is_array() { Some(value) } else { value.get(field) })
                .map(shown),
        };
        let nothing = if variable == "session" { "0" } else { "absent" };
        Some(format!("{} is {}", name.join("."), value.as_deref().unwrap_or(nothing)))
    };
    let names: BTreeSet<_> = when.expression.fields_of(&[]).into_iter().collect();
    let mentioned = names.into_iter().filter(|name| name.iter().all(|word| text.contains(word.as_str())));
    listed(mentioned.filter_map(value), ", ")
}
