//! Runs in which no server has `--advertise-addr`, and a second one comes and goes as in a rolling update.

use std::time::{Duration, Instant};

use rollcall::{
    engine::other_servers::{Request, Servers, Settings},
    sources::ads,
};

use super::{Sim, api::Api, process::Process};

/// The slot that is empty but for the time of an update.
pub(super) const SECOND_SERVER: usize = 1;
pub(super) const NEVER: Duration = Duration::from_hours(1000);

impl Process {
    /// Lets the server exchange what is due with the Lease that lists the servers.
    fn follow_servers(&mut self, api: &mut Api, now: Instant) {
        let reaches_api = self.reaches(api, now);
        let servers = self.servers.get_or_insert_with(|| {
            let (run, name, patience) =
                (self.id.to_string(), self.lease.clone(), ads::Settings::default().patience);
            Servers::new(Settings { run, name, is_replica: false, patience, census: api.census }, now)
        });
        if self.leaving.is_some() {
            servers.leave(&self.engine, now);
        }
        if let Some(request) = servers.step(&mut self.engine, now) {
            if let (Request::Patch(entries), true) = (request, reaches_api) {
                for (run, entry) in entries {
                    api.servers.remove(&run);
                    api.servers.extend(entry.map(|entry| (run, entry)));
                }
            }
            servers.note_census(if reaches_api { api.census } else { 0 });
            servers.handle(reaches_api.then(|| api.servers.clone()), now);
            self.engine.settle(now);
            if servers.deadline(now).is_none_or(|due| due > now) {
                assert_eq!(servers.step(&mut self.engine, now), None);
            }
        }
        self.is_admitted |= servers.may_serve();
    }
}

impl Sim {
    pub(super) fn tick_lone_server(&mut self, slot: usize) {
        let (now, process) = (self.now, self.slots[slot].as_mut().unwrap());
        let reaches_api = process.reaches(&self.api, now);
        if reaches_api && process.cursor.is_none() && now >= process.watch_stalled_until {
            process.list(&self.api, now);
        }
        if process.is_loaded {
            process.follow_servers(&mut self.api, now);
            process.engine.settle(now);
        }
        if process.is_loaded && reaches_api {
            process.keep_state(&mut self.api, now);
        }
        let has_left = process.leaving.is_some_and(|exit| now >= exit);
        self.settle(slot);
        if has_left {
            self.end_process(slot);
        }
    }

    pub(super) fn start_second_server(&mut self) {
        self.restarts[SECOND_SERVER] = self.now;
    }

    pub(super) fn stop_second_server(&mut self) {
        self.restarts[SECOND_SERVER] = self.now + NEVER;
        if let Some(process) = &mut self.slots[SECOND_SERVER] {
            process.leaving.get_or_insert(self.now);
        }
    }
}
