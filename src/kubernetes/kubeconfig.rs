//! Finds and reads the kubeconfig. kube's own loader treats proxies otherwise than kubectl, and cannot be told not to.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use kube::{
    Config,
    config::{Context, ExecAuthCluster, Kubeconfig, KubeconfigError},
};
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{Access, proxy};

const DEFAULT_NAMESPACE: &str = "default";

pub(super) fn namespace(access: &Access) -> anyhow::Result<String> {
    let namespace = match context(&read(access)?, access)? {
        Some(context) => context.namespace.clone(),
        None => Config::incluster().ok().map(|config| config.default_namespace),
    };
    Ok(namespace.filter(|name| !name.is_empty()).unwrap_or_else(|| DEFAULT_NAMESPACE.to_owned()))
}

pub(super) fn load(access: &Access) -> anyhow::Result<Config> {
    let file = read(access)?;
    let Some(context) = context(&file, access)? else {
        anyhow::ensure!(access.kubeconfig.is_none(), "the kubeconfig has no current context; add --context");
        return Config::incluster().context("no kubeconfig has a current context, and this is not a pod");
    };
    let cluster = file.clusters.iter().find(|named| named.name == context.cluster);
    let cluster = (cluster.and_then(|named| named.cluster.as_ref()))
        .with_context(|| format!("the kubeconfig has no cluster {:?}", context.cluster))?;
    let server = cluster.server.as_ref().and_then(|url| url.parse().ok());
    let mut config = Config::new(server.context("the kubeconfig's server is not a URL")?);
    config.proxy_url =
        proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref(), |name| env::var(name).ok())?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(namespace) = context.namespace.clone().filter(|name| !name.is_empty()) {
        config.default_namespace = namespace;
    }

    // This has the CAs, whether the kubeconfig holds them or names their file.
    let loaded = ExecAuthCluster::try_from(cluster)?;
    if let Some(pem) = &loaded.certificate_authority_data {
        let roots = CertificateDer::pem_slice_iter(pem).map(|root| root.map(|root| root.to_vec()));
        config.root_cert = Some(roots.collect::<Result<_, _>>().context("the kubeconfig's CAs are not PEM")?);
    }
    let user = file.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
    config.auth_info = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(loaded);
    }
    // A public OIDC client has no secret, but kube refreshes no token without one.
    if let Some(oidc) = config.auth_info.auth_provider.as_mut().filter(|provider| provider.name == "oidc") {
        oidc.config.entry("client-secret".to_owned()).or_default();
    }
    Ok(config)
}

/// Empty if there is none. Only a file that `--kubeconfig` names has to exist.
fn read(access: &Access) -> anyhow::Result<Kubeconfig> {
    if let Some(path) = &access.kubeconfig {
        return read_file(path);
    }
    let paths: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        Some(paths) => env::split_paths(&paths).collect(),
        None => env::home_dir().map(|home| home.join(".kube").join("config")).into_iter().collect(),
    };
    let mut files = paths.iter().filter(|path| path.exists());
    files.try_fold(Kubeconfig::default(), |merged, path| Ok(merged.merge(read_file(path)?)?))
}

fn read_file(path: &Path) -> anyhow::Result<Kubeconfig> {
    Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser quotes the lines around the fault, which may hold a token or a key.
        KubeconfigError::Parse(error) => {
            let line = error.location().map(|at| format!(" near line {}", at.line())).unwrap_or_default();
            anyhow::anyhow!("the kubeconfig {} does not parse{line}", path.display())
        }
        error => error.into(),
    })
}

/// `None` if neither `--context` nor the kubeconfig chooses one.
fn context<'a>(file: &'a Kubeconfig, access: &Access) -> anyhow::Result<Option<&'a Context>> {
    let name = access.context.as_ref().or(file.current_context.as_ref()).filter(|name| !name.is_empty());
    let find = |name: &String| {
        let named = file.contexts.iter().find(|named| named.name == *name);
        named
            .and_then(|named| named.context.as_ref())
            .with_context(|| format!("the kubeconfig has no context {name:?}"))
    };
    name.map(find).transpose()
}
