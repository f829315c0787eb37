//! OAuth protected resource metadata (RFC 9728), by which a client finds where to get a token.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::Serialize;

use super::PATH;
use crate::http::Service;
use crate::http::endpoint::{Access, Content, Endpoint};

const OF_THE_SERVER: &str = "/.well-known/oauth-protected-resource";
const OF_MCP: &str = "/.well-known/oauth-protected-resource/mcp";

/// Who issues tokens for a resource.
#[derive(Serialize, JsonSchema)]
struct ResourceMetadata {
    /// The resource's URL.
    resource: String,
    resource_name: &'static str,
    /// The issuers of the identity providers. With none, tokens come from `paperclip token issue`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    authorization_servers: Vec<String>,
    /// The scopes to ask them for.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    scopes_supported: BTreeSet<String>,
    bearer_methods_supported: [&'static str; 1],
}

pub(super) fn endpoints() -> [Endpoint; 2] {
    let at = |path, resource: &'static str| {
        let handler =
            move |State(service): State<Arc<Service>>| async move { Json(metadata(&service, resource)) };
        Endpoint::get(path, Access::Public, handler).answers(Content::json::<ResourceMetadata>())
    };
    [
        at(OF_THE_SERVER, "").named("resource_metadata", "Who issues tokens for this server"),
        at(OF_MCP, PATH).named("mcp_resource_metadata", "Who issues tokens for its MCP endpoint"),
    ]
}

/// Where the metadata of a request's `path` is. A client may refuse any that names another resource than it asked for.
pub(in crate::http) fn url(service: &Service, path: &str) -> String {
    format!("{}{}", service.front.url, if path == PATH { OF_MCP } else { OF_THE_SERVER })
}

fn metadata(service: &Service, path: &str) -> ResourceMetadata {
    let providers = service.gate.state().identity_providers();
    let scopes = providers.iter().flat_map(|provider| provider.scopes.clone());
    ResourceMetadata {
        resource: format!("{}{path}", service.front.url),
        resource_name: "Paperclip",
        authorization_servers: providers.iter().map(|provider| provider.issuer.clone()).collect(),
        scopes_supported: scopes.collect(),
        bearer_methods_supported: ["header"],
    }
}
