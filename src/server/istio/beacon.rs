//! Our own objects in the mesh. They select nothing, and exist only to be edited.

use http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{kinds, observer::Beacon};
use crate::{
    cluster::{self, MANAGER},
    object::Kind,
};

const NAME: &str = "rollcall-beacon";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const PROXIES: &str = "rollcall.dev/proxies";
/// No workload has this label. Its value is the time of the write.
const NEVER: &str = "rollcall-never";

pub fn is_beacon(object: &DynamicObject) -> bool {
    object.metadata.name.as_deref() == Some(NAME)
        && object.labels().get(MANAGED_BY).is_some_and(|by| by == MANAGER)
}

impl Beacon {
    fn kind(self) -> &'static Kind {
        kinds::named(match self {
            Self::Telemetry => "Telemetry",
            Self::AuthorizationPolicy => "AuthorizationPolicy",
            Self::EnvoyFilter => "EnvoyFilter",
        })
    }

    fn spec(self, mark: &str) -> Value {
        match self {
            Self::Telemetry => json!({"selector": {"matchLabels": {NEVER: mark}}}),
            // With no rules it would audit nothing even if it selected something.
            Self::AuthorizationPolicy => {
                json!({"selector": {"matchLabels": {NEVER: mark}}, "action": "AUDIT"})
            }
            Self::EnvoyFilter => json!({"workloadSelector": {"labels": {NEVER: mark}}}),
        }
    }
}

#[derive(Clone)]
pub(super) struct Beacons {
    pub(super) client: Client,
    pub(super) namespace: String,
}

impl Beacons {
    fn api(&self, beacon: Beacon) -> Api<DynamicObject> {
        cluster::api(&self.client, beacon.kind(), Some(&self.namespace))
    }

    /// Returns the UID and the generation that it then has.
    pub(super) async fn write(&self, beacon: Beacon, proxies: u64) -> anyhow::Result<(String, i64)> {
        let object = json!({
            "apiVersion": beacon.kind().api_resource().api_version,
            "kind": beacon.kind().name,
            "metadata": {
                "name": NAME,
                "labels": {MANAGED_BY: MANAGER},
                "annotations": {"galley.istio.io/analyze-suppress": "IST0101", PROXIES: proxies.to_string()},
            },
            "spec": beacon.spec(&Timestamp::now().as_microsecond().to_string()),
        });
        let params = PatchParams::apply(MANAGER).force();
        let written = cluster::in_time(self.api(beacon).patch(NAME, &params, &Patch::Apply(object))).await?;
        Ok((written.uid().unwrap_or_default(), written.metadata.generation.unwrap_or(0)))
    }

    /// How many proxies there were at the last round, or zero.
    pub(super) async fn last_census(&self) -> anyhow::Result<u64> {
        let mut latest = (0_u64, 0);
        for beacon in [Beacon::Telemetry, Beacon::AuthorizationPolicy] {
            let object = match cluster::in_time(self.api(beacon).get(NAME)).await {
                Ok(object) => object,
                Err(error) => match cluster::status_code(&error) {
                    Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) => continue,
                    _ => return Err(error),
                },
            };
            let number = |text: Option<&str>| text.and_then(|text| text.parse().ok()).unwrap_or(0);
            let written = number(object.data["spec"]["selector"]["matchLabels"][NEVER].as_str());
            latest = latest.max((written, number(object.annotations().get(PROXIES).map(String::as_str))));
        }
        Ok(latest.1)
    }
}
