//! What a request does and does not earn, shown with scripted clients.

use rollcall::{
    model::resource::{
        Protocol,
        Protocol::{Delta, StateOfTheWorld},
        ResourceType::{Cluster, Endpoints, Listener, Routes},
    },
    sim::{Ask, Update},
    sources::ads::Past,
};

use crate::{engine::world::*, support::config::*};

/// A client that wants only clusters, has ACKed what there is, and has been there for a while.
fn cluster_client(world: &mut World, id: &str, protocol: Protocol) -> (usize, Update) {
    let client = world.script(id, protocol);
    world.send(client, subscribe(Cluster, &[]));
    let first = world.take(client);
    world.send(client, ack(&first, &[]));
    world.pass(60 * SECOND);
    (client, first)
}

#[test]
fn a_cluster_is_pending_until_its_endpoints_have_been_acked_after_it() {
    for protocol in BOTH {
        let mut world = World::new();
        let (client, _) = cluster_client(&mut world, "a", protocol);
        world.put("endpoints", &[endpoints("c", 1)]);
        for generation in 1..=2 {
            world.put("x", &[eds_cluster("c", generation)]);
            let clusters = world.take(client);
            world.send(client, ack(&clusters, &[]));
            world.expect("x", &format!("{generation} Propagating: 0/1"));
            if generation == 1 {
                world.expect("endpoints", "1 Propagating: 0/1");
                world.send(client, subscribe(Endpoints, &["c"]));
            } else {
                world.expect("endpoints", "1 UpToDate: 1/1");
            }
            let same_endpoints = world.take(client);
            world.expect("x", &format!("{generation} Propagating: 0/1"));
            world.send(client, ack(&same_endpoints, &["c"]));
            world.expect("x", &format!("{generation} UpToDate: 1/1"));
        }
    }
}

#[test]
fn an_edit_of_endpoints_alone_waits_for_their_ack() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &[eds_cluster("c", 1), endpoints("c", 1)]);
        let envoy = world.join("a", protocol);
        world.put("x", &[eds_cluster("c", 1), endpoints("c", 2)]);
        assert_eq!(world.peers[envoy].inbox.iter().map(|update| update.ty).collect::<Vec<_>>(), [Endpoints]);
        world.expect("x", "2 Propagating: 0/1");
        world.run();
        world.expect("x", "2 UpToDate: 1/1");
    }
}

#[test]
fn a_nack_stands_whatever_its_version_and_however_its_nonce_is_repeated() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &[reply("r", "hello")]);
        let client = world.script("a", protocol);
        world.send(client, subscribe(Routes, &["r"]));
        let update = world.take(client);
        world.send(client, nack(&update, &["r"], "no"));
        world.send(client, Ask { subscribe: vec!["other".into()], ..ack(&update, &["r", "other"]) });
        assert_eq!(world.verdict("x"), "1 Rejected: 0/1 proxies up to date. Rejected by default/a: no");
    }
}

#[test]
fn an_older_nonce_credits_only_what_its_response_held() {
    for protocol in BOTH {
        let mut world = World::new();
        let (client, _) = cluster_client(&mut world, "a", protocol);
        world.put("x", &[cluster("x", 1)]);
        world.put("y", &[cluster("y", 1)]);
        world.pass(SECOND);
        let (older, newer) = (world.take(client), world.take(client));
        world.send(client, ack(&older, &[]));
        world.expect("x", "1 UpToDate");
        world.expect("y", "1 Propagating");
        world.send(client, ack(&newer, &[]));
        world.expect("y", "1 UpToDate");
    }
}

#[test]
fn a_nonce_from_another_stream_or_type_and_a_wrong_version_credit_nothing() {
    let mut world = World::new();
    let ((a, _), (b, earlier)) =
        (cluster_client(&mut world, "a", StateOfTheWorld), cluster_client(&mut world, "b", StateOfTheWorld));
    world.put("x", &[cluster("c", 1)]);
    let (to_a, to_b) = (world.take(a), world.take(b));
    assert_eq!(to_a.version, to_b.version);
    world.send(b, ack(&to_a, &[]));
    world.send(b, Ask { ty: Endpoints, ..ack(&to_b, &[]) });
    world.send(b, Ask { version: earlier.version, ..ack(&to_b, &[]) });
    assert_eq!(world.view("x").unwrap().progress.unwrap().acked, 0);
    world.send(a, ack(&to_a, &[]));
    assert_eq!(world.view("x").unwrap().progress.unwrap().acked, 1);
}

