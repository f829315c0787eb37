//! The table of every endpoint.

use std::sync::{Arc, LazyLock};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::{Json, Router};
use paperclip_runtime::ServeSettings;
use serde_json::{Map, Value};

use super::admission::Admission;
use super::endpoint::{Access, Content, Endpoint};
use super::failure::Failure;
use super::{Service, front, telemetry};

fn endpoints() -> Vec<Endpoint> {
    let modules = [
        own_endpoints,
        super::approvals::endpoints,
        super::audit::endpoints,
        super::auth::endpoints,
        super::console::endpoints,
        super::explain::endpoints,
        super::sessions::endpoints,
        super::health::endpoints,
        super::mcp::endpoints,
        super::plans::endpoints,
        super::own_tools::endpoints,
        super::telemetry::endpoints,
    ];
    modules.into_iter().flat_map(|endpoints| endpoints()).collect()
}

fn own_endpoints() -> Vec<Endpoint> {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(openapi);
    vec![
        Endpoint::get("/api/v1/openapi.json", Access::Token, async || Json(&*DOCUMENT))
            .named("openapi", "This description of the API")
            .answers(Content::json::<Map<String, Value>>()),
    ]
}

/// The OpenAPI description of the server.
pub fn openapi() -> Value {
    super::openapi::document(&endpoints())
}

pub(super) fn router(service: &Arc<Service>, settings: &ServeSettings) -> Router {
    let add = |router: Router<_>, endpoint: Endpoint| {
        let admission = Admission::layer(service, &endpoint);
        router.route(endpoint.path, endpoint.handler.route_layer(admission))
    };
    let refusing = |status, code, why| {
        move |State(service): State<Arc<Service>>, request: Request| async move {
            let observation =
                service.telemetry.observe(request.method(), telemetry::UNKNOWN, request.headers());
            observation.end(Failure::new(status, code, why).into_response())
        }
    };
    let unknown =
        refusing(StatusCode::NOT_FOUND, "not_found", "There is no such path. See /api/v1/openapi.json.");
    let wrong_method =
        refusing(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", "This path takes the methods in `Allow`.");
    let router = endpoints().into_iter().fold(Router::new(), add);
    let router = router.fallback(unknown).method_not_allowed_fallback(wrong_method);
    let router = router.with_state(Arc::clone(service));
    if settings.origins.is_empty() { router } else { router.layer(front::cors(&settings.origins)) }
}
