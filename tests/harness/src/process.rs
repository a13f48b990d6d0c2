//! Finding programs, and running them so that none outlives this process.
//!
//! Every child joins one process group. A watchdog outside that group reads a pipe from this process. When the pipe
//! closes, however this process ended, it kills the group and removes the scratch folder.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::{env, fmt};

use crate::{PATIENCE, eventually};

struct Leash {
    group: Child,
    scratch: PathBuf,
    _watchdog: Child,
}

static LEASH: LazyLock<Leash> = LazyLock::new(|| {
    let detached = |command: &mut Command| {
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("sh")
    };
    let scratch = tempfile::Builder::new().prefix("zonegate-").tempdir().expect("a temporary folder").keep();
    let group = detached(&mut Command::new("cat"));
    let script = r#"read -r _; kill -s KILL -- "-$0"; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
    let _watchdog = detached(Command::new("sh").args(["-c", script, &group.id().to_string()]).arg(&scratch));
    Leash { group, scratch, _watchdog }
});

/// A new folder that is removed when this process ends.
pub fn scratch_dir() -> PathBuf {
    tempfile::tempdir_in(&LEASH.scratch).expect("a scratch folder").keep()
}

/// A command whose process ends with this one, and which sees none of the user's own cluster settings.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.process_group(LEASH.group.id().cast_signed()).stdin(Stdio::null()).env("HOME", &LEASH.scratch);
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("ZONEGATE_") || upper.starts_with("KUBE") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command
}

/// The path of a program, from the tools folder or else from `PATH`.
pub fn program(name: &str) -> PathBuf {
    static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/fetch-tools.sh");
        let output = Command::new(script).stderr(Stdio::inherit()).output().expect(script);
        assert!(output.status.success(), "{script} failed");
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    });
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = [TOOLS.clone()].into_iter().chain(env::split_paths(&path)).chain(["/usr/sbin".into()]);
    let found = folders.map(|folder| folder.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} is neither in {} nor on PATH: see docs/development.md", TOOLS.display()))
}

/// An unused loopback port. It lies below the range of outgoing connections, so it stays free across a restart.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..20_000).into());
    std::iter::repeat_with(|| (12_000 + NEXT.fetch_add(1, Relaxed) % 20_000) as u16)
        .take(20_000)
        .find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
        .expect("a free port")
}

/// What a finished program printed.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{self}");
        self.stdout
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}{}", self.status, self.stdout, self.stderr)
    }
}

/// Runs a [`command`] to its end, for at most twice [`PATIENCE`].
pub async fn run(command: Command) -> Output {
    let what = format!("{:?} {:?}", command.get_program(), command.get_args());
    let running = tokio::process::Command::from(command).kill_on_drop(true).output();
    let output = tokio::time::timeout(2 * PATIENCE, running).await.unwrap_or_else(|_| panic!("{what} did not end"));
    let output = output.unwrap_or_else(|error| panic!("{what}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A running [`command`], with both its outputs in one log. Dropping it kills it.
pub struct Process {
    log: PathBuf,
    inner: Mutex<(Command, Child)>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let log = scratch_dir().join("log");
        let file = File::options().create(true).append(true).open(&log).expect("a log file");
        command.stdout(file.try_clone().expect("a log file")).stderr(file);
        let child = command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        Self { log, inner: Mutex::new((command, child)) }
    }

    pub fn id(&self) -> u32 {
        self.inner.lock().unwrap().1.id()
    }

    pub fn log_file(&self) -> &Path {
        &self.log
    }

    /// All that it has printed, over all its restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).expect("a log file")).into_owned()
    }

    pub fn exited(&self) -> Option<ExitStatus> {
        self.inner.lock().unwrap().1.try_wait().expect("a child process")
    }

    /// Panics with the end of the log if it has exited.
    pub fn assert_running(&self) {
        if let Some(status) = self.exited() {
            panic!("a program ended early ({status}):\n{}", tail(self.log().lines()));
        }
    }

    pub async fn wait(&self) -> ExitStatus {
        eventually("a program ends", async || self.exited().ok_or_else(|| tail(self.log().lines()))).await
    }

    /// Sends a signal such as `TERM`, `STOP` or `CONT`, unless it has exited.
    pub fn signal(&self, name: &str) {
        let child = &mut self.inner.lock().unwrap().1;
        if child.try_wait().expect("a child process").is_none() {
            let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &child.id().to_string()]).status();
            assert!(sent.is_ok_and(|status| status.success()), "cannot send {name}");
        }
    }

    /// `kill -9`, and waits until it is gone.
    pub fn kill(&self) {
        let child = &mut self.inner.lock().unwrap().1;
        let _ = child.kill().and_then(|()| child.wait());
    }

    /// Kills it if it runs, and starts the same command again.
    pub fn respawn(&self) {
        self.kill();
        let (command, child) = &mut *self.inner.lock().unwrap();
        *child = command.spawn().expect("a program that started before");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(crate) fn tail<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let lines: Vec<_> = lines.collect();
    lines[lines.len().saturating_sub(60)..].join("\n")
}
