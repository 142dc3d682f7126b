//! `rollcall status`

mod render;

use std::{slice, time::Duration};

use anyhow::{Context as _, ensure};
use futures::{StreamExt, stream};
use http::StatusCode;
use kube::core::Selector;

pub(super) use self::render::overview;
use self::render::{Printer, details};
use super::{
    follow::Follower,
    kinds,
    output::{Format, say},
    reader::{News, Reader, ReaderArgs, Scope},
    remote::Forbidden,
    retry,
    retry::Retry,
    target,
};
use crate::{
    kubernetes,
    model::{
        label_selector,
        object::{Kind, Name, XDS_CONFIG},
        view::View,
    },
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rollcall status -A                                Every object in the cluster
  rollcall status vs,dr -l app=checkout             Some kinds, by their labels
  rollcall status xds/checkout -n shop              One object, with who is behind and why
  rollcall status --server 127.0.0.1:18002 --watch  Follow a server that runs with --dir")]
pub(super) struct Args {
    /// Kinds, such as xds or vs,dr, or one object, such as xds/checkout
    #[arg(value_name = "KIND[/NAME]", num_args = 0..=2)]
    what: Vec<String>,
    /// The namespace [default: the kubeconfig's, or default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Show every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Show only the objects with these labels, such as app=web,tier!=db
    #[arg(short = 'l', long, value_parser = label_selector::parse)]
    selector: Option<Selector>,
    #[arg(short, long, value_enum, default_value = "table", value_name = "FORMAT")]
    output: Format,
    /// Go on, and print each change
    #[arg(short, long)]
    watch: bool,
    /// How long to go on trying a request that fails for now
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = super::duration)]
    timeout: Duration,
    #[command(flatten)]
    source: ReaderArgs,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let reader = args.source.reader().await?;
    let retry = Retry::Each(args.timeout);
    let unnamed = kinds::of_unknown_version().filter(|_| args.what.is_empty());
    kinds::learn(&reader, kinds::named(&args.what).chain(unnamed), retry).await?;
    let namespace =
        (!args.all_namespaces).then(|| args.source.namespace(args.namespace.as_deref())).transpose()?;
    let namespace = namespace.as_deref();
    let kinds: Vec<_> = match &args.what[..] {
        [] => Kind::all().collect(),
        [kinds] if !kinds.contains('/') => target::kinds(kinds)?,
        words => {
            ensure!(args.selector.is_none(), "-l goes with kinds, and not with the name of an object");
            let advice = "name one object, with its namespace in -n";
            let names = target::parse(words, args.namespace.as_deref(), namespace.context(advice)?)?;
            ensure!(names.len() == 1, advice);
            return show_one(&args, &reader, &names[0]).await;
        }
    };
    namespace.map(|namespace| target::name(&XDS_CONFIG, namespace, namespace)).transpose()?;

    let scope = Scope { namespace, selector: args.selector.as_ref(), fresh: false };
    let mut lists = Vec::new();
    let mut refusal = None;
    for &kind in &kinds {
        match retry.run(|| reader.list(kind, scope)).await {
            Ok(listed) => lists.push(News::whole(kind, listed.into_iter().map(View::current).collect())),
            Err(error)
                if args.what.is_empty()
                    && (error.is::<Forbidden>()
                        || matches!(
                            kubernetes::status_code(&error),
                            Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN)
                        )) =>
            {
                refusal.get_or_insert((kind, error));
            }
            Err(error) => return Err(kubernetes::explain(kind, error)),
        }
    }
    // A cluster need not have every kind, nor a user the right to read them all.
    if let Some((kind, error)) = refusal.filter(|_| lists.is_empty()) {
        return Err(kubernetes::explain(kind, error));
    }
    let views: Vec<_> = lists.iter().flat_map(|list| &list.views).collect();
    let mut printer =
        Printer::new(args.output, args.all_namespaces, views.iter().any(|view| view.kind != XDS_CONFIG.name));
    if args.watch {
        let mut changes = stream::select_all(lists.iter().map(|list| reader.follow_all(list.kind, scope)));
        printer.print_changes(lists)?;
        while let Some(news) = changes.next().await {
            printer.print_news(news)?;
        }
    } else if args.output == Format::Json {
        say(serde_json::to_string_pretty(&views)?)?;
    } else if views.is_empty() {
        eprintln!(
            "No objects{}{}.",
            if args.selector.is_some() { " with these labels" } else { "" },
            namespace.map(|name| format!(" in namespace {name}; -A shows all")).unwrap_or_default()
        );
    } else {
        printer.print_changes(lists)?;
    }
    Ok(())
}

async fn show_one(args: &Args, reader: &Reader, name: &Name) -> anyhow::Result<()> {
    let read = || async {
        match reader.get(name, true, None).await {
            // A server that cannot confirm the generation still has something worth showing.
            Err(error) if retry::is_busy_with_no_pause(&error) => reader.get(name, false, None).await,
            read => read,
        }
    };
    let view = Retry::Each(args.timeout)
        .run(read)
        .await?
        .seen
        .into_view()
        .with_context(|| format!("there is no {name}; `rollcall status -A` lists what there is"))?
        .current();
    if args.watch {
        let mut printer = Printer::new(args.output, false, false);
        printer.print_changes(vec![News::whole(name.kind, vec![view])])?;
        let follower = Follower::new(reader, None);
        let mut changes = follower.follow(slice::from_ref(name)).remove(0);
        while let Some(change) = changes.next().await {
            printer
                .print_news(change.map(|seen| News::whole(name.kind, Vec::from_iter(seen.into_view()))))?;
        }
        return Ok(());
    }
    Ok(say(if args.output == Format::Json { serde_json::to_string_pretty(&view)? } else { details(&view) })?)
}
