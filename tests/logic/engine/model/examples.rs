//! Sequences that once found a fault. The model makes all of its checks on them.

use rollcall::model::resource::{Key, ResourceType};

use super::{
    Model,
    events::{
        BAD,
        Event::{
            self, Converse, Crash, Delete, Edit, EditInvalidly, Pass, Read, Restart, Steps, Toggle, Write,
        },
        Front, Spec, TCP,
    },
};
use crate::{
    engine::world::{DRAIN_TIME, SECOND},
    support::config::{eds_cluster, inline_listener},
};

#[test]
fn a_cluster_that_a_held_up_objects_old_routes_may_name_is_blocked() {
    let spec = |clusters, front| Spec { clusters, front, ..Spec::default() };
    let front = |table, version, target| Some(Front { renamed: false, table: Some(table), version, target });
    let mut model = Model::new([false; 3], false);
    for event in [
        Edit(0, spec([None, Some((1, None))], None)),
        Edit(2, spec([Some((1, None)), Some((1, Some(BAD)))], None)),
        Edit(2, spec([Some((1, Some(1))), None], front(1, BAD, 1))),
        Restart(0),
        Write(0),
        Edit(0, spec([None, None], front(0, 1, 0))),
    ] {
        model.apply(&event);
    }
    model.finish();
    model.world.expect("x", "2 Blocked");
}

fn inline_route(target: usize) -> Front {
    Front { renamed: false, table: None, version: 1, target }
}

fn run(events: &[Event]) -> Model {
    run_on(Model::new([false; 3], false), events)
}

fn run_on(mut model: Model, events: &[Event]) -> Model {
    for event in events {
        model.apply(event);
    }
    model
}

/// Object 0 is deleted while a route of object 1 names its cluster, and then every proxy is away beyond its grace.
fn with_a_blocked_deletion_and_no_proxy() -> Model {
    run(&[
        Edit(0, Spec { clusters: [Some((1, None)), None], ..Spec::default() }),
        Edit(1, Spec { front: Some(inline_route(0)), ..Spec::default() }),
        Steps(60),
        Delete(0),
        Pass(6),
        Toggle(0),
        Toggle(1),
        Toggle(2),
        Pass(12),
    ])
}

#[test]
fn a_deleted_cluster_that_a_route_names_is_there_for_proxies_that_return_late() {
    let mut model = with_a_blocked_deletion_and_no_proxy();
    model.finish();
    let cluster = Key::new(ResourceType::Cluster, "c0");
    assert!(model.world.peers.iter().all(|peer| peer.proxy.running(&cluster).is_some()));

    model.apply(&Edit(1, Spec { clusters: [Some((1, None)), None], ..Spec::default() }));
    model.pass(DRAIN_TIME + 20 * SECOND);
    assert_eq!(model.world.verdict("x"), "gone");
}

#[test]
fn a_deletion_stays_blocked_for_as_long_as_a_route_with_no_proxies_names_its_cluster() {
    let mut model = with_a_blocked_deletion_and_no_proxy();
    model.pass(3 * DRAIN_TIME);
    assert!(model.world.verdict("x").contains("Blocked"));
    model.apply(&Delete(1));
    model.pass(6 * SECOND);
    assert_eq!(model.world.verdict("x"), "gone");
}

#[test]
fn a_cluster_that_a_new_route_took_up_during_its_drain_outlasts_the_drain_and_a_crash() {
    let mut model = run(&[
        Edit(0, Spec { clusters: [Some((1, None)), None], front: Some(inline_route(0)), ..Spec::default() }),
        Steps(60),
        Pass(2),
        Edit(0, Spec { clusters: [None, Some((1, None))], front: Some(inline_route(1)), ..Spec::default() }),
        Steps(60),
        Edit(1, Spec { front: Some(inline_route(0)), ..Spec::default() }),
        Steps(60),
    ]);
    model.pass(2 * DRAIN_TIME + 20 * SECOND);
    model.apply(&Crash);
    model.finish();
    let cluster = Key::new(ResourceType::Cluster, "c0");
    assert!(model.world.peers.iter().all(|peer| peer.proxy.running(&cluster).is_some()));
}

/// A cluster with no endpoints, in a version that every proxy takes.
const PLAIN: Option<(u8, Option<u8>)> = Some((1, None));

fn clusters(first: Option<(u8, Option<u8>)>, second: Option<(u8, Option<u8>)>) -> Spec {
    Spec { clusters: [first, second], ..Spec::default() }
}

fn with_front(front: Front, mut spec: Spec) -> Spec {
    spec.front = Some(front);
    spec
}

fn only(front: Front) -> Spec {
    with_front(front, Spec::default())
}

fn table_route(target: usize) -> Front {
    Front { table: Some(0), ..inline_route(target) }
}