#[test]
fn a_delta_reconnect_is_sent_everything_and_the_removal_of_what_has_gone() {
    let mut world = World::new();
    world.put("x", &[cluster("a", 1), cluster("b", 1)]);
    let (client, first) = cluster_client(&mut world, "p", Delta);
    world.disconnect(client);
    world.pass(60 * SECOND);
    world.put("x", &[cluster("a", 1)]);

    world.open(client);
    let declared =
        names(&first).into_iter().zip(first.resources.iter().map(|(version, _)| version.clone())).collect();
    world.send(client, Ask { declared, ..subscribe(Cluster, &[]) });
    let again = world.take(client);
    assert_eq!(names(&again), ["a"]);
    world.send(client, ack(&again, &[]));
    world.pass(SECOND);
    let removal = world.take(client);
    assert_eq!(removal.removed, ["b"]);
    world.expect("x", "2 Propagating: 0/1");
    world.send(client, ack(&removal, &[]));
    world.expect("x", "2 UpToDate: 1/1");
}

#[test]
fn the_applied_part_of_a_refused_response_is_removed_after_a_reconnect() {
    let mut world = World::new();
    let envoy = world.join("a", Delta);
    world.put("x", &[cluster("sound", 1), refused_cluster("bad")]);
    world.deliver_response(envoy);
    world.disconnect(envoy);
    assert!(world.runs(envoy, &cluster("sound", 1)));
    world.put("x", &[cluster("other", 1)]);
    world.connect(envoy);
    world.pass(2 * SECOND);
    world.expect("x", "2 UpToDate: 1/1");
    assert!(!world.runs(envoy, &cluster("sound", 1)));
}

#[test]
fn a_by_name_client_gets_its_route_before_it_asks_for_the_cluster() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put(
            "x",
            &[
                api_listener("l", "r"),
                routes("r", "c"),
                eds_cluster("c", 1),
                endpoints("c", 1),
                cluster("unasked", 1),
            ],
        );
        let client = world.script("a", protocol);
        for (ty, name) in [(Listener, "l"), (Routes, "r"), (Cluster, "c"), (Endpoints, "c")] {
            world.send(client, subscribe(ty, &[name]));
            let update = world.take(client);
            assert_eq!(names(&update), [name]);
            world.expect("x", "1 Propagating: 0/1");
            world.send(client, ack(&update, &[name]));
        }
        world.expect("x", "1 UpToDate: 1/1");
    }
}

#[test]
fn a_name_added_in_an_ack_earns_no_credit_from_it() {
    let mut world = World::new();
    world.put("x", &[cluster("a", 1)]);
    world.put("y", &[cluster("b", 1)]);
    let client = world.script("p", StateOfTheWorld);
    world.send(client, subscribe(Cluster, &["a"]));
    let update = world.take(client);
    world.expect("y", "1 NoProxies");
    world.send(client, ack(&update, &["a", "b"]));
    world.expect("y", "1 Propagating");
    let update = world.take(client);
    assert_eq!(names(&update), ["a", "b"]);

    // Having named some, an empty list means none rather than all.
    world.send(client, ack(&update, &[]));
    world.put("x", &[cluster("a", 2)]);
    assert!(world.peers[client].inbox.is_empty());
}

#[test]
fn a_wildcard_goes_on_beside_names_until_it_is_dropped() {
    let mut world = World::new();
    world.put("x", &[cluster("a", 1), cluster("b", 1)]);
    let (client, _) = cluster_client(&mut world, "p", Delta);
    world.send(client, subscribe(Cluster, &["a", "absent"]));
    let update = world.take(client);
    assert_eq!((names(&update), &update.removed), (vec!["a".to_owned()], &vec!["absent".to_owned()]));
    world.send(client, Ask { unsubscribe: vec!["*".into()], ..ack(&update, &[]) });
    world.put("x", &[cluster("a", 2), cluster("b", 2)]);
    assert_eq!(names(&world.take(client)), ["a"]);
}

#[test]
fn versions_depend_on_content_alone() {
    let version = |history: &[&[serde_json::Value]]| {
        let mut world = World::new();
        let envoy = world.join("a", StateOfTheWorld);
        for resources in history {
            world.put("x", resources);
            world.run();
        }
        world.peers[envoy].received.pop().unwrap().version
    };
    let direct = version(&[&[cluster("a", 1), cluster("b", 1)]]);
    assert_eq!(direct, version(&[&[cluster("b", 2), cluster("c", 1)], &[cluster("b", 1), cluster("a", 1)]]));
    assert_ne!(direct, version(&[&[cluster("a", 1), cluster("b", 2)]]));
}

