//! How soon 1,000 objects that come at once have their verdicts, and where the CPU goes meanwhile.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    TURNS,
    api::Api,
    fleet::Fleet,
    report::{Goal, Report},
    run::Contender,
    status::{SMALL, altered},
    usage::{Machine, Usage},
    workload::World,
};

const BURST: World = World { objects: 1000, clusters_per_object: 1, ..SMALL };

/// What it took to give every object a status.
struct Spell {
    took: Duration,
    server_cpu: Duration,
    /// Of the fleet, the watcher and the sender of bare patches.
    own_cpu: Duration,
    machine_cpu: Duration,
    writes: usize,
}

impl Spell {
    /// `work` returns when it was done.
    fn of(api: &Api, server: Option<Usage>, work: impl FnOnce() -> Instant) -> Self {
        let (own, server_cpu) = (Usage(std::process::id()), || server.map_or(Duration::ZERO, Usage::cpu));
        let writes = api.cluster.status_writes();
        let (server_before, own_before) = (server_cpu(), own.cpu());
        let (machine, start) = (Machine::now(), Instant::now());
        Self {
            took: work() - start,
            server_cpu: server_cpu().saturating_sub(server_before),
            own_cpu: own.cpu().saturating_sub(own_before),
            machine_cpu: machine.cpu_since(),
            writes: api.cluster.status_writes() - writes,
        }
    }

    fn rate(&self) -> f64 {
        1000.0 / self.took.as_secs_f64()
    }

    fn row(&self, name: &str) -> String {
        let api_cpu = self.machine_cpu.saturating_sub(self.server_cpu + self.own_cpu);
        let seconds = [self.took, api_cpu, self.server_cpu, self.own_cpu];
        let seconds = seconds.map(|time| format!("{:.2}", time.as_secs_f64())).join(" | ");
        format!("| {name} | {seconds} | {} |", self.writes)
    }
}

struct Turn {
    verdicts: Spell,
    /// The quickest way to send them.
    bare: Spell,
}

impl Turn {
    fn take() -> Self {
        let api = Api::start(BURST);
        let (process, port) = Contender::Rollcall.start(&api, BURST);
        let (fleet, mut watcher) = (Fleet::start(port, BURST), api.watch());
        sleep(Duration::from_secs(2));
        // The server is held still meanwhile, so that they do come at once, and so that the creations do not
        // share the API server with the verdicts. The bare patches have it to themselves too.
        process.freeze();
        api.create_objects(BURST);
        Usage(std::process::id()).await_rest();
        let verdicts = Spell::of(&api, Some(Usage(process.id())), || {
            process.thaw();
            watcher.await_all_true(BURST)
        });
        fleet.await_acks(0, BURST.proxies);
        drop((fleet, process));

        let status = api.status_of(&BURST.target(0));
        let bare = [8, 32, 100].map(|at_once| {
            Spell::of(&api, None, || {
                api.patch_statuses(&BURST.targets(), &altered(&status, at_once), at_once);
                Instant::now()
            })
        });
        Self { verdicts, bare: bare.into_iter().min_by_key(|spell| spell.took).unwrap() }
    }

    fn ratio(&self) -> f64 {
        self.verdicts.rate() / self.bare.rate()
    }
}

pub(crate) fn measure(report: &mut Report) {
    let mut turns = [(); TURNS].map(|()| Turn::take());
    turns.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
    let Turn { verdicts, bare } = &turns[TURNS / 2];
    let (figure, against) = ("Verdicts on 1,000 objects at once", ("bare patches", bare.rate()));
    report.compare(figure, "a second", verdicts.rate(), against, Goal::AtLeast(0.7));
    report.note(format!(
        "The turns of 1,000 objects at once gave {:.2?}. The middle one:\n\n\
         | | Took, s | CPU of kube-apiserver and etcd, s | Of rollcall, s | Of the benchmark, s | rollcall's patches |\n\
         |---|---|---|---|---|---|\n{}\n{}\n",
        turns.each_ref().map(Turn::ratio),
        verdicts.row("Verdicts"),
        bare.row("Bare patches"),
    ));
}
