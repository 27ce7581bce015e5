//! One server process: its start, its log, and the faults that signals can inject.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, User};
use parking_lot::Mutex;

use super::{Scratch, wait_for};

const LOG_LINES_SHOWN: usize = 60;

/// Finds `program` on the `PATH`. The error says to install the Debian or Ubuntu `package`.
pub fn find_program(program: &str, package: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).map(|dir| dir.join(program)).find(|file| file.is_file()).with_context(|| {
        format!(
            "{program} is not on the PATH. On Debian and Ubuntu: sudo apt-get install {package}. \
             Elsewhere, install the package that provides {program}"
        )
    })
}

/// Runs a command to its end and returns what it printed.
pub(super) async fn output_of(command: &mut tokio::process::Command) -> Result<String> {
    let output = command.kill_on_drop(true).output().await?;
    let program = command.as_std().get_program().display();
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// How to tell that a server has started.
#[derive(Clone, Debug)]
pub enum Ready {
    /// It accepts connections here.
    Listening(SocketAddr),
    /// It has logged this text, which needs none of the server's credentials.
    Logged(&'static str),
    /// A GET of this URL succeeds.
    Http(String),
}

/// How to run a server. Its working directory is its scratch directory.
#[derive(Debug)]
pub struct Launch {
    name: String,
    program: PathBuf,
    ready: Ready,
    args: Vec<String>,
    env: Vec<(String, String)>,
    user: Option<User>,
}

impl Launch {
    pub fn new(name: impl Into<String>, program: impl Into<PathBuf>, ready: Ready) -> Self {
        Self { name: name.into(), program: program.into(), ready, args: vec![], env: vec![], user: None }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Runs the server through a util-linux tool such as `taskset` or `prlimit`.
    pub fn through(mut self, tool: &str, args: &[&str]) -> Result<Self> {
        let server = std::mem::replace(&mut self.program, find_program(tool, "util-linux")?);
        self.args.splice(..0, args.iter().map(|arg| arg.to_string()).chain([server.display().to_string()]));
        Ok(self)
    }

    pub(super) fn user(mut self, user: Option<User>) -> Self {
        self.user = user;
        self
    }

    /// Starts the server in `scratch` without waiting for it.
    pub fn spawn_in(self, scratch: Scratch) -> Result<Process> {
        let run = Mutex::new(self.run(&scratch)?);
        Ok(Process { launch: self, run, scratch })
    }

    /// Starts the server and waits until it is ready.
    pub async fn start(self) -> Result<Process> {
        let process = self.spawn_in(Scratch::new()?)?;
        process.ready().await?;
        Ok(process)
    }

    fn run(&self, scratch: &Scratch) -> Result<Run> {
        let log = File::options().create(true).append(true).open(scratch.path().join("log"))?;
        let log_start = log.metadata()?.len() as usize;
        let mut command = scratch.watched_command(&self.program)?;
        // Settings meant for a real cluster must not reach a local one.
        for (name, _) in std::env::vars_os() {
            if ["RINGWAY_", "ETCD_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.args(&self.args).envs(self.env.iter().cloned()).stdout(log.try_clone()?).stderr(log);
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        let child = command.spawn().with_context(|| format!("cannot start {}", self.name))?;
        Ok(Run { child, log_start })
    }
}

#[derive(Debug)]
struct Run {
    child: Child,
    /// Restarts append to one log; this run's part starts here.
    log_start: usize,
}

/// A server that is killed on drop. Dropped by a panic, as in a failing test, it prints its log.
#[derive(Debug)]
pub struct Process {
    launch: Launch,
    run: Mutex<Run>,
    scratch: Scratch,
}

impl Process {
    pub fn name(&self) -> &str {
        &self.launch.name
    }

    pub fn pid(&self) -> u32 {
        self.run.lock().child.id()
    }

    /// The working directory, which holds the server's data and the file `log`.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    /// Everything the server has printed, across restarts.
    pub fn log(&self) -> String {
        self.log_from(0)
    }

    fn log_from(&self, start: usize) -> String {
        let log = fs::read(self.dir().join("log")).unwrap_or_default();
        String::from_utf8_lossy(log.get(start..).unwrap_or_default()).into_owned()
    }

    /// `None` while the server runs or is paused.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        let status = self.run.lock().child.try_wait().ok().flatten();
        status.inspect(|_| self.scratch.unwatch())
    }

    /// Waits until the server is ready. Fails at once, with its log, if it exits.
    pub async fn ready(&self) -> Result<()> {
        let outcome = wait_for(self.name(), || async {
            match self.exit_status() {
                Some(status) => Ok(Err(anyhow!("{} stopped ({status})", self.name()))),
                None => self.probe().await.map(Ok),
            }
        });
        outcome.await.flatten().map_err(|error| anyhow!("{error:#}. Its log ends:\n{}", tail(&self.log())))
    }

    async fn probe(&self) -> Result<()> {
        match &self.launch.ready {
            Ready::Listening(address) => drop(tokio::net::TcpStream::connect(address).await?),
            Ready::Logged(text) => {
                let start = self.run.lock().log_start;
                ensure!(self.log_from(start).contains(text), "it has not logged {text:?}");
            }
            Ready::Http(url) => drop(super::node::fetch(super::http().get(url)).await?),
        }
        Ok(())
    }

    /// Waits for the server to exit.
    pub async fn exited(&self) -> Result<ExitStatus> {
        wait_for(&format!("{} to exit", self.name()), || async {
            self.exit_status().context("it still runs")
        })
        .await
    }

    /// Signals the server, unless it has exited.
    pub fn signal(&self, signal: Signal) {
        if self.exit_status().is_none() {
            let _ = kill(Pid::from_raw(self.pid() as i32), signal);
        }
    }

    /// PostgreSQL's workers each leave their parent's process group, so they are signalled one by one.
    fn signal_with_children(&self, signal: Signal) {
        if self.exit_status().is_some() {
            return;
        }
        let pid = self.pid();
        // Each thread lists only the children that it started.
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let children: String =
            threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
        let _ = killpg(Pid::from_raw(pid as i32), signal);
        for child in children.split_whitespace().flat_map(str::parse) {
            let _ = kill(Pid::from_raw(child), signal);
        }
    }

    /// `kill -9`. The server is gone on return.
    pub fn kill(&self) {
        self.signal_with_children(Signal::SIGKILL);
        let _ = self.run.lock().child.wait();
        self.scratch.unwatch();
    }

    /// Sends SIGTERM at once; the future waits for the exit.
    pub fn terminate(&self) -> impl Future<Output = Result<ExitStatus>> {
        self.signal(Signal::SIGTERM);
        self.exited()
    }

    /// Freezes the server. Its sockets stay open and silent.
    pub fn pause(&self) {
        self.signal_with_children(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.signal_with_children(Signal::SIGCONT);
    }

    /// Kills the server if it runs, and starts it again on the same ports and data without waiting.
    pub fn respawn(&self) -> Result<()> {
        self.kill();
        *self.run.lock() = self.launch.run(&self.scratch)?;
        Ok(())
    }

    /// [`respawn`](Self::respawn), then [`ready`](Self::ready).
    pub async fn restart(&self) -> Result<()> {
        self.respawn()?;
        self.ready().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let after_start = match self.launch.ready {
                Ready::Logged(text) => log.split_once(text).and_then(|(_, rest)| rest.split_once('\n')),
                _ => None,
            };
            let shown = after_start.map_or(log.as_str(), |(_, rest)| rest);
            if !shown.is_empty() {
                eprintln!("---- log of {} ----\n{}", self.name(), tail(shown));
            }
        }
    }
}

fn tail(log: &str) -> &str {
    let log = log.trim_end();
    log.rmatch_indices('\n').nth(LOG_LINES_SHOWN - 1).map_or(log, |(at, _)| &log[at + 1..])
}

/// Gives a server type the methods of its `process` field.
macro_rules! deref_to_process {
    ($server:ty) => {
        impl std::ops::Deref for $server {
            type Target = $crate::local::Process;

            fn deref(&self) -> &Self::Target {
                &self.process
            }
        }
    };
}
pub(super) use deref_to_process;
