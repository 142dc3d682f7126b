//! The forms that a manifest comes in.

use std::{fmt::Write as _, fs, os::unix::fs::symlink};

use rollcall::validation::{manifest, manifest::Document};
use serde_json::{Value as Json, json};

use crate::check::fixture;

const HEAD: &str = "apiVersion: rollcall.dev/v1alpha1\nkind: XdsConfig\nmetadata: {name: a}\n";

fn parse(text: &str) -> Vec<Document> {
    manifest::parse(text.as_bytes()).unwrap()
}

fn values(bytes: &[u8]) -> Vec<Json> {
    manifest::parse(bytes).unwrap().into_iter().map(|document| document.value).collect()
}

#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, code: &str, line: usize, words: &str) {
    let error = manifest::parse(text.as_ref()).unwrap_err();
    assert_eq!((error.code, error.line), (code, line), "{error}");
    assert!(error.cause.contains(words), "{error}");
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let text = fs::read_to_string(fixture("http.yaml")).unwrap();
    let expected = values(text.as_bytes());
    let pretty = serde_json::to_string_pretty(&expected[0]).unwrap();
    for variant in [
        format!("\u{feff}{text}").into_bytes(),
        text.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("---\n# nothing\n---\n{text}...\n---\n").into_bytes(),
        expected[0].to_string().into_bytes(),
        pretty.replace("\n  ", "\n\t").replace('/', "\\/").into_bytes(),
        json!({"apiVersion": "v1", "kind": "List", "items": expected}).to_string().into_bytes(),
    ] {
        assert_eq!(values(&variant), expected);
    }
}

#[test]
fn json_objects_may_follow_one_another() {
    let object = |name| {
        format!("{{\"apiVersion\": \"v1\", \"kind\": \"Pod\",\n\"metadata\": {{\"name\": \"{name}\"}}}}\n")
    };
    let documents = parse(&(object("a") + &object("\\ud83d\\ude00")));
    assert_eq!(documents.iter().map(|d| (&*d.name, d.line)).collect::<Vec<_>>(), [("a", 1), ("😀", 3)]);
}

#[test]
fn other_kinds_and_the_servers_own_fields_are_let_through() {
    let documents = parse(
        "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n---\n\
         apiVersion: rollcall.dev/v1alpha1\nkind: XdsConfig\n\
         metadata: {name: a, namespace: shop, uid: u, generation: 2, creationTimestamp: 2030-01-31T12:00:00Z}\n\
         spec: {}\nstatus: {observedGeneration: 2}\n",
    );
    let seen: Vec<_> = documents.iter().map(|d| (d.is_xdsconfig(), d.namespace.as_deref(), d.line)).collect();
    assert_eq!(seen, [(false, None, 1), (true, Some("shop"), 4)]);
}

#[test]
fn a_mappings_own_keys_win_over_merged_ones() {
    let text = format!(
        "{HEAD}spec:\n  a: &a {{k: 1, l: 1}}\n  b: &b {{l: 2, m: 2}}\n  c: {{k: !!str 3, <<: [*a, *b]}}\n"
    );
    assert_eq!(parse(&text)[0].value["spec"]["c"], json!({"k": "3", "l": 1, "m": 2}));
}

#[test]
fn a_path_leads_to_its_line_or_to_the_nearest_that_exists() {
    let document =
        &parse(&format!("{HEAD}spec:\n  resources:\n  - name: a\n  - name: b\n    x.y:\n      z: 1\n"))[0];
    let paths = ["", "spec.resources[0]", "spec.resources[1][\"x.y\"].z", "spec.resources[1].absent"];
    assert_eq!(paths.map(|path| document.line_of(path)), [1, 6, 9, 7]);
}

#[test]
fn a_document_that_is_not_an_object_says_what_to_do() {
    assert_refused("# proxy\nadmin: {}\nstatic_resources: {}\n", "Bootstrap", 2, "spec.resources");
    assert_refused(
        "'@type': x/envoy.config.cluster.v3.Cluster\nname: a\n",
        "InvalidObject",
        1,
        "spec.resources",
    );
    assert_refused("kind: XdsConfig\n", "InvalidObject", 1, "no apiVersion");
    assert_refused("hello", "InvalidObject", 1, "\"hello\"");
}

