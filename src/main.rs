//! The `ringway` command.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use ringway::local::dev;
use ringway::node::{self, Config, Flags};
use tokio::runtime::Builder;

/// Real-time messaging over a ring of Redis shards that resizes without losing a message
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node
    Serve(Flags),
    /// Check the settings that `serve` would use, without needing any server
    Check(Flags),
    /// Run a whole cluster on this machine, with a demo page
    Dev(dev::Args),
    /// Print a token for a user, signed with RINGWAY_TOKEN_SECRET
    Token {
        user: String,
        /// Make a subscription token for this channel instead of a connection token
        #[arg(long)]
        channel: Option<String>,
        /// How long the token lasts
        #[arg(long, value_name = "TIME", default_value = "24h", value_parser = humantime::parse_duration)]
        ttl: Duration,
        /// The nodes' config file, for the secret's file, the issuer, the audience and the user claim
        #[arg(long, env = "RINGWAY_CONFIG", value_name = "FILE")]
        config: Option<std::path::PathBuf>,
    },
}

fn main() -> ExitCode {
    match start(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn start(command: Command) -> Result<()> {
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    // On one core, a work-stealing runtime only adds synchronisation.
    let one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder = if one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.enable_all().build().context("cannot start the runtime")?;
    let outcome = runtime.block_on(run(command));
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(5));
    outcome
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(flags) => node::serve(Config::load(flags)?).await?,
        Command::Check(flags) => println!("{}", node::check(Config::load(flags)?)?),
        Command::Dev(args) => dev::run(args).await?,
        Command::Token { user, channel, ttl, config } => {
            println!("{}", node::token(&Config::read(config.as_deref())?, &user, channel.as_deref(), ttl)?);
        }
    }
    Ok(())
}
