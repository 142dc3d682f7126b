//! A server that has lost the API server.

use rollcall::{
    model::resource::Protocol,
    sources::ads::{ApiServerOutage, request::StreamError},
};

use crate::{engine::world::*, support::config::*};

fn is_open(world: &World, peer: usize) -> bool {
    world.engine.ads().is_open(world.peers[peer].stream.unwrap())
}

fn cut_off(world: &mut World) {
    let outage = ApiServerOutage {
        last_contact: world.now.checked_sub(8 * SECOND).unwrap(),
        shed_within: 15 * SECOND,
    };
    world.engine.ads_mut().set_cut_off(Some(outage), world.now);
    world.settle();
}

fn reconnect(world: &mut World, peer: usize) -> Result<usize, StreamError> {
    world.open(peer);
    let Peer { proxy, stream, .. } = &mut world.peers[peer];
    let first = proxy.connect().remove(0);
    world.engine.ads_mut().handle(stream.unwrap(), &request(proxy.protocol(), first), world.now)
}

#[test]
fn it_ends_its_streams_and_serves_only_proxies_that_have_no_config() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &[cluster("c", 1)]);
        let [old, moved] = ["old", "moved"].map(|id| world.join(id, protocol));
        world.pass(60 * SECOND);
        world.disconnect(moved);
        world.connect(moved);
        world.pass(2 * SECOND);

        // The leader may not have heard of the one that has just come.
        cut_off(&mut world);
        assert_eq!([old, moved].map(|peer| is_open(&world, peer)), [true, false]);
        assert_eq!(reconnect(&mut world, moved), Err(StreamError::CutOff));
        world.disconnect(moved);
        let [new, slow] = ["new", "slow"].map(|id| world.add(id, protocol, &[]));
        world.stall(slow, true);
        world.connect(new);
        world.connect(slow);
        world.pass(2 * SECOND);
        assert!(world.runs(new, &cluster("c", 1)));
        assert_eq!([old, new, slow].map(|peer| is_open(&world, peer)), [true, false, true]);
        world.pass(13 * SECOND);
        assert_eq!([old, slow].map(|peer| is_open(&world, peer)), [false, true]);
        world.pass(15 * SECOND);
        assert!(!is_open(&world, slow));
    }
}

#[test]
fn after_a_long_outage_it_waits_for_the_proxies_that_it_sent_away() {
    let mut world = World::new();
    world.put("x", &[cluster("c", 1)]);
    let [quick, slow] = ["quick", "slow"].map(|id| world.join(id, Protocol::Delta));
    world.pass(60 * SECOND);
    cut_off(&mut world);
    world.pass(600 * SECOND);

    world.engine.ads_mut().set_cut_off(None, world.now);
    world.put("x", &[cluster("c", 2)]);
    world.connect(quick);
    world.pass(20 * SECOND);
    world.expect("x", "2 Propagating: 1/2");
    world.connect(slow);
    world.run();
    world.expect("x", "2 UpToDate: 2/2");
}
