//! ring-admin, run as an operator runs it.

mod incidents;
mod off_peak;
mod resize;
mod setup;

use std::process::Stdio;

use ringway::local::Cluster;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStderr, Command},
};

use crate::support::{ring_admin, soon};

const BAD_INPUT: i32 = 2;
const UNREACHABLE: i32 = 3;
const REFUSED: i32 = 4;
const CONFLICT: i32 = 5;
const NOT_CONFIRMED: i32 = 6;
const UNFINISHED: i32 = 7;
const CHECK_FAILED: i32 = 8;

/// A command that has been started. Dropping it kills it.
struct Running {
    child: Child,
    stderr: BufReader<ChildStderr>,
    said: String,
}

#[derive(Debug)]
struct Ended {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { stderr: BufReader::new(child.stderr.take().unwrap()), child, said: String::new() }
    }

    async fn until_it_says(&mut self, words: &str) {
        while !self.said.contains(words) {
            let read = soon(words, self.stderr.read_line(&mut self.said)).await.unwrap();
            assert!(read > 0, "it ended without saying {words:?}: {}", self.said);
        }
    }

    async fn end(mut self) -> Ended {
        let ending =
            async { tokio::join!(self.child.wait_with_output(), self.stderr.read_to_string(&mut self.said)) };
        let output = soon("ring-admin to end", ending).await.0.unwrap();
        Ended {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: self.said,
        }
    }
}

impl Ended {
    #[track_caller]
    fn expect(self, code: i32, phrases: &[&str]) -> Self {
        let is_shown = |phrase: &&str| self.stdout.contains(phrase) || self.stderr.contains(phrase);
        assert!(
            self.code == code && phrases.iter().all(is_shown),
            "wanted {code} and {phrases:?}, got {}:\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

fn start(cluster: &Cluster, line: &str) -> Running {
    Running::start(ring_admin(cluster).args(line.split(' ')))
}

async fn run(cluster: &Cluster, line: &str) -> Ended {
    start(cluster, line).end().await
}

/// The report of a command that must succeed.
async fn json(cluster: &Cluster, line: &str) -> Value {
    run(cluster, &format!("{line} --json")).await.expect(0, &[]).json()
}

/// One field of each item of a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// The names in the ring key.
async fn wanted(cluster: &Cluster) -> String {
    cluster.keys().await.unwrap().snapshot().await.unwrap().wanted().unwrap().to_string()
}
