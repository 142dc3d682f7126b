//! Real Envoy as the judge: nothing that `envoy --mode validate` accepts may be called invalid.
//!
//! `ORACLE_SEED` and `ORACLE_MUTANTS` choose another or a longer run.

mod mutate;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use rollcall::{
    model::finding::Finding,
    validation::{envoy::Schema, manifest, xdsconfig},
};
use serde_json::{Value as Json, json};

const ROUTER: &str = "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router";
const MANAGER: &str =
    "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
/// What xDS demands of a resource and a bootstrap does not.
const XDS_ONLY: [&str; 3] = ["MissingName", "ReservedName", "DuplicateName"];

struct Verdict {
    change: String,
    /// Envoy's complaint, if it has one.
    refusal: Option<String>,
    errors: Vec<Finding>,
}

#[test]
#[ignore = "needs Envoy: run tests/real.sh"]
fn nothing_that_envoy_accepts_is_called_invalid() {
    let envoy = PathBuf::from(env::var_os("ENVOY_BIN").expect("set ENVOY_BIN to an Envoy binary"));
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse::<u64>().expect(name));
    let (seed, mutants) = (setting("ORACLE_SEED", 1), setting("ORACLE_MUTANTS", 800));
    let schema = Schema::load(&[]).unwrap();

    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut originals = resource_lists(&root.join("tests/fixtures"));
    for resources in &originals {
        let verdict = judge(&envoy, &schema, resources, String::new());
        assert_eq!((verdict.refusal, verdict.errors), (None, Vec::new()), "a fixture is not valid");
    }
    // An example may be meant for gRPC, or to be refused.
    let examples = resource_lists(&root.join("examples")).into_iter();
    originals.extend(examples.filter(|resources| refusal(&envoy, resources).is_none()));

    let run = |number: u64| {
        let (resources, change) =
            mutate::one_of(&originals, &mut fastrand::Rng::with_seed(seed << 32 | number));
        judge(&envoy, &schema, &resources, change)
    };
    let verdicts: Vec<_> = thread::scope(|scope| {
        let halves =
            [0, 1].map(|start| scope.spawn(move || (start..mutants).step_by(2).map(run).collect::<Vec<_>>()));
        halves.into_iter().flat_map(|half| half.join().unwrap()).collect()
    });

    let (accepted, refused): (Vec<_>, Vec<_>) =
        verdicts.iter().partition(|verdict| verdict.refusal.is_none());
    let (missed, caught): (Vec<&Verdict>, Vec<_>) =
        refused.iter().partition(|verdict| verdict.errors.is_empty());
    for verdict in &missed {
        println!("only Envoy refuses {}: {}", verdict.change, verdict.refusal.as_deref().unwrap_or_default());
    }
    println!(
        "Envoy accepted {} and refused {}, of which we caught {}",
        accepted.len(),
        refused.len(),
        caught.len()
    );
    let wronged: Vec<_> = accepted
        .iter()
        .filter_map(|verdict| Some(format!("{}: {}", verdict.change, verdict.errors.first()?)))
        .collect();
    assert!(wronged.is_empty(), "Envoy accepts these:\n{}", wronged.join("\n"));
    assert!(accepted.len() * 5 > verdicts.len(), "too few mutants are valid to show anything");
    assert!(refused.len() * 5 > verdicts.len(), "too few mutants are invalid to show anything");
    assert!(
        caught.len() * 5 > refused.len() * 4,
        "validation misses more than a fifth of what Envoy refuses"
    );
}

fn resource_lists(directory: &Path) -> Vec<Json> {
    let files = manifest::files(directory).unwrap();
    let documents = files.iter().flat_map(|file| manifest::read(file).unwrap());
    let lists = documents
        .filter(manifest::Document::is_xdsconfig)
        .map(|document| document.value["spec"]["resources"].clone());
    lists.filter(Json::is_array).collect()
}

fn judge(envoy: &Path, schema: &Schema, resources: &Json, change: String) -> Verdict {
    let mut errors = xdsconfig::compile(schema, &json!({"resources": resources})).findings;
    errors.retain(|finding| finding.is_error() && !XDS_ONLY.contains(&finding.code));
    Verdict { change, refusal: refusal(envoy, resources), errors }
}

fn refusal(envoy: &Path, resources: &Json) -> Option<String> {
    // JSON is YAML, and the extension picks the loader that users' files go through.
    let file = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    fs::write(&file, bootstrap(resources).to_string()).unwrap();
    let output = Command::new(envoy)
        .args(["--mode", "validate", "-l", "critical", "-c"])
        .arg(file.path())
        .output()
        .unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    let cause = complaint.split_once("': ").map_or(&*complaint, |(_, cause)| cause);
    (!output.status.success()).then(|| cause.replace('\n', " ").chars().take(160).collect())
}

/// Puts each resource where a bootstrap takes that type.
fn bootstrap(resources: &Json) -> Json {
    let (mut listeners, mut clusters, mut layers) =
        (Vec::new(), vec![json!({"name": "oracle-ads"})], Vec::new());
    for (index, resource) in resources.as_array().unwrap().iter().enumerate() {
        let mut body = resource.clone();
        let url = body.as_object_mut().unwrap().remove("@type").unwrap();
        let name = format!("oracle-{index}");
        let router = json!({"name": "router", "typed_config": {"@type": ROUTER}});
        let listener = |routes: Json, filters: Json| {
            let manager = json!({"@type": MANAGER, "stat_prefix": "s", "route_config": routes, "http_filters": filters});
            json!({
                "name": name,
                "address": {"pipe": {"path": format!("@{name}")}},
                "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}],
            })
        };
        match url.as_str().unwrap().rsplit('.').next().unwrap() {
            "Listener" => listeners.push(body),
            "Cluster" => clusters.push(body),
            "ClusterLoadAssignment" => clusters.push(json!({"name": name, "load_assignment": body})),
            "RouteConfiguration" => {
                body["validate_clusters"] = false.into();
                listeners.push(listener(body, json!([router])));
            }
            "TypedExtensionConfig" => listeners.push(listener(json!({}), json!([body, router]))),
            "Runtime" => layers.push(json!({"name": name, "static_layer": body["layer"]})),
            other => panic!("{other} is not a served type"),
        }
    }
    let ads = json!({"api_type": "GRPC", "grpc_services": [{"envoy_grpc": {"cluster_name": "oracle-ads"}}]});
    json!({
        "node": {"id": "oracle", "cluster": "oracle"},
        "dynamic_resources": {"ads_config": ads},
        "layered_runtime": {"layers": layers},
        "static_resources": {"listeners": listeners, "clusters": clusters},
    })
}
