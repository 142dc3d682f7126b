//! Finds out about the kinds that are not built in, from a cluster's discovery or from a server.

use std::collections::BTreeSet;

use anyhow::Context as _;
use futures::{StreamExt, stream};
use http::StatusCode;
use kube::Client;

use super::{reader::Reader, retry, retry::Retry};
use crate::{
    kubernetes,
    model::{
        gateway_kinds::with_alpha_versions,
        object::{Definition, Kind},
        source::Source,
    },
};

const PARALLEL_REQUESTS: usize = 8;

/// A kind that a cluster serves.
#[derive(Clone)]
pub(super) struct Served {
    pub(super) definition: Definition,
    pub(super) has_status: bool,
}

/// The kinds among a command's words, as in `widget/a gadget/b` or `widget a`.
pub(super) fn named(words: &[String]) -> impl Iterator<Item = String> {
    let named = words.iter().enumerate().filter(|(at, word)| *at == 0 || word.contains('/'));
    named.filter_map(|(_, word)| word.split('/').next()).flat_map(|kinds| kinds.split(',')).map(str::to_owned)
}

/// Makes [`Kind::find`] know these kinds, if they exist, and all that a server tracks. Returns those that a server
/// has named.
pub(super) async fn learn(
    reader: &Reader,
    names: impl Iterator<Item = String>,
    retry: Retry,
) -> anyhow::Result<Vec<&'static Kind>> {
    let names: BTreeSet<_> = names.collect();
    let client = match reader {
        Reader::Cluster(client) => client,
        Reader::Server(remote) => {
            let are_known = names.iter().all(|name| Kind::find(name).is_some());
            return match retry.run(|| remote.kinds()).await {
                // The command will meet the same failure itself, and can report it better.
                Err(error) if are_known && retry::pause_after(&error).is_none() => Ok(Vec::new()),
                kinds => kinds?.into_iter().map(Definition::learn).collect(),
            };
        }
    };
    let mut unknown = Vec::new();
    for name in &names {
        let is_known = match Kind::find(name) {
            // Without Istio, `gateway` means another group's kind.
            Some(kind) if kind.source == Source::Istio && !name.contains('.') => {
                !retry.run(|| resources(client, kind.group, kind.version)).await?.is_empty()
            }
            found => found.is_some_and(|kind| !with_alpha_versions().contains(kind)),
        };
        unknown.extend((!is_known).then_some(name.as_str()));
    }
    learn_from_cluster(client, &unknown, retry).await.map(|()| Vec::new())
}

/// The names of the built-in kinds whose version has to be learnt from the cluster.
pub(super) fn of_unknown_version() -> impl Iterator<Item = String> {
    with_alpha_versions().iter().map(Kind::resource)
}

/// Learns, for each name, the first kind with a status subresource that answers to it.
pub(super) async fn learn_from_cluster(client: &Client, names: &[&str], retry: Retry) -> anyhow::Result<()> {
    let served = retry.run(|| discover(client, names)).await?;
    let mut found = names.iter().filter_map(|name| find(&served, name).filter(|kind| kind.has_status));
    found.try_for_each(|kind| kind.definition.clone().learn().map(drop))
}

/// The first kind with this name, preferring one with a status subresource.
pub(super) fn find<'a>(served: &'a [Served], name: &str) -> Option<&'a Served> {
    served.iter().filter(|kind| kind.definition.answers_to(name)).min_by_key(|kind| !kind.has_status)
}

/// The kinds of every group that these names could mean, in kubectl's order.
pub(super) async fn discover(client: &Client, names: &[&str]) -> anyhow::Result<Vec<Served>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let listed =
        kubernetes::in_time(client.list_api_groups()).await.context("cannot list the cluster's kinds")?;
    let may_mean = |name: &str, group: &str| !name.contains('.') || name.ends_with(group);
    // The group of a CRD has a dot.
    let groups = (listed.groups.iter())
        .filter(|group| group.name.contains('.') && names.iter().any(|name| may_mean(name, &group.name)));
    let versions = groups.flat_map(|group| group.versions.iter().map(|v| (&group.name, &v.version)));
    let reads =
        stream::iter(versions).map(async |(group, version)| (group, resources(client, group, version).await));
    let (mut served, mut failures) = (Vec::new(), Vec::new());
    for (group, read) in reads.buffered(PARALLEL_REQUESTS).collect::<Vec<_>>().await {
        match read {
            Ok(read) => served.extend(read),
            Err(error) => failures.push((group, error)),
        }
    }
    // A broken aggregated API must not get in the way of a kind that was found elsewhere.
    let failure = failures.into_iter().find(|(group, error)| {
        kubernetes::status_code(error) == Some(StatusCode::TOO_MANY_REQUESTS)
            || names.iter().any(|name| may_mean(name, group) && find(&served, name).is_none())
    });
    failure.map_or(Ok(served), |(_, error)| Err(error))
}

async fn resources(client: &Client, group: &str, version: &str) -> anyhow::Result<Vec<Served>> {
    let all = match kubernetes::in_time(client.list_api_group_resources(&format!("{group}/{version}"))).await
    {
        Err(error) if kubernetes::status_code(&error) == Some(StatusCode::NOT_FOUND) => return Ok(Vec::new()),
        listed => listed.with_context(|| format!("cannot list the kinds of {group}"))?.resources,
    };
    let served = all.iter().filter(|resource| !resource.name.contains('/')).map(|resource| Served {
        has_status: all.iter().any(|other| other.name.strip_suffix("/status") == Some(&resource.name)),
        definition: Definition {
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
        },
    });
    Ok(served.collect())
}
