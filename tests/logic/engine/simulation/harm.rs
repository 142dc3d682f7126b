//! Keeps each proxy's monitor told of edits, of what the proxy has accepted, and of what has been stored.

use std::time::{Duration, Instant};

use super::{
    OBJECTS, Sim,
    checks::{Broken, selects},
    process::Process,
};
use crate::engine::world::monitor::{Edit, Harm};

/// What a proxy has accepted is stored after this long without a fault.
const TIME_TO_STORE: Duration = Duration::from_secs(3);

/// How much of a proxy's config a server that never had the proxy can know.
pub(super) struct Record {
    /// The edits that it had accepted when all was last stored.
    stored: [Option<usize>; OBJECTS],
    /// If something may not be stored: since when nothing has been in the way of that.
    pending: Option<Instant>,
    /// It has changed servers meanwhile.
    has_moved: bool,
}

impl Record {
    pub(super) fn new() -> Self {
        Self { stored: [None; OBJECTS], pending: None, has_moved: false }
    }
}

impl Sim {
    /// After an object has been edited, deleted or restored.
    pub(super) fn note_edit(&mut self, index: usize) {
        let edit = self.api.objects[index].as_ref().map_or(Edit::Deleted, |object| {
            object.spec.map_or(Edit::Invalid, |spec| Edit::Valid {
                selects: self.fleet.iter().map(|member| selects(object, member)).collect(),
                resources: spec.resources.clone(),
            })
        });
        self.edits[index].push(edit);
    }

    /// The documented assumption: a server knows of an old generation only once that has been stored.
    pub(super) fn note_move(&mut self, index: usize) {
        let member = &mut self.fleet[index];
        member.monitor.note_reconnection();
        if self.api.has_been_restored {
            member.monitor.excuse_unstored(&member.proxy);
        }
        if member.record.pending.is_some() {
            member.record.has_moved = true;
            member.monitor.excuse_unstored(&member.proxy);
        }
    }

    pub(super) fn note_acceptance(&mut self, index: usize) {
        // A server that has yet to notice a restore still serves the edits that were lost.
        if self.slots.iter().flatten().any(|process| process.has_lost_edits) {
            return;
        }
        let member = &mut self.fleet[index];
        let Some(process) = member.quiet_slot().and_then(|slot| self.slots[slot].as_ref()) else { return };
        let before = member.monitor.accepted;
        for (at, object) in self.api.objects.iter().enumerate() {
            if object.as_ref().is_some_and(|object| process.has_seen(&object.meta)) {
                member.monitor.note_acceptance(&self.edits, at, &member.proxy);
            }
        }
        if member.monitor.accepted != before {
            member.record.pending = Some(self.now);
        }
    }

    pub(super) fn note_what_is_stored(&mut self, is_calm: bool) {
        let is_well = |process: &Process| {
            let faults = [process.frozen_until, process.without_peers_until, process.watch_stalled_until];
            process.reaches(&self.api, self.now) && faults.iter().all(|until| self.now >= *until)
        };
        let can_store =
            is_calm && self.now >= self.api.throttled_until && self.slots.iter().flatten().all(is_well);
        for index in 0..self.fleet.len() {
            self.note_acceptance(index);
            let member = &mut self.fleet[index];
            let Some(since) = member.record.pending else { continue };
            if !can_store || member.quiet_slot().is_none() {
                member.record.pending = Some(self.now);
            } else if self.now >= since + TIME_TO_STORE {
                member.record = Record { stored: member.monitor.accepted, ..Record::new() };
            }
        }
    }

    /// After each response that a proxy has acted on.
    pub(super) fn check_for_harm(&mut self, index: usize) {
        let member = &mut self.fleet[index];
        member.record.pending = Some(self.now);
        for (object, accepted) in member.monitor.accepted.iter_mut().enumerate() {
            // The present generation needs no storing.
            if member.record.has_moved && accepted.is_some_and(|at| at + 1 < self.edits[object].len()) {
                *accepted = member.record.stored[object];
            }
        }
        for harm in member.monitor.check(&self.edits, &member.proxy) {
            self.fail(match harm {
                Harm::WentBack(how) => Broken::WentBack(how),
                Harm::LostCluster(how) => Broken::LostCluster(how),
            });
        }
    }
}
