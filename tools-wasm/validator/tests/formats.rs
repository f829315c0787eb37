//! Each table pairs what a model might say with the calls or the refusal that must come of it.
#![cfg(test)]

use paperclip_validator::{Format, Limits, Plan, Refusal, parse};
use serde_json::{Value, json};

const LIMITS: Limits = Limits { depth: 64, calls: 128 };

fn read(input: impl AsRef<[u8]>) -> Result<Plan, Refusal> {
    parse(input.as_ref(), LIMITS)
}

/// The calls as `name{args} name{args}`, or `!code`.
fn outcome(input: impl AsRef<[u8]>) -> String {
    let describe = |tool: &str, args: &str| format!("{tool}{}", serde_json::from_str::<Value>(args).unwrap());
    match read(input) {
        Ok(plan) => plan.calls.iter().map(|it| describe(&it.tool, &it.args)).collect::<Vec<_>>().join(" "),
        Err(refusal) => format!("!{}", refusal.code),
    }
}

/// A table has a case on each line, `input => outcome`, in which `¶` stands for a line break.
fn cases(table: &str) -> impl Iterator<Item = (String, &str)> {
    table.lines().filter(|line| !line.trim().is_empty()).map(|line| {
        let (input, expected) = line.rsplit_once("=>").unwrap();
        (input.trim().replace('¶', "\n"), expected.trim())
    })
}

