//! Why a command did not succeed. Each kind has its own exit code.

use ringway::{cluster, ring::RingError};
use serde::Serialize;

pub type Result<T> = std::result::Result<T, Failure>;

pub const EXIT_CODES: &str = "Exit codes:
  0  done, or nothing to do
  1  the output could not be written
  2  bad input or settings
  3  etcd or a shard did not answer
  4  refused by a safety check; nothing changed
  5  another change got in first, or took over
  6  not confirmed; nothing changed
  7  stopped waiting; a handover that has begun goes on
  8  --check found a problem (status) or a change (plan)";

/// Sorted by what the caller does next. The numbers are the exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Output = 1,
    BadInput = 2,
    Unreachable = 3,
    Refused = 4,
    Conflict = 5,
    NotConfirmed = 6,
    Unfinished = 7,
    /// The report has been printed, and says the rest.
    Check = 8,
}

impl Kind {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { kind: self, message: message.into(), next: None }
    }
}

#[derive(Debug, Serialize)]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
    /// What to do about it, unless the message says.
    pub next: Option<String>,
}

impl Failure {
    pub fn next(self, step: impl Into<String>) -> Self {
        Self { next: Some(step.into()), ..self }
    }

    /// A conditional write found the keys changed.
    pub fn overtaken() -> Self {
        Kind::Conflict
            .because("someone else changed the ring or its shards in the meantime, so nothing was written")
            .next("see what changed with `ring-admin status`, then run the command again")
    }

    pub fn no_ring() -> Self {
        Kind::Refused
            .because("there is no ring yet at this --etcd and --prefix")
            .next("run `ring-admin shard add NAME URL` for each Redis, then `ring-admin apply NAME...`")
    }
}

impl From<cluster::Error> for Failure {
    fn from(error: cluster::Error) -> Self {
        match error {
            cluster::Error::Settings(_) => Kind::BadInput.because(error.to_string()),
            cluster::Error::NewerFormat(_) => {
                Kind::Refused.because(error.to_string()).next("use the ring-admin of the nodes' release")
            }
            _ => Kind::Unreachable
                .because(error.to_string())
                .next("check --etcd (or RINGWAY_ETCD), and the login and certificates in RINGWAY_ETCD_*"),
        }
    }
}

impl From<RingError> for Failure {
    fn from(error: RingError) -> Self {
        Kind::BadInput.because(error.to_string())
    }
}
