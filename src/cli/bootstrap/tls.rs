//! How a bootstrap shows the proxy's certificate and checks the server's.

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use anyhow::Context as _;
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::ServerName;

use crate::server::auth::tls::server_name;

const TYPES: &str = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3";

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub(super) struct Tls {
    /// The proxy's certificate chain, where Envoy will find it. Its SPIFFE ID gives the namespace
    #[arg(long = "tls-cert", value_name = "FILE", requires_all = ["key", "ca"])]
    cert: Option<String>,
    /// The certificate's private key
    #[arg(long = "tls-key", value_name = "FILE", requires = "cert")]
    key: Option<String>,
    /// The CAs that sign the server's certificate
    #[arg(long = "tls-ca", value_name = "FILE", requires = "cert")]
    ca: Option<String>,
    /// The name that the server's certificate must have [default: the host that is dialled]
    #[arg(long = "tls-server-name", value_name = "NAME", requires = "cert", value_parser = server_name)]
    server_name: Option<ServerName<'static>>,
    /// Write two small files here, by which Envoy picks up renewed certificates without a restart
    #[arg(long, value_name = "DIR", requires = "cert")]
    sds_dir: Option<PathBuf>,
}

impl Tls {
    pub(super) fn is_on(&self) -> bool {
        self.cert.is_some()
    }

    pub(super) fn transport_socket(&self, host: &str) -> anyhow::Result<Value> {
        let name = self.server_name.clone().map_or_else(|| server_name(host), Ok);
        let name =
            name.ok().context("no certificate can have the host of --xds-addr; add --tls-server-name")?;
        let is_dns = matches!(name, ServerName::DnsName(_));
        let name = name.to_str();
        let name = name.trim_end_matches('.');
        let certificate =
            json!({"certificate_chain": {"filename": self.cert}, "private_key": {"filename": self.key}});
        let trust = json!({"trusted_ca": {"filename": self.ca}});
        // The CA signs other proxies' certificates too, and none of them may pass for the server.
        let mut names = json!({"match_typed_subject_alt_names": [
            {"san_type": if is_dns { "DNS" } else { "IP_ADDRESS" }, "matcher": {"exact": name}},
        ]});
        let mut common = if let Some(directory) = &self.sds_dir {
            json!({
                "tls_certificate_sds_secret_configs": [sds(directory, "rollcall-cert", "tls_certificate", &certificate)?],
                "combined_validation_context": {
                    "default_validation_context": names,
                    "validation_context_sds_secret_config": sds(directory, "rollcall-ca", "validation_context", &trust)?,
                },
            })
        } else {
            names["trusted_ca"] = trust["trusted_ca"].clone();
            json!({"tls_certificates": [certificate], "validation_context": names})
        };
        common["alpn_protocols"] = json!(["h2"]);
        common["tls_params"] = json!({"tls_maximum_protocol_version": "TLSv1_3"});
        let mut context =
            json!({"@type": format!("{TYPES}.UpstreamTlsContext"), "common_tls_context": common});
        if is_dns {
            context["sni"] = json!(name);
        }
        Ok(json!({"name": "envoy.transport_sockets.tls", "typed_config": context}))
    }
}

/// Writes a secret's file, and returns the reference to it. Envoy watches the files that a secret
/// names only if the secret itself comes by SDS.
fn sds(directory: &Path, name: &str, field: &str, secret: &Value) -> anyhow::Result<Value> {
    let path = path::absolute(directory.join(format!("{name}.json")))?;
    let response = json!({"resources": [{"@type": format!("{TYPES}.Secret"), "name": name, field: secret}]});
    fs::create_dir_all(directory)
        .and_then(|()| fs::write(&path, format!("{response:#}\n")))
        .with_context(|| format!("cannot write {}", path.display()))?;
    let source =
        json!({"path_config_source": {"path": path.to_string_lossy()}, "resource_api_version": "V3"});
    Ok(json!({"name": name, "sds_config": source}))
}
