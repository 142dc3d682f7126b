//! The alerts and the dashboard, in a real Prometheus.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    NAMESPACE, Release, checkout, documents, items,
    pod::{Pod, curl},
    project_file, text,
    values::rendered,
};
use crate::{
    cluster::Cluster,
    component,
    support::{
        config::{self, refused_cluster},
        free_port,
        process::{Process, run},
        until,
    },
};

const RULES: &str = include_str!("../../../charts/rollcall/files/alerts.yaml");
const RUNBOOKS: &str = include_str!("../../../docs/reference/monitoring.md");

struct Prometheus {
    port: u16,
    _process: Process,
    _directory: TempDir,
}

impl Prometheus {
    /// Scrapes the servers as the job `honoured`, like the chart's `ServiceMonitor`, and as `plain`, which renames
    /// an object's `namespace` label.
    fn start(servers: &[Pod]) -> Self {
        let monitor = rendered("ServiceMonitor", "serviceMonitor.enabled=true").remove(0);
        let endpoint = &monitor["spec"]["endpoints"][0];
        let service = &rendered("Service", "serviceMonitor.enabled=true")[1];
        let mut selector = monitor["spec"]["selector"]["matchLabels"].as_object().unwrap().iter();
        assert!(selector.all(|(key, value)| service["metadata"]["labels"][key] == *value));
        let port = items(&service["spec"]["ports"]).find(|port| port["name"] == endpoint["port"]).unwrap();
        let targets: Vec<_> =
            servers.iter().map(|server| server.authority(text(&port["targetPort"]))).collect();
        let job = |name: &str, honours: &Value| {
            let found = json!([{"targets": targets, "labels": {"namespace": NAMESPACE}}]);
            json!({"job_name": name, "honor_labels": honours, "static_configs": found})
        };
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [project_file("charts/rollcall/files/alerts.yaml")],
            "scrape_configs": [job("honoured", &endpoint["honorLabels"]), job("plain", &json!(false))],
        });
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        fs::write(directory.path().join("config.yaml"), config.to_string()).unwrap();
        let mut command: Command = component("PROMETHEUS_BIN");
        command.current_dir(&directory).args(["--config.file=config.yaml", "--storage.tsdb.path=data"]);
        let process = Process::spawn(command.arg(format!("--web.listen-address=127.0.0.1:{port}")));
        Self { port, _process: process, _directory: directory }
    }

    /// The labels and value of each series, once there is one and they are all numbers.
    #[track_caller]
    fn await_data(&self, query: &str) -> Vec<(Value, f64)> {
        let look = || {
            let mut curl = curl(&format!("http://127.0.0.1:{}/api/v1/query --data-urlencode", self.port));
            let reply: Value =
                serde_json::from_str(&run(curl.arg(format!("query={query}")), "").out).unwrap_or_default();
            let sample =
                |series: &Value| (series["metric"].clone(), text(&series["value"][1]).parse().unwrap());
            items(&reply["data"]["result"]).map(sample).collect::<Vec<(Value, f64)>>()
        };
        until(query, look, |series| !series.is_empty() && series.iter().all(|(_, value)| value.is_finite()))
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn prometheus_scrapes_two_replicas_and_every_query_of_the_dashboard_has_data() {
    let cluster = Cluster::start_bare();
    let release = Release::install(&cluster, NAMESPACE, "--set dashboard.enabled=true");
    let servers = release.replicas();
    let _proxies = release.proxies(&servers);
    let prometheus = Prometheus::start(&servers);
    prometheus.await_data("count(up == 1) == 4 and count(rollcall_leader == 1) == 2");
    cluster.apply(checkout(config::cluster("c", 1)));
    cluster.await_verdict("xds/checkout -n shop", "1 UpToDate: 2/2");
    cluster.apply(checkout(refused_cluster("c")));
    cluster.await_verdict("xds/checkout -n shop", "2 Rejected: 0/2");
    prometheus.await_data(r#"count(rollcall_objects{reason="Rejected"} == 1) == 2"#);

    let dashboard = release.get("configmap/rollcall-dashboard")["data"]["rollcall.json"].take();
    let dashboard: Value = serde_json::from_str(text(&dashboard)).unwrap();
    for job in ["honoured", "plain"] {
        let fill = |query: &str| {
            query.replace("$job", job).replace("$kind", ".+").replace("$__rate_interval", "10m")
        };
        let mut shown = serde_json::Map::new();
        for panel in items(&dashboard["panels"]) {
            let series = items(&panel["targets"])
                .flat_map(|target| prometheus.await_data(&fill(text(&target["expr"]))));
            shown.insert(text(&panel["title"]).to_owned(), json!(series.collect::<Vec<_>>()));
        }
        for (title, value) in [("Leaders", 1.0), ("Proxies", 2.0), ("Refused", 1.0), ("Up to date", 0.0)] {
            assert_eq!(shown[title], json!([[{}, value]]), "{title} of {job}");
        }
        let object = json!({"kind": "XdsConfig", "namespace": "shop", "name": "checkout"});
        assert_eq!(shown["Objects with proxies behind"], json!([[object, 2.0]]), "{job}");
        for variable in items(&dashboard["templating"]["list"]).filter(|variable| variable["type"] == "query")
        {
            let inner = text(&variable["query"]).strip_prefix("label_values(").unwrap().trim_end_matches(')');
            let (series, label) = inner.rsplit_once(", ").unwrap();
            assert!(prometheus.await_data(&fill(series))[0].0[label].is_string(), "{inner}");
        }
    }

    let alerts = prometheus.await_data(r#"ALERTS{alertname!="RollcallNoLeader"}"#);
    let names: Vec<_> = alerts.iter().map(|(labels, _)| text(&labels["alertname"])).collect();
    assert_eq!(names, ["RollcallConfigRejected"]);
    // An alert on a series that the servers do not export would pass its unit test, and never fire.
    for series in regex::Regex::new(r"rollcall_\w+").unwrap().find_iter(RULES) {
        prometheus.await_data(series.as_str());
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn each_alert_fires_on_its_fault_alone_is_in_the_chart_and_has_a_runbook() {
    let cases = project_file("tests/real/chart/alerts.yaml");
    run(component("PROMTOOL_BIN").args(["test", "rules"]).arg(&cases), "").ok();

    assert_eq!(rendered("PrometheusRule", "prometheusRule.enabled=true")[0]["spec"], documents(RULES)[0]);
    let linked = rendered(
        "PrometheusRule",
        "prometheusRule.enabled=true,prometheusRule.runbookUrl=https://example.com/a",
    );
    let cases = documents(&fs::read_to_string(cases).unwrap()).remove(0);
    for rule in items(&linked[0]["spec"]["groups"][0]["rules"]) {
        let name = text(&rule["alert"]);
        let mut checks = items(&cases["tests"]).flat_map(|case| items(&case["alert_rule_test"]));
        assert!(
            checks.any(|check| check["alertname"] == name && check["exp_alerts"].is_array()),
            "{name} never fires"
        );
        assert!(RUNBOOKS.contains(&format!("\n## {name}\n")), "{name} has no runbook");
        assert_eq!(
            rule["annotations"]["runbook_url"],
            format!("https://example.com/a#{}", name.to_lowercase())
        );
    }
}
