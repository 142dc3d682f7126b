//! Who leads and who is a member, from the Leases as the watch shows them.
//!
//! No clock of another machine is trusted: a Lease expires when we have seen it unchanged for its
//! duration. And a write of ours counts only once it has come back through the watch, which proves that
//! we have also seen every Lease that was written before it.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{LeaseView, Membership, Presence};

pub const LEADER_LEASE: &str = "rollcall-leader";
pub const MEMBER_PREFIX: &str = "rollcall-member-";
pub const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(2);
/// How long a renewal lets the leader write. The rest of the duration allows for clocks that differ in rate.
const TERM: Duration = Duration::from_secs(12);
/// If none of our own renewals has come back for this long, the others' silence may be a fault of the API server or of
/// our connection.
pub(crate) const STALE_AFTER: Duration = Duration::from_secs(8);
const REMEMBERED_WRITES: usize = 16;

/// One run of a replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Unlike the replica's name, it differs from run to run.
    pub id: Arc<str>,
    /// Its gRPC port, as `host:port`.
    pub address: Arc<str>,
}

/// A Lease as the watch shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub version: String,
    /// Empty if the Lease has been released.
    pub holder: Arc<str>,
    pub address: Arc<str>,
    /// Its `renewTime`, in microseconds since the epoch. It only tells our own writes apart.
    pub stamp: i64,
    pub transitions: i32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Write {
    Member,
    /// Takes, renews or releases the leader's Lease, if it is still at `version`. `None` creates it.
    Leader {
        version: Option<String>,
        transitions: i32,
        is_held: bool,
    },
    Delete {
        lease: String,
        version: String,
    },
}

struct Seen {
    record: Record,
    /// Since when we are sure that it has not changed.
    unchanged_since: Instant,
    /// The member is not abandoned before this time.
    kept_until: Instant,
}

pub struct Election {
    me: Arc<str>,
    my_lease: String,
    /// How long a lost replica's proxies are waited for.
    abandon_after: Duration,
    leases: BTreeMap<String, Seen>,
    /// The stamp of each recent write, and when it was sent.
    sent: VecDeque<(i64, Instant)>,
    /// The time at which we sent the last renewal that has come back through the watch.
    member_renewed: Option<Instant>,
    leader_renewed: Option<Instant>,
    next_member_write: Instant,
    next_leader_write: Instant,
    next_delete: Instant,
    is_retiring: bool,
}

impl Election {
    pub fn new(me: Arc<str>, my_lease: String, abandon_after: Duration, now: Instant) -> Self {
        Self {
            me,
            my_lease,
            abandon_after,
            leases: BTreeMap::new(),
            sent: VecDeque::new(),
            member_renewed: None,
            leader_renewed: None,
            next_member_write: now,
            next_leader_write: now,
            next_delete: now,
            is_retiring: false,
        }
    }

    /// Takes a version of a Lease.
    pub fn observe(&mut self, lease: &str, record: Record, now: Instant) {
        if self.leases.get(lease).is_some_and(|seen| seen.record == record) {
            return;
        }
        let sent = self.sent.iter().find(|(sent, _)| *sent == record.stamp && record.holder == self.me);
        let sent = sent.map(|(_, at)| *at);
        if lease == LEADER_LEASE {
            if record.holder != self.me || self.is_retiring {
                (self.leader_renewed, self.next_leader_write) = (None, now);
            } else if let Some(sent) = sent {
                if self.term_end(now).is_none() {
                    // The last leader may have had links to members whose Leases are stale.
                    self.keep_all_until(now + LEASE_DURATION);
                }
                (self.leader_renewed, self.next_leader_write) = (Some(sent), sent + RENEW_EVERY);
            }
        } else if let Some(sent) = sent.filter(|_| lease == self.my_lease) {
            if self.is_stale(now) {
                self.leases.values_mut().for_each(|seen| seen.unchanged_since = now);
            }
            (self.member_renewed, self.next_member_write) = (Some(sent), sent + RENEW_EVERY);
        }
        let seen = Seen { record, unchanged_since: now, kept_until: now + self.abandon_after };
        self.leases.insert(lease.to_owned(), seen);
    }

    pub fn forget(&mut self, lease: &str, now: Instant) {
        self.leases.remove(lease);
        if lease == LEADER_LEASE {
            (self.leader_renewed, self.next_leader_write) = (None, now);
        } else if lease == self.my_lease {
            self.next_member_write = now;
        }
    }

    pub fn known_leases(&self) -> Vec<String> {
        self.leases.keys().cloned().collect()
    }

