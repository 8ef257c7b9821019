//! Runs a hook's command, and tells why one cannot run.

use anyhow::{Context, Result, bail, ensure};
use limiter_api::notices::Notice;
use limiter_host::system;
use limiter_policy::{config::Config, errors::Fixable, text::printable};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use std::{
    env,
    fs::File,
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Stdio,
    time::Duration,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe,
    process::Command,
    time::{sleep, timeout},
};
use tracing::info;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LOGGED_BYTES: u64 = 4096;
/// The kernel reads no more of a script's first line.
const FIRST_LINE_BYTES: u64 = 256;

/// One for each command that cannot be started.
pub fn obstacles(config: &Config) -> impl Iterator<Item = Fixable> {
    config.notify.iter().filter_map(|target| obstacle(target.command.as_ref()?.first()?))
}

/// The kernel says "No such file" for most of these.
fn obstacle(program: &str) -> Option<Fixable> {
    let problem = |cause: &str, fix: &str| {
        Some(Fixable::new(printable(&format!("the command `{program}` {cause}")), fix))
    };
    let places = match program.contains('/') {
        true => vec![program.into()],
        false => env::split_paths(PATH).map(|folder| folder.join(program)).collect(),
    };
    // Someone who is not root may be unable to look.
    let Some(path) = places.iter().find(|path| path.try_exists().unwrap_or(true)) else {
        return match program.contains(' ') {
            true => problem(
                "is taken as one name, since no shell reads it",
                "a string for each argument",
            ),
            false => problem("does not exist", "its whole path"),
        };
    };
    let facts = path.metadata().ok()?;
    if !facts.is_file() || facts.permissions().mode() & 0o111 == 0 {
        return problem("is not executable", "chmod +x, if it is the right file");
    }
    let mut start = Vec::new();
    File::open(path).ok()?.take(FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(&start);
    if start.starts_with("\u{feff}#!") {
        return problem("begins with a byte order mark", "dos2unix");
    }
    let line = start.strip_prefix("#!")?.split('\n').next()?;
    let interpreter = line.split_whitespace().next()?;
    if line.ends_with('\r') {
        problem("has Windows line ends", "dos2unix")
    } else if !Path::new(interpreter).try_exists().ok()? {
        problem(&format!("needs {interpreter}, which does not exist"), "mend its first line")
    } else {
        None
    }
}

/// Runs the command with the notice on its standard input. Gives its exit status if that is zero.
pub async fn run(words: &[String], notice: &Notice, time_limit: Duration) -> Result<String> {
    let (program, arguments) = words.split_first().context("there is no program")?;
    if let Some(Fixable { problem, fix }) = obstacle(program) {
        bail!("cannot start it: {problem}; try: {fix}");
    }
    let (output, printing) = io::pipe()?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().env("PATH", PATH).process_group(0).kill_on_drop(true);
    // SAFETY: `drop_privileges` makes two system calls, and allocates nothing.
    unsafe { command.pre_exec(system::drop_privileges) };
    let child =
        command.stdin(Stdio::piped()).stdout(printing.try_clone()?).stderr(printing).spawn();
    let (mut child, line) =
        (child.context("cannot start it")?, serde_json::to_string(notice)? + "\n");
    tokio::spawn(log_output(pipe::Receiver::from_owned_fd(output.into())?));
    let group = child.id().map(|id| Pid::from_raw(id as i32));
    let finish = async {
        if let Some(mut input) = child.stdin.take() {
            // A command may ignore its input, so a failed write is no error.
            input.write_all(line.as_bytes()).await.ok();
        }
        child.wait().await
    };
    let ended = timeout(time_limit, finish).await;
    let ended = ended.inspect_err(|_| group.iter().for_each(|&it| _ = killpg(it, Signal::SIGKILL)));
    let status = ended.ok().with_context(|| format!("it was killed after {time_limit:?}"))??;
    ensure!(status.success(), "{status}");
    Ok(status.to_string())
}

/// What follows the logged start is discarded, at a pace that costs the daemon little.
async fn log_output(mut output: pipe::Receiver) {
    let mut lines = BufReader::new((&mut output).take(LOGGED_BYTES)).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        info!("a command says: {}", printable(&String::from_utf8_lossy(&line)));
    }
    let mut rest = vec![0; 1 << 16];
    while let Ok(1..) = output.read(&mut rest).await {
        sleep(Duration::from_millis(1)).await;
    }
}
