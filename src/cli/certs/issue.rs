//! Makes a CA, and signs a serving certificate with one that this command or Helm has made.

use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SignatureAlgorithm, SigningKey,
};
use tokio_rustls::rustls::{SignatureScheme, sign::Signer};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::server::auth::{pem, tls};

/// As long as those that Helm makes. Nothing renews them.
const LIFETIME: Duration = Duration::from_hours(3650 * 24);
const CLOCK_SKEW: Duration = Duration::from_hours(1);

/// As PEM.
pub(super) struct Pair {
    pub(super) certificate: String,
    pub(super) key: String,
}

/// rcgen cannot read the SEC 1 keys that Helm makes, and rustls can.
struct CaKey {
    signer: Box<dyn Signer>,
    public: Vec<u8>,
}

impl PublicKeyData for CaKey {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl SigningKey for CaKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}

fn params(common_name: &str, dns_names: &[String]) -> anyhow::Result<CertificateParams> {
    let (mut params, now) = (CertificateParams::new(dns_names)?, SystemTime::now());
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = ((now - CLOCK_SKEW).into(), (now + LIFETIME).into());
    Ok(params)
}

pub(super) fn ca(name: &str) -> anyhow::Result<Pair> {
    let (mut params, key) = (params(name, &[])?, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
    Ok(Pair { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

pub(super) fn serving(ca: &Pair, dns_names: &[String]) -> anyhow::Result<Pair> {
    let certificate = pem::certificates(&ca.certificate)?.remove(0);
    let signer = tls::provider().key_provider.load_private_key(pem::key(&ca.key)?)?;
    let signer = signer.choose_scheme(&[SignatureScheme::ECDSA_NISTP256_SHA256]);
    let public = X509Certificate::from_der(&certificate)?.1.public_key().subject_public_key.data.to_vec();
    let ca_key = CaKey { signer: signer.context("its key is not of type P-256")?, public };
    let issuer = Issuer::from_ca_cert_der(&certificate, ca_key)?;

    let (mut params, key) =
        (params("rollcall", dns_names)?, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    Ok(Pair { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
}
