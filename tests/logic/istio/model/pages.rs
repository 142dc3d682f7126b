//! What an istiod shows over HTTP.

use serde_json::{Map, Value, json};

use super::{DELETED, Mesh, Proxy, Type};

fn url(ty: Type) -> String {
    let name = match ty {
        Type::Clusters => "envoy.config.cluster.v3.Cluster",
        Type::Endpoints => "envoy.config.endpoint.v3.ClusterLoadAssignment",
        Type::Listeners => "envoy.config.listener.v3.Listener",
        Type::Routes => "envoy.config.route.v3.RouteConfiguration",
        Type::Addresses => "istio.workload.Address",
        Type::Authorizations => "istio.security.Authorization",
    };
    format!("type.googleapis.com/{name}")
}

fn label(ty: Type) -> &'static str {
    ["cds", "eds", "lds", "rds", "wds", "wads"][ty as usize]
}

fn sync_status(proxy: &Proxy) -> Value {
    let mut resources = Map::new();
    for (ty, exchange) in proxy.link.iter().flat_map(|link| &link.exchanges) {
        let fields =
            [("sent", exchange.sent.as_str()), ("acked", &exchange.acked), ("lastError", exchange.error)];
        resources.insert(url(*ty), fields.into_iter().filter(|(_, text)| !text.is_empty()).collect());
    }
    let proxy_type = if proxy.is_ztunnel { "ztunnel" } else { "sidecar" };
    json!({"proxy": proxy.id(), "proxy_type": proxy_type, "istio_version": "1.30.3", "resources": resources})
}

impl Mesh {
    /// `None` while the istiod is down, and for any other page.
    pub fn page(&self, index: usize, path: &str) -> Option<String> {
        let istiod = Some(&self.istiods[index]).filter(|istiod| istiod.down_until.is_none())?;
        let proxies = self.proxies.iter().filter(|proxy| proxy.istiod() == Some(index));
        match path {
            "/debug/syncz" => Some(proxies.map(sync_status).collect::<Value>().to_string()),
            "/debug/configz" => {
                let live = istiod.store.iter().filter(|(_, object)| object.generation != DELETED);
                let entries = live.map(
                    |(uid, o)| json!({"metadata": {"name": uid, "uid": uid, "generation": o.generation}}),
                );
                Some(entries.collect::<Value>().to_string())
            }
            "/metrics" => {
                let series = [
                    ("pilot_debounce_time_sum", istiod.debounces.1, "e-03"),
                    ("pilot_debounce_time_count", istiod.debounces.0, ""),
                    (r#"pilot_inbound_updates{type="config"}"#, istiod.events, ""),
                    ("pilot_proxy_queue_time_count", istiod.dequeued, ""),
                    ("pilot_pushcontext_init_seconds_sum", istiod.build_time, "e-03"),
                    ("pilot_pushcontext_init_seconds_count", istiod.context.version, ""),
                    (r#"pilot_xds{version="1.30.3"}"#, proxies.count() as u64, ""),
                    ("process_start_time_seconds", 1_700_000_000_000 + istiod.started, "e-03"),
                ];
                let moved = series.iter().filter(|(_, value, _)| *value > 0);
                let rejects = (istiod.rejects.iter()).map(|(ty, count)| {
                    format!("pilot_total_xds_rejects{{type=\"{}\"}} {count}\n", label(*ty))
                });
                let gauges =
                    (istiod.refusers.iter().filter(|(ty, _)| *ty <= Type::Routes)).map(|(ty, id)| {
                        format!("pilot_xds_{}_reject{{err=\"Internal\",node=\"{id}\"}} 1\n", label(*ty))
                    });
                let moved = moved.map(|(name, value, scale)| format!("{name} {value}{scale}\n"));
                Some(rejects.chain(gauges).chain(moved).collect())
            }
            _ => None,
        }
    }
}
