//! The architecture: imports run one way, and the layers of logic use no tokio, socket or clock.

use std::{fs, path::Path};

use proc_macro2::{TokenStream, TokenTree};
use walkdir::WalkDir;

/// Each top-level module, and the ones that it may import.
const LAYERS: [(&str, &[&str]); 12] = [
    ("model", &[]),
    ("rollout", &["model"]),
    ("validation", &["model"]),
    ("sources", &["model", "rollout"]),
    ("replication", &["model", "rollout", "sources"]),
    ("engine", &["model", "rollout", "validation", "sources", "replication"]),
    ("logging", &["model"]),
    ("kubernetes", &["model", "logging"]),
    (
        "server",
        &["model", "rollout", "validation", "sources", "replication", "engine", "logging", "kubernetes"],
    ),
    ("relay", &["model", "sources", "logging", "kubernetes", "server"]),
    ("sim", &["model"]),
    (
        "cli",
        &[
            "model",
            "rollout",
            "validation",
            "sources",
            "replication",
            "engine",
            "logging",
            "kubernetes",
            "server",
            "relay",
            "sim",
        ],
    ),
];
/// The first so many layers are logic.
const LOGIC: usize = 6;
/// Names that mean I/O or a clock.
const NOT_IN_LOGIC: [&str; 14] = [
    "tokio",
    "tokio_stream",
    "tokio_util",
    "tokio_rustls",
    "axum",
    "hyper_util",
    "TcpListener",
    "TcpStream",
    "UdpSocket",
    "Api",
    "Client",
    "SystemTime",
    "elapsed",
    "sleep",
];

/// The source as a flat list of names and marks, without comments, literals or `::`.
fn words(tokens: TokenStream, all: &mut Vec<String>) {
    for token in tokens {
        match token {
            TokenTree::Group(group) => {
                all.push("{".into());
                words(group.stream(), all);
                all.push("}".into());
            }
            TokenTree::Punct(mark) if mark.as_char() == ':' => {}
            TokenTree::Literal(_) => {}
            token => all.push(token.to_string()),
        }
    }
}

/// The modules that a path goes to, given the words that follow its `crate`.
fn first_segments(rest: &[String]) -> Vec<&str> {
    let mut depth = 0;
    let mut found = Vec::new();
    for (at, word) in rest.iter().enumerate() {
        match word.as_str() {
            "{" => depth += 1,
            "}" => depth -= 1,
            name if at == 0 || (depth == 1 && ["{", ","].contains(&rest[at - 1].as_str())) => {
                found.push(name);
            }
            _ => {}
        }
        if depth <= 0 {
            break;
        }
    }
    found
}

/// What is wrong with a file, given its path below `src`.
fn violations(path: &Path, source: &str) -> Vec<String> {
    let layer = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
    let Some(position) = LAYERS.iter().position(|(name, _)| *name == layer) else {
        return vec![format!("{layer} is not a layer")];
    };
    let mut all = Vec::new();
    words(source.parse().unwrap(), &mut all);
    // A unit test needs a time to start its fake clock from.
    let tests_start = all.windows(3).position(|it| it == ["mod", "tests", "{"]).unwrap_or(all.len());
    let logic_end = if position >= LOGIC || path.ends_with("tests.rs") { 0 } else { tests_start };
    let to_root = vec!["super"; path.iter().count()];
    let mut found = Vec::new();
    for (at, word) in all.iter().enumerate() {
        let rest = &all[at + 1..];
        if word == "crate"
            || (at < tests_start && at + 1 >= to_root.len() && all[at + 1 - to_root.len()..=at] == to_root)
        {
            let imports = first_segments(rest).into_iter();
            let upward = imports.filter(|name| *name != layer && !LAYERS[position].1.contains(name));
            found.extend(upward.map(|name| format!("imports {name}")));
        }
        let reads_clock = ["Instant", "Timestamp"].contains(&word.as_str()) && rest[0] == "now";
        if (at < logic_end && (reads_clock || NOT_IN_LOGIC.contains(&word.as_str())))
            || (word == "clap" && layer != "cli")
        {
            found.push(format!("uses {word}"));
        }
    }
    found
}

#[test]
fn the_source_keeps_to_its_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    for entry in WalkDir::new(&root).into_iter().map(Result::unwrap).filter(|it| it.file_type().is_file()) {
        let path = entry.path().strip_prefix(&root).unwrap();
        if !["lib.rs", "main.rs"].iter().any(|name| path == Path::new(name)) {
            let wrong = violations(path, &fs::read_to_string(entry.path()).unwrap());
            found.extend(wrong.into_iter().map(|what| format!("{}: {what}", path.display())));
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn the_allowed_imports_form_no_cycle() {
    for (at, (layer, imports)) in LAYERS.iter().enumerate() {
        assert!(imports.iter().all(|import| LAYERS[..at].iter().any(|(name, _)| name == import)), "{layer}");
    }
}

#[test]
fn each_kind_of_violation_is_found() {
    for (path, source, expected) in [
        ("model/a.rs", "use crate::rollout::ledger;", "imports rollout"),
        ("rollout/a.rs", "use crate::{model::{a, b}, server::App};", "imports server"),
        ("sources/ads/a.rs", "fn f() { m!(crate::engine::g()); }", "imports engine"),
        ("rollout/a.rs", "use super::super::cli;", "imports cli"),
        ("engine.rs", "use tokio::sync::Notify;", "uses tokio"),
        ("replication/a.rs", "fn f() -> Instant { Instant::now() }", "uses Instant"),
        ("sources/a.rs", "fn f(at: Instant) { at.elapsed(); }", "uses elapsed"),
        ("server/a.rs", "#[derive(clap::Args)] struct A;", "uses clap"),
        ("other.rs", "", "other is not a layer"),
    ] {
        assert_eq!(violations(Path::new(path), source), [expected], "{source}");
    }
}
