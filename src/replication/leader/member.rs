//! Another replica as the leader sees it, and which verdicts wait while it is silent.

use std::time::Instant;

use crate::{
    model::text,
    replication::{Presence, assignments::Table, mirror::Mirror, name_of, outbox::Outbox},
    rollout::ledger::UnknownReason,
};

#[derive(Default)]
pub(super) struct Member {
    /// `None` once its Lease is deleted or taken over, which means that its process has ended.
    pub(super) presence: Option<Presence>,
    /// `Some` from the start of a call to its end.
    pub(super) outbox: Option<Outbox>,
    /// `Some` from its first answer to the end of the call.
    pub(super) mirror: Option<Mirror>,
    pub(super) has_failed: bool,
    /// Until when a new leader waits for its answer even if its Lease has lapsed.
    pub(super) answer_due: Option<Instant>,
    /// When to stop waiting for the proxies that had already disconnected from this replica.
    pub(super) disconnected_deadline: Option<Instant>,
    /// When to stop waiting for its other proxies, if its process has ended.
    pub(super) connected_deadline: Option<Instant>,
    /// When to stop waiting for proxies that this replica may have had but never reported.
    pub(super) unreported_deadline: Option<Instant>,
}

impl Member {
    /// Why an object in `namespace` has no count while this member is silent. `None` stands for every namespace.
    pub(super) fn absence(&self, id: &str, table: &Table, namespace: Option<&str>) -> Option<UnknownReason> {
        let may_have_proxies = table.heard.is_none()
            || namespace.map_or(!table.proxies.is_empty(), |namespace| table.has_namespace(namespace));
        let say =
            |before: &str, after: &str| format!("{before} {}{after}", text::line(name_of(id), 260)).into();
        match self.presence {
            _ if self.mirror.is_some() => None,
            Some(Presence::Fresh) if self.has_failed => {
                Some(UnknownReason::Silent(say("Replica", " is silent.")))
            }
            Some(presence) if presence == Presence::Fresh || self.answer_due.is_some() => {
                Some(UnknownReason::Awaiting(say("Waiting for replica", " to report.")))
            }
            _ if !may_have_proxies => None,
            Some(Presence::Lapsed) => Some(UnknownReason::Silent(say(
                "Replica",
                " is silent, and not all of its proxies have reconnected elsewhere.",
            ))),
            _ => Some(UnknownReason::Awaiting(say("Waiting for the proxies of replica", " to reconnect."))),
        }
    }
}
