//! When an outcome is told, on a clock that the test moves.

use std::time::{Duration, Instant};

use rollcall::validation::analysis::Publisher;
use serde_json::{Value as Json, json};

use crate::analysis::{manifest, pod, read, route, service};

const PATIENCE: u64 = 30;

struct Rig {
    publisher: Publisher,
    start: Instant,
}

impl Rig {
    fn new() -> Self {
        Self {
            publisher: Publisher::new("mesh-root", "cluster.local", Duration::from_secs(PATIENCE)),
            start: Instant::now(),
        }
    }

    /// Applies `manifests`, and gives the generation and number of findings of each outcome.
    fn at(&mut self, second: u64, manifests: &[Json]) -> Vec<(i64, usize)> {
        for manifest in manifests {
            self.publisher.apply(read(manifest));
        }
        let outcomes = self.publisher.poll(self.start + Duration::from_secs(second));
        outcomes.iter().map(|outcome| (outcome.generation, outcome.findings.len())).collect()
    }

    fn wake(&self) -> Option<u64> {
        self.publisher.next_wake().map(|wake| (wake - self.start).as_secs())
    }
}

fn sidecar() -> Json {
    manifest("Sidecar", "web", json!({"workloadSelector": {"labels": {"app": "web"}}}))
}

fn with_metadata(mut manifest: Json, field: &str, value: Json) -> Json {
    manifest["metadata"][field] = value;
    manifest
}

#[test]
fn an_object_of_any_kind_is_told_once_for_each_generation_and_uid() {
    let (mut rig, filter) = (Rig::new(), || manifest("EnvoyFilter", "tweak", json!({})));
    assert_eq!(rig.at(0, &[filter()]), [(1, 0)]);
    assert_eq!(rig.at(1, &[filter()]), []);
    assert_eq!(rig.at(2, &[with_metadata(filter(), "uid", json!("recreated"))]), [(1, 0)]);
    assert_eq!(rig.at(3, &[with_metadata(filter(), "generation", json!(2))]), [(2, 0)]);
}

#[test]
fn a_finding_that_does_not_rest_on_pods_comes_and_goes_at_once() {
    let mut rig = Rig::new();
    assert_eq!(rig.at(0, &[route("web", json!({"host": "cart"}))]), [(1, 1)]);
    assert_eq!(rig.at(0, &[service("cart", &[80])]), [(1, 0)]);
}

#[test]
fn a_finding_that_rests_on_pods_waits_for_patience_and_clears_at_once() {
    let mut rig = Rig::new();
    assert_eq!(rig.at(0, &[sidecar()]), [(1, 0)]);
    assert_eq!((rig.at(PATIENCE - 1, &[]), rig.wake()), (vec![], Some(PATIENCE)));
    assert_eq!((rig.at(PATIENCE, &[]), rig.wake()), (vec![(1, 1)], None));
    assert_eq!(rig.at(PATIENCE, &[pod("web", json!({"app": "web"}))]), [(1, 0)]);
}

#[test]
fn a_pod_that_returns_in_time_starts_the_wait_again() {
    let mut rig = Rig::new();
    rig.at(0, &[sidecar()]);
    assert_eq!((rig.at(10, &[pod("web", json!({"app": "web"}))]), rig.wake()), (vec![], None));
    assert_eq!((rig.at(20, &[pod("web", json!({}))]), rig.wake()), (vec![], Some(20 + PATIENCE)));
}

#[test]
fn a_new_generation_keeps_a_finding_that_has_stood_its_time() {
    let mut rig = Rig::new();
    rig.at(0, &[sidecar()]);
    rig.at(PATIENCE, &[]);
    assert_eq!(rig.at(PATIENCE + 1, &[with_metadata(sidecar(), "generation", json!(2))]), [(2, 1)]);
}

#[test]
fn a_finding_that_the_status_already_shows_survives_a_restart() {
    let mut shown = sidecar();
    let message = crate::analysis::findings(&shown, &[])[0].to_string();
    shown["status"] =
        json!({"conditions": [{"type": "PassedValidation", "status": "False", "message": message}]});
    assert_eq!(Rig::new().at(0, &[shown]), [(1, 1)]);
}

#[test]
fn a_deleted_object_leaves_nothing_waiting() {
    let mut rig = Rig::new();
    rig.at(0, &[sidecar()]);
    rig.publisher.remove(&read(&sidecar()).id);
    assert_eq!((rig.wake(), rig.at(PATIENCE, &[])), (None, vec![]));
}
