//! The two listeners, and the limits that keep slow or idle clients from blocking others.

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::{Extension, Router};
use futures_util::FutureExt;
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use limiter_policy::errors::Fixable;
use nix::{
    sys::socket::{setsockopt, sockopt::IpFreebind},
    unistd::Group,
};
use std::{
    fs::{self, Permissions},
    io::ErrorKind,
    net::SocketAddr,
    os::unix::fs::{FileTypeExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, UnixListener},
    sync::watch,
    task::AbortHandle,
};

/// How many connections a listener holds, and how long one may be idle before it has to make room.
/// Both listeners together stay below the usual limit of 1,024 descriptors.
struct Room {
    connections: usize,
    patience: Duration,
}

const PUBLIC: Room = Room { connections: 256, patience: Duration::ZERO };
const CONTROL: Room = Room { connections: 640, patience: Duration::from_secs(2) };
const BIND_RETRY: Duration = Duration::from_secs(5);
const BACKLOG: u32 = 1024;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

/// The user id at the other end of the control socket.
#[derive(Clone, Copy)]
pub struct UserId(pub u32);

/// The socket file goes when this is dropped.
pub struct ControlSocket {
    listener: UnixListener,
    path: PathBuf,
}

impl ControlSocket {
    pub fn bind(path: &Path, group: Option<&str>) -> Result<Self> {
        let shown = path.display();
        let find = |name| {
            Group::from_name(name)?
                .with_context(|| format!("there is no group `{name}` for `socket-group`"))
        };
        let group = group.map(find).transpose()?;
        if let Some(folder) =
            path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.exists())
        {
            fs::create_dir_all(folder)
                .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)))
                .with_context(|| format!("cannot create {}", folder.display()))?;
        }
        if let Ok(existing) = fs::symlink_metadata(path) {
            ensure!(existing.file_type().is_socket(), "{shown} exists and is not a socket");
            if std::os::unix::net::UnixStream::connect(path).is_ok() {
                bail!("a limiter daemon is already running: it listens on {shown}");
            }
            fs::remove_file(path).with_context(|| format!("cannot replace {shown}"))?;
        }
        let listener =
            UnixListener::bind(path).with_context(|| format!("cannot listen on {shown}"))?;
        let socket = Self { listener, path: path.to_owned() };
        if let Some(group) = &group {
            chown(path, None, Some(group.gid.as_raw()))
                .with_context(|| format!("cannot give {shown} to the group `{}`", group.name))?;
        }
        fs::set_permissions(
            path,
            Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 }),
        )?;
        Ok(socket)
    }

    pub async fn serve(&self, router: Router) {
        serve(CONTROL, async || {
            let (stream, _) = self.listener.accept().await?;
            let user = UserId(stream.peer_cred()?.uid());
            Ok((stream, router.clone().layer(Extension(user))))
        })
        .await;
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

pub fn bind_public(address: SocketAddr) -> Result<TcpListener> {
    let bind = |in_advance: bool| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        setsockopt(&socket, IpFreebind, &in_advance)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    match bind(false) {
        // At boot the daemon starts before the network is set up, and must filter all the same.
        Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {
            tracing::warn!("{} is not an address of this host; metrics wait for it", address.ip());
            bind(true)
        }
        result => result,
    }
    .map_err(|error| {
        anyhow!(Fixable::new(
            format!("cannot serve metrics on {address}: {error}"),
            "another address with --metrics"
        ))
    })
}

/// Without a listener, tries for one until the address is free.
pub async fn serve_public(listener: Option<TcpListener>, address: SocketAddr, router: Router) {
    let mut listener = listener;
    let listener = loop {
        if let Some(listener) = listener {
            break listener;
        }
        tokio::time::sleep(BIND_RETRY).await;
        listener = bind_public(address).ok();
    };
    serve(PUBLIC, async move || Ok((listener.accept().await?.0, router.clone()))).await;
}

struct Connection {
    task: AbortHandle,
    /// `None` while a request is being worked on.
    idle_since: watch::Receiver<Option<Instant>>,
}

/// At the limit an idle connection goes, so a new client gets in. One whose request is being worked
/// on never does, since its caller would take a change that was made for one that failed.
async fn make_room(connections: &mut Vec<Connection>, room: &Room) {
    let may_go = |connection: &Connection| {
        connection.idle_since.borrow().is_some_and(|since| since.elapsed() >= room.patience)
    };
    loop {
        connections.retain(|connection| !connection.task.is_finished());
        if connections.len() < room.connections {
            return;
        }
        match connections.iter().position(may_go) {
            Some(oldest) => connections.remove(oldest).task.abort(),
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn serve<S>(room: Room, accept: impl AsyncFn() -> std::io::Result<(S, Router)>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let mut connections = Vec::new();
    loop {
        let Ok((stream, router)) = accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        make_room(&mut connections, &room).await;
        let (activity, idle_since) = watch::channel(Some(Instant::now()));
        let router = TowerToHyperService::new(router);
        let service = service_fn(move |request| {
            activity.send_replace(None);
            let activity = activity.clone();
            router.call(request).inspect(move |_| _ = activity.send_replace(Some(Instant::now())))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(64 << 10)
            .serve_connection(TokioIo::new(stream), service);
        connections.push(Connection { task: tokio::spawn(connection).abort_handle(), idle_since });
        // Lets aborted connections close before the next descriptor is taken.
        tokio::task::yield_now().await;
    }
}
