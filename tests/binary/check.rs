//! Validation, from a file's bytes to what `rollcall check` prints.

mod bootstrap;
mod clashes;
mod command;
mod encoding;
mod faults;
mod files;
mod grpc;
mod istio;
mod istio_cases;
mod references;
mod referents;
mod secrets;
mod sources;

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use rollcall::{
    model::resource::{Resource, ResourceType},
    validation::{envoy::Schema, manifest, xdsconfig, xdsconfig::Compiled},
};
use serde_json::{Value as Json, json};

const MANAGER: &str =
    "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
const TYPED_STRUCT: &str = "type.googleapis.com/xds.type.v3.TypedStruct";

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::load(&[]).unwrap());

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn fixture_resources(name: &str) -> Vec<Resource> {
    let compiled = xdsconfig::compile(&SCHEMA, &manifest::read(&fixture(name)).unwrap()[0].value["spec"]);
    assert_eq!(compiled.findings, []);
    compiled.resources
}

/// `base` with the entries of `more` added.
fn with(mut base: Json, more: Json) -> Json {
    let Json::Object(more) = more else { panic!("{more} is not a mapping") };
    base.as_object_mut().unwrap().extend(more);
    base
}

fn cluster(fields: Json) -> Json {
    with(json!({"@type": ResourceType::Cluster.url(), "name": "c"}), fields)
}

fn listener(fields: Json) -> Json {
    with(json!({"@type": ResourceType::Listener.url(), "name": "l"}), fields)
}

/// A listener with this one network filter.
fn filtered(config: &Json) -> Json {
    listener(json!({"filter_chains": [{"filters": [{"name": "f", "typed_config": config}]}]}))
}

fn compile(resource: &Json) -> Compiled {
    xdsconfig::compile(&SCHEMA, &json!({"resources": [resource]}))
}

fn valid(resource: &Json) -> Resource {
    let mut compiled = compile(resource);
    assert!(compiled.is_valid(), "{:?}", compiled.findings);
    compiled.resources.remove(0)
}
