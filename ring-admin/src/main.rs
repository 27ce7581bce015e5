//! The operator's tool for a ringway cluster.
//!
//! Results go to stdout, as text or JSON made from the same report; questions and progress go to
//! stderr. `typed` reads what people type and `model` decides, both without I/O.

mod commands;
mod console;
mod failure;
mod follow;
mod model;
mod servers;
mod settings;
mod text;
mod typed;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    commands::{apply, history, locate, node, plan, replace, shard, size, status},
    console::Console,
    failure::{EXIT_CODES, Kind, Result},
    settings::Settings,
};

/// Sizes, resizes and inspects a ringway cluster's ring of Redis shards
#[derive(Parser)]
#[command(name = "ring-admin", version, after_long_help = EXIT_CODES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Options for every command")]
    console: Console,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Subcommand)]
enum Command {
    /// Show the ring, its load, the nodes and anything that is wrong
    Status(status::Args),
    /// Work out how many shards a workload, or the live cluster, needs
    Size(size::Args),
    /// Show what a new ring would move, and change nothing
    Plan(plan::Args),
    /// Check a new ring, ask, and hand the traffic over to it
    Apply(apply::Args),
    /// Go back to the ring before the last resize, or call off the one under way
    Rollback(apply::Options),
    /// Move one shard to another server; no other channel moves
    Replace(replace::Args),
    /// List past ring changes, newest first
    History(history::Args),
    /// Show which shard carries a publisher or channel
    Locate(locate::Args),
    /// Register and remove Redis servers
    #[command(subcommand)]
    Shard(shard::Command),
    /// Drain or evict a node
    #[command(subcommand)]
    Node(node::Command),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => return usage_error(&error),
        Err(help) => help.exit(),
    };
    let console = cli.console;
    run(cli).await.map_or_else(|failure| console.fail(&failure), |()| ExitCode::SUCCESS)
}

async fn run(Cli { command, console, settings }: Cli) -> Result<()> {
    let cluster = || settings.cluster(console);
    match command {
        Command::Status(args) => status::run(&cluster()?, args).await,
        Command::Size(args) => console.report(&size::run(cluster, args).await?),
        Command::Plan(args) => plan::run(&cluster()?, args).await,
        Command::Apply(args) => console.report(&apply::apply(&cluster()?, args).await?),
        Command::Rollback(options) => console.report(&apply::rollback(&cluster()?, options).await?),
        Command::Replace(args) => console.report(&replace::run(&cluster()?, args).await?),
        Command::History(args) => console.report(&history::run(&cluster()?, args).await?),
        Command::Locate(args) => console.report(&locate::run(&cluster()?, args).await?),
        Command::Shard(command) => console.report(&shard::run(&cluster()?, command).await?),
        Command::Node(command) => console.report(&node::run(&cluster()?, command).await?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ring-admin", &mut script);
            // clap_complete 4.6 spells a hyphenated program's name in two ways in its bash script,
            // which then completes nothing after the subcommand.
            console.print(&String::from_utf8_lossy(&script).replace("ring__subcmd__admin", "ring__admin"))
        }
    }
}

/// The parser quotes the argument that it rejects, which may be a URL with a password.
fn usage_error(error: &clap::Error) -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let mut message = error.to_string();
    for login in arguments.iter().filter_map(|word| word.rsplit_once('@')).map(|(login, _)| login) {
        if let Some((_, password)) = login.rsplit_once(':') {
            message = message.replace(&format!(":{password}@"), ":(hidden)@");
        }
    }
    let console = Console { json: arguments.iter().any(|word| word == "--json"), yes: false };
    let cause = message.strip_prefix("error: ").map(String::from);
    let cause = cause.unwrap_or_else(|| format!("a command is needed\n\n{message}"));
    console.fail(&Kind::BadInput.because(cause.trim_end()))
}

#[test]
fn the_command_line_is_consistent() {
    Cli::command().debug_assert();
}
