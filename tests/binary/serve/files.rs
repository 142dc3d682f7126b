//! Files as people really save them.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::symlink,
};

use rollcall::model::resource::Protocol::{Delta, StateOfTheWorld};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    serve::{Served, has_cluster, yaml},
    support::{config::*, eventually, until},
};

#[test]
fn every_usual_form_of_file_is_served_and_editors_litter_is_not() {
    let list =
        json!({"apiVersion": "v1", "kind": "List", "items": [object("listed", &[cluster("listed", 1)])]});
    let served = Served::start(
        &[
            (
                "two.yaml",
                format!("---\n{}---\n{}---\n", yaml("first", &["first"]), yaml("second", &["second"])),
            ),
            ("windows.yml", format!("\u{feff}{}", yaml("windows", &["windows"]).replace('\n', "\r\n"))),
            ("camel.yaml", yaml("camel", &["camel"]).replace("connect_timeout", "connectTimeout")),
            ("list.json", list.to_string()),
            ("other.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n".to_owned()),
            (".two.yaml.swp", "\0\0".to_owned()),
            ("two.yaml~", yaml("backup", &["backup"])),
            ("#two.yaml#", yaml("autosave", &["autosave"])),
        ],
        "",
    );
    let proxy = served.proxy("a", Delta);
    served.server.ask("wait xds/first xds/second xds/windows xds/camel xds/listed --timeout 60s").ok();
    assert_eq!(proxy.proxy().all_running().count(), 5);
    assert!(!served.server.process.log().contains("WARN"), "{}", served.server.process.log());

    // The same spec in another form is the same generation.
    served.write("windows.yml", format!("# saved again\n{}", yaml("windows", &["windows"])));
    served.server.ask("wait xds/windows").ok();
    assert_eq!(served.server.view("windows")["generation"], 1);
}

#[test]
fn a_file_that_is_empty_or_does_not_parse_is_reported_and_takes_nothing_away() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a", "b"]))], "");
    let proxy = served.proxy("p", StateOfTheWorld);
    served.server.await_verdict("x", "1 UpToDate: 1/1");
    let whole = yaml("x", &["a", "b"]);
    for (text, cause) in [
        ("", "x.yaml is empty"),
        (&whole[..whole.find("\"@type").unwrap() + 3], "x.yaml:7: "),
        (&whole[..whole.find("spec").unwrap()], "spec"),
        ("static_resources: {clusters: []}\nadmin: {}\n", "bootstrap"),
        (&format!("{whole}---\n{whole}"), "already defined at line 1"),
    ] {
        served.write("x.yaml", text);
        served.server.ask("wait xds/x --timeout 0s").fails(4, cause);
        served.server.process.await_log(cause);
        assert!(has_cluster(&proxy, "a") && has_cluster(&proxy, "b"));
    }
    served.write("x.yaml", &whole);
    served.server.ask("wait xds/x").ok();
    assert_eq!(served.server.view("x")["generation"], 1);
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_is_not_read_while_its_writer_has_it_open() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a", "b"]))], "");
    let proxy = served.proxy("p", StateOfTheWorld);
    served.server.await_verdict("x", "1 UpToDate: 1/1");
    let (half, whole) = (yaml("x", &["a"]), yaml("x", &["a", "b", "c"]));
    let mut file = File::create(served.path("x.yaml")).unwrap();
    file.write_all(half.as_bytes()).unwrap();
    served.write("y.yaml", yaml("y", &["y"]));
    served.server.await_verdict("y", "1 UpToDate");
    assert!(has_cluster(&proxy, "b"));

    file.write_all(&whole.as_bytes()[half.len()..]).unwrap();
    drop(file);
    served.server.await_verdict("x", "2 UpToDate");
    assert!(has_cluster(&proxy, "c"));
}

