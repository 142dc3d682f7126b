//! The namespace that a proxy's certificate gives it.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use crate::model::text;

const FORM: &str = "spiffe://DOMAIN/ns/NAMESPACE/sa/ACCOUNT";
const MAX_NAMESPACE: usize = 63;
const SHOWN: usize = 200;

/// Why a certificate that a trusted CA signed does not make its holder a proxy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidIdentity {
    #[error("the certificate is not valid X.509")]
    Unreadable,
    #[error("the client certificate must have exactly one URI SAN, {FORM}, and has {0}")]
    NotOneId(usize),
    #[error("the client certificate's URI SAN {0} is not of the form {FORM}")]
    Malformed(String),
    #[error("the client certificate's trust domain {0} is not among the server's --trust-domain")]
    OtherDomain(String),
    #[error("the client certificate has the server's own identity; a proxy needs one of its own")]
    Ours,
}

/// What matters here of an end-entity certificate.
pub(super) struct Leaf {
    pub(super) uris: Vec<String>,
    pub(super) expires: SystemTime,
}

impl Leaf {
    pub(super) fn parse(der: &[u8]) -> Result<Self, InvalidIdentity> {
        let (_, certificate) = X509Certificate::from_der(der).map_err(|_| InvalidIdentity::Unreadable)?;
        let names = certificate.subject_alternative_name().map_err(|_| InvalidIdentity::Unreadable)?;
        let uris = names.iter().flat_map(|names| &names.value.general_names).filter_map(|name| match name {
            GeneralName::URI(uri) => Some((*uri).to_owned()),
            _ => None,
        });
        let seconds = u64::try_from(certificate.validity().not_after.timestamp()).unwrap_or(0);
        Ok(Self { uris: uris.collect(), expires: SystemTime::UNIX_EPOCH + Duration::from_secs(seconds) })
    }
}

pub fn trust_domain(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.is_empty()
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_'));
    is_valid.then(|| text.to_owned()).ok_or("it must be a lower-case name, such as cluster.local")
}

fn is_namespace(text: &str) -> bool {
    (1..=MAX_NAMESPACE).contains(&text.len())
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn is_account(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

/// Which identities are proxies.
pub(super) struct Admission {
    /// Empty if any will do.
    pub(super) trust_domains: Vec<String>,
    /// The URI SANs of the server's own certificate.
    pub(super) own_ids: Vec<String>,
}

impl Admission {
    pub(super) fn namespace(&self, uris: &[String]) -> Result<Arc<str>, InvalidIdentity> {
        let [id] = uris else { return Err(InvalidIdentity::NotOneId(uris.len())) };
        let parts: Vec<_> = id.strip_prefix("spiffe://").unwrap_or_default().splitn(5, '/').collect();
        let (domain, namespace) = match parts[..] {
            [domain, "ns", namespace, "sa", account]
                if trust_domain(domain).is_ok() && is_namespace(namespace) && is_account(account) =>
            {
                (domain, namespace)
            }
            _ => return Err(InvalidIdentity::Malformed(text::line(id, SHOWN))),
        };
        if !self.trust_domains.is_empty() && !self.trust_domains.iter().any(|trusted| trusted == domain) {
            return Err(InvalidIdentity::OtherDomain(text::line(domain, SHOWN)));
        }
        if self.own_ids.contains(id) {
            return Err(InvalidIdentity::Ours);
        }
        Ok(namespace.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_kubernetes_spiffe_id_gives_a_namespace() {
        let anybody = Admission { trust_domains: Vec::new(), own_ids: Vec::new() };
        let namespace = |id: &str| anybody.namespace(&[id.to_owned()]);
        assert_eq!(namespace("spiffe://cluster.local/ns/shop-2/sa/web.v1"), Ok("shop-2".into()));
        for id in [
            "https://cluster.local/ns/shop/sa/web",
            "spiffe:///ns/shop/sa/web",
            "spiffe://me@cluster.local/ns/shop/sa/web",
            "spiffe://cluster.local/ns/shop",
            "spiffe://cluster.local/ns//sa/web",
            "spiffe://cluster.local/ns/-/sa/web",
            "spiffe://cluster.local/ns/sh%6fp/sa/web",
            "spiffe://cluster.local/ns/shop/sa/",
            "spiffe://cluster.local/ns/shop/sa/web/../../../bank/sa/web",
            "spiffe://cluster.local/ns/shop/sa/web?ns=bank",
            "spiffe://cluster.local/x/ns/shop/sa/web",
        ] {
            assert_eq!(namespace(id), Err(InvalidIdentity::Malformed(id.to_owned())));
        }
    }
}
