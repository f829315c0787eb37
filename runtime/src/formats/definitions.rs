//! Describes tools to a planner.

use serde::Serialize;
use serde_json::{Value, json};

use super::Format;

/// A tool as a planner is told of it. It serialises as MCP's `Tool`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Definition<'a> {
    pub name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<&'a str>,
    pub description: &'a str,
    pub input_schema: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<&'a Value>,
    /// MCP's hints, such as `readOnlyHint`, or null.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub annotations: Value,
}

/// The value of the `tools` field of a request to the vendor, or of MCP's `tools/list` result.
pub(crate) fn definitions(format: Format, tools: &[Definition]) -> Value {
    let described: Vec<Value> = tools.iter().map(|tool| describe(format, tool)).collect();
    if format == Format::Gemini && !described.is_empty() {
        return json!([{ "functionDeclarations": described }]);
    }
    described.into()
}

fn describe(format: Format, tool: &Definition) -> Value {
    let Definition { name, description, input_schema: schema, .. } = tool;
    match format {
        Format::Plain | Format::Mcp => json!(tool),
        // Strict mode, the default there, would make every optional argument required.
        Format::OpenaiResponses => json!({
            "type": "function", "name": name, "description": description, "parameters": schema, "strict": false,
        }),
        Format::Anthropic => json!({ "name": name, "description": description, "input_schema": schema }),
        // Gemini's `parameters` takes only a subset of OpenAPI, without `additionalProperties`.
        Format::Gemini => json!({ "name": name, "description": description, "parametersJsonSchema": schema }),
        Format::Bedrock => json!({
            "toolSpec": { "name": name, "description": description, "inputSchema": { "json": schema } },
        }),
        // The chat templates of open models take OpenAI's shape.
        Format::OpenaiChat
        | Format::Ollama
        | Format::Hermes
        | Format::Llama
        | Format::Mistral
        | Format::React => {
            json!({
                "type": "function",
                "function": { "name": name, "description": description, "parameters": schema },
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_vendor_finds_the_name_and_schema_where_it_looks() {
        let schema = json!({ "type": "object", "required": ["path"] });
        let tools = [Definition {
            name: "read",
            title: None,
            description: "Reads.",
            input_schema: &schema,
            output_schema: None,
            annotations: Value::Null,
        }];
        for (format, tool, schema_at) in [
            (Format::Mcp, "/0", "/inputSchema"),
            (Format::OpenaiChat, "/0/function", "/parameters"),
            (Format::Hermes, "/0/function", "/parameters"),
            (Format::OpenaiResponses, "/0", "/parameters"),
            (Format::Anthropic, "/0", "/input_schema"),
            (Format::Gemini, "/0/functionDeclarations/0", "/parametersJsonSchema"),
            (Format::Bedrock, "/0/toolSpec", "/inputSchema/json"),
        ] {
            let all = definitions(format, &tools);
            let tool = all.pointer(tool).unwrap();
            assert_eq!((&tool["name"], tool.pointer(schema_at)), (&json!("read"), Some(&schema)), "{format}");
            assert!(!tool.to_string().contains("null"), "{format}");
            assert_eq!(definitions(format, &[]), json!([]));
        }
    }
}
