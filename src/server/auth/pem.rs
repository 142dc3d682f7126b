//! Certificates, keys and tokens, as people and tools save them.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context as _, ensure};
use http::HeaderValue;
use rustls::RootCertStore;

use crate::model::pem::text;
pub use crate::model::pem::{certificates, key};

/// A bundle of every public CA is a twentieth of this.
const MAX_FILE: u64 = 4 << 20;

/// The file's text, without the space around its lines.
pub fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE, "it is larger than {} MiB", MAX_FILE >> 20);
    text(&bytes)
}

/// Names a file in an error.
pub fn blame(flag: &str, path: &Path) -> String {
    format!("cannot use {flag} {}", path.display())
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
