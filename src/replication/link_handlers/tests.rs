//! A member takes over from a lost leader, and must wait for the proxies that it may not know of.

use std::time::Duration;

use super::*;
use crate::{
    model::proto::replica::ProxyEntry,
    replication::{LeaseView, Membership, Presence},
    sources::ads,
};

const LEADER: &str = "leader_1";

struct Member {
    replicas: Replicas,
    ledger: Ledger,
    start: Instant,
    link: u64,
}

impl Member {
    fn new() -> Self {
        let replicas = Replicas::new("member_1".into(), ads::Settings::default());
        Self { replicas, ledger: Ledger::new(Duration::ZERO), start: Instant::now(), link: 0 }
    }

    fn at(&self, second: u64) -> Instant {
        self.start + Duration::from_secs(second)
    }

    /// Reads a call in which the leader says that these are all its proxies.
    fn answer(&mut self, second: u64, proxies: &[&str], echo: Option<u64>) {
        let proxies = proxies
            .iter()
            .map(|proxy| ProxyEntry { proxy: (*proxy).into(), live: Some(true), instances: 0 })
            .collect();
        let tables = vec![Table { member: LEADER.into(), proxies, restated: true, ..Table::default() }];
        let first = LeaderUpdate { member: "member_1".into(), tables, echo, ..LeaderUpdate::default() };
        let now = self.at(second);
        self.link = self.replicas.answer(&self.ledger, &first, now).unwrap();
        self.replicas.handle_leader_update(&mut self.ledger, self.link, first, now).unwrap();
    }

    /// Sends a heartbeat at one time, and reads its echo at another.
    fn exchange(&mut self, sent: u64, read: u64) {
        let (sent, read) = (self.at(sent), self.at(read));
        let stamp = self.replicas.poll_update(&self.ledger, self.link, sent).unwrap().stamp;
        let leader_update = LeaderUpdate { echo: Some(stamp), ..LeaderUpdate::default() };
        self.replicas.handle_leader_update(&mut self.ledger, self.link, leader_update, read).unwrap();
    }

    fn lose_sight(&mut self, second: u64) {
        let (lease_view, now) =
            (LeaseView { term_end: None, members: [].into(), is_stale: true }, self.at(second));
        self.replicas.follow_leases(&mut self.ledger, &lease_view, now);
    }

    /// Sees the leader's Lease as last changed at `renewed`, or gone. It leads if it is given a term's end.
    fn see_lease(&mut self, second: u64, renewed: Option<u64>, term_end: Option<u64>) {
        let lease = |renewed| Membership { presence: Presence::Fresh, unchanged_since: self.at(renewed) };
        let members = renewed.map(|renewed| (LEADER.into(), lease(renewed))).into_iter().collect();
        let lease_view = LeaseView { term_end: term_end.map(|end| self.at(end)), members, is_stale: false };
        let now = self.at(second);
        self.replicas.follow_leases(&mut self.ledger, &lease_view, now);
    }

    /// Leads from second 60, with the leader's Lease last seen to change at `renewed`.
    fn take_over(&mut self, renewed: u64) {
        let lease = Membership { presence: Presence::Lapsed, unchanged_since: self.at(renewed) };
        let (now, members) = (self.at(60), [(LEADER.into(), lease)].into());
        let lease_view = LeaseView { term_end: Some(self.at(72)), members, is_stale: false };
        self.replicas.end_follower_link(self.link);
        self.replicas.follow_leases(&mut self.ledger, &lease_view, now);
    }

    /// Whether it would count without the leader's proxies.
    fn counts(&mut self, second: u64) -> bool {
        let now = self.at(second);
        self.replicas.settle(&mut self.ledger, [].into(), now);
        self.replicas.is_whole()
    }

    /// The same, as soon as the old leader has refused its call.
    fn counts_at_once(mut self, renewed: u64) -> bool {
        self.take_over(renewed);
        let now = self.at(60);
        self.replicas.end_call(&mut self.ledger, LEADER, now);
        self.counts(60)
    }
}

#[test]
fn a_lapsed_leader_is_given_time_to_say_that_it_has_new_proxies() {
    let mut member = Member::new();
    member.answer(30, &[], Some(0));
    member.exchange(30, 30);
    member.take_over(30);
    assert!(!member.counts(61));
    assert_eq!(member.replicas.deadline(), Some(member.at(62)));
    assert!(member.counts(62));
}

#[test]
fn a_leader_that_renews_unheard_and_then_resigns_may_have_had_new_proxies() {
    for (renewed, counts) in [(1, true), (4, false)] {
        let mut member = Member::new();
        member.answer(0, &[], Some(0));
        member.exchange(0, 0);
        member.see_lease(4, Some(renewed), None);
        member.see_lease(5, None, None);
        member.see_lease(5, None, Some(17));
        assert_eq!(member.counts(5), counts, "renewed at {renewed}");
        assert!(member.counts(60));
    }
}

#[test]
fn so_may_a_member_whose_lease_goes_before_its_silence_is_noticed() {
    for (renewed, counts) in [(1, true), (4, false)] {
        // The two have changed places.
        let mut leader = Member::new();
        let (start, later) = (leader.at(0), leader.at(6));
        leader.see_lease(0, Some(0), Some(12));
        assert!(leader.replicas.call(LEADER));
        leader.replicas.handle_update(&mut leader.ledger, LEADER, Update::default(), start).unwrap();
        leader.see_lease(4, Some(renewed), Some(12));
        leader.see_lease(5, None, Some(12));
        leader.replicas.end_call(&mut leader.ledger, LEADER, later);
        assert_eq!(leader.counts(6), counts, "renewed at {renewed}");
        assert!(leader.counts(60));
    }
}

#[test]
fn a_call_is_of_unknown_age_until_the_leader_has_echoed() {
    for is_echoed in [false, true] {
        let mut member = Member::new();
        member.answer(30, &[], Some(0));
        if is_echoed {
            member.exchange(30, 30);
        }
        assert_eq!(member.counts_at_once(30), is_echoed);
    }
}

#[test]
fn guidance_that_waited_out_a_freeze_is_as_old_as_its_echo() {
    for (sent, counts) in [(1, false), (30, true)] {
        let mut member = Member::new();
        member.answer(0, &[], Some(0));
        member.exchange(0, 0);
        member.exchange(sent, 30);
        assert_eq!(member.counts_at_once(30), counts, "sent at {sent}");
    }
}

#[test]
fn only_guidance_made_since_rules_out_replicas_that_came_and_went_unseen() {
    for (sent, counts) in [(29, false), (31, true)] {
        let mut member = Member::new();
        member.answer(0, &[], Some(0));
        member.lose_sight(30);
        member.exchange(sent, 31);
        assert_eq!(member.counts_at_once(0), counts, "sent at {sent}");
    }
}

#[test]
fn a_call_that_ends_without_an_echo_adds_names_and_drops_none() {
    let mut member = Member::new();
    member.answer(0, &["n/p"], Some(0));
    member.exchange(0, 0);
    member.answer(1, &["n/q"], Some(0));
    member.replicas.end_follower_link(member.link);
    assert!(member.replicas.assignments.0[LEADER].proxies.keys().map(|proxy| &**proxy).eq(["n/p", "n/q"]));
}

#[test]
fn a_leader_of_a_release_that_does_not_echo_is_taken_at_its_word() {
    for (proxies, counts) in [(&[][..], true), (&["n/p"], false)] {
        let mut member = Member::new();
        member.answer(30, proxies, None);
        assert_eq!(member.counts_at_once(30), counts);
    }
}
