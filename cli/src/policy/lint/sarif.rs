//! Findings as SARIF 2.1.0, which code scanning services and editors read.

use std::path::Path;

use paperclip_guardrails::{Code, Finding, Place};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn log(findings: &[Finding]) -> Value {
    let rule = |code: &Code| json!({"id": code, "shortDescription": {"text": code.summary()}});
    let rules: Vec<_> = Code::ALL.iter().map(rule).collect();
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "Paperclip", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "columnKind": "unicodeCodePoints",
            "results": findings.iter().map(result).collect::<Vec<_>>(),
        }],
    })
}

fn result(finding: &Finding) -> Value {
    // In SARIF's messages, braces mark placeholders and brackets mark links.
    let text = finding.to_string().replace('{', "{{").replace('}', "}}").replace("](", "] (");
    json!({
        "ruleId": finding.code,
        "level": finding.severity,
        "message": {"text": text},
        "locations": finding.place.iter().map(location).collect::<Vec<_>>(),
    })
}

fn location(Place { file, line, column, .. }: &Place) -> Value {
    let scheme = if Path::new(file).is_absolute() { "file://" } else { "" };
    json!({"physicalLocation": {
        "artifactLocation": {"uri": format!("{scheme}{}", utf8_percent_encode(file, ESCAPED))},
        "region": {"startLine": line, "startColumn": column},
    }})
}