fn tcp_proxy(target: usize) -> Front {
    Front { version: TCP, ..inline_route(target) }
}

/// In both protocols, with and without shared steps.
fn check(events: &[Event]) {
    for (is_delta, is_audited) in [(false, false), (false, true), (true, false), (true, true)] {
        run_on(Model::new([is_delta; 3], is_audited), events).finish();
    }
}

#[test]
fn a_proxy_that_was_away_while_a_deletion_finished_keeps_the_cluster_until_its_routes_have_moved() {
    check(&[
        Edit(0, clusters(PLAIN, None)),
        Edit(1, only(table_route(0))),
        Steps(60),
        Toggle(0),
        Pass(12),
        Edit(1, with_front(table_route(2), clusters(PLAIN, None))),
        Delete(0),
        Steps(60),
        Pass(6),
        Steps(60),
    ]);
}

#[test]
fn a_cluster_that_a_route_names_is_not_deleted_while_no_proxy_is_connected() {
    let mut model = run(&[
        Edit(0, clusters(PLAIN, None)),
        Edit(1, only(inline_route(0))),
        Steps(60),
        Toggle(0),
        Toggle(1),
        Toggle(2),
        Pass(12),
        Delete(0),
        Pass(6),
    ]);
    assert!(
        model
            .world
            .verdict("x")
            .contains("of default/y names Cluster \"c0\", and its proxies are not connected")
    );
    model.apply(&Crash);
    model.apply(&Restart(0));
    model.finish();
    assert!((0..3).all(|peer| model.world.serves(peer)));
}

#[test]
fn a_rejected_generations_cluster_that_a_route_uses_outlasts_a_crash() {
    check(&[
        Edit(2, only(inline_route(2))),
        Edit(1, with_front(inline_route(4), clusters(PLAIN, PLAIN))),
        Steps(4),
        Edit(1, Spec::default()),
        Steps(2),
        Crash,
    ]);
}

#[test]
fn a_draining_table_keeps_its_cluster_across_a_blocked_generation_and_a_crash() {
    check(&[
        Edit(0, with_front(table_route(0), clusters(PLAIN, None))),
        Steps(60),
        Edit(0, with_front(table_route(7), clusters(PLAIN, None))),
        Steps(20),
        Edit(0, with_front(inline_route(1), clusters(None, PLAIN))),
        Steps(60),
        Pass(2),
        Crash,
    ]);
}

#[test]
fn a_proxy_that_rejected_what_converged_without_it_stays_on_its_own_generation() {
    let blue = |version| with_front(inline_route(2), clusters(Some((version, None)), None));
    check(&[
        Edit(1, Spec { zone: Some("east"), ..clusters(PLAIN, None) }),
        Edit(1, blue(1)),
        Steps(20),
        Edit(1, blue(2)),
        Converse(0),
        Edit(1, blue(BAD)),
        Steps(2),
        Toggle(0),
        Toggle(1),
        Pass(10),
    ]);
}

#[test]
fn a_misspelt_cluster_does_not_replace_a_listener_that_has_yet_to_be_acked() {
    for renamed in [false, true] {
        check(&[
            Edit(1, with_front(inline_route(2), clusters(PLAIN, None))),
            Steps(20),
            Restart(0),
            Steps(1),
            Pass(1),
            Edit(1, only(Front { renamed, ..tcp_proxy(0) })),
        ]);
    }
}

#[test]
fn a_second_edit_with_the_same_misspelt_cluster_is_checked_too() {
    for renamed in [false, true] {
        check(&[
            Edit(1, with_front(inline_route(2), clusters(PLAIN, None))),
            Steps(20),
            Edit(1, with_front(inline_route(7), clusters(PLAIN, None))),
            Edit(1, with_front(Front { renamed, ..tcp_proxy(7) }, clusters(PLAIN, None))),
            Pass(1),
        ]);
    }
}

#[test]
fn a_nack_that_names_nothing_spares_a_cluster_from_the_response_before() {
    check(&[
        Edit(0, only(tcp_proxy(2))),
        Steps(2),
        Edit(1, clusters(Some((1, Some(1))), PLAIN)),
        Edit(2, clusters(Some((BAD + 1, None)), None)),
        Pass(1),
    ]);
}

#[test]
fn a_replaced_objects_cluster_does_not_come_back_for_a_new_route() {
    check(&[
        Edit(1, clusters(Some((1, Some(1))), None)),
        Edit(2, only(table_route(2))),
        Steps(20),
        Delete(1),
        Pass(5),
        Edit(1, clusters(PLAIN, None)),
        Edit(2, with_front(inline_route(4), clusters(PLAIN, None))),
        Steps(40),
        Edit(1, Spec::default()),
        Steps(20),
        Edit(0, only(table_route(2))),
    ]);
}

