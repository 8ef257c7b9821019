//! The daemon. One thread, the engine, owns the state; the API, signals and timers send it jobs.

mod bans;
mod changes;
mod engine;
mod feed_copies;
mod feeds;
mod fleet_records;
mod fleet_sync;
mod handle;
mod inspect;
mod interfaces;
mod lists;
mod lockout;
mod metrics;
mod reload;
mod settings;
mod view;
mod wall_clock;
mod watching;

pub use engine::Engine;
pub use fleet_sync::Change;
pub use handle::Handle;
pub use metrics::render as render_metrics;
pub use settings::Flags;

use crate::{
    api::{listen, server},
    host::{interface, system},
};
use anyhow::Result;
use nix::sys::stat::{Mode, umask};
use sd_notify::NotifyState;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};

pub fn run(flags: Flags) -> Result<()> {
    umask(Mode::from_bits_truncate(0o077));
    system::return_freed_memory();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(flags));
    // A feed that is still being read is not worth waiting for.
    runtime.shutdown_background();
    result
}

async fn serve(flags: Flags) -> Result<()> {
    // From here on a signal waits for start-up to finish, instead of killing it half way.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut restart = signal(SignalKind::user_defined2())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let settings = flags.load()?;
    system::check_kernel()?;
    system::check_privileges()?;
    let config = settings.config.clone();

    // All that can fail for a dull reason comes before the first change to a running filter.
    let claim = engine::Claim::new(&config)?;
    let control = listen::ControlSocket::bind(&config.socket, config.socket_group.as_deref())?;
    let public = listen::bind_public(config.metrics)?;
    let engine = Handle::spawn(Engine::start(claim, flags, settings)?);

    system::return_freed_memory();
    info!(socket = %config.socket.display(), metrics = %public.local_addr()?, "ready");
    tokio::spawn(listen::serve_public(public, server::public(engine.clone())));
    let watcher = engine.clone();
    interface::watch(move || drop(watcher.call_blocking(Engine::follow_interfaces)))?;
    engine.start_fleet().await?;
    tokio::spawn(tick(engine.clone()));
    let api = control.serve(server::control(engine.clone()));
    tokio::pin!(api);
    sd_notify::notify(&[NotifyState::Ready]).ok();

    let keep_filter = loop {
        tokio::select! {
            () = &mut api => break true,
            _ = terminate.recv() => break false,
            _ = interrupt.recv() => break false,
            _ = restart.recv() => break true,
            () = engine.stopped() => anyhow::bail!("the engine failed; the filter keeps running"),
            _ = hangup.recv() => drop(tokio::spawn(reload(engine.clone()))),
        }
    };
    engine.call(move |engine| engine.stop(keep_filter)).await
}

async fn tick(engine: Handle) {
    let mut last_failure = None;
    loop {
        engine.refresh_due_feeds().await.ok();
        tokio::time::sleep(Duration::from_secs(1)).await;
        let failure = engine.call(Engine::tick).await.err().map(|error| format!("{error:#}"));
        // Only after the engine has answered, so that systemd notices if it hangs.
        sd_notify::notify(&[NotifyState::Watchdog]).ok();
        if let Some(cause) = failure.as_ref().filter(|_| failure != last_failure) {
            error!(cause, "housekeeping failed");
        }
        last_failure = failure;
    }
}

async fn reload(engine: Handle) {
    match engine.call(|engine| engine.reload(Default::default())).await {
        Ok(done) => {
            info!("{}", done.message);
            log_warnings(&done.warnings);
        }
        Err(error) => {
            error!(cause = format!("{error:#}"), "reload failed; the running policy stays")
        }
    }
}

fn log_warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| warn!("{}", crate::text::printable(warning)));
}