/// Checks every case as it is, and as an editor on Windows might save it.
fn check(format: Format, table: &str) {
    let mut wrong = Vec::new();
    for (input, expected) in cases(table) {
        for input in [format!("\u{feff} \r\n{}\r\n\r\n", input.replace('\n', "\r\n")), input] {
            if outcome(&input) != expected
                || read(&input).is_ok_and(|it| !it.calls.is_empty() && it.format != format)
            {
                wrong.push(format!("{input:?}\n  gave {:?}\n  not {expected}", read(&input)));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

const TABLES: [(Format, &str); 12] = [
    (Format::Plain, include_str!("cases/plain.txt")),
    (Format::Mcp, include_str!("cases/mcp.txt")),
    (Format::OpenaiChat, include_str!("cases/openai-chat.txt")),
    (Format::OpenaiResponses, include_str!("cases/openai-responses.txt")),
    (Format::Anthropic, include_str!("cases/anthropic.txt")),
    (Format::Gemini, include_str!("cases/gemini.txt")),
    (Format::Bedrock, include_str!("cases/bedrock.txt")),
    (Format::Ollama, include_str!("cases/ollama.txt")),
    (Format::Hermes, include_str!("cases/hermes.txt")),
    (Format::Llama, include_str!("cases/llama.txt")),
    (Format::Mistral, include_str!("cases/mistral.txt")),
    (Format::React, include_str!("cases/react.txt")),
];

#[test]
fn every_format_reads_as_its_table_says() {
    for (format, table) in TABLES {
        check(format, table);
    }
}

#[test]
fn cutting_an_input_short_never_changes_a_call() {
    for (input, whole) in TABLES.iter().flat_map(|(_, table)| cases(table)) {
        // Where the whole gives no calls, a part of it can be a sound input in its own right.
        if whole.is_empty() || whole.starts_with('!') || input.contains("</think>") {
            continue;
        }
        for length in 0..input.len() {
            let part = outcome(&input.as_bytes()[..length]);
            assert!(
                part.starts_with('!') || whole.starts_with(&part),
                "{part} from {length} bytes of {input}"
            );
        }
    }
}

/// Damages the cases at random. Whatever is let through must be what the host's parser reads too.
#[test]
fn damaged_input_gives_sound_calls_or_a_printable_refusal() {
    let mut state = 0x5eed_u64;
    let mut random = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    let noise = b"\"\\{}[]<>,:0e-. \n\x1b\xc3u";
    for (input, _) in TABLES.iter().flat_map(|(_, table)| cases(table)).filter(|it| !it.0.is_empty()) {
        for _ in 0..100 {
            let mut input = input.clone().into_bytes();
            let at = random(input.len());
            input.splice(at..at + random(2), noise.get(random(noise.len() + 4)).copied());
            match read(&input) {
                Ok(plan) => {
                    for call in plan.calls {
                        assert!(serde_json::from_str::<Value>(&call.args).unwrap().is_object(), "{call:?}");
                    }
                }
                Err(refusal) => assert!(!refusal.message.contains(char::is_control), "{refusal:?}"),
            }
        }
    }
}

#[test]
fn every_character_survives_at_every_alignment() {
    for character in ('\0'..='\u{ff}').chain(['\u{2028}', '😀']) {
        for offset in 0..9 {
            let args = json!({ "a": format!("{}{character}........", "x".repeat(offset)) });
            let call = json!({ "function": { "name": "f", "arguments": args.to_string() } });
            assert_eq!(outcome(call.to_string()), format!("f{args}"));
        }
    }
}

#[test]
fn ids_are_the_planners_own() {
    let ids = |input| read(input).unwrap().calls.into_iter().map(|call| call.id).collect::<Vec<_>>();
    assert_eq!(ids(r#"[{"id":"a","tool":"f"},{"tool":"f"}]"#), [Some("a".into()), None]);
    assert_eq!(ids("[TOOL_CALLS]f[CALL_ID]abc123XYZ[ARGS]{}"), [Some("abc123XYZ".into())]);
    assert_eq!(ids(r#"{"type":"function_call","id":"fc","call_id":"c","name":"f"}"#), [Some("c".into())]);
    for (id, text) in [("7", "7"), (r#""a\nb""#, "a\nb")] {
        let plan =
            read(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"f"}}}}"#));
        let plan = plan.unwrap();
        assert_eq!((plan.request_id.as_deref(), plan.calls[0].id.as_deref()), (Some(id), Some(text)));
    }
}

#[test]
fn refusals_name_the_place_and_the_remedy() {
    for (input, message) in [
        (
            "[{\"tool\": \"f\"},\n {\"tool\": \"g\", \"arg\": {}}]",
            r#"line 2, column 2: a call with `tool` has no key `arg`; write a call as {"tool": "NAME", "args": {...}}"#,
        ),
        ("{\"tool\": \"f\",\n}", "line 2, column 1: the JSON needs a key in double quotes here"),
        (
            "data: {\"choices\":[]}\n\nevent: error\ndata: {\"error\":{\"message\":\"\\u001b[2J\"}}",
            r"the event on line 3: the vendor reported `\u{1b}[2J`; fix that and ask again",
        ),
    ] {
        assert_eq!(read(input).unwrap_err().message, message);
    }
}

#[test]
fn limits_hold_exactly() {
    let nested =
        |depth| format!(r#"{{"tool":"f","args":{{"a":{}{}}}}}"#, "[".repeat(depth), "]".repeat(depth));
    assert!(read(nested(62)).is_ok());
    assert_eq!(outcome(nested(63)), "!too_deep");
    assert_eq!(outcome(format!("[f(a={}", "[".repeat(100_000))), "!too_deep");
    for call in ["{\"tool\":\"f\"}\n", "<function=f>{}</function>", "{\"functionCall\":{\"name\":\"f\"}}\n"] {
        assert_eq!(read(call.repeat(128)).unwrap().calls.len(), 128);
        assert_eq!(outcome(call.repeat(129)), "!too_many_calls");
    }
}

#[test]
fn only_utf8_is_text() {
    assert_eq!(outcome(b"{\"tool\":\"\xff\"}"), "!bad_encoding");
    assert_eq!(outcome(b"h\0i\0"), "!bad_encoding");
}

fn frame(message_type: &str, event_type: &str, payload: &str) -> Vec<u8> {
    let mut headers = b"\x02:n\x04\0\0\0\x07".to_vec();
    for (name, value) in [(":event-type", event_type), (":message-type", message_type)] {
        headers.extend(
            [&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()].concat(),
        );
    }
    let sealed = |bytes: Vec<u8>| [&bytes[..], &crc32fast::hash(&bytes).to_be_bytes()].concat();
    let lengths = [16 + headers.len() + payload.len(), headers.len()].map(|it| (it as u32).to_be_bytes());
    sealed([sealed(lengths.concat()), headers, payload.into()].concat())
}

#[test]
fn bedrocks_binary_stream_must_be_whole_and_intact() {
    let stream = [
        ("messageStart", r#"{"role":"assistant"}"#),
        ("contentBlockStart", r#"{"contentBlockIndex":0,"start":{"toolUse":{"name":"f","toolUseId":"t"}}}"#),
        ("contentBlockDelta", r#"{"contentBlockIndex":0,"delta":{"toolUse":{"input":"{\"a\":1}"}}}"#),
        ("contentBlockStop", r#"{"contentBlockIndex":0}"#),
        ("messageStop", r#"{"stopReason":"tool_use"}"#),
    ];
    let stream = stream.map(|(kind, payload)| frame("event", kind, payload)).concat();
    assert_eq!(outcome(&stream), r#"f{"a":1}"#);
    for at in 1..stream.len() {
        assert_eq!(outcome(&stream[..at]), "!cut_off");
        let mut damaged = stream.clone();
        damaged[at] ^= 1;
        assert_eq!(outcome(damaged), "!malformed");
    }
    assert_eq!(outcome([stream, frame("exception", "", r#"{"message":"slow"}"#)].concat()), "!vendor_error");
}
