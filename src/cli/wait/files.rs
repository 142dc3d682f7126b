//! The objects that `wait -f` waits for.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use kube::{Client, ResourceExt};

use crate::{
    cli::{reader::Reader, target},
    cluster,
    manifest::{self, Document},
    object::{Kind, Meta, Name},
    verdict::{
        Reason,
        conditions::{self, RECONCILED},
    },
};

/// A server has written a first status on a new object well within this long.
const FIRST_STATUS: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(200);

pub(super) fn read(path: &Path) -> anyhow::Result<Vec<Document>> {
    if path == Path::new("-") {
        return Ok(manifest::read_from(std::io::stdin(), path)?);
    }
    let files =
        manifest::files(path)?.iter().map(|file| manifest::read(file)).collect::<Result<Vec<_>, _>>()?;
    Ok(files.into_iter().flatten().collect())
}

/// As `Kind.group`. `None` for a group that no CRD can have.
pub(super) fn qualified_kind(document: &Document) -> Option<String> {
    let (group, _) = document.api_version.split_once('/').filter(|(group, _)| group.contains('.'))?;
    Some(format!("{}.{group}", document.kind))
}

pub(super) fn names_in(documents: &[Document], namespace: &str) -> anyhow::Result<Vec<Name>> {
    let known = documents.iter().filter_map(|document| {
        let kind = Kind::find(&qualified_kind(document)?)?;
        Some(target::name(kind, document.namespace.as_deref().unwrap_or(namespace), &document.name))
    });
    known.collect()
}

/// Of the objects in some files, those to wait for. A cluster does not say which kinds a server tracks,
/// so a kind counts if one of its objects here has our condition. If that leaves nothing, all do.
pub(super) async fn tracked(reader: &Reader, mut names: Vec<Name>) -> Vec<Name> {
    let Reader::Cluster(client) = reader else { return names };
    let looks = names.iter().filter(|name| name.kind.reported);
    let looks = looks.map(async |name| has_verdict(client, name).await.then_some(name.kind));
    let shown: Vec<_> = join_all(looks).await.into_iter().flatten().collect();
    let counts = |name: &Name| !name.kind.reported || shown.contains(&name.kind);
    if names.iter().any(counts) {
        for name in names.extract_if(.., |name| !counts(name)) {
            eprintln!("Not waiting for {name}: it has no status of rollcall's.");
        }
    }
    names
}

async fn has_verdict(client: &Client, name: &Name) -> bool {
    let (api, started) = (cluster::api(client, name.kind, Some(&name.namespace)), Instant::now());
    while let Ok(object) = cluster::in_time(api.get(&name.name)).await {
        let status = Meta::of(name.kind, &object).status;
        let reason = conditions::find(status.conditions(), RECONCILED).and_then(|c| c["reason"].as_str());
        if reason.and_then(Reason::parse).is_some() {
            return true;
        }
        // With a wide margin, since the two clocks may differ.
        let is_old = object
            .creation_timestamp()
            .is_some_and(|at| Timestamp::now().duration_since(at.0).as_secs() > 60);
        if is_old || started.elapsed() >= FIRST_STATUS {
            break;
        }
        tokio::time::sleep(POLL).await;
    }
    false
}
