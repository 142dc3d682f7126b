//! Which status writes the engine asks for, against a model of the API server.

use std::time::Duration;

use futures::FutureExt;
use rollcall::{
    model::{
        generation::Content,
        object::Meta,
        resource::{Protocol::Delta, ResourceType::Cluster},
        status::Status,
        view::View,
    },
    rollout::{
        goal::{Goal, Step, Waiter},
        ledger::{AckState, RolloutEvent},
        writes::{Outcome, Write},
    },
    server::shared_engine::SharedEngine,
    sources::ads::Past,
};
use serde_json::{Value, json};

use crate::{
    engine::world::*,
    support::{config::*, process::verdict},
};

const TICK: Duration = Duration::from_millis(100);

/// A world whose objects have a stored status.
struct Stored {
    world: World,
    /// What each write left stored, as in `2 UpToDate: 1/1 proxies up to date.`
    log: Vec<String>,
    events: usize,
    /// A field that the schema lacks.
    pruned: Option<&'static str>,
}

impl Stored {
    fn new(objects: &[&str]) -> Self {
        let mut world = World::new();
        for object in objects {
            let meta = Meta {
                resource_version: Some("new".into()),
                ..Meta::new(name(object), format!("uid-{object}"), 0, 0)
            };
            world.objects.insert(name(object), meta);
        }
        Self { world, log: Vec::new(), events: 0, pruned: None }
    }

    fn next(&mut self) -> Option<Write> {
        self.world.engine.next_write(self.world.now, &self.world.time(), || true)
    }

    fn status(&self, object: &str) -> Status {
        self.world.objects[&name(object)].status.clone()
    }

    /// Merges a patch into the status, and returns the object as the watch will show it.
    fn merge(&mut self, object: &str, patch: &Value) -> Meta {
        let meta = self.world.objects.get_mut(&name(object)).unwrap();
        let fields = ["conditions", "observedGeneration", "progress", "proxies", "waitingFor", "rejections"];
        let merged =
            fields.map(|field| (field, patch.get(field).unwrap_or(meta.status.field(field)).clone()));
        meta.status = merged
            .into_iter()
            .filter(|(field, value)| !value.is_null() && Some(*field) != self.pruned)
            .collect::<Value>()
            .into();
        meta.resource_version.as_mut().unwrap().push('+');
        meta.clone()
    }

    /// Another writer's patch.
    fn tamper(&mut self, object: &str, patch: &Value) {
        let meta = self.merge(object, patch);
        self.world.engine.observe(meta, self.world.now);
    }

    /// Applies a write, and returns the watch event that it causes.
    fn accept(&mut self, write: &Write) -> Meta {
        assert_eq!(
            write.patch["metadata"]["resourceVersion"],
            json!(self.world.objects[&write.name].resource_version)
        );
        let meta =
            self.merge(&format!("{}/{}", write.name.namespace, write.name.name), &write.patch["status"]);
        self.log.push(verdict(meta.status.field("conditions")));
        self.events += usize::from(write.event.is_some());
        let outcome = Outcome::Written {
            resource_version: meta.resource_version.clone().unwrap(),
            status: meta.status.clone(),
        };
        self.world.engine.finish_write(write, outcome, self.world.now);
        meta
    }

    fn flush(&mut self) {
        while let Some(write) = self.next() {
            let event = self.accept(&write);
            self.world.engine.observe(event, self.world.now);
        }
    }

    /// Lets time pass, and returns the writes made meanwhile.
    fn pass(&mut self, time: Duration) -> Vec<String> {
        let end = self.world.now + time;
        self.world.run();
        self.flush();
        while self.world.now < end {
            self.world.pass(TICK);
            self.flush();
        }
        std::mem::take(&mut self.log)
    }

    /// One object that is True on two proxies.
    fn converged() -> Self {
        let mut stored = Self::new(&["x"]);
        stored.world.join("a", Delta);
        stored.world.join("b", Delta);
        stored.world.put("x", &[cluster("c", 1)]);
        assert_eq!(stored.pass(60 * SECOND), ["1 UpToDate: 2/2 proxies up to date."]);
        stored
    }
}

