//! `rollcall wait`

mod choice;
mod files;
mod one;
mod selection;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{bail, ensure};
use futures::{StreamExt, stream::FuturesUnordered};
use kube::core::Selector;
use tokio::time::Instant;

use self::one::timed_out;
pub(super) use self::one::{End, Waits};
use super::{
    follow::Follower,
    kinds,
    output::{Meters, plain, say},
    reader::{Reader, ReaderArgs, Scope},
    retry,
    retry::Retry,
    target,
};
use crate::{
    logging::describe,
    model::{
        label_selector,
        object::{Name, XDS_CONFIG},
    },
    rollout::{goal, goal::Goal},
};

#[derive(clap::Args)]
#[command(after_help = "Exit status:
  0  done     3  invalid, or rejected by too many proxies     4  timed out     1  any other error

Examples:
  rollcall wait xds/checkout -n shop
  rollcall wait -f routes.yaml --threshold 0.99 --timeout 2m
  rollcall wait vs,dr -l app=checkout -o json
  rollcall wait secret/edge-tls --server 127.0.0.1:18002
  rollcall wait xds/checkout --for drain --timeout 11m
  rollcall wait xds/checkout --for delete --server 127.0.0.1:18002")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
pub(super) struct Args {
    /// The objects, or with --all or -l their kinds; `KIND NAME.NAMESPACE` works too
    #[arg(value_name = "KIND/NAME", required_unless_present = "filename")]
    objects: Vec<String>,
    /// Wait for the objects in this file or directory; - is standard input
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Do not wait for the objects of this kind in the files; may be repeated
    #[arg(long, value_name = "KIND", requires = "filename")]
    skip: Vec<String>,
    /// Wait for every object of the kinds
    #[arg(long, group = "selection", conflicts_with = "filename")]
    all: bool,
    /// Wait for the objects of the kinds that have these labels, such as app=web,tier!=db
    #[arg(short = 'l', long, group = "selection", conflicts_with = "filename", value_parser = label_selector::parse)]
    selector: Option<Selector>,
    /// With --all or -l, look in every namespace
    #[arg(short = 'A', long, requires = "selection", conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Print the objects as they were last seen, and the progress on standard error
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Output>,
    /// The namespace [default: the kubeconfig's, or default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// What to wait for; drain also waits until no listener uses earlier config, and delete needs --server
    #[arg(long = "for", value_enum, default_value = "distribution", value_name = "EVENT")]
    event: Event,
    /// With --for delete, succeed if the server has never seen the object or the proxy
    #[arg(long)]
    ignore_not_found: bool,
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
    source: ReaderArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Event {
    Distribution,
    Drain,
    Delete,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let started = Instant::now();
    let deletion = args.event == Event::Delete;
    ensure!(
        args.source.server.is_some() || !(deletion || args.proxy.is_some()),
        "--for delete and --proxy need what only the server knows: add --server, such as --server 127.0.0.1:18002"
    );
    let drain = args.event == Event::Drain;
    ensure!(
        args.source.server.is_some() || !drain || args.threshold >= 1.0,
        "only the server knows how many proxies drain: add --server, or leave out --threshold"
    );
    ensure!(deletion || !args.ignore_not_found, "--ignore-not-found goes with --for delete");
    ensure!(
        !deletion || !(args.all || args.selector.is_some()),
        "--for delete needs names or -f, since a list has no deleted objects"
    );
    let reader = args.source.reader().await?;
    let names = match names(&args, &reader, Retry::Until(started + args.timeout)).await {
        Err(error) if retry::pause_after(&error).is_some() => {
            eprintln!("{}", timed_out(args.timeout, &format!("{}.", describe(&error))));
            return Ok(ExitCode::from(End::TimedOut as u8));
        }
        names => names?,
    };

    if let Some(name) = names.iter().find(|name| drain && *name.kind != XDS_CONFIG) {
        bail!(
            "--for drain works only for XdsConfigs, since rollcall cannot see what the proxies of {} drain; \
             with -f, add --skip {}",
            plain(&label(name)),
            name.kind.name
        );
    }

    let goal = Goal {
        deletion,
        drain,
        ignore_not_found: args.ignore_not_found,
        proxy: args.proxy.clone(),
        threshold: args.threshold,
        generation: args.generation,
        allow_empty: args.allow_empty,
        strict: args.strict,
    };
    let meters = if args.output.is_some() { Meters::on_stderr() } else { Meters::new() };
    let follower = Follower::new(&reader, args.proxy.as_deref());
    let all = Waits::new(&follower, goal, started, args.timeout);
    let waits = names.iter().zip(follower.follow(&names)).map(|(name, reads)| {
        let namespace = if args.all_namespaces && name.kind.namespaced {
            format!("{} ", name.namespace)
        } else {
            String::new()
        };
        all.wait_for(name, reads, meters.add(&(namespace + &label(name))))
    });
    let mut waits: FuturesUnordered<_> = waits.collect();
    let mut end = End::Done;
    while matches!(end, End::Done | End::TimedOut)
        && let Some(ended) = waits.next().await.transpose()?
    {
        end = if ended == End::Done { end } else { ended };
    }
    if let Some(Output::Json) = args.output {
        say(serde_json::to_string_pretty(&all.views())?)?;
    }
    Ok(ExitCode::from(end as u8))
}

/// The objects to wait for.
async fn names(args: &Args, reader: &Reader, retry: Retry) -> anyhow::Result<Vec<Name>> {
    let mut documents = Vec::new();
    for path in &args.filename {
        documents.extend(files::read(path)?);
    }
    let namespace = args.source.namespace(args.namespace.as_deref())?;
    let mut names = Vec::new();
    if !args.objects.is_empty() {
        kinds::learn(reader, kinds::named(&args.objects), retry).await?;
        names = if args.all || args.selector.is_some() {
            let namespace = (!args.all_namespaces).then_some(&*namespace);
            let scope = Scope { namespace, selector: args.selector.as_ref(), fresh: true };
            selection::names(reader, &args.objects, scope, retry).await?
        } else {
            target::parse(&args.objects, args.namespace.as_deref(), &namespace)?
        };
    }
    names.extend(files::awaited(reader, &documents, &namespace, &args.skip, retry).await?);
    names.iter().try_for_each(|name| reader.check_kind(name.kind))?;
    names.sort();
    names.dedup();
    ensure!(!names.is_empty(), "the files hold no object of a kind that rollcall tracks");
    Ok(names)
}

fn label(name: &Name) -> String {
    format!("{}/{}", name.kind.word(), name.name)
}
