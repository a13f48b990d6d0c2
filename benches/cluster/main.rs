//! Measures zonegate on a real control plane, each figure beside its baseline from the same run.
//!
//! A case is an `async fn(&mut Stages) -> Vec<Row>`, listed in [`CASES`]. It checks every answer that it times, and
//! panics if one is wrong. A missed target is reported, and is no failure. See docs/performance.md.

mod bursts;
mod chart;
mod commands;
mod drains;
mod fleet;
mod in_process;
mod load;
mod measure;
mod nginx;
mod overload;
mod passing;
mod refusals;
mod repair;
mod report;
mod rollouts;
mod row;
mod scale;
mod stages;
#[path = "../../tests/proxy/stalled_client.rs"]
mod stalled_client;
mod webhook;

use std::{panic::AssertUnwindSafe, path::PathBuf, process::ExitCode, time::Instant};

use clap::{Parser, builder::PossibleValuesParser};
use futures_util::{FutureExt, future::LocalBoxFuture};

use crate::{report::Report, row::Row, stages::Stages};

struct Case {
    name: &'static str,
    run: fn(&mut Stages) -> LocalBoxFuture<'_, Vec<Row>>,
}

macro_rules! cases {
    ($($name:literal => $run:path,)*) => {
        &[$(Case { name: $name, run: |stages| $run(stages).boxed_local() },)*]
    };
}

/// In the order in which they run. Cases that use one stage stand together, so that it is built once.
const CASES: &[Case] = cases! {
    "drain-zones" => drains::three_zones,
    "idle" => scale::idle,
    // Stages::small
    "drain-node" => drains::one_node,
    "refusals" => refusals::by_budgets,
    "callers" => refusals::of_new_callers,
    "pdb-one" => bursts::one_under_a_pdb,
    "pdb-burst" => bursts::under_a_pdb,
    "zdb-burst" => bursts::under_a_zdb,
    "get" => passing::get,
    "watch" => passing::watch,
    "webhook" => webhook::costs,
    "rollout" => rollouts::ninety_pods,
    "mixed-burst" => bursts::mostly_unprotected,
    "big-budget" => bursts::under_a_big_budget,
    // Stages::large
    "memory" => scale::memory,
    "start" => scale::start,
    "list" => passing::list,
    "commands" => commands::beside_kubectl,
    // Neither
    "in-process" => in_process::growth,
    "overload" => overload::measure_stalled_watches,
    "repair" => repair::among_many_nodes,
    "largest" => scale::largest,
};

/// It spends minutes in kubectl's sleeps, so it runs beside the others, on a control plane of its own.
const SLEEPER: &str = "drain-zones";

#[derive(Parser)]
struct Args {
    /// The cases to run [default: all]. Their rows replace those of earlier runs.
    #[arg(value_parser = PossibleValuesParser::new(CASES.iter().map(|case| case.name)))]
    cases: Vec<String>,
    /// The zonegate to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_zonegate"))]
    binary: PathBuf,
    /// Where results.json, results.md and chart.svg go
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target/bench"))]
    output: PathBuf,
    /// `cargo bench` passes this, and `cargo test` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    if !args.bench {
        eprintln!("benchmarks run with `make bench`");
        return ExitCode::SUCCESS;
    }
    let report = Report::open(&args.output, CASES.iter().map(|case| case.name).collect());
    let chosen = CASES.iter().filter(|case| args.cases.is_empty() || args.cases.iter().any(|name| name == case.name));
    let (sleepers, others) = chosen.partition(|case| case.name == SLEEPER);
    let (first, second) = tokio::join!(run(sleepers, &args, &report), run(others, &args, &report));
    println!("\n{}\nWritten to {}", report.table_of_this_run(), args.output.display());
    if first && second { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Whether all of them ran to their end.
async fn run(cases: Vec<&Case>, args: &Args, report: &Report) -> bool {
    let (mut stages, mut whole) = (Stages::new(&args.binary), true);
    for case in cases {
        let started = Instant::now();
        let rows = AssertUnwindSafe((case.run)(&mut stages)).catch_unwind().await;
        eprintln!("{}: {} in {:.0?}", case.name, if rows.is_ok() { "done" } else { "FAILED" }, started.elapsed());
        if rows.is_err() {
            (stages, whole) = (Stages::new(&args.binary), false);
        }
        report.record(case.name, rows.unwrap_or_default());
    }
    whole
}
