//! The real servers of a site. The application behind them sleeps for its work, so that a site's
//! capacity does not depend on the machine.

use super::{Server, Site};
use crate::{
    container::container,
    daemon::Host,
    net::{Namespace, Process},
    seconds,
    servers::{certificate_by, listening, path},
};
use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    thread::{self, sleep},
};

/// Its workers end with the namespace of processes.
const WITH_WORKERS: &str = "unshare --pid --fork --kill-child";
pub const CHUNK: [u8; 1400] = [b'x'; 1400];
pub const CHUNKS_A_SECOND: f64 = 20.0;

pub struct Servers<'a> {
    host: &'a Host,
    site: &'a Site,
    pub namespace: Namespace,
    front: Option<Process>,
    _application: Process,
}

impl<'a> Servers<'a> {
    /// The site is on port 80, also with TLS. `/files` is the host's folder of that name.
    pub fn start(host: &'a Host, site: &'a Site) -> Self {
        let namespace = if site.is_in_container { container(host) } else { host.wire.host.clone() };
        let listener = namespace.enter(|| TcpListener::bind("127.0.0.1:9001").unwrap());
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                thread::spawn(|| serve_without_work(stream));
            }
        });
        let _application = application(host, site, &namespace);
        let mut own = Self { host, site, namespace, front: None, _application };
        own.restart();
        own
    }

    pub fn restart(&mut self) {
        let (host, site) = (self.host, self.site);
        self.front = None;
        let words = match site.server {
            Server::NginxAndGunicorn | Server::NginxAndPhp => nginx(host, site),
            Server::Caddy => caddy(host),
            Server::Apache => apache(host, site),
        };
        self.front = Some(listening(&self.namespace, 80, self.namespace.spawn(&words)));
    }

    pub fn stall(&self, stalls: bool) {
        let flag = self.host.files.path("stall");
        if stalls { fs::write(flag, "") } else { fs::remove_file(flag) }.unwrap();
    }
}

/// With RSA, a handshake is much work for the server and little for the client.
pub fn certificate(host: &Host, site: &Site) -> [String; 2] {
    certificate_by(host, if site.handshake > 0.0 { "rsa:4096" } else { crate::servers::ELLIPTIC })
}

fn application(host: &Host, site: &Site, namespace: &Namespace) -> Process {
    let (Site { workers, work, page_bytes, .. }, folder) = (site, path(host, ""));
    let words = if site.server == Server::NginxAndPhp {
        let microseconds = (work * 1e6) as u64;
        host.files.write(
            "page.php",
            format!("<?php usleep({microseconds}); header('Content-Length: {page_bytes}'); echo str_repeat('x', {page_bytes});"),
        );
        let settings = format!(
            "[global]\nerror_log = /dev/null\n[site]\nuser = root\nlisten = {folder}application\n\
             listen.backlog = 511\npm = static\npm.max_children = {workers}\n"
        );
        format!("{} -n -F -R -y {}", php_fpm(), host.files.write("php-fpm.conf", settings))
    } else {
        host.files.write(
            "page.py",
            format!(
                "import os, time\n\
                 def application(environment, begin):\n    \
                     while os.path.exists('{folder}stall'): time.sleep(0.01)\n    \
                     time.sleep({work})\n    \
                     begin('200 OK', [('Content-Length', '{page_bytes}')])\n    \
                     return [b'x' * {page_bytes}]\n"
            ),
        );
        format!(
            "gunicorn --chdir {folder} --workers {workers} --umask 0 --bind unix:{folder}application page"
        )
    };
    let process = namespace.spawn(&format!("{WITH_WORKERS} {words}"));
    crate::wait_until("the application listens", || host.files.path("application").exists());
    // Its workers start after that.
    sleep(seconds(0.5 + 0.1 * *workers as f64));
    process
}

/// Debian puts the version in its name.
fn php_fpm() -> String {
    let names =
        fs::read_dir("/usr/sbin").unwrap().flatten().map(|it| it.path().display().to_string());
    names.filter(|it| it.contains("php-fpm")).max().expect("PHP-FPM is not installed")
}

