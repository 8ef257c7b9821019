//! Somebody who asks for a change.

use super::{listen::UserId, reply::Reply};
use crate::engine::{Engine, Handle};
use anyhow::Result;
use axum::{
    Extension, Json,
    extract::{FromRequestParts, rejection::ExtensionRejection},
    http::request::Parts,
};
use limiter_api::reply::{Done, SSH_HEADER};
use limiter_host::ssh::Session;
use std::net::IpAddr;

#[derive(Clone)]
pub struct Caller {
    pub engine: Handle,
    user: UserId,
    pub session: Option<Session>,
}

impl FromRequestParts<Handle> for Caller {
    type Rejection = ExtensionRejection;

    async fn from_request_parts(
        parts: &mut Parts,
        engine: &Handle,
    ) -> Result<Self, Self::Rejection> {
        let Extension(user) = Extension::from_request_parts(parts, engine).await?;
        let session =
            parts.headers.get(SSH_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
        Ok(Self { engine: engine.clone(), user, session })
    }
}

impl Caller {
    /// For a caller that names its SSH address in the body only.
    pub fn or_from(self, ssh_address: Option<IpAddr>) -> Self {
        Self { session: self.session.or(ssh_address.map(Session::from)), ..self }
    }

    /// Makes a change in one job of the engine.
    pub async fn change(
        self,
        job: impl FnOnce(&mut Engine) -> Result<Done> + Send + 'static,
    ) -> Reply<Done> {
        self.clone()
            .complete(async move {
                let (done, warnings) = self.guarded(job).await?;
                Ok(done.warning_of(warnings))
            })
            .await
    }

    /// Runs a job under the lockout guard, and also gives the guard's warnings.
    pub async fn guarded<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Engine) -> Result<T> + Send + 'static,
    ) -> Result<(T, Vec<String>)> {
        let session = self.session;
        self.engine.call(move |engine| engine.guarded(session, job)).await
    }

    /// Finishes a change and logs who asked for it, even if the caller hangs up.
    pub async fn complete(
        self,
        change: impl Future<Output = Result<Done>> + Send + 'static,
    ) -> Reply<Done> {
        let UserId(uid) = self.user;
        let task = tokio::spawn(async move {
            let done = change.await?;
            let effect = if done.changed { "changed" } else { "unchanged" };
            tracing::info!(uid, change = done.message, "{effect}");
            if done.changed {
                tokio::spawn(mark_change(self.engine, done.message.clone()));
            }
            anyhow::Ok(done)
        });
        Ok(Json(task.await.map_err(anyhow::Error::from)??))
    }
}

/// For `history`.
pub async fn mark_change(engine: Handle, text: String) -> Result<()> {
    engine
        .run(move |engine| engine.features.traffic.history.note_change(&text, &engine.filter))
        .await
}
