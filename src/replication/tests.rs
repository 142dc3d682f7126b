//! What the first release sends on a link. A rolling upgrade runs it beside a later one, so never change
//! these bytes: add others beside them.

use std::time::{Duration, Instant};

use prost::Message;

use super::{Version, configs::Config, mirror::Mirror, uplink};
use crate::{
    ledger::{Ledger, Phase, Standing},
    proto::replica::{Group, Guidance, Object, Seat, Stream, Table, Update, replica_server::SERVICE_NAME},
};

#[track_caller]
fn assert_wire_form<M: Message + Default + PartialEq + std::fmt::Debug>(message: &M, parts: &[&[u8]]) {
    let bytes = parts.concat();
    assert_eq!((&M::decode(&*bytes).unwrap(), message.encode_to_vec()), (message, bytes));
}

fn seat(proxy: &str, live: Option<bool>) -> Seat {
    Seat { proxy: proxy.into(), live }
}

#[test]
fn released_guidance_is_read_and_written_the_same() {
    let seats = vec![seat("n/p", Some(true)), seat("n/q", Some(false)), seat("n/r", None)];
    let guidance = Guidance {
        member: "m_1".into(),
        tables: vec![
            Table { member: "m_2".into(), seats, restated: true, ..Table::default() },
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
    assert_wire_form(&guidance, &bytes);
    assert_eq!(SERVICE_NAME, "rollcall.replica.v1.Replica");
}

#[test]
fn a_released_update_is_read_and_written_the_same() {
    let update = Update {
        streams: vec![
            Stream { id: 1, proxy: "n/p".into(), closed: true, ..Stream::default() },
            Stream { id: 2, proxy: "n/q".into(), closed: false, introduced: true, newcomer_millis: 300 },
        ],
        objects: vec![
            Object { uid: "u".into(), generation: Some(7), groups: vec![Group::default()] },
            Object { uid: "v".into(), generation: None, groups: Vec::new() },
        ],
        removed_streams: vec![3, 4],
        forgotten_objects: vec!["w".into()],
        seats: vec![seat("n/p", Some(false))],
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
    assert_wire_form(&Guidance { echo: Some(0), ..Guidance::default() }, &[b"\x30\x00"]);
}

/// Where a leader that is sent the group takes each of the streams 0 to 9 to stand.
fn standings(group: Group) -> Vec<Option<Standing>> {
    let (mut ledger, mut mirror) = (Ledger::new(Duration::ZERO), Mirror::default());
    let object = ledger.add_object();
    ledger.observe(object, 7, Phase::Served);
    for id in 0..10 {
        let stream = Stream { id, proxy: id.to_string(), introduced: true, ..Stream::default() };
        mirror.put_stream(&mut ledger, &stream, Instant::now());
    }
    mirror.put_object(&Object { uid: "u".into(), generation: Some(7), groups: vec![group] }).unwrap();
    let (uid, version) = ("u".into(), Version::Generation(7));
    let config = Config { uid, namespace: "n".into(), version, generation: 7, converged: None };
    assert!(mirror.report(&mut ledger, object, &config));
    (0..10).map(|id| ledger.standing_of(object, &id.to_string())).collect()
}

#[test]
fn released_standings_and_sets_of_streams_are_read_and_written_the_same() {
    let kinds: [(Option<Standing>, &[u8]); 5] = [
        (None, b"\x08\x01"),
        (Some(Standing::Acked), b"\x08\x02"),
        (Some(Standing::Pending), b"\x08\x03"),
        (Some(Standing::Blocked("why".into())), b"\x08\x04\x12\x03why"),
        (Some(Standing::Rejected("no".into())), b"\x08\x05\x12\x02no"),
    ];
    // The first is stored as an array, and the second as a run.
    let sets: [(Vec<u32>, &[u8]); 2] = [
        (vec![1, 3], b"\x1a\x14\x3a\x30\0\0\x01\0\0\0\0\0\x01\0\x10\0\0\0\x01\0\x03\0"),
        ((0..9).collect(), b"\x1a\x0f\x3b\x30\0\0\x01\0\0\x08\0\x01\0\0\0\x08\0"),
    ];
    for (standing, head) in kinds {
        for (ids, set) in &sets {
            let group = uplink::encode((standing.clone(), ids.iter().copied().collect()));
            assert_wire_form(&group, &[head, set]);
            let expected: Vec<_> = (0..10).map(|id| standing.clone().filter(|_| ids.contains(&id))).collect();
            assert_eq!(standings(group), expected);
        }
    }
}

#[test]
fn a_standing_of_a_later_release_is_no_ack() {
    let acked = uplink::encode((Some(Standing::Acked), [0].into()));
    assert_eq!(standings(Group { standing: 99, ..acked })[0], Some(Standing::Pending));
}