#[test]
fn a_quick_rollout_costs_one_write_and_idling_none() {
    let mut stored = Stored::converged();
    stored.world.stall(1, true);
    stored.world.put("x", &[cluster("c", 2)]);
    assert!(stored.pass(4 * TICK).is_empty());
    stored.world.stall(1, false);
    assert_eq!(stored.pass(Duration::ZERO), ["2 UpToDate: 2/2 proxies up to date."]);
    assert!(stored.pass(600 * SECOND).is_empty());
}

#[test]
fn progress_is_written_after_one_interval_and_then_ever_less_often() {
    let mut stored = Stored::new(&["x"]);
    let peers: Vec<_> = (0..200).map(|n| stored.world.join(&format!("p{n}"), Delta)).collect();
    for peer in &mut stored.world.peers {
        peer.stalled = true;
    }
    stored.world.put("x", &[cluster("c", 1)]);
    let mut written_at = Vec::new();
    for peer in peers {
        stored.world.stall(peer, false);
        written_at.extend(stored.pass(TICK).iter().map(|_| peer + 1));
    }
    assert_eq!(written_at, [5, 15, 35, 75, 155, 200], "in tenths of a second");
}

#[test]
fn a_burst_that_is_slow_as_a_whole_costs_one_write_for_each_object() {
    let objects: Vec<_> = (0..300).map(|n| format!("x{n}")).collect();
    let mut stored = Stored::new(&objects.iter().map(String::as_str).collect::<Vec<_>>());
    let peer = stored.world.join("a", Delta);
    stored.world.stall(peer, true);
    for object in &objects {
        stored.world.put(object, &[cluster(object, 1)]);
    }
    assert_eq!(stored.pass(29 * TICK).len(), 0, "not even for those that came before the crowd");
    stored.world.stall(peer, false);
    assert_eq!(stored.pass(60 * SECOND), vec!["1 UpToDate: 1/1 proxies up to date."; 300]);

    stored.world.stall(peer, true);
    for object in &objects {
        stored.world.put(object, &[cluster(object, 2)]);
    }
    assert_eq!(stored.pass(3 * SECOND).len(), 300, "the progress of one that is stuck still comes");
}

#[test]
fn a_backlog_of_recounts_does_not_hold_back_the_progress_of_an_edit() {
    let objects: Vec<_> = (0..300).map(|n| format!("x{n}")).collect();
    let mut stored = Stored::new(&objects.iter().map(String::as_str).collect::<Vec<_>>());
    let peer = stored.world.join("a", Delta);
    for object in &objects {
        stored.world.put(object, &[cluster(object, 1)]);
    }
    assert_eq!(stored.pass(60 * SECOND).len(), 300);
    stored.world.join("b", Delta);
    stored.world.pass(60 * SECOND);
    let next = |world: &mut World| world.engine.next_write(world.now, &world.time(), || false);
    assert!(next(&mut stored.world).is_none());
    stored.world.pass(SECOND);
    assert_eq!(stored.world.engine.writes().unwrap().depth(), 300);

    stored.world.stall(peer, true);
    stored.world.put("x0", &[cluster("x0", 2)]);
    assert!(next(&mut stored.world).is_none());
    stored.world.pass(5 * TICK);
    assert_eq!(next(&mut stored.world).map(|write| write.generation), Some(2));
}

#[test]
fn no_reader_pairs_a_new_generation_with_the_old_true() {
    let mut stored = Stored::converged();
    stored.world.put("x", &[cluster("c", 2)]);
    stored.world.expect("x", "2 Propagating: 0/2");
    let meta = &stored.world.objects[&name("x")];
    let view = View::new(meta, &meta.status);
    assert_eq!(
        (view.generation, view.reconciled().unwrap().generation, meta.status.field("observedGeneration")),
        (2, 1, &json!(1))
    );
    assert!(matches!(Waiter::new(Goal::default()).judge(Some(&view)), Step::Waiting(_)));
    assert_eq!(view.current().reconciled().unwrap().status, "Unknown");
}

