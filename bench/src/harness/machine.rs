//! Cores, CPU time and memory, as Linux reports them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};
use procfs::process::Process;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Moves the calling thread between cores. Processes and threads stay where they were started.
pub struct Cores {
    all: CpuSet,
    /// The server's core and the generator's.
    pair: Option<[CpuSet; 2]>,
}

impl Cores {
    pub fn new(pin: bool) -> Result<Self> {
        let all = sched_getaffinity(THIS_THREAD)?;
        let allowed: Vec<_> = (0..CpuSet::count()).filter(|&core| all.is_set(core) == Ok(true)).collect();
        let mut pair = None;
        if pin {
            let [first, .., last] = allowed[..] else {
                anyhow::bail!("pinning needs two cores; pass --no-pin")
            };
            let [server, generator] = pair.insert([CpuSet::new(); 2]);
            server.set(first)?;
            generator.set(last)?;
        }
        Ok(Self { all, pair })
    }

    pub fn is_pinning(&self) -> bool {
        self.pair.is_some()
    }

    /// Runs `start` on the server's core, then moves to the generator's.
    pub async fn pinned<T>(&self, start: impl Future<Output = Result<T>>) -> Result<T> {
        let [server, generator] = self.pair.unwrap_or([self.all; 2]);
        sched_setaffinity(THIS_THREAD, &server)?;
        let started = start.await;
        sched_setaffinity(THIS_THREAD, &generator)?;
        started
    }

    /// Runs `start`, and all that follows, on every core.
    pub async fn shared<T>(&self, start: impl Future<Output = Result<T>>) -> Result<T> {
        sched_setaffinity(THIS_THREAD, &self.all)?;
        start.await
    }
}

pub fn resident_bytes(pid: u32) -> Result<f64> {
    Ok((process(pid)?.statm()?.resident * procfs::page_size()) as f64)
}

/// Wall time, and the CPU time of some processes.
pub struct Stopwatch {
    pids: Vec<u32>,
    cpu: Duration,
    started: Instant,
}

impl Stopwatch {
    pub fn start(pids: &[u32]) -> Result<Self> {
        Ok(Self { pids: pids.into(), cpu: cpu_time(pids)?, started: Instant::now() })
    }

    pub fn wall(&self) -> Duration {
        self.started.elapsed()
    }

    /// `None` if there are no processes to watch.
    pub fn cpu(&self) -> Result<Option<Duration>> {
        Ok((!self.pids.is_empty()).then_some(cpu_time(&self.pids)? - self.cpu))
    }
}

fn cpu_time(pids: &[u32]) -> Result<Duration> {
    let mut ticks = 0;
    for &pid in pids {
        let stat = process(pid)?.stat()?;
        ticks += stat.utime + stat.stime;
    }
    Ok(Duration::from_secs(ticks) / procfs::ticks_per_second() as u32)
}

fn process(pid: u32) -> Result<Process> {
    Process::new(pid as i32).with_context(|| format!("process {pid} is not running"))
}