#[test]
fn an_invalid_edit_names_its_field_and_the_last_good_generation_stays() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "");
    let proxy = served.proxy("p", Delta);
    served.server.await_verdict("x", "1 UpToDate: 1/1");
    served.write("x.yaml", yaml("x", &["b"]).replace("connect_timeout", "conect_timeout"));
    let ran = served.server.ask("wait xds/x");
    assert!(
        ran.err.contains("spec.resources[0].conect_timeout") && ran.err.contains("connect_timeout"),
        "{ran:?}"
    );
    ran.fails(3, "generation 1 is.");
    served.write("x.yaml", yaml("x", &["b"]).replace("v3.Cluster", "v3.Clustre"));
    served.server.ask("wait xds/x").fails(3, "Clustre");
    assert!(has_cluster(&proxy, "a") && !has_cluster(&proxy, "b"));
}

#[test]
fn a_mounted_config_maps_symlink_swap_is_one_edit() {
    let directory = TempDir::new().unwrap();
    let root = directory.path().to_owned();
    let publish = |version: &str, text: String| {
        fs::create_dir(root.join(version)).unwrap();
        fs::write(root.join(version).join("x.yaml"), text).unwrap();
        symlink(version, root.join("..data_tmp")).unwrap();
        fs::rename(root.join("..data_tmp"), root.join("..data")).unwrap();
    };
    publish("..1", yaml("x", &["a"]));
    symlink("..data/x.yaml", root.join("x.yaml")).unwrap();
    let served = Served::serving(directory, "");
    let proxy = served.proxy("p", Delta);
    served.server.await_verdict("x", "1 UpToDate: 1/1");

    publish("..2", yaml("x", &["b"]));
    fs::remove_dir_all(root.join("..1")).unwrap();
    served.server.await_verdict("x", "2 UpToDate: 1/1");
    assert!(has_cluster(&proxy, "b") && !has_cluster(&proxy, "a"));
}

#[test]
fn an_object_keeps_its_identity_when_its_file_moves_and_goes_when_that_is_deleted() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "");
    let proxy = served.proxy("p", Delta);
    served.server.await_verdict("x", "1 UpToDate: 1/1");
    let uid = served.server.view("x")["uid"].clone();
    fs::create_dir(served.path("sub")).unwrap();
    fs::rename(served.path("x.yaml"), served.path("sub/moved.yaml")).unwrap();
    served.server.ask("wait xds/x").ok();
    assert_eq!(served.server.view("x")["uid"], uid);

    served.write("copy.yaml", yaml("x", &["b"]));
    served.server.ask("wait xds/x --timeout 0s").fails(4, "is in both");
    assert!(has_cluster(&proxy, "a"));
    fs::remove_file(served.path("copy.yaml")).unwrap();
    fs::remove_file(served.path("sub/moved.yaml")).unwrap();
    served.server.ask("wait xds/x --for delete --timeout 60s").ok();
    assert!(!has_cluster(&proxy, "a"));
}

#[test]
fn neither_a_restart_with_a_broken_file_and_no_state_nor_a_lost_directory_empties_a_proxy() {
    let mut served =
        Served::start(&[("x.yaml", yaml("x", &["a"])), ("y.yaml", yaml("y", &["b"]))], "--patience 3s");
    let proxies = [served.proxy("sotw", StateOfTheWorld), served.proxy("delta", Delta)];
    served.server.await_verdict("x", "1 UpToDate: 2/2");
    served.server.stop();
    fs::remove_dir_all(served.state()).unwrap();
    served.write("x.yaml", "apiVersion: [");
    served.server.start_again();
    until(
        "both to be back",
        || served.server.view("y")["progress"].take(),
        |p| p["total"] == 2 && p["acked"] == 1,
    );
    assert!(
        served
            .server
            .await_verdict("y", "1 Blocked: 1/2")
            .contains("x.yaml has not parsed since the server started")
    );
    assert!(proxies.iter().all(|proxy| has_cluster(proxy, "a")));

    served.write("x.yaml", yaml("x", &["c"]));
    eventually("the mended file", || {
        proxies.iter().all(|proxy| has_cluster(proxy, "c") && !has_cluster(proxy, "a"))
    });
    let elsewhere = TempDir::new().unwrap();
    fs::rename(served.directory.path(), elsewhere.path().join("moved")).unwrap();
    served.server.process.await_log("reading the directory fails");
    served.server.await_verdict("x", "1 UpToDate: 2/2");
}
