//! The watches of the Gateway API source. A kind whose CRD is missing has no objects, and is asked for again.

use std::{collections::HashSet, future::ready, time::Duration};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher,
};

use super::pods;
use crate::{
    kubernetes::{
        self,
        relist::{Change, keyed_by},
    },
    model::{
        gateway_kinds::{GATEWAY_CLASS, KINDS, with_alpha_versions},
        object::{Definition, Kind},
    },
};

const CRD_POLL: Duration = Duration::from_secs(4);
const PAGE_SIZE: u32 = 200;
const ALPHA_VERSIONS: [&str; 2] = ["v1alpha3", "v1alpha2"];

pub(super) enum News {
    /// Keyed by UID, as the Pods are.
    Object(&'static Kind, Box<Change<DynamicObject, String>>),
    Namespace(Box<Change<Namespace, String>>),
    Pod(Box<Change<Pod, String>>),
}

pub(super) fn all(client: &Client) -> impl Stream<Item = News> + use<> {
    let watch = kubernetes::watch(Api::<Namespace>::all(client.clone()), config());
    let namespaces = kubernetes::log_failures(watch, "watching the namespaces", anyhow::Error::from);
    let others = [
        keyed_by(namespaces, ResourceExt::name_any).map(|it| News::Namespace(Box::new(it))).boxed(),
        pods::follow(client, config()).map(|it| News::Pod(Box::new(it))).boxed(),
    ];
    stream::select_all(
        KINDS.iter().chain([&GATEWAY_CLASS]).map(|kind| objects_of(client, kind)).chain(others),
    )
}

fn config() -> watcher::Config {
    watcher::Config::default().page_size(PAGE_SIZE)
}

fn objects_of(client: &Client, kind: &'static Kind) -> BoxStream<'static, News> {
    let client = client.clone();
    let attempts = stream::repeat(()).then(move |()| {
        let client = client.clone();
        async move {
            let older = ALPHA_VERSIONS.into_iter().filter(|_| with_alpha_versions().contains(kind));
            for version in [kind.version].into_iter().chain(older) {
                if let (Some(first), rest) = until_unserved(&client, kind, version).into_future().await {
                    let kind = at_version(kind, version);
                    return stream::iter([first])
                        .chain(rest)
                        .map(move |it| News::Object(kind, Box::new(it)))
                        .boxed();
                }
            }
            let none = News::Object(kind, Box::new(Change::ListEnded(HashSet::new())));
            let pause = stream::once(tokio::time::sleep(CRD_POLL)).filter_map(|()| ready(None));
            stream::iter([none]).chain(pause).boxed()
        }
    });
    attempts.flatten().boxed()
}

/// Status patches and fresh reads have to use the version that the cluster serves.
fn at_version(kind: &'static Kind, version: &str) -> &'static Kind {
    let definition = Definition { version: version.to_owned(), ..kind.definition() };
    with_alpha_versions().contains(kind).then(|| definition.learn().ok()).flatten().unwrap_or(kind)
}

/// It ends as soon as the cluster does not serve that version.
fn until_unserved(
    client: &Client,
    kind: &'static Kind,
    version: &str,
) -> BoxStream<'static, Change<DynamicObject, String>> {
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(kind.group, version, kind.name),
        kind.plural,
    );
    let watch = kubernetes::watch(Api::<DynamicObject>::all_with(client.clone(), &resource), config()).take_while(|event| {
        ready(!matches!(event, Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404))
    });
    let explain = move |error| anyhow::Error::from(error).context(kind.name);
    let events = kubernetes::log_failures(watch, "watching a kind of Gateway API", explain);
    keyed_by(events, |object| object.uid().unwrap_or_default()).boxed()
}
