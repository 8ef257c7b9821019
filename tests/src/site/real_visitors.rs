//! Chromium and git as visitors of a site that is being played.

use crate::{
    daemon::{Host, Output},
    servers::path,
};
use std::{fs, time::Instant};

const PICTURES: usize = 12;
const COMMITS: usize = 20;

/// A page whose pictures are work for the application, and a repository of loose objects.
pub fn publish(host: &Host, megabytes: usize) {
    fs::create_dir_all(host.files.path("files/work")).unwrap();
    let pictures = String::from_iter((0..PICTURES).map(|it| format!("<img src='/?{it}'>")));
    let report = "const all = performance.getEntriesByType('resource').filter(it => it.responseStatus == 200); \
                  document.title = `loaded ${all.length} in ${performance.now() / 1000} s`";
    host.files.write("files/page.html", format!("<body onload=\"{report}\">{pictures}"));
    let folder = path(host, "files/work");
    let git = |words: &str| {
        let who = "-c user.name=test -c user.email=test@example.com -c core.compression=0";
        host.wire.host.run(&format!("git -C {folder} {who} {words}"))
    };
    git("init -q");
    for number in 0..COMMITS {
        let mut bytes = vec![0; (megabytes << 20) / COMMITS];
        fastrand::fill(&mut bytes);
        host.files.write(&format!("files/work/{number}"), bytes);
        git("add .");
        git("commit -qm more");
    }
    git("update-server-info");
}

/// Whatever the client's end now begins comes from a new address.
fn become_visitor(host: &Host, number: u8) {
    let client = &host.wire.client;
    client.ip(&format!("address add 100.127.{number}.1/32 dev wan"));
    client.ip(&format!("route replace 192.0.2.1/32 dev wan src 100.127.{number}.1"));
}

/// The seconds until the page is whole, by the browser's own clock.
pub fn browse(host: &Host, number: u8) -> Option<f64> {
    become_visitor(host, number);
    let profile = path(host, &format!("browser{number}"));
    let words = format!(
        "8 chromium --headless --no-sandbox --disable-gpu --no-proxy-server --user-data-dir={profile} \
         --dump-dom http://192.0.2.1/files/page.html"
    );
    let page =
        Output::of(host.wire.client.command("timeout").args(words.split_whitespace())).stdout;
    page.split_once(&format!("loaded {PICTURES} in "))?.1.split(' ').next()?.parse().ok()
}

/// The seconds that a clone takes.
pub fn clone(host: &Host, number: u8) -> Option<f64> {
    become_visitor(host, number);
    let (folder, start) = (path(host, "clone"), Instant::now());
    let words =
        format!("8 git -c http.proxy= clone -q --bare http://192.0.2.1/files/work/.git {folder}");
    let output = Output::of(host.wire.client.command("timeout").args(words.split(' ')));
    let took = start.elapsed().as_secs_f64();
    fs::remove_dir_all(folder).ok();
    (output.code == Some(0)).then_some(took)
}
