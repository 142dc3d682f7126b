//! Certificates and keys in PEM. No error quotes its input, which may hold a key.

use anyhow::{Context as _, anyhow, bail, ensure};
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer,
    pem::{self, PemObject},
};

/// The text, without the space around its lines.
pub fn text(bytes: &[u8]) -> anyhow::Result<String> {
    // The PEM parser would skip a BEGIN line that starts with a mark, and so drop a certificate silently.
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\u{feff}'));
    let text = text.context("it must be saved as UTF-8 without a byte-order mark")?;
    // `cat` joins two lines if a file has no final newline.
    let text = text.replace("-----BEGIN ", "\n-----BEGIN ");
    Ok(text.split(['\r', '\n']).map(str::trim).collect::<Vec<_>>().join("\n"))
}

fn explain(error: &pem::Error) -> anyhow::Error {
    match error {
        pem::Error::MissingSectionEnd { .. } => anyhow!("it is cut short: a BEGIN line has no END line"),
        pem::Error::NoItemsFound => anyhow!("it holds no PEM private key"),
        _ => anyhow!("it is not valid PEM"),
    }
}

pub fn certificates(text: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|error| explain(&error))?;
    ensure!(!found.is_empty(), "it holds no PEM certificate, which starts with -----BEGIN CERTIFICATE-----");
    Ok(found)
}

pub fn key(text: &str) -> anyhow::Result<PrivateKeyDer<'static>> {
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        bail!("the key is encrypted; decrypt it with `openssl pkey`");
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| explain(&error))
}
