//! Files, specs and stored revisions.

use std::{fs, path::Path, sync::LazyLock};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use fastrand::Rng;
use rollcall::{
    cli::{
        check,
        check::{Format, InputFile, Setting},
    },
    model::resource::{Protocol, ResourceType},
    server::store::revisions::format,
    validation::{manifest, xdsconfig, xdsconfig::Validated},
};
use serde_json::{Value as Json, json};

use crate::fuzz::{
    Count, fuzz, invent, mangle,
    rig::{Rig, SCHEMA},
};

static FILES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let places =
        ["tests/fixtures", "examples/checkout.yaml", "examples/listener.yaml", "tests/logic/fuzz/mesh.yaml"];
    let files = places.iter().flat_map(|place| manifest::files(&root.join(place)).unwrap());
    files.map(|file| fs::read(file).unwrap()).collect()
});

/// Each file's objects, as a list.
static LISTS: LazyLock<Vec<Json>> = LazyLock::new(|| {
    let objects =
        |file: &Vec<u8>| manifest::parse(file).unwrap().into_iter().map(|document| document.value).collect();
    FILES.iter().map(objects).collect()
});

static RESOURCES: LazyLock<Vec<Json>> = LazyLock::new(|| {
    let objects = LISTS.iter().flat_map(|list| list.as_array().unwrap());
    objects.filter_map(|object| object["spec"]["resources"].as_array()).flatten().cloned().collect()
});

/// As `rollcall check` does. Returns whether it found no error.
fn check(file: &[u8]) -> bool {
    let sources = [InputFile { file: "mutant.yaml".to_owned(), documents: manifest::parse(file) }];
    let setting = Setting {
        namespace: "default",
        root_namespace: "rollcall-system",
        istio_namespace: "istio-system",
        cluster_domain: "cluster.local",
    };
    let report = check::review(&SCHEMA, &sources, setting, None);
    let text = report.render(Format::Text);
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "a terminal would act on {text:?}");
    serde_json::from_str::<Json>(&report.render(Format::Json)).unwrap();
    report.exit_status() == 0
}

#[test]
fn yaml_files() {
    fuzz(150, |rng, count| {
        let file = FILES[rng.usize(..FILES.len())].clone();
        count.note(check(&(0..rng.u8(1..=3)).fold(file, |file, _| mangle::bytes(&file, rng))));
    });
}

#[test]
fn json_files() {
    fuzz(100, |rng, count| {
        // The last is Istio's, which `specs` does not cover.
        let list = if rng.bool() { LISTS.last().unwrap() } else { &LISTS[rng.usize(..LISTS.len())] };
        let items = (0..rng.u8(1..=4)).fold(list.clone(), |list, _| mangle::json(&list, rng));
        count.note(check(json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string().as_bytes()));
    });
}

/// Whatever passes must be read back from storage as it was compiled.
fn compile(spec: &Json, count: &mut Count) {
    let compiled = xdsconfig::compile(&SCHEMA, spec);
    if count.note(compiled.is_valid()) {
        for resource in compiled.resources {
            let stored = SCHEMA.inspect(resource.key.ty, resource.body.clone()).unwrap();
            assert_eq!((stored.key, stored.references), (resource.key, resource.references));
        }
    }
}

fn some_spec(rng: &mut Rng) -> Json {
    let expressions = json!([{"key": "tier", "operator": "NotIn", "values": ["edge"]}]);
    json!({"selector": {"matchExpressions": expressions}, "resources": [rng.choice(&*RESOURCES)]})
}

#[test]
fn specs() {
    fuzz(500, |rng, count| {
        let spec = some_spec(rng);
        compile(&(0..rng.u8(1..=3)).fold(spec, |spec, _| mangle::json(&spec, rng)), count);
    });
}

#[test]
fn specs_of_every_type() {
    fuzz(500, |rng, count| {
        let resource =
            json!({"@type": ResourceType::Extension.url(), "name": "x", "typed_config": invent::any(4, rng)});
        compile(&json!({"resources": [resource]}), count);
    });
}

#[test]
fn stored_revisions() {
    fuzz(200, |rng, count| {
        let mut rig = Rig::alone();
        rig.put("stored", Validated::new(&SCHEMA, 1, &some_spec(rng)));
        rig.look();
        let last_good = rig.engine.take_last_good_updates().remove("stored").unwrap();
        let mut revision = json!(format::encode("stored", &last_good, &last_good.generations[0]));
        if rng.u8(..4) == 0 {
            revision = mangle::json(&revision, rng);
        } else {
            let value = &mut revision["data"]["resources"][0]["value"];
            let body = BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
            let urls = ResourceType::ALL.map(|ty| ty.url().to_owned());
            *value = BASE64_STANDARD.encode(mangle::protobuf(&body, &urls, rng)).into();
        }
        let stored = serde_json::from_value(revision)
            .ok()
            .and_then(|revision| format::decode(&SCHEMA, &revision, &[]).ok());
        count.note(stored.is_some());
        if let Some(stored) = stored {
            let mut restarted = Rig::alone();
            restarted.restore(stored);
            restarted
                .listen_to("reader", if rng.bool() { Protocol::Delta } else { Protocol::StateOfTheWorld });
            restarted.look();
        }
    });
}
