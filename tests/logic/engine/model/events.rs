//! What can happen in the model: single events at random, and the sequences that put working config at risk.

use proptest::{option::weighted, prelude::*};
use serde_json::Value;

use super::ZONES;
use crate::{engine::world::monitor::SHARED, support::config::*};

/// Resources of this version are refused by name, and those of the next without one.
pub(super) const BAD: u8 = 3;
/// A listener of this version with no route table is a TCP proxy.
pub(super) const TCP: u8 = 2;
/// A route's target is one of the objects' six clusters, or one of these.
const TO_SHARED: usize = 6;
const TO_MISSPELT: usize = 7;

/// Each resource is one of a few, so that edits, reverts and shared names are all common.
#[derive(Clone, Debug, Default)]
pub(super) struct Spec {
    pub(super) zone: Option<&'static str>,
    /// The versions of two clusters and of their endpoints, where there are any.
    pub(super) clusters: [Option<(u8, Option<u8>)>; 2],
    pub(super) front: Option<Front>,
    /// The version of a cluster whose name every object may claim.
    pub(super) shared: Option<u8>,
}

/// A listener and its routes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Front {
    pub(super) renamed: bool,
    /// Which of two route tables it uses. `None` for inline routes.
    pub(super) table: Option<u8>,
    pub(super) version: u8,
    pub(super) target: usize,
}

#[derive(Clone, Debug)]
pub(super) enum Event {
    Edit(usize, Spec),
    EditInvalidly(usize),
    Delete(usize),
    /// Connects or disconnects.
    Toggle(usize),
    /// The proxy's process is replaced by an empty one.
    Restart(usize),
    /// The server is replaced by one that has only what was stored.
    Crash,
    Read(usize),
    Write(usize),
    /// One proxy answers all that it is sent, while the others stall.
    Converse(usize),
    Steps(u8),
    Pass(u16),
}

pub(super) fn events() -> impl Strategy<Value = Vec<Event>> {
    let some = prop_oneof![20 => event().prop_map(|event| vec![event]), 1 => risky_edit()];
    prop::collection::vec(some, 1..70).prop_map(|events| events.concat())
}

fn version() -> impl Strategy<Value = u8> {
    prop_oneof![8 => 1..BAD, 1 => BAD..=BAD + 1]
}

fn table() -> impl Strategy<Value = Option<u8>> {
    weighted(0.7, 0..2_u8)
}

fn event() -> impl Strategy<Value = Event> {
    let cluster = || weighted(0.7, (version(), weighted(0.7, version())));
    let zone = weighted(0.3, prop::sample::select(&ZONES[1..]));
    let front = (any::<bool>(), table(), version(), 0..=TO_MISSPELT)
        .prop_map(|(renamed, table, version, target)| Front { renamed, table, version, target });
    let spec = (zone, [cluster(), cluster()], weighted(0.6, front), weighted(0.15, 1..BAD))
        .prop_map(|(zone, clusters, front, shared)| Spec { zone, clusters, front, shared });
    prop_oneof![
        8 => (0..3_usize, spec).prop_map(|(object, spec)| Event::Edit(object, spec)),
        1 => (0..3_usize).prop_map(Event::EditInvalidly),
        1 => (0..3_usize).prop_map(Event::Delete),
        4 => (0..3_usize).prop_map(Event::Toggle),
        1 => (0..3_usize).prop_map(Event::Restart),
        1 => Just(Event::Crash),
        8 => (0..3_usize).prop_map(Event::Read),
        8 => (0..3_usize).prop_map(Event::Write),
        6 => (1..20_u8).prop_map(Event::Steps),
        3 => prop_oneof![12 => 1..13_u16, 1 => 590..610_u16].prop_map(Event::Pass),
    ]
}

