//! One proxy's stream, and how far each check has got on it.

use std::{collections::VecDeque, mem, time::Instant};

use roaring::RoaringBitmap;

use super::{answers::Answers, scan::Unreadable};
use crate::model::proto::relay as proto;

/// A stream that falls further behind has its newest rounds joined.
const MAX_ROUNDS: usize = 32;

/// Where a stream comes from.
#[derive(Clone, Debug)]
pub struct Peer {
    /// Its IP address.
    pub address: String,
    /// Without a client certificate, it counts only once Envoy Gateway has accepted its token by answering.
    pub has_certificate: bool,
}

pub(super) struct Stream {
    peer: Peer,
    pub(super) opened: Instant,
    /// The highest id of a check when it opened.
    pub(super) last_older_check: u32,
    /// From its first request. They are empty before that.
    pub(super) node: String,
    pub(super) fleet: String,
    pub(super) has_response: bool,
    pub(super) answers: Answers,
    pub(super) fault: Option<Unreadable>,
    /// The checks whose versions were listed while this stream was open, and so by the process that serves it.
    pub(super) listed: RoaringBitmap,
    /// Those of them for which a beacon is being written.
    pub(super) writing: RoaringBitmap,
    /// Those that wait for a beacon, with its number.
    rounds: VecDeque<(u64, RoaringBitmap)>,
    passed: RoaringBitmap,
    /// The beacon that the last of those waited for.
    passed_at: u64,
}

impl Stream {
    pub(super) fn new(peer: Peer, last_older_check: u32, now: Instant) -> Self {
        Self {
            peer,
            opened: now,
            last_older_check,
            node: String::new(),
            fleet: String::new(),
            has_response: false,
            answers: Answers::default(),
            fault: None,
            listed: RoaringBitmap::new(),
            writing: RoaringBitmap::new(),
            rounds: VecDeque::new(),
            passed: RoaringBitmap::new(),
            passed_at: 0,
        }
    }

    pub(super) fn is_reported(&self) -> bool {
        !self.node.is_empty() && (self.peer.has_certificate || self.has_response)
    }

    /// The listed checks that no beacon covers.
    pub(super) fn uncovered(&self) -> RoaringBitmap {
        self.rounds.iter().fold(&self.listed - &self.passed, |rest, (_, checks)| rest - checks)
    }

    /// Whether it has yet to be sent a beacon that it needs.
    pub(super) fn awaits_beacon(&self) -> bool {
        self.fault.is_none() && self.rounds.back().is_some_and(|(beacon, _)| *beacon > self.answers.sent)
    }

    /// Notes that the write which was under way has given the beacon this number.
    pub(super) fn start_round(&mut self, beacon: u64) {
        let mut checks = mem::take(&mut self.writing);
        if checks.is_empty() {
            return;
        }
        if self.rounds.len() == MAX_ROUNDS {
            checks |= self.rounds.pop_back().unwrap_or_default().1;
        }
        self.rounds.push_back((beacon, checks));
    }

    /// Brings `passed` into line with the answers. Returns whether it changed.
    pub(super) fn end_rounds(&mut self) -> bool {
        let before = self.passed.len();
        if self.answers.answered < self.passed_at && !self.passed.is_empty() {
            self.rounds.push_front((self.passed_at, mem::take(&mut self.passed)));
        }
        while let Some((beacon, checks)) = self.rounds.pop_front_if(|(at, _)| *at <= self.answers.answered) {
            self.passed |= checks;
            self.passed_at = beacon;
        }
        self.passed.len() != before
    }

    pub(super) fn keep_checks(&mut self, kept: &RoaringBitmap) {
        for checks in [&mut self.listed, &mut self.writing, &mut self.passed] {
            *checks &= kept;
        }
        self.rounds.retain_mut(|(_, checks)| {
            *checks &= kept;
            !checks.is_empty()
        });
    }

    pub(super) fn has_leftovers(&self) -> bool {
        self.answers.refusals.values().any(|refusal| refusal.has_leftovers)
    }

    /// `own_namespace` is Envoy Gateway's. Its proxies are there, unless they are in their Gateway's and use tokens.
    pub(super) fn describe(&self, id: u64, own_namespace: &str) -> proto::Stream {
        let gateway_namespace = self.fleet.split_once('/').filter(|_| !self.peer.has_certificate);
        let refusals = self.answers.refusals.iter();
        proto::Stream {
            id,
            fleet: self.fleet.clone(),
            node: self.node.clone(),
            namespace: gateway_namespace.map_or(own_namespace, |(namespace, _)| namespace).to_owned(),
            address: self.peer.address.clone(),
            // A newer check ends a stream with leftovers, and the next stream may well refuse nothing.
            passed: self
                .passed
                .iter()
                .filter(|id| *id <= self.last_older_check || !self.has_leftovers())
                .collect(),
            refusals: refusals
                .map(|(ty, refusal)| proto::Refusal {
                    r#type: ty.name().to_owned(),
                    error: refusal.error.clone(),
                })
                .collect(),
            fault: self.fault.map(|fault| fault.to_string()).unwrap_or_default(),
        }
    }
}
