//! What the first release sends on a link. A rolling upgrade runs it beside a later one, so never change
//! these bytes: add others beside them.

use std::time::{Duration, Instant};

use prost::Message;

use super::{Version, configs::Config, follower, mirror::Mirror};
use crate::{
    model::{
        proto::replica::{
            Group, LeaderUpdate, Object, ProxyEntry, Stream, Table, Update, replica_server::SERVICE_NAME,
        },
        source::Source,
    },
    rollout::ledger::{AckState, Ledger, Phase},
};

#[track_caller]
fn assert_wire_form<M: Message + Default + PartialEq + std::fmt::Debug>(message: &M, parts: &[&[u8]]) {
    let bytes = parts.concat();
    assert_eq!((&M::decode(&*bytes).unwrap(), message.encode_to_vec()), (message, bytes));
}

fn entry(proxy: &str, live: Option<bool>) -> ProxyEntry {
    ProxyEntry { proxy: proxy.into(), live, instances: 0 }
}

#[test]
fn released_guidance_is_read_and_written_the_same() {
    let proxies = vec![entry("n/p", Some(true)), entry("n/q", Some(false)), entry("n/r", None)];
    let leader_update = LeaderUpdate {
        marks: Vec::new(),
        member: "m_1".into(),
        tables: vec![
            Table { member: "m_2".into(), proxies, restated: true, ..Table::default() },
            Table { member: "m_3".into(), partial: true, ..Table::default() },
            Table { member: "m_4".into(), forgotten: true, ..Table::default() },
            Table { member: "m_5".into(), relayed: true, ..Table::default() },
        ],
        converged: [("u".into(), 7)].into(),
        released: vec!["v".into()],
        census_met: true,
        echo: None,
    };
    let bytes: [&[u8]; 8] = [
        b"\x0a\x03m_1",
        b"\x12\x20\x0a\x03m_2\x12\x07\x0a\x03n/p\x10\x01\x12\x07\x0a\x03n/q\x10\x00\x12\x05\x0a\x03n/r\x18\x01",
        b"\x12\x07\x0a\x03m_3\x20\x01",
        b"\x12\x07\x0a\x03m_4\x28\x01",
        b"\x12\x07\x0a\x03m_5\x30\x01",
        b"\x1a\x05\x0a\x01u\x10\x07",
        b"\x22\x01v",
        b"\x28\x01",
    ];
    assert_wire_form(&leader_update, &bytes);
    assert_eq!(SERVICE_NAME, "rollcall.replica.v1.Replica");
}

#[test]
fn a_released_update_is_read_and_written_the_same() {
    let update = Update {
        marks: Vec::new(),
        streams: vec![
            Stream { id: 1, proxy: "n/p".into(), closed: true, ..Stream::default() },
            Stream {
                id: 2,
                proxy: "n/q".into(),
                closed: false,
                introduced: true,
                newcomer_millis: 300,
                new_for_millis: None,
            },
        ],
        objects: vec![
            Object {
                uid: "u".into(),
                generation: Some(7),
                groups: vec![Group::default()],
                ..Object::default()
            },
            Object { uid: "v".into(), generation: None, ..Object::default() },
        ],
        removed_streams: vec![3, 4],
        forgotten_objects: vec!["w".into()],
        proxies: vec![entry("n/p", Some(false))],
        stamp: 0,
    };
    let bytes: [&[u8]; 7] = [
        b"\x0a\x09\x08\x01\x12\x03n/p\x18\x01",
        b"\x0a\x0c\x08\x02\x12\x03n/q\x20\x01\x28\xac\x02",
        b"\x12\x07\x0a\x01u\x10\x07\x1a\x00",
        b"\x12\x03\x0a\x01v",
        b"\x1a\x02\x03\x04",
        b"\x22\x01w",
        b"\x2a\x07\x0a\x03n/p\x10\x00",
    ];
    assert_wire_form(&update, &bytes);
}

