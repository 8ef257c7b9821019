//! The two listeners, and the limits that keep slow or idle clients from blocking others.

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nix::{
    sys::socket::{setsockopt, sockopt::IpFreebind},
    unistd::Group,
};
use std::{
    collections::VecDeque,
    fs::{self, Permissions},
    io::ErrorKind,
    net::SocketAddr,
    os::unix::fs::{FileTypeExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, UnixListener},
    task::JoinHandle,
};

const MAX_CONNECTIONS: usize = 256;
const BACKLOG: u32 = 1024;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

/// The user id at the other end of the control socket.
#[derive(Clone, Copy)]
pub struct Caller(pub u32);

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
        serve(async || {
            let (stream, _) = self.listener.accept().await?;
            let caller = Caller(stream.peer_cred()?.uid());
            Ok((stream, router.clone().layer(Extension(caller))))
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
        anyhow!("cannot serve metrics on {address}: {error}\n  try: another address with --metrics")
    })
}

pub async fn serve_public(listener: TcpListener, router: Router) {
    serve(async move || Ok((listener.accept().await?.0, router.clone()))).await;
}

/// At the limit the oldest connection goes, so a new client always gets in.
async fn serve<S>(accept: impl AsyncFn() -> std::io::Result<(S, Router)>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, router)) = accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front().inspect(|oldest| oldest.abort());
        }
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(64 << 10)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
        connections.push_back(tokio::spawn(connection));
        // Lets aborted connections close before the next descriptor is taken.
        tokio::task::yield_now().await;
    }
}
