//! The routes of the control API. Its OpenAPI document is made from their handlers' types.

use super::{caller::Caller, reply::ApiError};
use crate::engine::Handle;
use axum::{
    Json, Router,
    extract::{Path, Query, State},
    handler::Handler,
    routing::{MethodFilter, MethodRouter, on},
};
use limiter_api::reply::{Failure, SSH_HEADER};
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

pub struct Routes {
    pub router: Router<Handle>,
    schemas: SchemaGenerator,
    paths: Value,
}

impl Default for Routes {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), schemas: settings.into_generator(), paths: json!({}) }
    }
}

impl Routes {
    /// `id` names the operation in generated clients.
    pub fn add<T: 'static, Types, H: Handler<T, Handle> + Described<Types>>(
        &mut self,
        method: Method,
        path: &str,
        id: &str,
        handler: H,
    ) {
        self.add_with(method, path, id, handler, |route| route);
    }

    /// As [`Self::add`], where `adapt` may add layers.
    pub fn add_with<T: 'static, Types, H: Handler<T, Handle> + Described<Types>>(
        &mut self,
        method: Method,
        path: &str,
        id: &str,
        handler: H,
        adapt: impl FnOnce(MethodRouter<Handle>) -> MethodRouter<Handle>,
    ) {
        let (name, filter) = match method {
            Method::Get => ("get", MethodFilter::GET),
            Method::Put => ("put", MethodFilter::PUT),
            Method::Post => ("post", MethodFilter::POST),
            Method::Delete => ("delete", MethodFilter::DELETE),
        };
        let path = format!("/v1/{path}");
        self.router = std::mem::take(&mut self.router).route(&path, adapt(on(filter, handler)));
        let (schemas, fields) = (&mut self.schemas, json!({"operationId": id}));
        let mut operation = Operation { path: &path, schemas, parameters: Vec::new(), fields };
        H::describe(&mut operation);
        operation.fields["parameters"] = operation.parameters.into();
        self.paths[&path][name] = operation.fields;
    }

    pub fn document(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": {
                "title": "limiter",
                "version": env!("CARGO_PKG_VERSION"),
                "description": "Served on the control socket. Later versions may add fields to any reply.",
            },
            "paths": self.paths,
            "components": {"schemas": self.schemas.take_definitions(true)},
        })
    }
}

#[derive(Clone, Copy)]
pub enum Method {
    Get,
    Put,
    Post,
    Delete,
}

/// The part of the document for one method of one path.
pub struct Operation<'a> {
    path: &'a str,
    schemas: &'a mut SchemaGenerator,
    parameters: Vec<Value>,
    fields: Value,
}

fn as_json(schema: Schema) -> Value {
    json!({"application/json": {"schema": schema}})
}

/// An argument or the result of a handler.
pub trait Part {
    fn describe(_: &mut Operation) {}
}

impl Part for State<Handle> {}

impl Part for Caller {
    fn describe(operation: &mut Operation) {
        operation.parameters.push(json!({
            "name": SSH_HEADER,
            "in": "header",
            "description": "The caller's SSH_CONNECTION, for the lockout guard.",
            "schema": {"type": "string"},
        }));
    }
}

impl<T: JsonSchema> Part for Path<T> {
    fn describe(operation: &mut Operation) {
        let (name, schema) =
            (operation.path.split(['{', '}']).nth(1), operation.schemas.subschema_for::<T>());
        operation
            .parameters
            .push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
    }
}

impl<T: JsonSchema> Part for Query<T> {
    fn describe(operation: &mut Operation) {
        let query = T::json_schema(operation.schemas).to_value();
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            operation.parameters.push(json!({"name": name, "in": "query", "schema": schema}));
        }
    }
}

impl<T: JsonSchema> Part for Json<T> {
    fn describe(operation: &mut Operation) {
        let content = as_json(operation.schemas.subschema_for::<T>());
        operation.fields["requestBody"] = json!({"required": true, "content": content});
    }
}

impl<T: JsonSchema> Part for Option<Json<T>> {
    fn describe(operation: &mut Operation) {
        Json::<T>::describe(operation);
        operation.fields["requestBody"]["required"] = false.into();
    }
}

impl<T: JsonSchema> Part for Result<Json<T>, ApiError> {
    fn describe(Operation { schemas, fields, .. }: &mut Operation) {
        fields["responses"] = json!({
            "200": {"description": "The result.", "content": as_json(schemas.subschema_for::<T>())},
            "default": {"description": "A failure.", "content": as_json(schemas.subschema_for::<Failure>())},
        });
    }
}

impl<Headers, T: JsonSchema> Part for Result<(Headers, Json<T>), ApiError> {
    fn describe(operation: &mut Operation) {
        Result::<Json<T>, ApiError>::describe(operation);
    }
}

/// A handler, all of whose `Types` are [`Part`]s.
pub trait Described<Types> {
    fn describe(operation: &mut Operation);
}

macro_rules! described {
    ($($argument:ident),*) => {
        impl<F: Fn($($argument),*) -> R, R: Future<Output: Part>, $($argument: Part),*>
            Described<($($argument,)*)> for F
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)*
                R::Output::describe(operation);
            }
        }
    };
}

described!(A);
described!(A, B);
described!(A, B, C);
