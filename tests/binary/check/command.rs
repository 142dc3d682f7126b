//! `rollcall check`, from its arguments to its output.

use std::fs;

use clap::Parser;
use prost::Message as _;
use prost_types::{
    DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet,
    field_descriptor_proto::Type,
};
use rollcall::cli::{
    check,
    check::{Format, Report},
};
use serde_json::{Value as Json, json};

use crate::check::{cluster, filtered, fixture};

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: check::Args,
}

pub(crate) fn run(args: &[&str], stdin: &str) -> anyhow::Result<Report> {
    check::report(&Command::parse_from([&["check"], args].concat()).args, stdin.as_bytes())
}

fn object(namespace: &str, name: &str, resource: &Json) -> String {
    format!(
        "---\napiVersion: rollcall.dev/v1alpha1\nkind: XdsConfig\nmetadata: {{name: {name}, namespace: {namespace}}}\n\
         spec:\n  resources:\n  - {resource}\n"
    )
}

pub(crate) fn codes(report: &Report) -> Vec<&str> {
    report.entries.iter().map(|entry| entry.code).collect()
}

#[test]
fn valid_files_give_only_a_summary_even_when_named_twice() {
    let (directory, file) = (fixture(""), fixture("http.yaml"));
    let report =
        run(&[directory.to_str().unwrap(), file.to_str().unwrap(), "-"], "{apiVersion: v1, kind: Pod}")
            .unwrap();
    let summary =
        "Checked 3 XdsConfigs in 4 files: 0 errors, 0 warnings. Skipped 1 object of another kind.\n";
    assert_eq!((report.exit_status(), &*report.render(Format::Text)), (0, summary));
    assert_eq!(report.render(Format::Json), "[]\n");
}

#[test]
fn an_error_is_printed_with_its_place_and_exits_3() {
    let report = run(&["-"], &object("shop", "web", &cluster(json!({"connect_timeout": "0s"})))).unwrap();
    let message = "spec.resources[0].connect_timeout: must be more than 0s, found 0s";
    assert_eq!(report.exit_status(), 3);
    assert_eq!(
        report.render(Format::Text),
        format!(
            "<stdin>:7: error[FieldRule]: shop/web: {message}\nChecked 1 XdsConfig in 1 file: 1 error, 0 warnings.\n"
        )
    );
    assert_eq!(
        serde_json::from_str::<Json>(&report.render(Format::Json)).unwrap(),
        json!([{
            "code": "FieldRule", "level": "Error", "kind": "XdsConfig", "namespace": "shop", "name": "web",
            "message": message, "file": "<stdin>", "line": 7,
        }])
    );
}

#[test]
fn a_file_that_does_not_parse_is_an_error_and_the_rest_are_still_checked() {
    let report = run(&["-", fixture("http.yaml").to_str().unwrap()], "a: [").unwrap();
    assert_eq!((report.exit_status(), codes(&report), report.xdsconfigs), (3, vec!["Syntax"], 1));
}

#[test]
fn an_empty_file_does_not_pass_in_silence() {
    let report = run(&["-"], "").unwrap();
    assert_eq!((report.exit_status(), codes(&report)), (0, vec!["EmptyFile"]));
}

#[test]
fn a_path_with_nothing_to_read_is_a_failure() {
    let empty = tempfile::tempdir().unwrap();
    let failure = |path: &std::path::Path| run(&[path.to_str().unwrap()], "").unwrap_err().to_string();
    assert!(failure(&empty.path().join("absent.yaml")).contains("absent.yaml: No such file"));
    assert!(failure(empty.path()).contains("holds no .yaml"));
}

#[test]
fn an_object_may_be_defined_once_in_each_namespace() {
    let objects = ["shop", "bank", "shop"].map(|namespace| object(namespace, "web", &cluster(json!({}))));
    let report = run(&["-"], &objects.concat()).unwrap();
    assert_eq!(codes(&report), ["DuplicateObject"]);
    assert!(report.entries[0].message.ends_with("<stdin>:2"), "{report:?}");
}