#[test]
fn an_object_that_waits_for_rejected_endpoints_is_blocked() {
    check(&[
        Edit(0, clusters(None, Some((1, Some(1))))),
        Steps(1),
        Edit(0, with_front(inline_route(0), clusters(PLAIN, None))),
        Steps(20),
        EditInvalidly(0),
        Crash,
        Edit(1, with_front(inline_route(0), clusters(None, Some((1, Some(1)))))),
        Edit(0, clusters(Some((1, Some(BAD + 1))), None)),
        Edit(2, only(table_route(0))),
    ]);
}

#[test]
fn true_waits_for_a_replaced_objects_listener_on_a_proxy_that_has_yet_to_declare_it() {
    check(&[
        Edit(1, only(tcp_proxy(0))),
        Steps(20),
        Toggle(0),
        Toggle(1),
        Toggle(2),
        Pass(20),
        Delete(1),
        Edit(1, Spec::default()),
        Toggle(1),
        Read(1),
    ]);
}

#[test]
fn a_proxy_that_skipped_a_generation_keeps_its_own_version_of_a_draining_cluster() {
    let blue = |version| with_front(inline_route(0), clusters(Some((version, Some(1))), None));
    check(&[
        Edit(0, blue(1)),
        Steps(20),
        Edit(0, blue(2)),
        Converse(2),
        Edit(0, blue(BAD)),
        Edit(0, Spec::default()),
        Steps(20),
        Pass(2),
        Crash,
    ]);
}

#[test]
fn a_renamed_listener_does_not_take_back_a_route_table_that_is_on_its_way() {
    let renamed = |target| Front { renamed: true, ..table_route(target) };
    check(&[
        Edit(0, only(renamed(2))),
        Steps(20),
        Edit(0, with_front(renamed(0), clusters(Some((2, Some(1))), None))),
        Steps(3),
        Pass(1),
        Edit(0, with_front(table_route(0), clusters(PLAIN, None))),
        Steps(20),
    ]);
}

/// Object 0 has a cluster, and object 1 has inline routes to it.
fn with_a_route_across_objects(then: &[Event]) -> Vec<Event> {
    [&[Edit(0, clusters(PLAIN, None)), Edit(1, only(inline_route(0))), Steps(60)], then].concat()
}

#[test]
fn a_named_cluster_outlasts_its_deletion_and_any_time_with_no_proxies() {
    let west = Spec { zone: Some("west"), ..clusters(PLAIN, None) };
    for replacement in [None, Some(Spec::default()), Some(west)] {
        let mut events = with_a_route_across_objects(&[Delete(0), Crash, Pass(700)]);
        events.extend(replacement.map(|spec| Edit(0, spec)));
        check(&[&events[..], &[Pass(700), Crash]].concat());
    }
}

#[test]
fn a_finished_deletion_is_stored_for_a_proxy_that_was_away() {
    let away = [Toggle(0), Toggle(1), Toggle(2)];
    let edits = [Delete(0), Edit(1, Spec::default()), Pass(590), Crash];
    check(&with_a_route_across_objects(&[&away[..], &edits].concat()));
}

#[test]
fn a_retired_cluster_that_the_root_namespace_names_is_known_beyond_the_drain_time() {
    check(&[
        Edit(1, with_front(inline_route(3), clusters(None, PLAIN))),
        Edit(2, with_front(inline_route(4), clusters(Some((1, Some(2))), None))),
        Edit(0, only(inline_route(4))),
        Steps(20),
        Edit(2, Spec::default()),
        Edit(0, with_front(inline_route(0), clusters(PLAIN, None))),
        Edit(1, only(inline_route(0))),
        Steps(20),
        Edit(0, Spec::default()),
        Edit(0, Spec::default()),
        Edit(2, only(inline_route(3))),
        Converse(0),
        Toggle(0),
        Pass(601),
        Toggle(1),
        Steps(8),
    ]);
}

#[test]
fn a_deleted_objects_draining_listener_keeps_its_cluster_across_a_crash() {
    for (object, name) in [(1, "y"), (2, "rollcall-system/z")] {
        let routed = [Edit(0, clusters(PLAIN, None)), Edit(object, only(inline_route(0))), Steps(60)];
        let mut model = run(&[&routed[..], &[Delete(object), Pass(6), Steps(60)]].concat());
        assert_eq!(model.world.verdict(name), "gone");
        model = run_on(model, &[Crash, Edit(0, clusters(None, PLAIN))]);
        assert_eq!(model.world.verdict(name), "gone");
        model.finish();
        model.store();
        assert_eq!(model.stored.values().filter(|it| !it.generations.is_empty()).count(), 1);
    }
}