#[test]
fn a_stamp_and_its_echo_are_read_and_written_the_same() {
    assert_wire_form(&Update { stamp: 300, ..Update::default() }, &[b"\x30\xac\x02"]);
    assert_wire_form(&LeaderUpdate { echo: Some(0), ..LeaderUpdate::default() }, &[b"\x30\x00"]);
}

/// The ACK states of streams 0 to 9, as a leader reads them from the group.
fn ack_states(group: Group) -> Vec<Option<AckState>> {
    let (mut ledger, mut mirror) = (Ledger::new(Duration::ZERO), Mirror::default());
    let object = ledger.add_object(Source::Ads);
    ledger.observe(object, 7, Phase::Served);
    for id in 0..10 {
        let stream = Stream { id, proxy: id.to_string(), introduced: true, ..Stream::default() };
        mirror.put_stream(&mut ledger, &stream, Instant::now());
    }
    mirror
        .put_object(&Object {
            uid: "u".into(),
            generation: Some(7),
            groups: vec![group],
            ..Object::default()
        })
        .unwrap();
    let (uid, version) = ("u".into(), Version::Generation(7, crate::model::resource::Digest::default()));
    let config =
        Config { marks: Vec::new(), uid, namespace: "n".into(), version, generation: 7, converged: None };
    assert!(mirror.report(&mut ledger, object, &config));
    (0..10).map(|id| ledger.ack_state_of(object, &id.to_string())).collect()
}

#[test]
fn released_standings_and_sets_of_streams_are_read_and_written_the_same() {
    let kinds: [(Option<AckState>, &[u8]); 5] = [
        (None, b"\x08\x01"),
        (Some(AckState::Acked), b"\x08\x02"),
        (Some(AckState::Pending), b"\x08\x03"),
        (Some(AckState::Blocked("why".into())), b"\x08\x04\x12\x03why"),
        (Some(AckState::Rejected("no".into())), b"\x08\x05\x12\x02no"),
    ];
    // The first is stored as an array, and the second as a run.
    let sets: [(Vec<u32>, &[u8]); 2] = [
        (vec![1, 3], b"\x1a\x14\x3a\x30\0\0\x01\0\0\0\0\0\x01\0\x10\0\0\0\x01\0\x03\0"),
        ((0..9).collect(), b"\x1a\x0f\x3b\x30\0\0\x01\0\0\x08\0\x01\0\0\0\x08\0"),
    ];
    for (ack_state, head) in kinds {
        for (ids, set) in &sets {
            let group = follower::encode((ack_state.clone(), ids.iter().copied().collect()));
            assert_wire_form(&group, &[head, set]);
            let expected: Vec<_> =
                (0..10).map(|id| ack_state.clone().filter(|_| ids.contains(&id))).collect();
            assert_eq!(ack_states(group), expected);
        }
    }
}

#[test]
fn a_standing_of_a_later_release_is_no_ack() {
    let acked = follower::encode((Some(AckState::Acked), [0].into()));
    assert_eq!(ack_states(Group { ack_state: 99, ..acked })[0], Some(AckState::Pending));
}

#[test]
fn an_earlier_generation_goes_with_its_number() {
    let group = follower::encode((Some(AckState::Earlier(std::cmp::Reverse(5))), [0].into()));
    assert_eq!(ack_states(group)[0], Some(AckState::Earlier(std::cmp::Reverse(5))));
}

#[test]
fn a_stream_that_a_proxy_has_left_is_not_taken_for_a_second_proxy() {
    let (mut ledger, now) = (Ledger::new(Duration::from_secs(30)), Instant::now());
    ledger.open_stream(crate::sources::ads::SOURCE, &"n/p".into(), now);
    let left = Stream { id: 1, proxy: "n/p".into(), closed: true, introduced: true, ..Stream::default() };
    Mirror::default().put_stream(&mut ledger, &left, now);
    assert_eq!(ledger.instances("n/p"), 1);
    Mirror::default().put_stream(&mut ledger, &Stream { closed: false, ..left }, now);
    assert_eq!(ledger.instances("n/p"), 2);
}
