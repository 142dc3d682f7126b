//! Which of Istio's objects are ours to follow, and what writing to them costs.

use std::time::Duration;

use kube::{ResourceExt, api::DynamicObject};

use super::{Args, beacon};
use crate::object::Pace;

const REVISION_LABEL: &str = "istio.io/rev";
const AUTO_REGISTERED_ANNOTATION: &str = "istio.io/autoRegistrationGroup";
/// Longer than a round in an idle mesh, which then costs one write.
const HOLD: Duration = Duration::from_secs(3);
const COSTLY_HOLD: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// Our own, or another revision's.
    Ignored,
    /// Others may refer to it, but it gets no status.
    Background,
    Tracked,
}

impl Scope {
    pub(super) fn of(object: &DynamicObject, flags: &Args) -> Self {
        let revision = object.labels().get(REVISION_LABEL);
        if beacon::is_beacon(object)
            || revision.is_some_and(|revision| !flags.istio_revision.contains(revision))
        {
            Self::Ignored
        } else if object.annotations().contains_key(AUTO_REGISTERED_ANNOTATION)
            && !flags.istio_auto_registered
        {
            Self::Background
        } else {
            Self::Tracked
        }
    }
}

/// istiod takes any write to an object with such a key for an edit, and pushes.
pub(super) fn pace(object: &DynamicObject, kstatus: bool) -> Pace {
    let is_costly =
        object.labels().keys().chain(object.annotations().keys()).any(|key| key.contains("istio.io"));
    let hold = match (is_costly, kstatus) {
        (true, _) => COSTLY_HOLD,
        (false, false) => HOLD,
        // Until the first write, Flux and Helm take a new object for ready.
        (false, true) => Duration::ZERO,
    };
    Pace { hold, is_costly }
}
