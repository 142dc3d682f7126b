//! Pods that come and go.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::Duration,
};

use rollcall::sim::client::Pace;

use super::assert_has;
use crate::{
    istio::{
        istiod::DEFAULTS,
        sidecar::POISON,
        teams::{Teams, Workload, await_live, await_proxies, route},
    },
    support::{process::Server, until},
};

/// Returns once the server has seen it connected.
fn await_proxy(server: &Server, name: &str) {
    until(name, || server.ask("proxies").ok(), |table| table.contains(&format!("{name} ")));
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn a_newcomer_holds_nothing_up_but_its_nack_shows_and_a_proxy_that_reconnects_is_waited_for() {
    let mut mesh = Teams::start(4, 2, DEFAULTS);
    let server = mesh.serve("");

    // At any time, some Pod of this team and some of another have yet to get their config.
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let start = |index| {
                let workload = mesh.start_pod(index % 2, index, false);
                workload.sidecar.client.set_pace(Pace::After(Duration::from_millis(500)));
                sleep(Duration::from_millis(400));
                workload
            };
            let mut running = Vec::new();
            for workload in (10..400).take_while(|_| !is_over.load(Ordering::Relaxed)).map(start) {
                running.push(workload);
                if running.len() > 10 {
                    mesh.kube.delete(&running.remove(0).pod);
                }
            }
            assert!(is_over.load(Ordering::Relaxed), "the edits passed only once no more Pods started");
            for workload in running {
                mesh.kube.delete(&workload.pod);
            }
        });
        mesh.roll_out(0);
        mesh.roll_out(0);
        is_over.store(true, Ordering::Relaxed);
    });
    await_proxies(&server, 8);

    // This one never answers at all.
    mesh.sidecar(2, 1).hold();
    let mark = mesh.edit(2);
    await_live(&server, "vs/web.team-2", "1 Propagating: 1/2");
    let newcomer = mesh.start_pod(2, 2, false);
    newcomer.sidecar.hold();
    await_proxy(&server, "team-2/web-2");
    mesh.sidecar(2, 1).release();
    assert_has(&mesh.confirm("vs/web.team-2", &mark), "2/2");

    // The same after the fence, but it had config before.
    let Workload { sidecar, ip, pod } = mesh.workloads[3].remove(0);
    drop(sidecar);
    let mark = mesh.edit(3);
    await_live(&server, "vs/web.team-3", "1 Propagating: 1/2");
    let sidecar = mesh.connect(&mesh.istiod, (3, 0, &ip), false);
    sidecar.hold();
    await_proxies(&server, 9);
    mesh.wait("vs/web.team-3", "--timeout 3s").fails(4, "");
    await_live(&server, "vs/web.team-3", "1 Propagating: 1/2");
    sidecar.release();
    mesh.workloads[3].insert(0, Workload { sidecar, pod, ip });
    assert_has(&mesh.confirm("vs/web.team-3", &mark), "2/2");

    // No sidecar of this team is picky now, until one starts.
    mesh.sidecar(3, 1).hold();
    mesh.kube.apply(&route(3, "web", POISON));
    await_live(&server, "vs/web.team-3", "2 Propagating: 1/2");
    let _picky = mesh.start_pod(3, 2, true);
    mesh.wait("vs/web.team-3", "").fails(3, "Rejected by team-3/web-2");
}

/// With an hour's grace period, an edit that waited for a Pod that has gone would never pass.
#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn finished_and_deleted_pods_are_gone_also_across_a_restart() {
    let mut mesh = Teams::start(2, 4, DEFAULTS);
    let mut server = mesh.serve("--patience 1h");
    let Workload { sidecar, pod, ip } = mesh.workloads[0].pop().unwrap();
    drop(sidecar);
    let mark = mesh.edit(0);
    await_live(&server, "vs/web.team-0", "1 Propagating: 3/4");
    mesh.kube.set_phase(&pod, "Succeeded", &ip);
    assert_has(&mesh.confirm("vs/web.team-0", &mark), "3/3");

    server.stop();
    for Workload { pod, .. } in mesh.workloads[1].drain(2..) {
        mesh.kube.delete(&pod);
    }
    // This Pod still runs, so its proxy is waited for.
    let Workload { sidecar, pod, ip } = mesh.workloads[1].pop().unwrap();
    drop(sidecar);
    until("the disconnects", || mesh.istiod.total("pilot_xds"), |connected| *connected < 4.5);
    server.start_again();
    let mark = mesh.edit(1);
    mesh.wait("vs/web.team-1", "--timeout 5s").fails(4, "");
    let sidecar = mesh.connect(&mesh.istiod, (1, 1, &ip), false);
    mesh.workloads[1].push(Workload { sidecar, pod, ip });
    assert_has(&mesh.confirm("vs/web.team-1", &mark), "2/2");
}
