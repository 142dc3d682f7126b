//! Two objects that can give one proxy the same name.

use serde_json::{Value as Json, json};

use crate::check::{
    cluster,
    command::{codes, run},
};

fn object(namespace: &str, name: &str, selector: &Json) -> String {
    let object = json!({
        "apiVersion": "rollcall.dev/v1alpha1",
        "kind": "XdsConfig",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": selector, "resources": [cluster(json!({})), cluster(json!({"name": "d"}))]},
    });
    format!("---\n{object}\n")
}

#[test]
fn a_name_clashes_within_a_namespace_and_with_the_root_namespace() {
    for (first, second, clashes) in
        [("shop", "shop", true), ("root", "shop", true), ("shop", "root", true), ("shop", "bank", false)]
    {
        let files = object(first, "a", &Json::Null) + &object(second, "b", &Json::Null);
        let report = run(&["-", "--root-namespace", "root"], &files).unwrap();
        assert_eq!((codes(&report), report.exit_status()), (vec!["NameClash"; clashes.into()], 0));
        let said = format!(r#"{first}/a also has Cluster "c" and 1 more"#);
        assert!(report.entries.iter().all(|entry| entry.message.contains(&said)));
    }
}

#[test]
fn selectors_clash_unless_no_labels_match_both() {
    let is = |label: &str, value: &str| json!({"matchLabels": {label: value}});
    let app = |operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": values}]});
    for (a, b, clashes) in [
        (is("app", "web"), is("app", "api"), false),
        (is("app", "web"), is("tier", "front"), true),
        (is("app", "web"), Json::Null, true),
        (is("app", "web"), app("NotIn", &["web"]), false),
        (app("In", &["web", "api"]), app("NotIn", &["web"]), true),
        (app("In", &["web", "api"]), app("In", &["db"]), false),
        (app("Exists", &[]), app("NotIn", &["web", ""]), true),
        (app("Exists", &[]), app("DoesNotExist", &[]), false),
        (app("NotIn", &["web"]), app("DoesNotExist", &[]), true),
    ] {
        let report = run(&["-"], &(object("shop", "a", &a) + &object("shop", "b", &b))).unwrap();
        assert_eq!(codes(&report), vec!["NameClash"; clashes.into()], "{a} and {b}");
    }
}
