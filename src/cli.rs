//! The commands and their output.
//!
//! They read the cluster through the server's own view and judge with its own arithmetic, under the user's rights.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::config::{self, Config};

mod book;
mod check;
mod completion;
mod crds;
mod drain;
mod explain;
mod kubeconfig;
mod neighbours;
mod output;
mod plan;
mod rights;
mod session;
mod status;
mod targets;
mod wave;

/// The most requests that a command has in flight.
const AT_ONCE: usize = 32;

/// A Kubernetes eviction gate: a whole zone at once, never two zones
#[derive(Debug, Parser)]
#[command(name = "zonegate", version, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run the proxy, the webhook and the controllers
    Serve(Box<Config>),
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`
    Crds(crds::Args),
    /// Show each zone budget's zones, and the rollouts and node repairs beside them
    Status(status::Args),
    /// Say whether a pod can be evicted now, and what is in the way
    Explain(explain::Args),
    /// Show the waves that a drain would take, changing nothing
    Plan(plan::Args),
    /// Cordon nodes and evict their pods, one zone at a time
    Drain(drain::Args),
    /// Find the budgets and settings that would stall a drain or leave pods unguarded
    Check(check::Args),
    /// Print the current context, pointed at the proxy
    Kubeconfig(kubeconfig::Args),
    /// Print a shell's completion script
    Completion(completion::Args),
}

impl Cli {
    /// Every command and flag, with the variables of `serve`.
    pub fn definition() -> clap::Command {
        Self::command().mut_subcommand("serve", config::with_variables)
    }

    /// Reads the command line and, for `serve`, the config file that it names.
    pub fn read(args: &[OsString]) -> Result<Self> {
        let mut definition = Self::definition();
        if is_called(args, "kubectl-zonegate") {
            definition = definition.bin_name("kubectl zonegate");
        }
        let mut matches = definition.clone().try_get_matches_from(args)?;
        if let Some(path) = matches.subcommand_matches("serve").and_then(|serve| serve.get_one::<PathBuf>("config")) {
            let serve = definition.find_subcommand("serve").expect("serve was just matched").clone();
            let serve = config::file::apply(serve, path)?;
            matches = definition.mut_subcommand("serve", |_| serve).try_get_matches_from(args)?;
        }
        Ok(Self::from_arg_matches(&matches)?)
    }

    async fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Serve(config) => crate::server::run(*config).await?,
            Command::Crds(args) => output::print(&args.render()?)?,
            Command::Completion(args) => output::print(&args.render(Self::definition()))?,
            Command::Status(args) => return args.run().await,
            Command::Explain(args) => return args.run().await,
            Command::Plan(args) => return args.run().await,
            Command::Drain(args) => return args.run().await,
            Command::Check(args) => return args.run().await,
            Command::Kubeconfig(args) => return args.run(),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Whether the program was started under this name, which is how kubectl finds its plugins.
fn is_called(args: &[OsString], name: &str) -> bool {
    args.first().is_some_and(|program| Path::new(program).file_stem().is_some_and(|stem| stem == name))
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().collect();
    if is_called(&args, "kubectl_complete-zonegate") {
        let printed = output::print(&completion::for_kubectl(&Cli::definition(), &args[1..]));
        return printed.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let outcome = Cli::read(&args).and_then(|cli| {
        // One worker follows the largest cluster, and each more would hold memory of its own.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let outcome = runtime.block_on(cli.run());
        // A name lookup or a credential plugin that hangs must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            usage.exit();
        }
        // A reader that has seen enough, such as `head`, is not a fault.
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            eprintln!("error: {}", output::escape(&format!("{error:#}")));
        }
        ExitCode::FAILURE
    })
}
