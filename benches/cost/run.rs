//! One server with its fleet, and rounds of edits.

use std::{
    process::Command,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    api::{Api, Watcher},
    fleet::Fleet,
    support::{
        free_port,
        process::{Process, Server, run},
    },
    usage::Usage,
    workload::{Target, World},
};

const ROUNDS: std::ops::Range<u32> = 3..500;
/// Rounds go on for this long, within those bounds.
pub(crate) const ROUNDS_TIME: Duration = Duration::from_secs(7);
/// After a round the server gets the first of these to come to rest, and as long as the round took, up to the second.
const PAUSE: std::ops::Range<Duration> = Duration::from_millis(40)..Duration::from_secs(1);
/// Every connection is pinged once in this time.
pub(crate) const KEEPALIVE: Duration = Duration::from_secs(15);

/// A number that no edit or reconnection has had.
pub(crate) fn next_number() -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

static PEER: LazyLock<String> = LazyLock::new(|| {
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/peer");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peer");
    run(Command::new("go").args(["build", "-C", source, "-o", program]), "").ok();
    program.to_owned()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contender {
    Rollcall,
    Snapshot,
    Linear,
}

impl Contender {
    pub(crate) const ALL: [Self; 3] = [Self::Rollcall, Self::Snapshot, Self::Linear];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rollcall => "rollcall",
            Self::Snapshot => "snapshot",
            Self::Linear => "linear",
        }
    }

    /// Returns once it serves on that port.
    pub(crate) fn start(self, api: &Api, world: World) -> (Process, u16) {
        if self == Self::Rollcall {
            let mut command = api.cluster.rollcall("server", "serve");
            command.env("ROLLCALL_ENABLE_STATUS", "true");
            if world.objects >= 1000 {
                command.env("ROLLCALL_STATUS_QPS", "1000000").env("ROLLCALL_STATUS_BURST", "1000000");
            }
            let Server { process, xds, .. } = Server::start(command);
            return (process, xds);
        }
        let port = free_port();
        let mut command = Command::new(&*PEER);
        command.env_clear().args(["-cache", self.name(), "-xds-addr", &format!("127.0.0.1:{port}")]);
        let process = Process::spawn(command.arg("-kubeconfig").arg(api.cluster.kubeconfig("admin")));
        process.await_log("listening");
        (process, port)
    }
}

/// Times are in milliseconds: CPU is the mean of a round, and the others are medians.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Figures {
    pub(crate) rounds: u32,
    /// The mean time from one round to the next.
    pub(crate) period: f64,
    pub(crate) cpu: f64,
    /// The benchmark's own: the fleet, the edit and the watcher.
    pub(crate) fleet_cpu: f64,
    pub(crate) to_last_ack: f64,
    /// From the last ACK. Only rollcall has it.
    pub(crate) to_true: Option<f64>,
    pub(crate) peak_mib: f64,
    /// From the first connection until all had ACKed all.
    pub(crate) first_sync: f64,
    pub(crate) first_sync_cpu: f64,
    /// For the first sync of as many proxies again, which turns no object True. Only a mesh has it.
    pub(crate) second_fleet_cpu: f64,
}

pub(crate) struct Run<'a> {
    pub(crate) fleet: Fleet,
    pub(crate) process: Process,
    pub(crate) port: u16,
    api: &'a Api,
    world: World,
    watcher: Option<Watcher>,
    first_sync: Duration,
    pub(crate) first_sync_cpu: Duration,
}

impl<'a> Run<'a> {
    /// Starts the server on objects that exist, and waits until the fleet has them.
    pub(crate) fn start(contender: Contender, api: &'a Api, world: World) -> Self {
        eprintln!("{}: {world:?}", contender.name());
        let mut watcher = (contender == Contender::Rollcall).then(|| api.watch());
        let (process, port) = contender.start(api, world);
        let usage = Usage(process.id());
        // What a server does at its start, such as the status of each object, is no part of a proxy's first sync.
        usage.await_rest();
        let (start, cpu) = (Instant::now(), usage.cpu());
        let fleet = Fleet::start(port, world);
        let first_sync = fleet.await_acks(0, world.proxies) - start;
        watcher.as_mut().map(|watcher| watcher.await_all_true(world));
        usage.await_rest();
        let first_sync_cpu = usage.cpu().saturating_sub(cpu);
        Self { fleet, process, port, api, world, watcher, first_sync, first_sync_cpu }
    }

    /// Milliseconds of CPU in each second without an edit.
    pub(crate) fn idle_cpu(&self) -> f64 {
        let server = Usage(self.process.id());
        let before = server.cpu();
        sleep(KEEPALIVE);
        millis(server.cpu().saturating_sub(before)) / KEEPALIVE.as_secs_f64()
    }

    /// Milliseconds of CPU for the first sync of another fleet of the same size.
    pub(crate) fn add_fleet(&self) -> f64 {
        let server = Usage(self.process.id());
        let before = server.cpu();
        let fleet = Fleet::start_from(self.world.proxies, self.port, self.world);
        fleet.await_acks(0, self.world.proxies);
        server.await_rest();
        millis(server.cpu().saturating_sub(before))
    }

    /// Edits one object after another.
    pub(crate) fn measure(&mut self) -> Figures {
        let world = self.world;
        self.measure_edits_of(ROUNDS_TIME, |round| world.target(round))
    }

    pub(crate) fn measure_edits_of(&mut self, time: Duration, target: impl Fn(usize) -> Target) -> Figures {
        let (server, own) = (Usage(self.process.id()), Usage(std::process::id()));
        let (start, cpu, own_cpu) = (Instant::now(), server.cpu(), own.cpu());
        let (mut rounds, mut to_last_ack, mut to_true) = (0, Vec::new(), Vec::new());
        while rounds < ROUNDS.start || (rounds < ROUNDS.end && start.elapsed() < time) {
            let (target, number) = (target(rounds as usize), next_number());
            let edited = Instant::now();
            let generation = self.api.edit(&target, &self.world.edit(number));
            let acked = self.fleet.await_acks(number, target.reach);
            to_last_ack.push(acked - edited);
            to_true.extend(self.watcher.as_mut().map(|watcher| {
                watcher
                    .await_true(&target, generation)
                    .checked_duration_since(acked)
                    .expect("True is never early")
            }));
            sleep((acked - edited + PAUSE.start).min(PAUSE.end));
            rounds += 1;
        }
        let fleet_cpu = millis(own.cpu().saturating_sub(own_cpu) / rounds);
        server.await_rest();
        let figures = Figures {
            rounds,
            period: millis(start.elapsed() / rounds),
            cpu: millis(server.cpu().saturating_sub(cpu) / rounds),
            fleet_cpu,
            to_last_ack: median(to_last_ack).unwrap(),
            to_true: median(to_true),
            peak_mib: server.peak_mib(),
            first_sync: millis(self.first_sync),
            first_sync_cpu: millis(self.first_sync_cpu),
            second_fleet_cpu: 0.0,
        };
        eprintln!("  {figures:.1?}");
        figures
    }
}

pub(crate) fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

pub(crate) fn median(mut times: Vec<Duration>) -> Option<f64> {
    times.sort_unstable();
    times.get(times.len() / 2).copied().map(millis)
}
