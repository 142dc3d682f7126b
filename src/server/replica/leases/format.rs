//! The stored form of the Leases. Every later release must read it, since replicas are upgraded one at a time.

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference},
    jiff::Timestamp,
};
use kube::{ResourceExt, api::ObjectMeta};

use crate::{
    kubernetes::MANAGER,
    replication::election::{LEADER_LEASE, LEASE_DURATION, Record},
    server::replica::Settings,
};

/// Its value is `leader` or `member`.
pub const LABEL: &str = "rollcall.dev/lease";
const ADDRESS: &str = "rollcall.dev/address";

fn lease(name: &str, role: &str, holder: Option<&str>, stamp: i64) -> Lease {
    let labels = [(LABEL, role), ("app.kubernetes.io/managed-by", MANAGER)];
    Lease {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
            ..ObjectMeta::default()
        },
        spec: Some(LeaseSpec {
            holder_identity: holder.map(str::to_owned),
            lease_duration_seconds: LEASE_DURATION.as_secs().try_into().ok(),
            renew_time: Timestamp::from_microsecond(stamp).ok().map(MicroTime),
            ..LeaseSpec::default()
        }),
    }
}

pub(super) fn member(settings: &Settings, stamp: i64) -> Lease {
    let mut lease = lease(&settings.lease(), "member", Some(&settings.id), stamp);
    lease.annotations_mut().insert(ADDRESS.to_owned(), settings.address.clone());
    lease.metadata.owner_references = settings.pod_uid.clone().map(|uid| {
        let (api_version, kind) = ("v1".to_owned(), "Pod".to_owned());
        vec![OwnerReference {
            api_version,
            kind,
            name: settings.name.clone(),
            uid,
            ..OwnerReference::default()
        }]
    });
    lease
}

pub(super) fn leader(holder: Option<&str>, version: Option<String>, transitions: i32, stamp: i64) -> Lease {
    let mut lease = lease(LEADER_LEASE, "leader", holder, stamp);
    lease.metadata.resource_version = version;
    lease.spec.get_or_insert_default().lease_transitions = Some(transitions);
    lease
}

pub(super) fn record(lease: &Lease) -> Record {
    let spec = lease.spec.clone().unwrap_or_default();
    Record {
        version: lease.resource_version().unwrap_or_default(),
        holder: spec.holder_identity.unwrap_or_default().into(),
        address: lease.annotations().get(ADDRESS).map_or("", String::as_str).into(),
        stamp: spec.renew_time.map_or(0, |time| time.0.as_microsecond()),
        transitions: spec.lease_transitions.unwrap_or(0),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};

    use super::*;

    const STAMP: i64 = 1_700_000_000_123_456;

    /// As the first release writes it. Never change this: add another beside it.
    fn released_member() -> Value {
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": "rollcall-member-r0",
                "labels": {"app.kubernetes.io/managed-by": "rollcall", "rollcall.dev/lease": "member"},
                "annotations": {"rollcall.dev/address": "10.0.0.7:18001"},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "r0", "uid": "1234"}],
            },
            "spec": {"holderIdentity": "r0_00ff", "leaseDurationSeconds": 15, "renewTime": "2023-11-14T22:13:20.123456Z"},
        })
    }

    /// As the first release writes the leader's Lease. Never change this either.
    fn released_leader() -> Value {
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": "rollcall-leader",
                "resourceVersion": "42",
                "labels": {"app.kubernetes.io/managed-by": "rollcall", "rollcall.dev/lease": "leader"},
            },
            "spec": {
                "holderIdentity": "r0_00ff",
                "leaseDurationSeconds": 15,
                "leaseTransitions": 3,
                "renewTime": "2023-11-14T22:13:20.123456Z",
            },
        })
    }

    fn read(stored: Value) -> Record {
        record(&serde_json::from_value(stored).unwrap())
    }

    #[test]
    fn a_released_members_lease_is_read_and_written_the_same() {
        let settings = Settings {
            id: "r0_00ff".into(),
            name: "r0".into(),
            address: "10.0.0.7:18001".into(),
            pod_uid: Some("1234".into()),
            drain_time: Duration::ZERO,
        };
        assert_eq!(json!(member(&settings, STAMP)), released_member());
        let (holder, address) = (settings.id, settings.address.into());
        assert_eq!(read(released_member()), Record { holder, address, stamp: STAMP, ..Record::default() });
    }

    #[test]
    fn a_released_leaders_lease_is_read_and_written_the_same_whether_held_or_given_up() {
        let mut given_up = released_leader();
        given_up["spec"].as_object_mut().unwrap().remove("holderIdentity");
        for (holder, stored) in [(Some("r0_00ff"), released_leader()), (None, given_up)] {
            assert_eq!(json!(leader(holder, Some("42".into()), 3, STAMP)), stored);
            let (version, holder) = ("42".into(), holder.unwrap_or_default().into());
            assert_eq!(
                read(stored),
                Record { version, holder, stamp: STAMP, transitions: 3, ..Record::default() }
            );
        }
    }
}
