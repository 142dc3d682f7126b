//! `rollcall certs`. It makes the same objects as the chart's `tls.yaml`, for where Helm cannot see the cluster.

mod issue;

use std::{collections::BTreeMap, fmt::Write as _};

use anyhow::Context as _;
use http::StatusCode;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use sha2::{Digest as _, Sha256};

use self::issue::Pair;
use super::{kubeconfig::KubeconfigArgs, output::say, retry};
use crate::{
    kubernetes,
    kubernetes::{MANAGER, in_time},
};

const ISSUED_FOR: &str = "rollcall.dev/issued-for";

#[derive(clap::Args)]
#[command(
    after_help = "The chart runs this in a Job under `helm template` and Argo CD. It never replaces a CA.

Example:
  rollcall certs -n rollcall-system --dns-name rollcall.rollcall-system.svc"
)]
pub(super) struct Args {
    /// The namespace of the Secrets
    #[arg(short, long)]
    namespace: String,
    /// It makes the Secrets NAME-ca and NAME-tls, and the config map NAME-ca
    #[arg(long, default_value = "rollcall")]
    name: String,
    /// A name for the serving certificate; may be repeated
    #[arg(long, value_name = "NAME", required = true)]
    dns_name: Vec<String>,
    #[command(flatten)]
    kube: KubeconfigArgs,
}

fn metadata(name: &str) -> ObjectMeta {
    let labels = [("app.kubernetes.io/name".to_owned(), "rollcall".to_owned())];
    ObjectMeta { name: Some(name.to_owned()), labels: Some(labels.into()), ..ObjectMeta::default() }
}

fn secret(name: &str, pair: &Pair, ca: Option<&str>) -> Secret {
    let files = [("tls.crt", &*pair.certificate), ("tls.key", &pair.key)]
        .into_iter()
        .chain(ca.map(|ca| ("ca.crt", ca)));
    Secret {
        metadata: metadata(name),
        type_: Some("kubernetes.io/tls".to_owned()),
        data: Some(files.map(|(file, text)| (file.to_owned(), ByteString(text.into()))).collect()),
        ..Secret::default()
    }
}

async fn stored_ca(secrets: &Api<Secret>, name: &str) -> anyhow::Result<Pair> {
    if in_time(secrets.get_opt(name)).await?.is_none() {
        match in_time(secrets.create(&PostParams::default(), &secret(name, &issue::ca(name)?, None))).await {
            // Another run was quicker, and its CA counts.
            Err(error) if kubernetes::status_code(&error) == Some(StatusCode::CONFLICT) => {}
            created => created.and_then(|_| Ok(say(format_args!("Made the CA {name}."))?))?,
        }
    }
    let mut data = in_time(secrets.get(name)).await?.data.unwrap_or_default();
    let mut file = |file| {
        let text = data.remove(file).and_then(|bytes| String::from_utf8(bytes.0).ok());
        text.with_context(|| format!("it has no {file} in PEM"))
    };
    Ok(Pair { certificate: file("tls.crt")?, key: file("tls.key")? })
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let client = retry::client(&args.kube.access()).await?;
    let secrets = Api::<Secret>::namespaced(client.clone(), &args.namespace);
    let (ca_name, serving_name) = (format!("{}-ca", args.name), format!("{}-tls", args.name));
    let ca = stored_ca(&secrets, &ca_name).await.with_context(|| format!("the Secret {ca_name}"))?;
    let apply = PatchParams::apply(MANAGER).force();

    let digest = Sha256::digest(serde_json::to_vec(&(&ca.certificate, &args.dns_name))?);
    let issued_for = digest.iter().fold(String::new(), |mut hex, byte| {
        _ = write!(hex, "{byte:02x}");
        hex
    });
    let serving = in_time(secrets.get_opt(&serving_name)).await?;
    if serving.is_none_or(|serving| serving.annotations().get(ISSUED_FOR) != Some(&issued_for)) {
        let pair = issue::serving(&ca, &args.dns_name)
            .with_context(|| format!("cannot sign with the CA {ca_name}"))?;
        let mut serving = secret(&serving_name, &pair, Some(&ca.certificate));
        serving.annotations_mut().insert(ISSUED_FOR.to_owned(), issued_for);
        in_time(secrets.patch(&serving_name, &apply, &Patch::Apply(serving))).await?;
        say(format_args!("Issued the serving certificate {serving_name}."))?;
    }

    let data = Some(BTreeMap::from([("ca.crt".to_owned(), ca.certificate)]));
    let public = ConfigMap { metadata: metadata(&ca_name), data, ..ConfigMap::default() };
    let maps = Api::<ConfigMap>::namespaced(client, &args.namespace);
    in_time(maps.patch(&ca_name, &apply, &Patch::Apply(public))).await?;
    Ok(say("The certificates are in place.")?)
}
