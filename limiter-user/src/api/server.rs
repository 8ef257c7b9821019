//! The routes.

use super::{
    listen::Caller,
    sightings::{CaptureBatch, CaptureRequest, Top},
    types::*,
};
use crate::{
    daemon::{Change, Engine, Handle, render_metrics},
    host::ssh::Session,
    policy::{
        config::Config,
        entry::{Entry, List},
        name::Name,
    },
};
use axum::{
    Extension, Json, Router,
    extract::{DefaultBodyLimit, FromRequestParts, Path, Query, State},
    http::{
        StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER},
        request::Parts,
    },
    middleware::map_response,
    response::{AppendHeaders, IntoResponse, Response},
    routing::{get, post, put},
};
use std::net::IpAddr;

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_IMPORT_BYTES: usize = 128 << 20;

pub fn public(engine: Handle) -> Router {
    Router::new().route("/metrics", get(metrics)).route("/healthz", get(health)).with_state(engine)
}

pub fn control(engine: Handle) -> Router {
    Router::new()
        .route("/v1/status", get(status))
        .route("/v1/config", get(config))
        .route("/v1/reload", post(reload))
        .route("/v1/lists/{list}", get(entries).post(add_entries).delete(remove_entries))
        .route(
            "/v1/lists/{list}/import",
            post(add_entries).delete(remove_entries).layer(DefaultBodyLimit::max(MAX_IMPORT_BYTES)),
        )
        .route("/v1/top", get(top))
        .route("/v1/inspect/{address}", get(inspect))
        .route("/v1/capture", post(capture))
        .route("/v1/confirm", post(confirm))
        .route("/v1/feeds", get(feeds))
        .route("/v1/feeds/refresh", post(refresh_feeds))
        .route("/v1/bans", get(bans).delete(lift_bans))
        .route("/v1/limits", get(limits))
        .route("/v1/limits/{rule}", put(set_limit).delete(reset_limits))
        .route("/v1/mode", put(set_mode).delete(reset_modes))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(map_response(errors_as_json))
        .with_state(engine)
}

struct Refusal(anyhow::Error);

type Reply<T> = Result<Json<T>, Refusal>;

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let is_our_fault = self
            .0
            .chain()
            .any(|cause| cause.is::<std::io::Error>() || cause.is::<rusqlite::Error>());
        let status = if is_our_fault {
            StatusCode::INTERNAL_SERVER_ERROR
        } else {
            StatusCode::UNPROCESSABLE_ENTITY
        };
        (status, format!("{:#}", self.0)).into_response()
    }
}

/// Gives axum's own refusals the same shape as ours.
async fn errors_as_json(response: Response) -> Response {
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

/// Makes a change, and logs who asked for it.
struct Changer {
    engine: Handle,
    caller: Caller,
    session: Option<Session>,
}

impl FromRequestParts<Handle> for Changer {
    type Rejection = axum::extract::rejection::ExtensionRejection;

    async fn from_request_parts(
        parts: &mut Parts,
        engine: &Handle,
    ) -> Result<Self, Self::Rejection> {
        let Extension(caller) = Extension::from_request_parts(parts, engine).await?;
        let session =
            parts.headers.get(SSH_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
        Ok(Self { engine: engine.clone(), caller, session })
    }
}

impl Changer {
    /// For a caller that names its SSH address in the body only.
    fn or_from(self, ssh_address: Option<IpAddr>) -> Self {
        Self { session: self.session.or(ssh_address.map(Session::from)), ..self }
    }
    async fn run(
        self,
        change: impl FnOnce(&mut Engine) -> anyhow::Result<Done> + Send + 'static,
    ) -> Reply<Done> {
        self.share(|engine| change(engine).map(Change::Made)).await
    }

    async fn share(
        self,
        change: impl FnOnce(&mut Engine) -> anyhow::Result<Change> + Send + 'static,
    ) -> Reply<Done> {
        // A task of its own finishes and logs the change even if the caller hangs up.
        let task = tokio::spawn(async move {
            let (change, warnings) =
                self.engine.call(move |engine| engine.guarded(self.session, change)).await?;
            let mut done = match change {
                Change::Made(done) => done,
                Change::Drafted(done, records) => {
                    self.engine.publish(done, records, self.session).await?
                }
            };
            for warning in warnings {
                if !done.warnings.contains(&warning) {
                    done.warnings.push(warning);
                }
            }
            tracing::info!(uid = self.caller.0, change = done.message, "changed");
            anyhow::Ok(done)
        });
        Ok(Json(task.await.map_err(anyhow::Error::from)??))
    }
}

async fn metrics(State(engine): State<Handle>) -> Result<impl IntoResponse, Refusal> {
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], render_metrics(&engine.view())?))
}

