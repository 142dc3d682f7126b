//! What one relay uses beside its Envoy Gateway, when the whole fleet is on that replica.

use std::{net::SocketAddr, thread::sleep, time::Duration};

use envoy_types::pb::envoy::config::core::v3::Node;
use rollcall::{
    model::resource::Protocol,
    sim::{Proxy, client::Client},
};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;

use crate::{
    Rig,
    edits::Series,
    items,
    manifests::{Route, WEB, serve},
    support::pki::{Pair, client_config},
    usage::Usage,
};

const ROUTES: usize = 500;
const PROXIES: usize = 200;
const STATS_PORT: u16 = 19001;

/// Simulated proxies speak no TLS, so this gives each connection the certificate of a real proxy.
fn start_tls_client(rig: &Rig) -> SocketAddr {
    let read = |name| rig.envoys[0].pod.read(&format!("certs/{name}"));
    let identity = Pair { cert: read("tls.crt"), key: read("tls.key") };
    let connector = TlsConnector::from(client_config(&read("ca.crt"), b"h2", Some(&identity)));
    let listener = rig.kube.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, relay) = (listener.local_addr().unwrap(), rig.relays(0)[0]);
    rig.kube.runtime.spawn(async move {
        while let Ok((mut plain, _)) = listener.accept().await {
            let connector = connector.clone();
            tokio::spawn(async move {
                let tcp = TcpStream::connect(relay).await?;
                tcp.set_nodelay(true).and(plain.set_nodelay(true))?;
                let mut secure = connector.connect("envoy-gateway".try_into().unwrap(), tcp).await?;
                tokio::io::copy_bidirectional(&mut plain, &mut secure).await
            });
        }
    });
    address
}

fn add_routes(rig: &Rig) {
    let present = items(&rig.kube.cluster.get("httproutes -n shop")["items"]).count();
    let route = |number| Route { name: &format!("other-{number}"), ..WEB }.manifest();
    // One of those present is the beacon.
    let routes: Vec<Value> = (present..=ROUTES).map(route).collect();
    for route in &routes {
        rig.kube.apply(route);
    }
    rig.apply_and_wait(&routes[routes.len() - 1], "").ok();
}

pub(crate) fn run(rig: &Rig) {
    let mut series = Series::start(rig);
    add_routes(rig);
    let [relay, controller] = [&rig.replicas[0].relay, &rig.replicas[0].controller].map(|it| Usage(it.id()));
    let mut rows = Vec::new();
    let mut measure = |name: &str, work: &mut dyn FnMut()| {
        controller.await_rest();
        let before = (relay.cpu(), controller.cpu());
        work();
        controller.await_rest();
        let [own, other] = [relay.cpu().saturating_sub(before.0), controller.cpu().saturating_sub(before.1)]
            .map(|it| it.as_secs_f64());
        rows.push(format!("| {name} | {own:.2} s | {other:.2} s | {:.3} |", own / other));
    };
    series.measure("500 routes", 20, Series::edit);

    serve(STATS_PORT, Duration::ZERO, "envoy_listener_manager_total_listeners_warming{} 0\n");
    let (address, mut fleet) = (start_tls_client(rig), Vec::new());
    measure("CPU for the first sync", &mut || {
        for number in rig.envoys.len()..PROXIES {
            let node =
                Node { id: format!("sim-{number}"), cluster: "shop/edge".to_owned(), ..Node::default() };
            let _runtime = rig.kube.runtime.enter();
            fleet.push(Client::start(address, node, Proxy::new(Protocol::Delta)));
        }
        crate::support::eventually("a full fleet", || {
            fleet.iter().all(|it| it.proxy().all_running().count() > 2 * ROUTES)
        });
    });
    let said = rig.roll_out(Route { mark: "full", ..WEB });
    assert!(said.contains(&format!("{PROXIES}/{PROXIES} proxies up to date.\n")), "{said}");
    measure("CPU for 20 edits", &mut || series.measure("500 routes and 200 proxies", 20, Series::edit));
    measure("CPU for an idle minute", &mut || sleep(Duration::from_mins(1)));
    series.finish();

    println!("| | Relay | Envoy Gateway | Ratio |\n|---|---|---|---|\n{}", rows.join("\n"));
    let (own, other) = (relay.peak_mib(), controller.peak_mib());
    println!("| Peak memory | {own:.1} MiB | {other:.0} MiB | {:.3} |", own / other);
}
