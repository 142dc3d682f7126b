//! `rollcall status`

mod render;

use anyhow::{Context as _, ensure};
use futures::{StreamExt, stream};
use http::StatusCode;

pub(super) use self::render::overview;
use self::render::{Printer, details};
use super::{
    kinds,
    output::{Format, say},
    reader::{News, Reader, Source},
    remote::Forbidden,
    target,
};
use crate::{
    cluster,
    object::{Kind, Name, XDS_CONFIG},
    view::View,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rollcall status -A                                Every object in the cluster
  rollcall status xds/checkout -n shop              One object, with who is behind and why
  rollcall status --server 127.0.0.1:18002 --watch  Follow a server that runs with --dir")]
pub(super) struct Args {
    /// A kind, such as xds, or one object, such as xds/checkout
    #[arg(value_name = "KIND[/NAME]", num_args = 0..=2)]
    what: Vec<String>,
    /// The namespace [default: the kubeconfig's, or default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Show every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[arg(short, long, value_enum, default_value = "table", value_name = "FORMAT")]
    output: Format,
    /// Go on, and print each change
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    source: Source,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let reader = args.source.reader().await?;
    kinds::learn(&reader, kinds::named(&args.what), std::time::Duration::ZERO).await?;
    let default = reader.default_namespace();
    let kinds: Vec<_> = match &args.what[..] {
        [] => Kind::all().collect(),
        [kind] if !kind.contains('/') => vec![target::kind(kind)?],
        words => {
            let names = target::parse(words, args.namespace.as_deref(), default)?;
            ensure!(names.len() == 1 && !args.all_namespaces, "name one object, with its namespace in -n");
            return show_one(&args, &reader, &names[0]).await;
        }
    };
    let namespace = (!args.all_namespaces).then(|| args.namespace.as_deref().unwrap_or(default));
    namespace.map(|namespace| target::name(&XDS_CONFIG, namespace, namespace)).transpose()?;

    let mut lists = Vec::new();
    let mut refusal = None;
    for &kind in &kinds {
        match reader.list(kind, namespace).await {
            Ok(listed) => lists.push(News::whole(kind, listed.into_iter().map(View::current).collect())),
            Err(error)
                if kinds.len() > 1
                    && (error.is::<Forbidden>()
                        || matches!(
                            cluster::status_code(&error),
                            Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN)
                        )) =>
            {
                refusal.get_or_insert((kind, error));
            }
            Err(error) => return Err(cluster::explain(kind, error)),
        }
    }
    // A cluster need not have every kind, nor a user the right to read them all.
    if let Some((kind, error)) = refusal.filter(|_| lists.is_empty()) {
        return Err(cluster::explain(kind, error));
    }
    let views: Vec<_> = lists.iter().flat_map(|list| &list.views).collect();
    let mut printer =
        Printer::new(args.output, args.all_namespaces, views.iter().any(|view| view.kind != XDS_CONFIG.name));
    if args.watch {
        let mut changes =
            stream::select_all(lists.iter().map(|list| reader.follow_all(list.kind, namespace)));
        printer.print_changes(lists)?;
        while let Some(news) = changes.next().await {
            printer.print_news(news)?;
        }
    } else if args.output == Format::Json {
        say(serde_json::to_string_pretty(&views)?)?;
    } else if views.is_empty() {
        eprintln!(
            "No objects{}.",
            namespace.map(|name| format!(" in namespace {name}; -A shows all")).unwrap_or_default()
        );
    } else {
        printer.print_changes(lists)?;
    }
    Ok(())
}

async fn show_one(args: &Args, reader: &Reader, name: &Name) -> anyhow::Result<()> {
    // A server that cannot confirm the generation still has something worth showing.
    let view = match reader.get(name, true, None).await {
        Ok(view) => view,
        Err(_) => reader.get(name, false, None).await?,
    };
    let view = view
        .with_context(|| format!("there is no {name}; `rollcall status -A` lists what there is"))?
        .current();
    if args.watch {
        let mut printer = Printer::new(args.output, false, false);
        printer.print_changes(vec![News::whole(name.kind, vec![view])])?;
        let mut changes = reader.follow(name, None);
        while let Some(change) = changes.next().await {
            printer.print_news(change.map(|seen| News::whole(name.kind, Vec::from_iter(seen))))?;
        }
        return Ok(());
    }
    Ok(say(if args.output == Format::Json { serde_json::to_string_pretty(&view)? } else { details(&view) })?)
}
