//! What proxies, reporters and other replicas send. Once the sender of mutants has gone, the engine must
//! work as if it had never been there.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use fastrand::Rng;
use rollcall::{
    model::{
        object::{Definition, Meta, Name},
        proto::report::{Hello, ObjectVersion, Observation, Problem, Proxy, ReportRequest, Version},
        resource::{Protocol, ResourceType},
    },
    replication::{LeaseView, Members, Membership, Presence},
    rollout::ledger::fleet::FleetSnapshot,
    sim::Ask,
    sources::report::Ending,
};

use crate::fuzz::{Count, fuzz, mangle, rig::Rig};

const STEPS: usize = 60;
const KIND: &str = "widgets.example.com";

fn protocol(rng: &mut Rng) -> Protocol {
    if rng.bool() { Protocol::Delta } else { Protocol::StateOfTheWorld }
}

fn pause(rng: &mut Rng) -> u64 {
    [0, 0, 1, 11, 31][rng.usize(..5)]
}

#[track_caller]
fn assert_true_of(proxies: usize, rig: &mut Rig) {
    let verdicts = rig.look();
    let expected = format!("UpToDate: {proxies}/{proxies} ");
    assert!(
        !verdicts.is_empty() && verdicts.iter().all(|verdict| verdict.contains(&expected)),
        "{verdicts:#?}"
    );
    assert_eq!(FleetSnapshot::new(rig.engine.ledger().snapshot()).members().count(), proxies);
}

#[test]
fn xds_requests() {
    fuzz(60, |rng, count| {
        let mut rig = Rig::alone();
        (0..2).for_each(|object| rig.edit(object));
        rig.connect("honest", protocol(rng));
        rig.connect("mutant", protocol(rng));
        for _ in 0..STEPS {
            let due = rig.peers.get_mut("mutant").unwrap().outbox.pop_front();
            match (due, rng.u8(..12)) {
                (Some(ask), 0..6) => _ = rig.send("mutant", ask, None),
                (None, 0 | 1) => rig.edit(rng.usize(..2)),
                (_, 2 | 6) => rig.pass(pause(rng), "honest"),
                (None, 3) => rig.connect("mutant", protocol(rng)),
                (due, _) => {
                    let mut ask = due.unwrap_or_else(|| Ask::new(*rng.choice(&ResourceType::ALL).unwrap()));
                    let words = |rng: &mut Rng| {
                        [rng.choice(&rig.known).unwrap().clone(), mangle::word(rng)].join(" ")
                    };
                    ask.error = (rng.u8(..3) == 0).then(|| words(rng));
                    if !count.note(rig.send("mutant", ask, Some(rng))) {
                        rig.connect("mutant", protocol(rng));
                    }
                }
            }
        }
        rig.look();
        rig.disconnect("mutant");
        (0..3).for_each(|_| rig.pass(60, "honest"));
        assert_true_of(1, &mut rig);
    });
}

/// All that a reporter has to say of two objects at one generation.
fn report(generation: i64, is_first: bool, lagging: bool) -> ReportRequest {
    let object = |uid: &str| ObjectVersion { uid: uid.to_owned(), generation };
    let (id, before) =
        (format!("v{generation}"), if is_first { String::new() } else { format!("v{}", generation - 1) });
    let hello =
        Hello { reporter: "cp".to_owned(), kinds: vec![KIND.to_owned()], peers: vec!["cp".to_owned()] };
    let mut proxy = Proxy { id: "p".to_owned(), target: id.clone(), acked: id.clone(), problems: Vec::new() };
    if lagging {
        proxy.acked.clone_from(&before);
        proxy.problems.push(Problem { uid: "a".to_owned(), error: "no".to_owned() });
    }
    let observe = |uid| Observation { object: Some(object(uid)), validated: true, ..Observation::default() };
    ReportRequest {
        hello: is_first.then_some(hello),
        proxies: vec![proxy],
        observed: ["a", "b"].map(observe).into(),
        versions: vec![Version {
            id,
            objects: ["a", "b"].map(object).into(),
            base: before,
            removed: Vec::new(),
        }],
        synced: true,
        ..ReportRequest::default()
    }
}

