//! Edits of six kinds, each checked against the proxies' records.

use std::{
    thread,
    time::{Duration, Instant},
};

use rollcall::model::resource::{
    ResourceType,
    ResourceType::{Endpoints, Listener, Routes},
};
use serde_json::{Value, json};

use super::Mesh;
use crate::{
    istio::{object, route, service_entry, sidecar::new_mark, teams::policy},
    support::{config::with, until},
};

pub(super) const SORTS: usize = 6;

pub(super) struct Edit {
    pub(super) mark: String,
    /// The type that is the last to carry the mark.
    ty: ResourceType,
    key: (String, String, i64),
}

/// The service whose endpoints are the workload entries labelled `app: vm`.
pub(super) fn selecting_service() -> Value {
    let ports = json!([{"number": 80, "name": "http", "protocol": "HTTP"}]);
    object(
        "se/vms",
        json!({"hosts": ["vms.test"], "ports": ports, "resolution": "STATIC", "workloadSelector": {"labels": {"app": "vm"}}}),
    )
}

pub(super) fn workload(name: &str, address: &str, locality: &str) -> Value {
    object(&format!("we/{name}"), json!({"address": address, "labels": {"app": "vm"}, "locality": locality}))
}

pub(super) fn subset(name: &str, subset: &str) -> Value {
    object(
        &format!("dr/{name}"),
        json!({"host": format!("{name}.test"), "subsets": [{"name": subset, "labels": {"v": "1"}}]}),
    )
}

fn manifest(sort: usize, mark: &str) -> (Value, ResourceType) {
    match sort % SORTS {
        0 => (route("web", mark), Routes),
        1 => (subset("db", mark), Endpoints),
        2 => (service_entry("moving", &format!("{mark}.test")), Endpoints),
        3 => (policy("default", mark), Listener),
        4 => (workload("vm", "127.2.0.9", mark), Endpoints),
        _ => {
            let patch = json!({"operation": "MERGE", "value": {"response_headers_to_remove": [mark]}});
            let patches = json!([{"applyTo": "ROUTE_CONFIGURATION", "match": {"context": "SIDECAR_OUTBOUND"}, "patch": patch}]);
            (with(object("envoyfilter/strip", json!({})), "spec.configPatches", patches), Routes)
        }
    }
}

impl Mesh {
    pub(super) fn edit(&self, sort: usize) -> Edit {
        let mark = new_mark();
        let (manifest, ty) = manifest(sort, &mark);
        self.apply_marked(&manifest, mark, ty)
    }

    pub(super) fn apply_marked(&self, manifest: &Value, mark: String, ty: ResourceType) -> Edit {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        Edit {
            mark,
            ty,
            key: (text(&manifest["kind"]), text(&manifest["metadata"]["name"]), self.kube.apply(manifest)),
        }
    }

    pub(super) fn true_at(&self, edit: &Edit) -> Option<Instant> {
        self.trues.lock().get(&edit.key).copied()
    }

    /// Waits for True, fails if it was early, and returns how long after the last ACK it came.
    #[track_caller]
    pub(super) fn confirm(&self, edit: &Edit) -> Duration {
        let true_at =
            until(&format!("True for {:?}", edit.key), || self.true_at(edit), Option::is_some).unwrap();
        let accepted = self.fleet.accepted(&edit.mark, edit.ty);
        let delay = accepted.and_then(|accepted| true_at.checked_duration_since(accepted));
        delay.unwrap_or_else(|| {
            panic!("True was early for {:?}: {true_at:?}, last ACK {accepted:?}", edit.key)
        })
    }

    /// One editor for each kind at once, each making this many edits with random pauses.
    pub(super) fn edit_all_kinds(&self, times: usize) -> Vec<Duration> {
        let editor = |sort| {
            let once = |_| {
                thread::sleep(Duration::from_millis(fastrand::u64(..1500)));
                self.confirm(&self.edit(sort))
            };
            (0..times).map(once).collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let editors: Vec<_> = (0..SORTS).map(|sort| scope.spawn(move || editor(sort))).collect();
            editors.into_iter().flat_map(|editor| editor.join().unwrap()).collect()
        })
    }
}
