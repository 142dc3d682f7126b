//! Which of Istio's objects are ours to follow, and what writing to them costs.

use std::time::Duration;

use kube::{ResourceExt, api::DynamicObject};

use super::{DEFAULT_REVISION, REVISION_LABEL, Settings};
use crate::model::{beacon::is_beacon, object::Pace};

const AUTO_REGISTERED_ANNOTATION: &str = "istio.io/autoRegistrationGroup";
/// Longer than a round in an idle mesh, which then costs one write.
const HOLD: Duration = Duration::from_secs(3);
const COSTLY_HOLD: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// A beacon, or an object of a revision that is not followed.
    Ignored,
    /// Others may refer to it, but it gets no status.
    Background,
    Tracked,
}

impl Scope {
    pub(super) fn of(object: &DynamicObject, settings: &Settings) -> Self {
        // An istiod that is named by its address does not say which revision it is.
        let is_followed = |revision: &String| match &settings.revisions[..] {
            [] => !settings.services.is_empty() || revision == DEFAULT_REVISION,
            named => named.contains(revision),
        };
        if is_beacon(object) || !object.labels().get(REVISION_LABEL).is_none_or(is_followed) {
            Self::Ignored
        } else if object.annotations().contains_key(AUTO_REGISTERED_ANNOTATION) && !settings.auto_registered {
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
