//! Finds the descriptor set that the envoy-types crate ships but does not export.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::Result;

/// Must equal the version that `Cargo.toml` pins.
const ENVOY_TYPES_VERSION: &str = "0.7.7";
const SHIPPED_DESCRIPTORS: &str = "src/generated/types.bin";

pub(crate) fn shipped_descriptors(out: &Path) -> Result<PathBuf> {
    let package = unpacked_in_cargo_home().map_or_else(|| located_by_cargo(out), Ok)?;
    Ok(package.join(SHIPPED_DESCRIPTORS))
}

/// Cargo unpacks every dependency from a registry before it builds anything.
fn unpacked_in_cargo_home() -> Option<PathBuf> {
    let home =
        env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")))?;
    fs::read_dir(home.join("registry/src"))
        .ok()?
        .flatten()
        .map(|registry| registry.path().join(format!("envoy-types-{ENVOY_TYPES_VERSION}")))
        .find(|package| package.join(SHIPPED_DESCRIPTORS).is_file())
}

/// Finds vendored sources. It asks about a stub that depends on envoy-types alone, because our own
/// manifest would make Cargo want dev-dependencies that an install never fetched.
fn located_by_cargo(out: &Path) -> Result<PathBuf> {
    let stub = out.join("locate");
    fs::create_dir_all(&stub)?;
    fs::write(stub.join("lib.rs"), "")?;
    fs::write(
        stub.join("Cargo.toml"),
        format!(
            "[package]\nname = 'locate'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n\
             [dependencies]\nenvoy-types = '={ENVOY_TYPES_VERSION}'\n[workspace]\n"
        ),
    )?;
    if let Ok(lock) = fs::read("Cargo.lock") {
        fs::write(stub.join("Cargo.lock"), lock)?;
    }
    // The working directory stays the package's, so that its source replacement applies.
    let output = Command::new(env::var("CARGO")?)
        .args(["metadata", "--offline", "--format-version=1", "--filter-platform", &env::var("TARGET")?])
        .arg("--manifest-path")
        .arg(stub.join("Cargo.toml"))
        .output()?;
    if !output.status.success() {
        return Err(format!("cannot locate envoy-types: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    packages
        .find(|package| package["name"] == "envoy-types")
        .and_then(|package| Path::new(package["manifest_path"].as_str()?).parent())
        .map(Path::to_path_buf)
        .ok_or_else(|| "cargo metadata does not list envoy-types".into())
}
