//! The OpenAPI 3.1 file, from the table of endpoints and the types that they read and write.

use std::collections::BTreeMap;

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::endpoint::{Access, Content, Description, Endpoint};
use super::failure::Refusal;

const ABOUT: &str = "Paperclip judges an AI planner's tool calls, runs those that are permitted, and logs it all. \
    A call that is blocked or fails is part of an ordinary answer, with status 200.";

const OF_ANY_REQUEST: [(u16, &str); 6] = [
    (400, "The request is malformed."),
    (403, "The token lacks the scope, or the request's Origin or peer is not allowed."),
    (413, "The body is over the limit."),
    (421, "The Host is not this server's."),
    (500, "The log, the store or the sandbox cannot be used."),
    (503, "The server is full or is shutting down. Nothing ran."),
];
const OF_A_REQUEST_WITH_A_TOKEN: [(u16, &str); 3] = [
    (401, "The token is missing, altered, expired or revoked."),
    (408, "The body came too slowly."),
    (429, "This caller has asked for too much. Nothing ran."),
];

/// What is read may leave out fields that what is written always has, so each way has its own schemas.
struct Schemas {
    read: SchemaGenerator,
    written: SchemaGenerator,
}

pub(super) fn document(endpoints: &[Endpoint]) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut schemas = Schemas {
        read: settings.clone().for_deserialize().with(|it| it.inline_subschemas = true).into_generator(),
        written: settings.for_serialize().into_generator(),
    };
    let mut paths = BTreeMap::<_, Map<_, _>>::new();
    for endpoint in endpoints.iter().filter(|endpoint| !endpoint.description.id.is_empty()) {
        let method = endpoint.method.as_str().to_ascii_lowercase();
        paths.entry(endpoint.path).or_default().insert(method, schemas.operation(endpoint));
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Paperclip", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT},
        "paths": paths,
        "components": {
            "schemas": schemas.written.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}},
        },
    })
}

impl Schemas {
    fn operation(&mut self, Endpoint { path, access, description, .. }: &Endpoint) -> Value {
        let security = match access {
            Access::Probe | Access::Public => json!([]),
            Access::Token => json!([{"token": []}]),
            Access::Tools => json!([{"token": ["tool:GLOB"]}]),
            Access::Scope(scope) => json!([{ "token": [scope] }]),
        };
        let body =
            description.body.map(|body| json!({"required": true, "content": content(body, &mut self.read)}));
        let fields = [
            ("operationId", Some(json!(description.id))),
            ("summary", Some(json!(description.summary))),
            ("security", Some(security)),
            ("parameters", Some(self.parameters(path, description))),
            ("requestBody", body),
            ("responses", Some(self.responses(*access, description))),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    fn parameters(&mut self, path: &str, description: &Description) -> Value {
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let in_path = names
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        let in_headers = description.headers.iter().map(|(name, meaning, pattern)| {
            let schema = json!({"type": "string", "pattern": pattern});
            json!({"name": name, "in": "header", "description": meaning, "schema": schema})
        });
        let query = description.query.map(|schema| schema(&mut self.read).to_value()).unwrap_or_default();
        let required = query.get("required").and_then(Value::as_array);
        let in_query = query.get("properties").and_then(Value::as_object).into_iter().flatten().map(|(name, schema)| {
            let required = required.is_some_and(|names| names.contains(&json!(name)));
            json!({"name": name, "in": "query", "required": required, "schema": never_null(schema.clone())})
        });
        in_path.chain(in_query).chain(in_headers).collect()
    }

    fn responses(&mut self, access: Access, description: &Description) -> Value {
        let refusal = content(Content::json::<Refusal>(), &mut self.written);
        let with_token = OF_A_REQUEST_WITH_A_TOKEN.iter().filter(|_| access.needs_token());
        let mut meanings = BTreeMap::<_, Vec<_>>::new();
        for (status, meaning) in description.failures.iter().chain(&OF_ANY_REQUEST).chain(with_token) {
            meanings.entry(status).or_default().push(*meaning);
        }
        let answer =
            description.answer.map_or_else(|| json!({}), |answer| content(answer, &mut self.written));
        let failures = meanings.into_iter().map(|(status, meanings)| {
            (status.to_string(), json!({"description": meanings.join(" Or: "), "content": refusal}))
        });
        [("200".to_owned(), json!({"description": "The answer.", "content": answer}))]
            .into_iter()
            .chain(failures)
            .collect()
    }
}

fn content(content: Content, schemas: &mut SchemaGenerator) -> Value {
    match content {
        Content::Json(schema) => json!({"application/json": {"schema": schema(schemas)}}),
        Content::Text(media_type) => json!({media_type: {"schema": {"type": "string"}}}),
        Content::PlannerOutput => json!({
            "application/json": {"schema": {}, "example": {"tool": "list_directory", "args": {"path": "."}}},
            "text/plain": {"schema": {"type": "string"}},
        }),
    }
}

/// An optional parameter is left out: a query has no way to say null.
fn never_null(mut schema: Value) -> Value {
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice.get("type").is_none_or(|name| name != "null"));
    }
    schema
}
