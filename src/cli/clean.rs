//! `rollcall clean`

mod servers;

use std::time::Duration;

use anyhow::Context as _;
use http::StatusCode;
use kube::{
    Client,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
};

use super::{
    kinds,
    kubeconfig::KubeconfigArgs,
    output::{plain, say},
    retry,
    retry::Retry,
};
use crate::{
    kubernetes,
    model::{
        beacon::is_beacon,
        gateway_kinds::HTTP_ROUTE,
        object::{Kind, Meta, Name},
        source::Source,
    },
    relay,
};

const ATTEMPTS: usize = 5;
const PAGE_SIZE: u32 = 200;

#[derive(clap::Args)]
#[command(after_help = "Stop the servers first, or turn their status off: they would write it all again.

Example:
  rollcall clean --track widgets.example.com --dry-run")]
pub(super) struct Args {
    /// Leave Istio's objects and the beacons alone, and so need no right to them
    #[arg(long)]
    skip_istio: bool,
    /// The same for Gateway API's objects
    #[arg(long)]
    skip_gateway_api: bool,
    #[command(flatten)]
    servers: servers::Args,
    /// Only list the objects that would be changed
    #[arg(long)]
    dry_run: bool,
    /// How long to go on trying a request that fails for now
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = super::duration)]
    timeout: Duration,
    #[command(flatten)]
    track: super::serve::track::Args,
    #[command(flatten)]
    kube: KubeconfigArgs,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let client = retry::client(&args.kube.access()).await.context("no cluster to clean")?;
    let retry = Retry::Each(args.timeout);
    let names: Vec<_> = args.track.track.iter().cloned().chain(kinds::of_unknown_version()).collect();
    kinds::learn_from_cluster(&client, &names.iter().map(String::as_str).collect::<Vec<_>>(), retry).await?;
    for kind in args.track.track.iter().filter(|kind| Kind::find(kind).is_none()) {
        eprintln!("The cluster has no {kind} with a status.");
    }
    let mut cleaned = 0;
    args.servers.wait(&client, retry).await?;
    for kind in Kind::all() {
        let is_optional = kind.source == Source::GatewayApi && !args.track.track.contains(&kind.resource());
        if (args.skip_istio && kind.source == Source::Istio) || (args.skip_gateway_api && is_optional) {
            continue;
        }
        let (api, mut params) =
            (kubernetes::api(&client, kind, None), ListParams::default().limit(PAGE_SIZE));
        loop {
            let page = match retry.run(|| kubernetes::in_time(api.list(&params))).await {
                Err(error) if kubernetes::status_code(&error) == Some(StatusCode::NOT_FOUND) => break,
                // Those who never used --gateway-api have not given it this right.
                Err(error)
                    if kubernetes::status_code(&error) == Some(StatusCode::FORBIDDEN) && is_optional =>
                {
                    eprintln!("Left alone, for want of the right to list them: {}", kind.resource());
                    break;
                }
                page => page.with_context(|| format!("cannot list {}", kind.plural))?,
            };
            for object in page.items {
                let name = Meta::of(kind, &object).name;
                let changed = clean(&client, kind, object, args.dry_run, retry).await;
                if changed.with_context(|| format!("cannot clean {name}"))? {
                    say(plain(&name.to_string()))?;
                    cleaned += 1;
                }
            }
            let Some(token) = page.metadata.continue_.filter(|token| !token.is_empty()) else { break };
            params = params.continue_token(&token);
        }
    }
    Ok(say(format_args!("Objects {}: {cleaned}", if args.dry_run { "to clean" } else { "cleaned" }))?)
}

/// False if there was nothing to remove.
async fn clean(
    client: &Client,
    kind: &'static Kind,
    mut object: DynamicObject,
    dry_run: bool,
    retry: Retry,
) -> anyhow::Result<bool> {
    if is_beacon(&object) {
        let Name { namespace, name, .. } = Meta::of(kind, &object).name;
        if !dry_run {
            if kind == HTTP_ROUTE {
                retry.run(|| relay::delete_backend(client, &namespace)).await?;
            }
            let (api, params) = (kubernetes::api(client, kind, Some(&namespace)), DeleteParams::default());
            match retry.run(|| kubernetes::in_time(api.delete(&name, &params))).await {
                // An attempt whose answer was lost may have deleted it.
                Err(error) if kubernetes::is_missing_object(&error) => {}
                deleted => _ = deleted?,
            }
        }
        return Ok(true);
    }
    for _ in 0..ATTEMPTS {
        let Meta { name, status, resource_version, .. } = Meta::of(kind, &object);
        let cleaned = kind.status_layout.clean(&status);
        let version = resource_version.unwrap_or_default();
        let Some(patch) = kind.status_layout.patch(&status, &cleaned, &version) else { return Ok(false) };
        // The schema puts this default back in place of what is removed.
        if status.field("observedGeneration") == -1
            && patch["status"].as_object().is_some_and(|fields| fields.len() == 1)
        {
            return Ok(false);
        }
        if dry_run {
            return Ok(true);
        }
        let api = kubernetes::api(client, kind, Some(&name.namespace));
        let patch = Patch::Merge(patch);
        let params = PatchParams::default();
        let Err(error) =
            retry.run(|| kubernetes::in_time(api.patch_status(&name.name, &params, &patch))).await
        else {
            return Ok(true);
        };
        if !matches!(kubernetes::status_code(&error), Some(StatusCode::CONFLICT | StatusCode::NOT_FOUND)) {
            return Err(error);
        }
        let Some(newer) = retry.run(|| kubernetes::in_time(api.get_opt(&name.name))).await? else {
            return Ok(false);
        };
        object = newer;
    }
    anyhow::bail!("it keeps changing; is a rollcall server still running with status on?")
}
