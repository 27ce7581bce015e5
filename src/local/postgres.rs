//! A local PostgreSQL.

use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::unistd::{User, geteuid};
use tokio::process::Command;

use super::process::{deref_to_process, output_of};
use super::{Launch, Port, Process, Ready, Scratch, find_program};

/// An empty PostgreSQL server that trusts the user `ringway`.
#[derive(Debug)]
pub struct Postgres {
    process: Process,
    port: Port,
}

deref_to_process!(Postgres);

impl Postgres {
    /// Starts a server that does not wait for the disk.
    pub async fn start() -> Result<Self> {
        Self::start_with("--fsync=off").await
    }

    /// Starts a server whose commits cost what they do in production, if `TMPDIR` is on a disk.
    pub async fn start_durable() -> Result<Self> {
        Self::start_with("--fsync=on").await
    }

    async fn start_with(fsync: &str) -> Result<Self> {
        let (port, scratch) = (Port::free()?, Scratch::new()?);
        let mut initdb = Command::new(program("initdb")?);
        initdb.args([
            "-D",
            "data",
            "-U",
            "ringway",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ]);
        let user = unprivileged_user()?;
        if let Some(user) = &user {
            std::os::unix::fs::chown(scratch.path(), Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
            initdb.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        output_of(initdb.current_dir(scratch.path())).await?;
        let process =
            Launch::new("postgres", program("postgres")?, Ready::Logged("ready to accept connections"))
                .args(["-D", "data", "-h", "127.0.0.1", "-p", &port.number().to_string()])
                .args(["--unix_socket_directories=", fsync, "--dynamic_shared_memory_type=mmap"])
                .user(user)
                .spawn_in(scratch)?;
        process.ready().await?;
        Ok(Self { process, port })
    }

    pub fn url(&self) -> String {
        format!("postgres://ringway@{}/postgres", self.port.address())
    }
}

/// PostgreSQL refuses to run as root.
fn unprivileged_user() -> Result<Option<User>> {
    let nobody =
        || User::from_name("nobody")?.context("PostgreSQL refuses root, and there is no user `nobody`");
    geteuid().is_root().then(nobody).transpose()
}

/// Debian and Ubuntu keep the server's programs off the `PATH`.
fn program(name: &str) -> Result<PathBuf> {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest =
        versions.map(|version| version.path().join("bin").join(name)).filter(|file| file.is_file()).max();
    newest.map_or_else(|| find_program(name, "postgresql"), Ok)
}