#[test]
fn a_near_miss_is_refused_instead_of_skipped() {
    assert_refused(HEAD.replace("v1alpha1", "v1"), "InvalidObject", 1, "rollcall.dev/v1alpha1");
    assert_refused(HEAD.replace("XdsConfig", "XDSConfig"), "InvalidObject", 2, "did you mean XdsConfig?");
    assert_refused(HEAD.replace("name: a", "name: My_App"), "InvalidObject", 3, "lower-case");
    assert_refused(HEAD.replace("name: a", "name: a, namepsace: b"), "UnknownField", 3, "\"namespace\"?");
    assert_refused(format!("{HEAD}sepc: {{}}\n"), "UnknownField", 4, "\"spec\"?");
    assert_refused(format!("{HEAD}spec:\nresources: []\n"), "UnknownField", 5, "under spec");
}

#[test]
fn broken_yaml_is_refused_with_its_line() {
    assert_refused(format!("{HEAD}spec: {{}}\n{HEAD}"), "DuplicateKey", 5, "line 1");
    assert_refused(format!("{HEAD}spec:\n  resources:\n  - @type: x\n"), "Syntax", 6, "in quotes");
    assert_refused(format!("{HEAD}spec: {{{{ .Values.spec }}}}\n"), "Syntax", 4, "template");
    assert_refused(HEAD.replace("kind: ", "kind:\u{a0}"), "Syntax", 2, "line 2 has a no-break space");
    assert_refused(format!("```yaml\n{HEAD}```\n"), "Syntax", 1, "Markdown fence");
    assert_refused([HEAD.as_bytes(), b"# caf\xe9\n"].concat(), "Syntax", 4, "UTF-8");
}

#[test]
fn a_file_that_is_cut_short_is_refused_where_that_shows() {
    assert_refused(HEAD, "Incomplete", 1, "resources: []");
    assert_refused(format!("{HEAD}spec:\n  resources:\n"), "Incomplete", 5, "resources: []");
    assert_refused(format!("{HEAD}spec:\n  resources:\n  - \"@type\": \"type.goo"), "Syntax", 6, "not valid");
    assert_refused(format!("{HEAD}spec:\n  resources:\n  - name: a\n    conn"), "Syntax", 7, "not valid");
    assert_refused([HEAD.as_bytes(), &[0; 64]].concat(), "Syntax", 4, "UTF-8");
    let json = manifest::read(&fixture("discovery.yaml")).unwrap()[0].value.to_string();
    assert!((1..json.len()).step_by(7).all(|end| manifest::parse(&json.as_bytes()[..end]).is_err()));
}

#[test]
fn aliases_cannot_multiply_a_file_beyond_the_limits() {
    let chain = |links: usize, copies: usize| {
        (1..links).fold("a0: &a0 [x]\n".to_owned(), |mut text, n| {
            writeln!(text, "a{n}: &a{n} [{}]", format!("*a{},", n - 1).repeat(copies)).unwrap();
            text
        })
    };
    assert_refused(chain(30, 10), "TooLarge", 7, "aliases");
    assert_refused(chain(500, 1), "TooDeep", 128, "128");
    assert_refused("- ".repeat(200), "TooDeep", 1, "128");
    assert_refused("a: &a [*a]", "Syntax", 1, "alias");
    assert_refused(vec![b' '; 33 << 20], "TooLarge", 1, "32 MiB");
}

#[test]
fn a_directory_gives_each_manifest_once_and_no_editors_leavings() {
    let root = tempfile::Builder::new().prefix(".hidden-root").tempdir().unwrap();
    let at = |name: &str| root.path().join(name);
    for directory in ["..2030_01_31", "team", ".git"] {
        fs::create_dir(at(directory)).unwrap();
    }
    let wanted = ["a.yml", "team/b.json", "..2030_01_31/mounted.yaml"];
    for name in
        wanted.iter().chain(&[".a.yml.swp", "a.yml~", "#a.yml#", "a.yml.bak", "notes.md", ".git/c.yaml"])
    {
        fs::write(at(name), "").unwrap();
    }
    for (target, link) in [
        ("..2030_01_31", "..data"),
        ("..data/mounted.yaml", "mounted.yaml"),
        ("someone@host.1234", ".#a.yml"),
        ("..", "team/loop"),
        ("a.yml", "z.yaml"),
    ] {
        symlink(target, at(link)).unwrap();
    }
    assert_eq!(manifest::files(root.path()).unwrap(), ["a.yml", "mounted.yaml", "team/b.json"].map(at));
    assert_eq!(manifest::files(&at("notes.md")).unwrap(), [at("notes.md")]);
}
