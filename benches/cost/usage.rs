//! What Linux says that a process has used.

use std::{fs, thread::sleep, time::Duration};

use crate::support::eventually;

/// The unit of `/proc/PID/stat`.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(crate) struct Usage(pub(crate) u32);

impl Usage {
    /// User and system time of all its threads, past and present.
    pub(crate) fn cpu(self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0)).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        fields.skip(11).take(2).map(|ticks| TICK * ticks.parse().unwrap()).sum()
    }

    /// The most that it has had resident.
    pub(crate) fn peak_mib(self) -> f64 {
        self.mib("VmHWM:")
    }

    /// A figure of `/proc/PID/status`.
    pub(crate) fn mib(self, label: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
        kib.unwrap().trim().parse::<f64>().unwrap() / 1024.0
    }

    pub(crate) fn await_rest(self) {
        eventually("a server at rest", || {
            let before = self.cpu();
            sleep(Duration::from_millis(500));
            self.cpu() <= before + TICK
        });
    }
}
