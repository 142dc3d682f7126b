//! What Linux says that a process, or the machine, has used.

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

/// The time that a virtual machine's cores have worked, and have waited for the host to let them.
#[derive(Clone, Copy)]
pub(crate) struct Machine {
    worked: f64,
    waited: f64,
}

impl Machine {
    pub(crate) fn now() -> Self {
        let stat = fs::read_to_string("/proc/stat").unwrap();
        let ticks: Vec<f64> = stat.split_whitespace().skip(1).take(8).map(|n| n.parse().unwrap()).collect();
        let [user, nice, system, _idle, _io, irq, softirq, steal] = ticks[..] else { panic!("{stat}") };
        Self { worked: user + nice + system + irq + softirq, waited: steal }
    }

    /// The CPU time of all processes since.
    pub(crate) fn cpu_since(self) -> Duration {
        TICK.mul_f64(Self::now().worked - self.worked)
    }

    /// A sentence on how far to trust the times taken since.
    pub(crate) fn disturbance(self) -> String {
        let now = Self::now();
        let (worked, waited) = (now.worked - self.worked, now.waited - self.waited);
        format!(
            "The host withheld {:.1}% of the CPU time that was asked for.",
            100.0 * waited / (worked + waited)
        )
    }
}
