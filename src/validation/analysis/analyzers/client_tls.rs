//! A `DestinationRule` that originates TLS should say which CA signs the server's certificate.

use std::iter;

use super::{Code, Found};
use crate::{
    model::finding::{Level, quote},
    validation::analysis::{
        object::{Object, Spec},
        view::View,
    },
};

const NO_CA_FOR_HOST: Code = Code("IST0128", Level::Warning);
const NO_CA_FOR_PORT: Code = Code("IST0129", Level::Warning);

pub(super) fn analyze(object: &Object, _: &View) -> Vec<Found> {
    let Spec::DestinationRule(rule) = &object.spec else { return Vec::new() };
    let policy = &rule.traffic_policy;
    let for_ports = (policy.port_level_settings.iter().enumerate())
        .map(|(index, port)| (NO_CA_FOR_PORT, format!("portLevelSettings[{index}].tls"), &port.tls));
    iter::once((NO_CA_FOR_HOST, "tls".to_owned(), &policy.tls))
        .chain(for_ports)
        .filter(|(_, _, tls)| {
            // Sidecars read a credentialName only from a rule that has a workloadSelector.
            let has_secret = !tls.credential_name.is_empty() && rule.workload_selector.is_some();
            matches!(tls.mode.as_str(), "SIMPLE" | "MUTUAL") && tls.ca_certificates.is_empty() && !has_secret
        })
        .map(|(code, field, tls)| {
            let cause = format!(
                "{} TLS to {} names no CA to verify the server by; set caCertificates, or credentialName with a \
                 workloadSelector",
                tls.mode,
                quote(&rule.host),
            );
            code.at(format!("spec.trafficPolicy.{field}"), cause)
        })
        .collect()
}