async fn health(State(engine): State<Handle>) -> (StatusCode, &'static str) {
    match engine.view().is_healthy() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "an interface is not filtered\n"),
    }
}

async fn status(State(engine): State<Handle>) -> Reply<Status> {
    let view = engine.view();
    let mut status = view.status()?;
    if let Some(server) = &view.fleet {
        status.fleet = Some(server.status().await);
    }
    Ok(Json(status))
}

async fn config(State(engine): State<Handle>) -> Json<Config> {
    Json(engine.view().config())
}

async fn reload(changer: Changer, request: Option<Json<Reload>>) -> Reply<Done> {
    let Json(request) = request.unwrap_or_default();
    changer.or_from(request.ssh_address).run(|engine| engine.reload(request)).await
}

async fn top(State(engine): State<Handle>) -> Reply<Top> {
    Ok(Json(engine.ask(Engine::top).await?))
}

async fn inspect(
    State(engine): State<Handle>,
    Path(address): Path<IpAddr>,
) -> Result<impl IntoResponse, Refusal> {
    let inspection = engine.ask(move |engine| engine.inspect(address)).await?;
    let wait = inspection.retry_after_seconds.filter(|&seconds| seconds > 0.0);
    Ok((AppendHeaders(wait.map(|seconds| (RETRY_AFTER, seconds.ceil() as u64))), Json(inspection)))
}

async fn capture(
    State(engine): State<Handle>,
    Json(request): Json<CaptureRequest>,
) -> Reply<CaptureBatch> {
    Ok(Json(engine.call(|engine| engine.capture(request)).await?))
}

async fn confirm(changer: Changer) -> Reply<Done> {
    changer.run(Engine::confirm).await
}

async fn feeds(State(engine): State<Handle>) -> Json<Feeds> {
    Json(Feeds { feeds: engine.view().feeds.clone() })
}

async fn refresh_feeds(changer: Changer, Json(request): Json<RefreshFeeds>) -> Reply<Done> {
    let done = changer.engine.refresh_feeds(request.name).await?;
    changer.run(|_| Ok(done)).await
}

async fn bans(State(engine): State<Handle>, Query(query): Query<PageQuery>) -> Reply<Page<Ban>> {
    Ok(Json(engine.ask(move |engine| engine.bans(query)).await?))
}

async fn lift_bans(changer: Changer, Json(request): Json<LiftBans>) -> Reply<Done> {
    changer.run(move |engine| engine.lift_bans(request.address)).await
}

async fn entries(
    State(engine): State<Handle>,
    Path(list): Path<List>,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Entry>> {
    Ok(Json(engine.ask(move |engine| engine.entries(list, query)).await?))
}

async fn add_entries(
    changer: Changer,
    Path(list): Path<List>,
    Json(request): Json<AddEntries>,
) -> Reply<Done> {
    changer
        .or_from(request.terms.ssh_address)
        .share(move |engine| engine.add_entries(list, request))
        .await
}

async fn remove_entries(
    changer: Changer,
    Path(list): Path<List>,
    Json(request): Json<RemoveEntries>,
) -> Reply<Done> {
    changer.share(move |engine| engine.remove_entries(list, request)).await
}

async fn limits(State(engine): State<Handle>) -> Json<Limits> {
    Json(Limits { limits: engine.view().limits() })
}

async fn set_limit(
    changer: Changer,
    Path(rule): Path<Name>,
    Json(request): Json<SetLimit>,
) -> Reply<Done> {
    changer.share(move |engine| engine.set_limit(rule, request)).await
}

async fn reset_limits(
    changer: Changer,
    Path(rule): Path<Name>,
    Query(reach): Query<Reach>,
) -> Reply<Done> {
    changer.share(move |engine| engine.reset_limits(rule, reach)).await
}

async fn set_mode(changer: Changer, Json(request): Json<SetMode>) -> Reply<Done> {
    changer.run(move |engine| engine.set_mode(request)).await
}

async fn reset_modes(changer: Changer) -> Reply<Done> {
    changer.run(Engine::reset_modes).await
}
