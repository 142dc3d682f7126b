//! Servers around one Lease, on a fake clock.

use std::time::{Duration, Instant};

use super::{Reading, Request, Servers, Settings};
use crate::{
    engine::{Engine, Exclusivity},
    sources::ads,
};

const TICK: Duration = Duration::from_millis(100);
const PATIENCE: u64 = 30;

struct Process {
    servers: Servers,
    engine: Engine,
    reaches_api: bool,
}

struct Bench {
    now: Instant,
    lease: Reading,
    processes: Vec<Process>,
    reads: u32,
    writes: u32,
    last_proxy: u32,
}

impl Bench {
    fn new() -> Self {
        let (now, lease) = (Instant::now(), Reading::new());
        Self { now, lease, processes: Vec::new(), reads: 0, writes: 0, last_proxy: 0 }
    }

    /// One server that has had this many proxies for a while.
    fn with_one(proxies: u64) -> Self {
        let mut bench = Self::new();
        bench.start("a", 0);
        bench.run(1);
        bench.connect(0, proxies);
        bench.run(20);
        bench
    }

    fn start(&mut self, name: &str, census: u64) {
        let settings = Settings {
            run: self.processes.len().to_string(),
            name: name.to_owned(),
            is_replica: name.starts_with("replica"),
            patience: Duration::from_secs(PATIENCE),
            census,
        };
        let engine = Engine::new(ads::Settings::default(), None, false);
        self.processes.push(Process { servers: Servers::new(settings, self.now), engine, reaches_api: true });
    }

    fn connect(&mut self, at: usize, proxies: u64) {
        let ledger = &mut self.processes[at].engine.ledger;
        for _ in 0..proxies {
            self.last_proxy += 1;
            let stream = ledger.open_stream(ads::SOURCE, &self.last_proxy.to_string().into(), self.now);
            ledger.introduce_stream(stream);
        }
    }

    fn leave(&mut self, at: usize) {
        let Process { servers, engine, .. } = &mut self.processes[at];
        servers.leave(engine, self.now);
    }

    fn tick(&mut self) {
        self.now += TICK;
        for Process { servers, engine, reaches_api } in &mut self.processes {
            while let Some(request) = servers.step(engine, self.now) {
                engine.settle(self.now);
                match request {
                    _ if !*reaches_api => {}
                    Request::Read => self.reads += 1,
                    Request::Patch(changes) => {
                        self.writes += 1;
                        self.lease.retain(|run, _| !changes.contains_key(run));
                        self.lease.extend(changes.into_iter().filter_map(|(run, entry)| Some((run, entry?))));
                    }
                }
                servers.handle(reaches_api.then(|| self.lease.clone()), self.now);
            }
            engine.settle(self.now);
        }
    }

    fn run(&mut self, seconds: u64) {
        (0..seconds * 10).for_each(|_| self.tick());
    }

    /// Runs until that server may serve, which must not be while `other` concludes. Returns how many seconds it took.
    fn await_serving(&mut self, at: usize, other: usize) -> u64 {
        let start = self.now;
        while !self.servers(at).may_serve() {
            assert!(self.now < start + Duration::from_mins(1));
            self.tick();
        }
        assert!(!self.concludes(other));
        (self.now - start).as_secs()
    }

    fn servers(&self, at: usize) -> &Servers {
        &self.processes[at].servers
    }

    fn concludes(&self, at: usize) -> bool {
        matches!(self.servers(at).exclusivity(), Exclusivity::Until(until) if self.now < until)
            && self.processes[at].engine.ledger.census().is_some()
    }

    fn is_cut_off(&self, at: usize) -> bool {
        self.processes[at].engine.ads.is_cut_off()
    }

    fn names(&self) -> Vec<&str> {
        self.lease.values().map(|entry| entry.name.as_str()).collect()
    }
}

#[test]
fn alone_it_serves_after_one_write_and_then_only_reads() {
    let mut bench = Bench::new();
    bench.start("a", 0);
    assert!(!bench.servers(0).may_serve() && !bench.concludes(0));
    bench.tick();
    bench.connect(0, 3);
    for _ in 0..600 {
        assert!(bench.servers(0).may_serve() && bench.concludes(0));
        bench.tick();
    }
    assert_eq!((bench.writes, bench.reads, bench.servers(0).census_floor()), (1, 12, None));
}

#[test]
fn a_reading_holds_from_when_it_was_sent() {
    let mut bench = Bench::with_one(0);
    let (Process { servers, engine, .. }, sent) =
        (&mut bench.processes[0], bench.now + Duration::from_secs(5));
    assert_eq!(servers.step(engine, sent), Some(Request::Read));
    servers.handle(Some(bench.lease), sent + Duration::from_secs(9));
    assert!(
        matches!(servers.exclusivity(), Exclusivity::Until(until) if until == sent + Duration::from_secs(12))
    );
}

#[test]
fn a_rolling_update_completes_and_nothing_is_concluded_until_the_proxies_have_moved() {
    let mut bench = Bench::with_one(3);
    bench.start("b", 3);
    assert!(bench.await_serving(1, 0) <= 6);
    bench.connect(1, 1);
    bench.run(100);
    assert!(!bench.concludes(0) && !bench.concludes(1));
    let warning = bench.servers(0).warning().unwrap();
    assert!(warning.contains("proxies: a, b. Stop all but one"), "{warning}");
    assert_eq!(bench.servers(1).warning(), Some(warning));
    assert_eq!([0, 1].map(|at| bench.servers(at).census_floor()), [Some(4); 2]);

    bench.leave(0);
    bench.tick();
    assert!(bench.servers(0).has_left());
    bench.connect(1, 2);
    bench.run(10);
    assert!(!bench.concludes(1));
    assert_eq!((bench.names(), bench.servers(1).census_floor()), (vec!["b"], Some(4)));
    bench.connect(1, 1);
    bench.run(2);
    assert!(bench.concludes(1));

    let writes = bench.writes;
    bench.run(60);
    assert_eq!((bench.writes, bench.servers(1).census_floor()), (writes, None));
}