/// Config that works, and then an edit that could take it away. Chance decides how far that edit gets.
fn risky_edit() -> impl Strategy<Value = Vec<Event>> {
    use Event::{Converse, Delete, Edit, EditInvalidly, Steps};
    let choices = (0..9_u8, 0..3_usize, 0..3_usize, table(), weighted(0.5, 1..BAD), 0..12_u8);
    choices.prop_map(|(row, object, peer, table, endpoints, steps)| {
        let [second, third] = [1, 2].map(|next| (object + next) % 3);
        let front = |table, target| Some(Front { renamed: false, table, version: 1, target });
        let blue = |version| Spec {
            clusters: [Some((version, endpoints)), None],
            front: front(table, object * 2),
            ..Spec::default()
        };
        let route_to = |target| Spec { front: front(table, target), ..Spec::default() };
        let shared = Spec { shared: Some(1), ..Spec::default() };
        let (mut before, mut after) = (vec![Edit(object, blue(1))], Vec::new());
        match row {
            // A generation that only one proxy has, and then a bad one.
            0 => after.extend([Edit(object, blue(2)), Converse(peer), EditInvalidly(object)]),
            1 => after.extend([Edit(object, blue(2)), Converse(peer), Edit(object, blue(BAD))]),
            // From blue to green.
            2 => {
                let green = Spec { clusters: [None, Some((1, endpoints))], ..route_to(object * 2 + 1) };
                after.push(Edit(object, green));
            }
            // Another route table, with the same cluster or a misspelt one.
            3 => {
                let target = if peer == 0 { TO_MISSPELT } else { object * 2 };
                after.push(Edit(
                    object,
                    Spec { front: front(Some(1 - table.unwrap_or(0)), target), ..blue(1) },
                ));
            }
            4 => after.push(Edit(object, Spec { front: front(table, TO_MISSPELT), ..blue(1) })),
            // A cluster goes from under another object's route.
            5 | 6 => {
                before.push(Edit(second, route_to(object * 2)));
                after.push(if row == 5 { Edit(object, Spec::default()) } else { Delete(object) });
            }
            // It moves to a third object.
            7 => {
                before = vec![Edit(object, shared.clone()), Edit(second, route_to(TO_SHARED))];
                after.extend([Edit(object, Spec::default()), Steps(steps), Edit(third, shared)]);
            }
            _ => after.extend([Delete(object), Steps(steps), Edit(object, blue(1))]),
        }
        [before, vec![Steps(20)], after, vec![Steps(steps)]].concat()
    })
}

/// The version goes in as a marker that the proxies' judge can find in the bytes.
pub(super) fn resources(object: usize, spec: &Spec) -> Vec<Value> {
    let mark = |resource, path, version| with(resource, path, format!("version-{version}"));
    let name = |index: usize| if index == TO_SHARED { SHARED.to_owned() } else { format!("c{index}") };
    let mut all = Vec::new();
    for (at, (version, endpoints_version)) in
        spec.clusters.iter().enumerate().filter_map(|(at, c)| Some((at, (*c)?)))
    {
        let name = name(object * 2 + at);
        let base = if endpoints_version.is_some() { eds_cluster(&name, 1) } else { cluster(&name, 1) };
        all.push(mark(base, "alt_stat_name", version));
        all.extend(endpoints_version.map(|version| {
            let mut endpoints = endpoints(&name, 1);
            endpoints["endpoints"][0] = mark(endpoints["endpoints"][0].take(), "locality.region", version);
            endpoints
        }));
    }
    if let Some(Front { renamed, table, version, target }) = spec.front {
        let (front, port) = (format!("l{object}-{renamed}"), 80 + u16::try_from(object).unwrap());
        match table.map(|table| format!("r{object}-{table}")) {
            Some(table) => all.extend([
                listener(&front, port, &table),
                mark(routes(&table, &name(target)), "response_headers_to_remove", version),
            ]),
            None if version == TCP => all.push(tcp_listener(&front, port, &name(target))),
            None => all.push(mark(inline_listener(&front, port, &name(target)), "stat_prefix", version)),
        }
    }
    all.extend(spec.shared.map(|version| mark(cluster(SHARED, 1), "alt_stat_name", version)));
    all
}
