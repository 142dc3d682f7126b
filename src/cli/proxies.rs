//! `rollcall proxies`

use anyhow::ensure;

use super::{
    output::{Format, plain, say, table},
    reader::ReaderArgs,
    remote::Remote,
};
use crate::{
    model::text,
    rollout::ledger::query::Summary,
    server::api::proxies::{Proxies, Proxy},
};

/// The longest error under the table of all proxies, in bytes.
const ERROR_LIMIT: usize = 300;

#[derive(clap::Args)]
#[command(
    after_help = "Only the server knows its proxies. Without --server, this asks 127.0.0.1:18002. For a cluster:
  kubectl -n rollcall-system port-forward service/rollcall 18002

Examples:
  rollcall proxies                 Every proxy, those in trouble first
  rollcall proxies shop/web-2      One proxy, with what it lacks and why
  rollcall proxies -n shop -o json"
)]
pub(super) struct Args {
    /// One proxy, as NAMESPACE/ID, ID or ID.NAMESPACE
    id: Option<String>,
    /// Only the proxies of this namespace [default: all]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Show every namespace, as it does by default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[arg(short, long, value_enum, default_value = "table", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    source: ReaderArgs,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let remote = args.source.remote()?;
    let prefix = args.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
    let unsettled = match &args.id {
        Some(id) if id.starts_with(&prefix) => show_one(&remote, id, args.output).await?,
        Some(id) => show_one(&remote, &format!("{prefix}{id}"), args.output).await?,
        None => show_all(&remote, &prefix, args.output).await?,
    };
    if unsettled > 0 {
        eprintln!("It is not yet known who lacks {unsettled} of the objects; `rollcall status` says why.");
    }
    Ok(())
}

fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// Returns the number of unsettled objects, as `show_one` does.
async fn show_all(remote: &Remote, prefix: &str, format: Format) -> anyhow::Result<usize> {
    let Proxies { listing, unsettled } = remote.ask(&format!("/proxies?filter={}", encode(prefix))).await?;
    let proxies: Vec<_> = listing.items.into_iter().filter(|proxy| proxy.id.starts_with(prefix)).collect();
    if format == Format::Json {
        say(serde_json::to_string_pretty(&proxies)?)?;
    } else if proxies.is_empty() {
        let namespace = prefix.strip_suffix('/').map(|name| format!(" in namespace {}", plain(name)));
        eprintln!("No proxies{}.", namespace.unwrap_or_default());
    } else {
        let header = ["NAME", "SOURCE", "STATE", "PENDING", "BLOCKED", "REJECTED"].map(str::to_owned);
        let rows = proxies.iter().map(|proxy| {
            let counts = [proxy.pending, proxy.blocked, proxy.rejected].map(|count| count.to_string());
            [[proxy.id.clone(), proxy.sources.join(","), state(proxy)], counts].concat()
        });
        say(table([header.to_vec()].into_iter().chain(rows)))?;
        for (id, error) in proxies.iter().filter_map(|proxy| Some((&proxy.id, proxy.error.as_ref()?))) {
            say(format_args!("\n{} is refusing config: {}", plain(id), text::both_ends(error, ERROR_LIMIT)))?;
        }
    }
    Ok(unsettled)
}

async fn show_one(remote: &Remote, id: &str, format: Format) -> anyhow::Result<usize> {
    ensure!(!id.is_empty(), "the proxy's id is empty");
    let proxy: Proxy = remote.ask(&format!("/proxies/{}", encode(id))).await?;
    if format == Format::Json {
        say(serde_json::to_string_pretty(&proxy)?)?;
        return Ok(proxy.unsettled);
    }
    let Proxy { summary, objects, unsettled } = proxy;
    let head =
        [("Proxy:", summary.id.clone()), ("Source:", summary.sources.join(",")), ("State:", state(&summary))];
    let head = head.into_iter().chain(summary.error.clone().map(|error| ("Error:", error)));
    say(table(head.map(|(label, value)| vec![label.to_owned(), value])))?;
    if objects.items.is_empty() {
        say("\nNo object is known to reach it.")?;
        return Ok(unsettled);
    }
    let header = ["NAMESPACE", "NAME", "GENERATION", "STATE", "MESSAGE"].map(str::to_owned);
    let rows = objects.items.into_iter().map(|held| {
        let name = format!("{}/{}", held.object.kind.to_lowercase(), held.object.name);
        let (generation, state) = (held.object.generation.to_string(), held.state.as_str().to_owned());
        vec![held.object.namespace, name, generation, state, held.message.unwrap_or_default()]
    });
    say(format_args!("\n{}", table([header.to_vec()].into_iter().chain(rows))))?;
    Ok(unsettled)
}

fn state(proxy: &Summary) -> String {
    let draining = if proxy.draining > 0 { ",Draining" } else { "" };
    format!("{}{draining}{}", proxy.state.as_str(), if proxy.connected { "" } else { ",Disconnected" })
}
