//! The command line.

mod bootstrap;
mod certs;
pub mod check;
mod clean;
mod demo;
mod follow;
mod kinds;
pub mod kubeconfig;
mod logs;
mod output;
mod plugin;
mod proxies;
mod reader;
mod relay;
mod remote;
mod retry;
mod serve;
mod status;
mod target;
mod wait;

use std::{io, process::ExitCode};

use clap::{CommandFactory, Parser};

use self::output::say;
use crate::{logging::describe, validation::xdsconfig::crd};

/// Tells you whether a config change has really reached your Envoy proxies
#[derive(Parser)]
#[command(
    name = "rollcall",
    version,
    max_term_width = 100,
    after_help = "Examples:
  rollcall demo                                        See it work, with nothing else installed
  rollcall serve --dir examples                        Serve a directory of XdsConfig files
  kubectl apply -f x.yaml && rollcall wait -f x.yaml   Go on once the proxies have it"
)]
enum Command {
    /// Run the real server with a simulated fleet, and show a good, a slow and a refused rollout
    Demo(demo::Args),
    /// Serve config to proxies over ADS, and report how far it has got
    Serve(Box<serve::Args>),
    /// Run beside Envoy Gateway, and tell a server what its proxies have accepted
    Relay(Box<relay::Args>),
    /// Show how far objects have got
    Status(status::Args),
    /// Show proxies, and what each of them lacks
    #[command(visible_alias = "proxy-status")]
    Proxies(proxies::Args),
    /// Wait until objects have reached the proxies
    Wait(wait::Args),
    /// Validate files, with no server
    Check(check::Args),
    /// Print an Envoy bootstrap that connects to rollcall
    Bootstrap(bootstrap::Args),
    /// Print the custom resource definition
    #[command(after_help = "Example:\n  rollcall crd | kubectl apply -f -")]
    Crd {
        /// For servers with status off, where Helm and Flux would otherwise wait for a status for ever
        #[arg(long)]
        no_status_defaults: bool,
    },
    /// Make the chart's CA and serving certificate in the cluster, unless they are there
    Certs(certs::Args),
    /// Remove what rollcall wrote from the status of all objects
    Clean(clean::Args),
    /// Print a shell completion script
    #[command(after_help = "Example:\n  source <(rollcall completions bash)")]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    // clap would exit with 2, but scripts are promised 1 for every error that is not a verdict.
    let command = match plugin::parse(std::env::args_os()) {
        Ok(plugin::Call::Run(command)) => command,
        Ok(plugin::Call::Complete(choices)) => return ExitCode::from(u8::from(say(choices).is_err())),
        Err(error) => {
            _ = error.print();
            return ExitCode::from(u8::from(error.use_stderr()));
        }
    };
    // kube's client takes the process's default.
    _ = std::sync::Arc::unwrap_or_clone(crate::server::auth::tls::provider()).install_default();
    run(command).unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            eprintln!("error: {}", describe(&error));
        }
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Check(args) => return check::run(&args),
        Command::Wait(args) => return block_on(wait::run(args)),
        Command::Demo(args) => block_on(demo::run(args))?,
        Command::Serve(args) => block_on(serve::run(*args))?,
        Command::Relay(args) => relay::run(*args)?,
        Command::Status(args) => block_on(status::run(args))?,
        Command::Proxies(args) => block_on(proxies::run(args))?,
        Command::Certs(args) => block_on(certs::run(args))?,
        Command::Clean(args) => block_on(clean::run(args))?,
        Command::Bootstrap(args) => say(serde_saphyr::to_string(&args.bootstrap()?)?.trim_end())?,
        Command::Crd { no_status_defaults } => {
            say(serde_saphyr::to_string(&crd::definition(!no_status_defaults))?.trim_end())?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "rollcall", &mut script);
            say(String::from_utf8(script)?.trim_end())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}

/// Each proxy takes a descriptor, and some container runtimes start a process with 1,024.
fn raise_file_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Resolves on SIGTERM or Ctrl-C. They are caught from the moment that this is called.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        })
    }
    #[cfg(not(unix))]
    Ok(async { _ = tokio::signal::ctrl_c().await })
}

/// A year at most, so that adding one to the present time cannot overflow.
pub(crate) fn duration(text: &str) -> Result<std::time::Duration, &'static str> {
    let parsed =
        humantime::parse_duration(text).ok().filter(|duration| duration.as_secs() <= 365 * 24 * 3600);
    parsed.ok_or("it must be a duration with its unit, such as 500ms, 30s or 2m, of at most a year")
}

/// Parses a cluster's DNS domain. A dot at either end is dropped.
fn cluster_domain(text: &str) -> Result<String, &'static str> {
    let domain = text.trim_matches('.').to_ascii_lowercase();
    let is_label =
        |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    domain.split('.').all(is_label).then_some(domain).ok_or("it must be a domain, such as cluster.local")
}
