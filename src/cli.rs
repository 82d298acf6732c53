//! The command line: flags, wiring and exit codes.

mod approve;
mod audit;
mod backport;
mod controller;
mod daemon;
mod delivery;
mod drift;
mod edit;
mod flags;
mod handover;
mod lock;
mod monitor;
mod object_name;
mod policy;
mod revert;
mod scan;
mod serve;
mod sidecar;
mod status;
mod unlock;
mod unlock_target;
mod why;

use std::process::ExitCode;

// Unlike the standard macro, this one does not panic on a closed pipe.
use anstream::eprintln;
use clap::{CommandFactory, Parser, Subcommand};

use crate::cluster::Connector;
use crate::text::{Usage, credentials, output, printable};

/// Warns on or denies hand edits to objects that Argo CD or Flux manages.
#[derive(Parser)]
#[command(
    name = "handsoff",
    version,
    after_help = "Examples:\n  handsoff why deploy/web -n shop\n  handsoff scan -A\n  handsoff unlock deploy/web -n shop --pause --reason INC-123\n\nExit status: 0 for success, 1 for a finding or a failure, 2 for wrong usage."
)]
struct Cli {
    #[command(flatten)]
    cluster: flags::ClusterFlags,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Why(why::Flags),
    Scan(scan::Flags),
    Drift(drift::Flags),
    Edit(edit::Flags),
    Backport(backport::Flags),
    Revert(revert::Flags),
    Unlock(unlock::Flags),
    Approve(approve::Flags),
    Lock(lock::Flags),
    Status(status::Flags),
    #[command(subcommand)]
    Audit(Box<audit::Command>),
    #[command(subcommand)]
    Policy(policy::Command),
    Monitor(monitor::Flags),
    Serve(Box<serve::Flags>),
    Sidecar(sidecar::Flags),
    Controller(controller::Flags),
    #[command(hide = true)]
    Handover(handover::Flags),
    /// Print a script that completes commands and flags in a shell
    #[command(
        alias = "completions",
        after_help = "Example:\n  source <(handsoff completion bash)"
    )]
    Completion {
        shell: clap_complete::Shell,
    },
}

/// The result of a command that ran without an error. A finding makes the exit status 1.
enum Exit {
    Success,
    Finding,
}

const MAX_THREADS: usize = 4;

impl Command {
    fn run(self, connector: &Connector) -> anyhow::Result<Exit> {
        let runtime = &connector.runtime;
        match self {
            Self::Why(flags) => runtime.block_on(why::run(flags, connector)),
            Self::Scan(flags) => runtime.block_on(scan::run(flags, connector)),
            Self::Drift(flags) => drift::run(&flags, connector),
            Self::Edit(flags) => edit::run(&flags, connector),
            Self::Backport(flags) => backport::run(&flags, connector),
            Self::Revert(flags) => revert::run(&flags, connector),
            Self::Unlock(flags) => runtime.block_on(unlock::run(flags, connector)),
            Self::Approve(flags) => runtime.block_on(approve::run(flags, connector)),
            Self::Lock(flags) => lock::run(&flags, connector),
            Self::Controller(flags) => runtime.block_on(controller::run(flags, connector)),
            Self::Completion { shell } => print_completion(shell),
            Self::Status(flags) => runtime.block_on(status::run(flags, connector)),
            Self::Audit(command) => audit::run(*command, connector),
            Self::Policy(command) => policy::run(command, connector),
            Self::Monitor(flags) => monitor::run(flags, connector),
            Self::Serve(flags) => serve::run(*flags, connector),
            Self::Handover(flags) => runtime.block_on(handover::run(flags, connector)),
            Self::Sidecar(flags) => sidecar::run(&flags, connector),
        }
    }
}

fn print_completion(shell: clap_complete::Shell) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "handsoff", &mut script);
    output::print(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Success)
}

/// When the program runs as a kubectl plugin, its help and usage errors call it `kubectl handsoff`.
fn parse_arguments() -> Cli {
    let mut arguments = std::env::args_os();
    let is_plugin = arguments
        .next()
        .is_some_and(|program| std::path::Path::new(&program).ends_with("kubectl-handsoff"));
    let name = if is_plugin {
        "kubectl handsoff"
    } else {
        "handsoff"
    };
    Cli::try_parse_from(std::iter::once(name.into()).chain(arguments)).unwrap_or_else(|error| {
        let message = error.to_string();
        if error.use_stderr() && credentials::hide(&message) != message {
            print_error(&message);
            std::process::exit(error.exit_code());
        }
        error.exit()
    })
}

fn print_error(message: &str) {
    for line in credentials::hide(message).lines() {
        eprintln!("{}", printable(line));
    }
}

fn run(Cli { cluster, command }: Cli) -> anyhow::Result<Exit> {
    crate::cluster::install_crypto_provider();
    let threads = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MAX_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()?;

    let _last_lines = daemon::LastLines;
    let result = command.run(&cluster.connector(runtime.handle().clone()));
    runtime.shutdown_background();
    result
}

pub fn main() -> ExitCode {
    match run(parse_arguments()) {
        Ok(Exit::Success) => ExitCode::SUCCESS,
        Ok(Exit::Finding) => ExitCode::FAILURE,
        Err(error) if error.is::<output::StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            print_error(&format!("error: {error:#}"));
            if error.is::<Usage>() {
                ExitCode::from(2)
            } else {
                ExitCode::FAILURE
            }
        }
    }
}
