//! `rollcall check`: validates manifests, alone or laid over a cluster.

mod istio;
mod live;
mod render;
mod review;
mod xdsconfigs;

use std::{
    collections::HashSet,
    io::{self, Read, Write as _},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, bail};

pub use self::review::{Cluster, Entry, Report, Setting, Source, review};
use crate::{
    ads,
    analysis::DEFAULT_ISTIO_NAMESPACE,
    cluster::Access,
    envoy::Schema,
    manifest::{self, ReadError},
};

const EXAMPLES: &str = "\
Examples:
  rollcall check config/                   every .yaml, .yml and .json file below config/
  rollcall check web.yaml -o json          findings as a JSON list
  helm template ./shop | rollcall check -  standard input; other kinds are skipped
  rollcall check --cluster route.yaml      with what the cluster already holds

Exit status: 0 if there is no error, 3 if there is one, 1 if a path or the cluster cannot be read.";

/// Validate manifests of Envoy and Istio config
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Files or directories, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// How to print the findings
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    pub output: Format,
    /// A protobuf descriptor set with custom extension types; may be repeated
    #[arg(long, value_name = "FILE")]
    pub descriptors: Vec<PathBuf>,
    /// The namespace whose objects reach every proxy
    #[arg(long, default_value_t = ads::Settings::default().root_namespace, value_name = "NS")]
    pub root_namespace: String,
    /// Istio's root namespace
    #[arg(long, default_value = DEFAULT_ISTIO_NAMESPACE, value_name = "NS")]
    pub istio_namespace: String,
    /// The namespace of objects that name none [default: default, or with --cluster the context's]
    #[arg(short, long, value_name = "NS")]
    pub namespace: Option<String>,
    /// Lay the files over what the cluster holds, and also report what they would break there
    #[arg(long)]
    pub cluster: bool,
    #[command(flatten)]
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let report = report(args, io::stdin().lock())?;
    match io::stdout().lock().write_all(report.render(args.output).as_bytes()) {
        // A reader such as `head` may leave early, and the verdict stands.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot print the findings")
        }
        _ => Ok(ExitCode::from(report.exit_status())),
    }
}

/// Reads and reviews what `args` names. A file that does not parse is a finding, not a failure.
pub fn report(args: &Args, mut stdin: impl Read) -> anyhow::Result<Report> {
    let mut sources = Vec::new();
    let mut seen = HashSet::new();
    for path in &args.paths {
        if path == Path::new("-") {
            let name = Path::new("<stdin>");
            sources.push(source(name, manifest::read_from(&mut stdin, name))?);
            continue;
        }
        let files = manifest::files(path)?;
        if files.is_empty() {
            bail!("{} holds no .yaml, .yml or .json file", path.display());
        }
        for file in files {
            if seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
                sources.push(source(&file, manifest::read(&file))?);
            }
        }
    }
    let (cluster, context_namespace) =
        args.cluster.then(|| live::read(&args.access, &sources)).transpose()?.unzip();
    let setting = Setting {
        namespace: args.namespace.as_deref().or(context_namespace.as_deref()).unwrap_or("default"),
        root_namespace: &args.root_namespace,
        istio_namespace: &args.istio_namespace,
    };
    Ok(review(&Schema::load(&args.descriptors)?, &sources, setting, cluster))
}

fn source(path: &Path, read: Result<Vec<manifest::Document>, ReadError>) -> Result<Source, ReadError> {
    let documents = match read {
        Ok(documents) => Ok(documents),
        Err(ReadError::Parse { error, .. }) => Err(error),
        Err(error) => return Err(error),
    };
    Ok(Source { file: path.display().to_string(), documents })
}