#[test]
fn a_reference_is_met_from_the_same_or_the_root_namespace() {
    let url = "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy";
    let user = object("shop", "web", &filtered(&json!({"@type": url, "stat_prefix": "s", "cluster": "c"})));
    for (namespace, warnings) in [("shop", 0), ("mesh", 0), ("bank", 1)] {
        let input = user.clone() + &object(namespace, "base", &cluster(json!({})));
        let report = run(&["-", "--root-namespace", "mesh"], &input).unwrap();
        assert_eq!((report.exit_status(), codes(&report)), (0, vec!["MissingReference"; warnings]));
    }
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let directory = tempfile::tempdir().unwrap();
    let text = object("shop", "web", &cluster(json!({"KEY": 1}))).replace("KEY", "\\e[2J\\x9b\\u202e\\n");
    fs::write(directory.path().join("a\x1b[31m\n.yaml"), text).unwrap();
    let report = run(&[directory.path().to_str().unwrap()], "").unwrap();
    assert_eq!(codes(&report), ["UnknownField"]);
    assert_eq!(report.render(Format::Text).lines().count(), 2);
    for output in [Format::Text, Format::Json].map(|format| report.render(format)) {
        assert!(!output.contains(['\x1b', '\u{9b}', '\u{202e}']), "{output:?}");
    }
    let json: Json = serde_json::from_str(&report.render(Format::Json)).unwrap();
    assert_eq!(json[0]["message"], report.entries[0].message);
}

/// A `.proto` file with one message of string fields.
fn proto(path: &str, name: &str, fields: &[&str]) -> FileDescriptorProto {
    let (package, name) = name.rsplit_once('.').unwrap();
    let field = |(name, number): (&&str, i32)| FieldDescriptorProto {
        name: Some((*name).into()),
        number: Some(number),
        r#type: Some(Type::String.into()),
        ..Default::default()
    };
    let message = DescriptorProto {
        name: Some(name.into()),
        field: fields.iter().zip(1..).map(field).collect(),
        ..Default::default()
    };
    FileDescriptorProto {
        name: Some(path.into()),
        package: Some(package.into()),
        message_type: vec![message],
        syntax: Some("proto3".into()),
        ..Default::default()
    }
}

fn codes_with(files: Vec<FileDescriptorProto>, config: &Json) -> Vec<&'static str> {
    let set = tempfile::NamedTempFile::new().unwrap();
    fs::write(&set, FileDescriptorSet { file: files }.encode_to_vec()).unwrap();
    let input = object("shop", "web", &filtered(config));
    let report = run(&["-", "--descriptors", set.path().to_str().unwrap()], &input).unwrap();
    report.entries.iter().map(|entry| entry.code).collect()
}

#[test]
fn descriptors_add_a_custom_type_and_may_repeat_known_files() {
    let older = proto("envoy/config/cluster/v3/cluster.proto", "envoy.config.cluster.v3.Cluster", &["name"]);
    let files = vec![older, proto("gate.proto", "acme.Gate", &["door"])];
    let gate = |field: &str| json!({"@type": "type.googleapis.com/acme.Gate", field: "front"});
    assert_eq!(codes_with(Vec::new(), &gate("door")), ["UnknownType"]);
    assert_eq!(codes_with(files.clone(), &gate("door")), [""; 0]);
    assert_eq!(codes_with(files, &gate("dor")), ["UnknownField"]);
}

#[test]
fn descriptors_of_a_newer_envoy_bring_its_new_fields() {
    let name = "envoy.extensions.filters.network.echo.v3.Echo";
    let newer = proto("envoy/extensions/filters/network/echo/v3/echo.proto", name, &["greeting"]);
    let echo = json!({"@type": format!("type.googleapis.com/{name}"), "greeting": "hello"});
    assert_eq!(codes_with(Vec::new(), &echo), ["UnknownField"]);
    assert_eq!(codes_with(vec![newer], &echo), [""; 0]);
}

#[test]
fn a_file_that_holds_no_descriptors_says_how_to_make_them() {
    let failure = run(&["-", "--descriptors", fixture("http.yaml").to_str().unwrap()], "").unwrap_err();
    assert!(failure.to_string().contains("--include_imports"), "{failure}");
}
