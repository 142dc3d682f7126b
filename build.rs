//! Writes `descriptors.bin`: Envoy's API as the envoy-types crate ships it, plus the types in
//! `proto/` that it lacks.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage, Value};
use protox::file::{ChainFileResolver, DescriptorSetFileResolver, IncludeFileResolver};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Must equal the version that `Cargo.toml` pins.
const ENVOY_TYPES_VERSION: &str = "0.7.7";
/// The crate ships this file but does not export it.
const SHIPPED_DESCRIPTORS: &str = "src/generated/types.bin";
const SUPPLEMENTS: [&str; 8] = [
    "udpa/type/v1/typed_struct.proto",
    "xds/type/v3/typed_struct.proto",
    "xds/type/v3/range.proto",
    "xds/type/matcher/v3/cel.proto",
    "xds/type/matcher/v3/domain.proto",
    "xds/type/matcher/v3/http_inputs.proto",
    "xds/type/matcher/v3/ip.proto",
    "xds/type/matcher/v3/range.proto",
];

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let package = match unpacked_in_cargo_home() {
        Some(package) => package,
        None => located_by_cargo(&out)?,
    };
    let envoy = without_comments(&fs::read(package.join(SHIPPED_DESCRIPTORS))?)?;
    let supplements = compile_supplements(&envoy)?;
    // Two encoded sets in a row are one set.
    fs::write(out.join("descriptors.bin"), [envoy, supplements].concat())?;
    Ok(())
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

/// Works on a dynamic message, since prost-types would drop the options that hold the field rules.
fn without_comments(set: &[u8]) -> Result<Vec<u8>> {
    let descriptor = DescriptorPool::global()
        .get_message_by_name("google.protobuf.FileDescriptorSet")
        .ok_or("prost-reflect lacks descriptor.proto")?;
    let mut set = DynamicMessage::decode(descriptor, set)?;
    let files =
        set.get_field_by_name_mut("file").and_then(Value::as_list_mut).ok_or("no files in the set")?;
    for file in files.iter_mut().filter_map(Value::as_message_mut) {
        file.clear_field_by_name("source_code_info");
    }
    Ok(set.encode_to_vec())
}

fn compile_supplements(envoy: &[u8]) -> Result<Vec<u8>> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(IncludeFileResolver::new("proto".into()));
    resolver.add(DescriptorSetFileResolver::decode(envoy)?);
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.include_imports(false).include_source_info(false).open_files(SUPPLEMENTS)?;
    Ok(compiler.encode_file_descriptor_set())
}
