//! Waits for the moment to resize: a time of day, a low rate, or both at once.

use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};
use tokio::time::{Instant, sleep};

use crate::{
    failure::{Failure, Kind, Result},
    model::{current_ring, load::Load, ring_revision},
    servers,
    settings::Cluster,
    text::{self, count},
    typed::{
        number,
        window::{Window, time_zone},
    },
};

/// The wall clock is read this often, since a machine can sleep.
const TICK: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(next_help_heading = "Off-peak")]
pub struct OffPeak {
    /// Start only at this time of day, such as 02:00-05:00 or "22:00-05:00 Europe/Berlin"
    #[arg(long, value_name = "FROM-TO")]
    window: Option<Window>,
    /// The window's time zone [default: this machine's]
    #[arg(long, visible_alias = "tz", alias = "timezone", value_name = "ZONE", allow_hyphen_values = true)]
    #[arg(value_parser = time_zone, requires = "window")]
    time_zone: Option<TimeZone>,
    /// Start only when the ring takes fewer publishes a second than this
    #[arg(long, value_name = "RATE", value_parser = number::count)]
    when_below: Option<f64>,
    /// How long the rate must have stayed that low
    #[arg(long, value_name = "TIME", value_parser = number::time, default_value = "10s", requires = "when_below")]
    quiet_for: Duration,
}

impl OffPeak {
    pub fn is_set(&self) -> bool {
        self.window.is_some() || self.when_below.is_some()
    }

    fn window(&self) -> Result<Option<Window>> {
        let Some(mut window) = self.window.clone() else { return Ok(None) };
        if window.zone.as_ref().zip(self.time_zone.as_ref()).is_some_and(|(one, other)| one != other) {
            return Err(Kind::BadInput.because("--window and --time-zone name different zones; keep one"));
        }
        window.zone = window.zone.or(self.time_zone.clone());
        Ok(Some(window))
    }

    /// The conditions, to end a question with.
    pub fn describe(&self) -> Result<String> {
        let window = self
            .window()?
            .map(|window| format!(" during {window} {}", window.opening(Timestamp::now()).strftime("%Q")));
        let rate = self.when_below.map(|rate| format!(" when below {} publishes/s", count(rate)));
        Ok(window.into_iter().chain(rate).collect())
    }

    /// Gives up as soon as the ring key leaves `revision`, since the plan that was agreed is void.
    pub async fn wait(&self, cluster: &Cluster, revision: i64) -> Result<()> {
        let window = self.window()?;
        let mut last_said: Option<(&str, Instant)> = None;
        let mut say = |topic, line: String| {
            if last_said.is_none_or(|(last, when)| last != topic || when.elapsed() > REMINDER_INTERVAL) {
                cluster.console.note(line);
                last_said = Some((topic, Instant::now()));
            }
        };
        cluster
            .console
            .note("Keep this running: nothing is written until the moment comes, and Ctrl-C calls it off.");
        let mut quiet_since = None;
        loop {
            let snapshot = match cluster.etcd.snapshot().await {
                Ok(snapshot) if ring_revision(&snapshot) != revision => return Err(Failure::overtaken()),
                Ok(snapshot) => snapshot,
                Err(error) => {
                    say("etcd", format!("Waiting for {error}"));
                    quiet_since = None;
                    sleep(TICK).await;
                    continue;
                }
            };
            let now = Timestamp::now();
            if let Some(opening) =
                window.as_ref().map(|window| window.opening(now)).filter(|at| at.timestamp() > now)
            {
                let wait = text::seconds(opening.timestamp().duration_since(now).as_secs_f64());
                say(
                    "window",
                    format!(
                        "Waiting {wait} for the window, which opens at {}.",
                        opening.strftime("%F %R %Q")
                    ),
                );
                quiet_since = None;
                sleep(TICK).await;
                continue;
            }
            let Some(limit) = self.when_below else { return Ok(()) };
            if quiet_since.is_some_and(|since: Instant| since.elapsed() >= self.quiet_for) {
                return Ok(());
            }

            let (Some(ring), began) = (current_ring(&snapshot), Instant::now()) else { return Ok(()) };
            let living = ring.shards.iter().filter(|shard| !snapshot.is_dead(shard));
            let readings = servers::measure(cluster, living, snapshot.nodes.len(), TICK).await;
            let readings: std::result::Result<Vec<_>, _> = readings.into_iter().collect();
            match readings.map(|all| Load::total(all.iter().map(|one| &one.load)).publishes_per_second) {
                Ok(rate) => {
                    quiet_since = (rate < limit).then(|| quiet_since.unwrap_or(began));
                    let (rate, limit, time) =
                        (count(rate), count(limit), text::seconds(self.quiet_for.as_secs_f64()));
                    say(
                        "rate",
                        format!("Waiting for {time} below {limit} publishes/s; the ring takes {rate}/s."),
                    );
                }
                Err(cause) => {
                    say("shard", format!("Waiting until the load can be measured: {cause}"));
                    quiet_since = None;
                }
            }
            tokio::time::sleep_until(began + TICK).await;
        }
    }
}
