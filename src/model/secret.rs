//! A Kubernetes Secret, checked and cut down to what SDS serves. No message quotes its data.

use std::collections::BTreeMap;

use anyhow::{Context as _, anyhow, ensure};
use bytes::Bytes;
use envoy_types::pb::envoy::{
    config::core::v3::{DataSource, data_source::Specifier},
    extensions::transport_sockets::tls::v3::{
        self as sds, CertificateValidationContext, TlsCertificate, secret::Type,
    },
};
use k8s_openapi::api::core::v1 as core;
use prost::Message as _;
use rustls::{
    SignatureAlgorithm,
    crypto::ring::sign,
    pki_types::{CertificateDer, PrivateKeyDer},
};

use super::{pem, resource::Digest, text};

/// Only a Secret that has this label, set to "true", is served.
pub const SERVE_LABEL: &str = "rollcall.dev/serve";
const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const CA: &str = "ca.crt";

pub fn is_served(labels: Option<&BTreeMap<String, String>>) -> bool {
    labels.and_then(|labels| labels.get(SERVE_LABEL)).is_some_and(|value| value == "true")
}

/// Each part is PEM that was written anew from what was parsed, so a key cannot travel in a certificate's field.
/// Each error continues a sentence that starts with the Secret.
#[derive(PartialEq, Eq)]
pub struct Secret {
    /// The chain and the key. `None` if it has neither.
    identity: Option<Result<(String, String), String>>,
    /// The certificates under each of its other keys.
    bundles: BTreeMap<String, Result<String, String>>,
}

impl From<core::Secret> for Secret {
    fn from(secret: core::Secret) -> Self {
        let written = secret.string_data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
        let encoded = secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0));
        let mut data: BTreeMap<_, _> = encoded.chain(written).collect();
        let key = data.remove(KEY);
        let identity = (key.is_some() || data.contains_key(CERTIFICATE))
            .then(|| identity(data.get(CERTIFICATE), key.as_ref()).map_err(|error| format!("{error:#}")));
        let bundle = |(key, bytes): (String, Vec<u8>)| {
            let bundle = certificates(&key, &bytes).map(|all| encode_certificates(&all));
            (key, bundle.map_err(|error| format!("{error:#}")))
        };
        Self { identity, bundles: data.into_iter().map(bundle).collect() }
    }
}

impl Secret {
    /// One whose manifest cannot be read.
    pub fn unreadable(why: &str) -> Self {
        Self { identity: Some(Err(why.to_owned())), bundles: BTreeMap::new() }
    }

    /// Why nothing should be served from it.
    pub fn fault(&self) -> Option<String> {
        match &self.identity {
            Some(identity) => identity.clone().err(),
            None if self.bundles.values().any(Result::is_ok) => None,
            None => self.encode("", None).err(),
        }
    }

    /// Whether it is served as a certificate where no key is named. Otherwise it is served as a CA.
    pub fn has_identity(&self) -> bool {
        self.identity.is_some()
    }

    /// Identifies all that can be served from it. The key is left out, since it belongs to the certificate.
    pub fn digest(&self) -> Digest {
        let chain = self.identity.as_ref().map(|identity| identity.as_ref().map(|(chain, _)| chain));
        Digest::of_json(&serde_json::json!([chain, self.bundles]))
    }

    /// Envoy's `Secret` of this name. With a `key`, it has the CA certificates under that key.
    pub fn encode(&self, name: &str, key: Option<&str>) -> Result<Bytes, String> {
        let inline = |text: &String| {
            Some(DataSource {
                specifier: Some(Specifier::InlineString(text.clone())),
                ..DataSource::default()
            })
        };
        let content = if let (Some(identity), None) = (&self.identity, key) {
            let (chain, key) = identity.as_ref()?;
            let (certificate_chain, private_key) = (inline(chain), inline(key));
            Type::TlsCertificate(TlsCertificate {
                certificate_chain,
                private_key,
                ..TlsCertificate::default()
            })
        } else {
            let lacks = || match key {
                Some(key) => format!("has no certificates under {key}"),
                None => format!("has neither {CERTIFICATE} and {KEY}, nor {CA}"),
            };
            let trusted_ca = inline(self.bundles.get(key.unwrap_or(CA)).ok_or_else(lacks)?.as_ref()?);
            Type::ValidationContext(CertificateValidationContext { trusted_ca, ..Default::default() })
        };
        Ok(sds::Secret { name: name.to_owned(), r#type: Some(content) }.encode_to_vec().into())
    }
}

/// An encoded secret with a line of text after its certificates.
///
/// Envoy ACKs a secret without loading it if the bytes are the last that it got, even if it refused those.
pub fn with_comment(encoded: &[u8], comment: &str) -> Bytes {
    let mut secret = sds::Secret::decode(encoded).unwrap_or_default();
    let certificates = match &mut secret.r#type {
        Some(Type::TlsCertificate(identity)) => identity.certificate_chain.as_mut(),
        Some(Type::ValidationContext(context)) => context.trusted_ca.as_mut(),
        _ => None,
    };
    if let Some(DataSource { specifier: Some(Specifier::InlineString(text)), .. }) = certificates {
        text.extend(["# ", comment, "\n"]);
    }
    secret.encode_to_vec().into()
}

fn broken(key: &str) -> String {
    format!("has a broken {}", text::line(key, 253))
}

fn certificates(key: &str, bytes: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = || {
        let all = pem::certificates(&pem::text(bytes)?)?;
        let damaged = all.iter().position(|der| x509_parser::parse_x509_certificate(der).is_err());
        damaged.map_or(Ok(all), |at| Err(anyhow!("its certificate {} is damaged", at + 1)))
    };
    read().with_context(|| broken(key))
}

fn identity(chain: Option<&Vec<u8>>, key: Option<&Vec<u8>>) -> anyhow::Result<(String, String)> {
    let chain = certificates(CERTIFICATE, chain.with_context(|| format!("has no {CERTIFICATE}"))?)?;
    let key = key.with_context(|| format!("has no {KEY}"))?;
    let key = pem::text(key).and_then(|text| pem::key(&text)).with_context(|| broken(KEY))?;
    let signer = sign::any_supported_type(&key).ok();
    let signer =
        signer.filter(|it| matches!(it.algorithm(), SignatureAlgorithm::RSA | SignatureAlgorithm::ECDSA));
    let signer = signer.context("it must be RSA of 2048 to 4096 bits, or ECDSA on P-256 or P-384");
    let signer = signer.with_context(|| broken(KEY))?;
    let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0])?;
    let is_paired = signer.public_key().is_some_and(|public| *public == *leaf.public_key().raw);
    ensure!(is_paired, "has a {KEY} that does not belong to the first certificate of {CERTIFICATE}");
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    Ok((encode_certificates(&chain), ::pem::encode(&::pem::Pem::new(label, key.secret_der()))))
}

fn encode_certificates(all: &[CertificateDer<'_>]) -> String {
    all.iter().map(|der| ::pem::encode(&::pem::Pem::new("CERTIFICATE", &der[..]))).collect()
}
