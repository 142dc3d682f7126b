//! The kubelet of the namespace `shop`. A backend answers with its image's name, and stops as soon as it is deleted.

use std::{
    collections::HashMap,
    net::Ipv4Addr,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::Duration,
};

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    task::JoinHandle,
};

use crate::{
    Kube,
    kubelet::Pod,
    network::{Host, new_address},
    support::json::text,
};

pub(super) const NODE: &str = "node";
pub(super) const PORT: u16 = 8080;

fn serve(kube: &Kube, ip: Ipv4Addr, body: &str) -> JoinHandle<()> {
    let listener = kube.runtime.block_on(TcpListener::bind((ip, PORT))).unwrap();
    let reply =
        format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    kube.runtime.spawn(async move {
        while let Ok((mut connection, _)) = listener.accept().await {
            let mut lines = BufReader::new(&mut connection).lines();
            while lines.next_line().await.is_ok_and(|line| line.is_some_and(|line| !line.is_empty())) {}
            _ = connection.write_all(reply.as_bytes()).await;
        }
    })
}

/// The Pod of an analysis Job runs `rollcall`.
fn run_job(kube: &Kube, manifest: &Value) {
    let pod = Pod::adopt(kube, manifest.clone(), Host::new(), &[]);
    let has_passed = pod.start("wait", Path::new(env!("CARGO_BIN_EXE_rollcall")), &[]).wait().success();
    kube.set_phase(manifest, if has_passed { "Succeeded" } else { "Failed" }, &pod.host.ip.to_string());
}

pub(super) fn run(kube: &Kube, is_over: &AtomicBool) {
    let api = Api::<k8s_openapi::api::core::v1::Pod>::namespaced(kube.client.clone(), "shop");
    let mut started = HashMap::<String, Option<JoinHandle<()>>>::new();
    while !is_over.load(Ordering::Relaxed) {
        for pod in kube.runtime.block_on(api.list(&ListParams::default())).unwrap() {
            let (name, manifest) = (pod.name_any(), json!(pod));
            if pod.metadata.deletion_timestamp.is_some() {
                started.insert(name.clone(), None).flatten().inspect(JoinHandle::abort);
                _ = kube.runtime.block_on(api.delete(&name, &DeleteParams::default().grace_period(0)));
                continue;
            }
            started.entry(name).or_insert_with(|| {
                if pod.labels().contains_key("job-name") {
                    run_job(kube, &manifest);
                    return None;
                }
                let (ip, image) = (new_address(), text(&manifest["spec"]["containers"][0]["image"]));
                let backend = serve(kube, ip, image);
                kube.set_phase(&manifest, "Running", &ip.to_string());
                Some(backend)
            });
        }
        sleep(Duration::from_millis(50));
    }
}
