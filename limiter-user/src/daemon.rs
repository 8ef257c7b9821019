//! Starts the engine and the listeners, and runs until a signal comes.

use crate::{
    api,
    engine::{Engine, Handle},
    server::{listen, mark_change, with_json_errors},
    tasks,
};
use anyhow::Result;
use limiter_engine::{Claim, Flags, Settings, last_good};
use limiter_host::{interface, system};
use limiter_policy::{config::OnStop, text::log_warnings};
use nix::sys::stat::{Mode, umask};
use sd_notify::NotifyState;
use std::{net::SocketAddr, time::Duration};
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
    system::check_privileges()?;
    limiter_datapath::check_kernel()?;
    let config = &settings.config;
    // All that can fail for a dull reason comes before the first change to a running filter.
    let claim = Claim::new(config)?;
    let control = listen::ControlSocket::bind(&config.socket, config.socket_group.as_deref())?;
    let public = match listen::bind_public(config.metrics) {
        Err(error) if has_run_before => {
            warn!(cause = format!("{error:#}"), "filtering without metrics until that mends");
            None
        }
        public => Some(public?),
    };
    let engine = Engine::start(claim, flags.clone(), settings)?;
    Ok(Started { engine, control, public })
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
    started.engine.filter.note_stale_file(cause);
    Ok(started)
}

async fn serve(flags: Flags) -> Result<()> {
    // From here on a signal waits for the engine, instead of killing it half way.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut restart = signal(SignalKind::user_defined2())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let Started { engine, control, public } = start_from_file_or_last_good(&flags)?;
    let metrics =
        public.as_ref().map_or(Ok(engine.filter.config().metrics), TcpListener::local_addr)?;
    let engine = Handle::spawn(engine)?;
    let watcher = engine.clone();
    interface::watch(move || _ = watcher.run_blocking(|engine| engine.filter.follow_interfaces()))?;
    tokio::spawn(finish_start(engine.clone(), public, metrics));
    let serving = control.serve(with_json_errors(api::routes().router.with_state(engine.clone())));
    tokio::pin!(serving);

    let keep_filter = loop {
        tokio::select! {
            () = &mut serving => break true,
            _ = terminate.recv() => break engine.view().filter.settings.config.on_stop == OnStop::Keep,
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

/// Commands are served from the first interface on. All else waits for the last.
async fn finish_start(engine: Handle, public: Option<TcpListener>, metrics: SocketAddr) {
    let Ok(view) = engine.view_when(|view| view.has_started).await else { return };
    system::return_freed_memory();
    info!(socket = %view.filter.settings.config.socket.display(), %metrics, "ready");
    let routes = api::public_routes().with_state(engine.clone());
    tokio::spawn(listen::serve_public(public, metrics, routes));
    tasks::spawn(&engine);
    sd_notify::notify(&[NotifyState::Ready]).ok();
}

async fn reload(engine: Handle) {
    match engine.call(|engine| engine.reload(None)).await {
        Ok(done) => {
            info!("{}", done.message);
            log_warnings(&done.warnings);
            if done.changed {
                mark_change(engine, done.message).await.ok();
            }
        }
        Err(error) => error!(cause = format!("{error:#}"), "SIGHUP changed nothing"),
    }
}
