//! Reads the cluster and the proxies' stats for the Gateway API source, whose logic is in `sources::gateway`.

pub(super) mod link;
mod pods;
mod stats;
mod watches;

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{Client, ResourceExt, api::DynamicObject};

use self::watches::News;
use super::{istio, shared_engine::SharedEngine, sources::Readiness};
use crate::{
    engine::Engine,
    kubernetes::relist::Change,
    model::{
        beacon::is_beacon,
        gateway_kinds::{GATEWAY, GATEWAY_CLASS, KINDS},
        object::Kind,
        source::Source,
    },
    sources::gateway::Settings,
};

const MAX_BATCH: usize = 256;
const NAMESPACES: &str = "namespaces";
const PODS: &str = "pods";

/// Returns the task that follows the objects whenever this replica leads. That never ends.
pub(super) fn start(
    shared: &Arc<SharedEngine>,
    client: &Client,
    istio: Option<&istio::Settings>,
    patience: Duration,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    if istio.is_none() {
        // This puts it before Istio's kind of the same name.
        GATEWAY.definition().learn()?;
    }
    let is_istio_read_only = istio.is_some_and(|istio| istio.observer.read_only);
    let settings = Settings { patience, follows_istio: istio.is_some(), is_istio_read_only };
    shared.update(|engine, _| engine.gateway_api_mut().reset(Some(settings)));
    let (shared, client) = (shared.clone(), client.clone());
    Ok(async move {
        let follow = || async { _ = tokio::join!(follow_cluster(&shared, &client), stats::run(&shared)) };
        shared.follow_while_leading(Source::GatewayApi, Readiness::Loading, follow).await;
    })
}

async fn follow_cluster(shared: &SharedEngine, client: &Client) {
    let mut batches = pin!(watches::all(client).ready_chunks(MAX_BATCH));
    let plurals = KINDS.iter().chain([&GATEWAY_CLASS]).map(|kind| kind.plural);
    let mut cluster =
        Cluster { unlisted: plurals.chain([NAMESPACES, PODS]).collect(), classes: BTreeMap::new() };
    while let Some(batch) = batches.next().await {
        shared.update(|engine, now| {
            for news in batch {
                cluster.take(news, engine, now);
            }
            if cluster.unlisted.is_empty() {
                engine.gateway_api_mut().set_loaded(now);
            }
        });
        if cluster.unlisted.is_empty() {
            shared.sources.set_readiness(Source::GatewayApi, Readiness::Loaded);
        }
    }
}

struct Cluster {
    /// The plurals of what has yet to be listed once.
    unlisted: Vec<&'static str>,
    /// The name and the controller of each class, by UID.
    classes: BTreeMap<String, (String, String)>,
}

impl Cluster {
    fn take(&mut self, news: News, engine: &mut Engine, now: Instant) {
        let listed = match &news {
            News::Object(kind, change) if matches!(**change, Change::ListEnded(_)) => Some(kind.plural),
            News::Namespace(change) if matches!(**change, Change::ListEnded(_)) => Some(NAMESPACES),
            News::Pod(change) if matches!(**change, Change::ListEnded(_)) => Some(PODS),
            _ => None,
        };
        self.unlisted.retain(|plural| Some(*plural) != listed);
        match news {
            News::Object(kind, change) if *kind == GATEWAY_CLASS => self.take_class(*change, engine),
            News::Object(kind, change) => take_object(kind, *change, engine, now),
            News::Pod(change) => pods::take(*change, engine.gateway_api_mut(), now),
            News::Namespace(change) => {
                let source = engine.gateway_api_mut();
                match *change {
                    Change::ListStarted => {}
                    Change::Applied(it) => source.put_namespace(it.name_any(), Some(it.labels().clone())),
                    Change::Deleted(it) => source.put_namespace(it.name_any(), None),
                    Change::ListEnded(listed) => source.keep_namespaces(|name| listed.contains(name)),
                }
            }
        }
    }

    fn take_class(&mut self, change: Change<DynamicObject, String>, engine: &mut Engine) {
        match change {
            Change::ListStarted => {}
            Change::Applied(class) => {
                let controller = class.data["spec"]["controllerName"].as_str().unwrap_or_default().to_owned();
                self.classes.insert(class.uid().unwrap_or_default(), (class.name_any(), controller));
            }
            Change::Deleted(class) => _ = self.classes.remove(&class.uid().unwrap_or_default()),
            Change::ListEnded(listed) => self.classes.retain(|uid, _| listed.contains(uid)),
        }
        engine.gateway_api_mut().set_classes(&self.classes.values().cloned().collect());
    }
}

fn take_object(
    kind: &'static Kind,
    change: Change<DynamicObject, String>,
    engine: &mut Engine,
    now: Instant,
) {
    match change {
        Change::ListStarted => engine.start_listing(kind),
        Change::Applied(object) if is_beacon(&object) => {}
        Change::Applied(object) => engine.put_gateway_object(kind, &object, now),
        Change::Deleted(object) => engine.delete_gateway_object(&object.uid().unwrap_or_default(), now),
        Change::ListEnded(listed) => engine.finish_gateway_listing(kind, &listed, now),
    }
}
