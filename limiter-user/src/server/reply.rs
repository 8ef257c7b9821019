//! How failures reach a caller.

use axum::{
    Json, Router,
    extract::DefaultBodyLimit,
    http::StatusCode,
    middleware::map_response,
    response::{IntoResponse, Response},
};
use limiter_api::reply::Failure;
use limiter_store::DatabaseError;

const MAX_BODY_BYTES: usize = 1 << 20;

pub struct ApiError(anyhow::Error);

pub type Reply<T> = Result<Json<T>, ApiError>;

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let is_our_fault =
            self.0.chain().any(|cause| cause.is::<std::io::Error>() || cause.is::<DatabaseError>());
        let status = if is_our_fault {
            StatusCode::INTERNAL_SERVER_ERROR
        } else {
            StatusCode::UNPROCESSABLE_ENTITY
        };
        (status, format!("{:#}", self.0)).into_response()
    }
}

/// Limits bodies, and gives axum's own refusals the same shape as ours.
pub fn with_json_errors(router: Router) -> Router {
    router.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).layer(map_response(as_json))
}

async fn as_json(response: Response) -> Response {
    let status = response.status();
    if status.is_success() {
        return response;
    }
    let body =
        axum::body::to_bytes(response.into_body(), 2 * MAX_BODY_BYTES).await.unwrap_or_default();
    let error = if body.is_empty() {
        status.to_string()
    } else {
        String::from_utf8_lossy(&body).into_owned()
    };
    (status, Json(Failure { error })).into_response()
}
