//! Whether all of one kind's reporters and proxies are connected.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
    time::{Duration, Instant},
};

use super::{Id, ReporterId, Uid};
use crate::{model::text, rollout::ledger::UnknownReason};

const RECONNECTING: &str = "Waiting for proxies to reconnect to the control plane.";

pub(super) struct Member {
    pub(super) id: ReporterId,
    pub(super) peers: BTreeSet<Id>,
    pub(super) is_synced: bool,
}

/// The proxies of a reporter that has left, which no other has listed since.
pub(super) struct OrphanedProxies {
    pub(super) proxies: HashSet<Id>,
    pub(super) wait: Duration,
    pub(super) until: Instant,
    /// After a goodbye they still count for their grace period, so they are missing only from objects that are newer
    /// than this.
    pub(super) goodbye: Option<Instant>,
    /// They may have had no reporter to connect to, so the wait starts again once all reporters are back.
    pub(super) may_restart: bool,
}

#[derive(Default)]
pub(super) struct Fleet {
    /// Its objects have all been listed.
    pub(super) is_loaded: bool,
    /// The reporters that are connected.
    pub(super) members: BTreeMap<Id, Member>,
    /// The reporters whose streams broke off, and until when at least they hold up verdicts.
    pub(super) lost: BTreeMap<Id, Instant>,
    pub(super) orphaned: Vec<OrphanedProxies>,
    /// Objects that reach fewer proxies than their stored status counted, with that total.
    pub(super) short: HashMap<Uid, u64>,
    short_until: Option<Instant>,
    /// Since when each peer has been expected. The empty name stands for any reporter.
    absent: BTreeMap<Id, Instant>,
    /// Something has changed that `review` has yet to see.
    pub(super) is_dirty: bool,
    pub(super) has_new_member: bool,
    pub(super) wake: Option<Instant>,
    /// As of the last review.
    pub(super) unknown_reason: Option<UnknownReason>,
}

impl Fleet {
    pub(super) fn synced(&self) -> impl Iterator<Item = (&Id, ReporterId)> {
        self.members.iter().filter(|(_, member)| member.is_synced).map(|(name, member)| (name, member.id))
    }

    /// Notes that a reporter has a target for the proxy.
    pub(super) fn note_reconnected(&mut self, proxy: &str) {
        for orphaned in &mut self.orphaned {
            self.is_dirty |= orphaned.proxies.remove(proxy) && orphaned.proxies.is_empty();
        }
    }

    /// Notes that no reporter is left. As after a start, every object then waits for every proxy.
    pub(super) fn note_outage(&mut self, patience: Duration, max_proxies: usize, now: Instant) {
        let orphaned = mem::take(&mut self.orphaned).into_iter().flat_map(|orphaned| orphaned.proxies);
        let proxies = orphaned.take(max_proxies).collect();
        self.orphaned.push(OrphanedProxies {
            proxies,
            wait: patience,
            until: now,
            goodbye: None,
            may_restart: true,
        });
        self.short_until = None;
    }

    pub(super) fn review(&mut self, kind: &str, patience: Duration, now: Instant) {
        self.is_dirty = false;
        let named: BTreeSet<_> =
            self.members.iter().flat_map(|(name, member)| member.peers.iter().chain([name])).collect();
        self.lost.retain(|name, until| now < *until || named.contains(name));
        let is_absent = |name: &&Id| self.members.get(*name).is_none_or(|member| !member.is_synced);
        let absent = named.into_iter().filter(is_absent).cloned();
        let absent = absent.chain((self.members.is_empty() && self.is_loaded).then(Id::default));
        let since = |name| (self.absent.get(&name).copied().unwrap_or(now), name);
        self.absent = absent.map(since).map(|(since, name)| (name, since)).collect();
        self.unknown_reason = self.missing_reporters(kind, patience, now);

        let is_whole = self.unknown_reason.is_none();
        if mem::take(&mut self.has_new_member) && is_whole {
            for orphaned in self.orphaned.iter_mut().filter(|orphaned| orphaned.may_restart) {
                (orphaned.until, orphaned.may_restart) = (now + orphaned.wait, false);
            }
        }
        self.orphaned.retain(|orphaned| !orphaned.proxies.is_empty() && (!is_whole || now < orphaned.until));
        if is_whole && !self.short.is_empty() && *self.short_until.get_or_insert(now + patience) <= now {
            self.short.clear();
        }
        let times = (self.lost.values().copied())
            .chain(self.absent.values().map(|since| *since + patience))
            .chain(self.orphaned.iter().map(|orphaned| orphaned.until))
            .chain(self.short_until);
        self.wake = times.filter(|at| *at > now).min();
    }

    fn missing_reporters(&self, kind: &str, patience: Duration, now: Instant) -> Option<UnknownReason> {
        let overdue = self.absent.iter().filter(|(_, since)| **since + patience <= now).map(|(name, _)| name);
        let silent: BTreeSet<_> = self.lost.keys().chain(overdue).collect();
        let who = reporter_names(silent.iter().copied().filter(|name| !name.is_empty()));
        let awaited = reporter_names(self.absent.keys().filter(|name| !name.is_empty()));
        Some(if let Some(who) = who {
            UnknownReason::Silent(format!("No word from {who}.").into())
        } else if !silent.is_empty() {
            UnknownReason::Silent(format!("No control plane reports on {kind}.").into())
        } else if let Some(who) = awaited {
            UnknownReason::Awaiting(format!("Waiting for {who} to report.").into())
        } else if self.members.is_empty() || !self.is_loaded {
            UnknownReason::Awaiting(format!("Waiting for a control plane to report on {kind}.").into())
        } else {
            return None;
        })
    }

    /// Whether an object that was first `seen` then may concern proxies that have yet to come back.
    pub(super) fn missing_proxies(&self, seen: Instant) -> Option<UnknownReason> {
        let is_missed = |orphaned: &OrphanedProxies| orphaned.goodbye.is_none_or(|goodbye| goodbye <= seen);
        (!self.short.is_empty() || self.orphaned.iter().any(is_missed))
            .then(|| UnknownReason::Awaiting(RECONNECTING.into()))
    }
}

/// `control-plane replica a`; `None` if there are no names.
pub(super) fn reporter_names<'a>(names: impl Iterator<Item = &'a Id>) -> Option<String> {
    let names: Vec<_> = names.collect();
    let first: Vec<_> = names.iter().take(3).map(|name| text::line(name, 200)).collect();
    let plural = if names.len() > 1 { "s" } else { "" };
    (!names.is_empty())
        .then(|| format!("control-plane replica{plural} {}", text::names(&first, names.len() as u64)))
}