    /// Notes that these members answer us, whatever their Leases say.
    pub fn note_linked(&mut self, members: &[Arc<str>], now: Instant) {
        for seen in self.leases.values_mut().filter(|seen| members.contains(&seen.record.holder)) {
            seen.kept_until = now + self.abandon_after.max(LEASE_DURATION);
        }
    }

    fn keep_all_until(&mut self, until: Instant) {
        self.leases.values_mut().for_each(|seen| seen.kept_until = seen.kept_until.max(until));
    }

    /// Ends any term for good. From now on the leader's Lease is released whenever it is seen to be ours.
    pub fn retire(&mut self, now: Instant) {
        (self.is_retiring, self.next_leader_write) = (true, now);
    }

    /// The next write that is due. It must carry `stamp`.
    pub fn poll(&mut self, now: Instant, stamp: i64) -> Option<Write> {
        let write = if now >= self.next_member_write {
            self.next_member_write = now + RETRY;
            Write::Member
        } else if now >= self.next_leader_write && self.may_write_leader_lease(now) {
            self.next_leader_write = now + RETRY;
            let last = self.leases.get(LEADER_LEASE).map(|seen| &seen.record);
            Write::Leader {
                version: last.map(|last| last.version.clone()),
                transitions: last
                    .map_or(0, |last| last.transitions.saturating_add((last.holder != self.me).into())),
                is_held: !self.is_retiring,
            }
        } else {
            self.term_end(now).filter(|_| now >= self.next_delete)?;
            let (lease, seen) =
                self.others().find(|(_, seen)| self.presence(seen, now) == Presence::Abandoned)?;
            let write = Write::Delete { lease: lease.clone(), version: seen.record.version.clone() };
            self.next_delete = now + RETRY;
            return Some(write);
        };
        if self.sent.len() == REMEMBERED_WRITES {
            self.sent.pop_front();
        }
        self.sent.push_back((stamp, now));
        Some(write)
    }

    fn may_write_leader_lease(&self, now: Instant) -> bool {
        let lease = self.leases.get(LEADER_LEASE);
        if self.is_retiring {
            return lease.is_some_and(|seen| seen.record.holder == self.me);
        }
        let is_free = |seen: &Seen| {
            let holder = &seen.record.holder;
            // In the other cases the Lease is ours, or released, or its holder's process has ended.
            let is_member = self.others().any(|(_, member)| member.record.holder == *holder);
            !is_member || self.presence(seen, now) != Presence::Fresh
        };
        self.has_joined() && lease.is_none_or(is_free)
    }

    pub fn is_stale(&self, now: Instant) -> bool {
        self.member_renewed.is_none_or(|renewed| now > renewed + STALE_AFTER)
    }

    fn presence(&self, seen: &Seen, now: Instant) -> Presence {
        if self.is_stale(now) || now < seen.unchanged_since + LEASE_DURATION {
            Presence::Fresh
        } else if now < seen.kept_until {
            Presence::Lapsed
        } else {
            Presence::Abandoned
        }
    }

    fn others(&self) -> impl Iterator<Item = (&String, &Seen)> {
        self.leases.iter().filter(|(lease, _)| lease.starts_with(MEMBER_PREFIX) && **lease != self.my_lease)
    }

    /// Whether our member Lease has been stored.
    pub fn has_joined(&self) -> bool {
        self.member_renewed.is_some()
    }

    /// Whether another process has taken our name.
    pub(crate) fn is_name_taken(&self) -> bool {
        self.has_joined() && self.leases.get(&self.my_lease).is_some_and(|seen| seen.record.holder != self.me)
    }

    /// Until when we lead, if we do.
    fn term_end(&self, now: Instant) -> Option<Instant> {
        self.leader_renewed.map(|renewed| renewed + TERM).filter(|end| now < *end && !self.is_retiring)
    }

    /// The other replica that holds the leader's Lease.
    pub fn leader(&self, now: Instant) -> Option<Peer> {
        let lease =
            self.leases.get(LEADER_LEASE).filter(|seen| self.presence(seen, now) == Presence::Fresh)?;
        self.peers().find(|peer| peer.id == lease.record.holder)
    }

    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.others()
            .map(|(_, seen)| Peer { id: seen.record.holder.clone(), address: seen.record.address.clone() })
    }

    pub fn lease_view(&self, now: Instant) -> LeaseView {
        let membership = |seen: &Seen| Membership {
            presence: self.presence(seen, now),
            unchanged_since: seen.unchanged_since,
        };
        LeaseView {
            term_end: self.term_end(now),
            members: self.others().map(|(_, seen)| (seen.record.holder.clone(), membership(seen))).collect(),
            is_stale: self.has_joined() && self.is_stale(now),
        }
    }
}
