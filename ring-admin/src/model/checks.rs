//! Whether a Redis server is fit to be a shard.

use std::fmt;

use serde::Serialize;

use crate::failure::{Kind, Result};

/// Redis's own defaults. One connection carries all of a node's users, so less cuts it in a burst.
const LEAST_HARD_LIMIT: u64 = 32 << 20;
const LEAST_SOFT_LIMIT: u64 = 8 << 20;
const RAISE_LIMIT: &str = "set `client-output-buffer-limit pubsub 256mb 64mb 60` on it";

/// What a server says of itself.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Differs between any two running servers, whatever their addresses.
    pub run_id: String,
    pub mode: String,
    pub role: String,
    /// The value of `client-output-buffer-limit`, unless the server hides it.
    pub buffer_limits: Option<String>,
    pub publish_refusal: Option<String>,
}

/// A server's facts, or why it gave none.
pub type Answer = std::result::Result<Facts, String>;

/// Something that is wrong, or may be.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// An error stops a change unless it is forced, and fails `status --check`.
    pub severity: Severity,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

impl Finding {
    pub fn error(message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, message: message.into() }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, message: message.into() }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", if self.is_error() { "Problem" } else { "Warning" }, self.message)
    }
}

/// Refuses to go on past an error, unless `force`.
pub fn enforce<'a>(findings: impl IntoIterator<Item = &'a Finding>, force: bool) -> Result<()> {
    let errors: Vec<_> =
        findings.into_iter().filter(|found| found.is_error()).map(|found| &*found.message).collect();
    if errors.is_empty() || force {
        return Ok(());
    }
    Err(Kind::Refused.because(errors.join("\n       ")).next("nothing was changed; fix that, or add --force"))
}

/// `others` are the servers that it must not be a twin of, by name.
pub fn check<'a>(
    name: &str,
    answer: &Answer,
    others: impl IntoIterator<Item = (&'a str, &'a Answer)>,
) -> Vec<Finding> {
    let error = |what: String| Finding::error(format!("{name} {what}"));
    let warning = |what: String| Finding::warning(format!("{name} {what}"));
    let facts = match answer {
        Ok(facts) => facts,
        Err(cause) => return vec![error(format!("is unreachable: {cause}"))],
    };
    if facts.mode != "standalone" {
        return vec![error(format!("runs in {} mode; a shard must be a standalone Redis", facts.mode))];
    }
    let mut findings = Vec::new();
    if facts.role != "master" {
        findings.push(error("is a replica; use a primary, or run REPLICAOF NO ONE on it".into()));
    }
    let is_twin = |other: &Answer| other.as_ref().is_ok_and(|other| other.run_id == facts.run_id);
    let twin = others.into_iter().find(|(other, answer)| *other != name && is_twin(answer));
    if let Some((twin, _)) = twin.filter(|_| !facts.run_id.is_empty()) {
        findings.push(error(format!("is the same server as {twin}; give each shard its own")));
    }
    if let Some(refusal) = &facts.publish_refusal {
        findings.push(error(format!("refuses PUBLISH ({refusal}); allow the user the cluster's channels")));
    }
    let too_low = |limit: u64| {
        let limit = limit as f64 / f64::from(1 << 20);
        error(format!("cuts subscribers at an output-buffer limit of {limit:.1} MiB; {RAISE_LIMIT}"))
    };
    findings.extend(match facts.buffer_limits.as_deref().and_then(pubsub_limits) {
        None => Some(warning(format!("does not show its output-buffer limit; if you can, {RAISE_LIMIT}"))),
        Some((hard @ 1..LEAST_HARD_LIMIT, _)) => Some(too_low(hard)),
        Some((_, soft @ 1..LEAST_SOFT_LIMIT)) => Some(too_low(soft)),
        Some((0, 0)) => Some(warning(format!(
            "has no output-buffer limit, so one stuck node can fill its memory; {RAISE_LIMIT}"
        ))),
        Some(_) => None,
    });
    findings
}

/// The hard and the soft limit in bytes; 0 is none.
fn pubsub_limits(setting: &str) -> Option<(u64, u64)> {
    let mut numbers = setting.split_once("pubsub ")?.1.split(' ').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
