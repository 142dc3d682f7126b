//! `rollcall check`: validates manifests, alone or laid over a cluster.

mod clashes;
mod dry_run;
mod istio;
mod listing;
mod live;
mod referents;
mod render;
mod review;
mod stand_ins;
mod xdsconfigs;

use std::{
    collections::HashSet,
    io::{self, Read, Write as _},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, bail};

pub use self::{
    dry_run::DryRun,
    review::{Cluster, Entry, InputFile, Report, Setting, review, review_against},
};
use super::kubeconfig::KubeconfigArgs;
use crate::{
    sources::ads,
    validation::{
        analysis::{DEFAULT_CLUSTER_DOMAIN, DEFAULT_ISTIO_NAMESPACE},
        envoy::Schema,
        manifest,
        manifest::ReadError,
    },
};

const EXAMPLES: &str = "\
Examples:
  rollcall check config/                   every .yaml, .yml and .json file below config/
  rollcall check web.yaml -o json          findings as a JSON list
  helm template ./shop | rollcall check -  standard input; other kinds are skipped
  rollcall check --cluster route.yaml      with the cluster's objects, schemas and webhooks
  rollcall check --bootstrap envoy.yaml .  for proxies that start from that file

Exit status: 0 if there is no error, 3 if there is one, 1 if a path, the bootstrap or the cluster cannot be read.";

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
    /// An Envoy bootstrap to check the objects against
    #[arg(long, value_name = "FILE")]
    pub bootstrap: Option<PathBuf>,
    /// The namespace whose objects reach every proxy
    #[arg(long, default_value_t = ads::Settings::default().root_namespace, value_name = "NS")]
    pub root_namespace: String,
    /// Istio's root namespace
    #[arg(long, default_value = DEFAULT_ISTIO_NAMESPACE, value_name = "NS")]
    pub istio_namespace: String,
    /// The domain that the full names of Services end in
    #[arg(long, default_value = DEFAULT_CLUSTER_DOMAIN, value_parser = super::cluster_domain, value_name = "DOMAIN")]
    pub cluster_domain: String,
    /// The namespace of objects that name none [default: default, or with --cluster the context's]
    #[arg(short, long, value_name = "NS")]
    pub namespace: Option<String>,
    /// Have the cluster judge the files in a dry run, and report what they would break there
    #[arg(long)]
    pub cluster: bool,
    #[command(flatten)]
    pub kube: KubeconfigArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let report = report(args, io::stdin().lock())?;
    // JSON has no summary to say this in.
    if let Some(unchecked) = report.not_checked().filter(|_| args.output == Format::Json) {
        eprintln!("{unchecked}");
    }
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
    let schema = Schema::load(&args.descriptors)?;
    let bootstrap =
        args.bootstrap.as_deref().map(|path| manifest::read_bootstrap(&schema, path)).transpose()?;
    let identity = |file: &PathBuf| file.canonicalize().unwrap_or_else(|_| file.clone());
    let mut sources = Vec::new();
    // The bootstrap may lie among the manifests.
    let mut seen: HashSet<_> = args.bootstrap.iter().map(identity).collect();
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
            if seen.insert(identity(&file)) {
                sources.push(source(&file, manifest::read(&file))?);
            }
        }
    }
    let (cluster, context_namespace) = args
        .cluster
        .then(|| live::read(&args.kube.access(), &sources, args.namespace.as_deref()))
        .transpose()?
        .unzip();
    let setting = Setting {
        namespace: args.namespace.as_deref().or(context_namespace.as_deref()).unwrap_or("default"),
        root_namespace: &args.root_namespace,
        istio_namespace: &args.istio_namespace,
        cluster_domain: &args.cluster_domain,
    };
    Ok(review_against(&schema, &sources, setting, cluster, bootstrap.as_ref()))
}

fn source(path: &Path, read: Result<Vec<manifest::Document>, ReadError>) -> Result<InputFile, ReadError> {
    let documents = match read {
        Ok(documents) => Ok(documents),
        Err(ReadError::Parse { error, .. }) => Err(error),
        Err(error) => return Err(error),
    };
    Ok(InputFile { file: path.display().to_string(), documents })
}
