//! Whether one kind's reporters and proxies are all there.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
    time::{Duration, Instant},
};

use super::{Id, ReporterId, Uid};
use crate::{ledger::Doubt, text};

const RECONNECTING: &str = "Waiting for proxies to reconnect to the control plane.";

pub(super) struct Member {
    pub(super) id: ReporterId,
    pub(super) peers: BTreeSet<Id>,
    pub(super) is_synced: bool,
}

/// The proxies of a reporter that has left, which no other has listed since.
pub(super) struct Strays {
    pub(super) proxies: HashSet<Id>,
    pub(super) wait: Duration,
    pub(super) until: Instant,
    /// After a goodbye they keep their places, so only objects that are newer than that lack them.
    pub(super) goodbye: Option<Instant>,
    /// They may have had nowhere to go, so the wait starts again once the reporters are all there.
    pub(super) may_restart: bool,
}

#[derive(Default)]
pub(super) struct Fleet {
    /// Its objects have all been listed.
    pub(super) is_loaded: bool,
    /// The reporters that are connected.
    pub(super) members: BTreeMap<Id, Member>,
    /// Those that broke off, and until when at least that is held against them.
    pub(super) lost: BTreeMap<Id, Instant>,
    pub(super) strays: Vec<Strays>,
    /// Objects that reach fewer proxies than their stored status counted, with that total.
    pub(super) short: HashMap<Uid, u64>,
    short_until: Option<Instant>,
    /// Since when each peer has been expected. The empty name stands for anybody at all.
    absent: BTreeMap<Id, Instant>,
    /// Something has changed that `review` has yet to see.
    pub(super) is_dirty: bool,
    pub(super) has_new_member: bool,
    pub(super) wake: Option<Instant>,
    /// As of the last review.
    pub(super) doubt: Option<Doubt>,
}

impl Fleet {
    pub(super) fn synced(&self) -> impl Iterator<Item = (&Id, ReporterId)> {
        self.members.iter().filter(|(_, member)| member.is_synced).map(|(name, member)| (name, member.id))
    }

    /// Notes that a reporter has a target for the proxy.
    pub(super) fn welcome(&mut self, proxy: &str) {
        for strays in &mut self.strays {
            self.is_dirty |= strays.proxies.remove(proxy) && strays.proxies.is_empty();
        }
    }

    /// With the whole control plane away, it is as after a start: every object waits for every proxy.
    pub(super) fn note_outage(&mut self, patience: Duration, max_proxies: usize, now: Instant) {
        let strays = mem::take(&mut self.strays).into_iter().flat_map(|strays| strays.proxies);
        let proxies = strays.take(max_proxies).collect();
        self.strays.push(Strays { proxies, wait: patience, until: now, goodbye: None, may_restart: true });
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
        self.doubt = self.doubt_about_reporters(kind, patience, now);

        let is_whole = self.doubt.is_none();
        if mem::take(&mut self.has_new_member) && is_whole {
            for strays in self.strays.iter_mut().filter(|strays| strays.may_restart) {
                (strays.until, strays.may_restart) = (now + strays.wait, false);
            }
        }
        self.strays.retain(|strays| !strays.proxies.is_empty() && (!is_whole || now < strays.until));
        if is_whole && !self.short.is_empty() && *self.short_until.get_or_insert(now + patience) <= now {
            self.short.clear();
        }
        let times = (self.lost.values().copied())
            .chain(self.absent.values().map(|since| *since + patience))
            .chain(self.strays.iter().map(|strays| strays.until))
            .chain(self.short_until);
        self.wake = times.filter(|at| *at > now).min();
    }

    fn doubt_about_reporters(&self, kind: &str, patience: Duration, now: Instant) -> Option<Doubt> {
        let overdue = self.absent.iter().filter(|(_, since)| **since + patience <= now).map(|(name, _)| name);
        let silent: BTreeSet<_> = self.lost.keys().chain(overdue).collect();
        let who = replicas(silent.iter().copied().filter(|name| !name.is_empty()));
        let awaited = replicas(self.absent.keys().filter(|name| !name.is_empty()));
        Some(if let Some(who) = who {
            Doubt::Silent(format!("No word from {who}.").into())
        } else if !silent.is_empty() {
            Doubt::Silent(format!("No control plane reports on {kind}.").into())
        } else if let Some(who) = awaited {
            Doubt::Awaiting(format!("Waiting for {who} to report.").into())
        } else if self.members.is_empty() || !self.is_loaded {
            Doubt::Awaiting(format!("Waiting for a control plane to report on {kind}.").into())
        } else {
            return None;
        })
    }

    /// Whether an object that was first `seen` then may concern proxies that have yet to come back.
    pub(super) fn doubt_about_proxies(&self, seen: Instant) -> Option<Doubt> {
        let is_missed = |strays: &Strays| strays.goodbye.is_none_or(|goodbye| goodbye <= seen);
        (!self.short.is_empty() || self.strays.iter().any(is_missed))
            .then(|| Doubt::Awaiting(RECONNECTING.into()))
    }
}

/// `control-plane replica a`; `None` if there are no names.
pub(super) fn replicas<'a>(names: impl Iterator<Item = &'a Id>) -> Option<String> {
    let names: Vec<_> = names.collect();
    let first: Vec<_> = names.iter().take(3).map(|name| text::line(name, 200)).collect();
    let plural = if names.len() > 1 { "s" } else { "" };
    (!names.is_empty())
        .then(|| format!("control-plane replica{plural} {}", text::names(&first, names.len() as u64)))
}
