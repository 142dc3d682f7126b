//! `rollcall wait`

mod files;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::ensure;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::Instant;

use super::{
    kinds,
    output::{Meter, Meters},
    reader::{Reader, Source},
    remote::NotYet,
    target,
};
use crate::{
    goal::{self, Goal, Step, Waiter},
    logging::describe,
    object::Name,
};

/// The first look gets this long however short the timeout, so that `--timeout 0` checks once.
const FIRST_LOOK: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "Exit status:
  0  done     3  invalid, or rejected by too many proxies     4  timed out     1  any other error

Examples:
  rollcall wait xds/checkout -n shop
  rollcall wait -f routes.yaml --threshold 0.99 --timeout 2m
  rollcall wait xds/checkout --for delete --server 127.0.0.1:18002")]
pub(super) struct Args {
    /// The objects; `KIND NAME.NAMESPACE` works too
    #[arg(value_name = "KIND/NAME", required_unless_present = "filename")]
    objects: Vec<String>,
    /// Wait for the objects in this file or directory; - is standard input
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// The namespace [default: the kubeconfig's, or default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// What to wait for; delete needs --server
    #[arg(long = "for", value_enum, default_value = "distribution", value_name = "EVENT")]
    event: Event,
    /// The share of proxies that is enough, above 0 and up to 1
    #[arg(long, default_value = "1", value_name = "SHARE", value_parser = goal::share)]
    threshold: f64,
    /// How long to wait
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = super::duration)]
    timeout: Duration,
    /// Wait for this generation or a later one [default: the one that the object has now]
    #[arg(long, value_name = "N")]
    generation: Option<i64>,
    /// Wait for just this proxy, as NAMESPACE/ID or ID; needs --server
    #[arg(long, value_name = "ID")]
    proxy: Option<String>,
    /// Succeed if the object reaches no proxy at all
    #[arg(long)]
    allow_empty: bool,
    /// Fail if validation has any finding, even a warning
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Event {
    Distribution,
    Delete,
}

/// How a wait ended. The numbers are the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Done = 0,
    Failed = 3,
    TimedOut = 4,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let started = Instant::now();
    let deletion = args.event == Event::Delete;
    ensure!(
        args.source.server.is_some() || !(deletion || args.proxy.is_some()),
        "--for delete and --proxy need what only the server knows: add --server, such as --server 127.0.0.1:18002"
    );
    let reader = args.source.reader().await?;
    let mut documents = Vec::new();
    for path in &args.filename {
        documents.extend(files::read(path)?);
    }
    let in_files = documents.iter().filter_map(files::qualified_kind);
    kinds::learn(&reader, kinds::named(&args.objects).chain(in_files), args.timeout).await?;
    let mut names = target::parse(&args.objects, args.namespace.as_deref(), reader.default_namespace())?;
    let in_files =
        files::names_in(&documents, args.namespace.as_deref().unwrap_or(reader.default_namespace()))?;
    names.extend(files::tracked(&reader, in_files).await);
    names.sort();
    names.dedup();
    ensure!(!names.is_empty(), "the files hold no object of a kind that rollcall tracks");

    let goal = Goal {
        deletion,
        threshold: args.threshold,
        generation: args.generation,
        allow_empty: args.allow_empty,
        strict: args.strict,
    };
    let meters = Meters::new();
    let wait = |name| {
        wait_for(
            &reader,
            name,
            goal.clone(),
            args.proxy.as_deref(),
            (started, args.timeout),
            meters.add(&label(name)),
        )
    };
    let mut waits: FuturesUnordered<_> = names.iter().map(wait).collect();
    let mut end = End::Done;
    while end != End::Failed
        && let Some(ended) = waits.next().await.transpose()?
    {
        end = if ended == End::Done { end } else { ended };
    }
    Ok(ExitCode::from(end as u8))
}

fn label(name: &Name) -> String {
    format!("{}/{}", name.kind.name.to_lowercase(), name.name)
}

pub(super) async fn wait_for(
    reader: &Reader,
    name: &Name,
    goal: Goal,
    proxy: Option<&str>,
    (started, timeout): (Instant, Duration),
    mut meter: Meter,
) -> anyhow::Result<End> {
    let (first_look_ends, ends) = (Instant::now() + FIRST_LOOK, started + timeout);
    let mut waiter = Waiter::new(goal);
    let mut reads = reader.follow(name, proxy);
    // The last thing seen, as a timeout would put it.
    let mut last: Option<String> = None;
    let limit = |last: &Option<String>| if last.is_none() { ends.max(first_look_ends) } else { ends };
    while let Ok(Some(read)) = tokio::time::timeout_at(limit(&last), reads.next()).await {
        let (view, step) = match read {
            Ok(view) => {
                let step = waiter.judge(view.as_ref());
                (view, step)
            }
            // What has never answered is more likely a mistake than an outage.
            Err(error) if last.is_none() && !error.is::<NotYet>() => return Err(error),
            Err(error) => (None, Step::Waiting(format!("{}.", describe(&error)))),
        };
        match step {
            Step::Done(message) => return Ok(meter.finish(true, &message).map(|()| End::Done)?),
            Step::Failed(message) => return Ok(meter.finish(false, &message).map(|()| End::Failed)?),
            Step::Waiting(message) => {
                meter.show(view.as_ref().and_then(|view| view.progress), &message)?;
                let laggards = view.map(|view| goal::laggards(&view, &message)).unwrap_or_default();
                last = Some(message + &laggards);
            }
        }
    }
    let last = last.unwrap_or_else(|| "Nothing answered.".to_owned());
    meter.finish(false, &format!("Timed out after {}. {last}", humantime::format_duration(timeout)))?;
    Ok(End::TimedOut)
}
