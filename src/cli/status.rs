//! `rollcall status`

use std::collections::HashMap;

use anyhow::{Context as _, ensure};
use futures::{StreamExt, stream};
use http::StatusCode;

use super::{
    kinds,
    output::{plain, say, table},
    reader::{Reader, Source},
    remote::Forbidden,
    target,
};
use crate::{
    cluster,
    logging::describe,
    object::{Kind, Name, XDS_CONFIG},
    text,
    view::View,
};

/// How many proxies the table of one object names. JSON has them all.
const LISTED_PROXIES: usize = 20;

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

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Json,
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

    let (mut views, mut present) = (Vec::new(), Vec::new());
    let mut refusal = None;
    for &kind in &kinds {
        match reader.list(kind, namespace).await {
            Ok(listed) => views.extend(listed.into_iter().map(View::current)),
            Err(error)
                if kinds.len() > 1
                    && (error.is::<Forbidden>()
                        || matches!(
                            cluster::status_code(&error),
                            Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN)
                        )) =>
            {
                refusal.get_or_insert((kind, error));
                continue;
            }
            Err(error) => return Err(cluster::explain(kind, error)),
        }
        present.push(kind);
    }
    // A cluster need not have every kind, nor a user the right to read them all.
    if let Some((kind, error)) = refusal.filter(|_| present.is_empty()) {
        return Err(cluster::explain(kind, error));
    }
    let mut printer = Printer::new(&args, views.iter().any(|view| view.kind != XDS_CONFIG.name));
    if args.watch {
        printer.print_changes(views)?;
        let mut changes =
            stream::select_all(present.into_iter().map(|kind| reader.follow_all(kind, namespace)));
        while let Some(views) = changes.next().await {
            printer.print_news(views)?;
        }
    } else if args.output == Format::Json {
        say(serde_json::to_string_pretty(&views)?)?;
    } else if views.is_empty() {
        eprintln!(
            "No objects{}.",
            namespace.map(|name| format!(" in namespace {name}; -A shows all")).unwrap_or_default()
        );
    } else {
        printer.print_changes(views)?;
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
        let mut printer = Printer::new(args, false);
        let mut changes = reader.follow(name, None);
        while let Some(change) = changes.next().await {
            printer.print_news(
                change.map(|seen| vec![seen.unwrap_or_else(|| View { deleted: true, ..view.clone() })]),
            )?;
        }
        return Ok(());
    }
    Ok(say(if args.output == Format::Json { serde_json::to_string_pretty(&view)? } else { details(&view) })?)
}

fn details(view: &View) -> String {
    let mut rows = vec![
        (
            "Object:",
            format!(
                "{} {}{}{}{}",
                view.kind,
                view.namespace,
                if view.namespace.is_empty() { "" } else { "/" },
                view.name,
                if view.deleted { " (deleted)" } else { "" }
            ),
        ),
        ("Generation:", view.generation.to_string()),
    ];
    for (label, said) in [("PassedValidation:", view.validation()), ("Reconciled:", view.reconciled())] {
        rows.extend(said.map(|said| (label, format!("{} ({}) {}", said.status, said.reason, said.message))));
    }
    rows.extend(view.source_error.clone().map(|error| ("Source error:", error)));
    if let Some(progress) = view.progress.filter(|_| !view.waiting_for.is_empty()) {
        let first = &view.waiting_for[..view.waiting_for.len().min(LISTED_PROXIES)];
        rows.push((
            "Waiting for:",
            text::names(first, progress.total.saturating_sub(progress.acked + progress.rejected)),
        ));
    }
    rows.extend(
        view.rejections
            .iter()
            .take(LISTED_PROXIES)
            .map(|r| ("Rejected by:", format!("{}: {}", r.proxy, r.error))),
    );
    table(rows.into_iter().map(|(label, value)| vec![label.to_owned(), value]))
}

/// A table of objects, as `kubectl get` shows them.
pub(super) fn overview(views: &[View]) -> String {
    table([header(false)].into_iter().chain(views.iter().map(|view| row(view, false, false))))
}

fn header(with_namespace: bool) -> Vec<String> {
    let all = ["NAMESPACE", "NAME", "GENERATION", "VALID", "RECONCILED", "PROXIES", "REASON"];
    all.into_iter().skip(usize::from(!with_namespace)).map(str::to_owned).collect()
}

fn row(view: &View, with_namespace: bool, with_kind: bool) -> Vec<String> {
    let or_dash = |text: Option<&str>| text.unwrap_or("-").to_owned();
    let reason = if view.deleted { Some("Deleted") } else { view.reconciled().map(|said| said.reason) };
    let all = [
        view.namespace.clone(),
        if with_kind { format!("{}/{}", view.kind.to_lowercase(), view.name) } else { view.name.clone() },
        view.generation.to_string(),
        or_dash(view.validation().map(|said| said.status)),
        or_dash(view.reconciled().filter(|_| !view.deleted).map(|said| said.status)),
        or_dash(view.progress.map(|progress| progress.to_string()).as_deref()),
        or_dash(reason) + if view.source_error.is_some() { " (source error)" } else { "" },
    ];
    all.into_iter().skip(usize::from(!with_namespace)).collect()
}

/// Prints each object when it differs from what was last printed of it.
struct Printer {
    format: Format,
    with_namespace: bool,
    with_kind: bool,
    printed: HashMap<String, View>,
    /// The widest cell so far of each column, which keeps later rows in line with the first.
    widest: Vec<String>,
    failing: bool,
}

impl Printer {
    fn new(args: &Args, with_kind: bool) -> Self {
        let (format, with_namespace) = (args.output, args.all_namespaces);
        Self {
            format,
            with_namespace,
            with_kind,
            printed: HashMap::new(),
            widest: Vec::new(),
            failing: false,
        }
    }

    fn print_news(&mut self, news: anyhow::Result<Vec<View>>) -> anyhow::Result<()> {
        let was_failing = std::mem::replace(&mut self.failing, news.is_err());
        match news {
            Ok(views) => self.print_changes(views)?,
            Err(error) if !was_failing => eprintln!("{}; trying again", describe(&error)),
            Err(_) => {}
        }
        Ok(())
    }

    fn print_changes(&mut self, views: Vec<View>) -> anyhow::Result<()> {
        let mut rows = Vec::new();
        for view in views.into_iter().map(View::current) {
            let cells = |view: &View| row(view, self.with_namespace, self.with_kind);
            let before = self.printed.insert(view.uid.clone(), view.clone());
            match self.format {
                Format::Json if before.as_ref() != Some(&view) => say(serde_json::to_string(&view)?)?,
                Format::Table if before.as_ref().map(cells) != Some(cells(&view)) => rows.push(cells(&view)),
                Format::Json | Format::Table => {}
            }
        }
        if rows.is_empty() {
            return Ok(());
        }
        let first = self.widest.is_empty();
        rows.insert(0, if first { header(self.with_namespace) } else { self.widest.clone() });
        let widest = |column: usize| {
            rows.iter().map(|row| plain(&row[column])).max_by_key(String::len).unwrap_or_default()
        };
        self.widest = (0..rows[0].len()).map(widest).collect();
        Ok(table(rows).lines().skip(usize::from(!first)).try_for_each(say)?)
    }
}
