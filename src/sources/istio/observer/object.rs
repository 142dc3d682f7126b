//! A version of an object that some proxy may still lack.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use roaring::RoaringBitmap;

use super::{
    audience::Audience, istiod::Istiod, nack::Nack, report::Tally, store::Version, superseded::Superseded,
};
use crate::{
    model::{object::Name, source::Source},
    sources::istio::reply::Type,
};

/// A change that has yet to be confirmed.
#[derive(Clone, Debug)]
pub struct Edit {
    /// The object.
    pub name: Name,
    /// Its UID.
    pub uid: String,
    /// Its generation, or for a deletion its last one.
    pub generation: i64,
    /// For a change of labels or annotations, which makes no new generation: the first version that has it.
    pub resource_version: Option<u64>,
    /// Whether this is its deletion.
    pub deleted: bool,
    /// It was found `Rejected` at the start, so an error that shows then may be its own.
    pub was_rejected: bool,
    /// Its `istio.io/rev` label.
    pub revision: Option<String>,
    /// The secrets that its spec names.
    pub secrets: BTreeSet<String>,
    /// It is not done while it reaches no proxy, as a route whose gateway has yet to start.
    pub needs_proxy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It waits for every istiod to list it and then to fall quiet.
    Waiting,
    InRound(u64),
}

impl Stage {
    pub(super) fn round(self) -> Option<u64> {
        match self {
            Self::Waiting => None,
            Self::InRound(round) => Some(round),
        }
    }
}

pub(super) struct PendingObject {
    pub(super) name: Name,
    pub(super) version: Version,
    pub(super) generation: i64,
    pub(super) revision: Option<String>,
    pub(super) secrets: BTreeSet<String>,
    pub(super) was_rejected: bool,
    pub(super) needs_proxy: bool,
    /// When our watch showed it.
    pub(super) arrived: Instant,
    pub(super) stage: Stage,
    /// When an istiod first listed it. No earlier NACK can be about it.
    pub(super) listed: Option<Instant>,
    /// The same for the oldest of the unfinished versions that it replaced.
    predecessor_listed: Option<Instant>,
    /// The proxies that had accepted the version before it.
    predecessor_acked: RoaringBitmap,
    rechecked: Option<Instant>,
    pub(super) audience: Audience,
    pub(super) tally: Tally,
    pub(super) superseded: Option<Superseded>,
}

pub(super) fn earliest(times: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    times.into_iter().flatten().min()
}

impl PendingObject {
    /// `before` is the unfinished version that this one replaces.
    pub(super) fn new(edit: Edit, before: Option<Self>, now: Instant) -> Self {
        let Edit {
            name,
            uid,
            generation,
            resource_version,
            deleted,
            was_rejected,
            revision,
            secrets,
            needs_proxy,
        } = edit;
        let mut object = Self {
            name,
            version: Version { uid, generation: (!deleted).then_some(generation), resource_version },
            generation,
            revision,
            secrets,
            was_rejected,
            needs_proxy,
            arrived: now,
            stage: Stage::Waiting,
            listed: None,
            predecessor_listed: None,
            predecessor_acked: RoaringBitmap::new(),
            rechecked: None,
            audience: Audience::default(),
            tally: Tally::default(),
            superseded: None,
        };
        if let Some(mut before) = before {
            object.was_rejected |= before.was_rejected;
            object.predecessor_listed = earliest([before.predecessor_listed, before.listed]);
            object.predecessor_acked = std::mem::take(&mut before.tally.acked);
            object.tally.reported = std::mem::take(&mut before.tally.reported);
            object.superseded = (!deleted && before.generation < generation).then(|| Superseded::of(before));
        }
        object
    }

    /// Whether the istiod's revision reads this object, or the istiod lists it all the same.
    pub(super) fn is_read_by(&self, istiod: &Istiod) -> bool {
        self.revision.as_ref().is_none_or(|revision| istiod.revisions.contains(revision))
            || istiod.store.generation_of(&self.version.uid).is_some()
    }

