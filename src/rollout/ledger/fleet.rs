//! All proxies at once. The ledger is kept by object, so a [`Snapshot`] only copies the bitmaps of the
//! unfinished ones, and a [`Roll`] is worked out from it once the lock is released.

use std::collections::{BTreeSet, HashMap};

use roaring::RoaringBitmap;

use super::{
    Entry, Ledger,
    query::{State, Summary},
    roster::query::Seat,
};

pub struct Snapshot {
    seats: Vec<Seat>,
    excerpts: Vec<Excerpt>,
}

/// A copy of an entry's proxies.
pub(super) struct Excerpt {
    pub(super) all: RoaringBitmap,
    pub(super) acked: RoaringBitmap,
    /// Each with whether it is a refusal.
    pub(super) problems: Vec<(u32, bool)>,
    pub(super) newcomers: RoaringBitmap,
    pub(super) is_unsettled: bool,
}

impl Ledger {
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            seats: self.roster.seats(),
            excerpts: self.entries.values().filter_map(Entry::excerpt).collect(),
        }
    }
}

/// Who lacks an object.
#[derive(Default)]
struct Gap {
    rejected: RoaringBitmap,
    blocked: RoaringBitmap,
    /// For whatever cause.
    behind: RoaringBitmap,
    unsure: RoaringBitmap,
    /// Streams, where the others are proxies.
    newcomers: RoaringBitmap,
}

impl Gap {
    fn new(Excerpt { all, acked, problems, newcomers, is_unsettled }: Excerpt) -> Self {
        let with = |refusal| {
            problems.iter().filter(|problem| problem.1 == refusal).map(|problem| problem.0).collect()
        };
        let behind = all - &acked;
        let unsure = if is_unsettled { acked } else { RoaringBitmap::new() };
        Self { rejected: with(true), blocked: with(false), behind, unsure, newcomers }
    }

    fn state_of(&self, member: Member<'_>) -> State {
        let (proxy, connected) = (member.0[0].proxy, member.is_connected());
        let is_joining = |seat: &Seat| seat.live == connected && self.newcomers.contains(seat.stream.0);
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
pub struct Member<'a>(pub(super) &'a [Seat]);

impl<'a> Member<'a> {
    pub fn id(self) -> &'a str {
        &self.0[0].name
    }

    pub fn sources(self) -> impl Iterator<Item = &'static str> + use<'a> {
        self.0.iter().map(|seat| seat.source)
    }

    pub fn is_connected(self) -> bool {
        self.0.iter().any(|seat| seat.live)
    }

    /// With nothing counted yet.
    pub(super) fn summary(self, state: State) -> Summary {
        let sources = self.sources().collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect();
        let (id, connected) = (self.id().to_owned(), self.is_connected());
        Summary { id, sources, connected, state, pending: 0, blocked: 0, rejected: 0 }
    }
}

/// Every proxy at one moment.
pub struct Roll {
    seats: Vec<Seat>,
    gaps: Vec<Gap>,
    /// The objects of which it is not known who lacks them.
    pub unsettled: usize,
}

impl Roll {
    pub fn new(Snapshot { mut seats, excerpts }: Snapshot) -> Self {
        seats.sort_unstable_by_key(|seat| seat.proxy);
        let unsettled = excerpts.iter().filter(|excerpt| excerpt.is_unsettled).count();
        Self { seats, gaps: excerpts.into_iter().map(Gap::new).collect(), unsettled }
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
        let members = self.seats.chunk_by(|a, b| a.proxy == b.proxy).map(Member);
        members.map(move |member| (any.state_of(member), member))
    }

    /// It costs what these proxies lack, not proxies times objects.
    pub fn summaries(&self, members: &[(State, Member<'_>)]) -> Vec<Summary> {
        let seats = || {
            members
                .iter()
                .enumerate()
                .flat_map(|(at, (_, member))| member.0.iter().map(move |seat| (seat, at)))
        };
        let by_proxy: HashMap<_, _> = seats().map(|(seat, at)| (seat.proxy, at)).collect();
        let by_stream: HashMap<_, _> = seats().map(|(seat, _)| (seat.stream.0, seat.proxy)).collect();
        let (proxies, streams): (RoaringBitmap, RoaringBitmap) =
            (by_proxy.keys().collect(), by_stream.keys().collect());
        let mut summaries: Vec<_> = members.iter().map(|(state, member)| member.summary(*state)).collect();
        for gap in &self.gaps {
            let mut lacking = &gap.behind & &proxies;
            lacking.extend((&gap.newcomers & &streams).iter().map(|stream| by_stream[&stream]));
            for at in lacking.iter().map(|proxy| by_proxy[&proxy]) {
                summaries[at].count(gap.state_of(members[at].1));
            }
        }
        summaries
    }
}
