//! What one proxy has refused, or may have refused, of one type.
//!
//! istiod shows a NACK's error only until the next ACK of that type. Most responses hold only what has changed, so
//! that ACK does not show that the proxy has what it refused. The record therefore stays until the whole type has
//! been sent again and accepted.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::{blame::Blame, store::Version};
use crate::sources::istio::reply::{Counters, Type};

/// How far the resend for a NACK has got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Resend {
    #[default]
    NotStarted,
    Writing,
    /// The beacon has this version, and has to go through a round like any edit.
    Written(Version),
    InRound(Version, u64),
}

/// What is needed to tell whether a proxy accepted a resend.
#[derive(Default)]
pub(super) struct Attempt {
    pub(super) stage: Resend,
    /// By istiod, its counters before the resend.
    pub(super) before: BTreeMap<Arc<str>, Counters>,
    /// A NACK that may be this proxy's has been counted since.
    pub(super) has_new_nack: bool,
    pub(super) written: Option<Instant>,
    /// When the proxy passed the resend's round.
    pub(super) passed: Option<Instant>,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Nack {
    /// The latest error. `None` if istiod has shown none, and only its counters make this proxy a suspect.
    pub(super) error: Option<Arc<str>>,
    pub(super) is_shown: bool,
    /// When istiod stopped showing the error.
    pub(super) erased: Option<Instant>,
    /// The error as it first showed, and the time of the first listing after that.
    pub(super) first: Option<(Arc<str>, Instant)>,
    /// The error was there before the observer started.
    pub(super) predates_start: bool,
    /// The proxy had passed no round when the error showed, so it may be about any object, however old.
    pub(super) is_from_startup: bool,
    /// An object that was blamed has been edited, so a different error may have a different cause.
    pub(super) may_change_cause: bool,
    /// The time of the first listing after the latest NACK. `None` until there is one.
    pub(super) latest: Option<Instant>,
    /// The proxy may lack something of this type, whether or not an error shows.
    pub(super) needs_proof: bool,
    pub(super) attempt: Attempt,
    pub(super) resends: u32,
    /// No resend starts before this.
    pub(super) backoff_until: Option<Instant>,
    pub(super) blame: Blame,
}

impl Nack {
    /// Takes the error that istiod shows. Returns whether that is news.
    pub(super) fn show(&mut self, ty: Type, error: &Arc<str>) -> bool {
        let is_different = self.error.as_ref() != Some(error);
        if self.is_shown && !is_different {
            return false;
        }
        // The text of a lasting error changes with other objects, since it may be a dump of a whole route table.
        if is_different && (!self.is_shown || self.may_change_cause) {
            (self.first, self.predates_start, self.may_change_cause) = (None, false, false);
        }
        (self.error, self.is_shown, self.erased, self.latest) = (Some(error.clone()), true, None, None);
        // Every response of listeners has all of them, so the ACK that erases their error is proof enough.
        (self.needs_proof, self.attempt) = (ty != Type::Listeners, Attempt::default());
        true
    }

    /// Whether it waits for a listing to show which objects it may be about.
    pub(super) fn is_undated(&self) -> bool {
        self.error.is_some() && (self.first.is_none() || self.latest.is_none())
    }

    /// Notes a listing that was taken after the error showed.
    pub(super) fn date(&mut self, now: Instant) {
        self.first = self.first.take().or(self.error.clone().map(|error| (error, now)));
        self.latest = Some(now);
    }

    /// Notes a listing that was taken after istiod counted a NACK that may be this proxy's.
    pub(super) fn suspect(&mut self, now: Instant) {
        (self.latest, self.needs_proof, self.attempt.has_new_nack) = (Some(now), true, true);
    }
}