#[test]
fn a_restart_with_nothing_changed_writes_nothing() {
    let mut stored = Stored::converged();
    stored.world.crash();
    let content =
        Content { generation: 1, resources: vec![compiled(&cluster("c", 1))], ..Content::default() };
    stored.world.engine.ledger_mut().expect_proxies(2, stored.world.now);
    stored.world.engine.put_config(
        stored.world.objects[&name("x")].clone(),
        content.into(),
        Past::default(),
        stored.world.now,
    );
    stored.world.settle();
    stored.world.stall(1, true);
    for peer in [0, 1] {
        assert!(stored.pass(5 * SECOND).is_empty());
        stored.world.connect(peer);
    }
    assert!(stored.pass(5 * SECOND).is_empty());
    stored.world.stall(1, false);
    assert!(stored.pass(600 * SECOND).is_empty());
}

#[test]
fn ten_thousand_identical_nacks_cost_one_write_one_event_and_one_log_line() {
    let mut stored = Stored::new(&["x"]);
    stored.world.put("x", &[cluster("c", 1)]);
    let client = stored.world.script("a", Delta);
    stored.world.send(client, subscribe(Cluster, &[]));
    let mut writes = Vec::new();
    let mut last = stored.world.take(client);
    for _ in 0..1000 {
        for _ in 0..10 {
            last = stored.world.peers[client].inbox.pop_front().unwrap_or(last);
            stored.world.send(client, nack(&last, &[], "no"));
        }
        writes.extend(stored.pass(TICK));
    }
    assert_eq!(
        (writes, stored.events),
        (vec!["1 Rejected: 0/1 proxies up to date. Rejected by default/a: no".to_owned()], 1)
    );
    assert_eq!(
        stored
            .world
            .events
            .iter()
            .filter(|object_event| matches!(object_event.event, RolloutEvent::Rejected(_)))
            .count(),
        1
    );
    assert!(stored.world.peers[client].received.len() < 15);
}

#[test]
fn a_throttled_api_server_sees_one_bounded_write_per_object() {
    let mut objects: Vec<_> = (1..1000).map(|n| format!("ns{}/o{n}", n % 200)).collect();
    objects.push("rollcall-system/everywhere".to_owned());
    let mut stored = Stored::new(&objects.iter().map(String::as_str).collect::<Vec<_>>());
    for version in 1..=2 {
        for (at, object) in objects.iter().enumerate() {
            stored
                .world
                .put(object, &[cluster(&format!("c{}", at % 7 + usize::from(at == 999) * 7), version)]);
        }
    }
    for n in 0..2000 {
        let peer = stored.world.add(&format!("ns{}/{}-{n}", n % 200, "long".repeat(100)), Delta, &[]);
        stored.world.peers[peer].stalled = true;
        stored.world.connect(peer);
    }
    stored.world.pass(31 * SECOND);
    assert!(stored.next().is_none(), "progress waits for its intervals");
    stored.world.pass(8 * SECOND);

    let write = stored.next().unwrap();
    stored.world.engine.finish_write(
        &write,
        Outcome::Throttled { retry_after: 7 * SECOND },
        stored.world.now,
    );
    assert!(stored.pass(6 * SECOND).is_empty());
    assert_eq!(stored.world.engine.writes().unwrap().depth(), 1000);
    let writes = stored.pass(2 * SECOND);
    assert!(
        writes.len() == 1000 && writes.iter().all(|write| write.starts_with("2 Propagating")),
        "{:?}",
        writes.first()
    );
    let widest = stored.status("rollcall-system/everywhere");
    assert!(widest.field("proxies") == "0/2000" && format!("{widest:?}").len() < 4096);
    assert!(stored.pass(60 * SECOND).is_empty());
}

#[test]
fn a_failed_write_is_computed_afresh_when_it_is_tried_again() {
    let mut stored = Stored::converged();
    stored.world.put("x", &[cluster("c", 2)]);
    stored.world.run();
    let write = stored.next().unwrap();
    assert!(stored.next().is_none(), "one at a time");
    stored.world.engine.finish_write(&write, Outcome::Failed, stored.world.now);
    assert!(stored.next().is_none(), "it backs off");
    stored.world.put("x", &[refused_cluster("c")]);
    let writes = stored.pass(5 * SECOND);
    assert!(writes.len() == 1 && writes[0].starts_with("3 Rejected: 0/2"), "{writes:?}");
}

