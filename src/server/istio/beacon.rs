//! Our own objects in the mesh. They select nothing, and exist only to be edited.

use http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use kube::{
    Client, ResourceExt,
    api::{DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    kubernetes::{self, MANAGER},
    model::{
        beacon::{BEACON, BEACON_LABEL, is_beacon},
        istio_kinds,
        object::Kind,
    },
    sources::istio::observer::{Beacon, Census, Target},
};

const PROXIES: &str = "rollcall.dev/proxies";
const WITHOUT_POD: &str = "rollcall.dev/proxies-without-pod";
/// No workload has this label. Its value is the time of the write.
const NEVER: &str = "rollcall-never";
/// What `istioctl analyze` would say of a selector that matches nothing, and of an action that ztunnels lack.
const EXPECTED_FINDINGS: &str = "IST0101,IST0127,IST0171";

impl Beacon {
    fn kind(self) -> &'static Kind {
        istio_kinds::named(match self {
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
    pub(super) root_namespace: String,
}

impl Beacons {
    /// Returns the UID and the generation that it then has.
    pub(super) async fn write(&self, target: &Target, census: Census) -> anyhow::Result<(String, i64)> {
        let kind = target.beacon.kind();
        let object = json!({
            "apiVersion": kind.api_resource().api_version,
            "kind": kind.name,
            "metadata": {
                "name": BEACON,
                "labels": {BEACON_LABEL.0: BEACON_LABEL.1},
                "annotations": {
                    "galley.istio.io/analyze-suppress": EXPECTED_FINDINGS,
                    PROXIES: census.proxies.to_string(),
                    WITHOUT_POD: census.without_pod.to_string(),
                },
            },
            "spec": target.beacon.spec(&Timestamp::now().as_microsecond().to_string()),
        });
        let api = kubernetes::api(
            &self.client,
            kind,
            Some(target.namespace.as_deref().unwrap_or(&self.root_namespace)),
        );
        let params = PatchParams::apply(MANAGER).force();
        let written = kubernetes::in_time(api.patch(BEACON, &params, &Patch::Apply(object))).await?;
        Ok((written.uid().unwrap_or_default(), written.metadata.generation.unwrap_or(0)))
    }

    /// The census on the beacon that was written last, or an empty one.
    pub(super) async fn last_census(&self) -> anyhow::Result<Census> {
        let (mut beacons, params) =
            (Vec::new(), ListParams::default().fields(&format!("metadata.name={BEACON}")));
        for beacon in [Beacon::Telemetry, Beacon::AuthorizationPolicy] {
            match kubernetes::in_time(kubernetes::api(&self.client, beacon.kind(), None).list(&params)).await
            {
                Ok(listed) => beacons.extend(listed.items.into_iter().filter(is_beacon)),
                Err(error) => match kubernetes::status_code(&error) {
                    Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) => {}
                    _ => return Err(error),
                },
            }
        }
        let written = |beacon: &DynamicObject| -> Option<i64> {
            beacon.data["spec"]["selector"]["matchLabels"][NEVER].as_str()?.parse().ok()
        };
        let latest = beacons.into_iter().max_by_key(written);
        let count = |key| latest.as_ref()?.annotations().get(key)?.parse().ok();
        let proxies = count(PROXIES).unwrap_or(0);
        Ok(Census { proxies, without_pod: count(WITHOUT_POD).unwrap_or(proxies) })
    }
}
