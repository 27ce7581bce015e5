//! Finding the programs under test.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ringway::local::{Cluster, find_program};
use tokio::process::Command;

pub fn ringway() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_ringway"))
}

pub fn chromium() -> PathBuf {
    find_program("chromium-browser", "chromium-browser")
        .or_else(|_| find_program("chromium", "chromium"))
        .unwrap()
}

/// `ring-admin`, pointed at `cluster`; add the subcommand.
pub fn ring_admin(cluster: &Cluster) -> Command {
    let mut command = Command::new(ring_admin_program());
    command
        .arg("--etcd")
        .arg(cluster.etcd.urls().join(","))
        .stdin(std::process::Stdio::null())
        .kill_on_drop(true);
    command
}

/// Cargo builds another package's program only when that package is tested too, so it may be missing or stale.
fn ring_admin_program() -> PathBuf {
    let program = ringway().with_file_name("ring-admin");
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("ring-admin/src");
    let newest_source = sources.read_dir().unwrap().filter_map(|file| modified(&file.unwrap().path())).max();
    assert!(
        modified(&program) >= newest_source,
        "{} is missing or out of date: run `cargo build` first, or use scripts/test",
        program.display()
    );
    program
}

fn modified(file: &Path) -> Option<SystemTime> {
    file.metadata().and_then(|metadata| metadata.modified()).ok()
}
