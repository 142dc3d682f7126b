//! Writes `descriptors.bin`: Envoy's API as the envoy-types crate ships it, plus the types and
//! fields in `proto/` that it lacks. Also generates the code for our own services.

#[path = "build/backport.rs"]
mod backport;
#[path = "build/locate.rs"]
mod locate;

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage};
use protox::file::{ChainFileResolver, DescriptorSetFileResolver, IncludeFileResolver};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SUPPLEMENTS: [&str; 11] = [
    "backports/fields.proto",
    "backports/types.proto",
    "envoy/extensions/router/cluster_specifiers/priority_group/v3/priority_group.proto",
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
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let report = protox::compile(["rollcall/v1alpha1/report.proto"], ["proto"])?;
    fs::write(out.join("report.bin"), report.encode_to_vec())?;
    tonic_prost_build::configure().compile_fds(report)?;
    let relay = protox::compile(["rollcall/relay/v1/relay.proto"], ["proto"])?;
    fs::write(out.join("relay.bin"), relay.encode_to_vec())?;
    tonic_prost_build::configure().compile_fds(relay)?;
    tonic_prost_build::configure()
        .compile_fds(protox::compile(["rollcall/replica/v1/replica.proto"], ["proto"])?)?;

    let envoy = fs::read(locate::shipped_descriptors(&out)?)?;
    let supplements = compile_supplements(&envoy)?;
    // Two encoded sets in a row are one set.
    let all = [envoy, supplements].concat();

    // A dynamic message, since prost-types would drop the options that hold the field rules.
    let pool = DescriptorPool::decode(all.as_slice())?;
    let descriptor =
        pool.get_message_by_name("google.protobuf.FileDescriptorSet").ok_or("no descriptor.proto")?;
    let mut set = DynamicMessage::decode(descriptor, all.as_slice())?;
    for file in backport::messages(&mut set, "file") {
        file.clear_field_by_name("source_code_info");
    }
    backport::apply(&pool, &mut set)?;
    fs::write(out.join("descriptors.bin"), set.encode_to_vec())?;
    Ok(())
}

fn compile_supplements(envoy: &[u8]) -> Result<Vec<u8>> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(IncludeFileResolver::new("proto".into()));
    resolver.add(DescriptorSetFileResolver::decode(envoy)?);
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.include_imports(false).include_source_info(false).open_files(SUPPLEMENTS)?;
    Ok(compiler.encode_file_descriptor_set())
}
