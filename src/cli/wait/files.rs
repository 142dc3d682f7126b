//! The objects that `wait -f` waits for.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context as _, ensure};
use futures::{StreamExt, stream};
use http::StatusCode;
use kube::Client;

use super::{
    choice,
    choice::{Choice, Tracking},
};
use crate::{
    cli::{kinds, kinds::Served, output::plain, reader::Reader, retry::Retry, target},
    kubernetes,
    model::{
        gateway_kinds::{GATEWAY, HTTP_ROUTE},
        object::{Kind, Name, SECRET},
        source::Source,
        status::Reason,
        view::View,
    },
    server::track::Announced,
    validation::{manifest, manifest::Document},
};

const PARALLEL_REQUESTS: usize = 8;

pub(super) fn read(path: &Path) -> anyhow::Result<Vec<Document>> {
    if path == Path::new("-") {
        return Ok(manifest::read_from(std::io::stdin(), path)?);
    }
    let files =
        manifest::files(path)?.iter().map(|file| manifest::read(file)).collect::<Result<Vec<_>, _>>()?;
    Ok(files.into_iter().flatten().collect())
}

/// The objects of one kind in the files.
struct Batch<'a> {
    kind: &'a str,
    group: &'a str,
    documents: Vec<&'a Document>,
    /// The namespace for the objects that name none.
    namespace: &'a str,
}

impl Batch<'_> {
    /// As `Kind.group`.
    fn qualified(&self) -> String {
        if self.group.is_empty() { self.kind.to_owned() } else { format!("{}.{}", self.kind, self.group) }
    }

    fn known(&self) -> Option<&'static Kind> {
        let secret = self.documents[0].is_served_secret().then_some(&SECRET);
        secret.or_else(|| Kind::all().find(|kind| kind.name == self.kind && kind.group == self.group))
    }

    fn names(&self, kind: &'static Kind) -> anyhow::Result<Vec<Name>> {
        let name = |document: &&Document| {
            target::name(kind, document.namespace.as_deref().unwrap_or(self.namespace), &document.name)
        };
        self.documents.iter().map(name).collect()
    }

    fn is_skipped(&self, skip: &[String], served: &[Served]) -> bool {
        let qualified = self.qualified();
        let definition = kinds::find(served, &qualified).filter(|_| !self.group.is_empty());
        let definition =
            definition.map(|kind| kind.definition.clone()).or(self.known().map(Kind::definition));
        skip.iter().any(|name| {
            [self.kind, &qualified].iter().any(|own| own.eq_ignore_ascii_case(name))
                || definition.as_ref().is_some_and(|definition| definition.answers_to(name))
        })
    }

    /// Whether only the cluster or the server can say if it is tracked.
    fn is_in_question(&self) -> bool {
        choice::is_custom(self.group)
            && self.known().is_none_or(|kind| matches!(kind.source, Source::Report | Source::GatewayApi))
    }
}

/// The objects in the files that have to be waited for. Each of the others is reported as skipped.
pub(super) async fn awaited(
    reader: &Reader,
    documents: &[Document],
    namespace: &str,
    skip: &[String],
    retry: Retry,
) -> anyhow::Result<Vec<Name>> {
    let mut batches = BTreeMap::new();
    for document in documents {
        let (kind, group) =
            (&*document.kind, document.api_version.split_once('/').map_or("", |(group, _)| group));
        let batch = batches.entry((kind, group, document.is_served_secret())).or_insert(Batch {
            kind,
            group,
            documents: Vec::new(),
            namespace,
        });
        batch.documents.push(document);
    }
    let in_question = batches.values().filter(|batch| batch.is_in_question() && !batch.is_skipped(skip, &[]));
    let in_question: Vec<_> = in_question.map(Batch::qualified).collect();
    let mut of_server = Vec::new();
    let (served, announced) = match reader {
        _ if in_question.is_empty() => (Vec::new(), None),
        Reader::Server(_) => {
            of_server = kinds::learn(reader, in_question.into_iter(), retry).await?;
            (Vec::new(), None)
        }
        Reader::Cluster(client) => {
            let names: Vec<_> = in_question.iter().map(String::as_str).collect();
            (retry.run(|| kinds::discover(client, &names)).await?, announcements(client, retry).await?)
        }
    };

    let (mut names, mut refusals) = (Vec::new(), Vec::new());
    for batch in batches.values() {
        let choice = if batch.is_skipped(skip, &served) {
            Choice::Skip("--skip names its kind")
        } else {
            let tracking = match reader {
                Reader::Cluster(_) if batch.is_in_question() => {
                    tracking_in_cluster(reader, batch, &served, announced.as_ref(), retry).await?
                }
                Reader::Cluster(_) if batch.known() == Some(&SECRET) => Tracking::NoStatus,
                _ if batch.known().is_some_and(|kind| is_tracked(kind, &of_server)) => Tracking::Tracked,
                _ => Tracking::Untracked,
            };
            choice::choose(batch.group, batch.kind, tracking)
        };
        let kind = plain(batch.kind);
        match choice {
            Choice::Await | Choice::AwaitUnsure => {
                names.extend(batch.names(batch.known().context("a tracked kind is not known")?)?);
                if choice == Choice::AwaitUnsure {
                    eprintln!(
                        "Waiting for each {kind}, since no server's list of kinds can be read. If rollcall does \
                         not track that kind, add --skip {kind}."
                    );
                }
            }
            Choice::Skip(why) => {
                for document in &batch.documents {
                    eprintln!("Not waiting for {}: {why}.", label(document));
                }
            }
            Choice::Refuse(why) => {
                let first = label(batch.documents[0]);
                refusals.push(format!("{first} {why}; to go on without its kind, add --skip {kind}"));
            }
        }
    }
    ensure!(refusals.is_empty(), refusals.join(". "));
    Ok(names)
}