#[test]
fn a_watch_that_lags_behind_our_own_writes_causes_none() {
    let mut stored = Stored::converged();
    let mut events = Vec::new();
    for id in ["c", "d"] {
        stored.world.join(id, Delta);
        assert!(stored.next().is_none());
        stored.world.pass(SECOND);
        assert!(
            stored.world.engine.next_write(stored.world.now, "", || false).is_none(),
            "a recount has its own limit"
        );
        let write = stored.next().unwrap();
        events.push(stored.accept(&write));
    }
    stored.log.clear();
    for event in events {
        stored.world.engine.observe(event, stored.world.now);
        assert!(stored.pass(5 * SECOND).is_empty());
    }
}

#[test]
fn a_verdict_behind_an_overdue_recount_wakes_the_writer_and_goes_first() {
    let mut stored = Stored::converged();
    stored.world.join("c", Delta);
    assert!(stored.next().is_none());
    stored.world.pass(2 * SECOND);
    let new = Meta { resource_version: Some("new".into()), ..Meta::new(name("y"), "uid-y".into(), 0, 0) };
    stored.world.objects.insert(name("y"), new);
    stored.world.put("y", &[cluster("d", 1)]);
    stored.world.run();
    let (shared, now) = (SharedEngine::new(stored.world.engine), stored.world.now);
    shared.update(|engine, _| engine.publish(now, ""));
    assert!(shared.writes_changed.notified().now_or_never().is_some());
    assert_eq!(shared.update(|engine, _| engine.next_write(now, "", || false)).unwrap().name.name, "y");
}

#[test]
fn our_conditions_come_back_beside_anothers_and_a_fight_backs_off() {
    let mut stored = Stored::converged();
    let theirs = json!({"type": "Enforced", "status": "True", "custom": [1, 2]});
    let mut restored = 0;
    for _ in 0..600 {
        if stored.status("x").conditions().len() > 1 {
            stored.tamper("x", &json!({"conditions": [theirs]}));
        }
        restored += stored.pass(SECOND).len();
    }
    assert_eq!(restored, 10, "at once, and then after 1, 2, 4 ... 256 seconds");
    stored.pass(300 * SECOND);
    assert_eq!(stored.status("x").conditions()[0], theirs);
    assert_eq!(verdict(stored.status("x").field("conditions")), "1 UpToDate: 2/2 proxies up to date.");
}

#[test]
fn a_schema_that_prunes_a_field_causes_no_loop() {
    let mut stored = Stored::converged();
    stored.pruned = Some("progress");
    for version in 2..4 {
        stored.world.put("x", &[cluster("c", version)]);
        assert_eq!(stored.pass(60 * SECOND).len(), 1);
    }
}

#[test]
fn a_status_that_the_api_server_finds_invalid_is_tried_ever_less_often() {
    let mut stored = Stored::converged();
    stored.world.put("x", &[cluster("c", 2)]);
    let mut tries = 0;
    for _ in 0..1800 {
        stored.world.pass(SECOND);
        if let Some(write) = stored.next() {
            tries += 1;
            stored.world.engine.finish_write(&write, Outcome::Refused, stored.world.now);
        }
    }
    assert_eq!(tries, 17, "at gaps that double from 0.1 s to 5 minutes");
}

#[test]
fn anothers_changes_to_the_kstatus_fields_of_a_shared_status_delay_nothing() {
    let mut stored = Stored::new(&["x"]);
    stored.world.objects.get_mut(&name("x")).unwrap().kstatus = false;
    stored.world.put("x", &[cluster("c", 1)]);
    stored.pass(SECOND);
    for generation in 0..10 {
        stored.tamper("x", &json!({"observedGeneration": generation}));
    }
    stored.world.join("a", Delta);
    assert_eq!(stored.pass(SECOND), ["1 UpToDate: 1/1 proxies up to date."]);
}