fn nginx(host: &Host, site: &Site) -> String {
    let (folder, slots) = (path(host, ""), site.slots);
    let temporary = crate::servers::nginx_folders(host);
    let (tls, keys) = match site.is_tls.then(|| certificate(host, site)) {
        Some([certificate, key]) => (
            "ssl http2",
            format!(
                "ssl_protocols TLSv1.3; ssl_certificate {certificate}; ssl_certificate_key {key};"
            ),
        ),
        None => ("", String::new()),
    };
    let application = match site.server {
        Server::NginxAndPhp => format!(
            "fastcgi_pass unix:{folder}application; fastcgi_param REQUEST_METHOD GET; fastcgi_param SCRIPT_FILENAME {folder}page.php;"
        ),
        _ => format!("proxy_pass http://unix:{folder}application;"),
    };
    let settings = format!(
        "daemon off; master_process off; pid {folder}pid; error_log /dev/null; events {{ worker_connections {slots}; }}
         http {{ access_log off; {temporary} server {{ listen [::]:80 ipv6only=off {tls}; {keys}
           location / {{ {application} }}
           location /files/ {{ root {folder}; }}
           location /idle/ {{ proxy_pass http://127.0.0.1:9001; proxy_buffering off; proxy_http_version 1.1;
                              proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade; }} }} }}"
    );
    format!("nginx -c {}", host.files.write("nginx.conf", settings))
}

fn caddy(host: &Host) -> String {
    let folder = path(host, "");
    let settings = format!(
        "{{\nadmin off\nauto_https off\n}}\n:80 {{\nreverse_proxy unix/{folder}application\n}}\n"
    );
    format!(
        "env -i HOME={folder} /usr/bin/caddy run --config {}",
        host.files.write("Caddyfile", settings)
    )
}

fn apache(host: &Host, site: &Site) -> String {
    let (folder, slots) = (path(host, ""), site.slots);
    let modules = ["mpm_prefork", "authz_core", "proxy", "proxy_http"]
        .map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"));
    let settings = format!(
        "{}ServerName test\nListen 80\nUser nobody\nGroup nogroup\nPidFile {folder}pid\nErrorLog /dev/null\n\
         StartServers {slots}\nMaxSpareServers {slots}\nMaxRequestWorkers {slots}\n\
         ProxyPass / unix:{folder}application|http://application/ disablereuse=on\n",
        modules.concat()
    );
    format!(
        "{WITH_WORKERS} /usr/sbin/apache2 -D FOREGROUND -f {}",
        host.files.write("apache.conf", settings)
    )
}

/// Serves `/idle/KIND/SECONDS`, for what takes time and no worker.
fn serve_without_work(mut stream: TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    let head = Vec::from_iter(
        reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
    );
    let words = Vec::from_iter(head.first().ok_or(io::ErrorKind::Other)?.split([' ', '/']));
    let (kind, time) = (words[3], words[4].parse::<f64>().unwrap());
    let chunks = (time * CHUNKS_A_SECOND) as usize;
    let ok = |len: usize| {
        format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len}\r\n\r\n")
    };
    match kind {
        "wait" => {
            sleep(seconds(time));
            stream.write_all(&[ok(CHUNK.len()).as_bytes(), &CHUNK].concat())
        }
        "upload" => {
            reader.read_exact(&mut vec![0; chunks * CHUNK.len()])?;
            stream.write_all(&[ok(CHUNK.len()).as_bytes(), &CHUNK].concat())
        }
        "download" => {
            stream.write_all(ok(chunks * CHUNK.len()).as_bytes())?;
            (0..chunks)
                .inspect(|_| sleep(seconds(1.0 / CHUNKS_A_SECOND)))
                .try_for_each(|_| stream.write_all(&CHUNK))
        }
        _ => {
            let upgrade = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n";
            stream.write_all(
                if kind == "socket" { upgrade.to_owned() } else { ok(1 << 30) }.as_bytes(),
            )?;
            loop {
                stream.write_all(&CHUNK[..120])?;
                sleep(seconds(time));
            }
        }
    }
}
