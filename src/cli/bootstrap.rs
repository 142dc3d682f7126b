//! `rollcall bootstrap`

mod tls;

use std::net::IpAddr;

use serde_json::{Map, Value, json};

use crate::validation::envoy::XDS_CLUSTER;

#[derive(clap::Args)]
#[command(after_help = "Example:
  rollcall bootstrap --id web-1 -n shop --label app=web > envoy.yaml && envoy -c envoy.yaml")]
pub(super) struct Args {
    /// The proxy's node id, unique within its namespace
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    /// The namespace whose objects the proxy gets [default: its certificate's, or else default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// A label for selectors to match; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Where rollcall serves xDS
    #[arg(long, default_value = "127.0.0.1:18000", value_name = "HOST:PORT", value_parser = address)]
    xds_addr: Address,
    /// Use delta xDS rather than state-of-the-world
    #[arg(long)]
    delta: bool,
    /// Open Envoy's admin interface here
    #[arg(long, value_name = "IP:PORT", value_parser = address)]
    admin_addr: Option<Address>,
    /// Answer readiness probes here, once the proxy has its config
    #[arg(long, value_name = "IP:PORT", value_parser = address)]
    ready_addr: Option<Address>,
    #[command(flatten)]
    tls: tls::Tls,
}

#[derive(Clone)]
struct Address {
    host: String,
    port: u16,
}

impl Address {
    fn to_json(&self) -> Value {
        json!({"socket_address": {"address": self.host, "port_value": self.port}})
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| !key.is_empty())
        .ok_or("it must be KEY=VALUE, such as app=web")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn address(text: &str) -> Result<Address, &'static str> {
    let authority =
        text.parse::<http::uri::Authority>().ok().filter(|authority| !authority.host().is_empty());
    let address = authority.and_then(|a| {
        Some(Address { host: a.host().trim_matches(['[', ']']).to_owned(), port: a.port_u16()? })
    });
    address.ok_or("it must be a host and a port, such as 127.0.0.1:18000")
}

/// Envoy serves no listener until it has its first config, so any answer from this one means that it is ready.
/// The admin interface would tell too, but opening it to the kubelet lets every pod stop the proxy.
fn ready_listener(address: &Address) -> Value {
    let route = json!({"match": {"path": "/ready"}, "direct_response": {"status": 200}});
    json!({
        "name": "rollcall-ready",
        "address": address.to_json(),
        "filter_chains": [{"filters": [{"name": "http", "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
            "stat_prefix": "rollcall_ready",
            "route_config": {"virtual_hosts": [{"name": "ready", "domains": ["*"], "routes": [route]}]},
            "http_filters": [{"name": "router", "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router",
            }}],
        }}]}],
    })
}

impl Args {
    pub(super) fn bootstrap(&self) -> anyhow::Result<Value> {
        let namespace = self.namespace.as_deref().or((!self.tls.is_on()).then_some("default"));
        let labels: Map<_, _> = self.label.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
        // With a timeout, an Envoy that cannot reach the server reports LIVE with no listeners.
        let over_ads = json!({"ads": {}, "resource_api_version": "V3", "initial_fetch_timeout": "0s"});
        let mut bootstrap = json!({
            "node": {"id": self.id, "cluster": namespace.unwrap_or("default"), "metadata": {"LABELS": labels}},
            "dynamic_resources": {
                "ads_config": {
                    "api_type": if self.delta { "DELTA_GRPC" } else { "GRPC" },
                    "transport_api_version": "V3",
                    "set_node_on_first_message_only": true,
                    "grpc_services": [{"envoy_grpc": {
                        "cluster_name": XDS_CLUSTER,
                        // Envoy's own backoff reaches 30 s, which a restarted server does not wait out.
                        "retry_policy": {"retry_back_off": {"base_interval": "0.5s", "max_interval": "5s"}},
                    }}],
                },
                "cds_config": over_ads,
                "lds_config": over_ads,
            },
            "static_resources": {"clusters": [{
                "name": XDS_CLUSTER,
                "type": if self.xds_addr.host.parse::<IpAddr>().is_ok() { "STATIC" } else { "STRICT_DNS" },
                "dns_lookup_family": "V4_PREFERRED",
                "connect_timeout": "2s",
                "load_assignment": {
                    "cluster_name": XDS_CLUSTER,
                    "endpoints": [{"lb_endpoints": [{"endpoint": {"address": self.xds_addr.to_json()}}]}],
                },
                "typed_extension_protocol_options": {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
                    "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions",
                    "explicit_http_config": {"http2_protocol_options": {"connection_keepalive": {"interval": "15s", "timeout": "10s"}}},
                }},
            }]},
        });
        if let Some(namespace) = namespace {
            bootstrap["node"]["metadata"]["NAMESPACE"] = json!(namespace);
        }
        if self.tls.is_on() {
            bootstrap["static_resources"]["clusters"][0]["transport_socket"] =
                self.tls.transport_socket(&self.xds_addr.host)?;
        }
        if let Some(admin) = &self.admin_addr {
            bootstrap["admin"] = json!({"address": admin.to_json()});
        }
        if let Some(ready) = &self.ready_addr {
            bootstrap["static_resources"]["listeners"] = json!([ready_listener(ready)]);
        }
        Ok(bootstrap)
    }
}