#[test]
fn a_crash_does_not_bring_deleted_config_back_through_an_invalid_object_of_that_name() {
    let mut model =
        run(&[Edit(0, clusters(PLAIN, None)), Steps(60), Delete(0), Pass(6), EditInvalidly(0), Crash]);
    model.finish();
    let cluster = Key::new(ResourceType::Cluster, "c0");
    assert!(model.world.peers.iter().all(|peer| peer.proxy.running(&cluster).is_none()));
}

#[test]
fn a_named_cluster_of_a_rejected_first_generation_outlasts_a_deletion_and_a_crash() {
    check(&[
        Edit(0, Spec { zone: Some("east"), ..clusters(Some((1, Some(BAD))), PLAIN) }),
        Edit(1, only(inline_route(0))),
        Crash,
        Toggle(0),
        Delete(0),
        Converse(0),
        Crash,
    ]);
}

#[test]
fn a_listener_is_renamed_in_a_response_that_is_rejected_for_another_object() {
    let blue = |version| Edit(0, with_front(inline_route(0), clusters(Some((version, None)), None)));
    check(&[
        blue(1),
        Steps(20),
        blue(2),
        Converse(0),
        EditInvalidly(0),
        Edit(0, only(Front { renamed: true, ..table_route(3) })),
        Edit(1, with_front(inline_route(4), clusters(None, PLAIN))),
        EditInvalidly(0),
    ]);
}

#[test]
fn a_listener_of_unknown_content_stays_while_its_renamed_replacement_has_a_misspelt_cluster() {
    for is_delta in [false, true] {
        let to = |front| Edit(0, with_front(front, clusters(PLAIN, PLAIN)));
        let events = [
            to(inline_route(0)),
            Steps(60),
            Toggle(0),
            to(inline_route(1)),
            Steps(60),
            Pass(12),
            Pass(700),
            to(Front { renamed: true, ..tcp_proxy(7) }),
            Steps(60),
        ];
        let mut model = run_on(Model::new([is_delta; 3], true), &events);
        model.finish();
        assert!((0..3).all(|peer| model.world.serves(peer)), "{is_delta}");
    }
}

#[test]
fn a_listener_of_unknown_content_drains_with_a_deleted_objects_cluster() {
    let to = |front| Edit(1, with_front(front, clusters(PLAIN, None)));
    let events = [Toggle(0), to(inline_route(2)), Steps(60), Pass(12), Pass(700), Delete(0)];
    run_on(Model::new([true; 3], true), &with_a_route_across_objects(&events)).finish();
}

#[test]
fn a_listener_that_warms_through_a_crash_gets_the_table_that_it_was_sent_for() {
    let to = |front| Edit(0, with_front(front, clusters(PLAIN, None)));
    check(&[to(inline_route(0)), Steps(60), to(table_route(0)), Read(0), Crash, to(table_route(7))]);
}

#[test]
fn a_new_listener_that_needs_a_blocked_cluster_is_blocked_too() {
    let mut model = run(&[Edit(0, clusters(PLAIN, None)), Steps(60)]);
    model.world.put("x", &[eds_cluster("c0", 1)]);
    model.world.put("y", &[inline_listener("l1", 81, "c0")]);
    model.world.pass(40 * SECOND);
    assert!(model.world.verdict("y").contains("Blocked"), "{}", model.world.verdict("y"));
}

#[test]
fn a_new_object_is_not_true_while_a_proxy_keeps_the_cluster_of_a_deleted_one_of_that_name() {
    let away = [Toggle(0), Toggle(1), Toggle(2), Pass(12)];
    let recreate = [Delete(0), Pass(6), Edit(0, clusters(None, PLAIN)), Edit(1, only(table_route(0)))];
    let mut model = run(&[&[Edit(0, clusters(PLAIN, None)), Steps(60)], &away[..], &recreate].concat());
    model.finish();
    model.world.expect("x", "1 Blocked");
}

#[test]
fn a_gap_in_the_generations_outlasts_a_crash_for_one_drain_time() {
    let has_gap = |model: &mut Model| {
        model.check();
        model.store();
        model.stored.values().flat_map(|it| &it.generations).any(|kept| kept.marks.after_gap)
    };
    let mut model = run(&[Edit(0, clusters(PLAIN, None)), Steps(60)]);
    assert!(!has_gap(&mut model));
    model.world.objects.values_mut().for_each(|meta| meta.generation += 1);
    model =
        run_on(model, &[Edit(0, clusters(PLAIN, PLAIN)), Steps(60), Crash, Toggle(0), Toggle(1), Toggle(2)]);
    model.pass(20 * SECOND);
    assert!(has_gap(&mut model));
    model.pass(DRAIN_TIME);
    assert!(!has_gap(&mut model));
}