#[test]
fn proxies_that_never_come_from_servers_that_left_are_awaited_for_the_patience() {
    let mut bench = Bench::with_one(2);
    for name in ["b", "c"] {
        bench.start(name, 2);
    }
    bench.run(7);
    bench.connect(1, 2);
    bench.run(3);
    for at in [0, 1] {
        bench.leave(at);
        bench.run(2);
    }
    bench.connect(2, 3);
    bench.run(PATIENCE - 3);
    assert!(!bench.concludes(2));
    bench.run(3);
    assert!(bench.concludes(2));
}

#[test]
fn a_restart_on_the_same_port_costs_no_wait_and_a_namesake_that_lives_is_noticed() {
    let mut bench = Bench::with_one(0);
    bench.processes[0].reaches_api = false;
    bench.start("a", 0);
    bench.tick();
    assert!(bench.servers(1).may_serve() && bench.concludes(1));
    bench.tick();
    assert_eq!(bench.names(), ["a"]);

    bench.processes[0].reaches_api = true;
    bench.run(60);
    assert_eq!(bench.names(), ["a", "a"]);
    assert!(!bench.concludes(0) && !bench.concludes(1));
}

#[test]
fn a_silent_servers_proxies_are_awaited_until_they_have_all_come() {
    let mut bench = Bench::with_one(3);
    bench.processes[0].reaches_api = false;
    bench.start("b", 3);
    assert_eq!(bench.await_serving(1, 0), 12);
    bench.connect(1, 2);
    bench.run(100);
    assert!(!bench.concludes(1) && bench.servers(1).warning().unwrap().contains("gone silent"));
    assert_eq!(bench.servers(1).census_floor(), Some(3));
    bench.connect(1, 1);
    bench.run(2);
    assert!(bench.concludes(1));
    assert_eq!(bench.names(), ["b"]);
}

#[test]
fn a_silent_server_may_have_more_proxies_than_it_said_so_their_number_does_not_end_the_first_patience() {
    let mut bench = Bench::with_one(3);
    bench.processes[0].reaches_api = false;
    bench.start("b", 2);
    bench.await_serving(1, 0);
    bench.connect(1, 2);
    bench.run(PATIENCE);
    assert!(!bench.concludes(1));
    bench.run(6);
    assert!(bench.concludes(1));
}

#[test]
fn a_new_pod_does_not_stand_in_for_a_proxy_of_a_silent_server() {
    let mut bench = Bench::with_one(1);
    bench.processes[0].reaches_api = false;
    bench.start("b", 1);
    bench.await_serving(1, 0);
    let ledger = &mut bench.processes[1].engine.ledger;
    let stream = ledger.open_stream(ads::SOURCE, &"new".into(), bench.now);
    ledger.note_new_proxy(stream, bench.now);
    ledger.introduce_stream(stream);
    bench.run(9 * PATIENCE);
    assert!(!bench.concludes(1));
    bench.connect(1, 1);
    bench.run(2);
    assert!(bench.concludes(1));
}

#[test]
fn a_server_that_is_cut_off_gives_up_its_proxies_before_it_is_given_up_and_takes_none_until_it_is_seen() {
    let mut bench = Bench::with_one(3);
    bench.processes[0].reaches_api = false;
    bench.start("b", 3);
    bench.run(6);
    assert!(!bench.is_cut_off(0));
    bench.run(7);
    assert!(bench.is_cut_off(0));
    bench.run(10 * PATIENCE - 12);
    assert!(!bench.concludes(1));
    bench.run(20);
    assert!(bench.concludes(1));

    bench.processes[0].reaches_api = true;
    for _ in 0..80 {
        bench.tick();
        assert!(bench.is_cut_off(0) || !bench.concludes(1));
    }
    assert!(!bench.is_cut_off(0) && !bench.concludes(0));
}

#[test]
fn nobody_lapses_in_an_outage_and_a_deleted_lease_is_put_back() {
    let mut bench = Bench::with_one(0);
    bench.start("b", 0);
    bench.run(10);
    bench.processes.iter_mut().for_each(|process| process.reaches_api = false);
    bench.run(100);
    for at in [0, 1] {
        bench.processes[at].reaches_api = true;
        bench.run(5);
        assert!(!bench.concludes(0) && !bench.concludes(1));
    }

    bench.leave(1);
    bench.run(5);
    bench.lease.clear();
    bench.run(5);
    assert!(bench.names() == ["a"] && bench.concludes(0));
}

#[test]
fn replicas_ignore_each_other_but_not_a_lone_server() {
    let mut bench = Bench::new();
    for name in ["replica-1", "replica-2"] {
        bench.start(name, 0);
    }
    bench.run(60);
    assert!(bench.concludes(0) && bench.concludes(1) && bench.writes == 2);

    bench.start("lone", 0);
    bench.await_serving(2, 0);
    assert!(!bench.concludes(1));
    assert!((0..2).all(|at| bench.servers(at).warning() == bench.servers(2).warning()));
    bench.leave(2);
    bench.run(3);
    assert!(bench.concludes(0) && bench.concludes(1));

    bench.processes[1].reaches_api = false;
    for _ in 0..10 * PATIENCE {
        bench.processes[0].servers.note_members(|_| false, bench.now);
        bench.run(1);
    }
    assert!(bench.names() == ["replica-1"] && !bench.is_cut_off(1));
    bench.leave(0);
    bench.tick();
    assert!(bench.lease.is_empty());
}
