//! What users, other controllers and bad luck do.

use std::time::Duration;

use super::{
    OBJECTS, PROXIES, Sim,
    specs::{NAMES, SPECS},
};
use crate::engine::world::monitor::Edit;

/// After a restore, a server takes this long to store its Leases again.
const TIME_TO_RECORD: Duration = Duration::from_secs(5);

impl Sim {
    pub(super) fn cause_trouble(&mut self) {
        match self.rng.u8(..100) {
            0..50 => self.change_an_object(),
            50..72 => self.upset_a_proxy(),
            72..94 => self.upset_a_replica(),
            94..97 => self.back_up_or_restore(),
            _ => self.upset_the_api_server(),
        }
    }

    fn change_an_object(&mut self) {
        let index = self.rng.usize(..OBJECTS);
        if self.now < self.api.down_until {
            return;
        }
        self.write_budget += 6;
        let what = match self.rng.u8(..24) {
            0 => {
                self.api.delete(index);
                self.note_edit(index);
                "deleted"
            }
            1 if self.api.objects[index].is_some() => {
                let spec = self.api.objects[index].as_ref().and_then(|object| object.spec);
                self.api.delete(index);
                self.note_edit(index);
                self.api.edit(index, spec, self.now);
                self.note_edit(index);
                self.write_budget += 6;
                "deleted and created again"
            }
            roll @ 2..5 => {
                self.api.tamper(index, roll == 2);
                "written by another controller"
            }
            roll => {
                let spec = self.rng.choice(&SPECS[index]).filter(|_| roll > 6);
                self.api.edit(index, spec, self.now);
                self.note_edit(index);
                spec.map_or("invalid", |spec| spec.label)
            }
        };
        let generation = self.api.objects[index].as_ref().map(|object| object.meta.generation);
        self.note(format_args!("{} {generation:?}: {what}", NAMES[index]));
    }

    fn upset_a_proxy(&mut self) {
        let index = self.rng.usize(..PROXIES);
        self.write_budget += 2 * OBJECTS;
        match self.rng.u8(..10) {
            0..4 => self.disconnect(index),
            4 => {
                self.disconnect(index);
                self.fleet[index].away_until = self.soon(5..40);
            }
            5..7 => {
                self.note(format_args!("p{index} restarts"));
                self.restart_proxy(index);
            }
            _ => {
                self.fleet[index].stalled_until = self.soon(1..25);
                self.note(format_args!("p{index} stalls"));
            }
        }
    }

    fn upset_a_replica(&mut self) {
        let slot = self.rng.usize(..self.slots.len());
        let (until, exit, roll, now) = (self.soon(1..45), self.soon(0..5), self.rng.u8(..18), self.now);
        self.write_budget += 2 * OBJECTS;
        let Some(process) = &mut self.slots[slot] else {
            if self.are_lone {
                self.start_second_server();
            }
            return;
        };
        let (id, renewed, lasting) = (process.id.clone(), process.renewed, until - now);
        let what = match roll {
            0..3 => "is killed",
            3..6 => {
                process.election.retire(now);
                process.leaving.get_or_insert(exit);
                "gets SIGTERM"
            }
            6..8 => {
                process.frozen_until = until;
                "freezes"
            }
            8..10 => {
                process.without_api_until = until;
                "loses the API server"
            }
            10..12 => {
                process.without_peers_until = until;
                "loses its peers"
            }
            12 => {
                (process.without_api_until, process.without_peers_until) = (until, until);
                "loses the API server and its peers"
            }
            16.. => {
                (process.watch_stalled_until, process.lease_watch_stalled_until) = (until, until);
                process.cursor = None;
                "has all its watches die"
            }
            _ => {
                process.watch_stalled_until = until;
                process.cursor.take_if(|_| roll == 15);
                "loses its watch"
            }
        };
        self.note(format_args!("{id} {what} ({lasting:?})"));
        if roll < 3 {
            self.end_process(slot);
        } else if matches!(roll, 6..8) {
            self.excuse_the_unheard(slot, renewed);
        }
    }

    fn back_up_or_restore(&mut self) {
        let Some(snapshot) = self.api.snapshot.take() else {
            self.note(format_args!("etcd is backed up"));
            return self.api.back_up();
        };
        self.api.restore(snapshot, self.now);
        for index in 0..OBJECTS {
            self.edits[index].push(Edit::Restored);
            self.note_edit(index);
        }
        // Every API server has to be stopped for that.
        self.api.down_until = self.soon(15..30);
        self.write_budget += 6 * OBJECTS;
        for slot in 0..self.slots.len() {
            let noticed = self.soon(0..45);
            if let Some(process) = &mut self.slots[slot] {
                process.cursor = None;
                process.has_lost_edits = process.is_loaded;
                process.watch_stalled_until = noticed;
                process.unrecorded_until = self.api.down_until + TIME_TO_RECORD;
            }
        }
        let lasting = self.api.down_until - self.now;
        self.note(format_args!("etcd is restored ({lasting:?})"));
    }

    fn upset_the_api_server(&mut self) {
        let (until, is_down) = (self.soon(1..30), self.rng.bool());
        self.write_budget += 2 * OBJECTS;
        *(if is_down { &mut self.api.down_until } else { &mut self.api.throttled_until }) = until;
        let lasting = until - self.now;
        self.note(format_args!(
            "the API server is {} ({lasting:?})",
            if is_down { "down" } else { "throttling" }
        ));
    }
}