#[test]
fn streams_share_the_bytes_of_a_response_even_where_it_differs_in_part() {
    let mut world = World::new();
    let many: Vec<_> = (0..600).map(|n| cluster(&format!("c{n}"), 1)).collect();
    world.put("x", &many);
    world.put_for("own", &[("extra", "yes")], &[cluster("own", 1)]);
    let responses = [&[][..], &[], &[("extra", "yes")]].map(|labels| {
        let peer = world.add("p", StateOfTheWorld, labels);
        world.open(peer);
        let (stream, ask) = (world.peers[peer].stream.unwrap(), subscribe(Cluster, &[]));
        world
            .engine
            .ads_mut()
            .handle(stream, &crate::engine::world::request(StateOfTheWorld, ask), world.now)
            .unwrap();
        world.engine.ads_mut().poll(stream, world.now).unwrap().into_frames()
    });
    let unshared = |frames: &[bytes::Bytes]| {
        frames
            .iter()
            .filter(|frame| responses[0].iter().all(|first| first.as_ptr() != frame.as_ptr()))
            .count()
    };
    assert!(responses[0].len() > 3);
    assert_eq!(
        (unshared(&responses[1]), unshared(&responses[2])),
        (1, 2),
        "the head, and the run with its own cluster"
    );
}

#[test]
fn a_proxy_that_never_answers_is_sent_ever_less() {
    let mut world = World::new();
    let envoy = world.join("a", Delta);
    world.stall(envoy, true);
    for version in 1..=120 {
        world.put("x", &[cluster("c", version)]);
        world.pass(SECOND);
    }
    assert!(world.peers[envoy].inbox.len() < 10);
    world.stall(envoy, false);
    world.expect("x", "120 UpToDate");
}

#[test]
fn names_that_are_asked_for_behind_an_unanswered_response_come_when_its_wait_is_over() {
    let mut world = World::new();
    let client = world.script("a", Delta);
    world.send(client, subscribe(Endpoints, &["e1"]));
    assert_eq!(names(&world.take(client)), ["e1"]);
    world.send(client, subscribe(Endpoints, &["e2"]));
    world.pass(SECOND / 2);
    assert!(world.peers[client].inbox.is_empty());
    world.pass(SECOND / 2);
    assert_eq!(names(&world.take(client)), ["e1", "e2"]);

    world.send(client, subscribe(Listener, &["l"]));
    let listeners = world.take(client);
    world.send(client, ack(&listeners, &[]));
    world.pass(600 * SECOND);
    assert!(world.peers[client].inbox.is_empty());
    assert_eq!(world.engine.ads().deadline(), None);
}

#[test]
fn while_the_store_is_incomplete_a_returning_proxy_loses_nothing() {
    for protocol in BOTH {
        let mut world = World::new();
        let lost = [listener("l", 80, "r"), routes("r", "c"), eds_cluster("c", 1), endpoints("c", 1)];
        world.put("lost", &lost);
        let envoy = world.join("a", protocol);
        world.crash();
        world.engine.ads_mut().set_incomplete(Some("a file has not parsed".into()));
        let meta = world.next_meta("kept");
        let content = rollcall::model::generation::Content {
            generation: 1,
            resources: vec![compiled(&cluster("k", 1))],
            ..Default::default()
        };
        world.engine.put_config(
            meta,
            content.into(),
            Past { generations: Vec::new(), unknown: true },
            world.now,
        );
        world.connect(envoy);
        let fresh = world.join("b", protocol);
        world.pass(60 * SECOND);
        assert!(
            lost.iter().all(|resource| world.runs(envoy, resource)) && world.runs(fresh, &cluster("k", 1))
        );

        world.engine.ads_mut().set_incomplete(None);
        // The listener that goes may use any cluster while it drains.
        world.pass(DRAIN_TIME + SECOND);
        assert_eq!(world.peers[envoy].proxy.all_running().count(), 1);
        world.expect("kept", "1 UpToDate: 2/2");
    }
}

#[test]
fn a_cluster_that_was_never_acked_is_removed_however_late_the_next_stream_asks_for_clusters() {
    let mut world = World::new();
    let envoy = world.join("a", rollcall::model::resource::Protocol::Delta);
    world.put("x", &[eds_cluster("c", 1), endpoints("c", 1)]);
    world.deliver_response(envoy);
    world.disconnect(envoy);
    world.put("x", &[listener("l", 80, "r"), reply("r", "hello")]);
    world.connect(envoy);
    while world.deliver_request(envoy) {}
    world.now += 11 * SECOND;
    world.settle();
    world.run();
    world.expect("x", "2 UpToDate: 1/1");
    assert!(world.peers[envoy].proxy.all_running().all(|(key, _)| &*key.name != "c"));
}

#[test]
fn large_resources_arrive_whole_wherever_they_come_in_a_response() {
    let large = |name| with(cluster(name, 1), "alt_stat_name", name.repeat(70_000));
    let clusters = [large("a"), cluster("b", 1), large("c"), large("d"), cluster("e", 1)];
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &clusters);
        let envoy = world.join("a", protocol);
        assert!(clusters.iter().all(|cluster| world.runs(envoy, cluster)));
    }
}
