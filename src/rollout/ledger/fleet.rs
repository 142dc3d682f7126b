//! Views of all proxies at once. The ledger is kept by object, so a [`LedgerSnapshot`] only copies the bitmaps of the
//! unfinished objects. A [`FleetSnapshot`] is worked out from it after the lock is released.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    BitSet, Entry, Ledger, StreamId,
    query::{State, Summary},
    registry::query::StreamInfo,
};

pub struct LedgerSnapshot {
    stream_infos: Vec<StreamInfo>,
    excerpts: Vec<Excerpt>,
    errors: Errors,
}

pub(super) type Errors = ahash::HashMap<StreamId, Arc<str>>;

/// A copy of an entry's proxies.
pub(super) struct Excerpt {
    pub(super) all: BitSet,
    pub(super) acked: BitSet,
    pub(super) draining: BitSet,
    /// The proxies that refused or are blocked, each with `true` for a refusal.
    pub(super) problems: Vec<(u32, bool)>,
    pub(super) newcomers: BitSet,
    pub(super) is_unsettled: bool,
}

impl Ledger {
    pub fn snapshot(&self) -> LedgerSnapshot {
        LedgerSnapshot {
            stream_infos: self.registry.stream_infos(),
            excerpts: self.entries.values().filter_map(Entry::excerpt).collect(),
            errors: self.errors.clone(),
        }
    }
}

/// Who lacks an object.
#[derive(Default)]
struct Gap {
    rejected: BitSet,
    blocked: BitSet,
    /// All proxies that lack it, for whatever cause.
    behind: BitSet,
    unsure: BitSet,
    draining: BitSet,
    /// This one holds stream ids. The other bitmaps hold proxies.
    newcomers: BitSet,
}

impl Gap {
    fn new(Excerpt { all, acked, draining, problems, newcomers, is_unsettled }: Excerpt) -> Self {
        let with = |refusal| {
            problems.iter().filter(|problem| problem.1 == refusal).map(|problem| problem.0).collect()
        };
        let behind = &all - &acked;
        let unsure = if is_unsettled { acked } else { BitSet::default() };
        Self { rejected: with(true), blocked: with(false), behind, unsure, draining, newcomers }
    }

    fn state_of(&self, member: Member<'_>) -> State {
        let (proxy, connected) = (member.0[0].proxy, member.is_connected());
        let is_joining = |info: &StreamInfo| info.live == connected && self.newcomers.contains(info.stream.0);
        if self.rejected.contains(proxy) {
            State::Rejected
        } else if self.blocked.contains(proxy) {
            State::Blocked
        } else if self.behind.contains(proxy) || member.0.iter().any(is_joining) {
            State::Pending
        } else if self.unsure.contains(proxy) {
            State::Unknown
        } else {
            State::UpToDate
        }
    }
}

/// One proxy: its streams, of which there is at least one.
#[derive(Clone, Copy)]
pub struct Member<'a>(pub(super) &'a [StreamInfo]);

impl<'a> Member<'a> {
    pub fn id(self) -> &'a str {
        &self.0[0].name
    }

    pub fn sources(self) -> impl Iterator<Item = &'static str> + use<'a> {
        self.0.iter().map(|info| info.source)
    }

    pub fn is_connected(self) -> bool {
        self.0.iter().any(|info| info.live)
    }

    /// The proxy's summary, with all counts at zero.
    pub(super) fn summary(self, state: State, errors: &Errors) -> Summary {
        let sources = self.sources().collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect();
        let (id, connected) = (self.id().to_owned(), self.is_connected());
        let error = self.error(errors).map(str::to_owned);
        let state = if error.is_some() { State::Rejected } else { state };
        Summary { id, sources, connected, state, pending: 0, blocked: 0, rejected: 0, draining: 0, error }
    }

    fn error(self, errors: &Errors) -> Option<&str> {
        self.0.iter().find_map(|info| errors.get(&info.stream)).map(|error| &**error)
    }
}

/// Every proxy at one moment.
pub struct FleetSnapshot {
    stream_infos: Vec<StreamInfo>,
    gaps: Vec<Gap>,
    errors: Errors,
    /// How many objects have an unknown set of proxies that lack them.
    pub unsettled: usize,
}

impl FleetSnapshot {
    pub fn new(LedgerSnapshot { mut stream_infos, excerpts, errors }: LedgerSnapshot) -> Self {
        stream_infos.sort_unstable_by_key(|info| info.proxy);
        let unsettled = excerpts.iter().filter(|excerpt| excerpt.is_unsettled).count();
        Self { stream_infos, gaps: excerpts.into_iter().map(Gap::new).collect(), errors, unsettled }
    }

    /// Each proxy, with its worst state.
    pub fn members(&self) -> impl Iterator<Item = (State, Member<'_>)> {
        let mut any = Gap::default();
        for gap in &self.gaps {
            any.rejected |= &gap.rejected;
            any.blocked |= &gap.blocked;
            any.behind |= &gap.behind;
            any.unsure |= &gap.unsure;
            any.newcomers |= &gap.newcomers;
        }
        let members = self.stream_infos.chunk_by(|a, b| a.proxy == b.proxy).map(Member);
        members.map(move |member| {
            (member.error(&self.errors).map_or_else(|| any.state_of(member), |_| State::Rejected), member)
        })
    }

    /// Returns a test for whether a proxy drains.
    pub fn drain_test(&self) -> impl Fn(Member<'_>) -> bool + use<> {
        let mut draining = BitSet::default();
        self.gaps.iter().for_each(|gap| draining |= &gap.draining);
        move |member| draining.contains(member.0[0].proxy)
    }

    /// Its cost grows with what these proxies lack, not with proxies times objects.
    pub fn summaries(&self, members: &[(State, Member<'_>)]) -> Vec<Summary> {
        let stream_infos = || {
            members
                .iter()
                .enumerate()
                .flat_map(|(at, (_, member))| member.0.iter().map(move |info| (info, at)))
        };
        let by_proxy: HashMap<_, _> = stream_infos().map(|(info, at)| (info.proxy, at)).collect();
        let by_stream: HashMap<_, _> = stream_infos().map(|(info, _)| (info.stream.0, info.proxy)).collect();
        let (proxies, streams): (BitSet, BitSet) =
            (by_proxy.keys().copied().collect(), by_stream.keys().copied().collect());
        let mut summaries: Vec<_> =
            members.iter().map(|(state, member)| member.summary(*state, &self.errors)).collect();
        for gap in &self.gaps {
            let mut lacking = &gap.behind & &proxies;
            lacking.extend((&gap.newcomers & &streams).iter().map(|stream| by_stream[&stream]));
            for at in lacking.iter().map(|proxy| by_proxy[&proxy]) {
                summaries[at].count(gap.state_of(members[at].1));
            }
            for proxy in (&gap.draining & &proxies).iter() {
                summaries[by_proxy[&proxy]].draining += 1;
            }
        }
        summaries
    }
}