#[test]
fn reports() {
    let (kind, plural, group) = ("Widget".to_owned(), "widgets".to_owned(), "example.com".to_owned());
    let kind = Definition { kind, plural, group, namespaced: true, ..Definition::default() }.learn().unwrap();
    let edit = |rig: &mut Rig, generation| {
        for uid in ["a", "b"] {
            let name = Name { kind, namespace: "default".to_owned(), name: uid.to_owned() };
            rig.engine.put_tracked(Meta::new(name, uid.to_owned(), generation, 1), rig.now);
        }
        rig.engine.finish_listing(KIND, &HashSet::from(["a", "b"].map(str::to_owned)));
    };
    fuzz(100, |rng, count| {
        let (mut rig, mut open) = (Rig::alone(), None);
        rig.engine.reports_mut().track(KIND);
        for generation in 1..=20 {
            edit(&mut rig, generation);
            let mut known: Vec<_> =
                (generation - 2..=generation).map(|number| format!("v{number}")).collect();
            known.extend(["a", "b", "c", "p", "q", "cp", KIND].map(str::to_owned));
            let (valid, is_mangled) = (report(generation, open.is_none(), rng.bool()), rng.bool());
            let request = if is_mangled { mangle::message(&valid, &known, rng) } else { Some(valid) };
            let engine = &mut rig.engine;
            let id = *open.get_or_insert_with(|| engine.reports_mut().open().unwrap());
            let is_taken = request.is_some_and(|request| engine.handle_report(id, &request, rig.now).is_ok());
            if (is_mangled && !count.note(is_taken)) || !is_taken || generation == 20 || rng.u8(..10) == 0 {
                engine.end_report_stream(
                    id,
                    if rng.bool() { Ending::Goodbye } else { Ending::Broken },
                    rig.now,
                );
                open = None;
            }
            rig.pass(pause(rng), "");
            rig.look();
        }
        edit(&mut rig, 21);
        let engine = &mut rig.engine;
        let id = engine.reports_mut().open().unwrap();
        engine.handle_report(id, &report(21, true, false), rig.now).unwrap();
        (0..3).for_each(|_| rig.pass(600, ""));
        assert_true_of(1, &mut rig);
    });
}

fn set_term(rig: &mut Rig, leads: bool, members: Members) {
    let term_end = leads.then(|| rig.now + Duration::from_secs(12));
    rig.engine.follow_leases(&LeaseView { term_end, members, is_stale: false }, rig.now);
}

struct Pair {
    leader: Rig,
    member: Rig,
    link: Option<u64>,
}

impl Pair {
    fn lead(&mut self) {
        let now = self.leader.now;
        let members = Members::from([(
            "member".into(),
            Membership { presence: Presence::Fresh, unchanged_since: now },
        )]);
        set_term(&mut self.leader, true, members);
    }

    /// One message each way, of which `mutants` mangles some.
    fn exchange(&mut self, mut mutants: Option<(&mut Rng, &mut Count)>) -> Option<()> {
        let known = ["front", "back", "member", "leader", "default/near", "default/far"].map(str::to_owned);
        let (now, leader, member) = (self.leader.now, &mut self.leader.engine, &mut self.member.engine);
        if self.link.is_none() {
            leader.replicas_mut()?.0.call("member");
        }
        let (replicas, ledger) = leader.replicas_mut()?;
        let mut leader_update = replicas.poll_leader_update(ledger, "member")?;
        if let Some((rng, count)) =
            mutants.as_mut().and_then(|(rng, count)| rng.bool().then_some((rng, count)))
        {
            let mangled = mangle::message(&leader_update, &known, rng);
            count.note(mangled.is_some());
            leader_update = mangled?;
        }
        let (replicas, ledger) = member.replicas_mut()?;
        let link = self.link.or_else(|| replicas.answer(ledger, &leader_update, now))?;
        self.link = Some(link);
        member.handle_leader_update(link, leader_update, now);
        member.settle(now);
        let (replicas, ledger) = member.replicas_mut()?;
        let mut update = Some(replicas.poll_update(ledger, link, now)?);
        let mut mutants = mutants.and_then(|(rng, count)| rng.bool().then_some((rng, count)));
        if let Some((rng, _)) = &mut mutants {
            update = mangle::message(&update?, &known, rng);
        }
        let taken = update.and_then(|update| {
            let (replicas, ledger) = leader.replicas_mut()?;
            replicas.handle_update(ledger, "member", update, now).ok()
        });
        mutants.map(|(_, count)| count.note(taken.is_some()));
        taken
    }

    fn end_call(&mut self) {
        let (replicas, ledger) = self.leader.engine.replicas_mut().unwrap();
        replicas.end_call(ledger, "member", self.leader.now);
        self.member.engine.replicas_mut().unwrap().0.end_follower_link(self.link.take().unwrap_or(0));
    }

    fn step(&mut self, seconds: u64, edit: Option<usize>, mutants: Option<(&mut Rng, &mut Count)>) {
        for (rig, proxy) in [(&mut self.leader, "near"), (&mut self.member, "far")] {
            edit.inspect(|object| rig.edit(*object));
            rig.pass(seconds, proxy);
        }
        self.lead();
        if self.exchange(mutants).is_none() {
            self.end_call();
        }
        self.leader.look();
    }
}

#[test]
fn replica_messages() {
    fuzz(30, |rng, count| {
        let now = Instant::now();
        let mut pair =
            Pair { leader: Rig::replica("leader", now), member: Rig::replica("member", now), link: None };
        pair.leader.connect("near", protocol(rng));
        for step in 0..STEPS / 2 {
            if step == 0 || rng.u8(..6) == 0 {
                pair.member.connect("far", protocol(rng));
            }
            let edit = if step < 2 { Some(step) } else { rng.bool().then(|| rng.usize(..2)) };
            pair.step(pause(rng), edit, Some((rng, count)));
        }
        // What the member was told is what it would start to lead with.
        if rng.bool() {
            set_term(&mut pair.member, true, Members::new());
            pair.member.look();
            set_term(&mut pair.member, false, Members::new());
        }
        pair.end_call();
        for edit in [Some(0), Some(1), None, None] {
            pair.step(60, edit, None);
        }
        assert_true_of(2, &mut pair.leader);
    });
}
