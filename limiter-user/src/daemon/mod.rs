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
mod last_good;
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
pub use last_good::installed_config;
pub use metrics::render as render_metrics;
pub use settings::Flags;

use crate::{
    api::{listen, server},
    host::{interface, system},
};
use anyhow::Result;
use nix::sys::stat::{Mode, umask};
use sd_notify::NotifyState;
use settings::Settings;
use std::time::Duration;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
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

struct Started {
    engine: Engine,
    control: listen::ControlSocket,
    public: Option<TcpListener>,
}

fn start(flags: &Flags, settings: Settings, has_run_before: bool) -> Result<Started> {
    system::check_kernel()?;
    system::check_privileges()?;
    let config = &settings.config;
    // All that can fail for a dull reason comes before the first change to a running filter.
    let claim = engine::Claim::new(config)?;
    let control = listen::ControlSocket::bind(&config.socket, config.socket_group.as_deref())?;
    let public = match listen::bind_public(config.metrics) {
        Err(error) if has_run_before => {
            warn!(cause = format!("{error:#}"), "filtering without metrics until that mends");
            None
        }
        public => Some(public?),
    };
    Ok(Started { engine: Engine::start(claim, flags.clone(), settings)?, control, public })
}

/// Whatever is wrong with a file that has been edited, the host is better off with the last good one.
fn start_from_file_or_last_good(flags: &Flags) -> Result<Started> {
    let last_good = last_good::settings(flags);
    let loaded = flags.load();
    let is_unchanged =
        matches!((&loaded, &last_good), (Ok(new), Some(old)) if new.text == old.text);
    let error = match loaded.and_then(|settings| start(flags, settings, is_unchanged)) {
        Ok(started) => return Ok(started),
        Err(error) => error,
    };
    let fallback = last_good.filter(|_| !is_unchanged);
    let Some(Ok(mut started)) = fallback.map(|settings| start(flags, settings, true)) else {
        return Err(error);
    };
    let cause = format!("{error:#}");
    error!(cause, "the configuration file cannot be used, so the last good one is in force");
    started.engine.stale = Some(cause);
    Ok(started)
}

async fn serve(flags: Flags) -> Result<()> {
    // From here on a signal waits for start-up to finish, instead of killing it half way.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut restart = signal(SignalKind::user_defined2())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let Started { engine, control, public } = start_from_file_or_last_good(&flags)?;
    let metrics = public.as_ref().map_or(Ok(engine.config().metrics), TcpListener::local_addr)?;
    system::return_freed_memory();
    info!(socket = %engine.config().socket.display(), %metrics, "ready");
    let engine = Handle::spawn(engine)?;
    tokio::spawn(listen::serve_public(public, metrics, server::public(engine.clone())));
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
    let result = engine.call(move |engine| engine.stop(keep_filter)).await;
    // Lets the replies to the last changes leave.
    tokio::time::sleep(Duration::from_millis(20)).await;
    result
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
        Err(error) => error!(cause = format!("{error:#}"), "SIGHUP changed nothing"),
    }
}

fn log_warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| warn!("{}", crate::text::printable(warning)));
}
