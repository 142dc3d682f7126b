//! The streams between replicas. Each end finds out by itself that one is over.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use rollcall::model::proto::replica::{LeaderUpdate, Update};

use super::{Lane, Sim, process::Process};

const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(5);

struct End {
    id: Arc<str>,
    is_open: bool,
    heard: Instant,
    spoke: Option<Instant>,
}

pub(super) struct Link {
    leader: End,
    member: End,
    /// What the member calls it, once it has answered.
    number: Option<u64>,
    leader_update: VecDeque<LeaderUpdate>,
    updates: VecDeque<Update>,
}

impl End {
    /// Whether it should send now. If so, it is taken to have done so.
    fn speaks(&mut self, has_news: bool, now: Instant) -> bool {
        let speaks = self.is_open && (has_news || self.spoke.is_none_or(|spoke| now >= spoke + HEARTBEAT));
        self.spoke = if speaks { Some(now) } else { self.spoke };
        speaks
    }
}

impl Sim {
    fn slot_of(&self, id: &str) -> Option<usize> {
        self.slots.iter().position(|process| process.as_ref().is_some_and(|process| *process.id == *id))
    }

    fn running_slot(&self, end: &End) -> Option<usize> {
        self.slot_of(&end.id).filter(|slot| end.is_open && self.running(*slot).is_some())
    }

    fn is_partitioned(&self, link: &Link) -> bool {
        let is_apart = |process: &Process| {
            self.now < process.without_peers_until
                && [&link.leader.id, &link.member.id].contains(&&process.id)
        };
        self.slots.iter().flatten().any(is_apart)
    }

    /// Whether the leader has been able to learn of what happens to this process.
    pub(super) fn is_heard(&self, slot: usize) -> bool {
        let Some(process) = &self.slots[slot] else { return false };
        let is_live = |link: &&Link| {
            self.running_slot(&link.leader).is_some() && link.member.is_open && !self.is_partitioned(link)
        };
        self.links
            .iter()
            .filter(is_live)
            .any(|link| [&link.leader.id, &link.member.id].contains(&&process.id))
    }

    pub(super) fn tick_links(&mut self) {
        let now = self.now;
        for at in 0..self.links.len() {
            let link = &self.links[at];
            let is_over = |near: &End, far: &End, unread: usize| {
                let has_hung_up = !far.is_open || self.slot_of(&far.id).is_none();
                now > near.heard + SILENCE || (has_hung_up && unread == 0 && !self.is_partitioned(link))
            };
            let leader = self.running_slot(&link.leader).filter(|slot| {
                is_over(&link.leader, &link.member, link.updates.len())
                    || self.running(*slot).unwrap().engine.is_following()
            });
            let member = self
                .running_slot(&link.member)
                .filter(|_| is_over(&link.member, &link.leader, link.leader_update.len()));
            if let Some(slot) = leader {
                let id = self.links[at].member.id.clone();
                self.links[at].leader.is_open = false;
                let (replicas, ledger) = self.process(slot).engine.replicas_mut().unwrap();
                replicas.end_call(ledger, &id, now);
                self.settle(slot);
            }
            if let Some(slot) = member {
                self.links[at].member.is_open = false;
                let number = self.links[at].number.unwrap_or(0);
                self.process(slot).engine.replicas_mut().unwrap().0.end_follower_link(number);
            }
        }
        let ids: Vec<_> = self.slots.iter().flatten().map(|process| process.id.clone()).collect();
        self.links.retain(|link| {
            [&link.leader, &link.member].iter().any(|end| end.is_open && ids.contains(&end.id))
        });
        for slot in 0..self.slots.len() {
            self.call_members(slot);
        }
    }

    fn call_members(&mut self, slot: usize) {
        let Some(process) = self.running(slot).filter(|process| !process.engine.is_following()) else {
            return;
        };
        let (me, now) = (process.id.clone(), self.now);
        for peer in process.election.peers().collect::<Vec<_>>() {
            let is_called = self
                .links
                .iter()
                .any(|link| link.leader.is_open && link.leader.id == me && link.member.id == peer.id);
            if !is_called && self.process(slot).engine.replicas_mut().unwrap().0.call(&peer.id) {
                let end = |id| End { id, is_open: true, heard: now, spoke: None };
                let (leader, member) = (end(me.clone()), end(peer.id));
                self.links.push(Link {
                    leader,
                    member,
                    number: None,
                    leader_update: VecDeque::new(),
                    updates: VecDeque::new(),
                });
            }
        }
        self.send_on_links(slot);
    }

    pub(super) fn send_on_links(&mut self, slot: usize) {
        let (now, process) = (self.now, self.slots[slot].as_mut().unwrap());
        let (replicas, ledger) = process.engine.replicas_mut().unwrap();
        // Two may be on their way, so that changes are sometimes sent apart and sometimes together.
        for Link { leader, member, number, leader_update, updates } in &mut self.links {
            if leader.id == process.id
                && leader_update.len() < 2
                && leader.speaks(replicas.has_news(Some(&member.id)), now)
            {
                leader_update.extend(replicas.poll_leader_update(ledger, &member.id));
            }
            if let Some(number) = number.filter(|_| member.id == process.id && updates.len() < 2)
                && member.speaks(replicas.has_news(None), now)
            {
                let update = replicas.poll_update(ledger, number, now);
                member.is_open = update.is_some();
                updates.extend(update);
            }
        }
    }

    pub(super) fn link_lanes(&self, lanes: &mut Vec<Lane>) {
        for (at, link) in self.links.iter().enumerate().filter(|(_, link)| !self.is_partitioned(link)) {
            if !link.leader_update.is_empty() && self.running_slot(&link.member).is_some() {
                lanes.push(Lane::LeaderUpdate(at));
            }
            if !link.updates.is_empty() && self.running_slot(&link.leader).is_some() {
                lanes.push(Lane::Update(at));
            }
        }
    }

    pub(super) fn deliver_leader_update(&mut self, at: usize) {
        let (slot, now) = (self.running_slot(&self.links[at].member).unwrap(), self.now);
        let (link, engine) = (&mut self.links[at], &mut self.slots[slot].as_mut().unwrap().engine);
        let leader_update = link.leader_update.pop_front().unwrap();
        let (replicas, ledger) = engine.replicas_mut().unwrap();
        link.number = link.number.or_else(|| replicas.answer(ledger, &leader_update, now));
        link.member.is_open =
            link.number.is_some_and(|number| engine.handle_leader_update(number, leader_update, now));
        link.member.heard = now;
        self.settle(slot);
    }

    pub(super) fn deliver_update(&mut self, at: usize) {
        let (slot, now) = (self.running_slot(&self.links[at].leader).unwrap(), self.now);
        let (link, engine) = (&mut self.links[at], &mut self.slots[slot].as_mut().unwrap().engine);
        let update = link.updates.pop_front().unwrap();
        let (replicas, ledger) = engine.replicas_mut().unwrap();
        let handled = replicas.handle_update(ledger, &link.member.id, update, now);
        assert!(matches!(handled, Ok(()) | Err(rollcall::replication::Malformed::NoLink)), "{handled:?}");
        (link.leader.heard, link.leader.is_open) = (now, handled.is_ok());
        self.settle(slot);
    }
}
