//! The benchmarks: each scenario starts its servers on loopback, measures them, and stops them.

mod harness;
mod scenarios;

use std::process::ExitCode;

use clap::Parser;
use harness::{Bench, Options};

// One thread, because servers and the generator inherit its choice of core.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Options::parse()).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// False if a scenario broke down or one of its checks failed.
async fn run(options: Options) -> anyhow::Result<bool> {
    let bench = Bench::new(options)?;
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, so its figures mean nothing. Use scripts/bench.");
    }
    let mut all_passed = true;
    for scenario in &bench.options.scenarios {
        eprintln!("==> {}: {}", scenario.name, scenario.about);
        let outcome = (scenario.run)(&bench).await;
        all_passed &= bench.results.print(scenario.name, bench.options.json);
        if let Err(error) = outcome {
            eprintln!("error: {}: {error:#}", scenario.name);
            all_passed = false;
        }
    }
    Ok(all_passed)
}