    /// Since when the istiod has had this version. One of another revision has to be without the object.
    pub(super) fn had_since(&self, istiod: &Istiod) -> Option<Instant> {
        if self.is_read_by(istiod) {
            istiod.store.has_since(&self.version, self.arrived)
        } else {
            istiod.store.lacks_since(&self.version.uid, self.arrived)
        }
    }

    /// Whether it belongs to a revision that has no istiod, and so can go nowhere.
    pub(super) fn is_unread(&self, istiods: &BTreeMap<Arc<str>, Istiod>) -> bool {
        !self.version.is_deletion() && !istiods.values().any(|istiod| self.is_read_by(istiod))
    }

    /// Its own round, and that of the generation that it has superseded.
    pub(super) fn rounds(&self) -> impl Iterator<Item = u64> {
        self.stage.round().into_iter().chain(self.superseded.as_ref().and_then(|it| it.stage.round()))
    }

    pub(super) fn begin_again(&mut self) {
        self.stage = Stage::Waiting;
        self.tally.acked.clear();
        self.superseded.iter_mut().for_each(Superseded::begin_again);
    }

    pub(super) fn recheck(&mut self, now: Instant) {
        (self.stage, self.superseded, self.rechecked) = (Stage::Waiting, None, Some(now));
    }

    /// Whether a change of this object can change resources of that type.
    pub(super) fn can_change(&self, ty: Type) -> bool {
        let kind = self.name.kind.name;
        let is_networking =
            self.name.kind.group == "networking.istio.io" || self.name.kind.source == Source::GatewayApi;
        match ty {
            Type::Listeners => true,
            Type::Routes | Type::Other => is_networking,
            Type::Endpoints => is_networking || kind == "PeerAuthentication",
            Type::Clusters => is_networking || matches!(kind, "PeerAuthentication" | "RequestAuthentication"),
            // A proxy drops these by unsubscribing, which it cannot refuse and which clears no error.
            Type::Secrets | Type::Extensions if self.version.is_deletion() => false,
            Type::Secrets => !self.secrets.is_empty(),
            Type::Extensions => matches!(kind, "EnvoyFilter" | "TrafficExtension" | "WasmPlugin"),
            Type::Addresses => {
                matches!(
                    kind,
                    "AuthorizationPolicy" | "PeerAuthentication" | "ServiceEntry" | "WorkloadEntry"
                )
            }
            Type::Authorizations => matches!(kind, "AuthorizationPolicy" | "PeerAuthentication"),
        }
    }

    /// Since when the proxy may have been sent some version of this object that it has not accepted.
    pub(super) fn unaccepted_since(&self, proxy: u32) -> Option<Instant> {
        earliest([self.listed, self.predecessor_listed.filter(|_| !self.predecessor_acked.contains(proxy))])
    }

    /// Whether the proxy may lack part of a version that was first listed at `listed`, because of this NACK.
    pub(super) fn may_be_refused(
        &self,
        listed: Option<Instant>,
        (proxy, ty, nack): (u32, Type, &Nack),
        may_resend: bool,
    ) -> bool {
        let can_resend = may_resend && ty.can_be_resent();
        // Only the clusters that change are sent, so a new version need not make up for a refused one. Without a
        // resend nothing else could, and the new version starts clean. Routes are always sent as a whole.
        let since = if can_resend && ty != Type::Routes {
            earliest([listed, self.unaccepted_since(proxy)])
        } else {
            listed
        };
        let is_forgiven = !can_resend && self.rechecked >= nack.latest;
        nack.needs_proof
            && self.can_change(ty)
            && !is_forgiven
            && since.is_some_and(|since| nack.latest.is_none_or(|latest| since <= latest))
    }

    /// Whether an error that istiod shows keeps the proxy from having this object.
    pub(super) fn is_held_by(&self, (proxy, ty, nack): (u32, Type, &Nack)) -> bool {
        // Each secret is sent by itself, and its error outlives the object that named it.
        let is_about_other_secrets = ty == Type::Secrets
            && !nack.blame.secrets.is_empty()
            && nack.blame.secrets.is_disjoint(&self.secrets)
            && !self.may_be_refused(self.listed, (proxy, ty, nack), false);
        nack.is_shown && self.can_change(ty) && !is_about_other_secrets
    }
}
