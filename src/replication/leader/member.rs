//! Another replica as the leader sees it, and what its absence holds up.

use std::time::Instant;

use crate::{
    ledger::Doubt,
    replica::{Presence, mirror::Mirror, name_of, outbox::Outbox, seating::Table},
    text,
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
    /// When those that had already disconnected from it lose their places.
    pub(super) closed_seats_end: Option<Instant>,
    /// When the rest do, if its process has ended.
    pub(super) seats_end: Option<Instant>,
    /// When those of which we know nothing do, likewise.
    pub(super) unknown_seats_end: Option<Instant>,
}

impl Member {
    /// What its being unheard means for an object in `namespace`; `None` stands for every namespace.
    pub(super) fn absence(&self, id: &str, table: &Table, namespace: Option<&str>) -> Option<Doubt> {
        let may_have_proxies = table.heard.is_none()
            || namespace.map_or(!table.seats.is_empty(), |namespace| table.has_namespace(namespace));
        let say =
            |before: &str, after: &str| format!("{before} {}{after}", text::line(name_of(id), 260)).into();
        match self.presence {
            _ if self.mirror.is_some() => None,
            Some(Presence::Fresh) if self.has_failed => Some(Doubt::Silent(say("Replica", " is silent."))),
            Some(presence) if presence == Presence::Fresh || self.answer_due.is_some() => {
                Some(Doubt::Awaiting(say("Waiting for replica", " to report.")))
            }
            _ if !may_have_proxies => None,
            Some(Presence::Lapsed) => Some(Doubt::Silent(say(
                "Replica",
                " is silent, and not all of its proxies have reconnected elsewhere.",
            ))),
            _ => Some(Doubt::Awaiting(say("Waiting for the proxies of replica", " to reconnect."))),
        }
    }
}
