//! What the daemon needs to know of a feature.

use crate::engine::{Feature, Handle, Start};
use axum::Router;

#[derive(Clone, Copy)]
pub struct Definition {
    /// Makes its state, before the first policy is in force.
    pub start: Start,
    /// Once the filter runs, spawns its tasks and gives its routes.
    pub serve: fn(&Handle) -> Router<Handle>,
}

struct NoState;

impl Feature for NoState {}

impl Definition {
    /// Without state or routes, to take from what a feature does not need.
    pub const EMPTY: Self = Self { start: |_| Ok(Box::new(NoState)), serve: |_| Router::new() };
}
