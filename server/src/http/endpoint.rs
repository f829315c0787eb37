//! One row of the table that the router, the check of scopes and the OpenAPI file are all made from.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{self, MethodRouter};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::Service;

/// Who may use an endpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// Anyone, under any Host: a load balancer or a kubelet asks by address.
    Probe,
    /// Anyone who passes the checks of peer, Host and Origin.
    Public,
    /// Any good token.
    Token,
    /// A token with some `tool:` scope.
    Tools,
    /// A token with this scope.
    Scope(&'static str),
}

pub(super) type MakeSchema = fn(&mut SchemaGenerator) -> Schema;

pub(super) struct Endpoint {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) access: Access,
    pub(super) handler: MethodRouter<Arc<Service>>,
    pub(super) serves_while_draining: bool,
    pub(super) is_idempotent: bool,
    pub(super) description: Description,
}

/// What OpenAPI says of an endpoint. One with no `id` is left out.
#[derive(Default)]
pub(super) struct Description {
    pub(super) id: &'static str,
    pub(super) summary: &'static str,
    pub(super) query: Option<MakeSchema>,
    /// Names, meanings and patterns.
    pub(super) headers: Vec<(&'static str, &'static str, &'static str)>,
    pub(super) body: Option<Content>,
    pub(super) answer: Option<Content>,
    /// Statuses and their meanings, beside those that any request can get.
    pub(super) failures: Vec<(u16, &'static str)>,
}

#[derive(Clone, Copy)]
pub(super) enum Content {
    Json(MakeSchema),
    /// Text of this media type.
    Text(&'static str),
    /// Whatever a model said, as it came.
    PlannerOutput,
}

impl Endpoint {
    pub(super) fn get<T: 'static>(
        path: &'static str,
        access: Access,
        handler: impl Handler<T, Arc<Service>>,
    ) -> Self {
        Self::new(Method::GET, path, access, routing::get(handler))
    }

    pub(super) fn post<T: 'static>(
        path: &'static str,
        access: Access,
        handler: impl Handler<T, Arc<Service>>,
    ) -> Self {
        Self::new(Method::POST, path, access, routing::post(handler))
    }

    pub(super) fn new(
        method: Method,
        path: &'static str,
        access: Access,
        handler: MethodRouter<Arc<Service>>,
    ) -> Self {
        let serves_while_draining = access == Access::Probe;
        let mut description = Description::default();
        if access == Access::Tools {
            let meaning =
                "A session that the caller has started, in place of its own. It needs the `session` scope.";
            description.headers.push(("Paperclip-Session", meaning, "^[0-9a-f]{16}$"));
        }
        Self { method, path, access, handler, serves_while_draining, is_idempotent: false, description }
    }

    /// For a request that work which has begun cannot end without.
    pub(super) fn while_draining(self) -> Self {
        Self { serves_while_draining: true, ..self }
    }

    pub(super) fn named(mut self, id: &'static str, summary: &'static str) -> Self {
        (self.description.id, self.description.summary) = (id, summary);
        self
    }

    /// Each field of `T` is a parameter.
    pub(super) fn query<T: JsonSchema>(mut self) -> Self {
        self.description.query = Some(T::json_schema);
        self
    }

    /// An optional header, whose value must match `pattern`.
    pub(super) fn header(mut self, name: &'static str, meaning: &'static str, pattern: &'static str) -> Self {
        self.description.headers.push((name, meaning, pattern));
        self
    }

    pub(super) fn takes(mut self, body: Content) -> Self {
        self.description.body = Some(body);
        self
    }

    pub(super) fn answers(mut self, answer: Content) -> Self {
        self.description.answer = Some(answer);
        self
    }

    pub(super) fn fails(mut self, status: u16, meaning: &'static str) -> Self {
        self.description.failures.push((status, meaning));
        self
    }
}

impl Access {
    pub(super) fn needs_token(self) -> bool {
        !matches!(self, Self::Probe | Self::Public)
    }
}

impl Content {
    pub(super) fn json<T: JsonSchema>() -> Self {
        Self::Json(SchemaGenerator::subschema_for::<T>)
    }
}
