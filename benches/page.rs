//! What the live page's requests cost with a large fleet: the time to a reply, and the longest that
//! anything else had to wait for the engine's lock meanwhile. Proxies are entered straight into the ledger.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use rollcall::{
    model::object::{Meta, Name, XDS_CONFIG},
    rollout::ledger::{AckState, ObjectId, Phase, StreamId},
    server::{App, Config, shared_engine::SharedEngine},
};

const PROXIES: usize = 10_000;
const OBJECTS: usize = 5_000;
/// An object reaches the proxies of its namespace. The first `EVERYWHERE` reach all.
const NAMESPACES: usize = 100;
const EVERYWHERE: usize = 20;
const REPEATS: usize = 21;
const PATHS: [&str; 6] = [
    "internal/objects?limit=50",
    "internal/objects?limit=50&filter=team+app&offset=2500",
    "v1/rollouts/xdsconfigs/team-0/app-0?limit=50",
    "v1/proxies?limit=50",
    "v1/proxies/team-1/web-1?limit=50",
    "v1/proxies",
];

fn populate(shared: &SharedEngine) -> (Vec<ObjectId>, Vec<StreamId>) {
    shared.update(|engine, now| {
        let object = |number: usize| {
            let (namespace, name) = (format!("team-{}", number % NAMESPACES), format!("app-{number}"));
            engine.observe(
                Meta::new(Name { kind: &XDS_CONFIG, namespace, name }, number.to_string(), 1, 0),
                now,
            )
        };
        let objects = (0..OBJECTS).map(object).collect();
        let name = |number: usize| format!("team-{}/web-{number}", number % NAMESPACES).into();
        (
            objects,
            (0..PROXIES).map(|number| engine.ledger_mut().open_stream("ads", &name(number), now)).collect(),
        )
    })
}

fn report(
    shared: &SharedEngine,
    objects: &[ObjectId],
    streams: &[StreamId],
    ack_state: impl Fn(usize) -> AckState,
) {
    for (number, &object) in objects.iter().enumerate() {
        let (first, step) = if number < EVERYWHERE { (0, 1) } else { (number % NAMESPACES, NAMESPACES) };
        shared.update(|engine, _| {
            engine.ledger_mut().observe(object, 1, Phase::Served);
            for proxy in (first..PROXIES).step_by(step) {
                engine.ledger_mut().report(streams[proxy], object, 1, Some(ack_state(proxy / NAMESPACES)));
            }
            engine.ledger_mut().confirm(object, 1);
        });
    }
}

/// The time to the reply, the longest wait for the lock, and the reply's size.
fn request(shared: &SharedEngine, address: SocketAddr, path: &str) -> (Duration, Duration, usize) {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let rival = scope.spawn(|| {
            let mut longest = Duration::ZERO;
            while !is_done.load(Ordering::Relaxed) {
                let asked = Instant::now();
                longest = longest.max(shared.update(|_, now| now - asked));
                thread::sleep(Duration::from_micros(20));
            }
            longest
        });
        let (started, mut reply) = (Instant::now(), String::new());
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(format!("GET /api/{path} HTTP/1.0\r\nhost: localhost\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let took = started.elapsed();
        is_done.store(true, Ordering::Relaxed);
        assert!(reply.contains("200 OK"), "{reply}");
        (took, rival.join().unwrap(), reply.len())
    })
}

fn measure(app: &App, state: &str) {
    println!("\n{state}\n{:<56}{:>10}{:>10}{:>10}", "medians", "reply", "lock", "bytes");
    for path in PATHS {
        let mut runs: Vec<_> =
            (0..REPEATS).map(|_| request(app.shared(), app.addresses.http, path)).collect();
        runs.sort_by_key(|run| run.1);
        let lock = runs[REPEATS / 2].1;
        runs.sort();
        let (reply, _, bytes) = runs[REPEATS / 2];
        println!("{path:<56}{reply:>10.1?}{lock:>10.1?}{bytes:>10}");
    }
}

fn main() {
    let (runtime, directory) = (tokio::runtime::Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let app = runtime.block_on(App::start(Config::for_directory(directory.path().to_owned()))).unwrap();
    let (objects, streams) = populate(app.shared());
    println!("{PROXIES} proxies and {OBJECTS} objects");
    report(app.shared(), &objects, &streams, |_| AckState::Acked);
    measure(&app, "All up to date");
    let error = AckState::Rejected("Error adding/updating cluster(s)".into());
    report(app.shared(), &objects, &streams, |proxy| match proxy {
        0 => error.clone(),
        1..50 => AckState::Pending,
        _ => AckState::Acked,
    });
    measure(&app, "Every object half way, and rejected by 1% of its proxies");
}
