//! Finds out about the kinds that are not built in, from a cluster's discovery or from a server.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use futures::{StreamExt, stream};
use kube::Client;

use super::{
    reader::Reader,
    remote::{NotYet, Remote},
};
use crate::{
    cluster,
    object::{Definition, Kind},
};

const PARALLEL_REQUESTS: usize = 8;
const POLL: Duration = Duration::from_millis(200);

/// The kinds among a command's words, as in `widget/a gadget/b` or `widget a`.
pub(super) fn named(words: &[String]) -> impl Iterator<Item = String> {
    let named = words.iter().enumerate().filter(|(at, word)| *at == 0 || word.contains('/'));
    named.filter_map(|(_, word)| word.split('/').next().map(str::to_owned))
}

/// Makes [`Kind::find`] know these kinds, if they exist, and all that a server tracks. A server that is
/// starting gets `patience`.
pub(super) async fn learn(
    reader: &Reader,
    names: impl Iterator<Item = String>,
    patience: Duration,
) -> anyhow::Result<()> {
    let names = names.collect();
    let found = match reader {
        Reader::Cluster(client) => in_cluster(client, &names).await?,
        Reader::Server(remote) => at_server(remote, &names, patience).await?,
    };
    found.into_iter().try_for_each(|kind| kind.learn().map(drop))
}

async fn at_server(
    remote: &Remote,
    names: &BTreeSet<String>,
    patience: Duration,
) -> anyhow::Result<Vec<Definition>> {
    let started = Instant::now();
    loop {
        match remote.kinds().await {
            // The command itself will meet the failure, and knows better what to make of it.
            Err(_) if names.iter().all(|name| Kind::find(name).is_some()) => return Ok(Vec::new()),
            Err(error) if error.is::<NotYet>() && started.elapsed() < patience => {
                tokio::time::sleep(POLL).await;
            }
            kinds => return kinds,
        }
    }
}

async fn in_cluster(client: &Client, names: &BTreeSet<String>) -> anyhow::Result<Vec<Definition>> {
    let mut unknown = Vec::new();
    for name in names {
        let is_known = match Kind::find(name) {
            // Without Istio, `gateway` means somebody else's.
            Some(kind) if !kind.owned && !kind.reported && !name.contains('.') => {
                resources(client, kind.group, kind.version).await.is_ok()
            }
            found => found.is_some(),
        };
        unknown.extend((!is_known).then_some(name.as_str()));
    }
    discover(client, &unknown).await
}

/// For each name, the first kind with a status subresource that answers to it, in kubectl's order.
pub(super) async fn discover(client: &Client, names: &[&str]) -> anyhow::Result<Vec<Definition>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let listed =
        cluster::in_time(client.list_api_groups()).await.context("cannot list the cluster's kinds")?;
    let is_wanted = |group: &str| names.iter().any(|name| !name.contains('.') || name.ends_with(group));
    // The group of a CRD has a dot.
    let groups = listed.groups.iter().filter(|group| group.name.contains('.') && is_wanted(&group.name));
    let versions = groups.flat_map(|group| group.versions.iter().map(|v| (&group.name, &v.version)));
    let reads =
        stream::iter(versions).map(async |(group, version)| (group, resources(client, group, version).await));
    let (mut kinds, mut failure) = (Vec::new(), None);
    for (group, read) in reads.buffered(PARALLEL_REQUESTS).collect::<Vec<_>>().await {
        match read {
            Ok(read) => kinds.extend(read),
            // A broken aggregated API must not get in the way of the others.
            Err(error) if names.iter().any(|name| name.ends_with(group)) => failure = Some(error),
            Err(_) => {}
        }
    }
    let found = names.iter().filter_map(|name| kinds.iter().find(|kind| kind.answers_to(name)));
    failure.map_or(Ok(found.cloned().collect()), Err)
}

async fn resources(client: &Client, group: &str, version: &str) -> anyhow::Result<Vec<Definition>> {
    let listed = cluster::in_time(client.list_api_group_resources(&format!("{group}/{version}"))).await;
    let all = listed.with_context(|| format!("cannot list the kinds of {group}"))?.resources;
    let has_status =
        |plural: &str| all.iter().any(|other| other.name.strip_suffix("/status") == Some(plural));
    let definitions = all.iter().filter(|resource| has_status(&resource.name)).map(|resource| Definition {
        kind: resource.kind.clone(),
        plural: resource.name.clone(),
        short_names: resource
            .short_names
            .iter()
            .flatten()
            .chain([&resource.singular_name])
            .cloned()
            .collect(),
        group: group.to_owned(),
        version: version.to_owned(),
        namespaced: resource.namespaced,
    });
    Ok(definitions.collect())
}
