//! The command line. What is left unset takes each scenario's own default.

use std::{path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};

use crate::scenarios::Scenario;

/// Measures ringway beside other servers, back to back on this machine.
#[derive(Parser)]
#[command(name = "scripts/bench")]
pub struct Options {
    #[arg(value_name = "SCENARIO", default_values = ["friends", "broadcast", "memory"])]
    pub scenarios: Vec<Scenario>,
    /// Print one JSON object per figure, instead of tables
    #[arg(long)]
    pub json: bool,
    /// Where the chart scenario writes
    #[arg(long, value_name = "FILE", default_value = "latency.svg")]
    pub chart: PathBuf,

    /// Servers to compare; ratios are of the first to each other [default: ringway,bun, or ringway,url with --url]
    #[arg(long, value_delimiter = ',', help_heading = "Servers")]
    pub servers: Vec<Kind>,
    /// The WebSocket URL of a running server that speaks ringway's protocol
    #[arg(long, required_if_eq("servers", "url"), requires = "token_secret", help_heading = "Servers")]
    pub url: Option<String>,
    /// Its name in the results
    #[arg(long, default_value = "url", help_heading = "Servers")]
    pub name: String,
    /// Its HTTP API, such as http://127.0.0.1:8000/api
    #[arg(long, requires = "api_key", help_heading = "Servers")]
    pub api_url: Option<String>,
    /// Its process ID and then those of its Redis servers, to measure CPU and memory
    #[arg(long, value_delimiter = ',', help_heading = "Servers")]
    pub pids: Vec<u32>,
    /// Its HS256 secret
    #[arg(long, env = "BENCH_TOKEN_SECRET", hide_env_values = true, help_heading = "Servers")]
    pub token_secret: Option<String>,
    /// Its API key
    #[arg(long, env = "BENCH_API_KEY", hide_env_values = true, help_heading = "Servers")]
    pub api_key: Option<String>,
    /// The ringway program [default: the one beside this program]
    #[arg(long, value_name = "FILE", help_heading = "Servers")]
    pub ringway: Option<PathBuf>,
    /// Let the servers and the generator run on any core
    #[arg(long, help_heading = "Servers")]
    pub no_pin: bool,

    /// Connections
    #[arg(long, value_parser = at_least::<2>, help_heading = "Load")]
    pub users: Option<usize>,
    /// Channels that each user follows
    #[arg(long, value_parser = at_least::<1>, help_heading = "Load")]
    pub friends: Option<usize>,
    /// Take users and friends from an edge list: two user numbers a line
    #[arg(long, value_name = "FILE", conflicts_with_all = ["users", "friends"], help_heading = "Load")]
    pub graph: Option<PathBuf>,
    /// Seeds the graph, the order of publishing and the soak's faults
    #[arg(long, default_value_t = 1, help_heading = "Load")]
    pub seed: u64,
    /// Deliveries a second, such as 50k or 1.5M
    #[arg(long, value_parser = rate, help_heading = "Load")]
    pub rate: Option<f64>,
    /// Bytes in a message
    #[arg(long, default_value_t = 100, value_parser = at_least::<20>, help_heading = "Load")]
    pub payload: usize,
    /// Speak Protobuf to the servers that can
    #[arg(long, help_heading = "Load")]
    pub protobuf: bool,
    /// How long to measure, or to hold a rate, such as 6s or 10m
    #[arg(long, value_parser = humantime::parse_duration, help_heading = "Load")]
    pub duration: Option<Duration>,

    /// The p99 latencies to search under, in milliseconds
    #[arg(long, value_delimiter = ',', default_values_t = [50, 250], help_heading = "Searches")]
    pub bounds: Vec<u64>,
    /// Where to start, by server and optionally bound: ringway=800k,bun@250=1.5M
    #[arg(long, value_delimiter = ',', value_parser = hint, help_heading = "Searches")]
    pub hints: Vec<(String, f64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    Ringway,
    Bun,
    SocketIo,
    Url,
}

impl Options {
    pub fn servers(&self) -> Vec<Kind> {
        match (&self.servers[..], &self.url) {
            ([], None) => vec![Kind::Ringway, Kind::Bun],
            ([], Some(_)) => vec![Kind::Ringway, Kind::Url],
            (chosen, _) => chosen.to_vec(),
        }
    }

    /// The chosen servers that have ringway's protocol, history and HTTP API.
    pub fn protocol_servers(&self) -> Vec<Kind> {
        self.servers().into_iter().filter(|kind| matches!(kind, Kind::Ringway | Kind::Url)).collect()
    }

    pub fn duration_or(&self, seconds: u64) -> Duration {
        self.duration.unwrap_or(Duration::from_secs(seconds))
    }

    pub fn hint(&self, key: &str) -> Option<f64> {
        self.hints.iter().find(|(name, _)| name == key).map(|&(_, rate)| rate)
    }
}

fn at_least<const MIN: usize>(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|&number| number >= MIN).ok_or(format!("expected a whole number from {MIN} up"))
}

fn rate(text: &str) -> Result<f64, String> {
    let number = text.to_lowercase().replace('k', "e3").replace('m', "e6").parse().ok();
    number
        .filter(|rate| (1.0..=1e8).contains(rate))
        .ok_or("expected a rate from 1 to 100M, such as 50k".into())
}

fn hint(text: &str) -> Result<(String, f64), String> {
    let (server, start) = text.split_once('=').ok_or("expected SERVER=RATE, such as bun=150k")?;
    Ok((server.into(), rate(start)?))
}
