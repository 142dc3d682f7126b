//! Certificates, keys and tokens, as people and tools save them.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context as _, anyhow, bail, ensure};
use http::HeaderValue;
use tokio_rustls::rustls::{
    RootCertStore,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
};

/// A bundle of every public CA is a twentieth of this.
const MAX_FILE: u64 = 4 << 20;

/// The file's text, without the space around its lines.
pub fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE, "it is larger than {} MiB", MAX_FILE >> 20);
    // The PEM parser would skip a BEGIN line that starts with a mark, and so drop a certificate silently.
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\u{feff}'));
    let text = text.context("it must be saved as UTF-8 without a byte-order mark")?;
    // `cat` joins two lines if a file has no final newline.
    let text = text.replace("-----BEGIN ", "\n-----BEGIN ");
    Ok(text.split(['\r', '\n']).map(str::trim).collect::<Vec<_>>().join("\n"))
}

/// Names a file in an error.
pub fn blame(flag: &str, path: &Path) -> String {
    format!("cannot use {flag} {}", path.display())
}

/// The library's own messages would quote the file, which may hold a key.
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

pub fn roots(text: &str) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for (index, certificate) in certificates(text)?.into_iter().enumerate() {
        roots.add(certificate).with_context(|| format!("its certificate {} is damaged", index + 1))?;
    }
    Ok(roots)
}

/// The CAs in the file of `--tls-ca`, or else the system's.
pub fn trusted(path: Option<&Path>) -> anyhow::Result<RootCertStore> {
    if let Some(path) = path {
        return read(path).and_then(|text| roots(&text)).with_context(|| blame("--tls-ca", path));
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Ok(roots)
}

pub fn key(text: &str) -> anyhow::Result<PrivateKeyDer<'static>> {
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        bail!("the key is encrypted; decrypt it with `openssl pkey`");
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| explain(&error))
}

/// The `authorization` header for the token in a file.
pub fn authorization(path: &Path) -> anyhow::Result<HeaderValue> {
    let header = || {
        let text = read(path)?;
        let token = text.trim();
        ensure!(
            !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "it must hold a token and nothing else"
        );
        let mut header = HeaderValue::try_from(format!("Bearer {token}"))?;
        header.set_sensitive(true);
        Ok(header)
    };
    header().with_context(|| blame("--token-file", path))
}
