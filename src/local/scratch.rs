//! Temporary directories, and the watchdog that cleans up even after `kill -9`.

use std::fs::Permissions;
use std::io::{PipeWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

/// Remembers the last process ID it reads. The pipe closes however its writer dies, which a
/// parent-death signal cannot match: that one fires when the spawning *thread* ends, and removes no files.
const WATCHDOG: &str = r#"while read -r line; do pid=$line; done
[ -z "$pid" ] || kill -KILL "-$pid"
rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;

/// The child reports its own ID, so there is no moment at which it runs unwatched.
const ENLIST: &str = r#"echo $$ >&0 && exec "$@" </dev/null"#;

/// A private temporary directory that does not outlive this program.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    pipe: Option<PipeWriter>,
    watchdog: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("ringway-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let (reader, pipe) = std::io::pipe()?;
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, "ringway-watchdog"])
            .arg(dir.path())
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot run sh")?;
        Ok(Self { path: dir.keep(), pipe: Some(pipe), watchdog })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A command whose process group the watchdog kills. It watches one at a time.
    pub(super) fn watched_command(&self, program: &Path) -> Result<Command> {
        let pipe = self.pipe.as_ref().context("the watchdog has stopped")?.try_clone()?;
        let mut command = Command::new("sh");
        command.args(["-c", ENLIST, "sh"]).arg(program).stdin(pipe).process_group(0).current_dir(&self.path);
        Ok(command)
    }

    /// Call when the watched process has ended, since its ID may be given to a stranger.
    pub(super) fn unwatch(&self) {
        if let Some(mut pipe) = self.pipe.as_ref() {
            let _ = pipe.write_all(b"\n");
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.pipe = None;
        let _ = self.watchdog.wait();
    }
}