#[test]
fn a_true_that_is_another_controllers_or_a_backups_is_replaced_at_once_even_while_settling() {
    const CREATED: i64 = 1_700_000_000;
    let ours = json!({
        "type": "Reconciled", "status": "True", "reason": "UpToDate", "message": "2/2 proxies up to date.",
        "observedGeneration": 1, "lastTransitionTime": "2023-11-14T22:13:20Z",
    });
    for (condition, stands) in [
        (ours.clone(), true),
        (with(ours.clone(), "reason", "Synced"), false),
        (with(ours.clone(), "message", "All is well."), false),
        (with(ours.clone(), "observedGeneration", 5), false),
        (with(ours.clone(), "lastTransitionTime", "2023-11-14T22:13:19Z"), false),
    ] {
        let mut stored = Stored::new(&["x"]);
        let mut status = Status::from(json!({"conditions": [condition]}));
        status.disown_restored(1, CREATED);
        stored.world.objects.get_mut(&name("x")).unwrap().status = status;
        stored.world.engine.ledger_mut().expect_proxies(2, stored.world.now);
        stored.world.put("x", &[cluster("c", 1)]);
        stored.flush();
        assert_eq!(
            stored.log.iter().any(|written| written.starts_with("1 Settling")),
            !stands,
            "{condition}"
        );
    }
}

#[test]
fn a_condition_is_never_older_than_its_object_whatever_our_clock_says() {
    let mut stored = Stored::new(&["x"]);
    stored.world.objects.get_mut(&name("x")).unwrap().created = 1_700_000_000;
    stored.world.join("a", Delta);
    stored.world.put("x", &[cluster("c", 1)]);
    stored.world.run();
    let write = stored.world.engine.next_write(stored.world.now, "2023-11-14T22:10:00Z", || true).unwrap();
    let mut status = stored.accept(&write).status;
    status.disown_restored(1, 1_700_000_000);
    assert_eq!(verdict(status.field("conditions")), "1 UpToDate: 1/1 proxies up to date.");
}

#[test]
fn a_restored_status_is_replaced_though_its_version_is_one_that_we_have_written_over() {
    let mut stored = Stored::new(&["x"]);
    stored.world.join("a", Delta);
    stored.world.put("x", &[cluster("c", 1)]);
    stored.world.run();
    let backup = stored.world.objects[&name("x")].clone();
    assert_eq!(stored.pass(SECOND).len(), 1);
    stored.world.objects.insert(name("x"), backup.clone());
    stored.world.engine.start_listing(backup.name.kind);
    stored.world.engine.observe(backup, stored.world.now);
    assert_eq!(stored.pass(SECOND), ["1 UpToDate: 1/1 proxies up to date."]);
}

#[test]
fn a_write_whose_reply_comes_only_after_a_restore_has_undone_it_is_made_again() {
    let mut stored = Stored::new(&["x"]);
    stored.world.join("a", Delta);
    stored.world.put("x", &[cluster("c", 1)]);
    stored.world.pass(2 * SECOND);
    let (backup, write) = (stored.world.objects[&name("x")].clone(), stored.next().unwrap());
    stored.world.engine.start_listing(backup.name.kind);
    stored.world.engine.observe(backup.clone(), stored.world.now);
    stored.accept(&write);
    stored.world.objects.insert(name("x"), backup);
    stored.log.clear();
    assert_eq!(stored.pass(SECOND), ["1 UpToDate: 1/1 proxies up to date."]);
}

#[test]
fn the_start_and_the_end_of_a_drain_are_each_written_at_once_and_its_count_never() {
    let mut stored = Stored::converged();
    let id = stored.world.engine.find(&name("x")).unwrap();
    let streams = ["a", "b"].map(|proxy| {
        stored.world.engine.ledger_mut().open_stream(
            "test",
            &format!("default/{proxy}").into(),
            stored.world.now,
        )
    });
    let mut report = |proxy: usize, ack_state| {
        stored.world.engine.ledger_mut().report(streams[proxy], id, 1, Some(ack_state));
        stored.world.engine.settle(stored.world.now);
        let writes = stored.pass(Duration::ZERO);
        (writes, stored.world.view("x").unwrap().draining.unwrap())
    };
    let done = "1 UpToDate: 2/2 proxies up to date.";
    let draining = format!("{done} Draining listeners may still use earlier config.");
    assert_eq!(report(0, AckState::Draining), (vec![draining], 1));
    assert_eq!(report(1, AckState::Draining), (vec![], 2));
    assert_eq!(report(0, AckState::Acked), (vec![], 1));
    assert_eq!(report(1, AckState::Acked), (vec![done.to_owned()], 0));
}
