//! Makes, raises and removes the beacons. All relays of an Envoy Gateway share them, and need not know of each other.

mod manifests;

use std::{collections::BTreeSet, sync::OnceLock, time::Duration};

use anyhow::{Context as _, bail, ensure};
use futures::TryStreamExt;
use http::StatusCode;
use k8s_openapi::{api::rbac::v1::ClusterRole, jiff::Timestamp};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::json;
use tokio::sync::{OnceCell, watch};

use self::manifests::{CONTROLLER_LABEL, backend_resources, route_name, short_hash};
use crate::{
    kubernetes::{self, Access, MANAGER, in_time},
    logging::{Outage, describe},
    model::{
        beacon::{BEACON, BEACON_LABEL, is_beacon},
        gateway_kinds::{BEACON_ANNOTATION, ENVOY_GROUP, HTTP_ROUTE},
        proto::relay::Beacon,
    },
    sources::relay::messages::parse_number,
};

/// The `ClusterRole` that the patch installs. It owns the beacons, so they go when the patch is undone.
const OWNER: &str = "rollcall-relay";
const ATTEMPTS: usize = 5;
const SWEEP_RETRY: Duration = Duration::from_secs(10);

pub(super) struct Beacons {
    access: Access,
    /// It is made at its first use, so that the relay starts without an API server.
    client: OnceCell<Client>,
    /// A hash of the controller's name.
    controller: OnceLock<String>,
    writing: Outage,
    sweeping: Outage,
}

impl Beacons {
    pub(super) fn new(access: Access) -> Self {
        let [writing, sweeping] = ["writing a beacon", "removing beacons"].map(Outage::new);
        Self { access, client: OnceCell::new(), controller: OnceLock::new(), writing, sweeping }
    }

    pub(super) fn set_controller(&self, name: &str) {
        self.controller.get_or_init(|| short_hash(name));
    }

    async fn client(&self) -> anyhow::Result<(&Client, &str)> {
        let controller =
            self.controller.get().context("the name of Envoy Gateway's controller is not known yet")?;
        Ok((self.client.get_or_try_init(|| self.access.client()).await?, controller))
    }

    /// Returns a number above `floor` that the beacon has reached, and did not have when this was called.
    pub(super) async fn write(&self, beacon: &Beacon, floor: u64, repair: bool) -> Result<u64, String> {
        self.writing.note_and_map(self.raise(beacon, floor, repair).await, describe)
    }

    async fn raise(&self, beacon: &Beacon, floor: u64, mut repair: bool) -> anyhow::Result<u64> {
        let (client, controller) = self.client().await?;
        let [services, _] = backend_resources();
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &beacon.namespace, &services);
        let (key, mut wanted) = (format!("{ENVOY_GROUP}/{BEACON_ANNOTATION}"), None);
        for _ in 0..ATTEMPTS {
            let service = in_time(api.get_opt(BEACON)).await?;
            ensure!(
                service.as_ref().is_none_or(is_beacon),
                "the Service {}/{BEACON} is not rollcall's",
                beacon.namespace
            );
            let Some(service) = service.filter(|_| !std::mem::take(&mut repair)) else {
                apply(client, beacon, controller).await?;
                continue;
            };
            // A new Service starts from the time, which is above the numbers of any earlier one.
            let stored = service.annotations().get(&key).and_then(|number| parse_number(number));
            let base = stored.unwrap_or_else(|| Timestamp::now().as_microsecond().unsigned_abs());
            let wanted = *wanted.get_or_insert(base.max(floor) + 1);
            // Another relay has written since the first read, which serves as well.
            if stored >= Some(wanted) {
                return Ok(wanted);
            }
            let metadata = json!({"resourceVersion": service.resource_version(), "annotations": {&key: wanted.to_string()}});
            match in_time(api.patch(
                BEACON,
                &PatchParams::default(),
                &Patch::Merge(json!({"metadata": metadata})),
            ))
            .await
            {
                Err(error) if kubernetes::status_code(&error) == Some(StatusCode::CONFLICT) => {}
                written => return written.map(|_| wanted),
            }
        }
        bail!("the Service {}/{BEACON} keeps changing", beacon.namespace)
    }

    /// Removes the beacons that are no longer placed, whenever that changes. It never returns.
    pub(super) async fn keep_swept(&self, mut placed: watch::Receiver<Option<Vec<Beacon>>>) {
        loop {
            let wanted = placed.borrow_and_update().clone();
            match wanted {
                Some(wanted) if !self.sweep(&wanted).await => tokio::time::sleep(SWEEP_RETRY).await,
                _ => _ = placed.changed().await,
            }
        }
    }

    /// Removes this Envoy Gateway's beacons but for those `kept`. Returns whether that worked.
    pub(super) async fn sweep(&self, kept: &[Beacon]) -> bool {
        self.sweeping.note(self.remove_others(kept).await).is_some()
    }

    async fn remove_others(&self, kept: &[Beacon]) -> anyhow::Result<()> {
        let (client, controller) = self.client().await?;
        let kept: BTreeSet<_> = kept.iter().map(|it| (Some(it.namespace.clone()), route_name(it))).collect();
        let params = ListParams::default()
            .labels(&format!("{}={},{CONTROLLER_LABEL}", BEACON_LABEL.0, BEACON_LABEL.1));
        let routes: Vec<_> =
            kubernetes::list(kubernetes::api(client, HTTP_ROUTE, None), params).try_collect().await?;
        let (stale, others): (Vec<_>, Vec<_>) = routes.into_iter().filter(is_beacon).partition(|route| {
            route.labels().get(CONTROLLER_LABEL).is_some_and(|own| own == controller)
                && !kept.contains(&(route.namespace(), route.name_any()))
        });
        for route in stale {
            let namespace = route.namespace().unwrap_or_default();
            delete(client, &HTTP_ROUTE.api_resource(), &namespace, &route.name_any()).await?;
            if others.iter().all(|other| other.namespace() != route.namespace()) {
                delete_backend(client, &namespace).await?;
            }
        }
        Ok(())
    }
}

async fn apply(client: &Client, beacon: &Beacon, controller: &str) -> anyhow::Result<()> {
    let owner = match in_time(Api::<ClusterRole>::all(client.clone()).get_opt(OWNER)).await {
        Err(error) if kubernetes::status_code(&error) == Some(StatusCode::FORBIDDEN) => None,
        role => role?.and_then(|role| role.owner_ref(&())),
    };
    for (resource, object) in manifests::all(beacon, controller, &json!(Vec::from_iter(owner))) {
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &beacon.namespace, &resource);
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        in_time(api.patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&object))).await?;
    }
    Ok(())
}

/// Deletes the Service and the `EndpointSlice` that the beacons of a namespace share.
pub(crate) async fn delete_backend(client: &Client, namespace: &str) -> anyhow::Result<()> {
    for resource in backend_resources() {
        delete(client, &resource, namespace, BEACON).await?;
    }
    Ok(())
}

async fn delete(client: &Client, resource: &ApiResource, namespace: &str, name: &str) -> anyhow::Result<()> {
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, resource);
    match in_time(api.delete(name, &DeleteParams::default())).await {
        Err(error) if kubernetes::is_missing_object(&error) => Ok(()),
        deleted => deleted.map(drop),
    }
}
