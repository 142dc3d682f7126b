//! The model on the wall clock, fed from the API server and served over HTTP.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{ResourceExt, runtime::watcher};
use parking_lot::Mutex;

use super::{
    Kube,
    model::{DELETED, Effect, Mesh, Object, TICK, Timing},
};

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    /// The connection ends before the promised length.
    Cut,
    /// Half of the body, as if that were all.
    Halved,
    Huge,
    Slow,
    Alien,
    Status(u16),
}

pub(super) struct Served {
    pub(super) mesh: Arc<Mutex<Mesh>>,
    /// With the path that it spoils.
    pub(super) fault: Arc<Mutex<Option<(&'static str, Fault)>>>,
    /// Those of `rollcall serve` that name the istiods.
    pub(super) flags: String,
}

impl Served {
    /// Proxy 0 refuses any object with the word `refuse` in its spec.
    pub(super) fn start(kube: &Kube, istiods: usize, proxies: usize) -> Self {
        let mut mesh = Mesh::new(1, Timing::default(), istiods, proxies);
        mesh.proxies.iter_mut().for_each(|proxy| proxy.namespace = "default");
        mesh.proxies[0].is_picky = true;
        let mut served =
            Self { mesh: Arc::new(Mutex::new(mesh)), fault: Arc::default(), flags: String::new() };
        kube.runtime.spawn(tick(served.mesh.clone()));
        kube.runtime.spawn(feed(served.mesh.clone(), kube.client.clone()));
        served.flags = (0..istiods)
            .map(|istiod| format!("--istiod http://127.0.0.1:{} ", served.listen(istiod)))
            .collect::<Vec<_>>()
            .concat();
        served
    }

    fn listen(&self, istiod: usize) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (mesh, fault) = (self.mesh.clone(), self.fault.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let head: Vec<_> = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|l| !l.is_empty())
                    .collect();
                let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
                let fault = fault.lock().filter(|(spoilt, _)| *spoilt == path).map(|(_, fault)| fault);
                if let Some(page) = mesh.lock().page(istiod, path) {
                    thread::spawn(move || reply(&stream, &page, fault));
                }
            }
        });
        port
    }
}

fn reply(mut stream: &TcpStream, page: &str, fault: Option<Fault>) -> io::Result<()> {
    let half = &page[..page.len() / 2];
    let huge;
    let (status, length, body) = match fault {
        None => (200, page.len(), page),
        Some(Fault::Cut | Fault::Slow) => (200, page.len(), half),
        Some(Fault::Halved) => (200, half.len(), half),
        Some(Fault::Huge) => {
            huge = " ".repeat(65 << 20) + page;
            (200, huge.len(), huge.as_str())
        }
        Some(Fault::Alien) => (200, 13, "{\"items\":[]}\n"),
        Some(Fault::Status(status)) => (status, 0, ""),
    };
    stream.write_all(
        format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n").as_bytes(),
    )?;
    stream.write_all(body.as_bytes())?;
    if matches!(fault, Some(Fault::Slow)) {
        thread::sleep(Duration::from_secs(30));
    }
    Ok(())
}

async fn tick(mesh: Arc<Mutex<Mesh>>) {
    let started = Instant::now();
    loop {
        tokio::time::sleep(Duration::from_millis(TICK)).await;
        let mut mesh = mesh.lock();
        while Duration::from_millis(mesh.clock.now) < started.elapsed() {
            mesh.tick();
        }
    }
}

async fn feed(mesh: Arc<Mutex<Mesh>>, client: kube::Client) {
    let mut events = super::events(&client, None);
    while let Some((kind, event)) = events.next().await {
        let (generation, object) = match event {
            Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                (object.metadata.generation.unwrap(), object)
            }
            Ok(watcher::Event::Delete(object)) => (DELETED, object),
            _ => continue,
        };
        let effect = match kind.name {
            "VirtualService" => Effect::Route,
            "DestinationRule" | "ServiceEntry" | "WorkloadEntry" => Effect::Cluster,
            "AuthorizationPolicy" => Effect::Policy,
            "EnvoyFilter" => Effect::Resend,
            _ => Effect::Listener,
        };
        let is_bad = generation != DELETED && object.data["spec"].to_string().contains("refuse");
        let (uid, mut mesh) = (object.uid().unwrap(), mesh.lock());
        if mesh.config.get(&uid).is_none_or(|known| known.generation != generation) {
            mesh.apply(&uid, Object { is_bad, ..Object::new(generation, effect) });
        }
    }
}