/// A server that follows Istio too does not name Gateway API's Gateway, which it tracks whenever it tracks routes.
fn is_tracked(kind: &'static Kind, of_server: &[&'static Kind]) -> bool {
    kind.source != Source::GatewayApi
        || of_server.contains(&kind)
        || (kind == GATEWAY && of_server.contains(&HTTP_ROUTE))
}

fn label(Document { kind, namespace, name, .. }: &Document) -> String {
    let namespace = namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
    plain(&format!("{kind} {namespace}{name}"))
}

/// `None` if no server has announced its kinds, or this user may not read the announcements.
async fn announcements(client: &Client, retry: Retry) -> anyhow::Result<Option<Announced>> {
    match retry.run(|| Announced::read(client)).await {
        Err(error) if kubernetes::status_code(&error) == Some(StatusCode::FORBIDDEN) => Ok(None),
        announced => announced.context("cannot read which kinds the servers track"),
    }
}

/// Whether rollcall tracks the batch's kind, by what the cluster shows. A kind with a status is also made known to
/// [`Kind::find`].
async fn tracking_in_cluster(
    reader: &Reader,
    batch: &Batch<'_>,
    served: &[Served],
    announced: Option<&Announced>,
    retry: Retry,
) -> anyhow::Result<Tracking> {
    let Some(Served { definition, has_status }) = kinds::find(served, &batch.qualified()) else {
        // Without its CRD, nothing says what its plural is.
        let may_be_tracked = announced.is_none_or(|announced| announced.has_group(batch.group));
        return Ok(if may_be_tracked { Tracking::NotInstalled } else { Tracking::Untracked });
    };
    let is_announced = announced.map(|announced| announced.has(&definition.plural, &definition.group));
    if !has_status {
        return Ok(if is_announced == Some(true) { Tracking::NoStatus } else { Tracking::Untracked });
    }
    let kind = definition.clone().learn()?;
    Ok(match is_announced {
        Some(true) => Tracking::Tracked,
        _ if has_verdict(reader, &batch.names(kind).unwrap_or_default(), retry).await? => Tracking::Tracked,
        Some(false) => Tracking::Untracked,
        None => Tracking::Unknown,
    })
}

/// Whether any of these objects has rollcall's `Reconciled`.
async fn has_verdict(reader: &Reader, names: &[Name], retry: Retry) -> anyhow::Result<bool> {
    let reads = stream::iter(names).map(|name| retry.run(move || reader.get(name, true, None)));
    let mut reads = reads.buffer_unordered(PARALLEL_REQUESTS);
    while let Some(read) = reads.next().await {
        let view = match read {
            // A pipeline need not have any right to kinds that it does not wait for.
            Err(error) if kubernetes::status_code(&error) == Some(StatusCode::FORBIDDEN) => continue,
            read => read?.seen.into_view(),
        };
        let condition = view.as_ref().and_then(View::reconciled);
        if condition
            .is_some_and(|condition| condition.generation > 0 && Reason::parse(condition.reason).is_some())
        {
            return Ok(true);
        }
    }
    Ok(false)
}
